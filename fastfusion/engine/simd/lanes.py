"""`Lanes`: a value that Numba keeps in a vector register, with its arithmetic.

No instruction here may be reordered or contracted by the compiler, so a lane's result depends on that lane's
inputs alone. That is what gives a sample the same bits in any batch.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.extending import models, register_model

from fastfusion.engine.numba_internals import DataModelManager, Signature, Target, Values, register
from fastfusion.engine.simd.vector import Vector

# A function that only compiled code may call. Numba checks its types, which vary with the precision.
Inline: TypeAlias = Callable[..., Any]


class Lanes(types.Type):
    """`width` floats, or booleans."""

    def __init__(self, dtype: types.Type, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Lanes[{dtype}x{width}]")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, kind: Lanes) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.width))


def _leading(kinds: tuple) -> Lanes | None:
    """The type that an operation works in: that of its float lanes, or else of its masks."""
    lanes = {kind for kind in kinds if isinstance(kind, Lanes)}
    floats = {kind for kind in lanes if kind.dtype != types.boolean} or lanes
    if len(floats) == 1 and all(isinstance(kind, Lanes | types.Number) for kind in kinds):
        return floats.pop()
    return None


def _register_lanewise(function: Callable, formula: Callable, returns: Callable, *patterns: tuple) -> None:
    def typer(*kinds: types.Type) -> types.Type | None:
        leading = _leading(kinds)
        return None if leading is None else returns(leading)

    def emit(context: Target, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        leading = _leading(signature.args)
        assert leading is not None
        vectors = [
            Vector(builder, value)
            if isinstance(kind, Lanes)
            else Vector.splat(builder, context.cast(builder, value, kind, leading.dtype), leading.width)
            for value, kind in zip(values, signature.args, strict=True)
        ]
        result = formula(*vectors)
        if isinstance(result, tuple):
            return context.make_tuple(builder, signature.return_type, [part.value for part in result])
        return result.value if isinstance(result, Vector) else result

    register(function, typer, emit, *patterns)


def lanewise(formula: Callable, returns: Callable[[Lanes], types.Type] = lambda lanes: lanes) -> Inline:
    """Make a formula on `Vector`s callable on lanes in kernels, where scalar arguments fill every lane."""
    _register_lanewise(formula, formula, returns)
    return formula


def returning(returns: Callable[[Lanes], types.Type]) -> Callable[[Callable], Inline]:
    """`lanewise`, for a formula whose result has another type than its arguments."""
    return functools.partial(lanewise, returns=returns)


def mask_of(lanes: Lanes) -> Lanes:
    return Lanes(types.boolean, lanes.width)


def wide_of(lanes: Lanes) -> Lanes:
    return Lanes(types.float64, lanes.width)


def _register_operators() -> None:
    patterns = (Lanes, types.Any), (types.Number, Lanes)
    for name in ("add", "sub", "mul", "truediv", "or", "and"):
        formula = getattr(operator, f"__{name}__")
        for function in (formula, getattr(operator, f"__i{name}__")):
            _register_lanewise(function, formula, lambda lanes: lanes, *patterns)
    for name, sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
        formula = functools.partial(lambda sign, a, b: a.compare(sign, b), sign)
        _register_lanewise(getattr(operator, name), formula, mask_of, *patterns)


_register_operators()

# A compare and select instead would turn the following store into a masked one, 3x slower on AMD Zen 3.
_NEVER_NAN = ("nnan", "nsz")


@lanewise
def vmin(a: Vector, b: Vector) -> Vector:
    """The smaller, of values that are not NaN."""
    return a.call("minnum", b, flags=_NEVER_NAN)


@lanewise
def vmax(a: Vector, b: Vector) -> Vector:
    """The larger, of values that are not NaN."""
    return a.call("maxnum", b, flags=_NEVER_NAN)


@lanewise
def vabs(a: Vector) -> Vector:
    return a.call("fabs")


@lanewise
def fma(a: Vector, b: Vector, c: Vector) -> Vector:
    """a * b + c, in one instruction where the processor has it."""
    return a.call("fmuladd", b, c)


@lanewise
def where(mask: Vector, yes: Vector, no: Vector) -> Vector:
    return yes.wrap(yes.builder.select(mask.value, yes.value, yes.like(no).value))


@lanewise
def full_like(lanes: Vector, value: Vector) -> Vector:
    return value


@lanewise
def lane_numbers(lanes: Vector) -> Vector:
    """0, 1, 2 and so on, in the type of `lanes`."""
    return lanes.wrap(ir.Constant(lanes.value.type, [float(lane) for lane in range(lanes.width)]))


@returning(wide_of)
def widen(a: Vector) -> Vector:
    """The same values in float64."""
    return a if a.bits == 64 else a.convert("fpext", ir.DoubleType())


@lanewise
def single_precision(a: Vector) -> Vector:
    """float64 lanes rounded to float32's digits, so that equal sums of different terms tie."""
    return a.convert("fptrunc", ir.FloatType()).convert("fpext", a.element)


@returning(lambda lanes: types.boolean)
def any_lane(mask: Vector) -> ir.Value:
    packed = mask.builder.bitcast(mask.value, ir.IntType(mask.width))
    return mask.builder.icmp_unsigned("!=", packed, packed.type(0))


def _across(combine: Callable[[Vector, Vector], Vector]) -> Inline:
    def reduce(a: Vector) -> Vector:
        span = a.width // 2
        while span:
            a, span = combine(a, a.shuffle([lane ^ span for lane in range(a.width)])), span // 2
        return a

    return lanewise(reduce)


# Each leaves its result in every lane.
min_across, max_across, sum_across = _across(vmin), _across(vmax), _across(operator.add)


@lanewise
def larger_bits(a: Vector, b: Vector) -> Vector:
    """The larger bit pattern. NaN, negative numbers and numbers over 1 all have larger ones than 1 has."""
    return a.as_integers().call("umax", b.as_integers()).as_floats()


@lanewise
def worse(worst: Vector, value: Vector) -> Vector:
    """Add a value to a record that starts as zeros, and that only `any_suspect` can read."""
    if value.bits == 32:
        return larger_bits(worst, value)
    # Only AVX-512 has a 64-bit maximum. A pattern above that of 1 sets the top bit, of itself or of the difference.
    bits = value.as_integers()
    return (worst.as_integers() | (bits | (value.like(1).as_integers() - bits))).as_floats()


@returning(lambda lanes: types.boolean)
def any_suspect(worst: Vector) -> ir.Value:
    """Whether any value that was gathered by `worse` lay outside [+0, 1]."""
    return any_lane(worst.as_integers() > (worst.like(1).as_integers() if worst.bits == 32 else 2**63 - 1))


def narrow(wide: Lanes, like: Lanes) -> Lanes:
    """Round float64 lanes to the type of `like`."""
    raise NotImplementedError("only compiled code may call this")


def _emit_narrow(context: Target, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
    wide, like = values
    return wide if wide.type == like.type else builder.fptrunc(wide, like.type)


register(narrow, lambda wide, like: like, _emit_narrow)
