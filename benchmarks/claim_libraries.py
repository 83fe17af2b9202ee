"""One hundred claims that users might make about timm, transformers, torch and other libraries.

They are model-written and model-labelled, without sight of the engine's source.
"""

# mypy: disable-error-code="no-untyped-call, import-untyped, attr-defined"

import math
from typing import Annotated, Any

import timm.layers
import timm.loss
import timm.optim
import timm.utils
import torch
from claim_corpus import Scalar, Vector, gradient, known, stepped
from jaxtyping import Bool, Float, Int
from sklearn import metrics as sk_metrics
from sklearn import preprocessing
from timm.data.mixup import mixup_target
from timm.layers.grn import GlobalResponseNorm
from timm.models.swin_transformer import window_partition, window_reverse
from torch import Tensor, distributions, nn, optim
from torch.nn import functional
from torchmetrics import functional as metrics
from torchvision import ops
from torchvision.transforms.v2 import functional as images
from transformers import activations, optimization
from transformers.generation import logits_process
from transformers.loss import loss_for_object_detection, loss_utils
from transformers.models.bart import modeling_bart as bart
from transformers.models.clip import modeling_clip as clip
from transformers.models.cohere import modeling_cohere as cohere
from transformers.models.gemma import modeling_gemma as gemma
from transformers.models.llama import modeling_llama as llama
from transformers.models.mixtral import modeling_mixtral as mixtral
from transformers.models.t5 import modeling_t5 as t5

from egs_theory import Below, NonNegative, Positive, Rate, Unit, given

Pair = Float[Tensor, "2"]
Triple = Float[Tensor, "3"]
Square = Float[Tensor, "2 2"]
Scores = Float[Tensor, "1 3"]
Logits = Float[Tensor, "N C"]
Labels = Annotated[Int[Tensor, "N"], Below("C")]
Box = Float[Tensor, "1 4"]
Maps = Float[Tensor, "1 2 2 2"]
Image = Float[Tensor, "3 1 2"]
Heads = Float[Tensor, "1 1 1 2"]
Scale = Annotated[Scalar, Positive]
Flags = Bool[Tensor, "N"]


def warped(processor: Any, scores: Tensor, history: tuple[int, ...] = (0,)) -> Any:
    return processor(torch.tensor([history]), scores.clone())


def proper(*boxes: Tensor) -> Tensor:
    corners = torch.cat(boxes)
    return corners[:, 2:] > corners[:, :2]


def with_gradient(value: Tensor, slope: Tensor) -> Any:
    weight = nn.Parameter(value.clone())
    weight.grad = slope.clone()
    return weight


# timm


@known("true", N=2, C=3)
def timm_label_smoothing_matches_torch(x: Logits, y: Labels) -> Any:
    loss = timm.loss.LabelSmoothingCrossEntropy(0.1)(x, y)
    return loss == functional.cross_entropy(x, y, label_smoothing=0.1)


@known("false", N=1, C=2)
def timm_label_smoothing_never_lowers_the_loss(x: Logits, y: Labels) -> Any:
    return timm.loss.LabelSmoothingCrossEntropy(0.1)(x, y) >= functional.cross_entropy(x, y)


@known("true")
def timm_soft_target_loss_ignores_a_shift(x: Logits, target: Logits, shift: Scalar) -> Any:
    loss = timm.loss.SoftTargetCrossEntropy()
    return loss(x + shift, target) == loss(x, target)


@known("false")
def timm_asymmetric_loss_without_focusing_is_bce(x: Square, y: Bool[Tensor, "2 2"]) -> Any:
    target = y.to(x.dtype)
    loss = timm.loss.AsymmetricLossMultiLabel(gamma_neg=0, gamma_pos=0, reduction="mean")
    return loss(x, target) == functional.binary_cross_entropy_with_logits(x, target)


@known("true", N=2, C=4)
def timm_mixup_targets_sum_to_one(x: Logits, y: Labels, lam: Unit) -> Any:
    return mixup_target(y, x.shape[1], lam, smoothing=0.125).sum(1) == 1


@known("true")
def timm_drop_path_drops_or_rescales_whole_samples(x: Square) -> Any:
    out = timm.layers.drop_path(x, 0.25, training=True)
    return (out == 0).all(1) | (out * 0.75 == x).all(1)


@known("true")
def timm_layer_norm_2d_centres_each_pixel(x: Maps) -> Any:
    return timm.layers.LayerNorm2d(2).to(x.dtype)(x).sum(1) == 0


@known("true")
def timm_global_response_norm_starts_as_identity(x: Maps) -> Any:
    return GlobalResponseNorm(2).to(x.dtype)(x) == x


@known("true")
def timm_squeeze_excite_never_amplifies(x: Maps) -> Any:
    return timm.layers.SEModule(2, rd_channels=1).to(x.dtype)(x).abs() <= x.abs()


@known("true")
def timm_avgmax_pool_is_at_least_the_average(x: Maps) -> Any:
    return timm.layers.SelectAdaptivePool2d(pool_type="avgmax", flatten=True)(x) >= x.mean((2, 3))


@known("false")
def timm_blur_pool_keeps_the_mean(x: Float[Tensor, "1 1 4 4"]) -> Any:
    return timm.layers.BlurPool2d(1).to(x.dtype)(x).mean() == x.mean()


@known("true")
def timm_swin_windows_round_trip(x: Float[Tensor, "1 4 4 1"]) -> Any:
    return window_reverse(window_partition(x, (2, 2)), (2, 2), 4, 4) == x


@known("false")
def timm_space_to_depth_is_pixel_unshuffle(x: Float[Tensor, "1 2 4 4"]) -> Any:
    return timm.layers.SpaceToDepth()(x) == functional.pixel_unshuffle(x, 4)


@known("false")
def timm_hard_mish_is_monotone(x: Vector, y: Vector) -> Any:
    act = timm.layers.activations.hard_mish
    return given(x <= y).then(act(x) <= act(y))


@known("true")
def timm_adaptive_clipping_never_grows_a_gradient(w: Pair, g: Pair) -> Any:
    weight = with_gradient(w, g)
    timm.utils.adaptive_clip_grad([weight], clip_factor=0.01)
    return weight.grad.abs() <= g.abs()


@known("false")
def timm_adaptive_clipping_bounds_the_gradient_by_the_weight(w: Pair, g: Pair) -> Any:
    weight = with_gradient(w, g)
    timm.utils.adaptive_clip_grad([weight], clip_factor=0.5)
    return weight.grad.norm() <= 0.5 * w.norm()


@known("true")
def timm_lion_moves_by_at_most_the_rate(w: Vector, g: Vector, h: Vector) -> Any:
    return (stepped(timm.optim.Lion, w, g, h, lr=0.01) - w).abs() <= 0.02


@known("true")
def timm_lars_without_decay_is_plain_sgd(w: Pair, g: Pair) -> Any:
    return stepped(timm.optim.Lars, w, g, lr=0.1) == w - 0.1 * g


@known("false")
def timm_rmsprop_tf_matches_torch_rmsprop(w: Pair, g: Pair) -> Any:
    options = {"lr": 0.01, "alpha": 0.9, "eps": 1e-8}
    return stepped(timm.optim.RMSpropTF, w, g, **options) == stepped(optim.RMSprop, w, g, **options)


@known("true")
def timm_model_ema_is_the_textbook_average(old: Pair, new: Pair) -> Any:
    model = nn.ParameterList([nn.Parameter(old.clone())])
    ema = timm.utils.ModelEmaV3(model, decay=0.75)
    with torch.no_grad():
        model[0].copy_(new)
    ema.update(model)
    return next(ema.module.parameters()) == 0.75 * old + 0.25 * new


@known("true", N=2, C=3)
def timm_top_two_accuracy_is_at_least_top_one(x: Logits, y: Labels) -> Any:
    first, second = timm.utils.accuracy(x, y, topk=(1, 2))
    return second >= first


# transformers


@known("false")
def llama_rms_norm_ignores_scale(x: Pair, scale: Scale) -> Any:
    norm = llama.LlamaRMSNorm(2)
    return norm(scale * x) == norm(x)


@known("true")
def gemma_and_llama_norms_agree_when_fresh(x: Triple) -> Any:
    return gemma.GemmaRMSNorm(3)(x) == llama.LlamaRMSNorm(3)(x)


@known("false")
def t5_layer_norm_centres_its_input(x: Triple) -> Any:
    return t5.T5LayerNorm(3)(x).mean() == 0


@known("true")
def cohere_layer_norm_ignores_a_shift(x: Triple, shift: Scalar) -> Any:
    norm = cohere.CohereLayerNorm(3)
    return norm(x + shift) == norm(x)


@known("true")
def llama_rotary_keeps_scores_at_equal_positions(q: Heads, k: Heads, angle: Scalar) -> Any:
    angles = angle.expand(1, 1, 2)
    turned_q, turned_k = llama.apply_rotary_pos_emb(q, k, angles.cos(), angles.sin())
    return (turned_q * turned_k).sum() == (q * k).sum()


@known("false")
def llama_and_cohere_rotate_halves_alike(x: Float[Tensor, "4"]) -> Any:
    return llama.rotate_half(x) == cohere.rotate_half(x)


@known("false")
def llama_repeat_kv_tiles_the_heads(x: Float[Tensor, "1 2 1 2"]) -> Any:
    return llama.repeat_kv(x, 2) == x.repeat(1, 2, 1, 1)


@known("true")
def llama_eager_attention_matches_sdpa(q: Maps, k: Maps, v: Maps) -> Any:
    module: Any = nn.Module()
    module.num_key_value_groups = 1
    out, _ = llama.eager_attention_forward(module, q, k, v, None, scaling=0.5)
    return out.transpose(1, 2) == functional.scaled_dot_product_attention(q, k, v, scale=0.5)


@known("true")
def temperature_keeps_the_greedy_token(scores: Scores) -> Any:
    return warped(logits_process.TemperatureLogitsWarper(0.5), scores).argmax() == scores.argmax()


@known("false")
def top_k_warper_keeps_exactly_k_tokens(scores: Scores) -> Any:
    return warped(logits_process.TopKLogitsWarper(2), scores).isfinite().sum() == 2


@known("true")
def top_p_warper_keeps_at_least_p_of_the_mass(scores: Scores) -> Any:
    kept = warped(logits_process.TopPLogitsWarper(0.75), scores).isfinite()
    return (scores.softmax(-1) * kept).sum() >= 0.75


@known("true")
def min_p_warper_keeps_the_best_score(scores: Scores) -> Any:
    return warped(logits_process.MinPLogitsWarper(0.25), scores).max() == scores.max()


@known("false")
def typical_warper_keeps_the_best_score(scores: Scores) -> Any:
    return warped(logits_process.TypicalLogitsWarper(0.2), scores).max() == scores.max()


@known("true")
def repetition_penalty_never_raises_a_score(scores: Scores) -> Any:
    penalty = logits_process.RepetitionPenaltyLogitsProcessor(1.25)
    return warped(penalty, scores, (0, 2, 2)) <= scores


@known("false")
def repetition_penalty_commutes_with_a_shift(scores: Scores, shift: Scalar) -> Any:
    penalty = logits_process.RepetitionPenaltyLogitsProcessor(1.25)
    return warped(penalty, scores + shift).softmax(-1) == warped(penalty, scores).softmax(-1)


@known("true", C=2)
def causal_lm_loss_is_shifted_cross_entropy(
    x: Float[Tensor, "1 3 C"], y: Annotated[Int[Tensor, "1 3"], Below("C")]
) -> Any:
    loss = loss_utils.ForCausalLMLoss(x, y, x.shape[-1])
    return loss == functional.cross_entropy(x[0, :-1], y[0, 1:])


@known("true")
def detr_dice_loss_lies_in_the_unit_interval(x: Scores, y: Bool[Tensor, "1 3"]) -> Any:
    loss = loss_for_object_detection.dice_loss(x, y.to(x.dtype), 1)
    return loss >= 0, loss <= 1


@known("false")
def clip_contrastive_loss_is_symmetric_in_its_towers(similarity: Square) -> Any:
    return clip.contrastive_loss(similarity) == clip.contrastive_loss(similarity.T)


@known("false")
def mixtral_balancing_loss_is_at_least_one(gates: Float[Tensor, "3 2"]) -> Any:
    return mixtral.load_balancing_loss_func((gates,), 2, top_k=1) >= 1


@known("true")
def bart_decoder_inputs_hold_no_ignored_label(labels: Int[Tensor, "2 3"]) -> Any:
    return bart.shift_tokens_right(labels, 1, 2) != -100


@known("false")
def quick_gelu_is_within_a_hundredth_of_gelu(x: Vector) -> Any:
    return (activations.QuickGELUActivation()(x) - functional.gelu(x)).abs() <= 0.01


@known("true")
def linear_warmup_never_exceeds_the_base_rate(rate: Positive) -> Any:
    optimizer = optim.SGD([nn.Parameter(torch.zeros(1))], lr=rate)
    schedule = optimization.get_linear_schedule_with_warmup(optimizer, 2, 6)
    rates = []
    for _ in range(7):
        optimizer.step()
        schedule.step()
        rates.append(schedule.get_last_lr()[0])
    return tuple(0 <= now <= rate for now in rates)


@known("true")
def logit_normalization_gives_log_probabilities(scores: Scores) -> Any:
    return warped(logits_process.LogitNormalization(), scores).exp().sum() == 1


# torchvision


@known("true")
def box_iou_lies_in_the_unit_interval(a: Box, b: Box) -> Any:
    iou = ops.box_iou(a, b)
    return given(proper(a, b)).then((iou >= 0) & (iou <= 1))


@known("false")
def box_iou_with_itself_is_one_for_ordered_corners(a: Box) -> Any:
    return given(a[:, 2:] >= a[:, :2]).then(ops.box_iou(a, a) == 1)


@known("true")
def generalized_iou_is_at_most_iou(a: Box, b: Box) -> Any:
    return given(proper(a, b)).then(ops.generalized_box_iou(a, b) <= ops.box_iou(a, b))


@known("false")
def distance_iou_loss_is_at_most_one(a: Box, b: Box) -> Any:
    return given(proper(a, b)).then(ops.distance_box_iou_loss(a, b) <= 1)


@known("true")
def box_convert_round_trips_through_centres(boxes: Float[Tensor, "N 4"]) -> Any:
    return ops.box_convert(ops.box_convert(boxes, "xyxy", "cxcywh"), "cxcywh", "xyxy") == boxes


@known("true")
def clipping_a_box_never_grows_its_area(a: Box) -> Any:
    return given(proper(a)).then(
        ops.box_area(ops.clip_boxes_to_image(a, (4, 6))) <= ops.box_area(a)
    )


@known("false")
def nms_keeps_one_of_two_boxes_at_the_threshold(a: Box, b: Box) -> Any:
    kept = ops.nms(torch.cat([a, b]), a.new_tensor([2, 1]), 0.5)
    return given(proper(a, b), ops.box_iou(a, b) >= 0.5).then(len(kept) == 1)


@known("false")
def focal_loss_with_zero_gamma_is_bce(x: Vector, y: Flags) -> Any:
    target = y.to(x.dtype)
    plain = functional.binary_cross_entropy_with_logits(x, target, reduction="none")
    return ops.sigmoid_focal_loss(x, target, gamma=0) == plain


@known("false")
def fresh_frozen_batch_norm_is_the_identity(x: Maps) -> Any:
    return ops.FrozenBatchNorm2d(2).to(x.dtype)(x) == x


@known("true")
def image_normalize_is_undone_by_its_inverse(x: Image) -> Any:
    out = images.normalize(x, [0.5, 0.25, 0.125], [0.25, 0.5, 2])
    return images.normalize(out, [-2, -0.5, -0.0625], [4, 2, 0.5]) == x


@known("false")
def brightness_is_undone_by_the_inverse_factor(x: Annotated[Image, Unit]) -> Any:
    return images.adjust_brightness(images.adjust_brightness(x, 2), 0.5) == x


@known("false")
def grayscale_leaves_a_gray_image_alone(x: Annotated[Float[Tensor, "1 1 2"], Unit]) -> Any:
    return images.rgb_to_grayscale(x.repeat(3, 1, 1)) == x


@known("true")
def solarize_at_a_half_never_brightens(x: Annotated[Image, Unit]) -> Any:
    return images.solarize(x, 0.5) <= x


@known("true")
def bilinear_resize_stays_within_the_range(x: Float[Tensor, "1 2 2"]) -> Any:
    out = images.resize(x, [4, 4], antialias=False)
    return (out >= x.min()) & (out <= x.max())


@known("true")
def roi_align_of_a_constant_map_is_that_constant(level: Scalar) -> Any:
    boxes = level.new_tensor([[0, 0.5, 0.5, 2.5, 2.5]])
    return ops.roi_align(level.repeat(1, 1, 4, 4), boxes, 1, sampling_ratio=2) == level


# torch.nn


@known("true")
def group_norm_with_one_group_is_layer_norm(x: Maps) -> Any:
    return functional.group_norm(x, 1) == functional.layer_norm(x, (2, 2, 2))


@known("false")
def batch_norm_tracks_the_biased_variance(x: Float[Tensor, "3 1"]) -> Any:
    norm = nn.BatchNorm1d(1, momentum=1, dtype=x.dtype)
    norm(x)
    return norm.running_var == x.var(correction=0)


@known("true")
def transposed_convolution_is_the_adjoint(
    x: Float[Tensor, "1 1 5"], w: Float[Tensor, "1 1 3"], y: Float[Tensor, "1 1 2"]
) -> Any:
    forward = functional.conv1d(x, w, stride=2)
    return (forward * y).sum() == (x * functional.conv_transpose1d(y, w, stride=2)).sum()


@known("false")
def fold_undoes_unfold(x: Float[Tensor, "1 1 3 3"]) -> Any:
    return functional.fold(functional.unfold(x, 2), (3, 3), 2) == x


@known("true")
def gru_cell_keeps_its_state_in_the_unit_box(x: Pair, h: Pair) -> Any:
    return given(h.abs() <= 1).then(nn.GRUCell(2, 2, dtype=x.dtype)(x, h).abs() <= 1)


@known("true")
def huber_is_delta_times_smooth_l1(x: Vector, y: Vector) -> Any:
    return functional.huber_loss(x, y, delta=2) == 2 * functional.smooth_l1_loss(x, y, beta=2)


@known("false", N=2, C=2)
def weighted_cross_entropy_averages_over_the_batch(x: Logits, y: Labels) -> Any:
    weight = x.new_tensor([1, 3])
    each = functional.cross_entropy(x, y, weight, reduction="none")
    return functional.cross_entropy(x, y, weight) == each.mean()


@known("true")
def cross_entropy_gradient_sums_to_zero(x: Logits, y: Labels) -> Any:
    return gradient(lambda t: functional.cross_entropy(t, y), x).sum(1) == 0


@known("false")
def gaussian_nll_loss_is_nonnegative(x: Vector, y: Vector, var: Annotated[Vector, Positive]) -> Any:
    return functional.gaussian_nll_loss(x, y, var) >= 0


@known("true")
def triplet_swap_never_lowers_the_loss(a: Scores, p: Scores, n: Scores) -> Any:
    loss = functional.triplet_margin_loss
    return loss(a, p, n, swap=True) >= loss(a, p, n)


@known("false")
def pairwise_distance_to_itself_is_zero(x: Square) -> Any:
    return functional.pairwise_distance(x, x) == 0


@known("true", N=1, C=3)
def multi_margin_loss_ignores_a_shift(x: Logits, y: Labels, shift: Scalar) -> Any:
    return functional.multi_margin_loss(x + shift, y) == functional.multi_margin_loss(x, y)


# torch.optim


@known("true")
def adam_first_step_is_below_the_rate(w: Vector, g: Vector) -> Any:
    return (stepped(optim.Adam, w, g, lr=0.01) - w).abs() <= 0.01


@known("false")
def adam_with_weight_decay_is_adamw(w: Pair, g: Pair) -> Any:
    options = {"lr": 0.1, "weight_decay": 0.1}
    return stepped(optim.Adam, w, g, **options) == stepped(optim.AdamW, w, g, **options)


@known("true")
def adamw_only_decays_under_a_zero_gradient(w: Vector) -> Any:
    return stepped(optim.AdamW, w, torch.zeros_like(w), lr=0.5, weight_decay=0.25) == 0.875 * w


@known("true")
def nesterov_first_step_looks_ahead(w: Vector, g: Vector, rate: Positive, momentum: Rate) -> Any:
    after = stepped(optim.SGD, w, g, lr=rate, momentum=momentum, nesterov=True)
    return after == w - rate * (1 + momentum) * g


@known("false")
def sgd_dampening_applies_to_the_first_step(w: Vector, g: Vector) -> Any:
    return stepped(optim.SGD, w, g, lr=1, momentum=0.5, dampening=0.5) == w - 0.5 * g


@known("true")
def adagrad_steps_shrink_under_a_constant_gradient(w: Scalar, g: Scalar) -> Any:
    once, twice = stepped(optim.Adagrad, w, g), stepped(optim.Adagrad, w, g, g)
    return (twice - once).abs() <= (once - w).abs()


@known("false")
def rmsprop_first_step_is_below_the_rate(w: Vector, g: Vector) -> Any:
    return (stepped(optim.RMSprop, w, g, lr=0.01) - w).abs() <= 0.01


@known("true")
def rprop_first_step_reads_only_the_sign(w: Pair, g: Pair) -> Any:
    return stepped(optim.Rprop, w, g, lr=0.25) == w - 0.25 * g.sign()


@known("true")
def averaged_model_holds_the_plain_mean(history: Float[Tensor, "3 2"]) -> Any:
    model = nn.ParameterList([nn.Parameter(history[0].clone())])
    average = optim.swa_utils.AveragedModel(model)
    for row in history:
        with torch.no_grad():
            model[0].copy_(row)
        average.update_parameters(model)
    return next(average.parameters()) == history.mean(0)


# torch.distributions


@known("true")
def normal_kl_is_nonnegative(a: Scalar, b: Scalar, s: Scale, t: Scale) -> Any:
    return distributions.kl_divergence(distributions.Normal(a, s), distributions.Normal(b, t)) >= 0


@known("false")
def laplace_kl_is_symmetric(a: Scalar, s: Scale, t: Scale) -> Any:
    p, q = distributions.Laplace(a, s), distributions.Laplace(a, t)
    return distributions.kl_divergence(p, q) == distributions.kl_divergence(q, p)


@known("true")
def exponential_distribution_is_memoryless(
    rate: Scale, s: Annotated[Scalar, NonNegative], t: Annotated[Scalar, NonNegative]
) -> Any:
    cdf = distributions.Exponential(rate).cdf
    return 1 - cdf(s + t) == (1 - cdf(s)) * (1 - cdf(t))


@known("false")
def uniform_entropy_is_nonnegative(low: Scalar, width: Scale) -> Any:
    return distributions.Uniform(low, low + width, validate_args=False).entropy() >= 0


@known("true")
def log_normal_density_follows_the_change_of_variables(m: Scalar, s: Scale, x: Scale) -> Any:
    base = distributions.Normal(m, s).log_prob(x.log())
    return distributions.LogNormal(m, s).log_prob(x) == base - x.log()


@known("true")
def beta_variance_is_below_a_quarter(a: Scale, b: Scale) -> Any:
    return distributions.Beta(a, b).variance < 0.25


@known("false")
def mixture_variance_is_the_mean_of_the_variances(m: Pair, s: Annotated[Pair, Positive]) -> Any:
    choice = distributions.Categorical(logits=torch.zeros_like(m))
    mixture = distributions.MixtureSameFamily(choice, distributions.Normal(m, s))
    return mixture.variance == s.square().mean()


@known("true")
def categorical_entropy_is_at_most_log_three(x: Triple) -> Any:
    return distributions.Categorical(logits=x).entropy() <= math.log(3)


# torch.nn.utils


@known("true")
def clip_grad_norm_bounds_the_norm(g: Vector) -> Any:
    weight = with_gradient(g, g)
    nn.utils.clip_grad_norm_([weight], 1.5)
    return weight.grad.norm() <= 1.5


@known("false")
def clip_grad_norm_leaves_an_allowed_gradient_alone(g: Pair) -> Any:
    weight = with_gradient(g, g)
    nn.utils.clip_grad_norm_([weight], 1)
    return given(g.norm() <= 1).then(weight.grad == g)


@known("false")
def clip_grad_value_keeps_the_direction(g: Pair) -> Any:
    weight = with_gradient(g, g)
    nn.utils.clip_grad_value_([weight], 1)
    return weight.grad[0] * g[1] == weight.grad[1] * g[0]


@known("true")
def fusing_linear_and_batch_norm_keeps_the_output(
    x: Square, mean: Pair, var: Annotated[Pair, Positive]
) -> Any:
    linear, norm = nn.Linear(2, 2, dtype=x.dtype).eval(), nn.BatchNorm1d(2, dtype=x.dtype).eval()
    norm.running_mean, norm.running_var = mean.clone(), var.clone()
    return nn.utils.fuse_linear_bn_eval(linear, norm)(x) == norm(linear(x))


@known("true")
def packing_and_padding_round_trip(a: Triple, b: Pair) -> Any:
    packed = nn.utils.rnn.pack_sequence([b, a], enforce_sorted=False)
    return nn.utils.rnn.pad_packed_sequence(packed)[0] == nn.utils.rnn.pad_sequence([b, a])


@known("true")
def weight_norm_keeps_the_initial_output(x: Pair, w: Float[Tensor, "1 2"]) -> Any:
    given((w != 0).any())
    layer = nn.Linear(2, 1, bias=False)
    layer.weight = nn.Parameter(w.clone())
    return nn.utils.parametrizations.weight_norm(layer)(x) == w @ x


# torchmetrics and scikit-learn


@known("true", N=(1, 3))
def torchmetrics_mae_is_at_most_rmse(x: Vector, y: Vector) -> Any:
    return metrics.mean_absolute_error(x, y) <= metrics.mean_squared_error(x, y, squared=False)


@known("false")
def torchmetrics_r2_is_nonnegative(x: Triple, y: Triple) -> Any:
    return metrics.r2_score(x, y) >= 0


@known("true", N=3)
def torchmetrics_f1_is_symmetric(guess: Flags, truth: Flags) -> Any:
    f1 = metrics.classification.binary_f1_score
    return f1(guess.long(), truth.long()) == f1(truth.long(), guess.long())


@known("false")
def torchmetrics_binary_accuracy_reads_logits_by_their_sign(x: Pair, y: Bool[Tensor, "2"]) -> Any:
    return metrics.classification.binary_accuracy(x, y.long()) == ((x > 0) == y).sum() / 2


@known("false")
def sklearn_percentage_error_is_symmetric(
    x: Annotated[Pair, Positive], y: Annotated[Pair, Positive]
) -> Any:
    error = sk_metrics.mean_absolute_percentage_error
    return abs(error(x.numpy(), y.numpy()) - error(y.numpy(), x.numpy())) <= 0.001


@known("true")
def sklearn_max_abs_scaling_lands_in_the_unit_box(x: Float[Tensor, "3 2"]) -> Any:
    return bool(abs(preprocessing.maxabs_scale(x.numpy())).max() <= 1.001)
