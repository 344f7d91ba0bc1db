"""Kalman filters that follow the coefficients of a softmax through a stream, with one filter in each lane.

A sample's score for class j is Σ_a coefficients[a] · logs[a, j] + bias[j], where `logs` has a row for the inner
model and one for each member. Each filter assumes another speed of drift, and the answer is their weighted mean.
`fastfusion/reference/_adaptive.py` defines the same in NumPy.
"""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

import numpy as np
from numba import types

from fastfusion.engine.runtime.compiler import JIT_DISABLED, Kernel, inlined, pasted
from fastfusion.engine.runtime.tasks import address_of
from fastfusion.engine.runtime.threads import run_task
from fastfusion.engine.simd.lanes import Lanes, fma, min_across, sum_across, vmax
from fastfusion.engine.simd.maths import LN2, exp2_at_most_1, log2
from fastfusion.engine.simd.memory import (
    CACHE_LINE,
    LanesPointer,
    Scalars,
    advance,
    as_doubles,
    as_wide,
    as_words,
    read_record,
    zeros_at,
)
from fastfusion.inputs.arrays import FLOAT64

Filters: TypeAlias = dict[str, np.ndarray]  # see `new_filters`

_DRIFTS = np.array([0, 1e-6, 6e-6, 4e-5, 3e-4, 2e-3, 1.5e-2, 0.1])  # the variance that a bias gains with each sample
_COUNT = len(_DRIFTS)
# Coefficients also drift back to their start, so that what no sample tells of stays within this variance of it.
_WIDEST = 30
_MOST_JOINT_CLASSES = 32  # with more, each bias has a variance but no covariances, whose cost grows as c³
_PIECE = 64  # samples between two judgements of the filters
_SEVERITY = 0.05  # how much of its log weight a filter loses for each unit of log loss
_LEAK = 0.002  # the share of all weight that goes back to every filter alike after each piece
_FAINTEST = -200  # the least log2 of a probability, so that no product is denormal


def new_filters(members: int, classes: int) -> Filters:
    """Filters that agree with the inner model. The last axis of each array but `seen` runs over the filters."""
    variances = _by_coefficient(members, classes, 0.03, 0.06, 0.1)
    joint = len(variances) - (classes if classes > _MOST_JOINT_CLASSES else 0)
    start = _by_coefficient(members, classes, 1, 0, 0)
    one_filter = {
        "means": start,
        "covariances": np.diag(variances[:joint])[np.tril_indices(joint)],  # the lower triangle, row by row
        "variances": variances[joint:],
        "earlier_means": np.stack([start, start]),  # as they were when the last piece began, and when this one did
        "losses": np.zeros(()),  # in this piece so far
    }
    filters = {name: np.repeat(values[..., None], _COUNT, axis=-1) for name, values in one_filter.items()}
    shares = 0.6 ** np.arange(_COUNT)  # the slow filters lead at first, since fast ones only add noise without drift
    return {**filters, "shares": shares / shares.sum(), "seen": np.zeros(2)}  # samples, and the sum of their weights


def _by_coefficient(members: int, classes: int, inner: float, all_members: float, each_bias: float) -> np.ndarray:
    return np.repeat([inner, all_members / members, each_bias], [1, members, classes])


def check(filters: Filters, members: int, classes: int) -> None:
    """Refuse filters from a file that the kernel would read past the end of, or could not learn from."""
    shapes = {name: values.shape for name, values in new_filters(members, classes).items()}
    if {name: values.shape for name, values in filters.items()} != shapes:
        raise ValueError(f"the filters do not fit {members} members and {classes} classes")
    if not all(values.dtype == FLOAT64 and np.isfinite(values).all() for values in filters.values()):
        raise ValueError("the filters hold values that are not finite numbers")


def coefficients(filters: Filters) -> np.ndarray:
    """The inner model's, the members' and then the biases."""
    return (filters["means"] * filters["shares"]).sum(axis=1)


class _Lesson(NamedTuple):
    """Addresses, and then sizes."""

    means: int
    covariances: int
    variances: int
    earlier_means: int
    losses: int
    shares: int
    seen: int
    noise: int  # the variance that each coefficient gains with each sample
    memory: int  # the share of its distance from the start that a coefficient keeps with each sample
    logs: int
    columns: int
    weights: int
    rows: int
    classes: int
    joint: int  # how many coefficients have covariances


@pasted
def _drift(lesson: _Lesson, like: LanesPointer) -> None:
    """Let one sample's time pass."""
    means, covariances = as_wide(lesson.means, like), as_wide(lesson.covariances, like)
    variances, noise = as_wide(lesson.variances, like), as_wide(lesson.noise, like)
    memory = as_wide(lesson.memory, like)[0]
    for k in range(lesson.joint * (lesson.joint + 1) >> 1):
        covariances[k] *= memory * memory
    for a in range(lesson.rows + lesson.classes):
        start = 1.0 if a == 0 else 0.0
        means[a] = fma(means[a] - start, memory, start)
        if a < lesson.joint:
            covariances[a * (a + 3) >> 1] += noise[a]
        else:
            variances[a - lesson.joint] = fma(variances[a - lesson.joint], memory * memory, noise[a])


@inlined
def _predict(lesson: _Lesson, means: LanesPointer, logs: Scalars, probabilities: LanesPointer) -> None:
    top, total = zeros_at(means) - 1e300, zeros_at(means)
    for j in range(lesson.classes):
        score = means[lesson.rows + j]
        for a in range(lesson.rows):
            score = fma(means[a], logs[a * lesson.classes + j], score)
        probabilities[j], top = score, vmax(top, score)
    for j in range(lesson.classes):
        probabilities[j] = exp2_at_most_1(vmax((probabilities[j] - top) * (1 / LN2), _FAINTEST))
        total += probabilities[j]
    for j in range(lesson.classes):
        probabilities[j] /= total


@inlined
def _spread(
    lesson: _Lesson, logs: Scalars, column: int, centre: LanesPointer, gap: LanesPointer, gain: LanesPointer
) -> Lanes:
    """Fill `gap` with a class's features less `centre`, and `gain` with covariances @ gap. Returns gap @ gain."""
    row, total = as_wide(lesson.covariances, gap), zeros_at(gap)
    for a in range(lesson.joint):
        feature = logs[a * lesson.classes + column] if a < lesson.rows else 1.0 if a == lesson.rows + column else 0.0
        distance = gap[a] = feature - centre[a]
        product = zeros_at(gap)
        for b in range(a):
            covariance = row[b]
            product, gain[b] = fma(covariance, gap[b], product), fma(covariance, distance, gain[b])
        gain[a] = fma(row[a], distance, product)
        total, row = fma(gain[a] + product, distance, total), advance(row, a + 1)
    return total


@pasted
def _correct(lesson: _Lesson, logs: Scalars, truth: int, weight: float, scratch: LanesPointer) -> None:
    """Narrow the covariances by the sample's information, and then move the means towards its true class."""
    means, covariances = as_wide(lesson.means, scratch), as_wide(lesson.covariances, scratch)
    variances, joint = as_wide(lesson.variances, scratch), lesson.joint
    probabilities, centre = scratch, advance(scratch, lesson.classes)
    gap, gain = advance(centre, joint), advance(centre, 2 * joint)
    _predict(lesson, means, logs, probabilities)
    # The information is the covariance of the features over the classes. Around their running mean, as in Welford's
    # method, it is a sum of c - 1 outer products.
    for a in range(joint):
        centre[a] = logs[a * lesson.classes] if a < lesson.rows else 1.0 if a == lesson.rows else 0.0
    mass = probabilities[0]
    for j in range(1, lesson.classes):
        share = probabilities[j] / (mass + probabilities[j])
        information = mass * share * weight
        shrinkage = information / fma(information, _spread(lesson, logs, j, centre, gap, gain), 1)
        mass, row = mass + probabilities[j], covariances
        for a in range(joint):
            centre[a], factor = fma(gap[a], share, centre[a]), 0 - gain[a] * shrinkage
            for b in range(a + 1):
                row[b] = fma(factor, gain[b], row[b])
            row = advance(row, a + 1)
    spread, separate = _spread(lesson, logs, truth, centre, gap, gain), lesson.rows + lesson.classes - joint
    for j in range(separate):
        variances[j] /= fma(variances[j] * weight, probabilities[j] * (1 - probabilities[j]), 1)
        residual = (1.0 if j == truth else 0.0) - probabilities[j]
        gain[joint + j] = variances[j] * residual
        spread = fma(gain[joint + j], residual, spread)
    step = weight / fma(spread, weight, 1)
    for a in range(joint + separate):
        means[a] = fma(gain[a], step, means[a])


@pasted
def _judge(lesson: _Lesson, like: LanesPointer) -> None:
    """End a piece: move weight to the filters that did best in it."""
    shares, losses = as_wide(lesson.shares, like), as_wide(lesson.losses, like)
    kept = shares[0] * exp2_at_most_1((min_across(losses[0]) - losses[0]) * (_SEVERITY / LN2))
    shares[0], losses[0] = fma(kept / sum_across(kept), 1 - _LEAK, _LEAK / _COUNT), 0
    means, earlier, size = (
        as_wide(lesson.means, like),
        as_wide(lesson.earlier_means, like),
        lesson.rows + lesson.classes,
    )
    for a in range(size):
        earlier[a], earlier[size + a] = earlier[size + a], means[a]


def _learn(scratch: LanesPointer, start: int, stop: int, address: int, _: int, __: int, ___: int) -> int:
    lesson = read_record(_Lesson, address)
    seen, losses = as_doubles(lesson.seen), as_wide(lesson.losses, scratch)
    for sample in range(start, stop):
        given, truth = as_doubles(lesson.weights)[sample], as_words(lesson.columns)[sample]
        if given > 0:
            seen[0], seen[1] = seen[0] + 1, seen[1] + given
            weight = given / seen[1] * seen[0]
            logs = advance(as_doubles(lesson.logs), sample * lesson.rows * lesson.classes)
            # Labels come late, so a filter is judged by what it believed one or two pieces ago. Judged by its newest
            # belief, the fastest would win on knowledge that is stale before anyone can use it.
            _predict(lesson, as_wide(lesson.earlier_means, scratch), logs, scratch)
            losses[0] -= log2(scratch[truth]) * (weight * LN2)
            _drift(lesson, scratch)
            _correct(lesson, logs, truth, weight, scratch)
            if int(seen[0]) % _PIECE == 0:
                _judge(lesson, scratch)
    return 0


# There are as many lanes as filters on any processor, since LLVM splits a vector that no register holds.
KERNEL = Kernel(_learn, lambda pointer: (LanesPointer(Lanes(types.float64, _COUNT)), *[types.int64] * 6))


def _aligned_copy(values: np.ndarray) -> np.ndarray:
    """A vector that straddles two cache lines takes twice as long to load or store."""
    room = np.empty(values.size + _COUNT)
    first = -address_of(room) % CACHE_LINE // room.itemsize
    copied = room[first : first + values.size].reshape(values.shape)
    copied[...] = values
    return copied


def learn(filters: Filters, logs: np.ndarray, columns: np.ndarray, weights: np.ndarray) -> Filters:
    """New filters, which have seen these samples in order. `logs` is (n, 1 + L, c). A weight of 0 skips its sample."""
    count, rows, classes = logs.shape
    noise = _by_coefficient(rows - 1, classes, 0.1, 0.18, 1)[:, None] * _DRIFTS
    memory = np.sqrt(1 - _DRIFTS / _WIDEST)
    if JIT_DISABLED:
        from fastfusion.reference import _adaptive

        return _adaptive.learn(filters, logs, columns, weights, noise, memory)
    learned = {name: _aligned_copy(values) for name, values in filters.items()}
    arrays = learned | {
        "noise": noise,
        "memory": memory,
        "logs": np.ascontiguousarray(logs, FLOAT64),
        "columns": np.ascontiguousarray(columns, np.int64),
        "weights": np.ascontiguousarray(weights, FLOAT64),
    }
    addresses = {name: address_of(array) for name, array in arrays.items()}
    joint = rows + classes - len(filters["variances"])
    lesson = np.array(_Lesson(**addresses, rows=rows, classes=classes, joint=joint), np.int64)
    scratch_bytes = (2 * classes + 3 * joint) * _COUNT * FLOAT64.itemsize
    arguments, cost = (address_of(lesson), 0, 0, 0), classes * joint**2
    run_task(KERNEL.address(FLOAT64), arguments, count, cost, scratch_bytes, threads=1, block=1)
    return learned
