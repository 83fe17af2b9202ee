"""The search for a counterexample over the real numbers, and what a failing input comes to."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from egs_theory._engine import places
from egs_theory._engine.claim import Claim, Draw, Point, Run, approximately
from egs_theory._engine.clock import Clock
from egs_theory._engine.formulas import expressions as ex
from egs_theory._engine.formulas.expressions import TRUE, Expr
from egs_theory._engine.observing import Observer
from egs_theory._engine.searching.counterexamples import agrees, replay, underflows
from egs_theory._engine.searching.draws import Drawer, Recipe
from egs_theory._engine.searching.formula import Formula
from egs_theory._engine.searching.outside import with_calls_watched
from egs_theory._engine.searching.rounding import (
    fails_by_a_residue,
    is_a_close_call,
    is_tame,
    standing_of,
)
from egs_theory._engine.sizes import Size

_MOST_REPLAYS, _MOST_EXTREME_LEADS = 6, 10
# Equal elements are the extreme case of many bounds, so they are tried early at every size.
_EXTREMES = {1: ("unit", "tied"), 4: ("unit", "zero")}
# In steps of arithmetic: the exact runs that are always made, and the total of the larger ones.
_LIGHT, _SPARE_WORK = 200, 6_000
_SEEDS = 8
# Rounding spares some of this many inputs close by, if it is all that is wrong.
_NEIGHBOURS = 32
# Arithmetic outside torch may cancel in float32, or saturate. It refutes only with this gap between
# the sides of a comparison, and on inputs of this size at most.
_WIDE_GAP, _UNSATURATED = 1e-3, 4


@dataclass
class Refuted(BaseException):
    """Ends the work at once.

    Attributes:
        claim: With the types of number in which ``draw`` fails.
        point: The same input, if the failure there is confirmed in exact arithmetic.
        hidden: The claim holds there when it is run, because of rounding.
        outside_torch: The failure comes from arithmetic to which no errors could be added.
    """

    claim: Claim
    draw: Draw
    size: Size
    seed: int = 1
    point: Point | None = None
    formula: Formula | None = None
    hidden: bool = False
    outside_torch: bool = False


class Doubt(NamedTuple):
    """An input that does not refute the claim, but that its author should see.

    Attributes:
        failed: The claim failed there, or raised, and rounding does not explain that.
        is_final: No proof could count after it.
    """

    claim: Claim
    draw: Draw
    sentence: str
    failed: bool
    is_final: bool = False
    place: str | None = None


class Hunt:
    """``called`` is the claim with the types of number that it takes unaided, as from its user.

    Attributes:
        formula_at: Gives the formulas at a size, if there can be any.
        hidden: A refutation that rounding hides, which is kept in case there is no better.
    """

    def __init__(self, claim: Claim, clock: Clock) -> None:
        self.claim, self.called, self.clock = claim, claim, clock
        self.formula_at: Callable[[Size], Formula | None] = lambda _: None
        self.drawer = Drawer(claim.parameters, claim.surroundings.numbers)
        self.is_random = False
        self.tested: list[Size] = []
        self.doubt: Doubt | None = None
        self.hidden: Refuted | None = None
        self._remembered: Draw | None = None
        self._spare_work, self._extreme_patience = _SPARE_WORK, _MOST_EXTREME_LEADS

    # Drawing inputs

    def with_formula(self, formula: Formula, count: int) -> None:
        translation, claim = formula.translation, formula.claim
        parts = ex.walk([formula.failure])
        self.drawer.restart(translation.size, count)
        self.drawer.mention(ex.approximate(part) for part in parts if part.op == "rounded")
        recipes = [self.drawer.recipe(mild=place < count // 5) for place in range(count)]
        draws = [self.drawer.draw(translation.size, recipe) for recipe in recipes]
        premises = translation.where(lambda _: TRUE)
        values = formula.sample(draws, [premises, formula.failure])
        for place in np.flatnonzero(values[premises]):
            self._count(translation.size, recipes[place], draws[place])
        leads = (
            formula.completed(claim.exactly(draws[p]))
            for p in np.flatnonzero(values[formula.failure])[:40]
        )
        replays = 0
        for point in leads:
            self.clock.check()
            if replays < _MOST_REPLAYS and formula.fails_at(point):
                replays += 1
                self.confirm(claim, point, translation.size, formula)

    def with_runs(self, size: Size, count: int, clock: Clock) -> None:
        """Test the claim's own code, untouched."""
        self.drawer.restart(size, count)
        met, patience = 0, 2 + count // 20
        for place in range(3 * count):
            if met >= count:
                return
            clock.check()
            recipe = self.drawer.recipe(mild=place % 3 == 0)
            if place == 0 or place in _EXTREMES:
                recipe = dict.fromkeys(recipe, _EXTREMES.get(place, ("ordinary", "none")))
            elif place == 2 and not met and self.drawer.fruitful:  # The premises are hard to meet.
                recipe = self.drawer.fruitful[-1]
            draw, seed = self.drawer.draw(size, recipe), 1 + place
            run = self.called.run(self.called.arguments(draw), seed=seed)
            if run.status in ("holds", "fails"):
                met += 1
                self._count(size, recipe, draw)
            if run.status == "holds" and met <= 3 and self.claim.surroundings.cache:
                self._with_cache_filled(draw, seed)
            if run.status not in ("fails", "raises"):
                continue
            # Most failures at extreme inputs are rounding, and must not use up the time.
            if is_mild(draw) and patience:
                patience -= self.follow_up(self.called, run, draw, size, seed)
            elif not is_mild(draw) and self._extreme_patience:
                self._extreme_patience -= self.follow_up(self.called, run, draw, size, seed)

    def with_mentioned(self, size: Size, clock: Clock) -> None:
        """Where there are no formulas to solve, the code's own numbers are the best leads."""
        for number in self.claim.surroundings.numbers:
            clock.check()
            draw = self.drawer.filled(size, number)
            run = self.called.run(self.called.arguments(draw))
            if run.status in ("fails", "raises"):
                self.follow_up(self.called, run, draw, size, 1)

    def _count(self, size: Size, recipe: Recipe, draw: Draw) -> None:
        self.drawer.note(recipe, draw)
        if size not in self.tested:
            self.tested.append(size)

    def _with_cache_filled(self, draw: Draw, seed: int) -> None:
        """A cache must make no difference, whether this input filled it or an earlier one."""
        claim, surroundings = self.called, self.claim.surroundings
        for earlier in (draw, self._remembered or draw):
            run = claim.run(claim.arguments(draw), seed=seed, after=claim.arguments(earlier))
            if run.status in ("fails", "raises") and not self.is_random:
                surroundings.impurity = f"it has hidden state: a call changes {surroundings.cache}"
                sentence = "It fails on the input shown, if it was called before."
                self._note(Doubt(claim, draw, sentence, failed=True))
        self._remembered = draw

    def satisfiable(self, formula: Formula, conditions: Iterable[Expr]) -> Iterable[Point]:
        """Drawn points at which the conditions seem to hold."""
        size, condition = formula.translation.size, ex.every(conditions)
        self.drawer.restart(size, 40)
        draws = [self.drawer.draw(size, self.drawer.recipe(mild=p % 2 == 0)) for p in range(40)]
        for place in np.flatnonzero(formula.sample(draws, [condition])[condition])[:4]:
            yield formula.completed(formula.claim.exactly(draws[place]))

    # Judging an input

    def confirm(self, claim: Claim, point: Point, size: Size, formula: Formula | None) -> None:
        """Raise :class:`Refuted` if the claim fails at ``point``, as its formulas suggest."""
        if claim.in_range(point, size) is not TRUE:
            return
        if self._exactly(claim, point, size, formula) == "fails":
            return
        draw, called = approximately(point), self.called if claim is self.claim else claim
        for seed in range(1, 1 + (_SEEDS if self.is_random else 1)):
            run = called.run(called.arguments_at(point), seed=seed)
            if run.status in ("fails", "raises"):
                self.follow_up(called, run, draw, size, seed, point)

    def follow_up(
        self, called: Claim, run: Run, draw: Draw, size: Size, seed: int, point: Point | None = None
    ) -> bool:
        """Find out what a run that failed or raised comes to. Returns whether that took work."""
        observer = Observer()
        again = called.run(called.arguments(draw), seed=seed, observer=observer)
        if again.status not in (run.status, "raises"):
            return False
        if run.before_premises and not self.admits(point or called.exactly(draw), size):
            return True
        if called.surroundings.impurity:
            may_be_rounding = observer.floats_left and run.status == "fails"
            if is_mild(draw) and may_be_rounding and self._always_fails(called, draw, seed):
                self._failed_unseen(called, run, draw, size, seed)
            elif is_mild(draw) and self._persists(called, run, draw, seed, 3):
                self._note(Doubt(called, draw, "It fails on the input shown.", failed=True))
            return True

        def exactly() -> str:
            return self._exactly(self.claim, point or called.exactly(draw), size, None)

        outside_torch = observer.floats_left or called.has_numbers
        reach = 1e3 if outside_torch else 1e13 if all(map(is_tame, observer.operations)) else 1e6
        finding, standing = exactly() if observer.work <= _LIGHT else "unknown", "rounding"
        if finding == "excluded":
            return True
        if run.status == "raises":
            self._raised(called, run, draw, seed, finding)
            return True
        if fails_by_a_residue(called, draw, seed, observer):
            return True
        if is_mild(draw, reach):
            standing = standing_of(called, draw, seed, self.clock)
        if _LIGHT < observer.work <= self._spare_work and is_mild(draw):
            self._spare_work -= observer.work
            finding = exactly()
        if standing == "stands" and self._survives_widening(called, draw, seed, observer):
            is_unseen = observer.floats_left or (called.has_numbers and not run.fails_in_a_tensor)
            if finding == "holds" and outside_torch:
                sentence = "It fails on the input shown, although its formulas hold there."
                self._note(Doubt(called, draw, sentence, failed=True, is_final=True))
            elif is_unseen and self._may_saturate(called, run, draw, seed):
                self._failed_unseen(called, run, draw, size, seed)
            else:
                raise Refuted(called, draw, size, seed)
        if standing == "unseen" and finding != "holds":
            self._failed_unseen(called, run, draw, size, seed)
        return True

    def _may_saturate(self, called: Claim, run: Run, draw: Draw, seed: int) -> bool:
        """Outside torch, nothing shows that the sigmoid of all numbers near 40 is rounded to 1."""
        return self._scaled_down(draw) is not None and self._persists(called, run, draw, seed, 3)

    def _scaled_down(self, draw: Draw) -> Draw | None:
        """``None`` if its real numbers are small already."""
        reals = [name for name in draw if self.claim.parameters[name].kind == "real"]
        large = [name for name in reals if np.abs(draw[name]).max() > _UNSATURATED]
        halved = draw | {name: np.asarray(draw[name] / 2) for name in large}
        return (self._scaled_down(halved) or halved) if large else None

    def _failed_unseen(self, called: Claim, run: Run, draw: Draw, size: Size, seed: int) -> None:
        """It is a failure if others like it fail too, and a refutation if the gap is wide."""
        watched, seen = with_calls_watched(called), Observer()
        status = watched.run(watched.arguments(draw), seed=seed, observer=seen).status
        if status == "raises":
            watched = called
        elif status != "fails" or fails_by_a_residue(watched, draw, seed, seen):
            return
        is_pure, smaller = not called.surroundings.impurity, self._scaled_down(draw)
        if smaller is not None and is_pure:
            again = called.run(called.arguments(smaller), seed=seed)
            if again.status == "fails":
                self.follow_up(called, again, smaller, size, seed)
        nearby = ""
        if self._persists(watched, run, draw, seed, _NEIGHBOURS):
            nearby = " and on all those tried near it"
        elif self._fails_at_its_ties(watched, draw, seed):
            nearby = " and on all those tried with the same ties and zeros"
        can_refute = nearby and is_pure and smaller is None
        if can_refute and standing_of(watched, draw, seed, self.clock, _WIDE_GAP) == "stands":
            raise Refuted(called, draw, size, seed, outside_torch=True)
        sentence = (
            f"It fails on the input shown{nearby}, but in arithmetic outside torch, whose rounding "
            "could not be measured."
        )
        self._note(Doubt(called, draw, sentence, failed=bool(nearby)))

    def _fails_at_its_ties(self, called: Claim, draw: Draw, seed: int) -> bool:
        """Rounding would upset some inputs with no ties, and spare some at other scales."""
        single = replace(called, setting=called.setting._replace(floats=torch.float32))
        for _ in range(_NEIGHBOURS):
            self.clock.check()
            scaled, apart = self.drawer.nudged(draw, keeping_ties=True), self.drawer.nudged(draw)
            if fails_clearly(called, apart, seed) or not fails_clearly(called, scaled, seed):
                return False
        return single.run(single.arguments(draw), seed=seed).status != "holds"

    def _always_fails(self, called: Claim, draw: Draw, seed: int) -> bool:
        """A failure that comes and goes on one input is not rounding's doing."""
        return all(fails_clearly(called, draw, seed) for _ in range(_SEEDS))

    def _exactly(self, claim: Claim, point: Point, size: Size, formula: Formula | None) -> str:
        """Run the claim on exact numbers. A failure counts if a run on floats bears it out."""
        finding, path = replay(claim, point, size, self.clock)
        if finding != "fails" or claim.surroundings.impurity:
            return finding
        if path.error and path.premises is None and claim.has_premises:
            finding = "fails" if self.admits(point, size) else "excluded"
        if finding != "fails":
            return finding
        draw = approximately(point)
        lost, is_faithful = underflows(path), agrees(claim, point, path)
        for option in (self.called, claim) if claim is self.claim else (claim,):
            if option.run(option.arguments_at(point)).status != "fails":
                continue
            if lost:
                is_shown = standing_of(option, draw, 1, self.clock) != "rounding"
            else:
                is_shown = is_faithful or fails_clearly(option, draw)
            if is_shown:
                raise Refuted(option, draw, size, 1, point, formula)
        if lost:
            sentence = (
                "It holds on the input shown but for a term too small for floats to show, as that "
                "of a large negative mask is. Over the real numbers that term breaks it."
            )
            is_final = is_mild(draw, 10)  # Then the term comes from the code, and is always there.
            self._note(Doubt(self.called, draw, sentence, failed=False, is_final=is_final))
        elif is_faithful and self.hidden is None and is_a_close_call(claim, draw):
            self.hidden = Refuted(self.called, draw, size, 1, point, formula, hidden=True)
        return finding

    def _raised(self, called: Claim, run: Run, draw: Draw, seed: int, finding: str) -> None:
        is_real = finding == "raises" or (
            is_mild(draw) and self._persists(called, run, draw, seed, 3)
        )
        if is_real and run.error and not isinstance(run.error, OverflowError | MemoryError):
            place = places.of_error(run.error)
            sentence = f"On the input shown it {places.raising(run.error)}"
            self._note(Doubt(called, draw, sentence, True, finding == "holds", place))

    def _persists(self, called: Claim, run: Run, draw: Draw, seed: int, count: int) -> bool:
        for _ in range(count):
            self.clock.check()
            arguments = called.arguments(self.drawer.nudged(draw))
            if called.run(arguments, seed=seed, observer=Observer()).status != run.status:
                return False
        return True

    def _survives_widening(self, called: Claim, draw: Draw, seed: int, seen: Observer) -> bool:
        """A failure in float32 must not go away in float64, unless that runs other code."""
        if called.setting.floats == self.claim.setting.floats or seen.draws:
            return True
        wide = Observer()
        run = self.claim.run(self.claim.arguments(draw), seed=seed, observer=wide)
        return run.status == "fails" or bool(seen.operations.keys() - wide.operations.keys())

    def admits(self, point: Point, size: Size) -> bool:
        """Whether the premises hold, for a run that ended before it could state them."""
        is_small = sum(values.size for values in point.values()) <= _LIGHT
        formula = self.formula_at(size) if is_small else None
        return formula is not None and formula.admits(point)

    def _note(self, doubt: Doubt) -> None:
        """The gravest is kept."""
        kept = self.doubt
        if kept is None or (doubt.failed, doubt.is_final) > (kept.failed, kept.is_final):
            self.doubt = doubt._replace(is_final=doubt.is_final or bool(kept and kept.is_final))
        elif doubt.is_final:
            self.doubt = kept._replace(is_final=True)


def is_mild(draw: Draw, reach: float = 1e3) -> bool:
    """Whether each number is zero, or within a factor of ``reach`` of 1."""
    sizes = [np.abs(values[values != 0]) for values in map(np.asarray, draw.values())]
    return all(((part >= 1 / reach) & (part <= reach)).all() for part in sizes)


def fails_clearly(claim: Claim, draw: Draw, seed: int = 1) -> bool:
    """Whether it fails even if floats that differ by a rounding error count as equal."""
    return claim.run(claim.arguments(draw), seed=seed, observer=Observer()).status == "fails"
