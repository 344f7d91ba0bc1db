"""Checks of the rules' parameters."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from ._batch import Batch
from ._reading import Array, Input, Name, Stack, as_floats, checked

PerMember = ArrayLike | Mapping[Name, ArrayLike]


def in_member_order(values: PerMember, name: str, batch: Batch, axis: int = 0) -> ArrayLike:
    """A parameter given by name, with the members laid along `axis`. Any other is left as it is."""
    if not isinstance(values, Mapping):
        return values
    if batch.names is None or set(values) != set(batch.names):
        raise ValueError(f"{name} names the members {list(values)}, but the profiles name {batch.names}")
    return np.stack([np.asarray(values[member]) for member in batch.names], axis=axis)


def finite(values: ArrayLike, name: str, *shapes: tuple[int, ...]) -> Array:
    """Finite float64 values in one of the shapes."""
    array = as_floats(values, name).astype(np.float64)
    if array.shape not in shapes:
        raise ValueError(f"{name} must have shape {' or '.join(map(str, shapes))}, not {array.shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite")
    return array


def member_weights(weights: PerMember | None, batch: Batch) -> Array:
    """One non-negative weight per member, not all zero. None gives ones."""
    if weights is None:
        return np.ones(batch.n_members)
    w = finite(in_member_order(weights, "weights", batch), "weights", (batch.n_members,))
    if (w < 0).any() or not w.any():
        raise ValueError("weights must be non-negative, and not all zero")
    return w


def shares(weights: Array) -> Array:
    """Non-negative weights rescaled to sum to 1. Members that hold no weight at all count equally."""
    scaled = weights / weights.max() if weights.any() else np.ones(len(weights))
    return scaled / scaled.sum()


def class_priors(priors: ArrayLike, n_classes: int) -> Array:
    """One positive prior per class."""
    values = finite(priors, "priors", (n_classes,))
    if (values <= 0).any():
        raise ValueError("priors must all be positive")
    return values


def batch_of(given: Stack, input: Input, nan_policy: str, temperature: PerMember | None) -> Batch:
    if nan_policy not in ("raise", "omit"):
        raise ValueError(f"nan_policy must be 'raise' or 'omit', not {nan_policy!r}")
    batch = Batch(checked(given, input, nan_policy == "omit"), input, names=given.names)
    if temperature is None:
        return batch
    if not batch.input.endswith("logits"):
        raise ValueError(f"temperature is for logits and margins, but input is {batch.input!r}")
    T = finite(in_member_order(temperature, "temperature", batch), "temperature", (), (batch.n_members,))
    if (T <= 0).any():
        raise ValueError("temperature must be positive")
    return replace(batch, temperatures=np.broadcast_to(T, batch.n_members))
