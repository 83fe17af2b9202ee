"""The words by which people name a split, in a cell, a header, a folder or a file."""

import re
import unicodedata
from collections.abc import Collection
from functools import lru_cache

SPLITS = "train", "val", "test"
TRAIN, VAL, TEST = range(3)
HELD_OUT = 3  # Validation to some people, and test to others.
SPLIT_WORDS = {
    **dict.fromkeys(["train", "training", "0"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "validate", "dev", "1"], VAL),
    **dict.fromkeys(["test", "testing", "2"], TEST),
}

_WORDS = {
    **SPLIT_WORDS,
    **{"trn": TRAIN, "trainval": TRAIN, "tst": TEST},
    **dict.fromkeys(["eval", "evaluation", "holdout", "heldout"], HELD_OUT),
}
# These mean a split only in a column that is known to give one.
LOOSE_WORDS = {
    "tr": TRAIN,
    **dict.fromkeys(["va", "vl", "tune", "tuning", "calib", "calibration"], VAL),
    **dict.fromkeys(["te", "ts", "external", "oot", "oos"], TEST),
}
_FLAGS = {
    **dict.fromkeys(["true", "t", "yes", "y", "1", "1.0"], True),
    **dict.fromkeys(["false", "f", "no", "n", "0", "0.0"], False),
}
_PLAIN_WORDS = frozenset(
    re.findall(
        r"\w+",
        "is in for of use used set split data dataset image images img imgs sample row flag "
        "list labels mask features metadata annotations seg public private hold held out",
    )
)
_LIKE_A_SPLIT = re.compile(r"(data)?splits?(id)?|partitions?|(cv|k)?folds?(id)?")
_MOST_NAMES = 8


def words(text: str) -> list[str]:
    """``PublicTest_2`` is ``public`` and ``test``."""
    found = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", unicodedata.normalize("NFKC", text))
    return [word.lower() for word in found]


@lru_cache(maxsize=4096)
def split_named(text: str) -> int | None:
    """The one split that a name such as ``seg_train``, ``test1`` or ``valset`` mentions."""
    joined = re.sub(r"(?i)(h[oe]ld)[ _-]out", r"\1out", text)
    found = {_WORDS.get(re.sub("(set|data)$", "", word)) for word in words(joined)} - {None}
    if found == {TRAIN, VAL}:  # The pool that validation is drawn from.
        return TRAIN
    return found.pop() if len(found) == 1 else None


def is_split_name(text: str) -> bool:
    """Whether a name says little but its split: ``test_images`` does, and ``test tube`` more."""
    rest = {word for word in words(text) if split_named(word) is None}
    return split_named(text) is not None and rest <= _PLAIN_WORDS


def speaks_of_splits(text: str) -> bool:
    """Whether a name such as ``fold``, ``splits`` or ``train_or_test`` could divide rows."""
    splits = set(map(split_named, words(text)))
    return {TRAIN, TEST} <= splits or any(map(_LIKE_A_SPLIT.fullmatch, words(text)))


def named_splits(names: Collection[str]) -> dict[str, int] | None:
    """The split of each name, if each has one, and they are training and at least one other.

    A name such as ``eval`` is the test split, or else validation, whichever no other name claims.
    """
    if len(names) > _MOST_NAMES:
        return None
    found = {name: split for name in names if (split := split_named(name)) is not None}
    splits = set(found.values())
    if len(found) < len(names) or TRAIN not in splits or not 1 < len(splits) <= len(SPLITS):
        return None
    free = VAL if TEST in splits else TEST
    return {name: free if split == HELD_OUT else split for name, split in found.items()}


def flagged_splits(header: str, values: Collection[str]) -> dict[str, int] | None:
    """The split of each value of a yes-or-no column such as ``is_train`` or ``is_valid``."""
    split = split_named(header)
    if split is None or {_FLAGS.get(value.lower()) for value in values} != {True, False}:
        return None
    yes, no = (TRAIN, TEST) if split == TRAIN else (min(split, TEST), TRAIN)
    return {value: yes if _FLAGS[value.lower()] else no for value in values}
