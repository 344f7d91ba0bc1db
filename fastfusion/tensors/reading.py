"""Every form of input that holds tensors, as the members' values. It makes views, and reads no value."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from fastfusion.inputs.forms import Form, arrange_array, arrange_member, check_member_shapes, list_members
from fastfusion.inputs.types import Name
from fastfusion.tensors.by_member import Array, ByMember
from fastfusion.tensors.operations import Operations
from fastfusion.tensors.values import paired


class Reading(NamedTuple):
    numbers: Array  # (members, samples, ..., classes). A binary score has become two classes.
    arrays: list[Array]  # The same numbers in as few arrays as they came in.
    shape: tuple[int, int]  # The numbers of members and of classes.
    class_axis: int | None  # Where the result's classes go, if not last.
    is_one_profile: bool  # Whether the axis of samples was added here.
    member_names: list[Name] | None = None


def entries_of(profiles: Any) -> list[Array]:
    """The arrays that the profiles consist of."""
    if isinstance(profiles, Mapping):
        profiles = list(profiles.values())
    entries = profiles if isinstance(profiles, list | tuple) else [profiles]
    return [entry for entry in entries if hasattr(entry, "dtype")]


def read_tensors(xp: Operations, profiles: Any, form: Form, takes_rows: bool = False) -> Reading:
    """With `takes_rows`, a list or dict of one-dimensional arrays is one profile, as it is for a scorer."""
    if isinstance(profiles, Mapping) or (isinstance(profiles, list | tuple) and entries_of(profiles)):
        reading = _read_members(xp, profiles, form, takes_rows)
    else:
        array, class_axis = arrange_array(xp.floats(profiles), form)
        reading = read_stack(xp, array, form)._replace(class_axis=class_axis)
    form.check_shape(*reading.shape)
    return reading


def read_stack(xp: Operations, array: Array, form: Form) -> Reading:
    """From one array (..., members, values)."""
    members, is_one_profile = int(array.shape[-2]), array.ndim == 2
    _require_some(members, array.shape[-1])
    array = _as_classes(xp, array[None] if is_one_profile else array, form)
    stack = xp.moveaxis(array, -2, 0)
    numbers = stack if members > xp.most_unstacked else ByMember(xp.unstack(stack))
    return Reading(numbers, [array], (members, int(array.shape[-1])), None, is_one_profile)


def _read_members(xp: Operations, profiles: Any, form: Form, takes_rows: bool) -> Reading:
    entries, names = list_members(profiles, form)
    described = [f"member {name!r}" for name in names or range(len(entries))]
    given = [member for member, entry in enumerate(entries) if entry is not None]
    for member, entry in enumerate(entries):
        if entry is None and not (form.omit and given):
            mend = "at least one member must be given" if form.omit else 'pass nan_policy="omit" to treat it as absent'
            raise ValueError(f"{described[member]} is None; {mend}")
    arranged = [arrange_member(xp.floats(entries[member]), form, described[member]) for member in given]
    is_one_profile = arranged[0][0].ndim == 1
    rows = [row[None] if is_one_profile else row for row, _ in arranged]
    shapes = [tuple(row.shape) for row in (rows if takes_rows else [row for row, _ in arranged])]
    check_member_shapes(shapes, [described[member] for member in given], form)
    _require_some(len(entries), shapes[0][-1])

    rows = [_as_classes(xp, row, form) for row in rows]
    for member, entry in enumerate(entries):
        if entry is None:
            rows.insert(member, xp.zeros_like(rows[0]) + math.nan)
    shape, class_axis = (len(rows), int(rows[0].shape[-1])), arranged[0][1]
    if len(rows) <= xp.most_unstacked:
        return Reading(ByMember(rows), rows, shape, class_axis, is_one_profile, names)
    stack = xp.stack(rows)
    return Reading(stack, [stack], shape, class_axis, is_one_profile, names)


def _require_some(members: int, classes: int) -> None:
    if members == 0 or classes == 0:
        raise ValueError(
            f"profiles need at least one member and one class, but there are {members} members and {classes} classes"
        )


def _as_classes(xp: Operations, array: Array, form: Form) -> Array:
    return paired(xp, array, form.kind.is_logits) if form.kind.is_binary and array.shape[-1] == 1 else array
