"""Each rule against torch, on seeded inputs that are full of ties, kinks and infinities.

A case is traced once on variables, and its formulas are then evaluated exactly at each input.
"""

import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from egs_theory._engine.clock import Clock
from egs_theory._engine.formulas import expressions as ex
from egs_theory._engine.formulas.constants import constant
from egs_theory._engine.tracing import operations
from egs_theory._engine.tracing.interception import Interception
from egs_theory._engine.tracing.recorder import Recorder
from egs_theory._engine.tracing.rules import RULES
from egs_theory._engine.tracing.shadows import Shadows
from egs_theory._engine.tracing.tracer import Tracer

pytestmark = pytest.mark.slow

aten = torch.ops.aten
KINKS = [0.0, 0.0, 1.0, -1.0, 0.5, -0.5, 2.0, 3.0, -3.0, 1.5, 2.5, 0.25, 6.0]
SPECIALS = [math.inf, -math.inf, math.nan]

# x and y are 2 × 3 floats, and k is 2 × 3 whole numbers from 0 to 2.
WITH_SPECIALS = """
x.add(y, alpha=2); x.sub(y, alpha=3); 1 - x; x * y; x / y; -x; x.abs(); x.reciprocal(); x.sign()
x.sgn(); x.floor(); x.ceil(); x.trunc(); x.round(); x**2; x**-1; x**y; 2**x; x.sqrt(); x.rsqrt()
x.exp(); x.exp2(); x.expm1(); x.log(); x.log1p(); x.log2(); x.log10(); x.logaddexp(y); x.xlogy(y)
x.erf(); x.erfc(); x.sin(); x.cos(); x.atan(); x.sinh(); x.cosh(); x.tanh(); x.atanh(); x.sigmoid()
x.maximum(y); x.minimum(y); x.clamp(-1, 1); x.clamp(y, -y); x.clamp_min(0); x.clamp_max(1); x.relu()
x.nan_to_num(0, 1, 2); x == y; x != y; x < y; x <= 1; x > y; x >= y; x.isnan(); x.isinf()
x.isposinf(); x.isneginf(); x.isfinite(); x.isclose(y); x.where(x > 0, y); x.masked_fill(k == 1, 2)
x.sum(); x.sum(0); x.mean(1); x.nansum(); x.prod(1); x.amax(1); x.amin(0); x.aminmax(); x.max(1)
x.min(1); x.max(); x.argmax(1); x.argmin(); x.softmax(1); x.log_softmax(1); x.logsumexp(1)
aten._safe_softmax(x, 1); x.sort(dim=1, stable=True); x.sort(dim=1, descending=True, stable=True)
x.topk(2).values; x.kthvalue(2).values; x.median(); x.cummax(1); x.cummin(1); x.cumsum(1); x @ y.T
x.norm(); x.norm(1); x.var(1); torch.special.entr(x); x.bool(); x.count_nonzero(); x.any(1); x.all()
x.addcmul(y, y); x.addcdiv(x, y); torch.special.xlog1py(x, y); F.softplus(x); x.std(1); x @ y[0]
x[0] @ y[0]; x[None] @ y.T[None]; torch.baddbmm(x[None, :, :2], x[None], y.T[None]); x.logical_not()
x.logical_and(y); x.logical_or(y); x.logical_xor(y); torch.isin(x, y[0])
x.fmax(y); x.fmin(y); x.asinh(); x.acosh(); F.max_pool2d(x[None], 2, 1, 1, return_indices=True)
torch.bucketize(x, torch.tensor([0.0, 1])); torch.searchsorted(torch.ones(2, 2), y, side="right")
"""
FINITE = """
x.div(2, rounding_mode="floor"); x.div(2, rounding_mode="trunc"); x // 2; x % 2; x.fmod(2); x.frac()
(k - 1) // 2; (k - 1) % 2; k / 2; x.long(); (k * 100).to(torch.int8); (k - 1).to(torch.uint8)
x.round(decimals=1); x.addcmul(y, y, value=2); x.addcdiv(x, y); x.lerp(y, 0.25); x.lerp(y, x)
x**1.5; x**0.25; x.hypot(y); x.logit(); x.logit(0.1); torch.special.xlog1py(x, y); x.tan(); x.asin()
x.acos(); F.threshold(x, 1, 5); F.prelu(x, y[0]); F.hardsigmoid(x); F.hardswish(x); F.hardshrink(x)
F.softshrink(x); F.mish(x); F.celu(x, 2); F.glu(x, 0); (k > 0) & (x > 0); (k > 0) | (x > 0)
~(k > 0); (k > 0) ^ (x > 0); x.clone()
(k > 0) + (x > 0); x.clone().copy_(y[0]); x.clone().fill_(2); x.clone().zero_()
torch.full((2,), 0.1); x.new_full((2,), 3); torch.full_like(x, 2); torch.zeros(2)
torch.zeros_like(x); x.new_zeros(2); torch.ones(2); x.new_ones(2)
aten._efficientzerotensor([2]).clone(); aten.lift_fresh_copy(x); torch.arange(1, 2, 0.25)
torch.eye(2); torch.linspace(0, 1, 4); x.norm(3); x.norm(math.inf); x.norm(-math.inf); x.norm(0)
aten.norm(x, 2); x.dist(y); torch.cdist(x, y); torch.var_mean(x, 0); torch.std_mean(x, correction=0)
x.cumprod(1); x.logcumsumexp(1); x @ y[0]; x[0] @ y[0]; x[0].vdot(y[0])
torch.einsum("ij,kj->ik", x, y); x.trace(); torch.addmm(x[:, :2], x, y.T, beta=2, alpha=3)
torch.baddbmm(x[None, :, :2], x[None], y.T[None]); torch.addmv(x[:, 0], x, y[0])
torch.addr(x, y[:, 0], y[0]); x[:, :2].det(); x.quantile(0.3); aten._is_all_true(x > 0)
aten._is_any_true(x > 0); x.topk(2, sorted=False).values.sum(1)
x.gather(1, k); x.scatter(1, k[:, :1], y)
x.scatter(1, k, 2); x.scatter_add(1, k, y); x.take(k); x[:, k[0]]
x.scatter_reduce(1, k, y, "amax", include_self=False); x.scatter_reduce(1, k, y, "mean"); x.T[k - 3]
x[k[0] % 2, k[1]]; x[None].expand(3, 2, 3)[k[0], :, k[1]]; aten._unsafe_index(x.T, [k]); x.flip(1)
x.T.index_put((k[0],), y.T, accumulate=True); x.index_select(1, k[0])
x.index_add(1, k[0], y, alpha=2); x.index_fill(1, k[0], 2); x.index_copy(1, k[0, :1], y[:, :1])
F.one_hot(k, 3); x.roll(1); x.tril(); torch.cat([x, k]); torch.stack([x, y], 1); x.repeat(2, 1)
F.pad(x, (1, 0), value=2.5); x.diag_embed()
F.conv1d(x[None], y[None, :, :2], y[0, :1], padding=1, stride=2); F.group_norm(x[None], 1)
x.cross(y, 1); F.multi_margin_loss(x, k[:, 0]); F.rms_norm(x, (3,), eps=0.5)
torch.add(x, y, out=torch.empty_like(x)); x.clone().T[1:].mul_(2)._base
aten._index_put_impl_(x.clone(), [k[0, :1] % 2], y[:1]); x.heaviside(y); torch.isin(x, y[0])
torch.isin(k, 1, invert=True); torch.pdist(x.T); x.renorm(2, 0, 1)
(x @ x.T + torch.eye(2)).inverse(); torch.linalg.solve(x @ x.T + torch.eye(2), y)
x[:, :2].slogdet(); torch.linalg.solve(x @ x.T + torch.eye(2), y[:, 0]); k.to(torch.uint8) < 257
k.to(torch.int8) % 258; torch.linalg.solve(x @ x.T + torch.eye(2), y.T, left=False)
x.unsafe_split(2, 1); torch.addbmm(x[:, :2], x[None], y.T[None]); x.deg2rad(); x.rad2deg()
F.conv_transpose1d(x[None], y[:, None], y[0, :1], stride=2, padding=1, output_padding=1)
F.max_pool2d(x[None], 2, ceil_mode=True); F.fold(x.reshape(1, 2, 3), (1, 4), (1, 2))
F.affine_grid(x[None], [1, 1, 2, 2], False); F.pad(x[None], (1, 1), mode="circular")
F.grid_sample(x[None, None], y[None, None, :, :2] / 4, align_corners=False)
F.channel_shuffle(x.reshape(1, 6, 1), 2); x.masked_scatter(torch.eye(2, 3) > 0, y)
(k - 2) >> 1; (k - 1) << 3; k.bitwise_right_shift(1); k.to(torch.int8).bitwise_left_shift(7)
k.clone().__irshift__(1); k.clone().__ilshift__(2); (x.abs() + 0.25).digamma(); (x / 8).erfinv()
torch.linalg.cholesky(x @ x.T + torch.eye(2)); F.bilinear(x, y, (x.T @ y)[None])
torch.linalg.solve_triangular(x[:, :2].abs() + 1, y, upper=True); (x * 0 + math.pi / 6 * 7).cos()
torch.linalg.solve_triangular(x[:, :2], y.T, upper=True, left=False, unitriangular=True)
torch.nn.utils.rnn.pack_padded_sequence(x, [3, 1], True).data
"""
# The value and the gradient of these are both compared.
DIFFERENTIATED = """
x.relu(); x.abs(); x.clamp(-1, 1); x.maximum(y); x.max(); x.amax(1); x.max(1).values; x.sqrt()
x.norm(); F.leaky_relu(x); F.hardtanh(x); F.relu6(x); x.sigmoid(); x.tanh(); F.silu(x)
F.softplus(x, 2, 4); F.logsigmoid(x); F.elu(x); F.selu(x); F.gelu(x); F.gelu(x, approximate="tanh")
x.softmax(1); x.std(); x.log_softmax(0); x.logsumexp(1); x.mean(); x.var(1); x.prod(); x[0]
x[:, 1:]; x.diagonal(); x.cumsum(1); F.mse_loss(x, y); F.l1_loss(x, y)
F.huber_loss(x, y, delta=0.5); F.smooth_l1_loss(x, y, reduction="none"); F.soft_margin_loss(x, y)
F.binary_cross_entropy(x.sigmoid(), y.sigmoid(), y.abs(), reduction="sum")
F.binary_cross_entropy_with_logits(x, y, y.abs(), pos_weight=y[0]); F.cross_entropy(x, k[:, 0])
F.cross_entropy(x, k[:, 0], y[0].abs() + 1, ignore_index=1, label_smoothing=0.1)
F.embedding(k, x.T); F.nll_loss(x[0], k[0, 0], reduction="none"); F.layer_norm(x, (3,), y[0], y[1])
F.normalize(x); F.batch_norm(x, None, None, training=True); F.cosine_similarity(x, y)
x.sort(dim=1, stable=True).values; F.scaled_dot_product_attention(x[None], y[None], x[None])
x.where(x > 0, x.log()); x.logit(0.1); F.hardswish(x); F.hardsigmoid(x); F.mish(x); F.hardshrink(x)
(x.abs() + 0.5).lgamma(); F.max_pool3d(x[None, None], (1, 2, 2), 1)
F.softshrink(x); F.prelu(x, y[0]); F.glu(x, 0); F.group_norm(x[None], 1); torch.cdist(x, y)
torch.cdist(x, y, 1); F.max_pool1d(x, 2, 1)
F.conv1d(x[None], y[:, None, :2], x[:, 0], padding=2, dilation=2, groups=2)
F.avg_pool1d(x, 2, 1, 1); F.conv2d(y[None, None], x[None, None], stride=(1, 2), padding=1)
F.adaptive_avg_pool1d(x, 2); F.max_pool2d(x[None], (1, 2), padding=(0, 1))
F.interpolate(x[None], 4); F.interpolate(x[None, None], 4); F.interpolate(x[None], 5, mode="linear")
F.interpolate(x[None, None], 4, mode="bilinear"); F.cross_entropy(x[None], k[:1] % 2)
F.cross_entropy(x[None], k[:1], ignore_index=2, reduction="none")
F.scaled_dot_product_attention(x, y, x, is_causal=True, scale=0.5)
F.avg_pool3d(x[None, None], (1, 2, 2)); F.adaptive_avg_pool3d(x[None, None], (1, 1, 2))
F.interpolate(x[None, None, None], 2); F.interpolate(x[None, None, None], 2, mode="trilinear")
F.interpolate(x[None], 2, mode="nearest-exact"); F.interpolate(x[None, None], 2, mode="bicubic")
F.interpolate(x[None, None], 2, mode="nearest-exact"); F.pad(x, (1, 1), "replicate")
F.interpolate(x[None, None, None], 2, mode="nearest-exact"); F.pad(x, (1, 1), "reflect")
F.interpolate(x[None, None], 2, mode="bilinear", antialias=True); F.pad(x[None], [1] * 4, "reflect")
F.interpolate(x[None, None], 2, mode="bicubic", antialias=True)
F.pad(x[None], [1] * 4, "replicate")
F.pad(x[None, None], [1, 0] + [0] * 4, "reflect"); F.pad(x[None, None], [1] * 6, "replicate")
"""


def listed(text):
    return [case.strip() for case in text.replace("\n", ";").split(";") if case.strip()]


CASES = [
    *((case, "specials") for case in listed(WITH_SPECIALS)),
    *((case, "finite") for case in listed(FINITE)),
    *((case, "gradient") for case in listed(DIFFERENTIATED)),
]


EXERCISED = {}


def outputs(case, kind, x, y, k):
    x.requires_grad_(kind == "gradient")
    result = eval(case, {**globals(), "F": F}, {"x": x, "y": y, "k": k})
    if kind == "gradient":
        scales = torch.ones_like(result).flatten().cumsum(0).reshape(result.shape)
        return [result, *torch.autograd.grad(result, x, scales)]
    return list(result) if isinstance(result, tuple) else [result]


@pytest.fixture(autouse=True)
def in_float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def traced(case, kind):
    recorder = Recorder(Clock(600))
    shadows = Shadows(recorder, ())
    tracer = Tracer(recorder, shadows, 0)
    kinds = {"x": "real", "y": "real", "k": "whole"}
    inputs = [recorder.variables(name, (2, 3), kinds[name], "input") for name in kinds]
    # A variable is finite, so a quotient stands for a value that may not be.
    values = [
        inputs[i] / recorder.variables(f"under {i}", (2, 3), "real", "input")
        if kind == "specials"
        else inputs[i]
        for i in (0, 1)
    ]
    tensors = [
        *(shadows.tensor(v, torch.float64) for v in values),
        shadows.tensor(inputs[2], torch.int64),
    ]
    with recorder.active():
        with Interception(tracer).installed(), tracer:
            results = outputs(case, kind, *tensors)
        assert not recorder.choices
        formulas = [shadows.read(result) for result in results]
    return [*values, inputs[2]], formulas, recorder


@pytest.mark.parametrize(("case", "kind"), CASES)
def test_a_rule_computes_what_torch_does(case, kind):
    inputs, formulas, recorder = traced(case, kind)
    EXERCISED[case, kind] = recorder.operations
    generator = np.random.default_rng(0)
    for trial in range(5):
        pool = KINKS[: 4 if trial == 1 else None] + SPECIALS * (kind == "specials" and trial > 1)
        draws = [*generator.choice(pool, (2, 2, 3)), generator.integers(3, size=(2, 3))]
        known = {
            variable: constant(value.item())
            for variables, drawn in zip(inputs, draws, strict=True)
            for variable, value in zip(variables.flat, drawn.flat, strict=True)
        }
        if ex.substitute([ex.every(recorder.limits)], known)[0] is not ex.TRUE:
            assert trial > 1 or kind != "specials"
            continue
        expected = outputs(case, kind, *map(torch.tensor, draws))
        for formula, tensor in zip(formulas, expected, strict=True):
            free = [v for v in ex.variables_in(formula.flat) if v.payload.role == "tie"]
            exact = ex.substitute(list(formula.flat), known | dict.fromkeys(free, ex.ZERO))
            found = np.reshape([ex.approximate(value) for value in exact], formula.shape)
            np.testing.assert_allclose(
                found, tensor.detach().double(), rtol=1e-7, atol=1e-9, err_msg=str(draws)
            )


def test_every_rule_has_a_case():
    used = set().union(*(EXERCISED.get(case) or traced(*case)[2].operations for case in CASES))
    # These two branch or raise, so test_torch_code.py tries them in whole claims.
    assert {*RULES, *operations.LINEAR} - used == {"bincount", "_assert_async"}


@pytest.mark.slow
def test_a_sample_of_torchs_own_database():
    """It is run apart, since importing the database freezes some of torch's settings."""
    script = Path(__file__).parents[3] / "benchmarks" / "claim_rules.py"
    names = ["clamp", "index_add", "cumsum", "logsumexp", "nn.functional.layer_norm"]
    done = subprocess.run(
        [sys.executable, script, *names], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads(done.stdout)["samples"]["agrees"] > 50
