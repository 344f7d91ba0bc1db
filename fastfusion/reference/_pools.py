"""The rules of the fitted pools."""

import numpy as np
from numpy.typing import ArrayLike

from ._batch import Batch, Calculation, Logs, PresentRows, filled
from ._means import log_mean, weighted_sum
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


@twin(normalize=True)
def power_pool(
    batch: Batch,
    weights: PerMember,
    *,
    alpha: float,
    beta: float = 1.0,
    bias: ArrayLike | None = None,
    epsilon: float = 0.0,
) -> Calculation:
    """μ[j] ∝ exp(bias[j]) (Σ_i w[i] (d[i, j] + ε)^α)^(β/α), or its limit. The twin of `fastfusion.power_pool`."""
    batch.require_one_class()
    given, b = member_weights(weights, batch), _bias(bias, batch)
    if np.isnan(alpha) or not 0 < beta < np.inf or not 0 <= epsilon < np.inf:
        raise ValueError("alpha must be a number, beta positive and finite, and epsilon non-negative and finite")
    # These equal the limits to every digit.
    power = float(np.clip(alpha, -1e30, 1e30)) if abs(alpha) > 1e-200 else 0.0

    def formula(rows: PresentRows) -> Logs:
        w = shares(given[rows.present])
        if rows.exact_logs is None:
            logs = _relative_logs(rows.d[:, w > 0] + epsilon, power)
        else:
            logs = np.logaddexp(rows.exact_logs[:, w > 0], np.log(epsilon))
        return Logs(beta * log_mean(logs, w[w > 0], power, True) + b)

    return formula


@twin(normalize=True)
def log_stacker(batch: Batch, weights: PerMember, *, bias: ArrayLike | None = None) -> Calculation:
    """μ[j] ∝ exp(bias[j] + Σ_i Σ_k w[i, k, j] z[i, k]), where z[i] is log(d[i] + 0.001), centred over k.

    Weights of shape (L,) stand for those multiples of the identity.
    """
    batch.require_one_class()
    L, c = batch.n_members, batch.n_classes
    w, b = finite(in_member_order(weights, "weights", batch), "weights", (L, c, c), (L,)), _bias(bias, batch)

    def formula(rows: PresentRows) -> Logs:
        logs = np.log(rows.d + 0.001)
        z = filled(logs - logs.mean(axis=2, keepdims=True), rows.present, L)
        return Logs((weighted_sum(w, z) if w.ndim == 1 else np.einsum("ikj,nik->nj", w, z)) + b)

    return formula
