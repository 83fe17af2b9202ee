"""``egs diagnose``: the slices of the data on which a trained model does much worse."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from egs.io.outputs import Output
from egs_cli._options import ClassesOption, DataOption, DeviceOption, ImagesOption, RuleOption
from egs_cli._output import JsonFlag, Overrides, console, print_json, writing
from egs_cli._progress import progress_bar


def diagnose(
    source: Annotated[
        str,
        typer.Argument(
            help="A run, an export, a timm or Hugging Face classifier, or a features file that "
            "holds a model's outputs."
        ),
    ],
    data: DataOption = None,
    overrides: Overrides = None,
    split: Annotated[
        str,
        typer.Option(
            metavar="NAMES",
            help="train, val, test or all, with commas. By default, val, or else test.",
        ),
    ] = "",
    classes: ClassesOption = "",
    check_order: Annotated[
        bool,
        typer.Option(
            help="Stop if the classes seem to be out of order. Turn it off only for rows that "
            "were chosen to mislead the model."
        ),
    ] = True,
    images: ImagesOption = None,
    occlusions: Annotated[
        int,
        typer.Option(min=0, help="The most inputs to try with a region or a word removed."),
    ] = 1200,
    alpha: Annotated[
        float, typer.Option(help="The chance of confirming anything if errors are random.")
    ] = 0.05,
    min_gap: Annotated[
        float, typer.Option(help="How far below the rest of its class a slice's accuracy must be.")
    ] = 0.05,
    seed: Annotated[int, typer.Option(help="Decides which rows search and which confirm.")] = 0,
    rule: RuleOption = None,
    device: DeviceOption = "auto",
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="Where to write the page, the slices and the rows.")
    ] = Path("egs-out/diagnose"),
    as_json: JsonFlag = False,
) -> None:
    """Find the slices of a class on which a model does much worse, from class labels alone."""
    from egs_experiments.shortcuts import diagnosing, embeddings

    paths = [out / name for name in diagnosing.FILES]
    output = Output(out, *diagnosing.FILES)
    with progress_bar() as progress:
        opened = embeddings.open_source(
            source, data, overrides or [], rule, device, progress, _names(classes)
        )
        progress.note("Attributes and unused columns only describe slices, and never find them.")
        splits = diagnosing.choose_splits(opened, _names(split.lower()))
        with writing(output) as folder:
            report = diagnosing.diagnose_source(
                opened,
                splits,
                folder,
                source,
                images,
                check_order=check_order,
                occlusions=occlusions,
                device=device,
                progress=progress,
                alpha=alpha,
                min_gap=min_gap,
                seed=seed,
            )
    if as_json:
        print_json({**report.as_dict(), "files": [str(path) for path in paths]})
        return
    unsaid = tuple(note for note in report.notes if note not in opened.notes)
    console.print(str(replace(report, notes=unsaid)), soft_wrap=True)
    if report.confirmed and "test" in splits:
        console.print(
            "\nThe test rows helped to find these slices, so they cannot test a repair of them.",
            soft_wrap=True,
        )
    console.print(
        f"\nOpen {paths[0]} to see examples. {paths[2]} lists each row's slices.", soft_wrap=True
    )


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]
