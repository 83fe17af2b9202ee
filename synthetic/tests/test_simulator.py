from dataclasses import astuple, replace
from itertools import product

import numpy as np
import pytest
import torch

from egs import EGS as RealEGS
from egs.baselines import jtt_weights
from egs.diagnostics import Diagnostics
from egs_synthetic import Gaussian
from egs_synthetic.simulator import (
    Drawn,
    Examples,
    Run,
    Suppression,
    Training,
    _looped,
    _schedule,
    simulate,
    train_alone,
)
from egs_synthetic.simulator._chunk import Chunk
from egs_synthetic.simulator._draws import Draws

TASK = Gaussian(classes=3, imbalance=6, robust_width=6, shortcut_width=2, noise_width=4)
SHORT = Training(epochs=3, batch_size=8, lr=0.02)
EGS = Suppression(warmup_epochs=1)
METHODS = [
    None,
    EGS,
    EGS.but(alpha=0.3, q=50, beta=0, warmup_epochs=0),
    EGS.but(q=0, warmup_epochs=2),
    EGS.but(global_decay=0, centered=True, follow_lr=True),
    EGS.but(gate="uniform"),
    EGS.but(gate="random"),
    EGS.but(gate="below-mean"),
]


def grid(training, seeds=(0, 1)):
    methods = METHODS if training.hidden else [*METHODS, EGS.but(gate="oracle")]
    other = training.but(lr=0.05, weight_decay=0.1)
    return [
        Run(Drawn(TASK, 42, seed), each, egs, seed)
        for seed in seeds
        for each, egs in [*((training, egs) for egs in methods), (other, EGS)]
    ]


def assert_same(first, second):
    for left, right in zip(astuple(first), astuple(second), strict=True):
        assert left is right is None or np.allclose(left, right, rtol=0, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    "training",
    [
        SHORT,
        SHORT.but(hidden=7, schedule="cosine"),
        SHORT.but(optimizer="sgd", schedule="cosine", balanced=True, dropout=0.3),
        SHORT.but(hidden=7, optimizer="sgd", momentum=0, dropout=0.3, batch_size=100),
    ],
)
def test_each_run_equals_the_same_run_through_the_class(training, device):
    runs = grid(training)
    for run, outcome in zip(runs, simulate(runs, device=device, dtype=torch.float64), strict=True):
        assert_same(outcome.model, train_alone(run, dtype=torch.float64))


def test_the_methods_really_differ():
    runs = grid(SHORT.but(schedule="cosine"))
    assert len({outcome.model.weight.tobytes() for outcome in simulate(runs)}) == len(runs)


def test_chunking_changes_no_run(monkeypatch):
    runs = grid(SHORT) + grid(SHORT.but(hidden=5), seeds=[2])
    together = simulate(runs, dtype=torch.float64)
    monkeypatch.setitem(_schedule.STEP_VALUES, "cpu", 1000)
    assert len(list(_schedule.plan(runs, False, "cpu"))) > 8
    for whole, split in zip(together, simulate(runs, dtype=torch.float64), strict=True):
        assert_same(whole.model, split.model)
        assert np.allclose(whole.gate_frequency, split.gate_frequency)
        assert np.allclose(whole.mean_energy, split.mean_energy)


def test_a_big_grid_is_planned_in_bounded_chunks():
    task, training = Gaussian(), Training()
    runs = [Run(Drawn(task, seed=seed), training, EGS, seed) for seed in range(3000)]
    chunks = list(_schedule.plan(runs, False, "cpu"))
    assert sorted(i for chunk in chunks for stream in chunk for i in stream) == list(range(3000))
    assert 256 <= max(map(len, chunks)) <= _schedule.STORED_VALUES["cpu"] / (2000 * 100)


def test_the_record_of_gates_and_energies():
    data = Drawn(TASK, 42)
    runs = [Run(data, SHORT, egs) for egs in (None, EGS.but(alpha=0), EGS)]
    erm, watched, egs = simulate(runs, history=True)
    assert np.array_equal(erm.model.weight, watched.model.weight)
    assert not erm.gate_frequency.any()
    assert not erm.mean_energy.any()
    gated = [epoch.gate_frequency.sum(1) for epoch in egs.history]
    assert np.allclose(gated, [[0] * 3, [3] * 3, [3] * 3])
    assert np.allclose(egs.mean_energy, np.mean([e.mean_energy for e in egs.history[1:]], 0))
    assert np.array_equal(egs.history[-1].model.weight, egs.model.weight)
    assert not np.array_equal(egs.history[0].model.weight, egs.model.weight)


def test_training_reads_nothing_back_from_the_device():
    chunk = Chunk([grid(SHORT.but(batch_size=42), [0])], torch.device("meta"), torch.float32)
    chunk._suppressor.start_epoch(2)
    chunk._epoch(2)  # The meta device raises on any read, and on any tensor left on the CPU.
    assert chunk._suppressor.energy.is_meta


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: Run(Drawn(TASK), SHORT, Suppression()), "warmup_epochs"),
        (lambda: Run(Drawn(TASK), SHORT.but(hidden=3), EGS.but(gate="oracle")), "oracle"),
        (lambda: Examples(np.zeros((3, 2)), np.array([0, 1]), 2), "labels"),
        (lambda: Examples(np.zeros((2, 2)), np.array([0, 2]), 2), "from 0 to 1"),
        (lambda: simulate([Run(Drawn(TASK))], device="abacus"), "abacus"),
        (
            lambda: simulate([Run(Drawn(TASK), SHORT.but(optimizer="sgd", lr=9, weight_decay=9))]),
            "diverged",
        ),
    ],
)
def test_bad_runs_are_refused(act, message):
    with pytest.raises(ValueError, match=message):
        act()


@pytest.mark.parametrize("hidden", [0, 7])
def test_group_dro_and_weighted_draws_equal_the_real_baselines_with_the_real_class(hidden):
    runs = []
    for seed in 0, 1:
        drawn = Drawn(TASK, 42, seed).load()
        weights = jtt_weights(torch.from_numpy(drawn.labels == 1), 5).numpy()
        # The two seeds share a chunk, though one has fewer groups.
        data = replace(drawn, weights=weights, groups=drawn.groups % (9 - 4 * seed))
        for step_size, egs in product((None, 0.01, 0.5), (None, EGS)):
            runs.append(Run(data, SHORT.but(hidden=hidden), egs, seed, step_size))
    outcomes = simulate(runs, dtype=torch.float64)
    assert len({outcome.model.weight.tobytes() for outcome in outcomes}) == len(runs)
    for run, outcome in zip(runs, outcomes, strict=True):
        assert_same(outcome.model, train_alone(run, dtype=torch.float64))


def test_examples_are_drawn_in_proportion_to_their_weights():
    data = Examples(np.zeros((4000, 1)), np.arange(4000) % 2, 2, 1 + 8 * (np.arange(4000) % 2))
    assert data.labels[Draws(Run(data), data).epoch()].mean() == pytest.approx(0.9, abs=0.02)


def test_turnover_is_that_of_the_diagnostics(monkeypatch):
    watched = []

    def with_diagnostics(*arguments, **options):
        watched.append(Diagnostics(suppressor := RealEGS(*arguments, **options)))
        return suppressor

    monkeypatch.setattr(_looped, "EGS", with_diagnostics)
    runs = [Run(Drawn(TASK, 42), SHORT, egs) for egs in METHODS[1:3]]
    for run, outcome in zip(runs, simulate(runs, dtype=torch.float64), strict=True):
        train_alone(run, dtype=torch.float64)
        assert 0 < outcome.turnover.mean() == pytest.approx(watched[-1].turnover)
