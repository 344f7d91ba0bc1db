"""Loaders fill a block from memory, widening half precision on the way, and report whether all lay in [+0, 1].

Each takes `count` samples from `inner` on in the run `outer`, and so many columns from `first` on.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from numba import types

from fastfusion.engine.runtime.compiler import Kernel, inlined
from fastfusion.engine.simd.lanes import Inline, Lanes, any_suspect, worse
from fastfusion.engine.simd.memory import (
    LanesPointer,
    Scalars,
    advance,
    as_bfloat16,
    as_float16,
    as_scalars,
    as_words,
    load,
    load_one,
    load_some,
    prefetch,
    read_record,
    width_of,
    zeros_at,
)
from fastfusion.engine.simd.transpose import gather_2, gather_4
from fastfusion.engine.stages.plan import CLEAN, PART_WORDS, ROUTE_WORDS, SUSPECT, Plan, Route


def _loader(function: Callable[..., int], name: str | None = None) -> Kernel:
    return Kernel(function, lambda pointer: (pointer, *[types.int64] * 7), name)


@inlined
def _part(route: int, number: int) -> Scalars:
    return advance(as_words(route), ROUTE_WORDS + PART_WORDS * number)


def _transposing(stored: Inline, gather: Inline, side: int) -> Inline:
    @inlined
    def load_full_tile(route: int, outer: int, inner: int, ahead: int, target: LanesPointer, worst: Lanes) -> Lanes:
        """`side` values of every sample at a time. One flat loop: nested ones cost as much again to set up."""
        lanes, parts, size = width_of(target), read_record(Route, route).parts, read_record(Route, route).size
        number, k = 0, 0
        while number < parts:
            part, first = _part(route, number), k if k + side <= size else size - side
            step = part[1]
            source = advance(stored(part[0], target), outer * part[2] + inner * step)
            worst = gather(advance(source, first), step, advance(target, number * size + first), worst)
            for line in range(side):
                prefetch(advance(source, lanes * step + ahead + (first + line) * lanes))
            k += side
            if k >= size:
                number, k = number + 1, 0
        return worst

    return load_full_tile


def _interleaved(stored: Inline) -> Callable[..., int]:
    by_fours, by_twos = _transposing(stored, gather_4, 4), _transposing(stored, gather_2, 2)

    def interleaved(
        block: LanesPointer, address: int, route: int, outer: int, inner: int, count: int, _: int, __: int
    ) -> int:
        """A sample's values lie together, so they are transposed into lanes."""
        plan, size, lanes = read_record(Plan, address), read_record(Route, route).size, width_of(block)
        target, worst = advance(block, plan.at_supports), zeros_at(block)
        while count > 0:
            if count >= lanes and size >= 4:
                worst = by_fours(route, outer, inner, plan.ahead, target, worst)
            elif count >= lanes and size >= 2:
                worst = by_twos(route, outer, inner, plan.ahead, target, worst)
            else:  # a value at a time; lanes past `count` repeat the first sample, so that they hold nothing bad
                for number in range(read_record(Route, route).parts):
                    part, row = _part(route, number), advance(target, number * size)
                    step = part[1]
                    source = advance(stored(part[0], block), outer * part[2] + inner * step)
                    for k in range(size):
                        row[k] = load_one(advance(source, k))
                    for lane in range(1, count if count < lanes else lanes):
                        for k in range(size):
                            as_scalars(advance(row, k), block)[lane] = load_one(advance(source, lane * step + k))
                    for k in range(size):
                        worst = worse(worst, row[k])
            target, inner, count = advance(target, plan.pitch), inner + lanes, count - lanes
        return SUSPECT if any_suspect(worst) else CLEAN

    return interleaved


def _planar(stored: Inline) -> Callable[..., int]:
    def planar(
        block: LanesPointer, address: int, route: int, outer: int, inner: int, count: int, _: int, __: int
    ) -> int:
        """Neighbouring samples are neighbours in memory. Each plane is read for the whole block, in one stretch."""
        plan, lanes, worst = read_record(Plan, address), width_of(block), zeros_at(block)
        for number in range(read_record(Route, route).parts):
            part, target, left = _part(route, number), advance(block, plan.at_supports + number), count
            source = advance(stored(part[0], block), outer * part[2] + inner)
            while left >= lanes:
                value = load(source, block)
                prefetch(advance(source, plan.ahead))
                target[0], worst = value, worse(worst, value)
                source, target, left = advance(source, lanes), advance(target, plan.pitch), left - lanes
            if left:
                value = load_some(source, left, block)
                target[0], worst = value, worse(worst, value)
        return SUSPECT if any_suspect(worst) else CLEAN

    return planar


def _along_rows(stored: Inline) -> Callable[..., int]:
    def along_rows(
        block: LanesPointer, address: int, route: int, outer: int, inner: int, _: int, first: int, columns: int
    ) -> int:
        """One sample, with lanes across classes. The lanes past the last class get zeros."""
        plan, parts, lanes = read_record(Plan, address), read_record(Route, route).parts, width_of(block)
        whole, worst, burst = plan.classes // lanes, zeros_at(block), (1 << plan.ahead) - 1
        full = columns if first + columns <= whole else columns - 1
        for i in range(plan.members):
            part, target = _part(route, 0 if parts == 1 else i), advance(block, plan.at_supports + i * plan.stride)
            offset = first * lanes + (i * plan.classes if parts == 1 else 0)
            source = advance(stored(part[0], block), outer * part[2] + inner * part[1] + offset)
            coming = advance(source, part[1] - first * lanes if first + columns == plan.columns else columns * lanes)
            if parts > 1 and burst:
                # Memory serves long runs best, so the members' next few rows are fetched member by member.
                turn = (inner & burst) * parts + i
                part, later = _part(route, turn >> plan.ahead), (inner | burst) + 1 + (turn & burst)
                coming = advance(stored(part[0], block), outer * part[2] + later * part[1] + first * lanes)
            for j in range(full):
                value = load(advance(source, j * lanes), block)
                prefetch(advance(coming, j * lanes))
                target[j], worst = value, worse(worst, value)
            if full < columns:
                value = load_some(advance(source, full * lanes), plan.classes - whole * lanes, block)
                prefetch(advance(coming, full * lanes))
                target[full], worst = value, worse(worst, value)
        return SUSPECT if any_suspect(worst) else CLEAN

    return along_rows


@_loader
def in_place(block: LanesPointer, address: int, route: int, outer: int, inner: int, _: int, __: int, ___: int) -> int:
    """For a part of a composite rule, which has filled the tile itself."""
    plan, worst = read_record(Plan, address), zeros_at(block)
    step, columns = (plan.stride, plan.columns) if plan.across_classes else (plan.width, plan.width)
    for i in range(plan.members):
        for j in range(columns):
            worst = worse(worst, block[plan.at_supports + i * step + j])
    return SUSPECT if any_suspect(worst) else CLEAN


class Loaders(NamedTuple):
    interleaved: Kernel
    planar: Kernel
    along_rows: Kernel


def _loaders(storage: str, stored: Inline) -> Loaders:
    functions = (make(stored) for make in (_interleaved, _planar, _along_rows))
    return Loaders(*(_loader(function, f"{function.__name__}_{storage}") for function in functions))


# "full" is the working precision itself.
LOADERS = {
    storage: _loaders(storage, stored)
    for storage, stored in {"full": as_scalars, "float16": as_float16, "bfloat16": as_bfloat16}.items()
}
