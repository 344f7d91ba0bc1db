"""The mean, and weighted averages."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike
from typing_extensions import Unpack

from fastfusion.engine.recipe import Recipe, Setting
from fastfusion.engine.simd.lanes import fma, narrow, widen
from fastfusion.engine.simd.memory import advance, zeros_at
from fastfusion.engine.stages import blocks
from fastfusion.engine.stages.plan import FILL_MEAN
from fastfusion.engine.stages.tile import Tile, kernel
from fastfusion.input_kinds import InputKind
from fastfusion.inputs.arrays import real_array
from fastfusion.inputs.checks import finite_array
from fastfusion.rules.columns import folding
from fastfusion.rules.declaration import PER_MEMBER, Options, declare
from fastfusion.rules.linear import linear_recipe, map_supports, scores_of
from fastfusion.rules.parameters import check_fits, check_template_size, relative_weights
from fastfusion.rules.signatures import ArrayT, ByName, ProfilesOf
from fastfusion.tensors.by_member import Array
from fastfusion.tensors.declaration import FIXED, SHARES, Argument, array_formula
from fastfusion.tensors.operations import Operations
from fastfusion.tensors.profile import Logs, Profile, log_average

_MEAN = folding(
    "mean", 0, lambda total, weight, support: fma(weight, support, total), lambda total, whole: total / whole
)


@kernel
def _sum_by_class(tile: Tile) -> int:
    for j in range(tile.columns):
        total, weights = zeros_at(tile.by_class), advance(tile.by_class, j * tile.members)
        for i in range(tile.members):
            total = fma(weights[i], widen(tile.supports[i * tile.stride + j]), total)
        tile.fused[j] = narrow(total, zeros_at(tile.fused))
    return 0


@blocks.deep_kernel
def _sum_over_profile(first: Tile, tiles: int) -> int:
    map_supports(first, tiles)
    for t in range(tiles):
        tile = blocks.tile_at(first, t)
        for j in range(tile.classes):
            tile.fused[j] = narrow(scores_of(tile)[j], zeros_at(tile.fused))
    return 0


def prepare_mean(setting: Setting, weights: np.ndarray | None = None) -> Recipe:
    return _MEAN._replace(weights=weights, is_safe_to_normalise=True)


@declare(prepare_mean)
def mean(profiles: ProfilesOf[ArrayT], **options: Unpack[Options]) -> ArrayT:
    """The mean of the members' supports for each class.

    Examples
    --------
    >>> ff.mean([[0.2, 0.8], [0.6, 0.4]])
    array([0.4, 0.6])
    """


def _prepare_weighted_average(setting: Setting, weights: ArrayLike) -> Recipe:
    members, classes = setting.members, setting.classes
    if real_array(weights, "weights").ndim == 3:
        check_template_size(members, classes)
    weights = finite_array(weights, "weights")
    if weights.shape == (members,):
        if weights.min() >= 0 and weights.any():
            return prepare_mean(setting, relative_weights(weights, setting))
        weights = np.ldexp(weights, -np.frexp(np.abs(weights).max())[1])  # so that the sum cannot overflow
        total = math.fsum(weights)
        if abs(total) <= 1e-15 * np.abs(weights).sum():
            raise ValueError("the weights sum to 0, so they cannot be rescaled to sum to 1; change one")
        if weights.max() <= 0:
            return prepare_mean(setting, relative_weights(-weights, setting))
        weights = np.repeat(weights[:, None] / total, classes, axis=1)
    check_fits(weights, setting, "the weights")
    if weights.shape == (members, classes):
        return Recipe(_sum_by_class, cost=3, by_class=weights, fill=FILL_MEAN, scales_with_input=weights.min() >= 0)
    if weights.shape == (members, classes, classes):
        return linear_recipe(_sum_over_profile, setting, weights)
    raise ValueError(
        f"for {members} members and {classes} classes, weights need the shape ({members},), "
        f"({members}, {classes}) or ({members}, {classes}, {classes}); got {weights.shape}"
    )


@declare(
    _prepare_weighted_average,
    lambda members, classes, rng: {"weights": rng.uniform(0.1, 1, members)},
    variants=({"weights": np.ones((2, 2))}, {"weights": np.ones((2, 2, 2))}),
    weights=PER_MEMBER,
)
def weighted_average(profiles: ProfilesOf[ArrayT], weights: ByName, **options: Unpack[Options]) -> ArrayT:
    """A weighted sum of the supports, with a weight per member, per member and class, or per pair of classes.

    Parameters
    ----------
    weights : array (L,), (L, c) or (L, c, c)
        (L,) gives Σ_i w[i] d[i, j], with w rescaled to sum to 1. (L, c) gives Σ_i w[i, j] d[i, j] and
        (L, c, c) gives Σ_i Σ_k w[i, k, j] d[i, k]; both are used as given. Weights may be negative.
        (L, c, c) needs L·c² ≤ 2^26.

    Examples
    --------
    >>> ff.weighted_average([[0.2, 0.8], [0.6, 0.4]], [3, 1])
    array([0.3, 0.7])
    """


# The same in PyTorch, JAX, CuPy and ONNX


def _average_supports(d: Profile, shares: Array | None) -> Array | Logs:
    """Each member's softmax gives some class a large support, so normalising alone needs no logarithms."""
    if d.heights_are_logs and (d.wants_logs or not d.values.is_exclusive):
        return Logs(log_average(d.xp, d.logs, shares))
    return d.average(d.supports, shares)


@array_formula("mean")
def _mean_formula(d: Profile) -> Array | Logs:
    return _average_supports(d, d.shares())


def _scaled_if_per_member(weights: ArrayLike, kind: InputKind) -> object:
    return (SHARES if np.ndim(weights) == 1 else FIXED).from_host(weights, kind)


def _can_be_rescaled(xp: Operations, weights: Array, kind: InputKind) -> Array:
    is_finite = xp.abs(weights) < math.inf
    return is_finite & (xp.abs(xp.sum(weights)) > 0) if weights.ndim == 1 else is_finite


@array_formula(
    "weighted_average", weights=Argument(_scaled_if_per_member, is_valid=_can_be_rescaled, training="weights")
)
def _weighted_average_formula(d: Profile, weights: Array) -> Array | Logs:
    xp = d.xp
    if weights.ndim == 3:
        return d.linear(d.supports, weights)
    if weights.ndim == 2:
        return d.average_heights(d.heights, d.spread(weights))
    # Training can bring the sum to 0, and then the members count equally.
    weights = xp.where(xp.abs(xp.sum(weights)) > 0, weights, 1.0)
    weights = weights / xp.sum(weights)
    if d.present is None:
        return _average_supports(d, d.split(weights))
    # Negative weights have no shares to rescale, so under them an absent member's row is filled.
    return _average_supports(d, xp.where(xp.min(weights) < 0, d.spread(weights), d.shares(xp.at_least(weights, 0.0))))
