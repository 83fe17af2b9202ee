"""What users state in their own way is used or named, and clean data gets no warning."""

import json

import numpy as np
import pandas
import pytest

from egs.io import InputError
from egs_experiments import data

SPLITS = ["train"] * 12 + ["val"] * 4 + ["test"] * 8
LABELS = ["oak", "elm"] * 12
NAMES = [f"{i}.png" for i in range(24)]
EXPECTED = list(zip(SPLITS, LABELS, strict=True))


@pytest.fixture
def table(tmp_path):
    def write(name="t.csv", **columns):
        frame = pandas.DataFrame({k: v for k, v in columns.items() if v is not None})
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".jsonl":
            frame.to_json(path, orient="records", lines=True)
        else:
            frame.to_parquet(path) if path.suffix == ".parquet" else frame.to_csv(path, index=False)
        return path

    return write


@pytest.fixture
def rows(contents):
    """Each image's split and class, in the order of the numbers in their names."""

    def read(dataset):
        found = contents(dataset)
        order = sorted(found, key=lambda name: int("".join(filter(str.isdigit, name[-6:]))))
        return [found[name][:2] for name in order]

    return read


def spelled(*words):
    return [words[["train", "val", "test"].index(split)] for split in SPLITS]


def within(folders):
    return [f"{folder}{name}" for folder, name in zip(folders, NAMES, strict=True)]


@pytest.mark.parametrize(
    "columns",
    [
        {"data set": spelled("Train", "valid", "TEST")},
        {"Usage": spelled("Training", "eval", "PrivateTest")},
        {"phase": spelled("train", "dev", "hold-out")},
        {"split_id": spelled(0, 1, 2)},
        {"is_val": spelled(0, 1, 0), "is_test": spelled(False, False, True)},
        {"used_for_training": spelled(1, 0, 0), "is_val": spelled(0, 1, 0)},
        {"path": within(spelled("/x/test_1/train2017/", "/x/test_1/val2017/", "/x/test_1/test/"))},
        {"path": within(spelled("train/train/", "train/val/", "bus/test/"))},
        {"path": within(spelled("a/img_train_", "a/img_val_", "b/img_test_"))},
    ],
)
def test_a_split_under_any_name_is_used(table, rows, columns):
    path = table(**{"path": NAMES, "label": LABELS, **columns})
    dataset = data.load("table", path)
    assert (rows(dataset), dataset.notes) == (EXPECTED, ())
    for options in ({"split_column": ""}, {"infer": False}):
        assert "made" in data.load("table", path, options).usage.used["split"]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"is_valid": spelled(False, True, False)}, "'is_valid'.* looks like a split"),
        ({"kfold": [0, 1, 2] * 8}, "'kfold'.* looks like a split"),
        ({"phase": spelled(0, 1, 2)}, "'phase'.* looks like a split"),
        ({"Teil": spelled("Training", "Prüfung", "Test")}, "'Teil'.* looks like a split"),
        ({"cohort": spelled("derivation", "validation", "validation")}, "'cohort'.* looks like"),
        ({"grp": spelled("tr", "va", "te")}, "'grp'.* looks like a split"),
        ({"sample": spelled("train", "oos", "oot")}, "'sample'.* looks like a split"),
        ({"arm": spelled("development", "inner validation", "outer validation")}, "'arm'.* looks"),
        ({"one": SPLITS, "two": SPLITS[::-1]}, "'one', 'two' state different splits"),
        ({"path": within(spelled("all/", "all/", "test/"))}, "in a folder 'test'"),
        ({"phase": SPLITS, "subject": list(range(12)) * 2}, "the subject '0' is in the val split"),
    ],
)
def test_a_split_that_cannot_be_used_is_never_passed_over(table, columns, message):
    path = table(**{"path": NAMES, "label": LABELS, **columns})
    with pytest.raises(InputError, match=f'{message}.*data.split_column=""'):
        data.load("table", path)
    assert "made" in data.load("table", path, {"split_column": ""}).usage.used["split"]


def test_any_values_can_be_chosen_as_the_splits(table, rows):
    path = table(path=NAMES, label=LABELS, fold=[0, 1, 2] * 4 + [3.0] * 4 + [4, 5] * 4)
    chosen = {"split_column": "fold", "val_values": 3, "test_values": [4, 5]}
    assert rows(data.load("table", path, chosen)) == EXPECTED
    with pytest.raises(InputError, match="no row has '9' in 'fold'"):
        data.load("table", path, chosen | {"val_values": 9})


def test_a_yes_or_no_column_can_be_chosen_as_the_split(table):
    path = table(path=NAMES, label=LABELS, is_valid=spelled(False, True, False))
    assert data.load("table", path, {"split_column": "is_valid"}).splits["val"].inputs.names == [
        *NAMES[12:16]
    ]


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("{}.csv", "images/{1}"),
        ("{}/metadata.jsonl", "{0}/{1}"),
        ("lists/{}_labels.csv", "{0}/{1}"),
        ("data/{}-00000-of-00001.parquet", "data/{1}"),
    ],
)
def test_one_table_for_each_split(table, files, rows, tmp_path, name, image):
    files([image.format(*pair) for pair in zip(SPLITS, NAMES, strict=True)])
    for split in set(SPLITS):
        own = [i for i in range(24) if SPLITS[i] == split]
        table(name.format(split), path=[NAMES[i] for i in own], label=[LABELS[i] for i in own])
    table("sample_submission.csv", path=NAMES, label=0)
    table("train_log.csv", epoch=[1, 2], loss=[0.7, 0.4])
    dataset = data.load("table", tmp_path)
    assert (rows(dataset), dataset.notes) == (EXPECTED, ())
    assert all(all(split.inputs.digests()) for split in dataset.splits.values())
    assert dataset.usage.unused == {}


def test_tables_of_several_folds_are_not_joined(table, tmp_path):
    for name in ("train_fold0.csv", "train_fold1.csv", "test.csv"):
        table(name, path=NAMES, label=LABELS)
    with pytest.raises(InputError, match="Each of these could be the data"):
        data.load("table", tmp_path)


def test_one_features_file_for_each_split(tmp_path):
    for split, size in {"train": 20, "val": 4, "test": 6}.items():
        np.savez(tmp_path / f"{split}.npz", features=np.ones((size, 2)), labels=np.arange(size) % 2)
    dataset = data.load("table", tmp_path)
    assert ([len(split) for split in dataset.splits.values()], dataset.notes) == ([20, 4, 6], ())


@pytest.mark.parametrize(
    "folders",
    [
        ("train", "eval", "test"),
        ("train_set", "valset", "test1"),
        ("a_train/a_train", "val", "test"),
    ],
)
def test_split_folders_under_other_names(files, rows, tmp_path, folders):
    files(within([f"{s}/{label}/" for s, label in zip(spelled(*folders), LABELS, strict=True)]))
    dataset = data.load("table", tmp_path)
    assert (rows(dataset), dataset.notes) == (EXPECTED, ())


@pytest.mark.parametrize(
    ("classes", "note"),
    [
        (["train", "eval"], "look like splits"),
        (["TrainImages", "test_images", "unlabelled"], "look like splits"),
        (["images", "masks"], "look like the masks"),
        (["0.1", "0.25", "0.5", "0.9", "1"], "look like scores"),
        (["rust", "mould", "rust|mould"], "several labels"),
        (["cat", "dog", "cat, dog"], "several labels"),
        (["cat", "dog", "dog cat"], "several labels"),
        (["0", "1", "2", "0 2"], "several labels"),
        (["['a']", "['a', 'b']"], "several labels"),
        (["train", "bus", "test tube"], None),
        (["mask", "no_mask"], None),
        (["tench, Tinca tinca", "hot dog", "dog", "black bear", "brown bear"], None),
        (["good", "very good", "bad", "very bad", "sofa/couch"], None),
    ],
)
def test_classes_that_are_something_else(table, classes, note):
    size = 8 * len(classes)
    path = table(path=[f"{i}.png" for i in range(size)], label=classes * 8)
    if note:
        with pytest.raises(InputError, match=f"{note}.*data.exact_values=true"):
            data.load("table", path)
    assert data.load("table", path, {"exact_values": bool(note)}).notes == ()


@pytest.mark.parametrize("mask", ["{}_mask", "{}_mask_1", "masks/{}", "{}_Segmentation", "gt_{}"])
def test_masks_are_not_examples(files, tmp_path, mask):
    stems = [f"scan ({i})" for i in range(8)]
    files([f"{c}/{form.format(s)}.png" for c in "ab" for s in stems for form in ("{}", mask)])
    dataset = data.load("table", tmp_path)
    names = [name[2:-4] for split in dataset.splits.values() for name in split.inputs.names]
    assert sorted(names) == sorted(stems * 2)
    assert "as masks" in dataset.notes[0]
    assert sum(map(len, data.load("table", tmp_path, {"infer": False}).splits.values())) == 32


@pytest.mark.parametrize("other", ["{}_flip.png", "{}.jpg", "{} (1).png", "overlay/{}.png"])
def test_other_companions_stay_with_their_image(files, tmp_path, contents, other):
    files([f"{c}/{form.format(i)}" for c in "ab" for i in range(8) for form in ("{}.png", other)])
    found = contents(data.load("table", tmp_path))
    assert all(
        found[f"{c}/{i}.png"] == found[f"{c}/{other.format(i)}"] for c in "ab" for i in range(8)
    )


RANDOM = np.random.default_rng(0)
WHO = RANDOM.integers(60, size=240)
ANY = RANDOM.integers(2, size=240)
FILES = [f"{i}.png" for i in range(240)]


@pytest.mark.parametrize(
    "columns",
    [
        {"study": [f"ST-{who}" for who in WHO], "label": ANY},
        {"animal": WHO + 100, "label": WHO % 2},
        {"donor": ["".join(chr(97 + int(d)) for d in str(who)) for who in WHO], "label": WHO % 2},
        {"Participant No": WHO, "label": ANY},
        {"video_id": WHO, "label": ANY},
        {"scan": [f"{who * 2654435761 % 2**32:08x}" for who in WHO], "label": ANY},
        {"path": [f"all/p{who}/day1/{i}.png" for i, who in enumerate(WHO)], "label": ANY},
        {"path": [f"{who:05}_{i}.png" for i, who in enumerate(WHO)], "label": WHO % 2},
        {"path": [f"x/{i}-case{who}.png" for i, who in enumerate(WHO)], "label": WHO % 2},
        {"path": [f"MR_2_S_{who}_cut{i}.png" for i, who in enumerate(WHO)], "label": WHO % 2},
        {"path": [f"cut{i}_{who}.png" for i, who in enumerate(WHO)], "label": WHO % 2},
        {"path": [f"video{who}frame{i}.png" for i, who in enumerate(WHO)], "label": ANY},
        {"take": [f"phon_R1_S{who}_{i}" for i, who in enumerate(WHO)], "label": WHO % 2},
    ],
)
def test_what_looks_like_a_subject_stays_in_one_split(table, columns):
    def crosses(dataset):
        people = [set(WHO[split.rows]) for split in dataset.splits.values()]
        return sum(map(len, people)) > len(set(WHO))

    path = table(**{"path": FILES, **columns})
    dataset = data.load("table", path)
    assert not crosses(dataset)
    assert "are kept in one split" in dataset.notes[0]
    assert crosses(data.load("table", path, {"subject_column": ""}))


def test_a_given_split_that_parts_a_sure_subject_is_refused(table):
    ids, parting = [f"ST-{who}" for who in WHO], [0, 0, 1, 2] * 60
    for columns in ({"label": WHO % 2, "study": ids}, {"label": ANY, "speaker": WHO}):
        with pytest.raises(InputError, match=r"is in the .* split, and also.*data.subject_column"):
            data.load("table", table(path=FILES, split=parting, **columns))
        assert data.load("table", table(path=FILES, split=WHO % 3, **columns)).notes == ()
    for columns in ({"label": ANY, "study": ids}, {"label": WHO % 2, "subclass": WHO}):
        assert data.load("table", table(path=FILES, split=parting, **columns)).notes == ()


@pytest.mark.parametrize("name", ["idx", "id"])
def test_a_row_counter_is_no_subject(table, name):
    counter = np.tile(np.arange(80), 3)
    path = table(path=FILES, label=counter % 2, split=np.arange(240) // 80, **{name: counter})
    assert data.load("table", path).notes == ()


def test_the_widest_of_nested_ids_decides_and_crossed_ones_are_named(table):
    nested = data.load("table", table(path=FILES, label=ANY, subject=WHO, owner_id=WHO // 2))
    assert sum(len(set(WHO[split.rows] // 2)) for split in nested.splits.values()) == 30
    crossed = table(path=FILES, label=ANY, user_id=WHO, author_id=np.arange(240) % 40)
    assert "author_id are not kept together" in data.load("table", crossed).notes[0]


def test_ordinary_columns_and_paths_raise_no_alarm(table):
    number = np.arange(240)
    columns = {
        "id": [f"IMG{i}" for i in number],
        "age": 20 + number % 50,
        "patient_sex": np.array(["f", "m"])[WHO % 2],
        "hospital": [f"H{who % 12}" for who in WHO],
        "taken": [f"2021-03-{who % 28 + 1:02}" for who in WHO],
        "pixels": [f"{600 + who}x480" for who in WHO],
        "quality": WHO,
        "brightness": (WHO / 7).round(2),
        "class_name": np.array(["oak", "elm"])[number % 2],
        "vehicle": np.array(["train", "bus", "car"])[WHO % 3],
        "test_result": ANY,
        "remark": ["blurred" if who < 9 else "" for who in WHO],
    }
    paths = [f"part_{i // 20}/{'ab'[i % 2]}/{'ab'[i % 2]}_{i // 2:03}.png" for i in number]
    dataset = data.load("table", table(path=paths, label=number % 2, **columns))
    assert dataset.notes == ()
    assert dataset.usage.unused == {"columns": tuple(columns)}


def test_a_column_for_each_class(table, rows):
    marks = {"oak": [1.0, 0.0] * 12, " elm": [False, True] * 12, "unknown": 0}
    dataset = data.load("table", table(path=NAMES, split=SPLITS, **marks))
    assert (rows(dataset), dataset.notes) == (EXPECTED, ())
    path = table(path=NAMES, split=SPLITS, wet=[1, 1, 0] * 8, dry=[0, 0, 1] * 8, **marks)
    with pytest.raises(InputError, match=r"could be the columns wet, dry, or oak, elm"):
        data.load("table", path)
    assert rows(data.load("table", path, {"class_columns": "oak,elm"})) == EXPECTED
    with pytest.raises(InputError, match=r"line 2: not exactly one of the columns oak, wet"):
        data.load("table", table(path=NAMES, oak=marks["oak"], wet=[1, 1, 0] * 8))


def test_json_lines(tmp_path, rows):
    columns = zip(NAMES, LABELS, SPLITS, strict=True)
    records = [{"file_name": n, "label": [k], "split": s, "box": {"x": 1}} for n, k, s in columns]
    (path := tmp_path / "t.json").write_text(json.dumps(records, indent=2))
    assert rows(data.load("table", path)) == EXPECTED
    lines = list(map(json.dumps, records))
    (path := tmp_path / "t.jsonl").write_text("\n\n".join(lines), "utf-16")
    assert rows(data.load("table", tmp_path)) == EXPECTED
    for bad, message in {
        '{"file_name": "x", "split": 0}': "'label' is empty",
        "{'a'": "not valid JSON",
    }.items():
        path.write_text("\n".join([*lines[:2], bad, *lines[2:]]))
        with pytest.raises(InputError, match=f"line 3: .*{message}"):
            data.load("table", path)


@pytest.mark.parametrize(
    "written",
    ["/cluster/me/{1}/{0}.png", "D:\\Data\\{1}\\{0}.PNG", "../input/x/{1}/{0}.png", "{0}"],
)
def test_images_are_found_where_they_are(table, files, contents, written):
    pairs = [(i // 2, label) for i, label in enumerate(LABELS)]
    there = files([f"pets/{label}/{i}.png" for i, label in pairs])
    files([f"pets/masks/{label}/{i}.png" for i, label in pairs])
    dataset = data.load("table", table(path=[written.format(*p) for p in pairs], label=LABELS))
    assert contents(dataset) == contents(data.load("table", table(path=there, label=LABELS)))


def test_a_lost_image_is_not_replaced_by_its_namesake(table, files, tmp_path):
    files([*(f"images/{name}" for name in NAMES[1:]), "thumbnails/0.png"])
    dataset = data.load("table", table(path=[f"images/{name}" for name in NAMES], label=LABELS))
    assert "images/0.png: it is missing." in data.image_problems(dataset)
    assert "but there is thumbnails/0.png" in dataset.missing_advice


def test_a_parquet_column_of_embeddings(table):
    vectors = list(np.arange(48.0).reshape(24, 2))
    path = table("t.parquet", path=NAMES, vec=vectors, embedding=vectors, y=LABELS, stage=SPLITS)
    dataset = data.load("table", path.parent)
    assert dataset.splits["val"].inputs.tolist() == np.array(vectors[12:16]).tolist()
    assert dataset.usage.unused == {"columns": ("vec",)}
    assert data.load("table", path, {"features_column": "vec"}).usage.used["features"] == "vec"


def test_rows_with_an_unknown_attribute_are_in_no_group(table):
    path = table(path=NAMES, label=LABELS, split=SPLITS, attribute=[0, 0, 1, 1] * 5 + [0, 1, -1, 1])
    dataset = data.load("table", path)
    assert dataset.attributes[0].values == ("0", "1")
    assert [len(split.attributes) for split in dataset.splits.values()] == [12, 4, 7]
    assert "1 validation and test rows have an unknown attribute" in dataset.notes[0]
    assert data.load("table", path, {"exact_values": True}).attributes[0].values == ("-1", "0", "1")


def test_a_second_label_beside_a_column_for_each_class_is_refused(table):
    marks = {"male": [1, 1, 0] * 8, "female": [0, 0, 1] * 8}
    path = table(path=NAMES, split=SPLITS, tree=LABELS, **marks)
    with pytest.raises(InputError, match="could be 'tree', or the columns male, female"):
        data.load("table", path)
    assert data.load("table", path, {"attribute_columns": "tree"}).classes == ("female", "male")


def test_folders_of_patients_are_no_classes(files, tmp_path):
    files([f"patient_{who:02}/{i}.png" for who in range(4) for i in range(6)])
    with pytest.raises(InputError, match="look like subjects"):
        data.load("table", tmp_path)
    assert len(data.load("table", tmp_path, {"exact_values": True}).classes) == 4


@pytest.mark.parametrize("paths", [[None] * 24, ["image.png"] * 24, [None] * 12 + NAMES[12:]])
def test_embedded_images_need_no_paths(table, paths):
    images = [{"bytes": bytes([row]), "path": path} for row, path in enumerate(paths)]
    dataset = data.load("table", table("t.parquet", image=images, label=LABELS))
    assert ([len(split) for split in dataset.splits.values()], dataset.notes) == ([16, 4, 4], ())


def test_random_names_are_no_subjects(table):
    random = np.random.default_rng(0)
    names = [f"a{each:05x}-{row}" for row, each in enumerate(random.integers(1 << 20, size=4000))]
    path = table(name="t.csv", path=[f"{n}.png" for n in names], key=names, label=[0, 1] * 2000)
    assert data.load("table", path).notes == ()


def test_a_cameras_prefix_is_no_subject(table):
    paths = [f"IMG_{i}.png" if i % 5 < 2 else f"{i * 2654435761:010x}.png" for i in range(240)]
    assert data.load("table", table(path=paths, label=ANY)).notes == ()


def test_paths_from_two_other_machines_are_found(table, files, contents):
    there = files([f"pets/{name}" for name in NAMES])
    written = [("/cluster/me/", "D:\\Data\\")[i % 2] + name for i, name in enumerate(NAMES)]
    found = contents(data.load("table", table(path=written, label=LABELS)))
    assert found == contents(data.load("table", table(path=there, label=LABELS)))
