"""Giving a sheet's columns their roles."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from egs.io import InputError
from egs.io.arrays import as_matrix
from egs.io.usage import listed
from egs_tables import one_hot, plain, roles
from egs_tables.columns import Attribute, Table, canonical, is_unknown
from egs_tables.roles import Choices
from egs_tables.sheets import PART_SPLIT, Sheet, text
from egs_tables.splits import SPLITS, TEST, TRAIN, VAL

FORMAT_VERSION = 1  # of a features file
NOT_ONE_HOT = "(not one-hot)"
DESCRIPTIONS = TypeAdapter(tuple[Attribute, ...])

_EMBEDDING = re.compile(r".*(embedding|embed|feature|vector)s?")
_SPARE_BYTES_A_ROW = 1024
_WITHOUT = {role: f'To do without, set data.{role}_column="".' for role in ("split", "subject")}


@dataclass(frozen=True)
class Source:
    """A table with its inputs, which for images and texts are the caller's to add.

    ``classes`` are the file's own names for the labels. If the labels are ``numbered``, those are
    positions among them, which the file may have stored with other ``spellings``. ``attributes``
    likewise name the codes of a file that ``egs`` wrote.
    A ``plain`` table's inputs are still to be chosen among its spare columns.
    """

    table: Table
    inputs: Any = None
    paths: Sequence[str] = ()
    classes: tuple[str, ...] = ()
    numbered: bool = False
    spellings: frozenset[str] = frozenset()
    attributes: tuple[Attribute, ...] = ()
    plain: bool = False
    used: Mapping[str, str] = field(default_factory=dict)
    unused_files: Sequence[str] = ()
    advice: str = ""  # about missing images

    def take(self, rows: Sequence[int]) -> "Source":
        inputs = self.inputs
        if inputs is not None:
            inputs = inputs[rows] if isinstance(inputs, np.ndarray) else inputs.take(rows)
        paths = [self.paths[row] for row in rows] if self.paths else ()
        return replace(self, table=self.table.take(rows), inputs=inputs, paths=paths)


def features_column(sheet: Sheet, choices: Choices) -> str | None:
    if choices.features_column:
        return sheet.named("features", choices.features_column)
    matrices = [name for name in sheet.names if sheet.columns[name].is_matrix]
    likely = [name for name in matrices if _EMBEDDING.fullmatch(roles.header_key(name))]
    likely = likely if len(likely) == 1 and choices.infer and not sheet.of_arrays else []
    return sheet.only("features", roles.candidates("features", matrices) or likely)


def text_columns(sheet: Sheet, choices: Choices) -> list[str]:
    if choices.text_columns:
        return [sheet.named("text", name) for name in choices.text_columns]
    for pair in roles.PAIRS:
        if all(roles.spelt_like([name], sheet.names) for name in pair):
            return [sheet.named("text", name) for name in pair]
    single = sheet.only("text", roles.candidates("text", sheet.names))
    return [single] if single else []


def read(
    sheet: Sheet, choices: Choices, image: str | None = None, cures: Mapping[str, str] | None = None
) -> Source:
    """Unless ``image`` names the column of images, the inputs are features, texts or plain."""
    inputs = _inputs(sheet, choices, image)
    features = inputs.pop("features", None)
    matrix = None if features is None else _features(sheet, features)
    settings = {"split": choices.split_column, "subject": choices.subject_column}
    settings |= {"subject": ""} if choices.subject_pattern else {}
    settings |= {"name": choices.image_column} if features else {}
    headers = inputs | {
        role: sheet.named(role, name, cure=_WITHOUT.get(role, ""))
        for role, name in settings.items()
        if name
    }
    taken = [name for role, name in headers.items() if role != "subject" or features]
    if len(set(taken)) < len(taken):  # A text may be the subject too, as a premise is.
        uses = ", ".join(f"{name!r} as {role.split()[0]}" for role, name in headers.items())
        raise InputError(f"{sheet.path}: one column has two roles ({uses}). Choose another column.")
    table = replace(_with_spare(Table.of(sheet, headers), sheet, features), cures=cures or {})
    is_plain = not inputs and features is None
    source = _with_label(Source(table, matrix, plain=is_plain), sheet, choices)
    source = _with_attributes(source, sheet, choices)

    table = source.table
    for role in (role for role, setting in settings.items() if setting is None):
        if name := _optional(role, table, sheet, choices):
            table = _with_role(table, sheet, role, name, choices)
    table = _with_split(table, sheet, choices)
    paths = table.columns.get("name", ())
    used = {"features": features} if features else {}
    return replace(source, table=table, paths=paths, used={**used, **source.used})


def _inputs(sheet: Sheet, choices: Choices, image: str | None) -> dict[str, str]:
    if image:
        return {"image": image}
    if sheet.of_arrays:
        for setting in ("text_columns", "input_columns", "class_columns"):
            if getattr(choices, setting):
                raise InputError(f"data.{setting} is for a table, but {sheet.path} holds arrays.")
    if choices.input_columns:
        return {}
    if not choices.text_columns and (features := features_column(sheet, choices)):
        return {"features": features}
    if sheet.of_arrays:
        raise _lacks_arrays(sheet)
    return dict(zip(roles.TEXTS, text_columns(sheet, choices), strict=False))


def _lacks_arrays(sheet: Sheet) -> InputError:
    beside = " Save the labels beside it, as labels.npy." * (sheet.path.suffix == ".npy")
    problem = f"needs the arrays 'features' and 'labels'. {sheet.found()}{beside}"
    return InputError(f"{sheet.path} {problem}")


def _features(sheet: Sheet, name: str) -> NDArray[np.float32]:
    if sheet.of_arrays and "format_version" in sheet.columns:
        version = sheet.columns["format_version"].load()
        if version.ravel().tolist() != [FORMAT_VERSION]:
            problem = f"has format version {version}. Upgrade egs-toolkit to read it."
            raise InputError(f"{sheet.path} {problem}")
    return as_matrix(sheet.columns[name].load(), f"{sheet.path}: ")


def _with_spare(table: Table, sheet: Sheet, features: str | None) -> Table:
    """The cells of every column that has a short value for each row, and no role yet."""
    ours = roles.BOOKKEEPING if sheet.of_arrays else ("format_version",)
    unused = tuple(name for name in table.unused if name != features and name not in ours)
    spare: dict[str, Sequence[str]] = {}
    for name in unused:
        is_short = sheet.columns[name].size <= _SPARE_BYTES_A_ROW * len(table)
        with suppress(InputError):
            if is_short or roles.role_of(name) in ("text", "name"):
                cells = sheet.cells(name)
                is_binary = isinstance(cells, list) and bytes in set(map(type, cells))
                spare |= {} if is_binary else {name: cells}
    return replace(table, unused=unused, spare=spare)


def _with_role(table: Table, sheet: Sheet, role: str, name: str, choices: Choices) -> Table:
    """Codes for which the file has names, as a parquet file may, become those names."""
    cells = Table.of(sheet, {role: name}).columns[role]
    if role != "label" and not choices.release and (names := sheet.columns[name].names):
        meanings = {str(code): each for code, each in enumerate(names)}
        cells = [meanings.get(cell, cell) for cell in cells]
    return table.with_column(role, name, cells)


def _optional(role: str, table: Table, sheet: Sheet, choices: Choices) -> str | None:
    """Under a name that is not the role's own, an array of another shape is something else."""
    names = roles.candidates(role, table.unused)
    own = [name for name in names if name in (role, f"{role}s")]
    if role == "name":
        return next((name for name in names if name in table.spare), None)
    if sheet.of_arrays and not own:
        names = [name for name in names if name in table.spare and choices.infer]
    name = sheet.only(role, names)
    is_empty = name in table.spare and all(map(is_unknown, table.spare[name or ""]))
    return None if is_empty else name


def _with_label(source: Source, sheet: Sheet, choices: Choices) -> Source:
    table = source.table
    if choices.class_columns:
        columns = [sheet.named("class", name) for name in choices.class_columns]
        return replace(source, table=one_hot.with_label(table, columns))
    name = _label_column(source, sheet, choices)
    if isinstance(name, list):
        return replace(source, table=one_hot.with_label(table, name))
    values: Any = sheet.columns[name].load() if sheet.columns[name].is_matrix else None
    if _is_wide(values, table):
        table = table.with_column("label", name, _one_hot_rows(values))
    else:
        table = _with_role(table, sheet, "label", name, choices)
    if (names := sheet.columns[name].names) and not choices.release:
        return replace(source, table=table, classes=names, numbered=True)
    source = replace(source, table=table)
    listing = roles.candidates("classes", table.unused) if source.inputs is not None else []
    listing = [each for each in listing if sheet.of_arrays and (choices.infer or each == "classes")]
    if not listing:
        return source
    classes = tuple(text(sheet.columns[listing[0]].load()))
    table = table.using(listing[0])
    source = replace(source, table=table, classes=classes, used={"classes": listing[0]})
    are_words = values is not None and values.dtype.kind in "SU"
    return source if are_words else _counted_from_zero(source)


def _label_column(source: Source, sheet: Sheet, choices: Choices) -> str | list[str]:
    """Its name, or the names of a column for each class."""
    table = source.table
    if choices.label_column:
        return sheet.named("label", choices.label_column)
    name = sheet.only("label", roles.candidates("label", table.unused))
    if sheet.of_arrays and not name:
        raise _lacks_arrays(sheet)
    likely = roles.candidates("likely label", table.unused) if choices.infer else []
    if source.plain and likely != [*table.unused[-1:]]:  # A "category" may be one of its inputs.
        others = (cells[:1000] for each, cells in table.spare.items() if each not in likely)
        likely = [] if any(len(set(cells)) == 2 for cells in others) else likely
    # In a plain table, columns of 0 and 1 are inputs. A letter, such as Y, may be a class.
    may_be_one_hot = not (source.plain or sheet.of_arrays) and len(name or "") < 2
    if may_be_one_hot and (columns := one_hot.find(table)):
        if name:
            rivals = [name] if name in columns and len(columns) > 2 else []
        else:
            rivals = likely or one_hot.rivals(table, columns, choices.attribute_columns or ())
        if rivals and choices.guards:
            raise InputError(
                f"{sheet.where}: the label could be {rivals[0]!r}, or the columns "
                f"{listed(columns)}. Set data.label_column or data.class_columns."
            )
        return name or columns
    if name or len(likely) == 1:
        return name or likely[0]
    if may_be_one_hot and len(flags := one_hot.flag_columns(table.spare)) > 1:
        return list(flags)  # Coding them points at the row that is wrong.
    raise InputError(
        f"{sheet.where}: expected a column named 'label', 'class', 'target' or 'y'. "
        f"{sheet.found()} Name the columns in the first row, or choose them with "
        f"data.label_column, and with {plain.CURE}."
    )


def _is_wide(values: Any, table: Table) -> bool:
    return values is not None and values.ndim == 2 and len(values) == len(table) < values.size


def _one_hot_rows(labels: Any) -> list[str]:
    off = 0 if (labels == 0).any() else -1
    is_one_hot = ((labels == 1).sum(axis=1) == 1) & ((labels != off).sum(axis=1) == 1)
    # Such a row is refused when the labels are coded, unless it has been dropped by then.
    return text(np.where(is_one_hot, labels.argmax(axis=1).astype(str), NOT_ONE_HOT))


def label_codes(values: set[str], classes: Sequence[str]) -> dict[str, int] | None:
    """The class of each way to write a label, in the first numbering that fits all ``values``."""
    numberings = [[str(k) for k in range(len(classes))], [canonical(name) for name in classes]]
    numberings.append([str(k + 1) for k in range(len(classes))])
    numberings += [["-1", "1"], ["false", "true"]] if len(classes) == 2 else []
    for numbering in numberings:
        if values <= set(numbering):
            return {value: code for code, value in enumerate(numbering)}
    return None


def _counted_from_zero(source: Source) -> Source:
    table = source.table
    spelled = {cell: canonical(cell) for cell in set(table.columns["label"])}
    codes = label_codes(set(spelled.values()), source.classes)
    if codes and codes.get("0") == 0 and "0" not in spelled.values():
        table = table.noted(
            f"No label is 0, so the class {source.classes[0]!r} has no rows. If the labels count "
            "from 1, subtract 1 from them."
        )
    elif codes:  # Otherwise, coding the table will point at the row.
        cells = [str(codes[spelled[cell]]) for cell in table.columns["label"]]
        table = table.with_column("label", table.headers["label"], cells)
    return replace(source, table=table, numbered=True, spellings=frozenset(spelled.values()))


def _with_attributes(source: Source, sheet: Sheet, choices: Choices) -> Source:
    table = source.table
    if choices.attribute_columns is not None:
        cure = "To do without, set data.attribute_columns=[]."
        names = [sheet.named("attribute", name, cure=cure) for name in choices.attribute_columns]
    else:
        name = _optional("attribute", table, sheet, choices)
        is_input = source.plain and len(name or "") == 1  # as in a table of a, b, c and y
        names = [name] if name and not is_input else []
    for name in names:
        if name == table.headers["label"]:
            raise InputError(f"{sheet.path}: one column has two roles ({name!r} as the label too).")
        values: Any = sheet.columns[name].load() if sheet.columns[name].is_matrix else None
        if _is_wide(values, table):
            table = table.using(name)
            for number, column in enumerate(values.T, 1):
                table = table.with_column(
                    f"attribute {number}", f"attribute {number}", text(column)
                )
        else:
            table = _with_role(table, sheet, role := f"attribute {name}", name, choices)
            stored_as = dict.fromkeys(sheet.columns[name].stored_as)
            if choices.release and stored_as and source.inputs is not None:  # It was named so.
                table = replace(table, headers={**table.headers, role: ", ".join(stored_as)})
    source = replace(source, table=table)
    if names != ["attributes"] or "attribute_descriptions" not in sheet.columns:
        return source
    try:
        stored = str(sheet.columns["attribute_descriptions"].load())
        return replace(source, attributes=DESCRIPTIONS.validate_json(stored))
    except ValueError as error:
        raise InputError(f"{sheet.path}: 'attribute_descriptions' is damaged.") from error


def _with_split(table: Table, sheet: Sheet, choices: Choices) -> Table:
    """A row's own split beats that of its file, as where train.csv sets validation apart."""
    cells = table.columns.get("split", [""] * len(table))
    of_files = [""] * len(table)
    if PART_SPLIT in sheet.columns and choices.split_column != "":
        of_files = sheet.columns[PART_SPLIT].load()
    if choices.split_column and (choices.val_values or choices.test_values):
        meanings = dict.fromkeys(map(canonical, choices.val_values), SPLITS[VAL])
        meanings |= dict.fromkeys(map(canonical, choices.test_values), SPLITS[TEST])
        spelled = {cell: canonical(cell) for cell in set(cells)}
        if absent := meanings.keys() - spelled.values():
            raise InputError(
                f"{sheet.path}: no row has {min(absent)!r} in {choices.split_column!r}."
            )
        cells = [meanings.get(spelled[cell], "") for cell in cells]
        of_files = [split or SPLITS[TRAIN] for split in of_files]
    if not any(of_files):
        return table
    unknown = set(filter(is_unknown, set(cells)))
    cells = [file if cell in unknown else cell for cell, file in zip(cells, of_files, strict=True)]
    return table.with_column("split", table.headers.get("split", PART_SPLIT), cells)
