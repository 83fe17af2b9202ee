"""Which files are the user's data, and how they join into one sheet."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from egs.io import InputError
from egs.io.usage import listed
from egs_tables import array_files, formats, json_files, parquet_files, roles, sheets
from egs_tables.array_files import ALONE, MAX_BYTES, Arrays
from egs_tables.columns import canonical, is_unknown
from egs_tables.folders import Folder, search
from egs_tables.roles import Choices
from egs_tables.sheets import SHARD, Part, Sheet, whole_name
from egs_tables.splits import (
    SPLITS,
    TRAIN,
    is_split_name,
    named_splits,
    speaks_of_splits,
    split_named,
    words,
)

_TABLES = (".csv", ".tsv", ".xlsx", *parquet_files.SUFFIXES, *json_files.LINES_SUFFIXES)
LISTS = (".txt", ".json", ".lst")
_WORD = re.compile(r"[^\W_]+")
_GLUED = re.compile(r"(?i)^([xy](?=train|val|test)|(?:train|val|valid|test)(?=[xy]$))")
_MAX_TRIED = 20  # files that are named after no split


def data_files(folder: Folder) -> list[Path]:
    """The tables and arrays in a folder, and the lists that are named after a split."""
    found = (folder.path / name for name in folder.files if not name.startswith("~$"))  # Excel's
    return [
        file
        for file in found
        if file.suffix.lower() in (*_TABLES, *array_files.SUFFIXES)
        or (file.suffix.lower() in LISTS and _is_list_of_a_split(file.stem))
    ]


def files_below(root: Path) -> list[Path]:
    return [file for folder in search(root, data_files, nested=True) for file in data_files(folder)]


def open_file(path: Path, choices: Choices, max_bytes: int = MAX_BYTES) -> Sheet:
    """A table, a file of arrays, or a lone array of features with the arrays beside it."""
    if path.suffix.lower() not in array_files.SUFFIXES:
        return formats.open_table(path, _expected(choices), choices.encoding)
    arrays = array_files.open_file(path, max_bytes)
    if ALONE in arrays:
        beside = [
            file
            for file in data_files(Folder.scan(path.parent))
            if file.suffix == path.suffix or roles.role_of(file.stem) == "label"
            if file.suffix.lower() in array_files.SUFFIXES
        ]
        own = _own_words([path])
        lone = _lone_arrays(beside, own, max_bytes)
        name = _without(path.stem, own)
        if name in lone and not any(
            name in each.values() for each in _by_split(lone, choices).values()
        ):
            lone["features"] = lone.pop(name)  # whatever it is called
        arrays = lone if name in lone or "features" in lone else {"features": arrays[ALONE]}
    return _of_arrays(path, arrays, choices)


def open_folder(
    root: Path, files: Sequence[Path], choices: Choices, max_bytes: int = MAX_BYTES
) -> Sheet | None:
    """The one data set among ``files``. Where there is a choice, it is the user's."""
    files = [f for f in files if f.suffix.lower() not in LISTS and "submission" not in f.stem]
    files = [file for file in files if file.suffix.lower() != ".xlsx"] or files
    unnamed = [file for file in files if not split_of(file, root) and not SHARD.search(file.stem)]
    passed_over = set(unnamed[_MAX_TRIED:])
    found, failures, lone = [], {}, defaultdict(list)
    for file in (file for file in files if file not in passed_over):
        try:
            if file.suffix.lower() not in array_files.SUFFIXES:
                found.append(open_file(file, choices))
            elif ALONE in (arrays := array_files.open_file(file, max_bytes)):
                lone[file.parent].append(file)
            else:
                found.append(_of_arrays(file, arrays, choices))
        except InputError as error:
            failures[file] = error
    for folder, each in lone.items():
        found.append(_of_arrays(folder, _lone_arrays(each, _own_words(each), max_bytes), choices))

    best = max((_fitness(sheet, choices) for sheet in found), default=0)
    fitting = [sheet for sheet in found if _fitness(sheet, choices) == best]
    for file, failure in failures.items():  # One that cannot be read may be the data, or a split.
        if not best or (split_of(file, root) and file.suffix == fitting[0].path.suffix):
            raise failure
    fitting = [sheet for sheet in fitting if not _hides_labels(sheet, fitting, root)] or fitting
    if len(fitting) < 2:
        return fitting[0] if fitting else None
    if not (parts := _one_set(root, fitting)):
        raise InputError(
            f"Each of these could be the data: {listed([str(each.path) for each in fitting], 8)}. "
            "Give one file in place of the folder, or join the tables and add a split column."
        )
    return sheets.joined(root, parts)


def split_of(file: Path, root: Path) -> str | None:
    """The innermost part of a file's path below ``root`` that names a split."""
    parts = [SHARD.sub("", part) for part in file.relative_to(root).parts]
    named = (part for part in reversed(parts) if split_named(Path(part).stem) is not None)
    return next((Path(part).stem for part in named), None)


def related_files(path: Path, files: Iterable[Path]) -> list[Path]:
    """Those of the unused ``files`` whose names speak of the splits of the data in ``path``."""
    own = {word for word in words(path.stem) if split_named(word) is None}

    def is_a_split(file: Path) -> bool:
        """Beside pets_train, pets_test is one, and train_log is not."""
        name = split_of(file, path if path.is_dir() else path.parent) or ""
        return is_split_name(" ".join(word for word in words(name) if word not in own))

    may_have_more = path.is_dir() or split_named(path.stem) is not None
    return [f for f in files if speaks_of_splits(f.stem) or (may_have_more and is_a_split(f))]


def is_labelled(file: Path, choices: Choices) -> bool:
    """Whether a file is a data set in its own right."""
    with suppress(InputError):
        return bool(_label(open_file(file, choices), choices))
    return False


def _is_list_of_a_split(stem: str) -> bool:
    # Not test_17.txt, which holds one image's boxes.
    return (is_split_name(stem) or speaks_of_splits(stem)) and not re.search(r"[_-]\d+$", stem)


def _expected(choices: Choices) -> list[str]:
    """The names by which a header is told from a title. A letter could be a cell of any row."""
    if choices.label_column or choices.class_columns:
        return [choices.label_column] if choices.label_column else [*(choices.class_columns or ())]
    return ["labels", *(name for name in roles.NAMES["label"] if len(name) > 1)]


def _label(sheet: Sheet, choices: Choices) -> list[str]:
    if chosen := choices.label_column or next(iter(choices.class_columns or ()), None):
        return roles.spelt_like([chosen], sheet.names)
    return roles.candidates("label", sheet.names) or roles.candidates("likely label", sheet.names)


def _fitness(sheet: Sheet, choices: Choices) -> int:
    """Inputs count for more than a label, which may be given as a column for each class."""
    chosen = [choices.image_column, choices.features_column, *choices.text_columns]
    named = [*filter(None, chosen), *choices.input_columns, *(pair[0] for pair in roles.PAIRS)]
    kinds = ("features",) if sheet.of_arrays else ("image", "text", "features")
    has_inputs = any(roles.role_of(name) in kinds for name in sheet.names)
    has_inputs |= bool(roles.spelt_like(named, sheet.names))
    return 2 * has_inputs + bool(_label(sheet, choices))


def _hides_labels(sheet: Sheet, fitting: Sequence[Sheet], root: Path) -> bool:
    """A competition's test table has no labels, or empty ones, or a -1 that training lacks."""
    trained = [each for each in fitting if split_named(split_of(each.path, root) or "") == TRAIN]
    if not trained or not split_named(split_of(sheet.path, root) or ""):
        return False
    if not (names := _label(sheet, Choices())):
        return len(sheet.names) + 1 < len(trained[0].names)  # It lacks a column for each class.

    def labels(each: Sheet) -> set[str]:
        with suppress(InputError, KeyError):
            return {canonical(cell) for cell in set(each.cells(names[0])) if not is_unknown(cell)}
        return {"unreadable"}

    own = labels(sheet)
    return not own or (own == {"-1"} and not any("-1" in labels(each) for each in trained))


def _one_set(root: Path, found: Sequence[Sheet]) -> list[Part]:
    """One file for each split, any of which may be cut into numbered shards."""

    def whole(file: Path) -> tuple[Path, str, str]:
        return file.parent, whole_name(file), file.suffix

    names = {whole(sheet.path): split_of(sheet.path, root) or "" for sheet in found}
    splits = named_splits(set(names.values())) or {}
    are_shards = len(names) == 1 and "of" in found[0].path.stem
    if not (are_shards or len(set(splits.values())) == len(names)):
        return []
    codes = [splits.get(names[whole(sheet.path)], -1) for sheet in found]
    return [
        Part(sheet.path.relative_to(root).as_posix(), SPLITS[code] if splits else "", sheet)
        for code, sheet in sorted(zip(codes, found, strict=True), key=lambda pair: pair[0])
    ]


def _own_words(files: Sequence[Path]) -> set[str]:
    """What names a set of arrays, as ``resnet`` does in resnet_features and resnet_labels."""
    shared = set.intersection(*(set(_WORD.findall(file.stem)) for file in files))
    return {word for word in shared if not roles.role_of(word) and split_named(word) is None}


def _without(stem: str, own: set[str]) -> str:
    found = _WORD.findall(stem)
    is_marked = own and own < set(found)
    return "_".join(word for word in found if word not in own) if is_marked else stem


def _lone_arrays(files: Iterable[Path], own_words: set[str], max_bytes: int) -> Arrays:
    """By their files' names. resnet_labels comes after labels, and so takes its place."""
    arrays = {}
    for file in sorted(files, key=lambda file: _without(file.stem, own_words) != file.stem):
        with suppress(InputError, KeyError):  # Perhaps a model, which is of no concern.
            array = array_files.open_file(file, max_bytes)[ALONE]
            arrays[_without(file.stem, own_words)] = array._replace(stored_as=(file.stem,))
    return arrays


def _of_arrays(path: Path, arrays: Arrays, choices: Choices) -> Sheet:
    """Arrays such as ``X_train`` and ``X_test`` are joined, unless there are whole features."""
    parts = _by_split(arrays, choices)
    if not parts or _features(arrays, choices):
        return _sheet(path, arrays, choices)
    splits = named_splits(parts) or {}
    if len(parts) > 1 and len(set(splits.values())) < len(parts):
        raise InputError(
            f"{path} holds features for {listed(list(parts))}, which are not one set for training "
            "and at most one for each other split. Give one file, with an array 'split'."
        )
    found = []
    for part in sorted(parts, key=lambda part: splits.get(part, TRAIN)):
        own = {
            name: arrays[stored]._replace(stored_as=arrays[stored].stored_as or (stored,))
            for name, stored in parts[part].items()
        }
        found.append(Part(part, SPLITS[splits[part]] if splits else "", _sheet(path, own, choices)))
    joined = sheets.joined(path, found)
    taken = {name for names in parts.values() for name in names.values()}
    shared = {name: array for name, array in arrays.items() if name not in taken}
    return replace(joined, columns={**shared, **joined.columns}, files=())


def _by_split(names: Iterable[str], choices: Choices) -> dict[str, dict[str, str]]:
    """For each split that has features and labels, its arrays by the rest of their names."""
    parts: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        tokens = _WORD.findall(_GLUED.sub(r"\1_", name))  # Xtrain, testY
        if marks := [token for token in tokens if split_named(token) is not None]:
            rest = "_".join(token for token in tokens if token not in marks)
            parts["_".join(marks).lower()][rest] = name
    return {
        part: own
        for part, own in parts.items()
        if _features(own, choices)
        and (choices.label_column in own or roles.candidates("label", own))
    }


def _features(names: Iterable[str], choices: Choices) -> list[str]:
    if choices.features_column:
        return roles.spelt_like([choices.features_column], names)
    return roles.candidates("features", names)


def _sheet(path: Path, arrays: Arrays, choices: Choices) -> Sheet:
    arrays = dict(arrays)
    names = _features(arrays, choices)[:1]
    for name in names:  # They are loaded once, and say how many rows there are.
        arrays[name] = arrays[name]._replace(load=cache(arrays[name].load))

    def places() -> range:
        return range(next(iter(arrays[names[0]].load().shape), 0) if names else 0)

    return Sheet(path, arrays, places, "index", of_arrays=True)
