"""One hundred claims about timm, transformers, torchvision, torch and two libraries of metrics.

The claims are model-written and model-labelled, without sight of the engine's source.
"""

# mypy: disable-error-code="import-untyped, no-untyped-call, attr-defined, arg-type"

import math
from types import SimpleNamespace
from typing import Annotated, Any

import timm.layers
import timm.loss
import timm.optim
import timm.utils
import torch
from claim_corpus import Mask, Scalar, Vector, gradient, known, stepped
from jaxtyping import Bool, Float, Int
from sklearn import metrics as sklearn_metrics
from sklearn import preprocessing
from timm.data.mixup import mixup_target
from timm.layers.grn import GlobalResponseNorm
from torch import Tensor, distributions, nn, optim
from torch.nn import functional
from torchmetrics import functional as metrics
from torchvision import ops
from torchvision.transforms.v2 import functional as images
from transformers import activations
from transformers.generation import logits_process
from transformers.loss.loss_for_object_detection import dice_loss
from transformers.loss.loss_utils import ForCausalLMLoss
from transformers.models.clip.modeling_clip import image_text_contrastive_loss
from transformers.models.gemma.modeling_gemma import GemmaRMSNorm
from transformers.models.llama import modeling_llama as llama
from transformers.models.t5.modeling_t5 import T5LayerNorm
from transformers.optimization import get_linear_schedule_with_warmup
from transformers.trainer_pt_utils import LabelSmoother

# isort: split
from egs_theory import Below, Positive, Rate, Unit, given, implies

Logits = Float[Tensor, "B C"]
Classes = Int[Tensor, "B"]
Labels = Annotated[Classes, Below("C")]
Padding = Bool[Tensor, "B"]
PerClass = Float[Tensor, "C"]
Scores = Float[Tensor, "1 C"]
Rows = Float[Tensor, "2 2"]
Maps = Float[Tensor, "1 2 2 2"]
Heads = Float[Tensor, "1 1 2 2"]
Box = Float[Tensor, "1 4"]
Picture = Annotated[Float[Tensor, "3 1 2"], Unit]
Scale = Annotated[Scalar, Positive]

NO_PROMPT = torch.zeros(1, 1, dtype=torch.int64)


# timm


@known("true", B=2, C=3)
def timm_label_smoothing_equals_that_of_torch(x: Logits, y: Labels) -> Any:
    expected = functional.cross_entropy(x, y, label_smoothing=0.1)
    return timm.loss.LabelSmoothingCrossEntropy(0.1)(x, y) == expected


@known("false", B=1, C=3)
def timm_label_smoothing_never_lowers_the_loss(x: Logits, y: Labels) -> Any:
    return timm.loss.LabelSmoothingCrossEntropy(0.1)(x, y) >= functional.cross_entropy(x, y)


@known("true")
def timm_soft_target_loss_is_not_negative(x: Logits, target: Annotated[Logits, Unit]) -> Any:
    return timm.loss.SoftTargetCrossEntropy()(x, target) >= 0


@known("false", B=1, C=2)
def timm_binary_cross_entropy_ignores_a_shift_of_the_logits(x: Logits, y: Labels, c: Scalar) -> Any:
    loss = timm.loss.BinaryCrossEntropy()
    return loss(x + c, y) == loss(x, y)


@known("true", B=2, C=4)
def timm_mixup_targets_sum_to_one(y: Labels, x: Logits, lam: Unit) -> Any:
    return mixup_target(y, x.shape[1], lam=lam, smoothing=0.1).sum(-1) == 1


@known("true")
def timm_drop_path_drops_or_doubles_whole_samples(x: Rows) -> Any:
    out = timm.layers.drop_path(x, 0.5, training=True)
    return (out == 0).all(1) | (out == 2 * x).all(1)


@known("true")
def timm_global_response_norm_starts_as_the_identity(x: Maps) -> Any:
    return GlobalResponseNorm(2).to(x.dtype)(x) == x


@known("true")
def timm_layer_norm_2d_centres_the_channels_of_each_pixel(x: Maps) -> Any:
    return timm.layers.LayerNorm2d(2).to(x.dtype)(x).sum(1) == 0


@known("true")
def timm_squeeze_excite_never_amplifies(x: Maps) -> Any:
    return timm.layers.SEModule(2, rd_channels=1).to(x.dtype)(x).abs() <= x.abs()


@known("true")
def timm_avgmax_pool_lies_between_the_mean_and_the_maximum(x: Maps) -> Any:
    pooled = timm.layers.SelectAdaptivePool2d(pool_type="avgmax", flatten=True)(x)
    return pooled >= x.mean((2, 3)), pooled <= x.amax((2, 3))


@known("false")
def timm_hard_mish_is_monotone(x: Scalar, y: Scalar) -> Any:
    return given(x <= y).then(timm.layers.hard_mish(x) <= timm.layers.hard_mish(y))


@known("false")
def timm_blur_pool_commutes_with_a_flip(x: Float[Tensor, "1 1 4 4"]) -> Any:
    pool = timm.layers.BlurPool2d(1).to(x.dtype)
    return pool(x.flip(-1)) == pool(x).flip(-1)


@known("true")
def timm_space_to_depth_keeps_the_energy(x: Float[Tensor, "1 1 4 4"]) -> Any:
    return timm.layers.SpaceToDepth()(x).square().sum() == x.square().sum()


@known("true")
def timm_lion_moves_a_weight_by_at_most_the_rate(w: Vector, g: Vector, h: Vector) -> Any:
    return (stepped(timm.optim.Lion, w, g, h, lr=0.1) - w).abs() <= 0.2


@known("false", N=1)
def timm_lion_always_steps_against_the_latest_gradient(w: Vector, g: Vector, h: Vector) -> Any:
    move = stepped(timm.optim.Lion, w, g, h, lr=0.1) - stepped(timm.optim.Lion, w, g, lr=0.1)
    return move * h <= 0


@known("false", N=1)
def timm_rmsprop_tf_takes_the_step_of_torch_rmsprop(w: Vector, g: Vector) -> Any:
    options = {"lr": 0.01, "alpha": 0.9, "eps": 1e-8}
    return stepped(timm.optim.RMSpropTF, w, g, **options) == stepped(optim.RMSprop, w, g, **options)


@known("true", N=(1, 2))
def timm_adaptive_clipping_never_enlarges_a_gradient(w: Vector, g: Vector) -> Any:
    weight = nn.Parameter(w.clone())
    weight.grad = g.clone()
    timm.utils.adaptive_clip_grad([weight], clip_factor=0.01)
    return weight.grad.abs() <= g.abs()


@known("false", N=2)
def timm_adaptive_clipping_bounds_the_gradient_by_the_weight(w: Vector, g: Vector) -> Any:
    weight = nn.Parameter(w.clone())
    weight.grad = g.clone()
    timm.utils.adaptive_clip_grad([weight], clip_factor=0.01)
    return weight.grad.norm() <= 0.01 * w.norm()


@known("true", B=2, C=3)
def timm_top_two_accuracy_is_at_least_top_one(x: Logits, y: Labels) -> Any:
    first, second = timm.utils.accuracy(x, y, topk=(1, 2))
    return first <= second


@known("true")
def timm_model_ema_is_the_textbook_average(old: Rows, new: Rows) -> Any:
    model = nn.Linear(2, 2, bias=False, dtype=old.dtype).requires_grad_(False)
    model.weight.copy_(old)
    average = timm.utils.ModelEmaV2(model, decay=0.9)
    model.weight.copy_(new)
    average.update(model)
    return average.module.weight == 0.9 * old + 0.1 * new


# transformers


@known("true", N=(1, 3))
def llama_rms_norm_has_a_mean_square_below_one(x: Vector) -> Any:
    return llama.LlamaRMSNorm(len(x))(x).square().mean() < 1


@known("false", N=2)
def llama_rms_norm_ignores_the_scale_of_its_input(x: Vector, c: Scale) -> Any:
    norm = llama.LlamaRMSNorm(2)
    return norm(c * x) == norm(x)


@known("true", N=3)
def gemma_and_llama_norms_agree_when_fresh(x: Vector) -> Any:
    return GemmaRMSNorm(3, eps=1e-6)(x) == llama.LlamaRMSNorm(3, eps=1e-6)(x)


@known("false", N=3)
def t5_layer_norm_centres_its_input(x: Vector) -> Any:
    return T5LayerNorm(3)(x).sum() == 0


@known("true", N=4)
def llama_rotate_half_twice_negates(x: Vector) -> Any:
    return llama.rotate_half(llama.rotate_half(x)) == -x


@known("true")
def llama_rotary_embedding_keeps_dot_products_at_one_position(
    q: Heads, k: Heads, angle: Float[Tensor, "1 2 1"]
) -> Any:
    angles = torch.cat([angle, angle], -1)
    turned_q, turned_k = llama.apply_rotary_pos_emb(q, k, angles.cos(), angles.sin())
    return (turned_q * turned_k).sum(-1) == (q * k).sum(-1)


@known("false")
def llama_repeat_kv_tiles_the_heads(x: Maps) -> Any:
    return llama.repeat_kv(x, 2) == x.repeat(1, 2, 1, 1)


@known("true")
def llama_eager_attention_equals_fused_attention(q: Heads, k: Heads, v: Heads) -> Any:
    module = SimpleNamespace(num_key_value_groups=1, training=False)
    mask = torch.full((1, 1, 2, 2), -math.inf, dtype=q.dtype).triu(1)
    out, _ = llama.eager_attention_forward(module, q, k, v, mask, scaling=0.5)
    fused = functional.scaled_dot_product_attention(q, k, v, is_causal=True, scale=0.5)
    return out.transpose(1, 2) == fused


@known("true", C=(1, 4))
def temperature_warper_keeps_the_greedy_token(x: Scores) -> Any:
    return logits_process.TemperatureLogitsWarper(0.7)(NO_PROMPT, x).argmax() == x.argmax()


@known("false", C=4)
def top_k_warper_keeps_exactly_k_tokens(x: Scores) -> Any:
    return logits_process.TopKLogitsWarper(2)(NO_PROMPT, x).isfinite().sum() == 2


@known("true", C=3)
def top_p_warper_keeps_at_least_its_mass(x: Scores) -> Any:
    kept = logits_process.TopPLogitsWarper(0.8)(NO_PROMPT, x).isfinite()
    return (x.softmax(-1) * kept).sum() >= 0.8


@known("true", C=3)
def min_p_warper_keeps_the_best_score(x: Scores) -> Any:
    return logits_process.MinPLogitsWarper(0.1)(NO_PROMPT, x).max() == x.max()


@known("true", C=3)
def repetition_penalty_never_raises_a_score(
    x: Scores, seen: Annotated[Int[Tensor, "1 2"], Below("C")]
) -> Any:
    return logits_process.RepetitionPenaltyLogitsProcessor(1.25)(seen, x) <= x


@known("false", C=3)
def repetition_penalty_ignores_a_shift_of_the_logits(x: Scores, c: Scalar) -> Any:
    penalise = logits_process.RepetitionPenaltyLogitsProcessor(1.25)
    return penalise(NO_PROMPT, x + c).softmax(-1) == penalise(NO_PROMPT, x).softmax(-1)


@known("false", C=3)
def top_p_and_temperature_commute(x: Scores) -> Any:
    nucleus = logits_process.TopPLogitsWarper(0.8)
    heat = logits_process.TemperatureLogitsWarper(2.0)
    return nucleus(NO_PROMPT, heat(NO_PROMPT, x)) == heat(NO_PROMPT, nucleus(NO_PROMPT, x))


@known("true", B=3, C=2)
def causal_lm_loss_predicts_the_next_token(x: Logits, y: Labels) -> Any:
    return ForCausalLMLoss(x[None], y[None], 2) == functional.cross_entropy(x[:-1], y[1:])


@known("false", B=3, C=2)
def causal_lm_loss_is_finite_under_any_padding(x: Logits, y: Labels, padded: Padding) -> Any:
    return ForCausalLMLoss(x[None], y.masked_fill(padded, -100)[None], 2).isfinite()


@known("true", B=2, C=3)
def trainer_label_smoother_equals_that_of_torch(x: Logits, y: Labels) -> Any:
    expected = functional.cross_entropy(x, y, label_smoothing=0.1)
    return LabelSmoother(epsilon=0.1)({"logits": x}, y) == expected


@known("true")
def clip_loss_treats_images_and_texts_alike(similarity: Float[Tensor, "3 3"]) -> Any:
    return image_text_contrastive_loss(similarity) == image_text_contrastive_loss(similarity.T)


@known("true", C=2)
def detr_dice_loss_lies_between_zero_and_one(x: Scores, target: Annotated[Scores, Unit]) -> Any:
    loss = dice_loss(x, target, 1)
    return loss >= 0, loss <= 1


@known("false")
def quick_gelu_is_within_a_hundredth_of_gelu(x: Vector) -> Any:
    return (activations.QuickGELUActivation()(x) - functional.gelu(x)).abs() <= 0.01


@known("false", N=1)
def linear_warmup_moves_the_weights_on_the_first_step(w: Vector, g: Vector) -> Any:
    weight = nn.Parameter(w.clone())
    optimizer = optim.SGD([weight], lr=0.1)
    get_linear_schedule_with_warmup(optimizer, num_warmup_steps=4, num_training_steps=10)
    weight.grad = g.clone()
    optimizer.step()
    return implies(g != 0, weight.detach() != w)


# torchvision


def proper(box: Tensor) -> Tensor:
    return box[:, 2:] > box[:, :2]


@known("true")
def box_iou_of_proper_boxes_lies_between_zero_and_one(a: Box, b: Box) -> Any:
    iou = ops.box_iou(a, b)
    return given(proper(a), proper(b)).then((iou >= 0) & (iou <= 1))


@known("false")
def box_iou_of_an_ordered_box_with_itself_is_one(a: Box) -> Any:
    return given(a[:, 2:] >= a[:, :2]).then(ops.box_iou(a, a) == 1)


@known("true")
def generalized_box_iou_is_at_most_box_iou(a: Box, b: Box) -> Any:
    return given(proper(a), proper(b)).then(ops.generalized_box_iou(a, b) <= ops.box_iou(a, b))


@known("false")
def generalized_box_iou_loss_is_at_most_one(a: Box, b: Box) -> Any:
    return given(proper(a), proper(b)).then(ops.generalized_box_iou_loss(a, b) <= 1)


@known("true")
def box_convert_to_centres_and_back_is_the_identity(boxes: Float[Tensor, "N 4"]) -> Any:
    return ops.box_convert(ops.box_convert(boxes, "xyxy", "cxcywh"), "cxcywh", "xyxy") == boxes


@known("true")
def clipping_a_box_to_the_image_never_grows_it(a: Box) -> Any:
    return given(proper(a)).then(
        ops.box_area(ops.clip_boxes_to_image(a, (4, 6))) <= ops.box_area(a)
    )


@known("false")
def nms_keeps_one_of_two_boxes_that_overlap_by_the_threshold(a: Box, b: Box) -> Any:
    kept = ops.nms(torch.cat([a, b]), a.new_tensor([0.9, 0.8]), 0.5)
    return given(proper(a), proper(b), ops.box_iou(a, b) >= 0.5).then(len(kept) == 1)


@known("true")
def focal_loss_is_at_most_binary_cross_entropy(x: Vector, hit: Mask) -> Any:
    target = hit.to(x.dtype)
    plain = functional.binary_cross_entropy_with_logits(x, target, reduction="none")
    return ops.sigmoid_focal_loss(x, target) <= plain


@known("false", N=2)
def focal_loss_with_gamma_zero_is_binary_cross_entropy(x: Vector, hit: Mask) -> Any:
    target = hit.to(x.dtype)
    plain = functional.binary_cross_entropy_with_logits(x, target, reduction="none")
    return ops.sigmoid_focal_loss(x, target, gamma=0) == plain


@known("true")
def frozen_batch_norm_equals_batch_norm_in_eval(
    x: Maps, mean: Float[Tensor, "2"], variance: Annotated[Float[Tensor, "2"], Positive]
) -> Any:
    frozen = ops.FrozenBatchNorm2d(2).to(x.dtype)
    frozen.running_mean.copy_(mean)
    frozen.running_var.copy_(variance)
    return frozen(x) == functional.batch_norm(x, mean, variance, training=False)


@known("true")
def image_normalize_with_halves_lands_between_minus_one_and_one(x: Picture) -> Any:
    return images.normalize(x, [0.5] * 3, [0.5] * 3).abs() <= 1


@known("false")
def grayscale_leaves_a_gray_image_unchanged(x: Annotated[Float[Tensor, "1 1 2"], Unit]) -> Any:
    return images.rgb_to_grayscale(x.repeat(3, 1, 1)) == x


@known("false")
def brightening_then_darkening_restores_an_image(x: Picture) -> Any:
    return images.adjust_brightness(images.adjust_brightness(x, 2.0), 0.5) == x


@known("true")
def solarize_at_a_half_leaves_nothing_brighter_than_a_half(x: Picture) -> Any:
    return images.solarize(x, 0.5) <= 0.5


@known("true")
def bilinear_resize_stays_within_the_range_of_the_image(x: Float[Tensor, "1 2 2"]) -> Any:
    large = images.resize(x, [4, 4], antialias=False)
    return large >= x.min(), large <= x.max()


@known("false")
def center_crop_commutes_with_a_horizontal_flip(x: Float[Tensor, "1 3 3"]) -> Any:
    cropped = images.center_crop(x, [2, 2])
    return images.center_crop(images.horizontal_flip(x), [2, 2]) == images.horizontal_flip(cropped)


# torch.nn


@known("true")
def cross_entropy_gradient_sums_to_zero_over_classes(x: Logits, y: Labels) -> Any:
    return gradient(lambda z: functional.cross_entropy(z, y), x).sum(-1) == 0


@known("false", B=2, C=2)
def weighted_cross_entropy_is_the_mean_of_its_terms(
    x: Logits, y: Labels, weight: Annotated[PerClass, Positive]
) -> Any:
    terms = functional.cross_entropy(x, y, weight, reduction="none")
    return functional.cross_entropy(x, y, weight) == terms.mean()


@known("true")
def huber_loss_is_delta_times_smooth_l1(x: Vector, y: Vector) -> Any:
    return nn.HuberLoss(delta=2.0)(x, y) == 2 * nn.SmoothL1Loss(beta=2.0)(x, y)


@known("false", B=1, C=2)
def kl_div_loss_is_not_negative_in_each_element(x: Logits, y: Logits) -> Any:
    return functional.kl_div(x.log_softmax(-1), y.softmax(-1), reduction="none") >= 0


@known("true")
def group_norm_with_one_group_is_layer_norm(x: Float[Tensor, "1 2 2"]) -> Any:
    return functional.group_norm(x, 1) == functional.layer_norm(x, (2, 2))


@known("false")
def batch_norm_tracks_the_variance_that_it_divides_by(x: Float[Tensor, "3 1"]) -> Any:
    norm = nn.BatchNorm1d(1, momentum=1.0, dtype=x.dtype)
    norm(x)
    return norm.running_var == x.var(0, correction=0)


@known("true")
def circular_convolution_commutes_with_a_roll(x: Float[Tensor, "1 1 4"]) -> Any:
    conv = nn.Conv1d(1, 1, 3, padding=1, padding_mode="circular", dtype=x.dtype)
    return conv(x.roll(1, -1)) == conv(x).roll(1, -1)


@known("true")
def gru_cell_keeps_its_state_between_minus_one_and_one(
    x: Float[Tensor, "1 2"], h: Float[Tensor, "1 2"]
) -> Any:
    return given(h.abs() <= 1).then(nn.GRUCell(2, 2, dtype=x.dtype)(x, h).abs() <= 1)


@known("false")
def lstm_cell_keeps_its_memory_between_minus_one_and_one(
    x: Float[Tensor, "1 1"], h: Float[Tensor, "1 1"], c: Float[Tensor, "1 1"]
) -> Any:
    _, memory = nn.LSTMCell(1, 1, dtype=x.dtype)(x, (h, c))
    return given(h.abs() <= 1, c.abs() <= 1).then(memory.abs() <= 1)


@known("true")
def multihead_self_attention_commutes_with_a_swap_of_tokens(x: Rows) -> Any:
    attention = nn.MultiheadAttention(2, 1, dtype=x.dtype)
    swapped = x.flip(0)
    return attention(swapped, swapped, swapped)[0] == attention(x, x, x)[0].flip(0)


@known("false")
def pairwise_distance_from_a_point_to_itself_is_zero(x: Rows) -> Any:
    return nn.PairwiseDistance()(x, x) == 0


@known("true")
def pixel_unshuffle_undoes_pixel_shuffle(x: Float[Tensor, "1 4 1 2"]) -> Any:
    return nn.PixelUnshuffle(2)(nn.PixelShuffle(2)(x)) == x


@known("false")
def fold_undoes_unfold(x: Float[Tensor, "1 1 2 3"]) -> Any:
    return nn.Fold((2, 3), 2)(nn.Unfold(2)(x)) == x


# torch.optim


@known("true")
def sgd_with_momentum_follows_the_heavy_ball(w: Vector, g: Vector, h: Vector) -> Any:
    return stepped(optim.SGD, w, g, h, lr=0.1, momentum=0.9) == w - 0.1 * g - 0.1 * (0.9 * g + h)


@known("false")
def sgd_dampens_the_first_gradient(w: Vector, g: Vector) -> Any:
    return stepped(optim.SGD, w, g, lr=0.1, momentum=0.9, dampening=0.5) == w - 0.05 * g


@known("true")
def adam_first_step_is_shorter_than_the_rate(w: Vector, g: Vector) -> Any:
    return (stepped(optim.Adam, w, g, lr=0.01) - w).abs() <= 0.01


@known("false", N=1)
def adam_with_weight_decay_is_adamw(w: Vector, g: Vector) -> Any:
    options = {"lr": 0.1, "weight_decay": 0.1}
    return stepped(optim.Adam, w, g, **options) == stepped(optim.AdamW, w, g, **options)


@known("true")
def adamw_without_a_gradient_only_decays(w: Vector) -> Any:
    return stepped(optim.AdamW, w, torch.zeros_like(w), lr=0.5, weight_decay=0.25) == 0.875 * w


@known("false", N=1)
def rmsprop_first_step_is_shorter_than_the_rate(w: Vector, g: Vector) -> Any:
    return (stepped(optim.RMSprop, w, g, lr=0.01) - w).abs() <= 0.01


@known("true", N=(1, 2))
def adagrad_steps_shrink_under_a_constant_gradient(w: Vector, g: Vector) -> Any:
    one, two = stepped(optim.Adagrad, w, g, lr=0.1), stepped(optim.Adagrad, w, g, g, lr=0.1)
    return (two - one).abs() <= (one - w).abs()


@known("true", N=2)
def adamax_maximizing_is_minimizing_the_negative(w: Vector, g: Vector) -> Any:
    return stepped(optim.Adamax, w, g, maximize=True) == stepped(optim.Adamax, w, -g)


@known("true")
def swa_model_holds_the_mean_of_its_checkpoints(checkpoints: Float[Tensor, "3 1 2"]) -> Any:
    model = nn.Linear(2, 1, bias=False, dtype=checkpoints.dtype).requires_grad_(False)
    average = optim.swa_utils.AveragedModel(model)
    for checkpoint in checkpoints:
        model.weight.copy_(checkpoint)
        average.update_parameters(model)
    return average.module.weight == checkpoints.mean(0)


# torch.distributions


@known("true")
def kl_between_normals_is_not_negative(m: Scalar, s: Scale, n: Scalar, t: Scale) -> Any:
    return distributions.kl_divergence(distributions.Normal(m, s), distributions.Normal(n, t)) >= 0


@known("false")
def kl_between_bernoullis_is_symmetric(
    p: Annotated[Scalar, Rate], q: Annotated[Scalar, Rate]
) -> Any:
    first, second = distributions.Bernoulli(p), distributions.Bernoulli(q)
    return distributions.kl_divergence(first, second) == distributions.kl_divergence(second, first)


@known("false")
def normal_log_prob_is_never_positive(m: Scalar, s: Scale, x: Scalar) -> Any:
    return distributions.Normal(m, s).log_prob(x) <= 0


@known("true")
def categorical_probabilities_ignore_a_shift_of_the_logits(x: Vector, c: Scalar) -> Any:
    shifted = distributions.Categorical(logits=x + c)
    return shifted.probs == distributions.Categorical(logits=x).probs


@known("true")
def exponential_distribution_is_memoryless(rate: Scale, s: Scale, t: Scale) -> Any:
    cdf = distributions.Exponential(rate).cdf
    return 1 - cdf(s + t) == (1 - cdf(s)) * (1 - cdf(t))


@known("true")
def laplace_icdf_inverts_its_cdf(m: Scalar, s: Scale, p: Annotated[Scalar, Rate]) -> Any:
    laplace = distributions.Laplace(m, s)
    return laplace.cdf(laplace.icdf(p)) == p


@known("false")
def log_normal_mean_is_the_exponential_of_its_location(m: Scalar, s: Scale) -> Any:
    return distributions.LogNormal(m, s).mean == m.exp()


@known("true")
def beta_variance_is_below_a_quarter(a: Scale, b: Scale) -> Any:
    return distributions.Beta(a, b).variance < 0.25


# torch.nn.utils


@known("true")
def clip_grad_norm_bounds_the_norm(g: Vector) -> Any:
    weight = nn.Parameter(torch.zeros_like(g))
    weight.grad = g.clone()
    nn.utils.clip_grad_norm_([weight], 1.0)
    return weight.grad.norm() <= 1


@known("false", N=2)
def clip_grad_norm_leaves_a_gradient_within_the_bound_alone(g: Vector) -> Any:
    weight = nn.Parameter(torch.zeros_like(g))
    weight.grad = g.clone()
    nn.utils.clip_grad_norm_([weight], 1.0)
    return given(g.norm() <= 1).then(weight.grad == g)


@known("false", N=2)
def clip_grad_value_keeps_the_direction(g: Vector) -> Any:
    weight = nn.Parameter(torch.zeros_like(g))
    weight.grad = g.clone()
    nn.utils.clip_grad_value_([weight], 1.0)
    return weight.grad[0] * g[1] == weight.grad[1] * g[0]


@known("true")
def fusing_a_linear_layer_with_batch_norm_keeps_the_output(
    x: Rows, mean: Float[Tensor, "2"], variance: Annotated[Float[Tensor, "2"], Positive]
) -> Any:
    linear, norm = nn.Linear(2, 2, dtype=x.dtype).eval(), nn.BatchNorm1d(2, dtype=x.dtype).eval()
    norm.running_mean, norm.running_var = mean.clone(), variance.clone()
    return nn.utils.fuse_linear_bn_eval(linear, norm)(x) == norm(linear(x))


@known("true")
def pad_sequence_keeps_the_sum_of_each_sequence(
    a: Float[Tensor, "3"], b: Float[Tensor, "2"]
) -> Any:
    sums = nn.utils.rnn.pad_sequence([a, b], batch_first=True).sum(1)
    return sums == torch.stack([a.sum(), b.sum()])


@known("true")
def weight_norm_keeps_a_weight_with_nonzero_rows(w: Rows) -> Any:
    layer = nn.Linear(2, 2, bias=False, dtype=w.dtype)
    layer.weight = nn.Parameter(w.clone())
    wrapped = nn.utils.parametrizations.weight_norm(layer)
    return given((w != 0).any(1)).then(wrapped.weight == w)


# torchmetrics and scikit-learn


@known("true", N=(1, 3))
def torchmetrics_squared_mae_is_at_most_mse(x: Vector, y: Vector) -> Any:
    return metrics.mean_absolute_error(x, y).square() <= metrics.mean_squared_error(x, y)


@known("false", N=3)
def torchmetrics_r2_is_not_negative(x: Vector, y: Vector) -> Any:
    return metrics.r2_score(x, y) >= 0


@known("true")
def torchmetrics_smape_is_symmetric(x: Vector, y: Vector) -> Any:
    smape = metrics.symmetric_mean_absolute_percentage_error
    return smape(x, y) == smape(y, x)


@known("false", N=3)
def torchmetrics_f1_is_the_same_for_either_class(guess: Mask, truth: Mask) -> Any:
    f1 = metrics.classification.binary_f1_score
    return f1(guess.long(), truth.long()) == f1((~guess).long(), (~truth).long())


@known("true", N=3)
def sklearn_max_error_is_at_least_the_median_error(x: Vector, y: Vector) -> Any:
    median = sklearn_metrics.median_absolute_error(x.numpy(), y.numpy())
    return bool(sklearn_metrics.max_error(x.numpy(), y.numpy()) >= median - 1e-6)


@known("false")
def sklearn_standard_scaler_gives_a_sample_deviation_of_one(x: Float[Tensor, "3 1"]) -> Any:
    scaled = preprocessing.StandardScaler().fit_transform(x.numpy())
    return given(x.std() >= 1).then(bool(abs(scaled.std(ddof=1) - 1) <= 1e-3))
