"""The sums that fits accumulate. d is (n, L, c), y holds column numbers, and w is (n, L)."""

import numpy as np


def class_sums(d: np.ndarray, y: np.ndarray, w: np.ndarray) -> np.ndarray:
    """(c, L, c + 1): for each true class and member, the weighted sum of its rows, then of the weights."""
    sums = np.zeros((d.shape[2], d.shape[1], d.shape[2] + 1))
    np.add.at(sums, y, w[:, :, None] * np.concatenate([d, np.ones((*w.shape, 1))], axis=2))
    return sums


def hits(d: np.ndarray, y: np.ndarray, w: np.ndarray) -> np.ndarray:
    """(c, L, 2): for each true class and member, the weight of the samples it gets right, then of all."""
    sums = np.zeros((d.shape[2], d.shape[1], 2))
    np.add.at(sums, y, np.stack([w * (d.argmax(axis=2) == y[:, None]), w], axis=2))
    return sums


def error_moments(d: np.ndarray, y: np.ndarray, w: np.ndarray) -> np.ndarray:
    """(c, L + 1, L + 1): for each column, the weighted products of the members' errors and the constant 1."""
    errors = (y[:, None] == np.arange(d.shape[2]))[:, None, :] - d.astype(np.float64)
    errors = np.concatenate([errors, np.ones_like(errors[:, :1])], axis=1)
    return np.einsum("n,nij,nkj->jik", w[:, 0], errors, errors)


def gram(d: np.ndarray, y: np.ndarray, w: np.ndarray) -> np.ndarray:
    """(L·c, L·c): the weighted products of the flattened profiles' values."""
    flat = d.reshape(len(d), -1).astype(np.float64)
    return (flat * w[:, :1]).T @ flat
