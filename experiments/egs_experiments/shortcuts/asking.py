"""``egs repair --ask``: the page of questions, for as long as one repair needs it."""

import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from egs.io import InputError
from egs_diagnosis.asking.answer_file import AnswerFile, add_choices
from egs_diagnosis.asking.interview import Interview
from egs_diagnosis.asking.server import Server
from egs_experiments.shortcuts.embeddings import Rows
from egs_experiments.shortcuts.showing import Gallery

_MOST_CLASSES, _OF_A_CLASS = 6, 8  # to look at while naming an attribute


class Asker(ExitStack):
    """Inside ``with``, call :meth:`begin`, and give ``ask`` to the repair.

    The server starts only once there is a question, and ``tell`` then gets its address.
    """

    def __init__(
        self, file: AnswerFile, gallery: Gallery, total: int, port: int, tell: Callable[[str], None]
    ) -> None:
        if gallery.is_blank:
            raise InputError(
                "--ask has nothing to show of these rows. Save their 'texts' in the file, or "
                "their images' paths as 'names', and give the images' folder with --images."
            )
        super().__init__()
        self._file, self._total, self._port, self._tell = file, total, port, tell
        self._server: Server | None = None
        self._interview = Interview(file, gallery.example, total, self._serve)
        self.ask = self._interview.ask

    def begin(self, about: Sequence[str], rows: Rows, classes: Sequence[str]) -> int:
        """Settle what to ask about, take up any saved answers, and count the questions left."""
        file = self._file
        try:
            self.enter_context(FileLock(file.path.with_name(f".{file.path.name}.lock"), timeout=0))
        except Timeout as error:
            raise InputError(f"Another egs repair is asking into {file.path}.") from error
        except OSError as error:
            raise InputError(f"Cannot write {file.path}: {error.strerror}.") from error
        if file.path.exists():
            file.read()
            self._tell(f"{file.path} already holds answers for {len(file.answers):,} rows.")
        file.choices = add_choices(file.choices, about)
        if not file.choices:
            shuffled = np.random.default_rng(0).permutation(len(rows.labels))
            samples = [
                (classes[label], shuffled[rows.labels[shuffled] == label][:_OF_A_CLASS].tolist())
                for label in np.unique(rows.labels)[:_MOST_CLASSES]
            ]
            self._interview.name_attributes(samples)
        self._interview.complete_earlier_rows()
        return max(0, self._total - len(file.answers))

    def show_result(self, page: Path) -> None:
        if self._server:
            self._server.show_result(page.read_text(encoding="utf-8"))

    def _serve(self) -> None:
        if self._server:
            return
        self._server = server = Server(self._interview, self._port)
        self.callback(server.close)
        self._tell(
            f"Answer the questions at {server.address}\n"
            f"From another machine, first run: ssh -N -L {server.port}:127.0.0.1:{server.port} "
            f"THIS-MACHINE\nEach answer is saved in {self._file.path} as you give it."
        )
        _open_browser(server.address)


def _open_browser(address: str) -> None:
    """Apart from this process, so that a browser can neither take its terminal nor write to it.

    The address is not on the command line, which other users of a server could read.
    """
    run = partial(
        subprocess.run,
        [sys.executable, "-I", "-c", "import webbrowser; webbrowser.open_new_tab(input())"],
        input=address.encode(),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    threading.Thread(target=run, daemon=True).start()
