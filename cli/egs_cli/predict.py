"""``egs predict``: a run's class probabilities for new images or texts."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from egs.io import InputError, files
from egs.io.outputs import Output
from egs_cli._options import DeviceOption, RuleOption
from egs_cli._output import JsonFlag, console, print_json, writing
from egs_cli._progress import progress_bar

if TYPE_CHECKING:
    from torch import Tensor


def predict(
    run: Annotated[
        Path,
        typer.Argument(help="A run, an export, a repair, or a timm or Hugging Face classifier."),
    ],
    images: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[INPUTS]...",
            help="Images or folders of them; tables of texts, or .txt with one a line; for a "
            "repair, features files; for a run on a plain table, another one.",
        ),
    ] = None,
    rule: RuleOption = None,
    device: DeviceOption = "auto",
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="Where to write predictions.csv.")
    ] = Path("egs-out/predict"),
    as_json: JsonFlag = False,
    text: Annotated[list[str] | None, typer.Option(help="A text. May be repeated.")] = None,
    text_columns: Annotated[
        str | None, typer.Option(metavar="A[,B]", help="The table's column, or two for pairs.")
    ] = None,
    pixel_range: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="BLACK WHITE", help="For images of over 8 bits, such as 0 4095."),
    ] = None,
) -> None:
    """Write the class probabilities that a run's model gives to each image or text."""
    from egs_experiments.shortcuts import repair_folder

    path = out / "predictions.csv"
    output = Output(out, path.name)
    named: dict[str, Sequence[str]]
    if repair_folder.reads_features(run, images or []):
        if text or text_columns or rule:
            raise InputError("A repaired head reads features, and takes no --text or --rule.")
        with progress_bar() as progress:
            classes, names, table = repair_folder.predict(run, images or [], progress)
        named = {"row": names}
    else:
        classes, named, table = _by_model(
            run, images or [], text or [], text_columns, pixel_range, rule, device
        )
    rows: list[dict[str, Any]] = [
        {key: cells[row] for key, cells in named.items()}
        | {"prediction": classes[best], "probabilities": table[row].tolist()}
        for row, best in enumerate(table.argmax(-1).tolist())
    ]
    header = [*named, "prediction", *(f"p({name})" for name in classes)]
    lines = (
        [*(row[key] for key in named), row["prediction"], *row["probabilities"]] for row in rows
    )
    with writing(output) as folder:
        files.write_csv(folder / path.name, header, lines)
    if as_json:
        print_json({"file": str(path), "classes": list(classes), "predictions": rows})
        return
    for name, count in Counter(row["prediction"] for row in rows).most_common():
        console.print(f"{count:>7,}  {name}", soft_wrap=True)
    console.print(f"Wrote {path}.", soft_wrap=True)


def _by_model(
    run: Path,
    inputs: list[Path],
    text: list[str],
    text_columns: str | None,
    stated_range: tuple[float, float] | None,
    rule: str | None,
    device: str,
) -> tuple[tuple[str, ...], dict[str, Sequence[str]], "Tensor"]:
    """The classes, the columns that name the examples, and the probabilities."""
    from egs_experiments.data.images import require_contrast
    from egs_experiments.data.texts import Texts
    from egs_experiments.trained.classifiers import open_model, pixel_range
    from egs_experiments.trained.predict import find_images, find_rows, find_texts, probabilities
    from egs_experiments.trained.run_model import Trained

    if stated_range and stated_range[0] >= stated_range[1]:
        raise InputError("In --pixel-range, give the lower value first.")
    if not (inputs or text):
        raise InputError("Give the images or the texts to predict for.")
    trained = open_model(str(run), rule)
    if trained.reads != "text" and (text or text_columns):
        raise InputError(f"{run} reads {trained.reads}, not texts.")
    if trained.reads == "features":
        folder = trained.folder if isinstance(trained, Trained) else run
        with progress_bar() as progress:
            names, features = find_rows(folder, inputs, progress)
        return trained.classes, {"row": names}, probabilities(trained, features, device)
    found = (
        find_texts(trained, inputs, text, text_columns)
        if trained.reads == "text"
        else find_images(inputs, stated_range or pixel_range(trained, str(run)))
    )
    if not isinstance(found, Texts):
        require_contrast(found, "--pixel-range 0 4095")
    with progress_bar() as progress:
        table = probabilities(trained, found, device, progress)
    named: dict[str, Sequence[str]] = {"image": found.names}
    if isinstance(found, Texts):
        named = dict(zip(("row", "text", "text_pair"), (found.names, *found.columns), strict=False))
    return trained.classes, named, table
