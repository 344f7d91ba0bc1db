"""Moving floats between one sample per row, as arrays hold them, and one sample per lane."""

from __future__ import annotations

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastfusion.engine.numba_internals import Lowering, Signature, Target, Typing, Values
from fastfusion.engine.simd.lanes import Inline, returning, worse
from fastfusion.engine.simd.memory import BYTES, WORD, as_loaded
from fastfusion.engine.simd.vector import Vector


def _transpose_squares(rows: list[Vector]) -> list[Vector]:
    """Transpose the squares that lie side by side in these vectors."""
    side, width = len(rows), rows[0].width
    halves = [
        [lane - lane % side + first + lane % side // 2 + lane % 2 * width for lane in range(width)]
        for first in (0, side // 2)
    ]
    for _ in range(side.bit_length() - 1):
        rows = [rows[r].shuffle(half, rows[r + side // 2]) for r in range(side // 2) for half in halves]
    return rows


def _join(pieces: list[Vector]) -> Vector:
    while len(pieces) > 1:
        pieces = [a.shuffle(range(2 * a.width), b) for a, b in zip(pieces[::2], pieces[1::2], strict=True)]
    return pieces[0]


def _samples(builder: ir.IRBuilder, first: ir.Value, step: ir.Value, count: int) -> list[ir.Value]:
    """Each sample's address, from a base for every four and three offsets, which all fit in registers."""
    step_bytes = builder.ptrtoint(builder.gep(ir.Constant(first.type, None), [step]), WORD)
    offsets, bases = [builder.mul(step_bytes, WORD(k)) for k in range(5)], [builder.bitcast(first, BYTES)]
    while 4 * len(bases) < count:
        bases.append(builder.gep(bases[-1], [offsets[4]]))
    return [builder.gep(bases[lane // 4], [offsets[lane % 4]]) for lane in range(count)]


def _square_side(side: int, width: int) -> int:
    """Four float64 lanes go as two squares of two, since shuffles between the halves of a register are slow."""
    return 2 if width == 4 else side


def load_squares(
    context: Target, builder: ir.IRBuilder, source: types.Type, first: ir.Value, step: ir.Value, side: int, width: int
) -> list[Vector]:
    """`side` floats of each of `width` samples, still in the order that `in_lanes` takes."""
    element, square = context.get_value_type(source.dtype), _square_side(side, width)
    rows = []
    for start in range(0, side, square):
        samples = _samples(builder, builder.gep(first, [WORD(start)]), step, width)
        pieces = [Vector.load(builder, sample, element, square) for sample in samples]
        rows += [as_loaded(_join(pieces[r::square]), source) for r in range(square)]
    return rows


def in_lanes(rows: list[Vector]) -> list[Vector]:
    """From what `load_squares` gives to a vector for each of the floats, or back."""
    square = _square_side(len(rows), rows[0].width)
    return [row for start in range(0, len(rows), square) for row in _transpose_squares(rows[start : start + square])]


def _gatherer(side: int) -> Inline:
    @intrinsic
    def gather(_: Typing, source: types.Type, step: types.Type, target: types.Type, worst: types.Type) -> Lowering:
        """`side` floats of each sample become as many vectors. Returns `worst`, updated by them."""

        def emit(context: Target, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
            seen = Vector(builder, values[3])
            rows = load_squares(context, builder, source, values[0], values[1], side, worst.width)
            for k, column in enumerate(in_lanes(rows)):
                column.store(builder.gep(values[2], [WORD(k)]))
                seen = worse(seen, column)
            return seen.value

        return worst(source, types.int64, target, worst), emit

    return gather


def _scatterer(side: int) -> Inline:
    @intrinsic
    def scatter(_: Typing, source: types.Type, target: types.Type, step: types.Type) -> Lowering:
        """`side` vectors become as many floats of each sample."""

        def emit(context: Target, builder: ir.IRBuilder, signature: Signature, values: Values) -> None:
            vectors = [builder.load(builder.gep(values[0], [WORD(k)]), align=4) for k in range(side)]
            rows, width = in_lanes([Vector(builder, vector) for vector in vectors]), source.lanes.width
            square = _square_side(side, width)
            for start in range(0, side, square):
                samples = _samples(builder, builder.gep(values[1], [WORD(start)]), values[2], width)
                for lane, sample in enumerate(samples):
                    first = lane - lane % square
                    rows[start + lane % square].shuffle(range(first, first + square)).store(sample)

        return types.none(source, target, types.int64), emit

    return scatter


@returning(lambda lanes: types.UniTuple(lanes, 2))
def interleave(a: Vector, b: Vector) -> tuple[Vector, Vector]:
    """a[0], b[0], a[1], b[1] and so on."""
    order = [lane // 2 + lane % 2 * a.width for lane in range(2 * a.width)]
    return a.shuffle(order[: a.width], b), a.shuffle(order[a.width :], b)


gather_4, gather_2, scatter_4, scatter_2 = _gatherer(4), _gatherer(2), _scatterer(4), _scatterer(2)
