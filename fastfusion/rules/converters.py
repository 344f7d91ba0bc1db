"""The kernels behind `fastfusion.convert`."""

from __future__ import annotations

import math

import numpy as np

from fastfusion.engine.runtime.compiler import JIT_DISABLED
from fastfusion.engine.runtime.tasks import address_of, task
from fastfusion.engine.runtime.threads import run_task
from fastfusion.engine.simd.memory import LanesPointer, advance, as_doubles, as_scalars, as_words
from fastfusion.inputs.arrays import block_indices, copy_into, working_dtype
from fastfusion.inputs.decoding import MOST_PROGRAMS, decode_rows, decoder
from fastfusion.inputs.source import BLOCK_VALUES


def softmax(scores: np.ndarray, temperature: np.ndarray, threads: int | None = None) -> np.ndarray:
    if JIT_DISABLED:
        from fastfusion import reference

        return reference.softmax(scores, temperature)
    dtype, classes = working_dtype(scores.dtype), scores.shape[-1]
    out = np.empty(scores.shape, dtype)
    if temperature.size > MOST_PROGRAMS:
        wide = scores.astype(float)
        top = wide.max(axis=-1, keepdims=True)
        with np.errstate(all="ignore"):
            gaps = np.where(wide == top, 0, (wide / 2 - top / 2) / temperature[..., None] * 2)
        copy_into(out, softmax(gaps, np.ones(()), threads))
    elif temperature.ndim:
        for index in np.ndindex(temperature.shape):
            places = (slice(None) if size == 1 else at for at, size in zip(index, temperature.shape, strict=True))
            rows = (..., *places, slice(None))
            out[rows] = softmax(scores[rows], temperature[index], threads)
    elif out.size:
        program = decoder("scores", classes, dtype, float(temperature))
        for index in block_indices(scores.shape[:-1], max(4 * BLOCK_VALUES // classes, 1)):  # bounds any copy
            decode_rows(program, scores[index], out[index], threads)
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
        if nearest < math.inf:
            for k in range(neighbours):
                weight = 1.0 if row[k] == nearest else nearest / row[k]  # relative to the nearest, none overflows
                sums[codes[sample * neighbours + k]] += weight
                total += weight
        for j in range(classes):
            as_scalars(out, scratch)[sample * classes + j] = sums[j] / total if total > 0 else 1 / classes
    return 0


def weigh_neighbours(distances: np.ndarray, labels: np.ndarray, classes: int, threads: int | None = None) -> np.ndarray:
    distances, labels = np.ascontiguousarray(distances), np.ascontiguousarray(labels, np.int64)
    sizes = np.array([distances.shape[-1], classes], np.int64)
    out = np.empty((*distances.shape[:-1], classes), distances.dtype)
    arguments = tuple(map(address_of, (distances, labels, sizes, out)))
    run_task(_weigh.address(out.dtype), arguments, out.size // classes, 2.0 * sizes.sum(), 8 * classes, threads)
    return out
