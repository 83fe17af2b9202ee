"""The user's own files as one table, with the images or texts that it names."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path

from egs.io import InputError
from egs.io.usage import listed
from egs_experiments.data import class_folders, table_texts
from egs_experiments.data.image_paths import image_files, relocate
from egs_experiments.data.images import StoredImages, is_image_name
from egs_experiments.data.table_options import Options
from egs_tables import array_files, clues, folders, reading, roles, search
from egs_tables.folders import Folder, expand_home, locate
from egs_tables.reading import Source
from egs_tables.sheets import FORMER_PATH, Sheet, check_rows
from egs_tables.splits import TEST, TRAIN, speaks_of_splits, split_named

_LAYOUT = (
    "a CSV, JSON Lines or parquet table with the columns path (or text) and label, a folder of "
    "images for each class, or an .npz file with the arrays features and labels"
)
_OR_FOLDERS = "To read a folder for each class instead, set data.layout=folders."
_LOOKED_AT = 20


def read_source(path: Path | None, options: Options) -> Source:
    if path is None or not path.exists():
        locate(path, "labelled data", _LAYOUT)  # It says what is missing.
    assert path is not None
    if path.is_dir():
        files = search.files_below(path)
        source, read = _from_folder(path, files, options)
    else:
        files, read = [], [path]
        with suppress(OSError):
            files = search.data_files(Folder.scan(path.parent))
        source = from_sheet(search.open_file(path, options), path.parent, options)
    table = source.table
    is_read = {*read, *(file for file in files if _is_array(file) and "file" in source.used)}
    unused = search.related_files(path, (file for file in files if file not in is_read))
    root = path if path.is_dir() else path.parent
    names = [file.relative_to(root).as_posix() for file in unused]
    if options.guards and options.split_column is None:
        table = clues.with_stated_split(source, options)
        if "split" not in table.columns and (lists := _lists_of_splits(unused, options)):
            doubt = f"{listed(lists, 3)} seems to give splits, which belong in a column of a table"
            raise clues.refusal(table, doubt)
    return replace(source, table=table, unused_files=names + _unlisted_images(source, root))


def _is_array(file: Path) -> bool:
    return file.suffix.lower() in array_files.SUFFIXES


def _lists_of_splits(unused: Sequence[Path], options: Options) -> list[str]:
    """A file such as splits.csv, or a list for training beside one for testing."""
    lists = [file for file in unused if file.suffix.lower() in search.LISTS]
    are_both = {TRAIN, TEST} <= {split_named(file.stem) for file in lists}
    named = (f for f in unused if speaks_of_splits(f.stem) or (are_both and f in lists))
    return [file.name for file in named if not search.is_labelled(file, options)]


def _from_folder(path: Path, files: Sequence[Path], options: Options) -> tuple[Source, list[Path]]:
    """The source, and the files that it was read from."""
    if options.layout == "folders":
        return _from_class_folders(Folder.scan(path), options), []
    is_root = partial(class_folders.is_root, infer=options.infer)
    roots = folders.search(path, is_root) if files else []
    pictured = [root for root in roots if class_folders.has_images(root)]
    if pictured:  # Tensors beside folders of images are rather a model.
        files = [file for file in files if file.suffix.lower() == ".npz" or not _is_array(file)]
    try:
        if sheet := search.open_folder(path, files, options):
            if sheet.of_arrays and pictured:
                raise InputError(f"Both {sheet.path} and {pictured[0].path} could be the data.")
            return from_sheet(sheet, path, options), [each.path for each in sheet.files or [sheet]]
    except InputError as error:
        raise InputError(f"{error} {_OR_FOLDERS}" if pictured else str(error)) from error
    try:
        root = locate(path, "labelled data", _LAYOUT, is_root)
    except InputError as error:
        cure = " If each folder in it is a class, set data.layout=folders."
        raise InputError(f"{error}{cure * (len(Folder.scan(path).folders) > 1)}") from error
    return _from_class_folders(root, options), []


def _from_class_folders(root: Folder, options: Options) -> Source:
    for name, value in options:
        if value and name.endswith(("_column", "_columns")):
            raise InputError(f"data.{name} names a column, but {root.path} is not a table.")
    table = class_folders.read_class_folders(root, options)
    images = image_files(root.path, table.columns["image"])
    return Source(table, images, images.names)


def from_sheet(sheet: Sheet, folder: Path | None, options: Options) -> Source:
    """Images that are not where the table says are sought in its ``folder``, if it has one."""
    within = folder or Path()
    check_rows(sheet.path, len(sheet.places()))
    titles = listed([Path(os.path.relpath(each.path, within)).as_posix() for each in sheet.files])
    used = {"file" if sheet.of_arrays else "table": titles or sheet.path.name}
    image, is_sure = _image_column(sheet, options)
    if image and (is_sure or folder):
        source = _with_images(reading.read(sheet, options, image), sheet, within, options)
        if is_sure or any(
            isinstance(at, bytes) or os.path.lexists(at) for at in source.inputs.sources
        ):
            return replace(source, used={**used, **source.used})
    source = reading.read(sheet, options)
    if roles.TEXTS[0] in source.table.columns:
        source = replace(source, inputs=table_texts.texts_of(source.table))
        if options.guards and not options.text_columns:
            table_texts.require_filled(source.table)
    return replace(source, used={**used, **source.used})


def _image_column(sheet: Sheet, options: Options) -> tuple[str | None, bool]:
    """The column of images, and whether it counts as that even if none of them is there."""
    if sheet.of_arrays or options.features_column or options.text_columns or options.input_columns:
        return None, False
    has_features = reading.features_column(sheet, options) is not None
    if options.image_column:
        return sheet.named("image", options.image_column), not has_features
    if usual := sheet.only("image", roles.candidates("image", sheet.names)):
        return usual, not has_features
    if has_features or not options.infer or reading.text_columns(sheet, options):
        return None, False
    named = [name for name in sheet.names if _names_images(sheet, name)]
    likely = named or roles.candidates("likely image", sheet.names)
    if len(likely) != 1:
        return None, False
    return likely[0], bool(named) or roles.header_key(likely[0]).startswith(("im", "photo", "file"))


def _names_images(sheet: Sheet, name: str) -> bool:
    with suppress(InputError):
        cells = sheet.cells(name)[:_LOOKED_AT]
        return all(isinstance(cell, bytes) or is_image_name(cell) for cell in cells)
    return False


def _with_images(source: Source, sheet: Sheet, within: Path, options: Options) -> Source:
    """Each file's paths start at its own folder."""
    table, files = source.table, sheet.files or [sheet]
    cells, labels = table.filled("image"), table.columns["label"]
    splits = table.columns.get("split") or [""] * len(table)
    bounds = pairwise(accumulate((len(file.places()) for file in files), initial=0))
    names: list[str] = []
    sources: list[str | bytes] = []
    example = advice = ""
    for file, (start, end) in zip(files, bounds, strict=True):
        root, own = file.path.parent / expand_home(options.image_folder), cells[start:end]
        images = image_files(root, [cell if isinstance(cell, str) else "" for cell in own])
        if any(isinstance(cell, bytes) for cell in own):
            images = StoredImages(
                [f"{file.path.name}, {file.line_word} {place}" for place in file.places()],
                [
                    c if isinstance(c, bytes) else at
                    for c, at in zip(own, images.sources, strict=True)
                ],
            )
        below = within if options.image_folder == "." else root
        moved = relocate(images, root, below, labels[start:end], splits[start:end])
        example, advice = example or moved.example, advice or moved.advice
        sources += moved.images.sources
        names += _from_root(moved.images, file.path, within) if sheet.files else moved.images.names
    paths: Sequence[str] = names
    if isinstance(sources[0], bytes):
        has_paths = FORMER_PATH in sheet.columns and (options.guards or options.subject_pattern)
        paths = sheet.columns[FORMER_PATH].load() if has_paths else ()
    used = {"images": f"found by name, as {example}"} if example else {}
    images = StoredImages(names, sources)
    return replace(source, inputs=images, paths=paths, used={**source.used, **used}, advice=advice)


def _from_root(images: StoredImages, table: Path, root: Path) -> list[str]:
    """Names that tell the images of one split's table from those of another's."""
    folder = table.parent.relative_to(root).as_posix()
    return [
        Path(os.path.relpath(at, root)).as_posix()
        if isinstance(at, str)
        else f"{folder}/{name}".removeprefix("./")
        for name, at in zip(images.names, images.sources, strict=True)
    ]


def _unlisted_images(source: Source, root: Path) -> list[str]:
    """The images that have no row, in the folders of images that have one."""
    if "table" not in source.used or not isinstance(source.inputs, StoredImages):
        return []
    listed_paths = {os.path.normpath(at) for at in source.inputs.sources if isinstance(at, str)}
    unlisted = []
    for folder in sorted({path.rpartition(os.sep)[0] for path in listed_paths}):
        with suppress(OSError, ValueError):
            names = filter(is_image_name, Folder.scan(Path(folder)).files)
            shown = Path(os.path.relpath(folder, root))
            unlisted += [
                (shown / name).as_posix()
                for name in names
                if f"{folder}{os.sep}{name}" not in listed_paths
            ]
    return unlisted
