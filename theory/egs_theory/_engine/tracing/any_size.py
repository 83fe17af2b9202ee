"""What an operation may do along an axis of any size: it must treat all positions alike."""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
from torch import Tensor

from egs_theory._engine.tracing.operations import (
    tensors_in,
)
from egs_theory._engine.tracing.recorder import recorder
from egs_theory._engine.tracing.shadows import Shadows

_RESHAPES = {"view", "_unsafe_view", "_reshape_alias", "squeeze", "unsqueeze", "expand"}
_GENERIC_VIEWS = _RESHAPES | {"t", "transpose", "permute", "detach", "alias", "lift_fresh"}


def involved(tensors: list[Tensor]) -> bool:
    return any(length in recorder().axes for tensor in tensors for length in tensor.shape)


def refuse(name: str) -> NoReturn:
    recorder().refuse(f"it uses {name} along an axis of any size")


def is_kept_by_move(name: str, arguments: list[Any]) -> bool:
    if name in ("cat", "select_backward"):
        dimension = (*arguments, 0)[1] if name == "cat" else arguments[2]
        shapes = [t.shape for t in arguments[0]] if name == "cat" else [arguments[1]]
        return not any(shape[dimension] in recorder().axes for shape in shapes)
    return name == "stack"


def view(operation: Any, name: str, arguments: list[Any], options: Any) -> Any:
    axes, before = recorder().axes, tuple(arguments[0].shape)
    result = operation(*arguments, **options)
    if not any(length in axes for length in before):
        return result
    outputs = tensors_in(result)
    if name in ("select", "slice", "unbind", "split", "split_with_sizes"):
        place = 2 if name.startswith("split") else 1
        dimension = arguments[place] if len(arguments) > place else 0
        whole = name == "slice" and len(arguments) == 4 and arguments[2:] == [0, 2**63 - 1]
        allowed = before[dimension] not in axes or whole
    elif name in _RESHAPES - {"expand"}:
        allowed = _long(before) == _long(outputs[0].shape)
    else:
        allowed = name in _GENERIC_VIEWS
    if not allowed:
        refuse(name)
    return result


def check_result(shadows: Shadows, name: str, output: Tensor) -> None:
    """Each axis appears once, and an element varies along only those of its own tensor."""
    axes, values = recorder().axes, shadows.read(output)
    named = [axes[length] for length in values.shape if length in axes]
    first = values[(*(slice(1 if n in axes else None) for n in values.shape), ...)]
    sound = len(set(named)) == len(named) and bool(np.all(values == first))
    if not (sound and all(value.axes <= set(named) for value in first.flat)):
        recorder().refuse(f"{name} relates different places along an axis of any size")


def _long(shape: Sequence[int]) -> list[int]:
    return [length for length in shape if length != 1]
