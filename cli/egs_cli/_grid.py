"""The verdicts of ``egs verify experiments`` as one grid."""

from itertools import product

from rich import box
from rich.table import Table
from rich.text import Text

from egs_cli._claims import COLOURS, conclude
from egs_cli._output import console
from egs_synthetic.claims import BACKBONES, REGIMES, SECTIONS, cell
from egs_theory.ledger import Report, Result

_KEY = """\
✓ supported   ✗ contradicted   ? undecided
A number is the mean effect in percentage points; + goes the paper's way.
A narrow shortcut sits in 4 neurons of 100, and a wide one in 20. A fixed backbone trains only \
the head, and a trainable one a hidden layer too.
"""


def show(report: Report) -> None:
    columns = list(product(BACKBONES, REGIMES))
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    table.add_column("Backbone:\nShortcut:")
    for backbone, regime in columns:
        is_first = regime == next(iter(REGIMES))
        table.add_column(f"{backbone if is_first else ''}\n{regime}", no_wrap=True)
    for title, comparisons in SECTIONS.items():
        table.add_row(Text(title, "bold"))
        for each in comparisons:
            results = (report[f"{each.id}.{regime}.{backbone}"] for backbone, regime in columns)
            table.add_row(f" {each.label}", *map(_cell, results))
        table.add_section()
    console.print(Text(f"{report.title}\n", "bold"))
    console.print(table)
    console.print(f"\n{_KEY}")
    conclude(report, "experiments")


def _cell(result: Result) -> Text:
    verdict = result.verdict
    if result.measurement is None or verdict not in ("supported", "contradicted", "undecided"):
        return Text("error", "bold red")
    style = "dim" if verdict == "undecided" else COLOURS[verdict]
    return Text(cell(verdict, result.measurement["mean"]), style)
