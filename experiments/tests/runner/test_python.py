"""The runner, called from Python with classes and data that have no file."""

import json

import numpy as np
import pytest
import torch
from torch.utils.data import TensorDataset

import egs_experiments
from egs.io import InputError

pytestmark = pytest.mark.slow

SHORT = {"training.epochs": 2, "optimizer": {"warmup_epochs": 0}, "egs.warmup_epochs": 0}
CELL = """
import torch.nn.functional as F
from egs_experiments.methods import Method, Settings
FACTOR, calls = {factor}, []
def scaled(loss):
    return FACTOR * loss
class MyMethod(Method):
    class Options(Settings):
        smoothing: float = 0.0
    def loss(self, context, batch):
        calls.append(1)
        logits, smoothing = context.model(batch.inputs), self.options.smoothing
        return scaled(F.cross_entropy(logits, batch.labels, label_smoothing=smoothing))
"""
RANDOM = np.random.default_rng(0)
LABELS, PLACES = RANDOM.integers(2, size=(2, 300))
FEATURES = (RANDOM.normal(size=(300, 6)) + 2 * LABELS[:, None]).astype(np.float32)
PIXELS = torch.from_numpy(RANDOM.integers(256, size=(60, 3, 8, 8), dtype=np.uint8))


@pytest.fixture
def run(tmp_path):
    def call(data=(FEATURES, LABELS), methods="erm", out="runs", recipe="table", **changes):
        return egs_experiments.run(
            recipe, data, methods=methods, seeds=[1], settings=SHORT | changes, out=tmp_path / out
        )

    return call


def notebook(factor=1, blank_lines=0):
    cell = {"__name__": "__main__"}
    exec(compile("\n" * blank_lines + CELL.format(factor=factor), "<cell>", "exec"), cell)
    return cell


def test_a_class_without_a_file_runs_and_is_known_by_its_code(run, cli, tmp_path):
    cell = notebook()
    erm, mine, gated = run(methods=["erm", cell["MyMethod"], "my-method+egs"])
    assert (mine.method, mine.weights_hash) == ("my-method", erm.weights_hash)
    assert gated.egs["active_steps"] > 0
    assert len(cell["calls"]) == 2 * erm.steps
    for same in (cell, notebook(blank_lines=3)):
        assert run(methods=same["MyMethod"]) == [mine]
    with pytest.raises(InputError, match="file_hash was"):
        run(methods=notebook(factor=2)["MyMethod"])
    with pytest.raises(InputError, match="Two classes"):
        run(methods=[cell["MyMethod"], notebook()["MyMethod"]])
    (smooth,) = run(methods=cell["MyMethod"], out="b", **{"method.my-method.smoothing": 0.5})
    assert smooth.weights_hash != erm.weights_hash
    assert "my-method" in cli("report", tmp_path / "runs").out


def test_every_form_of_the_same_rows_is_the_same_run(run, tmp_path):
    np.savez(tmp_path / "f.npz", features=FEATURES, labels=LABELS, attributes=PLACES)
    (first,) = run(tmp_path / "f.npz")
    tensors = [torch.tensor(each) for each in (FEATURES, LABELS, PLACES)]
    forms = [
        (FEATURES, LABELS.tolist(), PLACES),
        TensorDataset(*tensors),
        [{"x": x, "y": y, "a": a} for x, y, a in zip(*tensors, strict=True)],
    ]
    for number, form in enumerate(forms):
        assert run(form, out=str(number))[0].weights_hash == first.weights_hash


def test_given_splits_names_and_attributes_are_kept(run):
    def part(rows, **more):
        return {"features": FEATURES[rows], "labels": LABELS[rows], "classes": ["b", "a"], **more}

    val, test = slice(200, 240), slice(240, 300)
    data = {
        "train": part(slice(200)),
        "validation": part(val, attributes={"place": PLACES[val]}),
        "test": part(test, attributes={"place": PLACES[test]}),
    }
    (result,) = run(data)
    assert result.data["sizes"] == {"train": 200, "val": 40, "test": 60}
    assert result.data["classes"] == ["b", "a"]
    assert list(result.test["by_attribute"]) == ["place"]
    predicted = result.model(torch.tensor(FEATURES[test])).argmax(-1).numpy()
    assert (predicted == LABELS[test]).mean() == pytest.approx(result.test["accuracy"])
    assert result.predict(FEATURES[test]) == [["b", "a"][code] for code in predicted]


def test_images_are_the_same_as_bytes_or_as_floats(run):
    tiny = {"recipe": "toy", "images.size": 16, "selection.rules": "last", "training.epochs": 1}
    (first,) = run((PIXELS.permute(0, 2, 3, 1).numpy(), LABELS[:60]), **tiny)
    assert run(TensorDataset(PIXELS / 255, torch.tensor(LABELS[:60])), **tiny) == [first]


class Flipping(TensorDataset):
    def __getitem__(self, index):
        self.tensors = (self.tensors[0].flip(-1), self.tensors[1])
        return super().__getitem__(index)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (FEATURES, "is of type ndarray"),
        ((FEATURES, LABELS[1:]), "300 inputs, 299 labels"),
        ((FEATURES, LABELS, PLACES[1:]), "299 attributes"),
        ((FEATURES * np.nan, LABELS), "a NaN.* first in row 0"),
        ({"features": FEATURES, "lables": LABELS}, "Did you mean 'labels'"),
        ({"train": (FEATURES, LABELS), "tset": (FEATURES, LABELS)}, "Did you mean 'test'"),
        ((PIXELS / 64 - 2, LABELS[:60]), "leave out Normalize"),
        (Flipping(PIXELS, torch.tensor(LABELS[:60])), "random transforms"),
    ],
)
def test_unfit_data_is_refused_before_anything_is_written(run, tmp_path, data, message):
    with pytest.raises(InputError, match=message):
        run(data)
    assert not (tmp_path / "runs").exists()


def test_results_are_a_table_and_the_call_leaves_no_trace(run, capsys):
    state = torch.get_rng_state()
    with torch.no_grad():
        results = run(methods=["erm", "egs"])
    assert torch.equal(state, torch.get_rng_state())
    assert capsys.readouterr() == ("", "")
    assert [each["method"] for each in json.loads(json.dumps(results))] == ["erm", "egs"]
    assert f"{results[1].test['accuracy']:.1%}" in str(results).splitlines()[3]
    results[0].notes.append("<script>")
    assert "&lt;script&gt;" in results._repr_html_()


def test_evaluating_gives_a_runs_own_figures_from_its_folder_or_its_weights(run, cli, tmp_path):
    np.savez(tmp_path / "f.npz", features=FEATURES, labels=LABELS, attributes=PLACES)
    (result,) = run(tmp_path / "f.npz")
    weights = f"model.weights={result.folder / 'weights-worst-group.safetensors'}"
    for source in ([result.folder], ["table", "--set", weights]):
        figures = cli("evaluate", *source, "--data", tmp_path / "f.npz", "--json").json
        assert figures["weights_hash"] == result.weights_hash
        for split in ("val", "test"):
            assert figures[split]["groups"] == result[split]["groups"]
    assert "no trained head" in cli("evaluate", "table", "--data", tmp_path / "f.npz").refusal


def test_new_data_is_scored_whole_with_its_classes_matched_by_name(run):
    names = np.array(["ant", "bee"])
    (result,) = run((FEATURES, names[LABELS]))
    bees = FEATURES[LABELS == 1] + FEATURES[LABELS == 1][::-1] / 2
    expected = result.model(torch.tensor(bees)).argmax(-1).double().mean().item()
    new = bees, ["bee"] * len(bees)
    for data in (new, {"test": new}):
        figures = egs_experiments.evaluate(result, data)
        assert (figures.test["count"], figures.test["accuracy"]) == (len(bees), expected)
        assert f"{expected:.1%}" in str(figures)
    with pytest.raises(InputError, match="does not know the classes 0, 1"):
        egs_experiments.evaluate(result, (FEATURES, LABELS))
    with pytest.raises(InputError, match="reads 6 features, not 5"):
        egs_experiments.evaluate(result, (FEATURES[:, 1:], names[LABELS]))
    with pytest.raises(InputError, match="reads features, but the data has images"):
        egs_experiments.evaluate(result, (PIXELS, names[LABELS[:60]]))


def test_a_warning_points_at_the_callers_line(run):
    with pytest.warns(UserWarning, match="before EGS starts") as caught:
        run(methods="egs", **{"egs.warmup_epochs": 5})
    assert caught[0].filename == __file__
