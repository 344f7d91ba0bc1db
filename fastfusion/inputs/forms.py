"""Telling which form `profiles` came in, and refusing those that could mean two things."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastfusion.errors import BadParameter, ImplausibleInput
from fastfusion.input_kinds import INPUT_KINDS, Input, InputKind
from fastfusion.inputs.arrays import library_in, library_of, stored_array, working_dtype
from fastfusion.inputs.checks import choice
from fastfusion.inputs.frames import FRAME_LIBRARIES, is_frame, is_series, read_columns, read_frames
from fastfusion.inputs.scores import Paired, by_name, check_positive_class
from fastfusion.inputs.source import Part, Source
from fastfusion.inputs.types import Member, Name, NanPolicy, Profiles

MANY_MEMBERS = 64  # a stack of members is seldom higher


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
    multi_label: bool = False  # whether each column is a question of its own, with its own label
    in_memory: bool = False  # whether Dask arrays are refused
    sanity_check: bool = True  # whether input that its own values refute is refused
    min_members: int = 1  # a sample with fewer members present is treated as if it had none
    honours_masks: bool = True  # whether a class that every member gives a logit of -inf gets exactly 0
    any_order: bool = False  # whether `owner` gives the same result for every order of the members

    @property
    def kind(self) -> InputKind:
        return INPUT_KINDS[self.input]

    @property
    def is_binary(self) -> bool:
        return self.kind.is_binary

    @property
    def refuses_dicts(self) -> bool:
        """Whether the order of a dict's keys, which means nothing, would decide the result."""
        return self.shape is not None and self.members is None and self.sanity_check and not self.any_order

    def checked(self) -> Form:
        choice(self.input, "input", INPUT_KINDS)
        for name, axis in ("member_axis", self.member_axis), ("class_axis", self.class_axis):
            if axis is not None and (isinstance(axis, bool) or not hasattr(axis, "__index__")):
                raise TypeError(f"{name} must be a whole number or None; got {axis!r}")
        if not isinstance(self.sanity_check, bool | np.bool_):
            raise TypeError(f"sanity_check must be True or False; got {self.sanity_check!r}")
        least = self.min_members
        if isinstance(least, bool) or not isinstance(least, int | np.integer) or least < 1:
            raise BadParameter(f"min_members must be a whole number from 1 up; got {least!r}")
        return self

    def check_shape(self, members: int, classes: int) -> None:
        if self.kind.link == "softmax" and classes == 1:
            raise ValueError('the softmax of a single logit is always 1; for margins pass input="binary_logits"')
        if members < self.min_members:
            raise ValueError(
                f"min_members={self.min_members}, but there are only {members} members, so no sample could be "
                "fused; lower it, or pass None for each member that is absent"
            )
        if self.shape is not None and (members, classes) != self.shape:
            refit = ", or fit again" if self.owner else ""
            subject = f"this {self.owner} was fitted on" if self.owner else "this scorer is for"
            raise ValueError(
                f"{subject} {self.shape[0]} members and {self.shape[1]} classes, but these profiles have {members} "
                f"members and {classes} classes; check their shape and member_axis{refit}"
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
    return (
        not is_frame(profiles)
        and not isinstance(profiles, Mapping)
        and not getattr(profiles, "ndim", 0)
        and np.ndim(profiles) == 0
    )


def is_member_list(profiles: object) -> bool:
    if isinstance(profiles, list | tuple):
        return bool(profiles) and not all(map(_is_nested_list, profiles))
    return isinstance(profiles, Mapping)


def _axis(axis: int, name: str, shape: tuple[int, ...], what: str = "profiles") -> int:
    if not -len(shape) <= operator.index(axis) < len(shape):
        raise ValueError(f"{name}={axis} is not an axis of {what} with the shape {shape}")
    return axis % len(shape)


def _check_width(width: int, form: Form) -> None:
    if form.is_binary and width not in (1, 2):
        raise ValueError(f"binary input has one score or two columns, but class_axis={form.class_axis} has {width}")


def _check_class_axis_is_known(axes: int, form: Form) -> None:
    """`axes` is how many each member has. Unlike probabilities, logits cannot show where the classes lie."""
    if axes >= 4 and form.class_axis is None and form.kind.link == "softmax" and form.sanity_check:
        raise ImplausibleInput(
            f"each member's logits have {axes} axes, and any could hold the classes; pass class_axis: for a list of "
            "members, 1 if they come from PyTorch, and -1 if from Keras"
        )


def _transposed(array: Any, order: list[int]) -> Any:
    return array.permute(order) if hasattr(array, "permute") else array.transpose(order)


def arrange_array(array: Any, form: Form) -> tuple[Any, int | None]:
    """A NumPy or Dask array as (..., L, values), and where the result's classes go, if not last."""
    if form.is_binary and form.class_axis is None:
        if array.ndim < 1:
            raise ValueError("binary scores need the shape (..., members), but this is a single number")
        members = _axis(-1 if form.member_axis is None else form.member_axis, "member_axis", array.shape)
        return _transposed(array, [*(axis for axis in range(array.ndim) if axis != members), members])[..., None], None
    if array.ndim < 2:
        raise ValueError(
            f"profiles need the shape (..., members, classes), but the shape is {array.shape}; for one column "
            'of supports use profiles[:, None], and for positive-class scores use input="binary" or ff.binary'
        )
    last = array.ndim - 1
    _check_class_axis_is_known(last, form)
    members = last - 1 if form.member_axis is None else _axis(form.member_axis, "member_axis", array.shape)
    if form.class_axis is None:
        classes = last - 1 if members == last else last
    else:
        classes = _axis(form.class_axis, "class_axis", array.shape)
    if form.member_axis is None and classes != last:
        raise ValueError(
            f"with class_axis={form.class_axis}, an array needs member_axis too; or pass a list of members"
        )
    if classes == members:
        raise ValueError(f"member_axis={form.member_axis} and class_axis={form.class_axis} are the same axis")
    _check_width(array.shape[classes], form)
    order = [axis for axis in range(array.ndim) if axis not in (members, classes)]
    position = classes - 1 if members < classes else classes
    return _transposed(array, [*order, members, classes]), None if position == len(order) else position


def arrange_member(array: Any, form: Form, member: str) -> tuple[Any, int | None]:
    """As `arrange_array`, for one member's (..., values)."""
    if form.is_binary and (array.ndim < 2 or (form.class_axis is None and array.shape[-1] not in (1, 2))):
        return array[..., None], None
    if form.class_axis is None:
        _check_class_axis_is_known(array.ndim, form)
        return array, None
    classes = _axis(form.class_axis, "class_axis", array.shape, member)
    _check_width(array.shape[classes], form)
    order = [axis for axis in range(array.ndim) if axis != classes]
    return _transposed(array, [*order, classes]), None if classes == len(order) else classes


def _read_array(profiles: Profiles, form: Form) -> Source:
    if is_frame(profiles):
        raise TypeError(
            'a single frame is ambiguous: pass a list with one frame per member, input="binary" or ff.binary(frame) '
            "for a table of positive-class scores, or frame.to_numpy() for one profile"
        )
    array = stored_array(profiles, "profiles")
    if isinstance(profiles, list | tuple) and array.ndim > 2 and form.member_axis is None:
        raise ValueError(
            f"lists nested {array.ndim} deep are ambiguous: pass np.array(profiles) if samples come first, or "
            "a list of arrays, [np.array(p) for p in profiles], if members do"
        )
    array, class_axis = arrange_array(array, form)
    source = Source(array, array.shape, working_dtype(array.dtype), form.input)
    source.class_axis = class_axis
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
    if form.refuses_dicts:
        raise ImplausibleInput(
            f"this {form.owner or 'scorer'} treats each member by its position and knows no names, so the order of "
            "the dict's keys would decide the result; pass a list in the right order, or fit on a dict"
        )
    if known is None:
        return list(profiles.values()), list(profiles)
    unknown = [name for name in profiles if name not in known]
    missing = [name for name in known if name not in profiles]
    if unknown:
        raise ValueError(f"the members {unknown} are not among those fitted, {list(known)}; rename or drop them")
    if missing and not omit:
        raise ValueError(f'the members {missing} are missing; add them, or set nan_policy="omit"')
    return [profiles.get(name) for name in known], list(known)


def check_member_shapes(shapes: list[tuple], described: list[str], form: Form) -> None:
    """Of members that have been arranged. Binary ones may mix one column with two."""
    if form.is_binary:
        shapes = [shape[:-1] if shape[-1] in (1, 2) else shape for shape in shapes]
    elif all(len(shape) < 2 for shape in shapes):
        raise ValueError(
            "a list or dict of 1-D arrays is ambiguous: use np.stack on them if they are the rows of one sample, or "
            'input="binary" or ff.binary(profiles) if they are positive-class scores'
        )
    for shape, member in zip(shapes, described, strict=True):
        if shape != shapes[0]:
            raise ValueError(
                f"{member} has the shape {shape} but {described[0]} has {shapes[0]}; every member needs the "
                "same samples and classes (frames are aligned by name; ff.binary mixes one and two columns)"
            )


def _label_columns(entry: Any, member: str) -> Member:
    """scikit-learn's multi-output models give a list with an array (n, 2) for each label. It becomes (n, labels)."""
    is_list = isinstance(entry, list) and bool(entry)
    if not (is_list and all(isinstance(pair, np.ndarray) and pair.shape[1:] in ((1,), (2,)) for pair in entry)):
        return entry
    for label, pair in enumerate(entry):
        if pair.shape[1] == 1:
            raise ValueError(
                f"{member} gives one column for label {label}, having seen only one of its values, and does not say "
                "which; pass an array (samples, labels) with the probability of each label"
            )
    return np.column_stack([pair[:, 1] for pair in entry])


def _read_parts(entries: list[Member], described: list[str], form: Form) -> Source:
    """Members whose classes go by position."""
    found: list[tuple[Part, tuple, np.dtype]]
    index, class_axis, columns = None, None, []
    if form.is_binary and any(is_frame(entry) or is_series(entry) for entry in entries):
        columns = check_positive_class(entries)
        found, index = read_columns(entries, described, form.omit)
        for (_, shape, _), member in zip(found, described, strict=True):
            if shape[-1] > 2:
                raise ValueError(f"{member} has {shape[-1]} columns, but a binary member has one score or two columns")
    else:
        if form.multi_label or not (form.kind.is_exclusive or form.kind.is_logits):
            entries = list(map(_label_columns, entries, described))
        arranged = [arrange_member(stored_array(e, m), form, m) for e, m in zip(entries, described, strict=True)]
        found, class_axis = [(array, array.shape, array.dtype) for array, _ in arranged], arranged[0][1]
    parts, shapes, dtypes = map(list, zip(*found, strict=True))
    check_member_shapes(shapes, described, form)
    width, dtype = max(shape[-1] for shape in shapes), working_dtype(*dtypes)
    are_margins = form.kind.is_logits  # only binary members can differ in width
    parts = [p if s[-1] == width else Paired(p, dtype, are_margins) for p, s in zip(parts, shapes, strict=True)]
    source = Source(parts, (*shapes[0][:-1], len(parts), width), dtype, form.input)
    source.index, source.class_axis, source.score_names = index, class_axis, columns
    return source


def present_members(entries: list[Member], names: list[Name] | None, omit: bool) -> tuple[list[Member], list[str]]:
    """The entries that are not None, and how a message names each."""
    described = [f"member {name!r}" for name in names or range(len(entries))]
    absent = [i for i, entry in enumerate(entries) if entry is None]
    if absent and (not omit or len(absent) == len(entries)):
        mend = "at least one member must be given" if omit else 'pass nan_policy="omit" to treat it as absent'
        raise ValueError(f"{described[absent[0]]} is None; {mend}")
    present = [i for i, entry in enumerate(entries) if entry is not None]
    return [entries[i] for i in present], [described[i] for i in present]


def _read_members(entries: list[Member], names: list[Name] | None, form: Form) -> Source:
    absent = [i for i, entry in enumerate(entries) if entry is None]
    entries, described = present_members(entries, names, form.omit)
    if form.is_binary or not any(map(is_frame, entries)):
        source = _read_parts(entries, described, form)
    elif not all(map(is_frame, entries)):
        raise TypeError(
            "frames are aligned by name and arrays by position, so they cannot be mixed; make every member a "
            "frame, or call to_numpy() on those that are"
        )
    elif form.class_axis not in (None, 1, -1):
        raise ValueError(f"a frame has a column for each class, so class_axis={form.class_axis} cannot apply")
    else:
        known = None if form.classes is None else form.classes.tolist()
        source = read_frames(entries, described, form.omit, known, form.input, form.sanity_check)

    for position in absent:
        nothing = np.broadcast_to(np.full(source.width, np.nan, source.dtype), (*source.leading, source.width))
        source.data = [*source.data[:position], nothing, *source.data[position:]]
    source.members, source.member_names = source.members + len(absent), names
    return source


def _is_named_table(profiles: Any) -> bool:
    """A frame, or one of its rows."""
    is_row = is_series(profiles) and library_of(profiles) == "pandas" and profiles.index.dtype.kind not in "iu"
    return is_row or (is_frame(profiles) and library_of(profiles) in FRAME_LIBRARIES and hasattr(profiles, "shape"))


def read_profiles(profiles: Profiles | Source, form: Form = PLAIN) -> Source:
    """Read any form that is in memory."""
    form.checked()
    library, is_table = library_in(profiles), form.is_binary and _is_named_table(profiles)
    if library == "dask":
        raise TypeError(
            "this needs all its data in memory, and takes no Dask array; pass a sample, such as "
            "profiles[:100_000].compute()"
        )
    if is_table:
        if form.member_axis not in (None, 1, -1):
            raise ValueError(f"a frame has a column for each member, so member_axis={form.member_axis} cannot apply")
        profiles, form = by_name(profiles), form._replace(member_axis=None, any_order=True)
    if isinstance(profiles, Source):
        source = profiles
    elif is_member_list(profiles):
        source = _read_members(*list_members(profiles, form), form)
        source.is_table = is_table
    else:
        source = _read_array(profiles, form)
    source.library = source.library or library
    form.check_shape(source.members, source.classes)
    if form.classes is not None:
        source.check_classes(form.classes)
    return source
