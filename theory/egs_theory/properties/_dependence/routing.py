"""Rows that are sorted by their expert, worked on one by one, and put back in order.

While they are sorted, any row can be anywhere, and their labels say so. Beside those labels, this
keeps the fact that a tensor is ``unsorted[order]`` for some ``unsorted`` whose labels are known. An
operation that is not listed here loses the fact, and nothing is then gained from it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from egs_theory.properties._dependence.labels import Labels, join, over
from egs_theory.properties._running.calls import Call
from egs_theory.properties._running.kinds import is_pointwise, keeps_rows


@dataclass(frozen=True, eq=False)
class _Sort:
    keys: Tensor  # The labels of the keys, in their first order
    experts: int  # Every key is a whole number below this, and not negative.


@dataclass(frozen=True)
class _Fact:
    """``labels`` has one for each row of ``unsorted``, and ``values`` is it, if it is constant."""

    role: Literal["rows", "keys", "order", "inverse", "counts", "ends"]
    sort: _Sort
    labels: Tensor
    values: Tensor | None = None


class Routing:
    def __init__(self, labels: Labels) -> None:
        self.labels = labels
        self._facts: WeakKeyDictionary[Any, _Fact] = WeakKeyDictionary()
        self._choices: WeakKeyDictionary[Any, int] = WeakKeyDictionary()

    def follow(self, call: Call) -> Tensor | None:
        """The labels of the call's result, if it puts sorted rows back in their order."""
        restored = self._restored(call) if self._facts else None
        facts = self._derived(call) if self._choices or self._facts else []
        count = self._choice_count(call)
        for tensor in call.written:
            self._facts.pop(tensor.untyped_storage(), None)
            self._choices.pop(tensor.untyped_storage(), None)
        for tensor, fact in zip(call.outputs, facts, strict=False):
            if fact is not None and _fills_its_memory(tensor):
                self._facts[tensor.untyped_storage()] = fact
        if count and not call.written:
            self._choices[call.outputs[-1].untyped_storage()] = count
        return restored

    def _choice_count(self, call: Call) -> int | None:
        """For a call that returns positions in a row, how long that row is."""
        if call.name in ("topk", "argmax", "max") and call["dim"] is not None:
            return int(call.args[0].shape[call["dim"]]) if call.args[0].dim() else None
        if call.name == "clone" and call.args[0].dtype == torch.int64:
            return self._choices.get(call.args[0].untyped_storage())
        return None

    def _fact(self, value: Any, *roles: str) -> _Fact | None:
        """A view shares the fact if each of its rows stays within the same row of the memory."""
        fact = self._facts.get(value.untyped_storage()) if isinstance(value, Tensor) else None
        if fact is None or not value.dim() or fact.role not in (roles or ("rows", "keys", "order")):
            return None
        if roles:
            return fact if value.dim() == 1 and _fills_its_memory(value) else None
        return fact if keeps_rows(value, len(fact.labels)) else None

    def _derived(self, call: Call) -> Sequence[_Fact | None]:
        labels, first = self.labels, call["self"]
        if call.name == "sort" and first.dim() == 1 and not call["descending"]:
            if order := self._fact(first, "order"):
                return [None, replace(order, role="inverse")]
            if first.dtype == torch.int64 and (n := self._choices.get(first.untyped_storage())):
                sort = _Sort(labels(first).clone(), n)
                places = torch.arange(len(first), device=first.device)
                order = _Fact("order", sort, torch.zeros_like(sort.keys), places)
                return [_Fact("keys", sort, sort.keys), order]
        elif call.name == "histc" and (keys := self._fact(first, "keys")):
            covers = call["min"] == 0 and call["max"] == call["bins"] - 1 >= keys.sort.experts - 1
            return [replace(keys, role="counts")] * (covers and call["max"] > 0)
        elif call.name == "cumsum" and (counts := self._fact(first, "counts")):
            return [replace(counts, role="ends")] * (call.out.dtype in _WIDE_ENOUGH)
        elif call.name == "_grouped_mm":
            rows, ends = self._fact(first), self._fact(call["offs"], "ends")
            plain = first.dim() == 2 and call["mat2"].dim() == 3 and call["bias"] is None
            if rows and ends and rows.sort is ends.sort and plain:
                reached = join(rows.labels, rows.sort.keys, labels.highest(call["mat2"]))
                return [_Fact("rows", rows.sort, reached)]
        elif call.name == "index" and (index := self._row_index(call)) is not None:
            if picks := self._fact(index):
                if picks.values is None:
                    return [_Fact("rows", picks.sort, join(picks.labels, labels.highest(first)))]
                rows_of_first = over(labels(first), range(1, first.dim())).flatten()
                return [_Fact("rows", picks.sort, rows_of_first[picks.values.flatten()])]
        elif call.name == "index_put" and (order := self._fact(self._row_index(call), "order")):
            source = call["values"]
            whole = first.shape == source.shape == order.labels.shape and not call["accumulate"]
            if whole and first.dtype == torch.int64 and not labels.varies(source):
                counts_up = torch.equal(source, torch.arange(len(source), device=source.device))
                return [replace(order, role="inverse")] * counts_up
        elif is_pointwise(call) and not call.draws:
            return self._pointwise(call)
        return []

    def _pointwise(self, call: Call) -> list[_Fact]:
        facts, others = [], []
        for tensor in call.inputs:
            if tensor.dim() < call.out.dim() or (tensor.dim() and len(tensor) == 1):
                others.append(tensor)  # It is the same for every row.
            elif fact := self._fact(tensor):
                facts.append(fact)
            else:
                return []
        if not facts or any(fact.sort is not facts[0].sort for fact in facts):
            return []
        if call.name == "_to_copy" and facts[0].role == "keys" and call.out.dtype in _WIDE_ENOUGH:
            return facts
        values = None
        if len(call.inputs) == 1 and (unsorted := facts[0].values) is not None and not call.written:
            args = tree_map_only(Tensor, lambda t: unsorted.view(t.shape), call.args)
            values = call.op(*args, **call.kwargs)
        reached = join(*(fact.labels for fact in facts), self.labels.highest(*others))
        return [_Fact("rows", facts[0].sort, reached, values)]

    def _row_index(self, call: Call) -> Tensor | None:
        indices = call["indices"] if "indices" in call.named else [call["index"]]
        by_rows = len(indices) == 1 and not call["dim"] and indices[0].dim() == 1
        return indices[0] if by_rows and indices[0].dtype == torch.int64 else None

    def _restored(self, call: Call) -> Tensor | None:
        if call.name in ("index", "index_select"):
            rows, order = self._fact(call["self"]), self._fact(self._row_index(call), "inverse")
        elif call.name in ("index_put", "index_copy") and not call["accumulate"]:
            source = call["values"] if call.name == "index_put" else call["source"]
            rows = self._fact(source) if source.shape == call.out.shape else None
            order = self._fact(self._row_index(call), "order")
        else:
            return None
        if rows is None or order is None or rows.sort is not order.sort:
            return None
        return rows.labels[(..., *[None] * (call.out.dim() - 1))]


_WIDE_ENOUGH = (torch.float32, torch.float64, torch.int32, torch.int64)


def _fills_its_memory(tensor: Tensor) -> bool:
    return tensor.is_contiguous() and tensor.nbytes == tensor.untyped_storage().nbytes() > 0
