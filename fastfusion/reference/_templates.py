"""Rules that compare the whole profile with a template for each class."""

import numpy as np
from numpy.typing import ArrayLike

from ._batch import Batch, Calculation, Logs, PresentRows, filled
from ._parameters import PerMember, finite, in_member_order
from ._products import product_of_powers, split
from ._reading import ROUNDING_SLACK, Array
from ._twin import twin

# Eigenvalues under this share of the largest are rounding: directions in which nothing varies.
_EIGENVALUE_CUTOFF = 1e-12


def _read_templates(templates: PerMember, batch: Batch) -> Array:
    in_order = in_member_order(templates, "templates", batch, axis=1)
    values = finite(in_order, "templates", (batch.n_classes, batch.n_members, batch.n_classes))
    if values.min() < -ROUNDING_SLACK or values.max() > 1 + ROUNDING_SLACK:
        raise ValueError("templates are mean profiles, so their values must lie in [0, 1]")
    return np.clip(values, 0.0, 1.0)


def _whitening(covariance: ArrayLike | None, size: int) -> Array:
    """W such that W Wᵀ is the pseudo-inverse of the covariance."""
    if covariance is None:
        raise ValueError(f"the mahalanobis metric needs a covariance of shape {(size, size)}")
    variances, directions = np.linalg.eigh(finite(covariance, "covariance", (size, size)))
    kept = variances > _EIGENVALUE_CUTOFF * abs(variances.max())
    return directions[:, kept] / np.sqrt(variances[kept])


@twin()
def decision_templates(
    batch: Batch,
    templates: PerMember,
    *,
    metric: str = "euclidean",
    p: float = 1.0,
    covariance: ArrayLike | None = None,
) -> Calculation:
    """μ[j] = the similarity of the profile to the template T_j. The twin of `fastfusion.decision_templates`."""
    all_templates = _read_templates(templates, batch)
    size = batch.n_members * batch.n_classes
    if metric not in ("euclidean", "symmetric", "minkowski", "mahalanobis"):
        raise ValueError(f"metric must be euclidean, symmetric, minkowski or mahalanobis, not {metric!r}")
    if not 0 < p < np.inf:
        raise ValueError(f"p must be positive and finite, not {p}")

    def distance(T: Array, d: Array) -> Array:
        if metric == "symmetric":
            return np.maximum(np.minimum(T, 1 - d), np.minimum(1 - T, d))
        return abs(T - d) ** (2 if metric == "euclidean" else p)

    def elementwise(rows: PresentRows) -> Array:
        return np.stack([1 - distance(T[rows.present], rows.d).mean(axis=(1, 2)) for T in all_templates], axis=1)

    if metric != "mahalanobis":
        return elementwise
    W = _whitening(covariance, size)

    def mahalanobis(rows: PresentRows) -> Array:
        d = filled(rows.d, rows.present, batch.n_members)
        squares = [(((T - d).reshape(-1, 1, size) @ W) ** 2).sum(axis=(1, 2)) for T in all_templates]
        return 1 / (1 + np.stack(squares, axis=1) / size)

    return mahalanobis


@twin(normalize=True)
def dempster_shafer(batch: Batch, templates: PerMember) -> Calculation:
    """μ[j] ∝ Π_i b[j, i], the members' beliefs by Rogova's rule. The twin of `fastfusion.dempster_shafer`."""
    batch.require_one_class()
    all_templates = _read_templates(templates, batch)

    def formula(rows: PresentRows) -> Logs:
        # These arrays are (n, member, class).
        closeness = np.stack([1 / (1 + ((T[rows.present] - rows.d) ** 2).sum(axis=2)) for T in all_templates], axis=2)
        phi = closeness / closeness.sum(axis=2, keepdims=True)
        R = (1 - phi).prod(axis=2, keepdims=True) / (1 - phi)
        belief = phi * R / (1 - phi * (1 - R))
        return product_of_powers(split(belief), np.ones(len(rows.present)), True)

    return formula
