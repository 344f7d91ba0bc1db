"""Results by way of their logarithms: those of rules that give them, tempered ones, and log probabilities."""

from __future__ import annotations

from math import inf

from fastfusion.engine.runtime.compiler import inlined
from fastfusion.engine.simd.lanes import (
    Lanes,
    any_lane,
    full_like,
    max_across,
    min_across,
    narrow,
    sum_across,
    vabs,
    vmax,
    vmin,
    where,
    widen,
)
from fastfusion.engine.simd.maths import LN2, log2, log2_1p, wide_log2
from fastfusion.engine.simd.memory import as_doubles, is_single, read_record, zeros_at
from fastfusion.engine.stages.decode import exponentiate
from fastfusion.engine.stages.finish import sum_of_result
from fastfusion.engine.stages.plan import LOGARITHMS, Plan
from fastfusion.engine.stages.tile import Tile, holds_a_class, kernel


@kernel
def to_logs(tile: Tile) -> int:
    """Turn a plain or a scaled result into logarithms and vetoes."""
    is_scaled = read_record(Plan, tile.plan).scaled
    for j in range(tile.columns):
        value = tile.fused[j]
        if is_scaled:
            tile.logs[j] = wide_log2(value) + widen(tile.exponents[j])
        else:
            tile.logs[j] = wide_log2(where(value > 0, value, 1))
            tile.vetoes[j] = where(value > 0, full_like(value, 0), 1)
    return 0


@inlined
def _drop_vetoed(tile: Tile, is_relative: bool) -> None:
    """Rule out vetoed classes. If every class is vetoed and the result is normalised, those with the fewest stay."""
    fewest = zeros_at(tile.vetoes)
    if is_relative:
        fewest += inf
        for j in range(tile.columns):
            fewest = vmin(fewest, where(holds_a_class(tile, j), tile.vetoes[j], inf))
        if tile.across_classes:
            fewest = min_across(fewest)
    for j in range(tile.columns):
        tile.logs[j] = where(tile.vetoes[j] > fewest, -inf, tile.logs[j])


@kernel
def from_logs(tile: Tile) -> int:
    """Turn logarithms into supports or tempered probabilities. For log probabilities it prepares `log_shares`."""
    plan, logs, last, like = read_record(Plan, tile.plan), tile.logs, tile.columns - 1, zeros_at(tile.fused)
    logs[last] = where(holds_a_class(tile, last), logs[last], -inf)
    top, vetoes = logs[last], where(holds_a_class(tile, last), vabs(tile.vetoes[last]), 0)
    for j in range(last):  # A zero under a negative power counts as a negative veto.
        top, vetoes = vmax(top, logs[j]), vmax(vetoes, vabs(tile.vetoes[j]))
    if any_lane(vetoes > 0):
        _drop_vetoed(tile, plan.normalises > 0)
        top = logs[last]
        for j in range(last):
            top = vmax(top, logs[j])
    top = zeros_at(logs) if not plan.normalises else max_across(top) if tile.across_classes else top
    coldness = as_doubles(plan.scales)[tile.members]
    for j in range(tile.columns):
        tile.exponents[j] = narrow((logs[j] - top) * coldness, like)
    total = exponentiate(tile, tile.exponents, like, 2.0, tile.fused, -1)
    if plan.normalises and plan.output != LOGARITHMS:
        share = 1 / total
        for j in range(tile.columns):
            tile.fused[j] *= share
    return 0


@inlined
def _kept_finite(tile: Tile, log: Lanes, is_possible: Lanes) -> Lanes:
    """The logarithm of a possible class stays finite, even where it is too low for the type."""
    return where(is_possible & (log == -inf), -2.3e38 if is_single(tile.fused) else -1.2e308, log)


@kernel
def log_shares(tile: Tile) -> int:
    """After `from_logs`. The top's own 1 is kept out of the sum, so that a sure class keeps its digits."""
    tops, lowest, wide_rest = zeros_at(tile.fused), zeros_at(tile.fused), zeros_at(tile.logs)
    last = tile.columns - 1
    tile.exponents[last] = where(holds_a_class(tile, last), tile.exponents[last], -1)  # neither the top nor -inf
    for j in range(tile.columns):
        is_top = tile.exponents[j] == 0
        lowest = vmin(lowest, tile.exponents[j])
        power = tile.fused[j] = where(is_top, 0, tile.fused[j])
        tops, wide_rest = tops + where(is_top, full_like(tops, 1), 0), wide_rest + widen(power)
    rest = narrow(sum_of_result(tile, wide_rest), tops) + ((sum_across(tops) if tile.across_classes else tops) - 1)
    log_total = where(rest < 0.4, log2_1p(rest), log2(rest + 1))
    for j in range(tile.columns):
        tile.fused[j] = (tile.exponents[j] - log_total) * LN2
    if any_lane(lowest == -inf):
        for j in range(tile.columns):
            tile.fused[j] = _kept_finite(tile, tile.fused[j], tile.logs[j] > -inf)
    return 0


@kernel
def logs_of_labels(tile: Tile) -> int:
    """For multi-label input: the logarithm of each label's probability."""
    for j in range(tile.columns):
        log = narrow(vmin(tile.logs[j], 0) * LN2, zeros_at(tile.fused))
        tile.fused[j] = where(tile.vetoes[j] > 0, -inf, _kept_finite(tile, log, tile.vetoes[j] == 0))
    return 0
