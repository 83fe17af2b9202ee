"""``egs diagnose`` on each kind of model: which rows it uses, what it finds and what it writes."""

import csv
import re
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from egs_diagnosis import Diagnosis
from egs_experiments.shortcuts.embeddings import open_source
from egs_experiments.trained import class_names

pytestmark = pytest.mark.slow

ROWS = 600
RANDOM = np.random.default_rng(0)
LABELS = RANDOM.integers(2, size=ROWS)
GROUP = (LABELS == 1) & (RANDOM.random(ROWS) < 0.3)  # Dogs that look like cats.
LOOKS = LABELS * ~GROUP
FEATURES = RANDOM.normal(size=(ROWS, 8)) + 8 * np.eye(8)[LOOKS]
SPLIT = RANDOM.choice(["train", "val", "test"], ROWS)
NAMES = np.array(["cat", "dog"])


@pytest.fixture
def diagnose(cli, tmp_path):
    return lambda *arguments: cli("diagnose", *arguments, "--out", tmp_path / "out", "--json")


@pytest.fixture
def file(tmp_path):
    def save(**arrays):
        np.savez(tmp_path / "rows.npz", **{"features": FEATURES, "labels": LABELS, **arrays})
        return tmp_path / "rows.npz"

    return save


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """A table of red cats and blue dogs, of which those in the group are red too."""
    folder = tmp_path_factory.mktemp("photos")
    lines = ["path,label,camera"]
    for row in range(240):
        pixels = np.random.default_rng(row).integers(60, size=(16, 16, 3), dtype=np.uint8)
        pixels[..., 2 * LOOKS[row]] += 190
        Image.fromarray(pixels).save(folder / f"{row}.png")
        lines.append(f"{row}.png,{NAMES[LABELS[row]]},{'old' if GROUP[row] else 'new'}")
    (folder / "table.csv").write_text("\n".join(lines))
    return folder


@pytest.fixture(scope="module")
def colour_model(photos, tmp_path_factory):
    """A timm folder whose model answers by colour, with the outputs dog and cat in that order."""
    torch.manual_seed(0)
    network = timm.create_model("test_resnet", num_classes=2).eval()
    network.pretrained_cfg |= {"input_size": (3, 64, 64), "crop_pct": 1.0}
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    pair = [transform(Image.open(photos / f"{(look == LOOKS).argmax()}.png")) for look in (1, 0)]
    with torch.no_grad():
        means = network.forward_head(network.forward_features(torch.stack(pair)), pre_logits=True)
        network.fc.weight.copy_(means)
        network.fc.bias.copy_(-means.square().sum(1) / 2)
    folder = tmp_path_factory.mktemp("timm")
    config = {"label_names": ["dog", "cat"]}
    timm.models._hub.save_for_hf(network, folder, config, safe_serialization=True)
    return folder


def members(folder):
    with (folder / "out" / "rows.csv").open() as table:
        return [row for row in csv.DictReader(table) if "1" in row["slices"].split()]


def page(folder):
    return (folder / "out" / "diagnosis.html").read_text()


def traits(found):
    return [(each["column"], each["value"]) for each in found["slices"][0]["traits"]]


@pytest.mark.parametrize(
    "outputs",
    [
        {"probabilities": 0.1 + 0.8 * LOOKS},
        {"logits": 3.0 * np.eye(2)[LOOKS]},
        {"predictions": LOOKS},
        {"predictions": LOOKS, "probabilities": np.full(ROWS, 0.2)},  # A tuned threshold.
    ],
)
def test_a_features_file_is_diagnosed_on_its_held_out_rows(diagnose, file, tmp_path, outputs):
    site = np.where(GROUP, "north", "south")
    found = diagnose(file(split=SPLIT, classes=NAMES, site=site, **outputs)).json
    held_out = SPLIT == "val"
    assert (found["rows"], found["splits"]) == (held_out.sum(), ["val"])
    assert found["accuracy"] == pytest.approx(1 - GROUP[held_out].mean())
    assert (found["slices"][0]["class"], traits(found)) == ("dog", [("site", "north")])
    assert {int(row["row"]) for row in members(tmp_path)} == {*np.flatnonzero(GROUP & held_out)}
    rule = Diagnosis.load(tmp_path / "out").slices[0].rule
    assert (rule.members(FEATURES, LABELS) == GROUP).all()
    assert not found["notes"]


def test_training_rows_get_a_warning(diagnose, file):
    warning = f"{(SPLIT == 'train').sum()} of these rows are training rows"
    path = file(split=SPLIT, predictions=LOOKS)
    assert warning in diagnose(path, "--split", "all").json["notes"][0]
    assert not diagnose(path, "--split", "val").json["notes"]
    only_training = file(split=np.full(ROWS, "train"), predictions=LOOKS)
    assert "600 of these rows are training rows" in diagnose(only_training).json["notes"][0]


def test_a_features_file_shows_its_texts_and_images(diagnose, file, photos, tmp_path):
    texts = np.where(GROUP, "It <b>never</b> barks" + 300 * ".", "It barks")
    diagnose(file(predictions=LOOKS, texts=texts))
    assert "&lt;<mark>b</mark>&gt;<mark>never</mark>" in page(tmp_path)
    path = file(predictions=LOOKS, names=[f"{row % 240}.png" for row in range(ROWS)])
    assert diagnose(path, "--images", photos).code == 0
    assert page(tmp_path).count("data:image/jpeg") == 32
    assert "it is missing" in diagnose(path, "--images", tmp_path).refusal


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ({}, [], "no outputs of a model"),
        ({"probabilities": 3.0 * np.eye(2)[LOOKS]}, [], "If these are logits"),
        ({"probabilities": np.where(GROUP, np.nan, 0.5)}, [], f"index {GROUP.argmax()}"),
        ({"predictions": LOOKS[1:]}, [], "one value for each of the 600 rows"),
        ({"predictions": LOOKS, "labels": 0 * LABELS}, [], "only one class"),
        ({"predictions": LOOKS}, ["--split", "val"], "no 'val' rows"),
        ({"predictions": LOOKS}, ["--data", "."], "is no model"),
        ({"predictions": LOOKS}, ["--alpha", "5"], "alpha must be"),
    ],
)
def test_bad_input_is_named(diagnose, file, tmp_path, arrays, options, message):
    assert message in diagnose(file(**arrays), *options).refusal
    assert not (tmp_path / "out").exists()


def test_the_summary_names_the_slice_and_the_page(cli, file, tmp_path):
    outcome = cli("diagnose", file(predictions=LOOKS, classes=NAMES), "--out", tmp_path / "out")
    assert f"1. Class dog, mistaken for cat\n   {GROUP.sum()} rows" in outcome.out
    assert str(tmp_path / "out" / "diagnosis.html") in outcome.out


def test_the_rows_of_a_slice_that_is_not_confirmed_are_listed(diagnose, file, tmp_path):
    features = np.random.default_rng(0).normal(size=(ROWS, 3)) + np.eye(3)[0] * 2 * LABELS[:, None]
    found = diagnose(file(features=features, logits=(features[:, :1] - 1) * [-1, 1])).json
    assert found["slices"][0]["verdict"] == "edge"
    with (tmp_path / "out" / "rows.csv").open() as table:
        listed = ["1" in row["other_slices"].split() for row in csv.DictReader(table)]
    assert listed == Diagnosis.load(tmp_path / "out").slices[0].members.tolist()


def test_someone_elses_file_is_not_replaced(diagnose, file, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "rows.csv").write_text("mine")
    assert "was not written by egs" in diagnose(file(predictions=LOOKS)).refusal


def test_a_run_is_diagnosed_on_the_splits_that_it_held_out(cli, diagnose, file, tmp_path):
    path, runs = file(site=np.where(GROUP, "north", "south")), tmp_path / "runs"
    settings = ["methods=erm", "seeds=1", "training.epochs=3", "selection.rules=last"]
    trained = cli("run", "table", "--data", path, "--out", runs, *(f"--set={s}" for s in settings))
    assert trained.code == 0, trained.err
    source = open_source(str(runs), path)
    held_out = np.concatenate([source.rows(name).numbers for name in ("val", "test")])
    rows = source.rows("train")
    assert sorted([*rows.numbers, *held_out]) == list(range(ROWS))
    assert (rows.labels == LABELS[rows.numbers]).all()
    assert rows.columns["site"] == np.where(GROUP, "north", "south")[rows.numbers].tolist()
    assert diagnose(runs, "--data", path, "--split", "val,test").json["rows"] == len(held_out)

    edited = diagnose(runs, "--data", file(features=FEATURES + 0.01)).json
    assert edited["rows"] == len(source.rows("val").numbers)
    moved = file(features=FEATURES[::-1] + 0.01, labels=LABELS[::-1])
    assert "version of the data" in diagnose(runs, "--data", moved).refusal
    features = np.random.default_rng(9).normal(size=FEATURES.shape)
    np.savez(other := tmp_path / "other.npz", features=features, labels=LABELS[::-1])
    assert diagnose(runs, "--data", other).json["rows"] == ROWS


def test_an_export_knows_its_training_rows(cli, photos, tmp_path):
    table, runs = photos / "table.csv", tmp_path / "runs"
    settings = ["methods=erm", "seeds=1", "training.epochs=1", "images.size=16"]
    settings += ["model.backbone=test_resnet", "model.weights=random", "optimizer.warmup_epochs=0"]
    trained = cli("run", "table", "--data", table, "--out", runs, *(f"--set={s}" for s in settings))
    assert trained.code == 0, trained.err
    assert cli("export", runs, "--out", tmp_path / "export").code == 0
    run, export = (open_source(str(each), table) for each in (runs, tmp_path / "export"))
    assert (export.sizes, export.trained_on) == (run.sizes, ("train",))
    np.testing.assert_allclose(export.rows("val").features, run.rows("val").features, atol=1e-5)

    published = load_file(tmp_path / "export" / "splits.safetensors")
    telling = {name for name, values in published.items() if values.any()}
    assert telling == {"keys", "rows", "splits", "encoding"}


def test_a_timm_model_shows_its_slice_with_grad_cam(diagnose, colour_model, photos, tmp_path):
    found = diagnose(colour_model, "--data", photos / "table.csv", "--occlusions", 110).json
    assert page(tmp_path).count('<img class="region') == 2
    assert (found["rows"], found["classes"]) == (240, ["dog", "cat"])
    assert found["accuracy"] == pytest.approx(1 - GROUP[:240].mean())
    assert traits(found) == [("camera", "old")]
    assert {row["name"] for row in members(tmp_path)} == {
        f"{row}.png" for row in np.flatnonzero(GROUP[:240])
    }
    assert len(re.findall('<img class="heat"', page(tmp_path))) == 16


def test_a_state_dict_needs_its_outputs_named(diagnose, colour_model, photos):
    given = ["test_resnet", "--data", photos / "table.csv", "--set", "images.size=64"]
    given += ["--occlusions", 0]
    given += ["--set", f"model.weights={colour_model / 'model.safetensors'}"]
    assert "--classes cat,dog" in diagnose(*given).refusal
    assert "not one of the model's outputs" in diagnose(*given, "--classes", "dog,cow").refusal
    found = diagnose(*given, "--classes", "dog,cat").json
    assert found["accuracy"] == pytest.approx(1 - GROUP[:240].mean())


def test_numbers_in_a_plainly_wrong_order_are_refused(diagnose, colour_model, photos):
    lines = [f"{row}.png,{LABELS[row] if row % 9 else -1}" for row in range(120)]
    (table := photos / "numbers.csv").write_text("\n".join(["path,label", *lines]))
    assert "--classes" in diagnose(colour_model, "--data", table).refusal
    assert "are 1,0" in diagnose(colour_model, "--data", table, "--classes", "0,1").refusal
    found = diagnose(colour_model, "--data", table, "--classes", "1,0", "--occlusions", 0).json
    assert (found["rows"], found["accuracy"] > 0.8) == (106, True)


def test_evaluate_takes_the_same_models_and_checks_the_same_order(cli, colour_model, photos):
    lines = [f"{row}.png,{NAMES[LABELS[row]]},{LABELS[row]}" for row in range(60)]
    (table := photos / "both.csv").write_text("\n".join(["path,label,number", *lines]))
    given = "evaluate", colour_model, "--data", table, "--json"
    assert cli(*given).json["test"]["accuracy"] == pytest.approx(1 - GROUP[:60].mean())
    assert "--classes" in cli(*given, "--set", "data.label_column=number").refusal
    weights = f"model.weights={colour_model / 'model.safetensors'}"
    recipe = cli(
        "evaluate", "table", "--set", "model.backbone=test_resnet", "--set", weights, *given[2:]
    )
    assert "images.size=160" in recipe.json["notes"][-1]


def test_a_compiled_models_checkpoint_is_read_and_its_order_checked(cli, colour_model, photos):
    state = load_file(colour_model / "model.safetensors")
    state = {f"_orig_mod.module.{key}": value for key, value in state.items()}
    torch.save({"epoch": 3, "model_state_dict": state}, photos / "compiled.pt")
    lines = [f"{row}.png,{NAMES[LABELS[row]]},test" for row in range(120)]
    (table := photos / "tested.csv").write_text("\n".join(["path,label,split", *lines]))
    settings = "model.backbone=test_resnet", f"model.weights={photos / 'compiled.pt'}"
    refusal = cli("evaluate", "table", "--data", table, *(f"--set={e}" for e in settings)).refusal
    assert "if its outputs are dog,cat" in refusal


def test_columns_of_outputs_in_a_plainly_wrong_order_are_refused(diagnose, file):
    arrays = {"labels": NAMES[LABELS], "logits": np.eye(2)[1 - LOOKS]}
    assert "an array 'classes'" in diagnose(file(**arrays)).refusal
    for stated in ({"classes": NAMES}, {"labels": LABELS}):
        assert "another order" in diagnose(file(**arrays | stated)).refusal
    assert "--no-check-order" in diagnose(file(**arrays)).refusal
    assert diagnose(file(**arrays), "--no-check-order").json["accuracy"] < 0.2
    assert diagnose(file(**arrays, classes=NAMES[::-1])).json["accuracy"] > 0.8


def test_classes_are_matched_by_any_of_their_names_or_as_image_folder_sorts_them():
    def matched(found, own, outputs=None):
        probe = SimpleNamespace(labels=np.arange(len(found)))
        dataset = SimpleNamespace(classes=found, classes_for=lambda _: found)
        return class_names.match(dataset, own, (), probe, lambda: outputs).positions.tolist()

    imagenet = tuple(timm.data.ImageNetInfo().label_names())
    assert matched(("Great_White_Shark", "n01440764", "goldfish"), imagenet) == [2, 0, 1]
    numbers = tuple(map(str, range(12)))
    for order in (np.arange(12), np.argsort(np.argsort(numbers))):
        assert matched(numbers, numbers, np.eye(12)[order]) == order.tolist()


def test_features_come_through_a_named_backbones_own_transform(cli, colour_model, photos, tmp_path):
    network = timm.create_model(f"local-dir:{colour_model}", pretrained=True).eval()
    lines = [f"{row}.png,{row % 2},{('train', 'val', 'test')[row // 2]}" for row in range(6)]
    (photos / "few.csv").write_text("\n".join(["path,label,split", *lines]))
    given = ["table", "--data", photos / "few.csv", "--set", "model.backbone=test_resnet"]
    given += ["--set", f"model.weights={colour_model / 'model.safetensors'}"]
    assert "images.size=160" in cli("features", *given, "--out", tmp_path).err
    stated = timm.data.resolve_data_config(timm.get_pretrained_cfg("test_resnet").to_dict())
    image = timm.data.create_transform(**stated)(Image.open(photos / "0.png"))
    expected = network.forward_head(network.forward_features(image[None]), pre_logits=True)
    found = np.load(tmp_path / "features.npz")["features"][:1]
    np.testing.assert_allclose(found, expected.detach(), atol=1e-4)


def test_one_logit_is_that_of_the_second_class(photos, tmp_path):
    network = timm.create_model("test_resnet", num_classes=1)
    torch.nn.init.zeros_(network.fc.weight)
    torch.nn.init.ones_(network.fc.bias)
    save_file(network.state_dict(), tmp_path / "one.safetensors")
    settings = [f"model.weights={tmp_path / 'one.safetensors'}", "images.size=16"]
    source = open_source("test_resnet", photos / "table.csv", settings, classes=["cat", "dog"])
    assert source.rows("all").probabilities[:, 1] == pytest.approx(1 / (1 + np.exp(-1)))


def test_a_validation_split_made_of_training_rows_is_not_held_out(colour_model, photos):
    lines = [f"{row}.png,{NAMES[LABELS[row]]},{('train', 'test')[row % 2]}" for row in range(240)]
    (photos / "split.csv").write_text("\n".join(["path,label,split", *lines]))
    source = open_source(str(colour_model), photos / "split.csv")
    assert (source.sizes, source.trained_on) == ({"train": 120, "test": 120}, ("train",))


def test_a_hugging_face_classifier_gives_its_own_answers(diagnose, tmp_path):
    transformers = pytest.importorskip("transformers")
    folder, words = tmp_path / "bert", ["purrs", "barks", "it", "often"]
    folder.mkdir()
    (folder / "vocab.txt").write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", *words]))
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = transformers.BertConfig(
        vocab_size=9,
        num_hidden_layers=1,
        initializer_range=1.0,
        id2label={0: "DOG", 1: "CAT"},
        **sizes,
    )
    torch.manual_seed(0)
    network = transformers.BertForSequenceClassification(config).eval()
    network.save_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.save_pretrained(folder)
    texts = [f"it {'often ' * (row % 3)}{words[look]} {row}" for row, look in enumerate(LOOKS)]
    lines = [f"{text},{label}" for text, label in zip(texts, NAMES[LABELS], strict=True)]
    (tmp_path / "texts.csv").write_text("\n".join(["text,label", *lines]))

    rows = open_source(str(folder), tmp_path / "texts.csv").rows("all")
    with torch.no_grad():
        logits = network(**tokenizer(texts, padding=True, return_tensors="pt")).logits
    np.testing.assert_allclose(rows.probabilities, logits.softmax(1)[rows.numbers], atol=1e-4)
    assert (rows.labels == 1 - LABELS[rows.numbers]).all()
    found = diagnose(folder, "--data", tmp_path / "texts.csv").json
    assert "Removing one word changes the answer" in page(tmp_path)
    assert found["accuracy"] == pytest.approx((logits.argmax(1).numpy() != LABELS).mean())
