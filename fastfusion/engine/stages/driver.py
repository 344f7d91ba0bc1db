"""The driver: it takes a block of tiles at a time from load to sink, calling each stage through a pointer."""

from __future__ import annotations

from fastfusion.engine.runtime.compiler import pasted
from fastfusion.engine.runtime.tasks import task
from fastfusion.engine.simd.memory import (
    LanesPointer,
    advance,
    as_scalars,
    as_words,
    call_at,
    keep_loops_rolled,
    read_record,
    width_of,
    zeros_at,
)
from fastfusion.engine.stages.plan import BAD_VALUE, CLEAN, Plan, Route


@pasted
def _clear(plan: Plan, block: LanesPointer, tiles: int) -> None:
    """Everyone is present, nothing is coming, and nothing is masked."""
    given = as_scalars(plan.weights, block)
    for t in range(tiles):
        weights, total = advance(block, t * plan.pitch), zeros_at(block)
        for i in range(plan.members):
            weights[i] = given[i]
            total += weights[i]
        weights[plan.members] = total
        weights[plan.members + 1] = plan.members
        for k in range(plan.at_coming, plan.at_partial_sums):
            weights[k] = 0


@task
def drive(block: LanesPointer, start: int, stop: int, address: int, route: int, _: int, __: int) -> int:
    """Returns 0, or 1 + the first sample of the block in which it met a bad value."""
    keep_loops_rolled()
    plan, run, lanes = read_record(Plan, address), read_record(Route, route).run, width_of(block)
    outer = start // run
    sample, inner, weighted = start, start - outer * run, 0
    is_ordinary = plan.direct != 0  # Where one block has odd values more will, so the rest of its run is staged too.
    while sample < stop:
        most = (plan.direct_depth if is_ordinary else plan.depth) * (1 if plan.across_classes else lanes)
        count = most if sample + most <= stop else stop - sample
        count = count if inner + count <= run else run - inner
        tiles = count if plan.across_classes else (count + lanes - 1) // lanes
        if weighted < tiles:
            _clear(plan, block, tiles)
            weighted = tiles
        if is_ordinary:
            is_ordinary = call_at(plan.direct, (block, address, route, outer, inner, count)) == CLEAN
            if is_ordinary and plan.after_direct:
                is_ordinary = call_at(plan.after_direct, (block, address, tiles, 0, plan.columns)) == CLEAN
            if not is_ordinary:
                continue
        first = plan.columns if is_ordinary else 0
        while first < plan.columns:
            last = first + plan.loaded if first + plan.loaded < plan.columns else plan.columns
            state = call_at(plan.load, (block, address, route, outer, inner, count, first, last - first))
            stages = as_words(plan.decode)
            while stages[0] and state < BAD_VALUE:
                state, stages = call_at(stages[0], (block, address, tiles, first, last - first)), advance(stages, 1)
            if state != CLEAN and state < BAD_VALUE and plan.repair:
                state = call_at(plan.repair, (block, address, tiles, first, last - first))
                weighted = weighted if state == CLEAN else 0
            while first < last and state < BAD_VALUE:
                columns = plan.piece if first + plan.piece < last else last - first
                if plan.sort:
                    call_at(plan.sort, (block, address, tiles, first, columns))
                state = call_at(plan.rule, (block, address, tiles, first, columns))
                first += columns
            if state >= BAD_VALUE:
                return sample + 1
        stages = as_words(plan.finish)
        while stages[0]:
            call_at(stages[0], (block, address, tiles, 0, plan.columns))
            stages = advance(stages, 1)
        if plan.store:
            call_at(plan.store, (block, address, route, outer, inner, count))
        sample, inner = sample + count, inner + count
        if inner == run:
            outer, inner, is_ordinary = outer + 1, 0, plan.direct != 0
    return 0
