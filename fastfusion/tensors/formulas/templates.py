"""Array formulas."""

from __future__ import annotations

import numpy as np

from fastfusion.engine.stages.plan import SLACK
from fastfusion.rules.templates import whitening_of
from fastfusion.tensors.by_member import Array
from fastfusion.tensors.declaration import POSITIVE, Argument, array_formula
from fastfusion.tensors.operations import Operations
from fastfusion.tensors.profile import Logs, Profile

_CLASSES_AT_ONCE = 16  # A metric that is no matrix product makes an array of so many times the profiles' size.


def _whitening_of_tensor(xp: Operations, covariance: Array) -> Array:
    """Eigenvectors have no gradient where eigenvalues repeat, so a tensor must be positive definite."""
    linalg = xp.namespace.linalg
    return linalg.inv(linalg.cholesky((covariance + covariance.T) / 2))


_TEMPLATES = Argument(
    lambda templates, kind: np.clip(np.array(templates, np.float64), 0, 1),
    is_valid=lambda xp, templates, kind: (templates >= -SLACK) & (templates <= 1 + SLACK),
)
_WHITENING = Argument(
    lambda covariance, kind: None if covariance is None else whitening_of(covariance, len(covariance)),
    _whitening_of_tensor,
    stand_in=lambda shape: np.eye(*shape),
    source="covariance",
)


def _distances_by_products(xp: Operations, rows: Array, templates: Array) -> Array:
    """Squared distances from rows (..., k) to the columns of templates (k, c), as a matrix product.

    The expansion cancels, so both should have been centred on the mean template.
    """
    squares = xp.sum(rows * rows) + xp.sum(xp.moveaxis(templates * templates, -2, -1))[..., None, :, 0]
    return xp.at_least(squares - xp.matmul(rows, templates) * 2, 0.0)


def _distances_by_member(d: Profile, templates: Array) -> Array:
    """From each member's row to its row of each class's template, squared."""
    xp, columns = d.xp, d.xp.moveaxis(templates, 0, -1)
    centres = xp.sum(columns) / d.classes
    return _distances_by_products(xp, d.supports - d.split(centres[..., 0]), d.split(columns - centres))


@array_formula(
    "decision_templates",
    templates=_TEMPLATES,
    p=POSITIVE._replace(from_host=lambda p, kind: np.float64(min(p, 1e30))),
    whitening=_WHITENING,
)
def _decision_templates_formula(d: Profile, templates: Array, metric: str, p: Array, whitening: Array | None) -> Array:
    xp, size = d.xp, d.members * d.classes
    if whitening is not None:
        centre = xp.sum(xp.moveaxis(templates, 0, -1))[..., 0] / d.classes
        whitened = xp.matmul(xp.concat(xp.rows(d.filled(d.supports) - d.split(centre))), whitening.T)
        columns = xp.matmul(whitening, (templates - centre).reshape(d.classes, size).T)
        return size / (_distances_by_products(xp, whitened, columns) + size)
    if metric == "euclidean":
        return xp.at_least(1 - d.average(_distances_by_member(d, templates), d.shares()) / d.classes, 0.0)
    rows, shares, blocks = d.supports[..., None, :], d.shares(), []
    for first in range(0, d.classes, _CLASSES_AT_ONCE):
        block = d.split(xp.moveaxis(templates[first : first + _CLASSES_AT_ONCE], 0, 1), extra_axes=1)
        if metric == "symmetric":
            gaps = xp.maximum(xp.minimum(block, 1 - rows), xp.minimum(1 - block, rows))
        else:
            gaps = xp.exp(xp.scaled(xp.guarded_log(xp.abs(rows - block)), p))
        blocks.append(d.average(xp.sum(gaps)[..., 0], shares))
    return xp.at_least(1 - xp.concat(blocks) / d.classes, 0.0)


@array_formula("dempster_shafer", templates=_TEMPLATES)
def _dempster_shafer_formula(d: Profile, templates: Array) -> Logs:
    xp = d.xp
    closeness = 1 / (_distances_by_member(d, templates) + 1)
    near = closeness / xp.sum(closeness)
    far = 1 - near
    # The belief is near·none / (far² + near·none). Every class shares the factor `none` above the line.
    none = xp.exp(xp.sum(xp.log1p(-near)))
    beliefs = near * d.classes / (far * far + near * none)
    return Logs(xp.sum_members(d.masked(xp.log(beliefs))), are_finite=True)
