"""The driver: load a tile, check it while it is in cache, call the rule, finish and store.

`sources` holds an address and a step, in floats from one sample to the next, for each of `parts` arrays:
either one array with whole profiles, or one for each member. Both forms of the driver return 0, or 1 + the
first sample of the tile in which they met a bad value.
"""

from __future__ import annotations

from fastfusion.engine.runtime.compiler import inlined
from fastfusion.engine.runtime.tasks import task
from fastfusion.engine.simd.lanes import Inline, Lanes, any_suspect, worse
from fastfusion.engine.simd.memory import (
    LanesPointer,
    Scalars,
    advance,
    as_doubles,
    as_scalars,
    as_wide,
    as_words,
    call_at,
    load,
    load_some,
    prefetch,
    read_record,
    store,
    width_of,
    zeros_at,
)
from fastfusion.engine.simd.transpose import gather_2, gather_4, scatter_2, scatter_4
from fastfusion.engine.stages.plan import BAD_VALUE, CLEAN, LABELS, Plan
from fastfusion.engine.stages.tile import Tile

_AHEAD = 1024  # floats between what is loaded and what is prefetched, at least
_AHEAD_IN_EACH = 128  # for separate members, which share the first-level cache


def scratch_vectors(members: int, columns: int, stride: int, spare: int) -> int:
    """How many vectors `_lay_out` uses."""
    return members + 2 + 3 * columns + members * stride + spare


@inlined
def _lay_out(plan: Plan, scratch: LanesPointer, columns: int, stride: int, across_classes: int) -> Tile:
    members, given, total = plan.members, as_scalars(plan.weights, scratch), zeros_at(scratch)
    for i in range(members):
        scratch[i] = given[i]
        total += scratch[i]
    scratch[members] = total
    scratch[members + 1] = members
    fused = advance(scratch, members + 2)
    supports = advance(fused, 3 * columns)
    return Tile(
        supports,
        stride,
        members,
        columns,
        plan.classes,
        across_classes,
        scratch,
        fused,
        advance(fused, columns),
        advance(fused, 2 * columns),
        advance(supports, members * stride),
        as_scalars(plan.numbers, scratch),
        as_doubles(plan.doubles),
        as_words(plan.indices),
        as_wide(plan.by_class, scratch),
    )


@inlined
def _piece(plan: Plan, tile: Tile, supports: LanesPointer, first: int) -> Tile:
    """The columns from `first` on that one call of the rule takes."""
    left = tile.columns - first
    return Tile(
        supports,
        tile.stride,
        tile.members,
        plan.piece if plan.piece < left else left,
        tile.classes,
        tile.across_classes,
        tile.weights,
        advance(tile.fused, first),
        advance(tile.exponents, first),
        advance(tile.vetoes, first),
        tile.spare,
        tile.numbers,
        tile.doubles,
        tile.indices,
        advance(tile.by_class, first * plan.by_class_rows),
    )


@inlined
def _apply_rule(plan: Plan, piece: Tile) -> None:
    if plan.sort:
        call_at(plan.sort, (piece,))
    call_at(plan.rule, (piece,))


def _loader(gather: Inline, side: int) -> Inline:
    @inlined
    def load_full_tile(table: Scalars, parts: int, size: int, sample: int, target: LanesPointer) -> Lanes:
        """`side` floats of every sample at a time. One flat loop: nested ones cost as much again to set up."""
        lanes, worst, part, k = width_of(target), zeros_at(target), 0, 0
        ahead = _AHEAD if parts == 1 else _AHEAD_IN_EACH
        while part < parts:
            step, first = table[2 * part + 1], k if k + side <= size else size - side
            source = advance(as_scalars(table[2 * part], target), sample * step)
            worst = gather(advance(source, first), step, advance(target, part * size + first), worst)
            for line in range(side):
                prefetch(advance(source, lanes * step + ahead + (first + line) * lanes))
            k += side
            if k >= size:
                part, k = part + 1, 0
        return worst

    return load_full_tile


_load_by_fours, _load_by_twos = _loader(gather_4, 4), _loader(gather_2, 2)


@inlined
def _load_some(table: Scalars, parts: int, size: int, sample: int, count: int, target: LanesPointer) -> Lanes:
    """A float at a time. Lanes past `count` repeat the first sample, so that they hold nothing bad."""
    worst = zeros_at(target)
    for part in range(parts):
        step = table[2 * part + 1]
        source, row = advance(as_scalars(table[2 * part], target), sample * step), advance(target, part * size)
        for k in range(size):
            row[k] = source[k]
        for lane in range(1, count):
            for k in range(size):
                as_scalars(advance(row, k), target)[lane] = source[lane * step + k]
        for k in range(size):
            worst = worse(worst, row[k])
    return worst


@task
def across_samples(
    scratch: LanesPointer, start: int, stop: int, address: int, sources: int, parts: int, out: int
) -> int:
    plan, table, lanes = read_record(Plan, address), as_words(sources), width_of(scratch)
    classes = plan.classes
    tile = _lay_out(plan, scratch, classes, classes, 0)
    size = plan.members * classes if parts == 1 else classes
    fused, state = as_scalars(tile.fused, scratch), CLEAN
    for sample in range(start, stop, lanes):
        count = lanes if sample + lanes <= stop else stop - sample
        if count < lanes or size == 1:
            worst = _load_some(table, parts, size, sample, count, tile.supports)
        elif size >= 4:
            worst = _load_by_fours(table, parts, size, sample, tile.supports)
        else:
            worst = _load_by_twos(table, parts, size, sample, tile.supports)

        # After a tile with absent members, the repair also restores the weights.
        if any_suspect(worst) or state != CLEAN:
            state = call_at(plan.repair, (tile, address))
            if state == BAD_VALUE:
                return sample + 1
        first = 0
        while first < classes:
            _apply_rule(plan, _piece(plan, tile, advance(tile.supports, first), first))
            first += plan.piece
        if plan.finish:
            call_at(plan.finish, (tile, address))

        results = advance(as_scalars(out, scratch), sample * classes)
        if plan.output == LABELS:
            for lane in range(count):
                as_words(out)[sample + lane] = fused[lane]
        elif count < lanes or classes == 1:
            for lane in range(count):
                for j in range(classes):
                    results[lane * classes + j] = fused[j * lanes + lane]
        else:
            j = 0
            while j + 4 <= classes:
                scatter_4(advance(tile.fused, j), advance(results, j), classes)
                j += 4
            while j < classes:
                j = j if j + 2 <= classes else classes - 2
                scatter_2(advance(tile.fused, j), advance(results, j), classes)
                j += 2
    return 0


@task
def across_classes(
    scratch: LanesPointer, start: int, stop: int, address: int, sources: int, parts: int, out: int
) -> int:
    plan, table, lanes = read_record(Plan, address), as_words(sources), width_of(scratch)
    classes, whole = plan.classes, plan.classes // lanes
    tile = _lay_out(plan, scratch, (classes + lanes - 1) // lanes, plan.piece | 1, 1)
    fused, state = as_scalars(tile.fused, scratch), CLEAN
    burst_mask = (1 << plan.burst_bits) - 1
    for sample in range(start, stop):
        first = 0
        while first < tile.columns:
            piece, worst = _piece(plan, tile, tile.supports, first), zeros_at(scratch)
            full = piece.columns if first + piece.columns <= whole else piece.columns - 1
            for i in range(tile.members):
                part, offset = (0, i * classes) if parts == 1 else (i, 0)
                step, target = table[2 * part + 1], advance(tile.supports, i * tile.stride)
                source = advance(as_scalars(table[2 * part], scratch), sample * step + offset + first * lanes)
                is_last = first + piece.columns == tile.columns
                coming = advance(source, step - first * lanes if is_last else plan.piece * lanes)
                if parts > 1 and plan.burst_bits:
                    # Memory serves long runs best, so the members' next few rows are fetched member by member.
                    turn = (sample & burst_mask) * parts + i
                    part, later = turn >> plan.burst_bits, (sample | burst_mask) + 1 + (turn & burst_mask)
                    coming = advance(as_scalars(table[2 * part], scratch), later * table[2 * part + 1] + first * lanes)
                for j in range(full):
                    value = load(advance(source, j * lanes), scratch)
                    prefetch(advance(coming, j * lanes))
                    target[j], worst = value, worse(worst, value)
                if full < piece.columns:
                    value = load_some(advance(source, full * lanes), classes - whole * lanes, scratch)
                    prefetch(advance(coming, full * lanes))
                    target[full], worst = value, worse(worst, value)
            if any_suspect(worst) or state != CLEAN:
                state = call_at(plan.repair, (piece, address))
                if state == BAD_VALUE:
                    return sample + 1
            _apply_rule(plan, piece)
            first += plan.piece
        if plan.finish:
            call_at(plan.finish, (tile, address))

        if plan.output == LABELS:
            as_words(out)[sample] = fused[0]
            continue
        results = advance(as_scalars(out, scratch), sample * classes)
        for j in range(whole):
            store(advance(results, j * lanes), tile.fused[j])
        for j in range(whole * lanes, classes):
            results[j] = fused[j]
    return 0
