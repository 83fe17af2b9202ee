"""``egs export``: a run's model, for use without this package."""

from pathlib import Path
from typing import Annotated

import typer

from egs_cli._options import RuleOption, RunArgument
from egs_cli._output import JsonFlag, console, print_json, writing


def export(
    run: RunArgument,
    rule: RuleOption = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write the model.")] = Path(
        "egs-out/export"
    ),
    as_json: JsonFlag = False,
) -> None:
    """Write a run's weights, class names and preprocessing, for timm or transformers alone."""
    from egs_experiments.shortcuts import repair_folder
    from egs_experiments.trained.export import export as write
    from egs_experiments.trained.run_model import Trained

    trained = Trained.load(run, rule)
    with writing(repair_folder.output(out, trained.folder, whole_model=True)) as folder:
        loading = write(trained, folder, out)
    if as_json:
        print_json({"folder": str(out), "rule": trained.rule, "classes": list(trained.classes)})
    else:
        console.print(f"Wrote {out}. Load it with {loading}.", soft_wrap=True)
