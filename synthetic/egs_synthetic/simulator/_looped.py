"""One run the ordinary way, which the batched simulator is tested and timed against."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import nn

from egs import EGS, rules
from egs.baselines import GroupDRO
from egs_synthetic.simulator._draws import Draws
from egs_synthetic.simulator._outcome import Model
from egs_synthetic.simulator._runs import Run, Suppression


def train_alone(run: Run, *, device: str = "cpu", dtype: torch.dtype = torch.float32) -> Model:
    """Train with ``nn.Linear``, autograd, ``torch.optim`` and the :class:`egs.EGS` class."""
    training, examples = run.training, run.data.load()
    inputs = torch.tensor(examples.features, device=device, dtype=dtype)
    labels = torch.tensor(examples.labels, device=device, dtype=torch.int64)
    draws = Draws(run, examples)
    head = nn.Linear(run.head_width, examples.classes).to(inputs)
    layers = [nn.Linear(inputs.shape[1], training.hidden), nn.ReLU()] if training.hidden else []
    backbone = nn.Sequential(*layers).to(inputs)
    parameters = [*head.parameters(), *backbone.parameters()]
    for parameter, values in zip(parameters, draws.parameters(), strict=True):
        parameter.data.copy_(torch.from_numpy(values))

    make: Callable[..., torch.optim.Optimizer] = partial(
        torch.optim.SGD, momentum=training.momentum
    )
    if training.optimizer == "adam":
        make = partial(torch.optim.Adam, betas=(training.momentum, 0.999))
    optimizer = make(parameters, lr=training.lr, weight_decay=training.weight_decay)
    steps = training.batches(len(labels))[0]
    suppressor = None
    if run.egs:
        follow_lr = optimizer if run.egs.follow_lr else None
        suppressor = EGS(head, follow_lr=follow_lr, **_arguments(run, run.egs, draws, steps))
    mixture = None
    if run.group_dro is not None:
        groups = labels.new_tensor(examples.groups)
        mixture = GroupDRO(int(groups.max()) + 1, run.group_dro).to(inputs)

    for epoch in range(training.epochs):
        for step, rows in enumerate(labels.new_tensor(draws.epoch()), epoch * steps):
            factor = training.lr_factor(step, steps * training.epochs)
            optimizer.param_groups[0]["lr"] = training.lr * factor
            features, targets = backbone(inputs[rows]), labels[rows]
            if training.dropout:
                features = features * inputs.new_tensor(draws.dropout())
            with suppressor.step(targets) if suppressor else nullcontext():
                logits = head(features)
            losses = nn.functional.cross_entropy(logits, targets, reduction="none")
            loss = mixture(losses, groups[rows]) if mixture else losses.mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
    return Model(*(parameter.detach().cpu().numpy() for parameter in parameters))


def _arguments(run: Run, egs: Suppression, draws: Draws, steps: int) -> dict[str, Any]:
    """The lab's settings, in the terms of the class."""
    arguments = egs.model_dump(exclude={"gate", "warmup_epochs", "follow_lr"})
    arguments["warmup_steps"] = egs.warmup_epochs * steps
    if egs.rule == "oracle":
        links = torch.from_numpy(run.spurious_links())
        return arguments | {
            "gate_rule": lambda energy, _: links.to(energy.device).expand_as(energy)
        }
    if egs.rule == "uniform" and egs.follow_lr and run.training.schedule != "constant":
        raise ValueError("The EGS class cannot express a uniform gate whose α is scheduled.")
    return arguments | rules.arguments_for(
        egs.rule, egs, run.head_width, lambda energy: energy.new_tensor(draws.gate_scores())
    )
