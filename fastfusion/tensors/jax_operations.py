"""JAX's operations. This module is imported only once the caller has passed one of its arrays."""

from __future__ import annotations

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from fastfusion.tensors.by_member import Array, each
from fastfusion.tensors.operations import Operations

_ZERO = np.float32(0)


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
    return operations


class JaxOperations(Operations):
    """Its constants are placed on no device, so JAX moves them to wherever the profiles are."""

    has_gradients = True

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

    def matmul(self, values: Array, matrix: Array) -> Array:
        # By default, accelerators round the factors to ten bits or fewer.
        return each(lambda left, right: jnp.matmul(left, right, precision="highest"), values, matrix)
