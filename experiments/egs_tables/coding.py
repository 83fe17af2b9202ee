"""A table's classes, attributes, splits and subjects as numbers, checked against each other."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from egs.io import InputError
from egs.io.arrays import Codes
from egs.io.usage import listed
from egs_tables import class_checks, clues, leakage, plain, roles, subjects
from egs_tables.columns import MARKERS, Categories, Table, canonical
from egs_tables.reading import NOT_ONE_HOT, Source
from egs_tables.roles import Choices
from egs_tables.splits import TEST


@dataclass(frozen=True)
class Coded:
    """``given`` is each row's stated split, or else training. An unknown attribute is -1.

    ``subjects`` are those that were given, or surely guessed. ``units`` has one code for the rows
    that must stay together, for any reason that ``guessed`` lists. ``crossing`` says where a
    subject is in two stated splits. ``encoding`` made the features of a plain table.
    """

    source: Source
    labels: Categories
    attributes: dict[str, Categories]
    given: Codes
    subjects: Categories | None
    units: Codes
    guessed: tuple[str, ...] = ()
    crossing: str | None = None
    encoding: tuple[plain.Input, ...] = ()

    @property
    def notes(self) -> tuple[str, ...]:
        coded = filter(None, (self.labels, *self.attributes.values(), self.subjects))
        return (*self.source.table.notes, *(note for each in coded for note in each.notes))

    @property
    def used(self) -> dict[str, str]:
        """The columns that fill each role."""
        used = dict(self.source.used)
        named = [(role.split()[0], name) for role, name in self.source.table.headers.items()]
        named += [("kept together", name) for name in self.guessed]
        for role, name in named:
            used[role] = f"{used[role]}, {name}" if role in used else name
        return used


def code(source: Source, choices: Choices, *, test_rows: bool = True) -> Coded:
    """Without ``test_rows``, those are dropped before anything but their split is looked at."""
    source = replace(source, table=clues.with_stated_split(source, choices))
    if not test_rows and (tested := source.table.splits() == TEST).any():
        if tested.all():
            raise InputError(f"{source.table.path} has only test rows, which are never used here.")
        source = source.take(np.flatnonzero(~tested).tolist())
    source, labels = _labels(source, choices)
    table, given = source.table, source.table.splits()
    names = [role for role in table.columns if role.startswith("attribute")]
    described = dict(zip(names, source.attributes, strict=False))
    attributes = {
        role: table.numbered(role, described[role].values)
        if role in described
        else table.categories(role, exact=choices.exact_values, markers=choices.infer)
        for role in names
    }
    if choices.guards and not (choices.exact_values or described):
        for role, values in attributes.items():
            _refuse_gap(table, role, values)
    coded = Coded(source, labels, attributes, given, None, np.arange(len(table)))
    coded = _with_given_subjects(coded, choices)
    if choices.guards and choices.subject_column is None and not choices.subject_pattern:
        coded = _with_guessed_subjects(coded)
    if source.plain:
        coded = _with_plain_inputs(coded, choices)
    inputs = coded.source.inputs
    if isinstance(inputs, np.ndarray) and not (finite := np.isfinite(inputs).all(axis=1)).all():
        raise table.error(int(finite.argmin()), "'features' is NaN or infinite.")
    return coded


def _labels(source: Source, choices: Choices) -> tuple[Source, Categories]:
    table = source.table
    if NOT_ONE_HOT in table.columns["label"]:
        problem = f"{table.headers['label']!r} has several columns, but is not one-hot"
        cure = "Give each row one class; if these are scores, save their argmax(1)."
        raise table.error(table.columns["label"].index(NOT_ONE_HOT), f"{problem}. {cure}")
    if source.numbered:
        labels = table.numbered("label", source.classes)
    else:
        # The name of a folder is never a missing value or a misspelt number.
        exact = choices.exact_values or table.line_word == "file"
        labels = table.categories("label", exact=exact, markers=False)
        if choices.guards and not _is_three_way(labels):
            labels = table.categories("label", exact=exact)
    # These codes say that a row has no label, whereas an empty cell may be a slip.
    unknown = np.flatnonzero(labels.codes < 0).tolist()
    marks = {canonical(table.columns["label"][row]) for row in unknown}
    if marks and marks <= set(MARKERS) and labels.names:
        note = (
            f"{len(unknown):,} rows are unlabelled, with the label {min(marks)}, and are left out. "
            f"If it is a class, {table.cure('exact_values', 'true')}."
        )
        kept = np.flatnonzero(labels.codes >= 0).tolist()
        return _labels(replace(source, table=table.noted(note)).take(kept), choices)
    table.require_known("label", labels.codes < 0)
    is_checked = choices.guards and not (choices.exact_values or source.numbered)
    are_folders = table.line_word == "file"
    if is_checked and (doubt := class_checks.doubt_about(labels.names, are_folders)):
        cure = table.cure("exact_values", "true")
        raise InputError(f"{table.path}: {doubt}. If they are the classes, {cure}.")
    if is_checked and not are_folders:
        _refuse_gap(table, "label", labels)
    return source, labels


def _refuse_gap(table: Table, role: str, values: Categories) -> None:
    """As a class or a group of its own, a few unknown rows would decide the worst of them."""
    if gap := class_checks.gap_among(values.names, are_classes=role == "label"):
        raise table.error(
            int((values.codes == values.names.index(gap)).argmax()),
            f"{table.headers[role]!r} is {gap!r}, which may mean unknown. If so, write -1 in its "
            f"place. If it is a real value, {table.cure('exact_values', 'true')}.",
        )


def _is_three_way(labels: Categories) -> bool:
    """Beside 0 and 1, a -1 that is not rare is a class, such as a negative review."""
    counts = np.bincount(labels.codes[labels.codes >= 0], minlength=3)
    return labels.names == ("-1", "0", "1") and bool(counts[0] >= 0.2 * np.median(counts))


def _with_given_subjects(coded: Coded, choices: Choices) -> Coded:
    table, paths = coded.source.table, coded.source.paths
    if pattern := choices.subject_pattern:
        if not paths:
            raise InputError(f"data.subject_pattern needs paths, and {table.path} has none.")
        found = subjects.ids_in_paths(paths, re.compile(pattern))
        if "" in found:
            row = found.index("")
            raise table.error(row, f"data.subject_pattern finds nothing in {paths[row]}.")
        table = table.with_column("subject", f"{pattern} in the paths", found)
    if "subject" not in table.columns:
        return coded
    ids = table.categories("subject", exact=choices.exact_values, markers=not choices.release)
    units = leakage.unknown_apart(ids.codes)
    crossing = leakage.parted(table, units, coded.given, "subject", table.columns["subject"])
    source = replace(coded.source, table=table)
    return replace(coded, source=source, subjects=ids, units=units, crossing=crossing)


def _with_guessed_subjects(coded: Coded) -> Coded:
    source, labels = coded.source, coded.labels.codes
    table = source.table
    for guess in subjects.guesses(table, source.paths, labels, coded.given, source.plain):
        units = leakage.joined([coded.units, guess.codes])
        if len(np.unique(units)) == len(np.unique(coded.units)) and coded.subjects:
            continue  # It joins no further rows, as a lesion within a patient does not.
        is_first = guess.is_named and not coded.subjects
        if not (is_first or subjects.leaves_enough(coded.units, units, labels)):
            if guess.is_named:
                cure = table.cure("subject_column", "NAME")
                table = table.noted(
                    f"The rows of one {guess.source} are not kept together, since that would leave "
                    f"too few to divide. If it is the subject, {cure}."
                )
            continue
        role = guess.source if guess.source in source.table.spare else "part of a name"
        crossing = leakage.parted(table, guess.codes, coded.given, role, guess.cells)
        if crossing and not guess.is_sure:
            continue
        if guess.is_sure:
            coded = replace(coded, subjects=_named(units, coded.subjects, guess.cells))
        if guess.is_sure or subjects.is_id_name(guess.source):
            table = table.using(guess.source)
        guessed = (*coded.guessed, guess.source)
        coded = replace(coded, units=units, guessed=guessed, crossing=coded.crossing or crossing)
    return replace(coded, source=replace(source, table=table))


def _named(units: Codes, earlier: Categories | None, cells: Sequence[str]) -> Categories:
    """Each unit, called by the id in its first row. A row without one gives its number."""
    _, firsts, codes = np.unique(units, return_index=True, return_inverse=True)
    ids = [cells[row] for row in firsts.tolist()]
    repeated = np.bincount(keys := leakage.numbered(ids))[keys] > 1
    names = [
        f"row {row}" if twice else n for n, row, twice in zip(ids, firsts, repeated, strict=True)
    ]
    return Categories(codes, tuple(names), earlier.notes if earlier else ())


def _with_plain_inputs(coded: Coded, choices: Choices) -> Coded:
    """The columns stay among the spare ones, so that they can be coded again as a run had them."""
    table, chosen = coded.source.table, []
    for name in choices.input_columns:
        roles_of = {header: role for role, header in table.headers.items()}
        if not (found := roles.spelt_like([name], [*table.spare, *roles_of])):
            raise InputError(f"{table.path} has no column {name!r} for data.input_columns.")
        if roles_of.get(found[0]) == "label":
            raise InputError(f"{name!r} is the label. Leave it out of data.input_columns.")
        if found[0] in roles_of:
            table = replace(
                table, spare={**table.spare, found[0]: table.columns[roles_of[found[0]]]}
            )
        chosen.append(found[0])
    encoding = plain.choose(table, coded.labels.codes, chosen)
    names = [each.column for each in encoding]
    source = replace(
        coded.source,
        table=replace(table, unused=table.using(*names).unused),
        inputs=plain.encode(table.spare, encoding),
        used={**coded.source.used, "inputs": listed(names)},
    )
    return replace(coded, source=source, encoding=encoding)
