"""The manual's measured figures are those of the committed result files."""

import importlib
import sys
from pathlib import Path
from unittest import mock

import pytest

from egs_cli import main

ROOT = Path(__file__).parents[1]
with mock.patch.object(sys, "path", [str(ROOT / "docs" / "_site"), *sys.path]):
    published = importlib.import_module("published")
TEXTS = {str(page.relative_to(ROOT)): page.read_text("utf-8") for page in published.pages()}
DECLARING = [name for name, text in TEXTS.items() if "<!-- table:" in text or "<!-- fig" in text]


@pytest.mark.parametrize("page", DECLARING)
def test_a_page_is_up_to_date(page):
    assert published.with_tables(TEXTS[page]) == TEXTS[page], "Run `make figures`."
    assert not list(published.missing_figures(TEXTS[page]))


def test_a_table_is_refilled_under_its_own_header():
    top = "<!-- table: lab.measure -->\n| a | b | c | d |\n| - | - | - | - |\n"
    filled = published.with_tables(f"{top}| stale |\n\nMore.\n")
    assert filled.startswith(f"{top}| Nine kinds")
    assert filled.endswith(" |\n\nMore.\n")
    with pytest.raises(ValueError, match="do not fit"):
        published.with_tables(top.replace("| d ", ""))


@pytest.mark.parametrize(
    ("sentence", "is_stated"),
    [("It loses {}.", True), ("[{}](a.md) lost", True), ("1{}", False), ("\n## Next\n{}", False)],
)
def test_a_figure_may_be_reworded_but_not_changed_or_moved(sentence, is_stated):
    (figure,) = importlib.import_module("published.lab").largest_loss()
    page = f"<!-- figures: lab.largest_loss -->\n{sentence.format(figure)}\n"
    assert (not list(published.missing_figures(page))) == is_stated


@pytest.mark.parametrize(
    "runs", sorted(ROOT.glob("experiments/results/*/runs")), ids=lambda p: p.parent.name
)
def test_a_stored_report_is_what_today_s_code_makes_of_its_runs(runs, tmp_path):
    with pytest.raises(SystemExit) as stop:
        main(["report", str(runs), "--out", str(tmp_path), "--no-figures"])
    assert stop.value.code == 0
    for name in ("report.md", "report.csv", "runs.csv"):
        assert (tmp_path / name).read_text("utf-8") == (runs.parent / name).read_text("utf-8")
