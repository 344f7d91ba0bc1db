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
    alloca_once,
    call_compiled,
    processor,
    register,
)
from fastfusion.engine.simd.lanes import Inline, Lanes, where, wide_of
from fastfusion.engine.simd.vector import I32, Vector, call

WORD = ir.IntType(64)
BYTES = ir.IntType(8).as_pointer()
CACHE_LINE = 64
STREAM_BYTES = 16  # NumPy aligns its arrays to no more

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


# Numba has no half precision, so two kinds of 16-bit words stand for it until they are loaded.
_FLOAT16, _BFLOAT16 = types.uint16, types.int16


@intrinsic
def as_float16(_: Typing, address: types.Type, like: types.Type) -> Lowering:
    return types.CPointer(_FLOAT16)(address, like), _reinterpret


@intrinsic
def as_bfloat16(_: Typing, address: types.Type, like: types.Type) -> Lowering:
    return types.CPointer(_BFLOAT16)(address, like), _reinterpret


def _loaded_type(source: types.Type) -> types.Type:
    return types.float32 if source.dtype in (_FLOAT16, _BFLOAT16) else source.dtype


def as_loaded(stored: Vector, source: types.Type) -> Vector:
    """Values as they lie at a pointer of the type `source`, with half precision widened to float32."""
    if source.dtype not in (_FLOAT16, _BFLOAT16):
        return stored
    if source.dtype == _BFLOAT16:
        return (stored.convert("zext", I32) << 16).as_floats()
    triple, _, features = processor()
    if "+f16c" in features or triple.startswith(("aarch64", "arm64")):
        halves = stored.builder.bitcast(stored.value, ir.VectorType(ir.HalfType(), stored.width))
        return stored.wrap(stored.builder.fpext(halves, ir.VectorType(ir.FloatType(), stored.width)))
    # Elsewhere LLVM would call a library function that may not be there.
    words = stored.convert("zext", I32)
    size = (words & 0x7FFF) << 13
    finite = (size.as_floats() * 2.0**112).as_integers()
    return (where(size < 0x7C00 << 13, finite, size | 0x7F800000) | (words >> 15) << 31).as_floats()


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
def size_of(_: Typing, pointer: types.Type) -> Lowering:
    """The bytes in one of the numbers that `pointer` points at."""
    return types.int64(pointer), lambda *_: WORD(pointer.dtype.bitwidth // 8)


@intrinsic
def is_single(_: Typing, pointer: types.Type) -> Lowering:
    """Whether it points at float32 lanes. A constant, so the other branch leaves no code."""
    return types.boolean(pointer), lambda *_: ir.IntType(1)(int(pointer.lanes.dtype == types.float32))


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
        stored = Vector.load(builder, values[0], context.get_value_type(source.dtype), like.lanes.width)
        return as_loaded(stored, source).value

    return Lanes(_loaded_type(source), like.lanes.width)(source, like), emit


@intrinsic
def load_one(_: Typing, source: types.Type) -> Lowering:
    def emit(context: Target, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        return builder.extract_element(
            as_loaded(Vector.splat(builder, builder.load(values[0]), 1), source).value, I32(0)
        )

    return _loaded_type(source)(source), emit


@intrinsic
def load_some(_: Typing, source: types.Type, count: types.Type, like: types.Type) -> Lowering:
    """Up to one vector of floats, then zeros. Nothing past the first `count` is touched."""
    lanes = Lanes(_loaded_type(source), like.lanes.width)

    def emit(context: Target, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        zeros = Vector(builder, context.get_constant_null(Lanes(source.dtype, lanes.width)))
        address = builder.bitcast(values[0], zeros.value.type.as_pointer())
        arguments = [address, I32(2), _first_lanes(builder, values[1], lanes.width).value, zeros.value]
        stored = call(builder, f"llvm.masked.load.{zeros.suffix}.p0", zeros.value.type, arguments)
        return as_loaded(Vector(builder, stored), source).value

    return lanes(source, types.int64, like), emit


@intrinsic
def store(_: Typing, target: types.Type, lanes: types.Type) -> Lowering:
    """One vector to consecutive floats."""
    return types.none(target, lanes), lambda _, builder, __, values: Vector(builder, values[1]).store(values[0])


@intrinsic
def stream(_: Typing, target: types.Type, lanes: types.Type) -> Lowering:
    """`store`, past the cache, which spares reading the line first. `target` must be a multiple of STREAM_BYTES.

    Other threads see it after the next atomic operation, with which every chunk of a task ends.
    """

    def emit(context: Target, builder: ir.IRBuilder, signature: Signature, values: Values) -> None:
        whole, size = Vector(builder, values[1]), 8 * STREAM_BYTES // lanes.dtype.bitwidth
        for first in range(0, lanes.width, size):
            piece = whole.shuffle(range(first, first + size)).value
            address = builder.bitcast(builder.gep(values[0], [WORD(first)]), piece.type.as_pointer())
            builder.store(piece, address, STREAM_BYTES).set_metadata(
                "nontemporal", builder.module.add_metadata([I32(1)])
            )

    return types.none(target, lanes), emit


@intrinsic
def keep_loops_rolled(_: Typing) -> Lowering:
    """For the calling function. Most of our loops run a few times, so unrolled they are slower, and slow to compile."""
    return types.none(), lambda context, builder, *_: builder.function.attributes.add("optsize")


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


def emit_prefetch(builder: ir.IRBuilder, address: ir.Value) -> None:
    call(builder, "llvm.prefetch.p0", ir.VoidType(), [builder.bitcast(address, BYTES), I32(0), I32(3), I32(1)])


@intrinsic
def prefetch(_: Typing, pointer: types.Type) -> Lowering:
    """Ask for a cache line. The address need not be valid."""
    return types.none(pointer), lambda context, builder, _, values: emit_prefetch(builder, values[0])


@intrinsic(prefer_literal=True)
def prefetch_lines(_: Typing, pointer: types.Type, step: types.Type, count: types.IntegerLiteral) -> Lowering:
    def emit(context: Target, builder: ir.IRBuilder, signature: Signature, values: Values) -> None:
        for line in range(count.literal_value):
            emit_prefetch(builder, builder.gep(values[0], [builder.mul(values[1], WORD(line))]))

    return types.none(pointer, types.int64, count), emit


@intrinsic(prefer_literal=True)
def stack_words(_: Typing, count: types.IntegerLiteral) -> Lowering:
    """Room for so many integers, which lasts as long as the calling function."""
    return types.CPointer(types.int64)(count), lambda context, builder, *_: alloca_once(
        builder, WORD, count.literal_value
    )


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


def c_function(name: str, count: int, returns: bool = True) -> Inline:
    """A C function whose `count` arguments, and whose result if it has one, are addresses or sizes."""

    def stub(*words: int) -> int:
        raise NotImplementedError("only compiled code may call this")

    def emit(context: Target, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        # By its address, since Numba may have declared it with other types.
        known = builder.module.globals.get(name) or ir.Function(builder.module, ir.FunctionType(BYTES, []), name)
        kind = ir.FunctionType(WORD if returns else ir.VoidType(), [WORD] * count)
        result = builder.call(builder.bitcast(known, kind.as_pointer()), values)
        return result if returns else WORD(0)

    register(stub, lambda *kinds: types.int64, emit)
    return stub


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
