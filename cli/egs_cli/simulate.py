"""``egs simulate``: run a synthetic study, and store its figure, table and findings."""

from importlib.metadata import version
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich import box
from rich.table import Table

from egs.io import InputError, as_input_error, files
from egs.io.outputs import Output
from egs.settings import SAFEGUARD_NOTES
from egs_cli._lab import (
    Config,
    ShowSettings,
    counter,
    points,
    read_settings,
    show,
)
from egs_cli._output import JsonFlag, Overrides, console, print_json, progress_console, writing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_KIND, _VERSION = "study", 1
_MOST_ROWS_SHOWN, _MOST_LABELS_SHOWN = 50, 2


def simulate(
    study: Annotated[str, typer.Argument(help="The study to run; see --list.")] = "regimes",
    overrides: Overrides = None,
    config: Config = None,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="Where STUDY.png, .csv and .json go.")
    ] = Path("egs-out/simulate"),
    as_json: JsonFlag = False,
    listing: Annotated[bool, typer.Option("--list", help="List the studies and exit.")] = False,
    show_settings: ShowSettings = False,
) -> None:
    """Run a study of when EGS helps, on synthetic shortcuts with known ground truth."""
    from egs_diagnosis.study import STUDY as REPAIR_STUDY
    from egs_experiments.config.settings import suggest
    from egs_synthetic.studies import STUDIES as LAB_STUDIES

    studies = {**LAB_STUDIES, REPAIR_STUDY.name: REPAIR_STUDY}
    if listing:
        _list({name: each.question for name, each in studies.items()}, as_json)
        return
    study = study.lower()
    if study not in studies:
        raise InputError(f"There is no study {study!r}.{suggest(study, studies)}")
    chosen = read_settings(studies[study].settings, config, overrides, f"The study {study}")
    if show_settings:
        show(chosen, as_json)
        return

    output = Output(out, *(f"{study}.{suffix}" for suffix in ("json", "csv", "png")))
    with as_input_error(), counter(study) as progress:
        rows, findings, figure = studies[study].run(chosen, progress)
    rows = [{name: _rounded(value) for name, value in row.items()} for row in rows]
    content: dict[str, Any] = {
        "study": study,
        "question": studies[study].question,
        "findings": findings,
        "settings": chosen.model_dump(mode="json"),
        "versions": {name: version(name) for name in ("egs-toolkit", "torch", "numpy")},
        "rows": rows,
    }
    header = list(rows[0])
    cells = ([row.get(name) for name in header] for row in rows)
    with writing(output) as folder:
        files.write_json(folder / f"{study}.json", content, _KIND, _VERSION)
        files.write_csv(folder / f"{study}.csv", header, cells, _VERSION)
        _write_figure(folder / f"{study}.png", figure)
    if as_json:
        print_json(files.stamped(content, _KIND, _VERSION))
    else:
        _report(studies[study].question, rows, findings)
        if "egs" in content["settings"]:
            console.print(SAFEGUARD_NOTES[False])
    progress_console.print(f"Wrote {out / study}.png, .csv and .json", soft_wrap=True)


def _list(questions: dict[str, str], as_json: bool) -> None:
    if as_json:
        print_json({"studies": [{"name": n, "question": q} for n, q in questions.items()]})
        return
    table = Table("study", "question", box=box.SIMPLE_HEAD)
    for name, question in questions.items():
        table.add_row(name, question)
    console.print(table, "See a study's settings with: egs simulate STUDY --show-settings")


def _rounded(value: Any) -> Any:
    """Further digits would only record how one machine rounds."""
    return float(f"{value:.6g}") if isinstance(value, float) else value


def _write_figure(path: Path, figure: "Figure") -> None:
    metadata = {key: str(value) for key, value in files.stamped({}, _KIND, _VERSION).items()}
    with files.atomic_path(path) as scratch:
        figure.savefig(scratch, dpi=130, metadata=metadata)


def _report(question: str, rows: list[dict[str, Any]], findings: list[str]) -> None:
    """The findings, under a table of the worst-group accuracies if there are few enough."""
    console.print(question, style="bold")
    shown = [row for row in rows if row.get("metric") == "worst_group_accuracy"]
    names = list(takewhile(lambda name: name != "metric", rows[0]))
    if 0 < len(shown) <= _MOST_ROWS_SHOWN and len(names) <= _MOST_LABELS_SHOWN:
        table = Table(
            *names,
            "worst group",
            "minus ERM [95%]",
            box=box.SIMPLE_HEAD,
            pad_edge=False,
            collapse_padding=True,
        )
        for row in shown:
            gain = points(row["minus_erm"], row["minus_erm_low"], row["minus_erm_high"])
            table.add_row(*(str(row[name]) for name in names), f"{row['mean']:6.1%}", gain)
        console.print(table)
    for finding in findings:
        console.print(f"- {finding}")
