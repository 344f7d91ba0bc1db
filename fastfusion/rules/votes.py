"""Rules that use only how each member ranks the classes."""

from __future__ import annotations

from math import inf

import numpy as np
from numpy.typing import ArrayLike
from typing_extensions import Unpack

from fastfusion.engine.recipe import Recipe, Setting
from fastfusion.engine.simd import networks
from fastfusion.engine.simd.lanes import fma, max_across, sum_across, vmax, where
from fastfusion.engine.simd.memory import advance, as_scalars, width_of, zeros_at
from fastfusion.engine.stages.plan import TAKES_ORDER, TAKES_SUPPORTS
from fastfusion.engine.stages.sort import sort_with_weights
from fastfusion.engine.stages.tile import Tile, holds_a_class, kernel, total_weight
from fastfusion.inputs.checks import check_limit
from fastfusion.rules.declaration import PER_MEMBER, Options, declare
from fastfusion.rules.parameters import relative_weights, require_one_class
from fastfusion.rules.signatures import ArrayT, ByName, ProfilesOf
from fastfusion.tensors.by_member import Array
from fastfusion.tensors.declaration import SHARES, array_formula
from fastfusion.tensors.profile import Profile

_MOST_COMPARED = 28  # classes whose ranks come quicker from comparing every pair than from sorting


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
def _vote_on_each_label(tile: Tile) -> int:
    undecided = tile.numbers[0]
    for j in range(tile.columns):
        votes = zeros_at(tile.supports)
        for i in range(tile.members):
            value, weight = tile.supports[i * tile.stride + j], tile.weights[i]
            votes += where(value > undecided, weight, where(value == undecided, weight * 0.5, 0))
        tile.fused[j] = votes / total_weight(tile)
    return 0


@kernel
def _borda(tile: Tile) -> int:
    zero = zeros_at(tile.supports)
    for j in range(tile.classes):
        total = zero
        for i in range(tile.members):
            row = advance(tile.supports, i * tile.stride)
            support, below, not_above = row[j], zero, zero
            for k in range(tile.classes):
                below = where(row[k] < support, below + 1, below)
                not_above = where(row[k] <= support, not_above + 1, not_above)
            total = fma(tile.weights[i], below + not_above - 1, total)
        tile.fused[j] = total / (total_weight(tile) * (2 * tile.classes - 2)) if tile.classes > 1 else zero + 1
    return 0


@kernel
def _borda_by_sorting(tile: Tile) -> int:
    """Adds up the same whole numbers as `_borda` does."""
    zero, last, lanes = zeros_at(tile.supports), tile.classes - 1, width_of(tile.supports)
    numbers, owners, points = tile.spare, advance(tile.spare, tile.classes), advance(tile.spare, 2 * tile.classes)
    for j in range(tile.classes):
        tile.fused[j], numbers[j] = 0, j
    for i in range(tile.members):
        row = advance(tile.supports, i * tile.stride)
        sort_with_weights(row, tile.classes, 1, 1, numbers, owners, tile.indices)  # `owners` gets each value's class.
        # Twice a tie's mean rank is the sum of its best rank and its worst.
        points[0] = best = zero + last
        for k in range(1, tile.classes):
            points[k] = best = where(row[k] == row[k - 1], best, last - k)
        worst, following = zero, row[last]
        for k in range(last, -1, -1):
            worst, following = where(row[k] == following, worst, last - k), row[k]
            points[k] = (points[k] + worst) * tile.weights[i]
        totals = as_scalars(tile.fused, row)
        for k in range(tile.classes * lanes):
            totals[np.int64(as_scalars(owners, row)[k]) * lanes + (k & (lanes - 1))] += as_scalars(points, row)[k]
    for j in range(tile.classes):
        tile.fused[j] /= total_weight(tile) * (2 * last)
    return 0


def _ranked_by(setting: Setting) -> int:
    """Logits themselves, since their softmax can round to a tie."""
    return TAKES_ORDER if setting.from_logits else TAKES_SUPPORTS


def _prepare_majority_vote(setting: Setting, weights: ArrayLike | None) -> Recipe:
    weights, takes = relative_weights(weights, setting), _ranked_by(setting)
    if setting.multi_label:
        undecided = np.array([0 if setting.from_logits else 0.5])
        return Recipe(_vote_on_each_label, 2, weights=weights, numbers=undecided, takes=takes)
    return Recipe(_majority_vote, 4, "row", weights=weights, takes=takes)


@declare(_prepare_majority_vote, weights=PER_MEMBER)
def majority_vote(profiles: ProfilesOf[ArrayT], *, weights: ByName | None = None, **options: Unpack[Options]) -> ArrayT:
    """The share of members whose top class is each class. A member's tie splits its vote.

    With multi-label input, each member votes for every label that it gives more than 0.5.

    Parameters
    ----------
    weights : array (L,), optional
        Non-negative, and rescaled to sum to 1. Equal by default.

    Examples
    --------
    >>> ff.majority_vote([[0.2, 0.8], [0.5, 0.5]])
    array([0.25, 0.75])
    """


def _prepare_borda(setting: Setting) -> Recipe:
    require_one_class(setting, "borda")
    classes, takes = setting.classes, _ranked_by(setting)
    check_limit("the number of classes under borda", classes, networks.MOST_MEMBERS, "use majority_vote")
    if classes <= _MOST_COMPARED:
        return Recipe(_borda, 2 * classes, "profile", takes=takes)
    pairs = networks.merges(classes)
    cost = 40 + 4 * networks.sorting_cost(classes, pairs)
    return Recipe(_borda_by_sorting, cost, "profile", indices=pairs, spare=3 * classes, takes=takes)


@declare(_prepare_borda)
def borda(profiles: ProfilesOf[ArrayT], **options: Unpack[Options]) -> ArrayT:
    """The members' mean rank of each class, scaled to [0, 1]. Ties share their mean rank.

    It costs L·c·log²c per sample, and needs c ≤ 16,384.

    Examples
    --------
    >>> ff.borda([[0.1, 0.3, 0.6], [0.2, 0.5, 0.3]])
    array([0.  , 0.75, 0.75])
    """


# The same in PyTorch, JAX, CuPy and ONNX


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
