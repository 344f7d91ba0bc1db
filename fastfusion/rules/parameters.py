"""Checks on the parameters that rules take."""

from __future__ import annotations

import math
import numbers
from collections.abc import Collection
from typing import Any

import numpy as np

from fastfusion.execution.program import Setting
from fastfusion.inputs.arrays import real_array

_MOST_TEMPLATE_VALUES = 2**26


def finite_array(value: Any, name: str) -> np.ndarray:
    """A float64 copy."""
    array = np.array(np.ma.filled(real_array(value, name).astype(np.float64), np.nan))
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, but one is {array[~np.isfinite(array)].flat[0]}")
    return array


def one_each(value: Any, name: str, count: int, each: str) -> np.ndarray:
    array = finite_array(value, name)
    if array.shape != (count,):
        raise ValueError(f"{name} must have one value per {each}, the shape ({count},); got {array.shape}")
    return array


def non_negative_weights(value: Any, count: int, each: str = "member") -> np.ndarray:
    weights = one_each(value, "weights", count, each)
    if weights.min() < 0:
        raise ValueError(f"weights must not be negative, but weight {weights.argmin()} is {weights.min()}")
    return weights


def number(value: Any, name: str, low: float = -math.inf, high: float = math.inf) -> float:
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number; got {value!r}")
    if not low <= float(value) <= high:
        raise ValueError(f"{name} must lie in [{low:g}, {high:g}]; got {value}")
    return float(value)


def positive_number(value: Any, name: str) -> float:
    if not 0 < number(value, name) < math.inf:
        raise ValueError(f"{name} must be positive and finite; got {value}")
    return float(value)


def choice(value: Any, name: str, allowed: Collection[str]) -> str:
    if not isinstance(value, str) or value not in allowed:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}; got {value!r}")
    return value


def check_limit(what: str, size: int, most: int, mend: str) -> None:
    if size > most:
        raise ValueError(f"{what} may be at most {most:,}, but is {size:,}; {mend}")


def check_members(setting: Setting, most: int) -> None:
    mend = "check that the members are on the right axis, or use a rule without this limit, such as the mean"
    check_limit("the number of members under this rule", setting.members, most, mend)


def check_template_size(members: int, classes: int) -> None:
    mend = "use a rule that treats the classes one by one, such as the mean"
    check_limit("members × classes²", members * classes**2, _MOST_TEMPLATE_VALUES, mend)


def check_fits(values: np.ndarray | float, setting: Setting, what: str) -> None:
    """Refuse parameters so large that the kernel's sums could overflow."""
    if np.abs(values).sum() > np.finfo(setting.dtype).max / 2:
        raise ValueError(f"{what} would overflow {setting.dtype}; scale them down, or pass float64 profiles")


def relative_weights(value: Any, setting: Setting, each: str = "member", magnified: bool = False) -> np.ndarray:
    """Non-negative weights, scaled so that the largest is 1. None means equal ones.

    One that would round to 0 is refused where it could still decide a result: when others may be absent, and
    when the rule has it `magnified` by a root.
    """
    if value is None:
        return np.ones(setting.members)
    weights = non_negative_weights(value, setting.members, each)
    if not weights.any():
        raise ValueError("the weights are all 0; at least one must be positive")
    smallest, largest = weights[weights > 0].min(), weights.max()
    if (setting.omit or magnified) and smallest / largest < float(np.finfo(setting.dtype).tiny):
        raise ValueError(
            f"the weights {smallest:g} and {largest:g} are too far apart for {setting.dtype}; set the negligible "
            "ones to 0" + (", or pass float64 profiles" if setting.dtype.itemsize == 4 else "")
        )
    return weights / largest
