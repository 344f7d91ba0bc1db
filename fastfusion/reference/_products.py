"""Products of supports, kept clear of underflow."""

import numpy as np
from numpy.typing import ArrayLike

from ._batch import Batch, Calculation, Logs, PresentRows
from ._means import weighted_sum
from ._parameters import PerMember, class_priors, finite, in_member_order, shares
from ._reading import Array
from ._twin import twin

_LOG_2 = np.log(2)


def split(factors: Array, exact_logs: Array | None = None) -> Array:
    """The base-2 logarithms of factors (n, m, c), as (2, n, m, c): a whole part, −∞ for a zero, and a fraction."""
    if exact_logs is None:
        mantissas, exponents = np.frexp(factors)
        return np.stack([np.where(factors == 0, -np.inf, exponents), np.log2(np.where(factors == 0, 1, mantissas))])
    fraction, whole = np.modf(exact_logs / _LOG_2)
    return np.stack([whole, fraction])


def product_of_powers(
    parts: Array, powers: Array, normalize: bool, log_scale: Array | float = 0.0, masked: Array | bool = False
) -> Logs:
    """exp(log_scale[j]) Π_i factors[i, j]^powers[i], of factors that `split` gave."""
    is_zero = parts[0] == -np.inf
    zeros = weighted_sum(powers, is_zero)
    # The base-2 logarithm can be huge while its last bits still matter, so it is summed in two parts:
    # `coarse` holds short multiples of whole exponents and is exact, and `fine` stays small.
    exponents, tails = np.where(is_zero, 0.0, parts[0]), np.fmod(powers, 2.0**-20)
    coarse = weighted_sum(powers - tails, exponents)
    fine = weighted_sum(tails, exponents) + weighted_sum(powers, parts[1]) + log_scale / _LOG_2
    if not normalize:
        return Logs(np.where(zeros > 0, -np.inf, coarse + fine) * _LOG_2)

    # As a floor under the zeros shrinks to nothing, only the classes with the fewest zeros keep any mass.
    zeros = np.where(masked, np.inf, zeros)
    fewest = zeros.min(axis=1, keepdims=True)
    survives = zeros <= fewest + 1e-12 * abs(fewest)  # Equal sums of rescaled powers can round differently.
    coarse = np.where(survives, coarse, -np.inf)
    return Logs((coarse - coarse.max(axis=1, keepdims=True) + fine) * _LOG_2)


def _floored(d: Array, exact_logs: Array | None, floor: Array | float) -> Array:
    return split(np.maximum(d, floor), None if exact_logs is None else np.maximum(exact_logs, np.log(floor)))


def _check_floor(floor: float) -> None:
    if not 0 <= floor <= 1:
        raise ValueError(f"floor must lie in [0, 1], not {floor}")


@twin(normalize=None)
def product(batch: Batch, *, priors: ArrayLike | None = None, floor: float = 0.0) -> Calculation:
    """μ[j] = prior[j]^(1 − L) Π_i max(d[i, j], floor), normalised by default.

    The twin of `fastfusion.product`.
    """
    _check_floor(floor)
    prior = np.ones(batch.n_classes) if priors is None else class_priors(priors, batch.n_classes)

    def formula(rows: PresentRows) -> Logs:
        m = len(rows.present)
        priors = split(np.broadcast_to(prior, rows.d[:, :1].shape))
        parts = np.concatenate([_floored(rows.d, rows.exact_logs, floor), priors], axis=2)
        return product_of_powers(parts, np.append(np.ones(m), 1 - m), batch.normalize)

    return formula


@twin(normalize=None)
def grouped_product(batch: Batch, groups: PerMember, *, floor: float = 0.0) -> Calculation:
    """μ[j] = Π over groups of max(the group's mean of d[:, j], floor), normalised by default.

    The twin of `fastfusion.grouped_product`.
    """
    _check_floor(floor)
    group_of = np.asarray(in_member_order(groups, "groups", batch))
    if group_of.shape != (batch.n_members,):
        raise ValueError(f"groups must hold one id for each of {batch.n_members} members")

    def formula(rows: PresentRows) -> Logs:
        ids, sizes = np.unique(group_of[rows.present], return_counts=True)
        groups = [group_of[rows.present] == group for group in ids]
        # The division by the sizes comes last, since a mean of tiny values could round to a veto.
        sums, logs = np.stack([rows.d[:, group].sum(axis=1) for group in groups], axis=1), None
        if rows.exact_logs is not None:
            logs = np.stack([np.logaddexp.reduce(rows.exact_logs[:, group], axis=1) for group in groups], axis=1)
        parts = _floored(sums, logs, floor * sizes[:, None])
        log_sizes = weighted_sum(np.log(sizes), parts[0] > -np.inf)
        return product_of_powers(parts, np.ones(len(ids)), batch.normalize, -log_sizes)

    return formula


@twin(normalize=True)
def log_pool(
    batch: Batch, weights: PerMember, *, bias: ArrayLike | None = None, floor: float | None = None, rescale: bool = True
) -> Calculation:
    """μ[j] ∝ exp(bias[j]) Π_i max(d[i, j], floor)^w[i]. The twin of `fastfusion.log_pool`."""
    batch.require_one_class()
    are_logits = batch.input.endswith("logits")
    least = (0.0 if are_logits else 1e-6) if floor is None else floor
    _check_floor(least)
    w = finite(in_member_order(weights, "weights", batch), "weights", (batch.n_members,))
    if (w < 0).any() and not are_logits:
        raise ValueError("weights must be non-negative, except on logits")
    b = np.zeros(batch.n_classes) if bias is None else finite(bias, "bias", (batch.n_classes,))

    def formula(rows: PresentRows) -> Logs:
        powers = w[rows.present]
        if rescale and len(powers) < len(w):
            powers = powers + (w.sum() - powers.sum()) / len(powers) if (w < 0).any() else shares(powers) * w.sum()
        parts = _floored(rows.d, rows.exact_logs, least)
        return product_of_powers(parts, powers, True, b - b.max(), batch.masked(rows))

    return formula
