"""Any module's features and outputs, in one pass over a loader."""

import copy
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from egs.io import InputError
from egs.io.arrays import as_array
from egs_diagnosis.adapter import loaders
from egs_diagnosis.adapter.calls import Caller, evaluating, scores_in
from egs_diagnosis.adapter.heads import (
    Call,
    LastLayer,
    agree,
    as_probabilities,
    has_matrix,
    recording,
)
from egs_diagnosis.labels import unlabelled

_RIGHT_WIDTH, _HAS_HEAD = 0.2, 0.05  # What each is worth, in accuracy, when outputs compete.


@dataclass(frozen=True, eq=False)
class Embedded:
    """One row for each example: in the data set's order if a sampler draws them, else the loader's.

    ``head`` is the layer that, applied to ``features``, gave the model's own outputs on every
    batch. It is ``None`` if no linear layer did, and ``notes`` then say what the features are.
    """

    features: NDArray[np.float32]
    labels: NDArray[Any]
    probabilities: NDArray[np.float32]
    head: nn.Module | None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Reading:
    """``embedded``, and what it takes to run the model again or to change its head.

    ``place`` is where the scores stand in the output, and ``example`` is the first batch.
    If a sampler drew the rows, ``indices`` are their places in the data set, and ``seen`` are
    their places in the pass.
    """

    embedded: Embedded
    model: nn.Module
    place: str
    last: LastLayer | None
    example: tuple[Any, NDArray[Any]]
    indices: NDArray[np.int64] | None
    seen: NDArray[np.int64] | None

    def require_head(self) -> LastLayer:
        if self.last is None:
            raise _irreplaceable(self.model)
        return self.last

    def aligned(self, name: str, values: Any, loader: Any) -> Any:
        """``values``, which has one item for each example of the data set, for these rows."""
        if values is None:
            return None
        if self.indices is None:
            if not loaders.repeats(loader, self.embedded.labels):
                raise InputError(
                    f"The loader shuffles in a way that cannot be followed, so its rows would not "
                    f"match {name}. Make it with shuffle=False."
                )
            return values
        if isinstance(values, Mapping):
            rows = {index: row for row, index in enumerate(self.indices.tolist())}
            return {rows.get(index, -1): value for index, value in values.items()}
        if len(values) != len(loader.dataset):
            raise InputError(
                f"A sampler draws the loader's rows, so {name} must follow the order of its data "
                f"set, with a value for each of its {len(loader.dataset):,} examples."
            )
        return as_array(name, np.array(values, object) if name == "texts" else values)[self.indices]

    def predict(self, inputs: Any, rows: int) -> NDArray[np.float32]:
        """The model's probabilities for another batch of inputs."""
        batch = inputs, np.full(rows, -1)
        layer = self.last.layer if self.last else None
        return read(self.model, [batch], layer, self.place).embedded.probabilities

    def copy(self, replacing: Mapping[int, nn.Module] | None = None) -> nn.Module:
        try:
            return copy.deepcopy(self.model, dict(replacing or {}))
        except (TypeError, RuntimeError) as error:
            raise InputError(f"The model cannot be copied: {error}") from error

    def with_head(self, new: LastLayer) -> nn.Module:
        """A copy of the model with ``new`` in place of its head, which is run to check that."""
        old = self.require_head()
        mended = self.copy({id(old.layer): new.layer})
        before, after = self._again(self.model, old), self._again(mended, new)
        features = (torch.tensor(each.embedded.features) for each in (after, before))
        if after.last is None or not agree(next(features), next(features), old.dtype):
            raise InputError(
                f"With a new layer in place of {old.name!r}, a copy of the model does not give "
                "that layer's logits for the same features. Is the layer also used elsewhere?"
            )
        return mended

    def _again(self, model: nn.Module, last: LastLayer) -> "Reading":
        """On the first batch, with the same random numbers each time, for dropout that stays on."""
        with torch.random.fork_rng([last.device] if last.device.type == "cuda" else []):
            return read(model, [copy.deepcopy(self.example)], last.layer, self.place)


def embed(model: nn.Module, loader: Iterable[Any], head: nn.Module | str | None = None) -> Embedded:
    """Run ``model`` in evaluation mode, on its own device, and leave it as it was.

    A batch is ``(inputs, labels, ...)``, or a mapping with ``labels``, ``label`` or ``target``.
    The logits or probabilities may stand anywhere in the model's output. The head is the linear
    layer that gives them, unless ``head`` names a submodule, whose input is then the features.
    """
    embedded = read(model, loader, head).embedded
    for note in embedded.notes:
        warnings.warn(note, stacklevel=2)
    return embedded


@dataclass
class _Candidate:
    """One tensor of the model's output that may be its scores.

    ``layer`` is the one whose input is kept. ``last`` stays set for as long as it passes the test.
    """

    last: LastLayer | None
    layer: tuple[str, nn.Module] | None
    features: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    logits: list[Tensor] = field(default_factory=list)

    def add(self, scores: Tensor, calls: list[Call]) -> None:
        features = self.last.features(calls, scores) if self.last else None
        if self.last and features is not None:
            logits = scores if self.last.link == "none" else self.last.logits(features)
            self.logits.append(logits.float().cpu())
        elif own := [call for call in calls if self.layer and call.layer is self.layer[1]]:
            self.last, features = None, own[-1].given.float().mean(1)
        else:
            self.last = self.layer = None
        self.features += [] if features is None else [features.cpu()]
        self.outputs.append(scores.float().cpu().clone())

    def probabilities(self) -> Tensor:
        scores = torch.cat(self.logits if self.last else self.outputs)
        if scores.shape[1] == 1 and not self.last and ((scores >= 0) & (scores <= 1)).all():
            return torch.cat([1 - scores, scores], 1)
        sum_to_one = (scores >= 0).all() and ((scores.sum(1) - 1).abs() < 0.02).all()
        return scores if sum_to_one and not self.last else as_probabilities(scores)

    def rivals(self, chosen: "_Candidate") -> bool:
        """Whether it comes from another head, or has as many scores and gives other answers."""
        if self.last and chosen.last:
            return self.last.name != chosen.last.name
        is_as_wide = self.outputs[0].shape == chosen.outputs[0].shape
        answers = (each.probabilities().argmax(1) for each in (self, chosen))
        return is_as_wide and not torch.equal(*answers)

    def merit(self, labels: NDArray[Any]) -> float:
        probabilities = self.probabilities().numpy()
        labels = labels.reshape(len(labels), -1)
        labels = labels[:, 0] if labels.shape[1] == 1 else labels.argmax(1)
        known = ~unlabelled(labels)
        if not known.any():
            return _HAS_HEAD * bool(self.last)
        codes = labels[known]
        if codes.dtype.kind not in "fiub" or codes.min() < 0:
            codes = np.unique(codes, return_inverse=True)[1]
        accuracy = float((probabilities[known].argmax(1) == codes).mean())
        fits = len(probabilities.T) == max(2, int(codes.max()) + 1)
        return accuracy + _RIGHT_WIDTH * fits + _HAS_HEAD * bool(self.last)


def read(
    model: nn.Module,
    loader: Any,
    head: nn.Module | str | None = None,
    place: str | None = None,
    *,
    needs_head: bool = False,
    on_batch: Callable[[Any, int], object] = lambda inputs, rows: None,
) -> Reading:
    """``place`` says which output to take, if that is known. ``on_batch`` sees each batch first.

    With ``needs_head``, the pass stops as soon as it is clear that no layer is the head.
    """
    batches, order = loaders.pinned(loader)
    layers, is_named, call = _possible_heads(model, head), head is not None, Caller(model)
    candidates: dict[str, _Candidate] = {}
    labels: list[NDArray[Any]] = []
    with evaluating(model), torch.no_grad():
        for batch in batches:
            inputs, targets = loaders.inputs_and_labels(batch)
            on_batch(inputs, len(targets))
            if not labels:
                example = copy.deepcopy(inputs), targets  # A model may change its input in place.
            with recording(layers, len(targets), is_named) as calls:
                found = scores_in(call(inputs), len(targets))
            if not labels:
                places = [place] if place else found
                candidates = {each: _candidate(calls, found[each], is_named) for each in places}
                layers = dict(each.layer for each in candidates.values() if each.layer)
            for each, candidate in list(candidates.items()):
                if each in found:
                    candidate.add(found[each], calls)
                else:
                    del candidates[each]
            if needs_head and not any(each.last for each in candidates.values()):
                if is_named:
                    raise InputError(
                        f"The head {next(iter(layers), head)!r} does not give the model's logits."
                    )
                raise _irreplaceable(model)
            labels.append(targets)
    if not labels:
        raise InputError("The loader gave no batches.")
    if not candidates or len({each.shape[1:] for each in labels}) > 1:
        raise InputError("The model's outputs, or the labels, change shape from batch to batch.")

    joined = np.concatenate(labels)
    headed = [key for key, each in candidates.items() if each.last]
    rivals = headed if is_named and headed else list(candidates)
    place = max(rivals, key=lambda key: candidates[key].merit(joined))
    chosen = candidates[place]
    if is_named and not chosen.layer:
        raise InputError(f"The head {head!r} did not read one row for each example of every batch.")
    probabilities = chosen.probabilities()
    if not probabilities.isfinite().all():
        raise InputError("The model's outputs are not finite. Its weights may have diverged.")
    features = torch.cat(chosen.features if chosen.layer else chosen.outputs)

    indices = seen = None
    if order is not None and len(order) == len(joined):  # A collate_fn may drop examples.
        indices, seen = np.unique(order, return_index=True)
    rows = slice(None) if seen is None else seen
    layer = chosen.layer[1] if chosen.layer and (chosen.last or is_named) else None
    has_rival = any(each.rivals(chosen) for each in candidates.values())
    notes = () if is_named else _notes(model, chosen, place, has_rival)
    arrays = features.numpy()[rows], joined[rows], probabilities.numpy()[rows]
    embedded = Embedded(*arrays, layer, notes)
    return Reading(embedded, model, place, chosen.last, example, indices, seen)


def _possible_heads(model: nn.Module, head: nn.Module | str | None) -> dict[str, nn.Module]:
    named = dict(model.named_modules())
    if head is None:
        return {name: layer for name, layer in named.items() if has_matrix(layer)}
    for name, layer in named.items():
        if head is layer or head in (name, name.replace("_orig_mod.", "")):
            return {name: layer}
    raise InputError(f"head must be a submodule of the model or its name, but got {head!r}.")


def _candidate(calls: list[Call], scores: Tensor, is_named: bool) -> _Candidate:
    if last := LastLayer.find(calls, scores, is_named):
        return _Candidate(last, (last.name, last.layer))
    innermost = [call for call in calls if not any(map(has_matrix, call.layer.children()))]
    as_wide = [call for call in innermost if call.gave.shape[2] == scores.shape[1]]
    nearest = calls if is_named else as_wide or innermost
    return _Candidate(None, (nearest[-1].name, nearest[-1].layer) if nearest else None)


def _notes(model: nn.Module, chosen: _Candidate, place: str, has_rival: bool) -> tuple[str, ...]:
    if chosen.last is None:
        taken = f"the input of {chosen.layer[0]!r}" if chosen.layer else "the model's outputs"
        return (f"{_why_no_head(model)} The features are {taken}, and no new head fits them.",)
    if has_rival:
        return (
            f"The model has several heads. {chosen.last.name!r}, which gives {place}, suits the "
            "labels best and was taken. Name another with head=...",
        )
    return ()


def _irreplaceable(model: nn.Module) -> InputError:
    why = _why_no_head(model)
    return InputError(f"The model's head cannot be replaced. {why} It can still be diagnosed.")


def _why_no_head(model: nn.Module) -> str:
    if any(isinstance(each, torch.jit.ScriptModule) for each in model.modules()):
        return "TorchScript hides the model's head. Give the nn.Module that it was made from."
    return (
        "No single linear layer gives the model's logits: it may average several heads, or end in "
        "a step that is not linear."
    )
