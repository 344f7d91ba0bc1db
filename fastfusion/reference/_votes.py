"""Rules that use only each member's ordering of the classes."""

import numpy as np

from ._batch import Batch, Calculation, PresentRows
from ._means import weighted_sum
from ._parameters import PerMember, member_weights, shares
from ._reading import Array
from ._twin import twin


@twin()
def majority_vote(batch: Batch, *, weights: PerMember | None = None) -> Calculation:
    """μ[j] = the weighted share of members whose top class is j; a member's tie splits its vote.

    The twin of `fastfusion.majority_vote`.
    """
    w = member_weights(weights, batch)

    def formula(rows: PresentRows) -> Array:
        if batch.multi_label:
            undecided = 0.5 if rows.exact_logs is None else 0.0
            return weighted_sum(shares(w[rows.present]), (np.sign(rows.order - undecided) + 1) / 2)
        is_top = rows.order == rows.order.max(axis=2, keepdims=True)
        return weighted_sum(shares(w[rows.present]), is_top / is_top.sum(axis=2, keepdims=True))

    return formula


@twin()
def borda(batch: Batch) -> Calculation:
    """μ[j] = the members' mean rank of class j, from 0 for last to 1 for first.

    The twin of `fastfusion.borda`.
    """
    batch.require_one_class()
    c = batch.n_classes

    def formula(rows: PresentRows) -> Array:
        if c == 1:
            return np.ones((len(rows.d), 1))
        # A class scores 1 for each class that it beats, and a half for each other class that it ties.
        ranks = np.full(rows.d.shape, -0.5)
        for rival in range(c):
            theirs = rows.order[:, :, rival, None]
            ranks += (rows.order > theirs) + (rows.order == theirs) / 2
        return ranks.mean(axis=1) / (c - 1)

    return formula
