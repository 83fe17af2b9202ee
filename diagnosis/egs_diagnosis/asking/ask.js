// The page of `egs repair --ask`. Users' text reaches it only as text nodes, never as markup.
"use strict";

const byId = (id) => document.getElementById(id);
const STOPPED = "The command has stopped. Run it again to go on from the last saved answer.";
let state = { phase: "waiting" };
let cursor = 0; // The question on show: the first without a reply, or one that is being changed.
let undoable = []; // The round's replies as they stood before each change.
let unsaved = 0;
let queue = Promise.resolve();

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function complain(text) {
  Object.assign(byId("problem"), { textContent: text, hidden: !text });
}

function showPhase(phase) {
  for (const main of document.querySelectorAll("main")) main.hidden = main.id !== phase;
}

async function load() {
  state = { phase: "waiting" };
  showPhase("waiting");
  try {
    const response = await fetch("state");
    state = await response.json();
  } catch {
    showPhase(null);
    return complain(STOPPED);
  }
  if (state.phase === "done") return location.assign("result");
  if (state.phase === "waiting") return void setTimeout(load, 200);
  [cursor, undoable] = [state.replies.length, []];
  showPhase(state.phase);
  (state.phase === "naming" ? drawNaming : drawRound)();
}

// Messages go one at a time and in order, while the person is already at the next question.
function send(message) {
  const sender = state;
  unsaved += 1;
  byId("saved").textContent = "Saving…";
  queue = queue.then(async () => {
    try {
      if (sender === state) await post(message);
    } catch {
      state = { phase: "stopped" };
      showPhase(null);
      complain(STOPPED);
    }
    if (--unsaved === 0) byId("saved").textContent = byId("problem").hidden ? "Saved" : "";
  });
}

async function post(message) {
  const body = JSON.stringify({ ...message, revision: state.revision });
  const response = await fetch("state", { method: "POST", body });
  if (response.status === 409) {
    complain("Another tab has changed the answers. This one now shows what is saved.");
    return load();
  }
  complain(response.ok ? "" : `Not saved. ${await response.text()}`);
  if (response.ok) state.revision += 1;
  if (response.ok && message.then) await load();
}

function example({ name, picture, text, cells }) {
  const parts = [];
  if (picture) parts.push(element("img", { src: picture, alt: name }));
  if (text) parts.push(element("p", { dir: "auto" }, text));
  const pairs = cells.map(([column, cell]) =>
    element("div", {}, element("dt", {}, column), element("dd", {}, cell)));
  if (pairs.length) parts.push(element("dl", {}, ...pairs));
  if (!parts.length) parts.push(element("p", {}, name));
  return element("div", { className: "example", title: name }, ...parts);
}

function addField() {
  byId("fields").append(byId("field").content.cloneNode(true));
  byId("fields").lastElementChild.querySelector("input").focus();
}

function drawNaming() {
  if (!byId("fields").children.length) addField();
  byId("samples").replaceChildren(...state.samples.flatMap(([name, examples]) => [
    element("h2", {}, `Class ${name}`),
    element("div", { className: "samples" }, ...examples.map(example)),
  ]));
}

function drawRound() {
  const { questions, replies, examples, earlier, total } = state;
  const done = earlier + (questions[replies.length]?.[0] ?? examples.length);
  byId("count").textContent = `${done} of ${total} answered`;
  Object.assign(byId("progress"), { max: total, value: done });
  byId("undo").disabled = !replies.length;
  byId("question").hidden = cursor === questions.length;
  byId("review").hidden = cursor < questions.length;
  if (cursor < questions.length) {
    const [row, attribute, values] = questions[cursor];
    const choice = (key, value) => element("button", { onclick: () => reply(value) },
      element("kbd", {}, key), " ", value ?? "Cannot tell");
    byId("stage").replaceChildren(example(examples[row]));
    byId("stage").scrollTop = 0;
    byId("attribute").textContent = attribute.endsWith("?") ? attribute : `${attribute}?`;
    byId("choices").replaceChildren(
      ...values.map((value, index) => choice(`${index + 1}`, value)), choice("0", null));
  }
  const cards = new Map();
  replies.forEach((value, index) => {
    const [row, attribute] = questions[index];
    if (!cards.has(row)) cards.set(row, element("div", { className: "card" }, example(examples[row])));
    const onclick = () => { cursor = index; drawRound(); scrollTo(0, 0); };
    const className = index === cursor ? "current" : "";
    cards.get(row).append(element("button", { onclick, className, title: attribute }, value ?? "?"));
  });
  byId("answered").replaceChildren(...cards.values());
}

function change(replies) {
  state.replies = replies;
  cursor = replies.length;
  send({ replies });
  drawRound();
}

function reply(value) {
  undoable.push(state.replies);
  change(Object.assign([...state.replies], { [cursor]: value }));
}

const undo = () => change(undoable.pop() ?? state.replies.slice(0, -1));
const goOn = () => send({ replies: state.replies, then: "continue" });

byId("undo").onclick = undo;
byId("continue").onclick = goOn;
byId("finish").onclick = () => send({ replies: state.replies, then: "finish" });
byId("another").onclick = addField;
byId("form").onsubmit = (event) => {
  event.preventDefault();
  const fields = [...byId("fields").children].map((field) =>
    [...field.querySelectorAll("input")].map((input) => input.value.trim()));
  const described = fields.filter((field) => field.some(Boolean)).map((field) => field.join("="));
  send({ described, then: "continue" });
};

document.onkeydown = (event) => {
  // A key that is held down would answer for rows that nobody has seen.
  if (state.phase !== "asking" || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  const values = state.questions[cursor]?.[2];
  // On some keyboards the digits need Shift, so a key's place counts too.
  const digit = Number(/^Digit(\d)$/.exec(event.code)?.[1] ?? /^\d$/.exec(event.key)?.[0]);
  if (values && digit <= values.length) reply(digit ? values[digit - 1] : null);
  else if (event.key === "Backspace" && state.replies.length) undo();
  else if (event.key === "Enter" && !values && event.target !== byId("finish")) goOn();
  else return;
  event.preventDefault();
};
window.onbeforeunload = (event) => { if (unsaved && state.phase === "asking") event.preventDefault(); };

load();
