"""``repair`` with answers, on generated rows whose attributes are known."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, SubsetRandomSampler, TensorDataset

from egs.io import InputError
from egs_diagnosis import repair
from egs_diagnosis._repair.verdict import Grouping, Referee

pytestmark = pytest.mark.slow


def draw(place, mark=0.5, rows=800, seed=0):
    """Features 0 to 2 show the class, and a place and a mark that follow it so often."""
    random = np.random.default_rng(seed)
    labels = random.integers(2, size=rows)
    places, marks = (labels ^ (random.random(rows) >= share) for share in (place, mark))
    features = random.normal(size=(rows, 8)).astype("f")
    features[:, :3] += np.column_stack([2 * labels, 5 * places, 5 * marks])
    return features, labels, places, marks


def worst(head):
    """The best possible is 0.84, and a plain head gets under 0.35."""
    features, labels, places, marks = draw(0.5, rows=12_000, seed=9)
    correct = (features @ head.weight.T + head.bias).argmax(1) == labels
    groups = 4 * labels + 2 * places + marks
    return (np.bincount(groups, correct) / np.bincount(groups)).min()


FEATURES, LABELS, PLACES, _ = draw(0.92)
NAMES = np.array(["land", "water"])[PLACES]


@pytest.fixture(scope="module")
def asked():
    rounds = []

    def ask(rows):
        rounds.append(rows)
        return [NAMES[row] if row % 7 else None for row in rows]

    return repair(FEATURES, LABELS, ask=ask, questions=50), rounds, ask


def test_answers_mend_what_would_cost_too_much_unasked(asked):
    head, rounds, _ = asked
    assert (head.verdict, head.evidence, head.needs_answers) == ("mended", "confirmed", False)
    assert worst(head) > 0.75 > worst(repair(FEATURES, LABELS)) + 0.1
    assert [len(rows) for rows in rounds[:4]] == [10, 10, 20, 10]
    assert len(head.answers) == 50
    assert np.mean([LABELS[row] != PLACES[row] for row in head.answers]) > 0.3
    assert not set(head.rows_to_label(100)) & set(head.answers)
    assert json.loads(json.dumps(head.to_dict()))["attributes"][0]["values"] == ["land", "water"]


def test_saved_answers_replay_and_resume(asked):
    head, _, ask = asked
    saved = list(head.answers.items())
    assert (repair(FEATURES, LABELS, attributes=dict(saved[::-1])).weight == head.weight).all()
    resumed = repair(FEATURES, LABELS, attributes=dict(saved[:20]), ask=ask, questions=30)
    assert resumed.answers == head.answers


def test_the_comparison_counts_the_true_groups(asked):
    comparison = asked[0].comparison
    groups = {group.name: group for group in comparison.groups}
    rare = groups["0 (attribute = water)"]
    assert rare.count == pytest.approx(((LABELS == 0) & (PLACES == 1)).sum(), abs=3)
    assert rare.before.high < rare.after.low < 0.84 < rare.after.high
    change = comparison.accuracy.after.value - comparison.accuracy.before.value
    assert len(comparison.fixed) - len(comparison.broken) == pytest.approx(800 * change)
    assert (LABELS != PLACES)[comparison.fixed].mean() > 0.8
    assert json.loads(json.dumps(comparison.to_dict()))["inferred"]


def test_two_attributes_at_once_by_asking_or_from_columns():
    features, labels, places, marks = draw(0.9, 0.85, rows=1500)
    table = pd.DataFrame({"place": places, "mark": marks == 1})
    both = repair(features, labels, ask=lambda rows: table.iloc[rows].to_dict("records"))
    assert [each.is_learnt for each in both.attributes] == [True, True]
    for head in (both, repair(features, labels, attributes=table)):
        assert worst(head) > 0.74
    assert worst(repair(features, labels, attributes=places)) < 0.6


def test_columns_of_yes_or_no_are_learnt_exactly():
    features, labels, places, marks = draw(0.75, 0.7, rows=1500)
    features[:, 1:3] = np.column_stack([places, marks])
    features = np.column_stack([features, 1 - features[:, 1:3]]).astype("f")
    table = pd.DataFrame({"place": places, "mark": marks})
    head = repair(features, labels, ask=lambda rows: table.iloc[rows], questions=60)
    counts = [group.count for group in head.comparison.groups]
    assert counts == pytest.approx(np.bincount(4 * labels + 2 * marks + places), abs=3)
    assert min(group.after.value for group in head.comparison.groups) > 0.72


def test_rows_that_a_second_shortcut_helps_do_not_veto_a_gain():
    features, labels, places, marks = draw(0.95, 0.8, rows=2000)
    head = repair(features, labels, attributes={"place": places, "mark": marks})
    assert worst(head) > 0.74


def test_a_backbone_that_memorised_its_rows_is_mended_by_more_than_the_whole_correction():
    def part(share, rows, seed):
        features, labels, places, _ = draw(share, rows=rows, seed=seed)
        noise = np.random.default_rng(seed + 9).normal(size=(rows, 12))
        return torch.tensor(np.c_[features, noise]).float(), torch.tensor(labels), places

    (features, labels, places), held_out, test = (
        part(0.9, 600, 0),
        part(0.9, 600, 1),
        part(0.5, 4000, 2),
    )
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(20, 48), nn.ReLU(), nn.Linear(48, 2))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(200):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(features), labels).backward()
        optimizer.step()
    assert model(features).argmax(1).equal(labels)
    result = repair(model, [(features, labels)], held_out=[held_out[:2]], ask=places.__getitem__)
    groups = 2 * test[1].numpy() + test[2]
    before, after = (
        (np.bincount(groups, each(test[0]).argmax(1) == test[1]) / np.bincount(groups)).min()
        for each in (model, result.model)
    )
    assert result.head.strength > 1.3
    assert after > before + 0.1


def test_a_gain_is_not_bought_from_a_class_whose_conflicting_rows_are_unseen():
    labels, place = np.divmod(np.arange(2000), 1000)
    is_rare = (labels == 1) & (place < 200)
    chances = np.eye(2)[labels ^ is_rare]
    groupings = [Grouping.within("group", labels, "ab", chances, "xy")]

    def right(first_class, rare):
        return np.where(labels == 0, place < first_class, ~is_rare | (place < rare))

    referee = Referee(right(900, 100), np.arange(2000), groupings, is_taught=True)
    assert referee.judge(right(890, 130), at_any_cost=True).is_better
    assert not referee.judge(right(750, 130), at_any_cost=True).is_better


def test_pooled_rows_do_not_speak_for_a_more_accurate_head_than_the_users():
    labels, place = np.divmod(np.arange(800), 400)
    is_rare = np.where(labels == 0, place < 60, place < 3)
    groupings = [
        Grouping.within("group", labels, "ab", 0.99 * np.eye(2)[labels ^ is_rare], "xy"),
        Grouping.within("side", 0 * labels, ["all"], 0.99 * np.eye(2)[1 * is_rare], "uc"),
    ]
    before, after = (np.where(is_rare, place % 10 < k, place % 10 < k + 3) for k in (4, 6))
    referee = Referee(before, np.arange(800), groupings, is_taught=True)
    assert referee.judge(after, at_any_cost=True).is_better
    assert "leaning harder" in referee.judge(after, at_any_cost=True, is_foreign=True).reason


def test_a_model_is_kept_while_a_named_attribute_is_not_learnt():
    model = nn.Linear(8, 2)
    with torch.no_grad():
        model.weight.zero_()[1, 1] = 1
        model.bias.copy_(torch.tensor([2.5, 0]))
    train, held_out = ([tuple(map(torch.tensor, draw(0.92, seed=seed)[:2]))] for seed in (0, 1))

    def ask(rows):
        return [{"place": PLACES[row], "coin": row % 2} for row in rows]

    result = repair(model, train, held_out=held_out, ask=ask, questions=40)
    assert result.verdict == "unchanged"
    assert "not learnt: coin" in result.reason


def test_a_seventh_of_the_answers_may_be_wrong():
    head = repair(FEATURES, LABELS, ask=lambda rows: [PLACES[r] ^ (r % 7 == 0) for r in rows])
    assert worst(head) > 0.7


def test_a_gain_that_only_moves_the_worst_group_elsewhere_is_refused():
    groups, place = np.divmod(np.arange(4000), 1000)
    is_conflicting = np.isin(groups, (1, 2)).astype(int)
    groupings = [Grouping.of("group", groups, "abcd"), Grouping.of("side", is_conflicting, "uc")]

    def right(*counts):
        return place < np.array(counts)[groups]

    referee = Referee(right(780, 660, 680, 710), np.arange(4000), groupings)
    assert not referee.judge(right(780, 720, 720, 660), at_any_cost=True).is_better
    assert referee.judge(right(780, 720, 720, 690), at_any_cost=True).is_better


@pytest.mark.parametrize("answers", [np.arange(800) % 2, LABELS, np.full(800, "land")])
def test_answers_that_teach_nothing_leave_the_plain_head(answers):
    head = repair(FEATURES, LABELS, ask=lambda rows: answers[rows], questions=40)
    assert (head.verdict, head.strength, head.needs_answers) == ("unchanged", 0, True)
    assert "was not learnt from 40 answers" in str(head)


def test_fewer_answers_than_rows_end_the_questions():
    assert len(repair(FEATURES, LABELS, ask=lambda rows: NAMES[rows[:3]]).answers) == 3
    few = repair(FEATURES[:30], LABELS[:30], ask=lambda rows: [None] * len(rows))
    assert sorted(few.answers) == list(range(30))


def test_a_sound_model_is_not_traded_for_a_more_accurate_one_that_takes_the_shortcut():
    model = nn.Linear(8, 2)
    with torch.no_grad():
        model.weight.zero_()[1, 0] = 1
        model.bias.copy_(torch.tensor([1.0, 0]))
    train, held_out = ([tuple(map(torch.tensor, draw(1, seed=seed)[:2]))] for seed in (0, 1))
    result = repair(model, train, held_out=held_out)
    assert result.comparison.accuracy.after.low > result.comparison.accuracy.before.high
    assert result.verdict == "unchanged"
    assert "leaning harder on a shortcut" in result.reason


def test_with_a_loader_rows_are_numbered_as_in_its_data_set():
    model = nn.Linear(8, 2)
    with torch.no_grad():
        model.weight.zero_()[1, 1] = 1
        model.bias.copy_(torch.tensor([2.5, 0]))
    rows = TensorDataset(torch.tensor(FEATURES), torch.tensor(LABELS))
    loader = DataLoader(rows, 64, sampler=SubsetRandomSampler(range(201, 800)))
    held_out = [tuple(map(torch.tensor, draw(0.92, seed=1)[:2]))]
    result = repair(model, loader, held_out=held_out, ask=lambda rows: NAMES[rows], questions=40)
    assert (result.verdict, result.comparison.held_out) == ("mended", True)
    assert min(result.head.answers) > 200
    assert worst(result.head) > 0.7
    again = repair(model, loader, held_out=held_out, attributes=result.head.answers)
    assert again.model.weight.equal(result.model.weight)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ask": lambda rows: None}, "must return a list"),
        ({"ask": lambda rows: torch.tensor(1)}, "must return a list"),
        ({"ask": lambda rows: NAMES}, "returned 800 answers"),
        ({"ask": lambda rows: [(0, 1)]}, "a dict by name"),
        ({"ask": lambda rows: rows}, "at most 16"),
        ({"ask": NAMES}, "must be a function"),
        ({"questions": -1}, "whole number"),
        ({"attributes": dict.fromkeys("abcde", PLACES)}, "limits are 4"),
    ],
)
def test_bad_answers_are_named(options, message):
    with pytest.raises(InputError, match=message):
        repair(FEATURES, LABELS, **options)


def test_rows_that_conflict_in_two_attributes_count_although_they_are_few():
    """Each class has a row or two of them. The larger groups all lose a little by the repair."""
    scores = []
    for seed in range(3):
        features, labels, places, marks = draw(0.95, 0.95, rows=2000, seed=seed)
        scores.append(worst(repair(features, labels, attributes={"place": places, "mark": marks})))
    assert min(scores) > 0.6
