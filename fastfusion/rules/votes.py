"""Rules that use only how each member ranks the classes."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.engine.simd.lanes import fma, max_across, sum_across, vmax, where
from fastfusion.engine.simd.memory import advance, zeros_at
from fastfusion.engine.stages.tile import Tile, kernel, total_weight
from fastfusion.execution.program import Recipe, Setting
from fastfusion.rules.declaration import NanPolicy, declare
from fastfusion.rules.fusion import fusion_of
from fastfusion.rules.parameters import check_limit, relative_weights

_MOST_BORDA_CLASSES = 4096  # ranks come from comparing every pair


@kernel
def _majority_vote(tile: Tile) -> int:
    zero = zeros_at(tile.supports)
    for j in range(tile.columns):
        tile.fused[j] = zero
    for i in range(tile.members):
        row, top, tied = advance(tile.supports, i * tile.stride), zero, zero
        for j in range(tile.columns):
            top = vmax(top, row[j])
        if tile.across_classes:
            top = max_across(top)
        for j in range(tile.columns):
            tied = where(row[j] == top, tied + 1, tied)
        if tile.across_classes:  # lanes past the last class tie with a row of zeros
            tied = where(top > 0, sum_across(tied), tile.classes)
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


def _prepare_vote(setting: Setting, weights: Any) -> Recipe:
    return Recipe(_majority_vote, 4, "row", weights=relative_weights(weights, setting))


def _prepare_borda(setting: Setting) -> Recipe:
    check_limit("the number of classes under borda", setting.classes, _MOST_BORDA_CLASSES, "use majority_vote")
    return Recipe(_borda, 2 * setting.classes, "profile")


@declare(_prepare_vote)
def majority_vote(
    profiles: Any,
    *,
    weights: ArrayLike | None = None,
    normalize: bool = False,
    nan_policy: NanPolicy = "raise",
    member_axis: int | None = None,
    out: np.ndarray | None = None,
    threads: int | None = None,
) -> Any:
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
    return fusion_of("majority_vote", (weights,), normalize, nan_policy).apply(profiles, member_axis, out, threads)


@declare(_prepare_borda)
def borda(
    profiles: Any,
    *,
    normalize: bool = False,
    nan_policy: NanPolicy = "raise",
    member_axis: int | None = None,
    out: np.ndarray | None = None,
    threads: int | None = None,
) -> Any:
    """The members' mean rank of each class, scaled to [0, 1]. Ties share their mean rank.

    It costs L·c² per sample, and needs c ≤ 4,096.

    Examples
    --------
    >>> ff.borda([[0.1, 0.3, 0.6], [0.2, 0.5, 0.3]])
    array([0.  , 0.75, 0.75])
    """
    return fusion_of("borda", (), normalize, nan_policy).apply(profiles, member_axis, out, threads)
