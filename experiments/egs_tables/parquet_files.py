"""Parquet files, with the images and the class names that Hugging Face keeps in them."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from egs.io import InputError
from egs_tables import roles
from egs_tables.sheets import FORMER_PATH, Column, Sheet, as_cell

SUFFIXES = (".parquet", ".pq")
MAX_BYTES = 4 << 30


def as_sheet(path: Path, max_bytes: int) -> Sheet:
    """``max_bytes`` is for a column of vectors."""
    try:
        from pyarrow import FixedShapeTensorType, compute, parquet, types
    except ImportError as error:
        raise InputError(f"Reading {path} needs pyarrow: pip install pyarrow") from error

    def read(name: str) -> Any:
        with _opened(path, parquet) as file:
            return file.read([name])[0]

    def cells(name: str) -> list[str | bytes]:
        return list(map(as_cell, read(name).to_pylist()))

    def load(name: str) -> Any:
        limit = max_bytes if columns[name].is_matrix else MAX_BYTES
        if sizes[name] > limit:
            cure = "Keep fewer rows, and images in files of their own."
            raise InputError(f"{path}: {name!r} is over the {limit >> 30} GiB limit. {cure}")
        column = read(name)
        if isinstance(column.type, FixedShapeTensorType):
            return np.array(column.combine_chunks().to_numpy_ndarray())
        if columns[name].is_matrix:
            return _matrix(path, name, column, compute)
        if is_number(column.type) and not column.null_count:
            return column.to_numpy()
        return list(map(as_cell, column.to_pylist()))

    def is_number(kind: Any) -> bool:
        return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind))

    with _opened(path, parquet) as file:
        schema, rows, sizes = file.schema_arrow, file.metadata.num_rows, _sizes(file)
    columns, names = {}, _class_names(schema.metadata or {})
    for field in schema:
        is_list = hasattr(field.type, "value_field") and is_number(field.type.value_type)
        columns[field.name] = Column(
            partial(load, field.name),
            sizes[field.name],
            names.get(field.name, ()) if is_number(field.type) else (),
            is_list or isinstance(field.type, FixedShapeTensorType),
        )
    for field in schema:
        if types.is_struct(field.type) and field.type.get_field_index("path") >= 0:
            columns[FORMER_PATH] = Column(partial(cells, f"{field.name}.path"))
            if roles.role_of(field.name) == "image":
                break
    return Sheet(path, columns, lambda: range(1, rows + 1), "row")


@contextmanager
def _opened(path: Path, parquet: Any) -> Iterator[Any]:
    from pyarrow import ArrowException

    try:
        with parquet.ParquetFile(path) as file:
            yield file
    except (ArrowException, OSError, KeyError) as error:
        raise InputError(f"{path} is not a readable parquet file: {error}") from error


def _sizes(file: Any) -> Counter[str]:
    sizes, names = Counter[str](), set(file.schema_arrow.names)
    for group in map(file.metadata.row_group, range(file.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            stored = chunk.path_in_schema
            # A packed column unfolds to at least four bytes a value.
            size = max(chunk.total_uncompressed_size, 4 * chunk.num_values)
            sizes[stored if stored in names else stored.partition(".")[0]] += size
    return sizes


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, tuple[str, ...]]:
    """The names of each ``ClassLabel`` column."""
    with suppress(KeyError, ValueError, TypeError, AttributeError):
        features = json.loads(metadata[b"huggingface"])["info"]["features"]
        named = {key: each for key, each in features.items() if "names" in each}
        return {key: tuple(map(str, each["names"])) for key, each in named.items()}
    return {}


def _matrix(path: Path, name: str, column: Any, compute: Any) -> NDArray[Any]:
    lengths = compute.list_value_length(column).fill_null(0).to_numpy()
    if (uneven := lengths != lengths[:1]).any():
        row = int(uneven.argmax())
        raise InputError(
            f"{path}, row {row + 1}: {name!r} has {lengths[row]:,} values, and the first row has "
            f"{lengths[0]:,}. Give each row the same number."
        )
    flat: NDArray[Any] = compute.list_flatten(column).to_numpy()
    return flat.reshape(len(lengths), lengths.max(initial=0))
