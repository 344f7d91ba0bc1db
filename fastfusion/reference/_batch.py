"""What every twin shares: reading the profiles, absent members, normalising and the output."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
# Takes the rows present, d of shape (n, m, c), and their m member numbers. Gives (n, c) supports.
Formula = Callable[[Array, Array], Array]

ROUNDING_SLACK = 1e-6


def as_floats(values: Any, name: str) -> Array:
    """Real values as float32 (from float32 and float16) or float64, with NaN where they are masked."""
    array = np.asanyarray(values)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be real numbers, not {array.dtype}")
    narrow = array.dtype.kind == "f" and array.dtype.itemsize <= 4
    return np.asarray(np.ma.filled(array.astype(np.float32 if narrow else np.float64), np.nan))


def normalized(supports: Array) -> Array:
    """Clip at 0 and divide by the sum over classes. An all-zero row becomes uniform."""
    supports = np.maximum(supports, 0.0)
    supports = np.where(supports.any(axis=-1, keepdims=True), supports, 1.0)
    return supports / supports.sum(axis=-1, keepdims=True)


def filled(d: Array, present: Array, n_members: int) -> Array:
    """The whole profiles, in which each absent row is the mean of the rows present."""
    whole = np.repeat(d.mean(axis=1, keepdims=True), n_members, axis=1)
    whole[:, present] = d
    return whole


def _members_second_last(profiles: Any, member_axis: int | None) -> Array:
    if isinstance(profiles, Mapping):
        profiles = list(profiles.values())
    if isinstance(profiles, list | tuple):
        if not profiles:
            raise ValueError("profiles is empty: give at least one member")
        if not all(isinstance(entry, list | tuple) for entry in profiles):
            members = [as_floats(member, "profiles") for member in profiles]
            if any(member.ndim < 2 for member in members):
                raise ValueError("a list of 1-D arrays is ambiguous: use np.stack or fastfusion.binary")
            return np.stack(members, axis=-2)
        if np.ndim(profiles) > 2:
            raise ValueError("lists three deep are ambiguous: give an array, or a list of arrays")
    array = as_floats(profiles, "profiles")
    if array.ndim < 2:
        raise ValueError(f"profiles must have shape (..., L, c), not {array.shape}")
    return np.moveaxis(array, -2 if member_axis is None else member_axis, -2)


def _refuse(d: Array, bad: Array, mend: str) -> None:
    if bad.any():
        sample, member, label = np.argwhere(bad)[0]
        value = d[sample, member, label]
        raise ValueError(f"sample {sample}, member {member}, class {label} is {value}: {mend}")


class Batch:
    """Checked profiles, held as float64 of shape (n, L, c), that a formula can be applied to."""

    def __init__(
        self,
        profiles: Any,
        nan_policy: str = "raise",
        member_axis: int | None = None,
        out: Array | None = None,
        threads: int | None = None,
    ) -> None:
        if nan_policy not in ("raise", "omit"):
            raise ValueError(f"nan_policy must be 'raise' or 'omit', not {nan_policy!r}")
        array = _members_second_last(profiles, member_axis)
        self.n_members, self.n_classes = array.shape[-2:]
        if not self.n_members or not self.n_classes:
            raise ValueError(f"profiles need a member and a class, but have shape {array.shape}")
        self._shape, self._dtype, self._out = (*array.shape[:-2], self.n_classes), array.dtype, out
        if out is not None and not (
            isinstance(out, np.ndarray) and out.shape == self._shape and out.dtype == self._dtype
        ):
            raise ValueError(f"out must be an array of shape {self._shape} and type {self._dtype}")

        d = np.ascontiguousarray(array, np.float64).reshape(-1, self.n_members, self.n_classes)
        if nan_policy == "raise":
            _refuse(d, np.isnan(d), "pass nan_policy='omit' to leave that member out")
        outside = (d < -ROUNDING_SLACK) | (d > 1 + ROUNDING_SLACK)
        _refuse(d, outside, "supports lie in [0, 1], so pass scores through softmax or divide percentages")
        self._d = np.clip(d, 0.0, 1.0) + 0.0  # Adding 0 turns -0.0 into 0.0.

    def fuse(self, formula: Formula, normalize: bool) -> Array:
        """Run the formula once for each set of members present. With nobody present the result is NaN."""
        if normalize and self.n_classes == 1:
            raise ValueError("normalising a single column always gives 1: use fastfusion.binary")
        is_present = ~np.isnan(self._d.sum(axis=2))
        if is_present.all() and len(is_present):
            supports = self._apply(formula, normalize, self._d, np.arange(self.n_members))
        else:
            supports = np.full((len(self._d), self.n_classes), np.nan)
            samples_of: dict[bytes, list[int]] = {}
            for sample in np.flatnonzero(is_present.any(axis=1)):
                samples_of.setdefault(is_present[sample].tobytes(), []).append(int(sample))
            for samples in samples_of.values():
                present = np.flatnonzero(is_present[samples[0]])
                d = self._d[samples].take(present, axis=1)
                supports[samples] = self._apply(formula, normalize, d, present)

        with np.errstate(over="ignore", under="ignore"):
            result = supports.reshape(self._shape).astype(self._dtype)
        if self._out is None:
            return result
        self._out[...] = result
        return self._out

    @staticmethod
    def _apply(formula: Formula, normalize: bool, d: Array, present: Array) -> Array:
        # The formulas lean on log(0) = -inf and exp(-inf) = 0, and discard unused branches with np.where.
        with np.errstate(all="ignore"):
            supports = formula(d, present)
            return normalized(supports) if normalize else supports
