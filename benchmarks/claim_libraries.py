"""One hundred claims about timm, transformers, torchvision, torch, torchmetrics and scikit-learn.

They are model-written and model-labelled without sight of the engine's source.
"""

import math
from types import SimpleNamespace
from typing import Annotated, Any

import timm.data.mixup
import timm.layers
import timm.layers.grn
import timm.loss
import timm.optim
import timm.utils
import torch
import torch.nn.functional as F
import torchmetrics.functional as metrics
import torchvision.transforms.v2.functional as images
from claim_corpus import Scalar, Vector, gradient, known, stepped
from jaxtyping import Bool, Float, Int
from sklearn import metrics as sklearn_metrics
from sklearn import preprocessing
from torch import Tensor, distributions, nn, optim
from torch.distributions import kl_divergence
from torch.nn.utils import prune, rnn
from torchvision import ops
from transformers import activations, optimization
from transformers.generation import logits_process
from transformers.loss import loss_for_object_detection, loss_utils
from transformers.models.bart import modeling_bart as bart
from transformers.models.clip import modeling_clip as clip
from transformers.models.cohere import modeling_cohere as cohere
from transformers.models.gemma import modeling_gemma as gemma
from transformers.models.llama import modeling_llama as llama
from transformers.models.mixtral import modeling_mixtral as mixtral
from transformers.models.swin import modeling_swin as swin
from transformers.models.switch_transformers import modeling_switch_transformers as switch
from transformers.models.t5 import modeling_t5 as t5

from egs_theory import Below, Positive, Rate, Unit, given, implies

Pair = Float[Tensor, "2"]
Triple = Float[Tensor, "3"]
Square = Float[Tensor, "2 2"]
Scores = Float[Tensor, "1 3"]
Logits = Float[Tensor, "B C"]
Labels = Annotated[Int[Tensor, "B"], Below("C")]
Offsets = Int[Tensor, "N"]
Plane = Float[Tensor, "1 1 2 2"]
Maps = Float[Tensor, "1 2 2 2"]
Heads = Float[Tensor, "1 1 2 2"]
Box = Float[Tensor, "1 4"]
Pixel = Annotated[Float[Tensor, "3 1 1"], Unit]
Gray = Annotated[Float[Tensor, "1 2 2"], Unit]
Scale = Annotated[Scalar, Positive]
Chance = Annotated[Scalar, Rate]
Flags = Bool[Tensor, "4"]


def history() -> Any:
    return torch.tensor([[0]])


def proper(box: Tensor) -> Tensor:
    """Whether the corners of a box are in order."""
    return box[:, 2:] > box[:, :2]


def with_gradient(value: Tensor, slope: Tensor) -> Any:
    weight = nn.Parameter(value.clone())
    weight.grad = slope.clone()
    return weight


def scalar_layer(value: Tensor) -> nn.Module:
    return nn.ParameterDict({"weight": nn.Parameter(value.clone())})


# timm


@known("true", B=2, C=3)
def timm_label_smoothing_matches_torch(x: Logits, labels: Labels) -> Any:
    loss = timm.loss.LabelSmoothingCrossEntropy(0.25)
    return loss(x, labels) == F.cross_entropy(x, labels, label_smoothing=0.25)


@known("false", B=1, C=2)
def timm_soft_target_loss_ignores_the_scale_of_targets(x: Logits, target: Logits) -> Any:
    loss = timm.loss.SoftTargetCrossEntropy()
    return given(target > 0).then(loss(x, 2 * target) == loss(x, target))


@known("true", B=2, C=3)
def timm_mixup_targets_sum_to_one(labels: Labels, x: Logits, share: Unit) -> Any:
    return timm.data.mixup.mixup_target(labels, x.shape[1], share, 0.25).sum(1) == 1


@known("true")
def timm_asymmetric_loss_is_nonnegative(x: Scores, present: Bool[Tensor, "1 3"]) -> Any:
    return timm.loss.AsymmetricLossMultiLabel()(x, present.to(x.dtype)) >= 0


@known("true")
def timm_adaptive_clipping_never_grows_a_gradient(w: Pair, slope: Pair) -> Any:
    weight = with_gradient(w, slope)
    timm.utils.adaptive_clip_grad([weight], clip_factor=0.5)
    return weight.grad.abs() <= slope.abs()


@known("false")
def timm_adaptive_clipping_bounds_the_gradient_by_the_weight(w: Pair, slope: Pair) -> Any:
    weight = with_gradient(w, slope)
    timm.utils.adaptive_clip_grad([weight], clip_factor=0.5)
    return weight.grad.norm() <= 0.5 * w.norm()


@known("true")
def timm_response_norm_starts_as_the_identity(x: Maps) -> Any:
    return timm.layers.grn.GlobalResponseNorm(2).to(x.dtype)(x) == x


@known("true")
def timm_layer_norm_2d_centres_the_channels(x: Maps) -> Any:
    return timm.layers.LayerNorm2d(2).to(x.dtype)(x).sum(1) == 0


@known("false")
def timm_drop_path_never_enlarges_a_value(x: Square) -> Any:
    return timm.layers.drop_path(x, 0.25, training=True).abs() <= x.abs()


@known("true")
def timm_squeeze_excite_only_attenuates(x: Float[Tensor, "1 2 1 1"]) -> Any:
    return timm.layers.SEModule(2, rd_channels=1).to(x.dtype)(x).abs() <= x.abs()


@known("true")
def timm_average_max_pool_lies_between_mean_and_maximum(x: Plane) -> Any:
    pooled = timm.layers.SelectAdaptivePool2d(pool_type="avgmax", flatten=True)(x)
    return pooled >= x.mean(), pooled <= x.max()


@known("false")
def timm_blur_pool_preserves_the_mean(x: Float[Tensor, "1 1 4 4"]) -> Any:
    return timm.layers.BlurPool2d(1).to(x.dtype)(x).mean() == x.mean()


@known("false")
def timm_space_to_depth_is_pixel_unshuffle(x: Float[Tensor, "1 2 4 4"]) -> Any:
    return timm.layers.SpaceToDepth()(x) == F.pixel_unshuffle(x, 4)


@known("false")
def timm_hard_mish_is_monotone(x: Vector, y: Vector) -> Any:
    return implies(x <= y, timm.layers.hard_mish(x) <= timm.layers.hard_mish(y))


@known("true", N=(1, 2))
def timm_lion_moves_by_the_rate_against_the_sign(w: Vector, slope: Vector) -> Any:
    return stepped(timm.optim.Lion, w, slope, lr=0.125) == w - 0.125 * slope.sign()


@known("false", N=1)
def timm_tensorflow_rmsprop_matches_torch(w: Vector, slope: Vector) -> Any:
    options = {"lr": 0.5, "alpha": 0.75, "eps": 1e-8}
    ours = stepped(timm.optim.RMSpropTF, w, slope, **options)
    return ours == stepped(optim.RMSprop, w, slope, **options)


@known("true", N=2)
def timm_lars_without_decay_is_plain_descent(w: Vector, slope: Vector) -> Any:
    return stepped(timm.optim.Lars, w, slope, lr=0.5) == w - 0.5 * slope


@known("false", N=1)
def timm_adopt_moves_on_its_first_step(w: Vector, slope: Vector) -> Any:
    return implies(slope > 0, stepped(timm.optim.Adopt, w, slope, lr=0.5) < w)


@known("true")
def timm_model_average_blends_by_its_decay(old: Pair, new: Pair) -> Any:
    average = timm.utils.ModelEmaV2(scalar_layer(old), decay=0.75)
    average.update(scalar_layer(new))
    return average.module.weight == 0.75 * old + 0.25 * new


@known("false", B=2, C=3)
def timm_accuracy_is_a_fraction(x: Logits, labels: Labels) -> Any:
    return timm.utils.accuracy(x, labels)[0] <= 1


# transformers


@known("true")
def llama_rotary_embedding_preserves_length(q: Heads, angle: Float[Tensor, "1 2 1"]) -> Any:
    angles = torch.cat([angle, angle], -1)
    turned, _ = llama.apply_rotary_pos_emb(q, q, angles.cos(), angles.sin())
    return turned.square().sum(-1) == q.square().sum(-1)


@known("false")
def llama_repeat_kv_tiles_the_heads(x: Float[Tensor, "1 2 1 2"]) -> Any:
    return llama.repeat_kv(x, 2) == x.repeat(1, 2, 1, 1)


@known("false")
def llama_rms_norm_ignores_scale(x: Pair) -> Any:
    layer = llama.LlamaRMSNorm(2).to(x.dtype)
    return layer(2 * x) == layer(x)


@known("true")
def llama_eager_attention_matches_the_fused_kernel(q: Heads, k: Heads, v: Heads) -> Any:
    module = SimpleNamespace(num_key_value_groups=1, training=False)
    mask = q.new_tensor([[0, -math.inf], [0, 0]])
    out, _ = llama.eager_attention_forward(module, q, k, v, mask, scaling=0.5)
    return out.transpose(1, 2) == F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=0.5)


@known("true")
def fresh_gemma_norm_equals_fresh_llama_norm(x: Triple) -> Any:
    return gemma.GemmaRMSNorm(3).to(x.dtype)(x) == llama.LlamaRMSNorm(3).to(x.dtype)(x)


@known("false")
def t5_layer_norm_centres_its_input(x: Triple) -> Any:
    return t5.T5LayerNorm(3).to(x.dtype)(x).sum() == 0


@known("true")
def cohere_layer_norm_ignores_a_shift(x: Triple, shift: Scalar) -> Any:
    layer = cohere.CohereLayerNorm(3).to(x.dtype)
    return layer(x + shift) == layer(x)


@known("true", N=1)
def t5_position_buckets_are_in_range(offset: Offsets) -> Any:
    bucket = t5.T5Attention._relative_position_bucket(offset)
    return given(offset >= -512, offset <= 512).then((bucket >= 0) & (bucket < 32))


@known("true")
def swin_window_reverse_undoes_the_partition(x: Float[Tensor, "1 4 2 2"]) -> Any:
    return swin.window_reverse(swin.window_partition(x, 2), 2, 4, 2) == x


@known("false")
def bart_shift_copies_every_label_but_the_last(ids: Int[Tensor, "1 3"]) -> Any:
    return bart.shift_tokens_right(ids, 1, 2)[:, 1:] == ids[:, :-1]


@known("false")
def clip_contrastive_loss_is_symmetric(similarity: Square) -> Any:
    return clip.contrastive_loss(similarity) == clip.contrastive_loss(similarity.T)


@known("false")
def switch_router_z_loss_ignores_a_shift(x: Float[Tensor, "1 1 2"], shift: Scalar) -> Any:
    return switch.router_z_loss_func(x + shift) == switch.router_z_loss_func(x)


@known("false")
def mixtral_balance_loss_is_at_least_one(x: Float[Tensor, "3 2"]) -> Any:
    return mixtral.load_balancing_loss_func((x,), num_experts=2, top_k=1) >= 1


@known("true", T=3, C=2)
def causal_language_loss_ignores_the_last_position(
    x: Float[Tensor, "1 T C"], labels: Annotated[Int[Tensor, "1 T"], Below("C")]
) -> Any:
    return gradient(lambda t: loss_utils.ForCausalLMLoss(t, labels, 2), x)[:, -1] == 0


@known("true")
def detection_dice_loss_is_a_fraction(x: Scores, target: Annotated[Scores, Unit]) -> Any:
    loss = loss_for_object_detection.dice_loss(x, target, 1)
    return loss >= 0, loss <= 1


@known("false")
def top_k_warper_keeps_exactly_k_tokens(x: Scores) -> Any:
    return logits_process.TopKLogitsWarper(2)(history(), x).isfinite().sum() == 2


@known("true")
def top_p_warper_keeps_at_least_its_mass(x: Scores) -> Any:
    kept = logits_process.TopPLogitsWarper(0.75)(history(), x).isfinite()
    return (x.softmax(-1) * kept).sum() >= 0.75


@known("true")
def min_p_warper_keeps_the_best_score(x: Scores) -> Any:
    return logits_process.MinPLogitsWarper(0.25)(history(), x).max() == x.max()


@known("true")
def repetition_penalty_never_raises_a_score(x: Scores) -> Any:
    return logits_process.RepetitionPenaltyLogitsProcessor(1.5)(history(), x) <= x


@known("false")
def repetition_penalty_commutes_with_log_softmax(x: Scores) -> Any:
    penalise = logits_process.RepetitionPenaltyLogitsProcessor(1.5)
    return penalise(history(), x).softmax(-1) == penalise(history(), x.log_softmax(-1)).softmax(-1)


@known("true")
def quick_gelu_has_the_identity_as_its_odd_part(x: Vector) -> Any:
    activation = activations.QuickGELUActivation()
    return activation(x) - activation(-x) == x


@known("false")
def new_gelu_is_the_exact_gelu(x: Vector) -> Any:
    return activations.NewGELUActivation()(x) == F.gelu(x)


@known("false", N=1)
def linear_warmup_trains_on_its_first_step(w: Vector, slope: Vector) -> Any:
    weight = with_gradient(w, slope)
    optimizer = optim.SGD([weight], lr=0.5)
    optimization.get_linear_schedule_with_warmup(optimizer, 2, 10)
    optimizer.step()
    return implies(slope != 0, weight != w)


@known("true", B=1)
def temperature_warper_keeps_the_greedy_token(x: Logits) -> Any:
    return logits_process.TemperatureLogitsWarper(0.7)(history(), x).argmax(-1) == x.argmax(-1)


# torchvision


@known("true")
def box_overlap_is_a_fraction(a: Box, b: Box) -> Any:
    overlap = ops.box_iou(a, b)
    return given(proper(a), proper(b)).then((overlap >= 0) & (overlap <= 1))


@known("false")
def generalised_box_overlap_is_nonnegative(a: Box, b: Box) -> Any:
    return given(proper(a), proper(b)).then(ops.generalized_box_iou(a, b) >= 0)


@known("true")
def distance_overlap_loss_ignores_translation(a: Box, b: Box, shift: Scalar) -> Any:
    moved = ops.distance_box_iou_loss(a + shift, b + shift)
    return given(proper(a), proper(b)).then(moved == ops.distance_box_iou_loss(a, b))


@known("true")
def box_conversion_through_centres_round_trips(box: Box) -> Any:
    return ops.box_convert(ops.box_convert(box, "xyxy", "cxcywh"), "cxcywh", "xyxy") == box


@known("true")
def clipping_a_box_never_grows_its_area(box: Box) -> Any:
    clipped = ops.clip_boxes_to_image(box, (3, 5))
    return given(proper(box)).then(ops.box_area(clipped) <= ops.box_area(box))


@known("false")
def suppression_keeps_one_of_two_equal_boxes(box: Box) -> Any:
    kept = ops.nms(box.repeat(2, 1), box.new_tensor([0.75, 0.5]), 0.5)
    return given(box[:, 2:] >= box[:, :2]).then(len(kept) == 1)


@known("false")
def focal_loss_without_focus_is_cross_entropy(x: Vector, target: Annotated[Vector, Unit]) -> Any:
    plain = F.binary_cross_entropy_with_logits(x, target, reduction="none")
    return ops.sigmoid_focal_loss(x, target, gamma=0) == plain


@known("true")
def frozen_batch_norm_matches_evaluation_mode(
    x: Maps, mean: Pair, variance: Annotated[Pair, Positive]
) -> Any:
    layer = ops.FrozenBatchNorm2d(2).to(x.dtype)
    layer.running_mean, layer.running_var = mean, variance
    return layer(x) == F.batch_norm(x, mean, variance)


@known("false")
def brightness_changes_can_be_undone(image: Gray) -> Any:
    return images.adjust_brightness(images.adjust_brightness(image, 2), 0.5) == image


@known("false")
def grayscale_leaves_a_gray_pixel_unchanged(level: Annotated[Scalar, Unit]) -> Any:
    return images.rgb_to_grayscale(level.repeat(3, 1, 1)) == level


@known("true")
def solarising_at_one_half_gives_the_darker_side(image: Gray) -> Any:
    return images.solarize(image, 0.5) == torch.minimum(image, images.invert(image))


@known("false")
def autocontrast_always_reaches_white(image: Gray) -> Any:
    return images.autocontrast(image).max() == 1


@known("true")
def zero_saturation_makes_the_channels_equal(pixel: Pixel) -> Any:
    gray = images.adjust_saturation(pixel, 0)
    return gray == gray[:1]


@known("true")
def centre_crop_undoes_reflection_padding(image: Gray) -> Any:
    return images.center_crop(images.pad(image, [1], padding_mode="reflect"), [2, 2]) == image


@known("false")
def centre_crop_commutes_with_a_flip(image: Float[Tensor, "1 2 3"]) -> Any:
    flipped = images.center_crop(images.horizontal_flip(image), [2, 2])
    return flipped == images.horizontal_flip(images.center_crop(image, [2, 2]))


@known("true")
def bilinear_resize_stays_within_the_range(image: Gray) -> Any:
    large = images.resize(image, [4, 4], antialias=False)
    return large >= image.min(), large <= image.max()


@known("true")
def region_pooling_of_the_whole_map_is_its_maximum(x: Plane) -> Any:
    return ops.roi_pool(x, x.new_tensor([[0, 0, 0, 1, 1]]), 1) == x.max()


# torch.nn and torch.nn.utils


@known("true")
def group_norm_with_one_group_is_layer_norm(x: Square) -> Any:
    return F.group_norm(x, 1) == F.layer_norm(x, [2])


@known("false")
def batch_norm_tracks_the_variance_it_divides_by(x: Float[Tensor, "3 1"]) -> Any:
    layer = nn.BatchNorm1d(1, momentum=1.0, dtype=x.dtype)
    return layer(x) == layer.eval()(x)


@known("true")
def huber_loss_is_scaled_smooth_l1(x: Vector, y: Vector) -> Any:
    return F.huber_loss(x, y, delta=2.0) == 2 * F.smooth_l1_loss(x, y, beta=2.0)


@known("false", B=2, C=2)
def weighted_cross_entropy_averages_over_the_batch(x: Logits, labels: Labels) -> Any:
    weight = x.new_tensor([1, 3])
    each = F.cross_entropy(x, labels, weight, reduction="none")
    return F.cross_entropy(x, labels, weight) == each.mean()


@known("true")
def transposed_convolution_is_the_adjoint(
    x: Float[Tensor, "1 1 4"], y: Float[Tensor, "1 1 2"], kernel: Float[Tensor, "1 1 2"]
) -> Any:
    forward = (F.conv1d(x, kernel, stride=2) * y).sum()
    return forward == (x * F.conv_transpose1d(y, kernel, stride=2)).sum()


@known("false")
def fold_undoes_unfold(x: Float[Tensor, "1 1 2 3"]) -> Any:
    return F.fold(F.unfold(x, 2), (2, 3), 2) == x


@known("true")
def gru_state_stays_in_the_unit_box(x: Float[Tensor, "1 2"], state: Float[Tensor, "1 1"]) -> Any:
    return given(state.abs() <= 1).then(nn.GRUCell(2, 1, dtype=x.dtype)(x, state).abs() <= 1)


@known("false")
def pairwise_distance_to_itself_is_zero(x: Square) -> Any:
    return F.pairwise_distance(x, x) == 0


@known("true", B=3, C=2)
def embedding_bag_is_the_mean_of_embeddings(ids: Labels, table: Float[Tensor, "C 2"]) -> Any:
    return F.embedding_bag(ids[None], table, mode="mean") == F.embedding(ids, table).mean(0)


@known("true", N=(1, 3))
def gradient_norm_clipping_meets_its_bound(slope: Vector) -> Any:
    weight = with_gradient(torch.zeros_like(slope), slope)
    nn.utils.clip_grad_norm_([weight], 2.0)
    return weight.grad.norm() <= 2


@known("false")
def gradient_value_clipping_keeps_the_direction(slope: Pair) -> Any:
    weight = with_gradient(torch.zeros_like(slope), slope)
    nn.utils.clip_grad_value_([weight], 1.0)
    return weight.grad[0] * slope[1] == weight.grad[1] * slope[0]


@known("true")
def magnitude_pruning_removes_the_smallest_weight(w: Triple) -> Any:
    layer: Any = prune.l1_unstructured(scalar_layer(w), "weight", amount=1)
    return layer.weight.abs().sum() == w.abs().sum() - w.abs().min()


@known("true")
def packing_then_padding_zeroes_only_the_tail(x: Float[Tensor, "2 3"]) -> Any:
    packed = rnn.pack_padded_sequence(x, [3, 1], batch_first=True)
    padded, _ = rnn.pad_packed_sequence(packed, batch_first=True)
    return padded == x * x.new_tensor([[1, 1, 1], [1, 0, 0]])


@known("true")
def fusing_linear_and_batch_norm_keeps_the_output(
    x: Square, mean: Pair, variance: Annotated[Pair, Positive]
) -> Any:
    linear = nn.Linear(2, 2, dtype=x.dtype).eval()
    norm = nn.BatchNorm1d(2, dtype=x.dtype).eval()
    norm.running_mean, norm.running_var = mean, variance
    return nn.utils.fuse_linear_bn_eval(linear, norm)(x) == norm(linear(x))


@known("true")
def weight_norm_starts_from_the_same_weight(w: Square) -> Any:
    layer = nn.Linear(2, 2, bias=False, dtype=w.dtype)
    layer.weight = nn.Parameter(w.clone())
    return given((w != 0).any(1)).then(nn.utils.parametrizations.weight_norm(layer).weight == w)


# torch.optim


@known("true", N=(1, 2))
def first_adam_step_is_at_most_the_rate(w: Vector, slope: Vector) -> Any:
    return (stepped(optim.Adam, w, slope, lr=0.125) - w).abs() <= 0.125


@known("false", N=1)
def adam_with_weight_decay_is_adamw(w: Vector, slope: Vector) -> Any:
    options = {"lr": 0.125, "weight_decay": 0.5}
    return stepped(optim.Adam, w, slope, **options) == stepped(optim.AdamW, w, slope, **options)


@known("true")
def first_nesterov_step_includes_the_momentum(w: Vector, slope: Vector) -> Any:
    return stepped(optim.SGD, w, slope, lr=0.5, momentum=0.5, nesterov=True) == w - 0.75 * slope


@known("false")
def dampening_scales_the_first_momentum_step(w: Vector, slope: Vector) -> Any:
    return stepped(optim.SGD, w, slope, lr=1.0, momentum=0.5, dampening=0.5) == w - 0.5 * slope


@known("true", N=1)
def adagrad_steps_shrink_under_a_constant_gradient(w: Vector, slope: Vector) -> Any:
    once = stepped(optim.Adagrad, w, slope, lr=0.5)
    twice = stepped(optim.Adagrad, w, slope, slope, lr=0.5)
    return (twice - once).abs() <= (once - w).abs()


@known("false", N=1)
def first_rmsprop_step_is_at_most_the_rate(w: Vector, slope: Vector) -> Any:
    return (stepped(optim.RMSprop, w, slope, lr=0.125) - w).abs() <= 0.125


@known("true", N=1)
def rprop_pauses_when_the_gradient_changes_sign(w: Vector, first: Vector, second: Vector) -> Any:
    paused = stepped(optim.Rprop, w, first, second) == stepped(optim.Rprop, w, first)
    return given(first * second < 0).then(paused)


@known("true")
def stochastic_weight_average_is_the_plain_mean(a: Pair, b: Pair, c: Pair) -> Any:
    average = optim.swa_utils.AveragedModel(scalar_layer(a))
    for value in (a, b, c):
        average.update_parameters(scalar_layer(value))
    return average.module.weight == (a + b + c) / 3


# torch.distributions


@known("true")
def normal_divergence_is_nonnegative(a: Scalar, b: Scalar, s: Scale, t: Scale) -> Any:
    return kl_divergence(distributions.Normal(a, s), distributions.Normal(b, t)) >= 0


@known("false")
def exponential_divergence_is_symmetric(s: Scale, t: Scale) -> Any:
    p, q = distributions.Exponential(s), distributions.Exponential(t)
    return kl_divergence(p, q) == kl_divergence(q, p)


@known("false")
def laplace_entropy_is_nonnegative(centre: Scalar, s: Scale) -> Any:
    return distributions.Laplace(centre, s).entropy() >= 0


@known("true")
def laplace_cdf_undoes_its_quantile(centre: Scalar, s: Scale, p: Chance) -> Any:
    law = distributions.Laplace(centre, s)
    return law.cdf(law.icdf(p)) == p


@known("true")
def log_normal_density_has_the_jacobian_term(centre: Scalar, s: Scale, x: Scale) -> Any:
    base = distributions.Normal(centre, s).log_prob(x.log())
    return distributions.LogNormal(centre, s).log_prob(x) == base - x.log()


@known("true")
def gamma_of_shape_one_is_exponential(rate: Scale, x: Scale) -> Any:
    gamma = distributions.Gamma(torch.ones_like(rate), rate)
    return gamma.log_prob(x) == distributions.Exponential(rate).log_prob(x)


@known("false")
def geometric_mean_is_one_over_the_chance(p: Chance) -> Any:
    return distributions.Geometric(p).mean == 1 / p


@known("true")
def mixture_variance_is_at_least_the_shared_one(logits: Pair, centres: Pair, s: Scale) -> Any:
    parts = distributions.Normal(centres, s)
    mixture = distributions.MixtureSameFamily(distributions.Categorical(logits=logits), parts)
    return mixture.variance >= s * s


@known("true")
def beta_variance_is_below_a_quarter(a: Scale, b: Scale) -> Any:
    return distributions.Beta(a, b).variance < 0.25


@known("true")
def tanh_transform_log_jacobian_is_never_positive(x: Vector) -> Any:
    return distributions.TanhTransform().log_abs_det_jacobian(x, x.tanh()) <= 0


# torchmetrics and scikit-learn


@known("true", N=(1, 3))
def torchmetrics_absolute_error_is_at_most_the_root_square_error(x: Vector, y: Vector) -> Any:
    return metrics.mean_absolute_error(x, y) <= metrics.mean_squared_error(x, y, squared=False)


@known("false")
def torchmetrics_r2_is_nonnegative(x: Triple, y: Triple) -> Any:
    return metrics.r2_score(x, y) >= 0


@known("true")
def torchmetrics_f1_lies_between_precision_and_recall(guess: Flags, truth: Flags) -> Any:
    pair = guess.long(), truth.long()
    precision = metrics.classification.binary_precision(*pair)
    recall = metrics.classification.binary_recall(*pair)
    score = metrics.classification.binary_f1_score(*pair)
    return score >= torch.minimum(precision, recall), score <= torch.maximum(precision, recall)


@known("true")
def torchmetrics_symmetric_percentage_error_is_at_most_two(x: Vector, y: Vector) -> Any:
    return metrics.symmetric_mean_absolute_percentage_error(x, y) <= 2


@known("false")
def sklearn_standard_scaler_uses_the_deviation_of_torch(x: Float[Tensor, "3 1"]) -> Any:
    scaled = torch.from_numpy(preprocessing.StandardScaler().fit_transform(x.numpy()))
    return given(x.std() > 0.5).then(scaled == (x - x.mean()) / x.std())


@known("true")
def sklearn_squared_error_matches_torch(x: Triple, y: Triple) -> Any:
    return F.mse_loss(x, y) == sklearn_metrics.mean_squared_error(x.numpy(), y.numpy())
