"""The one form in which every data set reaches the trainer."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, field_validator

from egs.io import InputError
from egs.io.arrays import Codes
from egs.io.usage import Usage
from egs_tables.columns import Attribute
from egs_tables.plain import Input

if TYPE_CHECKING:
    from PIL.Image import Image

Mask: TypeAlias = NDArray[np.bool_]
SplitName: TypeAlias = Literal["train", "val", "test"]

SPLITS: tuple[SplitName, ...] = ("train", "val", "test")
# An attribute's value of this name is in no group that is scored, as when groups overlap.
UNSCORED = "(no group)"


class DataOptions(BaseModel):
    """The base of each data set's options: the ``[data]`` table of a recipe, less its ``name``."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    severity: float | None = Field(None, gt=0, lt=100)
    """The percentage of each class's training examples that conflict with the bias."""
    severity_seed: int = 0
    """Decides which examples stay at that severity, whatever the run's seed."""

    @field_validator("severity", mode="before")
    @classmethod
    def _as_people_write_it(cls, value: Any) -> Any:
        if isinstance(value, bool):
            raise ValueError("give the percentage of conflicting training examples, such as 0.5.")
        return value.removesuffix("%").removesuffix("pct") if isinstance(value, str) else value


class Examples(ABC):
    """Inputs that are no array, such as images or texts."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def name(self, index: int) -> str:
        """What to call this example in a message or a table of predictions."""

    @abstractmethod
    def fingerprint(self) -> str:
        """A digest of the examples' contents and order, wherever they are stored."""

    @abstractmethod
    def keys(self) -> Sequence[str | bytes]:
        """For each example, what it has in common with its copies alone."""

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> "Examples":
        """The parts' examples, one after the other."""
        raise InputError(f"{cls.__name__} cannot be divided among the splits anew.")

    @abstractmethod
    def take(self, indices: Iterable[int]) -> "Examples":
        """The examples at these rows."""


class Images(Examples):
    """Encoded images, in files or in a table, that are decoded on demand."""

    @abstractmethod
    def open(self, index: int) -> "Image":
        """The upright 8-bit RGB image, or an ``InputError`` that names it. Thread-safe."""


@dataclass(frozen=True)
class Split:
    """Examples with their labels and, where known, their spurious attributes.

    ``inputs`` is encoded images, texts, ``uint8`` images ``(N, 3, H, W)`` or ``float32`` features
    ``(N, D)``. ``attributes`` is ``(N, A)``, one column for each of the data set's attributes.
    One split may lack the attributes that the others have. ``subjects`` holds their ids, if known.
    ``rows`` holds each example's position in the table that was divided, if there was one.
    If some rows lack an attribute, the split has none, and ``partly_known`` holds them with -1.
    """

    inputs: Examples | NDArray[Any]
    labels: Codes
    attributes: Codes | None = None
    subjects: NDArray[np.str_] | None = None
    rows: Codes | None = None
    partly_known: Codes | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def attributes_or_unknown(self, count: int) -> Codes:
        codes = self.partly_known if self.attributes is None else self.attributes
        return np.full((len(self), count), -1) if codes is None else codes

    def take(self, places: Codes) -> "Split":
        whole = self.inputs
        inputs = whole.take(places.tolist()) if isinstance(whole, Examples) else whole[places]
        codes = self.partly_known if self.attributes is None else self.attributes
        codes = None if codes is None else codes[places]
        subjects = None if self.subjects is None else self.subjects[places]
        rows = None if self.rows is None else self.rows[places]
        if codes is not None and (codes < 0).any():
            return Split(inputs, self.labels[places], None, subjects, rows, codes)
        return Split(inputs, self.labels[places], codes, subjects, rows)


@dataclass(frozen=True)
class Dataset:
    """A data set with all three splits. ``notes`` are warnings to show the user.

    ``source`` says which files were read, and ``missing_advice`` what to do about missing images.
    ``severity`` is the percentage of conflicting training examples, if one was chosen.
    ``usage`` says which files, columns and arrays were used for what, and which were not.
    ``made_splits`` were drawn at random from the training rows or, unless the data
    ``states_splits``, from all of them. ``columns`` holds a table's unused cells, and
    ``row_names`` the names in a features file: ``Split.rows`` indexes both. ``label_numbers``
    are a file's own numbers for the classes that it names. ``encoding`` made a plain table's
    features of its ``columns``. If there are ``training_attributes``, methods see only those.
    """

    name: str
    classes: tuple[str, ...]
    splits: Mapping[SplitName, Split]
    attributes: tuple[Attribute, ...] = ()
    notes: tuple[str, ...] = ()
    source: str = "generated"
    missing_advice: str = "Restore them, or download the data set again."
    severity: float | None = None
    usage: Usage = field(default_factory=Usage)
    made_splits: tuple[SplitName, ...] = ()
    states_splits: bool = True
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict, repr=False)
    row_names: Sequence[str] = field(default=(), repr=False)
    label_numbers: tuple[int, ...] = ()
    encoding: tuple[Input, ...] = ()
    training_attributes: tuple[int, ...] = ()

    def classes_for(self, outputs: Sequence[str]) -> tuple[str, ...]:
        """The classes' names, or the file's numbers if a model's ``outputs`` have no names."""
        are_numbers = all(name.removeprefix("LABEL_").isdecimal() for name in outputs)
        is_foreign = are_numbers and not set(self.classes) <= set(outputs)
        return (
            tuple(map(str, self.label_numbers))
            if is_foreign and self.label_numbers
            else self.classes
        )
