"""A lab study: where ``repair`` works and where it fails, beside EGS."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from pydantic import Field

from egs.metrics import group_metrics
from egs_diagnosis.mending import Outputs, mend
from egs_synthetic import Gaussian
from egs_synthetic.gaussian import Shortcut
from egs_synthetic.studies import (
    Answer,
    Arm,
    Progress,
    Reading,
    Study,
    StudySettings,
    Table,
    Trial,
    measure,
    worst_only,
)

__all__ = ["STUDY", "RepairSettings"]

_QUESTION = "Where does repair work, and where does it fail, beside EGS?"
_REPAIRS = ("repair", "repair with answers")
_METHODS = ("ERM", "EGS", *_REPAIRS)
_METRIC = "worst_group_accuracy"


class RepairSettings(StudySettings):
    """Every case is one change to ``task``."""

    task: Gaussian = Gaussian()
    """The task that every case starts from."""
    questions: int = Field(100, ge=1)
    """How many rows' attributes the repair with answers may ask for."""

    @property
    def cases(self) -> dict[str, Gaussian]:
        return {
            "narrow shortcut": self.task,
            "entangled shortcut": self.task.but(entanglement=1.0),
            "four classes": self.task.but(classes=4),
            "loose shortcut": self.task.but(correlation=0.7),
            "no shortcut": self.task.but(correlation=1 / self.task.classes),
            "no shortcut, noisy labels": self.task.but(
                correlation=1 / self.task.classes, label_noise=0.1
            ),
            "faint shortcut": self.task.but(shortcut_strength=0.75),
            "two shortcuts": self.task.but(extra_shortcuts=(Shortcut(),)),
            "no conflicting rows": self.task.but(correlation=1.0),
        }


def _answer(settings: RepairSettings, progress: Progress) -> Answer:
    cases = settings.cases
    arms = [
        Arm({"case": case, "method": method}, task, settings.training, egs)
        for case, task in cases.items()
        for method, egs in (("ERM", None), ("EGS", settings.egs))
    ]
    table, findings = measure(settings, arms, progress, partial(_readings, settings)), []
    for case in cases:
        alone, asked = (table.gain(case=case, method=name) for name in _REPAIRS)
        findings.append(
            f"{case.capitalize()}: from ERM's {table.mean(case=case, method='ERM'):.1%}, repair "
            f"moves worst-group accuracy by {alone.points}, with answers by {asked.points}, and "
            f"EGS by {table.gain(case=case).points}."
        )
    return Answer(table.rows(), findings, _figure(settings, table))


def _readings(settings: RepairSettings, trial: Trial) -> Iterator[Reading]:
    """ERM's model is also repaired, and judged on further rows that are like its training rows."""
    yield from worst_only(trial)
    if trial.run.egs is not None:
        return
    model, task, seed, test = trial.outcome.model, trial.task, trial.run.seed, trial.split()
    train = task.sample(settings.train_size, seed=seed)
    held_out = task.sample(settings.train_size, seed=seed + settings.seeds)
    fitted, judged = (
        Outputs(model.features(rows.features), rows.labels, model.predict(rows.features))
        for rows in (train, held_out)
    )

    def ask(rows: list[int]) -> list[dict[int, int]]:
        return [dict(enumerate(values)) for values in train.attributes[rows]]

    classes = [str(label) for label in range(task.classes)]
    for name, questions in zip(_REPAIRS, (0, settings.questions), strict=True):
        outcome = mend(fitted, judged, classes, seed=seed % 2**32, ask=ask, questions=questions)
        mended = replace(model, weight=outcome.head.weight, bias=outcome.head.bias)
        predictions = (model if outcome.keeps_original else mended).predict(test.features)
        metrics = group_metrics(predictions, test.labels, test.groups)
        yield {"method": name, "metric": _METRIC}, metrics.worst_group_accuracy


def _figure(settings: RepairSettings, table: Table) -> Figure:
    figure = Figure(figsize=(8, 6), layout="constrained")
    axes, cases = figure.subplots(), settings.cases
    places = np.arange(len(cases))
    for shift, method in zip((-0.3, -0.1, 0.1, 0.3), _METHODS, strict=True):
        values = 100 * np.array([table.get(case=case, method=method) for case in cases])
        axes.barh(places + shift, values.mean(1), 0.19, label=method)
        axes.plot(values, places + shift, ".", color="black", alpha=0.4, markersize=3)
    best = [100 * (task.bayes_accuracy() or np.nan) for task in cases.values()]
    axes.vlines(best, places - 0.4, places + 0.4, "black", ":", label="the best possible")
    axes.set_yticks(places, list(cases))
    axes.invert_yaxis()
    axes.set(xlim=(0, 100), xlabel="worst-group accuracy (%); a dot is one seed", title=_QUESTION)
    figure.legend(loc="outside lower center", ncols=5, frameon=False)
    return figure


STUDY = Study("repair", _QUESTION, RepairSettings, _answer)
