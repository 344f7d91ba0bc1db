"""Where a call's results go."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from fastfusion.engine.program import Program
from fastfusion.engine.stages.plan import LABELS
from fastfusion.errors import SampleError
from fastfusion.inputs.arrays import LABEL, empty_for_jax, library_of, tensor_array
from fastfusion.inputs.forms import Form
from fastfusion.inputs.frames import FrameSource
from fastfusion.inputs.names import given_classes
from fastfusion.inputs.source import Source


def sink_axes(program: Program) -> tuple[tuple[int, ...], np.dtype, bool]:
    """The shape and dtype of one sample's result, and whether that has a value for each class."""
    setup = program.setup
    is_label = setup.setting.output == LABELS
    is_bare = setup.positive_only or (is_label and not setup.setting.multi_label and setup.recipe.results is None)
    # A rule's own results are not classes, even where there happen to be as many.
    has_classes = setup.recipe.results is None or bool(setup.parts)
    is_per_class = has_classes and not is_bare and not setup.top and program.results == setup.setting.classes
    return () if is_bare else (program.results,), LABEL if is_label else setup.setting.dtype, is_per_class


def make_sink(program: Program, source: Source, out: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The array to return, and a view of it as (*leading, results)."""
    each, dtype, is_per_class = sink_axes(program)
    axis = source.class_axis if is_per_class and source.class_axis is not None else len(source.leading)
    shape = (*source.leading[:axis], *each, *source.leading[axis:])
    if out is None and source.library == "jax":
        out = empty_for_jax(shape, dtype)
    elif out is None:  # a frame keeps each column in one stretch
        out = np.empty(shape, dtype, "F" if isinstance(source, FrameSource) else "C")
    else:
        out = _claim_tensor(out) if library_of(out) == "torch" else out
        _check_out(out, shape, dtype, source.views())
    view = np.asarray(out)
    if not each:
        return out, view[..., None]
    return out, view if axis == len(source.leading) else np.moveaxis(view, axis, -1)


def _claim_tensor(out: Any) -> np.ndarray:
    """A view to write through. Autograd is told, so that it refuses a backward pass that needed the old values."""
    if out.requires_grad:
        raise ValueError("out takes part in a gradient, which a write from outside would spoil; leave it out")
    if not out.is_cpu:
        raise ValueError(f"out is on the device {out.device}, but these profiles are fused on the CPU; leave it out")
    if not out.is_inference():
        sys.modules["torch"].autograd.graph.increment_version(out)
    return tensor_array(out)


def _overlaps_itself(out: np.ndarray) -> bool:
    span = out.itemsize
    for step, size in sorted((abs(step), size) for step, size in zip(out.strides, out.shape, strict=True) if size > 1):
        if step < span:
            return True
        span += step * (size - 1)
    return False


def _check_out(out: object, shape: tuple[int, ...], dtype: np.dtype, inputs: list[np.ndarray]) -> None:
    if not isinstance(out, np.ndarray) or isinstance(out, np.ma.MaskedArray):
        raise TypeError(f"out must be a plain NumPy array, such as np.empty({shape}, '{dtype}'); got {type(out)}")
    if out.shape != shape:
        raise ValueError(f"out has the shape {out.shape}, but the result has {shape}")
    if out.dtype != dtype:
        raise TypeError(f"out has the dtype {out.dtype}, but the result for these profiles has {dtype}")
    if not out.flags.writeable:
        raise ValueError("out is read-only; pass an array that can be written")
    if out.size and _overlaps_itself(out):
        raise ValueError("out overlaps itself, as an expanded tensor does; pass an array with a place for each result")
    if any(np.may_share_memory(out, array) and _overlaps(out, array) for array in inputs):
        raise ValueError("out overlaps the profiles, which must not change; pass a separate array")


def _overlaps(out: np.ndarray, array: np.ndarray) -> bool:
    try:
        return np.shares_memory(out, array, max_work=100_000)  # type: ignore[arg-type]
    except RuntimeError:  # too hard to tell
        return True


def classes_of(form: Form, source: Source) -> np.ndarray:
    """Those that were fitted, else the frames' columns, else the columns' numbers."""
    if form.classes is not None:
        return form.classes
    return np.arange(source.classes) if source.class_names is None else given_classes(source.class_names)


def require_labels(columns: np.ndarray, form: Form, read: Callable[[], Source]) -> np.ndarray:
    """`read` gives the source, which only a message needs."""
    if form.omit and columns.size and columns.min() < 0:
        source = read() if columns.ndim else None
        if source and form.multi_label:
            columns = columns.min(axis=-1 if source.class_axis is None else source.class_axis)
        first = int(columns.argmin())
        sample, place = (source.position(first), source.name_sample(first)) if source else (0, "sample 0")
        mend = ", so it has no class; drop it, or use predict_proba, which gives NaN there"
        too_few = f"fewer than min_members={form.min_members} members are present for "
        raise SampleError(sample, place, too_few if form.min_members > 1 else "every member is absent for ", mend)
    return columns
