"""LLVM vectors with Python operators, so that code generators read as formulas."""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir

from fastfusion.engine.numba_internals import Values, get_or_insert_function

I32 = ir.IntType(32)


class Vector:
    """A vector value of floats, integers or booleans, and the builder that emits what is done with it."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder, self.value = builder, value
        self.width: int = value.type.count
        self.element = value.type.element
        self.is_float = not isinstance(self.element, ir.IntType)
        self.bits: int = (32 if self.element == ir.FloatType() else 64) if self.is_float else self.element.width

    @classmethod
    def splat(cls, builder: ir.IRBuilder, scalar: ir.Value, width: int) -> Vector:
        blank = ir.Constant(ir.VectorType(scalar.type, width), None)
        return cls(builder, builder.insert_element(blank, scalar, I32(0))).shuffle([0] * width)

    @classmethod
    def load(cls, builder: ir.IRBuilder, pointer: ir.Value, element: ir.Type, width: int) -> Vector:
        address = builder.bitcast(pointer, ir.VectorType(element, width).as_pointer())
        return cls(builder, builder.load(address, align=2))

    def store(self, pointer: ir.Value) -> None:
        self.builder.store(self.value, self.builder.bitcast(pointer, self.value.type.as_pointer()), align=4)

    def like(self, other: Vector | float) -> Vector:
        """`other` itself, or a constant of this vector's type."""
        if isinstance(other, Vector):
            return other
        return self.wrap(ir.Constant(self.value.type, [float(other) if self.is_float else other] * self.width))

    def wrap(self, value: ir.Value) -> Vector:
        return Vector(self.builder, value)

    def emit(self, instruction: str, other: Vector | float) -> Vector:
        return self.wrap(getattr(self.builder, instruction)(self.value, self.like(other).value))

    def convert(self, instruction: str, element: ir.Type) -> Vector:
        return self.wrap(getattr(self.builder, instruction)(self.value, ir.VectorType(element, self.width)))

    @property
    def suffix(self) -> str:
        """How LLVM spells this type in the name of an intrinsic."""
        return f"v{self.width}{'f' if self.is_float else 'i'}{self.bits}"

    def call(self, name: str, *others: Vector | float, flags: tuple[str, ...] = ()) -> Vector:
        arguments = [self.value, *(self.like(other).value for other in others)]
        return self.wrap(call(self.builder, f"llvm.{name}.{self.suffix}", self.value.type, arguments, flags))

    def shuffle(self, order: Sequence[int], other: Vector | None = None) -> Vector:
        indices = ir.Constant(ir.VectorType(I32, len(order)), list(order))
        return self.wrap(self.builder.shuffle_vector(self.value, (other or self).value, indices))

    def compare(self, sign: str, other: Vector | float) -> Vector:
        """Comparisons with NaN are false, but for `!=`. Integers compare as unsigned."""
        floats = self.builder.fcmp_unordered if sign == "!=" else self.builder.fcmp_ordered
        comparison = floats if self.is_float else self.builder.icmp_unsigned
        return self.wrap(comparison(sign, self.value, self.like(other).value))

    def as_integers(self) -> Vector:
        return self.convert("bitcast", ir.IntType(self.bits))

    def as_floats(self) -> Vector:
        return self.convert("bitcast", ir.FloatType() if self.bits == 32 else ir.DoubleType())

    def __add__(self, other: Vector | float) -> Vector:
        return self.emit("fadd" if self.is_float else "add", other)

    def __sub__(self, other: Vector | float) -> Vector:
        return self.emit("fsub" if self.is_float else "sub", other)

    def __rsub__(self, other: float) -> Vector:
        return self.like(other) - self

    def __mul__(self, other: Vector | float) -> Vector:
        return self.emit("fmul", other)

    def __truediv__(self, other: Vector | float) -> Vector:
        return self.emit("fdiv", other)

    def __and__(self, other: Vector | int) -> Vector:
        return self.emit("and_", other)

    def __or__(self, other: Vector | int) -> Vector:
        return self.emit("or_", other)

    def __lshift__(self, count: int) -> Vector:
        return self.emit("shl", count)

    def __rshift__(self, count: int) -> Vector:
        return self.emit("lshr", count)

    def __lt__(self, other: Vector | float) -> Vector:
        return self.compare("<", other)

    def __le__(self, other: Vector | float) -> Vector:
        return self.compare("<=", other)

    def __gt__(self, other: Vector | float) -> Vector:
        return self.compare(">", other)

    def __ge__(self, other: Vector | float) -> Vector:
        return self.compare(">=", other)


def call(
    builder: ir.IRBuilder, name: str, returns: ir.Type, arguments: Values, flags: tuple[str, ...] = ()
) -> ir.Value:
    """Call an LLVM intrinsic or a C function by name."""
    kind = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(get_or_insert_function(builder.module, kind, name), arguments, fastmath=flags)
