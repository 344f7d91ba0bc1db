"""Raw pointers for kernels. Unlike arrays they carry no reference count and no negative-index check."""

from __future__ import annotations

import operator
from typing import TypeAlias

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from fastfusion.engine.numba_internals import (
    DataModelManager,
    Lowering,
    Signature,
    Target,
    Typing,
    Values,
    call_compiled,
    register,
)
from fastfusion.engine.simd.lanes import Lanes, wide_of
from fastfusion.engine.simd.vector import I32, Vector, call

WORD = ir.IntType(64)
BYTES = ir.IntType(8).as_pointer()
CACHE_LINE = 64

Scalars: TypeAlias = types.CPointer  # points at single numbers


class LanesPointer(types.Type):
    """Points at a run of lanes: `pointer[k]` is the k-th whole vector."""

    def __init__(self, lanes: Lanes) -> None:
        self.lanes = lanes
        super().__init__(f"Pointer[{lanes}]")


@register_model(LanesPointer)
class _PointerModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, kind: LanesPointer) -> None:
        super().__init__(manager, kind, manager.lookup(kind.lanes).get_value_type().as_pointer())


def _emit_get(context: Target, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
    return builder.load(builder.gep(values[0], [values[1]]), align=4)


def _emit_set(context: Target, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
    lanes, kind, value = signature.args[0].lanes, signature.args[2], values[2]
    if not isinstance(kind, Lanes):
        value = Vector.splat(builder, context.cast(builder, value, kind, lanes.dtype), lanes.width).value
    builder.store(value, builder.gep(values[0], [values[1]]), align=4)
    return context.get_dummy_value()


def _type_set(pointer: types.Type, index: types.Type, value: types.Type) -> types.Type | None:
    fits = isinstance(pointer, LanesPointer) and (value == pointer.lanes or isinstance(value, types.Number))
    return types.none if fits else None


register(
    operator.getitem,
    lambda pointer, index: pointer.lanes if isinstance(pointer, LanesPointer) else None,
    _emit_get,
    (LanesPointer, types.Integer),
)
register(operator.setitem, _type_set, _emit_set, (LanesPointer, types.Integer, types.Any))


def _reinterpret(context: Target, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
    convert = builder.inttoptr if isinstance(signature.args[0], types.Integer) else builder.bitcast
    return convert(values[0], context.get_value_type(signature.return_type))


@intrinsic
def as_words(_: Typing, address: types.Type) -> Lowering:
    return types.CPointer(types.int64)(address), _reinterpret


@intrinsic
def as_doubles(_: Typing, address: types.Type) -> Lowering:
    return types.CPointer(types.float64)(address), _reinterpret


@intrinsic
def as_scalars(_: Typing, address: types.Type, like: types.Type) -> Lowering:
    """A pointer to single floats of the type that the lanes at `like` hold."""
    return types.CPointer(like.lanes.dtype)(address, like), _reinterpret


@intrinsic
def as_wide(_: Typing, address: types.Type, like: types.Type) -> Lowering:
    """A pointer to float64 lanes, as many to a vector as at `like`."""
    return LanesPointer(wide_of(like.lanes))(address, like), _reinterpret


@intrinsic
def advance(_: Typing, pointer: types.Type, count: types.Type) -> Lowering:
    return pointer(pointer, types.int64), lambda context, builder, _, values: builder.gep(values[0], values[1:])


@intrinsic
def width_of(_: Typing, pointer: types.Type) -> Lowering:
    return types.int64(pointer), lambda *_: WORD(pointer.lanes.width)


@intrinsic
def zeros_at(_: Typing, pointer: types.Type) -> Lowering:
    """Zero lanes of the type that `pointer` points at."""
    return pointer.lanes(pointer), lambda context, *_: context.get_constant_null(pointer.lanes)


def _first_lanes(builder: ir.IRBuilder, count: ir.Value, width: int) -> Vector:
    numbers = Vector(builder, ir.Constant(ir.VectorType(I32, width), list(range(width))))
    return numbers < Vector.splat(builder, builder.trunc(count, I32), width)


@intrinsic
def load(_: Typing, source: types.Type, like: types.Type) -> Lowering:
    """One vector from consecutive floats."""

    def emit(context: Target, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        return Vector.load(builder, values[0], context.get_value_type(source.dtype), like.lanes.width).value

    return Lanes(source.dtype, like.lanes.width)(source, like), emit


@intrinsic
def load_some(_: Typing, source: types.Type, count: types.Type, like: types.Type) -> Lowering:
    """Up to one vector of floats, then zeros. Nothing past the first `count` is touched."""
    lanes = Lanes(source.dtype, like.lanes.width)

    def emit(context: Target, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        zeros = Vector(builder, context.get_constant_null(lanes))
        address = builder.bitcast(values[0], zeros.value.type.as_pointer())
        arguments = [address, I32(4), _first_lanes(builder, values[1], lanes.width).value, zeros.value]
        return call(builder, f"llvm.masked.load.{zeros.suffix}.p0", zeros.value.type, arguments)

    return lanes(source, types.int64, like), emit


@intrinsic
def store(_: Typing, target: types.Type, lanes: types.Type) -> Lowering:
    """One vector to consecutive floats."""
    return types.none(target, lanes), lambda _, builder, __, values: Vector(builder, values[1]).store(values[0])


@intrinsic
def look_up(_: Typing, table: types.Type, positions: types.Type) -> Lowering:
    """table[position] in each lane, the positions being whole numbers held as floats."""

    def emit(context: Target, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        indices = Vector(builder, values[1]).convert("fptosi", I32).value
        found = values[1]
        for lane in map(I32, range(positions.width)):
            entry = builder.load(builder.gep(values[0], [builder.extract_element(indices, lane)]))
            found = builder.insert_element(found, entry, lane)
        return found

    return positions(table, positions), emit


@intrinsic
def prefetch(_: Typing, pointer: types.Type) -> Lowering:
    """Ask for a cache line. The address need not be valid."""

    def emit(context: Target, builder: ir.IRBuilder, signature: Signature, values: Values) -> None:
        arguments = [builder.bitcast(values[0], BYTES), I32(0), I32(3), I32(1)]
        call(builder, "llvm.prefetch.p0", ir.VoidType(), arguments)

    return types.none(pointer), emit


@intrinsic
def allocate(_: Typing, size: types.Type) -> Lowering:
    """The address of `size` fresh bytes, or 0."""

    def emit(context: Target, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        return builder.ptrtoint(call(builder, "malloc", BYTES, values), WORD)

    return types.int64(types.int64), emit


@intrinsic
def release(_: Typing, address: types.Type) -> Lowering:
    def emit(context: Target, builder: ir.IRBuilder, signature: Signature, values: Values) -> None:
        call(builder, "free", ir.VoidType(), [builder.inttoptr(values[0], BYTES)])

    return types.none(types.int64), emit


@intrinsic
def read_record(_: Typing, record: types.Type, address: types.Type) -> Lowering:
    """The named tuple `record` of integers, from an int64 array that holds its fields in order."""
    kind = types.NamedUniTuple(types.int64, len(record.instance_class._fields), record.instance_class)

    def emit(context: Target, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        words = builder.inttoptr(values[1], WORD.as_pointer())
        fields = [builder.load(builder.gep(words, [WORD(k)])) for k in range(kind.count)]
        return context.make_tuple(builder, kind, fields)

    return kind(record, types.int64), emit


@intrinsic
def call_at(_: Typing, address: types.Type, arguments: types.Type) -> Lowering:
    """Call the compiled function at `address` with a tuple. It must return an integer, not raise."""
    arguments = types.Tuple([types.unliteral(kind) for kind in arguments])

    def emit(context: Target, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        return call_compiled(context, builder, values[0], tuple(arguments), values[1])

    return types.int64(types.int64, arguments), emit
