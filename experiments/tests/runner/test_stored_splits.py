"""A run keeps its rows, their splits and its recipe, whatever changes around it."""

import json
import sys

import numpy as np
import pandas
import pytest
from PIL import Image

import egs_experiments
from egs.io import InputError
from egs_experiments import recipes
from egs_experiments.data.live_inputs import inputs_of
from egs_experiments.data.texts import Texts
from egs_experiments.runs import near_copies
from egs_experiments.runs.stored_splits import StoredSplits

RANDOM = np.random.default_rng(0)
FEATURES, LABELS = RANDOM.normal(size=(210, 8)), RANDOM.integers(2, size=210)
SHORT = {"training.epochs": 1, "optimizer.warmup_epochs": 0, "egs.warmup_epochs": 0}


@pytest.fixture
def run(tmp_path):
    def call(data, recipe="table", methods="erm", seeds=1, **settings):
        return egs_experiments.run(
            recipe, data, methods=methods, seeds=seeds, settings=SHORT | settings, out=tmp_path
        )

    return call


def rows(chosen, **more):
    return {"features": FEATURES[chosen], "labels": LABELS[chosen], **more}


def counts(figures):
    return [figures[name]["count"] for name in ("val", "test")]


def test_changed_data_is_scored_on_the_runs_own_held_out_rows_alone(run):
    (result,) = run(rows(slice(200)))
    grown = rows(RANDOM.permutation(210))
    figures = egs_experiments.evaluate(result, grown)
    assert figures.test["classes"] == result.test["classes"]
    assert "The other 10 are left out" in str(figures)
    with pytest.raises(InputError, match="data_fingerprint was"):
        run(rows(slice(201)))


def test_a_row_that_was_edited_and_moved_is_never_scored(run):
    (result,) = run(rows(slice(200)))
    trained = StoredSplits.read(result.folder).rows[:60]
    edited = FEATURES[:200].copy()
    edited[trained] += 1e-3
    order = RANDOM.permutation(200)
    figures = egs_experiments.evaluate(result, (edited[order], LABELS[order]))
    assert figures.test["classes"] == result.test["classes"]


PATTERNS = {"mixed": LABELS[:200], "sorted": np.arange(200) // 100, "cycle": np.arange(200) % 2}


@pytest.mark.parametrize("labels", PATTERNS.values(), ids=PATTERNS)
def test_edited_data_is_placed_or_refused_and_other_data_is_scored_whole(run, labels):
    (result,) = run((FEATURES[:200], labels))
    edited, order = (3 * FEATURES[:200] + 0.5).round(2), RANDOM.permutation(200)
    assert counts(egs_experiments.evaluate(result, (edited, labels))) == counts(result)
    moves = order, np.repeat(order, 2), np.r_[0:50, 51:100, 50, 100:200]
    part = FEATURES[order[:30]].round(3), labels[order[:30]]
    for data in (part, *((edited[moved], labels[moved]) for moved in moves)):
        with pytest.raises(InputError, match="near copies of training rows"):
            egs_experiments.evaluate(result, data)
    assert egs_experiments.evaluate(result, {"test": (edited, labels)}).test["count"] == 200
    other = RANDOM.normal(size=(200, 8)), np.sort(labels)  # as many rows of each class
    assert egs_experiments.evaluate(result, other).test["count"] == 200


def test_heavy_edits_are_known_by_the_order_of_the_labels_and_light_ones_anywhere(run):
    wide = np.random.default_rng(1).normal(size=(2, 200, 100))
    labels, order = LABELS[:200], RANDOM.permutation(200)
    (result,) = run((wide[0], labels))
    heavy, light = wide[0] + 2 * wide[1], wide[0] + 0.3 * wide[1]
    assert counts(egs_experiments.evaluate(result, (heavy, labels))) == counts(result)
    for data in ((heavy, labels ^ (np.arange(200) == 7)), (light[order], labels[order])):
        with pytest.raises(InputError, match="seems to be a version"):
            egs_experiments.evaluate(result, data)


def test_one_large_lumpy_column_does_not_make_new_rows_near_copies(run):
    def sample(seed):
        random = np.random.default_rng(seed)
        amounts = 500 * random.lognormal(3, 1, 300).round()
        return np.c_[amounts, random.normal(size=(300, 4))], random.integers(2, size=300)

    (result,) = run(sample(0))
    assert {egs_experiments.evaluate(result, sample(s)).test["count"] for s in range(1, 6)} == {300}


def test_training_rows_among_new_ones_are_left_out_and_counted(run):
    (result,) = run(rows(slice(200)))
    trained = StoredSplits.read(result.folder).rows[:4]
    figures = egs_experiments.evaluate(result, rows(np.r_[trained, 200:210]))
    assert figures.test["count"] == 10
    assert "4 rows are left out" in str(figures)


def test_edited_rows_are_placed_by_their_ids_and_other_rows_with_those_ids_are_new(run):
    def table(numbers):
        frame = pandas.DataFrame(numbers, columns=list("pqrstuvw"))
        return frame.assign(id=np.arange(200), label=LABELS[:200])

    (result,) = run(table(FEATURES[:200]))
    noisy = table(FEATURES[:200] + RANDOM.normal(0, 0.3, (200, 8))).sample(frac=1, random_state=0)
    assert counts(egs_experiments.evaluate(result, noisy)) == counts(result)
    other = table(RANDOM.normal(size=(200, 8))).assign(label=LABELS[10:])
    assert egs_experiments.evaluate(result, other).test["count"] == 200


def test_resized_images_are_placed_by_their_names_and_their_namesakes_are_new(run, tmp_path):
    def photos(name, seed, size, suffix, count=60):
        pixels = np.random.default_rng(seed).integers(256, size=(70, 8, 8, 3), dtype=np.uint8)
        for row in range(count):
            (folder := tmp_path / name / "ab"[row % 2]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels[row]).resize((size, size)).save(folder / f"{row // 2}{suffix}")
        return tmp_path / name

    tiny = {"model.backbone": "test_resnet", "model.weights": "random", "images.size": 16}
    (result,) = run(photos("own", 0, 20, ".png"), **tiny)
    resized = photos("resized", 0, 29, ".jpg", count=70)
    assert counts(egs_experiments.evaluate(result, resized)) == counts(result)
    for path in [*photos("renamed", 0, 29, ".jpg").rglob("*.jpg")]:
        path.rename(path.with_name(f"small {path.name}"))
    assert counts(egs_experiments.evaluate(result, tmp_path / "renamed")) == counts(result)
    assert egs_experiments.evaluate(result, photos("other", 1, 20, ".png")).test["count"] == 60


def test_a_few_unknown_attributes_cost_only_their_own_rows(run):
    sites = np.where(np.arange(210) % 20, np.arange(210) % 2, -1)
    (result,) = run(rows(slice(150), attributes=sites[:150]))
    order = RANDOM.permutation(150)
    moved = egs_experiments.evaluate(result, rows(order, attributes=sites[order]))
    assert moved.test["groups"] == result.test["groups"]
    new = egs_experiments.evaluate(result, rows(slice(150, 210), attributes=sites[150:]))
    assert (new.test["count"], len(new.test["groups"])) == (57, 4)


def test_new_data_may_lack_the_column_that_gave_the_splits(run):
    frame = pandas.DataFrame(FEATURES).assign(label=LABELS, fold=np.arange(210) % 5)
    (result,) = run(frame[:150], **{"data.split_column": "fold", "data.test_values": 0})
    new = frame[150:].drop(columns="fold")
    with pytest.raises(InputError, match=r'set data\.split_column=""'):
        egs_experiments.evaluate(result, new)
    figures = egs_experiments.evaluate(result, new, settings={"data.split_column": ""})
    assert figures.test["count"] == 60


def test_the_runs_severity_drops_no_new_row(run):
    sites = LABELS ^ (np.arange(210) % 4 == 0)
    (result,) = run(rows(slice(150), attributes=sites[:150]), **{"data.severity": 10})
    new = egs_experiments.evaluate(result, rows(slice(150, 210), attributes=sites[150:]))
    assert new.test["count"] == 60


def test_other_rows_at_the_runs_own_path_are_refused(run, tmp_path):
    np.savez(path := tmp_path / "rows.npz", **rows(slice(200)))
    (result,) = run(path)
    np.savez(path, **rows(slice(200, 210)))
    with pytest.raises(InputError, match="same path"):
        egs_experiments.evaluate(result, path)


@pytest.mark.parametrize("kind", ["images", "texts"])
def test_near_copies_of_images_and_texts_are_found(kind):
    def made(seed, is_edited=False):
        random = np.random.default_rng(seed)
        if kind == "texts":
            words = random.choice(list("abcdefghijklmnopqrstuvwxyz "), (60, 80))
            return Texts(["".join(each) + " ok!" * is_edited for each in words])
        pixels = random.integers(256, size=(60, 8, 8, 3), dtype=np.uint8)
        return inputs_of([[Image.fromarray(e).resize((20 + 9 * is_edited,) * 2) for e in pixels]])

    rows = np.arange(60)
    stored = near_copies.outlines(made(0), rows[20:])
    found, is_copy = near_copies.nearest(stored, near_copies.outlines(made(0, True), rows))
    assert (found.tolist(), is_copy.mean() > 0.9) == (rows[20:].tolist(), True)
    assert not near_copies.nearest(stored, near_copies.outlines(made(1), rows))[1].any()


def test_other_rows_of_the_same_tight_clusters_are_no_near_copies():
    random = np.random.default_rng(0)
    centres = random.normal(size=(30, 20))
    rows = centres[np.arange(120) % 30] + random.normal(0, 0.05, (1, 120, 20))
    assert not near_copies.nearest(rows[:, :90], rows[:, 90:])[1].any()
    assert near_copies.nearest(rows[:, :90], rows[:, :30].round(2))[1].any()


def test_a_split_that_the_reader_draws_from_stated_training_rows_is_not_scored(run):
    split = np.where(np.arange(200) < 150, "train", "test")
    (result,) = run(rows(slice(200), split=split))
    edited = {"features": FEATURES[1:200].round(2), "labels": LABELS[1:200], "split": split[1:]}
    figures = egs_experiments.evaluate(result, edited)
    assert ("val" in figures, figures.test["count"]) == (False, 50)


def test_rows_that_are_equal_by_chance_are_known_only_in_their_places(run):
    flags = np.random.default_rng(1).integers(2, size=(210, 3)).astype(float)
    (result,) = run((flags[:200], LABELS[:200]))
    grown = egs_experiments.evaluate(result, (flags, LABELS))
    assert grown.test["classes"] == result.test["classes"]
    with pytest.raises(InputError, match="nearly the same rows"):
        egs_experiments.evaluate(result, (flags[1:200], LABELS[1:200]))
    other = egs_experiments.evaluate(result, (flags[100:], LABELS[3:113]))
    assert other.test["count"] == 110


def test_new_rows_of_a_subject_that_was_trained_on_are_not_scored(run):
    subjects = np.arange(200) % 20
    (result,) = run(rows(slice(200), subjects=subjects))
    held_out = pandas.read_csv(result.folder / "predictions-class-average.csv").subject
    figures = egs_experiments.evaluate(result, rows(slice(200, 210), subjects=subjects[:10]))
    assert figures.test["count"] == np.isin(subjects[:10], held_out).sum() < 10


def test_reordered_rows_keep_their_splits_unless_a_new_subject_is_parted(run):
    (first,) = run(rows(slice(200)))
    kept, added = run(rows(np.arange(200)[::-1]), seeds=[1, 2])
    assert (kept, added.data["fingerprint"]) == (first, first.data["fingerprint"])
    for changed in ({"subjects": np.arange(200) // 4}, {"split": np.arange(200) % 3}):
        with pytest.raises(InputError, match="data_fingerprint was"):
            run(rows(slice(200), **changed))
    with pytest.raises(InputError, match="split_seed was"):
        run(rows(slice(200)), **{"data.split_seed": 1})


def test_a_run_without_stored_splits_is_not_scored_on_its_changed_table(run):
    (result,) = run(rows(slice(200)))
    (result.folder / "splits.safetensors").unlink()
    with pytest.raises(InputError, match="just as it answered"):
        egs_experiments.evaluate(result, rows(RANDOM.permutation(201)))
    other = RANDOM.normal(size=(200, 8)), LABELS[:200]
    assert egs_experiments.evaluate(result, other).test["count"] == 200


def test_a_new_plain_table_is_coded_as_the_runs_own_was(run):
    colours = RANDOM.choice(["red", "green", "blue"], 200)
    frame = pandas.DataFrame(
        {"size": FEATURES[:200, 0], "colour": colours, "label": colours == "red"}
    )
    (result,) = run(frame, **{"training.epochs": 10})
    new = pandas.DataFrame({"colour": ["red", "teal", "green"] * 2, "size": np.arange(6) / 7})
    assert result.predict(new.drop([1, 4])) == ["True", "False"] * 2
    with pytest.warns(UserWarning, match="knows nothing of 'teal'"):
        result.predict(new)
    new["label"] = new.colour == "red"
    figures = egs_experiments.evaluate(result, new)
    assert (figures.test["count"], "knows nothing of 'teal'" in str(figures)) == (6, True)


def test_a_frame_beside_its_labels_is_read_by_the_names_of_its_columns(run):
    frame = pandas.DataFrame(FEATURES, columns=list("pqrstuvw"))
    (result,) = run((frame[:150], LABELS[:150]))
    forms = frame[150:], frame[150:].iloc[:, ::-1], FEATURES[150:]
    first, *others = (egs_experiments.evaluate(result, (each, LABELS[150:])).test for each in forms)
    assert (first["count"], others) == (60, [first] * 2)
    assert result.probabilities(forms[1]).equal(result.probabilities(forms[2]))


def test_runs_keep_their_recipe_when_the_built_in_one_changes(run, tmp_path, monkeypatch):
    (folder := tmp_path / "built-in").mkdir()
    written = (recipes._FOLDER / "table.toml").read_text()
    monkeypatch.setattr(recipes, "_FOLDER", folder)
    (folder / "table.toml").write_text(written)
    (first,) = run(rows(slice(200)))
    (folder / "table.toml").write_text(written.replace("batch_size = 32", "batch_size = 16"))
    with pytest.warns(UserWarning, match="began with training.batch_size = 32"):
        kept, added = run(rows(slice(200)), seeds=[1, 2])
    assert (kept, added.recipe["optimizer"]) == (first, first.recipe["optimizer"])
    with pytest.raises(InputError, match="batch_size was 32 and is now 16"):
        run(rows(slice(200)), **{"training.batch_size": 16})


def test_a_setting_that_is_no_longer_stated_is_refused(run):
    run(rows(slice(200)), methods="egs", **{"egs.safeguards": False})
    with pytest.raises(InputError, match="safeguards was False"):
        run(rows(slice(200)), methods="egs")


def test_a_released_run_keeps_splits_that_leak_and_says_so(run):
    twice = rows(np.arange(200) // 2)
    (old,) = run(twice, methods="egs", **{"data.release": "0.2", "egs.safeguards": False})
    (old.folder / "splits.safetensors").unlink()
    for path in old.folder.glob("r*.json"):
        content = json.loads(path.read_text())
        del content["recipe"]["data"]["release"], content["recipe"]["egs"]["safeguards"]
        content.pop("stated", None)
        path.write_text(json.dumps(content))
    with pytest.warns(UserWarning, match="began with") as caught:
        kept, added = run(twice, methods="egs", seeds=[1, 2])
    assert "flatter every figure" in str(caught[0].message)
    assert added.data["fingerprint"] == kept.data["fingerprint"] == old.data["fingerprint"]
    assert not added.recipe["egs"]["safeguards"]
    for result in (kept, added):
        assert egs_experiments.evaluate(result, twice).test["classes"] == result.test["classes"]


@pytest.mark.slow
@pytest.mark.parametrize("as_class", [False, True])
def test_an_edit_to_an_imported_module_is_noticed(run, tmp_path, monkeypatch, as_class):
    def method(factor):
        (tmp_path / "my_parts" / "inner.py").write_text(f"FACTOR = {factor}\n")
        if not as_class:
            return f"{tmp_path}/mine.py:Mine"
        for name in ("my_parts", "my_parts.inner"):
            sys.modules.pop(name, None)
        exec((tmp_path / "mine.py").read_text(), cell := {"__name__": "__main__"})
        return cell["Mine"]

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", as_class)
    (tmp_path / "my_parts").mkdir()
    (tmp_path / "my_parts" / "__init__.py").write_text("from .inner import FACTOR\n")
    (tmp_path / "mine.py").write_text(
        "import my_parts\nfrom egs_experiments.methods import Method\n"
        "class Mine(Method):\n    def loss(self, context, batch):\n"
        "        return my_parts.FACTOR * super().loss(context, batch)\n"
    )
    assert run(rows(slice(200)), methods=method(1)) == run(rows(slice(200)), methods=method(1))
    with pytest.raises(InputError, match="imports_hash was"):
        run(rows(slice(200)), methods=method(2))
    assert sys.modules.pop("my_parts").FACTOR == 2


@pytest.mark.parametrize(
    ("above", "within"),
    [
        ("import sys; sys.path.insert(0, LIBRARY); import my_factor", "pass"),
        ("import importlib; my_factor = importlib.import_module('my_' + 'factor')", "pass"),
        ("", "import my_factor"),
    ],
)
def test_a_module_is_noticed_however_it_is_imported(run, tmp_path, monkeypatch, above, within):
    (library := tmp_path / "lib").mkdir()
    monkeypatch.setattr(sys, "path", [*sys.path, *[str(library)] * ("LIBRARY" not in above)])
    (tmp_path / "mine.py").write_text(
        f"LIBRARY = {str(library)!r}\n{above}\nfrom egs_experiments.methods import Method\n"
        f"class Mine(Method):\n    def loss(self, context, batch):\n        {within}\n"
        "        return my_factor.FACTOR * super().loss(context, batch)\n"
    )
    method = f"{tmp_path}/mine.py:Mine"
    if not above:
        exec((tmp_path / "mine.py").read_text(), cell := {"__name__": "__main__"})
        method = cell["Mine"]
    (library / "my_factor.py").write_text("FACTOR = 1\n")
    assert run(rows(slice(200)), methods=method) == run(rows(slice(200)), methods=method)
    (library / "my_factor.py").write_text("FACTOR = 2.0\n")
    with pytest.raises(InputError, match="imports_hash was"):
        run(rows(slice(200)), methods=method)
    del sys.modules["my_factor"]


@pytest.mark.parametrize(
    ("size", "attributes", "rule"),
    [
        (40, False, "class-average"),
        (120, False, "worst-class"),
        (24, True, "class-average"),
        (40, True, "worst-group"),
    ],
)
def test_the_default_rule_needs_enough_validation_rows(run, size, attributes, rule):
    number = np.arange(size + 16)
    data = {
        "features": FEATURES[number],
        "labels": number % 2,
        "split": [0] * 12 + [2] * 4 + [1] * size,
    }
    (result,) = run(data | ({"attributes": number // 2 % 2} if attributes else {}))
    assert result.selection["rule"] == rule
