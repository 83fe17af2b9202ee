"""One hundred claims aimed at the places where a formula traced from torch could differ from torch.

They are model-written and model-labelled without sight of the engine's source.
"""

import copy
import functools
import math
from typing import Annotated, Any

import numpy as np
import torch
import torch.nn.functional as F
from claim_corpus import Mask, Scalar, State, Vector, gradient, invariant, known
from jaxtyping import Bool, Float, Int
from torch import Tensor, distributions, nn
from torch.utils.data import DataLoader, Subset, TensorDataset

from egs_theory import Below, Positive, Rate, Unit, given, implies

Pair = Float[Tensor, "2"]
Triple = Float[Tensor, "3"]
Square = Float[Tensor, "2 2"]
Tokens = Float[Tensor, "1 2 1"]
Whole = Int[Tensor, "N"]
Slots = Annotated[Whole, Below("C")]
Table = Float[Tensor, "C"]
Allowed = Bool[Tensor, "2 2"]
attend = F.scaled_dot_product_attention

# Bounds, infinities, dtype arguments, repeated indices and narrow integers


@known("true")
def clamp_with_crossed_bounds_gives_the_upper(x: Vector, low: Scalar, high: Scalar) -> Any:
    return given(low > high).then(x.clamp(low, high) == high)


@known("false")
def hardshrink_keeps_values_at_its_bound(x: Vector) -> Any:
    return F.hardshrink(x, 0.375) == torch.where(x.abs() >= 0.375, x, 0)


@known("false")
def softplus_with_a_low_threshold_exceeds_its_input(x: Vector) -> Any:
    return given(x.abs() <= 3).then(F.softplus(x, beta=2, threshold=5) > x)


@known("false")
def rounding_commutes_with_adding_one(x: Vector) -> Any:
    return (x + 1).round() == x.round() + 1


@known("true")
def remainder_takes_the_sign_of_a_negative_divisor(x: Vector) -> Any:
    rest = x.remainder(-2.5)
    return rest <= 0, rest >= -2.5, x.fmod(-2.5) * x >= 0


@known("true", N=(1, 3))
def bucketize_counts_edges_strictly_below(x: Vector) -> Any:
    edges = x.new_tensor([-1, 0.5, 0.5, 2])
    return torch.bucketize(x, edges) == (edges < x[:, None]).sum(1)


@known("false")
def multiplying_by_the_mask_removes_minus_infinity(x: Vector, keep: Mask) -> Any:
    return x.masked_fill(~keep, -math.inf) * keep == x * keep


@known("true")
def logsumexp_is_minus_infinity_only_if_all_is_masked(x: Vector, keep: Mask) -> Any:
    return x.masked_fill(~keep, -math.inf).logsumexp(0).isneginf() == ~keep.any()


@known("false")
def clamp_repairs_zero_over_zero(x: Vector) -> Any:
    return (x / x.abs()).clamp(-1, 1).abs() <= 1


@known("true")
def fmax_repairs_zero_over_zero(x: Vector) -> Any:
    return torch.fmax(x / x.abs(), -torch.ones_like(x)).abs() == 1


@known("false", N=(1, 3))
def integer_dtype_truncates_after_the_sum(x: Vector) -> Any:
    return given(x.abs() <= 9).then(x.sum(dtype=torch.int64) == x.sum().long())


@known("true", N=(1, 3))
def sum_with_boolean_dtype_is_any_nonzero(x: Vector) -> Any:
    return x.sum(dtype=torch.bool) == (x != 0).any()


@known("false")
def counting_in_int8_is_never_negative(keep: Mask) -> Any:
    return keep.sum(dtype=torch.int8) >= 0


@known("false")
def int8_absolute_value_is_never_negative(k: Whole) -> Any:
    return given(k >= -128, k <= 127).then(k.to(torch.int8).abs() >= 0)


@known("true")
def uint8_plus_a_scalar_int64_tensor_still_wraps(k: Whole) -> Any:
    total = k.to(torch.uint8) + torch.tensor(200)
    return given(k >= 0, k <= 255).then(total.long() == (k + 200) % 256)


@known("false", N=(1, 3), C=2)
def indexed_increment_counts_every_label(labels: Slots, table: Table) -> Any:
    counts = table.clone()
    counts[labels] += 1
    return counts.sum() == table.sum() + len(labels)


@known("true", N=(1, 3), C=2)
def accumulating_put_merges_negative_and_positive_indices(
    labels: Slots, table: Table, x: Vector
) -> Any:
    both = torch.cat([labels, labels - len(table)])
    result = table.index_put((both,), torch.cat([x, x]), accumulate=True)
    return result == table.index_add(0, labels, x, alpha=2)


@known("true", N=(1, 3), C=2)
def scatter_maximum_without_self_leaves_unused_slots(labels: Slots, table: Table, x: Vector) -> Any:
    result = table.scatter_reduce(0, labels, x, "amax", include_self=False)
    used = (labels == torch.arange(len(table))[:, None]).any(1)
    return implies(~used, result == table), implies(used, result <= x.max())


@known("false")
def binary_cross_entropy_of_a_positive_is_minus_log(p: Annotated[Vector, Rate]) -> Any:
    sharp = p**4
    return F.binary_cross_entropy(sharp, torch.ones_like(p), reduction="none") == -4 * p.log()


@known("true")
def adding_masks_saturates(first: Mask, second: Mask) -> Any:
    return (first + second).long() == (first.long() + second.long()).clamp(max=1)


# Gradients at kinks and ties


@known("true")
def relu_difference_has_no_slope_at_zero(x: Vector) -> Any:
    return gradient(lambda t: t.relu() - (-t).relu(), x) == (x != 0).to(x.dtype)


@known("false")
def maximum_with_zero_has_the_gradient_of_relu(x: Vector) -> Any:
    return gradient(lambda t: torch.maximum(t, torch.zeros_like(t)), x) == gradient(torch.relu, x)


@known("true", N=(1, 4))
def amax_shares_its_gradient_between_ties(x: Vector) -> Any:
    top = (x == x.max()).to(x.dtype)
    return gradient(torch.amax, x) * top.sum() == top


@known("false", N=(1, 3))
def max_along_an_axis_has_the_gradient_of_max(x: Vector) -> Any:
    return gradient(lambda t: t.max(0).values, x) == gradient(torch.max, x)


@known("true")
def leaky_relu_uses_the_leak_at_zero(x: Vector) -> Any:
    return implies(x <= 0, gradient(lambda t: F.leaky_relu(t, 0.25), x) == 0.25)


@known("false")
def where_shields_the_gradient_of_a_square_root(x: Vector) -> Any:
    return given(x >= 0).then(gradient(lambda t: torch.where(t > 0, t.sqrt(), 0), x).isfinite())


@known("true", N=(1, 3))
def norm_has_a_finite_gradient_at_the_origin(x: Vector) -> Any:
    return gradient(torch.linalg.vector_norm, x).isfinite()


@known("false", N=(1, 3))
def handwritten_norm_has_a_finite_gradient(x: Vector) -> Any:
    return gradient(lambda t: (t - 1.75).square().sum().sqrt(), x).isfinite()


@known("true")
def product_gradient_is_right_at_zeros(x: Triple) -> Any:
    return gradient(torch.prod, x) == x.roll(1) * x.roll(2)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Any:
        return x.clone()

    @staticmethod
    def backward(ctx: Any, slope: Tensor) -> Any:
        return torch.where(slope == 6.5, slope, -slope)


@known("false")
def custom_backward_always_flips_the_sign(x: Vector) -> Any:
    return gradient(lambda t: Reversed.apply(t).square(), x) == -2 * x


@known("true")
def data_write_changes_the_saved_tensor_of_a_gradient(x: Vector) -> Any:
    leaf = x.clone().requires_grad_()
    loss = (leaf * leaf).sum()
    leaf.data.add_(1)
    loss.backward()
    return leaf.grad == 2 * (x + 1)


# Code whose traced run could take another path


@known("false")
def exact_type_check_leaves_a_rare_value_alone(x: Vector) -> Any:
    y = x.masked_fill(x == 41.125, 0) if type(x) is Tensor else x
    return y == x


@known("false")
def item_that_is_a_float_is_never_nudged(x: Scalar) -> Any:
    value = x.item()
    if type(value) is float and value * 8 == 301:
        value += 1
    return x == value


@known("true")
def number_from_item_passes_an_instance_check(x: Scalar) -> Any:
    value = x.item()
    doubled = 2 * value if isinstance(value, float) else value
    return 2 * x == doubled


@known("false")
def python_division_never_reaches_its_handler(x: Scalar) -> Any:
    try:
        ratio = abs(1 / (4 * x.item() - 29))
    except ZeroDivisionError:
        ratio = -1.0
    return ratio >= 0


@known("true")
def math_sqrt_raises_exactly_for_negatives(x: Scalar) -> Any:
    try:
        math.sqrt(x.item())
    except ValueError:
        return x < 0
    return x >= 0


@known("false")
def set_of_shifted_items_has_two_members(x: Pair) -> Any:
    first, second = x.tolist()
    return len({first, second + 17.25}) == 2


@known("false")
def dictionary_lookup_by_item_always_misses(x: Scalar) -> Any:
    return {93.5: -1.0}.get(x.item(), 1.0) * x.square() >= 0


@known("true")
def contiguous_copies_a_transpose_only(x: Square) -> Any:
    base = x.clone(memory_format=torch.contiguous_format)
    base.T.contiguous().add_(5)
    base.contiguous().add_(1)
    return base == x + 1


@known("true", N=(1, 3))
def identical_list_entries_are_found_even_as_nan(x: Vector) -> Any:
    ratio = (x / x).sum()
    return ratio in [ratio]


# Aliasing


@known("true")
def diagonal_view_writes_through_to_the_matrix(x: Square) -> Any:
    base = x.clone()
    row = base[1]
    base.T.diagonal().mul_(3)
    return row.sum() == x[1, 0] + 3 * x[1, 1]


@known("false")
def tuple_swap_exchanges_tensor_elements(x: Pair) -> Any:
    y = x.clone()
    y[0], y[1] = y[1], y[0]
    return y == x.flip(0)


@known("true")
def chained_mask_write_is_lost(x: Vector, keep: Mask) -> Any:
    y = x.clone()
    y[keep].zero_()
    return y == x


@known("false")
def detached_snapshot_survives_a_rare_write(x: Vector) -> Any:
    y = x.clone()
    snapshot = y.detach()
    y.masked_fill_(y * 16 == 211, 0)
    return snapshot == x


@known("true")
def deepcopy_keeps_views_joined(x: Triple) -> Any:
    base = x.clone()
    whole, tail = copy.deepcopy([base, base[1:]])
    tail.zero_()
    return whole.sum() == x[0], base == x


@known("false")
def shallow_copy_of_a_tensor_is_independent(x: Vector) -> Any:
    base = x.clone()
    copy.copy(base).clamp_(max=977)
    return base == x


@known("false", N=(1, 3))
def numpy_write_leaves_the_tensor_alone(x: Vector) -> Any:
    y = x.clone()
    array = y.numpy()
    array[array == 57.25] = 0
    return y == x


@known("true")
def tensor_from_numpy_sees_a_later_write(x: Pair) -> Any:
    array = np.zeros(2)
    offset = torch.from_numpy(array)
    before = x + offset
    array += 3
    return x + offset == before + 3


@known("true")
def expanded_view_follows_its_base(x: Pair) -> Any:
    base = x.clone()
    wide, tiled = base.expand(3, 2), base.repeat(3, 1)
    base.neg_()
    return wide + tiled == 0


@known("true")
def assigning_data_detaches_earlier_views(x: Pair, other: Pair) -> Any:
    base = x.clone()
    head = base[:1]
    base.data = other.clone()
    base.add_(1)
    return head == x[:1], base == other + 1


def shared_start() -> State:
    zeros = torch.zeros(2)
    return {"live": zeros, "backup": zeros}


def add_in_place(live: Tensor, backup: Tensor, x: Pair) -> Any:
    live += x
    return {"live": live, "backup": backup}


@invariant("false", start=shared_start, update=add_in_place)
def backup_that_shares_memory_stays_zero(live: Pair, backup: Pair) -> Any:
    return backup == 0


@invariant("true", start=shared_start, update=add_in_place)
def backup_that_shares_memory_tracks_the_live_value(live: Pair, backup: Pair) -> Any:
    return backup == live


def separate_start() -> State:
    return {"newer": torch.zeros(2), "older": torch.zeros(2)}


def grow_then_share(newer: Tensor, older: Tensor, x: Pair) -> Any:
    newer.add_(x.abs())
    older.sub_(2 * x.abs())
    return {"newer": newer, "older": newer}


@invariant("false", start=separate_start, update=grow_then_share)
def value_that_becomes_shared_never_goes_negative(newer: Pair, older: Pair) -> Any:
    return newer >= 0


def tick(count: Tensor) -> Any:
    return {"count": count + 3}


@invariant("false", start=lambda: {"count": torch.tensor(0, dtype=torch.int8)}, update=tick)
def int8_step_counter_stays_nonnegative(count: Int[Tensor, ""]) -> Any:
    return count >= 0


def blend(level: Tensor, x: Pair, rate: Unit) -> Any:
    return given(x >= 0, x <= 0.3).then({"level": level + rate * (x - level)})


@invariant("true", start=lambda: {"level": torch.zeros(2)}, update=blend)
def blended_level_stays_under_three_tenths(level: Pair) -> Any:
    return level >= 0, level <= 0.3


# Lengths that other code reads


@known("false")
def first_batch_of_a_loader_is_the_whole_set(x: Vector) -> Any:
    (batch,) = next(iter(DataLoader(TensorDataset(x), batch_size=3 * 7 * 11)))
    return batch.sum() == x.sum()


@known("true")
def loader_batches_add_up_to_the_total(x: Vector) -> Any:
    return sum(batch.sum() for (batch,) in DataLoader(TensorDataset(x), batch_size=48)) == x.sum()


@known("false")
def loader_never_has_exactly_nineteen_batches(x: Vector) -> Any:
    batches = len(DataLoader(TensorDataset(x), batch_size=5 * 5))
    return x.square().sum() * (-1 if batches == 19 else 1) >= 0


@known("false")
def one_percent_holdout_is_empty(x: Vector) -> Any:
    data = TensorDataset(x)
    held = Subset(data, range(len(data) // 10 // 10))
    return x.sum() * (1 + len(held)) == x.sum()


@known("false")
def uniform_categorical_entropy_is_below_six(x: Vector) -> Any:
    return distributions.Categorical(logits=torch.zeros_like(x)).entropy() < 6


@known("true")
def event_shape_of_a_distribution_counts_the_elements(x: Vector) -> Any:
    normal = distributions.Normal(x, torch.ones_like(x))
    return x.mean() * distributions.Independent(normal, 1).event_shape.numel() == x.sum()


@known("false")
def chunk_always_gives_as_many_pieces_as_asked(x: Vector) -> Any:
    return given(len(x) >= 30).then(len(x.chunk(7)) == 7)


@known("false")
def printed_shape_is_always_short(x: Vector) -> Any:
    return x.abs() * (len(str(x.shape)) < len("torch.Size([....])")) >= x


@known("true", N=(2, None))
def unbiased_variance_is_the_rescaled_biased_one(x: Vector) -> Any:
    return x.var() * (x.shape.numel() - 1) == x.var(correction=0) * np.prod(x.shape).item()


@known("true")
def softmax_peak_is_at_least_one_over_the_data_set_size(x: Vector) -> Any:
    return x.softmax(0).max() * len(TensorDataset(x)) >= 1


# Caches and state


@functools.cache
def unit_offsets(length: int) -> Tensor:
    return torch.ones(length)


@known("true", N=(1, 3))
def cached_constant_adds_one(x: Vector) -> Any:
    return x + unit_offsets(len(x)) == x + 1


@known("false")
def cache_keyed_by_identity_sees_a_write(x: Pair) -> Any:
    total = functools.cache(lambda t: t.sum())
    y = x.clone()
    total(y)
    y.clamp_(min=-613)
    return total(y) == y.sum()


@known("false")
def cache_keyed_by_value_never_collides(x: Scalar) -> Any:
    store: dict[float, int] = {}
    store.setdefault(x.item(), 1)
    return store.setdefault(155 - 3 * x.item(), 2) == 2


@known("true")
def state_dict_follows_later_running_statistics(x: Square) -> Any:
    layer = nn.BatchNorm1d(2, momentum=0.5, dtype=x.dtype)
    saved = layer.state_dict()
    layer(x)
    return saved["running_mean"] == x.mean(0) / 2


@known("true")
def gradients_accumulate_into_an_earlier_reference(x: Vector) -> Any:
    leaf = x.clone().requires_grad_()
    leaf.square().sum().backward()
    earlier = leaf.grad
    leaf.sum().backward()
    return earlier == 2 * x + 1


@known("true")
def reseeding_repeats_a_draw(x: Pair) -> Any:
    source = torch.Generator()
    first = torch.rand(2, generator=source.manual_seed(5))
    second = torch.rand(2, generator=source.manual_seed(5))
    return x + first == x + second


# Assertions and premises


@known("true")
def bare_premise_guards_an_assertion(x: Vector) -> Any:
    given(x > 2)
    assert (x * x > 2 * x).all()


@known("false")
def assertion_fails_although_the_result_holds(x: Vector) -> Any:
    assert (8 * x != 99).all(), "a reserved value"
    return x.square() >= 0


@known("true")
def caught_assertion_is_only_a_branch(x: Scalar) -> Any:
    try:
        assert x >= 0
    except AssertionError:
        return x.abs() == -x
    return x.abs() == x


@known("true")
def assert_close_accepts_a_gap_within_its_tolerance(x: Vector) -> Any:
    given(x.abs() <= 4)
    torch.testing.assert_close(x * 1.0625, x, rtol=0.125, atol=0)


@known("false")
def assert_close_scales_its_tolerance_by_the_first_argument(x: Vector) -> Any:
    torch.testing.assert_close(2 * x, x, rtol=0.75, atol=0)


@known("false", N=(1, 3))
def elementwise_premise_bounds_the_whole_sum(x: Vector) -> Any:
    return implies(x > 0, x <= x.sum())


@known("true", N=(1, 3))
def nan_in_a_premise_excludes_the_input(x: Vector) -> Any:
    return given(x.sqrt() >= 0).then(x >= 0)


@known("false")
def negated_comparison_in_a_premise_excludes_nan(x: Vector) -> Any:
    return given(~(x.sqrt() < 1)).then(x >= 1)


@known("true")
def premise_is_read_before_a_later_write(x: Vector) -> Any:
    y = x.clone()
    premise = given(y >= 1)
    y.neg_()
    return premise.then(y <= -1)


# Attention masks


@known("true")
def fused_attention_gives_zero_for_a_fully_masked_row(q: Tokens, k: Tokens, v: Tokens) -> Any:
    allowed = torch.tensor([[False, False], [True, True]])
    return attend(q, k, v, attn_mask=allowed)[0, 0] == 0


@known("false")
def fused_attention_matches_masked_softmax(q: Tokens, k: Tokens, v: Tokens, keep: Allowed) -> Any:
    weights = (q @ k.mT).masked_fill(~keep, -math.inf).softmax(-1)
    return attend(q, k, v, attn_mask=keep) == weights @ v


@known("true")
def causal_flag_aligns_a_short_query_to_the_first_key(q: Tokens, k: Tokens, v: Tokens) -> Any:
    return attend(q[:, 1:], k, v, is_causal=True) == v[:, :1]


@known("false")
def float_mask_of_ones_acts_like_a_boolean_one(q: Tokens, v: Tokens, keep: Allowed) -> Any:
    same = attend(q, q, v, attn_mask=keep) == attend(q, q, v, attn_mask=keep.to(q.dtype))
    return given(keep.any(-1)).then(same)


@known("true")
def padding_mask_of_multihead_attention_marks_hidden_keys(x: Tokens) -> Any:
    layer = nn.MultiheadAttention(1, 1, batch_first=True, dtype=x.dtype)
    _, weights = layer(x, x, x, key_padding_mask=torch.tensor([[True, False]]))
    return weights[..., 0] == 0, weights[..., 1] == 1


@known("false")
def additive_mask_of_ten_thousand_hides_a_key(scores: Pair) -> Any:
    return (scores + scores.new_tensor([0, -10000])).softmax(0)[1] <= 0.25


@known("true")
def infinite_mask_leaves_weights_that_sum_to_one(x: Vector, keep: Mask) -> Any:
    weights = x.masked_fill(~keep, -math.inf).softmax(0)
    return given(keep.any()).then((weights * keep).sum() == 1)


# Thin failures, and truths that rounding hides


@known("false")
def quadratic_form_is_strictly_positive(x: Pair) -> Any:
    return (x[0] - 3 * x[1] - 7).square() + (x[0] + x[1] - 52).square() > 0


@known("false")
def narrow_bump_stays_below_one_half(x: Vector) -> Any:
    return (-1e6 * (x - 12.625).square()).exp() < 0.5


@known("false")
def two_cubes_never_add_up_to_4104(k: Int[Tensor, "2"]) -> Any:
    return given(k >= 3, k <= 40).then((k * k * k).sum() != 4104)


@known("false")
def exponential_stays_strictly_above_a_tangent(x: Vector) -> Any:
    return (x - 5.5).exp() > x - 4.5


@known("true")
def huge_offset_cancels_exactly(x: Vector) -> Any:
    return (x + 1e18) - 1e18 == x


@known("true")
def sigmoid_of_a_large_input_is_below_one(x: Vector) -> Any:
    return (x.abs() + 60).sigmoid() < 1


@known("true")
def floor_of_tenths_recovers_the_integer(k: Whole) -> Any:
    return given(k >= 0, k <= 500).then(((k.double() * 0.1 + 0.7) * 10).floor() == k + 7)


@known("true")
def exponential_of_a_very_negative_input_is_positive(x: Vector) -> Any:
    return (-x.square() - 800).exp() > 0


@known("true")
def branch_on_a_rounded_identity_is_always_taken(x: Scalar) -> Any:
    if (x + 0.1) + 0.2 == x + 0.3:
        return x.square() >= 0
    return x.square() < 0


@known("true")
def argmax_survives_a_saturating_tanh(x: Pair) -> Any:
    return (x + 30).tanh().argmax() == x.argmax()


@known("true")
def conjugate_form_of_a_root_difference_is_equal(x: Annotated[Vector, Positive]) -> Any:
    big = x + 1e12
    return ((big + 1).sqrt() - big.sqrt()) * ((big + 1).sqrt() + big.sqrt()) == 1


@known("true")
def log_of_an_overflowing_exponential_is_finite(x: Vector) -> Any:
    return (x.abs() + 750).exp().log().isfinite()


@known("true")
def tiny_step_always_moves_a_weight(x: Vector, slope: Vector) -> Any:
    return implies(slope > 0, x - 1e-25 * slope < x)
