"""The claim that padding changes nothing, and how to tell which outputs sit at padded positions."""

from contextlib import suppress
from functools import reduce
from itertools import chain, combinations, permutations
from typing import Any, TypeAlias

import torch
from torch import Tensor

from egs_theory._engine import ClaimError
from egs_theory.properties._dependence.claims import Dependence
from egs_theory.properties._dependence.flow import Flow
from egs_theory.properties._dependence.labels import HARMLESS, laid
from egs_theory.properties._running.subject import Subject

_Layout: TypeAlias = tuple[int, ...]  # The dimensions of a tensor along which the mask lies
_NEVER_CHECKED = 2**30


class Padding(Dependence):
    statement = "No output at a real position depends on the padding."

    def __init__(self, function: Any, x: Any, mask: Tensor) -> None:
        if not isinstance(mask, Tensor) or not ((mask == 0) | (mask == 1)).all():
            raise ClaimError("The mask must be a tensor with 1 at real positions and 0 at padding.")
        if mask.all() or not mask.any():
            raise ClaimError("The mask needs both real positions (1) and padding (0).")
        super().__init__(function, x, mask.detach().clone())
        self.real = mask.detach().bool().cpu()
        *self.row_axes, self.axis = (axis for axis, n in enumerate(self.real.shape) if n > 1)
        if not any(map(self._layouts, self.example.tensors)):
            raise ClaimError(
                f"The mask has the shape {tuple(mask.shape)}, which is not part of the input's "
                f"shape, {tuple(self.example.tensors[0].shape)}."
            )

    def _layouts(self, tensor: Tensor) -> list[_Layout]:
        """All that fit its sizes, first those in the mask's order. An input has the first."""
        choice = range(tensor.dim()), self.real.dim()
        return [
            dims
            for dims in dict.fromkeys(chain(combinations(*choice), permutations(*choice)))
            if all(n in (1, tensor.shape[d]) for d, n in zip(dims, self.real.shape, strict=True))
        ]

    def _spread(self, values: Tensor, tensor: Tensor, layouts: list[_Layout]) -> Tensor:
        """``values`` at padded positions, under any of those layouts."""
        labels = torch.where(self.real, HARMLESS, values)
        each = [laid(labels, tensor.dim(), dims) for dims in layouts]
        return reduce(torch.maximum, each, torch.tensor(HARMLESS))

    def _sources(self, values: Tensor) -> list[list[Tensor]]:
        return [[self._spread(values, x, self._layouts(x)[:1]) for x in self.example.tensors]]

    def sources(self) -> list[list[Tensor]]:
        return self._sources(torch.tensor(HARMLESS + 1))

    def positions(self, tensor: Tensor) -> Tensor | None:
        places, layouts = torch.arange(self.real.shape[self.axis]), self._layouts(tensor)
        return laid(places, tensor.dim(), (layouts[0][self.axis],)) if layouts else None

    def changed(self, order: int, cut: int) -> tuple[str, Tensor]:
        return "the padding", self.real

    def limits(self, subject: Subject, outputs: list[Tensor], flow: Flow) -> list[list[Tensor]]:
        """What may be at a padded position is left out, so a refutation rests on no guess."""
        self._unsure: dict[int, list[_Layout]] = {}
        shapes: dict[int | None, list[torch.Size] | None] = {}

        def moving(number: int, axis: int | None) -> set[int] | None:
            """The dimensions of that output whose sizes follow that axis of the mask."""
            if axis not in shapes:
                shapes[axis] = self._shapes_at_another_size(subject, axis)
            shape, others = outputs[number].shape, shapes[axis]
            if others is None or len(others) != len(outputs) or len(others[number]) != len(shape):
                return None
            return {dim for dim, size in enumerate(others[number]) if size != shape[dim]}

        limits = []
        for number, output in enumerate(outputs):
            layouts = []
            if flow.ended or (flow.reached[0][number] > HARMLESS).any():
                layouts, along = self._layouts(output), moving(number, self.axis)
                sure = along is not None
                layouts = [dims for dims in layouts if along is None or dims[self.axis] in along]
                for axis in self.row_axes:
                    if len({dims[axis] for dims in layouts}) > 1:
                        rows = moving(number, axis)
                        layouts = [dims for dims in layouts if rows is None or dims[axis] in rows]
                        sure &= rows is not None
                if layouts and not sure:
                    self._unsure[number] = layouts
                flattened = along is None and output.shape[:1] == (self.real.numel(),)
                if not layouts and (along or flattened) and not moving(number, None):
                    raise ClaimError(
                        f"An output of shape {tuple(output.shape)} has positions, but they are "
                        "shifted, merged or flattened, so the mask does not say which are padding. "
                        "Return only the real ones, as in output[output_mask]."
                    )
            limits.append(self._spread(torch.tensor(_NEVER_CHECKED), output, layouts))
        return [limits]

    def _shapes_at_another_size(self, subject: Subject, axis: int | None) -> Any:
        """The shapes of the outputs without padding, when that axis of the mask is resized."""
        assert self.mask is not None
        size = self.real.shape[axis or 0]

        def resized(tensor: Tensor, other: int) -> Tensor:
            index, layouts = torch.arange(other, device=tensor.device) % size, self._layouts(tensor)
            return tensor.index_select(layouts[0][axis or 0], index) if layouts else tensor

        for other in [size] if axis is None else [size // 2, size - 1, 2 * size, size + 1]:
            inputs = [resized(tensor, other) for tensor in self.example.tensors]
            subject.mask = resized(torch.ones_like(self.mask), other)
            try:
                with suppress(Exception):  # The function does not take this size.
                    return [output.shape for output in subject.run(inputs)]
            finally:
                subject.mask = self.mask
        return None

    def doubt(self, subject: Subject) -> str | None:
        """Sizes show nothing if the function takes no others. But positions show in the labels:
        the last padded input that reaches a padded position is then its own."""
        if not self._unsure:
            return None
        numbers = torch.arange(self.real.numel()).view(self.real.shape) + HARMLESS + 1
        subject.run(self.example.tensors, flow := Flow(self._sources(numbers)))

        def has_positions(labels: Tensor, dims: _Layout) -> bool:
            reached, own = labels > HARMLESS, self._spread(numbers, labels, [dims])
            places = reached[None].movedim(dims[self.axis] + 1, 0).flatten(1).any(1)
            return bool((labels == own)[reached].all() and places.sum() > 1)

        for number, layouts in self._unsure.items():
            if flow.ended or not any(
                has_positions(flow.reached[0][number].cpu(), d) for d in layouts
            ):
                return (
                    f"The padding can reach part of output {number}, and the function takes no "
                    "other size that would show whether that part is padding too. If the output "
                    "has positions, return output[mask.bool()]. If not, return output.unbind(1)."
                )
        return None
