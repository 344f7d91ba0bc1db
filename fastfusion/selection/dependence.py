"""How far members make the same mistakes, and which of them belong together.

A table of pairs is made and read a few rows at a time, so that it is the only array of its size.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

MANY_MEMBERS = 2000  # past which a table of pairs is in single precision
MOST_MEMBERS = 10_000  # at which it takes 400 MB
_ROWS = 256
_MOST_GROUPS = 12
_FLAT = 1e-7  # the root mean square below which what is left of a member's supports is rounding


def _bands(members: int) -> Iterator[slice]:
    return (slice(start, start + _ROWS) for start in range(0, members, _ROWS))


def _precision(members: int) -> type[np.floating]:
    return np.float32 if members > MANY_MEMBERS else np.float64


def _symmetric_table(members: int, between: Callable[[slice, slice], np.ndarray]) -> np.ndarray:
    table = np.empty((members, members), _precision(members))
    for band in _bands(members):
        rest = slice(band.start, None)
        with np.errstate(divide="ignore", invalid="ignore"):
            table[band, rest] = values = between(band, rest)
        table[rest, band] = values.T
    return table


def error_correlation(profiles: np.ndarray, columns: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """(L, L): the correlation of the members' errors among samples of one class, pooled over the classes.

    Centring within the true class makes it 0 for members that are independent given the class, which is
    what the product assumes. It is NaN for a member whose errors do not vary.
    """
    count, members, _ = profiles.shape
    deviations = np.nan_to_num(profiles.swapaxes(0, 1).astype(_precision(members), order="C"), copy=False)
    present, order = ~np.isnan(profiles[:, :, 0].T), np.argsort(columns, kind="stable")
    weights = np.ones(count) if weights is None else weights / weights.mean()
    for rows in np.split(order, np.flatnonzero(np.diff(columns[order])) + 1):
        totals = (present[:, rows] @ weights[rows])[:, None]
        centre = np.einsum("isj,s->ij", deviations[:, rows], weights[rows]) / np.where(totals > 0, totals, 1)
        deviations[:, rows] -= centre[:, None] * present[:, rows, None]
    deviations *= np.sqrt(weights)[:, None]
    squares = np.einsum("isj,isj->is", deviations, deviations)
    squares[squares.sum(axis=1) < count * _FLAT**2] = np.nan
    flat, present = deviations.reshape(members, -1), present.astype(deviations.dtype)

    def between(some: slice, others: slice) -> np.ndarray:
        # Each of a pair is summed over the samples where the other is present too.
        scale = np.sqrt(squares[some] @ present[others].T) * np.sqrt(present[some] @ squares[others].T)
        return np.clip(flat[some] @ flat[others].T / scale, -1, 1)

    return _symmetric_table(members, between)


def disagreement(tops: np.ndarray, present: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(L, L): of the samples where two members are present, the share on which their top classes differ."""
    count, members = tops.shape
    # Numbering each sample's top classes anew needs at most L columns, however many classes there are.
    places = np.unique(np.arange(count)[:, None] * (tops.max() + 1) + tops, return_inverse=True)[1].reshape(tops.shape)
    votes, present = np.zeros((members, places.max() + 1), np.float32), present.astype(np.float32)
    votes[np.arange(members), places] = present
    weights, place_weights = (weights / weights.mean()).astype(np.float32), np.empty(votes.shape[1], np.float32)
    place_weights[places] = weights[:, None]

    def between(some: slice, others: slice) -> np.ndarray:
        together = ((present[:, some].T * weights) @ present[:, others]).astype(_precision(members))
        return np.maximum(together - (votes[some] * place_weights) @ votes[others].T, 0) / together

    return _symmetric_table(members, between)


def _off_diagonal(table: np.ndarray) -> Iterator[np.ndarray]:
    for band in _bands(len(table)):
        rows = table[band].copy()
        np.fill_diagonal(rows[:, band], np.nan)
        yield rows


def with_others(table: np.ndarray) -> tuple[np.ndarray, float]:
    """Each member's mean with the others, and the mean of all pairs. NaN where there is none."""
    sums, counts = np.hstack(
        [(np.nansum(rows, axis=1, dtype=np.float64), (~np.isnan(rows)).sum(axis=1)) for rows in _off_diagonal(table)]
    )
    with np.errstate(invalid="ignore"):
        return sums / counts, float(sums.sum() / counts.sum())


def greatest_pair(table: np.ndarray) -> list[int]:
    """Some pair must have a value."""
    first = np.nanargmax(np.concatenate([np.fmax.reduce(rows, axis=1) for rows in _off_diagonal(table)]))
    return sorted([int(first), int(np.nanargmax(np.where(np.arange(len(table)) == first, np.nan, table[first])))])


def nested_groupings(correlation: np.ndarray) -> list[list[int]]:
    """Ways to group three or more members by average linkage, from two groups upwards: an id per member."""
    from scipy.cluster.hierarchy import fcluster, linkage

    members = len(correlation)
    tree = linkage(1 - np.nan_to_num(correlation[np.triu_indices(members, 1)]), method="average")
    cuts = (fcluster(tree, count, "maxclust").tolist() for count in range(2, min(members - 1, _MOST_GROUPS) + 1))
    return [_numbered_as_met(cut) for cut in cuts]


def _numbered_as_met(groups: list[int]) -> list[int]:
    numbers = {group: number for number, group in enumerate(dict.fromkeys(groups))}
    return [numbers[group] for group in groups]
