"""Monotone least-squares fits of the Choquet integral, which is linear in its measure."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fastfusion.fitting import solvers

_BLOCK_VALUES = 2**21
# A pull towards the additive uniform measure, which settles the subsets that the data says nothing about.
_RIDGE = 1e-8
_LEAST_RIDGE = 1e-12  # in mean squared error: members that differ by rounding alone have nothing to teach


def _columns(
    profiles: np.ndarray, truth: np.ndarray, weights: np.ndarray, width: int
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Blocks of columns of supports (m, L), with their one-hot targets and the roots of their weights."""
    _, members, classes = profiles.shape
    step, roots = max(_BLOCK_VALUES // (width * classes), 1), np.sqrt(weights / weights.sum())
    for start in range(0, len(profiles), step):
        rows = slice(start, start + step)
        targets = truth[rows, None] == np.arange(classes)
        supports = profiles[rows].swapaxes(1, 2).reshape(-1, members).astype(float)
        yield supports, targets.ravel(), roots[rows].repeat(classes)


def fit_two_additive(profiles: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The table of the best 2-additive measure.

    Its integral is a convex mixture of single members and of the minima and maxima of pairs, so this is a
    minimum-variance problem in the errors of those.
    """
    members = profiles.shape[1]
    first, second = np.triu_indices(members, 1)
    size, pairs = members + len(first), np.arange(len(first))
    gram = np.zeros((size, size))
    for supports, targets, roots in _columns(profiles, truth, weights, size):
        errors = np.ascontiguousarray(((supports - targets[:, None]) * roots[:, None]).T)
        errors = np.concatenate([errors, np.minimum(errors[first], errors[second])])
        gram += errors @ errors.T

    maxima = np.zeros((len(pairs), size))  # max(a, b) = a + b - min(a, b)
    maxima[pairs, first], maxima[pairs, second], maxima[pairs, members + pairs] = 1, 1, -1
    corners = np.concatenate([np.eye(size), maxima])
    masses = solvers.minimum_variance_on_simplex(corners @ gram @ corners.T) @ corners

    joint, table = np.zeros((members, members)), np.zeros(1)
    joint[second, first] = masses[members:]
    for i in range(members):
        gain = masses[i : i + 1]
        for mass in joint[i, :i]:
            gain = np.append(gain, gain + mass)
        table = np.append(table, table + gain)
    return table


def _normal_equations(profiles: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    from scipy.sparse import csr_array

    members = profiles.shape[1]
    gram, moments = np.zeros((2**members, 2**members)), np.zeros(2**members)
    for supports, targets, roots in _columns(profiles, truth, weights, members):
        order = np.argsort(-supports, axis=1)
        steps = -np.diff(np.take_along_axis(supports, order, axis=1), axis=1, append=0) * roots[:, None]
        subsets, starts = np.cumsum(1 << order, axis=1), np.arange(len(steps) + 1) * members
        design = csr_array((steps.ravel(), subsets.ravel(), starts), shape=(len(steps), 2**members))
        gram += (design.T @ design).toarray()
        moments += design.T @ (targets * roots)
    return gram, moments


def fit_full(profiles: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The table of the best measure of all."""
    from scipy.linalg import cho_solve, cholesky, solve_triangular
    from scipy.optimize import nnls

    members = profiles.shape[1]
    masks = np.arange(2**members)
    table = (masks[:, None] >> np.arange(members) & 1).mean(axis=1)
    gram, moments = _normal_equations(profiles, truth, weights)
    scale = np.trace(gram[1:-1, 1:-1])
    if not scale:  # the members always agree, or there is only one
        return table
    root = cholesky(gram[1:-1, 1:-1] + max(_RIDGE * scale, _LEAST_RIDGE) * np.eye(len(masks) - 2))
    step = cho_solve((root, False), (moments - gram @ table)[1:-1])
    table[1:-1] += step
    # The uniform measure is monotone, so in this unit the distance below is at most 1, and keeps its digits.
    root /= max(float(np.linalg.norm(root @ step)), 1e-6 * root.max())

    # Move that unconstrained optimum the least distance that makes it monotone. The dual of this is a
    # non-negative least-squares problem (Lawson and Hanson, 1974, chapter 23).
    smaller, added = np.nonzero(masks[:, None] >> np.arange(members) & 1 == 0)
    gains = np.zeros((len(masks), len(smaller)))
    gains[smaller | 1 << added, np.arange(len(smaller))], gains[smaller, np.arange(len(smaller))] = 1, -1
    system = np.vstack([solve_triangular(root, gains[1:-1], trans="T"), -table @ gains])
    system /= np.linalg.norm(system, axis=0)
    goal = np.eye(1, len(system), len(system) - 1)[0]
    residual = system @ nnls(system, goal, maxiter=30 * len(smaller))[0] - goal
    table[1:-1] -= solve_triangular(root, residual[:-1] / residual[-1])

    table = table.clip(0, 1)
    for member in range(members):  # removes what rounding left of any fall
        split = table.reshape(-1, 2, 2**member)
        np.maximum(split[:, 1], split[:, 0], out=split[:, 1])
    return table
