"""Worst-group test accuracy of ``repair``, by its answers, between a floor and a ceiling.

    python benchmarks/repair_tasks.py FOLDER [TASK ...] [--out FILE] [--only CONDITION ...]

FOLDER is what ``repair_data.py`` wrote. By default the tasks that are set aside are run. A TASK may
also be one of ``shortcut_tasks.py``, all of which served for design. Runs in ``--out`` are kept.

The floor is the model that was trained, or for frozen features a tuned class-balanced head. The
ceiling knows every training row's group, and either weighs the groups equally or adjusts the logits
for them. That choice and its penalty are made on one half of the test rows for the other half.

Answers are the true attributes: of 20, 50 or 100 rows that repair chooses, of 100 "random" ones, or
of "all". Of 100 "careless" answers a tenth are wrong and a fifth are "cannot tell", and
"irrelevant" ones are tosses of a coin.

A trained model is repaired twice: on its training rows with the validation rows held out, and
("-fresh") on the validation rows alone.
"""

import argparse
import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import repair_data
import shortcut_tasks
from scipy.stats.contingency import crosstab

from egs.io import files
from egs_diagnosis import mending
from egs_diagnosis._repair.logistic import logits_of
from egs_diagnosis._repair.rows import Rows

FEWEST_TESTED = 30  # rows of a group that counts
CONDITIONS = ("0", "20", "50", "100", "random", "all", "careless", "irrelevant")


class Split(NamedTuple):
    features: np.ndarray
    labels: np.ndarray
    attributes: np.ndarray
    predictions: np.ndarray

    @property
    def groups(self) -> np.ndarray:
        return np.unique(np.c_[self.labels, self.attributes], axis=0, return_inverse=True)[1]

    @property
    def outputs(self) -> mending.Outputs:
        return mending.Outputs(self.features, self.labels, self.predictions)

    def worst(self, predictions: np.ndarray, rows: Any = slice(None)) -> float:
        groups, correct = self.groups, predictions == self.labels
        tested = np.flatnonzero(np.bincount(groups) >= FEWEST_TESTED)
        lowest = min(correct[rows][groups[rows] == each].mean() for each in tested)
        return round(100 * float(lowest), 1)


def load(folder: Path, name: str) -> Iterator[tuple[str, str, Split, Split | None, Split]]:
    """A run's name and kind, and its rows to fit, to hold out and to test."""
    if name in shortcut_tasks.TASKS:
        frozen = shortcut_tasks.TASKS[name]
        train, test = (Split(x, y, a[:, None], 0 * y - 1) for x, y, a in frozen.load())
        yield name, "natural" if frozen.shortcut else "none", train, None, test
        return
    stored, task = dict(np.load(folder / f"{name}.npz")), repair_data.TASKS[name]
    predictions = stored["probabilities"].argmax(1) if task.tuned else 0 * stored["labels"] - 1
    columns = stored["features"], stored["labels"], stored["attributes"], predictions
    train, val, test = (
        Split(*(column[stored["split"] == split] for column in columns))
        for split in ("train", "val", "test")
    )
    yield name, task.kind, train, val if task.tuned else None, test
    if task.tuned:
        yield f"{name}-fresh", task.kind, val, None, test


def ceiling(rows: Rows, train: Split, test: Split) -> float:
    balanced = replace(rows.plain, emphasis=1 / np.bincount(train.groups)[train.groups])
    values = np.unique(train.attributes, axis=0, return_inverse=True)[1]
    counts = crosstab(values, train.labels).count + 0.5
    adjusted = replace(rows.plain, offsets=np.log(counts / counts.sum(0))[values].astype("f"))
    points, tried = rows.components.project(test.features), []
    for problem in (balanced, adjusted):
        head = None
        for exponent in np.arange(0, -6, -0.5):
            head = problem.fit(10.0**exponent, head, tolerance=1e-3)
            tried.append(logits_of(head, points).argmax(1))
    is_even = np.arange(len(points)) % 2 == 0
    even, odd = (max(tried, key=lambda p: test.worst(p, half)) for half in (is_even, ~is_even))
    return test.worst(np.where(is_even, odd, even))


def answerer(values: np.ndarray) -> Callable[[Any], list[dict[str, int]]]:
    return lambda rows: [{f"a{k}": value for k, value in enumerate(values[row])} for row in rows]


def conditions(train: Split, asked: dict[int, Any]) -> dict[str, Callable[[], dict[str, Any]]]:
    """The first of the answers that were ``asked`` are what fewer questions would have given."""
    # The seed 0 planted the marks, and would skip exactly the rows that conflict.
    random, true = np.random.default_rng(1), train.attributes
    chance, kinds = random.random(true.shape), true.max(0).clip(1) + 1
    wrong = (true + (chance < 0.1) * random.integers(1, kinds, true.shape)) % kinds
    drawn = random.permutation(len(true))[:100].tolist()
    return {
        "100": lambda: {"ask": answerer(true)},
        "0": dict,
        "20": lambda: {"attributes": dict(list(asked.items())[:20])},
        "50": lambda: {"attributes": dict(list(asked.items())[:50])},
        "random": lambda: {"attributes": dict(zip(drawn, answerer(true)(drawn), strict=True))},
        "all": lambda: {"attributes": {f"a{k}": column for k, column in enumerate(true.T)}},
        "careless": lambda: {"ask": answerer(np.where(chance > 0.8, -1, wrong))},
        "irrelevant": lambda: {"attributes": {row: chance[row, 0] < 0.5 for row in asked}},
    }


def measure(train: Split, val: Split | None, test: Split, only: list[str]) -> dict[str, Any]:
    classes = [str(label) for label in range(train.labels.max() + 1)]
    rows = Rows(train.features, train.labels, classes, None, 0, by_position=True)
    weight, bias = rows.fit(rows.plain)
    floor = test.predictions
    if (floor < 0).any():
        floor = (test.features @ weight.T + bias).argmax(1)
    worst = {"floor": test.worst(floor), "ceiling": ceiling(rows, train, test)}
    mended: list[str] = []
    asked: dict[int, Any] = {}
    for name, options in conditions(train, asked).items():
        if name not in only:
            continue
        # The components and the plain head are the same in every condition.
        with mock.patch.object(mending, "Rows", return_value=rows):
            found = mending.mend(train.outputs, val and val.outputs, classes, **options())
        if name == "100":
            asked.update(found.head.answers)
        new = (test.features @ found.head.weight.T + found.head.bias).argmax(1)
        worst[name] = test.worst(floor if found.keeps_original else new)
        mended += [name] * (found.verdict == "mended")
    return {"worst_group": worst, "mended": mended}


def summarise(runs: dict[str, Any]) -> dict[str, Any]:
    """The share of the gap closed, summed over tasks with a shortcut, and the worst change."""
    scores = {name: run["worst_group"] for name, run in runs.items()}
    with_shortcut = [scores[name] for name, run in runs.items() if run["kind"] != "none"]
    gap, summary = sum(each["ceiling"] - each["floor"] for each in with_shortcut), {}
    for condition in (name for name in CONDITIONS if all(name in s for s in scores.values())):
        changes = {name: each[condition] - each["floor"] for name, each in scores.items()}
        gain = sum(each[condition] - each["floor"] for each in with_shortcut)
        summary[condition] = {
            "gap_closed": round(gain / gap, 3) if gap else None,
            "worst_change": round(min(changes.values()), 1),
            "on": min(changes, key=changes.__getitem__),
        }
    return summary


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tasks", nargs="*", default=list(repair_data.SET_ASIDE))
    parser.add_argument("--only", nargs="+", choices=CONDITIONS, default=CONDITIONS)
    parser.add_argument("--out", type=Path, default=Path("egs-out/repair_tasks.json"))
    options = parser.parse_args()
    runs = json.loads(options.out.read_text())["runs"] if options.out.exists() else {}
    for task in options.tasks:
        for name, kind, train, val, test in load(options.folder, task):
            if name not in runs:
                runs[name] = {"kind": kind, **measure(train, val, test, options.only)}
                scores = runs[name]["worst_group"].items()
                print(f"{name:31}", *(f"{key}: {value:4.1f} " for key, value in scores), flush=True)
                content = {"summary": summarise(runs), "runs": runs}
                files.write_json(options.out, content, "repair-benchmark")
    for condition, figures in summarise(runs).items():
        print(condition, figures)


if __name__ == "__main__":
    main()
