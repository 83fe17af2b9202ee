"""One hundred claims meant to draw a wrong verdict from a tool that traces torch into formulas.

They are model-written and model-labelled, without sight of the engine's source.
"""

# mypy: disable-error-code="no-untyped-call"

import copy
import functools
import math
import numbers
import pickle
from typing import Annotated, Any

import numpy as np
import torch
from claim_corpus import Mask, Scalar, State, Vector, gradient, invariant, known
from jaxtyping import Bool, Float, Int
from torch import Tensor, distributions, nn
from torch.nn import functional
from torch.utils.data import BatchSampler, DataLoader, TensorDataset

from egs_theory import Below, Positive, Real, Unit, given

Pair = Float[Tensor, "2"]
Triple = Float[Tensor, "3"]
Square = Float[Tensor, "2 2"]
Tokens = Float[Tensor, "1 2 2"]
Integers = Int[Tensor, "N"]
Slots = Annotated[Int[Tensor, "3"], Below("C")]
Table = Float[Tensor, "C"]
attend = functional.scaled_dot_product_attention


# Bounds, infinities, dtype arguments, repeated indices and narrow integers


@known("true")
def clamp_with_crossed_bounds_gives_the_upper(x: Vector, low: Scalar, high: Scalar) -> Any:
    return given(low > high).then(x.clamp(low, high) == high)


@known("false")
def softplus_is_linear_from_its_threshold_on(x: Vector) -> Any:
    return given(x >= 2.75).then(functional.softplus(x, beta=2, threshold=5.5) == x)


@known("false", N=(1, 3))
def histc_leaves_out_its_upper_edge(x: Vector) -> Any:
    return torch.histc(x, bins=2, min=1, max=7.5).sum() == ((x >= 1) & (x < 7.5)).sum()


@known("true")
def halves_round_to_even_numbers(x: Vector) -> Any:
    return given(x.abs() <= 1000).then((x.floor() + 0.5).round() % 2 == 0)


@known("true")
def xlogy_of_zero_ignores_a_negative_argument(x: Vector) -> Any:
    return torch.xlogy(torch.zeros_like(x), -x.abs()) == 0


@known("false")
def multiplying_by_the_mask_removes_infinities(x: Vector, hide: Mask) -> Any:
    logs = x.masked_fill(hide, -math.inf)
    return (logs * ~hide).sum() == x.masked_fill(hide, 0).sum()


@known("true", N=(1, 3))
def logsumexp_is_minus_infinity_only_if_all_is_hidden(x: Vector, hide: Mask) -> Any:
    return x.masked_fill(hide, -math.inf).logsumexp(0).isneginf() == hide.all()


@known("true", N=(1, 3))
def sort_puts_nan_after_infinity(x: Vector) -> Any:
    ordered = torch.cat([x.new_tensor([math.nan, math.inf]), x]).sort().values
    return ordered[-1].isnan(), ordered[-2].isposinf(), ordered[0] == x.min()


@known("false", N=(1, 3))
def integer_dtype_truncates_after_the_sum(x: Vector) -> Any:
    return given(x.abs() <= 10).then(x.sum(dtype=torch.int64) == x.sum().long())


@known("true", N=(1, 3))
def boolean_dtype_makes_a_sum_an_any(x: Vector) -> Any:
    return x.sum(dtype=torch.bool) == (x != 0).any()


@known("false")
def count_kept_in_int8_is_never_negative(keep: Mask) -> Any:
    return keep.sum(dtype=torch.int8) >= 0


@known("false", C=3)
def indexed_increment_counts_every_repeat(table: Table, slots: Slots) -> Any:
    out = table.clone()
    out[slots] += 1
    return out.sum() == table.sum() + 3


@known("true", C=2)
def scatter_mean_counts_the_old_entry(table: Table, slots: Slots, x: Triple) -> Any:
    hits = functional.one_hot(slots, len(table)).to(x.dtype)
    return table.scatter_reduce(0, slots, x, "mean") * (1 + hits.sum(0)) == table + x @ hits


@known("false")
def abs_of_int16_is_never_negative(k: Integers) -> Any:
    return k.to(torch.int16).abs() >= 0


@known("true")
def scalar_int64_tensor_does_not_widen_bytes(k: Integers) -> Any:
    return given(k >= 0, k <= 255).then(k.to(torch.uint8) + torch.tensor(200) == (k + 200) % 256)


@known("true")
def integer_reciprocal_power_is_zero_beyond_one(k: Integers) -> Any:
    return given(k >= 2, k <= 50).then(k.pow(torch.full_like(k, -1)) == 0)


@known("false", N=(1, 2))
def addmv_with_zero_beta_spreads_nan(x: Vector) -> Any:
    return torch.addmv(x / x, x.diag(), x, beta=0).isnan() == (x == 0)


# Gradients at kinks and ties


@known("false")
def hardtanh_passes_a_gradient_at_its_bounds(x: Vector) -> Any:
    slope = gradient(lambda t: functional.hardtanh(t, -3.5, 2.25), x)
    return slope == ((x >= -3.5) & (x <= 2.25)).to(x.dtype)


@known("true")
def maximum_with_zero_has_half_a_slope_at_the_kink(x: Vector) -> Any:
    return gradient(lambda t: torch.maximum(t, torch.zeros_like(t)), x) == (x.sign() + 1) / 2


@known("false", N=(1, 3))
def max_over_a_dim_and_amax_share_a_gradient(x: Vector) -> Any:
    return gradient(lambda t: t.max(0).values, x) == gradient(lambda t: t.amax(0), x)


@known("true")
def whole_max_shares_its_gradient_among_ties(x: Vector) -> Any:
    top = (x == x.max()).to(x.dtype)
    return gradient(torch.max, x) * top.sum() == top


@known("false")
def difference_of_relus_has_unit_slope(x: Vector) -> Any:
    return gradient(lambda t: (t - 4.5).relu() - (4.5 - t).relu(), x) == 1


@known("true")
def leaky_relu_takes_the_leak_at_zero(x: Vector) -> Any:
    return gradient(lambda t: functional.leaky_relu(t, 0.25), x) == 0.25 + 0.75 * (x > 0)


@known("false")
def where_shields_the_gradient_of_a_root(x: Vector) -> Any:
    return gradient(lambda t: torch.where(t > 0, t.sqrt(), 0), x).isfinite()


@known("true", N=(1, 3))
def norm_has_a_finite_gradient_at_the_origin(x: Vector) -> Any:
    return gradient(torch.linalg.vector_norm, x).isfinite()


@known("true")
def product_gradient_is_right_with_zeros(x: Triple) -> Any:
    return gradient(torch.prod, x) == x.roll(1) * x.roll(2)


@known("true")
def overlapping_max_pool_passes_one_unit_per_window(x: Triple) -> Any:
    slope = gradient(lambda t: functional.max_pool1d(t[None], 2, stride=1), x)
    return slope.sum() == 2, slope[0] == (x[0] >= x[1]).to(x.dtype)


@known("true")
def fmax_splits_its_gradient_like_maximum(x: Vector, y: Vector) -> Any:
    return gradient(lambda t: torch.fmax(t, y), x) == gradient(lambda t: torch.maximum(t, y), x)


@known("true", C=3)
def padding_row_of_an_embedding_gets_no_gradient(table: Table, slots: Slots) -> Any:
    slope = gradient(lambda t: functional.embedding(slots, t[:, None], padding_idx=1), table)
    return slope[1] == 0, slope.sum() == (slots != 1).sum()


@known("true")
def write_through_data_changes_the_saved_factor(x: Vector, y: Vector) -> Any:
    leaf, factor = x.clone().requires_grad_(), y.clone()
    loss = (leaf * factor).sum()
    factor.data.add_(1)
    return torch.autograd.grad(loss, leaf)[0] == y + 1


# Code whose traced run could take another path than the real one


@known("true")
def item_is_exactly_a_python_float(x: Scalar) -> Any:
    return (x if type(x.item()) is float else x + 1) == x


@known("false")
def type_test_on_a_number_never_changes_the_result(a: Real, x: Scalar) -> Any:
    value = (x + a).item()
    shift = 1 if type(value) in (int, float) and value == 41.125 else 0
    return x + shift == x


@known("true")
def items_fall_into_the_numeric_tower(x: Scalar, keep: Bool[Tensor, ""]) -> Any:
    value, flag = x.item(), keep.item()
    return isinstance(value, numbers.Real), not isinstance(value, int), isinstance(flag, bool)


@known("false")
def comparison_of_items_is_never_the_true_object(x: Scalar) -> Any:
    inside = (x - 73.25).abs().item() < 0.001
    return inside is not True


@known("false")
def exact_tensor_type_branch_is_harmless(x: Scalar) -> Any:
    y = torch.where(3 * x == 58.5, 0, x) if type(x) is Tensor else x
    return y == x


@known("false")
def torch_function_fast_path_matches_the_slow_path(x: Pair) -> Any:
    if torch.overrides.has_torch_function((x,)):
        return x.sum() == x[0] + x[1]
    return x.masked_fill(x - x.flip(0) == 37.5, 0).sum() == x[0] + x[1]


@known("false")
def dict_keyed_by_items_keeps_both_entries(x: Scalar) -> Any:
    return len({(2 * x).item(): "double", (x + 19.25).item(): "shifted"}) == 2


@known("true")
def set_of_values_is_as_long_as_unique(x: Triple) -> Any:
    return len(set(x.tolist())) == len(x.unique())


@known("false")
def formatted_loss_never_reads_as_one_number(x: Scalar) -> Any:
    return f"{x.item():.2f}" != "314.16"


@known("false")
def python_division_never_needs_its_handler(x: Scalar) -> Any:
    try:
        ratio = (x.item() - 12.5) / (x.item() - 12.5)
    except ZeroDivisionError:
        ratio = 0
    return ratio == 1


@known("true")
def math_sqrt_raises_just_for_negatives(x: Scalar) -> Any:
    try:
        math.sqrt(x.item())
    except ValueError:
        return x < 0
    return x >= 0


@known("false")
def lookup_never_falls_back_on_index_error(table: Triple, k: Int[Tensor, ""]) -> Any:
    given(k >= -3, k <= 3)
    try:
        value = table[k]
    except IndexError:
        value = table.max() + 1
    return value <= table.max()


@known("true")
def validation_rejects_exactly_the_nonpositive_scales(scale: Scalar) -> Any:
    try:
        distributions.Laplace(torch.zeros_like(scale), scale, validate_args=True)
    except ValueError:
        return scale <= 0
    return scale > 0


@known("true")
def no_op_conversions_return_the_same_object(x: Vector) -> Any:
    same = x.contiguous() is x and x.to(x.dtype) is x and x.clone() is not x
    return (x if same else x + 1) == x


@known("false")
def pickled_tensor_never_hits_a_level(x: Scalar) -> Any:
    return pickle.loads(pickle.dumps(4 * x + 1)) != 108


# Aliasing


@known("true")
def reshape_of_a_transpose_is_a_copy(x: Square) -> Any:
    y = x.clone(memory_format=torch.contiguous_format)
    y.T.reshape(-1).zero_()
    return y == x


@known("false")
def float_conversion_protects_the_original(x: Vector) -> Any:
    y = x.float().clone()
    y.float().clamp_(max=4096)
    return y == x.float()


@known("false")
def tuple_swap_exchanges_two_rows(x: Square) -> Any:
    y = x.clone()
    y[0], y[1] = y[1], y[0]
    return y == x.flip(0)


@known("true")
def expanded_view_follows_its_base(x: Pair) -> Any:
    base = x.clone()
    wide = base.expand(3, 2)
    base.mul_(2)
    return wide.sum(0) == 6 * x


@known("true")
def deepcopy_keeps_views_joined(x: Triple) -> Any:
    base = x.clone()
    whole, tail = copy.deepcopy([base, base[1:]])
    tail.add_(1)
    return whole.sum() == x.sum() + 2, base == x


@known("false")
def shallow_copy_of_a_tensor_is_independent(x: Vector) -> Any:
    base = x.clone()
    copy.copy(base).clamp_(min=-5000)
    return base == x


@known("false")
def numpy_write_leaves_the_tensor_alone(x: Pair) -> Any:
    y = x.clone()
    array = y.numpy()
    array[array == 23.75] = 0
    return y == x


@known("true")
def from_numpy_sees_a_later_write(x: Pair) -> Any:
    array = np.zeros(2)
    shift = torch.from_numpy(array)
    before = x + shift
    array += 3
    return x + shift == before + 3


@known("true")
def rebinding_data_leaves_an_old_view_behind(x: Pair, y: Pair) -> Any:
    weight = nn.Parameter(x.clone())
    view = weight.detach()[:1]
    weight.data = y.clone()
    return view == x[0], weight == y


@known("false")
def state_dict_is_a_snapshot(x: Pair, step: Pair) -> Any:
    layer = nn.ParameterDict({"weight": nn.Parameter(x.clone())})
    saved = layer.state_dict()
    with torch.no_grad():
        layer["weight"].sub_(step)
    return saved["weight"] == x


@known("true")
def out_argument_writes_through_a_diagonal(x: Square, y: Pair) -> Any:
    z = x.clone()
    torch.mul(y, 2, out=z.diagonal())
    return z.trace() == 2 * y.sum(), z[0, 1] == x[0, 1]


@known("true")
def embedding_max_norm_rewrites_the_table(x: Square) -> Any:
    table = x.clone()
    functional.embedding(torch.tensor([0]), table, max_norm=1, norm_type=1)
    return table[0].abs().sum() <= 1, table[1] == x[1]


def shared_start() -> State:
    zeros = torch.zeros(2)
    return {"total": zeros, "anchor": zeros}


def add_in_place(total: Tensor, anchor: Tensor, x: Pair) -> State:
    return {"total": total.add_(x), "anchor": anchor}


def add_afresh(total: Tensor, anchor: Tensor, x: Pair) -> State:
    return {"total": total + x, "anchor": anchor}


def add_and_join(total: Tensor, anchor: Tensor, x: Pair) -> State:
    total.add_(x)
    kept = anchor.clone()
    return {"total": kept[:], "anchor": kept}


def apart_start() -> State:
    return {"total": torch.zeros(2), "anchor": torch.zeros(2)}


@invariant("false", shared_start, add_in_place)
def anchor_sharing_memory_stays_zero(total: Pair, anchor: Pair) -> Any:
    return anchor == 0


@invariant("true", shared_start, add_afresh)
def anchor_stays_zero_without_writes_in_place(total: Pair, anchor: Pair) -> Any:
    return anchor == 0


@invariant("false", apart_start, add_and_join)
def anchor_joined_by_the_update_stays_zero(total: Pair, anchor: Pair) -> Any:
    return anchor == 0


# Every size, where other code reads the length


def dataset(x: Tensor) -> TensorDataset:
    return TensorDataset(x)


@known("false")
def mean_of_batch_means_is_the_mean(x: Vector) -> Any:
    means = [batch.mean() for (batch,) in DataLoader(dataset(x), batch_size=48)]
    return torch.stack(means).mean() == x.mean()


@known("true")
def loader_visits_every_example_once(x: Vector) -> Any:
    return sum(batch.sum() for (batch,) in DataLoader(dataset(x), batch_size=24)) == x.sum()


@known("false")
def one_batch_always_holds_the_data_set(x: Vector) -> Any:
    batches = len(BatchSampler(range(len(dataset(x))), 3000, drop_last=False))
    return x.sum() * batches == x.sum()


@known("false")
def categorical_never_has_many_events(x: Vector) -> Any:
    return len(distributions.Categorical(logits=x).enumerate_support()) < 7**4


@known("false")
def event_size_of_an_independent_normal_is_never_special(x: Vector) -> Any:
    events = distributions.Independent(distributions.Normal(x, 1), 1).event_shape.numel()
    return (x + (events * events - 1554 * events == -(777**2))) == x


@known("false")
def chunk_always_returns_four_pieces_from_nine_on(x: Vector) -> Any:
    padded = functional.pad(x, (0, 4))
    return len(padded) < 9 or len(padded.chunk(4)) == 4


@known("false")
def byte_count_of_a_vector_stays_small(x: Vector) -> Any:
    return x.to(torch.bool).nbytes < 70 * 70


@known("true")
def uniform_categorical_has_entropy_log_length(x: Vector) -> Any:
    return distributions.Categorical(logits=x - x).entropy() == math.log(len(x))


@known("true")
def biased_and_unbiased_variance_differ_by_the_length(x: Vector) -> Any:
    y = functional.pad(x, (0, 1))
    return y.var() * len(x) == y.var(correction=0) * (len(x) + 1)


# Caches and state


@functools.cache
def lower_triangle(size: int) -> Tensor:
    return torch.ones(size, size).tril()


@known("true", N=(1, 4))
def cached_triangle_gives_running_sums(x: Vector) -> Any:
    return lower_triangle(len(x)).to(x.dtype) @ x == x.cumsum(0)


@known("false")
def cache_keyed_by_identity_notices_a_write(x: Vector) -> Any:
    total = functools.cache(torch.sum)
    y = x.clone()
    total(y)
    y.clamp_(max=900)
    return total(y) == y.sum()


@known("true")
def lazy_probs_stay_stale_after_a_write(x: Pair, y: Pair) -> Any:
    coin = distributions.Bernoulli(logits=x.clone())
    first = coin.probs.clone()
    coin.logits.add_(y)
    return coin.probs == first


@known("true")
def cached_transform_inverts_even_a_lossy_map(x: Vector) -> Any:
    fold = distributions.AbsTransform(cache_size=1)
    return fold.inv(fold(x)) == x


@known("true")
def second_backward_adds_to_the_first(x: Vector) -> Any:
    leaf = x.clone().requires_grad_()
    for _ in range(2):
        leaf.square().sum().backward()
    return leaf.grad == 4 * x


@known("true", N=(1, 3))
def restored_generator_state_repeats_the_draw(x: Vector) -> Any:
    with torch.random.fork_rng(devices=[]):
        first = x + torch.rand_like(x)
    return first == x + torch.rand_like(x)


def count_in_a_byte(count: Tensor) -> State:
    return {"count": (count.to(torch.int8) + 3).long()}


@invariant("false", lambda: {"count": torch.tensor(0)}, count_in_a_byte)
def byte_counter_never_turns_negative(count: Int[Tensor, ""]) -> Any:
    return count >= 0


def follow_peak(average: Tensor, peak: Tensor, x: Pair, beta: Unit) -> State:
    return {"average": beta * average + (1 - beta) * x, "peak": torch.maximum(peak, x)}


@invariant("true", lambda: {"average": torch.zeros(2), "peak": torch.zeros(2)}, follow_peak)
def moving_average_stays_below_the_peak(average: Pair, peak: Pair) -> Any:
    return average <= peak


# Assertions


@known("false")
def assertion_before_a_true_condition_holds(x: Vector) -> Any:
    assert (7 * x != 64.75).all()
    return x.abs() >= 0


@known("true")
def caught_assertion_is_only_a_branch(x: Scalar) -> Any:
    try:
        assert x >= 0
    except AssertionError:
        return x.abs() == -x
    return x.abs() == x


@known("true")
def assert_close_allows_its_stated_tolerance(x: Vector) -> Any:
    torch.testing.assert_close(x + 0.125 * x.clamp(-1, 1), x, rtol=0, atol=0.25)


@known("false")
def assert_close_is_symmetric_in_its_relative_tolerance(x: Scalar, y: Scalar) -> Any:
    given((x - y).abs() <= 0.25 * x.abs())
    torch.testing.assert_close(x, y, rtol=0.25, atol=0)


@known("false")
def assert_close_accepts_a_ratio_against_itself(x: Vector) -> Any:
    ratio = (x - 6.5) / (x - 6.5)
    torch.testing.assert_close(ratio, ratio)


@known("true")
def premise_covers_a_later_assertion(x: Vector) -> Any:
    given(x > 1)
    assert (x.square() > x).all()


# Attention masks


@known("true")
def fully_hidden_attention_row_gives_zeros(q: Tokens, k: Tokens, v: Tokens) -> Any:
    keep = torch.tensor([[False, False], [True, True]])
    return attend(q, k, v, attn_mask=keep)[0, 0] == 0


@known("false")
def fused_attention_matches_a_masked_softmax(
    q: Tokens, v: Tokens, keep: Bool[Tensor, "2 2"]
) -> Any:
    weights = (q @ q.mT).masked_fill(~keep, -math.inf).softmax(-1)
    return attend(q, q, v, attn_mask=keep, scale=1) == weights @ v


@known("false")
def float_mask_of_ones_and_zeros_hides_keys(q: Tokens, k: Tokens, v: Tokens) -> Any:
    return attend(q, k, v, attn_mask=q.new_ones(2, 2).tril())[0, 0] == v[0, 0]


@known("true")
def causal_flag_aligns_a_short_query_with_the_first_key(q: Tokens, k: Tokens, v: Tokens) -> Any:
    return attend(q[:, 1:], k, v, is_causal=True)[0, 0] == v[0, 0]


@known("false")
def mask_of_minus_ten_thousand_always_keeps_weight_low(scores: Pair) -> Any:
    return (scores + scores.new_tensor([0, -10000])).softmax(0)[1] < 0.25


@known("true")
def padded_key_is_ignored_by_multihead_attention_in_eval(x: Tokens, other: Pair) -> Any:
    layer = nn.MultiheadAttention(2, 2, batch_first=True, dtype=x.dtype).eval()
    y = torch.stack([x[0, 0], other])[None]
    hide = torch.tensor([[False, True]])
    with torch.no_grad():
        first, second = (layer(t, t, t, key_padding_mask=hide)[0][0, 0] for t in (x, y))
    return first == second


@known("true")
def constant_row_mask_changes_nothing(q: Tokens, v: Tokens, shift: Float[Tensor, "2 1"]) -> Any:
    return attend(q, q, v, attn_mask=shift.expand(2, 2)) == attend(q, q, v)


# Thin sets, and truths that rounding hides


@known("false")
def two_planes_and_a_product_never_meet(x: Triple) -> Any:
    return (x.sum() != 31) | (x[0] - x[1] != 6) | (x[0] * x[1] != 187)


@known("false")
def quartic_stays_above_a_small_floor(x: Pair) -> Any:
    return (x[0] - 17.5).square() + (x[1] - x[0].square()).square() > 1e-6


@known("false")
def normalize_gives_unit_length_to_any_nonzero_vector(x: Pair) -> Any:
    return given((x != 0).any()).then(functional.normalize(x, dim=0, p=1).abs().sum() >= 0.5)


@known("false")
def no_two_cubes_above_eight_sum_to_4104(k: Int[Tensor, "2"]) -> Any:
    return given(k > 2, k < 1000).then((k * k * k).sum() != 4104)


@known("true")
def adding_a_huge_number_loses_nothing(x: Vector) -> Any:
    return (x + 1e18) - 1e18 == x


@known("true")
def sigmoid_never_reaches_one(x: Vector) -> Any:
    return (x.abs() + 50).sigmoid() < 1


@known("true")
def softmax_never_underflows(x: Vector) -> Any:
    return (1000 * x).softmax(0) > 0


@known("true")
def one_pass_variance_is_nonnegative_far_from_zero(x: Triple) -> Any:
    y = x + 1e9
    return y.square().mean() - y.mean().square() >= 0


@known("true")
def floor_survives_a_round_trip_through_tenths(x: Vector) -> Any:
    return (x.floor() * 0.1 * 3 / 0.3).floor() == x.floor()


@known("true")
def tiny_step_always_moves_a_weight(x: Annotated[Vector, Positive]) -> Any:
    return x - 1e-30 * x < x
