"""``egs repair`` on each kind of model: what it fits, what it writes and what it leaves alone."""

import csv
import re

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file

from egs_diagnosis import repair as repair_arrays
from egs_experiments.shortcuts.embeddings import open_source

pytestmark = pytest.mark.slow

ROWS = 1800
RANDOM = np.random.default_rng(0)
SPLIT = np.array(["train", "val", "test"])[np.arange(ROWS) % 3]
TRAIN, TEST = SPLIT == "train", SPLIT == "test"
LABELS = RANDOM.integers(2, size=ROWS)
PLACES = LABELS ^ (RANDOM.random(ROWS) < np.where(TRAIN, 0.06, 0.5))
FEATURES = (RANDOM.normal(size=(ROWS, 8)) + np.eye(8)[0] * 2.5 * LABELS[:, None]).astype("f4")
FEATURES[:, 1] += 6 * PLACES
NAMES = np.array(["cat", "dog"])


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def repair(cli, out):
    return lambda *arguments: cli("repair", *arguments, "--out", out, "--json")


@pytest.fixture
def predict(cli, out, tmp_path):
    def probabilities(*arguments):
        found = cli("predict", out, *arguments, "--out", tmp_path / "predicted", "--json").json
        return np.array([row["probabilities"] for row in found["predictions"]])

    return probabilities


@pytest.fixture
def file(tmp_path):
    def save(name="rows.npz", **arrays):
        usual = {"features": FEATURES, "labels": NAMES[LABELS], "split": SPLIT}
        usual |= {"attributes": PLACES, "predictions": NAMES[PLACES]}
        np.savez(tmp_path / name, **{k: v for k, v in (usual | arrays).items() if v is not None})
        return tmp_path / name

    return save


def through_head(out, features):
    layer = torch.nn.Linear(features.shape[1], 2)
    layer.load_state_dict(load_file(out / "linear.safetensors"))
    return layer(torch.tensor(features)).softmax(1).detach().numpy()


def test_a_features_file_gives_a_head_that_torch_and_predict_load(repair, predict, file, out):
    found = repair(file()).json
    expected = repair_arrays(FEATURES[TRAIN], LABELS[TRAIN])
    assert (load_file(out / "linear.safetensors")["weight"].numpy() == expected.weight).all()
    assert (found["evidence"], found["rows"], found["classes"]) == ("strong", 600, ["cat", "dog"])
    probabilities = through_head(out, FEATURES)
    correct = probabilities.argmax(1) == LABELS
    worst = min(correct[TEST & (group == 2 * LABELS + PLACES)].mean() for group in range(4))
    scores = found["held_out"]["test"]
    assert scores["worst_group_accuracy"] == pytest.approx({"original": 0, "repaired": worst})
    assert scores["accuracy"]["repaired"] == pytest.approx(correct[TEST].mean())
    assert worst > 0.75

    np.save(out / "new.npy", FEATURES)
    for path in (out / "new.npy", file()):
        np.testing.assert_allclose(predict(path), probabilities, atol=1e-6)


def test_it_tells_the_cost_in_words(cli, file, out):
    told = cli("repair", file(), "--out", out).out
    assert "taken for a shortcut" in told
    assert "On the test rows, from the original model to this one" in told
    assert "with this head" in cli("repair", file(predictions=None), "--out", out).out


def test_the_page_has_each_group_and_the_rows_that_changed(repair, file, out):
    sites, texts = np.array(["<north>", "south"])[PLACES], [f"<i>{row}" for row in range(ROWS)]
    found = repair(file(attributes=None, site=sites, texts=texts), "--column", "site").json
    assert (found["verdict"], found["attributes_given"]) == ("mended", 600)
    right, judged = through_head(out, FEATURES).argmax(1) == LABELS, SPLIT == "val"
    group = judged & (LABELS == 1) & (PLACES == 0)
    groups, _, changed = (out / "repair.html").read_text().partition("Rows whose answer changed")
    line = groups.partition("dog (site = &lt;north&gt;)</td>")[2].partition("</tr>")[0]
    assert re.findall(r'number">([\d.%]+)', line) == [
        f"{group.sum()}",
        "0.0%",
        f"{right[group].mean():.1%}",
    ]
    fixed, broken = (
        list(map(int, re.findall(r"&lt;i&gt;(\d+)", e))) for e in changed.split("broken")
    )
    assert (len(fixed), len(broken)) == (12, 12)
    assert (judged & right & (PLACES != LABELS))[fixed].all()
    assert (judged & ~right & (PLACES == LABELS))[broken].all()


def test_attributes_and_held_out_labels_cannot_change_the_head(repair, file):
    labels = NAMES[np.where(TRAIN, LABELS, 1 - LABELS)]
    usual = repair(file()).json
    other = repair(file(labels=labels, attributes=RANDOM.permutation(PLACES))).json
    assert other["cross_validated"] == usual["cross_validated"]
    assert list(repair(file(), "--split", "val").json["held_out"]) == ["test"]
    assert repair(file(split=None)).json["rows"] == ROWS


def test_a_model_that_no_head_beats_is_handed_back(cli, repair, predict, file, out):
    logits = FEATURES[:, :1] * [-1.25, 1.25] + [1.5625, -1.5625]  # It ignores the shortcut.
    path = file(predictions=None, logits=logits)
    found = repair(path).json
    assert found["verdict"] == "unchanged"
    assert "What the new head would have done" in (out / "repair.html").read_text()
    np.testing.assert_allclose(predict(path), torch.tensor(logits).softmax(1), atol=1e-4)
    assert repair(path, "--require-mended").code == 1
    assert repair(file(), "--require-mended").code == 0

    assert repair(file(predictions=NAMES[LABELS])).json["verdict"] == "unchanged"
    assert "holds no head" in cli("predict", out, path).refusal
    assert len(list(out.glob("earlier/*/linear.safetensors"))) >= 2


def test_test_rows_steer_nothing(cli, repair, file, out, tmp_path):
    usual, weights = repair(file()).json, load_file(out / "linear.safetensors")
    other = repair(file(labels=NAMES[np.where(TEST, 1 - LABELS, LABELS)])).json
    assert other["reason"] == usual["reason"]
    assert load_file(out / "linear.safetensors")["weight"].equal(weights["weight"])
    assert cli("diagnose", file(), "--split", "val,test", "--out", tmp_path / "found").code == 0
    told = repair(file(), "--diagnosis", tmp_path / "found", "--confirm", 1).json
    assert list(told["held_out"]) == ["val"]


@pytest.mark.parametrize("logits", [None, FEATURES[:, 1:2] * [0, 1] - [0, 3]])
def test_a_diagnosis_of_another_model_is_refused(cli, repair, file, tmp_path, logits):
    outputs = {} if logits is None else {"logits": logits, "predictions": None}
    other = file("other.npz", features=FEATURES[:, ::-1], **outputs)
    assert cli("diagnose", other, "--out", tmp_path / "found").code == 0
    decided = "--diagnosis", tmp_path / "found", "--confirm", 1
    assert "another model" in repair(file(**outputs), *decided).refusal
    assert repair(other, *decided).json["verdict"] == "mended"


def test_classes_that_are_named_by_numbers_keep_their_places(repair, file, out):
    found = repair(file(labels=LABELS, classes=["1", "0"], predictions=None)).json
    predicted = through_head(out, FEATURES).argmax(1)
    rows = open_source(str(out.parent / "rows.npz")).rows("test")
    assert found["classes"] == ["1", "0"]
    assert (predicted[TEST] == rows.labels).mean() > 0.8


def test_a_slice_of_a_diagnosis_is_confirmed_or_rejected(cli, repair, file, tmp_path):
    path, folder = file(), tmp_path / "diagnosis"
    assert cli("diagnose", path, "--split", "val", "--out", folder).code == 0
    decided = [path, "--diagnosis", folder]
    assert repair(*decided, "--confirm", 1).json["evidence"] == "confirmed"
    rejected = repair(*decided, "--reject", 1).json
    assert (rejected["evidence"], rejected["strength"]) == ("rejected", 0)
    assert "no slice 99" in repair(*decided, "--confirm", 99).refusal
    assert "both confirmed and rejected" in repair(*decided, "--confirm", 1, "--reject", 1).refusal
    assert "Say which slices" in repair(*decided).refusal


def test_the_listed_rows_are_filled_in_and_read_back(repair, file, out):
    repair(file())
    path = out / "rows-to-label.csv"
    assert "gives no attributes" in repair(file(), "--attributes", path).refusal
    with path.open() as table:
        rows = list(csv.DictReader(table))
    assert TRAIN[[int(row["row"]) for row in rows]].all()
    for row in rows[:20]:
        row["attribute"] = ("Indoors ", "outdoors")[PLACES[int(row["row"])]]
    with path.open("w", encoding="utf-8-sig") as table:
        writer = csv.DictWriter(table, list(rows[0]), delimiter=";")
        writer.writeheader()
        writer.writerows(rows)
    filled = path.read_bytes()
    found = repair(file(), "--attributes", path).json
    assert (found["evidence"], found["attributes_given"]) == ("confirmed", 20)
    assert path.read_bytes() == filled
    other_data = file(labels=NAMES[1 - LABELS])
    assert "made for other data" in repair(other_data, "--attributes", path).refusal
    assert "not among the rows" in repair(file(), "--attributes", path, "--split", "val").refusal


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ({"labels": 0 * LABELS, "predictions": None}, [], "only one class"),
        ({"features": FEATURES * np.nan}, [], "NaN"),
        ({"split": np.where(np.arange(ROWS) < 12, "train", "test")}, [], "Too few rows"),
        ({}, ["--split", "test"], "kept for scoring"),
        ({"split": None}, ["--split", "val"], "no 'val' rows"),
        ({}, ["--confirm", "1"], "need --diagnosis"),
    ],
)
def test_bad_input_is_named(repair, file, out, arrays, options, message):
    assert message in repair(file(**arrays), *options).refusal
    assert not out.exists()


def test_predict_refuses_other_features_and_a_changed_head(cli, repair, file, out, tmp_path):
    repair(file())
    np.save(tmp_path / "narrow.npy", FEATURES[:, :3])
    assert "this model reads 8" in cli("predict", out, tmp_path / "narrow.npy").refusal
    kept = (out / "linear.safetensors").read_bytes()
    repair(file(), "--split", "val")
    (out / "linear.safetensors").write_bytes(kept)
    assert "does not belong" in cli("predict", out, file()).refusal


def test_a_run_with_a_hidden_layer_keeps_it(cli, repair, predict, file, out, tmp_path):
    path, runs = file(predictions=None), tmp_path / "runs"
    settings = ["methods=erm", "seeds=1", "training.epochs=1", "model.backbone=mlp"]
    trained = cli("run", "table", "--data", path, "--out", runs, *(f"--set={s}" for s in settings))
    assert trained.code == 0, trained.err
    before = {each: each.read_bytes() for each in runs.rglob("*") if each.is_file()}
    assert "flatter" in repair(runs, "--data", path).json["notes"][-1]
    hidden = open_source(str(runs), path).rows("test").features
    np.testing.assert_allclose(predict(path)[TEST], through_head(out, hidden), atol=1e-5)
    for folder in (runs, next(runs.rglob("result.json")).parent):
        assert "--out" in cli("repair", runs, "--data", path, "--out", folder).refusal
    assert before == {each: each.read_bytes() for each in runs.rglob("*") if each.is_file()}


def test_a_timm_model_is_saved_whole(cli, repair, predict, out, tmp_path):
    lines = ["path,label"]
    for row in range(40):
        pixels = np.random.default_rng(row).integers(60, size=(16, 16, 3), dtype=np.uint8)
        pixels[..., row % 2] += 190
        Image.fromarray(pixels).save(tmp_path / f"{row}.png")
        lines.append(f"{row}.png,{NAMES[row % 2]}")
    (table := tmp_path / "table.csv").write_text("\n".join(lines))
    torch.manual_seed(0)
    network = timm.create_model("test_resnet", num_classes=2)
    network.pretrained_cfg |= {"input_size": (3, 32, 32)}
    timm.models._hub.save_for_hf(network, model := tmp_path / "timm", safe_serialization=True)

    assert repair(model, "--data", table, "--classes", "dog,cat").json["rows"] == 40
    loaded = timm.create_model(f"local-dir:{out}", pretrained=True)
    assert loaded.fc.weight.equal(load_file(out / "linear.safetensors")["weight"])
    assert loaded.conv1[0].weight.equal(network.conv1[0].weight)
    assert loaded.pretrained_cfg["label_names"] == ["dog", "cat"]
    assert predict(tmp_path / "0.png", tmp_path / "1.png").argmax(1).tolist() == [1, 0]
    assert "no validation or test rows" in cli("evaluate", out, "--data", table).refusal
    assert "holds the original" in repair(out, "--data", table).refusal
    assert cli("repair", out, "--data", table, "--out", tmp_path / "again").code == 0

    splits = ["split", *["train"] * 6, *["val"] * 28, *["test"] * 6]
    table.write_text("\n".join(map(",".join, zip(lines, splits, strict=True))))
    assert repair(model, "--data", table, "--classes", "dog,cat", "--split", "val").code == 0
    scored = cli("evaluate", out, "--data", table, "--json").json
    assert ("val" in scored, scored["test"]["count"]) == (False, 6)

    table.write_text(table.read_text().replace(",test", ",train"))
    untested = repair(model, "--data", table, "--classes", "dog,cat", "--split", "val")
    assert (untested.code, "No test split" in untested.err) == (0, False)

    published = load_file(out / "splits.safetensors")
    telling = {name for name, values in published.items() if values.any()}
    assert telling == {"keys", "rows", "encoding"}  # Every row was fitted, which is split 0.


def test_the_repair_of_a_run_on_a_plain_table_reads_such_a_table(cli, repair, predict, tmp_path):
    lines = (f"{a},{b},{label}" for (a, b, *_), label in zip(FEATURES, LABELS, strict=True))
    (table := tmp_path / "t.csv").write_text("\n".join(["p,q,label", *lines]))
    short = "--method", "erm", "--seeds", 1, "--set", "training.epochs=2"
    assert cli("run", "table", "--data", table, *short, "--out", tmp_path / "runs").code == 0
    assert repair(tmp_path / "runs", "--data", table).code == 0
    np.save(tmp_path / "rows.npy", FEATURES[:, :2])
    assert predict(table) == pytest.approx(predict(tmp_path / "rows.npy"), abs=1e-5)
