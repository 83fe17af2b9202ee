"""CelebA (Liu et al., "Deep Learning Face Attributes in the Wild", 2015): gender and blond hair."""

import re
from pathlib import Path
from typing import Literal

import numpy as np

from egs.io import InputError
from egs.io.arrays import Codes
from egs_experiments.data.dataset import DataOptions, Dataset, SplitName
from egs_experiments.data.groups import compare_with_official
from egs_experiments.data.image_paths import image_files
from egs_experiments.data.images import is_image_name
from egs_experiments.data.splits import divide
from egs_tables.columns import Attribute, Table
from egs_tables.delimited import Header, as_sheet, find_header, read_lines
from egs_tables.folders import Folder, locate, search
from egs_tables.formats import known_table
from egs_tables.roles import header_key
from egs_tables.splits import SPLIT_WORDS

# Blond goes with female, so in either task class k goes with value 1 - k of the other column.
GENDER = Attribute("gender", ("female", "male"), aligned=(1, 0))
HAIR = Attribute("hair", ("not blond", "blond"), aligned=(1, 0))
# Rows are not blond and blond; columns are female and male.
OFFICIAL: dict[SplitName, list[list[int]]] = {
    "train": [[71629, 66874], [22880, 1387]],
    "val": [[8535, 8276], [2874, 182]],
    "test": [[9767, 7535], [2480, 180]],
}

_LAYOUT = "list_attr_celeba and list_eval_partition (.txt or .csv) with img_align_celeba/"
_ATTRIBUTES = {"image": ["image_id"], "male": ["Male"], "blond": ["Blond_Hair"]}
_PARTITION = {"image": ["image_id"], "split": ["partition", "split"]}
_FLAGS = {"-1": 0, "1": 1, "0": 0, "false": 0, "true": 1}
_PARTIAL = "To use a partial copy as it is, set data.partial=true."


class Options(DataOptions):
    task: Literal["gender", "blond"] = "gender"
    """``"gender"`` predicts ``Male`` with ``Blond_Hair`` as the attribute, as the EGS paper
    describes. ``"blond"`` is the reverse, and is the task of WILDS and GroupDRO."""
    partial: bool = False
    """Use only the images that are present and in both lists. A warning gives their number."""


def read(path: Path | None, options: Options) -> Dataset:
    root = locate(path, "CelebA", _LAYOUT, lambda f: _list_file(f, "list_attr_celeba", "anno"))
    table = _read_list(root, "list_attr_celeba", "anno", _ATTRIBUTES)
    partition = _read_list(root, "list_eval_partition", "eval", _PARTITION)
    assigned = _assign(table, partition, options.partial)
    male, blond = table.codes("male", _FLAGS), table.codes("blond", _FLAGS)

    folder = _image_folder(root)
    images = image_files(folder.path, table.columns["image"])
    notes = []
    if options.partial:
        present = set(folder.files)
        assigned[[name not in present for name in images.names]] = -1
        used, listed = (assigned >= 0).sum(), max(len(table), len(partition))
        notes.append(f"A partial copy: using {used:,} of the {listed:,} listed images.")
    advice = f"Restore them. {_PARTIAL}"
    if not folder.files:
        advice = f"Unpack img_align_celeba.zip within {root.path}, which holds {root.describe()}."

    official = {name: np.array(counts) for name, counts in OFFICIAL.items()}
    if options.task == "blond":
        target, spurious, splits = HAIR, GENDER, divide(images, blond, male, assigned)
        used = {"label": "Blond_Hair", "attribute": "Male"}
    else:
        target, spurious, splits = GENDER, HAIR, divide(images, male, blond, assigned)
        used = {"label": "Male", "attribute": "Blond_Hair"}
        official = {name: counts.T for name, counts in official.items()}
    sources = {"split": partition.path.name, "images": folder.path.name}
    usage = table.usage({"table": table.path.name, **used, **sources})
    dataset = Dataset(
        "celeba", target.values, splits, (spurious,), (*notes,), str(root.path), advice, usage=usage
    )
    return compare_with_official(dataset, {k: v.ravel().tolist() for k, v in official.items()})


def _list_file(root: Folder, stem: str, subfolder: str) -> Path | None:
    names = f"{stem}.txt", f"{stem}.csv"
    below = root.folder(subfolder)
    return root.file(*names) or (Folder.scan(below).file(*names) if below else None)


def _read_list(root: Folder, stem: str, subfolder: str, columns: dict[str, list[str]]) -> Table:
    path = _list_file(root, stem, subfolder)
    if path is None:
        raise InputError(f"{root.path} has no {stem}.txt or .csv. Found {root.describe()}.")
    lines, _ = read_lines(path)
    wanted = [name for names in columns.values() for name in names]
    top = "".join(lines[:3]).lower()
    official = path.suffix.lower() == ".txt" and "," not in top
    if official:  # Any white space separates.
        lines = [" ".join(line.split()) for line in lines]
    first = re.split(r"[\s,;]+", lines[0].strip())
    if columns is _PARTITION and (
        is_image_name(first[0]) or (official and not re.search("partition|split", top))
    ):  # It has no header.
        header = Header(
            ["image_id", "partition"],
            " " if official else find_header(lines, ()).separator,
            0,
        )
    else:
        header = find_header(lines, wanted[1:])
    if "imageid" not in map(header_key, header.names):
        header = header._replace(names=_with_image_column(header, lines))
    table = known_table(as_sheet(path, lines, header, wanted, full_rows=True), columns)
    table.require_distinct(map(str.lower, table.filled("image")))
    return table


def _with_image_column(header: Header, lines: list[str]) -> list[str]:
    """The column of file names may have any name, an empty one (pandas) or none (the release)."""
    below = (line for line in lines[header.line :] if line.strip())
    cells = [cell.strip(' \n"') for cell in next(below, "").strip("\n").split(header.separator)]
    at = next((i for i, cell in enumerate(cells) if is_image_name(cell)), 0)
    if len(cells) > len(header.names) and cells[-1]:
        return ["image_id", *header.names]
    return [*header.names[:at], "image_id", *header.names[at + 1 :]]


def _assign(table: Table, partition: Table, partial: bool) -> Codes:
    """The split of each row of ``table``, or -1 where a partial copy's ``partition`` has none."""
    names, listed = ([name.lower() for name in t.columns["image"]] for t in (table, partition))
    for one, own, other, known in (
        (table, names, partition, set(listed)),
        (partition, listed, table, set(names)),
    ):
        row = next((row for row, name in enumerate(own) if name not in known), None)
        if row is not None and not partial:
            problem = f"{own[row]} is not in {other.path.name}, which may be cut short."
            raise one.error(row, f"{problem} Download it again. {_PARTIAL}")
    splits = dict(zip(listed, partition.codes("split", SPLIT_WORDS).tolist(), strict=True))
    return np.array([splits.get(name, -1) for name in names], np.int64)


def _image_folder(root: Folder) -> Folder:
    def holds_faces(folder: Folder) -> bool:
        named = folder.path.name.lower() == "img_align_celeba"
        return named and any(map(is_image_name, folder.files))

    absent = Folder(root.path / "img_align_celeba", [], [])
    return next(iter(search(root.path, holds_faces)), absent)
