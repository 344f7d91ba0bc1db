"""How far members make the same mistakes, and which of them belong together."""

from __future__ import annotations

import numpy as np

from fastfusion.selection.agreement import pairwise_correlation

_MOST_GROUPS = 12
_FLAT = 1e-7  # the root mean square below which what is left of a member's supports is rounding


def error_correlation(profiles: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """(L, L): the correlation of the members' errors among samples of one class, pooled over the classes.

    Centring within the true class makes it 0 for members that are independent given the class, which is
    what the product assumes. It is NaN for a member whose errors do not vary.
    """
    present = ~np.isnan(profiles[:, :, 0])
    deviations = np.nan_to_num(profiles).astype(np.float64, copy=False)
    order = np.argsort(columns, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(columns[order])) + 1):
        centre = deviations[rows].sum(axis=0) / np.maximum(present[rows].sum(axis=0), 1)[:, None]
        deviations[rows] -= centre * present[rows, :, None]
    deviations[:, np.einsum("sij,sij->i", deviations, deviations) < len(profiles) * _FLAT**2] = 0
    return pairwise_correlation(deviations, present.astype(np.float64))


def nested_groupings(correlation: np.ndarray) -> list[list[int]]:
    """Ways to group three or more members by average linkage, from two groups upwards: an id per member."""
    from scipy.cluster.hierarchy import cut_tree, linkage

    members = len(correlation)
    tree = linkage(1 - np.nan_to_num(correlation[np.triu_indices(members, 1)]), method="average")
    return cut_tree(tree, n_clusters=range(2, min(members - 1, _MOST_GROUPS) + 1)).T.tolist()
