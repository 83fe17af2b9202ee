"""Images in one folder for each class, perhaps within one folder for each split."""

from pathlib import Path

from egs.io import InputError
from egs.io.usage import listed
from egs_experiments.data.companions import masks_among
from egs_experiments.data.images import is_image_name
from egs_tables.columns import Table
from egs_tables.folders import Folder, walk
from egs_tables.roles import Choices
from egs_tables.splits import SPLIT_WORDS, SPLITS, TEST, TRAIN, named_splits, split_named

_CLUTTER = ("thumbs.db", "desktop.ini")


def is_root(folder: Folder, infer: bool = False) -> bool:
    """Whether a folder holds split folders, or two folders or more with images in them."""
    pictured = (any(map(is_image_name, each.files)) for each in folder.children())
    return bool(_split_folders(folder, infer)) or sum(pictured) >= 2


def has_images(root: Folder) -> bool:
    return any(any(map(is_image_name, folder.files)) for folder in walk(root.path))


def read_class_folders(root: Folder, choices: Choices) -> Table:
    """The table that the folders stand for. Each file that it leaves out is noted.

    If it may infer, a split's folder may have an unusual name, and masks are left out.
    """
    columns: dict[str, list[str]] = {"image": [], "label": [], "split": []}
    infer = choices.infer
    splits = _split_folders(root, infer)
    ignored = [root.path / name for name in root.files if is_image_name(name)]
    masks: list[str] = []
    if infer:  # A competition's test images have no labels.
        splits = {k: v for k, v in splits.items() if v != TEST or not _is_flat(root.path / k)}
    if splits:
        ignored += [each.path for each in root.children() if each.path.name not in splits]
    for name, split in splits.items() or [("", TRAIN)]:
        parent = _class_parent(root.path / name, infer) if splits else root
        if splits and (loose := next(filter(is_image_name, parent.files), None)):
            raise InputError(f"{parent.path / loose} has no class. Move it into a class's folder.")
        for label in parent.folders:
            images, others = _files_below(parent.path / label)
            ignored += others if images else [parent.path / label]
            start = (parent.path / label).relative_to(root.path).as_posix()
            paths = [path.relative_to(parent.path / label).as_posix() for path in images]
            left_out = masks_among(paths, choices.guards) if infer else set()
            masks += [f"{start}/{path}" for path in sorted(left_out)]
            kept = [f"{start}/{path}" for path in paths if path not in left_out]
            columns["image"] += kept
            columns["label"] += [label] * len(kept)
            columns["split"] += [SPLITS[split]] * len(kept)
    if not columns["image"]:
        raise InputError(f"{root.path} has no class folder with images. Found {root.describe()}.")
    headers = {"image": "the files", "label": "their folders", "split": ", ".join(splits)}
    if not splits or choices.split_column == "":
        del columns["split"], headers["split"]
    table = Table(root.path, columns, headers, columns["image"], "file")
    if ignored:
        names = ", ".join(str(path.relative_to(root.path)) for path in ignored[:5])
        table = table.noted(f"Left out, as no image of a class: {names} ({len(ignored):,} in all).")
    if masks:
        table = table.noted(
            f"Left out, as masks of other images: {listed(masks, 3)}. If they are examples, set "
            "data.infer=false."
        )
    return table


def _is_flat(path: Path) -> bool:
    folder = _class_parent(path, infer=True)
    return not folder.folders and any(map(is_image_name, folder.files))


def _split_folders(folder: Folder, infer: bool) -> dict[str, int]:
    """The split of each folder that stands for one."""
    names = [name for name in folder.folders if name.isalpha() and name.lower() in SPLIT_WORDS]
    usual = {name: SPLIT_WORDS[name.lower()] for name in names}
    train = [Folder.scan(folder.path / name) for name in usual if usual[name] == TRAIN]
    # A lone "train" that is full of images is a class, like "bus" beside it.
    if not train or (len(usual) == 1 and any(map(is_image_name, train[0].files))):
        usual = {}
    if not infer:
        return usual
    # A folder such as seg_test or eval is a split if it holds only classes that training has.
    named = [name for name in folder.folders if split_named(name) is not None]
    parents = {name: _class_parent(folder.path / name, infer) for name in named}
    trained = {k for name in named if split_named(name) == TRAIN for k in parents[name].folders}
    others = [
        name
        for name, parent in parents.items()
        if len(parent.folders) > 1
        and trained.issuperset(parent.folders)
        and not any(map(is_image_name, parent.files))
        and split_named(name) not in usual.values()
    ]
    found = named_splits([*usual, *others]) or {}
    distinct = len({found.get(name) for name in others}) == len(others)
    return dict(sorted(found.items())) if found and distinct else usual


def _class_parent(path: Path, infer: bool) -> Folder:
    """An archive often unpacks to a folder inside one of the same name."""
    folder = Folder.scan(path)
    nested = infer and folder.folders == [path.name] and Folder.scan(path / path.name)
    return nested if nested and nested.folders else folder


def _files_below(start: Path) -> tuple[list[Path], list[Path]]:
    paths = sorted(folder.path / name for folder in walk(start) for name in folder.files)
    images = [path for path in paths if is_image_name(path.name)]
    others = [p for p in paths if not is_image_name(p.name) and p.name.lower() not in _CLUTTER]
    return images, others
