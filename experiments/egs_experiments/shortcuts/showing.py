"""The rows of a source as a person sees them, and as the model does."""

import hashlib
from functools import cache
from pathlib import Path

import numpy as np
import torch
from PIL.Image import Image

from egs.io import InputError
from egs_diagnosis.examples import Example
from egs_experiments.data.dataset import Examples
from egs_experiments.data.images import is_image_name, open_image
from egs_experiments.data.texts import Texts
from egs_experiments.inputs.decoding import as_images
from egs_experiments.models.transforms import Transform
from egs_experiments.shortcuts.embeddings import Rows, Source
from egs_experiments.trained.foreign import Foreign
from egs_tables.features import TEXT_NAMES


class Gallery:
    """``folder`` is where the rows' names are paths of images, if the source holds only features.

    ``texts`` are the model's own inputs, or a column of a features file. ``columns`` are the rest.
    """

    def __init__(self, source: Source, rows: Rows, folder: Path | None = None) -> None:
        self._model, self._rows, self._folder = source.model, rows, folder
        self.reads = source.model.reads if source.model else "features"
        self.columns, self.texts = dict(rows.columns), None
        named = [name for name in self.columns if name.lower() in TEXT_NAMES]
        if self.reads == "text":
            self.texts = [texts.text(place) for texts, place in rows.inputs]
        elif named and self.reads == "features":
            self.texts = self.columns.pop(named[0])
        self.names = [name or f"row {n}" for name, n in zip(rows.names, rows.numbers, strict=True)]
        self.as_seen = cache(self._as_seen)
        if folder is not None:
            if self.reads != "features":
                raise InputError("--images is for features. This model's inputs are in --data.")
            if not all(map(is_image_name, rows.names)):
                raise InputError("--images needs each row's image path, as the array 'names'.")
            self.image(0)  # A wrong folder should fail before the work does.

    @property
    def is_blank(self) -> bool:
        """Whether a person would have nothing to go by."""
        has_images = self._folder is not None or self.reads == "images"
        return not (has_images or self.texts or self.columns or any(self._rows.names))

    def example(self, row: int) -> Example:
        image, text = self.image(row), None if self.texts is None else self.texts[row]
        if image is not None or text is not None:
            return Example(self.names[row], image, text)
        return Example(self.names[row], cells={k: cells[row] for k, cells in self.columns.items()})

    def image(self, row: int) -> Image | None:
        """The whole image, if there is one."""
        if self._folder is not None:
            return open_image(self._folder / self._rows.names[row])
        inputs, place = self._rows.inputs[row]
        images = as_images(inputs) if self.reads == "images" else None
        return None if images is None else images.open(place)

    def parts(self, row: int) -> list[str]:
        """The text that the model reads, or the two of a pair."""
        texts, place = self._rows.inputs[row]
        assert isinstance(texts, Texts)
        return [column[place] for column in texts.columns]

    def key(self, row: int) -> str:
        """A digest of the model's input, which is the same on any machine and for any model."""
        inputs, place = self._rows.inputs[row]
        is_array = not isinstance(inputs, Examples)
        content = inputs[place].tobytes() if is_array else inputs.take([place]).keys()[0]
        encoded = content.encode(errors="replace") if isinstance(content, str) else content
        return hashlib.sha256(encoded).hexdigest()[:16]

    def _as_seen(self, row: int) -> tuple[Image, torch.Tensor]:
        """The part of the image that the model sees, and its input itself."""
        model, whole = self._model, self.image(row)
        assert model is not None
        assert whole is not None
        if isinstance(model, Foreign):
            assert isinstance(model.reader, Transform)
            return model.reader.picture(whole)
        image = model.preprocessing.view.transform()(whole)
        pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1)[None]
        return image, model.preprocessing.normalize(pixels)[0]
