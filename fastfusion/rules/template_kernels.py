"""The kernels that measure how near a profile is to each class's decision template."""

from __future__ import annotations

from fastfusion.engine.runtime.compiler import Kernel, inlined
from fastfusion.engine.simd.lanes import Inline, any_lane, fma, narrow, vabs, vmax, vmin, where, widen
from fastfusion.engine.simd.maths import exp2, frexp, log2
from fastfusion.engine.simd.memory import LanesPointer, advance, as_wide, zeros_at
from fastfusion.engine.simd.vector import Vector
from fastfusion.engine.stages import blocks
from fastfusion.engine.stages.tile import Tile, count_present, total_weight


def _add_square(total: Vector, value: Vector, template: Vector, _: Vector) -> Vector:
    gap = value - template
    return fma(gap, gap, total)


def _add_gap(total: Vector, value: Vector, template: Vector, _: Vector) -> Vector:
    return total + vabs(value - template)


def _add_power(total: Vector, value: Vector, template: Vector, p: Vector) -> Vector:
    gap = vabs(value - template)
    return total + where(gap > 0, exp2(log2(gap) * p), gap)


def _add_symmetric(total: Vector, value: Vector, template: Vector, _: Vector) -> Vector:
    return total + vmax(vmin(template, 1 - value), vmin(1 - template, value))


_squared_distances = blocks.summing(_add_square)


def _similarity_kernel(name: str, distances: Inline) -> Kernel:
    # indices[0] is the size of one member's packed templates, and doubles[0] is p.
    def similarity(first: Tile, tiles: int) -> int:
        classes, last = first.classes, first.members - 1
        for i in range(first.members):
            row, templates = advance(first.supports, i * classes), advance(first.numbers, i * first.indices[0])
            distances(first, tiles, row, classes, templates, classes, first.doubles[0], first.spare)
            for t in range(tiles):
                tile = blocks.tile_at(first, t)
                weight, values = tile.weights[i], total_weight(tile) * classes
                for j in range(classes):
                    total = fma(weight, tile.spare[j], tile.fused[j] if i else zeros_at(row))
                    tile.fused[j] = vmax(1 - total / values, 0) if i == last else total
        return 0

    return blocks.deep_kernel(similarity, name)


euclidean = _similarity_kernel("euclidean", _squared_distances)
manhattan = _similarity_kernel("manhattan", blocks.summing(_add_gap))
minkowski = _similarity_kernel("minkowski", blocks.summing(_add_power, is_paired=False))
symmetric = _similarity_kernel("symmetric", blocks.summing(_add_symmetric, is_paired=False))


@blocks.deep_kernel
def euclidean_by_products(first: Tile, tiles: int) -> int:
    """‖d‖² - 2 d·T + ‖T‖², in half the steps. It cancels, but so does 1 - distance: the error is as small.

    doubles: ‖T‖² for each class, then each member's part of those. Absent rows are zeros.
    """
    size, classes = first.members * first.classes, first.classes
    blocks.dot_products(
        first, tiles, first.supports, size, first.numbers, classes, 0.0, as_wide(first.spare, first.spare)
    )
    for t in range(tiles):
        tile = blocks.tile_at(first, t)
        distances = as_wide(tile.spare, tile.spare)
        squared_length = zeros_at(distances)
        for i in range(tile.members):
            row = advance(tile.supports, i * classes)
            one, other = zeros_at(distances), widen(row[0]) * widen(row[0]) if classes & 1 else zeros_at(distances)
            for k in range(classes & 1, classes, 2):  # in two chains, since each step waits for the one before
                one, other = fma(widen(row[k]), widen(row[k]), one), fma(widen(row[k + 1]), widen(row[k + 1]), other)
            squared_length += one + other
        for j in range(classes):
            distances[j] = fma(distances[j], -2, squared_length + tile.doubles[j])
        if any_lane(count_present(tile) < tile.members):
            for i in range(tile.members):
                for j in range(classes):
                    distances[j] = fma(widen(tile.weights[i] - 1), tile.doubles[(i + 1) * classes + j], distances[j])
        scale = 1 / (widen(total_weight(tile)) * classes)
        for j in range(classes):
            tile.fused[j] = narrow(vmin(vmax(1 - distances[j] * scale, 0), 1), zeros_at(tile.fused))
    return 0


@inlined
def _widen_supports(first: Tile, tiles: int, start: int, count: int) -> None:
    for t in range(tiles):
        tile = blocks.tile_at(first, t)
        for k in range(count):
            as_wide(tile.spare, tile.spare)[k] = widen(tile.supports[start + k])


@blocks.deep_kernel
def mahalanobis(first: Tile, tiles: int) -> int:
    # In float64, since whitening magnifies rounding. indices: the rank, and where the templates start.
    size, rank, wide = first.members * first.classes, first.indices[0], as_wide(first.spare, first.spare)
    whitened, templates = advance(wide, size + 1), advance(first.doubles, first.indices[1])
    _widen_supports(first, tiles, 0, size)
    blocks.dot_products(first, tiles, wide, size, first.doubles, rank, 0.0, whitened)
    _squared_distances(first, tiles, whitened, rank, templates, first.classes, 0.0, wide)
    for t in range(tiles):
        tile = blocks.tile_at(first, t)
        for j in range(tile.classes):
            tile.fused[j] = narrow(size / (as_wide(tile.spare, tile.spare)[j] + size), zeros_at(tile.fused))
    return 0


@inlined
def _multiply_beliefs(tile: Tile, classes: int, member: int, proximity: LanesPointer, products: LanesPointer) -> None:
    """`proximity` arrives holding the squared distances."""
    zero = zeros_at(proximity)
    if member == 0:
        for j in range(classes):
            products[j], tile.exponents[j], tile.vetoes[j] = 1, 0, 0
    total = zero
    for j in range(classes):
        proximity[j] = 1 / (proximity[j] + 1)
        total += proximity[j]
    scale, none = 1 / total, zero + 1
    for j in range(classes):
        proximity[j] *= scale
        none *= 1 - proximity[j]
    # With R = none / (1 - Φ), the belief is Φ none / ((1 - Φ)² + Φ none). Classes share its factor `none`.
    is_present = tile.weights[member] > 0
    for j in range(classes):
        near, far = proximity[j], 1 - proximity[j]
        products[j] *= where(is_present, near / fma(far, far, near * none), 1)
    if member & 3 == 3 or member == tile.members - 1:  # a belief is over 2^-27, so four cannot underflow
        for j in range(classes):
            products[j], whole = frexp(products[j])
            tile.exponents[j] += narrow(whole, tile.exponents[j])


@inlined
def _add_member(first: Tile, tiles: int, classes: int, member: int) -> None:
    row, templates = advance(first.supports, member * classes), advance(first.numbers, member * first.indices[0])
    _squared_distances(first, tiles, row, classes, templates, classes, 0.0, first.spare)
    for t in range(tiles):
        tile = blocks.tile_at(first, t)
        _multiply_beliefs(tile, classes, member, tile.spare, tile.fused)


@blocks.deep_kernel
def dempster_shafer(first: Tile, tiles: int) -> int:
    for i in range(first.members):
        if first.classes == 2:  # as a constant, it unrolls the short loops, which otherwise take most of the time
            _add_member(first, tiles, 2, i)
        else:
            _add_member(first, tiles, first.classes, i)
    return 0


@blocks.deep_kernel
def dempster_shafer_in_float64(first: Tile, tiles: int) -> int:
    classes, row = first.classes, as_wide(first.spare, first.spare)
    for i in range(first.members):
        _widen_supports(first, tiles, i * classes, classes)
        templates = advance(first.doubles, i * first.indices[0])
        _squared_distances(first, tiles, row, classes, templates, classes, 0.0, advance(row, 2 * classes))
        for t in range(tiles):
            tile = blocks.tile_at(first, t)
            products = advance(as_wide(tile.spare, tile.spare), classes)
            _multiply_beliefs(tile, classes, i, advance(products, classes), products)
            if i == tile.members - 1:
                for j in range(classes):
                    tile.fused[j] = narrow(products[j], tile.fused[j])
    return 0
