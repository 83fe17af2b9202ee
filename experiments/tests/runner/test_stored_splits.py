"""A run keeps its rows, their splits and its recipe, whatever changes around it."""

import json
import sys

import numpy as np
import pandas
import pytest

import egs_experiments
from egs.io import InputError
from egs_experiments import recipes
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
    val, test = counts(result)
    grown = rows(RANDOM.permutation(210))
    figures = egs_experiments.evaluate(result, grown)
    assert figures.test["classes"] == result.test["classes"]
    assert "The other 10 are left out" in str(figures)
    assert counts(egs_experiments.evaluate(result, grown, new_data=True)) == [val, test + 10]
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


@pytest.mark.parametrize("change", ["moved", "relabelled", "sorted", "cycle", "new"])
def test_a_table_that_the_run_cannot_place_is_scored_only_on_purpose(run, change):
    patterns = {"sorted": np.arange(200) // 130, "cycle": np.arange(200) % 3 // 2}
    labels = patterns.get(change, LABELS[:200]).copy()
    (result,) = run((FEATURES[:200], labels))
    labels[0] ^= change == "relabelled"
    order = RANDOM.permutation(200) if change == "moved" else np.arange(200)
    data = rows(slice(200, 210)) if change == "new" else (FEATURES[order].round(2), labels[order])
    with pytest.raises(InputError, match="--new-data"):
        egs_experiments.evaluate(result, data)
    scored = egs_experiments.evaluate(result, data, new_data=True).test["count"]
    assert scored == (10 if change == "new" else 200)


def test_inputs_that_all_changed_in_place_keep_their_splits(run):
    (result,) = run(rows(slice(200)))
    shifted = egs_experiments.evaluate(result, (FEATURES[:200] + 0.5, LABELS[:200]))
    assert counts(shifted) == counts(result)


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
    with pytest.raises(InputError, match="--new-data"):
        egs_experiments.evaluate(result, (flags[1:], LABELS[1:]))
    other = egs_experiments.evaluate(result, (flags[100:], LABELS[:110]), new_data=True)
    assert other.test["count"] == 110


def test_new_rows_of_a_subject_that_was_trained_on_are_not_scored(run):
    subjects = np.arange(210) % 20
    (result,) = run(rows(slice(200), subjects=subjects[:200]))
    held_out = pandas.read_csv(result.folder / "predictions-class-average.csv").subject
    figures = egs_experiments.evaluate(result, rows(slice(210), subjects=subjects), new_data=True)
    assert sum(counts(figures)) == np.isin(subjects, held_out).sum()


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
    with pytest.raises(InputError, match="--new-data"):
        egs_experiments.evaluate(result, rows(slice(201)))


def test_a_new_plain_table_is_coded_as_the_runs_own_was(run):
    colours = RANDOM.choice(["red", "green", "blue"], 200)
    frame = pandas.DataFrame(
        {"size": FEATURES[:200, 0], "colour": colours, "label": colours == "red"}
    )
    (result,) = run(frame, **{"training.epochs": 10})
    new = pandas.DataFrame({"colour": ["red", "teal", "green"] * 2, "size": np.arange(6) / 7})
    assert result.predict(new.drop([1, 4])) == ["True", "False"] * 2
    new["label"] = new.colour == "red"
    assert egs_experiments.evaluate(result, new, new_data=True).test["count"] == 6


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
