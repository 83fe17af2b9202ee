"""Eq. 5: the moving average."""

from egs.reference import smooth
from egs_theory._engine import Condition, Rate, Real, Unit, given
from egs_theory.claims import shipped_equations
from egs_theory.claims._checks import Counterexample, Proof
from egs_theory.claims._claim import Claim
from egs_theory.claims._replay import DEFAULTS, Measured, Replay
from egs_theory.claims.property2 import order_decides
from egs_theory.ledger import Repair


def equation_5(energy: Real, batch: Real, beta: Unit) -> Condition:
    """The oracle's average covers the share 1 − β of the way to the batch."""
    return smooth(energy, batch, beta) - energy == (1 - beta) * (batch - energy)


def zero_and_decayed(energy: Real, new_energy: Real, beta: Unit) -> Condition:
    """An energy that is β times its old value is 0."""
    return given(new_energy == beta * energy).then(new_energy == 0)


def absent_class(replay: Replay) -> Measured:
    """Class 0 is in the first batch and not in the second."""
    _, before, after = replay([[1], [1]], [((1,), 0)], [((1,), 1)], warmup=2)
    return DEFAULTS | {"energy": before.energy[0][0], "new_energy": after.energy[0][0]}


def zero_batch(energy: Real, beta: Unit) -> Condition:
    """A batch energy of 0 multiplies the average by β."""
    return smooth(energy, 0, beta) == beta * energy


def absence_keeps_order(energy: Real, other_energy: Real, beta: Unit) -> Condition:
    """An absence keeps the order of any two links."""
    return given(beta > 0).then(
        (smooth(energy, 0, beta) < smooth(other_energy, 0, beta)) == (energy < other_energy)
    )


def correction_keeps_order(energy: Real, other_energy: Real, power: Rate) -> Condition:
    """Dividing by 1 − βᵗ, with `power` for βᵗ, keeps the order of any two links."""
    return (energy / (1 - power) < other_energy / (1 - power)) == (energy < other_energy)


CLAIMS = [
    Claim(
        "E5.a",
        "§3.4, Eq. 5",
        "The energy is an exponential moving average of the batch energies.",
        [Proof(equation_5)],
        expect="true",
        kind="definition",
        remark="β lies in [0.6, 1) here, but in [0, 1] in Property 2.",
    ),
    Claim(
        "E5.b",
        "§3.4",
        "For an absent class the average Ẽ is set to 0, and so becomes β times its old value.",
        [Counterexample(zero_and_decayed, absent_class)],
        expect="false",
        typo=True,
        repair=Repair("It is the batch energy Ē that is set to 0.", [Proof(zero_batch)]),
    ),
    Claim(
        "E5.c",
        "§3.3",
        "The average carries a class's information forward until the class is in a batch again.",
        [Proof(absence_keeps_order), Proof(order_decides)],
        expect="true",
        premises="β > 0, in exact arithmetic.",
        remark="The gate stands still, so the same links go on shrinking while the class is away.",
    ),
    Claim(
        "E5.d",
        "§3.4",
        "The average needs no bias correction, because the gate goes by rank within a class.",
        [Proof(correction_keeps_order), Proof(order_decides)],
        expect="true",
        support=[shipped_equations.CORRECTION_KEEPS_GATES],
    ),
    Claim(
        "E5.e",
        "§3.4",
        "A larger β adds inertia, which helps rare classes most.",
        expect="empirical",
        study="egs verify experiments beta rare",
    ),
]
