"""Property 2, last sentence: batch size, variance and flips. Every batch is enumerated."""

import itertools
import math
import statistics
from fractions import Fraction

from egs.reference import EPSILON
from egs_theory._engine import Condition, Count, Positive, Rate, Real, Unit, given, where
from egs_theory.claims import inductions
from egs_theory.claims._checks import Counterexample, Proof
from egs_theory.claims._claim import Claim
from egs_theory.claims._replay import ONES, Batch, Measured, Replay, twin
from egs_theory.ledger import Premise, Reading

PLACE = "§3.7, Property 2"


def batch_variance(replay: Replay, population: Batch, size: int) -> Fraction:
    """The variance of class 0's batch energy, over all equally likely batches."""
    batches = itertools.product(population, repeat=size)
    energies = [replay([[1], [1]], list(batch), beta=0)[1].energy[0][0] for batch in batches]
    return Fraction(statistics.pvariance(energies))


def larger_batch(size: Count, new_size: Count, variance: Real, new_variance: Real) -> Condition:
    """A larger batch has a batch energy of no more variance."""
    return given(size < new_size).then(new_variance <= variance)


def binomial(size: int, count: int, chance: Fraction) -> Fraction:
    """The chance that a batch holds exactly ``count`` examples of some kind."""
    return math.comb(size, count) * chance**count * (1 - chance) ** (size - count)


def rare_class(replay: Replay) -> Measured:
    """Batches of 8 and 16, where a class with 5% of the examples counts as 0 when it is absent."""
    measured: Measured = {}
    for prefix, size in ("", 8), ("new_", 16):
        mean = square = Fraction(0)
        for count in range(size + 1):
            batch = [((2,), 0)] * count + [((2,), 1)] * (size - count)
            energy = replay([[1], [1]], batch, beta=0)[1].energy[0][0]
            chance = binomial(size, count, Fraction(1, 20))
            mean, square = mean + chance * energy, square + chance * energy**2
        measured |= {prefix + "size": size, prefix + "variance": square - mean**2}
    return measured


def more_examples(n: Positive, new_n: Positive, variance: Positive) -> Condition:
    """The variance of Eq. 4's mean falls as the class's own count n rises from 1."""
    return given(n >= 1, n < new_n).then(
        new_n * variance / (new_n + EPSILON) ** 2 < n * variance / (n + EPSILON) ** 2
    )


MORE_EXAMPLES = [Proof(more_examples, "The variances of n independent scores add up.")]


def balancing(share: Rate, new_share: Rate, variance: Real, new_variance: Real) -> Condition:
    """Balancing two classes does not raise the variance of a batch energy."""
    return given(new_share == Fraction(1, 2), share != new_share).then(new_variance <= variance)


def majority_class(replay: Replay) -> Measured:
    """In a batch of four, the larger class goes from three examples to two."""
    population = [((0,), 0), ((4,), 0)]
    return {
        "share": Fraction(3, 4),
        "new_share": Fraction(2, 4),
        "variance": batch_variance(replay, population, 3),
        "new_variance": batch_variance(replay, population, 2),
    }


def fewer_flips(variance: Real, new_variance: Real, flips: Unit, new_flips: Unit) -> Condition:
    """Less variance gives no higher chance of a flip."""
    return given(new_variance < variance).then(new_flips <= flips)


def rare_strong_example(replay: Replay) -> Measured:
    """One example in 100 overturns the gate, and a batch of 16 holds one more often than 8."""
    measured: Measured = {}
    for prefix, size in ("", 8), ("new_", 16):
        mean = square = flips = Fraction(0)
        for count in range(size + 1):
            batch = [((0, 60), 0)] * count + [((1, 0), 0)] * (size - count)
            _, before, after = replay(ONES, twin(1, 0), batch)
            chance = binomial(size, count, Fraction(1, 100))
            gap = after.energy[0][1] - after.energy[0][0]
            mean, square = mean + chance * gap, square + chance * gap**2
            flips += chance * (after.gate[0] != before.gate[0])
        measured |= {prefix + "variance": square - mean**2, prefix + "flips": flips}
    return measured


def chebyshev(gap: Real, mean: Positive) -> Condition:
    """A gap between two links that has closed is at least its mean away from that mean."""
    return where(gap <= 0, 1, 0) <= (gap - mean) ** 2 / mean**2


CLAIMS = [
    Claim(
        "P2.i",
        PLACE,
        "Larger batches lower the variance of the batch energy.",
        [Counterexample(larger_batch, rare_class)],
        expect="premise",
        repair=Premise(
            "The class is in the batch, with a given number of independent examples. §3.3 treats "
            "an absent class apart.",
            MORE_EXAMPLES,
        ),
    ),
    Claim(
        "P2.j",
        PLACE,
        "Class-balanced sampling lowers the variance of the batch energy.",
        [Counterexample(balancing, majority_class)],
        expect="premise",
        repair=Premise(
            "The class is a rare one, as in §4.2, so that balancing gives it more examples.",
            MORE_EXAMPLES,
        ),
    ),
    Claim(
        "P2.k",
        PLACE,
        "By lowering that variance, larger or balanced batches make the gate less likely to flip.",
        expect="empirical",
        readings=[
            Reading(
                "A bound falls: one link overtakes another with a chance of at most the variance "
                "of their next gap over its squared mean.",
                [Proof(chebyshev), inductions.CHEBYSHEV],
                expect="true",
            ),
            Reading(
                "The chance itself falls, for every distribution of the data.",
                [Counterexample(fewer_flips, rare_strong_example)],
                expect="false",
            ),
        ],
        remark="It describes a tendency, which rare and very large features can reverse. "
        "Diagnostics.turnover measures the flips of a real run.",
        study="egs verify experiments batch balance",
    ),
]
