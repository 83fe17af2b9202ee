"""Rows that the inputs select, as in a loop over experts.

The proof's run takes every row that could be selected. That speaks for any selection, so long as
each row is worked on by itself and put back, and nothing learns how many there are. Any other use
of such rows ends the proof.
"""

from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from egs_theory.properties._dependence.labels import Labels
from egs_theory.properties._running.calls import Call, is_plain, storage_of, tensors_in, words
from egs_theory.properties._running.kinds import is_pointwise, keeps_rows
from egs_theory.properties._running.watch import Unfollowed

_SELECTING = words("nonzero argwhere where __getitem__")
_HIDE_THE_COUNT = words(
    """dtype device to type_as requires_grad is_cuda is_floating_point __setitem__ index_add
    index_add_ index_put index_put_"""
)
_ALONG = words("sum mean amax linalg_vector_norm _softmax")


@dataclass(eq=False)
class _Selection:
    present: list[Tensor]  # For each order, the labels that decide whether each row is taken


class Selections:
    def __init__(self, orders: list[Labels]) -> None:
        self.orders, self.made = orders, False
        self._rows: WeakKeyDictionary[Any, _Selection] = WeakKeyDictionary()
        self._masks: WeakKeyDictionary[Any, dict[Any, dict[Any, Any]]] = WeakKeyDictionary()

    def among(self, value: Any) -> list[Tensor]:
        return [
            t for t in tensors_in(value) if (s := storage_of(t)) is not None and s in self._rows
        ]

    def _known(self, tensor: Tensor) -> dict[Any, Any]:
        """What was found of these very elements, since they were last written."""
        layout = tensor.shape, tensor.stride(), tensor.storage_offset()
        return self._masks.setdefault(tensor.untyped_storage(), {}).setdefault(layout, {})

    def widened(self, call: Call, function: str | None) -> tuple[Call, _Selection | None]:
        """If the call selects by a mask that varies, the same call with every row selected."""
        selects = function in _SELECTING and call.name in ("nonzero", "index") and not call.outs
        if not (selects or (call.name == "index_put" and self.among(call["values"]))):
            return call, None
        mask, *others = call["indices"] or [call["self"]]
        if mask is None or others or (call.name != "nonzero" and mask.dtype != torch.bool):
            return call, None
        varies = is_plain(mask) and any(labels.varies(mask) for labels in self.orders)
        if not varies or mask.numel() < 2 or self.among([mask, call["self"]]):
            return call, None
        self.made, everything = True, torch.ones(mask.shape, dtype=torch.bool, device=mask.device)
        new = _Selection([labels(mask).flatten().clone() for labels in self.orders])
        selection = self._known(mask).setdefault("selection", new)
        if call.name == "nonzero":
            places = everything.nonzero().clone(memory_format=torch.contiguous_format)
            return Call(torch.ops.aten.clone.default, (places,), {}), selection
        return Call(call.op, (call.args[0], [everything], *call.args[2:]), call.kwargs), selection

    def follow(self, call: Call, selection: _Selection | None) -> None:
        """After the call: note the selected rows that it has made."""
        for tensor in call.written:
            self._masks.pop(tensor.untyped_storage(), None)
        if call.op is torch.ops.aten.eq.Scalar:  # As in y[ids == n] = expert(x[ids == n])
            same = self._known(call["self"]).setdefault(repr(call["other"]), {})
            self._masks[call.out.untyped_storage()] = same
        given = self.among(call.inputs) if self.made else []
        if not (given or selection) or self.put_back(call, selection):
            return
        first, *others = self._selections(given, selection)
        count = len(first.present[0])
        # As in x[None, rows], they may lie behind a dimension of size 1, but only to be viewed.
        outputs = [t[0] if t.dim() > 1 and len(t) == 1 else t for t in call.outputs]
        allowed = (
            not others
            and len(self.among(call.written)) == len(call.written)
            and (call.is_view or all(len(tensor) == count for tensor in given))
            and (not given or self._works_by_rows(call, given))
            and all(keeps_rows(tensor, count) for tensor in outputs)
        )
        if not allowed:
            raise Unfollowed(f"{call.name} is given rows that the inputs select")
        self._rows.update({tensor.untyped_storage(): first for tensor in outputs})

    def _selections(self, tensors: list[Tensor], selection: _Selection | None) -> set[_Selection]:
        found = [self._rows[tensor.untyped_storage()] for tensor in self.among(tensors)]
        return set(filter(None, [selection, *found]))

    def _works_by_rows(self, call: Call, given: list[Tensor]) -> bool:
        if not call.outputs or call.draws:
            return False
        rank, first = call.out.dim(), call.args[0]
        if call.is_view:  # A plain squeeze would treat a single row in another way.
            return call.op is not torch.ops.aten.squeeze.default
        if is_pointwise(call):
            return all(
                t.dim() == rank if self.among(t) else t.dim() < rank or len(t) == 1
                for t in call.inputs
            )
        if call.name == "index":
            behind_one = call["indices"][0] is None and len(first) == 1
            return not self.among(first) and self._are_row_numbers(call["indices"][behind_one:])
        if call.name == "index_select":
            return not self.among(first) and call["dim"] == 0
        if len(given) > 1:
            return False
        if call.name in ("mm", "addmm"):
            return given[0] is call.inputs[-2] and (call.name == "mm" or first.dim() == 1)
        if call.name == "native_layer_norm":
            return given[0] is first and len(call["normalized_shape"]) < rank
        dims = [call["dim"]] if isinstance(call["dim"], int) else call["dim"]
        return call.name in _ALONG and bool(dims) and all(dim % first.dim() for dim in dims)

    def _are_row_numbers(self, indices: list[Any]) -> bool:
        return all(self.among(i) and i.dim() == 1 and i.dtype == torch.int64 for i in indices)

    def put_back(self, call: Call, selection: _Selection | None) -> list[Tensor] | None:
        """If the call writes selected rows to fixed places, the labels of their presence."""
        if call.name not in ("index_put", "index_add") or self.among(call["self"]) or call["dim"]:
            return None
        source, indices = call.inputs[-1], call["indices"] or [call["index"]]
        if not self.among(source) or not (selection or self._are_row_numbers(indices)):
            return None
        indexed = indices[0].dim() if selection else len(indices)
        aligned = source.dim() == call["self"].dim() - indexed + 1
        if len(self._selections(call.inputs, selection)) > 1 or not aligned or len(source) == 1:
            return None
        present = self._rows[source.untyped_storage()].present
        return [labels.view(-1, *[1] * (source.dim() - 1)) for labels in present]

    def reveals_the_count(self, function: str, arguments: Any, result: Any) -> bool:
        if function in _HIDE_THE_COUNT or not self.among(arguments):
            return False
        results = result if isinstance(result, tuple | list) else [result]
        return not all(map(self.among, results))
