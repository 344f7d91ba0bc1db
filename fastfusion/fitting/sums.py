"""The sums that fits accumulate: in float64, in one compiled pass that also checks the values.

`fastfusion/reference/_sums.py` defines each in NumPy.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from fastfusion.engine.runtime.compiler import JIT_DISABLED, Kernel, inlined, lane_count
from fastfusion.engine.runtime.tasks import address_of, task
from fastfusion.engine.runtime.threads import fixed_chunk, run_task
from fastfusion.engine.simd.lanes import any_lane, any_suspect, fma, full_like, lane_numbers, where, widen, worse
from fastfusion.engine.simd.memory import (
    LanesPointer,
    Scalars,
    advance,
    as_doubles,
    as_scalars,
    as_wide,
    as_words,
    load_some,
    prefetch,
    read_record,
    store,
    width_of,
    zeros_at,
)
from fastfusion.engine.stages.blocks import GROUP, add_group_of_products
from fastfusion.fitting.excerpts import merge_excerpts, take_excerpt
from fastfusion.fitting.training import Training, fill_absent
from fastfusion.inputs.source import Source

_AT_ONCE = 16  # samples whose errors are multiplied in registers before a sum in memory is updated
_GRAM_AT_ONCE = 48
_MOST_SLOTS, _SLOTS_BYTES = 16, 2**26
_AHEAD = 1024
_PRESENCE_BLOCK = 2**15

Sums = dict[str, np.ndarray]


class _Data(NamedTuple):
    sources: int  # as for the driver
    parts: int
    members: int
    classes: int
    columns: int
    weights: int
    sample_step: int  # between weights
    member_step: int
    chunk: int
    slots: int  # how many copies of the sums there are, so that threads never share one
    slot_bytes: int


@inlined
def _row(data: _Data, sample: int, member: int, like: LanesPointer) -> Scalars:
    part, offset = (0, member * data.classes) if data.parts == 1 else (member, 0)
    table = as_words(data.sources)
    row = advance(as_scalars(table[2 * part], like), sample * table[2 * part + 1] + offset)
    prefetch(advance(row, _AHEAD))
    return row


@inlined
def _weight(data: _Data, sample: int, member: int) -> float:
    return as_doubles(data.weights)[sample * data.sample_step + member * data.member_step]


@inlined
def _slot(data: _Data, start: int, sums: int) -> int:
    return sums + start // data.chunk % data.slots * data.slot_bytes


@task
def _class_sums(scratch: LanesPointer, start: int, stop: int, address: int, slots: int, _: int, __: int) -> int:
    data, lanes, worst = read_record(_Data, address), width_of(scratch), zeros_at(scratch)
    out = _slot(data, start, slots)
    vectors = data.classes // lanes + 1
    # The lane after the last class counts the weights.
    one = where(lane_numbers(widen(worst)) == data.classes % lanes, 1, widen(worst))
    for sample in range(start, stop):
        for i in range(data.members):
            row, weight = _row(data, sample, i, scratch), _weight(data, sample, i)
            sums = advance(as_wide(out, scratch), (as_words(data.columns)[sample] * data.members + i) * vectors)
            for j in range(vectors):
                value = load_some(advance(row, j * lanes), data.classes - j * lanes, scratch)
                worst = worse(worst, value)
                sums[j] = fma(widen(value) + one if j == vectors - 1 else widen(value), weight, sums[j])
    return start + 1 if any_suspect(worst) else 0


@task
def _hits(scratch: LanesPointer, start: int, stop: int, address: int, slots: int, _: int, __: int) -> int:
    data, lanes, worst = read_record(_Data, address), width_of(scratch), zeros_at(scratch)
    out = _slot(data, start, slots)
    for sample in range(start, stop):
        truth = as_words(data.columns)[sample]
        for i in range(data.members):
            row, weight, beaten = _row(data, sample, i, scratch), _weight(data, sample, i), False
            for first in range(0, data.classes, lanes):
                value = load_some(advance(row, first), data.classes - first, scratch)
                worst = worse(worst, value)
                is_earlier = lane_numbers(value) < truth - first
                beaten |= any_lane((value > row[truth]) | ((value == row[truth]) & is_earlier))
            sums = advance(as_doubles(out), 2 * (truth * data.members + i))
            sums[0] += weight * (1 - beaten)
            sums[1] += weight
    return start + 1 if any_suspect(worst) else 0


@task
def _error_moments(scratch: LanesPointer, start: int, stop: int, address: int, slots: int, _: int, __: int) -> int:
    data, lanes, worst = read_record(_Data, address), width_of(scratch), zeros_at(scratch)
    out = _slot(data, start, slots)
    size, errors, zero = data.members + 1, as_wide(scratch, scratch), widen(worst)
    weighted = advance(errors, size * _AT_ONCE)
    for group in range(start, stop, _AT_ONCE):
        count = _AT_ONCE if group + _AT_ONCE <= stop else stop - group
        for first in range(0, data.classes, lanes):
            for s in range(count):
                target = where(lane_numbers(zero) == as_words(data.columns)[group + s] - first, 1, zero)
                for i in range(data.members):
                    value = load_some(advance(_row(data, group + s, i, scratch), first), data.classes - first, scratch)
                    errors[i * _AT_ONCE + s], worst = target - widen(value), worse(worst, value)
                errors[data.members * _AT_ONCE + s] = full_like(zero, 1)
            sums = advance(as_wide(out, scratch), first // lanes * (size * (size + 1) // 2))
            for i in range(size):
                for s in range(count):
                    weighted[s] = errors[i * _AT_ONCE + s] * _weight(data, group + s, 0)
                for k in range(i + 1):
                    total = zero
                    for s in range(count):
                        total = fma(weighted[s], errors[k * _AT_ONCE + s], total)
                    sums[k] += total
                sums = advance(sums, i + 1)
    return start + 1 if any_suspect(worst) else 0


@task
def _gram(scratch: LanesPointer, start: int, stop: int, address: int, slots: int, _: int, __: int) -> int:
    """Fills the lower triangle, and some places above it, as sums[group of rows, vector of columns, row]."""
    data, lanes, worst = read_record(_Data, address), width_of(scratch), zeros_at(scratch)
    size, rows = data.members * data.classes, as_wide(scratch, scratch)
    vectors, sums = (size + lanes - 1) // lanes, as_wide(_slot(data, start, slots), scratch)
    for k in range((_GRAM_AT_ONCE + 2) * vectors):  # the last group of rows may reach into the next sample
        rows[k] = 0
    for group in range(start, stop, _GRAM_AT_ONCE):
        count = _GRAM_AT_ONCE if group + _GRAM_AT_ONCE <= stop else stop - group
        for s in range(count):
            root, flat = math.sqrt(_weight(data, group + s, 0)), as_doubles(advance(rows, s * vectors))
            for i in range(data.members):  # each store's tail of zeros is overwritten by the next
                row = _row(data, group + s, i, scratch)
                for first in range(0, data.classes, lanes):
                    value = load_some(advance(row, first), data.classes - first, scratch)
                    worst = worse(worst, value)
                    store(advance(flat, i * data.classes + first), widen(value) * root)
        for i in range(0, size, GROUP):
            factors, steps = advance(as_doubles(rows), i), (vectors, vectors * lanes)
            for v in range(min(i + GROUP - 1, size - 1) // lanes + 1):
                target = advance(sums, i * vectors + v * GROUP)
                add_group_of_products(advance(rows, v), count, steps, factors, 0.0, target, 0, False)
    return start + 1 if any_suspect(worst) else 0


def _unpack_gram(packed: np.ndarray, members: int, classes: int) -> np.ndarray:
    square = packed.swapaxes(1, 2).reshape(len(packed) * GROUP, -1)
    lower = np.tril(square[: members * classes, : members * classes])
    return lower + np.tril(lower, -1).T


def _unpack_moments(packed: np.ndarray, members: int, classes: int) -> np.ndarray:
    triangle = packed.swapaxes(1, 2).reshape(-1, packed.shape[1])[:classes]
    moments, (rows, columns) = np.empty((classes, members + 1, members + 1)), np.tril_indices(members + 1)
    moments[:, rows, columns] = moments[:, columns, rows] = triangle
    return moments


class _Pass(NamedTuple):
    kernel: Kernel
    twin: str
    packed_shape: Callable[[int, int, int], tuple[int, ...]]  # for members, classes and lanes
    unpack: Callable[[np.ndarray, int, int], np.ndarray]
    steps: Callable[[int, int], float] = lambda members, classes: 2  # roughly, for each vector of supports


_CLASS_SUMS = _Pass(
    _class_sums,
    "class_sums",
    lambda members, classes, lanes: (classes, members, (classes // lanes + 1) * lanes),
    lambda packed, members, classes: packed[:, :, : classes + 1].copy(),
)
_HITS = _Pass(_hits, "hits", lambda members, classes, lanes: (classes, members, 2), lambda packed, *_: packed)
_MOMENTS = _Pass(
    _error_moments,
    "error_moments",
    lambda members, classes, lanes: (-(-classes // lanes), (members + 1) * (members + 2) // 2, lanes),
    _unpack_moments,
    lambda members, classes: members,
)
_GRAM = _Pass(
    _gram,
    "gram",
    lambda members, classes, lanes: (-(-members * classes // GROUP), -(-members * classes // lanes), GROUP, lanes),
    _unpack_gram,
    lambda members, classes: members * classes / 6,
)
KERNELS = _class_sums, _hits, _error_moments, _gram


def _repaired(training: Training, fill: bool) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Clean blocks with their columns and (n, L) weights. An absent row is filled in, or else has no weight."""
    for start, block in training.source.checked_blocks(training.omit):
        present, samples = fill_absent(block), slice(start, start + len(block))
        counted = present | present.any(axis=1, keepdims=True) if fill else present
        block += 0  # turns -0 into 0
        yield block, training.columns[samples], counted * training.weights[samples, None]


def _accumulate(which: _Pass, training: Training, fill: bool) -> np.ndarray:
    source = training.source
    members, classes, lanes = source.members, source.classes, lane_count(source.dtype)
    shape = which.packed_shape(members, classes, lanes)
    if JIT_DISABLED:
        from fastfusion.reference import _sums

        parts = (getattr(_sums, which.twin)(*block) for block in _repaired(training, fill))
        return sum(parts, which.unpack(np.zeros(shape), members, classes))

    cost = members * (classes / lanes + 1) * which.steps(members, classes)
    slot_bytes = 8 * math.prod(shape)
    slots = int(np.clip(min(_SLOTS_BYTES / slot_bytes, source.count * cost / 100_000), 1, _MOST_SLOTS))
    packed = np.zeros((slots, math.prod(shape) + 16))  # the gap keeps threads off each other's cache lines
    scratch = 8 * lanes * max((members + 2) * _AT_ONCE, (_GRAM_AT_ONCE + 2) * shape[1] if which is _GRAM else 0)

    def add(sources: np.ndarray, columns: np.ndarray, weights: np.ndarray) -> bool:
        fields = address_of(sources), len(sources), members, classes, address_of(columns), address_of(weights)
        steps, chunk = [stride // 8 for stride in weights.strides], fixed_chunk(len(columns), cost, slots)
        record = np.array(_Data(*fields, steps[0], steps[1], chunk, slots, packed.strides[0]), np.int64)
        kernel, arguments = which.kernel.address(source.dtype), (address_of(record), address_of(packed), 0, 0)
        return run_task(kernel, arguments, len(columns), cost, scratch, training.threads, slots) is None

    weights = np.broadcast_to(training.weights[:, None], (source.count, members))
    if not all(add(table, training.columns[a:b], weights[a:b]) for a, b, table in source.pieces()):
        packed[...] = 0  # some value needs clipping, omitting or refusing
        for block, columns, block_weights in _repaired(training, fill):
            for _, _, table in Source(block, block.shape, source.dtype).pieces():
                add(table, columns, block_weights)
    return which.unpack(packed.sum(axis=0)[: math.prod(shape)].reshape(shape), members, classes)


def _tally(training: Training) -> np.ndarray:
    """For each class, the weight of its samples, and the count of those that have any."""
    classes = len(training.classes)
    if training.weights.strides == (0,):  # no weights were given
        return np.tile(np.bincount(training.columns, minlength=classes).astype(float), (2, 1))
    return np.array([np.bincount(training.columns, w, classes) for w in (training.weights, training.weights > 0)])


def _presence(training: Training) -> np.ndarray:
    """1 for each member that is present in some sample with weight, else 0. It stops as soon as all have been seen."""
    is_seen = np.full(training.source.members, not training.omit)
    for start, block in training.source.checked_values(True, _PRESENCE_BLOCK) if training.omit else ():
        is_seen |= ~np.isnan(block[training.weights[start : start + len(block)] > 0, :, 0]).all(axis=0)
        if is_seen.all():
            break
    return is_seen.astype(float)


def _excerpt_rows(values: int) -> int:
    """About a megabyte, but enough rows to settle a temperature unless the profiles are huge."""
    return max(min(2**17 // values, 2048), min(2**21 // values, 256), 8)


def _excerpt(training: Training) -> np.ndarray:
    source = training.source
    return take_excerpt(source, training.columns, training.weights, _excerpt_rows(source.members * source.classes))


class Sum(NamedTuple):
    compute: Callable[[Training], np.ndarray]
    shape: Callable[[int, int], tuple[int, ...]]  # for L and c, with -1 for any length
    merge: Callable[[np.ndarray, np.ndarray], np.ndarray] = np.add


# These names are part of the model file format.
SUMS = {
    "tally": Sum(_tally, lambda L, c: (2, c)),
    "class_sums": Sum(lambda t: _accumulate(_CLASS_SUMS, t, fill=False), lambda L, c: (c, L, c + 1)),
    "filled_class_sums": Sum(lambda t: _accumulate(_CLASS_SUMS, t, fill=True), lambda L, c: (c, L, c + 1)),
    "hits": Sum(lambda t: _accumulate(_HITS, t, fill=False), lambda L, c: (c, L, 2)),
    "error_moments": Sum(lambda t: _accumulate(_MOMENTS, t, fill=True), lambda L, c: (c, L + 1, L + 1)),
    "gram": Sum(lambda t: _accumulate(_GRAM, t, fill=True), lambda L, c: (L * c, L * c)),
    "presence": Sum(_presence, lambda L, c: (L,), np.maximum),
    "excerpt": Sum(
        _excerpt, lambda L, c: (-1, 2 + L * c), lambda a, b: merge_excerpts(a, b, _excerpt_rows(a.shape[1] - 2))
    ),
}


def merge_sums(some: Sums, others: Sums) -> Sums:
    return {name: SUMS[name].merge(some[name], others[name]) for name in some}
