"""A diagnosis as users get it: printed, stored, or written as a page."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import TypeAdapter

from egs.io import InputError, files
from egs_diagnosis import _page, _wording
from egs_diagnosis._arrays import Mask
from egs_diagnosis._findings import ClassSummary, Findings, Slice
from egs_diagnosis.rule import SliceRule, Witness

_KIND, _VERSION = "diagnosis", 1


@dataclass(frozen=True, eq=False)
class Diagnosis(Findings):
    """``slices`` holds every slice tried: the confirmed ones first, and each lot worst first.

    ``confirming`` marks the rows that were kept from the search. ``notes`` are warnings.
    ``source`` and ``splits`` say which model and rows these are. In ``labels``, -1 is an
    unlabelled row. ``texts``, ``pictures``, ``portraits`` and ``removals`` are for the page.
    """

    def __str__(self) -> str:
        return _wording.summary(self)

    def as_dict(self) -> dict[str, Any]:
        """The findings as plain JSON values, without the rules or anything stored for each row."""
        return {
            "conclusion": _wording.conclusion(self),
            "source": self.source,
            "splits": list(self.splits),
            "rows": self.labelled,
            "subjects": self.subjects,
            "accuracy": self.accuracy,
            "could_miss": self.could_miss,
            "alpha": self.alpha,
            "min_gap": self.min_gap,
            "seed": self.seed,
            "notes": list(self.notes),
            "classes": list(self.classes),
            "by_class": [asdict(each) for each in self.by_class],
            "slices": [_figures(each, number) for number, each in enumerate(self.slices, 1)],
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write all that is not only for the page to a JSON file."""
        content = self.as_dict()
        for stored, each in zip(content["slices"], self.slices, strict=True):
            stored["members"] = np.flatnonzero(each.members).tolist()
            stored["rule"] = {"weight": each.rule.weight.tolist(), "bias": each.rule.bias}
        content["labels"], content["predictions"] = self.labels.tolist(), self.predictions.tolist()
        content["confirming"] = np.flatnonzero(self.confirming).tolist()
        if self.slices and (witness := self.slices[0].rule.witness):
            content["witness"] = [each.tolist() for each in witness]
        files.write_json(Path(path), content, _KIND, _VERSION)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read what :meth:`save` wrote, or the folder that ``egs diagnose`` wrote."""
        file = Path(path, "diagnosis.json") if Path(path).is_dir() else Path(path)
        content = files.read_json(file, _KIND, _VERSION)
        try:
            rows, classes = len(content["labels"]), _parse(tuple[str, ...], content["classes"])
            witness = Witness(*map(np.array, content["witness"])) if "witness" in content else None
            # Release 0.2.0 names the splits only in the words "…, on the val and test rows".
            named = re.findall(r"train|val|test|all", content["source"].rpartition(", on ")[2])
            return cls(
                slices=tuple(_read_slice(e, classes, rows, witness) for e in content["slices"]),
                splits=_parse(tuple[str, ...], content.get("splits", named)),
                classes=classes,
                by_class=_parse(tuple[ClassSummary, ...], content["by_class"]),
                notes=_parse(tuple[str, ...], content["notes"]),
                **{name: content[name] for name in ("subjects", "alpha", "min_gap", "seed")},
                source=_parse(str, content["source"]),
                labels=np.array(content["labels"], dtype=np.int64),
                predictions=np.array(content["predictions"], dtype=np.int64),
                confirming=_mask(content["confirming"], rows),
            )
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(f"{file} is damaged. Run the diagnosis again.") from error

    def write_page(
        self,
        path: str | os.PathLike[str],
        *,
        images: Callable[[int], Any] | None = None,
        heat: Callable[[int, int], Any] | None = None,
        names: Sequence[str] | None = None,
    ) -> None:
        """Write one HTML file that needs no network.

        ``images(row)`` gives a PIL image, or an array or tensor with channels first or last.
        ``heat(row, label)`` gives a 2-D map over that image of the evidence for a class, or
        ``None``. Both are called only for the few rows shown.
        After ``diagnose(model, loader)`` on images, neither is needed.
        """
        if images is None and self.pictures:
            images = lambda row: self.pictures[row].image if row in self.pictures else None  # noqa: E731
            heat = heat or (lambda row, _: self.pictures[row].heat)
        files.write_text(Path(path), _page.render(self, images, heat, names))


# The fields of a slice that are stored as they are.
_PLAIN: dict[str, Any] = {
    name: kind for name, kind in Slice.__annotations__.items() if name not in ("members", "rule")
}


def _figures(found: Slice, number: int) -> dict[str, Any]:
    plain = {
        name: TypeAdapter(kind).dump_python(getattr(found, name), mode="json")
        for name, kind in _PLAIN.items()
    }
    return {"number": number, "class": found.rule.name, "confirmed": found.confirmed, **plain}


def _read_slice(
    stored: dict[str, Any], classes: tuple[str, ...], rows: int, witness: Witness | None
) -> Slice:
    plain = {name: _parse(kind, stored[name]) for name, kind in _PLAIN.items()}
    weight = np.array(_parse(list[float], stored["rule"]["weight"]))
    if not (0 <= plain["label"] < len(classes) and np.isfinite(weight).all()):
        raise ValueError("The rule is not usable.")
    rule = SliceRule(plain["label"], classes, weight, float(stored["rule"]["bias"]), witness)
    return Slice(**plain, members=_mask(stored["members"], rows), rule=rule)


def _parse(kind: Any, value: Any) -> Any:
    return TypeAdapter(kind).validate_python(value)


def _mask(marked: list[int], rows: int) -> Mask:
    mask = np.zeros(rows, dtype=bool)
    mask[marked] = True
    return mask
