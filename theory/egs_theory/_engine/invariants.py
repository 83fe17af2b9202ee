"""Claims about every step of an update, by induction."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, TypeAlias

import torch
from torch import Tensor

from egs_theory._engine.claim import Claim
from egs_theory._engine.clock import Clock
from egs_theory._engine.conditions import (
    ClaimError,
    Implication,
    flattened,
    parts_of,
    under_its_premises,
)
from egs_theory._engine.outcome import Outcome
from egs_theory._engine.parameters import Parameter, parameters_of
from egs_theory._engine.reading import makes_assertions
from egs_theory._engine.scripts import script_for_run
from egs_theory._engine.sizes import Sizes
from egs_theory._engine.surroundings import Surroundings
from egs_theory._engine.tracing.shadows import storage_key

# The last argument says whether to look for a proof, and not only to test.
Settler: TypeAlias = Callable[[Claim, Sizes, Clock, bool], Outcome]
State: TypeAlias = dict[str, Any]

_RUN_LENGTHS = (1, 2, 3, 4, 8, 16, 64)
_TESTED_STEPS = 3  # Of the plain runs that a proof is held against


@dataclass(frozen=True)
class Invariant:
    """That ``holds`` is true at the start and after any number of updates.

    A name has one range, which may be annotated in any of the three functions. The range of a
    part of the state is itself part of the invariant. ``start`` and ``update`` may return
    ``given(...).then({...})`` to restrict their inputs.

    Attributes:
        holds: A condition on the state and on any fixed parameters.
        start: Returns the first state, as a dictionary by name. A parameter of ``holds`` that it
            does not return is arbitrary.
        update: Returns the part of the state that changes. Its parameters that ``holds`` does
            not have are new inputs at each step.
    """

    holds: Callable[..., Any]
    start: Callable[..., Any]
    update: Callable[..., Any]


class Induction:
    """The claims that an invariant comes down to."""

    def __init__(self, invariant: Invariant) -> None:
        self.invariant = invariant
        self.functions = invariant.holds, invariant.start, invariant.update
        state = parameters_of(invariant.holds)
        own = [parameters_of(function, state.values()) for function in self.functions]
        self.parameters = _merged(own)
        self.state, self.starting, self.updating = (
            {name: self.parameters[name] for name in names} for names in own
        )
        self.inputs = {name: p for name, p in self.updating.items() if name not in self.state}
        self.set_at_start: set[str] = set()
        self.start_has_premises = False
        # The parts of a state that some run has left sharing memory, or holding a gradient.
        self.shared: set[str] = set()
        self.with_gradients: set[str] = set()
        self._asserts = makes_assertions(invariant.holds)
        self._outside = Surroundings(*self.functions).storages

    def claim(self, function: Callable[..., Any], parameters: dict[str, Parameter]) -> Claim:
        surroundings = Surroundings(*self.functions)
        return Claim(function, parameters, surroundings, has_premises=surroundings.has_given)

    def after(self, steps: int, *, provable: bool = False, stronger: bool = False) -> Claim:
        """That the invariant holds throughout a run of so many updates."""

        def reached(**values: Any) -> Implication:
            premises: list[Any] = []
            state = self._apply(self.invariant.start, values, premises)
            conditions = self._holds(state, stronger) + self._finite(state) * provable
            for step in range(1, steps + 1):
                inputs = {name: values[f"{name}_{step}"] for name in self.inputs}
                state = self._apply(self.invariant.update, state | inputs, premises)
                conditions += self._holds(state, stronger)
            return Implication(tuple(premises), conditions)

        numbered = {
            f"{name}_{step}": replace(parameter, name=f"{name}_{step}")
            for step in range(1, steps + 1)
            for name, parameter in self.inputs.items()
        }
        if clashes := numbered.keys() & self.parameters.keys():
            raise ClaimError(f"Rename {min(clashes)}: a step's input is called that.")
        claim = self.claim(reached, self.starting | self.state | numbered)
        return replace(claim, needs_antecedents=False)  # As in implies(step > 0, ...) at the start

    def step(self, *, stronger: bool = False, unchanged: bool = False) -> Claim:
        """With ``unchanged``, also that the update writes nothing in place."""

        def preserved(**values: Any) -> Implication:
            premises = self._holds(values, stronger)
            before = _copies(self.state if unchanged else {}, values)
            state = self._apply(self.invariant.update, values, premises)
            kept = [values[name] == old for name, old in before.items()]
            conditions = self._holds(state, stronger) + self._finite(state) + kept
            return Implication(tuple(premises), conditions)

        return replace(self.claim(preserved, self.state | self.inputs), has_premises=True)

    def _holds(self, state: State, stronger: bool) -> list[Any]:
        """``stronger`` adds the premises of ``start``, which may bound a fixed parameter."""
        result = under_its_premises(self.invariant.holds, _copies(self.state, state))
        premises, conditions = parts_of(True if result is None and self._asserts else result)
        if premises:
            raise ClaimError("State premises in start or update, and use implies in the invariant.")
        for name, parameter in self.state.items():
            conditions.append(parameter.domain.contains(state[name]))
            if parameter.kind == "whole" and parameter.axes is None:
                conditions.append(state[name] % 1 == 0)
        if stronger:
            self._apply(self.invariant.start, _copies(self.state, state), conditions)
        return conditions

    def _finite(self, state: State) -> list[Any]:
        """The step is proved only from real numbers, so no infinity or NaN may be left for it."""
        return [abs(state[name]) < math.inf for name, p in self.state.items() if p.kind == "real"]

    def _apply(self, function: Any, values: State, premises: list[Any]) -> State:
        is_start = function is self.invariant.start
        # As in a real run, nothing is copied, so a change in place reaches all that shares it.
        names_read = self.starting if is_start else self.updating
        result = under_its_premises(function, {name: values[name] for name in names_read})
        while isinstance(result, Implication):
            self.start_has_premises |= is_start
            premises += flattened(result.premises)
            result = result.conclusion
        if not isinstance(result, Mapping) or not result.keys() <= self.state.keys():
            names = ", ".join(self.state)
            raise ClaimError(f"start and update must return a dictionary with keys among: {names}.")
        if is_start:
            self.set_at_start.update(result)
        state = values | {name: self._like(name, new, values[name]) for name, new in result.items()}
        self._note_sharing(state)
        return state

    def _note_sharing(self, state: State) -> None:
        """The step is proved from tensors that are apart from each other and have no gradients."""
        tensors = {name: state[name] for name in self.state if isinstance(state[name], Tensor)}
        keys = [storage_key(tensor) for tensor in tensors.values()]
        with torch._C.DisableTorchFunction():
            for (name, tensor), key in zip(tensors.items(), keys, strict=True):
                if keys.count(key) > 1 or key in self._outside or 0 in tensor.stride():
                    self.shared.add(name)
                if (tensor.is_leaf or tensor.retains_grad) and tensor.grad is not None:
                    self.with_gradients.add(name)

    def _like(self, name: str, value: Any, old: Any) -> Any:
        """The step is proved for the annotated shape and type, so the state must keep them."""
        if self.state[name].below is not None and value is not old:
            raise ClaimError(f"State the range of {name} in the invariant, and not with Below.")
        if not isinstance(old, Tensor):
            if isinstance(value, Tensor) and value.dim():
                raise ClaimError(f"{name} becomes a tensor, so annotate it with its shape.")
            return value
        if not isinstance(value, Tensor) or value.dim() == 0 < old.dim():
            value = torch.zeros_like(old) + (float(value) if type(value) is Fraction else value)
        if value.dim() == 0 and old.is_floating_point() and not value.is_floating_point():
            value = value.to(old.dtype)
        both_floats = value.is_floating_point() and old.is_floating_point()
        if tuple(value.shape) != tuple(old.shape) or not (both_floats or value.dtype == old.dtype):
            raise ClaimError(f"{name} must keep the shape and the type of its annotation.")
        return value


def _merged(signatures: list[dict[str, Parameter]]) -> dict[str, Parameter]:
    merged: dict[str, Parameter] = {}
    for name, parameter in (item for signature in signatures for item in signature.items()):
        annotated = {parameter, merged.get(name, parameter)} - {Parameter(name)}
        if len(annotated) > 1:
            raise ClaimError(f"{name} has two different annotations. Annotate it only once.")
        merged[name] = annotated.pop() if annotated else parameter
    return merged


def _copies(names: Mapping[str, Any], values: State) -> State:
    """A condition must go on describing the state as it was, whatever is later changed in place."""
    return {n: values[n].clone() if isinstance(values[n], Tensor) else values[n] for n in names}


def settle_invariant(induction: Induction, sizes: Sizes, clock: Clock, settle: Settler) -> Outcome:
    def attempt(claim: Claim, share: float, *, prove: bool = True) -> Outcome:
        outcome = settle(claim, sizes.of(claim.parameters), clock.share(share), prove)
        return replace(outcome, script=None)

    def parts_for(*, stronger: bool) -> dict[str, Outcome]:
        base = attempt(induction.after(0, provable=True, stronger=stronger), 0.25)
        return {"base": base, "step": attempt(induction.step(stronger=stronger), 0.6)}

    def proved(parts: dict[str, Outcome]) -> bool:
        return all(part.verdict == "true" for part in parts.values())

    def complaint_about_sharing() -> str | None:
        if induction.with_gradients:
            return f"{min(induction.with_gradients)} keeps a gradient from one step to the next"
        are_tensors = all(induction.state[name].axes is not None for name in induction.shared)
        if induction.shared and not (
            are_tensors and attempt(induction.step(stronger=stronger, unchanged=True), 0.5)
        ):
            names = " and ".join(sorted(induction.shared))
            return f"{names} can share memory, and the update may write in place"
        return None

    parts, stronger = parts_for(stronger=False), False
    can_strengthen = induction.start_has_premises and induction.starting.keys() <= {
        *induction.state
    }
    if can_strengthen and not proved(parts) and proved(second := parts_for(stronger=True)):
        parts, stronger = second, True
    complaint = complaint_about_sharing() if proved(parts) else None
    if proved(parts) and complaint is None:
        run = attempt(induction.after(_TESTED_STEPS), 0.5, prove=False)
        if run.verdict == "false":
            return replace(_failed_run(induction, run, _TESTED_STEPS), parts=parts)
        if run.failed:
            return replace(run, parts=parts)
        reason = "It holds at every step: the start and the step of the induction are both proved."
        queries = parts["base"].smtlib + parts["step"].smtlib
        return replace(parts["step"], reason=reason, smtlib=queries, parts=parts)
    lengths = [0] * (parts["base"].verdict == "false")
    lengths += _RUN_LENGTHS * (not parts["step"] or complaint is not None)
    failures = [parts["base"]] * (parts["base"].failed and parts["base"].verdict != "false")
    for place, steps in enumerate(lengths):
        run = attempt(induction.after(steps), 1.5 / (len(lengths) - place + 1))
        if run.verdict == "false":
            return replace(_failed_run(induction, run, steps), parts=parts)
        failures += [run] * run.failed
    if failures:
        return replace(failures[0], parts=parts)
    if complaint is not None:
        return Outcome(
            "undecided", f"The induction does not count, because {complaint}.", parts=parts
        )
    return _unsettled(parts)


def _failed_run(induction: Induction, run: Outcome, steps: int) -> Outcome:
    values, overwritten = run.counterexample or {}, induction.set_at_start - {*induction.starting}

    def used(shown: State) -> State:
        return {name: value for name, value in shown.items() if name not in overwritten}

    first = {name: values[name] for name in induction.starting | induction.state}
    inputs = [{n: values[f"{n}_{step + 1}"] for n in induction.inputs} for step in range(steps)]
    when = f"by step {steps}; inputs are numbered by step" if steps else "at the start"
    return replace(
        run,
        reason=f"It fails {when}. {run.reason}",
        counterexample=used(values),
        exact=run.exact and used(run.exact),
        script=script_for_run(induction.functions, first, inputs),
    )


def _unsettled(parts: dict[str, Outcome]) -> Outcome:
    name = "base" if parts["base"].verdict != "true" else "step"
    if parts["step"].verdict == "false":
        name = "step"
        reason = (
            "One update breaks it from the state shown, but no run from the start was found to. "
            "A stronger invariant may exclude that state."
        )
    elif parts["base"].verdict == "false":
        reason = "The first state can be infinite or NaN, and the step is proved only from numbers."
    else:
        reason = f"The {name} of the induction is undecided. {parts[name].reason}"
    candidate = parts[name].counterexample or parts[name].candidate
    return Outcome("undecided", reason, candidate=candidate, parts=parts)
