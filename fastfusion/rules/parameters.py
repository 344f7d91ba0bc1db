"""Checks on the parameters that rules take."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.engine.recipe import Setting
from fastfusion.inputs.checks import check_limit, one_each

_MOST_TEMPLATE_VALUES = 2**26


def check_members(setting: Setting, most: int) -> None:
    mend = "check that the members are on the right axis, or use a rule without this limit, such as the mean"
    check_limit("the number of members under this rule", setting.members, most, mend)


def require_one_class(setting: Setting, rule: str) -> None:
    """For a rule that sets the classes against one another."""
    if setting.multi_label:
        raise ValueError(
            f"{rule} makes the classes compete, so it has no meaning for multi-label input; use a rule that takes "
            "each label alone, such as mean or majority_vote, or fit ff.MultiLabel around this one. If each sample "
            "has exactly one class, pass normalize=True"
        )


def check_template_size(members: int, classes: int) -> None:
    mend = "use a rule that treats the classes one by one, such as the mean"
    check_limit("members × classes²", members * classes**2, _MOST_TEMPLATE_VALUES, mend)


def check_fits(values: np.ndarray | float, setting: Setting, what: str) -> None:
    """Refuse parameters so large that the kernel's sums could overflow."""
    if np.abs(values).sum() > np.finfo(setting.dtype).max / 2:
        raise ValueError(f"{what} would overflow {setting.dtype}; scale them down, or pass float64 profiles")


def relative_weights(
    value: ArrayLike | None, setting: Setting, each: str = "member", magnified: bool = False
) -> np.ndarray:
    """Non-negative weights, scaled so that the largest is 1. None means equal ones.

    One that would round to 0 is refused where it could still decide a result: when others may be absent, and
    when the rule has it `magnified` by a root.
    """
    if value is None:
        return np.ones(setting.members)
    weights = one_each(value, "weights", setting.members, each)
    if weights.min() < 0:
        raise ValueError(f"weights must not be negative, but weight {weights.argmin()} is {weights.min()}")
    if not weights.any():
        raise ValueError("the weights are all 0; at least one must be positive")
    smallest, largest = weights[weights > 0].min(), weights.max()
    if (setting.omit or magnified) and smallest / largest < float(np.finfo(setting.dtype).tiny):
        raise ValueError(
            f"the weights {smallest:g} and {largest:g} are too far apart for {setting.dtype}; set the negligible "
            "ones to 0" + (", or pass float64 profiles" if setting.dtype.itemsize == 4 else "")
        )
    return weights / largest
