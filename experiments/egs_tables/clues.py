"""The split that a table states outside a column of the usual name. None is ever passed over."""

from collections.abc import Iterator, Mapping, Sequence

from egs.io import InputError
from egs.io.usage import listed
from egs_tables.columns import Table, as_number, canonical
from egs_tables.reading import Source
from egs_tables.roles import Choices, header_key
from egs_tables.splits import (
    LOOSE_WORDS,
    SPLIT_WORDS,
    SPLITS,
    TEST,
    TRAIN,
    VAL,
    flagged_splits,
    is_split_name,
    named_splits,
    speaks_of_splits,
    split_named,
    words,
)

_IN_PATHS = "the paths"
_ROW_WORDS = frozenset({"idx", "index", "indices", "indexes", "inds", "id", "ids", "rows"})
_FOLD_WORDS = frozenset(words("cv k no num number group outer inner loo loso strat stratified"))
# "is_valid" marks validation rows for fastai, and rows without a defect for others.
_UNSURE_FLAGS = frozenset({"valid", "dev"})
# These name a split to some, and to others the phase of a trial or of a scan.
_UNSURE_NAMES = frozenset(
    {"phase", "phaseid", "usage", "cv", "cvgroup", "cvid", "setid", "subsetid"}
)
_MOST_VALUES = 20
_SAMPLE = 1000


def with_stated_split(source: Source, choices: Choices) -> Table:
    """Use the split that other columns or the paths state. If it is in doubt, refuse."""
    table, paths = source.table, source.paths
    if "split" in table.columns or choices.split_column == "" or not choices.infer:
        return table
    values = {name: few for name, cells in table.spare.items() if (few := _few_values(cells))}
    spare = {name: table.spare[name] for name in values}
    labels, doubts = table.columns["label"], []
    in_columns = dict(_in_columns(spare, values, choices.guards)) or _in_flags(spare, source.plain)
    for stated in (in_columns, dict(_in_paths(paths))):
        # The classes "train" and "test tube" are no splits.
        stated = {name: codes for name, codes in stated.items() if not _follows(codes, labels)}
        if len(set(map(tuple, stated.values()))) > 1:
            doubts.append(f"{listed(list(map(repr, stated)))} state different splits")
            break
        for name, codes in stated.items():
            return table.with_column("split", name, [SPLITS[code] for code in codes])
    doubts += [
        f"{name!r}, with the values {listed(sorted(set(cells)), 6)}, looks like a split"
        for name, cells in table.spare.items()
        if _is_named_like_a_split(name, cells, name in values)
        or (name in values and _has_values_of_a_split(values[name], cells, labels))
    ]
    doubts += [f"{name!r} seems to list a split" for name in _lists_of_rows(table)]
    if folder := _held_out_folder(paths, labels):
        doubts.append(f"some paths are in a folder {folder!r}, but not every path names a split")
    if doubts and choices.guards:
        raise refusal(table, doubts[0])
    return table


def refusal(table: Table, doubt: str) -> InputError:
    cure = (
        "set data.split_column to the column that gives it, with data.test_values and "
        "data.val_values if its values are not train, val and test. To have splits made, set "
        'data.split_column=""'
    )
    return InputError(
        f"{table.path}: {doubt}. So that no test row is trained on, "
        f"{table.cures.get('split_column', cure)}."
    )


def _few_values(cells: Sequence[str]) -> set[str]:
    """A column's values, or none if they are too many for a split. A sample usually tells."""
    if len(set(cells[:: len(cells) // _SAMPLE + 1])) > _MOST_VALUES:
        return set()
    return values if 1 < len(values := set(cells)) <= _MOST_VALUES else set()


def _in_columns(
    spare: Mapping[str, Sequence[str]], values: Mapping[str, set[str]], numbered: bool
) -> Iterator[tuple[str, list[int]]]:
    """Columns of splits' names or, if ``numbered``, one such as ``split_id`` with 0, 1 and 2."""
    for name, cells in spare.items():
        meanings = named_splits(values[name])
        is_numbered = set(map(canonical, values[name])) == {"0", "1", "2"}
        if numbered and is_numbered and header_key(name) in ("splitid", "partitionid"):
            meanings = {value: SPLIT_WORDS[canonical(value)] for value in values[name]}
        if meanings:
            yield name, [meanings[cell] for cell in cells]


def _in_flags(spare: Mapping[str, Sequence[str]], is_plain: bool) -> dict[str, list[int]]:
    """One column such as ``is_test``, or one for each split."""
    flags = {
        name: [meanings[cell] for cell in cells]
        for name, cells in spare.items()
        if is_split_name(name) and (meanings := flagged_splits(name, set(cells)))
    }
    if len(flags) == 1:
        said = words(*flags)  # In a plain table, a column "test" or "training" may be an input.
        return {} if _UNSURE_FLAGS.intersection(said) or (is_plain and len(said) == 1) else flags
    if len(flags) != len(set(map(split_named, flags))) or not flags:
        return flags
    # A column for validation or test has the last word, since the others cannot tell those apart.
    joined = [TRAIN] * len(next(iter(flags.values())))
    for name in sorted(flags, key=lambda name: split_named(name) or TRAIN):
        joined = [own or earlier for own, earlier in zip(flags[name], joined, strict=True)]
    return {", ".join(flags): joined}


def _in_paths(paths: Sequence[str]) -> Iterator[tuple[str, list[int]]]:
    """A folder at one depth, counted from either end, or else a word of the file's name."""
    folders = {path: path.split("/") for path in {each.rpartition("/")[0] for each in paths}}
    depth = min(map(len, folders.values()), default=0)
    for level in (*range(depth), *range(-depth, 0)):
        if meanings := named_splits({parts[level] for parts in folders.values()}):
            yield _IN_PATHS, [meanings[folders[path.rpartition("/")[0]][level]] for path in paths]
            return
    named = []
    for path in paths:
        found = [word for word in words(path.rpartition("/")[2]) if split_named(word) is not None]
        if len(found) != 1:
            return
        named += found
    if meanings := named_splits(set(named)):
        yield _IN_PATHS, [meanings[word] for word in named]


def _follows(codes: Sequence[object], labels: Sequence[str]) -> bool:
    return len(set(zip(codes, labels, strict=True))) == len(set(labels))


def _is_named_like_a_split(name: str, cells: Sequence[str], has_few_values: bool) -> bool:
    """With many values, the name must say little else. Fractions are measurements in any case."""
    rest = {word for word in words(name) if not (speaks_of_splits(word) or is_split_name(word))}
    speaks = speaks_of_splits(name) and (has_few_values or rest <= _ROW_WORDS | _FOLD_WORDS)
    is_unsure = has_few_values and header_key(name) in _UNSURE_NAMES
    if not (speaks or is_unsure):
        return has_few_values and is_split_name(name) and len(set(cells)) == 2
    numbers = [as_number(value) for value in set(cells)]
    are_whole = not any(number % 1 for number in numbers if number)
    return len(numbers) > 1 and are_whole and (speaks or None not in numbers)


def _has_values_of_a_split(values: set[str], cells: Sequence[str], labels: Sequence[str]) -> bool:
    spelled = {canonical(value) for value in values if as_number(value) is None}
    named = {split_named(value) for value in spelled if is_split_name(value)}
    loosely = named | {LOOSE_WORDS[value] for value in spelled & LOOSE_WORDS.keys()}
    # A lone "train" may stand beside "bus", "valid" beside "invalid", and "test" beside "control".
    said = words(" ".join(spelled))
    is_held_out = (TEST in named and "control" not in spelled) or "validation" in said
    is_marked = is_held_out and len(values) <= 5
    in_values = is_marked or len(named) > 1 or (len(loosely) > 1 and len(values) <= 4)
    return in_values and not _follows(cells, labels)


def _lists_of_rows(table: Table) -> Iterator[str]:
    """Arrays such as ``test_idx``, which do not have a value for each row."""
    for name in table.unused:
        lists_rows = name not in table.spare and _ROW_WORDS.intersection(words(name))
        if lists_rows and split_named(name) is not None:
            yield name


def _held_out_folder(paths: Sequence[str], labels: Sequence[str]) -> str | None:
    folders = [folder.split("/") for folder in {path.rpartition("/")[0] for path in paths}]
    everywhere = set.intersection(*map(set, folders)) if folders else set()
    names = {name for parts in folders for name in parts} - everywhere - set(labels)
    held = (n for n in sorted(names) if is_split_name(n) and split_named(n) in (VAL, TEST))
    return next(held, None)
