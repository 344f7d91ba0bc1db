"""How uncertain an ensemble is, and how much of that is its members' disagreement."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.engine.recipe import Recipe, Setting
from fastfusion.engine.runtime.compiler import inlined
from fastfusion.engine.simd.lanes import (
    Lanes,
    fma,
    lane_numbers,
    lanewise,
    max_across,
    narrow,
    vabs,
    vmax,
    where,
    widen,
)
from fastfusion.engine.simd.maths import LN2, exp2, exp2_m1, log2_parts, polynomial
from fastfusion.engine.simd.memory import LanesPointer, advance, zeros_at
from fastfusion.engine.simd.vector import Vector
from fastfusion.engine.stages.finish import sum_of_result
from fastfusion.engine.stages.plan import TAKES_LOGS, TAKES_SUPPORTS
from fastfusion.engine.stages.tile import Tile, kernel, member_log, total_weight
from fastfusion.execution.call import Call
from fastfusion.execution.tensor_calls import takes_formula
from fastfusion.exporting import public
from fastfusion.input_kinds import Input
from fastfusion.inputs.holders import unwrap
from fastfusion.inputs.source import Source
from fastfusion.inputs.types import Fused, NanPolicy, Profiles
from fastfusion.rules.declaration import PER_MEMBER, declare_private, prepared
from fastfusion.rules.parameters import relative_weights
from fastfusion.rules.signatures import ByName
from fastfusion.tensors.by_member import Array
from fastfusion.tensors.declaration import SHARES, array_formula
from fastfusion.tensors.libraries import not_compiled
from fastfusion.tensors.profile import Profile

_NEAR = 0.2  # the largest |d - m| / (d + m) for which the series is used
_SERIES_TERMS = {32: 4, 64: 10}
_SURE = 0.99


@lanewise
def _near_divergence(value: Vector, gap: Vector, s: Vector) -> Vector:
    """d ln(d / m) - (d - m), from the gap d - m and s = (d - m) / (d + m). Its first order has cancelled on paper."""
    square = s * s
    rest = polynomial(square, [2 / (2 * k + 3) for k in range(_SERIES_TERMS[s.bits])])
    return fma(value * square, rest, gap) * s


@inlined
def _mean_of(tile: Tile, column: LanesPointer, stride: int) -> Lanes:
    total = zeros_at(column)
    for i in range(tile.members):
        total = fma(tile.weights[i], column[i * stride], total)
    return total / total_weight(tile)


@inlined
def _terms_of(tile: Tile, column: LanesPointer, stride: int, mean: Lanes, is_mended: Lanes) -> tuple[Lanes, Lanes]:
    """One class's terms of the aleatoric and the epistemic part, times the total weight.

    A difference of entropies would lose the digits of a small epistemic part. So it is summed as the members'
    divergence from their mean, of which no term is negative.
    """
    aleatoric = epistemic = drift = zeros_at(column)
    log_ratios, (mean_whole, mean_rest) = tile.spare, log2_parts(mean)
    for i in range(tile.members):  # in two loops, since the processor overlaps the steps of short ones only
        value = column[i * stride]
        whole, rest = log2_parts(value)
        aleatoric = fma(tile.weights[i] * value, whole + rest, aleatoric)
        log_ratios[i] = (whole - mean_whole) + (rest - mean_rest)
    for i in range(tile.members):
        value, weight = column[i * stride], tile.weights[i]
        gap = value - mean
        s, far = gap / (value + mean), fma(value * LN2, log_ratios[i], mean - value)
        epistemic = fma(weight, where(vabs(s) < _NEAR, _near_divergence(value, gap, s), far), epistemic)
        drift = fma(weight, gap, drift)
    # The mean is rounded, by `drift`. A little more than what that adds comes off, so that equal members give 0.
    epistemic -= where(mean > 0, drift / mean * drift / total_weight(tile) * 0.501, 0)
    # Where we made rows that sum to 1, a support that was rounded towards 1 took a share of the entropy with it.
    excess = fma(where(mean > 0.5, mean - 1, mean), total_weight(tile), drift)
    return where(is_mended, excess, 0) - aleatoric * LN2, vmax(epistemic, 0)


@inlined
def _sum_over_classes(tile: Tile) -> Lanes:
    total = zeros_at(tile.logs)
    for j in range(tile.columns):
        total += widen(tile.fused[j])
    return narrow(sum_of_result(tile, total), tile.fused[0])


@kernel
def _of_rows(tile: Tile) -> int:
    # indices[0]: whether the rows were made from logits or scores
    zero = top = zeros_at(tile.supports)
    held = advance(tile.spare, tile.members)
    for j in range(tile.columns):
        mean = held[j] = _mean_of(tile, advance(tile.supports, j), tile.stride)
        top = vmax(top, mean)
    is_mended = (max_across(top) if tile.across_classes else top) * tile.indices[0] > _SURE
    for j in range(tile.columns):
        tile.fused[j], held[j] = _terms_of(tile, advance(tile.supports, j), tile.stride, held[j], is_mended)
    aleatoric = vmax(_sum_over_classes(tile), 0) / total_weight(tile)
    for j in range(tile.columns):
        tile.fused[j] = held[j]
    epistemic = _sum_over_classes(tile) / total_weight(tile)
    if tile.across_classes:
        lane = lane_numbers(zero)
        tile.fused[0] = where(lane == 0, aleatoric + epistemic, where(lane == 1, aleatoric, epistemic))
    else:
        tile.fused[0], tile.fused[1], tile.fused[2] = aleatoric + epistemic, aleatoric, epistemic
    return 0


@kernel
def _of_labels(tile: Tile) -> int:
    # indices[0]: whether the input is logits. From log2 σ, 1 - σ keeps its digits too.
    yes, no, classes = advance(tile.spare, tile.members), advance(tile.spare, 2 * tile.members), tile.classes
    for j in range(classes):
        for i in range(tile.members):
            if tile.indices[0]:
                logarithm = narrow(member_log(tile, i, j), zeros_at(yes))
                yes[i], no[i] = exp2(logarithm), 0 - exp2_m1(logarithm)
            else:
                yes[i], no[i] = tile.supports[i * tile.stride + j], 1 - tile.supports[i * tile.stride + j]
        for_yes, for_no = _mean_of(tile, yes, 1), _mean_of(tile, no, 1)
        aleatoric = epistemic = zeros_at(yes)
        for side in range(2):
            column, mean = (no, for_no) if side else (yes, for_yes)
            doubt, disagreement = _terms_of(tile, column, 1, mean, vmax(for_yes, for_no) > _SURE)
            aleatoric, epistemic = aleatoric + doubt, epistemic + disagreement
        aleatoric, epistemic = vmax(aleatoric, 0) / total_weight(tile), epistemic / total_weight(tile)
        tile.fused[j] = aleatoric + epistemic
        tile.fused[classes + j], tile.fused[2 * classes + j] = aleatoric, epistemic
    return 0


@declare_private(normalize=None, weights=PER_MEMBER)
def entropies(setting: Setting, weights: ArrayLike | None = None) -> Recipe:
    """The total, aleatoric and epistemic uncertainty, side by side. For multi-label input, c values of each."""
    given = relative_weights(weights, setting)
    if not setting.kind.is_exclusive:
        return Recipe(
            _of_labels,
            70,
            "profile",
            weights=given,
            indices=np.array([setting.from_logits]),
            spare=3 * setting.members,
            takes=TAKES_LOGS if setting.from_logits else TAKES_SUPPORTS,
            results=3 * setting.classes,
        )
    are_ours = np.array([setting.kind.is_logits or setting.kind.is_binary])
    return Recipe(
        _of_rows, 25, "row", weights=given, indices=are_ours, spare=setting.members + setting.classes, results=3
    )


class Uncertainty(NamedTuple):
    """In nats. The total is the sum of the other two."""

    total: Fused
    aleatoric: Fused
    epistemic: Fused


def _three_parts(call: Call, source: Source) -> tuple[np.ndarray, ...]:
    result = np.asarray(call(source))  # With three classes, frames would have taken it for supports.
    if not call.form.multi_label:
        return tuple(result[..., k][()] for k in range(3))
    place = -1 if source.class_axis is None else source.class_axis
    return tuple(np.moveaxis(part, -1, place) for part in np.split(result, 3, axis=-1))


@public
@not_compiled
def uncertainty(
    profiles: Profiles,
    weights: ByName | None = None,
    *,
    nan_policy: NanPolicy = "raise",
    input: Input = "probabilities",
    temperature: ByName | None = None,
    member_axis: int | None = None,
    class_axis: int | None = None,
    threads: int | None = None,
    sanity_check: bool = True,
) -> Uncertainty:
    """The entropy of the members' mean, split into their own doubt and their disagreement.

    total = H(Σ_i w[i] d[i]), aleatoric = Σ_i w[i] H(d[i]), and epistemic is their difference, the mutual information.

    Parameters
    ----------
    profiles, nan_policy, input, temperature, member_axis, class_axis, threads, sanity_check
        As for the rules.
    weights : array (L,), or a dict by name, optional
        Non-negative, and rescaled to sum to 1. Equal by default.

    Returns
    -------
    Uncertainty
        The named tuple (total, aleatoric, epistemic), in nats. Each is (...,), or (..., c) for multi-label input.

    Examples
    --------
    >>> np.round(ff.uncertainty([[0.9, 0.1], [0.1, 0.9]]), 4)
    array([0.6931, 0.3251, 0.3681])
    """
    axes = {"member_axis": member_axis, "class_axis": class_axis}
    meaning = {"nan_policy": nan_policy, "input": input, "temperature": temperature}
    call = prepared(entropies.rule, (weights,), {**axes, **meaning, "threads": threads, "sanity_check": sanity_check})
    if takes_formula(call, profiles):
        return Uncertainty(*call(profiles))
    if type(profiles) is np.ndarray and not call.form.multi_label:  # A repeated call then takes its shortcut.
        result = call(profiles)
        return Uncertainty(*(result[..., k][()] for k in range(3)))
    held = unwrap(profiles, call.form)
    parts = held.map(functools.partial(_three_parts, call), per_class=call.form.multi_label)
    return Uncertainty(*map(held.wrap, parts))


# The same in PyTorch, JAX, CuPy and ONNX


def _entropy_terms(d: Profile, supports: Array, logs: Array, shares: Array | None) -> tuple[Array, Array]:
    """Each class's terms of the aleatoric and the epistemic part.

    A difference of entropies would lose the digits of a small epistemic part, so it is summed as the members'
    divergence from their mean.
    """
    xp = d.xp
    logs, log_mean = xp.finite(logs), xp.finite(xp.guarded_log(d.average(supports, shares)))
    return d.average(supports * -logs, shares), d.average(supports * (logs - log_mean), shares)


@array_formula("entropies", weights=SHARES)
def _entropies_formula(d: Profile, weights: Array | None) -> tuple[Array, Array, Array]:
    xp, shares = d.xp, d.shares(weights)
    aleatoric, epistemic = _entropy_terms(d, d.supports, d.logs, shares)
    if d.values.is_exclusive:
        aleatoric, epistemic = xp.sum(aleatoric), xp.sum(epistemic)
    else:
        against = d.values.complement()
        of_against = _entropy_terms(d, against.supports(), against.logs(), shares)
        aleatoric, epistemic = aleatoric + of_against[0], epistemic + of_against[1]
    epistemic = xp.at_least(epistemic, 0.0)
    return aleatoric + epistemic, aleatoric, epistemic
