"""``repair``: a new head, which replaces the model's own only if held-out rows favour it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, overload

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import nn

from egs.io import InputError
from egs.io.arrays import as_rows, check_column, check_features
from egs_diagnosis._arrays import Codes, Reals, check_labels, check_subjects, class_positions
from egs_diagnosis._repair.answers import Ask, check_answers
from egs_diagnosis._repair.fit import Fit, listed
from egs_diagnosis._repair.head import Head
from egs_diagnosis._repair.learning import Learning
from egs_diagnosis._repair.plan import Knowledge
from egs_diagnosis._repair.rows import Rows
from egs_diagnosis._repair.verdict import Comparison, Estimate, Group, Grouping, Referee, Verdict
from egs_diagnosis.adapter.calls import evaluating
from egs_diagnosis.adapter.embedding import read
from egs_diagnosis.adapter.heads import LastLayer
from egs_diagnosis.labels import labelled, require_order

__all__ = [
    "Comparison",
    "Estimate",
    "Group",
    "Learning",
    "Outcome",
    "Outputs",
    "Repair",
    "mend",
    "repair",
    "require_same_model",
]

_FEWEST_HELD_OUT = 20
_ROWS_FOR_BIAS = 20_000


@dataclass(frozen=True)
class Outputs:
    """A model on some rows. ``labels`` and ``predictions`` are positions among its outputs.

    Either is -1 where it is unknown. ``attributes`` are the true groups within the classes,
    or "" if unknown.
    """

    features: NDArray[Any]
    labels: Codes
    predictions: Codes
    subjects: Any | None = None
    attributes: NDArray[np.str_] | None = None


@dataclass(frozen=True, eq=False)
class Outcome:
    """``head`` is the one that won, or else the best that was fitted, which was not used.

    ``lacking`` names the groups of which the judged rows held too few to speak for.
    """

    verdict: Verdict
    reason: str
    lacking: tuple[str, ...]
    head: Head = field(repr=False)
    layer: LastLayer | None = field(repr=False)
    keeps_original: bool
    comparison: Comparison | None = field(default=None, repr=False)

    def __str__(self) -> str:
        account = str(self.head)
        if self.keeps_original:
            account = "\n".join(
                [f"The head that was not used: {self.head.finding}", *self.head.notes]
            )
        return f"{self.verdict.capitalize()}. {self.reason}\n\n{account}"


@dataclass(frozen=True, eq=False)
class Repair:
    """``model`` is a copy of the original, with a new head only if ``verdict`` is "mended".

    ``reason`` gives the evidence, and ``lacking`` the groups that it cannot speak for. ``head`` is
    the account of the head that was fitted, whether or not it was used, and ``comparison`` has each
    group's accuracy before and after it.
    """

    model: nn.Module = field(repr=False)
    verdict: Verdict
    reason: str
    lacking: tuple[str, ...]
    head: Head = field(repr=False)
    comparison: Comparison | None = field(repr=False)

    def __str__(self) -> str:
        is_kept = self.verdict == "unchanged"
        return str(Outcome(self.verdict, self.reason, self.lacking, self.head, None, is_kept))


@overload
def repair(features: nn.Module, labels: Iterable[Any], **options: Any) -> Repair: ...
@overload
def repair(features: ArrayLike, labels: Any, **options: Any) -> Head: ...
def repair(  # type: ignore[misc]
    features: Any,
    labels: Any,
    *,
    held_out: Iterable[Any] | None = None,
    head: nn.Module | str | None = None,
    classes: Sequence[Any] | None = None,
    subjects: Any | None = None,
    confirm: Iterable[Any] = (),
    reject: Iterable[Any] = (),
    attributes: Any | None = None,
    ask: Ask | None = None,
    questions: int = 100,
    seed: int = 0,
) -> Head | Repair:
    """Refit a model's last layer so that it leans less on a shortcut.

    ``repair(model, train_loader, held_out=loader)`` returns a :class:`Repair`, whose ``model`` is
    a copy. It has a new head only if the held-out rows show that to be better.
    ``repair(features, labels)`` returns a :class:`Head`, and there the head to beat is a plain
    class-balanced one. Unless you answer questions, give attributes or confirm a slice, a
    correction may cost at most about 3 points of accuracy.

    Args:
        features: Any ``nn.Module``, or ``(N, D)``, the input of its last layer.
        labels: A loader of the training rows, or ``(N,)``. Whole numbers from 0 are the head's
            outputs, and -1 and -100 mean unlabelled. Other labels are sorted.
        held_out: A loader of rows that the model did not train on, and that are not your test set.
            Without it, the new head is cross-validated on the training rows, which the original
            has seen, and so seldom wins.
        head: As for :func:`embed`, if the model has several.
        classes: The names of the outputs, in order.
        subjects: ``(N,)``. Rows of one subject stay together in cross-validation, and by default
            the copies of a row do.
        confirm: Slices from ``diagnose``, or masks over these rows, that a shortcut fails.
        reject: Slices that are merely hard or mislabelled, and are to be left alone.
        attributes: Answers that you already have: a dict from row to answer, a column ``(N,)``
            with -1 or None where the value is unknown, or a dict from name to column.
        ask: Gets a list of training rows' numbers in each round, and returns an answer for each:
            the shortcut's value, such as "water", None for "cannot tell", or for several
            attributes a dict by name. Returning fewer answers ends the questions. With a loader,
            the numbers are indices of its data set.
        questions: The most rows to ask about, beyond those in ``attributes``.
        seed: Fixes the components, the sample and the folds.
    """
    confirm, reject = ([*e] if isinstance(e, Iterable) else [e] for e in (confirm, reject))
    if not isinstance(features, nn.Module):
        if held_out is not None or head is not None:
            raise InputError("held_out and head need the model: repair(model, loader, held_out=…).")
        training = Rows(features, labels, classes, subjects, seed)
        answers = check_answers(attributes, len(training.kept))
        return Fit(training, Knowledge(confirm, reject, answers, ask, questions)).best()

    reading = read(features, labels, head, needs_head=True)
    last, rows = reading.require_head(), reading.embedded
    require_same_model([*confirm, *reject], rows.features.shape[1], last.probabilities)
    subjects = reading.aligned("subjects", subjects, labels)
    if ask is not None or attributes is not None:
        reading.aligned("the answers", {}, labels)  # Raises if the rows have no fixed numbers.
    numbers = None if reading.indices is None else np.asarray(reading.indices)
    answers = check_answers(attributes, len(rows.labels if numbers is None else labels.dataset))
    knowledge = Knowledge(confirm, reject, answers, ask, questions, numbers)
    count, predictions = rows.probabilities.shape[1], rows.probabilities.argmax(1)
    known = labelled(column := check_column("labels", rows.labels), classes, count)
    positions = np.full(len(column), -1)
    said = predictions[known]
    positions[known], names = check_labels(column[known], len(said), classes, count, said)
    require_order(positions, predictions, names, "classes=")

    judged = None
    if held_out is not None:
        other = read(features, held_out, last.layer, reading.place, needs_head=True).embedded
        has_label = labelled(given := check_column("labels", other.labels), names)
        codes, said = np.full(len(given), -1), other.probabilities.argmax(1)
        codes[has_label] = class_positions(given[has_label], names, said[has_label])
        judged = Outputs(other.features, codes, said)
    fitted = Outputs(rows.features, positions, predictions, subjects)
    outcome = _mend(fitted, judged, names, last, knowledge, seed)
    model = reading.with_head(outcome.layer) if outcome.layer else reading.copy()
    reason = " ".join([outcome.reason, *rows.notes])
    return Repair(model, outcome.verdict, reason, outcome.lacking, outcome.head, outcome.comparison)


def require_same_model(
    slices: Iterable[Any], width: int, probabilities: Callable[[Reals], Reals]
) -> None:
    """``probabilities`` is this model's head. A slice's rule means nothing on other features."""
    for item in slices:
        witness = getattr(getattr(item, "rule", item), "witness", None)
        if witness and not (witness.features.shape[1] == width and witness.agrees(probabilities)):
            raise InputError(
                "The diagnosis is of another model: for the features that it stored, this model's "
                "head gives other answers. Diagnose this model, and choose among its slices."
            )


def mend(
    fitted: Outputs,
    held_out: Outputs | None,
    classes: Sequence[str],
    last: LastLayer | None = None,
    confirm: Sequence[Any] = (),
    reject: Sequence[Any] = (),
    attributes: Any | None = None,
    seed: int = 0,
    *,
    ask: Ask | None = None,
    questions: int = 100,
) -> Outcome:
    """The correction that beats the model by most, as a layer like ``last`` if that is given.

    Without held-out rows, each fitted row is predicted by a head that did not see it.
    """
    answers = check_answers(attributes, len(fitted.labels))
    knowledge = Knowledge(confirm, reject, answers, ask, questions)
    return _mend(fitted, held_out, classes, last, knowledge, seed)


def _mend(
    fitted: Outputs,
    held_out: Outputs | None,
    classes: Sequence[str],
    last: LastLayer | None,
    knowledge: Knowledge,
    seed: int,
) -> Outcome:
    training = Rows(
        fitted.features, fitted.labels, classes, fitted.subjects, seed, by_position=True
    )
    is_apart = held_out is not None and _is_apart(held_out, fitted)
    judged = held_out if held_out is not None and is_apart else fitted
    is_memorised = is_apart and _is_memorised(fitted, judged)
    fit = Fit(training, knowledge, is_memorised=is_memorised)
    if (judged.predictions < 0).any():
        head = fit.best()
        reason = (
            "The model's own outputs are not known, so the head to beat was a plain class-balanced "
            f"one. In cross-validation, {'a' if head.verdict == 'mended' else 'no'} correction did."
        )
        return Outcome(
            head.verdict, reason, fit.referee.lacking, head, None, False, head.comparison
        )
    if training.absent:
        reason = (
            f"The training rows lack {len(training.absent):,} of the model's classes, which a new "
            f"head would never predict: {listed(training.absent)}. Give rows of every class."
        )
        return Outcome("unchanged", reason, tuple(training.absent), fit.best(), None, True)
    rows = np.flatnonzero(judged.labels >= 0)
    rows = rows if is_apart else rows[training.judged]
    features, labels = check_features(judged.features[rows]), judged.labels[rows]
    groupings = fit.groupings(features, labels) if is_apart else fit.own_groupings
    if judged.attributes is not None and (given := judged.attributes[rows] != "").any():
        kinds, values = np.unique(judged.attributes[rows][given], return_inverse=True)
        chances = np.zeros((len(rows), len(kinds)), np.float16)
        chances[given, values] = 1
        true = Grouping.within("the worst group", labels, classes, chances, kinds.tolist())
        groupings = [true, *groupings]
    if is_apart:
        subjects = check_subjects(judged.subjects, as_rows("features", judged.features))[rows]
    else:
        subjects = training.owners[training.judged]
    # A rough attribute can misjudge a sound model. One that has memorised always gives a rough one.
    is_taught = fit.plan.is_taught and (is_memorised or not fit.plan.needs_answers)
    referee = Referee(judged.predictions[rows] == labels, subjects, groupings, is_taught)

    where = f"On {len(rows):,} held-out rows"
    if not is_apart:
        where = f"For want of held-out rows, in cross-validation on the {len(rows):,} fitted ones"
    caveat = ""
    if referee.lacking:
        caveat = f" These rows cannot speak for groups that they lack: {listed(referee.lacking)}."
    if all(each.is_coarse for each in groupings):
        caveat += " No group within a class is known, so these rows cannot speak for one."

    at_any_cost, entries = fit.plan.at_any_cost, []
    for trial in fit.trials:
        weight, bias = fit.weights(trial)
        layer = last and _as_layer(weight, bias, last, fitted.features)
        plain = (features @ weight.T + bias).argmax(1)
        real = layer.probabilities(features).argmax(1) if layer else plain
        # Out of fold, a row still takes the layer's answer if rounding or a lost bias changed it.
        correct = np.where(is_apart | (real != plain), real == labels, is_apart or trial.correct)
        chance = 0.0 if at_any_cost else 1 / len(classes)
        judgement = referee.judge(correct, at_any_cost=at_any_cost, chance=chance, is_foreign=True)
        entries.append((judgement, trial, layer, correct))
    best = max(entries, key=lambda entry: entry[1].merit(entry[0]))
    judgement, trial, layer, correct = best if best[0].is_better else entries[0]
    head = fit.head(trial)
    comparison = referee.compare(correct, rows, "original", held_out=is_apart)
    if judgement.is_better and fit.plan.unused:
        told = (
            f"{where}, the new head would take {judgement.reason}. But it may lean harder on what "
            f"was not learnt: {listed(fit.plan.unused)}. Answer more, or leave that out."
        )
        return Outcome("unchanged", told, referee.lacking, head, None, True, comparison)
    if judgement.is_better:
        told = f"{where}, the new head takes {judgement.reason}.{caveat}"
        return Outcome("mended", told, referee.lacking, head, layer, False, comparison)
    if is_memorised:
        caveat += (
            " The model seems to have memorised its training rows, which hides its shortcut there. "
            "A head that is fitted on rows it has not trained on can mend more."
        )
    others = " No other strength of the correction passed." * (len(entries) > 1)
    told = f"{where}, the new head would take {judgement.reason}.{others}{caveat}"
    return Outcome("unchanged", told, referee.lacking, head, None, True, comparison)


def _is_apart(held_out: Outputs, fitted: Outputs) -> bool:
    """Whether there are enough labelled rows, and they are not mostly the fitted rows again."""
    rows = held_out.features[held_out.labels >= 0]
    with np.errstate(over="ignore"):  # Rounding hides the noise of another batch size.
        seen = {hash(row.astype(np.float16).tobytes()) for row in fitted.features}
        copies = sum(hash(row.astype(np.float16).tobytes()) in seen for row in rows)
    are_discrete = len(seen) < len(fitted.features) / 2
    is_enough = len(rows) >= _FEWEST_HELD_OUT and bool((held_out.predictions >= 0).all())
    return is_enough and (are_discrete or copies <= len(rows) / 2)


def _is_memorised(fitted: Outputs, held_out: Outputs) -> bool:
    seen, new = ((o.predictions != o.labels)[o.labels >= 0].mean() for o in (fitted, held_out))
    return bool(seen < new / 2)


def _as_layer(weights: Reals, biases: Reals, last: LastLayer, features: NDArray[Any]) -> LastLayer:
    """With as many outputs as the old layer, and a bias only if that had one."""
    weight, bias = (torch.tensor(each, dtype=torch.float64) for each in (weights, biases))
    with evaluating(last.layer):
        outputs = last.logits(torch.zeros(1, weight.shape[1])).shape[1]
    if outputs == 1:
        weight, bias = weight[1:] - weight[:1], bias[1:] - bias[:1]
    if last.has_bias:
        return last.with_weights(weight, bias)
    # The bias goes into the direction in which the features come nearest to being constant.
    sample = torch.tensor(features[:: 1 + len(features) // _ROWS_FOR_BIAS], dtype=torch.float64)
    moments = sample.T @ sample / len(sample)
    ridge = 1e-3 * moments.diag().mean() * torch.eye(len(moments))
    constant = torch.linalg.solve(moments + ridge, sample.mean(0))
    return last.with_weights(weight + bias[:, None] * constant, None)
