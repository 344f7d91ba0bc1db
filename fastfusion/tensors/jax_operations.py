"""JAX's operations. This module is imported only once the caller has passed one of its arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from fastfusion.tensors.by_member import Array, each
from fastfusion.tensors.operations import Operations

_ZERO = np.float32(0)
_MOST_UNROLLED = 16


def is_tracer(array: object) -> bool:
    return isinstance(array, jax.core.Tracer)


def needs_formula(array: jax.Array) -> bool:
    if is_tracer(array):
        return True
    devices = array.sharding.device_set
    return len(devices) > 1 or next(iter(devices)).platform != "cpu"


def operations_for(arrays: Sequence[jax.Array], is_single: bool) -> JaxOperations:
    operations = JaxOperations(jnp, is_single or not jax.config.jax_enable_x64)
    # Under `jit`, even a step on arrays that have values gives a tracer.
    operations.is_traced = any(map(is_tracer, arrays)) or is_tracer(jnp.negative(_ZERO))
    operations.is_on_host = not any(map(needs_formula, arrays))
    operations.can_branch = operations.is_traced and jax.default_backend() == "cpu"
    return operations


class JaxOperations(Operations):
    """Its constants are placed on no device, so JAX moves them to wherever the profiles are."""

    has_gradients = True

    def can_hold(self, values: np.ndarray) -> bool:
        """By default JAX narrows 64-bit numbers, without a word."""
        return super().can_hold(values) and np.array_equal(
            values.astype(jax.dtypes.canonicalize_dtype(values.dtype)), values
        )

    def integers(self, values: Array) -> Array:
        return values.astype(int)

    def detached(self, values: Array) -> Array:
        return each(jax.lax.stop_gradient, values)

    def owns(self, value: object) -> bool:
        return isinstance(value, jax.Array)

    def can_read(self, values: Array) -> bool:
        return not is_tracer(values)

    def to_host(self, values: Array) -> np.ndarray:
        return np.asarray(values)

    def branch(self, condition: Array, if_true: Callable[[], Array], if_false: Callable[[], Array]) -> Array:
        # Without a checkpoint, a gradient would store the rare branch's intermediate arrays on every call.
        return jax.lax.cond(condition, if_true, jax.checkpoint(if_false))

    def sum(self, values: Array) -> Array:
        return each(lambda row: self._over_classes(row, jnp.add, jnp.sum), values)

    def max(self, values: Array) -> Array:
        return each(lambda row: self._over_classes(row, jnp.maximum, jnp.max), values)

    def _over_classes(self, row: Array, combine: Callable[..., Array], reduce: Callable[..., Array]) -> Array:
        """On a CPU, XLA takes twice as long to reduce a short axis as to combine its slices."""
        if not (self.can_branch and row.ndim > 1 and row.shape[-1] <= _MOST_UNROLLED):
            return reduce(row, axis=-1, keepdims=True)
        return functools.reduce(combine, jnp.split(row, row.shape[-1], axis=-1))

    def matmul(self, values: Array, matrix: Array) -> Array:
        # By default, accelerators round the factors to ten bits or fewer.
        return each(lambda left, right: jnp.matmul(left, right, precision="highest"), values, matrix)
