"""The linear algebra and the optimiser that fits share."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastfusion.inputs.checks import number

NEGLIGIBLE = 1e-12  # an eigenvalue below this share of the largest is rounding


def check_shrinkage(shrinkage: Any) -> None:
    if isinstance(shrinkage, str) and shrinkage != "auto":
        raise ValueError(f'shrinkage must be "auto" or a number from 0 to 1; got {shrinkage!r}')
    if not isinstance(shrinkage, str):
        number(shrinkage, "shrinkage", 0, 1)


def shrink(matrix: np.ndarray, shrinkage: Any, samples: float) -> np.ndarray:
    """(1 - s) S + s (trace S / p) I, with "auto" for Chen and others' (2010) oracle approximating s."""
    size, trace = len(matrix), np.trace(matrix)
    if isinstance(shrinkage, str):
        squares = np.sum((matrix / trace) ** 2) if trace > 0 else 0  # scaled first, or the squares could overflow
        spread = (samples + 1) * (squares - 1 / size)
        shrinkage = min((squares + 1) / spread, 1) if spread > 0 else 1
    return (1 - shrinkage) * matrix + shrinkage * trace / size * np.eye(size)


def minimum_variance(covariance: np.ndarray, noise: float = 0) -> np.ndarray:
    """The weights that sum to 1 and minimise wᵀ(Σ + εI)w, as ε goes to 0.

    Variances up to `noise` count as 0.
    """
    variances, directions = np.linalg.eigh(covariance)
    is_null, reach = variances <= max(NEGLIGIBLE * variances[-1], noise), directions.sum(axis=0)
    if np.sum(reach[is_null] ** 2) > 1e-10 * len(reach):  # some mixture makes no error, and takes all the weight
        weights = directions[:, is_null] @ reach[is_null]
    else:
        weights = directions[:, ~is_null] @ (reach[~is_null] / (variances[~is_null] / variances[-1]))
    # Rounding must not leave a weight below 0, since signed weights treat absent members differently.
    weights[abs(weights) < NEGLIGIBLE * abs(weights).max()] = 0
    return weights / weights.sum()


def non_negative_least_squares(gram: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """For each column b of `moments`, the w ≥ 0 that minimises wᵀGw - 2bᵀw."""
    from scipy.linalg import cholesky, solve_triangular
    from scipy.optimize import nnls

    # The ridge makes the factor exist, and shares weight equally between duplicates.
    root = cholesky(gram + 1e-10 * max(np.diag(gram).max(), 1e-300) * np.eye(len(gram)))
    targets = solve_triangular(root, moments, trans="T")
    return np.column_stack([nnls(root, target, maxiter=30 * len(gram))[0] for target in targets.T])


def minimum_variance_on_simplex(covariance: np.ndarray, noise: float = 0) -> np.ndarray:
    """`minimum_variance`, among the weights that are not negative."""
    free = minimum_variance(covariance, noise)
    if free.min() >= 0:
        return free
    variances, directions = np.linalg.eigh(covariance)
    scaled = directions * (variances.clip(0) / variances[-1]) @ directions.T  # centring can round one below 0
    # Penalising (Σw - 1)² only scales the constrained solution.
    weights = non_negative_least_squares(scaled + 1, np.ones((len(free), 1)))[:, 0]
    used = weights > 1e-8
    exact = minimum_variance(covariance[np.ix_(used, used)], noise)
    weights[~used] = 0
    if exact.min() >= 0:
        weights[used] = exact
    return weights / weights.sum()


def minimum_norm_least_squares(gram: np.ndarray, moments: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(gram)
    kept = values > NEGLIGIBLE * values[-1]
    return vectors[:, kept] @ (vectors[:, kept].T @ moments / values[kept, None])


@functools.cache
def _blas_libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


def minimise(loss: Callable[..., tuple[float, np.ndarray]], start: np.ndarray, **keywords: Any) -> Any:
    """SciPy's L-BFGS-B, for a loss that also returns its gradient.

    NumPy and SciPy each bring a BLAS, whose idle threads spin while the other works. On small products that
    is many times slower than one thread.
    """
    from scipy.optimize import minimize

    # A count of 1 may be the doing of a fit on another thread, which will restore it.
    threaded = [(library, count) for library in _blas_libraries() if (count := library.num_threads or 1) > 1]
    try:
        for library, _ in threaded:
            library.set_num_threads(1)
        return minimize(loss, start, method="L-BFGS-B", jac=True, **keywords)
    finally:
        for library, count in threaded:
            library.set_num_threads(count)


def softmax_loss(scores: np.ndarray, truth: tuple, shares: np.ndarray) -> tuple[float, np.ndarray]:
    """The weighted log loss of scores (c, n), and its slope in each, which overwrites them. `truth` indexes them."""
    scores -= scores.max(axis=0)
    right = scores[truth]
    totals = np.exp(scores, out=scores).sum(axis=0)
    scores *= shares / totals
    scores[truth] -= shares
    return (np.log(totals) - right) @ shares, scores
