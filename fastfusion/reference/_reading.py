"""From what a user holds to checked float64 values of shape (n, L, c)."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Literal, NamedTuple, TypeVar, get_args

import numpy as np
from numpy.typing import ArrayLike

Array = np.ndarray
Name = TypeVar("Name", bound=Hashable)
Input = Literal["probabilities", "logits", "multilabel", "multilabel_logits", "binary", "binary_logits"]
Profiles = ArrayLike | Sequence[ArrayLike | None] | Mapping[Name, ArrayLike | None]

ROUNDING_SLACK = 1e-6


class Stack(NamedTuple):
    """The members side by side, as (..., L, c), and what the result needs to look like them."""

    values: Array
    names: list[Hashable] | None = None
    class_place: int = -1
    # For binary input: which members gave one score, now in column 1 beside a 0.
    single: Array | None = None


def as_floats(values: object, name: str) -> Array:
    """Real values as float32 (from float32 and the halves) or float64, with NaN where they are masked."""
    if str(getattr(values, "dtype", "")) == "torch.bfloat16" and hasattr(values, "float"):
        values = values.float()
    array = np.asanyarray(values)
    is_bfloat = array.dtype.name == "bfloat16"
    if array.dtype.kind not in "biuf" and not is_bfloat:
        raise TypeError(f"{name} must be real numbers, not {array.dtype}")
    narrow = is_bfloat or (array.dtype.kind == "f" and array.dtype.itemsize <= 4)
    return np.asarray(np.ma.filled(array.astype(np.float32 if narrow else np.float64), np.nan))


def _pairs(scores: Array) -> Array:
    """(..., 1) or (..., 2) as (..., 2)."""
    if scores.shape[-1] not in (1, 2):
        raise ValueError(f"a binary member has one or two columns, not {scores.shape[-1]}")
    return scores if scores.shape[-1] == 2 else np.concatenate([np.zeros_like(scores), scores], axis=-1)


def _stack_members(entries: list[object], names: list[Hashable] | None, binary: bool, class_axis: int | None) -> Stack:
    members = {i: as_floats(entry, "profiles") for i, entry in enumerate(entries) if entry is not None}
    if not members:
        raise ValueError("profiles is empty: give at least one member")
    if not binary and any(member.ndim < 2 for member in members.values()):
        raise ValueError("a list of 1-D arrays is ambiguous: use np.stack, or input='binary'")
    single = np.zeros(len(entries), bool)
    for i, member in members.items():
        if class_axis is not None and member.ndim > 1:
            member = np.moveaxis(member, class_axis, -1)
        elif binary and (member.ndim < 2 or member.shape[-1] > 2):
            member = member[..., None]
        single[i] = member.shape[-1] == 1
        members[i] = _pairs(member) if binary else member
    absent = np.full_like(next(iter(members.values())), np.nan)
    values = np.stack([members.get(i, absent) for i in range(len(entries))], axis=-2)
    return Stack(values, names, -1 if class_axis is None else class_axis, single if binary else None)


def _stack_array(profiles: object, binary: bool, member_axis: int | None, class_axis: int | None) -> Stack:
    array = as_floats(profiles, "profiles")
    if array.ndim < (1 if binary else 2):
        raise ValueError(f"profiles must have shape {'(..., L)' if binary else '(..., L, c)'}, not {array.shape}")
    place = -1
    if class_axis is not None:
        if member_axis is None:
            raise ValueError("with class_axis, an array needs member_axis too")
        values = np.moveaxis(array, (member_axis, class_axis), (-2, -1))
        place = class_axis % array.ndim - (member_axis % array.ndim < class_axis % array.ndim)
    elif binary:
        values = np.moveaxis(array, -1 if member_axis is None else member_axis, -1)[..., None]
    else:
        values = np.moveaxis(array, -2 if member_axis is None else member_axis, -2)
    if not binary:
        return Stack(values, None, place)
    names = list(profiles.columns) if hasattr(profiles, "columns") else None
    return Stack(_pairs(values), names, place, np.full(values.shape[-2], values.shape[-1] == 1))


def stack(profiles: Profiles, input: Input, member_axis: int | None, class_axis: int | None) -> Stack:
    if input not in get_args(Input):
        raise ValueError(f"input must be one of {get_args(Input)}, not {input!r}")
    binary = input.startswith("binary")
    if isinstance(profiles, Mapping):
        return _stack_members(list(profiles.values()), list(profiles), binary, class_axis)
    if isinstance(profiles, list | tuple):
        if not profiles or not all(isinstance(entry, list | tuple) or np.isscalar(entry) for entry in profiles):
            return _stack_members(list(profiles), None, binary, class_axis)
        if member_axis is None and np.ndim(profiles) > 2:
            raise ValueError("lists three deep are ambiguous: give an array, or a list of arrays")
    return _stack_array(profiles, binary, member_axis, class_axis)


def _refuse(values: Array, bad: Array, mend: str) -> None:
    if bad.any():
        sample, member, label = np.argwhere(bad)[0]
        raise ValueError(f"sample {sample}, member {member}, class {label} is {values[sample, member, label]}: {mend}")


def checked(given: Stack, input: Input, omit: bool) -> Array:
    """Supports in [0, 1] or logits, with a NaN in each absent row."""
    if 0 in given.values.shape[-2:]:
        raise ValueError(f"profiles need a member and a class, but have shape {given.values.shape}")
    if input == "logits" and given.values.shape[-1] == 1:
        raise ValueError("the softmax of a single logit is always 1: use input='binary_logits'")
    values = np.array(given.values, np.float64, order="C").reshape(-1, *given.values.shape[-2:])
    if not omit:
        _refuse(values, np.isnan(values), "pass nan_policy='omit' to leave that member out")
    if input in ("probabilities", "multilabel", "binary"):
        outside = (values < -ROUNDING_SLACK) | (values > 1 + ROUNDING_SLACK)
        _refuse(values, outside, "supports lie in [0, 1], so pass scores through softmax or divide percentages")
        values = np.clip(values, 0.0, 1.0) + 0.0  # Adding 0 turns -0.0 into 0.0.
        if given.single is not None:
            values[:, given.single, 0] = 1 - values[:, given.single, 1]
    elif input != "multilabel_logits":
        has_no_softmax = (values == -np.inf).all(axis=2, keepdims=True)
        if not omit:
            _refuse(values, has_no_softmax, "so is its whole row; pass nan_policy='omit' to leave that member out")
        values = np.where(has_no_softmax, np.nan, values)
    return values
