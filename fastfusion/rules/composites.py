"""Rules that run other rules on the same tile. Only wrapping combiners use them."""

from __future__ import annotations

from math import inf, nan

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.engine.recipe import Recipe, Setting
from fastfusion.engine.runtime.compiler import inlined
from fastfusion.engine.simd.lanes import Lanes, any_lane, fma, full_like, vabs, vmax, vmin, where, widen
from fastfusion.engine.simd.maths import LN2, exp2_or_0, log2
from fastfusion.engine.simd.memory import advance, read_record, zeros_at
from fastfusion.engine.stages.choose import merit_of
from fastfusion.engine.stages.parts import copy_input, part_of, run_part
from fastfusion.engine.stages.plan import BAD_VALUE, CLEAN, LABELS, LOGARITHMS, NORMALISED, SLACK, TOP, Plan
from fastfusion.engine.stages.tile import Tile, count_present, is_answered, kernel
from fastfusion.input_kinds import INPUT_KINDS
from fastfusion.inputs.checks import finite_array, one_each
from fastfusion.rules.declaration import declare_private
from fastfusion.tensors.by_member import Array, ByMember
from fastfusion.tensors.declaration import FIXED, SHARES, array_formula
from fastfusion.tensors.evaluation import Part
from fastfusion.tensors.profile import Logs, Profile, log_average


@kernel
def _blend(tile: Tile) -> int:
    for k in range(tile.indices[0]):
        part = part_of(tile, k)
        copy_input(tile, part)
        if run_part(part):
            return BAD_VALUE
        for j in range(tile.columns):
            tile.fused[j] = fma(part.fused[j], tile.numbers[k], tile.fused[j] if k else zeros_at(tile.fused))
        tile.weights[tile.members + 1] = count_present(part)
    return CLEAN


@kernel
def _blend_logs(tile: Tile) -> int:
    """The same sum, of parts that give logarithms, so that nothing underflows."""
    for j in range(tile.columns):
        tile.fused[j] = -inf
    for k in range(tile.indices[0]):
        part = part_of(tile, k)
        copy_input(tile, part)
        if run_part(part):
            return BAD_VALUE
        for j in range(tile.columns):
            held, more = tile.fused[j], fma(part.fused[j], 1 / LN2, tile.numbers[k])
            gap = where(vmin(held, more) > -inf, 0 - vabs(held - more), -inf)
            tile.fused[j] = vmax(held, more) + log2(exp2_or_0(gap) + 1)
        tile.weights[tile.members + 1] = count_present(part)
    for j in range(tile.columns):
        is_possible = tile.fused[j] > -inf
        tile.logs[j] = widen(where(is_possible, tile.fused[j], 0))
        tile.vetoes[j] = where(is_possible, zeros_at(tile.fused), 1)
    return CLEAN


def checked_shares(shares: ArrayLike, parts: int | None = None) -> np.ndarray:
    """Rescaled to sum to 1."""
    checked = finite_array(shares, "shares")
    if checked.shape != (parts or checked.size,) or not checked.any() or checked.min() < 0:
        each = "each combiner" if parts is None else f"each of the {parts} combiners"
        raise ValueError(f"shares need one value for {each}, none negative and not all 0; got {shares!r}")
    checked /= checked.max()
    return checked / checked.sum()


@declare_private()
def blend(setting: Setting, shares: ArrayLike) -> Recipe:
    """The weighted mean of its parts' probabilities. There must be a part for each share."""
    checked = checked_shares(shares)
    recipe = Recipe(_blend, reach="row", numbers=checked, indices=np.array([len(checked)]))
    if not setting.wants_logs:
        return recipe
    with np.errstate(divide="ignore"):
        logs, inner = np.log2(checked), setting._replace(output=LOGARITHMS)
    return recipe._replace(kernel=_blend_logs, numbers=logs, gives_logs=True, part_setting=inner)


@kernel
def _per_label(tile: Tile) -> int:
    are_margins, gives_labels = tile.indices[0], tile.indices[1]
    for i in range(tile.members):  # a NaN makes its member absent for every label, but hides no bad value
        row, is_absent = advance(tile.supports, i * tile.stride), zeros_at(tile.supports) > 0
        for j in range(tile.classes):
            is_absent |= row[j] != row[j]
        if any_lane(is_absent):
            for j in range(tile.classes):
                if not are_margins and any_lane((row[j] < -SLACK) | (row[j] > 1 + SLACK)):
                    return BAD_VALUE
                row[j] = where(is_absent, nan, row[j])
    for j in range(tile.classes):
        part = part_of(tile, j)
        for i in range(tile.members):
            part.supports[i] = tile.supports[i * tile.stride + j]
        if run_part(part):
            return BAD_VALUE
        result = part.fused[1]
        tile.fused[j] = where(widen(result) > tile.doubles[j], full_like(result, 1), 0) if gives_labels else result
        tile.weights[tile.members + 1] = count_present(part)
    return CLEAN


def check_multi_label_input(input: str) -> None:
    if input not in INPUT_KINDS or INPUT_KINDS[input].is_binary or INPUT_KINDS[input].link == "softmax":
        raise ValueError(
            f'each label needs a score of its own from every member, so input must be "multilabel", or for '
            f'logits "multilabel_logits"; got {input!r}'
        )


@declare_private()
def per_label(setting: Setting, thresholds: ArrayLike) -> Recipe:
    """Part j fuses column j as a problem of two classes. Label j is 1 where its result is over its threshold."""
    check_multi_label_input(setting.meaning)
    checked, are_margins = one_each(thresholds, "thresholds", setting.classes, "label"), setting.from_logits
    inner = setting._replace(
        classes=2,
        multi_label=False,
        meaning="binary_logits" if are_margins else "binary",
        output=LOGARITHMS if setting.output == LOGARITHMS else NORMALISED,
    )
    results = None if setting.output == TOP else setting.classes
    switches = np.array([are_margins, setting.output == LABELS])
    return Recipe(_per_label, reach="profile", doubles=checked, indices=switches, results=results, part_setting=inner)


@inlined
def _lead(part: Tile, by_costs: int, are_logs: int) -> Lanes:
    """How far the best class is ahead of the next, in float64."""
    best = second = full_like(zeros_at(part.logs), -inf)
    if are_logs:
        for j in range(part.classes):
            part.fused[j] = exp2_or_0(part.fused[j] * (1 / LN2))
    for j in range(part.classes):
        merit = merit_of(part, j) if by_costs else widen(part.fused[j])
        best, second = vmax(best, merit), vmax(second, vmin(best, merit))
    return best - second


@kernel
def _cascade(tile: Tile) -> int:
    omits, by_costs, are_logs, order = tile.indices[0], tile.indices[1], tile.indices[2], advance(tile.indices, 3)
    part, width = part_of(tile, 0), read_record(Plan, tile.plan).width
    # The whole ensemble comes first, so that every value is checked.
    copy_input(tile, part)
    if run_part(part) or (not omits and any_lane(count_present(part) < tile.members)):
        return BAD_VALUE
    for j in range(tile.classes):
        tile.fused[j] = part.fused[j]
    tile.weights[tile.members + 1] = count_present(part)
    is_open = count_present(part) > 0
    for step in range(tile.members - 1):
        if tile.doubles[step] < inf and any_lane(is_open):
            copy_input(tile, part)
            for later in range(step + 1, tile.members):
                part.supports[order[later] * width] = nan
            run_part(part)
            for j in range(tile.classes):
                tile.spare[j] = part.fused[j]
            lead = where(is_answered(part), _lead(part, by_costs, are_logs), -inf)
            stops = is_open & (lead > tile.doubles[step])
            for j in range(tile.classes):
                tile.fused[j] = where(stops, tile.spare[j], tile.fused[j])
            is_open &= lead <= tile.doubles[step]
    return CLEAN


@declare_private()
def cascade(setting: Setting, order: ArrayLike, thresholds: ArrayLike, by_costs: bool = False) -> Recipe:
    """Its one part's result for the first members in `order` whose best class leads by more than their threshold.

    With `by_costs`, the lead is measured by the part's costs.
    """
    places, leads = np.asarray(order), np.asarray(thresholds, np.float64)
    if places.dtype.kind not in "iu" or not np.array_equal(np.sort(places), np.arange(setting.members)):
        raise ValueError(f"order must list each of the {setting.members} members once; got {order!r}")
    if leads.shape != (setting.members - 1,) or not (leads >= 0).all():
        raise ValueError(f"thresholds need a value of 0 or more for each step but the last; got {thresholds!r}")
    are_logs = setting.output == LOGARITHMS
    return Recipe(
        _cascade,
        cost=8 * setting.members,
        reach="profile",
        doubles=leads,
        indices=np.array([setting.omit, by_costs, are_logs, *places]),
        spare=setting.classes,
        results=None if setting.output in (LABELS, TOP) else setting.classes,
        part_setting=setting._replace(omit=True, output=LOGARITHMS if are_logs else NORMALISED),
    )


# The same in PyTorch, JAX, CuPy and ONNX


@array_formula("blend", shares=SHARES)
def _blend_formula(d: Profile, shares: Array, parts: list[Part]) -> Array | Logs:
    xp = d.xp
    shares = xp.where(xp.max(shares) > 0, shares, 1.0)
    by_part = ByMember(xp.unstack(shares / xp.sum(shares)))
    if d.wants_logs:
        return Logs(log_average(xp, ByMember([part.log_probabilities(d.values) for part in parts]), by_part))
    return d.average(ByMember([part.probabilities(d.values) for part in parts]), by_part)


@array_formula("per_label", thresholds=FIXED)
def _per_label_formula(d: Profile, thresholds: Array, parts: list[Part]) -> Array | Logs:
    """The thresholds come into play only when labels are asked for."""
    fuse = Part.log_probabilities if d.wants_logs else Part.probabilities
    fused = d.xp.concat([fuse(part, d.values.of_label(label))[..., 1:] for label, part in enumerate(parts)])
    return Logs(fused) if d.wants_logs else fused
