"""The vector exponentials and logarithms against NumPy, across their whole range."""

import numpy as np
import pytest

from fastfusion.engine.runtime.tasks import address_of, task
from fastfusion.engine.runtime.threads import run_task
from fastfusion.engine.simd import maths
from fastfusion.engine.simd.memory import advance, as_scalars, load, store, width_of

pytestmark = pytest.mark.parametrize("dtype", [np.dtype("float32"), np.dtype("float64")], ids=str)


def apply(name, values):
    function = getattr(maths, name)

    def each(scratch, start, stop, source, target, _, __):
        for k in range(start, stop, width_of(scratch)):
            value = load(advance(as_scalars(source, scratch), k), scratch)
            store(advance(as_scalars(target, scratch), k), function(value))
        return 0

    padded = np.resize(values, len(values) + -len(values) % 32)
    out, kernel = np.empty_like(padded), task(each, name)
    run_task(kernel.address(values.dtype), (address_of(padded), address_of(out), 0, 0), len(padded), 1, 64, 1)
    return out[: len(values)]


def every_magnitude(dtype, low, high):
    """Evenly spaced bit patterns, and so every exponent, with the ends."""
    ends = np.array([low, high], dtype).view(f"i{dtype.itemsize}")
    return np.append(np.random.default_rng(0).integers(*ends, 200_000, ends.dtype), ends).view(dtype)


def assert_close(got, right, roundings):
    info = np.finfo(got.dtype)
    assert (abs(got - right) <= roundings * info.eps * abs(right) + info.smallest_subnormal).all()


def test_log2_from_the_smallest_denormal_up(dtype):
    near_one = 1 + np.arange(-500, 500, dtype=dtype) * np.finfo(dtype).eps
    values = np.append(every_magnitude(dtype, np.finfo(dtype).smallest_subnormal, 2.0**99), near_one)
    assert_close(apply("log2", values), np.log2(values.astype(np.longdouble)), 3)


def test_log2_of_a_power_of_two_is_exact(dtype):
    exponents = np.arange(np.finfo(dtype).minexp - np.finfo(dtype).nmant, 100)
    assert np.array_equal(apply("log2", np.ldexp(dtype.type(1), exponents)), exponents)


def test_exp2_down_to_zero_and_up_to_overflow(dtype):
    info = np.finfo(dtype)
    values = np.linspace(info.minexp - info.nmant - 5, info.maxexp - 0.01, 400_001).astype(dtype)
    assert_close(apply("exp2", values), np.exp2(values.astype(np.longdouble)), 2)
    ends = np.array([-np.inf, -info.max, -0.0, info.maxexp, info.max, np.inf], dtype)
    assert apply("exp2", ends).tolist() == [0, 0, 1, np.inf, np.inf, np.inf]


def test_the_cheaper_exp2_stops_at_the_smallest_normal(dtype):
    values = np.append(np.linspace(2 * np.finfo(dtype).minexp, 0, 100_001), -np.inf).astype(dtype)
    right = np.maximum(np.exp2(values.astype(np.longdouble)), np.finfo(dtype).tiny)
    assert_close(apply("exp2_at_most_1", values), right, 2)


def test_small_arguments_keep_their_digits(dtype):
    small = every_magnitude(dtype, np.finfo(dtype).tiny * 4, 0.29)
    values = np.concatenate([small, -small])
    wide, ln2 = values.astype(np.longdouble), np.log(np.longdouble(2))
    assert_close(apply("log2_1p", values), np.log1p(wide) / ln2, 3)
    assert_close(apply("exp2_m1", values * 64), np.expm1(wide * 64 * ln2), 8)
