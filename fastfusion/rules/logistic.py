"""A softmax of a linear function of the whole profile: what a logistic-regression stacker computes."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.engine.recipe import Recipe, Setting
from fastfusion.engine.runtime.compiler import inlined
from fastfusion.engine.simd.lanes import narrow, vmax, where, widen
from fastfusion.engine.simd.maths import exp2
from fastfusion.engine.simd.memory import LanesPointer, advance, as_wide, zeros_at
from fastfusion.engine.stages import blocks
from fastfusion.engine.stages.tile import Tile, count_present, kernel
from fastfusion.inputs.checks import finite_array, one_each
from fastfusion.rules.averages import dot_products
from fastfusion.rules.declaration import PER_CLASS, PER_MEMBER, declare
from fastfusion.rules.parameters import check_fits, check_template_size


@inlined
def fill_absent(tile: Tile, wide: LanesPointer) -> None:
    """Absent rows arrive as zeros. The driver could fill them, but large weights would magnify its rounding."""
    for k in range(tile.classes):
        total = zeros_at(wide)
        for i in range(tile.members):
            total += wide[i * tile.classes + k]
        mean = total / widen(vmax(count_present(tile), 1))
        for i in range(tile.members):
            wide[i * tile.classes + k] = where(widen(tile.weights[i]) > 0, wide[i * tile.classes + k], mean)


@kernel
def _logistic(tile: Tile) -> int:
    # In float64, since an absolute error in a score is a relative one in its probability.
    size, wide = tile.members * tile.classes, as_wide(tile.spare, tile.spare)
    for k in range(size):
        wide[k] = widen(tile.supports[k])
    if tile.indices[0]:
        fill_absent(tile, wide)
    scores = advance(wide, size)
    dot_products(wide, size, tile.doubles, tile.classes, 0.0, scores)
    top = scores[0] + tile.by_class[0]
    for j in range(tile.classes):
        scores[j] += tile.by_class[j]
        top = vmax(top, scores[j])
    for j in range(tile.classes):
        if tile.indices[1]:
            tile.logs[j], tile.vetoes[j] = scores[j], 0
        else:
            tile.fused[j] = narrow(exp2(scores[j] - top), zeros_at(tile.fused))
    return 0


@declare(
    lambda members, classes, rng: {"weights": rng.normal(size=(members, classes, classes))},
    normalize=True,
    weights=PER_MEMBER,
    bias=PER_CLASS,
)
def logistic(setting: Setting, weights: ArrayLike, *, bias: ArrayLike | None = None) -> Recipe:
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
    members, classes = setting.members, setting.classes
    check_template_size(members, classes)
    weights = finite_array(weights, "weights")
    if weights.shape != (members, classes, classes):
        raise ValueError(
            f"for {members} members and {classes} classes, weights need the shape ({members}, {classes}, {classes}); "
            f"got {weights.shape}"
        )
    bias = np.zeros(classes) if bias is None else one_each(bias, "bias", classes, "class")
    check_fits(4 * np.append(weights, bias), setting, "the weights and bias")
    return Recipe(
        _logistic,
        classes + 4,
        "profile",
        doubles=blocks.pack(weights.reshape(-1, classes).T / math.log(2)),
        by_class=(bias - bias.max())[None] / math.log(2),
        spare=2 * (members * classes + blocks.padded(classes)),
        indices=np.array([setting.omit, setting.wants_logs]),
        gives_logs=setting.wants_logs,
    )
