"""The linear algebra and the optimiser that fits share."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar

import numpy as np

from fastfusion.errors import BadParameter, warn
from fastfusion.inputs.checks import number

if TYPE_CHECKING:
    from threadpoolctl import LibController

NEGLIGIBLE = 1e-12  # an eigenvalue below this share of the largest is rounding
TOLERANCE = 1e-11  # in a mean log loss
_FIRST_STEPS, MOST_STEPS = 25, 2000
_LINE_SEARCH_FAILED = 2


def check_shrinkage(shrinkage: float | str) -> None:
    if isinstance(shrinkage, str) and shrinkage != "auto":
        raise BadParameter(f'shrinkage must be "auto" or a number from 0 to 1; got {shrinkage!r}')
    if not isinstance(shrinkage, str):
        number(shrinkage, "shrinkage", 0, 1)


def shrink(matrix: np.ndarray, shrinkage: float | str, samples: float) -> np.ndarray:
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
def _blas_libraries() -> list[LibController]:
    import scipy.optimize  # noqa: F401  (it loads a BLAS of its own)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """NumPy and SciPy each bring a BLAS, whose idle threads spin while the other works.

    On small products that is many times slower than one thread. One thread also always adds in the same order.
    """
    # A count of 1 may be the doing of a fit on another thread, which will restore it.
    threaded = [(library, count) for library in _blas_libraries() if (count := library.num_threads or 1) > 1]
    try:
        for library, _ in threaded:
            library.set_num_threads(1)
        yield
    finally:
        for library, count in threaded:
            library.set_num_threads(count)


class Minimum(NamedTuple):
    point: np.ndarray
    value: float
    converged: bool


@one_blas_thread()
def minimise(
    loss: Callable[[np.ndarray], tuple[float, np.ndarray]],
    start: np.ndarray,
    *,
    scales: np.ndarray | float = 1.0,
    bounds: tuple[np.ndarray, np.ndarray] | None = None,
    tolerance: float = TOLERANCE,
    steps: int | None = None,
) -> Minimum:
    """SciPy's L-BFGS-B, for a loss that also returns its gradient. It stops when a step gains under `tolerance`.

    `scales` are roughly the roots of the loss's curvature in each variable. Evening those out saves steps.
    """
    from scipy.optimize import Bounds, minimize

    def scaled(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = loss(point / scales)
        return value, gradient / scales

    limits = None if bounds is None else Bounds(bounds[0] * scales, bounds[1] * scales)
    options = {
        "ftol": tolerance,
        "gtol": 1e-9,
        "maxiter": steps or MOST_STEPS,
        "maxcor": 30 if len(start) < 300 else 10,
    }
    found = minimize(scaled, start * scales, method="L-BFGS-B", jac=True, bounds=limits, options=options)
    # A line search also fails at the very bottom, where rounding hides every gain.
    downhill = found.x - found.jac if limits is None else np.clip(found.x - found.jac, limits.lb, limits.ub)
    is_flat = found.status == _LINE_SEARCH_FAILED and np.abs(downhill - found.x).max() < math.sqrt(
        max(tolerance, TOLERANCE)
    )
    return Minimum(found.x / scales, float(found.fun), bool(found.success or is_flat))


class _Progress(Protocol):
    @property
    def converged(self) -> bool: ...


Progress = TypeVar("Progress", bound=_Progress)


def in_stages(improve: Callable[[Progress, int], Progress], start: Progress) -> Progress:
    """Call `improve` with ever more steps, for a fit that measures the curvature anew each time it starts."""
    steps, left = _FIRST_STEPS, MOST_STEPS
    while left and not start.converged:
        steps = min(steps, left)
        start, steps, left = improve(start, steps), 2 * steps, left - steps
    return start


def warn_unless(converged: bool, fit: str) -> None:
    if not converged:
        warn(
            f"the fit of {fit} stopped before it converged, so better parameters may exist. Nearly separable "
            "samples under a weak prior cause this: scale sample_weight down, add samples, or drop some members"
        )
