"""Looks for two inputs on which the real code shows a leak."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from random import Random
from typing import Any

from torch import Tensor

from egs_theory._engine.clock import Clock, OutOfTime
from egs_theory.properties._dependence.flow import Flow
from egs_theory.properties._dependence.leaks import Leak, Order, mixture
from egs_theory.properties._running.draws import Draws
from egs_theory.properties._running.rounding import Run, real_difference
from egs_theory.properties._running.subject import Subject

MOST_TRIALS = 120


class Search:
    """Runs the real code on pairs of inputs that differ only above a cut."""

    def __init__(self, subject: Subject, orders: list[Order]) -> None:
        self.subject, self.orders, self.cases = subject, orders, 0
        self.example, self.draws = subject.example.tensors, Draws(subject.example.tensors)

    def beside_a_proof(self, outputs: list[Tensor], flow: Flow) -> Leak | None:
        """Hold the proof against the real code. Zeros and large values can give a masked NaN."""
        cut, others = self.orders[0].cuts()[0], [self.draws.draw()]
        finite = any(labels.assumes_finite for labels in flow.orders)
        if finite and any(tensor.is_floating_point() for tensor in self.example):
            others.append(self.draws.draw("level", 0))
        leaks = (self.trial(0, cut, self.example, other, outputs) for other in others)
        leak = next(filter(None, leaks), None)
        if leak is None and len(others) > 1:
            # Only an overflow counts here, since scores may now be beyond the stated bound.
            leak = self.trial(0, cut, self.example, self.draws.draw("normal", 100), outputs)
            leak = leak if leak and leak.difference.size == float("inf") else None
        if leak is None and not self.cases:  # The function refuses those values.
            shuffled = [tensor.flatten().roll(1).view(tensor.shape) for tensor in self.example]
            return self.trial(0, cut, self.example, shuffled, outputs)
        return leak

    def widely(self, suspects: list[tuple[int, int]], count: int, clock: Clock) -> Leak | None:
        cuts = suspects or [(n, cut) for n, order in enumerate(self.orders) for cut in order.cuts()]
        cuts.sort(key=lambda pair: abs(2 * pair[1] - len(self.orders[0].cuts()) - 1))
        # The first and the last cut are tried early, since they keep or change the most.
        cuts = list(dict.fromkeys([*cuts[:2], *cuts[-4:], *cuts[2 :: 1 + len(cuts) // count]]))
        bases, shuffler = self._bases(), Random(0)
        with suppress(OutOfTime):
            for number, other in enumerate(self.draws.several(count)):
                order, cut = cuts[number] if number < len(cuts) else shuffler.choice(cuts)
                if leak := self.trial(order, cut, next(bases), other):
                    return leak
                clock.check()
        return None

    def _bases(self) -> Iterator[list[Tensor]]:
        yield from [self.example] * 13
        for drawn in self.draws.several(MOST_TRIALS):
            yield from (drawn, self.example)

    def trial(
        self, number: int, cut: int, inputs: list[Tensor], other: list[Tensor], seen: Any = None
    ) -> Leak | None:
        order, subject = self.orders[number], self.subject
        changed = mixture([source > cut for source in order.sources], other, inputs)
        watched = [limits <= cut for limits in order.limits]
        runs = partial(subject.run, inputs), partial(subject.run, changed)
        try:
            after = runs[1](None)
            self.cases += 1
            if seen is not None and all(map(_same, seen, after, watched)):
                return None
            results = runs[0](None), after
            found = real_difference(
                runs, results, subject.epsilon, where=watched, same_constants=True
            )
            if found and subject.draws and not self._stays_without_chance(runs, watched):
                return None
        except Exception:  # The function does not take these inputs.
            return None
        return Leak(number, cut, inputs, changed, other, found) if found else None

    def _stays_without_chance(self, runs: tuple[Run, Run], watched: list[Tensor]) -> bool:
        """Other inputs may only shift which element gets which draw, and that is no leak."""
        self.subject.steady = True
        try:
            results, epsilon = (runs[0](None), runs[1](None)), self.subject.epsilon
            return bool(real_difference(runs, results, epsilon, where=watched, same_constants=True))
        finally:
            self.subject.steady = False


def _same(first: Tensor, second: Tensor, where: Tensor) -> bool:
    return not (first != second).logical_and_(where.to(first.device)).any()
