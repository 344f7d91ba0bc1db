"""Telling which form `profiles` came in, and refusing those that could mean two things."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastfusion.errors import warn
from fastfusion.inputs.arrays import real_array, working_dtype
from fastfusion.inputs.checks import choice
from fastfusion.inputs.frames import is_frame, read_frames
from fastfusion.inputs.source import Source
from fastfusion.inputs.types import Input, Member, Name, NanPolicy, Profiles

MANY_MEMBERS = 64


class Form(NamedTuple):
    """How profiles are to be read."""

    input: Input = "probabilities"
    member_axis: int | None = None
    class_axis: int | None = None
    omit: bool = False
    classes: np.ndarray | None = None  # frames are aligned to these,
    members: list[Name] | None = None  # and dicts to these
    shape: tuple[int, int] | None = None  # the members and classes that `owner` was fitted on
    owner: str = ""
    doubt_axes: bool = True

    def check_shape(self, members: int, classes: int) -> None:
        if self.shape is not None and (members, classes) != self.shape:
            raise ValueError(
                f"this {self.owner} was fitted on {self.shape[0]} members and {self.shape[1]} classes, but these "
                f"profiles have {members} members and {classes} classes; check their shape and member_axis, or fit "
                "again"
            )


PLAIN = Form()


def omits(nan_policy: NanPolicy) -> bool:
    return choice(nan_policy, "nan_policy", ("raise", "omit")) == "omit"


def _is_nested_list(profiles: Any) -> bool:
    """Lists of lists down to the numbers, with no array among them."""
    while isinstance(profiles, list | tuple):
        if not profiles:
            return True
        profiles = profiles[0]
    return not is_frame(profiles) and not isinstance(profiles, Mapping) and np.ndim(profiles) == 0


def is_member_list(profiles: object) -> bool:
    if isinstance(profiles, list | tuple):
        return bool(profiles) and not all(map(_is_nested_list, profiles))
    return isinstance(profiles, Mapping)


def move_member_axis(array: Any, member_axis: int | None) -> Any:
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


def _read_array(profiles: Profiles, member_axis: int | None, doubt_axes: bool) -> Source:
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
    source = Source(array, array.shape, working_dtype(array.dtype))
    if member_axis is None and doubt_axes and source.count:
        check_member_count(source.members, source.count)
    return source


def list_members(profiles: Any, form: Form) -> tuple[list[Member], list[Name] | None]:
    """The members' entries, None for one that is wholly absent, and their names if they have any."""
    member_axis, omit, known = form.member_axis, form.omit, form.members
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


def _read_members(entries: list[Any], names: list[Name] | None, omit: bool, classes: Sequence[Name] | None) -> Source:
    described = [f"member {name!r}" for name in names or range(len(entries))]
    absent = [i for i, entry in enumerate(entries) if entry is None]
    if absent and (not omit or len(absent) == len(entries)):
        mend = "at least one member must be given" if omit else 'pass nan_policy="omit" to treat it as absent'
        raise ValueError(f"{described[absent[0]]} is None; {mend}")
    given = [(entry, member) for entry, member in zip(entries, described, strict=True) if entry is not None]
    entries, described = map(list, zip(*given, strict=True))

    source: Source
    if all(map(is_frame, entries)):
        source = read_frames(entries, described, omit, classes)
    elif any(map(is_frame, entries)):
        raise TypeError(
            "frames are aligned by name and arrays by position, so they cannot be mixed; make every member a "
            "frame, or call to_numpy() on those that are"
        )
    else:
        parts = [real_array(entry, member) for entry, member in zip(entries, described, strict=True)]
        check_member_shapes([part.shape for part in parts], described)
        *leading, count = parts[0].shape
        source = Source(parts, (*leading, len(parts), count), working_dtype(*(part.dtype for part in parts)))

    for position in absent:
        nothing = np.broadcast_to(np.full(source.classes, np.nan, source.dtype), (*source.leading, source.classes))
        source.data = [*source.data[:position], nothing, *source.data[position:]]
    source.members, source.member_names = source.members + len(absent), names
    return source


def read_profiles(profiles: Profiles | Source, form: Form = PLAIN) -> Source:
    """Read any form but a lazy one."""
    if isinstance(profiles, Source):
        source = profiles
    elif is_member_list(profiles):
        classes = None if form.classes is None else form.classes.tolist()
        source = _read_members(*list_members(profiles, form), form.omit, classes)
    else:
        source = _read_array(profiles, form.member_axis, form.doubt_axes)
    form.check_shape(source.members, source.classes)
    return source
