"""A softmax regression with a matrix for each member. Its time goes into matrix products, which BLAS does."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from fastfusion.fitting import solvers
from fastfusion.fitting.examples import Examples
from fastfusion.fitting.priors import Fitted, Prior, joined

MOST_SEARCHED = 2**16  # coefficients, beyond which a search for their prior takes minutes
_BLOCK_VALUES, _SHORTEST_BLOCK = 2**16, 256  # a block's features and scores stay in the cache
_MOST_AT_ONCE = 2**18  # coefficients of the subsets that are fitted as one problem
_MOST_AXES, _MAIN_AXES = 128, 32  # past the first, only the second many are found
_FAINTEST = -100  # the least logarithm of a probability in a slope, so that no product is denormal


class _Whitener:
    """Multiplies rows by (Σ x xᵀ + precision · I)^(-1/2), where x runs over the columns of some blocks.

    Only the main axes are found, by subspace iteration, so the cost is linear in the length of x.
    """

    def __init__(self, blocks: Callable[[], Iterator[np.ndarray]], size: int, precision: float) -> None:
        if size > _MOST_AXES:
            guess = np.random.default_rng(0).standard_normal((size, _MAIN_AXES))
            axes = np.linalg.qr(sum(block @ (block.T @ guess) for block in blocks()))[0]
        else:
            axes = np.eye(size)
        variances, turn = np.linalg.eigh(sum(seen @ seen.T for seen in (axes.T @ block for block in blocks())))
        factors = (np.maximum(variances, 1e-9) + precision) ** -0.5
        self._axes, self._rest, self._factors = axes @ turn, factors[0], factors - factors[0]

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return rows * self._rest + (rows @ self._axes * self._factors) @ self._axes.T


class _Block(NamedTuple):
    rows: slice
    features: np.ndarray  # (L·c, samples)
    truth: tuple[slice, np.ndarray, np.ndarray]  # indexes the true classes' scores
    masks: np.ndarray | None  # (c, samples)

    def softmax(self, weights: np.ndarray, bias: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The odds (subsets, c, samples), their totals over the classes, and the log losses."""
        scores = (weights.reshape(bias.size, -1) @ self.features).reshape(*bias.shape, -1)
        scores += bias[:, :, None]
        if self.masks is not None:
            scores[:, self.masks] = -np.inf
        scores -= scores.max(axis=1, keepdims=True)
        right = scores[self.truth]
        totals = np.exp(np.maximum(scores, _FAINTEST, out=scores), out=scores).sum(axis=1)
        return scores, totals, np.log(totals) - right


def _diagonals_of(weights: np.ndarray) -> np.ndarray:
    """(subsets, L): the multiple of the centred identity in each member's matrix."""
    return np.einsum("fjij->fi", weights) / (weights.shape[1] - 1)


def _add_diagonals(weights: np.ndarray, diagonals: np.ndarray) -> np.ndarray:
    """Add those multiples, in place."""
    np.einsum("fjij->fji", weights)[...] += diagonals[:, None]
    weights -= diagonals[:, None, :, None] / weights.shape[1]
    return weights


def _diagonal_prior(prior: Prior, classes: int) -> Prior:
    """W holds some of the identity too, so the penalty on `_diagonals_of` is that of both."""
    return prior._replace(member=prior.member + prior.matrix / (classes - 1))


class MatrixRegression:
    """scores[j] = bias[j] + Σ_i Σ_k weights[j, i, k] values[i, k]. A `Regression`.

    The weights are kept centred over j, since the loss is flat along their mean. The subsets are fitted as one
    problem, which makes the matrix products wide and the solver's steps few.
    """

    def __init__(self, examples: Examples) -> None:
        count, members, classes = examples.values.shape
        step = max(_BLOCK_VALUES // ((members + 5) * classes), _SHORTEST_BLOCK)
        self._worth, self._blocks = examples.worth, []
        for rows in (slice(first, first + step) for first in range(0, count, step)):
            features = np.array(examples.values[rows].reshape(-1, members * classes).T, float, order="C")
            truth = slice(None), examples.columns[rows], np.arange(features.shape[1])
            self._blocks.append(
                _Block(rows, features, truth, None if examples.masks is None else examples.masks[rows].T)
            )

    @staticmethod
    def start(examples: Examples, prior: Prior) -> Fitted:
        _, members, classes = examples.values.shape
        diagonals = np.full((1, members), prior.total_mean / members)
        return Fitted(_add_diagonals(np.zeros((1, classes, members, classes)), diagonals), np.zeros((1, classes)))

    @staticmethod
    def uncentred(weights: np.ndarray, prior: Prior) -> np.ndarray:
        """The most probable matrices among those that give the same result, as (subsets, L, k, j)."""
        classes, diagonals = weights.shape[1], _diagonals_of(weights)
        diagonals -= _diagonal_prior(prior, classes).pull(diagonals)[1] * prior.matrix / (classes - 1)
        return np.ascontiguousarray(weights.transpose(0, 2, 3, 1) + diagonals[:, :, None, None] / classes)

    @solvers.one_blas_thread()
    def loss(self, shares: np.ndarray, fitted: Fitted) -> float:
        return sum(float(np.vdot(shares[:, b.rows], b.softmax(fitted.weights, fitted.bias)[2])) for b in self._blocks)

    @solvers.one_blas_thread()
    def fit(self, shares: np.ndarray, prior: Prior, start: Fitted, tolerance: float) -> Fitted:
        at_once, parts = max(_MOST_AT_ONCE // start.weights[0].size, 1), []
        for some in (slice(first, first + at_once) for first in range(0, len(shares), at_once)):
            improve = functools.partial(self._improve, shares[some], prior, tolerance)
            parts.append(solvers.in_stages(improve, Fitted(start.weights[some], start.bias[some])))
        return joined(parts)

    def _objective(
        self, shares: np.ndarray, prior: Prior, weights: np.ndarray, bias: np.ndarray
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """The loss with the penalty, and its slopes in the weights and the bias."""
        classes, diagonals = bias.shape[1], _diagonals_of(weights)
        penalty, diagonal_pull = _diagonal_prior(prior, classes).pull(diagonals)
        rest = _add_diagonals(weights.copy(), -diagonals)
        value = (penalty + (np.vdot(rest, rest) / prior.matrix + np.vdot(bias, bias) / prior.bias) / 2) / self._worth
        slopes = _add_diagonals(rest / (prior.matrix * self._worth), diagonal_pull / ((classes - 1) * self._worth))
        bias_slopes = bias / (prior.bias * self._worth)
        for block in self._blocks:
            (odds, totals, losses), share = block.softmax(weights, bias), shares[:, block.rows]
            value += np.vdot(share, losses)
            odds *= (share / totals)[:, None]
            odds[block.truth] -= share
            slopes += (odds.reshape(bias.size, -1) @ block.features.T).reshape(slopes.shape)
            bias_slopes += odds.sum(axis=2)
        return float(value), slopes, bias_slopes

    def _improve(self, shares: np.ndarray, prior: Prior, tolerance: float, start: Fitted, steps: int) -> Fitted:
        axes = _Axes(self._blocks, shares.mean(axis=0), prior, self._worth, start)

        def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
            value, *slopes = self._objective(shares, prior, *axes.coefficients(point))
            return value, axes.gradient(*slopes)

        found = solvers.minimise(loss, np.zeros(axes.size), tolerance=tolerance, steps=steps)
        return Fitted(*axes.coefficients(found.point), found.value, found.converged)


class _Axes:
    """Coordinates around `start` along which the loss curves about equally, so that far fewer steps are needed.

    Members are nearly collinear, and only the samples in doubt curve the loss. The diagonals and their
    total have weaker priors than the rest of the matrices, so they get further coordinates.
    """

    def __init__(self, blocks: list[_Block], shares: np.ndarray, prior: Prior, worth: float, start: Fitted) -> None:
        (subsets, classes, members, _), middle = start.weights.shape, start.mean()
        softmaxes = (block.softmax(middle.weights, middle.bias) for block in blocks)
        seen = [
            (b.features, shares[b.rows], odds[0] / totals)
            for b, (odds, totals, _) in zip(blocks, softmaxes, strict=True)
        ]
        doubts = [(x, share * (1 + 1e-6 - (p * p).sum(axis=0)) / (classes - 1)) for x, share, p in seen]
        doubt = sum(each.sum() for _, each in doubts) + 1e-12
        self._centre = np.sum([x @ each for x, each in doubts], axis=0) / doubt

        def features() -> Iterator[np.ndarray]:
            return ((x - self._centre[:, None]) * np.sqrt(each) for x, each in doubts)

        def diagonal_features() -> Iterator[np.ndarray]:
            for x, share, p in seen:
                rows = (x - self._centre[:, None]).reshape(members, classes, -1)
                yield ((rows - (rows * p).sum(axis=1, keepdims=True)) * np.sqrt(p * share)).reshape(members, -1)

        variance = _diagonal_prior(prior, classes).member
        self._whiten = _Whitener(features, members * classes, 1 / (prior.matrix * worth))
        self._whiten_diagonals = _Whitener(diagonal_features, members, 1 / (variance * worth))
        curvature = sum(np.sum(x.mean(axis=0) ** 2) for x in diagonal_features()) + 1e-9
        self._total_step = (curvature + 1 / ((members * variance + prior.total) * worth)) ** -0.5 / members
        self._bias_step = (doubt + 1 / (prior.bias * worth)) ** -0.5
        ends = np.cumsum([start.weights.size, start.bias.size, subsets * members, subsets]).tolist()
        self._start, self.size, self._parts = start, ends[-1], list(map(slice, [0, *ends], ends))

    def coefficients(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        start = self._start
        matrices, bias, diagonals, total = (point[part].reshape(len(start.bias), -1) for part in self._parts)
        step = self._whiten(matrices.reshape(bias.size, -1)).reshape(start.weights.shape)
        _add_diagonals(step, self._whiten_diagonals(diagonals) + total * self._total_step)
        return start.weights + step, start.bias + bias * self._bias_step - step.reshape(*bias.shape, -1) @ self._centre

    def gradient(self, slopes: np.ndarray, bias_slopes: np.ndarray) -> np.ndarray:
        """From the slopes in the weights and the bias."""
        slopes = slopes - (bias_slopes[:, :, None] * self._centre).reshape(slopes.shape)
        slopes -= slopes.mean(axis=1, keepdims=True)  # so that rounding never uncentres the weights
        diagonals, matrices = np.einsum("fjij->fi", slopes), self._whiten(slopes.reshape(bias_slopes.size, -1))
        parts = (
            matrices,
            bias_slopes * self._bias_step,
            self._whiten_diagonals(diagonals),
            diagonals.sum(axis=1) * self._total_step,
        )
        return np.concatenate(parts, axis=None)
