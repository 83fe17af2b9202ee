"""The user's own data: images, texts, features or a plain table, divided among the splits."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from egs.io import InputError
from egs.io.arrays import Codes
from egs.io.usage import Usage
from egs_experiments.config.settings import suggest
from egs_experiments.data import table_texts, table_units, token_ids
from egs_experiments.data.dataset import SPLITS, Dataset, Split
from egs_experiments.data.groups import aligned_values, cross_table
from egs_experiments.data.images import StoredImages, require_contrast
from egs_experiments.data.splits import LEFT_OUT, by_split, stratified
from egs_experiments.data.table_options import Options
from egs_experiments.data.table_sources import read_source
from egs_tables import coding
from egs_tables.coding import Coded
from egs_tables.columns import Attribute, Categories, canonical
from egs_tables.reading import Source
from egs_tables.splits import TEST, TRAIN, VAL

__all__ = ["Options", "read"]

MAX_ATTRIBUTE_VALUES = 1000
MAX_GROUPS = 100_000

_ADVICE = (
    "Restore or convert them, or remove their rows. Images are looked for below the table's "
    "folder, or below data.image_folder if that is set."
)
_NOT_A_SUBJECT = 'If that is no subject, set data.subject_column to the one that is, or to "".'


def read(path: Path | None, options: Options) -> Dataset:
    return from_source(read_source(path, options), options)


def from_source(source: Source, options: Options) -> Dataset:
    if options.infer:
        token_ids.refuse(source.inputs, str(source.table.path))
    coded = coding.code(_with_input_options(source, options), options)
    whole, source, table = source.table, coded.source, coded.source.table
    subjects = _subjects(coded)
    attributes = {role: values for role, values in coded.attributes.items() if values.names}
    columns = [each.codes for each in attributes.values()]
    units, given, notes = table_units.settle(coded, options)
    assigned, split_notes = _assign(coded, given, units, [coded.labels.codes, *columns], options)
    assigned, unknown_notes = _set_aside_unknown(columns, given, assigned, units)

    labels, label_numbers = _classes(coded, options)
    described = dict(zip(coded.attributes, source.attributes, strict=False))
    if labels.names != coded.labels.names:  # The positive class has moved to the end.
        described = {
            k: replace(v, aligned=v.aligned and v.aligned[::-1]) for k, v in described.items()
        }
    values = np.column_stack(columns) if columns else None
    unused = {
        "arrays" if "file" in source.used else "columns": table.unused,
        "files": source.unused_files,
    }
    used = coded.used
    used.setdefault("split", f"made with seed {options.split_seed}")
    cells = {**whole.spare, **{whole.headers[role]: each for role, each in whole.columns.items()}}
    return Dataset(
        "table",
        labels.names,
        by_split(Split(source.inputs, labels.codes, values, subjects, table.rows), assigned),
        tuple(
            described.get(role) or _describe(table.headers[role], labels, values, assigned)
            for role, values in attributes.items()
        ),
        (*coded.notes, *notes, *split_notes, *unknown_notes),
        str(table.path),
        source.advice + _ADVICE,
        usage=Usage(used, {kind: names for kind, names in unused.items() if names}),
        made_splits=tuple(SPLITS[split] for split in (VAL, TEST) if split not in given),
        states_splits="split" in table.columns,
        columns={name: cells[name] for name in table.spare},
        row_names=whole.columns.get("name", ()),
        label_numbers=label_numbers,
        encoding=coded.encoding,
    )


def _with_input_options(source: Source, options: Options) -> Source:
    if options.attribute_words:
        table = table_texts.with_words(source.table, source.inputs, options.attribute_words)
        source = replace(source, table=table)
    if not isinstance(images := source.inputs, StoredImages):
        if options.pixel_range:
            raise InputError(
                f"data.pixel_range is for image files, and {source.table.path} has none."
            )
        return source
    images = StoredImages(images.names, images.sources, options.pixel_range)
    if options.guards:
        require_contrast(images)
    return replace(source, inputs=images)


def _subjects(coded: Coded) -> "np.ndarray | None":
    """Each row's id. A subject that is unknown, or is in two stated splits, is refused."""
    if coded.crossing:
        cure = 'Keep each subject in one split, or set data.split_column="" to have splits made.'
        raise InputError(f"{coded.crossing} {cure} {_NOT_A_SUBJECT}")
    if coded.subjects is None:
        return None
    coded.source.table.require_known("subject", coded.subjects.codes < 0)
    return np.array(coded.subjects.names)[coded.subjects.codes]


def _assign(
    coded: Coded, given: Codes, units: list[str], strata: list[Codes], options: Options
) -> tuple[Codes, list[str]]:
    """Hold out of the training rows each split that is not given."""
    fractions = {VAL: options.val_fraction, TEST: options.test_fraction}
    shares = {split: share for split, share in fractions.items() if split not in given}
    if not shares:
        return given, []
    notes = [
        f"No {SPLITS[split]} split is given, so about {share:.0%} of train became one."
        for split, share in shares.items()
        if "split" in coded.source.table.columns
    ]
    if coded.guessed:
        shared = " or ".join(coded.guessed)
        notes.append(f"Rows that share {shared} are kept in one split. {_NOT_A_SUBJECT}")
    rows = np.flatnonzero(given == TRAIN)
    assigned = given.copy()
    assigned[rows] = stratified(
        [units[row] for row in rows.tolist()],
        list(zip(*(column[rows].tolist() for column in strata), strict=True)),
        {TRAIN: 1 - sum(shares.values()), **shares},
        options.split_seed,
    )
    return assigned, notes


def _set_aside_unknown(
    columns: list[Codes], given: Codes, assigned: Codes, units: list[str]
) -> tuple[Codes, list[str]]:
    """A split has attributes in all of its rows or in none, and scoring groups needs them."""
    unknown = np.any([column < 0 for column in columns], axis=0) & (assigned != LEFT_OUT)
    stray = unknown & np.isin(assigned, assigned[~unknown])
    if not stray.any():
        return assigned, []
    sizes = Counter(units)
    free = (given == TRAIN) & np.array([sizes[unit] == 1 for unit in units])
    settled = np.where(stray & (assigned != TRAIN), np.where(free, TRAIN, LEFT_OUT), assigned)
    notes = []
    if count := (stray & (settled == TRAIN)).sum():
        notes.append(
            f"{count:,} training rows have an unknown attribute, so no method can use attributes "
            "in training. Fill them in, or remove those rows, to run such a method."
        )
    if count := (stray & (settled == LEFT_OUT)).sum():
        notes.append(
            f"{count:,} validation and test rows have an unknown attribute and are left out, "
            "since they belong to no group. To keep them, give them a value such as 'unknown'."
        )
    return settled, notes


def _describe(header: str, labels: Categories, values: Categories, assigned: Codes) -> Attribute:
    shape = len(labels.names), len(values.names)
    if shape[1] > MAX_ATTRIBUTE_VALUES or shape[0] * shape[1] > MAX_GROUPS:
        raise InputError(
            f"The attribute {header!r} has {shape[1]:,} values, for {shape[0]:,} classes. "
            f"The limits are {MAX_ATTRIBUTE_VALUES:,} values and {MAX_GROUPS:,} groups. "
            "Put its values in bins."
        )
    rows = (assigned == TRAIN) & (values.codes >= 0)
    counts = cross_table(labels.codes[rows], values.codes[rows], shape)
    return Attribute(header.lower(), values.names, aligned_values(counts))


def _classes(coded: Coded, options: Options) -> tuple[Categories, tuple[int, ...]]:
    """The labels and, if a parquet file named them, its number for each class that has rows."""
    labels, source = coded.labels, coded.source
    is_from_parquet = source.numbered and "table" in source.used
    order = np.unique(labels.codes).tolist() if is_from_parquet else [*range(len(labels.names))]
    names = [labels.names[code] for code in order]
    if (positive := options.positive_class) is not None:
        # Sensitivity, specificity and AUROC take the second of two classes as the positive one.
        if len(names) != 2:
            raise InputError(
                f"data.positive_class needs two classes, but there are {len(names):,}."
            )
        keys = names if positive in names else list(map(canonical, names))
        key = positive if positive in names else canonical(positive)
        if key not in keys:
            problem = f"no class is {positive!r}.{suggest(positive, names)}"
            raise InputError(f"data.positive_class: {problem}")
        order, names = (order, names) if key == keys[1] else (order[::-1], names[::-1])
    places = np.zeros(len(labels.names), np.int64)
    places[order] = range(len(order))
    return Categories(places[labels.codes], tuple(names)), tuple(order) * is_from_parquet
