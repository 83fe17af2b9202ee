"""The tensor program that trains one chunk of runs.

A chunk is T streams of M runs each, R in all. The runs of a stream see the same batches, so their
layers are stacked into one wide layer and each batch is read once. Activations are laid out as
units × batch, which keeps the long axis last, where the CPU vectorises.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from egs import functional
from egs_synthetic.simulator._draws import Draws
from egs_synthetic.simulator._group_dro import GroupMixture
from egs_synthetic.simulator._optimizer import Optimizer
from egs_synthetic.simulator._outcome import Model, Outcome
from egs_synthetic.simulator._runs import Run
from egs_synthetic.simulator._suppressor import Suppressor


class Chunk:
    def __init__(
        self, streams: Sequence[Sequence[Run]], device: torch.device, dtype: torch.dtype
    ) -> None:
        runs = [run for stream in streams for run in stream]
        self._training, self._sharing = runs[0].training, len(streams[0])
        size, width, classes = runs[0].data.shape
        self._inputs = torch.empty(len(streams), size, width, device=device, dtype=dtype)
        self._labels = torch.empty(len(streams), size, device=device, dtype=torch.int64)
        self._draws, groups = [], []
        for index, (run, *_) in enumerate(streams):
            examples = run.data.load()
            self._inputs[index] = torch.tensor(np.ascontiguousarray(examples.features))
            self._labels[index] = torch.from_numpy(examples.labels.astype(np.int64))
            self._draws.append(Draws(run, examples))
            if examples.groups is not None:
                groups.append(examples.groups)
        self._classes = torch.arange(classes, device=device).view(-1, 1)
        self._parameters = [
            self._inputs.new_tensor(np.atleast_3d(np.stack(each))).repeat_interleave(
                self._sharing, 0
            )
            for each in zip(*(draws.parameters() for draws in self._draws), strict=True)
        ]
        self._optimizer = Optimizer(self._parameters, [run.training for run in runs])
        self._suppressor = Suppressor(runs, self._draws, self._parameters[0])
        self._mixture = None
        if runs[0].group_dro is not None:
            step_sizes = self._inputs.new_tensor([run.group_dro for run in runs])
            self._mixture = GroupMixture(groups, step_sizes.view(-1, 1, 1))

    def train(self, history: bool) -> list[Outcome]:
        suppressor, epochs = self._suppressor, self._training.epochs
        steps = self._training.batches(self._inputs.shape[1])[0]
        totals = suppressor.energy.new_zeros(2, *suppressor.energy.shape)
        active_epochs = torch.zeros_like(suppressor.watched)
        link_totals = suppressor.energy.new_zeros(2, *suppressor.energy.shape[:2])
        snapshots = []
        for epoch in range(epochs):
            suppressor.start_epoch(epoch)
            self._epoch(epoch)
            gate = suppressor.gate_total * suppressor.active / steps
            energy = suppressor.energy_total * suppressor.watched / steps
            totals += torch.stack([gate, energy * suppressor.active])
            active_epochs += suppressor.active
            links = torch.stack([suppressor.compared, suppressor.kept]).sum(-1)
            link_totals += links
            if history:
                snapshots.append(self._outcomes(gate, energy, links))
        gate, energy = totals / active_epochs.clamp(min=1)
        final = self._outcomes(gate, energy, link_totals)
        return [
            replace(outcome, history=tuple(snapshot[row] for snapshot in snapshots))
            for row, outcome in enumerate(final)
        ]

    def _epoch(self, epoch: int) -> None:
        streams, size, width = self._inputs.shape
        steps, batch = self._training.batches(size)
        order = np.stack([draws.epoch() + size * i for i, draws in enumerate(self._draws)], 1)
        inputs = self._inputs.new_empty(streams * batch, width)
        members = self._inputs.new_empty(streams * self._sharing, len(self._classes), batch)
        for step, rows in enumerate(self._labels.new_tensor(order).flatten(1), epoch * steps):
            torch.index_select(self._inputs.view(-1, width), 0, rows, out=inputs)
            labels = self._labels.take(rows).view(streams, 1, 1, batch)
            members.view(streams, self._sharing, -1, batch).copy_(labels == self._classes)
            lr_factor = self._training.lr_factor(step, steps * self._training.epochs)
            self._step(inputs.view(streams, batch, width), members, rows, lr_factor)

    def _step(self, inputs: Tensor, members: Tensor, rows: Tensor, lr_factor: float) -> None:
        weight, bias, *backbone = self._parameters
        features = _linear(inputs, *backbone).relu_().mT if backbone else inputs
        if self._training.dropout:
            kept = inputs.new_tensor(np.stack([draws.dropout() for draws in self._draws]))
            kept = kept.repeat_interleave(len(features) // len(kept), 0)
            features = features * kept

        logits = _linear(features, weight, bias)
        if self._suppressor.needed:
            stacked = (_stack(each, features).mT for each in (logits.softmax(1), members))
            sums, counts = functional.class_sums(features, *stacked)
            self._suppressor.step(sums.view_as(weight), counts.view(len(weight), -1), lr_factor)
            if self._suppressor.decaying:
                logits = _linear(features, weight, bias)

        errors = logits.softmax(1).sub_(members)
        if self._mixture:
            losses = -(logits.log_softmax(1) * members).sum(1, keepdim=True)
            errors *= self._mixture.shares(losses, rows)
        else:
            errors /= inputs.shape[1]
        gradients = _gradients(features, errors)
        if backbone:
            # Features are never negative, so their sign is the ReLU's derivative.
            errors = (weight.mT @ errors).mul_(features.mT.sign_())
            gradients += _gradients(inputs, errors * kept.mT if self._training.dropout else errors)
        self._optimizer.step(gradients, lr_factor)

    def _outcomes(
        self, gate_frequency: Tensor, mean_energy: Tensor, links: Tensor
    ) -> list[Outcome]:
        compared, kept = links
        tensors = [p.squeeze(-1) if i % 2 else p for i, p in enumerate(self._parameters)]
        tensors += [self._suppressor.gate * self._suppressor.active, gate_frequency, mean_energy]
        tensors.append((compared - kept) / compared.clamp(min=1))
        arrays = [each.cpu().numpy().copy() for each in tensors]
        if not all(np.isfinite(array).all() for array in arrays):
            raise ValueError("Training diverged. Lower training.lr or training.weight_decay.")
        return [
            Outcome(Model(*parameters), gate, frequency, energy, turnover=turnover)
            for *parameters, gate, frequency, energy, turnover in zip(*arrays, strict=True)
        ]


def _stack(tensor: Tensor, inputs: Tensor) -> Tensor:
    """``(R, K, ·)`` as one block of rows for each batch in ``inputs``."""
    return tensor.view(len(inputs), -1, tensor.shape[-1])


def _linear(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """``(T or R, B, D)`` through ``(R, K, D)`` and ``(R, K, 1)`` gives ``(R, K, B)``."""
    return torch.bmm(_stack(weight, inputs), inputs.mT).view(*weight.shape[:2], -1).add_(bias)


def _gradients(inputs: Tensor, errors: Tensor) -> list[Tensor]:
    """Those of a linear layer's weight and bias, from that of its ``(R, K, B)`` output."""
    of_weight = torch.bmm(_stack(errors, inputs), inputs).view(*errors.shape[:2], -1)
    return [of_weight, errors.sum(-1, keepdim=True)]
