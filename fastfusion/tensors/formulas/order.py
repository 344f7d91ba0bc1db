"""Array formulas."""

from __future__ import annotations

import numpy as np

from fastfusion.input_kinds import InputKind
from fastfusion.tensors.by_member import Array, ByMember
from fastfusion.tensors.declaration import SHARES, Argument, array_formula
from fastfusion.tensors.profile import Logs, Profile


@array_formula("minimum")
def _minimum_formula(d: Profile) -> Array | Logs:
    return d.from_heights(d.xp.min_members(d.masked(d.heights, 1.0)))


@array_formula("maximum")
def _maximum_formula(d: Profile) -> Array | Logs:
    return d.from_heights(d.xp.max_members(d.heights))


def _average_of_the_middle(d: Profile, dropped: list[int]) -> Array | Logs:
    """`dropped[m]` is how many to drop at each end when m members are present. At least one is always kept."""
    xp, (ranked, _) = d.xp, d.ranked(d.heights)
    dropped = [min(amount, max(count - 1, 0) // 2) for count, amount in enumerate(dropped)]
    if d.present is None:
        return d.average_heights(ByMember(ranked[dropped[-1] : d.members - dropped[-1]]), None)
    # Absent members rank last, so the ranks that count depend on how many are present.
    count = d.count
    first = xp.look_up(xp.floats(dropped), count)
    ranks = range(max(present - amount for present, amount in enumerate(dropped)))
    is_kept = ByMember([(first <= rank) & (count - first > rank) for rank in ranks])
    return d.average_heights(ByMember(ranked[: len(ranks)]), xp.indicator(is_kept) / (count - 2 * first))


@array_formula("median")
def _median_formula(d: Profile) -> Array | Logs:
    return _average_of_the_middle(d, list(range(d.members + 1)))


def _count_or_fraction(trim: int | float, kind: InputKind) -> int | float:
    return int(trim) if np.asarray(trim).dtype.kind in "iu" else float(str(trim))


@array_formula("trimmed_mean", trim=Argument(_count_or_fraction, from_tensor=None))
def _trimmed_mean_formula(d: Profile, trim: int | float) -> Array | Logs:
    counts = range(d.members + 1)
    # The small addition makes 0.29 of 100 members count as 29.
    return _average_of_the_middle(d, [trim if isinstance(trim, int) else int(trim * count + 5e-10) for count in counts])


@array_formula("owa", weights=SHARES)
def _owa_formula(d: Profile, weights: Array) -> Array | Logs:
    xp, ranked = d.xp, ByMember(d.ranked(d.heights)[0])
    weights = xp.where(xp.max(weights) > 0, weights, 1.0)
    weights = weights / xp.sum(weights)
    if d.present is None:
        return d.average_heights(ranked, ByMember(xp.unstack(weights)))
    # Each of the m ranks present takes the weights that overlap its part of a line of length m·L.
    count = d.count
    starts = xp.floats(list(range(d.members))) * count
    overlaps = ByMember(
        [
            xp.at_most(starts + count, float((rank + 1) * d.members)) - xp.at_least(starts, float(rank * d.members))
            for rank in range(d.members)
        ]
    )
    return d.average_heights(ranked, xp.sum(xp.at_least(overlaps, 0.0) * weights) / count)
