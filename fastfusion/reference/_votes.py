"""Rules that use only each member's ordering of the classes."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._batch import Array, Batch
from ._means import weighted_sum
from ._parameters import member_weights, shares


def majority_vote(
    profiles: Any,
    *,
    weights: ArrayLike | None = None,
    normalize: bool = False,
    nan_policy: str = "raise",
    member_axis: int | None = None,
    out: Array | None = None,
    threads: int | None = None,
) -> Array:
    """μ[j] = the weighted share of members whose top class is j; a member's tie splits its vote.

    The twin of `fastfusion.majority_vote`.

    Examples
    --------
    >>> majority_vote([[0.6, 0.4], [0.5, 0.5]])
    array([0.75, 0.25])
    """
    batch = Batch(profiles, nan_policy, member_axis, out, threads)
    w = member_weights(weights, batch.n_members)

    def formula(d: Array, present: Array) -> Array:
        is_top = d == d.max(axis=2, keepdims=True)
        return weighted_sum(shares(w[present]), is_top / is_top.sum(axis=2, keepdims=True))

    return batch.fuse(formula, normalize)


def borda(
    profiles: Any,
    *,
    normalize: bool = False,
    nan_policy: str = "raise",
    member_axis: int | None = None,
    out: Array | None = None,
    threads: int | None = None,
) -> Array:
    """μ[j] = the members' mean rank of class j, from 0 for last to 1 for first.

    The twin of `fastfusion.borda`.

    Examples
    --------
    >>> borda([[0.5, 0.3, 0.2], [0.2, 0.4, 0.4]])
    array([0.5  , 0.625, 0.375])
    """
    batch = Batch(profiles, nan_policy, member_axis, out, threads)
    c = batch.n_classes

    def formula(d: Array, present: Array) -> Array:
        if c == 1:
            return np.ones((len(d), 1))
        # A class scores 1 for each class that it beats, and a half for each other class that it ties.
        ranks = np.full(d.shape, -0.5)
        for rival in range(c):
            ranks += (1 + np.sign(d - d[:, :, rival, None])) / 2
        return ranks.mean(axis=1) / (c - 1)

    return batch.fuse(formula, normalize)
