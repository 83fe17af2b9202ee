"""The random numbers of a run. They depend on its seed alone, never on its neighbours."""

import numpy as np
from numpy.typing import NDArray

from egs_synthetic._groups import Codes
from egs_synthetic.simulator._runs import Examples, Run

# Keeps these streams apart from those that draw the data of the same seed.
_STREAM = 100


class Draws:
    def __init__(self, run: Run, examples: Examples) -> None:
        self._run, self._size, self._chances = run, len(examples.labels), examples.weights
        if run.training.balanced:
            labels = examples.labels.astype(np.int64)
            self._chances = 1 / np.bincount(labels)[labels]
        streams = np.random.default_rng([run.seed, _STREAM]).spawn(4)
        self._weights, self._order, self._dropout, self._gate = streams

    def parameters(self) -> list[NDArray[np.float64]]:
        """The head's weight and bias, then any hidden layer's, drawn as ``nn.Linear`` does."""
        run = self._run
        layers = [(run.data.shape.classes, run.head_width)]
        if run.training.hidden:
            layers.append((run.training.hidden, run.data.shape.width))
        return [
            self._weights.uniform(-1, 1, shape) / np.sqrt(inputs)
            for outputs, inputs in layers
            for shape in ((outputs, inputs), (outputs,))
        ]

    def epoch(self) -> Codes:
        """The next epoch's example indices, steps × batch."""
        size, chances = self._size, self._chances
        shape = self._run.training.batches(size)
        if chances is not None:
            return self._order.choice(size, shape, p=chances / chances.sum())
        return self._order.permutation(size)[: shape[0] * shape[1]].reshape(shape)

    def dropout(self) -> NDArray[np.float32]:
        """The next step's factors for the head's input, batch × features."""
        rate = self._run.training.dropout
        shape = (self._run.training.batches(self._size)[1], self._run.head_width)
        kept = self._dropout.random(shape, dtype=np.float32) >= rate
        return kept.astype(np.float32) / np.float32(1 - rate)

    def gate_scores(self) -> NDArray[np.float64]:
        """What the random gate ranks at the next step, classes × features."""
        return self._gate.random((self._run.data.shape.classes, self._run.head_width))
