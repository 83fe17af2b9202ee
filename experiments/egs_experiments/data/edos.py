"""EDOS (Kirk et al., "SemEval-2023 Task 10: Explainable Detection of Online Sexism", 2023)."""

from pathlib import Path

from egs.io.usage import listed
from egs_experiments.data.dataset import DataOptions, Dataset
from egs_experiments.data.splits import divide
from egs_experiments.data.texts import Texts, have_any
from egs_tables.columns import Attribute
from egs_tables.folders import locate
from egs_tables.formats import read_table
from egs_tables.roles import Names

CLASSES = ("not sexist", "sexist")
WOMEN = Attribute("words", ("without", "with"), aligned=(0, 1))

_FILE = "edos_labelled_aggregated.csv"
_COLUMNS = {"id": ["rewire_id"], "text": ["text"], "label": ["label_sexist"], "split": ["split"]}


class Options(DataOptions):
    attribute_words: Names = ("woman", "women", "girl", "girls", "female", "females")
    """A post has the attribute if it has one of these words. The data set has no groups of its own,
    and these words are far commoner in its sexist posts."""


def read(path: Path | None, options: Options) -> Dataset:
    if path is None or not path.is_file():
        root = locate(path, "EDOS", _FILE, lambda folder: folder.file(_FILE))
        path = root.file(_FILE) or root.path
    table = read_table(path, _COLUMNS)
    texts = Texts(table.columns["text"], names=table.filled("id"))
    table.require_distinct(texts.names)
    labels = table.codes("label", {name: code for code, name in enumerate(CLASSES)})
    words = options.attribute_words
    found = have_any(table.columns["text"], words).astype("int64") if words else None
    used = {"table": path.name, **table.headers, "attribute": listed(words) or "none"}
    return Dataset(
        "edos",
        CLASSES,
        divide(texts, labels, found, table.splits()),
        (WOMEN,) if words else (),
        table.notes,
        str(path),
        usage=table.usage(used),
    )
