"""Products of supports, kept clear of underflow."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._batch import Array, Batch
from ._means import weighted_sum
from ._parameters import class_priors, finite, require_normalize


def product_of_powers(factors: Array, powers: Array, normalize: bool, log_scale: Array | float = 0.0) -> Array:
    """exp(log_scale[j]) Π_i factors[i, j]^powers[i]; up to a common scale if it is to be normalised."""
    is_zero = factors == 0
    zeros = weighted_sum(powers, is_zero)
    # The base-2 logarithm can be huge while its last bits still matter, so it is summed in two parts:
    # `coarse` holds short multiples of whole exponents and is exact, and `fine` stays small.
    mantissas, exponents = np.frexp(np.where(is_zero, 1.0, factors))
    tails = np.fmod(powers, 2.0**-20)
    coarse = weighted_sum(powers - tails, exponents)
    fine = weighted_sum(tails, exponents) + weighted_sum(powers, np.log2(mantissas)) + log_scale / np.log(2)
    if not normalize:
        return np.where(zeros > 0, 0.0, np.exp2(coarse + fine))

    # As a floor under the zeros shrinks to nothing, only the classes with the fewest zeros keep any mass.
    survives = zeros == zeros.min(axis=1, keepdims=True)
    coarse = np.where(survives, coarse, -np.inf)
    logs = coarse - coarse.max(axis=1, keepdims=True) + fine
    return np.exp2(logs - logs.max(axis=1, keepdims=True))


def _check_floor(floor: float) -> None:
    if not 0 <= floor <= 1:
        raise ValueError(f"floor must lie in [0, 1], not {floor}")


def product(
    profiles: Any,
    *,
    priors: ArrayLike | None = None,
    floor: float = 0.0,
    normalize: bool | None = None,
    nan_policy: str = "raise",
    member_axis: int | None = None,
    out: Array | None = None,
    threads: int | None = None,
) -> Array:
    """μ[j] = prior[j]^(1 − L) Π_i max(d[i, j], floor), normalised by default.

    The twin of `fastfusion.product`.

    Examples
    --------
    >>> product([[0.5, 0.5], [0.2, 0.8]])
    array([0.2, 0.8])
    """
    batch = Batch(profiles, nan_policy, member_axis, out, threads)
    _check_floor(floor)
    prior = np.ones(batch.n_classes) if priors is None else class_priors(priors, batch.n_classes)
    scaled = normalize is None or bool(normalize)

    def formula(d: Array, present: Array) -> Array:
        m = len(present)
        factors = np.concatenate([np.maximum(d, floor), np.broadcast_to(prior, d[:, :1].shape)], axis=1)
        return product_of_powers(factors, np.append(np.ones(m), 1 - m), scaled)

    return batch.fuse(formula, scaled)


def grouped_product(
    profiles: Any,
    groups: ArrayLike,
    *,
    floor: float = 0.0,
    normalize: bool | None = None,
    nan_policy: str = "raise",
    member_axis: int | None = None,
    out: Array | None = None,
    threads: int | None = None,
) -> Array:
    """μ[j] = Π over groups of max(the group's mean of d[:, j], floor), normalised by default.

    The twin of `fastfusion.grouped_product`.

    Examples
    --------
    >>> grouped_product([[1.0, 0.0], [0.0, 1.0], [0.2, 0.8]], ["a", "a", "b"])
    array([0.2, 0.8])
    """
    batch = Batch(profiles, nan_policy, member_axis, out, threads)
    _check_floor(floor)
    group_of = np.asarray(groups)
    if group_of.shape != (batch.n_members,):
        raise ValueError(f"groups must hold one id for each of {batch.n_members} members")
    scaled = normalize is None or bool(normalize)

    def formula(d: Array, present: Array) -> Array:
        ids, sizes = np.unique(group_of[present], return_counts=True)
        # The division by the sizes comes last, since a mean of tiny values could round to a veto.
        sums = np.stack([d[:, group_of[present] == group].sum(axis=1) for group in ids], axis=1)
        floored = np.maximum(sums, floor * sizes[:, None])
        log_sizes = weighted_sum(np.log(sizes), floored > 0)
        return product_of_powers(floored, np.ones(len(ids)), scaled, -log_sizes)

    return batch.fuse(formula, scaled)


def log_pool(
    profiles: Any,
    weights: ArrayLike,
    *,
    bias: ArrayLike | None = None,
    floor: float = 1e-6,
    normalize: bool = True,
    nan_policy: str = "raise",
    member_axis: int | None = None,
    out: Array | None = None,
    threads: int | None = None,
) -> Array:
    """μ[j] ∝ exp(bias[j]) Π_i max(d[i, j], floor)^w[i]. The twin of `fastfusion.log_pool`.

    Examples
    --------
    >>> log_pool([[0.1, 0.9], [0.5, 0.5]], [0.5, 2.0])
    array([0.25, 0.75])
    """
    require_normalize(normalize, "log_pool")
    batch = Batch(profiles, nan_policy, member_axis, out, threads)
    _check_floor(floor)
    w = finite(weights, "weights", (batch.n_members,))
    if (w < 0).any():
        raise ValueError("weights must be non-negative")
    b = np.zeros(batch.n_classes) if bias is None else finite(bias, "bias", (batch.n_classes,))

    def formula(d: Array, present: Array) -> Array:
        return product_of_powers(np.maximum(d, floor), w[present], True, b - b.max())

    return batch.fuse(formula, True)
