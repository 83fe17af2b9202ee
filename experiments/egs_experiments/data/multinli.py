"""MultiNLI, with the groups of Sagawa et al., "Distributionally Robust Neural Networks for Group
Shifts" (2020): each class, with and without a negation in the hypothesis.
"""

import re
import string
from pathlib import Path

import numpy as np

from egs.io import InputError
from egs.io.arrays import Codes
from egs.io.usage import listed
from egs_experiments.data.dataset import DataOptions, Dataset
from egs_experiments.data.splits import divide, stratified
from egs_experiments.data.table_texts import texts_of
from egs_experiments.data.texts import Texts
from egs_tables.columns import Attribute, canonical
from egs_tables.folders import Folder, locate, search
from egs_tables.formats import read_table
from egs_tables.splits import SPLIT_WORDS, TEST, TRAIN, VAL

CLASSES = ("contradiction", "entailment", "neutral")
NEGATION = Attribute("negation", ("without", "with"), aligned=(1, 0, 0))
NEGATIONS = ("no", "never", "nobody", "nothing")

_METADATA = "metadata_random.csv"
_LAYOUT = (
    "MultiNLI's sentences as JSON Lines, GLUE's .tsv or parquet files named train, dev_matched "
    f"and dev_mismatched, and for the usual split GroupDRO's {_METADATA}"
)
_PART = re.compile(
    r"(?:multinli_1\.0_)?(train|dev|validation)(_matched|_mismatched)?(-\d+-of-.*)?"
    r"\.(jsonl|parquet|tsv)",
    re.IGNORECASE,
)
_COLUMNS = {
    "text": ["sentence1", "premise"],
    "text pair": ["sentence2", "hypothesis"],
    "label": ["gold_label", "label"],
}
_UNDECIDED = -1  # The raters did not agree.
_NAMES = {name: code for code, name in enumerate(CLASSES)} | {"-": _UNDECIDED}
# Hugging Face numbers the classes in another order than GroupDRO does.
_LABELS = _NAMES | {"0": 1, "1": 2, "2": 0, "-1": _UNDECIDED}
_SHARES = {TRAIN: 0.5, VAL: 0.2, TEST: 0.3}
_MAX_BYTES = 1 << 30
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


class Options(DataOptions):
    split_seed: int = 0
    """Decides the split by premise that is made where ``metadata_random.csv`` is absent."""


def read(path: Path | None, options: Options) -> Dataset:
    if path is not None and path.is_file():
        files, metadata = [path], None
    else:
        root = locate(path, "MultiNLI", _LAYOUT, _parts)
        found = search(path or root.path, lambda folder: folder.file(_METADATA))
        files, metadata = _parts(root), found[0].file(_METADATA) if found else None
    tables = [read_table(file, _COLUMNS, limit=_MAX_BYTES) for file in files]
    labels = np.concatenate([table.codes("label", _LABELS) for table in tables])
    decided = np.flatnonzero(labels != _UNDECIDED)
    texts, labels = (
        Texts.joined(list(map(texts_of, tables))).take(decided.tolist()),
        labels[decided],
    )
    negations = np.array(list(map(has_negation, texts.columns[1])), np.int64)
    notes = [note for table in tables for note in table.notes]
    if tables[0].columns["label"][0].lstrip("-").isdigit():
        notes.append("Labels are read as Hugging Face's: 0 entailment, 1 neutral, 2 contradiction.")
    if metadata:
        assigned, negations = _usual_split(metadata, labels)
    else:
        premises = list(map(canonical, texts.columns[0]))
        groups = (2 * labels + negations).tolist()
        assigned = stratified(premises, groups, _SHARES, options.split_seed)
        notes.append(
            f"There is no {_METADATA}, so the premises are split 50/20/30 at random. "
            "Results are not comparable with published ones."
        )
    _, subjects = np.unique(np.array(texts.columns[0], object), return_inverse=True)
    used = {
        "table": listed([file.name for file in files]),
        **tables[0].headers,
        "attribute": listed(NEGATIONS),
        "split": _METADATA if metadata else f"made by premise, with seed {options.split_seed}",
    }
    return Dataset(
        "multinli",
        CLASSES,
        divide(texts, labels, negations, assigned, subjects.astype(str)),
        (NEGATION,),
        tuple(notes),
        str(files[0].parent),
        usage=tables[0].usage(used),
        made_splits=() if metadata else ("val", "test"),
        states_splits=bool(metadata),
    )


def has_negation(hypothesis: str) -> bool:
    """The benchmark's rule deletes punctuation, so that "no-one" is not the word "no"."""
    words = hypothesis.translate(_NO_PUNCTUATION).lower().split(" ")
    return any(word in NEGATIONS for word in words)


def _parts(folder: Folder) -> list[Path]:
    """The files of one format, in the order train, matched, mismatched."""
    matches = list(filter(None, map(_PART.fullmatch, folder.files)))
    form = min((match[4].lower() for match in matches), default=None)
    ordered = sorted(
        (match[1].lower() != "train", (match[2] or "").lower(), match[0])
        for match in matches
        if match[4].lower() == form
    )
    return [folder.path / name for *_, name in ordered]


def _usual_split(path: Path, labels: Codes) -> tuple[Codes, Codes]:
    """The file has a row for each labelled pair, in order, and only the labels can confirm that."""
    columns = {"label": ["gold_label"], "negation": ["sentence2_has_negation"], "split": ["split"]}
    table = read_table(path, columns)
    theirs = table.codes("label", {"0": 0, "1": 1, "2": 2})
    if not np.array_equal(theirs, labels):
        raise InputError(
            f"The {len(theirs):,} labels in {path} are not those of the {len(labels):,} pairs that "
            "were found. It needs train, dev_matched and dev_mismatched, whole and in order."
        )
    return table.codes("split", SPLIT_WORDS), table.codes("negation", {"0": 0, "1": 1})
