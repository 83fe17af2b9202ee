"""The user's own modules that a method imports, whose code is the method's too."""

import ast
import inspect
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType

from egs.io.code import read_source

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_OURS = {
    "egs",
    *(f"egs_{n}" for n in ("cli", "diagnosis", "experiments", "synthetic", "tables", "theory")),
}


def of_file(path: Path, run: ModuleType | None = None) -> dict[str, Path]:
    """By name, those that the file imports, also within functions or through each other.

    Once it has ``run``, they include any that it came to hold in another way.
    """
    held = filter(None, map(inspect.getmodule, vars(run).values())) if run else ()
    found = {each.__name__: file for each in held if (file := _file_of(each)) and file != path}
    found.pop("__main__", None)
    waiting = [("", path), *((_package(name, file), file) for name, file in found.items())]
    while waiting:
        package, file = waiting.pop()
        for name in _imported_names(file, package):
            for module, source in _sources(name, [str(path.parent), *sys.path]):
                if module not in found and source != path:
                    found[module] = source
                    waiting.append((_package(module, source), source))
    return found


def loaded() -> set[str]:
    """The names of all that this process has imported."""
    return {name for name, each in [*sys.modules.items()] if _file_of(each)}


def sources_of(name: str) -> list[bytes]:
    """The code of those that importing ``name`` would run."""
    own = [source for _, source in _sources(name, sys.path)]
    return [read_source(file) for each in own for file in (each, *of_file(each).values())]


def _file_of(module: ModuleType | None) -> Path | None:
    members = getattr(module, "__dict__", {})
    name, file = str(members.get("__name__")), str(members.get("__file__"))
    is_source = file.endswith(".py") and _is_users(name, file) and Path(file).is_file()
    return Path(file).resolve() if is_source else None


def _package(module: str, source: Path) -> str:
    return module if source.name == "__init__.py" else module.rpartition(".")[0]


def _imported_names(file: Path, package: str) -> Iterator[str]:
    with suppress(SyntaxError, ValueError):  # Running the file reports that.
        for node in ast.walk(ast.parse(read_source(file))):
            if isinstance(node, ast.Import):
                yield from (each.name for each in node.names)
            elif isinstance(node, ast.ImportFrom):
                with suppress(ImportError):
                    base = resolve_name("." * node.level + (node.module or ""), package)
                    yield from (f"{base}.{each.name}" for each in node.names)


def _sources(name: str, folders: list[str]) -> Iterator[tuple[str, Path]]:
    """The user's files that importing ``name`` runs. Nothing is run to find them."""
    parts = name.split(".")
    for depth, part in enumerate(parts, 1):
        places = [Path(folder, part) for folder in folders]
        files = (file for at in places for file in (at / "__init__.py", at.with_suffix(".py")))
        if source := next(filter(Path.is_file, files), None):
            if not _is_users(name, str(source)):
                return
            yield ".".join(parts[:depth]), source.resolve()
            places = [source.parent] if source.name == "__init__.py" else []
        folders = [str(place) for place in places if place.is_dir()]


def _is_users(module: str, file: str) -> bool:
    """Whether a module is neither Python's, nor ours, nor an installed package's."""
    is_installed = "site-packages" in file or "dist-packages" in file
    is_python = file.startswith(_STANDARD_LIBRARY)
    return not (is_installed or is_python or module.partition(".")[0] in _OURS)
