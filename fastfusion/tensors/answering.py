"""One call on tensors: check the values if they can be read, fuse them, and give the result the input's layout."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from fastfusion.inputs.forms import Form, read_profiles
from fastfusion.inputs.plausibility import refuse_implausible, refuse_label_maps
from fastfusion.inputs.source import Source
from fastfusion.tensors.by_member import Array
from fastfusion.tensors.evaluation import Task, blanked, evaluate, first_best
from fastfusion.tensors.operations import Operations
from fastfusion.tensors.reading import Reading
from fastfusion.tensors.values import LARGEST_ADDED_LOGIT, Checked, check_values

_UNKNOWN = math.nan, math.nan  # The bounds of values that cannot be read.
_MOST_COPIED = 2**14  # Each member's values that are fetched from a device, to judge whether they are plausible.


class Inspector(NamedTuple):
    """What an eager call looks at on the host, so that it raises what the same call on NumPy arrays would."""

    profiles: Any
    form: Form
    read: Callable[[Any], Source] | None = None

    def source(self, xp: Operations, view: Callable[[Array], Array] = lambda array: array) -> Source:
        def on_host(entry: Any) -> Any:
            return xp.to_host(view(entry)) if xp.owns(entry) else view(entry) if hasattr(entry, "dtype") else entry

        if isinstance(self.profiles, Mapping):
            copy: Any = {name: on_host(entry) for name, entry in self.profiles.items()}
        elif isinstance(self.profiles, list | tuple):
            copy = [on_host(entry) for entry in self.profiles]
        else:
            copy = on_host(self.profiles)
        return read_profiles(copy, self.form) if self.read is None else self.read(copy)

    def refuse_implausible(self, xp: Operations, task: Task, reading: Reading) -> None:
        """On the CPU all the values are at hand. From any other device, only a few samples are fetched."""
        if self.form.sanity_check:
            source = self.source(xp) if xp.is_on_host else self.source(xp, lambda array: self._thinned(array, reading))
            refuse_implausible(source, self.form)
            if task.rule == "majority_vote":
                refuse_label_maps(source, self.form)

    def _thinned(self, array: Array, reading: Reading) -> Array:
        form, is_whole = self.form, hasattr(self.profiles, "dtype")
        is_score = form.is_binary and form.class_axis is None and (is_whole or array.ndim < 2 or array.shape[-1] > 2)
        kept = set() if is_score else {(-1 if form.class_axis is None else form.class_axis) % array.ndim}
        if is_whole:
            kept.add((-1 - len(kept) if form.member_axis is None else form.member_axis) % array.ndim)
            if len(kept) == 1 and not is_score:  # The members are last, so the classes come before them.
                kept.add(array.ndim - 2)
        sizes = {axis: size for axis, size in enumerate(array.shape) if axis not in kept}
        steps = dict.fromkeys(sizes, 1)
        # Three entries stay on every axis, because a last axis of one or two would be taken for binary classes.
        while sizes and max(sizes.values()) >= 6 and math.prod(sizes.values()) * reading.shape[1] > _MOST_COPIED:
            longest = max(sizes, key=sizes.__getitem__)
            sizes[longest], steps[longest] = (sizes[longest] + 1) // 2, steps[longest] * 2
        return array[tuple(slice(None, None, steps.get(axis, 1)) for axis in range(array.ndim))]


def check(xp: Operations, task: Task, reading: Reading, bounds: tuple[float, float] = _UNKNOWN) -> Checked:
    """`bounds` are those of all the values, if they are known."""
    link = "softmax" if task.kind.is_logits and task.kind.is_exclusive else task.kind.link
    checked = check_values(xp, reading.numbers, link, reading.shape, task.fewest_present, bounds)
    checked.values.is_exclusive = task.kind.is_exclusive
    return checked


def fuse_tensors(
    xp: Operations, task: Task, numbers: Mapping[str, Array], reading: Reading, inspector: Inspector
) -> Array:
    """What the task's output names. A bad value raises if the values can be read, and blanks its sample if not."""
    if xp.can_branch and task.adds_logits:
        quickly, carefully = (
            partial(fuse_unseen, xp, task, numbers, reading, bounds) for bounds in (ordinary_bounds(task), _UNKNOWN)
        )
        return xp.branch(are_ordinary(xp, task, reading), quickly, carefully)
    if xp.is_traced or 0 in reading.arrays[0].shape:
        return fuse_unseen(xp, task, numbers, reading)

    bounds = xp.bounds(reading.arrays)
    # A list of logits can be misread only if some member's could be probabilities.
    is_each_bounded = len(bounds) == reading.shape[0] > 1
    if not (task.kind.is_logits and is_each_bounded and (abs(bounds - 0.5).max(axis=1) > 0.5).all()):
        inspector.refuse_implausible(xp, task, reading)
    checked = check(xp, task, reading, (float(bounds.min()), float(bounds.max())))
    if checked.is_refused is not None and bool(xp.namespace.any(checked.is_refused)):
        raise inspector.source(xp).explain_bad_value(inspector.form.omit)
    return _answer(task, numbers, reading, checked._replace(is_refused=None))


def fuse_unseen(
    xp: Operations, task: Task, numbers: Mapping[str, Array], reading: Reading, bounds: tuple[float, float] = _UNKNOWN
) -> Array:
    """Without a look at the values. `bounds` are what may be assumed of them."""
    return _answer(task, numbers, reading, check(xp, task, reading, bounds))


def ordinary_bounds(task: Task) -> tuple[float, float]:
    """Values between these need none of the guards against NaN, infinities and lost digits."""
    return (-LARGEST_ADDED_LOGIT, LARGEST_ADDED_LOGIT) if task.kind.is_logits else (0.0, 1.0)


def are_ordinary(xp: Operations, task: Task, reading: Reading) -> Array:
    low, high = ordinary_bounds(task)
    are_inside = (reading.numbers >= low) & (reading.numbers <= high)
    return xp.namespace.all(reduce(operator.and_, xp.rows(are_inside)))


def _answer(task: Task, numbers: Mapping[str, Array], reading: Reading, checked: Checked) -> Array:
    """Labels are column numbers, and the top k are followed by their columns."""
    xp = checked.values.xp
    result = evaluate(task, numbers, checked.values)
    if type(result) is tuple:
        return tuple([_laid_out(xp, blanked(checked, part), reading, not task.kind.is_exclusive) for part in result])
    if task.output == "labels":
        labels = blanked(checked, first_best(xp, task, numbers, xp.detached(result)), -1.0)
        return xp.integers(_laid_out(xp, labels, reading, task.multi_label))
    if isinstance(task.output, int):
        columns = xp.argsort(result, -1, descending=True)[..., : task.output]
        top = xp.concat(
            [blanked(checked, xp.take_along(result, columns, -1)), blanked(checked, xp.floats(columns), -1.0)]
        )
        return top[0] if reading.is_one_profile else top
    if task.output == "function" and task.kind.is_binary:
        return _laid_out(xp, blanked(checked, result[..., 1:]), reading, is_per_class=False)
    return _laid_out(xp, blanked(checked, result), reading, is_per_class=True)


def _laid_out(xp: Operations, result: Array, reading: Reading, is_per_class: bool) -> Array:
    result = result[0] if reading.is_one_profile else result
    if not is_per_class:
        return result[..., 0]
    return result if reading.class_axis is None else xp.moveaxis(result, -1, reading.class_axis)


def labels_from_columns(xp: Operations, columns: Array, classes: np.ndarray) -> Array:
    """Labels that are numbers stay with the tensor. A traced sample with no answer gets a number that is no class."""
    if not xp.can_hold(classes):
        if not xp.can_read(columns):
            raise TypeError(
                f"traced code cannot return labels such as {classes[0]!r}, which its library cannot hold; take the "
                "argmax of predict_proba, and look it up in classes_ afterwards"
            )
        return classes.take(xp.to_host(columns).astype(np.int64))
    if xp.is_traced:
        no_class = np.nan if classes.dtype.kind == "f" else min(int(classes.min()), 0) - 1
        classes = np.append(classes if classes.dtype.kind == "f" else classes.astype(np.int64), no_class)
    return xp.look_up(xp.exactly(classes), columns)
