"""A ledger's verdicts in a terminal, for ``egs verify``."""

import shlex
from collections.abc import Iterable

from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from egs_cli._output import console
from egs_theory.ledger import VERDICTS, Finding, Report, Result, Section

COLOURS = {
    "true": "green",
    "supported": "green",
    "premise": "yellow",
    "false": "red",
    "contradicted": "red",
    "undecided": "bold magenta",
}


def summarise(report: Report, name: str | None) -> None:
    """Every claim in full. If the ledger has properties, they lead and the rest go by id."""
    properties = [section for section in report.sections if section.is_property]
    console.print(Text(f"{report.title}\n", "bold"))
    if properties:
        takeaways = [(s.title.partition(":")[0], s.takeaway or s.summary) for s in properties]
        _print_rows(takeaways, indent=2)
        console.print()
    for section in report.sections:
        if section.title != report.title:
            console.print(Text(section.title, "bold"))
        table = _by_id(section) if properties and not section.is_property else _in_full(section)
        console.print(Padding(table, (0, 0, 1, 2)))
    legend = Table.grid(padding=(0, 2))
    for verdict in report.counts:
        legend.add_row(_verdict(verdict), Text(VERDICTS[verdict], "dim"))
    console.print(Padding(legend, (0, 0, 1, 2)))
    conclude(report, name)


def conclude(report: Report, name: str | None) -> None:
    """The headline, how to learn more, and whether the ledger passed."""
    console.print(Text(str(report.headline), "bold"))
    if report.source:
        console.print(Text(report.source, "dim"))
    refuted = [claim for claim in report if claim.verdict in ("false", "contradicted")]
    example = (report.unexpected or refuted or report.claims)[0].id
    command = shlex.join(["egs", "verify", *([name] if name else []), example])
    console.print(f"To see why, name a claim: {command}\n", soft_wrap=True)
    _print_surprises(report)
    if not report.unexpected:
        console.print(Text("Every verdict is the expected one.", "green"))


def explain(report: Report, scripts_for: Iterable[str]) -> None:
    """Each claim with all its checks. One that was named, not just its group, gets a script."""
    named = {name.strip().lower() for name in scripts_for}
    for claim in report:
        heading = (f"{claim.id} ", "bold"), _verdict(claim.verdict), f" ({claim.basis})"
        console.print(Text.assemble(*heading))
        _print_rows([("Claim", claim.statement), ("Place", claim.place), *claim.facts()], indent=2)
        for title, findings in claim.headed_findings():
            console.print(Text(f"\n{title}", "bold"))
            for finding in findings:
                _print_finding(finding)
        if claim.id.lower() in named and claim.snippet:
            console.print(Text("\nTo repeat the first check, run this with Python:\n", "bold"))
            console.print(claim.snippet, soft_wrap=True)
        console.print()
    _print_surprises(report)


def _print_surprises(report: Report) -> None:
    for claim in report.unexpected:
        console.print(Text(claim.surprise, "bold red"))


def _in_full(section: Section) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(overflow="fold")
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for claim in section:
        text = Text.assemble(claim.statement, (f" ({claim.place})", "dim"))
        for line in _outcome(claim):
            text.append(f"\n{line}", "dim")
        verdict = _verdict(claim.verdict)
        if claim.verdict != claim.expected:
            verdict.append(f"\nexpected {claim.expected}", "bold red")
        table.add_row(Text(claim.id), verdict, text)
    return table


def _outcome(claim: Result) -> list[str]:
    """What a reader of the table needs beside the verdict, so as not to take it for more."""
    lines = [f"Also read as ({reading.verdict}): {reading.text}" for reading in claim.readings]
    if claim.repair:
        lines.insert(0, f"{'Premise' if claim.expected == 'premise' else 'Repair'}: {claim.repair}")
    elif claim.measurement:
        lines += [finding.detail for finding in claim.checks]
    elif claim.counterexample_text:
        lines.append(f"Counterexample: {claim.counterexample_text}")
    elif claim.verdict == "undecided" and not claim.fault:
        lines += [finding.detail for finding in claim.checks if finding.status == "undecided"]
    elif len(claim.checks) == 1 and claim.checks[0].coverage:
        lines.append(claim.checks[0].coverage)
    return lines


def _by_id(section: Section) -> Table:
    table = Table.grid(padding=(0, 2))
    for verdict in section.counts:
        claims = [claim for claim in section if claim.verdict == verdict]
        ids = (c.id + (" (probable typo)" if c.error == "probable typo" else "") for c in claims)
        table.add_row(_verdict(verdict.ljust(9)), Text(", ".join(ids)))
    return table


def _verdict(verdict: str) -> Text:
    return Text(verdict, COLOURS.get(verdict.strip(), "cyan"))


def _print_finding(finding: Finding) -> None:
    status = Text(f"[{finding.method}: {finding.outcome}] ", "dim")
    console.print(Padding(status + Text(finding.title, "not dim"), (0, 0, 0, 2), expand=False))
    rows = [(line.lead, line.text) for line in finding.formula]
    rows += [*finding.notes, ("result", finding.detail)]
    if finding.coverage:
        rows.append(("covers", finding.coverage))
    if finding.argument:
        rows.append(("argued", finding.argument))
    _print_rows(rows, indent=4)


def _print_rows(rows: list[tuple[str, str]], indent: int) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim", no_wrap=True)
    table.add_column(overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    console.print(Padding(table, (0, 0, 0, indent), expand=False))
