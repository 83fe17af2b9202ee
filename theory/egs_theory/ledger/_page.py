"""A report as a web page."""

import re

from markupsafe import Markup, escape

from egs.io import pages
from egs_theory.ledger._findings import STRENGTHS
from egs_theory.ledger._report import Report
from egs_theory.ledger._result import VERDICTS


def html_report(ledger: Report) -> str:
    """One page that needs no network and no script. Its formulas are MathML."""
    indexed = {word for key in ledger.symbols for word in re.findall(r"\w+_\w+", key)}

    def subscript(match: re.Match[str]) -> str:
        base, _, index = match[0].partition("_")
        return f"{base}<sub>{index}</sub>" if match[0] in indexed else match[0]

    def prose(text: str) -> Markup:
        """Only the ledger's own symbols get subscripts, so a name like step_size stays as it is."""
        return Markup(re.sub(r"\w+_\w+", subscript, str(escape(text))))

    used = {finding.strength for result in ledger for finding in result.findings}
    return pages.render(
        "egs_theory.ledger",
        "report.html",
        filters={"prose": prose},
        report=ledger,
        verdicts=VERDICTS,
        strengths={name: meaning for name, meaning in STRENGTHS.items() if name in used},
    )
