"""A softmax of a linear function of the profile's logarithms: what `LogStacker` computes."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.engine.recipe import Recipe, Setting
from fastfusion.engine.runtime.compiler import inlined
from fastfusion.engine.simd.lanes import fma, vmax, widen
from fastfusion.engine.simd.maths import LN2, wide_log2
from fastfusion.engine.simd.memory import as_wide, zeros_at
from fastfusion.engine.stages import blocks
from fastfusion.engine.stages.tile import Tile, count_present, kernel
from fastfusion.inputs.arrays import real_array
from fastfusion.inputs.checks import finite_array, one_each
from fastfusion.rules.declaration import PER_CLASS, PER_MEMBER, declare_private
from fastfusion.rules.linear import linear_map, linear_recipe, scores_of
from fastfusion.rules.parameters import check_fits, check_template_size, require_one_class
from fastfusion.tensors.by_member import Array
from fastfusion.tensors.declaration import BIAS, COEFFICIENTS, array_formula
from fastfusion.tensors.pools import biased
from fastfusion.tensors.profile import Logs, Profile

OFFSET = 0.001  # added before the logarithm, so that no support is a veto


_map_logs = linear_map(inlined(lambda support: wide_log2(support + OFFSET)))


@blocks.deep_kernel
def _log_stacker(first: Tile, tiles: int) -> int:
    _map_logs(first, tiles)
    for t in range(tiles):
        tile = blocks.tile_at(first, t)
        for j in range(tile.columns):
            tile.logs[j], tile.vetoes[j] = scores_of(tile)[j] + tile.by_class[j], 0
    return 0


@kernel
def _log_stacker_by_member(tile: Tile) -> int:
    """To fill an absent row with the mean of those present is to share its weight equally among them."""
    weights, unused = as_wide(tile.spare, tile.spare), zeros_at(tile.by_class)
    for i in range(tile.members):
        unused = fma(widen(1 - tile.weights[i]), tile.doubles[i], unused)
    unused /= widen(vmax(count_present(tile), 1))
    for i in range(tile.members):
        weights[i] = widen(tile.weights[i]) * (unused + tile.doubles[i])
    for j in range(tile.columns):
        total = tile.by_class[j]
        for i in range(tile.members):
            total = fma(wide_log2(tile.supports[i * tile.stride + j] + OFFSET), weights[i], total)
        tile.logs[j], tile.vetoes[j] = total, 0
    return 0


def _by_member(weights: np.ndarray) -> np.ndarray:
    """(L,) where each matrix is a multiple of the identity, which is c times cheaper to apply."""
    if weights.ndim == 1:
        return weights
    diagonals = np.einsum("ijj->ij", weights)
    is_plain = (diagonals == diagonals[:, :1]).all() and np.count_nonzero(weights) == np.count_nonzero(diagonals)
    return diagonals[:, 0] if is_plain else weights


@declare_private(
    lambda members, classes, rng: {"weights": rng.normal(size=(members, classes, classes)) / members},
    ({"weights": [1.0, 2.0]},),
    weights=PER_MEMBER,
    bias=PER_CLASS,
)
def log_stacker(setting: Setting, weights: ArrayLike, *, bias: ArrayLike | None = None) -> Recipe:
    """μ[j] ∝ exp(bias[j] + Σ_i Σ_k weights[i, k, j] z[i, k]), where z[i] is log(d[i] + 0.001), centred over k.

    Weights of shape (L,) stand for those multiples of the identity.
    """
    members, classes = setting.members, setting.classes
    require_one_class(setting, "log_stacker")
    if real_array(weights, "weights").ndim == 3:
        check_template_size(members, classes)
    weights = finite_array(weights, "weights")
    if weights.shape not in ((members,), (members, classes, classes)):
        raise ValueError(
            f"for {members} members and {classes} classes, weights need the shape ({members}, {classes}, {classes}) "
            f"or ({members},); got {weights.shape}"
        )
    weights = _by_member(weights)
    check_fits(32 * weights, setting, "the weights")
    bias = np.zeros(classes) if bias is None else one_each(bias, "bias", classes, "class")
    by_class = np.maximum(bias - bias.max(), -1e300)[None] / LN2
    if weights.ndim == 1:
        return Recipe(
            _log_stacker_by_member, 14, doubles=weights, by_class=by_class, spare=2 * members, gives_logs=True
        )
    weights -= weights.mean(axis=1, keepdims=True)  # the same as centring z
    return linear_recipe(_log_stacker, setting, weights, 14)._replace(by_class=by_class, gives_logs=True)


# The same in PyTorch, JAX, CuPy and ONNX


@array_formula("log_stacker", weights=COEFFICIENTS, bias=BIAS)
def _log_stacker_formula(d: Profile, weights: Array, bias: Array | None) -> Logs:
    logs = d.xp.log(d.supports + OFFSET)
    centred = logs - d.xp.sum(logs) / d.classes
    scores = d.average(centred, d.spread(weights)) if weights.ndim == 1 else d.linear(centred, weights)
    return biased(Logs(scores, are_finite=True), bias)
