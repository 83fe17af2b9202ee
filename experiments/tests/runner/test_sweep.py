"""Searches give every method the same budget, and survive failures."""

import errno
import json
import os
import select
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from egs.io import files
from egs_experiments.runtime.progress import SILENT
from egs_experiments.sweeps import _worker, launch, search, summary

pytestmark = pytest.mark.slow


@pytest.fixture
def write(tmp_path, recipe_files):
    def make(text):
        path = tmp_path / "tune.toml"
        path.write_text(f"recipe = {json.dumps(str(recipe_files['features']))}\n{text}")
        return path

    return make


def points(path):
    trials = search.load(path, {})[1]
    return {m: [t.point for t in trials if t.recipe.methods == (m,)] for m in ("erm", "egs")}


def test_a_grid_is_the_product_of_its_lists(write):
    found = points(write('[space]\noptimizer.lr = [0.1, 0.2]\n"model.hidden" = [3, 4, 4]'))
    expected = [{"optimizer.lr": lr, "model.hidden": n} for lr in (0.1, 0.2) for n in (3, 4)]
    assert found == {"erm": expected, "egs": expected}


def test_a_random_search_pairs_the_methods_and_can_be_extended(write):
    space = "[space]\noptimizer.lr = { log_uniform = [1e-5, 0.1] }\negs.q = [5, 10]"
    found = points(write(f'search = "random"\ntrials = 40\n{space}'))
    rates = [point["optimizer.lr"] for point in found["erm"]]
    assert found["erm"] == [{"optimizer.lr": point["optimizer.lr"]} for point in found["egs"]]
    assert len(set(rates)) == 40
    assert 10 < sum(rate < 1e-3 for rate in rates) < 30
    assert {point["egs.q"] for point in found["egs"]} == {5, 10}
    assert points(write(f'search = "random"\ntrials = 5\n{space}'))["egs"] == found["egs"][:5]


def test_an_included_point_takes_the_place_of_the_last_draw(write):
    text = 'search = "random"\ntrials = 3\nspace.optimizer.lr = { uniform = [0, 1] }\n'
    drawn = points(write(text))
    path = write(text + "[[include.egs]]\negs.q = 5\ntraining.epochs = 90")
    wanted = {"egs.q": 5, "training.epochs": 90}
    assert points(path) == {"erm": drawn["erm"], "egs": [wanted, *drawn["egs"][:2]]}
    shortened = search.load(path, {"training": {"epochs": 2}})[1]
    assert {trial.recipe.training.epochs for trial in shortened} == {2}


def test_an_ablation_may_have_unequal_budgets(cli, write):
    path = write("equal_budget = false\nspace.egs.alpha = [0.1, 0.2]")
    trials = cli("sweep", path, "--dry-run", "--json").json["trials"]
    assert [trial["method"] for trial in trials] == ["erm", "egs", "egs"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("space.egs.alpha = [0.1, 0.2]", "different numbers of trials (erm 1, egs 2)"),
        ("space.optimizer.rl = [0.1]", "Did you mean 'optimizer.lr'?"),
        ("space.optimizer.lr = [0.1, -1]", "optimizer.lr = -1"),
        ("space.optimizer.lr = 0.1", "needs a list"),
        ("space.optimizer.lr = { uniform = [0, 1] }", 'needs search = "random"'),
        ('search = "random"', "give trials"),
        ('search = "random"\ntrials = 2\nspace.egs.q.log_uniform = [0, 1]', "0 < low < high"),
        ('methods = ["erm"]\nspace.egs.q = [5]', "none of the sweep's methods uses egs.q"),
        ("space.seeds = [1, 2]", "cannot be searched"),
        (f"space.training.epochs = {[*range(1, 1002)]}", "over the limit"),
        ("include.jtt = [{ optimizer.lr = 1 }]", "[[include.jtt]] is for none"),
        ("include.erm = [{ egs.q = 5 }]", "erm does not use egs.q"),
        ("include.erm = [{ seeds = [1] }]", "cannot be searched"),
        ("include.erm = [{ optimizer.lr = 1 }]", "different numbers of trials (erm 2, egs 1)"),
        ("slurm.minute = 3", "Did you mean 'slurm.minutes'?"),
    ],
    ids=lambda value: value[:30],
)
def test_a_wrong_file_is_refused_before_any_run(text, message, cli, write, tmp_path):
    assert message in cli("sweep", write(text), "--out", tmp_path / "runs").refusal
    assert not (tmp_path / "runs").exists()


def test_slurm_must_be_there(cli, write, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "needs sbatch" in cli("sweep", write(""), "--slurm", "--out", tmp_path).refusal


def test_the_best_trial_is_chosen_on_validation_among_those_with_every_seed(write, tmp_path):
    path = write('methods = ["erm"]\nseeds = [1, 2]\nspace.model.hidden = [1, 2, 3]')
    trials = search.load(path, {})[1]
    runs = launch.prepare(trials, None, tmp_path, SILENT)
    scores = [[(0.2, 0.9), (0.6, 0.9)], [(0.5, 0.1), (0.5, 0.3)], [(1.0, 1.0)]]
    for own, pairs in zip(runs, scores, strict=True):
        for run, (val, test) in zip(own, pairs, strict=False):
            figures = {"val": {"worst_group_accuracy": val}, "test": {"worst_group_accuracy": test}}
            files.write_json(run.folder / "result.json", figures, "result")
    report = summary.summarise(trials, runs, {})
    (row,) = report["methods"]
    assert (row["best"]["settings"], row["best"]["test"]) == ({"model.hidden": 2}, 0.2)
    assert (row["finished_trials"], report["complete"]) == (2, False)


def test_a_worker_passes_on_its_jobs_refusal_or_its_crash(tmp_path):
    jobs = partial(str, "refused"), partial(print, "noise"), partial(os._exit, 3)
    workers = [_worker.Worker(job, tmp_path / "log") for job in jobs]
    while not all(worker.has_ended() for worker in workers):
        time.sleep(0.01)
    refused, finished, crashed = (worker.failure() for worker in workers)
    assert (refused, finished, "crashed" in crashed) == ("refused", None, True)


def test_a_failed_run_does_not_stop_the_rest_and_finished_ones_are_skipped(
    cli, write, tmp_path, processes, monkeypatch
):
    def forked(job, log):  # A real worker spends seconds importing torch.
        with ProcessPoolExecutor(1, processes) as pool:
            answer = pool.submit(job).result()
        return SimpleNamespace(has_ended=lambda: True, failure=lambda: answer)

    monkeypatch.setattr(launch, "Worker", forked)
    monkeypatch.setattr(launch, "_POLL_SECONDS", 0)
    text = 'methods = ["egs"]\nset.optimizer.name = "sgd"\nspace.optimizer.lr = '
    outcome = cli("sweep", write(text + "[1e30, 0.01]"), "--out", tmp_path, "--json")
    assert outcome.code == 1
    failed, finished = json.loads(outcome.out)["trials"]
    assert "diverged" in failed["runs"][0]["error"]
    result = json.loads(
        (tmp_path / "tune" / finished["runs"][0]["folder"] / "result.json").read_text()
    )
    assert result["recipe"]["optimizer"]["lr"] == 0.01
    assert finished["val"] == result["val"]["worst_group_accuracy"]

    again = cli("sweep", write(text + "[0.01]"), "--out", tmp_path)
    assert (again.code, "0 of 1 runs" in again.err) == (0, True)
    assert "optimizer.lr=0.01" in again.out
    changed = cli("sweep", write(text + "[0.01]"), "--out", tmp_path, "--set", "egs.q=5")
    assert "egs.q was 20.0" in changed.refusal


def test_data_that_changes_during_a_sweep_is_not_pooled(tmp_path):
    def save(shift):
        features = np.random.default_rng(0).normal(size=(100, 3)) + shift
        np.savez(tmp_path / "own.npz", features=features, labels=np.arange(100) % 2)

    (tmp_path / "tune.toml").write_text("recipe = 'table'\nmethods = ['erm']\nseeds = [1]")
    save(0)
    trials = search.load(tmp_path / "tune.toml", {"training": {"epochs": 1}})[1]
    ((run,),) = launch.prepare(trials, tmp_path / "own.npz", tmp_path / "runs", SILENT)
    job = launch.Job.of(run, tmp_path / "own.npz")
    save(1)
    assert "changed after the sweep began" in job()
    assert not run.folder.exists()
    save(0)
    assert job() is None


def test_a_search_over_the_data_has_a_best_trial_for_each_version(cli, write, tmp_path):
    space = "space.data.val_size = [40, 50]\nspace.optimizer.lr = [0, 0.01]"
    path = write(f'methods = ["erm"]\nset.training.epochs = 1\n{space}')
    rows = cli("sweep", path, "--jobs", 0, "--out", tmp_path, "--json").json["methods"]
    found = [(row["trials"], row["best"]["settings"]["data.val_size"]) for row in rows]
    assert found == [(2, 40), (2, 50)]


def test_a_full_disk_stops_the_sweep_with_one_message(cli, write, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), "checkpoint-1.pt")

    monkeypatch.setattr("egs_experiments.training.checkpoints.save", full)
    message = cli("sweep", write(""), "--jobs", 0, "--out", tmp_path).refusal
    assert message.count("No space left") == 1
    assert "The sweep has stopped" in message


def test_ctrl_c_ends_the_workers_with_one_message(cli, write, tmp_path, monkeypatch):
    workers = []

    def interrupt(watch):
        workers.extend(worker for _, worker in watch.running.values())
        raise KeyboardInterrupt

    monkeypatch.setattr(launch._Watch, "poll", interrupt)
    outcome = cli("sweep", write(""), "--jobs", 2, "--out", tmp_path)
    assert (outcome.code, outcome.err.count("Stopped.")) == (130, 1)
    assert [worker.has_ended() for worker in workers] == [True, True]


def test_a_worker_does_not_outlive_a_killed_sweep(tmp_path):
    os.mkfifo(log := tmp_path / "log")  # It reaches its end when its last writer has gone.
    work = "import time; print('working', flush=True); time.sleep(60)"
    script = (
        f"import functools, pathlib, time\nfrom {_worker.__name__} import Worker\n"
        f"worker = Worker(functools.partial(exec, {work!r}), pathlib.Path({str(log)!r}))\n"
        "time.sleep(60)"
    )
    with subprocess.Popen([sys.executable, "-c", script]) as sweep, log.open() as output:
        try:
            assert output.readline() == "working\n"
        finally:
            sweep.kill()
        assert select.select([output], [], [], 30)[0]
        assert output.read() == ""
