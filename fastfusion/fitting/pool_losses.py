"""The pools' log losses and their gradients, each in one compiled pass, with a sample in each lane.

`fastfusion/reference/_losses.py` defines each in NumPy.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from fastfusion.engine.runtime.compiler import JIT_DISABLED, Kernel, inlined, lane_count
from fastfusion.engine.runtime.tasks import address_of, task
from fastfusion.engine.runtime.threads import fixed_chunk, run_task
from fastfusion.engine.simd.lanes import Lanes, fma, vmax, where, widen
from fastfusion.engine.simd.maths import LN2, exp2, exp2_at_most_1, log2
from fastfusion.engine.simd.memory import (
    LanesPointer,
    advance,
    as_doubles,
    as_scalars,
    as_wide,
    load,
    read_record,
    width_of,
    zeros_at,
)
from fastfusion.fitting.examples import Examples

STORED = np.dtype(np.float32)
_MOST_SLOTS = 16
_FAINTEST = -200  # the least log2 of a probability in a slope, so that no product is denormal
_MASKED = -1e30  # the score of a class that every member masks
_SMALLEST_ALPHA = 1e-5  # nearer 0 the power mean loses its digits, and is continued in a straight line


class _Pass(NamedTuple):
    values: int  # (tiles, c, L, lanes)
    columns: int  # as float64
    shares: int
    masks: int  # (tiles, c, lanes): what to add to the scores; 0 where no class is masked
    point: int  # the members' weights, the classes' biases, then the pool's own numbers
    size: int  # of the point; the sums are its slopes and then the loss
    members: int
    classes: int
    chunk: int
    slots: int  # how many copies of the sums there are, so that threads never share one
    slot_bytes: int


@inlined
def _cleared_sums(data: _Pass, scratch: LanesPointer) -> LanesPointer:
    sums = as_wide(scratch, scratch)
    for k in range(data.size + 1):
        sums[k] = 0
    return sums


@inlined
def _value(data: _Pass, first: int, member: int, column: int, like: LanesPointer) -> Lanes:
    offset = first * data.members * data.classes + (column * data.members + member) * width_of(like)
    return load(advance(as_scalars(data.values, like), offset), like)


@inlined
def _to_slopes(data: _Pass, first: int, scores: LanesPointer, sums: LanesPointer, like: LanesPointer) -> None:
    """Add the bias to the scores and their loss to the sums, and replace each by the loss's slope in it."""
    truth, share = (
        load(advance(as_doubles(data.columns), first), sums),
        load(advance(as_doubles(data.shares), first), sums),
    )
    bias, right = advance(as_doubles(data.point), data.members), zeros_at(sums)
    if data.masks:
        masks = advance(as_scalars(data.masks, like), first * data.classes)
        for j in range(data.classes):
            scores[j] += widen(load(advance(masks, j * width_of(like)), like))
    top, total = scores[0] + bias[0], right
    for j in range(data.classes):
        scores[j] += bias[j]
        top, right = vmax(top, scores[j]), where(truth == j, scores[j], right)
    for j in range(data.classes):
        scores[j] = exp2_at_most_1(vmax((scores[j] - top) * (1 / LN2), _FAINTEST))
        total += scores[j]
    sums[data.size] = fma(fma(log2(total), LN2, top - right), share, sums[data.size])
    scale = share / total
    for j in range(data.classes):
        scores[j] = scores[j] * scale - where(truth == j, share, 0)
        sums[data.members + j] += scores[j]


@inlined
def _add_to_slot(data: _Pass, start: int, sums: LanesPointer, slots: int) -> None:
    out, lanes = as_doubles(slots + start // data.chunk % data.slots * data.slot_bytes), width_of(sums)
    for k in range(data.size + 1):
        total = 0.0
        for lane in range(lanes):
            total += as_doubles(sums)[k * lanes + lane]
        out[k] += total


@task
def _linear_loss(scratch: LanesPointer, start: int, stop: int, address: int, slots: int, _: int, __: int) -> int:
    data = read_record(_Pass, address)
    point, sums = as_doubles(data.point), _cleared_sums(data, scratch)
    scores, floor = advance(sums, data.size + 1), point[data.size - 1]
    for first in range(start, stop, width_of(scratch)):
        for j in range(data.classes):
            total = zeros_at(sums)
            for i in range(data.members):
                total = fma(vmax(widen(_value(data, first, i, j, scratch)), floor), point[i], total)
            scores[j] = total
        _to_slopes(data, first, scores, sums, scratch)
        for j in range(data.classes):
            for i in range(data.members):
                sums[i] = fma(vmax(widen(_value(data, first, i, j, scratch)), floor), scores[j], sums[i])
    _add_to_slot(data, start, sums, slots)
    return 0


@task
def _power_loss(scratch: LanesPointer, start: int, stop: int, address: int, slots: int, _: int, __: int) -> int:
    data = read_record(_Pass, address)
    point, sums, tail = as_doubles(data.point), _cleared_sums(data, scratch), data.members + data.classes
    alpha, beta, epsilon = point[tail], point[tail + 1], point[tail + 2]
    scores = advance(sums, data.size + 1)
    rates = advance(scores, data.classes)  # of each class's score: in each weight, then in alpha, beta and epsilon
    for first in range(start, stop, width_of(scratch)):
        for j in range(data.classes):
            rate = advance(rates, j * (data.members + 3))
            total = logs = inverses = zeros_at(sums)
            for i in range(data.members):  # on its own, since the processor overlaps the steps of short loops only
                rate[i] = log2(widen(_value(data, first, i, j, scratch)) + epsilon)
            for i in range(data.members):
                power = exp2(rate[i] * alpha)
                part = power * point[i]
                total, logs, rate[i] = total + part, fma(part, rate[i], logs), power
                inverses += part / (widen(_value(data, first, i, j, scratch)) + epsilon)
            log_mean, scale = log2(total) * (LN2 / alpha), (beta / alpha) / total
            scores[j] = log_mean * beta
            for i in range(data.members):
                rate[i] = (rate[i] - total) * scale
            rate[data.members] = (logs * LN2 - log_mean * total) * scale
            rate[data.members + 1], rate[data.members + 2] = log_mean, inverses * scale * alpha
        _to_slopes(data, first, scores, sums, scratch)
        for j in range(data.classes):
            rate = advance(rates, j * (data.members + 3))
            for i in range(data.members):
                sums[i] = fma(rate[i], scores[j], sums[i])
            for k in range(3):
                sums[tail + k] = fma(rate[data.members + k], scores[j], sums[tail + k])
    _add_to_slot(data, start, sums, slots)
    return 0


KERNELS = _linear_loss, _power_loss


class PoolLosses:
    """Each loss is a sum over the samples, weighted by `shares`, and comes with its gradient."""

    def __init__(self, examples: Examples) -> None:
        self._examples, lanes = examples, lane_count(STORED)
        count, self._members, self._classes = examples.values.shape
        whole, rest = divmod(count, lanes)
        self._tiles = np.zeros((math.ceil(count / lanes), self._classes, self._members, lanes), STORED)
        by_sample = self._tiles.transpose(0, 3, 2, 1)
        by_sample[:whole] = examples.values[: count - rest].reshape(by_sample[:whole].shape)
        by_sample[whole:, :rest] = examples.values[count - rest :]
        self._padding = np.zeros(-count % lanes)
        self._columns = np.append(examples.columns, self._padding)
        self._masks = None
        if examples.masks is not None:
            offsets = np.pad(examples.masks, ((0, len(self._padding)), (0, 0))) * STORED.type(_MASKED)
            self._masks = np.ascontiguousarray(offsets.reshape(-1, lanes, self._classes).swapaxes(1, 2))

    def bias_curvature(self, variance: float) -> np.ndarray:
        """Roughly that of a mean log loss in each class's bias, whose prior has this variance."""
        frequencies = np.bincount(self._examples.columns, self._examples.shares, self._classes)
        return (frequencies + 1 / self._classes) / 8 + 1 / (variance * self._examples.worth)

    def linear(
        self, shares: np.ndarray, weights: np.ndarray, bias: np.ndarray, floor: float = -math.inf
    ) -> tuple[float, np.ndarray]:
        """For the scores bias[j] + Σ_i weights[i] max(value[i, j], floor). The slopes are in the weights and bias."""
        loss, slopes = self._run(_linear_loss, "linear_loss", shares, np.concatenate([weights, bias, [floor]]), 1)
        return loss, slopes[:-1]

    def power(
        self, shares: np.ndarray, weights: np.ndarray, bias: np.ndarray, alpha: float, beta: float, epsilon: float
    ) -> tuple[float, np.ndarray]:
        """For the power pool, with slopes in that order. The weights sum to 1, and are rescaled as they move."""
        safe_alpha = math.copysign(max(abs(alpha), _SMALLEST_ALPHA), alpha)
        point = np.concatenate([weights, bias, [safe_alpha, beta, epsilon]])
        loss, slopes = self._run(_power_loss, "power_loss", shares, point, 8, self._members + 3)
        return loss + slopes[-3] * (alpha - safe_alpha), slopes

    def _run(
        self, kernel: Kernel, twin: str, shares: np.ndarray, point: np.ndarray, steps: float, rates: int = 0
    ) -> tuple[float, np.ndarray]:
        """`steps` is a rough cost for each value, and `rates` how many vectors the kernel keeps for each class."""
        if JIT_DISABLED:
            from fastfusion.reference import _losses

            return getattr(_losses, twin)(
                self._examples.values, self._examples.columns, shares, point, self._examples.masks
            )
        count, lanes = len(self._columns), self._tiles.shape[-1]
        cost = self._classes * (self._members * steps + 4) * 2 / lanes
        slots = min(int(count * cost / 100_000) + 1, _MOST_SLOTS)
        sums = np.zeros((slots, len(point) + 17))  # the gap keeps threads off each other's cache lines
        shares = np.concatenate([shares, self._padding])
        arrays = self._tiles, self._columns, shares, self._masks, point
        addresses = (0 if array is None else address_of(array) for array in arrays)
        sizes = len(point), self._members, self._classes, fixed_chunk(count, cost, slots), slots, sums.strides[0]
        record = np.array([*addresses, *sizes], np.int64)
        scratch = 8 * lanes * (len(point) + 1 + self._classes * (1 + rates))
        arguments = address_of(record), address_of(sums), 0, 0
        run_task(kernel.address(STORED), arguments, count, cost, scratch, self._examples.threads, slots)
        total = sums.sum(axis=0)
        return float(total[len(point)]), total[: len(point)]
