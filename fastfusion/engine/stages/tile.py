"""What a rule's kernel is handed: a few samples' supports, as vectors.

There are two layouts, and most kernels need not know which they see. With lanes across samples, a column is
one class of as many samples as there are lanes. With lanes across classes, the tile is one sample, a column
is a run of its classes, and the lanes past the last class hold no class.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from math import inf
from typing import NamedTuple

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastfusion.engine.numba_internals import Lowering, Signature, Target, Typing, Values
from fastfusion.engine.runtime.compiler import Kernel, inlined, pasted
from fastfusion.engine.simd.lanes import Lanes, lane_numbers, where, wide_of, widen
from fastfusion.engine.simd.memory import (
    WORD,
    LanesPointer,
    Scalars,
    advance,
    as_doubles,
    as_wide,
    as_words,
    keep_loops_rolled,
    prefetch,
    read_record,
    width_of,
    zeros_at,
)
from fastfusion.engine.stages.plan import LOWEST_LOG, Plan


class Tile(NamedTuple):
    supports: LanesPointer  # supports[i * stride + j] is member i's in column j; a kernel may overwrite them
    stride: int
    members: int
    columns: int
    classes: int
    across_classes: int
    weights: LanesPointer  # each member's, 0 where it is absent; then their sum; then the count of those present
    fused: LanesPointer  # the result, one vector per column
    exponents: LanesPointer  # a scaled rule's result is fused * 2^exponents * 0^vetoes
    vetoes: LanesPointer
    logs: LanesPointer  # float64 lanes; that of a rule that gives logarithms is 2^logs * 0^vetoes
    anchors: LanesPointer  # float64 lanes, for `member_log`
    spare: LanesPointer
    numbers: Scalars  # the rule's parameters, in the precision of the supports
    doubles: Scalars  # those in float64
    indices: Scalars  # those that are integers
    by_class: LanesPointer  # those with one value per class, as float64 lanes: all of column 0's, then column 1's
    coming: Scalars  # for `fetch_coming`
    plan: int  # its address


_IN_THE_BLOCK = ("supports", "weights", "fused", "exponents", "vetoes", "logs", "anchors", "spare", "coming")


def _tile_type(pointer: LanesPointer) -> types.Type:
    kinds: dict[str, types.Type] = dict.fromkeys(Tile._fields, types.int64)
    kinds.update(dict.fromkeys(_IN_THE_BLOCK, pointer))
    kinds.update(dict.fromkeys(("logs", "anchors", "by_class"), LanesPointer(wide_of(pointer.lanes))))
    kinds["numbers"] = types.CPointer(pointer.lanes.dtype)
    kinds["doubles"] = types.CPointer(types.float64)
    kinds["indices"] = kinds["coming"] = types.CPointer(types.int64)
    return types.NamedTuple(list(kinds.values()), Tile)


@intrinsic
def tile_in(_: Typing, block: types.Type, plan: types.Type, first: types.Type, columns: types.Type) -> Lowering:
    """A block's first tile, cut down to so many columns from `first` on. Written in Python, it is slow to compile."""
    kind = _tile_type(block)

    def emit(context: Target, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        start, address, first, columns = values
        words, kinds = builder.inttoptr(address, WORD.as_pointer()), dict(zip(Tile._fields, kind, strict=True))

        def read(name: str) -> ir.Value:
            return builder.load(builder.gep(words, [WORD(Plan._fields.index(name))]))

        def area(name: str, as_kind: str) -> ir.Value:
            return builder.bitcast(builder.gep(start, [read(f"at_{name}")]), context.get_value_type(kinds[as_kind]))

        fields = {name: read(name) for name in ("stride", "members", "classes", "across_classes")}
        for name in ("numbers", "doubles", "indices", "by_class"):
            fields[name] = builder.inttoptr(read(name), context.get_value_type(kinds[name]))
        fields |= {name: area(name, name) for name in _IN_THE_BLOCK if name not in ("weights", "vetoes")}
        fields["vetoes"] = builder.gep(fields["exponents"], [read("columns")])
        shifts = dict.fromkeys(("fused", "exponents", "vetoes", "logs"), first)
        shifts["by_class"] = builder.mul(first, read("by_class_rows"))
        shifts["supports"] = builder.select(builder.icmp_signed("<", read("loaded"), read("columns")), WORD(0), first)
        fields |= {name: builder.gep(fields[name], [shift]) for name, shift in shifts.items()}
        fields |= {"weights": start, "columns": columns, "plan": address}
        return context.make_tuple(builder, kind, [fields[name] for name in Tile._fields])

    return kind(block, types.int64, types.int64, types.int64), emit


@intrinsic
def shifted(_: Typing, tile: types.Type, vectors: types.Type) -> Lowering:
    """The tile that lies so many vectors further on."""

    def emit(context: Target, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        moved, plain = values[0], context.get_value_type(tile[0])
        for place in map(Tile._fields.index, _IN_THE_BLOCK):
            pointer = builder.extract_value(moved, place)
            further = builder.gep(builder.bitcast(pointer, plain), [values[1]])
            moved = builder.insert_value(moved, builder.bitcast(further, pointer.type), place)
        return moved

    return tile(tile, types.int64), emit


def block_kernel(function: Callable[..., int], name: str | None = None) -> Kernel:
    """Declare `function(block, plan, tiles, first, columns)`, which takes several tiles at once."""
    return Kernel(function, lambda pointer: (pointer, *[types.int64] * 4), name)


def kernel(function: Callable[[Tile], int], name: str | None = None) -> Kernel:
    """Declare a rule's kernel, or another stage. One that is made in a factory needs its own `name`.

    It is run on each tile of a block, and returns CLEAN, which is 0, unless it has something to report.
    """
    body = pasted(function)

    @functools.wraps(function)
    def on_each_tile(block: LanesPointer, plan: int, tiles: int, first: int, columns: int) -> int:
        keep_loops_rolled()
        tile, pitch, status = tile_in(block, plan, first, columns), read_record(Plan, plan).pitch, 0
        for t in range(tiles):
            status |= body(shifted(tile, t * pitch))
        return status

    return block_kernel(on_each_tile, name)


@inlined
def total_weight(tile: Tile) -> Lanes:
    return tile.weights[tile.members]


@inlined
def count_present(tile: Tile) -> Lanes:
    return tile.weights[tile.members + 1]


@inlined
def is_answered(tile: Tile) -> Lanes:
    """Whether enough members are present for the sample to have a result."""
    return count_present(tile) >= read_record(Plan, tile.plan).min_members


@inlined
def holds_a_class(tile: Tile, column: int) -> Lanes:
    """False in the lanes past the last class."""
    width = width_of(tile.supports)
    limit = tile.classes - column * width if tile.across_classes else width
    return lane_numbers(zeros_at(tile.supports)) < limit


@inlined
def log_scale(tile: Tile, member: int) -> float:
    return as_doubles(read_record(Plan, tile.plan).scales)[member]


@inlined
def log_of_logit(tile: Tile, member: int, logit: Lanes) -> Lanes:
    """Each member's anchors are its largest logit, and the log2 of the sum of its powers."""
    log = (widen(logit) - tile.anchors[2 * member]) * log_scale(tile, member) - tile.anchors[2 * member + 1]
    return where((log < LOWEST_LOG) & (logit > -inf), LOWEST_LOG, log)


@inlined
def member_log(tile: Tile, member: int, column: int) -> Lanes:
    """log2 of a member's support, in float64 and perhaps -inf, for a rule that takes logarithms.

    Its `supports` are then still logits.
    """
    return log_of_logit(tile, member, tile.supports[member * tile.stride + column])


@inlined
def kept_logits(tile: Tile) -> LanesPointer:
    """The copy that `Plan.keeps_logits` asks for, laid out as the supports are."""
    return advance(tile.weights, read_record(Plan, tile.plan).at_kept_logits)


@inlined
def fetch_coming(tile: Tile, member: int, column: int) -> None:
    """Ask for a cache line of a later tile.

    A loader that asks for all at once waits for memory, and then memory waits for the arithmetic. So where one
    stage does much of that, the loader only notes an address for each member, and a step, and the stage asks.
    """
    if tile.coming[0]:
        prefetch(as_words(tile.coming[member + 1] + column * tile.coming[0]))


@inlined
def partial_sums(tile: Tile) -> LanesPointer:
    """With lanes across samples and many classes: room for the sum that each lane across classes would hold."""
    return as_wide(advance(tile.weights, read_record(Plan, tile.plan).at_partial_sums), tile.weights)


@inlined
def fold_partial_sums(tile: Tile) -> Lanes:
    """In the order of `sum_across`."""
    sums, half = partial_sums(tile), width_of(tile.weights) >> 1
    while half:
        for lane in range(half):
            sums[lane] += sums[lane + half]
        half >>= 1
    return sums[0]
