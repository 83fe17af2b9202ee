"""Planted faults, each beside its sound twin, against the usual test.

That test takes one random input, changes it once, and compares with ``torch.allclose``. For a
gradient it is ``gradcheck``, for parameters a look for missing or zero gradients, and for overflow
one call of ``isfinite``. The faults were written by a model.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from property_output import command_line, report
from torch import Tensor, nn

from egs_theory import properties, settle

torch.manual_seed(0)
T, D = 16, 8
X, W = torch.randn(4, T, D), torch.randn(D, D) / D**0.5
KERNEL, EXPERTS = torch.randn(D, D, 3) / 5, torch.randn(4, D, D) / D**0.5
PAST = torch.ones(T, T).tril().bool()
MASK = (torch.arange(T) < torch.tensor([T, 12, 9, 5])[:, None]).float()
GRU = nn.GRU(D, D, batch_first=True)


def attention(x: Tensor, allowed: Tensor, fill: float = -math.inf) -> Any:
    return (x @ W @ x.mT / D**0.5).masked_fill(~allowed, fill).softmax(-1) @ x


def window(x: Tensor, left: int, right: int, mode: str = "constant") -> Tensor:
    return F.conv1d(F.pad(x.mT, (left, right), mode), KERNEL).mT


def blocks(x: Tensor, delay: int) -> Tensor:
    """Adds the mean of a block of four positions."""
    means = x.unflatten(1, (-1, 4)).mean(2).repeat_interleave(4, 1)
    return x + F.pad(means, (0, 0, delay, 0))[:, :T]


def experts(x: Tensor, capacity: int | None) -> Tensor:
    """Tokens beyond an expert's capacity, counted through the whole batch, are dropped."""
    chosen = F.one_hot(x[..., :4].argmax(-1), 4)
    if capacity is not None:
        chosen = chosen * (chosen.flatten(0, 1).cumsum(0).view(chosen.shape) <= capacity)
    return torch.einsum("bte,btd,edf->btf", chosen.float(), x, EXPERTS)


def quantised(x: Tensor, dims: tuple[int, ...]) -> Tensor:
    step = x.abs().amax(dims, keepdim=True) / 127 + 1e-8
    return (x / step).round() * step


def clipped(x: Tensor, dims: tuple[int, ...]) -> Tensor:
    return x * (100 / (x.square().sum(dims, keepdim=True).sqrt() + 1e-6)).clamp(max=1)


def rotated(x: Tensor, interleaved: bool) -> Tensor:
    a, b = (x[..., ::2], x[..., 1::2]) if interleaved else x.chunk(2, -1)
    return torch.cat([-b, a], -1)


def custom(value: Callable[[Tensor], Tensor], slope: Callable[[Tensor], Any]) -> Any:
    class Custom(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, x: Tensor) -> Tensor:
            context.save_for_backward(x)
            return value(x)

        @staticmethod
        def backward(context: Any, grad: Tensor) -> Any:
            return grad * slope(*context.saved_tensors)

    return Custom.apply


class Layer(nn.Module):
    def __init__(self, body: Callable[..., Tensor], bias: bool = True) -> None:
        super().__init__()
        self.linear, self.body = nn.Linear(D, D, bias=bias), body

    def forward(self, x: Tensor) -> Tensor:
        return self.body(self.linear, x)


def keys(linear: nn.Module, x: Tensor) -> Any:
    return (x @ linear(x).mT).softmax(-1) @ x


def normalised(linear: nn.Module, x: Tensor) -> Tensor:
    return F.batch_norm(linear(x).mT, None, None, training=True)


def real(mask: Tensor) -> Tensor:
    return mask[..., None]


# Each takes ``bad``, which plants the fault. The second table was first run with the rules fixed.
Cases = dict[str, dict[str, Callable[..., Any]]]
DEVELOPMENT: Cases = {
    "causal": {
        "no mask": lambda bad, x: attention(x, PAST | bad),
        "mask off by one": lambda bad, x: attention(x, torch.ones(T, T).tril(int(bad)).bool()),
        "mask of -30": lambda bad, x: attention(x, PAST, -30 if bad else -1e9),
        "centred window": lambda bad, x: window(x, 2 - bad, int(bad)),
        "circular padding": lambda bad, x: window(x, 2, 0, "circular" if bad else "constant"),
        "block means": lambda bad, x: blocks(x, 0 if bad else 4),
        "clipped by the whole norm": lambda bad, x: clipped(x, (1, 2) if bad else (2,)),
        "one scale for all positions": lambda bad, x: quantised(x, (1, 2) if bad else (2,)),
    },
    "batch_independent": {
        "batch statistics": lambda bad, x: x - x.mean(0 if bad else 1, keepdim=True),
        "a view for a transpose": lambda bad, x: (
            (x.view(T, 4, D) if bad else x.transpose(0, 1)).cumsum(0).transpose(0, 1)
        ),
        "expert capacity": lambda bad, x: experts(x, 32 if bad else None),
        "clipped across rows": lambda bad, x: clipped(x, (0, 1, 2) if bad else (1, 2)),
    },
    "ignores_padding": {
        "plain mean": lambda bad, x, m: (x if bad else x * real(m)).sum(1) / real(m).sum(1),
        "queries masked": lambda bad, x, m: attention(
            x, real(m) > 0 if bad else m[:, None] > 0, -1e9
        ),
        "window over padding": lambda bad, x, m: window(x if bad else x * real(m), 1, 1),
        "NaN times zero": lambda bad, x, m: (
            x.abs().log() * real(m) if bad else x.abs().log().masked_fill(real(m) == 0, 0)
        ).sum(1),
    },
    "equivalent": {
        "another epsilon": lambda bad, x: (
            x * (x.square().mean(-1, True) + (1e-8 if bad else 1e-6)).rsqrt()
        ),
        "tanh for erf": lambda bad, x: F.gelu(x, approximate="tanh" if bad else "none"),
        "a clamp": lambda bad, x: (x @ W).clamp(-50, 50) if bad else x @ W,
    },
    "gradient_is_right": {
        "a missing factor": lambda bad, x: custom(torch.square, lambda x: (2 - bad) * x)(x),
        "a clamp left out": lambda bad, x: custom(
            lambda x: x.clamp(max=20), lambda x: (x <= 20) | bad
        )(x),
    },
    "trains_every_parameter": {
        "detached": lambda bad: Layer(lambda f, x: x + (f(x).detach() if bad else f(x))),
        "a bias before batch norm": lambda bad: Layer(normalised, bias=bad),
    },
    "finite": {
        "softplus by hand": lambda bad, x: (1 + x.exp()).log() if bad else F.softplus(x),
    },
}
ASIDE: Cases = {
    "causal": {
        "a backward recurrence": lambda bad, x: GRU(x.flip(1))[0].flip(1) if bad else GRU(x)[0],
        "reflected padding": lambda bad, x: window(x, 2, 0, "reflect" if bad else "replicate"),
        "a shift that wraps": lambda bad, x: x + (x.roll(1, 1) if bad else F.pad(x, (0, 0, 1, -1))),
        "instance norm": lambda bad, x: F.instance_norm(x.mT).mT if bad else F.layer_norm(x, (D,)),
        "linear upsampling": lambda bad, x: (
            F.interpolate(x.mT[..., ::2], T, mode="linear" if bad else "nearest").mT
        ),
        "a first token that sees all": lambda bad, x: attention(
            x, PAST | (bad & (torch.arange(T) == 0))[:, None]
        ),
        "experts choose tokens": lambda bad, x: (
            x * (x >= x.topk(4, 1 if bad else 2).values.amin(1 if bad else 2, True))
        ),
        "a guard on large values": lambda bad, x: torch.where(
            (x.amax() if bad else x) > 30, x / 2, x
        ),
    },
    "batch_independent": {
        "a recurrence down the batch": lambda bad, x: (
            GRU(x.transpose(0, 1))[0].transpose(0, 1) if bad else GRU(x)[0]
        ),
        "softmax down the batch": lambda bad, x: x.sum(1).softmax(0 if bad else 1),
        "a state carried between rows": lambda bad, x: (
            window(x.view(1, -1, D), 2, 0).reshape(x.shape) if bad else window(x, 2, 0)
        ),
        "a scale read by Python": lambda bad, x: x / (max(10, x.max().item()) if bad else 10),
    },
    "ignores_padding": {
        "the last state": lambda bad, x, m: GRU(x)[0][range(4), -1 if bad else m.sum(1).long() - 1],
        "a maximum with a shallow mask": lambda bad, x, m: (
            x - 10 * (1 - real(m)) if bad else x.masked_fill(real(m) == 0, -math.inf)
        ).amax(1),
        "scores times the mask": lambda bad, x, m: (
            (x @ x.mT * m[:, None]).softmax(-1) @ x if bad else attention(x, m[:, None] > 0)
        ),
    },
    "equivalent": {
        "rotary halves": lambda bad, x: rotated(x, bad),
        "unbiased variance": lambda bad, x: x.var(-1, correction=int(bad)),
        "no maximum subtracted": lambda bad, x: x.exp().sum(-1).log() if bad else x.logsumexp(-1),
    },
    "gradient_is_right": {
        "a detached scale": lambda bad, x: x / (x.norm().detach() if bad else x.norm()),
        "a slope for small values": lambda bad, x: custom(
            torch.tanh, lambda x: 1 - (x.clamp(-5, 5) if bad else x).tanh() ** 2
        )(x),
    },
    "trains_every_parameter": {
        "a bias on the keys": lambda bad: Layer(keys, bias=bad),
        "rounded": lambda bad: Layer(lambda f, x: f(x).round() if bad else f(x)),
    },
    "finite": {
        "a length of zero": lambda bad, x: (
            x / x.norm(dim=-1, keepdim=True) if bad else F.normalize(x, dim=-1)
        ),
    },
}


def usual_test_fails(kind: str, f: Any, twin: Any) -> bool:
    x, other = torch.randn(2, *X.shape)
    if kind == "gradient_is_right":
        small = x[:1, :2].double().requires_grad_()
        return not torch.autograd.gradcheck(f, small, raise_exception=False)
    if kind == "trains_every_parameter":
        f.zero_grad()
        (f(x.requires_grad_()) * other.view(f(x).shape)).sum().backward()
        return any(p.grad is None or not p.grad.any() for p in f.parameters())
    if kind == "finite":
        return not f(x).isfinite().all()
    if kind == "equivalent":
        before, after = f(x), twin(x)
    elif kind == "causal":
        before, after = f(x)[:, :8], f(torch.cat([x[:, :8], other[:, 8:]], 1))[:, :8]
    elif kind == "batch_independent":
        before, after = f(x)[:2], f(torch.cat([x[:2], other[2:]]))[:2]
    else:
        before, after = f(x, MASK), f(torch.where(real(MASK) > 0, x, other), MASK)
        before, after = (y[MASK > 0] if y.dim() == 3 else y for y in (before, after))
    return not torch.allclose(before, after, atol=1e-5)


def tried(cases: Cases) -> Iterator[dict[str, Any]]:
    for kind, named in cases.items():
        for name, make in named.items():
            is_module = kind == "trains_every_parameter"
            sound, faulty = (make(b) if is_module else partial(make, b) for b in (False, True))
            row: dict[str, Any] = {"property": kind, "name": name}
            for key, f in ("faulty", faulty), ("sound", sound):
                torch.manual_seed(1)
                arguments = {"equivalent": (sound, X), "ignores_padding": (X, MASK)}.get(kind, (X,))
                outcome = settle(getattr(properties, kind)(f, *arguments), timeout=600)
                row[key] = outcome.verdict
                row[f"usual test fails the {key}"] = usual_test_fails(kind, f, sound)
            yield row


def summary(rows: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        "faults": len(rows),
        "faulty": dict(Counter(row["faulty"] for row in rows)),
        "sound": dict(Counter(row["sound"] for row in rows)),
        "usual_test_caught": sum(row["usual test fails the faulty"] for row in rows),
        "usual_test_false_alarms": sum(row["usual test fails the sound"] for row in rows),
        "not_refuted": [row["name"] for row in rows if row["faulty"] != "false"],
        "twin_not_proved": [row["name"] for row in rows if row["sound"] != "true"],
        "usual_test_missed": [r["name"] for r in rows if not r["usual test fails the faulty"]],
    }


def main() -> None:
    parts = {"development": DEVELOPMENT, "aside": ASIDE}
    parser = command_line(__doc__)
    parser.add_argument("parts", nargs="*", default=parts, help=" or ".join(parts))
    options = parser.parse_args()
    result = {part: summary(list(tried(parts[part]))) for part in options.parts}
    report(result, options.out)


if __name__ == "__main__":
    main()
