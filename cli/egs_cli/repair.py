"""``egs repair``: refit a model's last layer so that it leans less on a shortcut."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from egs.io import InputError, files
from egs_cli._options import ClassesOption, DataOption, DeviceOption, ImagesOption, RuleOption
from egs_cli._output import JsonFlag, Overrides, console, print_json, progress_console, writing
from egs_cli._progress import progress_bar, resumable

if TYPE_CHECKING:
    from egs_experiments.shortcuts.repairing import Repaired

Numbers = list[int] | None
Names = list[str] | None
_SAYING = "Saying what the shortcut is"


def _saying(metavar: str | None, text: str, *names: str, **limits: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel=_SAYING, **limits)


def repair(
    source: Annotated[
        str,
        typer.Argument(
            help="A run, an export, a timm or Hugging Face classifier, or a features file."
        ),
    ],
    data: DataOption = None,
    overrides: Overrides = None,
    split: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The rows to fit on: train, the default, or val."),
    ] = None,
    classes: ClassesOption = "",
    images: ImagesOption = None,
    ask: Annotated[
        bool, _saying(None, "Answer questions about some rows, in your browser.", "--ask")
    ] = False,
    about: Annotated[
        Names, _saying("NAME=A,B", "What --ask asks about, and its values. May be repeated.")
    ] = None,
    questions: Annotated[int, _saying("N", "How many rows --ask asks about.", min=1)] = 100,
    port: Annotated[
        int, _saying("N", "The port for --ask. 0 is any free one.", min=0, max=65535)
    ] = 0,
    answers: Annotated[
        Path | None,
        _saying(
            "FILE",
            "Where --ask keeps its answers: answers.json in --out, by default. Without --ask, "
            "repair from these.",
        ),
    ] = None,
    column: Annotated[
        Names, _saying("NAME", "This column of the data is a shortcut. May be repeated.")
    ] = None,
    attributes: Annotated[
        Path | None, _saying("FILE", "A table with the columns row and attribute, for some rows.")
    ] = None,
    diagnosis: Annotated[
        Path | None, _saying("DIR", "What egs diagnose wrote for this model.")
    ] = None,
    confirm: Annotated[
        Numbers, _saying("N", "This slice fails by a shortcut. May be repeated.")
    ] = None,
    reject: Annotated[Numbers, _saying("N", "This slice is merely hard. May be repeated.")] = None,
    seed: Annotated[int, typer.Option(help="Fixes the components, folds and questions.")] = 0,
    require_mended: Annotated[
        bool, typer.Option("--require-mended", help="Exit with 1 if the verdict is unchanged.")
    ] = False,
    rule: RuleOption = None,
    device: DeviceOption = "auto",
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="Where to write the repaired model.")
    ] = Path("egs-out/repair"),
    as_json: JsonFlag = False,
) -> None:
    """Refit the last layer so that it leans less on a shortcut, which --ask lets you point out.

    The new layer is used only if validation rows favour it. The original model is left as it is.
    """
    if about and not ask:
        raise InputError("--about says what --ask asks about. Add --ask.")
    if ask and column:
        raise InputError("--column gives every row's value, which leaves nothing for --ask.")
    from egs_diagnosis.asking.answer_file import AnswerFile, add_choices
    from egs_experiments.shortcuts import embeddings, given, repair_folder, repairing
    from egs_experiments.shortcuts.asking import Asker
    from egs_experiments.shortcuts.showing import Gallery

    add_choices({}, about or [])  # A slip should not wait for the model to run.
    decisions = repairing.choose_slices(diagnosis, confirm or [], reject or [])
    names = [name.strip() for name in classes.split(",") if name.strip()]
    with progress_bar() as progress:
        opened = embeddings.open_source(
            source, data, overrides or [], rule, device, progress, names, needs_head=True
        )
        whole_model = repairing.has_backbone(opened)
        output = repair_folder.output(out, Path(source).expanduser(), whole_model=whole_model)
        split = repairing.choose_split(opened, split)
        rows = opened.rows(split)
        gallery = Gallery(opened, rows, images)
        known = given.from_columns(column or [], rows)
        if attributes:
            known = given.merged(known, given.from_table(attributes, rows, opened.classes))
        task = repairing.Task(opened, split, rows, decisions)

    file = AnswerFile(answers or out / repair_folder.ANSWERS, given.numbers(rows), gallery.key)
    with ExitStack() as stack:
        asker, asking = None, {}
        if ask:
            stack.enter_context(resumable())
            asker = stack.enter_context(Asker(file, gallery, questions, port, _tell))
            asking = {"ask": asker.ask, "questions": asker.begin(about or [], rows, opened.classes)}
        elif answers:
            file.read()
        result = task.run(given.merged(known, file.answers), column or [], seed, **asking)
        account = result.account() | {
            "source": source,
            "split": split,
            "rows": len(rows.labels),
            "seed": seed,
            "confirmed": confirm or [],
            "rejected": reject or [],
            "columns": column or [],
            "answers": str(file.path) if file.answers else None,
        }
        to_label = out / repair_folder.TO_LABEL
        with writing(output) as folder:
            files.write_text(folder / repair_folder.PAGE, task.page(result, source, images))
            loading = repairing.save(opened, source, rows, result.final, account, folder, out)
            if attributes and attributes.resolve() == to_label.resolve():  # So it can be repeated.
                files.write_bytes(folder / to_label.name, attributes.read_bytes())
            else:
                given.write_rows_to_label(folder / to_label.name, result.outcome.head, rows, seed)
        if asker:
            asker.show_result(out / repair_folder.PAGE)

    lines = _told(result, out, loading)
    if file.answers:
        lines.append(f"To repeat this without a browser, give --answers {file.path} and no --ask.")
    elif not known:
        lines.append(
            f"To say what the shortcut is, add --ask, or fill in some of {to_label} and pass it "
            "as --attributes."
        )
    if as_json:
        print_json({**account, "folder": str(out)})
    else:
        console.print("\n".join(lines), soft_wrap=True)
    if require_mended and result.outcome.verdict != "mended":
        raise typer.Exit(1)


def _tell(message: str) -> None:
    progress_console.print(message, soft_wrap=True)


def _told(result: "Repaired", out: Path, loading: str | None) -> list[str]:
    from egs_experiments.shortcuts.repair_folder import HEAD, PAGE

    outcome = result.outcome
    lines = [str(outcome), *result.notes]
    if not outcome.keeps_original:
        lines += _held_out_lines(result.held_out)
    lines.append(f"\nOpen {out / PAGE} to see each group before and after.")
    if result.final is None:
        lines.append(f"Keep using your model. {out} holds only the account.")
    else:
        whose = "the original's own head" if outcome.keeps_original else "the new head"
        lines.append(f"Wrote {out}, which egs predict reads. {HEAD} is {whose}.")
    if loading:
        lines.append(f"Load the whole model with {loading}.")
    return lines


def _held_out_lines(held_out: dict[str, Any]) -> list[str]:
    lines = []
    for split, metrics in held_out.items():
        is_compared = metrics["accuracy"]["original"] is not None
        whose = "from the original model to this one" if is_compared else "with this head"
        lines.append(f"On the {split} rows, {whose}:")
        for name, values in metrics.items():
            label = name.removesuffix("_accuracy").replace("_", " ").replace("accuracy", "all rows")
            before = f"{values['original']:.1%} to " if is_compared else ""
            lines.append(f"  {label:17} {before}{values['repaired']:.1%}")
    return lines
