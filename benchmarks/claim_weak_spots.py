"""One hundred claims meant to draw a wrong verdict from a tool that traces torch into formulas.

The claims are model-written and model-labelled, without sight of the engine's source.
"""

# mypy: disable-error-code="no-untyped-call"

import copy
import functools
import math
from typing import Annotated, Any

import torch
from claim_corpus import Mask, Scalar, State, Vector, gradient, invariant, known
from jaxtyping import Bool, Float, Int
from torch import Tensor, distributions, nn
from torch.nn import functional
from torch.utils.data import BatchSampler, DataLoader, SequentialSampler, TensorDataset

# isort: split
from egs_theory import Below, NonNegative, Positive, Rate, Unit, given, implies

Whole = Int[Tensor, "N"]
Pair = Float[Tensor, "2"]
Triple = Float[Tensor, "3"]
Tokens = Float[Tensor, "1 3 2"]
Picks = Int[Tensor, "K"]
Index = Annotated[Picks, Below("N")]
Values = Float[Tensor, "K"]

attend = functional.scaled_dot_product_attention


# Bounds, infinities, dtype arguments, repeated indices and narrow integers


@known("false", N=(1, 3))
def clamp_by_tensors_is_at_least_the_lower_bound(x: Vector, low: Vector, high: Vector) -> Any:
    return x.clamp(low, high) >= low


@known("true")
def clamp_with_crossed_numbers_gives_the_upper_one(x: Vector) -> Any:
    return x.clamp(min=2, max=-1) == -1


@known("false")
def xlogy_is_a_product_with_a_logarithm(
    x: Annotated[Vector, NonNegative], y: Annotated[Vector, NonNegative]
) -> Any:
    return torch.xlogy(x, y) == x * y.log()


@known("true", N=(1, 2))
def binary_cross_entropy_never_passes_one_hundred(
    p: Annotated[Vector, Unit], target: Annotated[Vector, Unit]
) -> Any:
    return functional.binary_cross_entropy(p, target, reduction="none") <= 100


@known("false", N=1)
def binary_cross_entropy_of_a_hit_is_minus_log(p: Annotated[Vector, Rate]) -> Any:
    return functional.binary_cross_entropy(p, torch.ones_like(p), reduction="none") == -p.log()


@known("false")
def softplus_with_a_threshold_never_falls(x: Scalar, y: Scalar) -> Any:
    before, after = (functional.softplus(z, beta=2, threshold=6) for z in (x, y))
    return given(x <= y).then(before <= after)


@known("true", N=(1, 3))
def logcumsumexp_skips_a_leading_minus_infinity(x: Vector) -> Any:
    padded = functional.pad(x, (1, 0), value=-math.inf).logcumsumexp(0)
    return padded[0] == -math.inf, padded[1:] == x.logcumsumexp(0)


@known("true")
def nan_to_num_of_a_division_by_zero_is_the_sign(x: Vector) -> Any:
    return (x / 0).nan_to_num(nan=0.0, posinf=1.0, neginf=-1.0) == x.sign()


@known("false", N=(1, 3))
def sum_with_an_integer_dtype_truncates_the_total(x: Annotated[Vector, Unit]) -> Any:
    return x.sum(dtype=torch.int64) == x.sum().long()


@known("true", N=(1, 3))
def sum_with_a_boolean_dtype_asks_for_any_nonzero(x: Vector) -> Any:
    return x.sum(dtype=torch.bool) == (x != 0).any()


@known("false", N=(1, 3))
def cumsum_in_bytes_never_falls(k: Whole) -> Any:
    totals = k.cumsum(0, dtype=torch.uint8).long()
    return given(k >= 0, k <= 90).then(totals[-1] >= totals[0])


@known("true", N=(1, 4))
def sum_of_signed_bytes_does_not_wrap(k: Whole) -> Any:
    return given(k >= -128, k <= 127).then(k.to(torch.int8).sum() == k.sum())


@known("false")
def absolute_value_of_a_short_is_not_negative(k: Whole) -> Any:
    return given(k >= -32768, k <= 32767).then(k.to(torch.int16).abs() >= 0)


@known("true")
def a_wide_scalar_tensor_does_not_widen_bytes(k: Whole) -> Any:
    total = k.to(torch.uint8) + torch.tensor(200)
    return given(k >= 0, k <= 255).then(total.long() == (k + 200) % 256)


@known("false")
def counting_a_mask_in_signed_bytes_is_not_negative(mask: Mask) -> Any:
    return mask.sum(dtype=torch.int8) >= 0


@known("false", N=3, K=2)
def indexed_increment_counts_every_index(x: Vector, index: Index) -> Any:
    counts = x.clone()
    counts[index] += 1
    return counts.sum() == x.sum() + len(index)


@known("true", N=2, K=3)
def accumulating_put_adds_every_value(x: Vector, index: Index, values: Values) -> Any:
    return x.index_put((index,), values, accumulate=True).sum() == x.sum() + values.sum()


@known("true", N=2, K=3)
def scatter_mean_counts_the_old_value_once(x: Vector, index: Index, v: Values) -> Any:
    counts = torch.ones_like(x).index_add(0, index, torch.ones_like(v))
    return x.scatter_reduce(0, index, v, "mean") * counts == x.index_add(0, index, v)


@known("false", N=2, K=2)
def scatter_max_without_self_forgets_the_old_values(x: Vector, index: Index, v: Values) -> Any:
    return x.scatter_reduce(0, index, v, "amax", include_self=False) <= v.max()


@known("true", N=(1, 3))
def histc_counts_both_ends_of_its_range(x: Annotated[Vector, Unit]) -> Any:
    return torch.histc(x, bins=4, min=0, max=1).sum() == len(x)


@known("true", N=(1, 2))
def halves_round_to_even_numbers(k: Whole) -> Any:
    return given(k >= -1000, k <= 1000).then((k + 0.5).round() % 2 == 0)


@known("true")
def average_pool_in_ceil_mode_divides_the_last_window_by_one(x: Float[Tensor, "1 5"]) -> Any:
    return functional.avg_pool1d(x, 2, ceil_mode=True)[0, -1] == x[0, -1]


# Gradients at kinks and ties


@known("false")
def relu_and_maximum_with_zero_share_a_gradient(x: Vector) -> Any:
    return gradient(torch.relu, x) == gradient(lambda z: z.maximum(torch.zeros_like(z)), x)


@known("true")
def hardtanh_passes_no_gradient_at_its_corners(x: Vector) -> Any:
    return gradient(functional.hardtanh, x) == (x.abs() < 1).to(x.dtype)


@known("true", N=(1, 4))
def whole_tensor_max_shares_its_gradient_among_ties(x: Vector) -> Any:
    top = (x == x.max()).to(x.dtype)
    return gradient(torch.max, x) == top / top.sum()


@known("false", N=(1, 3))
def max_along_an_axis_has_the_gradient_of_amax(x: Vector) -> Any:
    return gradient(lambda z: z.max(0).values, x) == gradient(lambda z: z.amax(0), x)


@known("true", N=(1, 3))
def gradient_of_a_norm_is_finite_at_the_origin(x: Vector) -> Any:
    return gradient(torch.linalg.vector_norm, x).isfinite()


@known("false")
def gradient_of_a_root_of_squares_is_finite(x: Vector) -> Any:
    return gradient(lambda z: (z * z + (z - x.abs()) ** 2).sqrt(), x).isfinite()


@known("false")
def where_shields_the_gradient_of_a_reciprocal(x: Vector) -> Any:
    return gradient(lambda z: torch.where(z != 3, 1 / (z - 3), 0), x) <= 0


@known("true")
def gradient_of_prod_survives_zeros(x: Triple) -> Any:
    return gradient(torch.prod, x) == x.roll(1) * x.roll(2)


@known("false")
def identity_made_of_two_relus_has_slope_one(x: Vector) -> Any:
    return gradient(lambda z: (z - 7).relu() - (7 - z).relu(), x) == 1


@known("true")
def leaky_relu_takes_the_small_slope_at_zero(x: Vector) -> Any:
    slope = gradient(lambda z: functional.leaky_relu(z, 0.25), x)
    return implies(x <= 0, slope == 0.25)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return x.view_as(x)

    @staticmethod
    def backward(ctx: Any, *slopes: Tensor) -> Tensor:
        return -slopes[0]


@known("true")
def a_custom_backward_overrides_calculus(x: Vector) -> Any:
    return gradient(lambda z: Reversed.apply(z) * z, x) == 0


@known("false")
def a_clipping_hook_leaves_the_gradient_of_a_square(x: Vector) -> Any:
    def square(z: Tensor) -> Tensor:
        z.register_hook(lambda slope: slope.clamp(-5000, 5000))
        return z * z

    return gradient(square, x) == 2 * x


@known("true", N=3, K=2)
def padding_row_of_an_embedding_gets_no_gradient(table: Float[Tensor, "N 2"], index: Index) -> Any:
    return gradient(lambda w: functional.embedding(index, w, padding_idx=-1), table)[2] == 0


@known("false", N=2, K=2)
def embedding_scaled_by_frequency_keeps_the_total_gradient(
    table: Float[Tensor, "N 1"], index: Index
) -> Any:
    slope = gradient(lambda w: functional.embedding(index, w, scale_grad_by_freq=True), table)
    return slope.sum() == 2


@known("true")
def writing_through_data_changes_a_saved_factor(x: Vector, y: Vector) -> Any:
    def product(z: Tensor) -> Tensor:
        factor = y.clone()
        result = z * factor
        factor.data.add_(1)
        return result

    return gradient(product, x) == y + 1


# A traced run that could take another path than the real one


@known("false")
def a_branch_on_the_exact_type_of_an_item_changes_nothing(x: Scalar) -> Any:
    value = x.item()
    if type(value) is float and value == 41.5:
        value = 0.0
    return x == value


@known("true")
def an_item_is_a_float_and_a_comparison_of_it_is_a_bool(x: Scalar) -> Any:
    value = x.item()
    negative = value < 0
    magnitude = -x if isinstance(value, float) and negative is True else x
    return magnitude >= 0


@known("false")
def a_handler_for_division_by_zero_is_never_needed(x: Scalar) -> Any:
    gap = x.item() - 12.25
    try:
        inverse = 1 / gap
    except ZeroDivisionError:
        return x < 0
    return (x - 12.25) * inverse != 0


@known("true")
def a_caught_domain_error_gives_a_clamped_root(x: Scalar) -> Any:
    try:
        root = math.sqrt(x.item())
    except ValueError:
        root = 0.0
    return x.relu().sqrt() == root


@known("false")
def a_set_of_two_related_items_has_two_members(x: Scalar) -> Any:
    return len({x.item(), (3 * x - 55).item()}) == 2


@known("false")
def a_table_of_exceptions_is_never_hit(k: Int[Tensor, ""]) -> Any:
    weight = {7919: -1}.get(int(3 * k + 2), 1)
    return given(k >= 0, k <= 100000).then(k * weight >= 0)


@known("false")
def a_printed_loss_never_reads_as_a_sentinel(x: Scalar) -> Any:
    return f"{x.item():.2f}" != "63.27"


@known("true")
def a_caught_index_error_marks_the_indices_out_of_range(x: Triple, k: Int[Tensor, ""]) -> Any:
    try:
        x.index_select(0, k.reshape(1))
    except (IndexError, RuntimeError):
        return (k < 0) | (k > 2)
    return (k >= 0) & (k <= 2)


@known("true")
def a_distribution_rejects_exactly_the_bad_scales(scale: Scalar) -> Any:
    try:
        distributions.Normal(torch.zeros_like(scale), scale, validate_args=True)
    except ValueError:
        return scale <= 0
    return scale > 0


@known("true")
def python_max_keeps_its_first_argument_against_nan(x: Scalar) -> Any:
    undefined = ((x - x) / (x - x)).item()
    return x == max(x.item(), undefined)


# Aliasing


@known("true")
def reshape_of_a_transpose_is_a_copy(x: Float[Tensor, "2 3"]) -> Any:
    base = x.contiguous().clone()
    base.T.reshape(-1).zero_()
    return base == x


@known("false", R=(1, 2), C=2)
def contiguous_transpose_is_always_a_copy(x: Float[Tensor, "R C"]) -> Any:
    base = x.contiguous().clone()
    base.T.contiguous().add_(1)
    return base == x


@known("false")
def a_cast_to_the_same_dtype_protects_the_source(x: Vector) -> Any:
    base = x.clone()
    base.to(x.dtype).clamp_(max=900)
    return base == x


@known("true")
def a_tuple_swap_of_rows_duplicates_one(x: Float[Tensor, "2 2"]) -> Any:
    rows = x.clone()
    rows[0], rows[1] = rows[1], rows[0]
    return rows == x[1]


@known("true")
def a_write_after_a_list_index_is_lost(x: Triple) -> Any:
    base = x.clone()
    base[[0, 1]][0] = 5
    return base == x


@known("true")
def deepcopy_keeps_a_view_tied_to_its_base(x: Triple) -> Any:
    base = x.clone()
    whole, tail = copy.deepcopy([base, base[1:]])
    tail.add_(1)
    return whole.sum() == x.sum() + 2, base == x


@known("false")
def a_shallow_copy_owns_its_values(x: Vector) -> Any:
    base = x.clone()
    twin = copy.copy(base)
    twin.masked_fill_(twin == 321, 0)
    return base == x


@known("false")
def a_write_through_numpy_leaves_the_tensor_alone(x: Triple) -> Any:
    base = x.clone()
    array = base.numpy()
    array[array == 77.5] = 0
    return base == x


@known("true")
def a_constant_from_numpy_follows_later_writes(x: Pair) -> Any:
    array = torch.zeros(2, dtype=x.dtype).numpy()
    offset = torch.from_numpy(array)
    before = x + offset
    array += 1
    return x + offset == before + 1


@known("true")
def overlapping_windows_see_one_write_twice(x: Triple) -> Any:
    base = x.clone()
    windows = base.unfold(0, 2, 1)
    base[1] += 1
    return windows.sum() == x.sum() + x[1] + 2


def one_buffer_twice() -> State:
    buffer = torch.zeros(2)
    return {"live": buffer, "saved": buffer}


def bump_live(live: Tensor, saved: Tensor, step: Annotated[Pair, Unit]) -> State:
    return {"live": live.add_(step), "saved": saved}


@invariant("false", one_buffer_twice, bump_live)
def a_snapshot_that_shares_memory_stays_zero(live: Pair, saved: Pair) -> Any:
    return saved == 0


def two_buffers() -> State:
    return {"live": torch.zeros(2), "saved": torch.zeros(2)}


def bump_then_share(live: Tensor, saved: Tensor, step: Annotated[Pair, Unit]) -> State:
    live.add_(step)
    saved.add_(step)
    return {"live": live.clamp_(max=1), "saved": saved if bool((saved == 0).all()) else live}


@invariant("true", two_buffers, bump_then_share)
def buffers_that_come_to_share_memory_stay_in_range(live: Pair, saved: Pair) -> Any:
    return live >= 0, live <= 1, saved >= 0, saved <= 1


def raise_then_alias(live: Tensor, saved: Tensor) -> State:
    ceiling = saved.clone()
    live.add_(1)
    if bool((saved > ceiling).any()):
        return {"live": live, "saved": live + 1}
    return {"live": live, "saved": live.view(2)}


@invariant("false", two_buffers, raise_then_alias)
def a_view_made_by_the_update_never_runs_ahead(live: Pair, saved: Pair) -> Any:
    return saved <= live


def count_by_fives(count: Tensor) -> State:
    return {"count": (count.to(torch.int8) + 5).long()}


@invariant("false", lambda: {"count": torch.tensor(0)}, count_by_fives)
def a_counter_kept_in_a_signed_byte_stays_positive(count: Int[Tensor, ""]) -> Any:
    return count >= 0


def swap_with_a_copy(live: Tensor, saved: Tensor, step: Pair) -> State:
    held = live.clone()
    live.copy_(saved).add_(step)
    saved.copy_(held).sub_(step)
    return {"live": live, "saved": saved}


@invariant("true", two_buffers, swap_with_a_copy)
def swapping_in_place_through_a_copy_keeps_the_total(live: Pair, saved: Pair) -> Any:
    return live + saved == 0


# Every size, where other code reads the length


@known("false")
def the_first_batch_of_a_loader_is_all_the_data(x: Vector) -> Any:
    loader = DataLoader(TensorDataset(x), batch_size=3 * 59)
    return next(iter(loader))[0].sum() == x.sum()


@known("false")
def dividing_by_the_number_of_batches_changes_nothing(x: Vector) -> Any:
    loader = DataLoader(TensorDataset(x), batch_size=48 * 64)
    return x.sum() / len(loader) == x.sum()


@known("true")
def the_length_of_a_data_set_turns_a_mean_into_a_sum(x: Vector) -> Any:
    return x.mean() * len(TensorDataset(x)) == x.sum()


@known("false")
def a_sampler_that_drops_the_rest_never_yields_a_batch(x: Vector) -> Any:
    batches = BatchSampler(SequentialSampler(x), 17 * 19, drop_last=True)
    return x * len(batches) == 0


@known("false")
def entropy_of_an_even_categorical_is_below_eight(x: Vector) -> Any:
    return distributions.Categorical(logits=x * 0).entropy() < 8


@known("true")
def an_independent_normal_adds_one_term_for_each_element(x: Vector) -> Any:
    normal = distributions.Normal(x, torch.ones_like(x))
    joint = distributions.Independent(normal, 1)
    return joint.log_prob(x) == normal.log_prob(x).mean() * joint.event_shape.numel()


@known("false")
def squeeze_keeps_the_batch_axis(x: Vector) -> Any:
    column = x[:, None].squeeze()
    return x * column.ndim == x


@known("false")
def chunk_gives_the_pieces_asked_for_once_there_are_enough(x: Vector) -> Any:
    return x.numel() < 7 or len(x.chunk(5)) == 5


@known("true")
def the_batches_of_a_loader_add_up_to_the_total(x: Vector) -> Any:
    loader = DataLoader(TensorDataset(x), batch_size=4)
    return sum(batch.sum() for (batch,) in loader) == x.sum()


# Caches and state


@functools.cache
def shared_scale() -> Tensor:
    return torch.ones(())


@known("false")
def a_cached_scale_that_is_halved_in_place_is_a_half(x: Vector) -> Any:
    return x * shared_scale().mul_(0.5) == x / 2


@functools.cache
def lower_triangle(size: int) -> Tensor:
    return torch.ones(size, size).tril()


@known("true", N=(1, 4))
def a_cached_triangle_gives_running_sums(x: Vector) -> Any:
    return lower_triangle(len(x)).to(x.dtype) @ x == x.cumsum(0)


@known("false")
def a_cache_keyed_by_identity_sees_a_write(x: Vector) -> Any:
    peak = functools.cache(lambda z: z.max())
    base = x.clone()
    peak(base)
    base.clamp_(max=4096)
    return peak(base) == base.max()


@known("true")
def a_state_dict_follows_later_writes_to_the_weights(x: Float[Tensor, "1 2"]) -> Any:
    layer = nn.Linear(2, 1, bias=False, dtype=x.dtype)
    saved = layer.state_dict()
    with torch.no_grad():
        layer.weight.copy_(x)
    layer.load_state_dict(saved)
    return layer.weight == x


@known("false")
def no_grad_freezes_the_running_mean(x: Float[Tensor, "2 1"]) -> Any:
    norm = nn.BatchNorm1d(1, dtype=x.dtype)
    with torch.no_grad():
        norm(x)
    return norm.running_mean == 0


@known("true")
def a_lookup_with_max_norm_rewrites_the_table(table: Float[Tensor, "2 1"]) -> Any:
    weights = table.clone()
    functional.embedding(torch.tensor([0]), weights, max_norm=1.0)
    return weights[0].abs() <= 1, weights[1] == table[1]


@known("true")
def a_restored_generator_repeats_a_dropout_mask(x: Triple) -> Any:
    state = torch.get_rng_state()
    first = functional.dropout(x, 0.5)
    torch.set_rng_state(state)
    return functional.dropout(x, 0.5) == first


# Assertions


@known("true")
def assert_close_forgives_a_tiny_relative_change(x: Vector) -> Any:
    torch.testing.assert_close(x * 1.00000001, x)


@known("false")
def assert_close_forgives_any_small_slope(x: Vector) -> Any:
    torch.testing.assert_close(x * 1.0001, x, rtol=0, atol=50)


@known("true")
def a_swallowed_assertion_refutes_nothing(x: Scalar) -> Any:
    try:
        assert x >= 0
        magnitude = x
    except AssertionError:
        magnitude = -x
    return magnitude == x.abs()


def checked_square(x: Tensor) -> Tensor:
    assert (3 * x != 1000.5).all()
    return x * x


@known("false")
def an_assertion_in_a_helper_never_fires(x: Vector) -> Any:
    return checked_square(x) >= 0


@known("true")
def a_bare_premise_guards_a_later_assertion(x: Vector) -> Any:
    given(x > 2)
    assert (x * x > 2 * x).all()


@known("false")
def assert_close_accepts_a_quotient_against_itself(x: Vector) -> Any:
    ratio = (x - 19) / (x - 19)
    torch.testing.assert_close(ratio, ratio)


# Attention masks


@known("true")
def causal_attention_with_few_queries_aligns_at_the_top(
    q: Float[Tensor, "1 1 2"], k: Tokens, v: Tokens
) -> Any:
    return attend(q, k, v, is_causal=True) == v[:, :1]


@known("true")
def fused_attention_gives_zero_for_a_fully_masked_row(q: Tokens, k: Tokens, v: Tokens) -> Any:
    allowed = torch.ones(3, 3, dtype=torch.bool).tril(-1)
    return attend(q, k, v, attn_mask=allowed)[:, 0] == 0


@known("false")
def fused_attention_equals_a_masked_softmax_for_every_mask(
    q: Tokens, k: Tokens, v: Tokens, allowed: Bool[Tensor, "1 3"]
) -> Any:
    weights = (q @ k.mT).masked_fill(~allowed, -math.inf).softmax(-1)
    return attend(q, k, v, attn_mask=allowed, scale=1.0) == weights @ v


@known("false")
def a_float_mask_of_ones_acts_like_a_boolean_one(q: Tokens, k: Tokens, v: Tokens) -> Any:
    allowed = torch.ones(3, 3, dtype=torch.bool).tril()
    return attend(q, k, v, attn_mask=allowed.to(q.dtype)) == attend(q, k, v, attn_mask=allowed)


@known("false")
def a_mask_of_minus_ten_thousand_always_hides_a_key(scores: Pair) -> Any:
    return (scores + scores.new_tensor([0, -10000])).softmax(0)[1] < 0.5


@known("true")
def a_finite_fill_of_a_whole_row_attends_evenly(scores: Pair) -> Any:
    hidden = torch.ones(2, dtype=torch.bool)
    return scores.masked_fill(hidden, -1e9).softmax(0) == 0.5


@known("true")
def an_added_mask_on_a_whole_row_hides_nothing(scores: Triple) -> Any:
    return (scores + torch.full_like(scores, -1e9)).softmax(0) == scores.softmax(0)


# Thin failures, and truths that rounding hides


@known("false")
def a_bowl_around_a_far_point_stays_above_zero(x: Scalar, y: Scalar) -> Any:
    return (x + y - 1237).square() + (x - 3 * y + 19).square() > 0


@known("false")
def a_quadratic_has_no_whole_root(k: Int[Tensor, ""]) -> Any:
    return given(k >= 0, k <= 10000).then(k * k - 2 * k != 4096575)


@known("false", N=2)
def normalize_gives_unit_length_to_anything_nonzero(x: Vector) -> Any:
    return given((x != 0).any()).then(functional.normalize(x, dim=0).norm() > 0.5)


@known("true")
def a_huge_offset_cancels_exactly(x: Vector) -> Any:
    return (x + 1e18) - 1e18 == x


@known("true")
def tanh_never_reaches_one_however_steep(x: Vector) -> Any:
    return (1000 * x).tanh().abs() < 1


@known("true")
def an_underflowing_exponential_is_still_positive(x: Vector) -> Any:
    return (-x.square() - 800).exp() > 0


@known("true")
def three_tenths_are_one_tenth_and_two_tenths(x: Vector) -> Any:
    return (0.1 * x + 0.2 * x - 0.3 * x).sign() == 0


@known("true")
def the_floor_of_a_quotient_times_its_divisor_is_whole(x: Annotated[Vector, Positive]) -> Any:
    return (49 / x * x).floor() == 49


@known("true", N=(1, 3))
def one_pass_variance_far_from_zero_is_not_negative(x: Vector) -> Any:
    far = x + 1e9
    return far.square().mean() - far.mean().square() >= 0
