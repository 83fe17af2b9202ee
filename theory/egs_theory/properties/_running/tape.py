"""Records a run, to find the operation at which a fault in its outputs began."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only
from torch.utils.weak import WeakTensorKeyDictionary

from egs_theory.properties._running.calls import Call, Site, current_site, storage_of
from egs_theory.properties._running.kinds import is_pointwise
from egs_theory.properties._running.rounding import Wide
from egs_theory.properties._running.watch import Watch


@dataclass(eq=False)
class Step:
    """One tensor that an operation wrote. ``key`` finds the same step in another run."""

    number: int
    name: str
    site: Site
    key: Any
    parents: list["Step"]
    note: Any
    hands_on: bool  # Whether each element comes from one element of each argument


class Tape(Watch):
    """Keeps ``note(tensor)`` for every tensor that the inputs may have reached.

    ``patches`` gives, for the key of a step, some places and the values to put there.
    """

    def __init__(self, note: Callable[[Tensor], Any], patches: Any = ()) -> None:
        super().__init__()
        self.note, self.patches = note, dict(patches)
        self.steps: list[Step] = []
        self._makers: Any = WeakTensorKeyDictionary()
        self._writers: WeakKeyDictionary[Any, Step] = WeakKeyDictionary()
        self._visits: Counter[Any] = Counter()

    def _sources(self, tensors: list[Tensor]) -> list[Step]:
        """What made each tensor, or whatever has written to its memory since."""
        sources = []
        for tensor in filter(self.varies, tensors):
            steps = self._makers.get(tensor), self._writers.get(storage_of(tensor))
            sources += sorted(filter(None, steps), key=lambda step: step.number)[-1:]
        return sources

    def handle(self, call: Call) -> None:
        parents = self._sources(call.inputs)
        super().handle(call)
        if outputs := list(filter(self.varies, call.outputs)):
            site = current_site()
            for tensor in outputs:
                self._visits[site, call.name] += 1
                key = site, call.name, self._visits[site, call.name]
                if key in self.patches:
                    _patch(call, tensor, *self.patches[key])
                note, hands_on = self.note(tensor), call.is_view or is_pointwise(call)
                step = Step(len(self.steps), call.name, site, key, parents, note, hands_on)
                self.steps.append(step)
                self._makers[tensor] = step
                if not call.is_view:
                    self._writers[storage_of(tensor)] = step

    def returned(self, outputs: list[Tensor]) -> None:
        self.last = [self._sources([output]) for output in outputs]

    def trail(self, output: int, is_faulty: Callable[[Step], bool]) -> list[Step]:
        """The faulty steps from which a fault runs unbroken to that output, in their order."""
        waiting, faulty = list(self.last[output]), set()
        while waiting:
            if (step := waiting.pop()) not in faulty and is_faulty(step):
                faulty.add(step)
                waiting += step.parents
        return sorted(faulty, key=lambda step: step.number)


def _patch(call: Call, tensor: Tensor, places: Tensor, values: Tensor) -> None:
    patched = torch.where(places.to(tensor.device), values.to(tensor.device), tensor)
    if call.is_view:  # What it is a view of must stay as it is.
        call.result = tree_map_only(Tensor, lambda t: patched if t is tensor else t, call.result)
    else:
        tensor.copy_(patched)


class WideTape(Tape, Wide):
    """The same in float64."""
