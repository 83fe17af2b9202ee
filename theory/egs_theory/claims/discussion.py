"""The remarks of §2, §5 and Appendix C."""

from fractions import Fraction

from egs.reference import decay, evidence
from egs_theory._engine import Bit, Condition, NonNegative, Rate, Real, Unit, given, where
from egs_theory._strategies import Case
from egs_theory.claims import inductions
from egs_theory.claims._checks import Counterexample, Proof, Refuted, Search, Witness
from egs_theory.claims._claim import Claim
from egs_theory.claims._replay import (
    DEFAULTS,
    ONE_FEATURE_EACH,
    ONES,
    Measured,
    Replay,
    dot,
    margins,
    twin,
)
from egs_theory.claims.decay import equation_8
from egs_theory.claims.property1 import rescaled_state, rescaling
from egs_theory.claims.property4_preservation import preserved, ungated_link
from egs_theory.ledger import Premise


def lower_is_stronger(p: Rate, alignment: Real, other_alignment: Real) -> Condition:
    """On one input, the link with lower evidence adds more to its class's logit."""
    lower = evidence(p, alignment, 1) < evidence(p, other_alignment, 1)
    return lower == (alignment > other_alignment)


def same_gate(logit: Real, new_logit: Real, gated: Bit, new_gated: Bit) -> Condition:
    """Equal logits give equal gates."""
    return given(new_logit == logit).then(new_gated == gated)


def mixed_features(replay: Replay) -> Measured:
    """φ becomes (φ₀, φ₁ − 2φ₀), and the weights change so that every logit is kept."""
    measured = {}
    for prefix, row, x in ("", [1, 2], (1, 1)), ("new_", [5, 2], (1, -1)):
        measured[prefix + "logit"] = dot(row, x)
        measured[prefix + "gated"] = replay([row, row], twin(*x))[1].gate[0][0]
    return measured


def path_norm(
    total: NonNegative, new_total: NonNegative, weight: Real, feature: Real, gated: Bit,
    alpha: Rate, c: Unit,
) -> Condition:  # fmt: skip
    """One more link keeps Σ|Wφ| between ρ and 1 − αc times its old value."""

    def between(new: Real, old: Real) -> Condition:
        return (decay(old, 1, alpha, c) <= new) & (new <= decay(old, 0, alpha, c))

    term, new_term = abs(weight * feature), abs(decay(weight, gated, alpha, c) * feature)
    return given(between(new_total, total)).then(between(new_total + new_term, total + term))


def jump(change: Real, weight: Real, other_weight: Real, alpha: Rate, c: Unit) -> Condition:
    """A tiny change of the input can move a weight by a whole gated step."""
    return given(abs(change) <= Fraction(1, 10**9)).then(
        abs(weight - other_weight) == alpha * (1 - alpha * c)
    )


def near_tie(replay: Replay) -> Measured:
    """Two batches differ by 10⁻⁹, on either side of a tie."""
    change = Fraction(1, 10**9)
    weight = replay(ONES, twin(1 + change, 1))[1].weight[0][0]
    other_weight = replay(ONES, twin(1, 1 + change))[1].weight[0][0]
    return DEFAULTS | {"change": change, "weight": weight, "other_weight": other_weight}


def more_confident(margin: Real, new_margin: Real) -> Condition:
    """The decay can make a prediction more confident."""
    return abs(new_margin) > abs(margin)


def rival_shortcut(replay: Replay) -> Measured:
    """The input excites only the rival's gated link."""
    return margins(ONES, replay(ONES, ONE_FEATURE_EACH)[1], (0, 1))


def state_size(case: Case) -> Condition:
    """The oracle keeps one energy and one gate for each weight, whatever the batch."""
    sizes = {tuple(len(row) for row in matrix) for matrix in (case.weight, *case.step())}
    return len(sizes) == 1


def gate_opposes_energy(energy: Real, other_energy: Real, threshold: Real) -> Condition:
    """For any two links, the difference in gate times the difference in energy is at most 0."""
    gates = where(energy < threshold, 1, 0) - where(other_energy < threshold, 1, 0)
    return gates * (energy - other_energy) <= 0


CLAIMS = [
    Claim(
        "S2",
        "§1 and §2",
        "EGS suppresses weak or misaligned links during training.",
        expect="note",
        remark="A matter of wording: it gates the most aligned links, as §3 and §5 say.",
        support=[Proof(lower_is_stronger)],
    ),
    Claim(
        "S5.a",
        "§5, citing Property 1",
        "EGS is invariant to scale, under reparameterisations that keep the logits.",
        [
            Proof(rescaling),
            Proof(rescaled_state),
            inductions.RESCALED_RUN,
        ],
        expect="true",
        same_as="P1.d",
        remark="The paper claims no more than scale. Mixing features can keep the logits and "
        "still move the gate (see also N4).",
        support=[Refuted(Counterexample(same_gate, mixed_features))],
    ),
    Claim(
        "S5.b",
        "§5",
        "Only the links in a class's lower tail shrink, and capacity is not cut uniformly.",
        [Counterexample(preserved, ungated_link)],
        expect="premise",
        same_as="P4.i",
        repair=Premise(
            "The global factor 1 − αc is set aside, as in §1 and §3.5. Links in the tail shrink "
            "by a further 1 − α.",
            [Proof(equation_8)],
        ),
    ),
    Claim(
        "S5.c",
        "§1 and §5",
        "The decay lowers the products of weights and features, Σ|Wφ|, much as a penalty on the "
        "path norm would.",
        [Proof(path_norm), inductions.PATH_NORM],
        expect="true",
        remark="The paper derives no generalisation bound from this.",
    ),
    Claim(
        "S5.d",
        "§1",
        "With well-behaved features, the moving average and the mild decay improve algorithmic "
        "stability.",
        expect="empirical",
        remark="The paper does not define this, and the update is not continuous in the data. "
        "The study measures the effect of replacing one example.",
        support=[Witness(jump, near_tie)],
        study="egs verify experiments stability",
    ),
    Claim(
        "S5.e",
        "§1 and §5",
        "EGS improves calibration, by lowering overconfident logits.",
        expect="empirical",
        remark="The paper reports no calibration figure, and the decay can raise confidence. "
        "Each run here records its expected calibration error.",
        support=[Witness(more_confident, rival_shortcut)],
        study="egs verify experiments calibration; egs run waterbirds",
    ),
    Claim(
        "S5.f",
        "§4 and §5",
        "EGS gains accuracy, seldom underfits, costs under 5% and follows the trends of Fig. 1.",
        expect="empirical",
        study="egs run bar; egs verify experiments; python benchmarks/core.py",
    ),
    Claim("C0", "Appendix C", "EGS needs O(DC) extra memory.", [Search(state_size)], expect="true"),
    Claim(
        "C1.a",
        "Appendix C.1",
        "Features that are often gated, and so taken as spurious, have lower energy than the rest.",
        expect="vacuous",
        remark="It is circular, because the gate picks low energies. A test needs ground truth.",
        support=[Proof(gate_opposes_energy)],
        study="egs verify experiments spurious",
    ),
    Claim(
        "C1.b",
        "Appendix C.1, Fig. 2",
        "Lower energy indicates weaker and less reliable support for the class.",
        expect="note",
        remark="A matter of wording: it means stronger support, as §3.2 and Fig. 3 say.",
        support=[Proof(lower_is_stronger)],
    ),
    Claim(
        "C2",
        "Appendix C.2, Fig. 3",
        "Gate frequency and energy are negatively correlated, which supports the method.",
        expect="vacuous",
        remark="At each step, gate and energy cannot be positively correlated, even on pure noise.",
        support=[Proof(gate_opposes_energy), inductions.COVARIANCE],
        study="egs simulate evidence",
    ),
]
