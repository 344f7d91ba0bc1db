"""A softmax of a linear function of the whole profile: what a logistic-regression stacker computes."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike
from typing_extensions import Unpack

from fastfusion.engine.recipe import Recipe, Setting
from fastfusion.engine.runtime.compiler import inlined
from fastfusion.engine.simd.lanes import Lanes, any_lane, fma, narrow, vmax, where, widen
from fastfusion.engine.simd.maths import exp2
from fastfusion.engine.simd.memory import LanesPointer, advance, zeros_at
from fastfusion.engine.stages import blocks
from fastfusion.engine.stages.plan import FILL_MEAN, MANY_CLASSES
from fastfusion.engine.stages.tile import Tile
from fastfusion.inputs.checks import finite_array, one_each
from fastfusion.rules.declaration import PER_CLASS, PER_MEMBER, Options, declare
from fastfusion.rules.linear import linear_recipe, map_supports, scores_of
from fastfusion.rules.parameters import check_fits, check_template_size, require_one_class
from fastfusion.rules.signatures import ArrayT, ByName, ProfilesOf
from fastfusion.tensors.by_member import Array
from fastfusion.tensors.declaration import BIAS, COEFFICIENTS, array_formula
from fastfusion.tensors.pools import biased
from fastfusion.tensors.profile import Logs, Profile

# An absolute error in a score is a relative one in its probability. This many float32 roundings of a base-2 score
# are 7e-6 of it.
_MOST_ROUNDINGS = 170.0


@inlined
def _write_result(tile: Tile, scores: LanesPointer) -> None:
    top = scores[0] + tile.by_class[0]
    for j in range(tile.classes):
        scores[j] += tile.by_class[j]
        top = vmax(top, scores[j])
    for j in range(tile.classes):
        if tile.indices[1]:
            tile.logs[j], tile.vetoes[j] = scores[j], 0
        else:
            tile.fused[j] = narrow(exp2(scores[j] - top), zeros_at(tile.fused))


@blocks.deep_kernel
def _logistic(first: Tile, tiles: int) -> int:
    map_supports(first, tiles)
    for t in range(tiles):
        tile = blocks.tile_at(first, t)
        _write_result(tile, scores_of(tile))
    return 0


@inlined
def _squared_roundings(tile: Tile) -> Lanes:
    """How much float32 sums could be off for each sample, by the `_risks` that start `numbers`."""
    squares = zeros_at(tile.supports)
    for i in range(tile.members):
        risk = zeros_at(tile.supports)
        for k in range(i * tile.classes, (i + 1) * tile.classes):
            risk = fma(tile.supports[k], tile.numbers[k], risk)
        squares = fma(risk, risk, squares)
    return squares


@inlined
def _rough_scores(tile: Tile) -> LanesPointer:
    return advance(scores_of(tile), tile.classes + 1)


@blocks.deep_kernel
def _logistic_in_float32(first: Tile, tiles: int) -> int:
    """Sums in float32, which is twice as quick. Each sample for which that is too rough gets float64 scores."""
    size, any_rough, any_fine = first.members * first.classes, False, False
    for t in range(tiles):
        tile = blocks.tile_at(first, t)
        tile.fused[0] = squares = _squared_roundings(tile)
        any_rough |= any_lane(squares <= _MOST_ROUNDINGS**2)
        any_fine |= any_lane(squares > _MOST_ROUNDINGS**2)
    if any_rough:
        weights = advance(first.numbers, size)
        blocks.dot_products(first, tiles, first.supports, size, weights, first.classes, 0.0, _rough_scores(first))
    if any_fine:
        map_supports(first, tiles)
    for t in range(tiles):
        tile = blocks.tile_at(first, t)
        scores, is_fine = scores_of(tile), widen(tile.fused[0]) > _MOST_ROUNDINGS**2
        for j in range(tile.classes):
            scores[j] = where(is_fine, scores[j], _rough_scores(tile)[j])
        _write_result(tile, scores)
    return 0


def _risks(weights: np.ndarray) -> np.ndarray:
    """For each support, the roundings that it may add to a score, for each unit of its value.

    A term is rounded again by each later addition of its run. Those errors grow as the root of their number; but in
    proportion to it where the weights pull one way, or members share theirs, since equal terms round alike.
    """
    flat = weights.reshape(-1, weights.shape[-1])
    pulls = [np.abs(flat[k : k + blocks.RUN].sum(axis=0)).max() for k in range(0, len(flat), blocks.RUN)]
    largest = np.maximum(flat.max(axis=1), -flat.min(axis=1))
    later = np.resize(np.arange(blocks.RUN, 0, -1) + 1, len(flat))
    bits = flat.astype(np.float32).view(np.int32).sum(axis=1) * flat.shape[1] + np.arange(len(flat)) % flat.shape[1]
    _, kinds, copies = np.unique(bits, return_inverse=True, return_counts=True)
    return np.sqrt(later * copies[kinds]) * np.maximum(
        largest, np.repeat(pulls, blocks.RUN)[: len(flat)] / math.sqrt(blocks.RUN)
    )


def _prepare_logistic(setting: Setting, weights: ArrayLike, bias: ArrayLike | None) -> Recipe:
    members, classes = setting.members, setting.classes
    require_one_class(setting, "logistic")
    check_template_size(members, classes)
    weights = finite_array(weights, "weights")
    if weights.shape != (members, classes, classes):
        raise ValueError(
            f"for {members} members and {classes} classes, weights need the shape ({members}, {classes}, {classes}); "
            f"got {weights.shape}"
        )
    bias = np.zeros(classes) if bias is None else one_each(bias, "bias", classes, "class")
    check_fits(4 * (np.abs(weights).sum() + np.abs(bias).sum()), setting, "the weights and bias")
    weights /= math.log(2)
    # Beside the score of a masked class, the others' powers could underflow.
    gives_logs = setting.wants_logs or setting.applies_masks
    recipe = linear_recipe(_logistic, setting, weights, 4)._replace(
        by_class=(bias - bias.max())[None] / math.log(2),
        indices=np.array([setting.omit, gives_logs]),
        gives_logs=gives_logs,
    )
    if setting.dtype.itemsize == 8 or classes < MANY_CLASSES:
        return recipe
    risks = _risks(weights)
    if np.linalg.norm(risks.reshape(members, classes).mean(axis=1)) > 0.75 * _MOST_ROUNDINGS:  # many would need both
        return recipe
    with np.errstate(under="ignore"):
        numbers = np.concatenate([risks, recipe.doubles], dtype=setting.dtype)
    recipe = recipe._replace(numbers=numbers, spare=recipe.spare + 2 * (classes + 2), fill=FILL_MEAN)
    return recipe._replace(kernel=_logistic_in_float32, cost=4 + classes / 2)


@declare(
    _prepare_logistic,
    lambda members, classes, rng: {"weights": rng.normal(size=(members, classes, classes))},
    normalize=True,
    weights=PER_MEMBER,
    bias=PER_CLASS,
)
def logistic(
    profiles: ProfilesOf[ArrayT], weights: ByName, *, bias: ByName | None = None, **options: Unpack[Options]
) -> ArrayT:
    """A logistic regression on the whole profile, with given coefficients; always normalised.

    μ[j] ∝ exp(bias[j] + Σ_i Σ_k weights[i, k, j] d[i, k]). `LogisticStacker` fits them. L·c² ≤ 2^26.

    Parameters
    ----------
    weights : array (L, c, c)
    bias : array (c,), optional

    Examples
    --------
    >>> ff.logistic([[0.25, 0.75]], [np.log(81) * np.eye(2)])
    array([0.1, 0.9])
    """


# The same in PyTorch, JAX, CuPy and ONNX


@array_formula("logistic", weights=COEFFICIENTS, bias=BIAS)
def _logistic_formula(d: Profile, weights: Array, bias: Array | None) -> Logs:
    return biased(Logs(d.linear(d.supports, weights), are_finite=True), bias)
