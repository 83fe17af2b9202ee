"""A result appears whole or not at all, and destroys no earlier one."""

import os
import signal
import subprocess
import sys
import time

import pytest

from egs.io import InputError, files, outputs
from egs.io.outputs import Output

NAMES = "result.json", "rows.csv", "figures/*"


def write(out, number, more=lambda folder: None):
    output = Output(out, *NAMES)
    with output.writing() as folder:
        files.write_json(folder / "result.json", {"number": number}, "test")
        more(folder)
        files.write_csv(folder / "rows.csv", ["number"], [[number]])
    return output


def contents(folder):
    found = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


def test_an_earlier_result_is_kept_with_its_notes_and_other_files_stay(tmp_path):
    write(tmp_path, 1, lambda folder: files.write_json(folder / "figures/a.json", {}, "test"))
    (tmp_path / "rows.csv").write_text("number,note\n1,checked\n")
    first = contents(tmp_path)
    (tmp_path / "figures/mine.png").write_text("mine")
    assert write(tmp_path, 2).earlier == tmp_path / "earlier" / "1"
    assert contents(tmp_path / "earlier" / "1") == first
    assert [path.name for path in (tmp_path / "figures").iterdir()] == ["mine.png"]
    assert write(tmp_path, 2).earlier is None  # The same bytes need no second copy.
    assert write(tmp_path, 3).earlier == tmp_path / "earlier" / "2"
    assert files.read_json(tmp_path / "result.json", "test")["number"] == 3


def test_a_file_of_the_users_own_is_refused_before_the_work(tmp_path):
    (tmp_path / "rows.csv").write_text("path,label\n")
    with pytest.raises(InputError, match=r"rows\.csv was not written by egs"):
        Output(tmp_path, *NAMES)
    with pytest.raises(InputError, match="is not a folder"):
        Output(tmp_path / "rows.csv" / "inside")


@pytest.mark.parametrize("earlier", [False, True])
def test_a_full_disk_leaves_all_as_it_was(tmp_path, earlier):
    def fail(folder):
        raise OSError(28, "No space left on device")

    if earlier:
        write(tmp_path / "out", 1)
    before = sorted(tmp_path.rglob("*")), contents(tmp_path)
    with pytest.raises(InputError, match="out: No space left"):
        write(tmp_path / "out", 2, fail)
    assert (sorted(tmp_path.rglob("*")), contents(tmp_path)) == before


def kill_at(step, whom, monkeypatch):
    """Just before that move, the process that makes the moves runs ``whom``."""
    hook = (
        "import os; steps, rename = iter(range(99)), os.rename\n"
        f"os.rename = lambda *paths: (next(steps) == {step} and {whom}, rename(*paths))\n"
    )
    monkeypatch.setattr(outputs, "_MOVER", hook + outputs._MOVER)


@pytest.mark.parametrize("step", range(4))
def test_moves_that_stop_halfway_are_undone(tmp_path, monkeypatch, step):
    write(tmp_path, 1)
    before = contents(tmp_path)
    kill_at(step, "os.kill(os.getpid(), 9)", monkeypatch)
    with pytest.raises(InputError, match="Cannot write"):
        write(tmp_path, 2)
    assert contents(tmp_path) == before


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("step", range(4))
def test_a_command_that_is_killed_among_the_moves_leaves_a_whole_result(
    tmp_path, monkeypatch, step
):
    write(tmp_path / "out", 1)
    first = contents(tmp_path / "out")
    kill_at(step, "os.killpg(os.getppid(), 9)", monkeypatch)
    if (command := os.fork()) == 0:
        try:
            os.setsid()
            write(tmp_path / "out", 2)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(command, 0)[1]) == -signal.SIGKILL
    deadline = time.monotonic() + 30
    while any((tmp_path / "out").glob(".*/result/*")) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert contents(tmp_path / "out/earlier/1") == first
    assert files.read_json(tmp_path / "out/result.json", "test")["number"] == 2
    assert (tmp_path / "out/rows.csv").read_text().endswith("2,1\n")


def test_the_leftovers_of_a_kill_go_and_those_of_a_live_command_stay(tmp_path):
    killed = (
        "import os, sys; from pathlib import Path\n"
        "from egs.io.outputs import Output\n"
        "with Output(Path(sys.argv[1])).writing() as folder:\n"
        "    (folder / 'result.json').write_text('half'); os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", killed, tmp_path / "out"]).returncode == 9
    assert not (tmp_path / "out").exists()
    write(tmp_path / "out", 1, lambda folder: write(tmp_path / "beside", 2))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["beside", "out"]
    assert sorted(contents(tmp_path / "out")) == ["result.json", "rows.csv"]


def test_the_scratch_of_a_command_killed_after_its_folder_appeared_is_removed(tmp_path):
    for folder in ("out", ".egs-partial-killed"):
        (tmp_path / folder).mkdir()
    (tmp_path / ".egs-partial-killed" / "lock").touch()
    with Output(tmp_path / "out", "a.json").writing() as staged:
        files.write_json(staged / "a.json", {}, "test")
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
