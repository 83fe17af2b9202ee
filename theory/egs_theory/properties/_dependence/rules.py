"""How each operation passes labels on. One that is not here mixes everything that it is given.

A rule returns labels that broadcast to its operation's outputs, or a list with labels for each. It
returns None for a call that it does not cover. A label may be too high, and never too low.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._pytree import tree_map_only

from egs_theory.properties._dependence.labels import (
    CONSTANT,
    DEEP,
    Labels,
    bound_under,
    join,
    over,
    without,
)
from egs_theory.properties._running.calls import UNINITIALISED, Call, tensors_in
from egs_theory.properties._running.kinds import ATTENTION, MOVES, is_pointwise, picks_by
from egs_theory.properties._running.watch import Unfollowed

Rule: TypeAlias = Callable[[Call, Labels], Tensor | list[Tensor] | None]
RULES: dict[str, Rule] = {}
_R = TypeVar("_R", bound=Rule)


def rule(names: str) -> Callable[[_R], _R]:
    def enter(function: _R) -> _R:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return enter


def rule_for(call: Call) -> Rule | None:
    return RULES.get(call.name, pointwise if is_pointwise(call) else None)


# Element by element


@rule("native_dropout bernoulli normal")
def pointwise(call: Call, labels: Labels) -> Tensor:
    if call.in_place and call.name in ("bernoulli", "normal"):
        return labels.joined(*call.inputs[1:])
    return labels.joined(*call.inputs)


@rule(" ".join(UNINITIALISED))
def uninitialised(call: Call, labels: Labels) -> Tensor:
    return labels.level(labels.top)  # Such memory may hold anything that was computed before.


@rule("zero rand_like randn_like randint_like uniform exponential random copy fill")
def overwritten(call: Call, labels: Labels) -> Tensor:
    return labels.joined(*call.inputs[1:])


@rule("signbit copysign atan2 angle")
def reads_the_sign_of_zero(call: Call, labels: Labels) -> Tensor:
    if labels.assumes_finite:
        raise Unfollowed(f"{call.name} could read the sign of a masked zero")
    return labels.joined(*call.inputs)


def _absorbed(call: Call, labels: Labels, constant: float, *operands: Any) -> Tensor:
    """An operand that is fixed at ``constant`` decides the result, whatever the other is."""
    result = labels.joined(*call.inputs)
    for operand in operands:
        if (fixed := labels.fixed_at(operand, constant)) is not None:
            labels.assumes_finite |= call.out.is_floating_point() and bool((result * fixed).any())
            result = without(result, fixed)
    return result


def _quotient(call: Call, labels: Labels, top: Any, bottom: Any) -> Tensor:
    """Zero over zero is NaN. So a zero stays only in a row that is divided by its own summary."""
    result, zero = labels.joined(*call.inputs), labels.fixed_at(top, 0)
    if zero is None:
        return result
    divisor = labels(bottom)
    shared = [d for d in range(-result.dim(), 0) if d < -divisor.dim() or divisor.shape[d] == 1]
    row = over(labels(top).expand(result.shape), shared)
    stays = zero & (divisor <= row) & (divisor > CONSTANT)
    if stays.any():
        labels.assumes_finite = labels.assumes_nonzero = True
    return without(result, stays)


@rule("mul logical_and bitwise_and")
def times(call: Call, labels: Labels) -> Tensor:
    for top, factor in call.args[:2], call.args[1::-1]:
        if labels.varies(factor) and factor.untyped_storage() in labels.reciprocals:
            return _quotient(call, labels, top, factor)
    return _absorbed(call, labels, 0, *call.args[:2])


@rule("div reciprocal rsqrt pow")
def divided(call: Call, labels: Labels) -> Tensor:
    divisor = call.args[call.name == "div"]
    inverts = not (isinstance(call["exponent"], int | float) and call["exponent"] >= 0)
    computed = isinstance(divisor, Tensor) and divisor in labels.shadows
    if inverts and computed and labels.assumes_finite and labels.fixed_at(divisor, 0) is not None:
        raise Unfollowed(f"{call.name} could read the sign of a masked zero")
    if call.name == "div":
        return _quotient(call, labels, *call.args[:2])
    if call.name == "reciprocal":
        labels.reciprocals.add(call.out.untyped_storage())
    return labels.joined(*call.inputs)


@rule("logical_or bitwise_or")
def either(call: Call, labels: Labels) -> Tensor:
    return _absorbed(call, labels, True, *call.args[:2] * (call.out.dtype == torch.bool))


@rule("add sub")
def plus(call: Call, labels: Labels) -> Tensor:
    both = call.name == "add" and call["alpha"] == 1
    operands = call.args[: 1 + both] * call.out.is_floating_point()
    return _absorbed(call, labels, -math.inf, *operands)


@rule("exp")
def exponential(call: Call, labels: Labels) -> Tensor:
    scores = call.args[0]
    if scores not in labels.sunk or labels.masks_vary or labels.deep(scores) is None:
        return labels(scores)
    masked = labels.sunk.read(scores) & (scores <= DEEP)
    if masked.any():
        labels.bound = min(labels.bound, bound_under(scores, masked))
    return without(labels(scores), masked)


def branches(call: Call) -> tuple[Tensor, Any, Any]:
    """The condition of a choice, and what is taken where it holds and where it does not."""
    if call.name == "where":
        return call["condition"].bool(), call["self"], call["other"]
    return call["mask"], call["value"], call["self"]


@rule("where masked_fill")
def chosen(call: Call, labels: Labels) -> Tensor:
    condition, then, otherwise = branches(call)
    deciding = labels(call["condition"] if call.name == "where" else condition)
    taken = torch.where(condition, labels(then), labels(otherwise))
    if not deciding.any():
        return taken
    return torch.where(deciding == CONSTANT, taken, labels.joined(*call.inputs))


# Moving elements


@rule(" ".join(MOVES))
def moved(call: Call, labels: Labels) -> Tensor | list[Tensor]:
    """Move the labels as the elements were moved."""
    on_labels = labels if call.name in ("cat", "stack") else lambda t: labels(t).float()
    named = {k: v for k, v in call.named.items() if k not in call.outs}
    if "value" in named:
        named["value"] = CONSTANT
    operation = getattr(torch.ops.aten, call.name)
    return list(tensors_in(operation(*tree_map_only(Tensor, on_labels, list(named.values())))))


@rule("_pack_padded_sequence")
def packed(call: Call, labels: Labels) -> list[Tensor]:
    return [call.op(labels(call["input"]), *call.args[1:])[0], labels.level(CONSTANT)]


def _spread(source: Tensor, dims: list[int]) -> Tensor:
    """An index that varies can pick any element along its dimension."""
    return over(source, dims).expand(source.shape)


@rule("embedding")
def embedded(call: Call, labels: Labels) -> Tensor:
    table, indices = call["weight"], call["indices"]
    if labels.varies(indices):
        return join(labels(indices)[..., None], over(labels(table), [0])[0])
    return labels(table)[indices]


@rule("gather index_select")
def gathered(call: Call, labels: Labels) -> Tensor:
    source, dim, index = labels(call["self"]), call["dim"], call["index"]
    deciding = labels(index)
    if call.name == "index_select" and source.dim():
        deciding = deciding.reshape(-1, *[1] * (source.dim() - dim % source.dim() - 1))
    source = _spread(source, [dim] * labels.varies(index))
    return join(getattr(torch, call.name)(source, dim, index), deciding)


def _indexed(call: Call, labels: Labels) -> tuple[list[Any], list[int], Tensor]:
    """The indices, the dimensions in which they vary, and their labels in the result's layout."""
    indices: list[Any] = []
    varying, deciding = [], []
    for index in call["indices"]:
        if index is not None and index.dtype in (torch.bool, torch.uint8):
            indices += index.nonzero(as_tuple=True)
            continue
        if labels.varies(index):
            varying.append(len(indices))
            deciding.append(labels(index))
        indices.append(index)
    used = [dim for dim, index in enumerate(indices) if index is not None]
    adjacent = used[-1] - used[0] < len(used)
    after = call["self"].dim() - (used[-1] + 1 if adjacent else len(used))
    return indices, varying, join(*deciding)[(..., *[None] * after)].to(call["self"].device)


@rule("index _unsafe_index")
def indexed(call: Call, labels: Labels) -> Tensor:
    indices, varying, deciding = _indexed(call, labels)
    return join(torch.ops.aten.index(_spread(labels(call["self"]), varying), indices), deciding)


@rule("""index_put _index_put_impl _unsafe_index_put scatter scatter_add scatter_reduce index_add
      index_copy index_fill index_reduce""")
def placed(call: Call, labels: Labels, present: Tensor | None = None) -> Tensor:
    """``present`` labels what decides whether each row of the source is there at all."""
    target, source, pick, adds = picks_by(call)
    if "index_put" in call.name:
        masks = [i for i in tensors_in(call["indices"]) if i.dtype in (torch.bool, torch.uint8)]
        if any(map(labels.varies, masks)):  # As in x[x < 0] = 0
            if len(call["indices"]) > 1 or source.numel() > 1:
                raise Unfollowed("a mask that depends on the inputs decides where values go")
            mask = labels(masks[0])[(..., *[None] * (target.dim() - masks[0].dim()))]
            return join(labels(target), mask, labels.highest(source))
        _, varying, deciding = _indexed(call, labels)
    else:
        dim, index = call["dim"], call["index"]
        varying, deciding = [dim] * labels.varies(index), labels(index)
        if call.name.startswith("index") and target.dim():
            deciding = deciding.reshape(-1, *[1] * (target.dim() - dim % target.dim() - 1))
    places = pick(torch.arange(target.numel(), device=target.device).view(target.shape))
    arriving = labels(source) if present is None else join(labels(source), present)
    if call.name.startswith("scatter") and arriving.dim():
        arriving = arriving[tuple(map(slice, places.shape))]
    while arriving.dim() > places.dim():
        arriving = arriving[0]
    arriving = join(arriving, deciding).to(target.device).expand(places.shape).flatten().int()
    landed = arriving.new_zeros(target.numel()).scatter_reduce(
        0, places.flatten(), arriving, "amax"
    )
    staying = labels(target).flatten()
    if not (adds or varying) and present is None:
        staying = staying.index_fill(0, places.flatten(), CONSTANT)
    return join(staying.view(target.shape), over(landed.view(target.shape), varying))


# Along some dimensions


def _dims(call: Call) -> list[int]:
    dim = call["dim"]
    dims = [dim] if isinstance(dim, int) else list(dim or range(call.args[0].dim()))
    return dims * bool(call.args[0].dim())


def _fitted(kept: Tensor, call: Call) -> Tensor:
    """Drop the dimensions that a reduction has dropped."""
    return kept if kept.dim() == call.out.dim() else kept.reshape(call.out.shape)


@rule("""sum nansum mean prod var std var_mean std_mean norm linalg_vector_norm logsumexp any all
      count_nonzero amin aminmax argmax argmin median nanmedian mode kthvalue sort topk
      _fft_r2c _fft_c2c _fft_c2r""")
def along(call: Call, labels: Labels) -> Tensor:
    return _fitted(over(labels(call.args[0]), _dims(call)), call)


@rule("max min amax")
def extreme(call: Call, labels: Labels) -> Tensor | list[Tensor] | None:
    if call["other"] is not None:
        return labels.joined(*call.inputs)
    scores, dims = call.args[0], _dims(call)
    dead = labels.weightless(scores, dims) if call.name != "min" and dims else None
    return _fitted(over(without(labels(scores), dead), dims), call)


@rule("_softmax _safe_softmax _log_softmax")
def softmax(call: Call, labels: Labels) -> Tensor:
    scores, dims = call.args[0], _dims(call)
    dead = labels.weightless(scores, dims) if dims else None
    row = over(without(labels(scores), dead), dims)
    return join(row, labels(scores)) if call.name == "_log_softmax" else without(row, dead)


@rule("cumsum cumprod cummax cummin logcumsumexp _cummax_helper _cummin_helper")
def running(call: Call, labels: Labels) -> Tensor:
    return labels(call.args[0]).cummax(call["dim"]).values


@rule("native_layer_norm _fused_rms_norm")
def layer_norm(call: Call, labels: Labels) -> list[Tensor]:
    rows = over(labels(call["input"]), range(-len(call["normalized_shape"]), 0))
    return [join(rows, labels.joined(call["weight"], call["bias"])), *[rows] * 2]


@rule("native_group_norm")
def group_norm(call: Call, labels: Labels) -> list[Tensor]:
    x = call["input"]
    groups = over(labels(x).reshape(len(x), call["group"], -1), [2])[..., 0]
    channels = groups.repeat_interleave(x.shape[1] // call["group"], 1)
    channels = join(channels, labels.highest(call["weight"], call["bias"]))
    return [channels[(..., *[None] * (x.dim() - 2))], groups, groups]


@rule("""native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training
      cudnn_batch_norm miopen_batch_norm""")
def batch_norm(call: Call, labels: Labels) -> list[Tensor]:
    x, others = labels(call["input"]), labels.highest(*call.inputs[1:])
    if call["training"]:
        x = over(x, [0, *range(2, x.dim())])
    return [join(x, others) if others else x]


@rule("""upsample_linear1d upsample_bilinear2d upsample_bicubic2d upsample_trilinear3d
      _upsample_bilinear2d_aa _upsample_bicubic2d_aa""")
def resampled(call: Call, labels: Labels) -> Tensor:
    return over(labels(call.args[0]), range(2, call.out.dim()))


@rule("grid_sampler_2d grid_sampler_3d cudnn_grid_sampler")
def sampled(call: Call, labels: Labels) -> Tensor:
    image, grid = call.inputs
    return join(over(labels(image), range(2, image.dim())), over(labels(grid), [-1]).movedim(-1, 1))


@rule("_thnn_fused_lstm_cell _thnn_fused_gru_cell")
def cell(call: Call, labels: Labels) -> Tensor:
    return join(*(over(labels(tensor), [-1]) for tensor in call.inputs))


@rule("histc _grouped_mm")
def mixed(call: Call, labels: Labels) -> Tensor:
    """``routing`` knows more about these."""
    return labels.highest(*call.inputs)


# Products


def _product(left: Tensor, right: Tensor, labels: Labels) -> Tensor:
    """A label of ``right`` reaches a row of the result unless it meets only constant zeros."""

    def reach(weights: Tensor, values: Tensor) -> Tensor:
        columns = over(labels(values), [-2])
        if not columns.any() or torch.equal(labels(values).amin(-2, keepdim=True), columns):
            return columns
        zeros = labels.fixed_at(weights, 0)
        if zeros is None:
            return columns
        labels.assumes_finite = True
        rows = over(without(over(labels(values), [-1]).mT, zeros), [-1])
        return torch.minimum(rows, columns)

    return join(reach(left, right), reach(right.mT, left.mT).mT)


@rule("mm bmm mv dot addmm baddbmm addmv")
def matrix_product(call: Call, labels: Labels) -> Tensor:
    *added, left, right = call.inputs
    columns = right[:, None] if right.dim() == 1 else right
    result = _product(torch.atleast_2d(left), columns, labels)
    if right.dim() == 1:
        result = result[..., 0] if left.dim() > 1 else result[0, 0]
    if not added or call["beta"] == 0:
        return result
    masked = labels.fixed_at(added[0], -math.inf)
    labels.assumes_finite |= masked is not None
    return without(join(result, labels(added[0])), masked)


@rule("linalg_solve_triangular")
def substituted(call: Call, labels: Labels) -> Tensor | None:
    if not call["left"] or call["upper"]:
        return None
    rows = over(labels(call["self"]).tril(-call["unitriangular"]), [-1])
    return join(rows, labels(call["B"])).cummax(-2).values


@rule(" ".join(ATTENTION))
def attention(call: Call, labels: Labels) -> list[Tensor] | None:
    query, key, value = call["query"], call["key"], call["value"]
    mask = call["attn_mask"] if "attn_mask" in call.named else call["attn_bias"]
    queries, keys = query.shape[-2], key.shape[-2]
    sources = join(over(labels(key), [-1]), over(labels(value), [-1])).mT
    sources = sources.repeat_interleave(query.shape[-3] // sources.shape[-3], -3)
    # On accelerators, kernels differ in how they align a causal mask that is not square.
    causal = call["is_causal"] and (queries == keys or query.is_cpu)
    labels.assumes_finite |= bool(causal) or mask is not None
    if mask is None and causal:
        last = torch.arange(queries, device=query.device).clamp(max=keys - 1)
        reached = sources.cummax(-1).values[..., last].mT
    elif mask is None:
        reached = over(sources, [-1])
    elif not mask.is_floating_point():
        return None
    else:
        dead = labels.fixed_at(mask, -math.inf) if call["is_causal"] else _dead(call, mask, labels)
        if causal:
            future = torch.ones(queries, keys, dtype=torch.bool, device=query.device).triu(1)
            dead = future if dead is None else future | dead
        reached = over(without(join(sources, labels.joined(mask)), dead), [-1])
    return [join(reached, over(labels(query), [-1]))]


def _dead(call: Call, mask: Tensor, labels: Labels) -> Tensor | None:
    """The scores are out of sight inside the kernel, so the lengths of the vectors bound them."""
    if labels.deep(mask) is None:
        return None
    query, key = (float(call[name].float().norm(dim=-1).max()) for name in ("query", "key"))
    scale = abs(call["scale"] or call["query"].shape[-1] ** -0.5)
    return labels.weightless(mask, [-1], hidden=query * key * scale)


# Windows


def _each(value: Any, count: int, default: Any = 1) -> list[int]:
    values = [value] if isinstance(value, int) else list(value or [])
    return _each(default, count) if not values else values * count if len(values) == 1 else values


def _windows(call: Call, source: Tensor, taps: Tensor, stride: list[int]) -> Tensor:
    """The highest label under each window. ``taps`` marks the places of the kernel that count."""
    count, transposed = taps.dim(), bool(call["transposed"])
    padding, dilation = _each(call["padding"], count, 0), _each(call["dilation"], count)
    lead, sizes, out = source.shape[:-count], source.shape[-count:], call.out.shape[-count:]
    # A window's position counts along the coarse side, and its taps along the fine one.
    coarse, fine = (sizes, out) if transposed else (out, sizes)
    spans = zip(coarse, fine, stride, dilation, taps.shape, padding, strict=True)
    canvas = source.new_zeros(*lead, *(max(c * s + d * k, f + p) for c, f, s, d, k, p in spans))
    inside: Any = (..., *(slice(p, p + f) for p, f in zip(padding, fine, strict=True)))
    result = canvas[inside] if transposed else source.new_zeros(*lead, *out)
    if not transposed:
        canvas[inside] = source
    for tap in taps.nonzero().tolist():
        steps = zip(tap, dilation, coarse, stride, strict=True)
        under: Any = (..., *(slice(t * d, t * d + c * s, s) for t, d, c, s in steps))
        window = canvas[under]
        target, arriving = (window, source) if transposed else (result, window)
        torch.maximum(target, arriving, out=target)
    return result


@rule("convolution")
def convolution(call: Call, labels: Labels) -> Tensor:
    x, weight, groups = labels(call["input"]), call["weight"], call["groups"]
    space = list(range(2, x.dim()))
    grouped = over(x.unflatten(1, (groups, -1)), [2])[:, :, 0]
    reached = over(grouped, space)
    if not torch.equal(grouped.amin(space, keepdim=True), reached):
        taps = torch.ones(weight.shape[2:], dtype=torch.bool)
        if (zeros := labels.fixed_at(weight, 0)) is not None:
            taps = ~zeros.all(0).all(0)
            labels.assumes_finite |= not taps.all()
        reached = _windows(call, grouped, taps, _each(call["stride"], len(space)))
    if groups > 1:
        reached = reached.repeat_interleave(call.out.shape[1] // groups, 1)
    kernels = labels.highest(weight)
    if kernels and not call["transposed"]:
        kernels = over(labels(weight), range(1, weight.dim()))[:, 0]
    return join(reached, kernels, labels.highest(call["bias"]))


@rule("avg_pool2d avg_pool3d max_pool2d_with_indices max_pool3d_with_indices")
def pooled(call: Call, labels: Labels) -> Tensor:
    count = 3 if "3d" in call.name else 2
    kernel = _each(call["kernel_size"], count)
    taps = torch.ones(kernel, dtype=torch.bool)
    return _windows(call, labels(call["self"]), taps, _each(call["stride"], count, kernel))


@rule("_adaptive_avg_pool2d _adaptive_avg_pool3d adaptive_max_pool2d adaptive_max_pool3d")
def adaptively_pooled(call: Call, labels: Labels) -> Tensor:
    pool = F.adaptive_max_pool3d if "3d" in call.name else F.adaptive_max_pool2d
    result: Tensor = pool(labels(call["self"]).float(), call["output_size"])
    return result
