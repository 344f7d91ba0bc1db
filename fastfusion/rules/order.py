"""Rules on the sorted supports: minimum, maximum, median, trimmed mean and ordered weighted average."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from typing_extensions import Unpack

from fastfusion.engine.recipe import Recipe, Setting
from fastfusion.engine.runtime.compiler import inlined
from fastfusion.engine.simd import networks
from fastfusion.engine.simd.lanes import Lanes, fma, full_like, vmax, vmin, where
from fastfusion.engine.simd.memory import LanesPointer, Scalars, advance, look_up, zeros_at
from fastfusion.engine.simd.networks import merges, sorting_cost
from fastfusion.engine.stages.sort import sort_columns
from fastfusion.engine.stages.tile import Tile, count_present, kernel
from fastfusion.input_kinds import InputKind
from fastfusion.inputs.checks import finite_array, number
from fastfusion.rules.columns import folding
from fastfusion.rules.declaration import Options, declare
from fastfusion.rules.parameters import check_members, relative_weights
from fastfusion.rules.signatures import ArrayT, ProfilesOf
from fastfusion.tensors.by_member import Array, ByMember
from fastfusion.tensors.declaration import SHARES, Argument, array_formula
from fastfusion.tensors.profile import Logs, Profile

_MOST_MEMBERS_WITH_OMIT = 2048  # the weights for every count of members present form an L × L table


@inlined
def least_weighted(tile: Tile, column: int) -> Lanes:
    """The smallest support among the members that carry weight."""
    least = full_like(zeros_at(tile.supports), 1)
    for i in range(tile.members):
        least = vmin(least, where(tile.weights[i] > 0, tile.supports[i * tile.stride + column], 1))
    return least


@inlined
def greatest_weighted(tile: Tile, column: int) -> Lanes:
    greatest = zeros_at(tile.supports)
    for i in range(tile.members):
        greatest = vmax(greatest, where(tile.weights[i] > 0, tile.supports[i * tile.stride + column], 0))
    return greatest


_MINIMUM = folding("minimum", 1, lambda least, weight, support: vmin(least, where(weight > 0, support, 1)))
_MAXIMUM = folding("maximum", 0, lambda most, weight, support: vmax(most, where(weight > 0, support, 0)))


@inlined
def _average_ranks(tile: Tile, weights: Scalars | LanesPointer) -> None:
    """`weights` has one for each rank, then their sum. `doubles` holds the range of ranks that have any."""
    first, last, whole = np.int64(tile.doubles[0]), np.int64(tile.doubles[1]), weights[tile.members]
    for j in range(tile.columns):
        total = zeros_at(tile.supports)
        for k in range(first, last):
            total = fma(tile.supports[k * tile.stride + j], weights[k], total)
        tile.fused[j] = total / whole


@kernel
def _ranked(tile: Tile) -> int:
    _average_ranks(tile, tile.numbers)
    return 0


@kernel
def _ranked_among_present(tile: Tile) -> int:
    # Absent members hold zeros, which sort last. Each lane takes the row of weights for its count of members.
    rows = (vmax(count_present(tile), 1) - 1) * (tile.members + 1)
    for k in range(np.int64(tile.doubles[0]), np.int64(tile.doubles[1])):
        tile.spare[k] = look_up(advance(tile.numbers, k), rows)
    tile.spare[tile.members] = look_up(advance(tile.numbers, tile.members), rows)
    _average_ranks(tile, tile.spare)
    return 0


def _rank_row(weights: np.ndarray, setting: Setting) -> np.ndarray:
    row = np.zeros(setting.members + 1, setting.dtype)
    row[: len(weights)] = weights / weights.max()
    row[-1] = np.cumsum(row)[-1]  # as the kernel sums, so that supports of 1 give exactly 1
    return row


def _prepare_ranked(setting: Setting, weights_for: Callable[[int], np.ndarray]) -> Recipe:
    """`weights_for` gives the weight of each rank, largest first, for a count of members present."""
    members = setting.members
    check_members(setting, _MOST_MEMBERS_WITH_OMIT if setting.omit else networks.MOST_MEMBERS)
    counts = range(1, members + 1) if setting.omit else [members]
    rows = np.array([_rank_row(weights_for(count), setting) for count in counts])
    used = np.flatnonzero(rows[:, :-1].any(axis=0))
    ranks = int(used[0]), int(used[-1]) + 1
    pairs = merges(members, *ranks)
    return Recipe(
        _ranked_among_present if setting.omit else _ranked,
        1 + sorting_cost(members, pairs),
        sort=sort_columns,
        numbers=rows,
        doubles=np.array(ranks),
        indices=pairs,
        spare=members + 1,
        scales_with_input=True,
    )


def _middle_ranks(count: int, trim: int) -> np.ndarray:
    trim, weights = min(trim, (count - 1) // 2), np.zeros(count)
    weights[trim : count - trim] = 1
    return weights


def prepare_minimum(setting: Setting, weights: np.ndarray | None = None) -> Recipe:
    return _MINIMUM._replace(weights=weights)


def prepare_maximum(setting: Setting, weights: np.ndarray | None = None) -> Recipe:
    return _MAXIMUM._replace(weights=weights, is_safe_to_normalise=True)


def _resample(weights: np.ndarray, count: int) -> np.ndarray:
    """The weight in each of `count` equal parts of the ranks. Differences of running sums would cancel."""
    members = len(weights)
    edges = np.union1d(np.arange(members + 1) * count, np.arange(count + 1) * members)
    return np.bincount(edges[:-1] // members, np.diff(edges) / count * weights[edges[:-1] // count])


@declare(prepare_minimum)
def minimum(profiles: ProfilesOf[ArrayT], **options: Unpack[Options]) -> ArrayT:
    """The smallest of the members' supports for each class.

    Examples
    --------
    >>> ff.minimum([[0.2, 0.8], [0.6, 0.4]])
    array([0.2, 0.4])
    """


@declare(prepare_maximum)
def maximum(profiles: ProfilesOf[ArrayT], **options: Unpack[Options]) -> ArrayT:
    """The largest of the members' supports for each class.

    Examples
    --------
    >>> ff.maximum([[0.2, 0.8], [0.6, 0.4]])
    array([0.6, 0.8])
    """


def _prepare_median(setting: Setting) -> Recipe:
    return _prepare_ranked(setting, lambda count: _middle_ranks(count, count))


@declare(_prepare_median)
def median(profiles: ProfilesOf[ArrayT], **options: Unpack[Options]) -> ArrayT:
    """The median of the members' supports for each class.

    For an even count it is the mean of the middle two. L ≤ 16,384, or 2,048 with `nan_policy="omit"`.

    Examples
    --------
    >>> ff.median([[0.2, 0.8], [0.6, 0.4], [0.7, 0.3]])
    array([0.6, 0.4])
    """


def _prepare_trimmed_mean(setting: Setting, trim: int | float) -> Recipe:
    members, amount = setting.members, number(trim, "trim", 0, 2.0**62)
    is_count = np.asarray(trim).dtype.kind in "iu"
    if isinstance(trim, np.float32):
        amount = float(str(trim))

    def dropped(count: int) -> int:
        return int(amount) if is_count else math.floor(round(amount * count, 9))  # 0.29 · 100 counts as 29

    if 2 * dropped(members) >= members:
        raise ValueError(
            f"trim={trim} drops {dropped(members)} of {members} members at each end, which leaves nothing; "
            f"pass an int up to {(members - 1) // 2}, or a fraction below 0.5"
        )
    recipe = _prepare_ranked(setting, lambda count: _middle_ranks(count, dropped(count)))
    if amount > 0 and not dropped(members):
        warning = f"trim={trim} of {members} members drops nothing, so this is the mean; an int trim is a count"
        return recipe._replace(warning=warning)
    return recipe


@declare(_prepare_trimmed_mean, lambda members, classes, rng: {"trim": min(1, (members - 1) // 2)})
def trimmed_mean(profiles: ProfilesOf[ArrayT], trim: int | float = 1, **options: Unpack[Options]) -> ArrayT:
    """The mean of the supports that are left when the highest and lowest are dropped.

    L ≤ 16,384, or 2,048 with `nan_policy="omit"`.

    Parameters
    ----------
    trim : int or float
        How many to drop at each end: an int is a count, and a float is a fraction of L, rounded down.

    Examples
    --------
    >>> ff.trimmed_mean([[0.6], [0.7], [0.2], [0.6], [0.6]], trim=1)
    array([0.6])
    """


def _prepare_owa(setting: Setting, weights: ArrayLike) -> Recipe:
    checked = relative_weights(finite_array(weights, "weights"), setting, "rank")
    return _prepare_ranked(setting, lambda count: _resample(checked, count))


@declare(_prepare_owa, lambda members, classes, rng: {"weights": rng.uniform(0.1, 1, members)})
def owa(profiles: ProfilesOf[ArrayT], weights: ArrayLike, **options: Unpack[Options]) -> ArrayT:
    """The ordered weighted average: weights go to ranks, not to members.

    μ[j] = Σ_k weights[k] · (the k-th largest of d[:, j]). L ≤ 16,384, or 2,048 with `nan_policy="omit"`.

    Parameters
    ----------
    weights : array (L,)
        Non-negative, and rescaled to sum to 1. [1, 0, ...] gives the maximum.

    Examples
    --------
    >>> ff.owa([[0.2, 0.8], [0.6, 0.4]], [3, 1])
    array([0.5, 0.7])
    """


# The same in PyTorch, JAX, CuPy and ONNX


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
