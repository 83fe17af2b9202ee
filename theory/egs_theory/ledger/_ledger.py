"""A collection of claims, which ``egs verify`` and pytest can both run."""

import difflib
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, TypeVar

from egs.io import InputError
from egs.io.code import run_file
from egs_theory._engine import Invariant, SelfSettling
from egs_theory._measuring import Effect, Experiment, require_error_rate
from egs_theory.ledger._claim import Claim
from egs_theory.ledger._findings import Check, Finding, run_check, title_of
from egs_theory.ledger._measured import Measured
from egs_theory.ledger._report import Report, Section
from egs_theory.ledger._result import Result
from egs_theory.ledger._settled import Settled
from egs_theory.ledger._testing import CollectedByPytest

Function = TypeVar("Function", bound=Callable[..., Any] | Invariant | SelfSettling)
Measurable = TypeVar("Measurable", bound=Effect)


class Ledger(CollectedByPytest):
    """The claims of one paper or code base. Keep it in a variable at the top level of a file.

    Args:
        title: The heading of the report.
        claims: Claims in their full form. Most are easier to add with :meth:`claim`.
        parts: Other ledgers, which become sections of this one.
        note: What the reader should know about the sources, such as their version.
        takeaway: Your summary of the verdicts. Sections that have one lead the report.
        symbols: The meaning of each symbol that the claims use.
        error_rate: The accepted chance that any measured claim gets a wrong verdict. They share it
            equally, whichever are run. The lowest rate of a ledger and its parts applies.
    """

    def __init__(
        self,
        title: str,
        claims: Iterable[Claim] = (),
        *,
        parts: Iterable["Ledger"] = (),
        note: str = "",
        takeaway: str = "",
        symbols: Mapping[str, str] | None = None,
        error_rate: float = 0.05,
    ) -> None:
        require_error_rate(error_rate)
        if not isinstance(title, str):
            raise TypeError(f"A ledger's title must be text, but got {title!r}.")
        self.title, self.note, self.takeaway = title, note, takeaway
        self.symbols, self.parts = dict(symbols or {}), list(parts)
        self.error_rate = error_rate
        self._own: list[Claim] = []
        for part in self.parts:
            if not isinstance(part, Ledger):
                raise TypeError(f"Each of parts must be a Ledger, but got {part!r}.")
        super().__init__(self.parts, namespace=sys._getframe(1).f_globals)
        for claim in claims:
            self.add(claim)

    @property
    def claims(self) -> list[Claim]:
        """Its own claims, and then those of its parts."""
        return [claim for part in self._sections() for claim in part._own]

    def add(self, claim: Claim) -> None:
        if not isinstance(claim, Claim):
            raise TypeError(f"Expected a Claim, but got {claim!r}.")
        _require_distinct([*self.claims, claim])
        self._own.append(claim)

    def claim(
        self,
        id: str,
        *,
        source: str,
        expect: Literal["true", "false", "undecided"],
        statement: str | None = None,
        remark: str = "",
        same_as: str | None = None,
        typo: bool = False,
        sizes: Mapping[str, Any] | None = None,
        dtype: Any = None,
        examples: int | None = None,
        timeout: float | None = None,
    ) -> Callable[[Function], Function]:
        """A decorator that enters a function which ``settle`` takes, and returns it unchanged.

        Args:
            id: One word. The part before its first dot names a group of claims.
            source: Where the claim is made.
            expect: The verdict that it should get. Any other fails the ledger.
            statement: The claim in words. By default it is the function's docstring.
            remark: Anything else for the reader.
            same_as: The id of a claim that this one repeats. The headline counts the two once.
            typo: Whether a refutation only shows a slip of the pen. The headline sets it apart.
            sizes: As for ``settle``, like ``dtype`` and ``examples``.
            timeout: Seconds for this claim, in place of the limit of the whole run.
        """
        if expect not in ("true", "false", "undecided"):
            raise ValueError(
                f'The claim {id} has expect={expect!r}. Use "true", "false" or "undecided". '
                "A claim that needs an experiment is entered with @ledger.measure."
            )

        def enter(function: Function) -> Function:
            check = Settled(function, sizes=sizes, dtype=dtype, examples=examples, timeout=timeout)
            words = check.title if statement is None else statement
            if not words:
                raise ValueError(f"The claim {id} needs a docstring or statement= to say it.")
            self.add(
                Claim(
                    id, source, words, [check],
                    expect=expect, remark=remark, same_as=same_as, typo=typo,
                )
            )  # fmt: skip
            return function

        return enter

    def measure(
        self,
        id: str,
        *,
        source: str,
        expect: Literal["supported", "contradicted", "undecided"],
        statement: str | None = None,
        remark: str = "",
        above: float | None = None,
        below: float | None = None,
        within: float | None = None,
        max_seeds: int = 60,
        bounds: tuple[float, float] | None = None,
        batch: int | None = None,
        first_seed: int = 0,
    ) -> Callable[[Measurable], Measurable]:
        """A decorator that enters an effect which ``measure`` takes, and returns it unchanged.

        The arguments up to ``remark`` are those of :meth:`claim`, and the rest those of
        :func:`~egs_theory.measure`. No timeout applies.
        """
        if expect not in ("supported", "contradicted", "undecided"):
            raise ValueError(
                f'The claim {id} has expect={expect!r}, but is measured. Use "supported", '
                '"contradicted" or "undecided".'
            )

        def enter(effect: Measurable) -> Measurable:
            experiment = Experiment(
                effect, above=above, below=below, within=within,
                max_seeds=max_seeds, bounds=bounds, batch=batch, first_seed=first_seed,
            )  # fmt: skip
            words = title_of(effect) if statement is None else statement
            if not words:
                raise ValueError(f"The claim {id} needs a docstring or statement= to say it.")
            check = Measured(experiment, words)
            self.add(Claim(id, source, words, [check], expect=expect, remark=remark))
            return effect

        return enter

    def verify(
        self,
        *ids: str,
        timeout: float = 10,
        progress: Callable[[int, int], None] = lambda done, total: None,
    ) -> Report:
        """Decide the claims with these ids, or all of them. ``"P4"`` stands for P4.a, P4.b, ...

        ``timeout`` is the limit for each check, in seconds. ``progress`` is told how many claims
        are done, and how many there are.
        """
        if not 0 < timeout <= 86400:
            raise InputError(f"timeout must be above 0 and at most 86400 seconds, not {timeout}.")
        self._validate()
        named = {claim.id: claim for name in ids for claim in self._matching(name)}
        found: dict[int, Finding] = {}
        share = self._error_share()

        def run(check: Check) -> Finding:
            if id(check) not in found:  # Several claims may share a lemma.
                shared = replace(check, error_rate=share) if isinstance(check, Measured) else check
                found[id(check)] = run_check(shared, timeout)
            return found[id(check)]

        chosen = list(named.values()) or self.claims
        results: dict[str, Result] = {}
        for claim in chosen:
            progress(len(results), len(chosen))
            results[claim.id] = claim.verify(run)
        sections = [part._section(results) for part in self._sections()]
        notes = dict.fromkeys(part.note for part in self._sections() if part.note)
        return Report(
            list(results.values()),
            self.title,
            " ".join(notes),
            [section for section in sections if section.claims],
            {name: text for part in self._sections() for name, text in part.symbols.items()},
        )

    def __repr__(self) -> str:
        return f"<Ledger {self.title!r} of {len(self.claims)} claims>"

    def _sections(self) -> Iterator["Ledger"]:
        yield self
        for part in self.parts:
            yield from part._sections()

    def _error_share(self) -> float:
        """The error rate of each measured check (Bonferroni), which holds however they depend."""
        checks = (check for claim in self.claims for check in claim.every_check)
        count = sum(isinstance(check, Measured) for check in checks)
        return min(part.error_rate for part in self._sections()) / max(count, 1)

    def _section(self, results: Mapping[str, Result]) -> Section:
        found = [results[claim.id] for claim in self._own if claim.id in results]
        stands = len(found) == len(self._own) and all(result.as_expected for result in found)
        return Section(found, self.title, bool(self.takeaway), self.takeaway if stands else "")

    def _validate(self) -> None:
        claims = self.claims
        if not claims:
            raise InputError(f"The ledger {self.title!r} has no claims. Use @ledger.claim(...).")
        _require_distinct(claims)
        originals = {claim.id for claim in claims if claim.same_as is None}
        for claim in claims:
            if claim.same_as not in (None, *originals):
                raise InputError(
                    f"The claim {claim.id} has same_as={claim.same_as!r}, which must be the id of "
                    "another claim of this ledger that is not itself a repeat."
                )

    def _matching(self, name: str) -> list[Claim]:
        if not isinstance(name, str):
            raise TypeError(f'ids must be strings, as in verify("P1", "P4.a"), but got {name!r}.')
        wanted = name.strip().lower()
        known = {claim.id.lower(): claim for claim in self.claims}
        found = [claim for key, claim in known.items() if f"{key}.".startswith(f"{wanted}.")]
        if not found:
            near = [known[key].id for key in difflib.get_close_matches(wanted, known)]
            hint = f"Did you mean {' or '.join(near)}?" if near else ""
            groups = dict.fromkeys(claim.id.partition(".")[0] for claim in known.values())
            hint = hint or f"The ids start with {', '.join(groups)}."
            raise InputError(f"There is no claim {name!r}. {hint}")
        return found


def read_ledger(path: Path) -> Ledger:
    """Run a Python file, and return the ledger at its top level. Several are joined into one."""
    values = vars(run_file(path)).values()
    found = list(dict.fromkeys(value for value in values if isinstance(value, Ledger)))
    parts = {inner for ledger in found for inner in ledger._sections() if inner is not ledger}
    whole = [ledger for ledger in found if ledger not in parts]
    if not whole:
        raise InputError(
            f'{path} has no claims. Write ledger = Ledger("A title") at its top level, and put '
            "@ledger.claim(...) above each claim."
        )
    return Ledger(path.name, parts=whole) if whole[1:] else whole[0]


def _require_distinct(claims: list[Claim]) -> None:
    counts = Counter(claim.id.lower() for claim in claims)
    for claim in claims:
        if counts[claim.id.lower()] > 1:
            raise InputError(f"Two claims have the id {claim.id}. Ids must differ, case aside.")
