"""An exported model, and ``egs predict``, give the probabilities that the run reported."""

import csv
import shutil

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file

from egs.io import files

pytestmark = pytest.mark.slow

MODELS = {
    "resnet": (),
    "cached last stage": ("model.trainable=1", "model.cache_features=true"),
    "cached last block": (
        *("model.arguments.layers=[1,1,1,2]", "model.trainable=layer4.1"),
        "model.cache_features=true",
    ),
    "transformer": ("model.backbone=test_vit", "images.size=32", "images.crop_mode=center"),
    "convnext": ("model.backbone=test_convnext", "images.size=32"),
    "distilled": (
        *("model.backbone=deit_tiny_distilled_patch16_224", "images.size=32"),
        "model.arguments={depth=1, embed_dim=12}",
    ),
}


def save_test_images(run, folder):
    folder.mkdir()
    for index, pixels in enumerate(run.dataset.splits["test"].inputs):
        Image.fromarray(pixels.transpose(1, 2, 0)).save(folder / f"{index:02}.png")
    return sorted(folder.iterdir())


@pytest.fixture
def run(planned, finish):
    run = planned("egs", "training.epochs=2", on="images")
    finish(run)
    return run


@pytest.mark.parametrize("model", MODELS)
def test_export_and_predict_reproduce_the_run(model, cli, planned, finish, tmp_path):
    run = planned("egs", *MODELS[model], on="images")
    result, files = finish(run), save_test_images(run, tmp_path / "images")
    reported = load_file(run.folder / "predictions-worst-group.safetensors")

    assert cli("export", run.folder, "--out", tmp_path / "model").code == 0
    network = timm.create_model(f"local-dir:{tmp_path / 'model'}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    with torch.no_grad():
        exported = network(torch.stack([transform(Image.open(f)) for f in files])).softmax(-1)
    assert network.pretrained_cfg["label_names"] == list(run.dataset.classes)

    rows = cli("predict", run.folder, tmp_path / "images", "--out", tmp_path, "--json").json
    predicted = torch.tensor([row["probabilities"] for row in rows["predictions"]])

    for probabilities in (exported, predicted):
        torch.testing.assert_close(probabilities, reported["test.probabilities"], atol=1e-4, rtol=0)
        correct = probabilities.argmax(-1) == reported["test.labels"]
        assert float(correct.double().mean()) == result["test"]["accuracy"]


def test_predict_writes_a_table_for_the_chosen_rule(cli, run, tmp_path):
    file = save_test_images(run, tmp_path / "images")[3]
    assert cli("predict", tmp_path / "runs", file, "--rule", "last", "--out", tmp_path).code == 0
    (row,) = csv.DictReader((tmp_path / "predictions.csv").read_text().splitlines())
    expected = load_file(run.folder / "predictions-last.safetensors")["test.probabilities"][3]
    assert [float(row[f"p({name})"]) for name in run.dataset.classes] == pytest.approx(
        expected.tolist(), abs=1e-4
    )
    assert (row["image"], row["format_version"]) == (str(file), "1")
    assert row["prediction"] == run.dataset.classes[expected.argmax()]


def test_an_export_scores_a_table_without_splits_as_new(cli, run, tmp_path):
    paths, classes = save_test_images(run, tmp_path / "images"), run.dataset.classes
    lines = [f"{path},{classes[row % len(classes)]}" for row, path in enumerate(paths)]
    (tmp_path / "t.csv").write_text("\n".join(["path,label", *lines]))
    assert cli("export", run.folder, "--out", tmp_path / "model").code == 0
    command = "evaluate", tmp_path / "model", "--data", tmp_path / "t.csv", "--json"
    assert cli(*command).json["test"]["count"] == len(paths)


def test_predict_does_not_flatten_twelve_bit_scans(cli, run, tmp_path):
    grey = Image.open(save_test_images(run, tmp_path / "images")[0]).convert("L")
    grey.save(tmp_path / "8.png")
    Image.fromarray(np.asarray(grey, np.uint16) * 16).save(tmp_path / "12.png")
    command = "predict", run.folder, tmp_path / "12.png", "--out", tmp_path / "out", "--json"
    assert "--pixel-range" in cli(*command).refusal
    deep, usual = cli(*command, tmp_path / "8.png", "--pixel-range", 0, 4080).json["predictions"]
    assert deep["probabilities"] == pytest.approx(usual["probabilities"], abs=1e-5)


def test_an_export_goes_into_no_run_and_beside_no_repair(cli, run, tmp_path):
    assert "never replaced" in cli("export", run.folder, "--out", run.folder).refusal
    other = shutil.copytree(run.folder, tmp_path / "other")
    assert "holds a run" in cli("export", run.folder, "--out", other).refusal
    files.write_json(tmp_path / "model" / "repair.json", {}, "repair")
    assert cli("export", run.folder, "--out", tmp_path / "model").code == 0
    assert [*tmp_path.rglob("repair.json")] == [tmp_path / "model/earlier/1/repair.json"]


def test_text_in_a_table_is_never_a_formula(tmp_path):
    files.write_csv(tmp_path / "t.csv", ["=a", "b", "c", "d"], [["@x,y", "-1", -2.5, "-1+1"]])
    assert (
        tmp_path / "t.csv"
    ).read_text() == "'=a,b,c,d,format_version\n\"'@x,y\",-1,-2.5,'-1+1,1\n"


def test_bad_input_is_refused(cli, run, planned, finish, tmp_path):
    out = ("--out", tmp_path / "out")
    (tmp_path / "empty").mkdir()
    (tmp_path / "bad.jpg").write_text("not an image")
    assert "holds no finished run" in cli("export", tmp_path / "empty", *out).refusal
    assert "only for worst-group, last" in cli("export", run.folder, "--rule", "x", *out).refusal
    assert "holds no images" in cli("predict", run.folder, tmp_path / "empty", *out).refusal
    assert "bad.jpg" in cli("predict", run.folder, tmp_path / "bad.jpg", *out).refusal

    on_features = planned("erm")
    finish(on_features)
    assert "holds 2 runs" in cli("export", tmp_path / "runs", *out).refusal
    assert "trained on features" in cli("export", on_features.folder, *out).refusal

    (tmp_path / "empty/config.json").write_text("{}")
    assert "not written by egs" in cli("export", run.folder, "--out", tmp_path / "empty").refusal

    shutil.copy(run.folder / "gate.safetensors", run.folder / "weights-last.safetensors")
    assert "is damaged" in cli("export", run.folder, "--rule", "last", *out).refusal
    (run.folder / "result.json").unlink()
    assert "not finished" in cli("export", run.folder, *out).refusal
    assert not (tmp_path / "out").exists()
