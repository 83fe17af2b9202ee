"""The kinds of code that published libraries are made of."""

import math
from typing import Annotated

import pytest
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn
from torch.distributions import Beta, Categorical, Gamma, MultivariateNormal, Normal

from egs_theory import Positive, settle

pytestmark = pytest.mark.slow

Vector = Float[Tensor, "N"]
with torch.random.fork_rng():
    torch.manual_seed(0)
    CELL = nn.GRUCell(1, 1).double()

# Each is a function of any numbers x, positive numbers s and a positive Python number c.
AT_ANY_SIZE = {
    "shapes": (lambda x, s, c: x.view(*x.shape, 1).sum(-1) + torch.zeros(x.shape) == x, "true"),
    "a length": (lambda x, s, c: torch.ones(x.shape).sum() < 40, "false"),
    "beta": (lambda x, s, c: Beta(s, s).mean == 0.5, "true"),
}
AT_TWO = {
    "gamma": (lambda x, s, c: Gamma(1, s).log_prob(s) == s.log() - s * s, "true"),
    "lgamma": (lambda x, s, c: s.lgamma() >= 0, "false"),
    "lgamma's poles": (lambda x, s, c: x.lgamma() < math.inf, "false"),
    "quantiles": (lambda x, s, c: Normal(0, s).icdf(Normal(0, s).cdf(x)) == x, "true"),
    "erfinv's ends": (lambda x, s, c: x.clamp(-1, 1).erfinv().isfinite(), "undecided"),
    "cholesky": (lambda x, s, c: MultivariateNormal(x, s.diag()).variance == s, "true"),
    "entropy": (lambda x, s, c: Categorical(logits=x).entropy() >= 0, "true"),
    "a softmax": (lambda x, s, c: x.log_softmax(0) >= -5, "false"),
    "a class": (lambda x, s, c: torch.multinomial(s * torch.arange(2), 1) == 1, "true"),
    "any class": (lambda x, s, c: torch.multinomial(s, 1) == 1, "false"),
    "a sample": (lambda x, s, c: torch.normal(x, 0 * s) == x, "true"),
    "any sample": (lambda x, s, c: torch.normal(x, s) >= x, "false"),
    "a crop": (lambda x, s, c: x[int(torch.randint(2, ()))] <= x.max(), "true"),
    "gates": (lambda x, s, c: CELL(x[:, None]).abs() < 1, "true"),
    "a setting": (lambda x, s, c: F.softshrink(x, c).abs() <= x.abs(), "true"),
    "any angle": (lambda x, s, c: s * math.cos(math.pi / 5) < 0.81 * s, "true"),
    "too small a bound": (lambda x, s, c: s * math.cos(math.pi / 5) < 0.809 * s, "false"),
    "a quarter turn": (lambda x, s, c: x.atan() / math.pi < 0.5, "true"),
    "an angle": (lambda x, s, c: x * math.cos(math.pi / 3) == x / 2, "true"),
}


@pytest.mark.parametrize("name", AT_ANY_SIZE | AT_TWO)
def test_library_code_is_decided(name):
    body, verdict = (AT_ANY_SIZE | AT_TWO)[name]

    def claim(x: Vector, s: Annotated[Vector, Positive], c: Positive):
        return body(x, s, c)

    sizes = {"N": 2} if name in AT_TWO else None
    outcome = settle(claim, sizes=sizes, examples=20, timeout=600, suggest=False)
    assert outcome.verdict == verdict, outcome.reason
