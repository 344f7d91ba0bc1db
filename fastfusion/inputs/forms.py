"""Telling which form `profiles` came in, and refusing those that could mean two things."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastfusion.errors import warn
from fastfusion.inputs.arrays import real_array, working_dtype
from fastfusion.inputs.frames import is_frame, read_frames
from fastfusion.inputs.source import Batch

MANY_MEMBERS = 64


def _is_nested_list(profiles: Any) -> bool:
    """Lists of lists down to the numbers, with no array among them."""
    while isinstance(profiles, list | tuple):
        if not profiles:
            return True
        profiles = profiles[0]
    return not is_frame(profiles) and not isinstance(profiles, Mapping) and np.ndim(profiles) == 0


def is_member_list(profiles: Any) -> bool:
    if isinstance(profiles, list | tuple):
        return bool(profiles) and not all(map(_is_nested_list, profiles))
    return isinstance(profiles, Mapping)


def move_member_axis(array: Any, member_axis: Any) -> Any:
    """A NumPy or Dask array as (..., L, c)."""
    if array.ndim < 2:
        raise ValueError(
            f"profiles need the shape (..., members, classes), but the shape is {array.shape}; for one column "
            "of supports use profiles[:, None], and for positive-class scores use ff.binary"
        )
    if member_axis is None:
        return array
    if isinstance(member_axis, bool) or not hasattr(member_axis, "__index__"):
        raise TypeError(f"member_axis must be a whole number or None; got {member_axis!r}")
    if not -array.ndim <= operator.index(member_axis) < array.ndim:
        raise ValueError(f"member_axis={member_axis} is not an axis of profiles with the shape {array.shape}")
    order = [axis for axis in range(array.ndim) if axis != member_axis % array.ndim]
    return array.transpose([*order[:-1], member_axis % array.ndim, order[-1]])


def check_member_count(members: int, samples: float) -> None:
    if members > MANY_MEMBERS and members > samples:
        warn(
            f"this reads as {members} members and {samples} sample(s). If the members are on the first axis, "
            "pass member_axis=0; for a table of positive-class scores, use ff.binary; if it is right, pass "
            "member_axis=-2"
        )


def _read_array(profiles: Any, member_axis: Any, doubt_axes: bool) -> Batch:
    if is_frame(profiles):
        raise TypeError(
            "a single frame is ambiguous: pass a list with one frame per member, ff.binary(frame) for a table "
            "of positive-class scores, or frame.to_numpy() for one profile"
        )
    array = real_array(profiles, "profiles")
    if isinstance(profiles, list | tuple) and array.ndim > 2 and member_axis is None:
        raise ValueError(
            f"lists nested {array.ndim} deep are ambiguous: pass np.array(profiles) if samples come first, or "
            "a list of arrays, [np.array(p) for p in profiles], if members do"
        )
    array = move_member_axis(array, member_axis)
    batch = Batch(array, array.shape, working_dtype(array.dtype))
    if member_axis is None and doubt_axes and batch.count:
        check_member_count(batch.members, batch.count)
    return batch


def list_members(
    profiles: Any, member_axis: Any, omit: bool, known: Sequence[Any] | None
) -> tuple[list[Any], list[Any] | None]:
    """The members' entries, None for one that is wholly absent, and their names if they have any."""
    if member_axis not in (None, 0):
        raise ValueError(
            f"a list or dict holds one entry per member, so member_axis={member_axis} cannot apply; leave it "
            "out, or use np.stack(profiles) if the entries are samples"
        )
    if not isinstance(profiles, Mapping):
        return list(profiles), None
    if not profiles:
        raise ValueError("profiles is an empty dict; it needs at least one member")
    if known is None:
        return list(profiles.values()), list(profiles)
    unknown, missing = (
        [name for name in profiles if name not in known],
        [n for n in known if n not in profiles],
    )
    if unknown:
        raise ValueError(f"the members {unknown} are not among those fitted, {list(known)}; rename or drop them")
    if missing and not omit:
        raise ValueError(f'the members {missing} are missing; add them, or set nan_policy="omit"')
    return [profiles.get(name) for name in known], list(known)


def check_member_shapes(shapes: list[tuple], described: list[str]) -> None:
    if all(len(shape) < 2 for shape in shapes):
        raise ValueError(
            "a list of 1-D arrays is ambiguous: use np.stack(profiles) if they are the rows of one sample, or "
            "ff.binary(profiles) if they are positive-class scores"
        )
    for shape, member in zip(shapes, described, strict=True):
        if shape != shapes[0]:
            raise ValueError(
                f"{member} has the shape {shape} but {described[0]} has {shapes[0]}; every member needs the "
                "same samples and classes (frames are aligned by name; ff.binary mixes one and two columns)"
            )


def _read_members(entries: list[Any], names: list[Any] | None, omit: bool, classes: Sequence[Any] | None) -> Batch:
    described = [f"member {name!r}" for name in names or range(len(entries))]
    absent = [i for i, entry in enumerate(entries) if entry is None]
    if absent and (not omit or len(absent) == len(entries)):
        mend = "at least one member must be given" if omit else 'pass nan_policy="omit" to treat it as absent'
        raise ValueError(f"{described[absent[0]]} is None; {mend}")
    given = [(entry, member) for entry, member in zip(entries, described, strict=True) if entry is not None]
    entries, described = map(list, zip(*given, strict=True))

    batch: Batch
    if all(map(is_frame, entries)):
        batch = read_frames(entries, described, omit, classes)
    elif any(map(is_frame, entries)):
        raise TypeError(
            "frames are aligned by name and arrays by position, so they cannot be mixed; make every member a "
            "frame, or call to_numpy() on those that are"
        )
    else:
        parts = [real_array(entry, member) for entry, member in zip(entries, described, strict=True)]
        check_member_shapes([part.shape for part in parts], described)
        *leading, count = parts[0].shape
        batch = Batch(parts, (*leading, len(parts), count), working_dtype(*(part.dtype for part in parts)))

    for position in absent:
        nothing = np.broadcast_to(np.full(batch.classes, np.nan, batch.dtype), (*batch.leading, batch.classes))
        batch.data.insert(position, nothing)  # type: ignore[union-attr]
    batch.members, batch.member_names = batch.members + len(absent), names
    return batch


def read_profiles(
    profiles: Any,
    member_axis: int | None = None,
    omit: bool = False,
    *,
    classes: Sequence[Any] | None = None,
    members: Sequence[Any] | None = None,
    doubt_axes: bool = True,
) -> Batch:
    """Read any form but a lazy one. Frames are aligned to `classes` and dicts to `members`, where given."""
    if not is_member_list(profiles):
        return _read_array(profiles, member_axis, doubt_axes)
    return _read_members(*list_members(profiles, member_axis, omit, members), omit, classes)
