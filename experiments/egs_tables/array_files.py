"""Named arrays, from the files in which people keep them. None of them can run code."""

import pickle
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from egs.io import InputError
from egs.io.arrays import as_array
from egs_tables.sheets import Column
from egs_tables.splits import split_named

Arrays: TypeAlias = dict[str, Column]

MAX_BYTES = 8 << 30
TORCH_SUFFIXES = (".pt", ".pth")
SUFFIXES = (".npz", ".npy", ".safetensors", *TORCH_SUFFIXES)
ALONE = ""  # The name of the array in a file that holds only one, without a name.

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OverflowError, TokenError)
_CURE = "Save it with numpy.savez(path, features=..., labels=...)."


def open_file(path: Path, max_bytes: int) -> Arrays:
    suffix = path.suffix.lower()
    with _reading(str(path)):
        if suffix in (*TORCH_SUFFIXES, ".safetensors"):
            _require_within(str(path), path.stat().st_size, max_bytes)
            arrays = _tensors(path)
        else:
            arrays = _npy(path) if suffix == ".npy" else _npz(path)

    def load(name: str) -> Any:
        where = f"{path}: {name!r}" if name else str(path)
        _require_within(where, arrays[name].size, max_bytes)
        with _reading(where):
            return arrays[name].load()

    return {
        name: Column(partial(load, name), array.size, is_matrix=True)
        for name, array in arrays.items()
    }


def _require_within(where: str, size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise InputError(f"{where} is over the {max_bytes >> 30} GiB limit. Keep fewer rows.")


@contextmanager
def _reading(where: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {where}: {error.strerror or error}.") from error
    except (ValueError, TypeError, MemoryError, pickle.UnpicklingError, *_DAMAGE) as error:
        if not any(
            sign in str(error) for sign in ("allow_pickle", "Unsupported global", "ObjectDType")
        ):
            raise InputError(f"{where} is damaged, or has another format. {_CURE}") from error
        raise InputError(
            f"{where} holds pickled Python objects, which are never loaded because they can run "
            "code. Save numbers, or text made with .astype(str). Leave out an array that is None."
        ) from error


def _npz(path: Path) -> Arrays:
    def load(member: zipfile.ZipInfo) -> NDArray[Any]:
        with zipfile.ZipFile(path) as archive, archive.open(member) as file:
            return np.lib.format.read_array(file, allow_pickle=False)

    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
    return {m.filename.removesuffix(".npy"): Column(partial(load, m), m.file_size) for m in members}


def _npy(path: Path) -> Arrays:
    def load() -> NDArray[Any]:
        with path.open("rb") as file:
            return np.lib.format.read_array(file, allow_pickle=False)

    return {ALONE: Column(load, path.stat().st_size)}


def _tensors(path: Path) -> Arrays:
    import torch
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    def convert(value: Any) -> NDArray[Any]:
        first = value[0] if isinstance(value, list | tuple) and value else value
        if isinstance(first, Mapping):
            raise InputError(f"{path} has a dict in place of an array. {_CURE}")
        if first is not value and isinstance(first, torch.Tensor):
            value = [as_array("A row", row) for row in value]
        return as_array(f"{path}: each value, with its batches joined by torch.cat,", value)

    try:
        if path.suffix.lower() in TORCH_SUFFIXES:
            with torch.serialization.safe_globals(_numpy_types()):
                content = torch.load(path, map_location="cpu", weights_only=True)
        else:
            content = load_file(path)
    except (SafetensorError, LookupError) as error:
        raise ValueError(error) from error
    return {
        name: Column(partial(convert, value), getattr(value, "nbytes", 0))
        for name, value in _by_name(content).items()
    }


def _by_name(content: Any) -> dict[str, Any]:
    """A dict, or ``(features, labels)``, or a dict of these for each split."""
    if isinstance(content, tuple | list) and len(content) in (2, 3):
        return dict(zip(("features", "labels", "item 2"), content, strict=False))
    if not isinstance(content, Mapping):
        return {ALONE: content}
    named: dict[str, Any] = {}
    for key, value in content.items():
        if isinstance(value, Mapping | tuple) and split_named(str(key)) is not None:
            named |= {f"{key}/{name}": each for name, each in _by_name(value).items()}
        elif value is not None:
            named[str(key)] = value
    return named


def _numpy_types() -> list[Any]:
    """What rebuilds a NumPy array of numbers or text. An array of objects stays refused."""
    rebuilders = np.empty(0).__reduce__()[0], np.int64(0).__reduce__()[0]
    return [
        *rebuilders,
        np.ndarray,
        np.dtype,
        *{type(np.dtype(code)) for code in "?bBhHiIlLqQefdSU"},
    ]
