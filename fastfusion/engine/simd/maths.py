"""Exponentials and logarithms on lanes, to base 2. Numba's own are scalar calls.

The polynomials are plain Taylor series, cut where the next term falls below the type's precision.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numba import types

from fastfusion.engine.simd.lanes import fma, lanewise, returning, vabs, vmax, vmin, where, wide_of, widen
from fastfusion.engine.simd.vector import Vector

LN2 = math.log(2)
_FRACTION_BITS = {32: 23, 64: 52}
_BIAS = {32: 127, 64: 1023}
_EXP_TERMS = {32: 7, 64: 13}
_LOG_TERMS = {32: 5, 64: 11}
_LONGEST_CHAIN = 7

_pair = returning(lambda lanes: types.UniTuple(lanes, 2))


def polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    if len(coefficients) > _LONGEST_CHAIN:
        # Each step waits for the one before, so the even and the odd powers go side by side. The first term is added
        # last, which keeps the rounding as small.
        even, odd = (polynomial(x * x, coefficients[first::2]) for first in (1, 2))
        return fma(fma(odd, x, even), x, coefficients[0])
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def _shifter(x: Vector) -> float:
    """Adding this rounds to a whole number, and leaves that number in the low bits."""
    return 1.5 * 2.0 ** _FRACTION_BITS[x.bits]


@lanewise
def nearest(x: Vector) -> Vector:
    """The nearest whole number, for |x| below 2^22 in float32 and 2^51 in float64."""
    return (x + _shifter(x)) - _shifter(x)


def power_of_two(whole: Vector) -> Vector:
    biased = (whole + (_shifter(whole) + _BIAS[whole.bits])).as_integers()
    return (biased << _FRACTION_BITS[whole.bits]).as_floats()


def _clamp_exponent(x: Vector) -> Vector:
    limit = 2 * (_BIAS[x.bits] - 2)
    return vmax(vmin(x, limit), -limit)


def _scale(x: Vector, whole: Vector) -> Vector:
    # Two steps reach the denormal numbers, zero and infinity.
    half = nearest(whole * 0.5)
    return x * power_of_two(half) * power_of_two(whole - half)


@lanewise
def ldexp(x: Vector, whole: Vector) -> Vector:
    """x * 2^whole, for x near 1."""
    return _scale(x, _clamp_exponent(whole))


def _split(x: Vector, lowest: float) -> tuple[Vector, Vector]:
    """x as a mantissa in [lowest, 2 * lowest) and an exponent."""
    fraction_bits, bias = _FRACTION_BITS[x.bits], _BIAS[x.bits]
    lift = fraction_bits + 1  # makes denormal numbers normal
    floor = x.like(lowest).as_integers()
    bits = (x * 2.0**lift).as_integers() + (x.like(1).as_integers() - floor)
    mantissa = (bits & (2**fraction_bits - 1)) + floor
    exponent = ((bits >> fraction_bits) | x.like(2.0**fraction_bits).as_integers()).as_floats()
    return mantissa.as_floats(), exponent - (2.0**fraction_bits + bias + lift)


@_pair
def frexp(x: Vector) -> tuple[Vector, Vector]:
    """A mantissa in [1, 2) and an exponent, for positive x below 2^100."""
    return _split(x, 1.0)


def _log2_of_ratio(s: Vector) -> Vector:
    """log2((1 + s) / (1 - s)), for |s| up to 0.172."""
    return s * polynomial(s * s, [2 / LN2 / (2 * k + 1) for k in range(_LOG_TERMS[s.bits])])


@_pair
def log2_parts(x: Vector) -> tuple[Vector, Vector]:
    """log2 x as a whole number and a rest within 1/2 of 0, for positive x below 2^100. Finite at x = 0."""
    mantissa, exponent = _split(x, math.sqrt(0.5))
    return exponent, _log2_of_ratio((mantissa - 1) / (mantissa + 1))


@lanewise
def log2(x: Vector) -> Vector:
    whole, rest = log2_parts(x)
    return whole + rest


@returning(wide_of)
def wide_log2(x: Vector) -> Vector:
    """log2 x in float64. In float32 the logarithm of a tiny number keeps too few digits after the point."""
    whole, rest = log2_parts(x)
    return widen(whole) + widen(rest)


@lanewise
def log2_1p(x: Vector) -> Vector:
    """log2(1 + x) without cancellation, for x from -0.29 to 0.41."""
    return _log2_of_ratio(x / (x + 2))


def exp2_minus_1(rest: Vector) -> Vector:
    terms = range(1, _EXP_TERMS[rest.bits] + 1)
    return rest * polynomial(rest, [LN2**k / math.factorial(k) for k in terms])


@_pair
def exp2_parts(x: Vector) -> tuple[Vector, Vector]:
    """2^x as a mantissa near 1 and an exponent, which cannot underflow."""
    limit = 2.0 ** (_FRACTION_BITS[x.bits] - 2)
    x = vmax(vmin(x, limit), -limit)
    whole = nearest(x)
    return exp2_minus_1(x - whole) + 1, whole


@lanewise
def exp2(x: Vector) -> Vector:
    x = _clamp_exponent(x)
    whole = nearest(x)
    return _scale(exp2_minus_1(x - whole) + 1, whole)


@lanewise
def exp2_at_most_1(x: Vector) -> Vector:
    """A cheaper 2^x for x up to 0, which stops falling at the smallest normal number."""
    x = vmax(x, 1 - _BIAS[x.bits])
    whole = nearest(x)
    power = power_of_two(whole)
    return fma(exp2_minus_1(x - whole), power, power)


def _short_exp2() -> list[float]:
    """(2^x - 1) / x on [-1/2, 1/2]. Chebyshev's five terms are within 3e-7, which Taylor's needs seven for."""
    series = np.polynomial.Chebyshev.interpolate(
        np.polynomial.Polynomial([LN2**k / math.factorial(k) for k in range(1, 14)]), 4, domain=[-0.5, 0.5]
    )
    return [float(term) for term in series.convert(kind=np.polynomial.Polynomial).coef]


@lanewise
def exp2_or_0(x: Vector) -> Vector:
    """A cheaper 2^x for x up to 0, which is 0 below the smallest normal number, and for NaN."""
    lowest, shifter = -_BIAS[x.bits], _shifter(x) + _BIAS[x.bits]
    x = where(x > lowest, x, lowest)
    biased = x + shifter
    power = (biased.as_integers() << _FRACTION_BITS[x.bits]).as_floats()
    rest = x - (biased - shifter)
    return fma(exp2_minus_1(rest) if x.bits == 64 else rest * polynomial(rest, _short_exp2()), power, power)


@lanewise
def exp2_m1(x: Vector) -> Vector:
    """2^x - 1 without cancellation."""
    return where(vabs(x) <= 0.5, exp2_minus_1(x), exp2(x) - 1)


@_pair
def exp2_of_both(one: Vector, other: Vector) -> tuple[Vector, Vector]:
    """`exp2_or_0` of each. As one long vector their steps alternate, and neither waits so long for its last result."""
    width = one.width
    both = exp2_or_0(one.shuffle(range(2 * width), other))
    return both.shuffle(range(width)), both.shuffle(range(width, 2 * width))
