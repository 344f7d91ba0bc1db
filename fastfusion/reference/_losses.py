"""The pools' log losses and gradients. d is (n, L, c), y holds column numbers, and a point is what is fitted."""

import numpy as np


def _log_loss(
    scores: np.ndarray, y: np.ndarray, shares: np.ndarray, masks: np.ndarray | None
) -> tuple[float, np.ndarray]:
    """The weighted loss of a softmax of scores (n, c), and its slope in each. A masked class is left out."""
    scores = scores if masks is None else np.where(masks, -np.inf, scores)
    logs = scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)
    is_true = y[:, None] == np.arange(scores.shape[1])
    return -float(logs[is_true] @ shares), (np.exp(logs) - is_true) * shares[:, None]


def linear_loss(
    d: np.ndarray, y: np.ndarray, shares: np.ndarray, point: np.ndarray, masks: np.ndarray | None = None
) -> tuple[float, np.ndarray]:
    """The point is the weights, the bias and a floor under d. The floor is held still."""
    w, bias, floor = np.split(point, [d.shape[1], -1])
    floored = np.maximum(d.astype(np.float64), floor)
    loss, slopes = _log_loss(w @ floored + bias, y, shares, masks)
    return loss, np.concatenate([np.einsum("nij,nj->i", floored, slopes), slopes.sum(axis=0), [0]])


def power_loss(
    d: np.ndarray, y: np.ndarray, shares: np.ndarray, point: np.ndarray, masks: np.ndarray | None = None
) -> tuple[float, np.ndarray]:
    """The point is the weights, which sum to 1, the bias, α, β and ε."""
    w, bias, (alpha, beta, epsilon) = np.split(point, [d.shape[1], -3])
    x = d.astype(np.float64) + epsilon
    powers = x**alpha
    total = w @ powers
    log_mean = np.log(total) / alpha
    loss, slopes = _log_loss(beta * log_mean + bias, y, shares, masks)
    by_weight = beta / alpha * np.einsum("nij,nj->i", powers / total[:, None] - 1, slopes)
    by_alpha = beta / alpha * (w @ (powers * np.log(x)) / total - log_mean)
    by_epsilon = beta * (w @ (powers / x)) / total
    by_shape = [np.vdot(rate, slopes) for rate in (by_alpha, log_mean, by_epsilon)]
    return loss, np.concatenate([by_weight, slopes.sum(axis=0), by_shape])
