"""A user's own method: the class that ``FILE.py:Class`` names, or one that Python lends."""

import hashlib
import inspect
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.util import cache_from_source
from pathlib import Path
from types import ModuleType
from typing import NamedTuple, Self
from weakref import WeakKeyDictionary

from egs.io import InputError, code
from egs.io.schema import Settings
from egs_experiments.methods import _digest, _imports
from egs_experiments.methods._hooks import require_spelt_right
from egs_experiments.methods.base import Method


class Digests(NamedTuple):
    """Of a method's own code, and of the user's modules that it imports, if there are any."""

    file_hash: str
    imports_hash: str | None


_NO_FILE = Path("<python>")
_lent: dict[str, tuple[type[Method], Digests]] = {}
_ran: dict[Path, tuple[ModuleType, Digests]] = {}
# For each class, its digest when its last runs ended, and the digest under which they ran.
_left_as: WeakKeyDictionary[type[Method], dict[Digests, Digests]] = WeakKeyDictionary()


@dataclass(frozen=True)
class OwnMethod:
    path: Path
    class_name: str

    @classmethod
    def parse(cls, target: object) -> Self:
        file, _, name = str(target).rpartition(":")
        if not file or not name.isidentifier():
            raise InputError(f"Expected FILE.py:Class, such as focal.py:Focal, but got {target!r}.")
        return cls(_NO_FILE if file == str(_NO_FILE) else Path(file).expanduser().resolve(), name)

    def __str__(self) -> str:
        return f"{self.path}:{self.class_name}"

    @property
    def name(self) -> str:
        """``FocalLoss`` → ``focal-loss``."""
        return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|_", "-", self.class_name).lower().strip("-")

    def digests(self) -> Digests:
        return self._borrow()[1] if self.path == _NO_FILE else _run(self.path)[1]

    def load(self) -> type[Method]:
        method = self._borrow()[0] if self.path == _NO_FILE else self._from_file()
        require_spelt_right(method)
        if not (inspect.isclass(method.Options) and issubclass(method.Options, Settings)):
            raise InputError(f"{self}: Options must subclass egs_experiments.methods.Settings.")
        if not set(method.attributes) <= {"train", "val"}:
            raise InputError(f'{self}: attributes must be a tuple of "train" and "val".')
        return method

    def _borrow(self) -> tuple[type[Method], Digests]:
        if self.class_name not in _lent:
            raise InputError(
                f"{self.class_name} was defined in Python and has no file. Give the class to "
                "egs_experiments.run, or save it in a file and name FILE.py:Class."
            )
        return _lent[self.class_name]

    def _from_file(self) -> type[Method]:
        members = vars(_run(self.path)[0])
        own = {
            name: each
            for name, each in members.items()
            if inspect.isclass(each) and issubclass(each, Method)
            if each.__module__ == members["__name__"]
        }
        if self.class_name not in own:
            raise InputError(
                f"{self.path} has no subclass of Method called {self.class_name}. "
                f"It defines: {', '.join(own) or 'none'}."
            )
        return own[self.class_name]


@contextmanager
def lent(method: type[Method]) -> Iterator[str]:
    """Within this block, the name that it gives stands for ``method`` in a recipe's methods."""
    name, now = method.__name__, _of_class(method)
    if _lent.get(name, (method,))[0] is not method:
        raise InputError(f"Two classes are called {name}. Rename one.")
    # What a method changes as it runs, such as a list of its losses, does not make it another.
    digest = _left_as.get(method, {}).get(now, now)
    _lent[name] = method, digest
    try:
        yield str(OwnMethod(_NO_FILE, name))
    finally:
        _lent.pop(name, None)
        _left_as[method] = {_of_class(method): digest}


def _of_file(path: Path) -> str:
    return hashlib.sha256(code.read_source(path)).hexdigest()


def _of_class(method: type[Method]) -> Digests:
    own, whole = _digest.digest(method), _digest.digest(method, with_imports=True)
    return Digests(own, None if whole == own else whole)


def _of_module(path: Path, module: ModuleType) -> Digests:
    imported = sorted(map(_of_file, set(_imports.of_file(path, module).values())))
    together = hashlib.sha256("".join(imported).encode()).hexdigest()
    return Digests(_of_file(path), together if imported else None)


def _run(path: Path) -> tuple[ModuleType, Digests]:
    """The file is run again, with its modules imported afresh, once any of them is edited.

    It must have run before they are sought, since it may add to ``sys.path``.
    """
    module, digests = _ran.get(path, (None, None))
    if module is None or digests != _of_module(path, module):
        for name, source in _imports.of_file(path, module).items():
            for stale in (name, name.partition(".")[0]):  # A bare folder would keep its modules.
                sys.modules.pop(stale, None)
            with suppress(OSError):  # Python would trust it after an edit within the same second.
                Path(cache_from_source(str(source))).unlink()
        module = code.run_file(path)
        _ran[path] = module, _of_module(path, module)
    return _ran[path]
