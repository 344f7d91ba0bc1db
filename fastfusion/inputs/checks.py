"""Checks on plain arguments."""

from __future__ import annotations

import math
import numbers
from collections.abc import Collection

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.errors import BadParameter
from fastfusion.inputs.arrays import real_array


def finite_array(value: ArrayLike, name: str) -> np.ndarray:
    """A float64 copy."""
    array = np.asarray(np.ma.filled(real_array(value, name).astype(np.float64), np.nan))
    if not np.isfinite(array).all():
        raise BadParameter(f"{name} must be finite, but one is {array[~np.isfinite(array)].flat[0]}")
    return array


def one_each(value: ArrayLike, name: str, count: int, each: str) -> np.ndarray:
    array = finite_array(value, name)
    if array.shape != (count,):
        raise ValueError(f"{name} must have one value per {each}, the shape ({count},); got {array.shape}")
    return array


def number(value: float, name: str, low: float = -math.inf, high: float = math.inf) -> float:
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number; got {value!r}")
    if not low <= float(value) <= high:
        raise BadParameter(f"{name} must lie in [{low:g}, {high:g}]; got {value}")
    return float(value)


def positive_number(value: float, name: str) -> float:
    if not 0 < number(value, name) < math.inf:
        raise BadParameter(f"{name} must be positive and finite; got {value}")
    return float(value)


def choice(value: str, name: str, allowed: Collection[str]) -> str:
    if not isinstance(value, str) or value not in allowed:
        raise BadParameter(f"{name} must be one of {', '.join(map(repr, allowed))}; got {value!r}")
    return value


def check_limit(what: str, size: int, most: int, mend: str) -> None:
    if size > most:
        raise ValueError(f"{what} may be at most {most:,}, but is {size:,}; {mend}")
