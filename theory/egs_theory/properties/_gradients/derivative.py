"""The claim that ``backward`` gives the derivative of ``forward``."""

import inspect
import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from egs_theory._engine import ClaimError, Coverage, Outcome, SelfSettling
from egs_theory._engine.clock import Clock, OutOfTime
from egs_theory.properties._equality.proof import Attempt, obstacle, prove_equal
from egs_theory.properties._equality.transcript import Transcript
from egs_theory.properties._gradients.backward import Backward, Forward
from egs_theory.properties._running.draws import Draws
from egs_theory.properties._running.rounding import Wide, largest
from egs_theory.properties._running.subject import Example
from egs_theory.properties._running.watch import Proof, Watch


class _Precision(NamedTuple):
    wide: bool
    steps: tuple[float, float]  # A difference must show at both.
    tolerance: float
    rounding: float


_FLOAT64 = _Precision(True, (1e-5, 1e-7), 1e-5, 1e-15)
_FLOAT32 = _Precision(False, (1e-2, 1e-3), 0.05, 1e-7)  # For code that has no float64


class RightGradient(SelfSettling):
    statement = "The backward pass gives the derivative of the forward pass."

    def __init__(self, function: Any, x: Any) -> None:
        self.function, self.example = function, Example(x)

    def decide(self, examples: int, clock: Clock) -> Outcome:
        forward, forward_run, backward_run = Forward(self.function, self.example), Proof(), Proof()
        outputs = forward.first(forward_run)
        forward.parameters = forward.leaves
        if not (forward.leaves or any(x.is_floating_point() for x in self.example.tensors)):
            raise ClaimError("The function has no real input and no parameter to differentiate by.")
        if not any(output.is_floating_point() for output in outputs):
            raise ClaimError("The function has no real output to differentiate.")
        backward = Backward(forward, outputs, by_inputs=True)
        backward.first(backward_run)
        slopes, attempt = _Slopes(forward, backward), Attempt(False, "time ran out")
        with suppress(OutOfTime):
            testing = clock.share(0.4)
            for _, inputs in zip(range(examples), self._points(), strict=False):
                if found := slopes.mismatch(inputs):
                    x = {"x": self.example.holding(inputs)}
                    return Outcome("false", found, x, place=_place(backward.custom))
                if not testing.left:
                    break
            forward.values = []
            attempt = obstacle(forward_run, backward_run) or _prove(
                forward, backward, outputs, clock
            )
        if attempt.proved and slopes.cases:
            scope = (
                f"{self.example.scope} It was compared with torch's own derivative of the forward "
                f"pass's operations, which is trusted. {attempt.words}"
            )
            return Outcome("true", self.statement, coverage=Coverage(scope=scope))
        reason = f"It matches finite differences, but there is no proof, because {attempt.words}."
        if not slopes.cases:
            reason = "Finite differences gave no steady slope at any input that was tried."
        coverage = Coverage(cases=slopes.cases)
        return Outcome("undecided", reason, coverage=coverage, place=attempt.place)

    def _points(self) -> Iterator[list[Tensor]]:
        """No ties and no exact zeros, since a function may have no derivative there."""
        draws = Draws(self.example.tensors)
        yield [
            x + draws.like(x, "positive", 0.01 * (largest(x) or 1)) if x.is_floating_point() else x
            for x in self.example.tensors
        ]
        for size in 1, 10, 0.01, 100:
            yield from (draws.draw(kind, size) for kind in ("normal", "positive", "negative"))


def _prove(forward: Forward, backward: Backward, outputs: list[Tensor], clock: Clock) -> Attempt:
    if any(parameter._backward_hooks for parameter in forward.parameters):
        return Attempt(False, "a hook on a parameter may change its gradient")
    forward.run(forward.example.tensors, transcript := Transcript())
    with suppress(Exception):
        if transcript.whole:
            plain = Backward(forward, outputs, by_inputs=True, function=transcript.replay)
            return prove_equal(plain, backward, clock)
    return Attempt(False, "torch cannot differentiate the forward pass's operations by itself")


class _Slopes:
    """Compares the gradient with finite differences, along a random direction."""

    def __init__(self, forward: Forward, backward: Backward) -> None:
        self.forward, self.backward, self.cases = forward, backward, 0
        self.draws = Draws([], seed=2)

    def mismatch(self, inputs: list[Tensor]) -> str | None:
        for precision in (_FLOAT64, _FLOAT32)[: 1 + (self.backward.epsilon < 1e-6)]:
            with suppress(Exception):  # It does not take these inputs, or not in this type.
                found = self._mismatch(inputs, precision)
                # Weights that start at zero can sit on many kinks, whose signs may cancel.
                if found and self.forward.parameters:
                    return found if self._mismatch(inputs, precision, 1e-3) else None
                return found
        return None

    def _mismatch(
        self, inputs: list[Tensor], precision: _Precision, nudge: float = 0
    ) -> str | None:
        def cast(tensor: Tensor) -> Tensor:
            widen = precision.wide and tensor.is_floating_point()
            return tensor.detach().double() if widen else tensor.detach()

        count, watch = len(inputs), Wide if precision.wide else Watch
        point = [cast(tensor) for tensor in (*inputs, *self.forward.parameters)]
        if nudge:
            point[count:] = [
                t + self.draws.like(t, size=nudge * (largest(t) or 1)) for t in point[count:]
            ]
        weights = [cast(weight) for weight in self.backward.weights]
        self.forward.values = point[count:]
        real = [place for place, tensor in enumerate(point) if tensor.is_floating_point()]
        found = self.backward.run([*point[:count], *weights], watch())
        gradients = dict(zip(real, found, strict=True))
        directions = {n: self.draws.like(point[n], size=largest(point[n]) or 1) for n in real}

        def terms(places: list[int], step: float) -> Tensor:
            moved = [t + step * directions[n] if n in places else t for n, t in enumerate(point)]
            self.forward.values = moved[count:]
            outputs = filter(torch.is_floating_point, self.forward.run(moved[:count], watch()))
            return torch.cat(
                [(y * w).flatten().cpu() for y, w in zip(outputs, weights, strict=True)]
            )

        centre = terms([], 0)

        def compare(places: list[int]) -> tuple[float, float] | None:
            """The slope by backward and by differences, if they disagree at both steps."""
            products = [gradients[n] * directions[n] for n in places]
            claimed = sum(float(each.sum()) for each in products)
            scale = sum(float(each.nan_to_num(0, 0, 0).norm()) for each in products)
            slopes, doubts = [], []
            for step in precision.steps:
                up, down = (float((terms(places, s) - centre).sum()) / s for s in (step, -step))
                slopes.append((up + down) / 2)
                noise = precision.rounding * float(centre.norm()) / step
                allowed = precision.tolerance * (scale + abs(slopes[-1]))
                doubts.append(10 * (abs(up - down) + noise) + allowed)  # A kink makes it large.
                if not math.isfinite(doubts[-1]):
                    return None
                if abs(claimed - slopes[-1]) <= doubts[-1]:
                    self.cases += doubts[-1] <= 0.1 * scale or not slopes[-1]
                    return None
            return None if abs(slopes[0] - slopes[1]) > sum(doubts) else (claimed, slopes[0])

        places, slopes = real, compare(real)
        if slopes is None:
            return None
        with suppress(OutOfTime):  # Narrow it down to one tensor.
            while len(places) > 1:
                halves = places[: len(places) // 2], places[len(places) // 2 :]
                wrong = next(((half, both) for half in halves if (both := compare(half))), None)
                if wrong is None:
                    break
                places, slopes = wrong
        return (
            f"Along a random direction in {self._name(places, count)}, backward gives a "
            f"slope of {slopes[0]:.6g}, but the forward pass has {slopes[1]:.6g}."
        )

    def _name(self, places: list[int], count: int) -> str:
        if len(places) > 1:
            return "the inputs and parameters"
        if places[0] < count:
            return f"input {places[0]}" if count > 1 else "the input"
        parameter = self.forward.parameters[places[0] - count]
        name = self.forward.state.name_of(parameter)
        return name or f"a parameter of shape {tuple(parameter.shape)}"


def _place(custom: list[Any]) -> str | None:
    places = []
    for function in custom:
        code = inspect.unwrap(function.backward).__code__
        places += [
            f"{function.__name__}.backward, {Path(code.co_filename).name}:{code.co_firstlineno}"
        ]
    return " or ".join(places) or None
