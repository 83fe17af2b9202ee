"""The EGS paper's empirical claims, measured in the lab: ``egs verify experiments``.

Each is decided in every regime, with a fixed and with a trainable backbone. Its id names all three,
as in ``worst.narrow.fixed``.
"""

from collections.abc import Sequence
from functools import partial

from egs_synthetic.claims._bench import Bench
from egs_synthetic.claims._comparisons import SECTIONS, Comparison
from egs_synthetic.claims._grid import cell, expected
from egs_synthetic.simulator import Training
from egs_synthetic.studies._study import RegimeSettings, backbones
from egs_theory import Ledger

__all__ = ["BACKBONES", "REGIMES", "SECTIONS", "cell", "ledger"]

# These seeds are far from those of the studies, on which the regimes were chosen.
FIRST_SEED, BATCH, MAX_SEEDS = 100_000, 30, 50
_LAB = RegimeSettings()
REGIMES = {"narrow": _LAB.narrow, "wide": _LAB.wide, "none": _LAB.no_shortcut}
BACKBONES = backbones(Training(), hidden=32)

_WHERE = {"narrow": "Narrow shortcut", "wide": "Wide shortcut", "none": "No shortcut"}
_ARMS = [arm for section in SECTIONS.values() for each in section for arm in each.arms]
_BENCHES = {
    (regime, backbone): Bench(task, training, _ARMS, FIRST_SEED)
    for backbone, training in BACKBONES.items()
    for regime, task in REGIMES.items()
}


def _effects(comparison: Comparison, bench: Bench, seeds: Sequence[int]) -> list[float]:
    return [comparison.effect(*scores) for scores in bench.scores(comparison.arms, seeds)]


def _section(title: str, comparisons: Sequence[Comparison]) -> Ledger:
    section = Ledger(title)
    for comparison in comparisons:
        for (regime, backbone), verdict in zip(_BENCHES, expected(comparison.id), strict=True):
            section.measure(
                f"{comparison.id}.{regime}.{backbone}",
                source=comparison.place,
                expect=verdict,
                statement=f"{_WHERE[regime]}, {backbone} backbone: {comparison.statement}",
                above=comparison.above,
                max_seeds=MAX_SEEDS,
                batch=BATCH,
                first_seed=FIRST_SEED,
            )(partial(_effects, comparison, _BENCHES[regime, backbone]))
    return section


ledger = Ledger(
    "The EGS paper's empirical claims, on generated shortcuts",
    parts=[_section(title, comparisons) for title, comparisons in SECTIONS.items()],
    note="EGS runs as the paper prints it, without safeguards, on Gaussian features with at most "
    "one hidden layer. A deep network may differ.",
)
