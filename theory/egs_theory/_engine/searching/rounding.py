"""Whether rounding explains a run that failed. This needs no formulas, so it works at any size.

The run is repeated with an error added to the result of each operation, larger than any that
rounding makes. A comparison is in doubt if that moves its sides by anything like the gap between
them. The failure stands if it remains however the comparisons in doubt are answered.
"""

from collections.abc import Iterator
from typing import Any, Literal, TypeAlias

import numpy as np
import torch
from torch import Tensor

from egs_theory._engine.claim import Claim, Draw, Run
from egs_theory._engine.clock import Clock
from egs_theory._engine.formulas.sampled import Array
from egs_theory._engine.observing import Comparison, Observer, answer_at_a_tie
from egs_theory._engine.tracing.operations import (
    COMPARISONS,
    MOVES,
    has_translation,
    name_of,
    tensors_in,
)
from egs_theory._engine.tracing.rules.draws import DRAWS

# "unseen": the claim's last word comes from arithmetic outside torch, which cannot be disturbed.
Standing: TypeAlias = Literal["rounding", "unseen", "stands"]

_ERROR, _MARGIN, _PAIRS = 4, 16, 3
_LAST_COMPARISONS = 4
_RESIDUE = 1e-9  # A smaller gap may be all that is left where terms cancel.
_SINGLE = torch.finfo(torch.float32).eps
_NEVER_ROUND = {
    *MOVES,
    *("clone", "copy", "fill", "zero", "neg", "abs", "sign", "sgn", "relu", "where", "masked_fill"),
    *("max", "min", "amax", "amin", "maximum", "minimum", "clamp", "clamp_min", "clamp_max"),
    *("hardtanh", "threshold", "threshold_backward", "floor", "ceil", "round", "trunc", "sort"),
    *("topk", "median", "kthvalue", "index", "index_select", "gather", "scatter", "embedding"),
    "max_pool3d_with_indices",
    *("max_pool2d_with_indices", "_unsafe_view", "lift_fresh", "nan_to_num", "bernoulli"),
}
# These give zero only where terms cancel, and so never by underflow.
_SUMS = {
    *("add", "sub", "rsub", "sum", "mean", "cumsum", "mm", "bmm", "mv", "dot", "addmm", "baddbmm"),
    *("convolution", "scatter_add", "index_add", "index_put", "_to_copy"),
}


def standing_of(
    claim: Claim, draw: Draw, seed: int, clock: Clock, residue: float = _RESIDUE
) -> Standing:
    """The errors are those of float32 at least, so a failure that stands does not shrink with more
    precision, and is not the doing of a constant that was once stored in float32.

    A gap below ``residue`` is always in doubt.
    """

    def observed(observer: Observer, values: Draw = draw) -> Run:
        clock.check()
        return claim.run(claim.arguments(values), seed=seed, observer=observer)

    first = Observer()
    runs = [observed(first)]
    if runs[0].status != "fails":
        return "rounding"
    unit, noisy = max(first.unit, _SINGLE), []
    for pair in range(_PAIRS):
        for sign in (1, -1):  # With both signs, two values that are tied change places.
            noise = _Noise(first.comparisons, sign * _ERROR * unit, pair)
            runs.append(observed(noise, noise.inputs(claim, draw)))
            if runs[-1].status != "fails" or not noise.kept_in_step:
                return "rounding"
            noisy.append(noise.comparisons)
    outside_torch = first.floats_left or claim.has_numbers
    doubts = [
        _in_doubt(seen, again, zeros_too=outside_torch) | _is_residue(seen, residue)
        for seen, *again in zip(first.comparisons, *noisy, strict=True)
    ]
    if any(doubt.any() for doubt in doubts):
        for place, answers in enumerate(_resolutions(first.comparisons, doubts)):
            run = observed(_Answering(first.comparisons, answers))
            # The first reads each doubt as a tie. The others may well spoil a premise.
            if run.status == "holds" or (place == 0 and run.status != "fails"):
                return "rounding"
            runs += [run] * (run.status == "fails")
    if not _fail_alike(runs):
        return "rounding"
    if outside_torch and not runs[0].fails_in_a_tensor:
        for answers in _last_words(first.comparisons):
            if observed(_Answering(first.comparisons, answers)).status == "holds":
                return "stands"
        return "unseen"
    return "stands"


def fails_by_a_residue(claim: Claim, draw: Draw, seed: int, seen: Observer) -> bool:
    """The commonest case of rounding, which one more run can tell."""
    residues = [_is_residue(comparison) for comparison in seen.comparisons]
    if not any(residue.any() for residue in residues):
        return False
    as_ties = _Answering(seen.comparisons, next(_resolutions(seen.comparisons, residues)))
    return claim.run(claim.arguments(draw), seed=seed, observer=as_ties).status == "holds"


def is_tame(name: str) -> bool:
    """Whether an operation's rounding errors are small beside each result, or beside its terms."""
    is_plain = has_translation(name) or name in _NEVER_ROUND or name == "_local_scalar_dense"
    return (is_plain and "linalg" not in name) or name in COMPARISONS


def is_a_close_call(claim: Claim, draw: Draw) -> bool:
    """Whether the run would fail with another answer to comparisons whose sides all but tie."""
    first = Observer()
    runs = [claim.run(claim.arguments(draw), observer=first)]
    for answers in _resolutions(first.comparisons, [seen.tied for seen in first.comparisons]):
        runs.append(
            claim.run(claim.arguments(draw), observer=_Answering(first.comparisons, answers))
        )
    return any(run.status == "fails" for run in runs)


def _in_doubt(seen: Comparison, again: list[Comparison], *, zeros_too: bool) -> Array:
    def gap_of(sides: Array) -> Array:
        return np.where(sides[0] == sides[1], 0, sides[0] - sides[1])

    with np.errstate(all="ignore"):
        gap, others = gap_of(seen.sides), np.stack([gap_of(other.sides) for other in again])
        unmoved = (others == gap) | (np.isnan(others) & np.isnan(gap))
        moves = np.where(unmoved, 0, np.nan_to_num(np.abs(others - gap), nan=np.inf, posinf=np.inf))
        spread = moves.max(0)
        # Among many elements, a few are moved very little by chance.
        usual = np.median(spread) if spread.size else 0
        spread = np.where(gap == 0, spread, np.maximum(spread, usual))
        doubt = (np.abs(gap) < _MARGIN * spread) | np.isinf(spread)
    return np.asarray(doubt | (seen.tied & ((gap != 0) | zeros_too)))


def _is_residue(seen: Comparison, residue: float = _RESIDUE) -> Array:
    with np.errstate(all="ignore"):
        gap = np.abs(seen.sides[0] - seen.sides[1])
    return np.asarray((gap > 0) & (gap < residue))


def _resolutions(seen: list[Comparison], doubts: list[Array]) -> Iterator[dict[int, Array]]:
    generator = np.random.default_rng(0)
    ties = np.array([answer_at_a_tie(comparison.name) for comparison in seen], bool)
    mixed = [generator.random(len(seen)) < 0.5 for _ in range(2)]
    for choices in (both for some in (ties, *mixed) for both in (some, ~some)):
        yield {p: np.where(doubts[p], choice, seen[p].answer) for p, choice in enumerate(choices)}
    for choice in (True, False):
        yield {p: np.where(doubt, choice, seen[p].answer) for p, doubt in enumerate(doubts)}


def _last_words(seen: list[Comparison]) -> Iterator[dict[int, Array]]:
    """If another answer to one of these makes the claim hold, it turned on what was seen."""
    for place in reversed(range(len(seen))[-_LAST_COMPARISONS:]):
        for choice in (True, False):
            yield {place: np.full(seen[place].answer.shape, choice)}


def _fail_alike(runs: list[Run]) -> bool:
    """Whether some one element of the conclusion is false in them all."""
    masks = [run.failing for run in runs if run.failing is not None]
    return not masks or bool(np.all([m for m in masks if m.shape == masks[0].shape], 0).any())


class _Answering(Observer):
    """Gives set answers, for as long as the run makes the comparisons of an earlier one."""

    def __init__(self, earlier: list[Comparison], answers: dict[int, Array]) -> None:
        super().__init__()
        self.earlier, self.answers, self._strayed = earlier, answers, False

    @property
    def kept_in_step(self) -> bool:
        return not self._strayed and len(self.comparisons) == len(self.earlier)

    def answer(self, comparison: Comparison) -> Array:
        place = len(self.comparisons) - 1
        expected = [(seen.name, seen.sides.shape) for seen in self.earlier[place : place + 1]]
        self._strayed |= expected != [(comparison.name, comparison.sides.shape)]
        return comparison.answer if self._strayed else self.answers.get(place, comparison.answer)


class _Noise(_Answering):
    """Adds a relative ``error`` to each result, but takes the branches of the earlier run."""

    def __init__(self, earlier: list[Comparison], error: float, seed: int) -> None:
        super().__init__(earlier, {place: seen.answer for place, seen in enumerate(earlier)})
        self.error, self.generator = error, np.random.default_rng(seed)
        self._has_zero = False  # Among the plain numbers that the present operation was given
        self._overwritten: list[Array] = []  # What it computes on in place

    def _errors(self, shape: Any) -> Array:
        signs = self.generator.integers(2, size=shape) * 2 - 1
        return np.asarray(self.error * signs * self.generator.uniform(0.5, 1, shape))

    def inputs(self, claim: Claim, draw: Draw) -> Draw:
        """An input such as 0.1 is itself rounded."""
        return {
            name: np.where(_is_short(values), values, values * (1 + self._errors(values.shape)))
            if claim.parameters[name].kind == "real"
            else values
            for name, values in draw.items()
        }

    def watched(self, value: Any) -> Any:
        """Arithmetic outside torch gets errors too, as far as it is seen."""
        if type(value) is float and not _is_short(np.asarray(value)):
            value *= 1 + float(self._errors(()))
        return super().watched(value)

    def computed(self, value: Any, *, may_be_exact: bool) -> Any:
        if isinstance(value, np.ndarray | np.floating) and value.dtype.kind == "f":
            is_exact = may_be_exact & _is_short(np.asarray(value))
            errors = np.where(is_exact, 0, self._errors(value.shape))
            value = (value * (1 + errors)).astype(value.dtype)
        return self.watched(value)

    def before(self, operation: Any, arguments: Any) -> Any:
        """A kernel gives the right answer for arguments close to those that it is given."""
        name = name_of(operation)
        self._overwritten = []
        self._has_zero = any(type(a) in (int, float) and a == 0 for a in arguments[:2])
        if _is_exact(operation) or name in (*COMPARISONS, "isnan", "_local_scalar_dense"):
            return arguments
        is_simple = name in _SUMS or torch.Tag.pointwise in operation.tags
        first = int(operation._schema.is_mutable)
        targets = tensors_in(arguments[:first]) if name not in DRAWS else []
        self._overwritten = [_values(t).copy() for t in targets if t.layout == torch.strided]
        return [*arguments[:first], *(self._moved(a, is_simple) for a in arguments[first:])]

    def _moved(self, value: Any, spares_short: bool) -> Any:
        if not isinstance(value, Tensor) or value.layout != torch.strided or value.is_nested:
            return value
        if not (value.is_floating_point() or value.is_complex()):
            return value
        values, errors = _values(value), self._errors(tuple(value.shape))
        errors = np.where(np.abs(values) == 1, -np.abs(errors), errors)  # It may be a probability.
        errors = np.where(spares_short & _is_short(values), 0, errors)
        return value * torch.tensor(1 + errors).to(value)

    def after(self, operation: Any, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        name = name_of(operation)
        if _is_exact(operation):
            return
        for output in outputs:
            is_dense = not (is_tame(name) or torch.Tag.pointwise in operation.tags)
            if is_dense and output.numel() and (output.is_floating_point() or output.is_complex()):
                # The error of such a kernel goes with the largest of its results.
                errors = torch.tensor(self._errors(tuple(output.shape))).to(output)
                output += errors * output.nan_to_num(0, 0, 0).abs().max()
            if output.is_floating_point() and output.layout == torch.strided:
                operands = [_values(t) for t in inputs if t is not output and not t.is_sparse]
                operands += self._overwritten * any(t is output for t in inputs[:1])
                pointwise = torch.Tag.pointwise in operation.tags
                disturbed = self._disturbed(name, output, operands, pointwise=pointwise)
                output.copy_(torch.from_numpy(np.array(disturbed)))

    def _disturbed(self, name: str, output: Tensor, operands: Any, *, pointwise: bool) -> Array:
        values, limits = _values(output), torch.finfo(output.dtype)
        errors = self._errors(values.shape)
        if name in _SUMS or name in ("mul", "div") or not operands:
            exact = all(_is_short(operand).all() for operand in operands)
            errors = np.where(exact & _is_short(values), 0, errors)
        # A zero or an infinity that no operand accounts for is an underflow or an overflow.
        special = [(operand == 0) | ~np.isfinite(operand) for operand in operands]
        if pointwise:
            unaccounted = ~np.any(np.broadcast_arrays(self._has_zero, *special), 0)
        else:
            unaccounted = np.asarray(not all(part.all() for part in special))
        with np.errstate(all="ignore"):
            result = np.clip(values * (1 + errors), limits.min, limits.max)
            result = np.where(np.isinf(values) & ~unaccounted, values, result)
            if not pointwise and not all(np.isfinite(operand).all() for operand in operands):
                result = np.where(np.isinf(values), values, result)
        underflow = (values == 0) & unaccounted & (name not in _SUMS)
        return np.where(underflow, np.sign(errors) * limits.tiny, result)


def _is_exact(operation: Any) -> bool:
    name = name_of(operation)
    makes_new = name.endswith("_like") or name.startswith("new_") or "empty" in name
    return bool(operation.is_view or name in _NEVER_ROUND or makes_new)


def _values(tensor: Tensor) -> Array:
    return (tensor.abs() if tensor.is_complex() else tensor).detach().cpu().double().numpy()


def _is_short(values: Array) -> Array:
    """Sums and products of such numbers are exact."""
    with np.errstate(all="ignore"):
        return np.asarray((values * 2**8 % 1 == 0) & (np.abs(values) < 2**12))
