"""Loaders fill a block from memory, widening half precision on the way, and report whether all lay in [+0, 1].

Each takes `count` samples from `inner` on in the run `outer`, and so many columns from `first` on.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from numba import types

from fastfusion.engine.runtime.compiler import Kernel, inlined, pasted
from fastfusion.engine.simd.lanes import Inline, Lanes, any_suspect, worse
from fastfusion.engine.simd.memory import (
    LanesPointer,
    Scalars,
    advance,
    as_bfloat16,
    as_float16,
    as_scalars,
    as_words,
    keep_loops_rolled,
    load,
    load_one,
    load_some,
    prefetch,
    prefetch_lines,
    read_record,
    size_of,
    stack_words,
    width_of,
    zeros_at,
)
from fastfusion.engine.simd.transpose import gather_2, gather_4
from fastfusion.engine.stages.plan import CLEAN, PART_WORDS, ROUTE_WORDS, SUSPECT, Plan, Route

_PLANES_AT_ONCE = 8


def _loader(function: Callable[..., int], name: str | None = None) -> Kernel:
    return Kernel(function, lambda pointer: (pointer, *[types.int64] * 7), name)


def direct_kernel(function: Callable[..., int], name: str | None = None) -> Kernel:
    """Declare `function(block, plan, route, outer, inner, count)`, for `Recipe.from_planes` and its like."""
    return Kernel(function, lambda pointer: (pointer, *[types.int64] * 5), name)


@inlined
def _part(route: int, number: int) -> Scalars:
    return advance(as_words(route), ROUTE_WORDS + PART_WORDS * number)


@inlined
def find_members(address: int, route: int, outer: int, inner: int, column: int, starts: Scalars) -> int:
    """Leave in `starts` the address of each member's row, or of its plane for one column.

    Returns how many values further on the first member's next sample lies.
    """
    plan, is_one_array = read_record(Plan, address), read_record(Route, route).parts == 1
    for i in range(plan.members):
        if read_record(Route, route).size > 1:
            part, offset = (_part(route, 0), i * plan.classes) if is_one_array else (_part(route, i), 0)
        else:
            part, offset = _part(route, i * plan.width + column), 0
        starts[i] = part[0] + (outer * part[2] + inner * part[1] + offset) * plan.itemsize
    return _part(route, 0)[1]


def _transposing(stored: Inline, gather: Inline, side: int) -> Inline:
    @pasted
    def load_full_tile(route: int, outer: int, inner: int, ahead: int, target: LanesPointer, worst: Lanes) -> Lanes:
        """`side` values of every sample at a time. The last of them overlap those before."""
        lanes, size = width_of(target), read_record(Route, route).size
        for number in range(read_record(Route, route).parts):
            part, k = _part(route, number), 0
            step = part[1]
            source = advance(stored(part[0], target), outer * part[2] + inner * step)
            while k < size:
                k = k if k + side <= size else size - side
                worst = gather(advance(source, k), step, advance(target, k), worst)
                if ahead:
                    prefetch_lines(advance(source, lanes * step + ahead + k * lanes), lanes, side)
                k += side
            target = advance(target, size)
        return worst

    return load_full_tile


def _interleaved(stored: Inline) -> Callable[..., int]:
    by_fours, by_twos = _transposing(stored, gather_4, 4), _transposing(stored, gather_2, 2)

    def interleaved(
        block: LanesPointer, address: int, route: int, outer: int, inner: int, count: int, _: int, __: int
    ) -> int:
        """A sample's values lie together, so they are transposed into lanes."""
        keep_loops_rolled()
        plan, size, lanes = read_record(Plan, address), read_record(Route, route).size, width_of(block)
        target, worst = advance(block, plan.at_supports), zeros_at(block)
        ahead, itemsize = 0 if plan.fetches_later else plan.ahead, size_of(stored(0, block))
        while count > 0:
            if plan.fetches_later:
                coming = as_words(advance(target, plan.at_coming - plan.at_supports))
                coming[0] = lanes * itemsize
                for i in range(plan.members):
                    part, offset = (
                        (_part(route, i), 0) if size == plan.width else (_part(route, 0), i * plan.width * lanes)
                    )
                    later = outer * part[2] + (inner + (plan.depth + 1) * lanes) * part[1] + offset
                    coming[i + 1] = part[0] + later * itemsize
            if count >= lanes and size >= 4:
                worst = by_fours(route, outer, inner, ahead, target, worst)
            elif count >= lanes and size >= 2:
                worst = by_twos(route, outer, inner, ahead, target, worst)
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
        """Neighbouring samples are neighbours in memory, which serves a few planes at a time best."""
        keep_loops_rolled()
        plan, parts, lanes = read_record(Plan, address), read_record(Route, route).parts, width_of(block)
        worst, planes, itemsize = zeros_at(block), stack_words(_PLANES_AT_ONCE), size_of(stored(0, block))
        for group in range(0, parts, _PLANES_AT_ONCE):
            size = _PLANES_AT_ONCE if group + _PLANES_AT_ONCE < parts else parts - group
            for k in range(size):
                part = _part(route, group + k)
                planes[k] = part[0] + (outer * part[2] + inner) * itemsize
            target, start = advance(block, plan.at_supports + group), 0
            while start + lanes <= count:
                for k in range(size):
                    source = advance(stored(planes[k], block), start)
                    value = load(source, block)
                    prefetch(advance(source, plan.ahead))
                    target[k], worst = value, worse(worst, value)
                target, start = advance(target, plan.pitch), start + lanes
            if start < count:
                for k in range(size):
                    value = load_some(advance(stored(planes[k], block), start), count - start, block)
                    target[k], worst = value, worse(worst, value)
        return SUSPECT if any_suspect(worst) else CLEAN

    return planar


def _along_rows(stored: Inline) -> Callable[..., int]:
    def along_rows(
        block: LanesPointer, address: int, route: int, outer: int, inner: int, _: int, first: int, columns: int
    ) -> int:
        """One sample, with lanes across classes. The lanes past the last class get zeros."""
        keep_loops_rolled()
        plan, parts, lanes = read_record(Plan, address), read_record(Route, route).parts, width_of(block)
        whole, worst, burst = plan.classes // lanes, zeros_at(block), (1 << plan.ahead) - 1
        full = columns if first + columns <= whole else columns - 1
        for i in range(plan.members):
            part, target = _part(route, 0 if parts == 1 else i), advance(block, plan.at_supports + i * plan.stride)
            offset = first * lanes + (i * plan.classes if parts == 1 else 0)
            source = advance(stored(part[0], block), outer * part[2] + inner * part[1] + offset)
            coming = advance(source, part[1] - first * lanes if first + columns == plan.columns else columns * lanes)
            if plan.fetches_later:
                later, itemsize = as_words(advance(block, plan.at_coming)), size_of(source)
                later[0], later[i + 1] = (
                    lanes * itemsize,
                    part[0] + (outer * part[2] + (inner + 1) * part[1] + offset) * itemsize,
                )
                coming = source
            elif parts > 1 and burst:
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


def _untransposed(stored: Inline) -> Callable[..., int]:
    def untransposed(
        block: LanesPointer, address: int, route: int, outer: int, inner: int, count: int, _: int, __: int
    ) -> int:
        """Each member's contiguous rows, as they lie. A rule that treats all values alike does not mind, and then
        only its result needs `finish.transpose`.
        """
        keep_loops_rolled()
        plan, lanes, worst = read_record(Plan, address), width_of(block), zeros_at(block)
        target = advance(block, plan.at_supports)
        for start in range(inner, inner + count, lanes):
            left = (inner + count - start) * plan.classes
            for i in range(plan.members):
                part = _part(route, i)
                source = advance(stored(part[0], block), outer * part[2] + start * plan.classes)
                row, full = (
                    advance(target, i * plan.stride),
                    plan.classes if left >= plan.classes * lanes else left // lanes,
                )
                for j in range(full):
                    value = load(advance(source, j * lanes), block)
                    prefetch(advance(source, j * lanes + plan.ahead))
                    row[j], worst = value, worse(worst, value)
                for j in range(full, plan.classes):
                    value = load_some(advance(source, j * lanes), left - j * lanes if j == full else 0, block)
                    row[j], worst = value, worse(worst, value)
            target = advance(target, plan.pitch)
        return SUSPECT if any_suspect(worst) else CLEAN

    return untransposed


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
    untransposed: Kernel


def _loaders(storage: str, stored: Inline) -> Loaders:
    functions = (make(stored) for make in (_interleaved, _planar, _along_rows, _untransposed))
    return Loaders(*(_loader(function, f"{function.__name__}_{storage}") for function in functions))


# "full" is the working precision itself.
LOADERS = {
    storage: _loaders(storage, stored)
    for storage, stored in {"full": as_scalars, "float16": as_float16, "bfloat16": as_bfloat16}.items()
}
