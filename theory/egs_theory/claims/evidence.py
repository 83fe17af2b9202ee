"""Eqs. 1 to 4: logits, evidence, and its mean over a class and over a batch."""

from fractions import Fraction
from typing import Any

import sympy

from egs import reference
from egs.reference import EPSILON, evidence
from egs_theory._engine import Condition, Count, Positive, Rate, Real, Unit, given
from egs_theory._strategies import Case, rounded_exp
from egs_theory.claims import inductions, shipped_equations
from egs_theory.claims._checks import Counterexample, Identity, Proof, Search, Witness
from egs_theory.claims._claim import Claim
from egs_theory.claims._replay import ONES, Measured, Replay, link, twin
from egs_theory.claims.gate import COUNT
from egs_theory.claims.property2 import bounded_mean
from egs_theory.ledger import Premise, Reading, Repair


def conformable(columns: Count, width: Count) -> Condition:
    """Wφ is defined: W has as many columns as φ has entries."""
    return columns == width


def one_feature(replay: Replay) -> Measured:
    """One feature and two classes, so the paper's W has two columns."""
    weight = replay([[1], [1]], twin(1))[1].weight
    return {"columns": len(weight), "width": len(weight[0])}


def transposed() -> tuple[Any, Any]:
    """Wᵀφ is defined for any D and C, and has one entry for each class."""
    width, classes = sympy.symbols("D C", positive=True, integer=True)
    logits = sympy.MatrixSymbol("W", width, classes).T * sympy.MatrixSymbol("phi", width, 1)
    return logits.rows * logits.cols, classes


def equation_2(p: Unit, weight: Real, feature: Real, alignment: Real) -> Condition:
    """The oracle's evidence is minus the confidence times the alignment."""
    return given(alignment == weight * feature).then(evidence(p, weight, feature) == -p * alignment)


def deeper_with_confidence(p: Rate, new_p: Rate, weight: Real, feature: Real) -> Condition:
    """With a positive alignment, evidence is negative and falls as confidence rises."""
    score = evidence(p, weight, feature)
    return given(weight * feature > 0, p < new_p).then(
        (score < 0) & (evidence(new_p, weight, feature) < score)
    )


def linear(
    p: Rate, new_p: Rate, alignment: Real, new_alignment: Real, score: Real, new_score: Real
) -> Condition:
    """Evidence is proportional to the alignment."""
    return given(
        score == evidence(p, alignment, 1), new_score == evidence(new_p, new_alignment, 1)
    ).then(new_score * alignment == score * new_alignment)


def doubled_weight(replay: Replay) -> Measured:
    """Doubling the weight also raises the confidence."""
    return link(replay, [[1], [1]], [1]) | link(replay, [[2], [1]], [1], "new_")


def oracle_class_mean(case: Case) -> Condition:
    """The oracle sums each class's own evidence, and divides by its count plus ε."""
    energy = case.step(beta=0).energy
    for k, row in enumerate(case.weight):
        inputs = [x for x, label in zip(case.features, case.labels, strict=True) if label == k]
        ps = [reference.probabilities(case.weight, x, exp=rounded_exp)[k] for x in inputs]
        for j, weight in enumerate(row):
            total = sum(-p * weight * x[j] for p, x in zip(ps, inputs, strict=True))
            if energy[k][j] * (len(inputs) + Fraction(1, 10**8)) != total:
                return False
    return True


def lower_is_more_support(
    p: Unit, other_p: Unit, alignment: Real, other_alignment: Real
) -> Condition:
    """Evidence falls by exactly as much as the confidence-weighted support rises."""
    drop = evidence(p, alignment, 1) - evidence(other_p, other_alignment, 1)
    return drop == other_p * other_alignment - p * alignment


def lower_is_steadier(
    rate: Unit, other_rate: Unit, size: Positive, other_size: Positive, scale: Positive,
    energy: Real, other_energy: Real,
) -> Condition:  # fmt: skip
    """Of two links that fire at some rate with some size, the lower in energy fires more often."""
    return given(
        energy == -scale * rate * size,
        other_energy == -scale * other_rate * other_size,
        energy < other_energy,
    ).then(rate > other_rate)


def rare_but_large(replay: Replay) -> Measured:
    """One feature is 3 half the time, and the other is always 1."""
    energy = replay(ONES, [((3, 1), 0), ((0, 1), 0)])[1].energy[0]
    rates = {"rate": Fraction(1, 2), "size": 3, "other_rate": 1, "other_size": 1}
    return rates | {"scale": -energy[1], "energy": energy[0], "other_energy": energy[1]}


def nearly_unbiased(n: Positive, mean: Real) -> Condition:
    """With n ≥ 1 examples, Eq. 4's expected value is within a share ε of the true mean."""
    return given(n >= 1).then(abs(n * mean / (n + EPSILON) - mean) <= EPSILON * abs(mean))


def smaller_gates_more(size: Count, new_size: Count, count: Count, new_count: Count) -> Condition:
    """A smaller batch gates more links."""
    return given(new_size < size).then(new_count > count)


def half_the_batch(replay: Replay) -> Measured:
    """Half of a batch gates a different link than the whole, but still one."""
    whole, half = twin(3, 1) + twin(1, 2), twin(1, 2)
    count, new_count = (sum(replay(ONES, batch)[1].gate[0]) for batch in (whole, half))
    return {"size": len(whole), "new_size": len(half), "count": count, "new_count": new_count}


def visits_more(count: Count, new_count: Count) -> Condition:
    """Over several steps, smaller batches can gate more distinct links."""
    return new_count > count


def halves_in_turn(replay: Replay) -> Measured:
    """Two steps on a whole batch, against one step on each of its halves."""
    first, second = twin(1, 2), twin(3, 1)
    measured = {}
    for prefix, batches in ("", [first + second] * 2), ("new_", [first, second]):
        gates = [state.gate[0] for state in replay(ONES, *batches)]
        measured[prefix + "count"] = sum(any(link) for link in zip(*gates, strict=True))
    return measured


CLAIMS = [
    Claim(
        "E1",
        "§3.1, Eq. 1",
        "The logits are Wφ, where W has D rows and C columns.",
        [Counterexample(conformable, one_feature)],
        expect="false",
        typo=True,
        repair=Repair("They are Wᵀφ, as the rest of Eq. 1 has it.", [Identity(transposed)]),
    ),
    Claim(
        "E2.a",
        "§3.2, Eq. 2",
        "A link's evidence is −p·W·φ.",
        [Proof(equation_2)],
        expect="true",
        kind="definition",
    ),
    Claim(
        "E2.b",
        "§3.2",
        "A positive alignment gives negative evidence, and more confidence deepens it.",
        [Proof(deeper_with_confidence)],
        expect="true",
        same_as="P1.b",
    ),
    Claim(
        "E2.c",
        "§3.2, on scale",
        "Evidence scales linearly with the weight and with the feature.",
        [Counterexample(linear, doubled_weight)],
        expect="premise",
        repair=Premise(
            "Other things are equal: the confidence is held fixed.",
            [Proof(linear, assuming=lambda p, new_p: new_p == p)],
        ),
    ),
    Claim(
        "E3.a",
        "§3.2, Eq. 3",
        "A link's energy is its mean evidence over the inputs of its class.",
        [Proof(bounded_mean), inductions.BOUNDED_MEAN, Search(oracle_class_mean)],
        expect="true",
        support=[shipped_equations.CLASS_MEAN],
        kind="definition",
        remark="We check that it stays bounded and that the code computes it.",
    ),
    Claim(
        "E3.b",
        "§3.2, after Eq. 3",
        "Lower energy indicates that a feature gives its class confidence-weighted support "
        "consistently.",
        [Proof(lower_is_more_support), Search(oracle_class_mean)],
        expect="true",
        kind="definition",
        premises="“Consistently” means on average over the class, as in Eq. 3.",
        readings=[
            Reading(
                "It means on more of the class's examples.",
                [Counterexample(lower_is_steadier, rare_but_large)],
                expect="false",
            )
        ],
        remark="That reading holds for features that are equally large when they fire.",
        support=[Proof(lower_is_steadier, assuming=lambda size, other_size: other_size == size)],
    ),
    Claim(
        "E4.a",
        "§3.3, Eq. 4",
        "The batch mean estimates the energy, and ε makes it 0 for an absent class.",
        [Proof(nearly_unbiased, "Expectation is linear."), Search(oracle_class_mean)],
        expect="true",
        support=[shipped_equations.CLASS_MEAN],
    ),
    Claim(
        "E4.b",
        "§3.3 and §4.2",
        "At a fixed q, the noise of smaller batches can push more links into the gated tail, and "
        "so cause more suppression.",
        [Witness(visits_more, halves_in_turn)],
        expect="true",
        premises="Links are counted over several steps.",
        readings=[
            Reading(
                "More links are gated in one step.",
                [Counterexample(smaller_gates_more, half_the_batch)],
                expect="false",
            )
        ],
        remark="Ties aside, that never happens: the count in a step depends on D and q alone.",
        support=COUNT,
    ),
    Claim(
        "E4.c",
        "§3.3",
        "Larger batches give steadier gates, but may suppress too little.",
        expect="empirical",
        remark="The experiment measures the first half.",
        study="egs verify experiments batch",
    ),
]
