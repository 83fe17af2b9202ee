import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from egs_synthetic._intervals import Interval
from egs_synthetic.studies import STUDIES, _measure, collapse
from egs_synthetic.studies._measure import Table

pytestmark = pytest.mark.slow

RESULTS = Path(__file__).parents[1] / "results"
SHORT = {"seeds": 2, "train_size": 128, "test_size": 200, "training": {"epochs": 4}}
SMALL = {
    "phase-diagram": {"strengths": 3, "widths": "4,50", "entanglements": [0, 1], "hidden": 8},
    "controls": {"weight_decays": "0.01,1", "dropouts": 0.3},
    "ablations": {"alphas": 0.1, "qs": 0, "betas": 0, "batch_sizes": 64, "adam_lrs": 0.01},
    "recommended": {"alphas": 0.1, "qs": 10, "tuning_seeds": 2, "hidden": 8},
}
# The mean figure of each short run, by the code that made the published results. If one moves, the
# study has changed: publish it again with benchmarks/studies.py, and then update its number.
FINGERPRINTS = {
    "regimes": 0.5125,
    "phase-diagram": 0.35562,
    "controls": 0.4366,
    "gate-precision": 0.34579,
    "ablations": 0.43397,
    "evidence": -0.13626,
    "escape-routes": 5.102,
    "margins": 0.3019,
    "collapse": 0.36623,
    "mean-field": -0.028184,
    "recommended": 0.34292,
}


def select(rows, column="mean", **labels):
    (row,) = (row for row in rows if labels.items() <= row.items())
    return row[column]


@pytest.mark.parametrize("name", STUDIES)
def test_every_study_answers_with_rows_sentences_and_a_figure(name):
    settings = {"seeds": 2, "cases": 2} if name == "mean-field" else SHORT | SMALL.get(name, {})
    ticks = []
    rows, findings, figure = STUDIES[name].run(settings, lambda *tick: ticks.append(tick))
    assert {tuple(row) for row in rows} == {tuple(rows[0])}
    json.dumps(rows, allow_nan=False)
    assert all(row["low"] <= row["mean"] <= row["high"] for row in rows if "mean" in row)
    figures = [row.get("mean", row.get("predicted_effect")) for row in rows]
    assert np.mean(figures) == pytest.approx(FINGERPRINTS[name], rel=5e-3)
    assert findings
    assert all(finding.endswith(".") and " nan" not in finding for finding in findings)
    assert ticks[-1][0] == ticks[-1][1]
    assert any(axes.has_data() for axes in figure.axes)
    figure.savefig(io.BytesIO(), dpi=10)


@pytest.mark.parametrize("name", [name for name in STUDIES if (RESULTS / f"{name}.csv").exists()])
def test_the_published_results_are_those_of_the_default_settings(name):
    published = json.loads((RESULTS / f"{name}.json").read_text(encoding="utf-8"))
    settings = STUDIES[name].settings
    assert settings.model_validate(published["settings"]) == settings()


def test_regimes_reproduces_its_published_result():
    rows, findings, _ = STUDIES["regimes"].run()
    published = csv.DictReader((RESULTS / "regimes.csv").read_text(encoding="utf-8").splitlines())
    means = [float(row["mean"]) for row in published]
    assert [row["mean"] for row in rows] == pytest.approx(means, abs=0.02)
    assert [finding.split(".")[0][-5:] for finding in findings] == ["helps", "hurts", "hurts"]


def test_sentences_follow_the_numbers():
    swapped = {"narrow": {"robust_width": 4, "shortcut_width": 60}, "seeds": 3}
    assert "Narrow shortcut: EGS hurts" in STUDIES["regimes"].run(swapped).findings[0]
    idle = STUDIES["regimes"].run(SHORT | {"egs": {"alpha": 0}}).findings
    assert all("no clear effect" in finding for finding in idle)


def test_intervals_are_paired_t_intervals():
    erm = np.array([0.1, 0.5, 0.9, 0.3])
    egs = erm + np.array([0.01, 0.02, 0.03, 0.02])
    table = Table()
    for method, values in (("ERM", erm), ("EGS", egs)):
        table.add({"method": method, "metric": "worst_group_accuracy"}, values)
    expected = stats.ttest_rel(egs, erm).confidence_interval()
    assert table.gain() == pytest.approx((0.02, *expected))
    assert table.rows()[1]["minus_erm_low"] == pytest.approx(expected.low)
    assert [Interval(0, *ends).effect[:5] for ends in ((1, 2), (-2, -1), (-1, 1))] == [
        "helps",
        "hurts",
        "has n",
    ]


def test_the_gate_holds_a_narrow_shortcut_and_misses_a_useless_one():
    rows = STUDIES["gate-precision"].run({"seeds": 2, "hidden": 4, "training": {"epochs": 6}}).rows
    where = {"backbone": "fixed", "epoch": 6}
    assert select(rows, metric="recall", regime="narrow shortcut", **where) > 0.95
    assert select(rows, metric="precision", regime="narrow shortcut", **where) > 0.19
    assert select(rows, metric="precision", regime="no shortcut", **where) < 0.1


def test_the_margin_identity_is_exact_and_the_promise_is_not_kept():
    rows = STUDIES["margins"].run(SHORT | {"data": {"classes": 3}}).rows
    assert select(rows, metric="identity_error", method="EGS") < 1e-12
    assert select(rows, metric="promise_kept", method="EGS") < 0.9
    assert 0 < select(rows, metric="instability", method="ERM") < 0.01


def test_the_head_stays_under_its_ceiling_and_follow_lr_prevents_collapse():
    settings = collapse.CollapseSettings(seeds=2, checkpoints=3, training={"epochs": 24})
    rows = STUDIES["collapse"].run(settings).rows
    assert (
        select(rows, metric="largest_weight", method="EGS", epoch=24)
        < collapse.ceiling(settings)[-1]
    )
    assert select(rows, metric="top_class_share", method="EGS", epoch=24) > 0.99
    assert select(rows, metric="top_class_share", method="EGS, follow_lr", epoch=24) < 0.8


def test_recommendations_are_chosen_on_validation_data_of_other_seeds(monkeypatch):
    seen, original = set(), _measure.Trial.split

    def split(trial, name="test"):
        seen.add((trial.run.seed, name))
        return original(trial, name)

    monkeypatch.setattr(_measure.Trial, "split", split)
    STUDIES["recommended"].run(SHORT | SMALL["recommended"])
    assert seen == {(0, "test"), (1, "test"), (2, "val"), (3, "val")}


def test_a_partial_table_keeps_the_study_s_other_defaults():
    settings = STUDIES["regimes"].settings(no_shortcut={"relu": True})
    assert (settings.no_shortcut.relu, settings.no_shortcut.correlation) == (True, 0.5)
