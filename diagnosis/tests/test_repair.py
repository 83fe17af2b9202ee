"""``repair`` on generated rows whose shortcut, or lack of one, is known."""

import json

import numpy as np
import pytest
import torch
from scipy.special import softmax
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

from egs.io import InputError
from egs_diagnosis import diagnose, repair
from egs_diagnosis._repair import rows as training_rows
from egs_diagnosis._repair.logistic import Folds, Problem, balancing_weights


def draw(aligned, rows=1500, classes=2, values=2, width=12, shortcut=6.0, shares=None, seed=0):
    """Features, labels and attributes. Class k owns the value k mod ``values``."""
    random = np.random.default_rng(seed)
    labels = random.choice(classes, rows, p=shares)
    others = random.integers(1, values, rows) * (random.random(rows) >= aligned)
    attributes = (labels + others) % values
    features = random.normal(size=(rows, width))
    features[np.arange(rows), labels] += 2.5
    features[np.arange(rows), classes + attributes] += shortcut / 2**0.5
    return features, labels, attributes


def accuracies(head, features, labels, attributes):
    correct = (features @ head.weight.T + head.bias).argmax(1) == labels
    groups = labels * 100 + attributes
    return np.array([correct[groups == group].mean() for group in np.unique(groups)])


def worst(head, values=2, **task):
    return accuracies(head, *draw(1 / values, 6000, values=values, seed=99, **task)).min()


def plain(features, labels):
    model = LogisticRegression(class_weight="balanced", C=0.1).fit(features, labels)
    weight, bias = model.coef_, model.intercept_
    if len(weight) == 1:
        weight, bias = np.vstack([0 * weight, weight]), np.append(0, bias)
    return type("Plain", (), {"weight": weight, "bias": bias})


TRAIN = draw(0.95)


@pytest.fixture(scope="module")
def head():
    return repair(*TRAIN[:2])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "least"),
    [
        ({}, 0.92),  # The best possible is 0.96.
        ({"classes": 4, "values": 4}, 0.75),  # The limit on cost allows half the correction.
        ({"classes": 10, "width": 16}, 0.55),
        ({"shares": [0.85, 0.15]}, 0.88),
    ],
)
def test_it_removes_a_shortcut(task, least):
    features, labels, _ = draw(0.95, 300 * max(5, task.get("classes", 2)), **task)
    head = repair(features, labels)
    assert head.evidence == "strong"
    assert worst(head, **task) > least > worst(plain(features, labels), **task) + 0.08


def test_it_finds_the_conflicting_rows_and_tells_the_cost(head):
    _, labels, attributes = TRAIN
    assert ((head.conflict > 0.5) == (labels != attributes)).mean() > 0.99
    fresh = draw(0.95, 20_000, seed=5)
    accuracy = ((fresh[0] @ head.weight.T + head.bias).argmax(1) == fresh[1]).mean()
    assert head.accuracy.repaired == pytest.approx(accuracy, abs=0.015)
    assert head.accuracy.plain - head.accuracy.repaired > head.accuracy.margin
    assert head.conflicting_accuracy.repaired > head.conflicting_accuracy.plain + 0.1
    assert str(head.accuracy) in str(head)
    assert json.loads(json.dumps(head.to_dict()))["evidence"] == "strong"


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("case", ["no attribute", "independent", "wrong labels"])
def test_without_a_shortcut_it_does_no_harm(case, seed):
    task = {"shortcut": 6.0 * (case == "independent")}
    features, labels, _ = draw(0.5, seed=seed, **task)
    if case == "wrong labels":
        labels = labels ^ (np.random.default_rng(seed).random(len(labels)) < 0.08)
    head = repair(features, labels)
    assert head.evidence in ("none", "weak")
    assert worst(head, **task) > worst(plain(features, labels), **task) - 0.02


@pytest.mark.slow
def test_subclasses_are_not_taken_for_a_shortcut():
    digits = load_digits()
    for labels in (digits.target % 2, digits.target // 5):
        head = repair(digits.data, labels)
        assert (head.evidence, head.strength <= 0.2) == ("weak", True)
        assert "weak" in head.finding


def test_more_features_than_rows():
    features, labels, _ = draw(0.5, 120, width=400, shortcut=0)
    assert worst(repair(features, labels), width=400, shortcut=0) > 0.8


@pytest.mark.slow
def test_a_slice_that_is_confirmed_or_rejected_decides():
    features, labels, _ = draw(0.7)  # So loose a tie is not corrected unasked.
    unasked = repair(features, labels)
    held_out, truth, attributes = draw(0.5, 3000, seed=1)
    report = diagnose(held_out, truth, np.eye(2)[attributes])
    confirmed = repair(features, labels, confirm=report.confirmed)
    assert (unasked.evidence, confirmed.evidence) == ("weak", "confirmed")
    assert worst(confirmed) > max(0.94, worst(unasked))

    rejected = repair(*TRAIN[:2], reject=report.confirmed[:1])
    assert (rejected.evidence, rejected.strength) == ("rejected", 0)
    assert rejected.accuracy.plain == rejected.accuracy.repaired


def test_the_listed_rows_teach_the_attribute(head):
    features, labels, attributes = TRAIN
    rows = head.rows_to_label(20)
    assert len(set(rows)) == 20
    assert (labels != attributes)[rows].sum() >= 9
    told = repair(features, labels, attributes={row: "ab"[attributes[row]] for row in rows})
    assert (told.evidence, worst(told) > 0.92) == ("confirmed", True)

    as_column = np.full(len(labels), -1)
    as_column[rows] = attributes[rows]
    assert (repair(features, labels, attributes=as_column).weight == told.weight).all()

    # By this account, the suspected rows have the same attribute as the rest of their class.
    denied = repair(features, labels, attributes={row: labels[row] for row in rows})
    assert (denied.verdict, denied.strength) == ("unchanged", 0)


def test_it_is_seeded_and_ignores_the_features_units(head):
    features, labels, _ = TRAIN
    assert (repair(features, labels).weight == head.weight).all()
    moved = 1e4 * features + 1e5
    other = repair(moved, labels)
    expected = features @ head.weight.T + head.bias
    np.testing.assert_allclose(moved @ other.weight.T + other.bias, expected, atol=0.05)


def test_tensors_give_tensors_and_a_layer(head):
    features, labels = torch.tensor(TRAIN[0]).float(), torch.tensor(TRAIN[1])
    found = repair(features.requires_grad_(), labels)
    logits = features @ found.weight.T + found.bias
    torch.testing.assert_close(found.linear()(features), logits)
    torch.testing.assert_close(head.linear()(features), logits, atol=0.05, rtol=0)


def test_a_class_with_no_rows_keeps_its_output_and_is_never_predicted():
    features, labels, _ = draw(0.5, 200)
    head = repair(features, np.array(["c", "a"])[labels], classes=["a", "b", "c"])
    predictions = (features @ head.weight.T + head.bias).argmax(1)
    assert (predictions == 2 - 2 * labels).mean() > 0.9
    assert 1 not in predictions
    assert "no rows: b" in head.notes[0]


def test_a_sample_finds_the_attribute_for_all_rows(monkeypatch):
    monkeypatch.setattr(training_rows, "_SAMPLED_ROWS", 1000)
    features, labels, attributes = draw(0.95, 3000)
    head = repair(features, labels)
    assert ((head.conflict > 0.5) == (labels != attributes)).mean() > 0.99
    assert worst(head) > 0.92


def test_copies_of_a_subject_do_not_flatter_the_accuracy():
    random = np.random.default_rng(0)
    subjects = np.repeat(np.arange(60), 5)
    features, labels = random.normal(size=(60, 80))[subjects], subjects % 2
    assert repair(features, labels).accuracy.plain < 0.7
    features += 0.01 * random.normal(size=features.shape)
    assert repair(features, labels).accuracy.plain > 0.95
    assert repair(features, labels, subjects=subjects).accuracy.plain < 0.7


def test_a_fit_is_the_optimum_of_its_stated_loss():
    features, labels, attributes = draw(0.9, 300, classes=3, shares=[0.6, 0.3, 0.1])
    points, offsets = features.astype(np.float32), np.eye(3, dtype=np.float32)[attributes]
    found = Problem(points, labels, 3, offsets=offsets).fit(0.05, tolerance=1e-6)
    logits = points @ found[:, :-1].T + found[:, -1] + offsets
    errors = (softmax(logits, 1) - np.eye(3)[labels]) * balancing_weights(labels)[:, None]
    assert np.abs(errors.T @ points + 0.05 * found[:, :-1]).max() < 1e-3
    assert np.abs(errors.sum(0)).max() < 1e-3
    assert sorted(Folds(labels, np.arange(300), 0).rows) == list(range(300))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"features": TRAIN[0][:12], "labels": np.arange(12) % 2}, "Too few rows"),
        ({"labels": 0 * TRAIN[1]}, "only one class"),
        ({"labels": TRAIN[1][1:]}, "one value for each"),
        ({"features": np.where(TRAIN[0] > 3, np.nan, TRAIN[0])}, "NaN"),
        ({"features": np.ones((1500, 3))}, "same features"),
        ({"subjects": TRAIN[1]}, "needs 5 subjects"),
        ({"attributes": np.arange(1500)}, "different values"),
        ({"attributes": {1500: "a", 1: "b"}}, "row numbers"),
        ({"confirm": [np.zeros(1500, bool)]}, "No training row"),
        ({"confirm": [3]}, "is neither"),
        ({"confirm": [TRAIN[2] == 1], "reject": [TRAIN[2] == 1]}, "both confirmed and rejected"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(InputError, match=message):
        repair(**{"features": TRAIN[0], "labels": TRAIN[1], **changes})


@pytest.mark.parametrize("gap", [-100, "NA", "?", "null"])
def test_unknown_values_are_written_as_in_a_table(gap):
    features, labels, attributes = draw(0.9, 300)
    given = [[*attributes[:60].tolist(), *[each] * 240] for each in (-1, gap)]
    usual, other = (repair(features, labels, attributes=each) for each in given)
    assert np.array_equal(usual.weight, other.weight)
    if isinstance(gap, str):
        with pytest.raises(InputError, match="reads as unknown"):
            repair(features, [gap, *map(str, labels[1:])])
