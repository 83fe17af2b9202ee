"""What a run is: its data, its optimiser, its regulariser and its seed."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from egs import rules
from egs.io.schema import Settings
from egs.settings import Allowed, Hyperparameters, Share
from egs_synthetic._groups import Codes
from egs_synthetic.gaussian import Gaussian


class Training(Settings):
    """Everything but EGS. The optimisers are PyTorch's, and a last short batch is dropped."""

    hidden: int = Field(0, ge=0, le=2048, description="width of a trainable ReLU layer; 0: none")
    epochs: int = Field(20, ge=1, le=1000)
    """Passes over the training examples."""
    batch_size: int = Field(64, ge=1, le=4096)
    """Examples in each step."""
    optimizer: Literal["adam", "sgd"] = "adam"
    """The rule that updates the weights."""
    lr: float = Field(1e-3, gt=0, le=10)
    """The learning rate, at the start of the schedule."""
    momentum: float = Field(0.9, ge=0, lt=1, description="SGD's momentum, or Adam's β₁")
    schedule: Literal["constant", "cosine"] = "constant"
    """How the learning rate changes over the run."""
    weight_decay: float = Field(0.0, ge=0, le=100, description="PyTorch's, on every parameter")
    dropout: float = Field(0.0, ge=0, lt=1, description="on the head's input")
    balanced: bool = Field(False, description="draw every class equally often")

    @property
    def summary(self) -> str:
        """The optimiser in words, such as "Adam at a constant 0.001"."""
        name = "Adam" if self.optimizer == "adam" else f"SGD with momentum {self.momentum:g}"
        return f"{name} at a {self.schedule} {self.lr:g}"

    def batches(self, size: int) -> tuple[int, int]:
        """The steps in an epoch over ``size`` examples, and the examples in a step."""
        return max(1, size // self.batch_size), min(size, self.batch_size)

    def lr_factor(self, step: int, total: int) -> float:
        return 1.0 if self.schedule == "constant" else (1 + math.cos(math.pi * step / total)) / 2


# The lab's own names: the first is the budget gate, and the second needs the generator's truth.
_GATES = ("evidence", "oracle", *rules.GATES, *rules.CONTROLS)
_AS_PRINTED = Allowed("false, since the lab runs Algorithm 1 as printed", lambda on, _: not on)


class Suppression(Settings, Hyperparameters):
    """EGS, or one of its controls. The defaults are the paper's for Waterbirds, but for warm-up.

    ``gate`` picks the links that decay: the paper's budget of lowest ``evidence``, the true
    spurious links (``oracle``), or any gate or control of :mod:`egs.rules`. Of those,
    ``uniform`` decays every link by the budget's share, ``random`` draws the budget anew at each
    step, and ``below-mean`` gates every link below its class's mean energy.
    """

    alpha: Share = 0.075
    warmup_epochs: int = Field(3, ge=0, le=1000)
    """Epochs in which only the energy is updated."""
    gate: Annotated[str, Allowed.one_of(_GATES)] = "evidence"
    """The rule that picks the links to decay."""
    safeguards: Annotated[bool, _AS_PRINTED] = False
    """Always false: the lab tests Algorithm 1 as printed, so nothing stops a harmful decay."""
    follow_lr: bool = Field(False, description="scale α with the learning-rate schedule")

    if TYPE_CHECKING:  # mypy does not see the fields that a model inherits from a dataclass.

        def __init__(self, **settings: Any) -> None: ...

    @property
    def rule(self) -> str:
        """``gate`` by the name that :mod:`egs.rules` has for it."""
        return "budget" if self.gate == "evidence" else self.gate


class Shape(NamedTuple):
    size: int
    width: int
    classes: int


@dataclass(frozen=True, eq=False)
class Examples:
    """Training data in memory: ``features`` is ``(N, D)``, ``labels`` is in ``[0, classes)``.

    With ``weights``, each epoch draws N examples in proportion to them, as JTT does with
    :func:`egs.baselines.jtt_weights`. ``groups`` numbers each example's group, for GroupDRO.
    """

    features: NDArray[np.float32]
    labels: Codes
    classes: int
    weights: NDArray[Any] | None = None
    groups: Codes | None = None

    def __post_init__(self) -> None:
        if self.features.ndim != 2 or self.labels.shape != self.features.shape[:1]:
            raise ValueError(
                "features must be (N, D) and labels (N,), "
                f"but got {self.features.shape} and {self.labels.shape}."
            )
        if not self.features.size or not np.isin(self.labels, range(self.classes)).all():
            raise ValueError(f"There must be examples, with labels from 0 to {self.classes - 1}.")
        for name, values in ("weights", self.weights), ("groups", self.groups):
            if values is not None and (values.shape != self.labels.shape or not values.min() >= 0):
                raise ValueError(f"{name} must hold one number for each example, and none below 0.")

    @property
    def shape(self) -> Shape:
        return Shape(len(self.features), self.features.shape[1], self.classes)

    def load(self) -> "Examples":
        return self


@dataclass(frozen=True)
class Drawn:
    """Training data that is drawn when its chunk starts, so that a big grid holds none of it."""

    task: Gaussian
    size: int = 2000
    seed: int = 0

    @property
    def shape(self) -> Shape:
        return Shape(self.size, self.task.width, self.task.classes)

    def load(self) -> Examples:
        sample = self.task.sample(self.size, seed=self.seed)
        return Examples(sample.features, sample.labels, self.task.classes, groups=sample.groups)


@dataclass(frozen=True)
class Run:
    """``egs=None`` is ERM. ``seed`` sets the initial weights and the order of the batches.

    ``group_dro`` is a step size, and makes the loss that of :class:`egs.baselines.GroupDRO`.
    """

    data: Drawn | Examples
    training: Training = field(default_factory=Training)
    egs: Suppression | None = None
    seed: int = 0
    group_dro: float | None = None

    def __post_init__(self) -> None:
        if isinstance(self.data, Examples):
            if self.group_dro is not None and self.data.groups is None:
                raise ValueError("group_dro needs Examples with groups.")
            if self.training.balanced and self.data.weights is not None:
                raise ValueError("Give the Examples weights or set training.balanced, not both.")
        if self.egs is None:
            return
        if self.egs.warmup_epochs >= self.training.epochs:
            raise ValueError(
                f"A warm-up of {self.egs.warmup_epochs} epochs leaves EGS none of the "
                f"{self.training.epochs} epochs. Lower egs.warmup_epochs, or raise training.epochs."
            )
        if self.egs.gate == "oracle":
            self.spurious_links()

    @property
    def head_width(self) -> int:
        return self.training.hidden or self.data.shape.width

    def spurious_links(self) -> NDArray[np.bool_]:
        if self.training.hidden or not isinstance(self.data, Drawn):
            raise ValueError("The oracle gate needs generated data and training.hidden = 0.")
        return self.data.task.spurious_neurons()
