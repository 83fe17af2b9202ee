"""Training the runs that the claims compare, each once, and scoring them as the paper does."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import special

from egs.baselines import jtt_weights
from egs.metrics import expected_calibration_error, score_groups
from egs_synthetic._attribution import moved_by_attributes
from egs_synthetic._groups import Codes, Split
from egs_synthetic.gaussian import Floats, Gaussian
from egs_synthetic.simulator import (
    Drawn,
    Examples,
    Model,
    Outcome,
    Run,
    Suppression,
    Training,
    outcomes,
)
from egs_synthetic.simulator._outcome import Array

TRAIN_SIZE = 2000
HELD_OUT_SIZES = {"val": 1000, "test": 2000}
# JTT's two settings were chosen without EGS, on the validation data of other seeds.
JTT_FIRST_EPOCHS, JTT_REPEATS = 5, 50
GROUP_DRO_STEP = 0.01


@dataclass(frozen=True)
class Setup:
    """A way to train, apart from EGS. Runs of one setup and seed share their batches."""

    method: Literal["ERM", "GroupDRO", "JTT"] = "ERM"
    batch_size: int = 64
    imbalance: float = 1
    balanced: bool = False
    one_replaced: bool = False  # One training example is another.


@dataclass(frozen=True)
class Arm:
    egs: Suppression | None
    setup: Setup = Setup()


@dataclass(frozen=True)
class Scores:
    """One run. The first three are of the epoch with the best worst group on validation data.

    Attributes:
        worst: The worst group's test accuracy.
        average: The groups' test accuracies, weighted by their sizes in training.
        calibration_error: The expected calibration error on the test data.
        last_worst: The worst group's test accuracy after the last epoch.
        last_probabilities: Each test example's probability of class 0, after the last epoch.
        spurious_lead: The spurious share of the last epoch's gated links, less that of all links.
        turnover: For each class, the share of its gated links that a step replaces.
        swing: How far the head's log norm lies from the mean of the epochs on either side, on
            average over the second half of the run.
        mistakes: The training examples that JTT would repeat.
    """

    worst: float
    average: float
    calibration_error: float
    last_worst: float
    last_probabilities: Array
    spurious_lead: float
    turnover: Array
    swing: float
    mistakes: torch.Tensor


class Bench:
    """One task and backbone. ``together`` are arms that are cheaper to train in one go."""

    def __init__(
        self, task: Gaussian, training: Training, together: Sequence[Arm], first_seed: int
    ) -> None:
        self._task, self._training = task, training
        self._together, self._first_seed = together, first_seed
        self._scores: dict[tuple[Arm, int], Scores] = {}

    def scores(self, arms: Sequence[Arm], seeds: Sequence[int]) -> list[list[Scores]]:
        """For each seed, the scores of each arm."""
        # Every claim needs the first seeds, but only those that are still undecided need more.
        wanted = [*arms, *self._together] if self._first_seed in seeds else arms
        for setup in dict.fromkeys(arm.setup for arm in arms):
            alike = dict.fromkeys(arm for arm in wanted if arm.setup == setup)
            missing = [arm for arm in alike if any((arm, s) not in self._scores for s in seeds)]
            if missing:
                self._train(setup, missing, seeds)
        return [[self._scores[arm, seed] for arm in arms] for seed in seeds]

    def _train(self, setup: Setup, arms: Sequence[Arm], seeds: Sequence[int]) -> None:
        if setup.method == "JTT":
            self.scores([Arm(None)], seeds)
        training = self._training.but(batch_size=setup.batch_size, balanced=setup.balanced)
        step_size = GROUP_DRO_STEP if setup.method == "GroupDRO" else None
        data = {seed: self._examples(setup, seed) for seed in seeds}
        keys = [(arm, seed) for seed in seeds for arm in arms]
        runs = [Run(data[seed], training, arm.egs, seed, step_size) for arm, seed in keys]
        for index, outcome in outcomes(runs, history=True):
            _, seed = keys[index]
            self._scores[keys[index]] = self._score(outcome, data[seed], seed)

    def _examples(self, setup: Setup, seed: int) -> Examples:
        task = self._task.but(imbalance=setup.imbalance)
        examples = Drawn(task, TRAIN_SIZE, seed).load()
        assert examples.groups is not None
        if setup.one_replaced:
            other = task.sample(1, seed=seed + 2**33)
            examples.features[0], examples.labels[0] = other.features[0], other.labels[0]
        if setup.method == "GroupDRO":
            return replace(examples, weights=1 / np.bincount(examples.groups)[examples.groups])
        if setup.method == "JTT":
            mistakes = self._scores[Arm(None), seed].mistakes
            return replace(examples, weights=jtt_weights(mistakes, JTT_REPEATS).numpy())
        return examples

    def _score(self, outcome: Outcome, train: Examples, seed: int) -> Scores:
        val, test = _held_out(self._task, seed, "val"), _held_out(self._task, seed, "test")
        models = [epoch.model for epoch in outcome.history]
        chosen = models[score_groups(*val.hits(models)).worst.argmax()]
        assert train.groups is not None
        sizes = np.bincount(train.groups, minlength=self._task.classes**2)
        tested = score_groups(*test.hits([chosen, outcome.model]), sizes)
        assert tested.weighted is not None

        spurious = self._spurious(outcome.model, test)
        gated = outcome.history[-1].gate_frequency.mean(0)
        precision = gated[spurious].sum() / gated.sum() if gated.any() else spurious.mean()
        log_norms = np.log([np.linalg.norm(model.weight) for model in models[len(models) // 2 :]])
        first_guesses = models[JTT_FIRST_EPOCHS - 1].predict(train.features)
        return Scores(
            worst=tested.worst[0],
            average=tested.weighted[0],
            calibration_error=expected_calibration_error(test.probabilities(chosen), test.labels),
            last_worst=tested.worst[1],
            last_probabilities=test.probabilities(outcome.model)[:, 0].copy(),
            spurious_lead=precision - spurious.mean(),
            turnover=outcome.turnover,
            swing=np.abs(np.diff(log_norms, 2)).mean() / 2,
            mistakes=torch.from_numpy(first_guesses != train.labels),
        )

    def _spurious(self, model: Model, test: "_HeldOut") -> NDArray[np.bool_]:
        if model.hidden_weight is None:
            return self._task.spurious_neurons()
        features = model.features(test.features)
        return moved_by_attributes(features, test.labels, test.attributes, self._task.classes)


@dataclass(frozen=True)
class _HeldOut:
    features: Array
    labels: Codes
    attributes: Codes
    groups: Codes

    def hits(self, models: Sequence[Model]) -> tuple[Floats, Floats]:
        """Each model's right answers in each group, and the groups' sizes."""
        right = (model.predict(self.features) == self.labels for model in models)
        hits = np.array([np.bincount(self.groups, each) for each in right], dtype=float)
        return hits, np.bincount(self.groups).astype(float)

    def probabilities(self, model: Model) -> Array:
        probabilities: Array = special.softmax(model.logits(self.features), 1)
        return probabilities


@cache
def _held_out(task: Gaussian, seed: int, split: Split) -> _HeldOut:
    sample = task.sample(HELD_OUT_SIZES[split], seed=seed, split=split)
    return _HeldOut(sample.features, sample.labels, sample.attributes, sample.groups)
