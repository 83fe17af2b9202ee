"""How the effect of EGS changes with one setting at a time, as in the paper's Fig. 1."""

from collections.abc import Iterator
from typing import Annotated, NamedTuple

from matplotlib.figure import Figure
from pydantic import Field

from egs_synthetic.simulator import Suppression, Training
from egs_synthetic.studies import _draw
from egs_synthetic.studies._measure import WORST, Arm, Table, measure, worst_only
from egs_synthetic.studies._study import Answer, Progress, RegimeSettings, Study

QUESTION = "Which settings does the effect depend on?"
Rate = Annotated[float, Field(gt=0, le=10)]
Fraction = Annotated[float, Field(ge=0, lt=1)]


class AblationSettings(RegimeSettings):
    alphas: tuple[Fraction, ...] = (0.005, 0.015, 0.035, 0.075, 0.15, 0.3)
    """The values of α to try."""
    qs: tuple[Annotated[float, Field(ge=0, le=100)], ...] = (2.0, 5.0, 10.0, 20.0, 40.0, 60.0)
    """The values of q to try."""
    betas: tuple[Fraction, ...] = (0.0, 0.5, 0.75, 0.9, 0.99)
    """The values of β to try."""
    batch_sizes: tuple[Annotated[int, Field(ge=1, le=4096)], ...] = (8, 16, 32, 64, 128, 256)
    """The batch sizes to try."""
    warmup_shares: tuple[Fraction, ...] = Field(
        (0.0, 0.15, 0.25, 0.5, 0.9), description="of the epochs"
    )
    imbalance: float = Field(3.0, ge=1, le=1000, description="for the sampling ablation")
    adam_lrs: tuple[Rate, ...] = (1e-4, 1e-3, 1e-2)
    """The learning rates to try with Adam."""
    sgd_lrs: tuple[Rate, ...] = (1e-3, 1e-2)
    """The learning rates to try with SGD."""


class Variant(NamedTuple):
    training: Training
    egs: Suppression
    imbalance: float | None = None


Sweeps = dict[str, dict[str, Variant]]


def answer(settings: AblationSettings, progress: Progress) -> Answer:
    sweeps = _sweeps(settings)

    def arms() -> Iterator[Arm]:
        for regime, task in settings.regimes.items():
            for ablation, variants in sweeps.items():
                for value, (training, egs, imbalance) in variants.items():
                    labels = {"regime": regime, "ablation": ablation, "value": value}
                    data = task.but(imbalance=imbalance or task.imbalance)
                    yield Arm({**labels, "method": "ERM"}, data, training, None)
                    yield Arm({**labels, "method": "EGS"}, data, training, egs)

    table = measure(settings, arms(), progress, worst_only)
    findings = []
    for ablation, variants in sweeps.items():
        ranges = []
        for regime in settings.regimes:
            gains = {
                v: table.gain(regime=regime, ablation=ablation, value=v).mean for v in variants
            }
            low, high = (pick(gains, key=gains.__getitem__) for pick in (min, max))
            ranges.append(
                f"{regime}, {100 * gains[low]:+.1f} ({low}) to {100 * gains[high]:+.1f} ({high})"
            )
        findings.append(f"Over {ablation}, EGS minus ERM in points: {'; '.join(ranges)}.")
    return Answer(table.rows(), findings, _figure(settings, table, sweeps))


def _sweeps(settings: AblationSettings) -> Sweeps:
    training, egs, imbalance = settings.training, settings.egs, settings.imbalance
    warmups = [int(share * training.epochs) for share in settings.warmup_shares]
    optimizers = [("Adam", lr) for lr in settings.adam_lrs] + [
        ("SGD", lr) for lr in settings.sgd_lrs
    ]
    return {
        "α": {f"{a:g}": Variant(training, egs.but(alpha=a)) for a in settings.alphas},
        "q": {f"{q:g}": Variant(training, egs.but(q=q)) for q in settings.qs},
        "β": {f"{b:g}": Variant(training, egs.but(beta=b)) for b in settings.betas},
        "batch size": {
            str(size): Variant(training.but(batch_size=size), egs) for size in settings.batch_sizes
        },
        "warm-up epochs": {str(w): Variant(training, egs.but(warmup_epochs=w)) for w in warmups},
        f"sampling, with classes at {imbalance:g}:1": {
            "shuffled": Variant(training.but(balanced=False), egs, imbalance),
            "class-balanced": Variant(training.but(balanced=True), egs, imbalance),
        },
        "the optimiser": {
            f"{name} {lr:g}": Variant(training.but(optimizer=name.lower(), lr=lr), egs)
            for name, lr in optimizers
        },
    }


def _figure(settings: AblationSettings, table: Table, sweeps: Sweeps) -> Figure:
    figure, grid = _draw.panels(QUESTION, 2, 4, size=(3.2, 3.1), sharey="row")
    for axes, (ablation, variants) in zip(grid.flat, sweeps.items(), strict=False):
        places = range(len(variants))
        for regime, colour in zip(settings.regimes, _draw.REGIME_COLOURS, strict=True):
            gains = [table.gain(WORST, regime=regime, ablation=ablation, value=v) for v in variants]
            _draw.band(axes, places, gains, colour, regime, scale=100, marker="o", markersize=4)
        axes.axhline(0, color="black", linewidth=0.8)
        axes.set_xticks(places, ["\n".join(value.rsplit(" ", 1)) for value in variants])
        axes.set(title=ablation, xlim=(-0.4, len(variants) - 0.6))
    grid[1, 3].axis("off")
    for axes in grid[:, 0]:
        axes.set_ylabel(_draw.GAIN)
    _draw.legend(figure, grid[0, 0], settings.seeds)
    return figure


STUDY = Study("ablations", QUESTION, AblationSettings, answer)
