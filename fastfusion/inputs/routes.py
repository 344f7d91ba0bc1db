"""Finding how the engine can read arrays, and write their results, where they lie."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastfusion.engine.program import Layout, Program
from fastfusion.engine.runtime.tasks import address_of
from fastfusion.engine.simd.memory import STREAM_BYTES
from fastfusion.engine.stages.plan import PART_WORDS, ROUTE_WORDS, Route
from fastfusion.inputs.arrays import BFLOAT16, FLOAT16, FLOAT32

_HALVES = {FLOAT16: "float16", BFLOAT16: "bfloat16"}
_SHORT_RUN = 16  # samples; shorter runs leave most lanes idle, so copying is quicker
_LONG_RUN = 1024
_STREAMED_BYTES = 2**22


class Trip(NamedTuple):
    program: Program
    layout: Layout
    route: np.ndarray  # a `Route`, then its `Part`s
    samples: int
    arrays: Sequence[np.ndarray]  # each has as many parts as the others

    def run(self, threads: int | None) -> bool:
        """Whether every value was good."""
        return self.program.run(self.layout, self.route, self.samples, threads)


def _merged_axes(shape: tuple[int, ...], inputs: set[tuple[int, ...]], out: tuple[int, ...]) -> list[list[int]]:
    """The size and the number of each axis, innermost first, once those that follow on in memory have been joined."""
    merged: list[list[int]] = []
    for axis in sorted(range(len(shape)), key=lambda axis: max(abs(steps[axis]) for steps in inputs)):
        if shape[axis] == 1:
            continue
        if merged and all(steps[axis] == steps[merged[-1][1]] * merged[-1][0] for steps in (*inputs, out)):
            merged[-1][0] *= shape[axis]
        else:
            merged.append([shape[axis], axis])
    return merged


def _may_stream(route: Route, layout: Layout, program: Program, out: np.ndarray) -> bool:
    """Whether the result is too large for the cache, and the sink writes it in aligned stretches."""
    is_dense = route.out_step == program.results <= program.setup.setting.classes
    if out.nbytes < _STREAMED_BYTES or layout.across_classes or not (layout.is_out_planar or is_dense):
        return False
    # A thread's chunk may start anywhere in a run but the first.
    steps = route.out_class_step * layout.is_out_planar, route.out_run_step, route.run * bool(route.out_run_step)
    return not any(size % STREAM_BYTES for size in (route.out, *(step * out.itemsize for step in steps)))


def _trip(program: Program, storage: str, arrays: Sequence[np.ndarray], out: np.ndarray) -> Trip | None:
    first, strides, leading = arrays[0], {array.strides for array in arrays}, out.shape[:-1]
    axes, item, width = _merged_axes(leading, strides, out.strides), first.itemsize, first.shape[-1]
    if len(axes) > 2:
        return None
    samples, run = math.prod(leading), axes[0][0] if axes else 1
    has_rows = width == 1 or all(stride[-1] == item for stride in strides)
    is_planar = bool(axes) and (width == 1 or not has_rows) and all(stride[axes[0][1]] == item for stride in strides)
    across_classes = has_rows and width > 1 and program.prefers_rows(samples)
    if not (has_rows or is_planar) or (run < min(_SHORT_RUN, samples) and not across_classes):
        return None

    def steps(array: np.ndarray) -> list[int]:
        return [array.strides[axis] // array.itemsize for _, axis in axes] + [0] * (2 - len(axes))

    members = first.shape[-2] if first.ndim > out.ndim else 1
    is_stacked = not is_planar and len(arrays) == 1 and (members == 1 or first.strides[-2] == width * item)
    parts = np.array([(address_of(array), *steps(array)) for array in arrays], np.int64)
    if members > 1 and not is_stacked:
        parts = parts.repeat(members, axis=0)
        parts[:, 0] += np.arange(members) * first.strides[-2]
    if is_planar and width > 1:
        gaps = np.repeat([array.strides[-1] for array in arrays], members)
        parts = parts.repeat(width, axis=0)
        parts[:, 0] += np.outer(gaps, np.arange(width)).ravel()

    out_step, out_run_step = steps(out)
    class_step = out.strides[-1] // out.itemsize if out.shape[-1] > 1 else 0
    size = 1 if is_planar else width * (members if is_stacked else 1)
    is_dense = size == width > 1 and not across_classes and bool((parts[:, 1] == width).all())
    layout = Layout(storage, is_planar, is_stacked, out_step == 1 and not across_classes, across_classes, is_dense)
    route = np.empty(ROUTE_WORDS + PART_WORDS * len(parts), np.int64)
    head = Route(run, len(parts), size, address_of(out), out_step, out_run_step, class_step, streams=False)
    route[:ROUTE_WORDS] = head._replace(streams=_may_stream(head, layout, program, out))
    route[ROUTE_WORDS:] = parts.ravel()
    return Trip(program, layout, route, samples, arrays)


def find_trip(program: Program, arrays: Sequence[np.ndarray], out: np.ndarray) -> Trip | None:
    """None where the arrays must be copied first.

    `out` is (..., results). There is one array (..., members, values), or else several (..., values) that hold
    each member's values in turn.
    """
    setting, stored = program.setup.setting, arrays[0].dtype
    storage = "full" if stored == setting.dtype else _HALVES.get(stored) if setting.dtype == FLOAT32 else None
    is_plain = (a.dtype == stored and a.flags.aligned and not isinstance(a, np.ma.MaskedArray) for a in arrays)
    if storage is None or not (all(is_plain) and out.flags.aligned):
        return None
    single = program.by_value()
    if single and setting.width == 1:
        return _trip(single, storage, arrays, out)
    if single and arrays[0].shape[-1] == setting.width:
        values = [array.swapaxes(-1, -2)[..., None] if array.ndim > out.ndim else array[..., None] for array in arrays]
        trip = _trip(single, storage, values, out[..., None])
        is_planar = trip and trip.layout.is_planar and trip.layout.is_out_planar
        if trip and is_planar and trip.route[0] >= min(_LONG_RUN, trip.samples):
            return trip
    return _trip(program, storage, arrays, out)
