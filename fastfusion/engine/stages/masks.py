"""A class that every member present masks with -inf has the probability 0, whatever floor or bias a rule has."""

from __future__ import annotations

from math import inf

from fastfusion.engine.runtime.compiler import inlined
from fastfusion.engine.simd.lanes import any_lane, larger_bits, max_across, vabs, vmax, where
from fastfusion.engine.simd.memory import LanesPointer, advance, read_record, zeros_at
from fastfusion.engine.stages.plan import CLEAN, Plan
from fastfusion.engine.stages.tile import Tile, holds_a_class, kernel


@inlined
def _masks_of(tile: Tile) -> LanesPointer:
    """A vector for each column, with 1 where the class is masked."""
    return advance(tile.weights, read_record(Plan, tile.plan).at_masks)


@inlined
def _has_masks(tile: Tile) -> LanesPointer:
    """One vector, with 1 for each sample whose masks count. The driver starts it at 0."""
    return advance(tile.weights, read_record(Plan, tile.plan).at_has_masks)


@kernel
def find_masks(tile: Tile) -> int:
    """Runs on the logits as they were loaded. A sample in which every class is masked counts as having no masks."""
    masks, zero = _masks_of(tile), zeros_at(tile.supports)
    _has_masks(tile)[0] = largest = zero
    for j in range(tile.columns):
        largest = larger_bits(largest, vabs(tile.supports[j]))
    if not any_lane((largest != largest) | (largest == inf)):  # The first member is present, and masks nothing.
        return CLEAN

    is_softmax = read_record(Plan, tile.plan).is_softmax
    for i in range(tile.members):
        row, absent, sure = advance(tile.supports, i * tile.stride), zero, zero
        for j in range(tile.columns):
            absent = where(row[j] != row[j], 1, absent)
            sure = where(row[j] == inf, is_softmax, sure)  # In a softmax, a logit of +inf masks the finite ones.
        if tile.across_classes:
            absent, sure = max_across(absent), max_across(sure)
        for j in range(tile.columns):
            is_masked = (absent > 0) | (row[j] == -inf) | ((sure > 0) & (row[j] < inf))
            masks[j] = where(is_masked & holds_a_class(tile, j), masks[j] if i else zero + 1, 0)

    some_masked = some_open = zero
    for j in range(tile.columns):
        some_masked = vmax(some_masked, masks[j])
        some_open = where((masks[j] == 0) & holds_a_class(tile, j), 1, some_open)
    if tile.across_classes:
        some_masked, some_open = max_across(some_masked), max_across(some_open)
    _has_masks(tile)[0] = some_masked * some_open
    return CLEAN


@kernel
def veto_masked(tile: Tile) -> int:
    """For a result that counts vetoes: a masked class gets more than any other has."""
    masks = _masks_of(tile)
    has_masks = _has_masks(tile)[0] > 0
    if any_lane(has_masks):
        for j in range(tile.columns):
            tile.vetoes[j] = where(has_masks & (masks[j] > 0), inf, tile.vetoes[j])
    return CLEAN


@kernel
def zero_masked(tile: Tile) -> int:
    """For a plain result. If no open class has any support, the open classes count equally."""
    masks, largest = _masks_of(tile), zeros_at(tile.fused)
    has_masks = _has_masks(tile)[0] > 0
    if any_lane(has_masks):
        for j in range(tile.columns):
            largest = vmax(largest, where((masks[j] == 0) & holds_a_class(tile, j), tile.fused[j], 0))
        if tile.across_classes:
            largest = max_across(largest)
        for j in range(tile.columns):
            support = where(largest > 0, tile.fused[j], 1)
            tile.fused[j] = where(has_masks, where(masks[j] > 0, 0, support), tile.fused[j])
    return CLEAN
