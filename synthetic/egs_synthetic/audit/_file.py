"""The rows of a features file that an audit may see."""

import os
from dataclasses import replace

from egs_synthetic.audit._inputs import Features
from egs_tables import features

MAX_BYTES = 1 << 31


def read_features(path: str | os.PathLike[str], *, exact_values: bool = False) -> Features:
    """Test rows are dropped as the file is read, so that they have no influence on an audit."""
    file = features.read_features(
        path,
        test_rows=False,
        exact_values=exact_values,
        exact_cure="give --exact-values",
        max_bytes=MAX_BYTES,
    )
    data = Features.of(
        file.features,
        file.labels,
        file.attributes if file.attribute_names else None,
        split=file.split,
        unknown=-1,
        subjects=file.subjects,
    )
    attributes = zip(file.attribute_values, data.value_names, strict=True)
    return replace(
        data,
        class_names=[file.classes[int(code)] for code in data.class_names],
        value_names=[[names[int(code)] for code in codes] for names, codes in attributes],
        notes=file.notes,
        usage=tuple(file.describe()),
    )
