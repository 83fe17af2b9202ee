"""All that is done for the runs of releases 0.1 and 0.2, which stored neither their splits nor
which of their settings the user had stated. Their files are upgraded as they are read, and stay as
they are on disk.
"""

from collections.abc import Iterator, Mapping
from typing import Any

RELEASE = "0.2"
# For each setting whose default has changed since, the values then and now.
CHANGED_DEFAULTS: tuple[tuple[str, Any, Any], ...] = (
    ("egs.safeguards", False, True),
    ("model.backbone", "resnet18.a1_in1k", "resnet18.tv_in1k"),
    ("model.backbone", "resnet50.a1_in1k", "resnet50.tv_in1k"),
    ("model.zero_init", True, False),
    ("method.dcwp.mining_epochs", 4, 20),
    ("method.dcwp.tuning_weight", 50, 80),
    ("data.train_groups", "all", "black"),
    ("model.pooling", None, "classifier"),
    ("model.dropout", 0, 0.1),
    ("optimizer.schedule", "cosine", "linear"),
    ("optimizer.clip_norm", None, 1),
    ("optimizer.warmup_epochs", 0.2, 0),
    ("optimizer.weight_decay", 0.01, 0),
)


def upgraded(recipe: Mapping[str, Any]) -> dict[str, Any]:
    """A stored recipe, with the settings that it lacks and whose defaults would not describe it."""
    absent: dict[str, dict[str, Any]] = {"egs": {"safeguards": False}}
    match recipe.get("data"):
        case {"name": "table"}:
            absent["data"] = {"release": RELEASE}
        case {"name": "civilcomments"}:
            absent["data"] = {"train_groups": "all"}
    tables = {name for name in absent if isinstance(recipe.get(name), dict)}
    return {**recipe, **{name: absent[name] | recipe[name] for name in tables}}


def readings(options: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """The ways in which such a run may have read a table. Only its fingerprint tells which."""
    for changes in ({}, {"infer": False}, {"attribute_columns": ()}, {"encoding": "cp1252"}):
        yield {**options, "release": RELEASE, **changes}
