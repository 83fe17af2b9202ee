"""A command's result: files that appear together or not at all, and destroy no earlier ones."""

import filecmp
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from egs.io import InputError, files

EARLIER = "earlier"
_SCRATCH = ".egs-partial-"
_MOVER = """
import json, os, sys
try:
    for source, target in json.load(sys.stdin):
        os.rename(source, target)
except OSError as error:
    sys.exit(error.strerror)
"""


class Output:
    """The folder that ``--out`` names. Make it before the work, so that a bad one fails early.

    ``names`` are the files that the result may consist of, or glob patterns for them. Other files
    in the folder are left alone. An earlier result moves, with any notes that were typed into it,
    to ``earlier/1``, ``earlier/2`` and so on, and the attribute ``earlier`` then says where.
    """

    def __init__(self, folder: Path, *names: str) -> None:
        self.folder = folder
        self.earlier: Path | None = None
        self._place = folder.absolute()  # The user's code may change the working folder.
        self._names = names
        nearest = next(
            each for each in (self._place, *self._place.parents) if os.path.lexists(each)
        )
        if not nearest.is_dir():
            raise InputError(f"{nearest} is not a folder. Give another --out.")
        if not os.access(nearest, os.W_OK):
            raise InputError(f"Cannot write in {nearest}. Give another --out.")
        self._earlier_files([])

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield an empty folder, whose files become the result if the block succeeds."""
        try:
            _remove_abandoned(self._place.parent)
            _remove_abandoned(self._place)
            with _scratch(self._place if self._place.exists() else self._place.parent) as staged:
                try:
                    yield staged
                except InputError as error:
                    raise InputError(str(error).replace(str(staged), str(self.folder))) from error
                self._publish(staged)
        except OSError as error:
            raise InputError(f"Cannot write {self.folder}: {error.strerror or error}.") from error

    def _publish(self, staged: Path) -> None:
        if not self._place.exists():
            staged.rename(self._place)
            return
        new = [path.relative_to(staged) for path in sorted(staged.rglob("*")) if path.is_file()]
        old = self._earlier_files(new)
        same, *_ = filecmp.cmpfiles(staged, self._place, new, shallow=False)
        if old == new and len(same) == len(new):
            return
        numbered = (Path(EARLIER, str(number)) for number in count(1))
        kept = next(each for each in numbered if not os.path.lexists(self._place / each))
        # The folder may hold other things, so it cannot be swapped in one step. Every old file
        # leaves before a new one comes, so that no moment shows a mixture of the two results.
        leaving = [(self._place / name, self._place / kept / name) for name in old]
        _move_all([*leaving, *((staged / name, self._place / name) for name in new)])
        self.earlier = self.folder / kept if old else None

    def _earlier_files(self, new: list[Path]) -> list[Path]:
        """What has to make way. If egs wrote none of it, it is no result but the user's own."""
        named = (self._place / name for name in (*map(Path, self._names), *new))
        found = {path for path in named if os.path.lexists(path)}
        matched = (path for pattern in self._names for path in self._place.glob(pattern))
        found.update(filter(files.is_stamped, matched))
        if not any(map(files.is_stamped, found)):
            files.require_ours(*sorted(found))
        return sorted(path.relative_to(self._place) for path in found)


def _remove_abandoned(parent: Path) -> None:
    """The scratch folders that killed commands left."""
    from filelock import FileLock  # It is slow to load, and `egs --help` needs none.

    for lock in parent.glob(f"{_SCRATCH}*/lock"):
        with suppress(OSError):  # A live command's lock times out.
            FileLock(lock, timeout=0).acquire().lock.release()
            shutil.rmtree(lock.parent)


@contextmanager
def _scratch(parent: Path) -> Iterator[Path]:
    """A hidden folder on the result's own disk."""
    from filelock import FileLock

    parent.mkdir(parents=True, exist_ok=True)
    scratch = tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=parent, ignore_cleanup_errors=True)
    with scratch as name, FileLock(Path(name, "lock")):
        Path(name, "result").mkdir()
        yield Path(name, "result")


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    """Make all the moves or none, even if this process is killed.

    A process of its own makes them, in a session of its own, so that it finishes whatever happens
    to this one. If it is the one that fails, this one undoes what it did.
    """
    try:
        for _, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
        mover = subprocess.run(
            [sys.executable, "-I", "-S", "-c", _MOVER],
            input=json.dumps(moves, default=str),
            capture_output=True,
            text=True,
            start_new_session=True,
            check=False,
        )
        if mover.returncode:
            raise OSError(mover.stderr.strip() or "moving its files was interrupted")
    except BaseException:
        for source, target in reversed(moves):
            if os.path.lexists(target) and not os.path.lexists(source):
                target.rename(source)
        raise
