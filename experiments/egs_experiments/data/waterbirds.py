"""Waterbirds (Sagawa et al., "Distributionally Robust Neural Networks for Group Shifts", 2020)."""

import re
from pathlib import Path

import numpy as np

from egs.io import InputError
from egs.io.arrays import Codes
from egs.io.usage import listed
from egs_experiments.data.dataset import SPLITS, DataOptions, Dataset, SplitName
from egs_experiments.data.groups import compare_with_official
from egs_experiments.data.image_paths import image_files
from egs_experiments.data.images import StoredImages
from egs_experiments.data.splits import divide
from egs_tables.columns import Attribute, Table
from egs_tables.folders import Folder, locate
from egs_tables.formats import read_table
from egs_tables.splits import SPLIT_WORDS

CLASSES = ("landbird", "waterbird")
PLACE = Attribute("place", ("land", "water"), aligned=(0, 1))
OFFICIAL: dict[SplitName, tuple[int, ...]] = {
    "train": (3498, 184, 56, 1057),
    "val": (467, 466, 133, 133),
    "test": (2255, 2255, 642, 642),
}
CORRECTED: dict[SplitName, tuple[int, ...]] = {
    "train": (3502, 252, 52, 989),
    "val": (478, 473, 122, 126),
    "test": (2298, 2302, 599, 595),
}
# Eastern Towhee, Western Meadowlark and Western Wood Pewee: landbirds that the data set's
# generator took for terns, because of the "tern" in their names. CUB numbers species from 1.
MISLABELLED_SPECIES = (21, 88, 102)

_LAYOUT = "metadata.csv beside the 200 species folders, or Hugging Face's train-*.parquet files"
_TABLES = ("metadata.csv", "metadata_waterbirds.csv")
_COLUMNS = {
    "image": ["img_filename", "filename"],
    "label": ["y"],
    "place": ["place", "a"],
    "split": ["split"],
}
_SHARD_COLUMNS = {"image": ["image"], "label": ["label"], "place": ["place"]}
_SHARD = re.compile(r"(train|validation|valid|val|test)\b.*\.parquet", re.IGNORECASE)
_LABELS = {"0": 0, "1": 1, "landbird": 0, "waterbird": 1}
_PLACES = {"0": 0, "1": 1, "land": 0, "water": 1}


class Options(DataOptions):
    corrected_labels: bool = False
    """Relabel the 180 images of three landbirds that the official labels count as waterbirds:
    Eastern Towhee, Western Meadowlark and Western Wood Pewee. Published figures use the official
    labels."""


def read(path: Path | None, options: Options) -> Dataset:
    # Other data sets have a metadata.csv too, so one that reads as ours is preferred.
    root = locate(path, "Waterbirds", _LAYOUT, _is_root, lambda f: f.file(*_TABLES) or _shards(f))
    if metadata := root.file(*_TABLES):
        tables = [read_table(metadata, _COLUMNS)]
        images = image_files(root.path, tables[0].filled("image"))
        tables[0].require_distinct(images.names)
        assigned = tables[0].codes("split", SPLIT_WORDS)
    else:
        tables, images, assigned = _read_shards(root)
    labels = np.concatenate([table.codes("label", _LABELS) for table in tables])
    places = np.concatenate([table.codes("place", _PLACES) for table in tables])
    if options.corrected_labels:
        labels[np.isin(np.concatenate(list(map(_species, tables))), MISLABELLED_SPECIES)] = 0
    splits = divide(images, labels, places, assigned)
    used = {"table": listed([table.path.name for table in tables]), **tables[0].headers}
    usage = tables[0].usage(used)
    dataset = Dataset(
        "waterbirds", CLASSES, splits, (PLACE,), tables[0].notes, str(root.path), usage=usage
    )
    return compare_with_official(dataset, CORRECTED if options.corrected_labels else OFFICIAL)


def _is_root(folder: Folder) -> bool:
    try:
        if metadata := folder.file(*_TABLES):
            return bool(read_table(metadata, _COLUMNS))
        return any(read_table(shard, {"place": ["place"]}) for shard, _ in _shards(folder)[:1])
    except InputError:
        return False


def _shards(folder: Folder) -> list[tuple[Path, int]]:
    matches = filter(None, map(_SHARD.fullmatch, folder.files))
    return [(folder.path / match[0], SPLIT_WORDS[match[1].lower()]) for match in matches]


def _read_shards(root: Folder) -> tuple[list[Table], StoredImages, Codes]:
    paths, splits = zip(*_shards(root), strict=True)
    if absent := [name for code, name in enumerate(SPLITS) if code not in splits]:
        raise InputError(
            f"{root.path} has no parquet file for the {absent[0]} split. Found {root.describe()}."
        )
    tables = [read_table(path, _SHARD_COLUMNS, {"bird": ["bird"]}) for path in paths]
    images = StoredImages(
        [f"{table.path.name}, {table.place(row)}" for table in tables for row in range(len(table))],
        [
            cell if isinstance(cell, bytes) else str(root.path / cell)
            for table in tables
            for cell in table.filled("image")
        ],
    )
    return tables, images, np.repeat(splits, [len(table) for table in tables])


def _species(table: Table) -> Codes:
    if "bird" in table.columns:
        return table.codes("bird", {str(index): index + 1 for index in range(200)})
    numbers = []
    for row, name in enumerate(table.columns["image"]):
        if not (
            match := isinstance(name, str) and re.search(r"(\d{3})\.[^/\\]+[/\\][^/\\]+$", name)
        ):
            raise table.error(
                row,
                "data.corrected_labels needs the species, from a 'bird' column or from a folder "
                "named like 001.Black_footed_Albatross.",
            )
        numbers.append(int(match[1]))
    return np.array(numbers, np.int64)
