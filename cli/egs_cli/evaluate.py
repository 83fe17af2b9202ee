"""``egs evaluate``: score a trained model without training."""

from pathlib import Path
from typing import Annotated

import typer

from egs.io import files
from egs.io.outputs import Output
from egs_cli._options import ClassesOption, DataOption, RuleOption
from egs_cli._output import JsonFlag, Overrides, console, print_json, writing
from egs_cli._progress import progress_bar


def evaluate(
    source: Annotated[
        str,
        typer.Argument(
            help="A run, an export, a repair, a timm or Hugging Face classifier, or a recipe whose "
            "model.weights has a head."
        ),
    ],
    data: DataOption = None,
    rule: RuleOption = None,
    overrides: Overrides = None,
    classes: ClassesOption = "",
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also write DIR/evaluation.json.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Score a trained model on the validation and test splits, without training."""
    from egs_experiments.api import evaluating
    from egs_experiments.config import settings

    output = out and Output(out, "evaluation.json")
    changes = settings.parse_overrides(overrides or ())
    names = [name.strip() for name in classes.split(",") if name.strip()]
    with progress_bar() as bar:
        figures = evaluating.evaluate(
            source, data, rule=rule, settings=changes, classes=names, progress=bar
        )
    if output:
        with writing(output) as folder:
            files.write_json(folder / "evaluation.json", figures, "evaluation")
    if as_json:
        print_json(figures)
    else:
        console.print(str(figures), soft_wrap=True)
