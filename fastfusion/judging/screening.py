"""Cheap guesses at which member would help most, so that only a few need a fit."""

from __future__ import annotations

import numpy as np

from fastfusion.fitting.metrics import LEAST_PROBABILITY
from fastfusion.rules.log_stacker import OFFSET

_MOST_BIASES = 16  # with more classes, the score test does not allow for refitted biases
_RIDGE = 1e-6  # of a member's own information, so that an exact copy of a chosen member promises nothing


class Screen:
    """Made from every member's supports (n, L, c), and each sample's true column and share of the weight.

    A member that is absent, or that supports no class, is taken to give the base rates.
    """

    def __init__(self, supports: np.ndarray, base_rates: np.ndarray, columns: np.ndarray, shares: np.ndarray) -> None:
        # With the samples last, NumPy's inner loops are long however few the classes are.
        supports = np.ascontiguousarray(supports.transpose(1, 2, 0))
        totals = supports.sum(axis=1, keepdims=True)
        self._supports = np.empty_like(supports)
        self._supports[:] = base_rates[:, None]
        np.divide(supports, totals, out=self._supports, where=totals > 0)
        self._logs = np.log(self._supports + OFFSET)
        self._is_true, self._shares = columns == np.arange(len(base_rates))[:, None], shares

    def score_tests(self, chosen: list[int], probabilities: np.ndarray) -> np.ndarray:
        """(L,): the fall in log loss that Rao's score test expects if a member joins a log-linear model.

        It starts from the current `probabilities` (n, c), and lets the chosen members' weights and the biases adjust.
        So a member promises only what the chosen ones do not say already, and a near-copy of one promises little.
        """
        current = probabilities.T.astype(np.float64, order="C")
        classes = len(current)
        residuals, scale = (self._is_true - current) * self._shares, np.sqrt(current * self._shares)

        def linearised(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            """The gradient for each feature's coefficient, and rows whose products make up the information."""
            rows = features - np.einsum("ijs,js->is", features, current)[:, None]
            rows *= scale
            return np.einsum("ijs,js->i", features, residuals), rows.reshape(len(features), -1)

        biases = np.eye(classes)[: classes - 1 if classes <= _MOST_BIASES else 0, :, None] + np.zeros_like(current)
        fused = np.log(np.maximum(current, LEAST_PROBABILITY))
        known_gradient, known = linearised(np.concatenate([self._logs[chosen], fused[None], biases]))
        gradient, rows = linearised(self._logs)
        shared = rows @ known.T
        explained = shared @ np.linalg.pinv(known @ known.T, 1e-9, hermitian=True)
        information = np.einsum("ik,ik->i", rows, rows) * (1 + _RIDGE) - (explained * shared).sum(axis=1)
        return (gradient - explained @ known_gradient) ** 2 / (2 * np.maximum(information, 1e-12))

    def averaged_in(self, member: int, count: int, probabilities: np.ndarray) -> np.ndarray:
        """(n, c): the mean of that member's supports and of `count` times the current probabilities."""
        return (count * probabilities + self._supports[member].T) / (count + 1)
