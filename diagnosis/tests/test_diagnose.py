"""What ``diagnose`` finds, what it leaves alone, and what it refuses."""

import json
import re

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.linear_model import LogisticRegression
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from egs.io import InputError
from egs_diagnosis import Diagnosis, SliceRule, diagnose, embed, grad_cam
from egs_diagnosis._boundary import is_only_the_edge
from egs_diagnosis._rows import Rows
from egs_diagnosis._search import propose
from egs_diagnosis._space import Space
from egs_diagnosis._statistics import Flags, holm


def answers(labels, wrong, classes=2):
    return 0.1 / classes + 0.9 * np.eye(classes)[(labels + wrong) % classes]


def planted(seed=0, rows=1200, width=16, classes=2, share=0.15, step=5.0):
    """Part of class 1 lies apart, and is right 20% of the time, against 95%."""
    random = np.random.default_rng(seed)
    labels = random.integers(classes, size=rows)
    group = (labels == 1) & (random.random(rows) < share)
    features = random.normal(size=(rows, width)) + 3 * np.eye(width)[labels]
    features[group, -1] += step
    wrong = random.random(rows) < np.where(group, 0.8, 0.05)
    return features, labels, answers(labels, wrong, classes), group


def overlap(members, group):
    return (members & group).sum() / (members | group).sum()


@pytest.fixture(scope="module")
def case():
    features, labels, probabilities, group = planted()
    random = np.random.default_rng(1)
    columns = {
        "site": np.where(group, "<b>north</b>", "south"),
        "age": np.where(group, 70, 40) + random.integers(20, size=len(group)),
        "coin": random.integers(2, size=len(group)),
        "id": [f"p{row}" for row in range(len(group))],
    }
    texts = [f"The film <script> was {'never ' * int(inside)}good" for inside in group]
    report = diagnose(
        features, labels, probabilities, classes=["cat", "dog"], columns=columns, texts=texts
    )
    return report, features, labels, probabilities, group


@pytest.mark.slow
@pytest.mark.parametrize(
    "shape",
    [{}, {"classes": 12, "rows": 4000}, {"rows": 400, "width": 600, "share": 0.3, "step": 7}],
)
def test_a_planted_group_is_the_only_confirmed_slice(shape):
    features, labels, probabilities, group = planted(**shape)
    (found,) = diagnose(features, labels, probabilities).confirmed
    assert overlap(found.members, group) > 0.85
    assert (found.label, found.mistaken_for) == (1, 2 % probabilities.shape[1])


def test_of_many_classes_the_promising_ones_are_searched(monkeypatch):
    monkeypatch.setattr("egs_diagnosis._search._MOST_CLASSES", 1)
    features, labels, probabilities, group = planted(classes=6, rows=2400)
    assert overlap(diagnose(features, labels, probabilities).confirmed[0].members, group) > 0.8


def test_two_groups_of_one_class_are_told_apart_and_ranked():
    features, labels, probabilities, first = planted(rows=2400, step=6)
    random = np.random.default_rng(5)
    second = (labels == 1) & ~first & (random.random(len(labels)) < 0.2)
    features[second, -2] += 6
    probabilities[second] = answers(labels[second], random.random(second.sum()) < 0.55)
    worst, other = diagnose(features, labels, probabilities).confirmed
    assert overlap(worst.members, first) > 0.85
    assert overlap(other.members, second) > 0.85


def test_figures_come_from_the_confirming_rows(case):
    report, _, labels, probabilities, _ = case
    found, right = report.slices[0], probabilities.argmax(1) == labels
    tested = right[found.members & report.confirming]
    assert (found.size, found.tested) == (found.members.sum(), len(tested))
    assert found.accuracy == pytest.approx(tested.mean())
    exact = stats.binomtest(int(tested.sum()), len(tested)).proportion_ci()
    assert found.interval == pytest.approx(tuple(exact))


def test_the_examples_show_errors_at_their_true_rate(case):
    report = case[0]
    found, wrong = report.slices[0], report.labels != report.predictions
    assert found.members[list(found.typical)].all()
    assert not found.members[list(found.others)].any()
    assert len(set(found.typical)) == 8
    assert wrong[list(found.typical)].sum() == round(8 * wrong[found.members].mean())


def test_the_search_never_reads_a_confirming_row():
    features, labels, probabilities, _ = planted()
    rows = Rows.of(features, labels, probabilities, subjects=np.arange(len(labels)) // 4)
    confirming = rows.confirming_half(0)
    assert not set(rows.subjects[confirming]) & set(rows.subjects[~confirming])
    features, probabilities = features.copy(), probabilities.copy()
    features[confirming], probabilities[confirming] = 7, (1, 0)
    spoiled = Rows.of(features, labels, probabilities)
    before, after = (
        propose(
            each, Space.fit(each.features, labels, np.flatnonzero(~confirming), 0), ~confirming, 0
        )
        for each in (rows, spoiled)
    )
    assert before
    assert [rule.weight.tolist() for rule in before] == [rule.weight.tolist() for rule in after]


def test_a_stored_rule_finds_the_group_in_new_rows(case, tmp_path):
    report = case[0]
    report.save(tmp_path / "diagnosis.json")
    loaded = Diagnosis.load(tmp_path)
    assert loaded.as_dict() == report.as_dict()
    assert (loaded.slices[0].members == report.slices[0].members).all()
    features, labels, _, group = planted(seed=9)
    for given in (labels, np.array(["cat", "dog"])[labels]):
        assert overlap(loaded.slices[0].rule.members(features, given), group) > 0.85

    content = json.loads((tmp_path / "diagnosis.json").read_text())
    del content["slices"][0]["rule"]
    (tmp_path / "diagnosis.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match="damaged"):
        Diagnosis.load(tmp_path)


@pytest.mark.parametrize("unit", [1e-12, 1e15])
def test_units_and_offsets_of_the_features_do_not_matter(case, unit):
    report, features, labels, probabilities, _ = case
    moved = diagnose(torch.tensor((features + 1000) * unit), torch.tensor(labels), probabilities)
    assert overlap(moved.slices[0].members, report.slices[0].members) > 0.98


@pytest.mark.slow
def test_random_errors_are_seldom_confirmed_even_when_subjects_share_them():
    alarms = {"with subjects": 0, "without": 0}
    for seed in range(20):
        random = np.random.default_rng(seed)
        subjects = np.repeat(np.arange(40), 12)
        labels = subjects % 2
        features = random.normal(size=(40, 6))[subjects] + 0.2 * random.normal(size=(480, 6))
        probabilities = answers(labels, (random.random(40) < 0.3)[subjects])
        for name, given in zip(alarms, (subjects, None), strict=True):
            alarms[name] += bool(
                diagnose(features, labels, probabilities, subjects=given).confirmed
            )
    assert alarms["with subjects"] <= 1
    assert alarms["without"] >= 15


def test_copies_of_a_row_stay_in_one_half():
    features, labels, probabilities, _ = planted(rows=200)
    report = diagnose(*(np.repeat(each, 3, axis=0) for each in (features, labels, probabilities)))
    assert report.subjects == 200
    assert set(report.confirming.reshape(200, 3).sum(1)) == {0, 3}


@pytest.mark.real_data
def test_both_conflicting_groups_of_waterbirds_are_found_whole(real_data):
    with np.load(real_data / "features" / "waterbirds-resnet50.npz") as file:
        features, labels, places, split = (
            file[name] for name in ("features", "labels", "attributes", "split")
        )
    train, test = split == "train", split == "test"
    head = LogisticRegression(C=0.03).fit(features[train].astype(np.float32), labels[train])
    report = diagnose(features[test], labels[test], head.predict_proba(features[test]))
    for label in (0, 1):
        group = ((labels == label) & (places != label))[test]
        found = [each.members for each in report.confirmed[:3]]
        assert any(group[each].mean() > 0.85 and each[group].mean() > 0.8 for each in found)


def test_an_image_modules_page_has_its_pictures_and_grad_cam(tmp_path):
    random = np.random.default_rng(0)
    labels = random.integers(2, size=300)
    is_red = (labels == 0) | (random.random(300) < 0.3)
    images = torch.tensor(random.random((300, 3, 8, 8)) / 10, dtype=torch.float32)
    images[np.arange(300), np.where(is_red, 0, 2), :4, :4] += 0.9
    model = nn.Sequential(
        nn.AvgPool2d(2), nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    ).append(nn.Linear(3, 2, bias=False))
    model.requires_grad_(False)[-1].weight.copy_(torch.tensor([[1, 0, 0], [0, 0, 1]]))
    with torch.no_grad():
        report = diagnose(model, DataLoader(TensorDataset(images, torch.tensor(labels)), 64))
    row = report.confirmed[0].typical[0]
    image, heat = report.pictures[row]
    assert torch.equal(image, images[row])
    assert heat[:2, :2].min() > 10 * heat[2:].max()
    report.write_page(tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text().count('<img class="heat"') == 16
    on_tokens = nn.Sequential(nn.AvgPool2d(2), nn.Flatten(2), nn.Flatten(), nn.Linear(48, 2))
    assert grad_cam(on_tokens, image, 0) is None


def test_the_edge_of_a_class_is_not_confirmed():
    random = np.random.default_rng(0)
    labels = random.integers(2, size=3000)
    features = random.normal(size=(3000, 10)) + 2 * np.eye(10)[0] * labels[:, None]
    report = diagnose(features, labels, 1 / (1 + np.exp(2 - 2 * features[:, 0])))
    assert {each.verdict for each in report.slices} >= {"edge"}
    assert not report.confirmed


@pytest.mark.real_data
def test_a_good_models_own_errors_are_not_confirmed(real_data):
    with np.load(real_data / "features" / "reviews-sst2.npz") as file:
        given = [
            file[name][file["split"] == "test"] for name in ("features", "labels", "probabilities")
        ]
    report = diagnose(*given)
    assert [each.verdict for each in report.slices[:2]] == ["edge", "edge"]
    assert "only its own hardest rows" in str(report)


def test_a_group_that_blends_into_its_class_is_not_its_edge():
    """The class is one bell along the attribute, and the errors lie straight towards the other."""
    random = np.random.default_rng(0)
    labels = random.integers(2, size=3000)
    attribute = random.normal(size=3000) + 0.8 * labels
    features = random.normal(size=(3000, 40))
    features[:, 0] += 2.5 * labels
    features[:, 1] = 4 * attribute
    head = LogisticRegression().fit(features, labels)
    rows = Rows.of(features, labels, head.predict_proba(features))
    confirming = rows.confirming_half(0)
    space = Space.fit(features, labels, np.flatnonzero(~confirming), 0)
    group = SliceRule(0, rows.classes, np.eye(40)[1], -4.0)
    hardest = SliceRule(0, rows.classes, head.coef_[0], head.intercept_[0])
    assert not is_only_the_edge(rows, space, confirming, group, 1)
    assert is_only_the_edge(rows, space, confirming, hardest, 1)


def test_covering_finds_a_mark_that_no_row_contradicts(tmp_path):
    labels = torch.arange(60) % 2
    images = torch.rand(60, 3, 16, 16, generator=torch.manual_seed(0)) / 10
    images[labels == 1, 0, 2:4, 12:14] = 1
    model = nn.Sequential(nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(3, 1))
    model[-1].load_state_dict({"weight": torch.tensor([[10.0, 0, 0]]), "bias": -torch.ones(1) * 5})
    seen = []
    model.register_forward_pre_hook(lambda _, given: seen.append(len(given[0])))
    report = diagnose(model, DataLoader(TensorDataset(images, labels), 60), occlusions=250)
    assert 200 < sum(seen) - 60 <= 250
    plain, marked = map(report.removals_of, report.portraits)
    assert [each.changed for each in plain + marked] == [False, False, True, True]
    assert all(each.region[1, 6] and each.region.sum() == 4 for each in marked)
    assert marked[0].after == pytest.approx(0.02, abs=0.01)
    assert "Class 1. Covering a quarter of the image or less changes the answer for 2" in str(
        report
    )
    report.write_page(tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text().count('<img class="region') == 4


def test_removing_words_finds_the_one_that_decides_even_in_long_texts(tmp_path):
    random, labels = np.random.default_rng(0), np.arange(200) % 2
    texts = [" ".join(f"w{n}" for n in random.integers(500, size=100)) for _ in labels]
    texts = [f"Film{', Zz' * k} {text}" for k, text in zip(labels, texts, strict=True)]

    def encode(given):
        return torch.tensor([[5.0 - 10 * ("Zz" in e), len(e) / 1000] for e in given])

    model = nn.Linear(2, 2)
    model.load_state_dict({"weight": torch.eye(2), "bias": torch.zeros(2)})
    report = diagnose(model, [(encode(texts), labels)], texts=texts, encode=encode, occlusions=200)
    assert "Class 0. Removing one word changes the answer for 0 of 4 texts.\n" in str(report)
    assert "changes the answer for 4 of 4 texts. Most often: zz." in str(report)
    report.write_page(tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text().count("<mark>Zz</mark>") == 4


def test_nothing_confirmed_says_what_could_have_been_missed():
    small, large = (diagnose(*planted(rows=rows, share=0)[:3]) for rows in (300, 6000))
    assert not small.confirmed
    assert 0 < large.could_miss < 0.02 < 0.1 < small.could_miss < 1
    assert re.search(r"Nothing confirmed.*missed if it holds under \d+% \(\d+ rows\)", str(small))


def test_the_test_is_fishers_for_single_rows_and_for_copies_of_them():
    random = np.random.default_rng(0)
    inside = np.arange(60) < 20
    flags = random.random(60) < np.where(inside, 0.6, 0.2)
    table = [np.bincount(~flags[side]) for side in (inside, ~inside)]
    exact = stats.fisher_exact(table, alternative="greater").pvalue
    for copies in (1, 7):
        copied = Flags(flags.repeat(copies), np.arange(60).repeat(copies))
        assert copied.excess_p_value(inside.repeat(copies)) == pytest.approx(exact)
    assert holm(np.array([0.04, 0.01, 0.03])) == pytest.approx([0.06, 0.03, 0.06])


@pytest.mark.parametrize("likeness", [0.1, 0.5, 0.9])
def test_tests_and_intervals_hold_their_level_with_uneven_subjects(likeness):
    random, trials, rejected, covered = np.random.default_rng(0), 150, 0, 0
    for _ in range(trials):
        subjects = np.repeat(np.arange(30), random.geometric(0.1, size=30))
        rates = random.beta(*np.array([0.25, 0.75]) * (1 / likeness - 1), size=30)
        flags = Flags(random.random(len(subjects)) < rates[subjects], subjects)
        rejected += flags.excess_p_value(subjects < 8) <= 0.05
        low, high = flags.interval(subjects < 8)
        covered += low <= 0.25 <= high
    assert rejected <= 0.06 * trials
    assert covered >= 0.94 * trials


def test_only_telling_columns_and_words_describe_a_slice(case):
    found = case[0].slices[0]
    traits = {trait.column: trait.value for trait in found.traits}
    assert traits.keys() == {"site", "age"}
    assert traits["site"] == "<b>north</b>"
    assert traits["age"].startswith("≥ ")
    assert [word.value for word in found.words] == ["never"]


def test_the_page_is_offline_and_keeps_text_as_text(case, tmp_path):
    report, asked = case[0], []

    def image(row):
        asked.append(row)
        return torch.randn(3, 8, 8)

    report.write_page(tmp_path / "page.html", images=image, heat=lambda row, label: np.eye(2))
    page = (tmp_path / "page.html").read_text()
    assert report.labels[asked[:16]].tolist() == [0] * 8 + [1] * 8
    assert report.slices[0].members[asked[16:]].tolist() == [True] * 8 + [False] * 8
    assert page.count('src="data:image/jpeg') == page.count("src=") == 48
    assert page.partition('id="slice-1"')[2].count("<mark>never</mark>") == 8
    assert not re.search("<script|<b>|https?:", page)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, y, p: (x[:20], y[:20], p[:20]), "Too few rows"),
        (lambda x, y, p: (x, 0 * y, p), "only one class"),
        (lambda x, y, p: (np.where(x > 6, np.nan, x), y, p), "features has a NaN"),
        (lambda x, y, p: (x, y, p * np.nan), "probabilities has a NaN"),
        (lambda x, y, p: (x, y[1:], p), "labels must have shape"),
        (lambda x, y, p: (x, y, p[1:]), "one row for each row"),
        (lambda x, y, p: (x, y, np.log(p)), "logits"),
        (lambda x, y, p: (x, y, p / 2), "sum to 1"),
        (lambda x, y, p: (x, np.arange(len(y)) % 3, p), "the model has 2 outputs"),
        (lambda x, y, p: (x, y), "with the model's outputs"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(InputError, match=message):
        diagnose(*change(*planted()[:3]))


def test_degenerate_models_and_features_get_an_answer():
    features, labels, probabilities, _ = planted()
    assert "held-out" in diagnose(features, labels, answers(labels, 0)).notes[0]
    swapped = features, labels, probabilities[:, ::-1]
    with pytest.raises(InputError, match="another order"):
        diagnose(*swapped)
    assert "order" in diagnose(*swapped, check_order=False).notes[0]
    assert "whole of class 1" in diagnose(features, labels, answers(0 * labels, 0)).notes[0]
    assert not diagnose(0 * features, labels, probabilities).slices
    assert not diagnose(labels[:, None], labels, probabilities).slices


@pytest.mark.parametrize("ending", [nn.Identity(), nn.Softmax(1), nn.LogSoftmax(1)])
def test_a_module_gives_its_heads_input_and_is_left_as_it_was(ending):
    torch.manual_seed(0)
    body = nn.Sequential(nn.Linear(16, 8), nn.BatchNorm1d(8), nn.Dropout())
    model = nn.Sequential(body, nn.Linear(8, 2), ending)
    body[1].eval()
    features, labels = (torch.tensor(each) for each in planted(rows=200)[:2])
    data = TensorDataset(features.float(), labels)
    embedded = embed(model, DataLoader(data, 64))
    assert [each.training for each in body] == [True, False, True]
    assert embedded.head is model[1]
    with torch.no_grad():
        hidden = body.eval()(features.float())
        torch.testing.assert_close(torch.tensor(embedded.features), hidden)
        torch.testing.assert_close(
            torch.tensor(embedded.probabilities), model[1](hidden).softmax(1)
        )


def test_a_small_group_that_stands_clear_of_its_class_is_confirmed():
    """It is exactly the model's errors, and yet it is a shortcut's conflicting rows."""
    verdicts = []
    for seed in range(4):
        random, labels = np.random.default_rng(seed), np.arange(600) % 2
        places = labels ^ (random.random(600) > 0.93)
        features = random.normal(size=(600, 16))
        features[:, :2] += np.column_stack([2.5 * labels - 1.25, 6 * places - 3])
        chances = 1 / (1 + np.exp(-2 * features[:, :2].sum(1)))
        report = diagnose(features, labels, np.column_stack([1 - chances, chances]))
        verdicts += [each.verdict for each in report.slices]
    assert verdicts.count("confirmed") >= 6


def test_a_small_group_among_many_features_is_no_edge():
    """The rule fits the rows that were searched too well, so only the others show its shape."""
    verdicts = []
    for seed in range(200, 206):
        random = np.random.default_rng(seed)
        labels = random.integers(10, size=1000)
        group = (labels == 0) & (random.random(1000) < 0.2)
        features = random.standard_normal((1000, 2048), dtype=np.float32)
        features[np.arange(1000), labels] += 3
        features[group, -100:] += 1
        is_wrong = random.random(1000) < np.where(group, 0.7, 0.1)
        answers = (labels + is_wrong * random.integers(1, 4, size=1000)) % 10
        verdicts += [
            each.verdict for each in diagnose(features, labels, np.eye(10)[answers]).slices
        ]
    assert "confirmed" in verdicts
    assert "edge" not in verdicts
