"""Running an effect seed after seed, until its mean is known well enough for a verdict."""

import itertools
import math
import numbers
import warnings
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np

from egs.io import InputError
from egs_theory._engine import ClaimError, is_inside_a_claim
from egs_theory._measuring import sequences
from egs_theory._measuring.sequences import UNBOUNDED, Values

Effect: TypeAlias = Callable[[Any], Any]
Verdict: TypeAlias = Literal["supported", "contradicted", "undecided"]

# An outcome of one seed in five is missing from this many with a chance of 3.5%.
LEAST_SEEDS = 15
# Values that agree to this share of their size differ only by float32's rounding.
_ROUNDING = 1e-5
_CONSTANT = "Every seed gave the same effect. Check that the effect uses its seed."


@dataclass(frozen=True)
class Measurement:
    """What :func:`measure` found. It is true only if the claim is supported.

    Attributes:
        verdict: ``"supported"``, ``"contradicted"`` or ``"undecided"``. None is a proof.
        mean: The mean effect of the seeds that were run.
        interval: A range for the true mean effect. It is infinite while the seeds say too little.
        seeds: How many seeds were run.
        error_rate: The chance that the interval misses the true mean, and so of a wrong verdict.
        reason: The finding in words.
        effects: Each seed's effect.
    """

    verdict: Verdict
    mean: float
    interval: tuple[float, float]
    seeds: int
    error_rate: float
    reason: str
    effects: tuple[float, ...] = field(repr=False)

    def __bool__(self) -> bool:
        _require_no_proof()
        return self.verdict == "supported"

    def __str__(self) -> str:
        return f"{self.verdict}: {self.reason}"


def measure(
    effect: Effect,
    *,
    above: float | None = None,
    below: float | None = None,
    within: float | None = None,
    max_seeds: int = 60,
    error_rate: float = 0.05,
    bounds: tuple[float, float] | None = None,
    batch: int | None = None,
    first_seed: int = 0,
) -> Measurement:
    """Decide a claim about the mean of ``effect(seed)``, with as few seeds as it takes.

    The interval is a confidence sequence, so looking after every seed costs no validity. Seeds must
    give independent draws of one distribution. Without ``bounds`` it is Wang and Ramdas's t
    sequence, lengthened for skew, and takes at least 15 seeds. The error rate is then guaranteed
    for normal effects and approximate for others, and a rare, large outcome that no seed has shown
    can make it wrong. With ``bounds`` it is Waudby-Smith and Ramdas's betting sequence, which is
    guaranteed for any effect, but needs many seeds if the effect is small beside the bounds.
    The papers are "Anytime-valid t-tests and confidence sequences for Gaussian means with unknown
    variance" and "Estimating means of bounded random variables by betting".

    Args:
        effect: Takes a seed, and returns one number, such as your method's accuracy less a
            baseline's on that seed.
        above: The claim is that the mean is above this. The default claim is ``above=0``.
        below: Or that it is below this.
        within: Or that it is nearer to zero than this margin.
        max_seeds: After so many, the verdict is ``"undecided"``.
        error_rate: The accepted chance of a wrong verdict.
        bounds: The least and the greatest effect that any seed could give.
        batch: If given, ``effect`` takes a list of up to so many seeds, and returns one number for
            each.
        first_seed: The seeds count up from this one. Start beyond those that you tuned on.
    """
    experiment = Experiment(
        effect, above=above, below=below, within=within,
        max_seeds=max_seeds, bounds=bounds, batch=batch, first_seed=first_seed,
    )  # fmt: skip
    found = experiment.run(error_rate)
    if experiment.is_constant(np.array(found.effects)):
        warnings.warn(_CONSTANT, stacklevel=2)
    return found


@dataclass(frozen=True, eq=False)
class Experiment:
    """The arguments of :func:`measure`, checked. A ledger supplies the error rate later."""

    effect: Effect
    _: KW_ONLY
    above: float | None = None
    below: float | None = None
    within: float | None = None
    max_seeds: int = 60
    bounds: tuple[float, float] | None = None
    batch: int | None = None
    first_seed: int = 0

    def __post_init__(self) -> None:
        if not callable(self.effect):
            raise TypeError(f"effect must be a function of a seed, but got {self.effect!r}.")
        asked = {"above": self.above, "below": self.below, "within": self.within}
        asked = {name: value for name, value in asked.items() if value is not None}
        if len(asked) > 1:
            raise InputError(f"Give one of above, below and within, not {' and '.join(asked)}.")
        for name, value in asked.items():
            if not _is_finite(value):
                raise InputError(f"{name} must be a finite number, but got {value!r}.")
        if self.within is not None and self.within <= 0:
            raise InputError(f"within is a margin, and must be above 0, but got {self.within}.")
        _require_whole("max_seeds", self.max_seeds, least=1)
        _require_whole("first_seed", self.first_seed, least=0)
        if self.batch is not None:
            _require_whole("batch", self.batch, least=1)
        if self.bounds is not None:
            is_pair = np.shape(self.bounds) == (2,) and all(map(_is_finite, self.bounds))
            if not is_pair or self.bounds[0] >= self.bounds[1]:
                raise InputError(
                    f"bounds must be two finite numbers, the lower first, but got {self.bounds!r}."
                )

    def run(self, error_rate: float) -> Measurement:
        _require_no_proof()
        require_error_rate(error_rate)
        if self.bounds is None and self.max_seeds < (needed := _seeds_needed(error_rate)):
            message = f"max_seeds={self.max_seeds} can give no verdict. It takes {needed} or more."
            warnings.warn(message, stacklevel=3)
        seeds = range(self.first_seed, self.first_seed + self.max_seeds)
        values, step = np.empty(0), self.batch or 1
        for start in range(0, len(seeds), step):
            try:
                values = np.append(values, self._effects(list(seeds[start : start + step])))
            except BaseException as error:
                if start:  # They may have taken hours, so Ctrl-C shows them too.
                    finished = dict(zip(seeds, values.tolist(), strict=False))
                    error.add_note(f"The seeds before {seeds[start]} gave {finished}.")
                raise
            interval, obstacle = self._interval(values, error_rate)
            verdict = self._verdict(*interval)
            if verdict != "undecided":
                break
        form = _telling_apart(values.mean(), *interval, *self._claimed)
        reason = f"The claim is that the mean effect is {self._claim}. Over {len(values)} seeds "
        reason += f"it is {values.mean():{form}}"
        if obstacle:
            reason += f". {obstacle}"
        else:
            ends = " to ".join(format(end, form) for end in interval)
            reason += f", with a {100 * (1 - error_rate):.6g}% interval of {ends}."
        if self.is_constant(values):
            reason += f" {_CONSTANT}"
        effects = tuple(values.tolist())
        return Measurement(
            verdict, float(values.mean()), interval, len(values), error_rate, reason, effects
        )

    @property
    def _claimed(self) -> tuple[float, float]:
        """The range in which the claim puts the mean."""
        if self.within is not None:
            return -float(self.within), float(self.within)
        if self.below is not None:
            return -math.inf, float(self.below)
        return float(self.above or 0), math.inf

    @property
    def _claim(self) -> str:
        least, most = self._claimed
        if self.within is not None:
            return f"within ±{most:g}"
        return f"above {least:g}" if self.below is None else f"below {most:g}"

    def _verdict(self, low: float, high: float) -> Verdict:
        least, most = self._claimed
        if least < low and high < most:
            return "supported"
        return "contradicted" if high < least or most < low else "undecided"

    def _interval(self, values: Values, error_rate: float) -> tuple[tuple[float, float], str]:
        """The interval, and the reason if it is infinite."""
        if self.bounds is not None:
            return sequences.betting(values, error_rate, self.bounds), ""
        needed = _seeds_needed(error_rate)
        if len(values) < needed:
            return UNBOUNDED, f"A verdict takes at least {needed} seeds. Raise max_seeds."
        if self.is_constant(values):
            return UNBOUNDED, "Without bounds, an effect that has never varied gets no verdict."
        # A tie with the threshold says nothing of the side on which the mean lies.
        distances = self._distances(values)
        untied = int((distances > _ROUNDING * distances.max()).sum())
        if self.within is None and untied < LEAST_SEEDS:
            return UNBOUNDED, (
                f"Only {untied} seeds gave an effect other than the threshold, and a verdict takes "
                f"{LEAST_SEEDS}. Raise max_seeds, or give bounds."
            )
        return sequences.student(values, error_rate), ""

    def _distances(self, values: Values) -> Values:
        """From the threshold, or from zero if the claim is about a margin."""
        return np.abs(values - float(self.above or self.below or 0))

    def is_constant(self, values: Values) -> bool:
        return len(values) > 1 and bool(np.ptp(values) <= _ROUNDING * self._distances(values).max())

    def _effects(self, seeds: list[int]) -> list[float]:
        if self.batch is None:
            return [self._number(self.effect(seeds[0]), seeds[0])]
        returned = self.effect(list(seeds))
        if isinstance(returned, Mapping):
            raise InputError(
                "With batch, the effect must return a list in the order of the seeds, but it "
                f"returned {returned!r:.80}."
            )
        results = list(returned) if np.iterable(returned) else [returned]
        if len(results) != len(seeds):
            raise InputError(
                f"With batch, the effect must return one number for each seed, but it returned "
                f"{len(results)} for {len(seeds)} seeds."
            )
        return [self._number(result, seed) for result, seed in zip(results, seeds, strict=True)]

    def _number(self, result: Any, seed: int) -> float:
        """One seed's result, which may also be a tensor or an array of one element."""
        is_single = hasattr(result, "item") and math.prod(getattr(result, "shape", ())) == 1
        value = result.item() if is_single else result
        if not isinstance(value, numbers.Real):
            raise InputError(
                f"The effect must return one number for a seed, but for seed {seed} it returned "
                f"{result!r:.80}."
            )
        if isinstance(value, bool) and not any(0 < end < 1 for end in self._claimed):
            raise InputError(
                f"The effect of seed {seed} is {value}, so its mean is a share of the seeds, and "
                f'"{self._claim}" says nothing of that. Return the difference, or give a share, '
                "as in above=0.5."
            )
        number = math.nan if np.ma.is_masked(result) else float(value)
        if not math.isfinite(number):
            raise InputError(
                f"The effect of seed {seed} is {number}. Leaving that seed out would bias the "
                "verdict, so mend the run, or give a failed run a score."
            )
        if self.bounds is None:
            return number
        least, most = map(float, self.bounds)
        inside = min(max(number, least), most)
        if abs(number - inside) > _ROUNDING * (most - least):
            raise InputError(f"The effect of seed {seed} is {number}, outside the bounds.")
        return inside


def require_error_rate(error_rate: float) -> None:
    if not _is_finite(error_rate) or not 0 < error_rate <= 0.5:
        raise InputError(f"error_rate must be above 0 and at most 0.5, but got {error_rate!r}.")


def _require_no_proof() -> None:
    """To ``settle`` a measurement is a constant, so it would call a supported claim proved."""
    if is_inside_a_claim():
        raise ClaimError(
            "A claim that rests on measure cannot be proved. Call measure outside settle, or enter "
            "the effect with @ledger.measure in place of @ledger.claim."
        )


def _telling_apart(*figures: float) -> str:
    """The shortest format, of three digits or more, in which different figures look different."""
    forms = (f".{digits}g" for digits in range(3, 8))
    distinct = set(figures)
    return next((f for f in forms if len({format(x, f) for x in distinct}) == len(distinct)), ".3g")


def _seeds_needed(error_rate: float) -> int:
    counts = itertools.count(LEAST_SEEDS)
    return next(count for count in counts if sequences.radius(count, error_rate) < math.inf)


def _is_finite(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def _require_whole(name: str, value: Any, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, but got {value!r}.")
