"""Array formulas."""

from __future__ import annotations

from fastfusion.tensors.by_member import Array
from fastfusion.tensors.declaration import SHARES, array_formula
from fastfusion.tensors.profile import Profile

_MOST_COMPARED = 28


def _with_zero_gradient(d: Profile, result: Array) -> Array:
    """Votes are flat between ties. PyTorch refuses to differentiate a result that does not involve the input."""
    if not d.xp.has_gradients:
        return result
    return result + d.xp.sum_members(d.xp.where(d.xp.is_nan(d.values.numbers), d.values.numbers, 0.0))


@array_formula("majority_vote", weights=SHARES)
def _majority_vote_formula(d: Profile, weights: Array | None) -> Array:
    xp, order = d.xp, d.order
    if d.multi_label:
        middle = 0.5 if d.values.link == "identity" else 0.0
        votes = (xp.indicator(order > middle) + xp.indicator(order >= middle)) / 2
    else:
        is_top = xp.indicator(order >= xp.max(order))
        votes = is_top / xp.sum(is_top)
    return _with_zero_gradient(d, d.average(votes, d.shares(weights)))


@array_formula("borda")
def _borda_formula(d: Profile) -> Array:
    xp, order = d.xp, d.order
    # A class's lead is the number of classes that it beats, less the number that beat it.
    if d.classes <= _MOST_COMPARED:
        contender, rival = order[..., None], order[..., None, :]
        leads = xp.sum(xp.indicator(contender > rival) - xp.indicator(contender < rival))[..., 0]
    else:
        # Its place from either end also counts its equals in earlier columns, and those cancel.
        from_top, from_bottom = (xp.argsort(xp.argsort(order, -1, downwards), -1, False) for downwards in (True, False))
        leads = xp.indicator(from_bottom - from_top)
    scores = leads / (2 * d.classes - 2) + 0.5 if d.classes > 1 else leads + 1
    return _with_zero_gradient(d, d.average(scores, d.shares()))
