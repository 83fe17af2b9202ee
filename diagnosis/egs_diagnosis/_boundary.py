"""Telling a group of rows from the mere edge of a class.

Every imperfect model does worse on the rows that it finds hardest, and a search will find them.
Such a slice says nothing that the model's own score does not. So a slice is compared with that
score. With the *rival* as the class that it is mistaken for, it is a group if any of this holds:

1. It is a cluster that stands clear of its class, in the rival's midst, or off the way there.
2. Its rows are more alike than as many of the hardest rows, and not just in resembling the rival.
3. The features tell its rows from those of the rival that the model scores the same.
"""

import numpy as np
from scipy import stats

from egs_diagnosis._arrays import Codes, Mask, Reals
from egs_diagnosis._rows import Rows
from egs_diagnosis._space import Space, project
from egs_diagnosis.rule import SliceRule

_NOT_A_BELL = 0.005  # a p-value
_FEWEST_FOR_A_BELL, _FEWEST_FOR_A_GAP = 20, 5
_GAP, _AS_COMPACT = 0.5, 1.5  # in standard deviations of the rest of the class
_RIVAL_SHARE = 0.25  # The least of the rival's rows that a slice on the way to it takes in.
_SHORT = 0.62  # How often a rival's row scores beyond a member. In the rival's midst it is 0.5.
# Beyond the hardest rows' squared distance from the rest. A part of one bell has to show more.
_MORE_ALIKE, _MORE_ALIKE_IN_A_BELL = 0.2, 0.5
_CLEAR = 6.0  # standard errors, which understate the noise because the pairs match imperfectly
_NEGLIGIBLE = 0.05  # of the distance between the slice and the rest of its class
_MOST_ROWS, _MOST_PAIRS = 1000, 300


def is_only_the_edge(
    rows: Rows, space: Space, confirming: Mask, rule: SliceRule, rival: int
) -> bool:
    both = np.flatnonzero(np.isin(rows.labels, (rule.label, rival)))
    depths = project(rows.features, both, rule.weight) + rule.bias
    for_own, for_rival = (rows.probabilities[both, k] + 1e-30 for k in (rule.label, rival))
    # From the easiest row to the hardest. The slice breaks ties, which one-hot outputs are full of.
    order = np.lexsort((depths, np.log(for_rival) - np.log(for_own)))
    ranked, depths = both[order], depths[order]
    own, inside = rows.labels[ranked] == rule.label, depths > 0
    is_tested = own & confirming[ranked]
    tested, members = ranked[is_tested], inside[is_tested]
    is_bell = _is_one_bell(depths[is_tested])
    if _stands_clear(depths[is_tested]) or not (is_bell or _trails_off(own, inside)):
        return False
    if min(count := members.sum(), (~members).sum()) < 2:
        return True

    def points(chosen: Codes) -> Reals:
        return space.points(_thinned(chosen, _MOST_ROWS), rule.label)

    within, rest = points(tested[members]), points(tested[~members])
    hardest = _squared_distance(points(tested[-count:]), points(tested[:-count]))
    towards = space.offset(rule.label, rival) if rival in space.means else np.zeros(space.width)
    aside = _squared_distance(_across(within, towards), _across(rest, towards))
    excess = min(_squared_distance(within, rest) - hardest, aside)
    if excess > (_MORE_ALIKE_IN_A_BELL if is_bell else _MORE_ALIKE) * hardest:
        return False
    ours, theirs = _neighbours(ranked[inside], own[inside])
    return len(ours) < 2 or not _agree(points(ours) - points(theirs), within.mean(0) - rest.mean(0))


def _is_one_bell(depths: Reals) -> bool:
    if len(depths) < _FEWEST_FOR_A_BELL:
        return False
    return bool(stats.normaltest(stats.zscore(depths)).pvalue >= _NOT_A_BELL)


def _stands_clear(depths: Reals) -> bool:
    """Whether the members are as compact as the rest of their class, and apart from it.

    A confident model's mere errors may lie apart too, but they are strewn far more widely.
    """
    members, rest = depths[depths > 0], depths[depths <= 0]
    if min(len(members), len(rest)) < _FEWEST_FOR_A_GAP:
        return False
    gap, spread = members.min() - rest.max(), rest.std()
    return bool(gap > _GAP * spread and members.std() < _AS_COMPACT * spread)


def _trails_off(own: Mask, inside: Mask) -> bool:
    """Whether members lie towards the rival, and short of it. Rows run from easiest to hardest."""
    members, rivals = np.flatnonzero(own & inside), np.flatnonzero(~own & inside)
    if len(rivals) <= _RIVAL_SHARE * (~own).sum():
        return False
    beyond = stats.mannwhitneyu(rivals, members, method="asymptotic").statistic
    return bool(beyond > _SHORT * len(rivals) * len(members))


def _squared_distance(first: Reals, second: Reals) -> float:
    """Between two means, less what the noise of a few rows in many dimensions adds."""
    noise = sum(each.var(0, ddof=1).sum() / len(each) for each in (first, second))
    return float(np.square(first.mean(0) - second.mean(0)).sum() - noise)


def _neighbours(ranked: Codes, own: Mask) -> tuple[Codes, Codes]:
    """Pairs of a member and a rival's row that stand next to each other. No row is in two."""
    starts: list[int] = []
    for place in np.flatnonzero(own[1:] != own[:-1]).tolist():
        if not starts or place > starts[-1] + 1:
            starts.append(place)
    first = _thinned(np.array(starts, dtype=np.int64), _MOST_PAIRS)
    return ranked[first + ~own[first]], ranked[first + own[first]]


def _agree(differences: Reals, step: Reals) -> bool:
    """Whether the pairs' differences agree in direction, other than along the slice's own step."""
    across = _across(differences, step)
    products = across @ across.T
    np.fill_diagonal(products, 0)
    lengths = np.linalg.norm(across, axis=1) + 1e-12
    cosines = products / np.outer(lengths, lengths)
    is_clear = cosines.sum() > _CLEAR * np.sqrt(2 * np.square(cosines).sum())
    return bool(is_clear and products.mean() > _NEGLIGIBLE**2 * (step @ step))


def _across(points: Reals, direction: Reals) -> Reals:
    across: Reals = points - np.outer(points @ direction, direction / (direction @ direction or 1))
    return across


def _thinned(rows: Codes, most: int) -> Codes:
    return rows[:: 1 + len(rows) // (most + 1)]
