"""The claim that two implementations give the same outputs."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from egs_theory._engine import Coverage, Outcome, SelfSettling
from egs_theory._engine.clock import Clock, OutOfTime
from egs_theory.properties._equality.proof import Attempt, obstacle, prove_equal
from egs_theory.properties._running.calls import Site
from egs_theory.properties._running.draws import Draws
from egs_theory.properties._running.rounding import Difference, real_difference
from egs_theory.properties._running.subject import Example, Subject
from egs_theory.properties._running.tape import Step, Tape, WideTape
from egs_theory.properties._running.watch import Proof

_BEFORE_A_PROOF, _MOST_TRIALS = 12, 60


class Equivalent(SelfSettling):
    statement = "The two functions give the same outputs."

    def __init__(self, f: Any, g: Any, x: Any) -> None:
        self.functions, self.example = (f, g), Example(x)

    def decide(self, examples: int, clock: Clock) -> Outcome:
        subjects = [Subject(function, self.example) for function in self.functions]
        runs, outputs = zip(*(subject.first_proof(Proof) for subject in subjects), strict=True)
        shapes = [[tuple(output.shape) for output in each] for each in outputs]
        structures = [subject.structure for subject in subjects]
        for aspect, (first, second) in ("shapes", shapes), ("structures", structures):
            if first != second:
                reason = f"The outputs have different {aspect}: {first} and {second}."
                return Outcome("false", reason, {"x": self.example.holding(self.example.tensors)})
        example, cases = self.example.tensors, 0
        trials = chain([example], Draws(example).several(min(examples, _MOST_TRIALS) - 1))

        def test(count: int, clock: Clock) -> Outcome | None:
            nonlocal cases
            for _, inputs in zip(range(count), trials, strict=False):
                with suppress(Exception):  # One of them does not take these inputs.
                    if difference := _difference(subjects, inputs):
                        return self._refuted(subjects, inputs, difference, runs)
                    cases += 1
                if not clock.left:
                    break
            return None

        attempt = Attempt(False, "time ran out")
        with suppress(OutOfTime):
            refuted = test(_BEFORE_A_PROOF + 1, clock.share(0.3))
            if refuted is not None and refuted.failed:
                return refuted
            if refuted is None and (stale := self._on_a_second_call(subjects, runs)) is not None:
                return stale
            attempt = obstacle(*runs) or prove_equal(subjects[0], subjects[1], clock)
            if attempt.proved and refuted is None and cases:
                scope = f"{self.example.scope} {attempt.words}"
                return Outcome("true", self.statement, coverage=Coverage(scope=scope))
            if refuted is not None or (refuted := test(_MOST_TRIALS, clock.share(0.5))) is not None:
                return refuted
        reason = f"They agree up to rounding, but there is no proof, because {attempt.words}."
        if not cases:
            reason = "No comparison was finished within the time limit."
        return Outcome("undecided", reason, coverage=Coverage(cases=cases), place=attempt.place)

    def _on_a_second_call(self, subjects: list[Subject], runs: Any) -> Outcome | None:
        """Every other run starts from the present state, and so would never meet a stale cache."""
        example, inputs = self.example.tensors, Draws(self.example.tensors).draw()
        try:
            for subject in subjects:
                subject.earlier = example
            difference = _difference(subjects, inputs)
        except Exception:  # One of them does not take these inputs.
            return None
        finally:
            for subject in subjects:
                subject.earlier = ()
        if difference is None:
            return None
        reason = f"After a call with the earlier input, they differ in {difference}."
        found = {"earlier": self.example.holding(example), "x": self.example.holding(inputs)}
        if any(run.draws for run in runs):
            return Outcome("undecided", f"{reason} But they draw random numbers.", candidate=found)
        return Outcome("false", reason, found)

    def _refuted(
        self, subjects: list[Subject], inputs: list[Tensor], found: Difference, runs: Any
    ) -> Outcome:
        reason, x = f"They differ in {found}.", {"x": self.example.holding(inputs)}
        if any(run.draws for run in runs):
            reason += " But they draw random numbers, which may be why. Compare them in eval mode."
            return Outcome("undecided", reason, candidate=x)
        if not found.in_float64:
            reason += " In float64 they agree, so look for overflow or a kernel for this type."
        outcome = Outcome("false", reason, x)
        with suppress(OutOfTime, Exception):  # The refutation stands without its explanation.
            site = _first_difference(subjects, inputs, found)
            outcome = replace(outcome, place=site and str(site))
        return outcome


def _difference(subjects: list[Subject], inputs: list[Tensor]) -> Difference | None:
    first, second = (partial(subject.run, inputs) for subject in subjects)
    epsilon = max(subject.epsilon for subject in subjects)
    return real_difference((first, second), (first(None), second(None)), epsilon)


def _first_difference(
    subjects: list[Subject], inputs: list[Tensor], found: Difference
) -> Site | None:
    """Where the second function starts to compute values that the first one never has."""

    def summary(tensor: Tensor) -> Tensor:
        """It does not depend on how the elements are laid out."""
        values = tensor.detach().cpu().flatten().double()
        finite = values.nan_to_num(0, 0, 0)
        parts = finite.clamp(min=0), finite.clamp(max=0), finite.square(), ~values.isfinite()
        return torch.stack([part.sum().double() for part in parts])

    tapes = [(WideTape if found.in_float64 else Tape)(summary) for _ in subjects]
    for subject, tape in zip(subjects, tapes, strict=True):
        subject.run(inputs, tape)
    known = torch.stack([step.note for step in tapes[0].steps] + list(map(summary, inputs)))
    tolerance = min(found.share / 1000, 1e-7) if found.in_float64 else 100 * subjects[0].epsilon

    def is_faulty(step: Step) -> bool:
        return not torch.isclose(known, step.note, rtol=tolerance, atol=0).all(1).any()

    trail = tapes[1].trail(found.output, is_faulty)
    return trail[0].site if trail else None
