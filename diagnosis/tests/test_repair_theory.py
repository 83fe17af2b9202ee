"""The claims and the lab study behind ``repair``."""

import csv
import io
import json
from pathlib import Path

import pytest

from egs_diagnosis.claims import ledger
from egs_diagnosis.study import STUDY, RepairSettings

pytestmark = pytest.mark.slow

PUBLISHED = Path(__file__).parents[2] / "synthetic" / "results" / "repair.json"


def test_every_claim_gets_its_expected_verdict():
    report = ledger.verify(timeout=120)
    assert not report.unexpected
    assert {result.verdict for result in report} == {"true", "false"}


def test_the_study_shows_repair_working_and_failing(monkeypatch):
    every, kept = RepairSettings.cases.fget, ("narrow shortcut", "no conflicting rows")
    few = property(lambda settings: {case: every(settings)[case] for case in kept})
    monkeypatch.setattr(RepairSettings, "cases", few)
    task = {"robust_width": 4, "noise_width": 4}
    settings = {"seeds": 2, "train_size": 500, "test_size": 400, "training": {"epochs": 4}}
    rows, findings, figure = STUDY.run(settings | {"task": task, "questions": 10})
    gains = {row["case"]: row["minus_erm"] for row in rows if row["method"] == "repair"}
    assert gains["narrow shortcut"] > 0.1
    assert gains["no conflicting rows"] > -0.03
    assert len(findings) == len(gains)
    figure.savefig(io.BytesIO(), dpi=10)


def test_the_published_study_has_the_default_settings_and_no_harm():
    published = json.loads(PUBLISHED.read_text(encoding="utf-8"))
    assert published["settings"] == STUDY.settings().model_dump(mode="json")
    rows = csv.DictReader(PUBLISHED.with_suffix(".csv").read_text(encoding="utf-8").splitlines())
    assert min(float(row["minus_erm"]) for row in rows if "repair" in row["method"]) > -0.03
