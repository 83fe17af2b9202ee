"""The EGS paper's empirical claims, each as a comparison of runs that share a seed.

An effect is a difference of shares, and is positive when it goes the paper's way. Accuracy is the
worst group's, at the epoch chosen on validation data, unless a claim says otherwise. That is the
paper's own metric and selection (§4).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from egs_synthetic.claims._bench import Arm, Scores, Setup
from egs_synthetic.simulator import Suppression

# Table 3's settings for Waterbirds and CelebA.
PAPER = Suppression(alpha=0.075, q=20, beta=0.75, safeguards=False)
SMALL_BATCHES, RARE_CLASS = Setup(batch_size=16), Setup(imbalance=9)

ERM, EGS = Arm(None), Arm(PAPER)
# Algorithm 1 leaves Table 6's rows without a percentile gate undefined. Ours gate every link whose
# energy is below its class's mean: first the batch's own energy, then the moving average.
EVIDENCE, SMOOTHED = Arm(PAPER.but(gate="below-mean", beta=0)), Arm(PAPER.but(gate="below-mean"))


@dataclass(frozen=True)
class Comparison:
    """``effect`` takes the scores of ``arms``, and the claim is that its mean is ``above``."""

    id: str
    label: str
    place: str
    statement: str
    arms: tuple[Arm, ...]
    effect: Callable[..., float]
    above: float = 0


def gain(ours: Scores, theirs: Scores) -> float:
    return ours.worst - theirs.worst


def steadier(ours: Scores, theirs: Scores) -> float:
    return float(np.mean(theirs.turnover - ours.turnover))


def steadier_for_the_rare_class(ours: Scores, theirs: Scores) -> float:
    common, rare = theirs.turnover - ours.turnover
    return float(rare - common)


def more_stable(ours: Scores, our_twin: Scores, theirs: Scores, their_twin: Scores) -> float:
    def change(run: Scores, twin: Scores) -> float:
        return float(np.abs(run.last_probabilities - twin.last_probabilities).mean())

    return change(theirs, their_twin) - change(ours, our_twin)


AGAINST_ERM = [
    Comparison(
        "worst",
        "Helps the worst group",
        "Abstract and §4",
        "EGS raises worst-group accuracy, with the epoch chosen on the worst validation group.",
        (EGS, ERM),
        gain,
    ),
    Comparison(
        "last",
        "… at the last epoch too",
        "Abstract and §1",
        "EGS raises worst-group accuracy without group labels, and so with no choice of epoch.",
        (EGS, ERM),
        lambda ours, theirs: ours.last_worst - theirs.last_worst,
    ),
    Comparison(
        "average",
        "Keeps average accuracy",
        "Abstract and Appendix C.3",
        "EGS costs less than one point of average accuracy, with groups weighted as in training.",
        (EGS, ERM),
        lambda ours, theirs: ours.average - theirs.average,
        above=-0.01,
    ),
    Comparison(
        "calibration",
        "Improves calibration",
        "Abstract, §1 and §5",
        "EGS lowers the expected calibration error, on test data with groups of equal size.",
        (EGS, ERM),
        lambda ours, theirs: theirs.calibration_error - ours.calibration_error,
    ),
    Comparison(
        "stability",
        "Makes training stabler",
        "§1",
        "With EGS, replacing one training example moves the last epoch's probabilities less.",
        (EGS, Arm(PAPER, Setup(one_replaced=True)), ERM, Arm(None, Setup(one_replaced=True))),
        more_stable,
    ),
]
OTHER_METHODS = [
    Comparison(
        "decay",
        "Beats weight decay",
        "§2 and §5",
        "EGS gives better worst-group accuracy than the same total decay, spread over all links.",
        (EGS, Arm(PAPER.but(gate="uniform"))),
        gain,
    ),
    Comparison(
        "dro",
        "Adds to GroupDRO",
        "§2, as a potential gain",
        "GroupDRO has better worst-group accuracy with EGS than without.",
        (Arm(PAPER, Setup("GroupDRO")), Arm(None, Setup("GroupDRO"))),
        gain,
    ),
    Comparison(
        "jtt",
        "Adds to JTT",
        "§2, as a potential gain",
        "JTT has better worst-group accuracy with EGS in its second stage than without.",
        (Arm(PAPER, Setup("JTT")), Arm(None, Setup("JTT"))),
        gain,
    ),
]
THE_GATE = [
    Comparison(
        "spurious",
        "Prefers spurious links",
        "§1, §6 and Appendix C.1",
        "In the last epoch, spurious links are a larger share of the gated links than of all.",
        (EGS,),
        lambda ours: ours.spurious_lead,
    ),
    Comparison(
        "batch",
        "Big batches steady it",
        "§3.3 and Property 2",
        "A step replaces fewer of the gated links with batches of 64 than of 16.",
        (EGS, Arm(PAPER, SMALL_BATCHES)),
        steadier,
    ),
    Comparison(
        "balance",
        "Balancing steadies it",
        "Property 2 and §4.2",
        "With classes at 9:1, a step replaces fewer gated links if both are drawn equally often.",
        (Arm(PAPER, Setup(imbalance=9, balanced=True)), Arm(PAPER, RARE_CLASS)),
        steadier,
    ),
    Comparison(
        "beta",
        "Larger β steadies it",
        "§3.4 and §4.2",
        "A step replaces fewer of the gated links with β = 0.9 than with 0.75.",
        (Arm(PAPER.but(beta=0.9)), EGS),
        steadier,
    ),
    Comparison(
        "rare",
        "… most for a rare class",
        "§3.4",
        "With classes at 9:1, β = 0.9 steadies the rare class's gate more than the other's.",
        (Arm(PAPER.but(beta=0.9), RARE_CLASS), Arm(PAPER, RARE_CLASS)),
        steadier_for_the_rare_class,
    ),
    Comparison(
        "damping",
        "Global decay damps norm",
        "§3.5",
        "With q at the top of its range, the global decay makes the head's norm swing less from "
        "epoch to epoch.",
        (EGS, Arm(PAPER.but(global_decay=0))),
        lambda ours, theirs: theirs.swing - ours.swing,
    ),
]
ABLATIONS = [
    Comparison(
        "evidence",
        "Evidence alone helps",
        "Table 6, in our reading",
        "Gating the links whose batch energy is below their class's mean beats ERM's worst group.",
        (EVIDENCE, ERM),
        gain,
    ),
    Comparison(
        "smoothing",
        "Smoothing adds to it",
        "Table 6, in our reading",
        "That gate gives better worst-group accuracy on the moving average than on batch energies.",
        (SMOOTHED, EVIDENCE),
        gain,
    ),
    Comparison(
        "percentile",
        "The percentile adds too",
        "Table 6, in our reading",
        "The percentile gate gives better worst-group accuracy than the gate at the class's mean.",
        (EGS, SMOOTHED),
        gain,
    ),
    Comparison(
        "alpha",
        "Moderate α beats tiny α",
        "Fig. 1",
        "Worst-group accuracy is better at α = 0.075 than at 0.005, the bottom of Eq. 8's range.",
        (EGS, Arm(PAPER.but(alpha=0.005))),
        gain,
    ),
    Comparison(
        "overshoot",
        "Large α overshoots",
        "Fig. 1 and §4.2",
        "With batches of 16, worst-group accuracy is better at α = 0.075 than at 0.15, the top.",
        (Arm(PAPER, SMALL_BATCHES), Arm(PAPER.but(alpha=0.15), SMALL_BATCHES)),
        gain,
    ),
    Comparison(
        "small",
        "Small batches hurt",
        "Fig. 1",
        "EGS gives better worst-group accuracy with batches of 64 than of 16.",
        (EGS, Arm(PAPER, SMALL_BATCHES)),
        gain,
    ),
]
SECTIONS = {
    "Against plain training": AGAINST_ERM,
    "Beside other methods": OTHER_METHODS,
    "The gate": THE_GATE,
    "Table 6 and Fig. 1": ABLATIONS,
}
