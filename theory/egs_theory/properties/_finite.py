"""The claim that no finite input gives NaN or infinity."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from egs_theory._engine import ClaimError, Coverage, Outcome, SelfSettling
from egs_theory._engine.clock import Clock, OutOfTime
from egs_theory.properties._running.draws import Draws
from egs_theory.properties._running.rounding import largest
from egs_theory.properties._running.subject import Example, Subject
from egs_theory.properties._running.tape import Tape
from egs_theory.properties._running.watch import Watch


class Finite(SelfSettling):
    statement = "No finite input gives NaN or infinity."

    def __init__(self, function: Any, x: Any) -> None:
        self.function, self.example = function, Example(x)
        if any(map(_is_broken, self.example.tensors)):
            raise ClaimError("The example itself holds NaN or infinity.")

    def decide(self, examples: int, clock: Clock) -> Outcome:
        subject, cases = Subject(self.function, self.example), 0
        subject.first(Watch())
        with suppress(OutOfTime):
            for inputs in islice(self._trials(), examples):
                with suppress(Exception):  # The function does not take these inputs.
                    broken = list(map(_is_broken, subject.run(inputs)))
                    if any(broken):
                        return self._refuted(subject, inputs, broken.index(True))
                    cases += 1
                clock.check()
        reason = "No input that was tried gives NaN or infinity. This claim is never proved."
        return Outcome("undecided", reason, coverage=Coverage(cases=cases))

    def _trials(self) -> Iterator[list[Tensor]]:
        """From ordinary inputs outwards, to the largest and the smallest that the type holds."""
        draws = Draws(self.example.tensors)
        yield self.example.tensors
        yield from draws.several(24)
        types = [torch.finfo(t.dtype) for t in self.example.tensors if t.is_floating_point()]
        widest = max((each.max for each in types), default=0)
        for exponent in 2, 3, 4, 5, 7, 10, 15, 20, 25, 30, 39, 80, 160, 308:
            for size in 10.0**exponent, 10.0**-exponent:
                yield from (draws.draw(kind, size) for kind in ("normal", "positive", "negative"))
                yield draws.draw("level", size)
            if 10.0**exponent > widest:
                return

    def _refuted(self, subject: Subject, inputs: list[Tensor], output: int) -> Outcome:
        size = max(map(largest, inputs))
        words = f"NaN or infinity, from an input whose largest magnitude is {size:.3g}."
        outcome = Outcome("false", f"The output holds {words}", {"x": self.example.holding(inputs)})
        with suppress(OutOfTime, Exception):  # The refutation stands without its explanation.
            subject.run(inputs, tape := Tape(_is_broken))
            for step in tape.trail(output, lambda step: bool(step.note))[:1]:
                reason = f"The operation {step.name} gives {words}"
                outcome = replace(outcome, reason=reason, place=str(step.site))
        return outcome


def _is_broken(tensor: Tensor) -> bool:
    return not tensor.isfinite().all()
