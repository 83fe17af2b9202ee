"""``settle`` on claims with known answers.

python benchmarks/claims.py [--file CLAIMS.py] [--out FILE] [NAME ...]

The sets are ``claim_weak_spots.py`` and ``claim_libraries.py``, or the file given. It marks each
claim as they do, with ``@known("true", N=(1, 3))`` or ``@known("false")`` from ``claim_corpus``.
``settle`` has five seconds for each, and does not look for premises. Times are of the processor,
the solver's included and imports left out.
"""

import statistics
import sys
from collections import Counter
from importlib import import_module
from pathlib import Path
from typing import Any

from claim_corpus import CORPUS, Known, parser_for, report

from egs_theory import ClaimError, Outcome, settle
from egs_theory._engine.clock import Clock

SETS = [Path(__file__).with_name(f"claim_{name}.py") for name in ("weak_spots", "libraries")]
TIMEOUT = 5
DAY = 86400


def outcome_of(known: Known) -> Outcome:
    try:
        return settle(known.claim, sizes=known.sizes, timeout=TIMEOUT, suggest=False)
    except ClaimError as error:
        return Outcome("undecided", f"ClaimError: {error}")


def measure(claims: dict[str, Known]) -> dict[str, Any]:
    outcomes, seconds = {}, []
    for name, known in claims.items():
        clock = Clock(DAY)
        outcomes[name] = outcome_of(known)
        seconds.append(DAY - clock.left)
        print(f"{name}: {outcomes[name].verdict}, in {seconds[-1]:.1f} s", file=sys.stderr)
    answers = {name: known.answer for name, known in claims.items()}
    verdicts = {name: outcome.verdict for name, outcome in outcomes.items()}
    right = Counter(verdict for name, verdict in verdicts.items() if verdict == answers[name])
    undecided = [name for name in claims if verdicts[name] == "undecided"]
    wrong = [name for name in claims if verdicts[name] not in ("undecided", answers[name])]
    return {
        "answers": dict(Counter(answers.values())),
        "proved": right["true"],
        "refuted": right["false"],
        "undecided": len(undecided),
        "wrong": len(wrong),
        "median_seconds": round(statistics.median(seconds), 2),
        "longest_seconds": round(max(seconds), 1),
        "wrong_claims": wrong,
        # Of the undecided: false ones on which no run failed, and true ones on which one did.
        "false_claims_missed": [
            name for name in undecided if answers[name] == "false" and not outcomes[name].failed
        ],
        "false_alarms": [
            name for name in undecided if answers[name] == "true" and outcomes[name].failed
        ],
        "reasons": {name: outcomes[name].reason for name in undecided + wrong},
    }


def main() -> None:
    parser = parser_for(__doc__, "Claims to try")
    parser.add_argument("--file", type=Path, help="A file of claims, in place of the two sets")
    options = parser.parse_args()
    sets = {}
    for path in [options.file] if options.file else SETS:
        CORPUS.clear()
        sys.path.insert(0, str(path.parent))
        import_module(path.stem)
        if chosen := {name: CORPUS[name] for name in options.names or CORPUS if name in CORPUS}:
            sets[path.stem.removeprefix("claim_")] = measure(chosen)
    if not sets:
        parser.error("No claim was found.")
    report({"timeout": TIMEOUT, "sets": sets}, options.out)


if __name__ == "__main__":
    main()
