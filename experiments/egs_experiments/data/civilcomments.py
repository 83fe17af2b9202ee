"""CivilComments, as in Koh et al., "WILDS: A Benchmark of in-the-Wild Distribution Shifts"."""

from pathlib import Path
from typing import Literal

import numpy as np

from egs.io.arrays import Codes
from egs.io.usage import listed
from egs_experiments.data.dataset import UNSCORED, DataOptions, Dataset
from egs_experiments.data.splits import divide
from egs_experiments.data.table_texts import texts_of
from egs_tables.columns import Attribute, Table, as_number
from egs_tables.folders import locate
from egs_tables.formats import read_table

CLASSES = ("non-toxic", "toxic")
IDENTITIES = ("male", "female", "LGBTQ", "christian", "muslim", "other_religions", "black", "white")

_FILE = "all_data_with_identities.csv"
_COLUMNS = {"text": ["comment_text"], "label": ["toxicity"], "split": ["split"]}
_MAX_BYTES = 1 << 30


class Options(DataOptions):
    groups: Literal["identities", "any"] = "identities"
    """``"identities"`` gives the 16 overlapping groups of WILDS, and ``"any"`` 4 coarse ones."""
    train_groups: Literal["black", "all"] = "black"
    """What methods see of the identities. WILDS trains on 4 groups: each class, with and without a
    mention of ``"black"``. ``"all"`` crosses the class with all eight, which makes up to 512."""


def read(path: Path | None, options: Options) -> Dataset:
    if path is None or not path.is_file():
        root = locate(path, "CivilComments", _FILE, lambda folder: folder.file(_FILE))
        path = root.file(_FILE) or root.path
    overlapping = options.groups == "identities"
    names = IDENTITIES if overlapping else ("identity_any",)
    table = read_table(path, _COLUMNS | {name: [name] for name in names}, limit=_MAX_BYTES)
    table.filled("label")
    mentions = np.column_stack([_by_majority(table, name) for name in names])
    values = (UNSCORED if overlapping else "not mentioned", "mentioned")
    is_as_published = overlapping and options.train_groups == "black"
    used = {role: table.headers[role] for role in _COLUMNS}
    return Dataset(
        "civilcomments",
        CLASSES,
        divide(texts_of(table), _by_majority(table, "label"), mentions, table.splits()),
        tuple(Attribute(name.lower(), values, aligned=(0, 1)) for name in names),
        table.notes,
        str(path),
        usage=table.usage({"table": path.name, **used, "attribute": listed(names)}),
        training_attributes=(IDENTITIES.index("black"),) if is_as_published else (),
    )


def _by_majority(table: Table, role: str) -> Codes:
    """A cell is the share of raters who said yes. Half or more counts, and no rating does not."""
    cells, decided = table.columns[role], {}
    for cell in dict.fromkeys(cells):
        share = as_number(cell or "0")
        if share is None or not 0 <= share <= 1:
            problem = f"{table.headers[role]!r} is {cell!r}, not a share between 0 and 1."
            raise table.error(cells.index(cell), problem)
        decided[cell] = 2 * share >= 1
    return np.array([decided[cell] for cell in cells], np.int64)
