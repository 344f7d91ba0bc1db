"""Checks of the rules' parameters."""

from typing import Any

import numpy as np

from ._batch import Array, as_floats


def finite(values: Any, name: str, *shapes: tuple[int, ...]) -> Array:
    """Finite float64 values in one of the shapes."""
    array = as_floats(values, name).astype(np.float64)
    if array.shape not in shapes:
        raise ValueError(f"{name} must have shape {' or '.join(map(str, shapes))}, not {array.shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite")
    return array


def member_weights(weights: Any, n_members: int) -> Array:
    """One non-negative weight per member, not all zero. None gives ones."""
    if weights is None:
        return np.ones(n_members)
    w = finite(weights, "weights", (n_members,))
    if (w < 0).any() or not w.any():
        raise ValueError("weights must be non-negative, and not all zero")
    return w


def shares(weights: Array) -> Array:
    """Non-negative weights rescaled to sum to 1. Members that hold no weight at all count equally."""
    scaled = weights / weights.max() if weights.any() else np.ones(len(weights))
    return scaled / scaled.sum()


def class_priors(priors: Any, n_classes: int) -> Array:
    """One positive prior per class."""
    values = finite(priors, "priors", (n_classes,))
    if (values <= 0).any():
        raise ValueError("priors must all be positive")
    return values


def require_normalize(normalize: bool, rule: str) -> None:
    if not normalize:
        raise ValueError(f"{rule} is always normalised: leave normalize out")
