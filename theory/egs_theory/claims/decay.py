"""Eqs. 8 to 10: the decay, its proxy objective and the margin view."""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import sympy

from egs.reference import decay
from egs_theory._bounds import margin_after
from egs_theory._engine import Bit, Condition, Positive, Rate, Real, Unit, given, where
from egs_theory.claims._checks import Arithmetic, Counterexample, Identity, Proof
from egs_theory.claims._claim import Claim
from egs_theory.claims._replay import DEFAULTS, Measured, Replay, dot, twin
from egs_theory.claims.margin import IDENTITY, outvoted_input, own_shortcut
from egs_theory.claims.theorems import RIDGE
from egs_theory.ledger import Premise, Reading, Repair


def equation_8(weight: Real, new_weight: Real, gated: Bit, alpha: Rate, c: Unit) -> Condition:
    """The oracle takes the share αc from every link, and the share α of the rest if it is gated."""
    rest = weight - alpha * c * weight
    return given(new_weight == decay(weight, gated, alpha, c)).then(
        new_weight == where(gated == 1, rest - alpha * rest, rest)
    )


def size_of_the_global_decay() -> Iterator[tuple[str, bool]]:
    """The global factor at Table 3's Waterbirds settings, beside its weight decay of 0.0001."""
    kept = decay(1, 0, Fraction("0.075"), Fraction("0.05"))
    steps = math.ceil(math.log(2) / -math.log(kept))
    yield f"an ungated weight halves in {steps} steps", kept**steps <= 0.5 < kept ** (steps - 1)
    strength = (1 - kept) / Fraction("0.0001")
    yield f"that is a decoupled weight decay of {float(strength)}", strength > Fraction("0.0001")


def forward_pass_is_current(
    margin: Real, own: Real, rival: Real, new_margin: Real, alpha: Rate, c: Unit
) -> Condition:
    """The margin, which fixes a two-class gradient, is the same before and after the decay."""
    return given(new_margin == margin_after(margin, own, rival, alpha, c)).then(
        new_margin == margin
    )


def gradient_after_decay() -> tuple[Any, Any]:
    """The loss's slope at the decayed weight V is (p − 1)φ, with p taken at V."""
    decayed, feature, rest = sympy.symbols("V phi z", real=True)
    score = sympy.exp(decayed * feature + rest)
    p = score / (score + sympy.Symbol("R", positive=True))
    return -sympy.Derivative(sympy.log(p), decayed), (p - 1) * feature


def same_direction(weight: Real, alpha: Rate, c: Rate) -> Condition:
    """The gate moves a weight towards zero, as a penalty on its size would."""
    gate_alone = decay(weight, 1, alpha, c) - decay(weight, 0, alpha, c)
    return given(weight != 0).then(gate_alone * weight < 0)


def fixed_amount(
    weight: Positive, other_weight: Positive, loss: Real, other_loss: Real, alpha: Rate, c: Unit
) -> Condition:
    """Two gated weights lose the same amount, as they would in a step on an L1 penalty."""
    return given(
        loss == weight - decay(weight, 1, alpha, c),
        other_loss == other_weight - decay(other_weight, 1, alpha, c),
    ).then(loss == other_loss)


def two_sizes(replay: Replay) -> Measured:
    """Gated weights of 1 and of 2."""
    loss, other_loss = (w - replay([[w, 1], [w, 1]], twin(2, 1))[1].weight[0][0] for w in (1, 2))
    return DEFAULTS | {"weight": 1, "other_weight": 2, "loss": loss, "other_loss": other_loss}


def equation_10(
    margin: Real, own: Real, rival: Real, new_margin: Real, alpha: Rate, c: Unit
) -> Condition:
    """Eq. 10 at its weakest: if its right side is positive, only the global decay costs margin."""
    return given(
        new_margin == margin_after(margin, own, rival, alpha, c), alpha * (own + rival) > 0
    ).then(new_margin >= margin - alpha * c * abs(margin))


def equation_10_in_proof_4(
    margin: Real, own: Real, rival: Real, new_margin: Real, alpha: Rate, c: Unit
) -> Condition:
    """With two classes and G_k ≤ 0, Eq. 10 holds up to the global decay."""
    return given(new_margin == margin_after(margin, own, rival, alpha, c), own <= 0).then(
        new_margin >= margin + alpha * (1 - alpha * c) * (own + rival) - alpha * c * abs(margin)
    )


def smaller_logit(own: Real, rest: Real, new_logit: Real, alpha: Rate, c: Unit) -> Condition:
    """A spurious logit, made of a gated part and the rest, does not grow in size."""
    return given(new_logit == decay(own, 1, alpha, c) + decay(rest, 0, alpha, c)).then(
        abs(new_logit) <= abs(own + rest)
    )


def cancelling_terms(replay: Replay) -> Measured:
    """In both classes two spurious terms cancel, until the gate shrinks one of them."""
    after = replay([[1, -1], [1, -1]], twin(1, 1))[1]
    own = dot([1, -1], after.gate[0])
    return DEFAULTS | {"own": own, "rest": 0 - own, "new_logit": sum(after.weight[0])}


CLAIMS = [
    Claim(
        "E8.a",
        "§3.5, Eq. 8",
        "Each weight is multiplied by (1 − αs)(1 − αc), with c = 0.05.",
        [Proof(equation_8)],
        expect="true",
        kind="definition",
    ),
    Claim(
        "E8.b",
        "§3.5",
        "The global decay is mild.",
        expect="note",
        remark="It is small per step, but it does not follow the learning rate, and it is far "
        "stronger than the weight decay beside it. It can empty the head (N3).",
        support=[Arithmetic(size_of_the_global_decay)],
        study="egs simulate collapse",
    ),
    Claim(
        "E8.c",
        "§3.5 and Algorithm 1",
        "The decay comes between the forward and the backward pass, and gradients are taken at "
        "the decayed weights.",
        [Identity(gradient_after_decay)],
        expect="true",
        kind="definition",
        premises="The logits are computed again after the decay, as this toolkit does.",
        readings=[
            Reading(
                "The backward pass uses the logits of the one forward pass in Algorithm 1.",
                [Counterexample(forward_pass_is_current, own_shortcut)],
                expect="false",
            )
        ],
    ),
    Claim(
        "E8.d",
        "§3.5",
        "The global decay damps oscillations of scale when many links are gated at once.",
        expect="empirical",
        study="egs verify experiments damping",
    ),
    Claim(
        "E9",
        "§3.6, Eq. 9",
        "The L1 penalty α·Σ s·|W| on the gated links is a useful proxy for the decay.",
        expect="note",
        readings=[
            Reading(
                "Both push the gated weights towards zero.", [Proof(same_direction)], expect="true"
            ),
            Reading(
                "The decay is a step on that penalty.",
                [Counterexample(fixed_amount, two_sizes)],
                expect="false",
            ),
        ],
        remark="The decay's exact penalty is quadratic (N2), as in Proof 3.",
        support=RIDGE,
    ),
    Claim(
        "E10.a",
        "§3.6, Eq. 10",
        "As a heuristic, where spurious cues dominate, the margin gains roughly α·Σ s·W·φ_spu or "
        "more, summed over the links of all classes.",
        [Counterexample(equation_10, outvoted_input), Counterexample(equation_10, own_shortcut)],
        expect="false",
        same_as="P4.a",
        repair=Repair(
            "The true class's terms enter with a minus sign, and the rival's with a plus (N1).",
            IDENTITY,
        ),
        remark="The sign is wrong at first order, so no constant saves it. With two classes, it "
        "does hold on the inputs that Proof 4 assumes.",
        support=[Proof(equation_10_in_proof_4)],
    ),
    Claim(
        "E10.b",
        "§3.6, the margin view",
        "If the features are pictured as a robust and a spurious part, the gate mainly weakens "
        "the second, and lowers the norm of Wᵀφ_spu.",
        [Counterexample(smaller_logit, cancelling_terms)],
        expect="premise",
        repair=Premise(
            "The spurious part runs through the gated links, as §3.6 pictures it, or at least the "
            "rest of it does not oppose them.",
            [Proof(smaller_logit, assuming=lambda own, rest: own * rest >= 0)],
        ),
    ),
]
