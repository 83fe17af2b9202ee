"""Code on which a verdict is easily wrong: caught errors, caches, chance and kinks."""

import random
from collections import deque
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from egs_theory import ClaimError, properties, settle

X = torch.randn(2, 4, 3, generator=torch.Generator().manual_seed(0))
PAST = torch.ones(4, 4).tril()
MASK = torch.tensor([[1, 1, 0, 0], [1, 1, 0, 0]])


def decide(claim, examples=6):
    return settle(claim, timeout=600, examples=examples)


def factored(x):
    return torch.linalg.cholesky(1e9 - x[:, -1:, :1])


def with_a_fallback(x):
    try:
        with torch.no_grad():
            factored(x)
    except TypeError:
        raise
    except torch.linalg.LinAlgError:
        return -x
    return x + 1


def with_a_bare_except(x):
    try:
        PAST[(x[:, -1] > 1e9) * 9]
    except:  # noqa: E722
        return -x
    return x + 1


def suppressed(x):
    with suppress(RuntimeError):
        factored(x)
        return x + 1
    return -x


def listed(x):
    values: list[float] = x[0, -1].tolist()
    return x + (1.0 if values[0] > 1e9 else 0.0)


@pytest.mark.parametrize("f", [with_a_fallback, with_a_bare_except, suppressed])
def test_an_error_that_is_caught_is_a_branch(f):
    outcome = decide(properties.causal(f, X), 2)
    assert "inside a try" in outcome.reason


def test_a_try_that_cannot_catch_such_an_error_is_no_branch():
    def f(x):
        try:
            with torch.no_grad():
                return PAST[x.argmax(-1)]
        except (TypeError, KeyError):
            return x
        finally:
            x.sum()

    assert decide(properties.causal(f, X))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_is_followed_until_it_makes_a_list():
    assert "tolist" in decide(properties.causal(torch.jit.script(listed), X), 2).reason
    assert decide(properties.causal(torch.jit.script(nn.Linear(3, 3)), X))


def test_a_masked_overflow_is_a_leak():
    assert decide(properties.causal(lambda x: PAST @ x.exp(), X)).verdict == "false"


def test_a_division_can_read_the_sign_of_a_masked_zero():
    claim = properties.causal(lambda x: x + (1 / ((1e6 - x[:, -1:]) * 0)).tanh(), X)
    assert "sign of a masked zero" in decide(claim, 2).reason


def test_code_that_asks_for_gradients_gets_the_caller_s_mode():
    def f(x):
        return x.flip(1) if torch.is_grad_enabled() else x + 1

    for claim in properties.causal(f, X), properties.equivalent(f, lambda x: x + 1, X):
        assert decide(claim).verdict == "false"
        with torch.no_grad():
            assert decide(claim)


def test_a_try_around_the_claim_is_not_the_code_s():
    with suppress(RuntimeError):
        assert decide(properties.gradient_is_right(nn.LayerNorm(3), X), 1)


def experts_with_dropout(x):
    y, chosen = torch.zeros_like(x), x.argmax(-1)
    for expert in range(3):
        y[chosen == expert] = F.dropout(x[chosen == expert] * (expert + 1))
    return y


@pytest.mark.parametrize("f", [experts_with_dropout, nn.RReLU()])
def test_draws_that_shift_are_no_leak(f):
    assert not decide(properties.batch_independent(f, X)).failed
    assert decide(properties.batch_independent(lambda x: f(x) + x.mean(0), X)).verdict == "false"


class Remembers(nn.Module):
    def __init__(self):
        super().__init__()
        self.cache = SimpleNamespace(layers=[[]], last=None)
        self.recent = deque(maxlen=2)

    def forward(self, x):
        self.cache.layers[0].append(x)
        self.recent.append(x)
        if self.cache.last is None:
            self.cache.last = x * 2
        return self.cache.last


def test_a_stale_cache_is_refuted_and_left_empty():
    model = Remembers()
    outcome = decide(properties.equivalent(lambda x: x * 2, model, X))
    assert (vars(model.cache), list(model.recent)) == ({"layers": [[]], "last": None}, [])
    earlier, x = outcome.counterexample.values()
    model(earlier)
    assert not torch.allclose(model(x), x * 2)


@pytest.mark.parametrize("make", [random.Random, np.random.default_rng, np.random.RandomState])
def test_a_private_generator_ends_the_proof_and_is_put_back(make):
    generator = make(0)
    claim = properties.causal(lambda x: x.flip(1) if generator.random() < 1e-9 else x + 1, X)
    assert "random numbers" in decide(claim, 2).reason
    assert generator.random() == make(0).random()


def test_a_hook_that_clips_a_gradient_is_not_proved_right():
    layer = nn.Linear(3, 3)
    layer.weight.register_hook(lambda gradient: gradient.clamp(-1e6, 1e6))
    assert "hook" in decide(properties.gradient_is_right(layer, X), 1).reason


@pytest.mark.slow
@pytest.mark.parametrize("width", [5, 6])
def test_weights_that_sit_on_kinks_have_no_wrong_gradient(width):
    model = nn.Sequential(nn.Linear(3, width), nn.ReLU())
    for parameter in model.parameters():
        nn.init.zeros_(parameter)
    assert not decide(properties.gradient_is_right(model, X), 13).failed


def test_a_layer_that_is_dropped_by_chance_still_trains():
    class Dropped(nn.Sequential):
        def forward(self, x):
            return x + sum(layer(x) for layer in self if torch.rand(()) > 0.5)

    model = Dropped(*(nn.Linear(3, 3) for _ in range(6)))
    assert decide(properties.trains_every_parameter(model, X), 16)


@pytest.mark.parametrize(
    ("first", "second", "verdict"),
    [
        (lambda y: {"mean": y}, lambda y: {"scale": y}, "false"),
        (lambda y: {"mean": y}, lambda y: y, "false"),
        (lambda y: (y, None), lambda y: (None, y), "false"),
        (lambda y: ((y, y), y), lambda y: (y, (y, y)), "false"),
        (lambda y: {"a": [y], "b": -y}, lambda y: {"b": -y, "a": (y,)}, "true"),
    ],
)
def test_equivalent_outputs_have_the_same_keys_and_nesting(first, second, verdict):
    assert decide(properties.equivalent(first, second, X), 2).verdict == verdict


def test_a_pooled_output_as_wide_as_the_sequence_has_no_padding():
    def pooled(x, mask):
        return (x * mask[..., None]).sum(1)[:, :2]

    def leaking(x, mask):
        return torch.cat([pooled(x, mask), x.sum(1)[:, :2]], 1)

    assert decide(properties.ignores_padding(leaking, X, MASK)).verdict == "false"
    assert decide(properties.ignores_padding(lambda x, m: pooled(x, m).repeat(1, 2), X, MASK))
    assert decide(properties.ignores_padding(lambda x, m: x.sum(-1), X, MASK))
    for shaped in lambda y: y, lambda y: y[..., None], lambda y: y[..., None].expand(2, 4, 4):
        fixed = properties.ignores_padding(lambda x, m, s=shaped: s(leaking(x, MASK)), X, MASK)
        assert "takes no other size" in decide(fixed).reason
    by_columns = properties.ignores_padding(lambda x, m: leaking(x, MASK).unbind(-1), X, MASK)
    assert decide(by_columns).verdict == "false"


def test_positions_show_in_a_function_of_one_length():
    assert decide(properties.ignores_padding(lambda x, m: (x + X).cumsum(1), X, MASK))
    assert decide(properties.ignores_padding(lambda x, m: (x + X).flip(1), X, MASK)).failed


def test_layers_as_many_as_the_rows_are_not_taken_for_them():
    mask = torch.tensor([[1, 1, 1, 0], [1, 0, 0, 0]])
    assert decide(properties.ignores_padding(lambda x, m: torch.stack([x, -x]), X, mask))
    assert decide(
        properties.ignores_padding(lambda x, m: torch.stack([x, x.flip(0)]), X, mask)
    ).failed


@pytest.mark.parametrize("moved", [lambda t: torch.cat([t[:, :1], t], 1), lambda t: t[:, ::2]])
def test_positions_that_the_mask_does_not_fit_are_not_taken_for_real_ones(moved):
    with pytest.raises(ClaimError, match="shifted, merged or flattened"):
        decide(properties.ignores_padding(lambda x, m: moved(x), X, MASK))
    assert decide(properties.ignores_padding(lambda x, m: moved(x)[moved(m) > 0], X, MASK))
    assert decide(
        properties.ignores_padding(lambda x, m: moved(x.flip(1))[moved(m) > 0], X, MASK)
    ).failed


def test_a_mask_among_the_inputs_is_held_only_after_it_was_tested():
    def f(x, attention_mask):
        return x if attention_mask.all() else x * attention_mask[..., None]

    def counts(x, attention_mask):
        return f(x, attention_mask) + attention_mask.sum()

    batch = {"x": X, "attention_mask": MASK}
    outcome = decide(properties.causal(f, batch))
    assert outcome
    assert "attention_mask is the one given" in str(outcome)
    assert decide(properties.causal(counts, batch)).verdict == "false"


def test_a_leak_through_running_statistics_is_refuted():
    norm = nn.BatchNorm1d(4)
    claim = properties.batch_independent(lambda x: (norm(x), x[..., 0] - norm.running_mean)[1], X)
    assert decide(claim).verdict == "false"


def test_a_complex_product_equals_its_real_form():
    turn = torch.polar(torch.ones(3), X[0, 0])

    def by_parts(x):
        a, b = x.unbind(-1)
        return torch.stack([a * turn.real - b * turn.imag, a * turn.imag + b * turn.real], -1)

    def rotated(x):
        return torch.view_as_real(torch.view_as_complex(x) * turn)

    assert decide(properties.equivalent(rotated, by_parts, torch.randn(2, 3, 2)))


@pytest.mark.parametrize("zero", [0, torch.zeros(()), torch.zeros(2, 4, 3)])
def test_zero_over_an_input_is_no_constant(zero):
    assert decide(properties.causal(lambda x: x + zero / (x[:, -1:] - 7), X), 2).verdict != "true"


@pytest.mark.parametrize("use", [lambda bits: bits, lambda bits: bits < 0])
def test_a_view_of_the_bits_can_read_the_sign_of_a_masked_zero(use):
    def f(x):
        later = 1e6 - x.flip(1)
        bits = later.view(torch.int32)
        later.mul_(0)
        return x + 1, use(bits)

    assert "sign of a masked zero" in decide(properties.causal(f, X), 2).reason
