"""The ledger of ``egs verify experiments``. benchmarks/paper_experiments.py runs all of it."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from egs.baselines import jtt_weights
from egs.metrics import group_metrics
from egs_cli import main
from egs_synthetic import Gaussian, claims
from egs_synthetic.claims import _bench, _comparisons, cell
from egs_synthetic.claims._bench import Arm, Bench, Setup
from egs_synthetic.simulator import Drawn, Run, Training, train_alone

RESULT = Path(__file__).parents[2] / "benchmarks" / "results" / "paper_experiments.json"
PUBLISHED = json.loads(RESULT.read_text(encoding="utf-8"))["claims"]
TASK = Gaussian(robust_width=6, shortcut_width=2, noise_width=2, correlation=0.8)
SHORT = Training(epochs=6, lr=0.02, hidden=8)


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setattr(_bench, "TRAIN_SIZE", 128)


def test_the_ledger_expects_the_published_verdicts():
    expected = {claim.id: claim.expect for claim in claims.ledger.claims}
    assert expected == {name: found["verdict"] for name, found in PUBLISHED.items()}


def test_every_run_is_the_paper_s_without_safeguards():
    assert not any(arm.egs.safeguards for arm in claims._ARMS if arm.egs)


@pytest.mark.parametrize("method", ["ERM", "GroupDRO", "JTT"])
def test_scores_are_those_of_a_plain_loop_at_the_best_validation_epoch(small, method):
    egs, data, step_size = _comparisons.PAPER, Drawn(TASK, 128, 3).load(), None
    if method == "JTT":
        first = train_alone(Run(data, SHORT.but(epochs=5), None, 3))
        mistakes = torch.from_numpy(first.predict(data.features) != data.labels)
        data = replace(data, weights=jtt_weights(mistakes).numpy())
    if method == "GroupDRO":
        data, step_size = replace(data, weights=1 / np.bincount(data.groups)[data.groups]), 0.01
    models = [
        train_alone(Run(data, SHORT.but(epochs=n), egs if n > 3 else None, 3, step_size))
        for n in range(1, 7)
    ]

    def scored(model, split, size):
        sample = TASK.sample(size, seed=3, split=split)
        probabilities = torch.from_numpy(model.logits(sample.features)).softmax(1)
        sizes = np.bincount(data.groups)
        return group_metrics(probabilities, sample.labels, sample.groups, train_counts=sizes)

    best = max(models, key=lambda model: scored(model, "val", 1000).worst_group_accuracy)
    chosen, last = scored(best, "test", 2000), scored(models[-1], "test", 2000)
    ((found,),) = Bench(TASK, SHORT, [], 0).scores([Arm(egs, Setup(method))], [3])
    assert (found.worst, found.average, found.calibration_error, found.last_worst) == pytest.approx(
        (
            chosen.worst_group_accuracy,
            chosen.train_weighted_accuracy,
            chosen.ece,
            last.worst_group_accuracy,
        ),
        abs=0.003,
    )


def test_every_comparison_compares_runs_that_differ(small):
    bench = Bench(TASK, SHORT.but(hidden=0), claims._ARMS, 0)
    runs = bench.scores(list(dict.fromkeys(claims._ARMS)), [0])[0]
    assert len({run.last_probabilities.tobytes() for run in runs}) >= len(runs) - 1
    for comparisons in claims.SECTIONS.values():
        assert all(np.isfinite(claims._effects(each, bench, [0])) for each in comparisons)


@pytest.mark.slow
def test_the_first_cell_repeats_its_published_result():
    bench = Bench(claims.REGIMES["narrow"], claims.BACKBONES["fixed"], [], claims.FIRST_SEED)
    published = PUBLISHED["worst.narrow.fixed"]
    seeds = range(claims.FIRST_SEED, claims.FIRST_SEED + published["seeds"])
    effects = claims._effects(_comparisons.AGAINST_ERM[0], bench, seeds)
    assert np.mean(effects) == pytest.approx(published["mean"], abs=0.005)


def test_the_command_prints_a_grid_that_fits_a_terminal(monkeypatch, tmp_path, capfd):
    def scores(self, arms, seeds):
        """Whatever comes first in a comparison has a worst group 12.3 points better."""
        wobble, flat = np.resize([-0.001, 0.001], len(seeds)), np.zeros(2)
        return [
            [
                _bench.Scores(worst, worst, worst, worst, flat + worst, worst, flat, worst, None)
                for worst in (0.623 + noise, 0.5, 0.5, 0.5)[: len(arms)]
            ]
            for noise in wobble
        ]

    monkeypatch.setattr(Bench, "scores", scores)
    with pytest.raises(SystemExit) as stopped:
        main(["verify", "experiments", "--out", str(tmp_path)])
    lines = [line.split() for line in capfd.readouterr().out.splitlines()]
    assert stopped.value.code == 1
    assert ["Helps", "the", "worst", "group", *["✓", "+12.3"] * 6] in lines
    assert ["Improves", "calibration", *["✗", "−12.3"] * 6] in lines
    assert json.loads((tmp_path / "claims.json").read_bytes())["counts"]["undecided"] == 24


def test_a_small_effect_keeps_a_digit():
    cells = [cell("undecided", mean) for mean in (0.2034, -0.00031, 0.000012, 0)]
    assert cells == ["? +20.3", "? −0.03", "? +0.001", "? 0"]
