"""``egs repair --ask``, answered over HTTP and in a real browser."""

import http.client
import json
import os
import re
import shutil
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import numpy as np
import pytest

from egs_cli import main

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name != "posix", reason="It needs a shell.")]

ROWS = 900
RANDOM = np.random.default_rng(0)
SPLIT = np.array(["train", "train", "val"])[np.arange(ROWS) % 3]
LABELS = RANDOM.integers(2, size=ROWS)
PLACES = LABELS ^ (RANDOM.random(ROWS) < np.where(SPLIT == "train", 0.06, 0.5))
FEATURES = RANDOM.normal(size=(ROWS, 6)) + np.outer(LABELS, np.eye(6)[0]) * 2.5
FEATURES[:, 1] += 6 * PLACES
MARKUP = "<img src=x onerror=\"document.title='ran'\">"
TEXTS = [f"Bird {row} {MARKUP} on {('land', 'water')[place]}" for row, place in enumerate(PLACES)]
ABOUT = "--about", "place=land,water"


def until(condition):
    for _ in range(6000):
        if found := condition():
            return found
        time.sleep(0.02)
    raise TimeoutError


def request(address, method="GET", body=None, **headers):
    place = urlsplit(address)
    connection = http.client.HTTPConnection(place.netloc, timeout=120)
    try:
        connection.request(method, place.path, body and json.dumps(body), headers)
        response = connection.getresponse()
        return response.status, response.read().decode(), response.headers
    finally:
        connection.close()


class Person:
    """Gets the address as a browser does, and answers as the page's script does."""

    def __init__(self, folder):
        self._opened = folder / "opened"
        self.browser = folder / "browser"
        self.browser.write_text(f'#!/bin/sh\necho "$1" >> "{self._opened}"\n')
        self.browser.chmod(0o700)

    def arrive(self):
        self.address = until(lambda: self._opened.exists() and self._opened.read_text().strip())
        self._opened.unlink()

    def state(self):
        def ready():
            state = json.loads(request(f"{self.address}state")[1])
            return state["phase"] != "waiting" and state

        return until(ready)

    def send(self, state, **message):
        body, origin = {"revision": state["revision"], **message}, urlsplit(self.address).netloc
        return request(f"{self.address}state", "POST", body, Origin=f"http://{origin}")[0]

    def answer(self, most=None, then="continue"):
        state = self.state()
        texts = [(state["examples"][row]["text"], values) for row, _, values in state["questions"]]
        replies = [values[text.endswith("water")] for text, values in texts[:most]]
        assert self.send(state, replies=replies, then=then) == 200
        return state

    def answer_all(self):
        while self.state()["phase"] != "done":
            self.answer()
        return request(f"{self.address}result")[1]


@pytest.fixture
def person(tmp_path, monkeypatch):
    person = Person(tmp_path)
    monkeypatch.setenv("BROWSER", str(person.browser))
    monkeypatch.setattr("egs_diagnosis.asking.server._SECONDS_TO_FETCH", 60)
    return person


@pytest.fixture
def file(tmp_path):
    def save(**arrays):
        usual = {"features": FEATURES, "labels": LABELS, "split": SPLIT, "texts": TEXTS}
        usual["predictions"] = PLACES
        np.savez(
            tmp_path / "rows.npz", **{k: v for k, v in (usual | arrays).items() if v is not None}
        )
        return tmp_path / "rows.npz"

    return save


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def ask(cli, file, person, out):
    """Run the command while ``act`` answers. If that fails, it stops the command with Ctrl-C."""

    def guarded(act):
        try:
            person.arrive()
            return act()
        except BaseException:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            raise

    def run(act, *options):
        with ThreadPoolExecutor(1) as pool:
            acting = pool.submit(guarded, act)
            outcome = cli("repair", file(), "--out", out, "--ask", "--json", *options)
            return outcome, acting.result()

    return run


def saved(out):
    return json.loads((out / "answers.json").read_text())["answers"]


def test_answers_outlive_a_kill_and_repeat_the_repair(cli, ask, file, person, out, processes):
    options = [*ABOUT, "--about", "wet", "--questions", "40"]
    given = ["repair", str(file()), "--out", str(out), "--ask", *options]
    killed = processes.Process(target=main, args=[given])
    killed.start()
    person.arrive()
    person.answer(most=7, then="stay")
    assert "Another egs repair is asking" in cli(*given).refusal
    killed.kill()
    killed.join()
    before = saved(out)
    assert [len(each["values"]) for each in before] == [2, 2, 2, 1]

    def go_on():
        assert [name for _, name, _ in person.answer()["questions"]] == ["wet"]
        return person.answer_all()

    outcome, page = ask(go_on, *options)
    assert (outcome.json["verdict"], outcome.json["attributes_given"]) == ("mended", 40)
    assert person.address in outcome.err
    assert saved(out)[:3] == before[:3]
    assert all(e["values"]["place"] == ("land", "water")[PLACES[e["row"]]] for e in saved(out))
    assert page == (out / "repair.html").read_text()

    head = (out / "linear.safetensors").read_bytes()
    again = "--out", out.parent / "again", "--answers", out / "answers.json"
    assert cli("repair", file(), *again).code == 0
    assert (out.parent / "again" / "linear.safetensors").read_bytes() == head
    assert "http://" not in cli(*given).err  # Nothing is left to ask.
    assert "about other data" in cli("repair", file(features=FEATURES + 1), *again).refusal
    assert "about other data" in cli(*given).refusal
    assert len(saved(out)) == 40


def test_only_the_page_itself_is_served(ask, person, out):
    def probe():
        state, address = person.state(), person.address
        root, port = address.rsplit("/", 2)[0], urlsplit(address).port
        assert root == f"http://127.0.0.1:{port}"
        message = {"revision": state["revision"], "replies": ["land"]}
        refused = [
            request(f"{root}/"),
            request(f"{root}/{'a' * 32}/state"),
            request(f"{address}server.py"),
            request(f"{address}state", Host=f"site.test:{port}"),
            request(f"{address}state", Origin="http://site.test"),
            request(f"{address}state", "POST", message),
            request(f"{address}state", "POST", message, Origin="http://127.0.0.1:1"),
        ]
        assert [status for status, *_ in refused] == [403] * len(refused)
        assert person.send(state, replies=["sky"]) == 400
        assert person.send(state, replies=["land"], then="continue") == 400
        assert person.send({"revision": -1}, replies=["land"]) == 409
        assert not (out / "answers.json").exists()
        status, _, headers = request(address, Host="localhost:9000")  # As through a tunnel.
        assert (status, "script-src 'self'" in headers["Content-Security-Policy"]) == (200, True)
        person.answer(most=3, then="finish")
        person.answer_all()

    assert ask(probe, *ABOUT)[0].json["attributes_given"] == 3


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ({}, ABOUT, "Add --ask"),
        ({}, ["--ask", "--about", "place=land"], "2 to 9 different values"),
        ({}, ["--ask", "--column", "texts"], "leaves nothing"),
        ({}, ["--answers", "absent.json"], "Cannot read"),
        ({}, ["--column", "site"], "Choose from: texts"),
        ({"texts": None}, ["--ask"], "nothing to show"),
    ],
)
def test_bad_input_is_named(cli, file, out, arrays, options, message):
    assert message in cli("repair", file(**arrays), "--out", out, *options).refusal
    assert not out.exists()


@pytest.fixture
def browser(tmp_path):
    """Chromium, driven through the WebDriver protocol: ``browser("url", url=...)``."""
    if not shutil.which("chromedriver"):
        pytest.skip("It needs Chromium and chromedriver, as in Debian's package chromium-driver.")
    with (log := tmp_path / "driver.log").open("w") as output:
        driver = subprocess.Popen(["chromedriver", "--port=0"], stdout=output, stderr=output)
    try:
        port = until(lambda: re.search(r"successfully on port (\d+)", log.read_text()))[1]
        session = f"http://127.0.0.1:{port}/session"

        def call(command, **body):
            status, text, _ = request(f"{session}/{command}".rstrip("/"), "POST", body or {"_": 0})
            assert status == 200, text
            return json.loads(text)["value"]

        flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage"]
        flags += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
        wanted = {"alwaysMatch": {"goog:chromeOptions": {"args": flags}}}
        session += "/" + call("", capabilities=wanted)["sessionId"]
        yield call
        request(session, "DELETE")
    finally:
        driver.terminate()
        driver.wait()


def test_a_person_answers_in_a_real_browser(ask, person, out, browser):
    backspace, enter, tab = "\ue003", "\ue007", "\ue004"

    def seen(selector):
        script = "const e = document.querySelector(arguments[0]);"
        script += "return e?.checkVisibility() && e.innerText"
        return browser("execute/sync", script=script, args=[selector])

    def press(keys):
        moves = [{"type": move, "value": key} for key in keys for move in ("keyDown", "keyUp")]
        browser("actions", actions=[{"type": "key", "id": "keys", "actions": moves}])

    def click(selector):
        (found,) = browser("element", using="css selector", value=selector).values()
        browser(f"element/{found}/click")

    def values():
        until(lambda: seen("#saved") == "Saved")
        return [each["values"]["<b>place"] for each in saved(out)]

    def act():
        browser("url", url=person.address)
        until(lambda: seen("#samples"))
        press(f"<b>place{tab}land, water{enter}")
        assert MARKUP in until(lambda: seen("#stage"))
        assert seen("#attribute") == "<b>place?"
        press(f"1202{backspace}")
        assert values() == ["land", "water", None]
        click("#answered button")
        click("#choices button:nth-child(2)")
        assert values() == ["water", "water", None]
        browser("refresh")
        assert until(lambda: seen("#count")) == "3 of 6 answered"
        assert browser("execute/sync", script="return document.images.length", args=[]) == 0
        while "Repair:" not in browser("execute/sync", script="return document.title", args=[]):
            press(enter if seen("#review") else "1")
        assert "Accuracy with 95% intervals" in seen("body")

    assert ask(act, "--questions", 6)[0].json["attributes_given"] == 6
