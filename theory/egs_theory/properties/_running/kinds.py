"""The families of operations that both kinds of proof treat alike."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from egs_theory.properties._running.calls import Call, words

# Each element of the result is an element of an argument, or a constant.
MOVES = words(
    """cat stack repeat flip roll rot90 tril triu diag_embed constant_pad_nd im2col pixel_shuffle
    pixel_unshuffle channel_shuffle reflection_pad1d reflection_pad2d reflection_pad3d
    replication_pad1d replication_pad2d replication_pad3d upsample_nearest1d upsample_nearest2d
    upsample_nearest3d _upsample_nearest_exact1d _upsample_nearest_exact2d select_scatter
    slice_scatter diagonal_scatter slice_backward select_backward"""
)
ATTENTION = [
    f"_scaled_dot_product_{kind}"
    for kind in (
        "flash_attention_for_cpu",
        "flash_attention",
        "efficient_attention",
        "cudnn_attention",
    )
]
# These work element by element, though not every release of torch tags them so.
_UNTAGGED = words(
    """_to_copy clone gelu silu mish elu celu hardswish hardsigmoid hardtanh leaky_relu softplus
    threshold softshrink hardshrink _prelu_kernel log_sigmoid_forward floor_divide complex polar
    masked_fill where"""
)


def is_pointwise(call: Call) -> bool:
    return call.op.namespace == "aten" and (
        torch.Tag.pointwise in call.op.tags or call.name in _UNTAGGED
    )


def keeps_rows(tensor: Tensor, rows: int) -> bool:
    """Whether it has that many rows, each within the same one of as many parts of its memory."""
    width = tensor.untyped_storage().nbytes() // tensor.element_size() // rows
    steps = zip(tensor.shape[1:], tensor.stride()[1:], strict=True)
    reach = tensor.storage_offset() + sum((size - 1) * stride for size, stride in steps)
    return bool(tensor.shape[:1] == (rows,) and tensor.stride(0) == width and reach < width)


class Placing(NamedTuple):
    """A write by index. ``pick`` reads, from a tensor shaped like the target, the same places."""

    target: Tensor
    source: Any
    pick: Callable[[Tensor], Tensor]
    keeps: bool  # Whether what was at those places still counts


def picks_by(call: Call) -> Placing:
    target, dim, index = call["self"], call["dim"], call["index"]
    source = next(call[key] for key in ("values", "src", "source", "value") if key in call.named)
    keeps = bool(call["accumulate"] or call["reduce"] or call.name.endswith("_add"))
    if "index_put" in call.name:
        return Placing(target, source, lambda t: torch.ops.aten.index(t, call["indices"]), keeps)
    read = torch.gather if call.name.startswith("scatter") else torch.index_select
    return Placing(target, source, lambda t: read(t, dim, index), keeps)
