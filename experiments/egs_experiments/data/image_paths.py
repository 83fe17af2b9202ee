"""Finding the images that a table names, also when they are not where its paths say."""

import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

from egs_experiments.data.companions import is_mask_folder
from egs_experiments.data.images import StoredImages, is_image_name
from egs_tables.folders import walk
from egs_tables.splits import TEST, TRAIN, split_named

_Parts: TypeAlias = tuple[str, ...]

_SPARE_ENTRIES = 500_000
_MOST_RIVALS = 1000


def image_files(root: Path, paths: Iterable[str]) -> StoredImages:
    """The images that a table names, with paths as Windows or macOS would have understood them.

    A name without its suffix will do, where only one image has it.
    """
    finder = _Finder(root)
    names = [finder.spell(path.replace("\\", "/")) for path in paths]
    base = root.absolute().as_posix().rstrip("/") + "/"
    sources = [name if _is_absolute(name) else base + name for name in names]
    return StoredImages([name.removeprefix(base) for name in names], sources)


class _Finder:
    """Spells paths as the disk does, with one listing for each folder."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._folders: dict[str, tuple[str, dict[str, str]]] = {}

    def spell(self, path: str) -> str:
        if path.count("/") > 100:  # Not a path, but perhaps an image in base64.
            return path
        parent, slash, name = path.rpartition("/")
        prefix, entries = self._listing(parent + slash)
        return prefix + (entries.get(name) or entries.get(fold(name)) or name)

    def _listing(self, prefix: str) -> tuple[str, dict[str, str]]:
        if prefix not in self._folders:
            spelled = prefix
            if prefix.strip("/"):
                spelled = (self.spell(prefix.rstrip("/")) + "/").removeprefix("./")
            try:
                names = [entry.name for entry in os.scandir(self._root / spelled)]
            except (OSError, ValueError):
                names = []
            entries: dict[str, str] = {}
            for name in names:
                folded = fold(name)
                stem = [folded.rpartition(".")[0]] if is_image_name(name) else []
                for loose in (folded, *stem):  # One that fits two files stands for neither.
                    entries[loose] = "" if loose in entries else name
            self._folders[prefix] = spelled, entries | {name: name for name in names}
        return self._folders[prefix]


def fold(name: str) -> str:
    """A name as Windows and macOS compare it."""
    return unicodedata.normalize("NFC", name).casefold()


def _is_absolute(name: str) -> bool:
    return name.startswith("/") or name[1:3] == ":/"


class Relocated(NamedTuple):
    """``example`` shows where an image was found. ``advice`` is about one that was not."""

    images: StoredImages
    example: str = ""
    advice: str = ""


def relocate(
    images: StoredImages, root: Path, within: Path, labels: Sequence[str], splits: Sequence[str]
) -> Relocated:
    """Look below ``within`` for each missing image, by the end of its path.

    Only folders that all the paths share may be dropped, and only where a whole folder is missing:
    one lost ``cat/1.png`` is never taken to be ``dog/1.png``. Of several files with one name, the
    row's label or split may pick one out. Names start at ``root``.
    """
    written = {row: str(at) for row, at in enumerate(images.sources) if isinstance(at, str)}
    lost = [row for row, at in written.items() if not os.path.lexists(at)]
    if not (lost and within.is_dir()):
        return Relocated(images)
    if not (files := _by_ending(within, _SPARE_ENTRIES + 4 * len(images))):
        return Relocated(images)
    missing = {row: _parts(images.names[row]) for row in lost}
    present = {at for row, at in written.items() if row not in missing}
    in_place = {at.rpartition("/")[0] for at in present}
    shared = _shared_folders(images.names, missing)
    found, advice = {}, ""
    for row, parts in missing.items():
        endings = (parts[start:] for start in range(shared[row] + 1))
        rivals = next((files[ending] for ending in endings if ending in files), [])
        best = _best(rivals, within, parts, labels[row], splits[row])
        if len(best) == 1 and written[row].rpartition("/")[0] not in in_place:
            found[row] = best[0]
        elif not advice and (namesakes := rivals or files.get(parts[-1:])):
            places = " and ".join(os.path.relpath(each, root) for each in namesakes[:2])
            advice = f"There is no {images.names[row]}, but there is {places}. Correct the paths. "
    claims = Counter(at for at, _ in {(at, missing[row]) for row, at in found.items()})
    found = {row: at for row, at in found.items() if claims[at] == 1 and at not in present}
    names, sources = list(images.names), list(images.sources)
    for row, at in found.items():
        names[row], sources[row] = Path(os.path.relpath(at, root)).as_posix(), at
    example = next((f"{images.names[row]} is {names[row]}" for row in found), "")
    return Relocated(StoredImages(names, sources), example, advice)


def _parts(path: str) -> _Parts:
    return tuple(part for part in fold(path).split("/") if part not in ("", "."))


def _by_ending(start: Path, most_entries: int) -> dict[_Parts, list[str]]:
    """The images below ``start``, under each ending of their paths, with or without the suffix."""
    files, entries, top = defaultdict(list), 0, start.absolute()
    for folder in walk(top):
        if (entries := entries + 50 + len(folder.files)) > most_entries:
            return {}  # A name that is unique in a part of the tree need not be in all of it.
        above = _parts(folder.path.relative_to(top.parent).as_posix())
        for name in filter(is_image_name, folder.files):
            path, folded = f"{folder.path.as_posix()}/{name}", fold(name)
            for last in (folded, folded.rpartition(".")[0]):
                for depth in range(len(above) + 1):
                    files[(*above[depth:], last)].append(path)
    return dict(files)


def _shared_folders(names: Sequence[str], missing: dict[int, _Parts]) -> dict[int, int]:
    """How many leading folders each missing path has in common with the others of its kind.

    Relative paths are of one kind. Absolute ones are of a kind for each top folder or drive.
    """

    def kind(name: str) -> _Parts:
        return _parts(name)[:1] if name.startswith("/") or ":/" in name else ()

    common: dict[_Parts, _Parts] = {}
    for name in {name.rpartition("/")[0] + "/" * ("/" in name) for name in names}:
        folders = _parts(name)
        earlier = common.setdefault(kind(name), folders)
        while earlier != folders[: len(earlier)]:
            earlier = common[kind(name)] = earlier[:-1]
    return {row: len(common.get(kind(names[row]), ())) for row in missing}


def _best(rivals: list[str], within: Path, written: _Parts, label: str, split: str) -> list[str]:
    if not 0 < len(rivals) <= _MOST_RIVALS:
        return rivals
    start = len(within.absolute().as_posix())
    folders = {path: set(_parts(path[start:])[:-1]) for path in rivals}
    splits = {path: set(map(split_named, each)) - {None} for path, each in folders.items()}
    stated = set(map(split_named, written[:-1])) - {None}
    best = [
        path
        for path in rivals
        if not any(map(is_mask_folder, folders[path] - {*written, fold(label)}))
        and not (stated and splits[path] and stated.isdisjoint(splits[path]))
    ]
    own = split_named(split)
    in_split = [path for path in best if own in splits[path]]
    if not in_split and own not in (None, TEST):  # Validation is often drawn from training.
        in_split = [path for path in best if TRAIN in splits[path]]
    best = in_split or best
    return [path for path in best if fold(label) in folders[path]] or best
