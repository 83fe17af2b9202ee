"""Explains a leak that has been found: where it enters, and which outputs it reaches."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, reduce
from itertools import chain, permutations

import torch
from torch import Tensor

from egs_theory.properties._dependence.labels import laid
from egs_theory.properties._running.calls import Site
from egs_theory.properties._running.rounding import SHAKE, Difference, gaps, largest
from egs_theory.properties._running.subject import Subject
from egs_theory.properties._running.tape import Step, Tape, WideTape

_MOST_COLUMNS, _MOST_SUSPECTS = 16, 64


@dataclass(frozen=True)
class Order:
    """It holds if no output is reached by a label above its limit.

    So for any *cut*, changing the inputs above it must leave the outputs up to it as they are.
    """

    sources: list[Tensor]
    limits: list[Tensor]

    def cuts(self) -> list[int]:
        """All of them, from the middle outwards."""
        top = max(int(source.max()) for source in self.sources)
        return sorted(range(1, top), key=lambda cut: abs(2 * cut - top))


def mixture(chosen: list[Tensor], new: list[Tensor], old: list[Tensor]) -> list[Tensor]:
    return [torch.where(c.to(o.device), n, o) for c, n, o in zip(chosen, new, old, strict=True)]


@dataclass(frozen=True)
class Leak:
    """``changed`` is ``inputs`` with the values of ``other`` above the cut."""

    order: int
    cut: int
    inputs: list[Tensor]
    changed: list[Tensor]
    other: list[Tensor]
    difference: Difference

    def moved(self, first: Tensor, second: Tensor, epsilon: float) -> Tensor:
        """Where two tensors differ by more than rounding, or by about as much as the leak."""
        return gaps(first, second) > largest(first) * min(16 * epsilon, self.difference.share / 16)


def entry(subject: Subject, leak: Leak, kept: Tensor, order: Order) -> Site | None:
    """The first operation that changes at ``kept`` positions, in a way that reaches the output."""
    wide = subject.wide or (leak.difference.in_float64 and leak.difference.share < 1e-4)
    tape, epsilon = (WideTape, SHAKE) if wide else (Tape, subject.epsilon)
    before, after = (tape(lambda tensor: tensor.detach().to("cpu", copy=True)) for _ in range(2))
    output = leak.difference.output
    subject.run(leak.inputs, before)
    leaked, watched = subject.run(leak.changed, after)[output], order.limits[output] <= leak.cut
    twins = {step.key: step.note for step in before.steps}
    nowhere = torch.tensor(False)

    def has_a_twin(step: Step) -> bool:
        return step.key in twins and twins[step.key].shape == step.note.shape

    @cache
    def moved(step: Step) -> Tensor:
        return leak.moved(twins[step.key], step.note, epsilon) if has_a_twin(step) else nowhere

    def is_summary(step: Step) -> bool:
        return _kept_in(step.note.shape, kept) is None and bool(moved(step).any())

    def wrongly_moved(step: Step) -> Tensor:
        """Of a tensor without positions, that is known only if all of it has moved."""
        places = _kept_in(step.note.shape, kept)
        return moved(step).all() if places is None else moved(step) & places

    def matters(step: Step) -> bool:
        """Whether the leak changes when those places get their first values back."""
        patched = tape(lambda _: None, {step.key: (wrongly_moved(step), twins[step.key])})
        return bool(gaps(subject.run(leak.changed, patched)[output], leaked, watched).any())

    def may_be_faulty(step: Step) -> bool:
        return not has_a_twin(step) or is_summary(step) or bool(wrongly_moved(step).any())

    trail = after.trail(output, may_be_faulty)
    suspects = [step for step in trail if wrongly_moved(step).any()][:_MOST_SUSPECTS]
    step = next(chain(filter(matters, suspects), filter(is_summary, trail)), None)
    # Such a step only hands on what an earlier one has mixed.
    while step and step.hands_on and (summaries := list(filter(is_summary, step.parents))):
        step = summaries[0]
    return step.site if step else None


def _kept_in(shape: torch.Size, kept: Tensor) -> Tensor | None:
    """The elements that are at kept positions under every way of finding positions in a shape."""
    readings = [
        laid(kept, len(shape), dims)
        for dims in permutations(range(len(shape)), kept.dim())
        if all(n in (1, shape[dim]) for dim, n in zip(dims, kept.shape, strict=True))
    ]
    for dim in range(len(shape) - 1) if not readings else ():  # They may be cut into chunks.
        if shape[dim] * shape[dim + 1] == kept.shape[-1]:
            whole = _kept_in(torch.Size([*shape[:dim], kept.shape[-1], *shape[dim + 2 :]]), kept)
            readings += [] if whole is None else [whole.reshape(shape)]
    if readings or not shape:
        return reduce(torch.logical_and, readings).expand(shape) if readings else None
    folds, rest = divmod(shape[0], kept.numel())  # They may be folded into the first axis.
    if rest:
        return None
    rows = kept.flatten().repeat(folds) & kept.flatten().repeat_interleave(folds)
    return laid(rows, len(shape), (0,)).expand(shape)


def picture(
    subject: Subject,
    leak: Leak,
    orders: list[Order],
    positions: Callable[[Tensor], Tensor | None],
    unit: str,
) -> str:
    """Change the input at each position in turn, and mark the outputs that change."""
    output = leak.difference.output
    base = subject.run(leak.inputs)[output]
    places, rows = [positions(tensor) for tensor in leak.inputs], positions(base)
    length = next(place.numel() for place in places if place is not None)
    shown = range(length)
    if length > _MOST_COLUMNS:  # Show the positions around the output that moved.
        centre = 0 if rows is None else int(rows.expand(base.shape)[leak.difference.index])
        start = min(max(centre - _MOST_COLUMNS // 2, 0), length - _MOST_COLUMNS)
        shown = range(start, start + _MOST_COLUMNS)
    lines = {"all": torch.tensor(True)} if rows is None else {str(n): rows == n for n in shown}
    columns = []
    for position in shown:
        chosen = [torch.tensor(False) if place is None else place == position for place in places]
        if subject.mask is not None:
            chosen = [c & (s > leak.cut) for c, s in zip(chosen, orders[0].sources, strict=True)]
        moved = leaked = torch.tensor(False)
        if any(each.any() for each in chosen):
            changed = mixture(chosen, leak.other, leak.inputs)
            moved = leak.moved(base, subject.run(changed)[output], subject.epsilon)
        for order in orders:
            label = max(int((s * c).max()) for s, c in zip(order.sources, chosen, strict=True))
            leaked = leaked | (moved & (order.limits[output] < label))
        marks = (
            "X" if (leaked & n).any() else "o" if (moved & n).any() else "." for n in lines.values()
        )
        columns.append(list(marks))
    title = f"Outputs (down) that change with input {unit}s {shown[0]} to {shown[-1]} (across)."
    grid = (f"{name:>5}  {' '.join(marks)}" for name, *marks in zip(lines, *columns, strict=True))
    return "\n".join([f"{title} X is a leak.", *grid])
