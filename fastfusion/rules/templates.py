"""Rules that compare the whole profile with each class's decision template."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from typing_extensions import Unpack

from fastfusion.engine.recipe import Recipe, Setting
from fastfusion.engine.runtime.compiler import Kernel
from fastfusion.engine.stages import blocks
from fastfusion.engine.stages.plan import FILL_MEAN, SLACK
from fastfusion.execution.formula import Kind, Parameters
from fastfusion.inputs.checks import check_limit, choice, finite_array, positive_number
from fastfusion.rules import template_kernels
from fastfusion.rules.declaration import Options, declare
from fastfusion.rules.parameters import check_members, check_template_size, require_one_class
from fastfusion.rules.signatures import ArrayT, ByName, ProfilesOf
from fastfusion.tensors.by_member import Array
from fastfusion.tensors.declaration import POSITIVE, Argument, array_formula
from fastfusion.tensors.distances import distances_by_member, distances_by_products
from fastfusion.tensors.operations import Operations
from fastfusion.tensors.profile import Logs, Profile

METRICS = ("euclidean", "symmetric", "minkowski", "mahalanobis")
_MOST_MAHALANOBIS_VALUES = 4096
_MOST_MEMBERS = 100_000  # exponents are whole numbers held in float32
_MOST_FLOAT32_BELIEFS = 28  # members that agree repeat one rounding error, which would pass 2e-5
_CLASSES_FOR_PRODUCTS = 8  # from here on, expanding the squares saves more than the squared lengths cost
_NEGLIGIBLE_VARIANCE = 1e-12  # as a share of the largest


def _check_templates(setting: Setting, templates: ArrayLike) -> np.ndarray:
    members, classes = setting.members, setting.classes
    check_template_size(members, classes)
    checked = finite_array(templates, "templates")
    if checked.shape != (classes, members, classes):
        raise ValueError(
            f"for {members} members and {classes} classes, templates need the shape "
            f"{classes, members, classes}: one mean profile per class; got {checked.shape}"
        )
    if checked.min() < -SLACK or checked.max() > 1 + SLACK:
        raise ValueError(
            f"templates are mean supports and must lie in [0, 1], but run from {checked.min()} to {checked.max()}"
        )
    return checked.clip(0, 1, out=checked)


def _by_member(chosen: Kernel, cost: float, templates: np.ndarray, setting: Setting) -> Recipe:
    packed, spare = blocks.pack(templates.swapaxes(0, 1), setting.dtype), blocks.padded(setting.classes)
    indices, depth = np.array([packed.shape[1]]), blocks.depth_for(setting)
    return Recipe(chosen, cost, "profile", numbers=packed, indices=indices, spare=spare, depth=depth)


def _by_products(templates: np.ndarray, setting: Setting) -> Recipe:
    with np.errstate(under="ignore"):
        squares = np.einsum("jik,jik->ij", templates, templates)
    return Recipe(
        template_kernels.euclidean_by_products,
        setting.classes / 2,
        "profile",
        numbers=blocks.pack(templates.reshape(setting.classes, -1), setting.dtype),
        doubles=np.append(squares.sum(axis=0), squares),
        spare=2 * blocks.padded(setting.classes),
        depth=blocks.depth_for(setting),
    )


def check_mahalanobis_size(members: int, classes: int) -> None:
    what = "members × classes under the Mahalanobis metric"
    check_limit(what, members * classes, _MOST_MAHALANOBIS_VALUES, 'use metric="euclidean"')


def whitening_of(covariance: ArrayLike | None, size: int) -> np.ndarray:
    if covariance is None:
        raise ValueError(
            'metric="mahalanobis" needs covariance, that of the flattened profiles within a class; '
            'ff.DecisionTemplates(metric="mahalanobis") fits it'
        )
    matrix = finite_array(covariance, "covariance")
    if matrix.shape != (size, size):
        raise ValueError(f"covariance needs the shape (L·c, L·c), here {size, size}; got {matrix.shape}")
    variances, directions = np.linalg.eigh(matrix)
    is_symmetric = np.abs(matrix - matrix.T).max() <= 1e-6 * np.abs(matrix).max()
    if not (is_symmetric and variances[-1] > 0 and variances[0] >= -1e-6 * variances[-1]):
        raise ValueError("covariance must be symmetric, positive semi-definite and not all zero")
    kept = variances > _NEGLIGIBLE_VARIANCE * variances[-1]
    return (directions[:, kept] / np.sqrt(variances[kept])).T


def _prepare_mahalanobis(setting: Setting, templates: ArrayLike, covariance: ArrayLike | None) -> Recipe:
    size = setting.members * setting.classes
    check_mahalanobis_size(setting.members, setting.classes)
    flattened, whitening = (
        _check_templates(setting, templates).reshape(-1, size),
        whitening_of(covariance, size),
    )
    packed = blocks.pack(whitening)
    doubles = np.concatenate([packed, blocks.pack(flattened @ whitening.T)])
    indices = np.array([len(whitening), len(packed)])
    recipe = Recipe(template_kernels.mahalanobis, size, "profile", doubles=doubles, indices=indices, spare=4 * size + 4)
    return recipe._replace(fill=FILL_MEAN, depth=blocks.depth_for(setting))


def _example(members: int, classes: int, rng: np.random.Generator) -> Parameters:
    return {"templates": rng.dirichlet(np.ones(classes), (classes, members))}


def _prepare_decision_templates(
    setting: Setting, templates: ArrayLike, metric: str, p: float, covariance: ArrayLike | None
) -> Recipe:
    metric, p = choice(metric, "metric", METRICS), positive_number(p, "p")
    if p != 1 and metric != "minkowski":
        raise ValueError(f'p applies only to metric="minkowski", but the metric is {metric!r}')
    if metric == "mahalanobis":
        return _prepare_mahalanobis(setting, templates, covariance)
    if covariance is not None:
        raise ValueError(f'covariance applies only to metric="mahalanobis", but the metric is {metric!r}')
    if metric == "symmetric":
        chosen, cost = template_kernels.symmetric, 2.0
    elif metric == "euclidean" or p == 2:
        if setting.classes >= _CLASSES_FOR_PRODUCTS:
            return _by_products(_check_templates(setting, templates), setting)
        chosen, cost = template_kernels.euclidean, 0.7
    else:
        chosen, cost = (template_kernels.manhattan, 1.0) if p == 1 else (template_kernels.minkowski, 20.0)
    recipe = _by_member(chosen, cost * setting.classes, _check_templates(setting, templates), setting)
    return recipe._replace(doubles=np.array([min(p, 1e30)]))


@declare(
    _prepare_decision_templates,
    _example,
    variants=(
        {"metric": "symmetric"},
        {"metric": "minkowski"},
        {"metric": "minkowski", "p": 3.0},
        {"metric": "mahalanobis", "covariance": np.eye(4)},
    ),
    templates=Kind("member", axis=1),
)
def decision_templates(
    profiles: ProfilesOf[ArrayT],
    templates: ByName,
    *,
    metric: str = "euclidean",
    p: float = 1.0,
    covariance: ArrayLike | None = None,
    **options: Unpack[Options],
) -> ArrayT:
    """The similarity of the whole profile to each class's template.

    Similarities rank the classes well, but normalised they are nearly uniform: they are not calibrated
    probabilities. It costs L·c² per sample, and needs L·c² ≤ 2^26. See Kuncheva (2004), chapter 5.

    Parameters
    ----------
    templates : array (c, L, c)
        The mean profile T of each class.
    metric : "euclidean", "symmetric", "minkowski" or "mahalanobis"
        The first three give 1 minus the mean of (T - d)², of max(min(T, 1 - d), min(1 - T, d)), and of
        |T - d|^p. The last gives 1 / (1 + D² / (L·c)), and needs L·c ≤ 4,096.
    p : float
        The power for "minkowski".
    covariance : array (L·c, L·c)
        For "mahalanobis": the within-class covariance of flattened profiles. Directions without variance
        are ignored.

    Examples
    --------
    >>> templates = [[[0.9, 0.1], [0.7, 0.3]], [[0.1, 0.9], [0.3, 0.7]]]
    >>> ff.decision_templates([[0.9, 0.1], [0.5, 0.5]], templates)
    array([0.98, 0.66])
    """


def _prepare_dempster_shafer(setting: Setting, templates: ArrayLike) -> Recipe:
    require_one_class(setting, "dempster_shafer")
    check_members(setting, _MOST_MEMBERS)
    checked = _check_templates(setting, templates)
    cost = 12 + 0.7 * setting.classes
    if setting.dtype.itemsize == 8 or setting.members <= _MOST_FLOAT32_BELIEFS:
        return _by_member(template_kernels.dempster_shafer, cost, checked, setting)._replace(scaled=True)
    recipe = _by_member(
        template_kernels.dempster_shafer_in_float64, 2 * cost, checked, setting._replace(dtype=checked.dtype)
    )
    return recipe._replace(scaled=True, doubles=recipe.numbers, numbers=np.zeros(1), spare=6 * recipe.spare)


@declare(_prepare_dempster_shafer, _example, normalize=True, templates=Kind("member", axis=1))
def dempster_shafer(profiles: ProfilesOf[ArrayT], templates: ByName, **options: Unpack[Options]) -> ArrayT:
    """Rogova's Dempster–Shafer rule: the product of each member's belief in a class; always normalised.

    A member's belief comes from the proximity 1 / (1 + ‖T_j[i] - d[i]‖²) of its row to that row of each
    template. It costs L·c² per sample, and needs L·c² ≤ 2^26. See Kuncheva (2004), chapter 5.

    Parameters
    ----------
    templates : array (c, L, c)
        The mean profile T of each class.

    Examples
    --------
    >>> templates = [[[0.6, 0.4], [0.8, 0.2], [0.5, 0.5]], [[0.3, 0.7], [0.4, 0.6], [0.1, 0.9]]]
    >>> ff.dempster_shafer([[0.3, 0.7], [0.6, 0.4], [0.5, 0.5]], templates).round(4)
    array([0.5558, 0.4442])
    """


# The same in PyTorch, JAX, CuPy and ONNX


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
    stand_in=lambda shape: np.eye(shape[0] if shape else 1),
    source="covariance",
)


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
        return size / (distances_by_products(xp, whitened, columns) + size)
    if metric == "euclidean":
        return xp.at_least(1 - d.average(distances_by_member(d, templates), d.shares()) / d.classes, 0.0)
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
    closeness = 1 / (distances_by_member(d, templates) + 1)
    near = closeness / xp.sum(closeness)
    far = 1 - near
    # The belief is near·none / (far² + near·none). Every class shares the factor `none` above the line.
    none = xp.exp(xp.sum(xp.log1p(-near)))
    beliefs = near * d.classes / (far * far + near * none)
    return Logs(xp.sum_members(d.masked(xp.log(beliefs))), are_finite=True)
