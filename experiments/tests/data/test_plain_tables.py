"""Tables of numbers and categories, class names in parquet, copies of rows, and deep images."""

import json
import struct
import zlib

import numpy as np
import pandas
import pyarrow
import pytest
from PIL import Image
from pyarrow import parquet

from egs.io import InputError
from egs_experiments import data
from egs_experiments.data import in_memory
from egs_experiments.data.table_options import Options
from egs_tables import plain
from egs_tables.features import read_features

RANDOM = np.random.default_rng(0)
ROWS = np.arange(120)
LABELS = RANDOM.integers(2, size=120)
WEIGHT = RANDOM.normal(size=120).round(3)
COLOUR = RANDOM.choice(["red", "green", "blue"], 120)


@pytest.fixture
def table(tmp_path):
    def write(name="t.csv", csv=None, **columns):
        frame, path = pandas.DataFrame({**columns, "label": LABELS}), tmp_path / name
        if path.suffix == ".csv":
            frame.to_csv(path, **csv or {})
        else:
            frame.to_parquet(path) if name.endswith("t") else frame.to_json(path, orient="records")
        return path

    return write


def matrix(dataset):
    parts = dataset.splits.values()
    order = np.concatenate([part.rows for part in parts]).argsort()
    return np.concatenate([part.inputs for part in parts])[order]


@pytest.mark.parametrize(
    "saved",
    [{}, {"name": "t.parquet"}, {"name": "t.json"}, {"csv": {"sep": ";", "decimal": ","}}],
)
def test_numbers_categories_and_gaps_become_features(table, saved):
    gappy = np.where(ROWS % 10, WEIGHT, np.nan)
    found = matrix(data.load("table", table(**saved, x=gappy, a=COLOUR, wet=ROWS % 7 == 0)))
    filled = np.where(ROWS % 10, WEIGHT, np.nanmedian(gappy))
    colours = [name == COLOUR for name in ("blue", "green", "red")]
    assert np.allclose(found, np.column_stack([filled, ROWS % 10 == 0, *colours, ROWS % 7 == 0]))


@pytest.mark.parametrize(
    "cells",
    [
        ("1,234.5", "-2", "3,000"),
        ("1.234,5", "−2", "3.000"),
        ("1\xa0234,5", "2-", "3 000"),
        ("$1,234.50", "(2)", "３０００"),
    ],
)
def test_numbers_are_read_as_spreadsheets_show_them(table, cells):
    assert matrix(data.load("table", table(x=cells * 40)))[:3, 0].tolist() == [1234.5, -2, 3000]


def test_what_names_a_row_or_gives_its_label_away_is_no_feature(table):
    unused = {
        "number": ROWS + 1,
        "order_id": 7 * ROWS,
        "who": [f"Ann {row}" for row in ROWS],
        "outcome": np.array(["well", "ill"])[LABELS],
        "prediction": LABELS * WEIGHT,
        "state": "checked",
    }
    path = table(weight=WEIGHT, participant_id=ROWS // 4, attribute=ROWS % 2, **unused)
    dataset = data.load("table", path)
    assert (dataset.usage.used["inputs"], dataset.usage.unused) == (
        "weight",
        {"columns": (*unused,)},
    )
    assert sum(len(set(split.subjects)) for split in dataset.splits.values()) == 30
    chosen = data.load("table", path, {"input_columns": "attribute,number"})
    assert matrix(chosen).tolist() == np.column_stack([ROWS % 2, ROWS + 1]).tolist()


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([*WEIGHT[1:], "12 kg"], "line 121: 'x' holds numbers, but '12 kg' is not clearly one"),
        ([f"1,{100 + row}" for row in ROWS], "line 2: 'x' holds numbers, but '1,100'"),
        ([f"{row} kg" for row in ROWS], "line 2: 'x' holds numbers, but '0 kg'"),
        ([*WEIGHT[1:], np.inf], "line 121: 'x' is infinite"),
        ([f"this is the long sentence {row}" for row in ROWS], "data.text_columns"),
    ],
)
def test_a_doubtful_column_is_refused(table, column, message):
    with pytest.raises(InputError, match=message):
        data.load("table", table(x=column, colour=COLOUR))


@pytest.mark.parametrize("gap", ["", "NA", "nan", "#N/A", "null", "-1", "-100"])
def test_every_reader_knows_the_same_gaps(table, tmp_path, gap):
    values = [gap, *map(str, ROWS[1:] % 2)]
    np.savez(tmp_path / "f.npz", features=np.c_[WEIGHT], labels=LABELS, attributes=values)
    inputs = (
        {"path": [f"{row}.png" for row in ROWS]},
        {"text": [f"t {row}" for row in ROWS]},
        {"x": WEIGHT},
    )
    tables = [table(f"{n}.csv", **each, attribute=values) for n, each in enumerate(inputs)]
    for path in (*tables, tmp_path / "f.npz"):
        assert data.load("table", path).attributes[0].values == ("0", "1")
    assert read_features(tmp_path / "f.npz").attributes[:3, 0].tolist() == [-1, 1, 0]


def test_copies_of_a_row_stay_together_or_leave_training(tmp_path):
    features, path = RANDOM.normal(size=(40, 6))[ROWS % 40], tmp_path / "f.npz"
    np.savez(path, features=features, labels=ROWS % 2)
    for allowed, distinct in [(False, {40}), (True, range(41, 121))]:
        splits = data.load("table", path, {"allow_copies": allowed}).splits.values()
        assert sum(len(set(split.rows % 40)) for split in splits) in distinct
    np.savez(path, features=features, labels=ROWS % 2, split=[0] * 112 + [1] * 4 + [2] * 4)
    assert set(data.load("table", path).splits["train"].rows % 40) == set(range(32))


def test_rows_that_are_equal_by_chance_are_no_copies(table):
    path = table(colour=COLOUR, wet=ROWS % 2, split=[0, 0, 1, 2] * 30)
    assert [len(split) for split in data.load("table", path).splits.values()] == [60, 30, 30]


def test_a_parquet_file_names_its_classes(tmp_path):
    stated = {"info": {"features": {"label": {"names": ["z", "b", "a"], "_type": "ClassLabel"}}}}
    columns = {
        "emb": list(np.c_[WEIGHT, ROWS]),
        "label": [-1, *2 * LABELS[1:]],
        "preds": 2 * LABELS,
    }
    content = pyarrow.table(columns, metadata={"huggingface": json.dumps(stated)})
    parquet.write_table(content, path := tmp_path / "t.parquet")
    dataset = data.load("table", path)
    assert (dataset.classes, dataset.classes_for(["LABEL_0", "LABEL_1"])) == (
        ("z", "a"),
        ("0", "2"),
    )
    assert sum(map(len, dataset.splits.values())) == 119
    file = read_features(path, outputs=True)
    assert (file.classes, file.labels.tolist()) == (("z", "b", "a"), file.predictions.tolist())


def test_twelve_bit_scans_are_refused_until_their_range_is_given(tmp_path):
    for row in range(12):
        (tmp_path / "ab"[row % 2]).mkdir(exist_ok=True)
        pixels = np.array([[0, 4095], [2048, row]], np.uint16)
        Image.fromarray(pixels).save(tmp_path / "ab"[row % 2] / f"{row}.png")
    with pytest.raises(InputError, match=r"data\.pixel_range=\[0,4095\]"):
        data.load("table", tmp_path)
    wide, narrow = (data.load("table", tmp_path, {"pixel_range": [0, n]}) for n in (65535, 4095))
    pixels = np.asarray(narrow.splits["test"].inputs.open(0))
    assert pixels[..., 0].ravel()[:3].tolist() == [0, 255, 128]
    assert data.fingerprint(wide) != data.fingerprint(narrow)


@pytest.mark.parametrize("kind", ["a few bright", "floats", "colour", "beyond the range"])
def test_other_ways_to_lose_the_contrast_are_refused(tmp_path, kind):
    options = {"pixel_range": [0, 4095]} if kind == "beyond the range" else {}
    for row in range(12):
        (folder := tmp_path / "ab"[row % 2]).mkdir(exist_ok=True)
        pixels = RANDOM.integers(4096, size=(4, 4)).astype(np.uint16)
        if kind == "colour":
            (folder / f"{row}.png").write_bytes(colour_png(pixels))
            continue
        pixels = pixels * (16 if row < 2 else 1) | (4096 if options else 0)
        Image.fromarray(pixels / np.float32(65535) if kind == "floats" else pixels).save(
            folder / f"{row}.tif"
        )
    with pytest.raises(InputError, match="of 256 levels"):
        data.load("table", tmp_path, options)
    if kind == "colour":
        problems = data.image_problems(data.load("table", tmp_path, {"pixel_range": [0, 4095]}))
        assert "cannot scale 16-bit colour" in problems[0]


def colour_png(grey):
    """Pillow cannot write 16-bit colour."""
    lines = b"".join(b"\0" + line.repeat(3).astype(">u2").tobytes() for line in grey)
    header = struct.pack(">IIBBBBB", *grey.shape, 16, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in (b"IHDR" + header, b"IDAT" + zlib.compress(lines), b"IEND")
    )


def test_nearly_black_images_in_memory_are_refused():
    with pytest.raises(InputError, match="nearly black"):
        in_memory.read((RANDOM.random((120, 4, 4)) / 16, LABELS), Options())


@pytest.mark.parametrize(
    "name", ["hospital_patient_id", "id_student", "respondent", "patient_nbr", "participant_ids"]
)
def test_a_subject_of_a_plain_table_is_kept_together_and_is_no_feature(table, name):
    dataset = data.load("table", table(weight=WEIGHT, **{name: ROWS % 15}))
    assert dataset.usage.used["inputs"] == "weight"
    assert sum(len(set(split.rows % 15)) for split in dataset.splits.values()) == 15


def test_arrays_of_subjects_and_of_training_rows_are_not_passed_over(tmp_path):
    arrays, path = {"X": np.c_[WEIGHT, ROWS], "y": LABELS}, tmp_path / "f.npz"
    np.savez(path, **arrays, participants=ROWS % 8)
    assert sum(len(set(split.rows % 8)) for split in data.load("table", path).splits.values()) == 8
    np.savez(path, **arrays, train_idx=ROWS[:80])
    with pytest.raises(InputError, match="'train_idx' seems to list a split"):
        data.load("table", path)


def test_copies_are_told_from_chance_among_categories_of_many_values(table):
    drawn = np.random.default_rng(1).integers(30, size=(3, 40))[:, ROWS % 40]
    columns = {name: [f"{name} {k}" for k in each] for name, each in zip("uvw", drawn, strict=True)}
    splits = data.load("table", table(**columns)).splits.values()
    assert sum(len(set(split.rows % 40)) for split in splits) == 40


def test_look_alikes_of_the_label_and_counters_with_holes_are_no_features(table):
    unused = {
        "record": ROWS + ROWS // 3,
        "outcome": np.where(ROWS % 20, np.array(["well", "ill"])[LABELS], ""),
        "sick": np.where(ROWS % 20, LABELS, np.nan),
        "noisy_label": LABELS ^ (ROWS % 9 == 0),
    }
    assert data.load("table", table(weight=WEIGHT, **unused)).usage.used["inputs"] == "weight"


def test_numbers_with_many_gaps_in_a_word_are_not_dropped(table):
    with pytest.raises(InputError, match="'x' holds numbers, but 'missing'"):
        data.load("table", table(x=np.where(ROWS % 3, WEIGHT.astype(str), "missing"), c=COLOUR))


@pytest.mark.parametrize(
    ("values", "gap"),
    [
        ((0, 1, 255), "255"),
        (("0", "1", "None"), "None"),
        (("land", "water", "None"), "None"),
        (("Mild", "Severe", "None"), None),
        ((0, 255, 255), None),
        ((0, 128, 255), None),
    ],
)
def test_what_may_mean_unknown_makes_no_group(table, values, gap):
    path = table(x=WEIGHT, attribute=values * 40)
    if gap:
        with pytest.raises(InputError, match=f"line 4: 'attribute' is '{gap}'.*exact_values"):
            data.load("table", path)
    dataset = data.load("table", path, {"exact_values": bool(gap)})
    assert len(dataset.attributes[0].values) == len(set(values))


def test_a_column_of_remarks_is_not_taken_for_the_texts(table):
    path = table(x=WEIGHT, comment=["" if row % 4 else f"see page {row}" for row in ROWS])
    with pytest.raises(InputError, match="'comment' is empty in 90 of 120 rows"):
        data.load("table", path)
    assert data.load("table", path, {"text_columns": "comment"}).usage.used["text"] == "comment"


def test_a_data_frame_is_read_as_its_file_is(table):
    path = table(review=[f"text {row}" for row in ROWS], participant_id=ROWS // 4, stars=ROWS % 5)
    read = in_memory.read(pandas.read_csv(path), Options())
    assert data.fingerprint(read) == data.fingerprint(data.load("table", path))
    assert sum(len(set(split.rows // 4)) for split in read.splits.values()) == 30


def test_names_that_each_have_one_label_stay_in_one_split(table):
    who = 8 * LABELS + ROWS % 8
    dataset = data.load("table", table(weight=WEIGHT, pet=[chr(97 + each) for each in who]))
    assert sum(len(set(who[split.rows])) for split in dataset.splits.values()) == 16


@pytest.mark.parametrize("name", ["fold", "cv_fold", "split_id", "LOSO fold"])
def test_folds_are_not_passed_over_however_many_there_are(table, name):
    path = table(x=WEIGHT, **{name: ROWS % 30})
    with pytest.raises(InputError, match="looks like a split"):
        data.load("table", path)
    chosen = data.load("table", path, {"split_column": name, "test_values": 7})
    assert chosen.splits["test"].rows.tolist() == [7, 37, 67, 97]


def test_a_test_arm_is_an_input_and_a_bare_flag_is_never_taken_for_the_split(table):
    arm = np.where(ROWS % 3, "test", "control")
    assert len(data.load("table", table(arm=arm, fold_change=ROWS % 5 / 2)).encoding) == 2
    with pytest.raises(InputError, match=r"'training'.* looks like a split"):
        data.load("table", table(weight=WEIGHT, training=np.where(ROWS % 3, "yes", "no")))


def test_a_measurement_that_is_called_a_fold_is_a_feature(table):
    dataset = data.load("table", table(fold=WEIGHT, skin_fold=ROWS % 30, fold_change=ROWS % 41))
    assert len(dataset.encoding) == 3


@pytest.mark.parametrize("kind", ["counted", "stepped", "long", "sorted by class", "short"])
def test_numbers_that_name_a_source_keep_its_rows_together(tmp_path, kind):
    random = np.random.default_rng(1)
    source, labels = np.arange(300) // 5, random.integers(2, size=60)
    numbers = {
        "stepped": 1000 + 7 * random.permutation(60),
        "long": random.integers(10**7, 10**8, 60),
        "short": random.choice(10**4, 60, replace=False),
    }.get(kind, np.arange(60))
    labels = np.sort(labels) if kind == "sorted by class" else labels
    columns = {"rec": numbers[source], "x": random.normal(size=300), "label": labels[source]}
    pandas.DataFrame(columns).to_csv(tmp_path / "t.csv", index=False)
    dataset = data.load("table", tmp_path / "t.csv")
    assert sum(len(set(source[part.rows])) for part in dataset.splits.values()) == 60
    # Short numbers in no order may be something measured once for each source.
    assert ("rec" in [each.column for each in dataset.encoding]) == (kind == "short")


def test_serial_numbers_are_no_features_and_measured_whole_numbers_are(table):
    random = np.random.default_rng(2)
    serial = {"a1": np.cumsum(random.integers(1, 90, 120)), "a2": random.integers(1e8, 1e9, 120)}
    pay, dose = random.choice(90_000, 120, replace=False), random.integers(20, size=120)
    dataset = data.load("table", table(**serial, pay=pay, dose=dose + 20 * LABELS))
    assert [each.column for each in dataset.encoding] == ["pay", "dose"]
    assert "kept together" not in dataset.usage.used


@pytest.mark.parametrize("form", ["index", "pair", "pair for each split"])
def test_a_frames_subjects_are_found_wherever_pandas_keeps_them(form):
    frame = pandas.DataFrame({"patient_id": ROWS // 4, "weight": WEIGHT, "colour": COLOUR})
    given = {
        "index": frame.assign(label=LABELS).set_index("patient_id"),
        "pair": (frame, pandas.Series(LABELS, index=ROWS[::-1])),
        "pair for each split": {
            "train": (frame[:80], LABELS[:80]),
            "test": (frame[80:], LABELS[80:]),
        },
    }[form]
    dataset = in_memory.read(given, Options())
    assert dataset.usage.used["inputs"] == "weight, colour"
    assert sum(len(set(split.rows // 4)) for split in dataset.splits.values()) == 30
    assert all((split.labels == LABELS[split.rows]).all() for split in dataset.splits.values())


def test_a_frame_may_hold_a_row_of_features_in_each_cell():
    rows = np.c_[WEIGHT, ROWS].astype(np.float32)
    dataset = in_memory.read(pandas.DataFrame({"inputs": [*rows], "labels": LABELS}), Options())
    assert matrix(dataset).tolist() == rows.tolist()


def test_a_code_that_predicts_the_label_is_an_input(tmp_path):
    random = np.random.default_rng(0)
    codes = random.integers(30, size=2000)
    labels = codes % 2 ^ (random.random(2000) < 0.1)
    columns = {"icd": [f"E{10 + code}" for code in codes], "ppm": random.normal(size=2000)}
    used = in_memory.read((pandas.DataFrame(columns), labels), Options()).usage.used
    assert (used["inputs"], "kept together" in used) == ("icd, ppm", False)


def test_a_category_is_the_label_only_if_no_other_column_could_be():
    frame = pandas.DataFrame({"category": COLOUR, "weight": WEIGHT})
    assert in_memory.read(frame, Options()).usage.used["label"] == "category"
    with pytest.raises(InputError, match=r"data\.label_column"):
        in_memory.read(frame.assign(churn=LABELS), Options())


def test_the_row_numbers_of_a_sample_are_no_inputs():
    random = np.random.default_rng(0)
    numbers = random.choice(5000, 600, replace=False)
    frame = pandas.DataFrame({"x1": random.normal(size=600), "n": numbers}, index=1000 * numbers)
    dataset = in_memory.read((frame.rename_axis("sample"), numbers // 2500), Options())
    assert dataset.usage.used["inputs"] == "x1"


def test_a_frames_ids_are_no_images_and_its_columns_are_not_replaced(files, monkeypatch, tmp_path):
    files([f"other/{row}.png" for row in ROWS])
    monkeypatch.chdir(tmp_path)
    frame = pandas.DataFrame({"id": ROWS, "weight": WEIGHT, "label": LABELS})
    assert in_memory.read(frame, Options()).usage.used["inputs"] == "weight"
    with pytest.raises(InputError, match="column 'label', and another"):
        in_memory.read((frame, 1 - LABELS), Options())


def test_a_third_value_is_passed_off_as_neither_of_two():
    features = plain.encode({"sex": ["F", "m", "other"]}, [plain.Input("sex", ("f", "m"))])
    assert features.ravel().tolist() == [0, 1, 0.5]
