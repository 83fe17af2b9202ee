"""torch's operations below autograd: their names, their kinds, and how to call one."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

from egs_theory._engine.tracing.limits import (
    DECOMPOSED,
)
from egs_theory._engine.tracing.rules import RULES

COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge", "equal", "allclose"}
# These only move elements or fill in zeros, so running them on serial numbers shows what they do.
MOVES = {
    *("cat", "stack", "flip", "roll", "repeat", "tril", "triu", "diag_embed", "block_diag"),
    *("select_backward", "slice_backward", "diagonal_backward", "im2col", "constant_pad_nd"),
    *("select_scatter", "slice_scatter", "diagonal_scatter", "diagonal_copy", "pixel_shuffle"),
    *("pixel_unshuffle", "channel_shuffle", "rot90", "unfold_copy", "narrow_copy", "view_copy"),
    *(f"{name}_copy" for name in ("alias", "expand", "permute", "squeeze", "unsqueeze", "t")),
    "transpose_copy",
    *(f"{kind}_pad{rank}d" for kind in ("reflection", "replication") for rank in (1, 2, 3)),
}
# These are linear, so running them on each unit vector gives their matrices.
LINEAR = {
    f"{name}{suffix}"
    for name in (
        *(f"{kind}avg_pool{rank}d" for kind in ("", "_adaptive_") for rank in (2, 3)),
        *(f"upsample_nearest{rank}d" for rank in (1, 2, 3)),
        *(f"_upsample_nearest_exact{rank}d" for rank in (1, 2, 3)),
        *("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d"),
        *("_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa"),
        *(f"{kind}_pad{rank}d" for kind in ("reflection", "replication") for rank in (1, 2, 3)),
    )
    for suffix in ("", "_backward")
} - MOVES
UNMARKED_VIEWS = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes"}
EMPTY = {
    "empty",
    "empty_like",
    "empty_strided",
    "new_empty",
    "new_empty_strided",
    "empty_permuted",
}
INDEXED = (
    "index",
    "_index",
    "_unsafe_index",
    "gather",
    "scatter",
    "take",
    "embedding",
    "nll_loss",
)
_SEQUENCES = list, tuple


class Mode(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise the first operation imports the compiler, which takes seconds.


@cache
def name_of(operation: Any) -> str:
    """The same for a change in place, and without underscores for an operator."""
    name = str(operation.overloadpacket.__name__)
    return name[2:-2] if name.startswith("__") else name.removesuffix("_")


def has_translation(name: str) -> bool:
    return name in RULES or name in MOVES | LINEAR | DECOMPOSED | EMPTY | UNMARKED_VIEWS


def reads_only_shape(name: str) -> bool:
    return name.endswith("_like") or name.startswith("new_") or name in ("fill", "zero")


def run(operation: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
    """Call an operation, letting float64 inputs meet a module's float32 weights."""
    floats = {t.dtype for t in tensors_in([arguments, options]) if t.is_floating_point()}
    if len(floats) < 2 or operation._schema.is_mutable:
        return operation(*arguments, **options)
    try:
        return operation(*arguments, **options)
    except RuntimeError:
        wide = tree_map(lambda t: t.double() if is_float(t) else t, (arguments, options))
        return operation(*wide[0], **wide[1])


def is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    found: list[Tensor] = []
    if type(value) is dict or isinstance(value, _SEQUENCES):
        for part in value.values() if type(value) is dict else value:
            found += tensors_in(part)
    return found
