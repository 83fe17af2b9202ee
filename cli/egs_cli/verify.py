"""``egs verify``: a ledger of claims, or the conformance of someone's implementation of EGS."""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from egs.io import InputError, files
from egs.io.outputs import Output
from egs_cli import _conformance
from egs_cli._lab import counter
from egs_cli._output import JsonFlag, print_json, progress_console, writing
from egs_cli._redirect import stdout_to_stderr

if TYPE_CHECKING:
    from egs_theory.ledger import Ledger, Report

_FILES = "claims.json", "report.html"
# The ledgers that ship with the toolkit, and the module that holds each.
LEDGERS = {
    "egs": "egs_theory.claims",
    "experiments": "egs_synthetic.claims",
    "methods": "egs_theory.method_claims",
    "models": "egs_experiments.claims",
    "repair": "egs_diagnosis.claims",
}


def verify(
    ids: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[LEDGER] [ID]...",
            help=f"LEDGER is your own FILE.py of claims, or one of {', '.join(LEDGERS)}; the "
            "default is egs. An ID is a claim to explain, such as P4.a, or P4 for a group.",
        ),
    ] = None,
    implementation: Annotated[
        str | None,
        typer.Option(
            metavar="FILE.py:NAME",
            help="Check your own f(weight, energy, features, labels, *, alpha, q, beta), which "
            "returns (weight, energy), or a class that keeps its own state. Arrays are classes × "
            "features, and q is in percent. See docs/conformance.md.",
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Where to write the results. A whole ledger goes under egs-out/verify by default.",
        ),
    ] = None,
    timeout: Annotated[float, typer.Option(help="Seconds for each check of a claim.")] = 10,
    json: JsonFlag = False,
) -> None:
    """Check a paper's claims by machine, or check your own implementation of EGS.

    The exit code is 1 if a claim does not get its expected verdict.
    """
    if ids and implementation is not None:
        raise InputError("Give claims or --implementation, not both.")
    if out is not None and out.exists() and not out.is_dir():
        raise InputError(f"--out must be a folder, but {out} is a file.")
    if implementation is None:
        passed = _check_claims(*_split(ids or []), out, timeout, json)
    else:
        passed = _conformance.check(implementation, out, json)
    if not passed:
        raise typer.Exit(1)


def _split(words: list[str]) -> tuple[str, list[str]]:
    """The name or file of the ledger, and the ids."""
    named = bool(words) and (words[0] in LEDGERS or _is_file(words[0]))
    name, *ids = words if named else ["egs", *words]
    for word in filter(_is_file, ids):
        raise InputError(f"Give one file of claims, before any ids, but {word} comes later.")
    return name, ids


def _is_file(word: str) -> bool:
    return word.lower().endswith(".py")


def _check_claims(name: str, ids: list[str], out: Path | None, timeout: float, json: bool) -> bool:
    from egs_cli import _claims

    default = Path("egs-out", "verify", "" if name == "egs" else Path(name).stem)
    folder = (out or default).absolute()  # The user's code may change the working folder.
    if out is not None:
        Output(folder, *_FILES)  # A bad folder fails before the claims are checked.
    with stdout_to_stderr(), counter("Checking the claims") as progress:
        report = _load(name).verify(*ids, timeout=timeout, progress=progress)
    if json:
        print_json(files.stamped(report.to_dict(), "ledger"))
    elif ids:
        _claims.explain(report, scripts_for=ids)
    elif name == "experiments":
        from egs_cli import _grid

        _grid.show(report)
    else:
        _claims.summarise(report, name=None if name == "egs" else name)
    if out is not None or not (ids or json):
        _write(report, folder, chosen=out is not None)
    faults = [result.surprise for result in report if result.fault]
    if faults and _is_file(name):
        raise InputError(" ".join(faults))
    return not report.unexpected


def _load(name: str) -> "Ledger":
    from egs_theory.ledger import read_ledger

    if _is_file(name):
        return read_ledger(Path(name).expanduser())
    ledger: Ledger = importlib.import_module(LEDGERS[name]).ledger
    return ledger


def _write(report: "Report", folder: Path, *, chosen: bool) -> None:
    from egs_theory.ledger import html_report

    try:
        with writing(Output(folder, *_FILES)) as staged:
            files.write_json(staged / "claims.json", report.to_dict(), "ledger")
            files.write_text(staged / "report.html", html_report(report))
        message = f"Wrote {folder / 'report.html'} and claims.json."
    except InputError as error:
        if chosen:
            raise
        message = f"{error} Choose another folder with --out."  # The verdicts still stand.
    progress_console.print(message, soft_wrap=True)
