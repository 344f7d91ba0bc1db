"""Means and weighted averages."""

import numpy as np
from numpy.typing import ArrayLike

from ._batch import Batch, Calculation, Logs, PresentRows, filled
from ._parameters import PerMember, finite, in_member_order, member_weights, shares
from ._reading import Array
from ._twin import twin

# Below this, alpha times a logarithm loses bits, and the mean is the geometric one to all of them.
_NEGLIGIBLE_ALPHA = 1e-290


def weighted_sum(w: Array, d: Array) -> Array:
    """Σ_i w[i] d[i, j]."""
    return (w[:, None] * d).sum(axis=1)


def log_mean(logs: Array, w: Array, alpha: float, normalize: bool) -> Array:
    """The logarithm of the power mean under positive weights that sum to 1; up to a constant, if `normalize`."""
    is_positive = logs > -np.inf
    held, lost = weighted_sum(w, is_positive), weighted_sum(w, ~is_positive)
    if alpha == 0:  # As in a product, the classes with the least weight on zeros share the mass.
        survives = lost <= lost.min(axis=1, keepdims=True) * (1 + 1e-12)
        return np.where(survives, weighted_sum(w, np.where(is_positive, logs, 0)), -np.inf)
    # The mean is that of the positive values, times (the weight that they hold)^(1/α).
    pivot = logs.max(axis=1) if alpha > 0 else logs.min(axis=1)
    log_held = np.where(lost < 0.5, np.log1p(-lost), np.log(held))
    exponents = np.where(is_positive, alpha * (logs - pivot[:, None]), 0)
    total, shortfall = (weighted_sum(w, is_positive * f(exponents)) / held for f in (np.exp, np.expm1))
    log_total = np.where(total > 0.5, np.log1p(shortfall), np.log(total))
    if normalize:
        log_held -= log_held.max(axis=1, keepdims=True)
    means = pivot + log_total / alpha + log_held / alpha
    return np.where(pivot > -np.inf, means, -np.inf)


def _power_mean(rows: PresentRows, weights: Array, alpha: float, normalize: bool) -> Array | Logs:
    """(Σ_i w[i] d[i, j]^α)^(1/α); up to a common scale if it is to be normalised."""
    w = shares(weights[rows.present])
    if np.isinf(alpha):
        return rows.result((np.max if alpha > 0 else np.min)(rows.values[:, w > 0], axis=1))
    if abs(alpha) < _NEGLIGIBLE_ALPHA:
        return Logs(weighted_sum(w[w > 0], rows.logs[:, w > 0]))
    return Logs(log_mean(rows.logs[:, w > 0], w[w > 0], alpha, normalize))


@twin()
def mean(batch: Batch) -> Calculation:
    """μ[j] = the mean of d[:, j]. The twin of `fastfusion.mean`."""
    return lambda rows: rows.average(rows.values)


@twin()
def generalized_mean(batch: Batch, alpha: float, *, weights: PerMember | None = None) -> Calculation:
    """μ[j] = (Σ_i w[i] d[i, j]^α)^(1/α), or its limit. The twin of `fastfusion.generalized_mean`."""
    w = member_weights(weights, batch)
    if np.isnan(alpha):
        raise ValueError("alpha must be a number or an infinity, not NaN")
    return lambda rows: _power_mean(rows, w, float(alpha), batch.normalize)


@twin()
def geometric_mean(batch: Batch, *, weights: PerMember | None = None) -> Calculation:
    """μ[j] = Π_i d[i, j]^w[i]. The twin of `fastfusion.geometric_mean`."""
    w = member_weights(weights, batch)
    return lambda rows: _power_mean(rows, w, 0.0, batch.normalize)


@twin()
def harmonic_mean(batch: Batch, *, weights: PerMember | None = None) -> Calculation:
    """μ[j] = 1 / Σ_i (w[i] / d[i, j]). The twin of `fastfusion.harmonic_mean`."""
    w = member_weights(weights, batch)
    return lambda rows: _power_mean(rows, w, -1.0, batch.normalize)


@twin()
def weighted_average(batch: Batch, weights: PerMember) -> Calculation:
    """μ[j] = Σ_i w[i] d[i, j], Σ_i w[i, j] d[i, j] or Σ_i Σ_k w[i, k, j] d[i, k], by the weights' shape.

    The twin of `fastfusion.weighted_average`.
    """
    L, c = batch.n_members, batch.n_classes
    w = finite(in_member_order(weights, "weights", batch), "weights", (L,), (L, c), (L, c, c))
    if w.ndim == 1:
        w = np.ldexp(w, -np.frexp(abs(w).max())[1])  # An exact scaling that keeps the sum finite.
        if w.sum() == 0:
            raise ValueError("weights sum to zero, so they cannot be rescaled")
        w = w / w.sum()

    def formula(rows: PresentRows) -> Array | Logs:
        if w.ndim == 1 and (w >= 0).all():
            return rows.average(rows.values, shares(w[rows.present])[:, None])
        if w.ndim == 2 and (w >= 0).all() and rows.in_logs:
            absent_weight = np.delete(w, rows.present, axis=0).sum(axis=0)
            return rows.average(rows.values, w[rows.present] + absent_weight / len(rows.present))
        d = filled(rows.d, rows.present, L)
        if w.ndim == 1:
            return weighted_sum(w, d)
        if w.ndim == 2:
            return (w * d).sum(axis=1)
        return np.einsum("ikj,nik->nj", w, d)

    return formula


@twin(normalize=True)
def logistic(batch: Batch, weights: PerMember, *, bias: ArrayLike | None = None) -> Calculation:
    """μ[j] ∝ exp(bias[j] + Σ_i Σ_k w[i, k, j] d[i, k]). The twin of `fastfusion.logistic`."""
    batch.require_one_class()
    L, c = batch.n_members, batch.n_classes
    w = finite(in_member_order(weights, "weights", batch), "weights", (L, c, c))
    b = np.zeros(c) if bias is None else finite(bias, "bias", (c,))

    def formula(rows: PresentRows) -> Logs:
        return Logs(np.einsum("ikj,nik->nj", w, filled(rows.d, rows.present, L)) + (b - b.max()))

    return formula
