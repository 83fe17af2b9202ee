"""Kills, second processes, changed recipes, full disks and damaged files."""

import json
import os
import resource
import shutil
import signal
import socket
import time
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from safetensors.torch import load_file, save_file

import egs_cli
from egs.io import InputError, files
from egs_experiments.training import checkpoints, plan

pytestmark = pytest.mark.slow

EVERY_STEP = "runtime.checkpoint_seconds=0"
CHILD = """
import contextlib, os, sys
os.environ.update(environment)
for number, name in enumerate(["stdout", "stderr"], 1):
    os.dup2(os.open(f"{log}.{name}", os.O_WRONLY | os.O_CREAT | os.O_APPEND), number)
    setattr(sys, name, open(number, "w", closefd=False))
"""
EGS = "from egs_cli import main; main(arguments)"
TORCHRUN = "from torch.distributed.run import main; main(arguments)"


@pytest.fixture
def start(processes, tmp_path):
    """Run code in a process of its own, whose output goes to the files ``log.stdout`` and so on."""

    def started(code, arguments, log="log", **environment):
        environment["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)
        names = {"arguments": json.loads(json.dumps(arguments, default=str))}
        names |= {"environment": environment, "log": tmp_path / log}
        process = processes.Process(target=exec, args=(CHILD + code, names))
        process.start()
        process.errors = (tmp_path / f"{log}.stderr").read_text
        return process

    return started


def wait_for(condition, process):
    while not condition():
        assert process.is_alive(), process.errors()
        time.sleep(0.001)


def kill(*running):
    for process in running:
        process.kill()
    for process in running:
        process.join()
        assert process.exitcode == -signal.SIGKILL


def has_checkpoint(folder, number):
    return any(int(path.stem.split("-")[1]) >= number for path in folder.glob("checkpoint-*.pt"))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def test_real_kills_change_nothing(cli, start, recipe_files, tmp_path, outputs_of):
    arguments = ["run", recipe_files["images"], "--method", "egs", "--set", "training.epochs=6"]
    arguments += ["--set", EVERY_STEP, "--out"]
    folder = tmp_path / "killed/images/egs/seed-1"

    process = start(EGS, [*arguments, tmp_path / "killed"])
    wait_for(lambda: has_checkpoint(folder, 5), process)
    os.kill(process.pid, signal.SIGSTOP)
    assert "Another process" in cli(*arguments, tmp_path / "killed").refusal
    kill(process)

    process = start(EGS, [*arguments, tmp_path / "killed"])
    wait_for(lambda: has_checkpoint(folder, 10), process)
    wait_for(lambda: any(folder.glob(".checkpoint*partial*")), process)  # in the middle of a write
    kill(process)

    assert "Resuming" in cli(*arguments, tmp_path / "killed").err
    assert cli(*arguments, tmp_path / "whole").code == 0
    assert outputs_of(folder) == outputs_of(tmp_path / "whole/images/egs/seed-1")
    assert not list(folder.glob(".*"))


SEVERAL_COMMANDS = """
import torch.distributed
from egs_cli import main

torch.distributed.init_process_group("gloo")
for command in arguments:
    with contextlib.suppress(SystemExit):
        main(command)
"""


def test_two_processes_match_one_and_resume_exactly_after_a_real_kill(
    cli, start, processes, recipe_files, tmp_path, outputs_of
):
    images = ["run", str(recipe_files["images"]), "--method", "egs", "--set", "training.epochs=5"]
    images += ["--set", EVERY_STEP, "--json", "--out"]
    features = ["run", str(recipe_files["features"]), "--set", "model.dropout=0", "--out"]
    commands = [[*features, "two"], [*images, "whole"], [*images, "killed"]]
    commands = [[*command[:-1], str(tmp_path / command[-1])] for command in commands]
    folder = tmp_path / "killed/images/egs/seed-1"

    # Launched by hand, so that the kill reaches the processes that train.
    launch = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": "2"}
    ranks = [start(SEVERAL_COMMANDS, commands, **launch, RANK=n, LOCAL_RANK=n) for n in "01"]
    wait_for(lambda: has_checkpoint(folder, 6), ranks[0])
    kill(*ranks)

    options = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    options += [f"--start-method={processes.get_start_method()}", "--run-path"]
    script = Path(egs_cli.__file__).with_name("__main__.py")
    process = start(TORCHRUN, [*options, script, *commands[-1]], log="torchrun")
    process.join()
    assert process.exitcode == 0, process.errors()
    assert process.errors().count("Resuming") == 1
    printed = json.loads((tmp_path / "torchrun.stdout").read_text())
    assert printed["runs"][0]["hardware"]["processes"] == 2
    assert outputs_of(folder) == outputs_of(tmp_path / "whole/images/egs/seed-1")

    # Without batch norm or dropout, dividing the batch changes only the rounding.
    assert cli(*features, tmp_path / "one").code == 0
    for name in ("weights-last", "predictions-last", "gate"):
        one, two = (
            tmp_path / n / f"features/egs/seed-1/{name}.safetensors" for n in ("one", "two")
        )
        torch.testing.assert_close(load_file(one), load_file(two))


def test_a_finished_run_is_not_repeated(cli, recipe_files, tmp_path):
    command = ("run", recipe_files["features"], "--out", tmp_path, "--json")
    first = cli(*command, "--method", "erm").json["runs"]
    # Neither setting has a bearing on ERM's result.
    again = cli(*command, "--set", "egs.q=5", "--set", "runtime.checkpoint_seconds=1")
    assert again.json["runs"][0] == first[0]
    assert again.err.count("already finished") == 1


def test_a_changed_recipe_is_refused_before_any_run_starts(cli, recipe_files, tmp_path):
    command = ("run", recipe_files["features"], "--out", tmp_path)
    assert cli(*command, "--method", "egs").code == 0
    assert "egs.q was 20.0 and is now 5.0" in cli(*command, "--set", "egs.q=5").refusal
    assert not (tmp_path / "features/erm").exists()


def test_changed_data_is_refused(planned, finish, stop_after):
    run = planned("erm", EVERY_STEP)
    assert stop_after(run, 2)
    splits = dict(run.dataset.splits)
    splits["val"] = replace(splits["val"], inputs=splits["val"].inputs + 1)
    with pytest.raises(InputError, match="data_fingerprint was"):
        finish(planned("erm", dataset=replace(run.dataset, splits=splits)))


def test_a_refused_second_process_touches_nothing(planned, finish, stop_after):
    run = planned("erm", EVERY_STEP)
    assert stop_after(run, 2)
    being_written = run.folder / ".checkpoint-3.0.partial.pt"
    being_written.touch()
    with FileLock(run.folder / "run.lock"), pytest.raises(InputError, match="Another process"):
        finish(run)
    assert being_written.exists()


def test_a_failed_write_keeps_the_last_checkpoint(planned, finish, stop_after, outputs_of):
    run, whole = planned("egs", EVERY_STEP), planned("egs", out="whole")
    assert stop_after(run, 2)
    before = {path: path.read_bytes() for path in run.folder.glob("*checkpoint*")}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))  # fails as a full disk does
    try:
        with pytest.raises(InputError, match=r"Cannot write .*checkpoint-3.*make room"):
            finish(run)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {path: path.read_bytes() for path in run.folder.glob("*checkpoint*")} == before
    finish(run)
    finish(whole)
    assert outputs_of(run.folder) == outputs_of(whole.folder)


@pytest.mark.parametrize("damage", ["empty", "truncated", "one bit of a weight"])
def test_a_damaged_checkpoint_is_named_and_the_one_before_serves(
    damage, planned, finish, stop_after, outputs_of
):
    run, whole = planned("egs", EVERY_STEP), planned("egs", out="whole")
    assert stop_after(run, 7)
    path = run.folder / "checkpoint-7.pt"
    content = bytearray(path.read_bytes())
    head = checkpoints.load(run.folder)["trainer"]["context"]["modules"]["model"]["head.weight"]
    content[content.index(head.numpy().tobytes())] ^= 1
    path.write_bytes({"empty": b"", "truncated": content[:5000]}.get(damage, content))
    with pytest.raises(InputError, match=r"checkpoint-7\.pt is damaged.*from checkpoint-6\.pt"):
        finish(run)
    path.unlink()
    finish(run)
    finish(whole)
    assert outputs_of(run.folder) == outputs_of(whole.folder)


def test_a_resume_on_other_hardware_is_recorded(planned, finish, stop_after, monkeypatch):
    run = planned("erm", EVERY_STEP)
    assert stop_after(run, 2)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 99)
    assert any("threads from" in note for note in finish(run)["notes"])


@pytest.mark.parametrize("finished", [False, True])
def test_a_folder_without_its_run_json_still_knows_its_settings(
    finished, planned, finish, stop_after
):
    run = planned("erm", EVERY_STEP)
    assert finish(run) if finished else stop_after(run, 2)
    (run.folder / "run.json").unlink()
    with pytest.raises(InputError, match=r"optimizer\.lr was 0\.01 and is now 0\.5"):
        planned("erm", "optimizer.lr=0.5").require_unchanged()
    assert finish(run)["recipe"]["optimizer"]["lr"] == 0.01


@pytest.mark.parametrize("left", ["weights", "a checkpoint that names no run"])
def test_work_of_unknown_settings_is_neither_resumed_nor_replaced(left, planned, finish):
    run = planned("erm")
    if left == "weights":
        files.write_bytes(run.folder / "weights-last.safetensors", b"")
    else:
        checkpoints.save(run.folder, {"trainer": {}})
    with pytest.raises(InputError, match=r"run\.json is missing"):
        finish(run)


@pytest.mark.parametrize("name", ["checkpoint-2.pt", "result.json"])
def test_a_file_copied_from_another_run_is_refused(name, planned, finish, stop_after):
    run, other = planned("erm", EVERY_STEP), planned("erm", EVERY_STEP, "seeds=2")
    assert stop_after(run, 2)
    assert finish(other) if name == "result.json" else stop_after(other, 2)
    shutil.copy(other.folder / name, run.folder)
    with pytest.raises(InputError, match=r"seeds was \[2\]"):
        finish(run)


def test_moved_weights_go_on_and_changed_ones_do_not(planned, stop_after, tmp_path):
    def starting_from(path):
        return planned("erm", EVERY_STEP, f"model.weights='{path}'", on="images")

    random = planned("erm", on="images")
    weights = plan.model_factory(random.recipe, random.dataset).build().backbone.state_dict()
    save_file(weights, tmp_path / "here.safetensors")
    assert stop_after(starting_from(tmp_path / "here.safetensors"), 1)
    moved = (tmp_path / "here.safetensors").rename(tmp_path / "there.safetensors")
    assert stop_after(starting_from(moved), 1)
    save_file({name: tensor + 1 for name, tensor in weights.items()}, moved)
    with pytest.raises(InputError, match="backbone_hash was"):
        starting_from(moved).require_unchanged()


def test_the_history_is_written_with_checkpoints_and_however_training_ends(
    planned, finish, monkeypatch
):
    lengths, write = [], files.write_json

    def count(path, content, kind):
        if kind == "history":
            lengths.append(len(content["epochs"]))
        write(path, content, kind)

    monkeypatch.setattr(files, "write_json", count)
    monkeypatch.setattr("egs_experiments.training.journal._WORK_PER_CHECKPOINT", 1e12)
    finish(planned("erm", "training.epochs=6"))
    assert lengths == [1, 6]

    def diverge(method, context, batch):
        return context.model(batch.inputs).mean() * (torch.nan if context.epoch == 4 else 1)

    monkeypatch.setattr("egs_experiments.methods.Method.loss", diverge)
    with pytest.raises(InputError, match="diverged"):
        finish(planned("erm", "training.epochs=6", out="diverged"))
    assert lengths[2:] == [1, 4]
