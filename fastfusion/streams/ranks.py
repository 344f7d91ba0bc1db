"""Judging each member given what the others say.

When the population changes, every member moves. When a member breaks, it moves against the others. So samples are
grouped by the class that the other members prefer, and a member's supports are ranked among those that it gave in the
same group of the reference. If nothing has changed, those ranks are uniform.
"""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

import numpy as np

from fastfusion.fitting.training import fill_absent

Quantiles: TypeAlias = dict[str, np.ndarray]  # "quantiles" (L, groups, 3, 127) of levels, and "counts" (L, groups)

_QUANTILES, _MOST_GROUPS = 127, 32
_FEW = (3, 4)  # members
# Supports are compared as whole-number levels of their log-odds, so that rounding cannot break a tie.
_LEVELS_PER_UNIT, _LEAST_SUPPORT, _PAST_ALL_LEVELS = 16, 1e-5, 500
# How many standard errors a Kolmogorov distance must reach, over all the samples and within one group.
_OVERALL_BAR, _GROUP_BAR = 2.2, 2.4
LEAST_SUSPECT_SHIFT, _TIMES_THE_REST = 0.1, 2.5
_FEWEST_FOR_CONSTANT, _NO_COINCIDENCE = 20, 1e-6


class _Votes(NamedTuple):
    present: np.ndarray  # (n, L)
    groups: np.ndarray  # (n, L): that of the class which the other members prefer
    # (n, L, 3): the member's support for that class, its top support, and how far the first is from the others'
    levels: np.ndarray


class _Tests(NamedTuple):
    """Arrays (L, 1 + groups, 3). A fault may show only in a rare class, so each group is also tested alone."""

    distances: np.ndarray
    shifts: np.ndarray  # the distances that are more than chance, and 0 for the rest


class Findings(NamedTuple):
    """Each array has an entry for each member."""

    shift: np.ndarray
    stands_out: np.ndarray  # whether it has shifted far more than the rest
    is_stuck: np.ndarray


def label_shares(supports: np.ndarray) -> np.ndarray:
    """Of the classes that the members' mean prefers."""
    total = np.nansum(supports, axis=1)
    labels = total[total.any(axis=1)].argmax(axis=1)
    return np.bincount(labels, minlength=supports.shape[2]) / max(len(labels), 1)


def _median_of_the_others(supports: np.ndarray) -> np.ndarray:
    """(n, L, c), from one sort: taking a value out moves those above it down by one place."""
    ordered, others = np.sort(supports, axis=1), supports.shape[1] - 1
    pairs = (ordered[:, place : place + 2] for place in ((others - 1) // 2, others // 2))
    lower, upper = (np.where(pair[:, :1] < supports, pair[:, :1], pair[:, 1:]) for pair in pairs)
    return (lower + upper) / 2


def _levels(supports: np.ndarray) -> np.ndarray:
    clipped = supports.astype(np.float64).clip(_LEAST_SUPPORT, 1 - _LEAST_SUPPORT)
    return np.rint(np.log(clipped / (1 - clipped)) * _LEVELS_PER_UNIT).astype(np.int16)


def _read_votes(supports: np.ndarray, usual_shares: np.ndarray) -> _Votes:
    filled = supports.copy()
    present = fill_absent(filled)
    others = _median_of_the_others(filled)
    choice = (others + 1e-4 * (filled.sum(axis=1, keepdims=True) - filled)).argmax(axis=2)  # the sum breaks ties
    given, expected = (_levels(np.take_along_axis(side, choice[..., None], 2)[..., 0]) for side in (filled, others))
    # The commonest classes of the reference have a group each, and the rest share the last.
    groups = np.minimum(np.argsort(np.argsort(-usual_shares, kind="stable")), _MOST_GROUPS - 1)
    levels = np.stack([given, _levels(filled.max(axis=2)), abs(given - expected)], axis=2)
    return _Votes(present & (present.sum(axis=1, keepdims=True) > 1), groups[choice], levels)


def _quantiles(votes: _Votes, group_count: int) -> Quantiles:
    counts = np.zeros((votes.present.shape[1], group_count), np.int64)
    quantiles = np.full((*counts.shape, 3, _QUANTILES), _PAST_ALL_LEVELS, np.int16)
    for member, group in np.ndindex(counts.shape):
        levels = np.sort(votes.levels[votes.present[:, member] & (votes.groups[:, member] == group), member], axis=0)
        counts[member, group], kept = len(levels), min(len(levels), _QUANTILES)
        quantiles[member, group, :, :kept] = levels[np.arange(1, kept + 1) * len(levels) // (kept + 1)].T
    return {"quantiles": quantiles, "counts": counts}


def summarise(supports: np.ndarray, usual_shares: np.ndarray) -> list[Quantiles]:
    """What is kept of a reference (n, L, c): for the ensemble, and if that is small, for it without each member."""
    members, group_count = supports.shape[1], min(len(usual_shares), _MOST_GROUPS)
    without_each = [np.delete(supports, member, axis=1) for member in range(members if members in _FEW else 0)]
    return [_quantiles(_read_votes(ensemble, usual_shares), group_count) for ensemble in (supports, *without_each)]


def check(references: list[Quantiles], members: int, classes: int) -> None:
    """Refuse what `summarise` could not have given for this shape."""
    sizes, group_count = [members] + [members - 1] * (members if members in _FEW else 0), min(classes, _MOST_GROUPS)
    expected = [{"quantiles": (size, group_count, 3, _QUANTILES), "counts": (size, group_count)} for size in sizes]
    if [{name: values.shape for name, values in kept.items()} for kept in references] != expected:
        raise ValueError(f"the quantiles do not fit {members} members and {classes} classes")


def _rank_bounds(reference: Quantiles, votes: _Votes) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest rank, in [0, 1], that each level could have among its group's."""
    quantiles, members = reference["quantiles"], np.arange(votes.groups.shape[1])
    # With each list of quantiles lifted above the one before, a single search serves them all.
    lists = np.arange(quantiles[..., 0].size).reshape(quantiles.shape[:-1])
    lifted, used = (quantiles + 2 * _PAST_ALL_LEVELS * lists[..., None]).ravel(), lists[members, votes.groups]
    sought = votes.levels + 2 * _PAST_ALL_LEVELS * used
    below, through = (np.searchsorted(lifted, sought, side) - used * _QUANTILES for side in ("left", "right"))
    gaps = np.minimum(reference["counts"][members, votes.groups], _QUANTILES)[..., None] + 1
    return below / gaps, (through + 1) / gaps


def _distances(ranks: np.ndarray, groups: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """For each group and column of `ranks`, the Kolmogorov distance from uniform. `sizes` counts each group's rows."""
    ordered_groups = np.sort(groups)[:, None]
    ordered = np.sort(ranks + groups[:, None], axis=0) - ordered_groups
    places, step = np.arange(len(ranks))[:, None] - (sizes.cumsum() - sizes)[ordered_groups], 1 / sizes[ordered_groups]
    distances = np.zeros((len(sizes), ranks.shape[1]))
    gaps = abs((places + 0.5) * step - ordered) + step / 2
    distances[sizes > 0] = np.maximum.reduceat(gaps, (sizes.cumsum() - sizes)[sizes > 0])
    return distances


def _run_tests(reference: Quantiles, votes: _Votes) -> _Tests:
    lowest, highest = _rank_bounds(reference, votes)
    ranks = lowest + (highest - lowest) * np.random.default_rng(0).random(lowest.shape)  # ties are spread evenly
    members, group_count = reference["counts"].shape
    distances, bars = np.zeros((members, 1 + group_count, 3)), np.zeros((members, 1 + group_count, 1))
    for member in np.flatnonzero(votes.present.any(axis=0)):
        rows = votes.present[:, member]
        groups, count = votes.groups[rows, member], rows.sum()
        sizes, of_reference = np.bincount(groups, minlength=group_count), 1 / reference["counts"][member].clip(1)
        distances[member, :1] = _distances(ranks[rows, member], np.zeros_like(groups), np.array([count]))
        distances[member, 1:] = _distances(ranks[rows, member], groups, sizes)
        bars[member, 0] = _OVERALL_BAR * np.sqrt(1 / count + (sizes / count) ** 2 @ of_reference)
        bars[member, 1:, 0] = _GROUP_BAR * np.sqrt(1 / sizes.clip(1) + of_reference)
    return _Tests(distances, np.where(distances > bars, distances, 0))


def _is_stuck(reference: Quantiles, supports: np.ndarray, votes: _Votes) -> np.ndarray:
    is_stuck = np.zeros(supports.shape[1], bool)
    for member in np.flatnonzero(votes.present.sum(axis=0) >= _FEWEST_FOR_CONSTANT):
        rows = votes.present[:, member]
        if not (np.ptp(votes.levels[rows, member, 1]) or np.ptp(supports[rows, member].argmax(axis=1))):
            # A member such as a tree repeats itself when healthy. The width of a tie is the chance of that level.
            lowest, highest = _rank_bounds(reference, votes)
            is_stuck[member] = (highest - lowest)[rows, member, 0].prod() < _NO_COINCIDENCE
    return is_stuck


def judge(references: list[Quantiles], supports: np.ndarray, usual_shares: np.ndarray) -> Findings:
    """Compare a batch (n, L, c), in which an absent member's row is NaN, with what `summarise` kept."""
    (whole, *without_each), votes = references, _read_votes(supports, usual_shares)
    distances, shifts = _run_tests(whole, votes)
    shift = shifts.max(axis=(1, 2))
    stands_out = (shift > shift.max() / 2) & (shift > LEAST_SUSPECT_SHIFT) & (len(shift) > 2)
    for member in np.flatnonzero(stands_out):
        rest = distances
        if without_each:  # among so few, a broken member makes the others seem to shift, so they are judged without it
            rest, rest_shifts = _run_tests(
                without_each[member], _read_votes(np.delete(supports, member, 1), usual_shares)
            )
            stands_out[member] = rest_shifts.max() < shift[member] / 2
        stands_out[member] &= (
            shifts[member] > np.maximum(_TIMES_THE_REST * np.median(rest, axis=0), LEAST_SUSPECT_SHIFT)
        ).any()
    return Findings(shift, stands_out, _is_stuck(whole, supports, votes))
