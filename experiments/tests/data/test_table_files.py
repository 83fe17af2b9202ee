"""A table reads like a clean one however it was saved, or is refused with file and line."""

import re

import pandas
import pytest

from egs.io import InputError
from egs_experiments import data
from egs_tables import delimited, sheets


def each_line(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines())


SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-be"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "tabs": lambda text: text.replace(",", "\t"),
    "pipes": lambda text: text.replace(",", " | "),
    "aligned with spaces": lambda text: text.replace(",", "   "),
    "excel's hint": lambda text: "sep=;\n" + text.replace(",", ";"),
    "quoted": each_line(lambda line: '"' + line.replace(",", '" , "') + '" '),
    "column order": each_line(lambda line: ",".join(reversed(line.split(",")))),
    "extra columns": each_line(lambda line: f',{line},"a, b\nc",'),
    "a rival column": lambda text: text.replace("subject\n", "subject,class\n"),
    "header case": lambda text: text.replace("path,label", "Image Path,LABEL"),
    "value case": lambda text: text.replace("cat", "Cat", 2).replace("train", "TRAIN"),
    "path case": lambda text: text.replace("images/é", "Images/É").replace(".png", ".PNG"),
    "decomposed accents": lambda text: text.replace("é", "e\u0301"),
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n,,,,\n"),
    "title": lambda text: "The path and label of each image\nExported today,,,,\n\n" + text,
    "comment": lambda text: text + "# 16 rows\n",
    "repeated header": lambda text: text + text.partition("\n")[0],
    "floats": lambda text: text.replace(",1,", ",1.0,").replace(",0,", ",0.000e+00,", 3),
    "decimal commas": lambda text: re.sub(r";(\d);", r";\1,0;", text.replace(",", ";")),
    "fixed width": lambda text: text.replace("cat,", "cat\0\0,", 1),
    "no suffixes": lambda text: text.replace(".png", ""),
    "backslashes": lambda text: text.replace("images/", ".\\images\\"),
}


@pytest.mark.slow
@pytest.mark.parametrize("form", SAVED)
def test_it_reads_like_the_clean_file(own_table, contents, form):
    clean = data.load("table", own_table)
    assert contents(clean)["images/é14.png"] == ("val", "dog", "1")
    saved = SAVED[form](own_table.read_text("utf-8"))
    own_table.write_bytes(saved if isinstance(saved, bytes) else saved.encode())
    messy = data.load("table", own_table)
    assert contents(messy) == contents(clean)
    assert data.image_problems(messy) == []


def test_parquet_and_absolute_paths(own_table):
    frame = pandas.read_csv(own_table).astype({"attribute": float, "label": "category"})
    frame["path"] = [str(own_table.parent / name) for name in frame["path"]]
    frame.to_parquet(path := own_table.with_suffix(".parquet"))
    assert data.fingerprint(data.load("table", path)) == data.fingerprint(
        data.load("table", own_table)
    )
    frame.loc[2, "label"] = None
    frame.to_parquet(path)
    with pytest.raises(InputError, match=r"labels\.parquet, row 3: 'label' is empty"):
        data.load("table", path)


@pytest.mark.parametrize("label", ["niño", "São Paulo", "crème brûlée", "città", "Ærø"])
def test_a_short_table_in_windows_1252_keeps_its_letters(tmp_path, label):
    (tmp_path / "t.csv").write_bytes(f"text,label\nup,{label}\ndown,dog\n".encode("cp1252"))
    assert set(data.read("table", tmp_path / "t.csv").classes) == {label, "dog"}


def test_one_accent_on_many_lines_is_windows_1252(tmp_path):
    lines = [f"{row / 7:.4f},{'café' if row % 2 else 'tea'}" for row in range(300)]
    (tmp_path / "t.csv").write_bytes("\n".join(["size,label", *lines]).encode("cp1252"))
    assert data.read("table", tmp_path / "t.csv").classes == ("café", "tea")


@pytest.mark.parametrize(
    ("encoding", "sentence"),
    [
        ("cp1252", "Le café était très bon, mais la crème brûlée m’a déçu"),
        ("cp1250", "Książka była świetna, chociaż zakończenie mnie zawiodło"),
        ("cp1251", "Фильм оказался намного лучше, чем я ожидал"),
        ("cp932", "この映画は思っていたよりもずっと面白かったです"),
        ("gbk", "这部电影比我想象的要好看得多"),
    ],
)
def test_texts_in_a_legacy_encoding_keep_their_letters(tmp_path, encoding, sentence):
    lines = [f'"{sentence} {row}",{row % 2}' for row in range(20)]
    (tmp_path / "t.csv").write_bytes("\n".join(["text,label", *lines]).encode(encoding))
    texts = data.read("table", tmp_path / "t.csv").splits["train"].inputs
    assert texts.text(0).startswith(sentence)


def test_a_guessed_encoding_is_noted_and_can_be_set(own_table):
    text = own_table.read_text("utf-8").replace("é", "e").replace("cat", "кот")
    own_table.write_bytes(text.encode("cp1251"))
    assert "was read as" in data.load("table", own_table).notes[0]
    assert data.load("table", own_table, {"encoding": "cp1251"}).classes == ("dog", "кот")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("é2.png,cat", "é2.png,", "line 6: 'label' is empty"),
        ("é2.png,cat", "é2.png,#N/A", "line 6: 'label' is '#N/A', which reads as unknown"),
        ("é2.png,cat", "é2.png,cat, tabby", "line 6: the row has 6 cells"),
        ("é2.png,cat", 'é2.png,"cat', "line 6: .*quotation marks"),
        ("0,val,p2", "0,holdout,p2", "line 6: 'split' is 'holdout', which names no split"),
        ("val,p2", "val,", "line 6: 'subject' is empty"),
        ("é1.png,cat", "é0.png,dog", "line 5: images/é0.png has another label on line 4"),
        ("attribute", "Label", "line 3: the columns 'label' and 'Label' could each be"),
        ("label", "finding", "line 3: expected a column named 'label'.*Found 'path', 'finding'"),
    ],
)
def test_what_is_ambiguous_gets_file_and_line(own_table, old, new, message):
    own_table.write_text("Title\n\n" + own_table.read_text("utf-8").replace(old, new), "utf-8")
    with pytest.raises(InputError, match=rf"labels\.csv, {message}"):
        data.load("table", own_table)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"", "is empty"),
        ("a.csv", b"path,label\n", "no rows"),
        ("a.csv", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0", "not readable text"),
        ("a.csv", b'path,label\na,"x\nb,y"\n', "line 2: a value runs on"),
        ("a.xlsx", b"PK", "Save it as CSV"),
        ("a.csv", b"path,label,split\na,0,0\nb,1,1\n", "two numbers do not say which split"),
        ("a.csv", b"\n" * (sheets.MAX_ROWS + 2) + b"x", "over the limit of 2,000,000"),
    ],
    ids=range(7),
)
def test_a_file_that_is_no_usable_table(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        data.load("table", tmp_path / name)


def test_an_oversized_table_is_refused(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(delimited.MAX_BYTES + 1)
    with pytest.raises(InputError, match="256 MiB limit"):
        data.load("table", tmp_path)
