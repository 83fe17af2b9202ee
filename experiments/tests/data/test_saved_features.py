"""Features as a user's own loop leaves them."""

import numpy as np
import pyarrow
import pytest
import torch
from pyarrow import parquet

from egs.io import InputError
from egs_tables.features import read_features

FEATURES = torch.arange(36.0).reshape(12, 3)
LABELS = torch.arange(12) % 3
PAIRS = list(zip(FEATURES, LABELS.tolist(), strict=True))


def require_read(path):
    file = read_features(path)
    assert (file.features.tolist(), file.labels.tolist()) == (FEATURES.tolist(), LABELS.tolist())
    return file


@pytest.mark.parametrize(
    "content",
    [
        (FEATURES, LABELS, LABELS % 2),
        {"features": list(FEATURES), "labels": list(torch.eye(3)[LABELS])},
        {"train": (FEATURES[:9], LABELS[:9]), "test": (FEATURES[9:], LABELS[9:])},
        {"Xtrain": FEATURES[:9], "ytrain": LABELS[:9], "testX": FEATURES[9:], "testY": LABELS[9:]},
        {"features": FEATURES, "labels": LABELS, "class_to_idx": {"a": 0, "b": 1, "c": 2}},
        {"features": FEATURES, "labels": 2 * torch.eye(3)[LABELS] - 1},
        {"arr_0": FEATURES, "arr_1": LABELS},
    ],
)
def test_each_arrangement_reads_alike(tmp_path, content):
    torch.save(content, tmp_path / "f.pt")
    assert require_read(tmp_path / "f.pt").notes == ()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PAIRS, "one rectangular array"),
        ([{"embedding": row, "label": label} for row, label in PAIRS], "dict in place of an array"),
        ({"features": FEATURES.split(5), "labels": LABELS.split(5)}, "joined by torch.cat"),
        ({"features": FEATURES.split(3), "labels": LABELS.split(3)}, r"shape \(4, 3, 3\)"),
        (FEATURES.split(6), "not one-hot"),
    ],
)
def test_other_arrangements_are_refused_and_not_guessed_at(tmp_path, content, message):
    torch.save(content, tmp_path / "f.pt")
    with pytest.raises(InputError, match=message):
        read_features(tmp_path / "f.pt")


def test_a_parquet_column_of_tensors(tmp_path):
    column = pyarrow.FixedShapeTensorArray.from_numpy_ndarray(FEATURES.numpy())
    parquet.write_table(pyarrow.table({"emb": column, "y": LABELS.numpy()}), tmp_path / "f.parquet")
    require_read(tmp_path / "f.parquet")


def test_labels_in_another_format_beside_the_features(tmp_path):
    torch.save(FEATURES, tmp_path / "features.pt")
    np.save(tmp_path / "labels.npy", LABELS.numpy())
    require_read(tmp_path / "features.pt")


def test_rows_that_are_listed_for_a_split_are_not_passed_over(tmp_path):
    torch.save({"features": FEATURES, "labels": LABELS, "test_idx": LABELS[:3]}, tmp_path / "f.pt")
    with pytest.raises(InputError, match="'test_idx' seems to list a split"):
        read_features(tmp_path / "f.pt")


def test_a_pickled_dict_is_refused_as_such(tmp_path):
    np.save(tmp_path / "f.npy", {"features": FEATURES.numpy(), "labels": LABELS.numpy()})
    with pytest.raises(InputError, match="pickled Python objects"):
        read_features(tmp_path / "f.npy")
