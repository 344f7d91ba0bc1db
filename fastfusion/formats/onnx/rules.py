"""Each rule's formula, under the rule's declared name and with its declared parameters.

A formula gives (n, 1, c) supports, or their `Logs`, up to a factor that a sample's classes share.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.formats.onnx import tensor as xp
from fastfusion.formats.onnx.profile import CLASSES, MEMBERS, NEVER, Profile, is_never, log_of
from fastfusion.formats.onnx.tensor import Tensor
from fastfusion.inputs.types import Name
from fastfusion.rules.log_stacker import OFFSET
from fastfusion.rules.measure import FuzzyMeasure
from fastfusion.rules.templates import whitening_of


class Logs(NamedTuple):
    values: Tensor


Part: TypeAlias = Callable[[Profile], Tensor | Logs]  # an inner formula
Traced: TypeAlias = Callable[..., Tensor | Logs]
_Traced = TypeVar("_Traced", bound=Traced)

FORMULAS: dict[str, Traced] = {}

# Beyond these, a power mean equals its limit to every digit.
_AS_ZERO, _AS_INFINITE = 1e-200, 1e30


def traced(formula: _Traced) -> _Traced:
    FORMULAS[formula.__name__] = formula
    return formula


def probabilities_of(fused: Tensor | Logs, classes: int) -> Tensor:
    if isinstance(fused, Logs):
        return xp.softmax(fused.values)
    supports = xp.maximum(fused, 0)
    return xp.where(supports.sum(CLASSES) > 0, supports / supports.sum(CLASSES), 1 / classes)


def logs_of(fused: Tensor | Logs) -> Tensor:
    return xp.log_softmax(fused.values if isinstance(fused, Logs) else log_of(xp.maximum(fused, 0)))


def _floats(values: ArrayLike) -> np.ndarray:
    return np.asarray(values, np.float64)


def _optional(values: ArrayLike | None) -> np.ndarray | None:
    return None if values is None else _floats(values)


def _biased(logs: Tensor, bias: ArrayLike | None) -> Tensor:
    return logs if bias is None else logs + (_floats(bias) - _floats(bias).max())


def _log_sum(logs: Tensor) -> Tensor:
    top = logs.max(MEMBERS)
    return top + xp.log(xp.exp(logs - top).sum(MEMBERS))


def _linear(d: Profile, values: Tensor, weights: ArrayLike) -> Tensor:
    """Σ_i Σ_k weights[i, k, j] values[i, k], with absent rows filled."""
    size = d.members * d.classes
    return d.filled(values).reshape(1, size) @ _floats(weights).reshape(size, -1)


# Averages


@traced
def mean(d: Profile) -> Tensor:
    return d.supports.sum(MEMBERS)


@traced
def weighted_average(d: Profile, weights: ArrayLike) -> Tensor:
    w = _floats(weights)
    if w.ndim == 3:
        return _linear(d, d.supports, w)
    if w.ndim == 2:
        return (d.filled(d.supports) * w).sum(MEMBERS)
    w = w / np.abs(w).max()
    w = w * np.sign(math.fsum(w))
    return d.average(d.supports, w) if w.min() >= 0 else (d.filled(d.supports) * w[:, None]).sum(MEMBERS)


def _log_power_mean(d: Profile, logs: Tensor, alpha: float, given: np.ndarray | None) -> Tensor:
    """Relative to the value with the largest power, so that no power overflows and not all underflow."""
    weights = d.weights(given)
    counted = xp.where(weights > 0, logs, NEVER if alpha > 0 else -NEVER)
    base = counted.max(MEMBERS) if alpha > 0 else counted.min(MEMBERS)
    if abs(alpha) > _AS_INFINITE:
        return base
    if abs(alpha) < _AS_ZERO:
        return xp.where(is_never(counted.min(MEMBERS)), NEVER, d.average(logs, given))
    # The root magnifies rounding when α is small. So zeros are kept out of the mean, and act by the weight they take.
    weights = xp.where(is_never(logs), 0, weights)
    exponents, held = xp.minimum((logs - base) * alpha, 0), weights.sum(MEMBERS)
    share, shortfall = ((weights * power(exponents)).sum(MEMBERS) / held for power in (xp.exp, xp.expm1))
    logs = base + xp.where(share > 0.5, xp.log1p(shortfall), xp.log(share)) / alpha
    return xp.where(is_never(base), NEVER, logs + xp.log(held / held.max(CLASSES)) / alpha)


@traced
def generalized_mean(d: Profile, alpha: float, weights: ArrayLike | None) -> Logs:
    logs = log_of(d.supports) if alpha else d.logs
    return Logs(_log_power_mean(d, logs, float(alpha), _optional(weights)))


@traced
def geometric_mean(d: Profile, weights: ArrayLike | None) -> Logs:
    return generalized_mean(d, 0, weights)


@traced
def harmonic_mean(d: Profile, weights: ArrayLike | None) -> Logs:
    return generalized_mean(d, -1, weights)


# Order statistics


@traced
def minimum(d: Profile) -> Tensor:
    return xp.where(d.present > 0, d.supports, 1).min(MEMBERS)


@traced
def maximum(d: Profile) -> Tensor:
    return d.supports.max(MEMBERS)


def _ranks(d: Profile) -> np.ndarray:
    return np.arange(d.members, dtype=np.float64)[:, None]


def _trimmed(d: Profile, dropped: Tensor | float) -> Tensor:
    """Absent members hold zeros, which sort last."""
    dropped = xp.minimum(dropped, xp.floor((d.count - 1) / 2))
    is_kept = (dropped <= _ranks(d)) & (d.count - dropped > _ranks(d))
    return xp.where(is_kept, d.supports.sort(MEMBERS, d.members)[0], 0).sum(MEMBERS)


@traced
def median(d: Profile) -> Tensor:
    return _trimmed(d, d.members)


@traced
def trimmed_mean(d: Profile, trim: float) -> Tensor:
    if np.asarray(trim).dtype.kind in "iu":
        return _trimmed(d, trim)
    return _trimmed(d, xp.floor(d.count * float(str(trim)) + 5e-10))  # 0.29 · 100 counts as 29


@traced
def owa(d: Profile, weights: ArrayLike) -> Tensor:
    edges, running = np.arange(d.members + 1), np.cumsum(np.append(0, _floats(weights) / _floats(weights).max()))
    counts = edges[1:] if d.omit else edges[-1:]
    table = xp.constant(np.diff([np.interp(edges * d.members, edges * count, running) for count in counts]))
    by_rank = table.take(d.count - float(counts[0])).reshape(d.members, 1)
    return (by_rank * d.supports.sort(MEMBERS, d.members)[0]).sum(MEMBERS)


# Votes


@traced
def majority_vote(d: Profile, weights: ArrayLike | None) -> Tensor:
    votes = (d.order >= d.order.max(CLASSES)).astype(np.float64)
    return d.average(votes / votes.sum(CLASSES), _optional(weights))


@traced
def borda(d: Profile) -> Tensor:
    # A class's place is the count of classes before it, plus its equals in earlier columns. Those cancel.
    from_top, from_bottom = (
        d.order.sort(CLASSES, d.classes, descending)[1].sort(CLASSES, d.classes, False)[1].astype(np.float64)
        for descending in (True, False)
    )
    return d.average(from_bottom - from_top + (d.classes - 1))


# Products and pools


def _pooled(logs: Tensor, powers: Tensor, floor: float, bias: Tensor | np.ndarray | None = None) -> Logs:
    """Σ_i powers[i] logs[i, j] + bias[j]. In total conflict, the classes with the fewest zeros share the mass."""
    is_zero = is_never(logs)
    total = (powers * (xp.maximum(logs, math.log(floor)) if floor else xp.where(is_zero, 0, logs))).sum(MEMBERS)
    total = total if bias is None else total + bias
    if floor:
        return Logs(total)
    zeros = xp.where(is_zero, powers, 0).sum(MEMBERS).rounded_to(np.float32)  # so that .1 + .2 equals .3
    return Logs(xp.where(zeros > zeros.min(CLASSES), NEVER, total))


@traced
def product(d: Profile, priors: ArrayLike | None, floor: float) -> Logs:
    return _pooled(d.logs, d.present, floor, None if priors is None else (1 - d.count) * np.log(_floats(priors)))


@traced
def grouped_product(d: Profile, groups: Sequence[Name], floor: float) -> Logs:
    members: dict[Name, list[int]] = {}
    for member, name in enumerate(groups):
        members.setdefault(name, []).append(member)
    means, counts = [], []
    for group in members.values():
        present = d.present.take(group, MEMBERS)
        logs = xp.where(present > 0, d.logs.take(group, MEMBERS), NEVER)
        counts.append(present.sum(MEMBERS))
        means.append(_log_sum(logs) - xp.log(xp.maximum(counts[-1], 1)))
    return _pooled(xp.concatenate(means, MEMBERS), xp.minimum(xp.concatenate(counts, MEMBERS), 1), floor)


@traced
def log_pool(d: Profile, weights: ArrayLike, bias: ArrayLike | None, floor: float, rescale: bool) -> Logs:
    w = _floats(weights)
    powers = d.weights(w) * (w.sum() / d.weights(w).sum(MEMBERS)) if rescale else d.present * w[:, None]
    return Logs(_biased(_pooled(d.logs, powers, floor).values, bias))


@traced
def power_pool(
    d: Profile, weights: ArrayLike, alpha: float, beta: float, bias: ArrayLike | None, epsilon: float
) -> Logs:
    if abs(alpha) <= _AS_ZERO and not epsilon:  # a product, with its way of settling a total conflict
        return log_pool(d, _floats(weights) * (beta / _floats(weights).sum()), bias, 0, rescale=True)
    logs = xp.log(d.supports + epsilon) if epsilon else d.logs
    return Logs(_biased(_log_power_mean(d, logs, float(alpha), _floats(weights)) * beta, bias))


@traced
def logistic(d: Profile, weights: ArrayLike, bias: ArrayLike | None) -> Logs:
    return Logs(_biased(_linear(d, d.supports, weights), bias))


@traced
def log_stacker(d: Profile, weights: ArrayLike, bias: ArrayLike | None) -> Logs:
    logs = xp.log(d.supports + OFFSET)
    z, w = logs - logs.sum(CLASSES) / d.classes, _floats(weights)
    return Logs(_biased((d.filled(z) * w[:, None]).sum(MEMBERS) if w.ndim == 1 else _linear(d, z, w), bias))


# Fuzzy integrals


def _cuts(d: Profile, measure: FuzzyMeasure | ArrayLike) -> tuple[Tensor, Tensor]:
    """Each column from its largest support down, and the worth of the members so far over that of all present."""
    measure = measure if isinstance(measure, FuzzyMeasure) else FuzzyMeasure.from_table(measure)
    worth_of: Callable[[Tensor], Tensor]
    if measure.lam is None or measure.densities is None:
        steps, worth_of = 2.0 ** np.arange(d.members), xp.constant(measure.table()).take
    elif measure.lam == 0:
        steps, worth_of = measure.densities, abs
    else:  # 1 + λ g(A) is the product of the members' 1 + λ g_i
        steps, worth_of = np.maximum(np.log1p(measure.lam * measure.densities), NEVER), xp.expm1
    supports, members = d.supports.sort(MEMBERS, d.members)
    by_member = d.present * steps[:, None]
    worth = worth_of((by_member + supports * 0).take_along(members, MEMBERS).cumsum(MEMBERS))
    whole = worth_of(by_member.sum(MEMBERS))
    return supports, xp.where(abs(whole) > 0, worth / whole, (_ranks(d) + 1) / d.count)


@traced
def sugeno(d: Profile, measure: FuzzyMeasure | ArrayLike) -> Tensor:
    return xp.minimum(*_cuts(d, measure)).max(MEMBERS)


@traced
def choquet(d: Profile, measure: FuzzyMeasure | ArrayLike) -> Tensor:
    supports, worth = _cuts(d, measure)
    following = supports.take([*range(1, d.members), 0], MEMBERS) * (_ranks(d) < d.members - 1)
    return ((supports - following) * worth).sum(MEMBERS)


# Templates


def _squared_distances(rows: Tensor, templates: np.ndarray) -> Tensor:
    """From (n, m, k) rows to (m, k, c) templates: (n, m, c), as a matrix product."""
    # Not a transpose and a MatMul: ONNX Runtime 1.23 merges those into an operator that it lacks for float64.
    products = xp.einsum("nmk,mkc->nmc", rows, templates)
    return xp.maximum((rows * rows).sum(2) - 2 * products + (templates**2).sum(axis=1), 0)


def _by_member(templates: ArrayLike) -> np.ndarray:
    return _floats(templates).clip(0, 1).transpose(1, 2, 0)


@traced
def decision_templates(d: Profile, templates: ArrayLike, metric: str, p: float, covariance: ArrayLike | None) -> Tensor:
    T, size = _by_member(templates), d.members * d.classes
    if metric == "mahalanobis":
        whitening = whitening_of(covariance, size)
        whitened = _linear(d, d.supports, whitening.T)
        return size / (size + _squared_distances(whitened, (whitening @ T.reshape(size, -1))[None]))
    if metric == "euclidean" or p == 2:
        return 1 - d.average(_squared_distances(d.supports, T)) / d.classes
    rows = d.supports.reshape(d.members, d.classes, 1)
    gaps = xp.maximum(xp.minimum(T, 1 - rows), xp.minimum(1 - T, rows)) if metric == "symmetric" else abs(rows - T) ** p
    return 1 - d.average(gaps.sum(2).reshape(d.members, d.classes)) / d.classes


@traced
def dempster_shafer(d: Profile, templates: ArrayLike) -> Logs:
    closeness = 1 / (1 + _squared_distances(d.supports, _by_member(templates)))
    proximity = closeness / closeness.sum(CLASSES)
    others = xp.exp(xp.log(1 - proximity).sum(CLASSES)) / (1 - proximity)
    return Logs((d.present * xp.log(proximity * others / (1 - proximity * (1 - others)))).sum(MEMBERS))


# Composites


@traced
def blend(d: Profile, shares: ArrayLike, parts: Sequence[Part]) -> Logs:
    """In logarithms, since a temperature can raise what would underflow."""
    logs = xp.concatenate([logs_of(part(d)) for part in parts], MEMBERS)
    return Logs(_log_sum(logs + np.maximum(np.log(_floats(shares)), NEVER)[:, None]))


@traced
def per_label(d: Profile, thresholds: ArrayLike, parts: Sequence[Part]) -> Tensor:
    """Each label's own probability, which is final."""
    each = [probabilities_of(part(d.of_label(label)), 2) for label, part in enumerate(parts)]
    return xp.concatenate(each, MEMBERS).take([1], CLASSES).reshape(1, d.classes)
