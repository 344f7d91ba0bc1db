"""Rules that use only how each member ranks the classes."""

from __future__ import annotations

from math import inf

from numpy.typing import ArrayLike

from fastfusion.engine.recipe import Recipe, Setting
from fastfusion.engine.simd.lanes import fma, max_across, sum_across, vmax, where
from fastfusion.engine.simd.memory import advance, zeros_at
from fastfusion.engine.stages.plan import TAKES_ORDER, TAKES_SUPPORTS
from fastfusion.engine.stages.tile import Tile, holds_a_class, kernel, total_weight
from fastfusion.inputs.checks import check_limit
from fastfusion.rules.declaration import PER_MEMBER, declare
from fastfusion.rules.parameters import relative_weights

_MOST_BORDA_CLASSES = 4096  # ranks come from comparing every pair


@kernel
def _majority_vote(tile: Tile) -> int:
    zero, last = zeros_at(tile.supports), tile.columns - 1
    for j in range(tile.columns):
        tile.fused[j] = zero
    for i in range(tile.members):
        row, top, tied = advance(tile.supports, i * tile.stride), zero - inf, zero
        row[last] = where(holds_a_class(tile, last), row[last], -inf)
        for j in range(tile.columns):
            top = vmax(top, row[j])
        if tile.across_classes:
            top = max_across(top)
        for j in range(tile.columns):
            tied = where(row[j] == top, tied + 1, tied)
        if tile.across_classes:  # lanes past the last class tie with a row of -inf
            tied = where(top > -inf, sum_across(tied), tile.classes)
        share = tile.weights[i] / tied
        for j in range(tile.columns):
            tile.fused[j] += where(row[j] == top, share, 0)
    for j in range(tile.columns):
        tile.fused[j] /= total_weight(tile)
    return 0


@kernel
def _borda(tile: Tile) -> int:
    zero = zeros_at(tile.supports)
    for j in range(tile.classes):
        total = zero
        for i in range(tile.members):
            row = advance(tile.supports, i * tile.stride)
            own, below, not_above = row[j], zero, zero
            for k in range(tile.classes):
                below = where(row[k] < own, below + 1, below)
                not_above = where(row[k] <= own, not_above + 1, not_above)
            total = fma(tile.weights[i], below + not_above - 1, total)
        tile.fused[j] = total / (total_weight(tile) * (2 * tile.classes - 2)) if tile.classes > 1 else zero + 1
    return 0


def _ranked_by(setting: Setting) -> int:
    """Logits themselves, since their softmax can round to a tie."""
    return TAKES_ORDER if setting.from_logits else TAKES_SUPPORTS


@declare(weights=PER_MEMBER)
def majority_vote(setting: Setting, *, weights: ArrayLike | None = None) -> Recipe:
    """The share of members whose top class is each class. A member's tie splits its vote.

    Parameters
    ----------
    weights : array (L,), optional
        Non-negative, and rescaled to sum to 1. Equal by default.

    Examples
    --------
    >>> ff.majority_vote([[0.2, 0.8], [0.5, 0.5]])
    array([0.25, 0.75])
    """
    return Recipe(_majority_vote, 4, "row", weights=relative_weights(weights, setting), takes=_ranked_by(setting))


@declare()
def borda(setting: Setting) -> Recipe:
    """The members' mean rank of each class, scaled to [0, 1]. Ties share their mean rank.

    It costs L·c² per sample, and needs c ≤ 4,096.

    Examples
    --------
    >>> ff.borda([[0.1, 0.3, 0.6], [0.2, 0.5, 0.3]])
    array([0.  , 0.75, 0.75])
    """
    check_limit("the number of classes under borda", setting.classes, _MOST_BORDA_CLASSES, "use majority_vote")
    return Recipe(_borda, 2 * setting.classes, "profile", takes=_ranked_by(setting))
