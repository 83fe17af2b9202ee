"""What must stay in one split of the user's own data: subjects, copies and companion files."""

from collections import Counter
from collections.abc import Hashable
from pathlib import Path

import numpy as np

from egs.io import InputError
from egs.io.arrays import Codes
from egs_experiments.data import companions
from egs_experiments.data.dataset import Images
from egs_experiments.data.images import StoredImages
from egs_experiments.data.splits import LEFT_OUT
from egs_experiments.data.table_options import Options
from egs_experiments.data.texts import Texts
from egs_tables import leakage
from egs_tables.coding import Coded
from egs_tables.splits import TRAIN

_ALLOW = "To permit copies, set data.allow_copies=true."
_COMPANIONS = (
    "files are named after another image beside them, as 1_flip.png is after 1.png. "
    "Each stays in that image's split. If they are masks, leave them out."
)


def settle(coded: Coded, options: Options) -> tuple[list[str], Codes, list[str]]:
    """Each row's unit, its stated split, and notes.

    A unit is named after its first example, so that neither the spelling of a subject's id nor
    the order of the images or texts can move it to another split.
    """
    inputs, given, notes = coded.source.inputs, coded.given, list[str]()
    names, links = [str(row) for row in range(len(given))], [coded.units]
    if isinstance(inputs, StoredImages):
        names = list(inputs.names)
        copies, notes = _repeated_images(coded, inputs, options)
        links.append(copies)
        paths = coded.source.paths  # An embedded image may have none, or that of many others.
        if options.guards and options.subject_column is None and paths:
            known = Counter(paths)
            own = [path if known[path] == 1 else f"#{row}" for row, path in enumerate(paths)]
            links.append(leakage.numbered(companions.originals(own)))
            if count := len(paths) - links[-1].max() - 1:
                notes.append(f"{count:,} {_COMPANIONS}")
    elif isinstance(inputs, Texts):
        names = inputs.keys()
        if options.allow_copies and coded.subjects is None:
            names = [f"{key}\n{row}" for row, key in enumerate(names)]
    if not (isinstance(inputs, StoredImages) or options.allow_copies):
        if isinstance(inputs, Texts):
            links.append(leakage.numbered(names))
        elif not options.release:
            links.append(_copies(inputs))
        if not options.release:
            given, notes = _without_held_out_copies(links[-1], given)
    units = leakage.joined(links).tolist()
    first: dict[int, str] = {}
    for unit, name in zip(units, names, strict=True):
        first[unit] = min(name, first.get(unit, name))
    return [first[unit] for unit in units], given, notes


def _copies(inputs: Images | np.ndarray) -> Codes:
    if isinstance(inputs, np.ndarray):
        return leakage.copied_rows(inputs)
    copies = leakage.numbered(inputs.keys())
    return np.where(_are_blank(inputs, copies), len(copies) + np.arange(len(copies)), copies)


def _without_held_out_copies(copies: Codes, given: Codes) -> tuple[Codes, list[str]]:
    """The user's validation and test rows stay as they are, and training does without them."""
    seen = (given == TRAIN) & np.isin(copies, copies[given != TRAIN])
    if not (count := int(seen.sum())):
        return given, []
    found = f"{count:,} training rows are copies of validation or test rows"
    if count > (given == TRAIN).sum() / 2:
        raise InputError(f"{found}, which is most of them. Keep each in one split. {_ALLOW}")
    return np.where(seen, LEFT_OUT, given), [f"{found}, and are left out. {_ALLOW}"]


def _repeated_images(
    coded: Coded, images: StoredImages, options: Options
) -> tuple[Codes, list[str]]:
    """One code for an image: the same file by any path or link, or a copy of it."""
    table, labels, sources = coded.source.table, coded.labels.codes, images.sources
    keys: list[Hashable] = [d or at for d, at in zip(images.digests(), sources, strict=True)]
    copies = leakage.numbered(keys)
    is_repeated = np.bincount(copies)[copies] > 1
    # Empty tiles and slices are equal by accident, so only the same file counts.
    by_file = is_repeated if options.allow_copies else _are_blank(images, copies)
    for row in np.flatnonzero(by_file).tolist():
        at = sources[row]
        keys[row] = row if isinstance(at, bytes) else Path(at).resolve() if keys[row] != at else at
    copies = leakage.numbered(keys)
    cells = table.columns.get("image", images.names)
    if crossing := leakage.parted(table, copies, coded.given, "image", cells):
        raise InputError(f"{crossing} Keep it in one split. {_ALLOW}")
    firsts = leakage.first_alike(copies)
    mixed = np.flatnonzero(labels != labels[firsts]).tolist()
    for row in mixed:
        if isinstance(sources[row], str) and sources[row] == sources[firsts[row]]:
            problem = f"{images.name(row)} has another label on {table.place(firsts[row])}."
            raise table.error(row, f"{problem} Give each image one label.")
    repeats = np.flatnonzero(firsts != np.arange(len(firsts))).tolist()
    notes = [
        f"{len(rows):,} images are copies of others{kind}, and stay in their split: for example, "
        f"{table.place(rows[0])} of {table.place(firsts[rows[0]])}."
        for rows, kind in ((repeats, ""), (mixed, " in another class"))
        if rows
    ]
    return copies, notes


def _are_blank(images: Images, copies: Codes) -> "np.ndarray":
    """Which rows are copies of an image of one colour. Unreadable ones are reported elsewhere."""

    def is_blank(row: int) -> bool:
        try:
            return images.open(row).getcolors(1) is not None
        except InputError:
            return True

    firsts = leakage.first_alike(copies)
    repeated = np.unique(firsts[firsts != np.arange(len(firsts))]).tolist()
    return np.isin(firsts, list(filter(is_blank, repeated)))
