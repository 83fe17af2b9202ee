"""Rounds of questions: what the page is to show, and what its messages change.

The repair's thread puts a round and waits. The server's threads read the state and send messages.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any, Literal

from pydantic import BaseModel

from egs.io import InputError
from egs_diagnosis.asking.answer_file import AnswerFile, add_choices
from egs_diagnosis.examples import Example

_PIXELS, _SAMPLE_PIXELS = 512, 192
_CHARACTERS, _SAMPLE_CHARACTERS = 20_000, 300


class Message(BaseModel):
    """``replies`` are all those of the round so far, so that an undo is just a shorter list.

    ``revision`` is that of the state which the page has, and ``described`` names the attributes.
    """

    revision: int
    replies: list[str | None] = []
    described: list[str] = []
    then: Literal["stay", "continue", "finish"] = "stay"


class Interview:
    """``on_waiting`` is called whenever a person is needed. ``total`` is the rows to ask about."""

    def __init__(
        self,
        file: AnswerFile,
        example: Callable[[int], Example],
        total: int,
        on_waiting: Callable[[], None],
    ) -> None:
        self._file, self._example, self._total, self._on_waiting = file, example, total, on_waiting
        self._changed = threading.Condition()
        self._page: dict[str, Any] = {"phase": "waiting"}
        self._revision = 0
        self._questions: list[tuple[int, str]] = []
        self._replies: list[str | None] = []
        self.is_finished = False

    def name_attributes(self, samples: Sequence[tuple[str, Sequence[int]]]) -> None:
        """Let the person say what to ask about, beside some rows of each of these classes."""
        shown = [
            (
                name,
                [self._example(row).for_page(_SAMPLE_PIXELS, _SAMPLE_CHARACTERS) for row in rows],
            )
            for name, rows in samples
        ]
        self._put({"phase": "naming", "samples": shown}, [])

    def ask(self, rows: Sequence[int]) -> list[dict[str, str | None]]:
        """The answers for the first of ``rows``: all of them, unless the person finishes early."""
        known, choices = self._file.answers, self._file.choices
        questions = [
            (row, name) for row in rows for name in choices if name not in known.get(row, ())
        ]
        if questions and not self.is_finished:
            page = {
                "phase": "asking",
                "examples": [self._example(row).for_page(_PIXELS, _CHARACTERS) for row in rows],
                "questions": [(rows.index(row), name, choices[name]) for row, name in questions],
                "earlier": len(known.keys() - set(rows)),
                "total": max(self._total, len(known)),
            }
            self._put(page, questions)
        return [dict(known[row]) for row in rows if row in known]

    def complete_earlier_rows(self) -> None:
        """Ask what a stop in the middle of a row, or a new attribute, has left open."""
        names = self._file.choices.keys()
        self.ask([row for row, values in self._file.answers.items() if names - values.keys()])

    def state(self) -> dict[str, Any]:
        with self._changed:
            return self._page | {"revision": self._revision, "replies": self._replies}

    def receive(self, message: Message) -> bool:
        """Whether it was taken, and is on the disk. It is not if the page was out of date."""
        with self._changed:
            if message.revision != self._revision or self._page["phase"] == "waiting":
                return False
            if self._page["phase"] == "naming":
                if not message.described:
                    raise InputError("Name at least one attribute.")
                self._file.choices = add_choices({}, message.described)
            else:
                self._record(message)
            self._file.save()
            self._revision += 1
            if message.then != "stay":
                self._page, self.is_finished = {"phase": "waiting"}, message.then == "finish"
                self._changed.notify_all()
            return True

    def _record(self, message: Message) -> None:
        replies, answers = message.replies, self._file.answers
        lacking = len(self._questions) - len(replies)
        if lacking < 0 or (lacking and message.then == "continue"):
            raise InputError(f"This round has {len(self._questions)} questions.")
        answered = dict(zip(self._questions, replies, strict=False))
        if any(v not in (None, *self._file.choices[name]) for (_, name), v in answered.items()):
            raise InputError("An answer is not one of its attribute's values.")
        for row, name in self._questions:
            answers.setdefault(row, {}).pop(name, None)
            if (row, name) in answered:
                answers[row][name] = answered[row, name]
            elif not answers[row]:
                del answers[row]
        self._replies = replies

    def _put(self, page: dict[str, Any], questions: list[tuple[int, str]]) -> None:
        with self._changed:
            self._page, self._questions, self._replies = page, questions, []
            self._revision += 1
            self._on_waiting()
            while self._page is page:
                self._changed.wait(1)  # On Windows, only a wait that ends lets Ctrl-C in.
