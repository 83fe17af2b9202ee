"""The forward pass that carries labels."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.utils._pytree import tree_map_only

from egs_theory.properties._dependence.labels import DEEP, HARMLESS, Labels, join
from egs_theory.properties._dependence.routing import Routing
from egs_theory.properties._dependence.rules import branches, placed, rule_for
from egs_theory.properties._dependence.selection import Selections
from egs_theory.properties._running.calls import Call, is_plain, storage_of, tensors_in
from egs_theory.properties._running.state import State
from egs_theory.properties._running.watch import Proof, Unfollowed

_KEEP_A_MASK = {"_to_copy", "clone", "mul", "div", "maximum", "max", "clamp", "clamp_min"}


class Flow(Proof):
    """Carries one set of labels for each list of ``sources``, which label the inputs.

    Attributes:
        mixed: The operations that had no rule.
    """

    def __init__(self, sources: list[list[Tensor]]) -> None:
        super().__init__()
        self.sources = sources
        self.orders = [Labels(max(int(s.max()) for s in each) + 1) for each in sources]
        self.routings = [Routing(labels) for labels in self.orders]
        self.selections = Selections(self.orders)
        self._present: list[Tensor] | None = None  # For a call that puts selected rows back
        self.mixed: dict[str, None] = {}
        self._early: list[Any] = []
        self._open: list[Any] = []  # The operations that are being decomposed
        self._floats: WeakKeyDictionary[Any, torch.dtype] = WeakKeyDictionary()  # By memory

    @contextmanager
    def watching(self, state: State, inputs: list[Tensor]) -> Iterator[None]:
        for labels, sources in zip(self.orders, self.sources, strict=True):
            for tensor, source in zip(inputs, sources, strict=True):
                labels.shadows.write(tensor, source)
        with super().watching(state, inputs):
            yield

    def varies(self, tensor: Tensor) -> bool:
        if not super().varies(tensor):
            return False
        wrapped = torch._C._functorch.is_functorch_wrapped_tensor(tensor)
        return wrapped or any(labels.varies(tensor) for labels in self.orders)

    def handle(self, call: Call) -> None:
        if self.ended or self._open:
            return super().handle(call)
        self.read.update(map(id, call.inputs))
        whole, selection = self.selections.widened(call, self.function)
        self._present = self.selections.put_back(whole, selection)
        super().handle(whole)
        call.result = whole.result
        if selection is not None:
            self.varying.add(storage_of(whole.out))
        self._guarded(lambda call: self.selections.follow(call, selection), whole)
        return None

    def called(self, name: str, arguments: Any, result: Any) -> None:
        if self.selections.made and self.selections.reveals_the_count(name, arguments, result):
            self.end(f"{name} could tell Python how many rows the inputs select")

    def _guard_the_sign_of_zero(self, tensors: list[Tensor]) -> None:
        """A masked zero keeps the sign of what was masked, which shows in its bits."""
        if any(labels.assumes_finite for labels in self.orders):
            for tensor in tensors:
                written = self._floats.get(tensor.untyped_storage(), tensor.dtype)
                if written.to_real() != tensor.dtype.to_real():
                    self.end("a view as another type could read the sign of a masked zero")

    def before(self, call: Call) -> None:
        self._guard_the_sign_of_zero(call.inputs)
        if call.in_place:  # The values that a rule looks at are about to be overwritten.
            self._early = self._follow(call)

    def after(self, call: Call) -> None:
        followed = self._early if call.in_place else self._follow(call)
        targets = [*call.outputs, *call.written]
        for tensor in targets:
            if tensor.is_floating_point() or tensor.is_complex():
                self._floats[tensor.untyped_storage()] = tensor.dtype
        for labels, (results, sunk, rest) in zip(self.orders, followed, strict=True):
            for place, tensor in enumerate(targets):
                if any(tensor is earlier for earlier in targets[:place]):
                    continue
                result = results[place] if place < min(len(results), len(call.outputs)) else rest
                labels.shadows.write(tensor, result.clamp(min=HARMLESS) if call.draws else result)
                if sunk is not None or tensor in labels.sunk:
                    labels.sunk.write(tensor, torch.tensor(False) if sunk is None else sunk)

    def _follow(self, call: Call) -> list[tuple[list[Tensor], Tensor | None, Tensor]]:
        """For each order: the labels of the outputs, their sunk places, and a label for others."""
        rule, inputs = rule_for(call), list(map(storage_of, call.inputs))
        if call.outs and any(storage_of(tensor) in inputs for tensor in call.written):
            rule = None
        parts = self._decomposed(call) if rule is None else None
        followed = []
        for order, (labels, routing) in enumerate(zip(self.orders, self.routings, strict=True)):
            result: Any = routing.follow(call)
            if self._present is not None:
                result = placed(call, labels, self._present[order])
                labels.masks_vary |= _holds_a_large_constant(call, labels)
            elif result is None and rule is not None:
                result = rule(call, labels)
            elif result is None and parts is not None:
                result = [labels(part) for part in parts]
            if result is None:
                self._require_a_fixed_shape(call)
                self.mixed[call.name] = None
            results = [result] * len(call.outputs) if isinstance(result, Tensor) else result or []
            complete = len(results) >= len(call.outputs) and len(call.written) <= call.in_place
            rest = labels.level(0) if complete else labels.highest(*call.inputs)
            followed.append((results, _sunk(call, labels) if rule else None, rest))
        return followed

    def _decomposed(self, call: Call) -> list[Tensor] | None:
        """Follow torch's own account of an operation in terms of simpler ones, if it has one."""
        if (
            call.written
            or call.draws
            or call.op in self._open
            or call.op not in decomposition_table
        ):
            return None
        self._open.append(call.op)
        try:
            with self:
                parts = list(tensors_in(decomposition_table[call.op](*call.args, **call.kwargs)))
        except Exception:
            return None
        finally:
            self._open.pop()
        alike = [part.shape for part in parts] == [out.shape for out in call.outputs]
        return parts if alike and all(map(is_plain, parts)) else None

    def _require_a_fixed_shape(self, call: Call) -> None:
        """Torch can run an operation on shapes alone only if values do not decide its shape."""
        if not any(map(self.varies, call.inputs)):
            return
        args, kwargs = tree_map_only(Tensor, lambda t: t.to("meta"), (call.args, call.kwargs))
        try:
            call.op(*args, **kwargs)
        except Exception as error:
            raise Unfollowed(f"{call.name} has no rule, and values may decide its shape") from error

    def returned(self, outputs: list[Tensor]) -> None:
        super().returned(outputs)
        if self.selections.among(outputs) or (self.scripted and self.selections.made):
            self.end("rows that the inputs select are returned, or meet TorchScript", here=False)
        if self.ended is None:
            self._guard_the_sign_of_zero(outputs)
            self.reached = [[labels(output) for output in outputs] for labels in self.orders]


def _sunk(call: Call, labels: Labels) -> Tensor | None:
    """Where the result is a score with a large negative constant added to it."""
    if not call.outputs or not call.out.is_floating_point():
        return None
    if call.name in ("where", "masked_fill"):
        condition, *choices = branches(call)
        deep = [labels.deep(choice) for choice in choices]
        if all(each is None for each in deep):
            return None
        then, otherwise = (torch.tensor(False) if each is None else each for each in deep)
        if labels.varies(call["condition"] if call.name == "where" else condition):
            labels.masks_vary = True
            return None
        return torch.where(condition, then, otherwise)
    if call.name == "cat" and any(tensor in labels.sunk for tensor in call.inputs):
        return torch.cat([labels.sunk.read(tensor) for tensor in call.inputs], call["dim"])
    if call.name in ("addmm", "baddbmm") and call["beta"] == 1:
        return labels.deep(call["self"]) if call["self"].dim() > 1 else None
    if call.name in ("add", "sub"):
        first, second = call.args[:2]
        deep = [labels.deep(first)]
        if call["alpha"] == 1 and call.name == "add":
            deep.append(labels.deep(second))
        elif call["alpha"] == 1 and not labels.varies(second):
            deep.append(labels.deep(-second))
        found = [each for each in deep if each is not None]
        return join(*found) if found else None
    labels.masks_vary |= _places_a_large_constant(call, labels)
    if call.name in _KEEP_A_MASK and sum(map(labels.varies, call.inputs)) == 1:
        first = call.args[0]
        if isinstance(first, Tensor) and first in labels.sunk and first.shape == call.out.shape:
            return labels.sunk.read(first).clone()
    return None


def _places_a_large_constant(call: Call, labels: Labels) -> bool:
    """As in ``(1 - mask) * -1e9`` or ``masks[kind]``, where the inputs decide the mask."""
    deciding = call.inputs if call.name == "mul" else tensors_in([call["index"], call["indices"]])
    return any(map(labels.varies, deciding)) and _holds_a_large_constant(call, labels)


def _holds_a_large_constant(call: Call, labels: Labels) -> bool:
    constants = [t for t in call.inputs if t.is_floating_point() and not labels.varies(t)]
    ends = [float(end) for tensor in constants if tensor.numel() for end in tensor.aminmax()]
    numbers = [call[name] for name in ("other", "value") if isinstance(call[name], int | float)]
    return any(abs(number) >= -DEEP for number in ends + numbers)
