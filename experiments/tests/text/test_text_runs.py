"""Training on text, and what is done with the model afterwards."""

import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch

import egs_experiments
from egs.io import InputError
from egs_experiments import data, methods
from egs_experiments.data.civilcomments import IDENTITIES
from egs_experiments.models.architecture import ModelFactory
from egs_experiments.recipes.schema import ModelSettings
from egs_experiments.trained import predict
from egs_experiments.trained.classifiers import open_model
from egs_experiments.trained.run_model import Trained

pytestmark = pytest.mark.slow

transformers = pytest.importorskip("transformers")

NEEDS_IMAGES = {"hex", "intrinsic-guidance", "masktune", "oracle-guidance", "rebias", "sifer"}
TEXTS = ["good film", "the plot was very very long bad", ""]


def result_in(folder):
    return json.loads((folder / "result.json").read_text())


@pytest.mark.parametrize("pooling", ["mean", "classifier"])
def test_a_run_learns_and_its_export_gives_the_same_outputs(
    train, cli, encoder, reviews, tmp_path, pooling
):
    source = shutil.copytree(encoder, tmp_path / "source")
    settings = "training.epochs=10", "optimizer.lr=0.01", "model.max_tokens=9"
    outcome = train(*settings, f"model.pooling={pooling}", f"model.backbone={source}", method="egs")
    assert outcome.code == 0, outcome.err
    shutil.rmtree(source)
    run, export = next(tmp_path.glob("runs/**/seed-1")), tmp_path / "export"
    result, dataset = result_in(run), data.load("table", reviews)
    assert result["test"]["accuracy"] > 0.85
    long = sum(len(t.split()) > 7 for s in dataset.splits.values() for t in s.inputs.columns[0])
    assert f"{long} of 128 texts were cut" in " ".join(result["notes"])
    rule = result["selection"]["rule"]
    stored = safetensors.torch.load_file(run / f"predictions-{rule}.safetensors")
    again = predict.probabilities(Trained.load(run), dataset.splits["test"].inputs)
    torch.testing.assert_close(again, stored["test.probabilities"])

    assert [cli("export", run, "--out", export).code for _ in range(2)] == [0, 0]
    batch = transformers.AutoTokenizer.from_pretrained(export)(
        TEXTS, padding=True, truncation=True, return_tensors="pt"
    )
    if pooling == "classifier":
        auto = transformers.AutoModelForSequenceClassification
        logits = auto.from_pretrained(export)(**batch).logits
    else:
        states = transformers.AutoModel.from_pretrained(export)(**batch).last_hidden_state
        head, mask = safetensors.torch.load_file(export / "head.safetensors"), batch.attention_mask
        logits = (states * mask[..., None]).sum(1) / mask.sum(1, True) @ head["weight"].T
        logits += head["bias"]
    given = [part for text in TEXTS for part in ("--text", text)]
    for model in (run, export):
        rows = cli("predict", model, *given, "--out", tmp_path / "p", "--json").json["predictions"]
        found = torch.tensor([row["probabilities"] for row in rows])
        torch.testing.assert_close(found, logits.softmax(-1))
    with pytest.raises(InputError, match="single texts, not pairs"):
        predict.probabilities(open_model(str(export)), data.Texts(TEXTS, TEXTS))
    assert "transformers backbone" in cli("explain", run, "--out", tmp_path / "e").refusal


def test_predict_reads_tables_and_lines(train, cli, tmp_path):
    assert train().code == 0
    (tmp_path / "a.txt").write_text("good, film\n\n#bad\n")
    (tmp_path / "b.csv").write_text("text\ngood, film\n#bad\n")
    paths = tmp_path / "a.txt", tmp_path / "b.csv"
    rows = cli("predict", tmp_path / "runs", *paths, "--out", tmp_path, "--json").json
    assert [row["text"] for row in rows["predictions"]] == ["good, film", "#bad"] * 2


def test_features_are_each_texts_own_whatever_its_batch(cli, encoder, reviews, tmp_path):
    backbone = f"model.backbone={encoder}"
    assert (
        cli("features", "table", "--data", reviews, "--set", backbone, "--out", tmp_path).code == 0
    )
    model = transformers.AutoModel.from_pretrained(encoder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(encoder)
    texts = data.load("table", reviews).splits["train"].inputs.columns[0][:8]
    with torch.no_grad():
        alone = [model(**tokenizer(t, return_tensors="pt"))[0][0].mean(0) for t in texts]
    found = np.load(tmp_path / "features.npz")["features"][:8]
    np.testing.assert_allclose(found, torch.stack(alone), atol=1e-5)


@pytest.mark.parametrize(("mode", "place"), [("cls_token", 0), ("lasttoken", -1)])
def test_a_sentence_encoder_gives_its_own_embeddings(cli, encoder, reviews, tmp_path, mode, place):
    folder = shutil.copytree(encoder, tmp_path / "model")
    steps = [{"type": f"models.{each}", "path": each} for each in ("", "Pooling", "Normalize")]
    (folder / "modules.json").write_text(json.dumps(steps))
    (folder / "Pooling").mkdir()
    (folder / "Pooling/config.json").write_text(json.dumps({f"pooling_mode_{mode}": True}))
    backbone = f"model.backbone={folder}"
    assert (
        cli("features", "table", "--data", reviews, "--set", backbone, "--out", tmp_path).code == 0
    )
    text = data.load("table", reviews).splits["train"].inputs.text(0)
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt")
    state = transformers.AutoModel.from_pretrained(folder)(**tokens)[0][0, place].detach()
    found = np.load(tmp_path / "features.npz")["features"][0]
    np.testing.assert_allclose(found, state / state.norm(), atol=1e-5)


def test_a_batch_is_as_long_as_its_longest_pair(encoder):
    model = ModelFactory(ModelSettings(backbone=str(encoder)), None, 2, 0).build()
    tokens = model.backbone.tokenizer(data.Texts(["a", "a film", "a " * 50], ["bad", "good", "a"]))
    batch = tokens.batch(np.array([0, 1]))
    assert batch[..., 1].tolist() == [[1, 1, 1, 1, 1, 0], [1] * 6]
    assert batch[1, :, 2].tolist() == [0, 0, 0, 0, 1, 1]
    assert (tokens.cut, tokens.lengths[2]) == (1, 32)


@pytest.mark.parametrize(("trainable", "first"), [(1, "layer.1"), (2, "layer.0"), ("head", None)])
def test_the_last_layers_can_train_alone(encoder, trainable, first):
    settings = ModelSettings(backbone=str(encoder), trainable=trainable)
    backbone = ModelFactory(settings, None, 2, 0).build().backbone
    names = [name for name, each in backbone.named_parameters() if each.requires_grad]
    assert first in names[0] if first else not names


@pytest.mark.parametrize("method", methods.METHODS)
def test_every_method_runs_on_text_or_says_why_not(train, method):
    outcome = train("limits.steps_per_epoch=1", "limits.eval_examples=32", method=method)
    if method in NEEDS_IMAGES:
        assert "image" in outcome.refusal
    else:
        assert outcome.code == 0, outcome.err


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("model.backbone=resnet18", "holds text"),
        ("model.max_tokens=33", "5 to 32 tokens"),
        ("model.arguments.trust_remote_code=true", "has no 'trust_remote_code'"),
        ("model.arguments.num_attention_heads=5", "model.arguments"),
        ("model.arguments.hidden_act=nothing", "model.arguments"),
        ("model.arguments.num_hidden_layers=3", "model.arguments"),
    ],
)
def test_settings_that_cannot_work(train, setting, message):
    assert message in " ".join(train(setting).refusal.split())


def test_code_in_a_models_folder_is_never_run(train, encoder, tmp_path):
    folder = shutil.copytree(encoder, tmp_path / "custom")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.C", "AutoModel": "own.M"}}
    (folder / "config.json").write_text(json.dumps(config))
    assert "never runs" in " ".join(train(f"model.backbone={folder}").refusal.split())
    assert not (tmp_path / "ran").exists()


def test_a_folder_without_a_tokenizer_is_refused(train, encoder, tmp_path):
    ignore = shutil.ignore_patterns("tokenizer*", "vocab*")
    folder = shutil.copytree(encoder, tmp_path / "bare", ignore=ignore)
    assert "tokenizer" in train(f"model.backbone={folder}").refusal


def test_without_transformers_the_install_command_is_given(train, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert "egs-toolkit[huggingface]" in train().refusal


def test_texts_in_memory_are_the_same_run_as_their_table(encoder, reviews, tmp_path):
    def run(given, **more):
        settings = {"model.backbone": encoder, "training.epochs": 1, **more}
        settings |= {"data.attribute_words": ["never"], "data.allow_copies": True}
        return egs_experiments.run(
            "table", given, methods="erm", seeds=1, settings=settings, out=tmp_path
        )[0]

    frame, result = pd.read_csv(reviews), run(reviews)
    splits = {name: (part.text, part.label) for name, part in frame.groupby("split")}
    for form in (frame, splits, {name: list(column) for name, column in frame.items()}):
        assert run(form) == result  # Other data would be refused in this folder.
    figures = egs_experiments.evaluate(result, frame)
    assert figures.test["groups"] == result.test["groups"]
    pairs = list(zip(frame.text, frame.text, strict=True))
    with pytest.raises(InputError, match="single texts, but the data has pairs"):
        egs_experiments.evaluate(result, (pairs, frame.label))
    ids = np.random.default_rng(0).integers(30_000, size=(128, 16))
    for inputs, message in [
        (ids, "token ids"),
        ([str(row) for row in ids.tolist()], "strings that hold numbers"),
        ([*frame.text[:-1], float("nan")], "index 127: the input is nan"),
    ]:
        with pytest.raises(InputError, match=message):
            run((inputs, frame.label))


def test_a_head_on_the_real_minilm_learns_sentiment(tmp_path):
    words = {
        "good": ["wonderful", "excellent", "delightful", "superb", "great", "lovely", "brilliant"],
        "bad": ["terrible", "awful", "dreadful", "horrible", "poor", "boring", "disappointing"],
    }

    def sentences(adjectives):
        nouns = ("film", "meal", "hotel", "book", "concert", "trip")
        rows = [(label, word) for label in words for word in words[label][adjectives]]
        return [(f"The {noun} was {word}.", label) for label, word in rows for noun in nouns]

    name = "sentence-transformers/all-MiniLM-L6-v2"
    try:
        transformers.AutoConfig.from_pretrained(name)
    except OSError:
        pytest.skip("MiniLM cannot be downloaded here.")
    given = {"train": sentences(slice(4)), "val": sentences(slice(4, 5))}
    given["test"] = sentences(slice(5, 7))
    frozen = {"backbone": name, "trainable": "head", "cache_features": True}
    settings = {"model": frozen, "selection.rules": "last"}
    (result,) = egs_experiments.run(
        "table", given, methods="erm", seeds=1, settings=settings, out=tmp_path
    )
    assert result.test["accuracy"] > 0.9  # On adjectives that training never showed.
    assert result.predict(["I loved it.", "I hated it."]) == ["good", "bad"]


@pytest.mark.parametrize(("recipe", "groups"), [("civilcomments", 16), ("multinli", 6)])
def test_a_text_benchmark_trains_with_its_baselines(recipe, groups, encoder, reviews, tmp_path):
    texts, random = pd.read_csv(reviews).text.tolist() * 2, np.random.default_rng(0)
    if recipe == "civilcomments":
        frame = pd.DataFrame(random.random((256, 9)), columns=["toxicity", *IDENTITIES])
        frame = frame.assign(
            comment_text=texts, split=np.repeat(["train", "val", "test"], [64, 96, 96])
        )
        frame.to_csv(tmp_path / "all_data_with_identities.csv")
    else:
        columns = {"premise": texts, "hypothesis": texts[::-1], "label": np.arange(256) % 3}
        pd.DataFrame(columns).to_json(tmp_path / "train.jsonl", orient="records", lines=True)
    settings = {"model.backbone": str(encoder), "model.max_tokens": 32, "training.epochs": 1}
    settings |= {"method.dfr.fits": 1, "method.dfr.inverse_strengths": [1]}
    results = egs_experiments.run(
        recipe,
        tmp_path,
        methods=["erm", "group-dro", "dfr"],
        seeds=1,
        settings=settings,
        out=tmp_path / "runs",
    )
    assert len({result.weights_hash for result in results}) == 3
    assert [len(result.test["groups"]) for result in results] == [groups] * 3


def test_a_released_multinli_run_keeps_its_optimiser(encoder, reviews, tmp_path):
    texts = pd.read_csv(reviews).text.tolist()
    columns = {"premise": texts, "hypothesis": texts[::-1], "label": np.arange(len(texts)) % 3}
    pd.DataFrame(columns).to_json(tmp_path / "train.jsonl", orient="records", lines=True)

    def run(**more):
        settings = {"model.backbone": str(encoder), "model.max_tokens": 32, "training.epochs": 1}
        settings |= more
        return egs_experiments.run(
            "multinli", tmp_path, methods="erm", seeds=1, settings=settings, out=tmp_path / "runs"
        )

    (old,) = run(**{"optimizer.weight_decay": 0.01, "optimizer.schedule": "cosine"})
    record = json.loads((old.folder / "run.json").read_text())
    del record["stated"]
    (old.folder / "run.json").write_text(json.dumps(record))
    assert run() == [old]
