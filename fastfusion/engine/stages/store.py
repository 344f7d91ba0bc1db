"""Sinks write a block's results to memory: `count` samples, from `inner` on in the run `outer`."""

from __future__ import annotations

from collections.abc import Callable

from numba import types

from fastfusion.engine.runtime.compiler import Kernel, pasted
from fastfusion.engine.simd.lanes import Lanes
from fastfusion.engine.simd.memory import (
    LanesPointer,
    Scalars,
    advance,
    as_scalars,
    as_words,
    keep_loops_rolled,
    read_record,
    store,
    stream,
    width_of,
)
from fastfusion.engine.simd.transpose import interleave, scatter_2, scatter_4
from fastfusion.engine.stages.plan import Plan, Route


def _sink(function: Callable[..., int]) -> Kernel:
    return Kernel(function, lambda pointer: (pointer, *[types.int64] * 5))


@pasted
def _put(out: Scalars, values: Lanes, streams: int) -> None:
    if streams:
        stream(out, values)
    else:
        store(out, values)


@_sink
def interleaved(block: LanesPointer, address: int, where: int, outer: int, inner: int, count: int) -> int:
    keep_loops_rolled()
    plan, route, lanes = read_record(Plan, address), read_record(Route, where), width_of(block)
    results, step, size = advance(block, plan.at_results), route.out_step, plan.results
    out = advance(as_scalars(route.out, block), outer * route.out_run_step + inner * step)
    while count > 0:
        if count < lanes or size == 1 or route.out_class_step != 1:
            for lane in range(count if count < lanes else lanes):
                for j in range(size):
                    out[lane * step + j * route.out_class_step] = as_scalars(results, block)[j * lanes + lane]
        elif size == step == 2:
            low, high = interleave(results[0], results[1])
            _put(out, low, route.streams)
            _put(advance(out, lanes), high, route.streams)
        else:
            rows = advance(results, plan.at_exponents - plan.at_results)  # free by now
            target, j = as_scalars(rows, block) if route.streams else out, 0
            while j + 4 <= size:
                scatter_4(advance(results, j), advance(target, j), step)
                j += 4
            while j < size:
                j = j if j + 2 <= size else size - 2
                scatter_2(advance(results, j), advance(target, j), step)
                j += 2
            if route.streams:
                for j in range(size):
                    stream(advance(out, j * lanes), rows[j])
        results, out, count = advance(results, plan.pitch), advance(out, lanes * step), count - lanes
    return 0


@_sink
def planar(block: LanesPointer, address: int, where: int, outer: int, inner: int, count: int) -> int:
    keep_loops_rolled()
    plan, route, lanes = read_record(Plan, address), read_record(Route, where), width_of(block)
    for j in range(plan.results):
        results, left = advance(block, plan.at_results + j), count
        out = advance(as_scalars(route.out, block), outer * route.out_run_step + inner + j * route.out_class_step)
        while left >= lanes:
            _put(out, results[0], route.streams)
            results, out, left = advance(results, plan.pitch), advance(out, lanes), left - lanes
        for lane in range(left):
            out[lane] = as_scalars(results, block)[lane]
    return 0


@_sink
def along_a_row(block: LanesPointer, address: int, where: int, outer: int, inner: int, count: int) -> int:
    keep_loops_rolled()
    plan, route, lanes = read_record(Plan, address), read_record(Route, where), width_of(block)
    results, whole = advance(block, plan.at_results), plan.results // lanes if route.out_class_step == 1 else 0
    out = advance(as_scalars(route.out, block), outer * route.out_run_step + inner * route.out_step)
    for j in range(whole):
        store(advance(out, j * lanes), results[j])
    for j in range(whole * lanes, plan.results):
        out[j * route.out_class_step] = as_scalars(results, block)[j]
    return 0


@_sink
def labels(block: LanesPointer, address: int, where: int, outer: int, inner: int, count: int) -> int:
    """As int64, in either layout."""
    keep_loops_rolled()
    plan, route, lanes = read_record(Plan, address), read_record(Route, where), width_of(block)
    results, apart = advance(block, plan.at_results), 1 if plan.across_classes else lanes
    out = advance(as_words(route.out), outer * route.out_run_step + inner * route.out_step)
    while count > 0:
        for j in range(plan.results):
            for lane in range(count if count < lanes else lanes):
                out[lane * route.out_step + j * route.out_class_step] = as_scalars(results, block)[j * apart + lane]
        results, out, count = advance(results, plan.pitch), advance(out, lanes * route.out_step), count - lanes
    return 0
