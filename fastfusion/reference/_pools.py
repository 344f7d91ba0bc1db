"""The rules of the fitted pools."""

import numpy as np
from numpy.typing import ArrayLike

from ._batch import Batch, Formula, Logs, Rows, filled
from ._means import weighted_sum
from ._parameters import PerMember, finite, in_member_order, member_weights, shares
from ._reading import Array
from ._twin import twin


def _bias(bias: ArrayLike | None, batch: Batch) -> Array:
    b = np.zeros(batch.n_classes) if bias is None else finite(bias, "bias", (batch.n_classes,))
    return b - b.max()


def _relative_logs(x: Array, alpha: float) -> Array:
    """log x, less a constant for each sample that keeps the leading classes' small, since β magnifies its rounding."""
    mantissas, exponents = np.frexp(x)
    leading = np.frexp((x.max(axis=1) if alpha >= 0 else x.min(axis=1)).max(axis=1))[1]
    return np.log(mantissas) + (exponents - leading[:, None, None]) * np.log(2)


def _log_mean(logs: Array, w: Array, alpha: float) -> Array:
    """The logarithm of the power mean under positive weights that sum to 1, up to a constant for each sample."""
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
    means = pivot + log_total / alpha + (log_held - log_held.max(axis=1, keepdims=True)) / alpha
    return np.where(pivot > -np.inf, means, -np.inf)


@twin(normalize=True)
def power_pool(
    batch: Batch,
    weights: PerMember,
    *,
    alpha: float,
    beta: float = 1.0,
    bias: ArrayLike | None = None,
    epsilon: float = 0.0,
) -> Formula:
    """μ[j] ∝ exp(bias[j]) (Σ_i w[i] (d[i, j] + ε)^α)^(β/α), or its limit. The twin of `fastfusion.power_pool`.

    Examples
    --------
    >>> power_pool([[0.5, 0.5], [0.0, 1.0]], [1, 1], alpha=1, beta=2)
    array([0.1, 0.9])
    """
    given, b = member_weights(weights, batch), _bias(bias, batch)
    if np.isnan(alpha) or not 0 < beta < np.inf or not 0 <= epsilon < np.inf:
        raise ValueError("alpha must be a number, beta positive and finite, and epsilon non-negative and finite")
    # These equal the limits to every digit.
    power = float(np.clip(alpha, -1e30, 1e30)) if abs(alpha) > 1e-200 else 0.0

    def formula(rows: Rows) -> Logs:
        w = shares(given[rows.present])
        if rows.exact_logs is None:
            logs = _relative_logs(rows.d[:, w > 0] + epsilon, power)
        else:
            logs = np.logaddexp(rows.exact_logs[:, w > 0], np.log(epsilon))
        return Logs(beta * _log_mean(logs, w[w > 0], power) + b)

    return formula


@twin(normalize=True)
def log_stacker(batch: Batch, weights: PerMember, *, bias: ArrayLike | None = None) -> Formula:
    """μ[j] ∝ exp(bias[j] + Σ_i Σ_k w[i, k, j] z[i, k]), where z[i] is log(d[i] + 0.001), centred over k.

    Weights of shape (L,) stand for those multiples of the identity.
    """
    L, c = batch.n_members, batch.n_classes
    w, b = finite(in_member_order(weights, "weights", batch), "weights", (L, c, c), (L,)), _bias(bias, batch)

    def formula(rows: Rows) -> Logs:
        logs = np.log(rows.d + 0.001)
        z = filled(logs - logs.mean(axis=2, keepdims=True), rows.present, L)
        return Logs((weighted_sum(w, z) if w.ndim == 1 else np.einsum("ikj,nik->nj", w, z)) + b)

    return formula
