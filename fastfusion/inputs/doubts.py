"""Warnings of mistakes that would give a confident wrong answer. They are judged on a few samples."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fastfusion.errors import warn
from fastfusion.inputs.forms import Form
from fastfusion.inputs.source import Source

Glance = Callable[[np.ndarray], bool]

_FIRST_ROWS = 64
_LOOSE_SUM = 0.1


def doubt(source: Source, form: Form, normaliser: str | None) -> bool:
    """Returns whether it warned. `normaliser` names what normalises the result without having been asked to."""
    if normaliser is None or not source.count or source.input not in ("probabilities", "multilabel_logits"):
        return False
    _, first_rows = next(source.checked_blocks(form.omit, _FIRST_ROWS * source.classes))
    sums = [total for total in first_rows.sum(axis=-1).ravel().tolist() if total == total]
    if sum(abs(total - 1) > _LOOSE_SUM for total in sums) <= len(sums) / 2:
        return False
    warn(
        f"{normaliser} normalises its result, but most rows do not sum to 1. Pass normalize=False for "
        "multi-label outputs, or normalize=True if this is what you want"
    )
    return True


def watch(array: np.ndarray, source: Source, form: Form, normaliser: str | None) -> Glance | None:
    """For later small arrays like this one, which drew no warning: a glance that says when to `doubt` again.

    `array` is the caller's whole array, or their first member.
    """
    if normaliser is None or source.input != "probabilities" or array.dtype.kind != "f":
        return None
    is_last_taken = isinstance(source.data, np.ndarray) and form.member_axis in (-1, array.ndim - 1)
    axis = ((-2 if is_last_taken else -1) if form.class_axis is None else form.class_axis) % array.ndim
    first_row: tuple = (*[0] * axis, slice(None), *[0] * (array.ndim - axis - 1))
    if source.classes > _FIRST_ROWS:
        return lambda later: abs(later[first_row].sum() - 1) > _LOOSE_SUM
    return lambda later: abs(sum(later[first_row].tolist()) - 1) > _LOOSE_SUM
