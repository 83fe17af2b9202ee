"""Causality, batch independence and padding: proofs, leaks, and what must never be proved."""

import math
import random
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.spatial.distance import cdist
from torch import nn

from egs_theory import ClaimError, Ledger, properties, settle

T = 6
X = torch.randn(2, T, 4, generator=torch.Generator().manual_seed(0))
PAST = torch.ones(T, T).tril().bool()
MASK = torch.tensor([[1, 1, 1, 1, 0, 0], [0, 1, 1, 1, 1, 1]])
WEIGHT = X[0].T @ X[1] / 4
EXPERTS = torch.stack([WEIGHT, WEIGHT.T, -WEIGHT, WEIGHT @ WEIGHT])
with torch.random.fork_rng([]):
    torch.manual_seed(0)
    LSTM, GRU = nn.LSTM(4, 3, 2, batch_first=True), nn.GRU(4, 3, batch_first=True)


def decide(claim):
    return settle(claim, timeout=600, examples=30)


def named(cases):
    return pytest.mark.parametrize("f", cases.values(), ids=cases)


def attend(x, masked):
    return masked(x @ x.mT / 2).softmax(-1) @ x


def by_hand(scores):
    weights = (scores - scores.amax(-1, keepdim=True)).exp()
    return weights / weights.sum(-1, keepdim=True)


def fused(x, **options):
    return F.scaled_dot_product_attention(*[x[:, None]] * 3, **options)[:, 0]


def routed(x, shift=0, back=None):
    """Rows are sorted by their expert, multiplied in groups, and put back."""
    rows = x.flatten(0, 1)
    keys, order = rows.topk(2).indices.reshape(-1).sort()
    ends = torch.histc(keys.float(), bins=4, min=0, max=3).cumsum(0, dtype=torch.int32)
    done = torch._grouped_mm(
        rows[order // 2], EXPERTS, offs=(ends - 1).clamp(min=0) if shift else ends
    )
    if shift:
        done[-1] = 0
    return (back or (lambda rows: rows))(done.relu())[order.argsort()].view(2, T, 2, 4).sum(2)


def written_in_steps(x, ahead=0):
    y = torch.empty_like(x)
    for t in range(T):
        y.transpose(0, 1)[t].copy_(x[:, min(t + ahead, T - 1)]).mul_(2)
    return y


def under_inference_mode(x):
    with torch.inference_mode():
        return F.linear(x, WEIGHT).cumsum(1)


def conv(x, *padding, weight=None):
    weight = EXPERTS[:3].permute(1, 2, 0) if weight is None else weight
    return F.conv1d(F.pad(x.mT, padding), weight).mT


CAUSAL = {
    "minus infinity": lambda x: attend(x, lambda s: s.masked_fill(~PAST, -math.inf)),
    "filled": lambda x: attend(x, lambda s: s.masked_fill(~PAST, -1e9)),
    "assigned": lambda x: attend(
        x, lambda s: s.index_put_((~PAST.expand(2, T, T),), torch.tensor(-1e9))
    ),
    "added": lambda x: attend(x, lambda s: s + ~PAST * -1e4),
    "subtracted, then scaled": lambda x: attend(x, lambda s: (s - ~PAST * 1e9) / 2 + 1),
    "softmax by hand": lambda x: by_hand(x @ x.mT + ~PAST * -1e9) @ x,
    "a sink": lambda x: F.softmax(torch.cat([x @ x.mT + ~PAST * -1e9, x], -1), -1)[..., :T] @ x,
    "zeros": lambda x: (x @ x.mT * PAST) @ x,
    "fused": lambda x: fused(x, is_causal=True),
    "fused with a mask": lambda x: fused(x, attn_mask=PAST),
    "fused with the lowest float": lambda x: fused(x, attn_mask=~PAST * torch.finfo().min),
    "dropout": lambda x: F.dropout(fused(x, is_causal=True, dropout_p=0.5)),
    "window": lambda x: conv(x, 2, 0),
    "masked kernel": lambda x: conv(x, 1, 1, weight=EXPERTS[..., :3] * torch.tensor([1, 1, 0])),
    "pooling": lambda x: F.max_pool1d(F.pad(x.mT, (2, 0)), 3, 1).mT,
    "running sum": lambda x: F.layer_norm(x.cumsum(1), (4,)),
    "lstm": lambda x: LSTM(x)[0],
    "gru": lambda x: GRU(x)[0],
    "gathered experts": lambda x: (EXPERTS[x.argmax(-1)] @ x[..., None])[..., 0],
    "dense experts": lambda x: torch.zeros_like(x).scatter(-1, *x.topk(2)[::-1]) @ WEIGHT,
    "sorted experts": routed,
    "one hot": lambda x: F.one_hot(x.argmax(-1), 4) * x,
    "views": written_in_steps,
    "complex": lambda x: torch.view_as_real(torch.view_as_complex(x.view(2, T, 2, 2)) * 1j),
    "a constant read by Python": lambda x: x * float(WEIGHT.sum()) * len(x) * WEIGHT.tolist()[0][0],
    "inference mode": under_inference_mode,
    "no rule, on the past": lambda x: torch.stack([x[0, : t + 1].trace() for t in range(T)])[None],
}


@pytest.mark.slow
@named(CAUSAL)
def test_causal_code_is_proved(f):
    outcome = decide(properties.causal(f, X))
    assert outcome, outcome
    assert "every input of shape (2, 6, 4), with the present weights" in str(outcome)


def through_a_view(x):
    y = x.clone()
    y.view(2, -1)[:, :4].add_(x[:, -1])
    return y


LEAKS = {
    "mask off by one": lambda x: attend(x, lambda s: s.masked_fill(~PAST.roll(1, 1) & ~PAST, -1e9)),
    "shallow mask": lambda x: attend(x, lambda s: s + ~PAST * -10),
    "scores beyond the bound": lambda x: attend(x, lambda s: s * 1e6 + ~PAST * -1e4),
    "cancelled mask": lambda x: attend(x, lambda s: s + ~PAST * -1e4 + ~PAST * 1e4),
    "mask after the softmax": lambda x: ((x @ x.mT).softmax(-1) * PAST) @ x,
    "a whole row masked": lambda x: attend(x, lambda s: s.masked_fill(~PAST.tril(-1), -1e9)),
    "a whole row masked at times": lambda x: attend(
        x, lambda s: s.masked_fill(~PAST | (x[:, None, :, 0] > 5), -1e9)
    ),
    "a whole row masked from a table": lambda x: attend(
        x, lambda s: s + ~PAST * -1e9 + torch.stack([PAST * 0.0, PAST * -1e9])[(x[:, 0, 0] > 5) * 1]
    ),
    "masked NaN": lambda x: PAST.float() @ x.abs().log(),
    "sign of a masked zero": lambda x: (x.roll(-1, 1) * 0).signbit() + x,
    "centred window": lambda x: conv(x, 1, 1),
    "the last state": lambda x: x[..., :3] + GRU(x)[0][:, -1:],
    "detach": lambda x: x + x.mean(1, keepdim=True).detach(),
    "index": lambda x: x + x.argmax(1, keepdim=True),
    "comparison": lambda x: x * (x > x[:, -1:]),
    "tiny": lambda x: x + 1e-7 * x.flip(1),
    "rare": lambda x: x + (x[:, -1:] > 50),
    "item": lambda x: x / x.abs().max().item(),
    "through a view": through_a_view,
    "a step ahead": lambda x: written_in_steps(x, ahead=1),
    "groups that do not fit the sort": lambda x: routed(x, shift=1),
    "sorted rows that mix": lambda x: routed(x, back=lambda rows: rows + rows.roll(1, 0)),
    "sorted rows in another order": lambda x: routed(x, back=lambda rows: rows.flip(0)),
}


@pytest.mark.slow
@named(LEAKS)
def test_a_leak_is_refuted_by_inputs_on_which_the_real_code_fails(f):
    outcome = decide(properties.causal(f, X))
    assert outcome.verdict == "false", outcome
    x, changed = outcome.counterexample.values()
    first = int((x != changed).any(2).any(0).nonzero()[0])
    assert not torch.equal(f(x)[:, :first], f(changed)[:, :first])


def in_shared_memory(x):
    array = np.zeros(4, np.float32)
    torch.from_numpy(array).copy_(x[0, -1])
    return torch.tensor(array.sum())


class ReadsItsInput(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return torch.tensor(x.tolist())


ESCAPES = {
    "branch": lambda x: 1e9 if x[0, -1, 0] > 1e6 else 0,
    "item": lambda x: x[0, -1, 0].item(),
    "tolist": lambda x: x.tolist()[0][-1][0],
    "numpy": lambda x: float(np.asarray(x).max()),
    "text": lambda x: len(str(x)),
    "a list of tensors": lambda x: torch.tensor([x[0, -1, 0], x[0, -1, 1]]).sum(),
    "a list as an index": lambda x: WEIGHT[[x[0, -1].argmax(), x[1, -1].argmax()]].sum(),
    "a shape": lambda x: len(x[x > 0]),
    "a split": lambda x: len(WEIGHT.tensor_split(x[0, -1].argmax()[None])[0]),
    "equal": lambda x: torch.equal(x, x.abs()),
    "shared memory": in_shared_memory,
    "dlpack": lambda x: torch.from_dlpack(torch.utils.dlpack.to_dlpack(x.clone())).sum(),
    "apply_": lambda x: x.clone().apply_(lambda value: value)[0, 0, 0],
    "a compiled extension": lambda x: cdist([[0.0]], [[1.0]]).item(),
    "storage": lambda x: x.untyped_storage()[100],
    "a copy": lambda x: deepcopy(x).sum(),
    "data": lambda x: x.data.sum(),
    "bits": lambda x: x.view(torch.int16)[0, -1, 0],
    "sparse": lambda x: x.to_sparse().sum(),
    "a thread": lambda x: ThreadPoolExecutor(1).submit(x.sum).result(),
    "a custom function": lambda x: ReadsItsInput.apply(x).sum(),
    "vmap": lambda x: torch.vmap(torch.sum)(x)[0],
    "memory that was never written": lambda x: torch.empty(()).nan_to_num(0, 0, 0).clamp(0, 0),
    "chance in Python": lambda x: x.sum() * (random.random() > 2),
    "chance in torch": lambda x: x.sum() * (torch.rand(()) > 2),
}


@named(ESCAPES)
def test_a_leak_that_no_test_would_show_is_still_not_proved_away(f):
    outcome = settle(properties.causal(lambda x: x + (f(x) > 1e30), X), timeout=600, examples=2)
    assert outcome.verdict == "undecided", outcome


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_rounding_is_no_leak(dtype):
    def cancels(x):
        return (x + x.sum(1, keepdim=True)) - x.sum(1, keepdim=True)

    outcome = settle(properties.causal(cancels, X.to(dtype)), timeout=600, examples=12)
    assert outcome.verdict == "undecided"
    assert not outcome.failed


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_causal_convolution_by_fft_is_not_refuted(dtype):
    def f(x):
        return torch.fft.irfft(torch.fft.rfft(x, 2 * T, 1) * torch.fft.rfft(X, 2 * T, 1), dim=1)[
            :, :T
        ]

    assert not settle(properties.causal(f, X.to(dtype)), timeout=600, examples=40).failed


def test_torch_s_own_layers():
    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    encoder, right = nn.TransformerEncoder(layer, 2).eval(), MASK.sort(descending=True).values

    def packed(x, mask):
        rows = nn.utils.rnn.pack_padded_sequence(x, mask.sum(1), True, False)
        return LSTM(rows)[1][0][-1]

    assert decide(properties.causal(lambda x: layer.self_attn(x, x, x, attn_mask=~PAST), X))
    for f in packed, lambda x, mask: encoder(x, src_key_padding_mask=mask == 0):
        assert decide(properties.ignores_padding(f, X, right))


def test_the_mask_is_never_swallowed_by_keywords():
    def f(x, attention_mask=None, **ignored):
        return (x * attention_mask[..., None]).sum(1)

    assert decide(properties.ignores_padding(f, {"x": X}, MASK))
    with pytest.raises(ClaimError, match="a parameter for the mask"):
        decide(properties.ignores_padding(lambda **named: f(**named), {"x": X}, MASK))


def test_a_leak_that_rounding_hides_fails_all_the_same():
    window, bias = nn.Conv1d(3, 3, 3, padding=1), torch.ones(3)

    def f(x):
        ahead = F.conv1d(window(LSTM(x)[0].mT), torch.ones(3, 3, 1), bias)
        return (1 + 1e-8 * ahead.tanh()).mT

    outcome = decide(properties.causal(f, X))
    assert (outcome.verdict, outcome.failed) == ("undecided", True)
    assert outcome.place.startswith("Conv1d")


class Block(nn.Module):
    def __init__(self, reach):
        super().__init__()
        self.allowed, self.mix = torch.ones(T, T).tril(reach).bool(), nn.Linear(4, 4)

    def forward(self, x):
        scores = (self.mix(x) @ x.mT).masked_fill(~self.allowed, -math.inf)
        attended = scores.softmax(-1) @ x
        return x + self.mix(attended)


def test_a_leak_is_placed_and_drawn():
    outcome = decide(properties.causal(nn.Sequential(Block(0), Block(1), Block(0)), X))
    assert outcome.place.startswith("1 (Block), test_dependence.py:")
    assert outcome.place.endswith("attended = scores.softmax(-1) @ x")
    assert outcome.picture.splitlines()[1:3] == ["    0  o X . . . .", "    1  o o X . . ."]


def scanned_in_chunks(x):
    """A sum over the wrong axis lets the decay of later chunks into earlier ones."""
    rates = -x[..., 0].sigmoid().view(1, 3, 2).cumsum(-1)
    to_the_end = (rates[..., -1:] - rates).exp()
    states = F.pad((to_the_end * x[..., 1].view(1, 3, 2)).sum(-1), (1, 0))
    totals = F.pad(rates[..., -1], (1, 0)).cumsum(-1)
    decays = (totals[:, :, None] - totals[:, None]).exp().tril()
    carried = (decays * states[:, None]).sum(1)
    return (carried[:, :-1, None] * rates.exp()).flatten(1)


def test_a_leak_is_not_placed_where_a_change_does_no_harm():
    assert "carried = " in decide(properties.causal(scanned_in_chunks, X[:1])).place


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_flex_attention(monkeypatch):
    from torch.nn.attention import flex_attention as flex

    monkeypatch.setattr(flex, "_FLEX_ATTENTION_DISABLE_COMPILE_DEBUG", True)  # To save time

    def claim(allowed, scored=lambda s, b, h, q, k: s + (k - q) / 4, marked=None):
        blocks = flex.create_block_mask(marked or allowed, None, None, T, T, "cpu", BLOCK_SIZE=2)
        blocks.mask_mod = allowed
        return properties.causal(
            lambda x: flex.flex_attention(*[x[:, None]] * 3, scored, blocks)[:, 0], X
        )

    assert decide(claim(lambda b, h, q, k: q >= k))
    assert decide(claim(lambda b, h, q, k: q + 1 >= k)).verdict == "false"
    # A compiled kernel would not ask the mask about blocks that are marked as full.
    stale = claim(lambda b, h, q, k: q >= k, marked=lambda b, h, q, k: k >= 0)
    assert not settle(stale, timeout=600, examples=1)


def test_both_directions_count_for_a_batch():
    assert decide(properties.batch_independent(lambda x: x.cumsum(1), X))
    for f in lambda x: x.cumsum(0), lambda x: x.flip(0).cumsum(0).flip(0):
        assert decide(properties.batch_independent(f, X)).verdict == "false"


def test_batch_norm_mixes_rows_only_in_training():
    model = nn.Sequential(nn.Conv1d(T, 3, 2), nn.BatchNorm1d(3), nn.ReLU(inplace=True))
    assert decide(properties.batch_independent(model, X)).place.startswith("1 (BatchNorm1d)")
    assert decide(properties.batch_independent(model.eval(), X))


def test_padding():
    def pooled(x, mask):
        return (x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)

    def attended(x, mask):
        return attend(x, lambda scores: scores + (1 - mask[:, None]) * -1e4)

    assert "masked values are finite" in str(decide(properties.ignores_padding(pooled, X, MASK)))
    assert "within ±1000" in str(decide(properties.ignores_padding(attended, X, MASK)))
    assert decide(properties.ignores_padding(lambda x, mask: x.mT, X, MASK))
    assert decide(properties.ignores_padding(lambda x, mask: x.transpose(0, 1), X, MASK))
    outcome = decide(properties.ignores_padding(lambda x, mask: conv(x, 1, 1), X, MASK))
    x, changed, mask = outcome.counterexample.values()
    assert torch.equal(x[mask == 1], changed[mask == 1])
    assert "conv1d" in outcome.place


def test_a_mask_that_is_skipped_for_a_single_row():
    """The fault that transformers 5.8.1 has in Mamba2, LFM2 and Qwen3-Next."""

    def f(x, mask):
        return conv(x * mask[..., None] if len(mask) > 1 else x, 2, 0)

    assert decide(properties.ignores_padding(f, X, MASK))
    assert "conv1d" in decide(properties.ignores_padding(f, X[1:], MASK[1:])).place


def test_a_branch_on_real_positions_could_lead_to_a_leak_of_padding():
    def f(x, mask):
        return x + x.sum() if x[0, 0, 0] > 1e9 else x + 1

    outcome = decide(properties.ignores_padding(f, X, MASK))
    assert outcome.verdict == "undecided"
    assert "x[0, 0, 0] > 1e9" in outcome.place


def test_several_inputs_are_spread_or_passed_whole():
    ids = torch.arange(12).view(2, T) % 4
    for f, x in [
        (lambda x, ids: {"y": x + WEIGHT[ids], "none": None}, (X, ids)),
        (lambda ids, x, scale: x * scale + WEIGHT[ids], {"x": X, "ids": ids, "scale": 2}),
        (lambda batch: batch["x"] + WEIGHT[batch["ids"]], {"x": X, "ids": ids}),
    ]:
        assert decide(properties.causal(f, x))
    leaky = properties.causal(lambda x, ids: x + WEIGHT[ids.flip(1)], {"x": X, "ids": ids})
    assert set(decide(leaky).counterexample["changed"]) == {"x", "ids"}


def test_a_function_that_ignores_its_input_is_not_passed():
    assert "use its argument" in decide(properties.causal(lambda x: X * 2, X)).reason


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: properties.causal(X, X), "Expected a function"),
        (lambda: properties.causal(abs, [1, 2]), "x must be a tensor"),
        (lambda: properties.causal(abs, X[:, :1]), "at least two positions"),
        (lambda: properties.causal(lambda x: x.sum(1), X), r"has the shape \(2, 4\)"),
        (lambda: properties.causal(lambda x: (x, object()), X), "Return only the tensors"),
        (lambda: properties.causal(nn.Linear(3, 3), X), "raises on the example"),
        (lambda: properties.causal(nn.LazyLinear(3), X), "Call it once first"),
        (lambda: properties.ignores_padding(max, X, MASK * 0 + 1), "both real positions"),
        (lambda: properties.ignores_padding(max, X, MASK.log()), "1 at real positions"),
        (lambda: properties.ignores_padding(max, X, MASK[:, 1:]), "not part of the input"),
        (lambda: properties.ignores_padding(lambda x, m: x.flatten(0, 1), X, MASK), "flattened"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(ClaimError, match=message):
        decide(make())


def test_a_ledger_takes_properties():
    ledger = Ledger("Running sums")
    ledger.claim("A", source="Here", expect="true")(properties.causal(lambda x: x.cumsum(1), X))
    ledger.claim("B", source="Here", expect="false")(properties.causal(lambda x: x.flip(1), X))
    assert not ledger.verify(timeout=600).unexpected
