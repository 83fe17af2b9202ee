"""What ``repair`` assumes, and what follows. Run them with ``egs verify repair``.

The model is that a row is its class's effect, plus its attribute's effect, plus noise, and that
only the attribute's shares in each class differ between training and use.
"""

from jaxtyping import Float
from torch import Tensor

from egs_diagnosis._repair.shortcut import shortcut_odds
from egs_theory import Ledger, given

__all__ = ["ledger"]

ledger = Ledger("The assumptions of repair")
_SOURCE = "docs/repair.md"
_VALUES = {"A": (2, 3)}


@ledger.claim("offset.bayes", source=_SOURCE, expect="true", sizes=_VALUES)
def offset_leaves_the_balanced_odds(
    first: Float[Tensor, "A"],
    second: Float[Tensor, "A"],
    first_shares: Float[Tensor, "A"],
    second_shares: Float[Tensor, "A"],
) -> object:
    """Two classes' training odds, less the offsets, are their odds without the shortcut."""
    overall = (first_shares + second_shares) / 2
    training = (first @ first_shares) / (second @ second_shares)
    owed = shortcut_odds(first, first_shares, overall) / shortcut_odds(
        second, second_shares, overall
    )
    balanced = (first @ overall) / (second @ overall)
    return given(first > 0, second > 0, first_shares > 0, second_shares > 0).then(
        training == balanced * owed
    )


@ledger.claim("offset.independent", source=_SOURCE, expect="true", sizes=_VALUES)
def no_shortcut_no_offset(likelihoods: Float[Tensor, "A"], shares: Float[Tensor, "A"]) -> object:
    """An attribute that every class has equally often changes nothing."""
    return given(likelihoods > 0, shares > 0).then(shortcut_odds(likelihoods, shares, shares) == 1)


@ledger.claim("offset.bounded", source=_SOURCE, expect="true", sizes={"A": 2})
def doubt_never_adds_to_an_offset(
    likelihoods: Float[Tensor, "A"], shares: Float[Tensor, "A"], overall: Float[Tensor, "A"]
) -> object:
    """However wrongly a row's attribute is inferred, its offset is within those of known values."""
    odds, known = shortcut_odds(likelihoods, shares, overall), shares / overall
    return given(likelihoods > 0, shares > 0, overall > 0).then(
        (known.min() <= odds) & (odds <= known.max())
    )


@ledger.claim("additive.blind", source=_SOURCE, expect="true", sizes={"D": (1, 3)})
def one_head_ignores_a_shared_effect(
    weight: Float[Tensor, "D"], means: Float[Tensor, "2 D"], effect: Float[Tensor, "D"]
) -> object:
    """If an attribute shifts both classes alike, a head blind to it in one is blind in both."""
    moved = (means + effect) @ weight - means @ weight
    return given(moved[0] == 0).then(moved[1] == 0)


@ledger.claim("additive.needed", source=_SOURCE, expect="false", sizes={"D": 2})
def one_head_ignores_any_effects(
    weight: Float[Tensor, "D"], effects: Float[Tensor, "2 D"]
) -> object:
    """The same holds if each class has an effect of its own."""
    moved = effects @ weight
    return given(moved[0] == 0).then(moved[1] == 0)


@ledger.claim("noise.distinct", source=_SOURCE, expect="false", sizes={"D": 2})
def conflicting_rows_differ_from_mislabelled_ones(
    signal: Float[Tensor, "D"], effect: Float[Tensor, "D"]
) -> object:
    """Class labels tell a shortcut from wrong labels: a conflicting group has a mean of its own."""
    conflicting, other_class = effect - signal, effect + signal
    return given((effect != 0).any()).then((conflicting != other_class).any())


@ledger.claim("noise.signal", source=_SOURCE, expect="true", sizes={"D": (1, 3)})
def they_differ_given_other_signal(
    signal: Float[Tensor, "D"], effect: Float[Tensor, "D"]
) -> object:
    """It does have one if the class has an effect beside the attribute's."""
    conflicting, other_class = effect - signal, effect + signal
    return given((signal != 0).any()).then((conflicting != other_class).any())


@ledger.claim("cost.free", source=_SOURCE, expect="false", sizes={"A": 2})
def the_correction_is_free(
    first: Float[Tensor, "A"], second: Float[Tensor, "A"], shares: Float[Tensor, "A"]
) -> object:
    """A row that the training odds give to a class stays with it once the offsets are removed."""
    mirrored = 1 - shares
    overall = (shares + mirrored) / 2
    ours, theirs = first @ shares, second @ mirrored
    return given(first > 0, second > 0, shares > 0, shares.sum() == 1, ours > theirs).then(
        ours / shortcut_odds(first, shares, overall)
        >= theirs / shortcut_odds(second, mirrored, overall)
    )
