"""The kernels behind `fastfusion.convert`."""

from __future__ import annotations

import functools
import math

import numpy as np

from fastfusion.engine.runtime.compiler import JIT_DISABLED
from fastfusion.engine.runtime.tasks import address_of, task
from fastfusion.engine.runtime.threads import run_task
from fastfusion.engine.simd.lanes import any_lane, full_like, max_across, narrow, vmax, where, widen
from fastfusion.engine.simd.maths import exp2
from fastfusion.engine.simd.memory import LanesPointer, advance, as_doubles, as_scalars, as_words, zeros_at
from fastfusion.engine.stages.plan import CLEAN, NORMALISED, SOME_ABSENT
from fastfusion.engine.stages.tile import Tile, holds_a_class, kernel, stage
from fastfusion.execution.program import Program
from fastfusion.execution.recipe import Recipe, Setting
from fastfusion.inputs.arrays import copy_into, working_dtype
from fastfusion.inputs.source import Source

_MOST_PROGRAMS = 64  # each temperature has its own


@stage
def _mark_nan_rows(tile: Tile, plan_address: int) -> int:
    """Any score is allowed. A row with a NaN counts as absent, so the driver makes its result NaN."""
    absent = zeros_at(tile.supports)
    for j in range(tile.columns):
        value = tile.supports[j]
        absent, tile.supports[j] = where(value != value, 1, absent), where(value != value, 0, value)
    if tile.across_classes:
        absent = max_across(absent)
    tile.weights[tile.members + 1] = 1 - absent
    return SOME_ABSENT if any_lane(absent > 0) else CLEAN


@kernel
def _exponentiate(tile: Tile) -> int:
    scores, last = tile.supports, tile.columns - 1
    scores[last] = where(holds_a_class(tile, last), scores[last], -math.inf)
    top = full_like(scores[0], -math.inf)
    for j in range(tile.columns):
        top = vmax(top, scores[j])
    if tile.across_classes:
        top = max_across(top)
    for j in range(tile.columns):
        # In float64, where a large gap keeps its digits, and in halves, since it could overflow.
        gap = where(scores[j] == top, 0, widen(scores[j]) * 0.5 - widen(top) * 0.5)
        tile.fused[j] = narrow(exp2(gap / tile.doubles[0]), top)
    return 0


@functools.lru_cache(maxsize=_MOST_PROGRAMS)
def _softmax_program(classes: int, dtype: np.dtype, temperature: float) -> Program:
    divisor = np.array([max(temperature * math.log(2) / 2, math.ulp(0))])
    recipe = Recipe(_exponentiate, 30, "row", doubles=divisor, repair=_mark_nan_rows)
    return Program(recipe, Setting(1, classes, dtype, False), NORMALISED)


def softmax(scores: np.ndarray, temperature: np.ndarray, threads: int | None = None) -> np.ndarray:
    """Each row of scores goes through the driver as a profile of one member."""
    if JIT_DISABLED:
        from fastfusion import reference

        return reference.softmax(scores, temperature)
    dtype, classes = working_dtype(scores.dtype), scores.shape[-1]
    out = np.empty(scores.shape, dtype)
    if temperature.size > _MOST_PROGRAMS:
        wide = scores.astype(float)
        top = wide.max(axis=-1, keepdims=True)
        with np.errstate(all="ignore"):
            gaps = np.where(wide == top, 0, (wide / 2 - top / 2) / temperature[..., None] * 2)
        copy_into(out, softmax(gaps, np.ones(()), threads))
    elif temperature.ndim:
        for index in np.ndindex(temperature.shape):
            own = (slice(None) if size == 1 else at for at, size in zip(index, temperature.shape, strict=True))
            rows = (..., *own, slice(None))
            out[rows] = softmax(scores[rows], temperature[index], threads)
    elif out.size:
        program, profiles = _softmax_program(classes, dtype, float(temperature)), scores[..., None, :]
        for start, stop, sources in Source(profiles, profiles.shape, dtype).pieces():
            program.run(sources, out.reshape(-1, classes)[start:stop], threads)
    return out


@task
def _weigh(scratch: LanesPointer, start: int, stop: int, distances: int, labels: int, sizes: int, out: int) -> int:
    neighbours, classes, sums = as_words(sizes)[0], as_words(sizes)[1], as_doubles(scratch)
    for sample in range(start, stop):
        row, codes = advance(as_scalars(distances, scratch), sample * neighbours), as_words(labels)
        nearest, total = math.inf, 0.0
        for k in range(neighbours):
            nearest = row[k] if row[k] < nearest else nearest
        for j in range(classes):
            sums[j] = 0.0
        for k in range(neighbours if nearest < math.inf else 0):
            weight = 1.0 if row[k] == nearest else nearest / row[k]  # relative to the nearest, none overflows
            sums[codes[sample * neighbours + k]] += weight
            total += weight
        for j in range(classes):
            as_scalars(out, scratch)[sample * classes + j] = sums[j] / total if total > 0 else 1 / classes
    return 0


def weigh_neighbours(distances: np.ndarray, labels: np.ndarray, classes: int, threads: int | None = None) -> np.ndarray:
    distances, labels = np.ascontiguousarray(distances), np.ascontiguousarray(labels, np.int64)
    sizes, out = (
        np.array([distances.shape[-1], classes], np.int64),
        np.empty((*distances.shape[:-1], classes), distances.dtype),
    )
    arguments = tuple(map(address_of, (distances, labels, sizes, out)))
    run_task(_weigh.address(out.dtype), arguments, out.size // classes, 2.0 * sizes.sum(), 8 * classes, threads)
    return out
