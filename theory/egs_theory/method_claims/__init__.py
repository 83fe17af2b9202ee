"""A second ledger: known errors with their cures, and claims about the code in ``egs.baselines``.

Run it with ``egs verify methods``.
"""

from dataclasses import replace

from egs_theory.ledger import Claim, Ledger, Settled
from egs_theory.method_claims import (
    adam,
    averaging,
    cvar,
    exponentials,
    gce,
    group_dro,
    guidance,
    irm,
    v_rex,
)

_KNOWN_ERRORS = (adam, averaging, exponentials)
_BASELINES = (group_dro, gce, cvar, v_rex, irm, guidance)


def _about_our_code(part: Ledger) -> Ledger:
    """No author made these claims, so the headline must not count a false one as an error."""
    claims = [replace(claim, kind="code") for claim in part.claims]
    return Ledger(part.title, claims, note=part.note)


def _with_few_draws(part: Ledger) -> Ledger:
    """Where a proof is expected, many draws would only cost time."""

    def lightened(claim: Claim) -> Claim:
        (check,) = claim.checks
        assert isinstance(check, Settled)
        few = replace(check, examples=40)
        return replace(claim, checks=[few]) if claim.expect == "true" else claim

    return Ledger(part.title, [lightened(claim) for claim in part.claims], note=part.note)


ledger = Ledger(
    "Claims about other methods",
    parts=[
        *(_with_few_draws(topic.ledger) for topic in _KNOWN_ERRORS),
        *(_with_few_draws(_about_our_code(topic.ledger)) for topic in _BASELINES),
    ],
    note=(
        "Each known error is written afresh from the report that is cited for it. A claim about "
        "egs.baselines is our own, and runs the code that the runner trains with. If it is false, "
        "it marks a limit of the method, not an error of its authors."
    ),
)

__all__ = ["ledger"]
