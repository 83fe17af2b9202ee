"""Features read the same however they were saved, and nothing in their file is lost unsaid."""

import numpy as np
import pandas
import pytest
import torch
from safetensors.numpy import save_file

from egs.io import InputError
from egs_tables.features import read_features

X = np.arange(48, dtype=np.float32).reshape(12, 4)
Y = np.arange(12) % 2
A = np.arange(12) // 2 % 3
SPLIT = np.repeat(["train", "val", "test"], [6, 2, 4])
PETS = ["dog", "cat"]


@pytest.fixture
def read(tmp_path):
    def save_and_read(options=None, **arrays):
        arrays = {"features": X, "labels": Y, **arrays}
        np.savez(tmp_path / "f.npz", **{k: v for k, v in arrays.items() if v is not None})
        return read_features(tmp_path / "f.npz", **(options or {}))

    return save_and_read


def lone_arrays(folder):
    for name, array in {"resnet": X, "y": Y, "attrs": A, "split": SPLIT}.items():
        np.save(folder / f"{name}.npy", array)
    return folder / "resnet.npy"


def arrays_with_a_prefix(folder):
    for name, array in {"features": X, "labels": Y, "attributes": A, "split": SPLIT}.items():
        np.save(folder / f"vit_b16-{name}.npy", array)
    return folder / "vit_b16-features.npy"


def tensors(folder):
    features = torch.tensor(X, requires_grad=True).bfloat16()[..., None, None]
    content = {"embeddings": features, "targets": list(torch.tensor(Y)), "split": SPLIT.tolist()}
    torch.save(content | {"attributes": A, "notes": None}, folder / "f.pt")
    return folder / "f.pt"


def parquet(folder):
    columns = {"embedding": list(X), "label": Y, "attribute": A.astype(float), "fold": SPLIT}
    pandas.DataFrame(columns).to_parquet(folder / "f.parquet")
    return folder / "f.parquet"


def parts():
    return {s: {"X": X[s == SPLIT], "y": Y[s == SPLIT], "a": A[s == SPLIT]} for s in set(SPLIT)}


def arrays_for_each_split(folder):
    arrays = {f"{name}_{s}": array for s, part in parts().items() for name, array in part.items()}
    np.savez(folder / "f.npz", **arrays)
    return folder / "f.npz"


def files_for_each_split(folder):
    for split, part in parts().items():
        save_file(part, folder / f"{split}_features.safetensors")
    return folder


@pytest.mark.parametrize(
    "save",
    [
        lone_arrays,
        arrays_with_a_prefix,
        tensors,
        parquet,
        arrays_for_each_split,
        files_for_each_split,
    ],
)
def test_each_container_reads_alike(tmp_path, save):
    file = read_features(save(tmp_path))
    assert file.features.tolist() == X.tolist()
    assert (file.labels.tolist(), file.attributes[:, 0].tolist()) == (Y.tolist(), A.tolist())
    assert (file.split.tolist(), file.usage.unused, file.notes) == (SPLIT.tolist(), {}, ())


@pytest.mark.parametrize("labels", [2 * Y - 1, Y + 1.0, np.eye(2)[Y], Y[:, None], Y == 1])
def test_each_way_to_number_labels_finds_its_class(read, labels):
    file = read(labels=labels, classes=PETS)
    assert (file.labels.tolist(), file.classes, file.notes) == (Y.tolist(), ("dog", "cat"), ())


def test_labels_that_may_count_from_either_are_noted(read):
    file = read(labels=Y + 1, classes=["dog", "cat", "eel"])
    assert file.labels.tolist() == (Y + 1).tolist()
    assert "If the labels count from 1" in file.notes[0]


@pytest.mark.parametrize(
    ("values", "names", "codes"),
    [
        ([-1, 0, 1], ("0", "1"), [-1, 0, 1]),
        (["nan", "b", "a"], ("a", "b"), [-1, 1, 0]),
        ([np.nan, 0.0, 2.0], ("0", "2"), [-1, 0, 1]),
        ([-1, 1, 1], ("-1", "1"), [0, 1, 1]),
        ([-2, -1, 0], ("-2", "-1", "0"), [0, 1, 2]),
    ],
)
def test_an_unknown_attribute_is_no_group(read, values, names, codes):
    file = read(attributes=values * 4)
    assert (file.attribute_values, file.attributes[:3, 0].tolist()) == ((names,), codes)
    assert any("unknown" in note for note in file.notes) == (-1 in codes)
    assert len(read({"exact_values": True}, attributes=values * 4).attribute_values[0]) == len(
        set(values)
    )


def test_other_names_are_used_or_named(read):
    file = read(attribute=A, splits=SPLIT, patient_id=np.arange(12), loss=X[:, 0])
    assert file.describe() == [
        "Used: features: features; label: labels; attribute: attribute; split: splits; "
        "subject: patient_id.",
        "Unused arrays: loss.",
    ]
    assert file.notes == ()


def test_what_is_doubtful_is_named(read):
    assert read(attr=A[:5], atributes=A).usage.unused == {"arrays": ("attr", "atributes")}


def test_rows_that_are_related_to_an_earlier_split_are_not_held_out(read):
    subjects = [0, 1, 2, 3, 4, 5, 0, 7, 7, 9, 10, 11]
    file = read({"outputs": True}, features=X[[*range(11), 2]], subjects=subjects, split=SPLIT)
    assert file.rows.tolist() == [0, 1, 2, 3, 4, 5, 7, 9, 10]
    assert "3 validation and test rows" in file.notes[0]
    with pytest.raises(InputError, match="none is held out"):
        read({"outputs": True}, subjects=A, split=SPLIT)


def test_the_columns_of_outputs_follow_their_classes(read):
    options, words = {"outputs": True}, np.array(PETS)[Y]
    listed = read(options, labels=words, classes=PETS, probs=np.eye(2)[Y], preds=Y)
    by_name = read(options, labels=words, logits=np.eye(2)[1 - Y], predictions=words)
    from_one = read(options, labels=Y + 1, probabilities=Y * 1.0, predictions=Y)
    signed = read(options, labels=2 * Y - 1, classes=PETS, logits=Y - 0.5, predictions=2 * Y - 1)
    for file in (listed, by_name, from_one, signed):
        scores = file.logits if file.probabilities is None else file.probabilities
        assert scores.argmax(1).tolist() == file.predictions.tolist() == file.labels.tolist()
    assert [by_name.classes[k] for k in by_name.labels] == words.tolist()
    wider = read(options, labels=2 * Y, probabilities=np.eye(4)[2 * Y])
    assert (wider.classes, wider.labels.tolist()) == (("0", "1", "2", "3"), (2 * Y).tolist())
    assert read(probabilities=X).usage.unused == {"arrays": ("probabilities",)}


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"probabilities": X[:, :2]}, "index 1, 'probabilities' is not a distribution"),
        ({"logits": X[:5, :2]}, r"shape \(12, classes\)"),
        ({"logits": X, "labels": ["a", "b"] * 6}, "4 columns, for 2 classes"),
        ({"predictions": Y / 3}, "If these are scores"),
        ({"labels": np.eye(3)[A] + np.eye(3)[Y]}, "index 0: 'labels' has several columns"),
        ({"features": None, "emb": X, "vectors": X}, "could each be the features"),
        ({"attr": A, "spurious": A}, "could each be the attribute"),
        ({"splits": Y}, "two numbers do not say which split"),
        ({"fold": A}, "looks like a split"),
    ],
)
def test_what_is_wrong_is_refused(read, arrays, message):
    with pytest.raises(InputError, match=message):
        read({"outputs": True}, **arrays)


@pytest.mark.parametrize("features", [torch.nn.Linear(2, 2), np.array([{}])])
def test_objects_in_a_torch_file_are_not_loaded(tmp_path, features):
    torch.save({"features": features, "labels": [0]}, tmp_path / "f.pt")
    with pytest.raises(InputError, match="pickled Python objects"):
        read_features(tmp_path / "f.pt")
