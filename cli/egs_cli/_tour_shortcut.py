"""The tour's second stop: a small network learns a shortcut, which is then found and mended."""

from dataclasses import dataclass
from typing import Any

import torch
from matplotlib.figure import Figure
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from egs.metrics import GroupMetrics, group_metrics
from egs_diagnosis import Diagnosis, diagnose, repair
from egs_synthetic import Shapes, ShapesSample

_TASK = Shapes(image_size=16, correlation=0.95, object_contrast=0.3)
_IMAGES_IN_A_ROW = 6


@dataclass(frozen=True)
class MendedShortcut:
    """``before`` and ``after`` are measured on a test set in which the colour says nothing."""

    diagnosis: Diagnosis
    held_out: ShapesSample
    before: GroupMetrics
    after: GroupMetrics

    @property
    def findings(self) -> list[str]:
        report, before, after = self.diagnosis, self.before, self.after
        slices = [
            f"Found a slice of class {report.classes[found.label]}, {found.share:.0%} of it, on "
            f"which accuracy is {found.accuracy:.0%}, against {found.rest_accuracy:.1%} elsewhere."
            for found in report.confirmed
        ]
        return [
            f"A small network tells a plus from a cross. In {_TASK.correlation:.0%} of its "
            f"training images the frame's colour gives the answer away. It is right on "
            f"{report.accuracy:.0%} of new images like those.",
            *(slices or ["The diagnosis confirmed no slice."]),
            "Repair, given those slices alone, took the worst pair of class and colour from "
            f"{before.worst_group_accuracy:.0%} to {after.worst_group_accuracy:.0%} on a test set.",
        ]

    def as_dict(self) -> dict[str, Any]:
        return {
            "findings": self.findings,
            "confirmed_slices": len(self.diagnosis.confirmed),
            "worst_group_before": self.before.worst_group_accuracy,
            "worst_group_after": self.after.worst_group_accuracy,
        }

    def figure(self) -> Figure:
        """A row for each confirmed slice: its typical images, and others of the same class."""
        slices = self.diagnosis.confirmed
        figure = Figure(figsize=(9, 1.15 * len(slices)), layout="constrained")
        for found, axes in zip(slices, figure.subplots(len(slices), 2, squeeze=False), strict=True):
            name = self.diagnosis.classes[found.label]
            panels = {
                f"A slice of class {name}: {found.accuracy:.0%} right": found.typical,
                f"The rest of that class: {found.rest_accuracy:.1%} right": found.others,
            }
            for axis, (title, rows) in zip(axes, panels.items(), strict=True):
                images = torch.tensor(self.held_out.images[list(rows[:_IMAGES_IN_A_ROW])])
                spaced = nn.functional.pad(images, (1, 1), value=255)
                axis.imshow(torch.cat(list(spaced), dim=-1).permute(1, 2, 0))
                axis.set_title(title, fontsize=10)
                axis.set_axis_off()
        return figure


def mend_shortcut() -> MendedShortcut:
    train, held_out = _TASK.sample(2000, seed=0), _TASK.sample(2000, seed=1)
    test = _TASK.sample(1000, split="test")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = _trained(train)
    before = _score(model, test)
    diagnosis = diagnose(model, _loader(held_out), classes=_TASK.class_names)
    result = repair(model, _loader(train), held_out=_loader(held_out), confirm=diagnosis.confirmed)
    return MendedShortcut(diagnosis, held_out, before, _score(result.model, test))


def _trained(train: ShapesSample) -> nn.Sequential:
    model = nn.Sequential(
        nn.Conv2d(3, 16, 3, stride=2),
        nn.ReLU(),
        nn.Conv2d(16, 16, 3, stride=2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(144, 2),
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for _ in range(5):
        for images, labels in _loader(train, shuffle=True):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
    return model


def _loader(sample: ShapesSample, shuffle: bool = False) -> DataLoader[Any]:
    dataset = TensorDataset(torch.tensor(sample.images) / 255, torch.tensor(sample.labels))
    return DataLoader(dataset, batch_size=64, shuffle=shuffle)


def _score(model: nn.Module, test: ShapesSample) -> GroupMetrics:
    predictions = model(torch.tensor(test.images) / 255).argmax(1)
    return group_metrics(predictions, test.labels, test.groups)
