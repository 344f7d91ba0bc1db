"""From raw classifier outputs to supports. Classes lie along the last axis."""

import numpy as np
from numpy.typing import ArrayLike

from ._batch import normalized, softened
from ._parameters import class_priors, shares
from ._reading import Array, as_floats


def _softmax(g: Array, temperature: ArrayLike) -> Array:
    T = np.asarray(temperature, np.float64)
    if not ((T > 0) & np.isfinite(T)).all():
        raise ValueError(f"temperature must be positive and finite, not {T}")
    return softened(g, T[..., None]).supports


def _like(source: Array, probabilities: Array) -> Array:
    with np.errstate(under="ignore"):
        return probabilities.astype(source.dtype)


def softmax(scores: ArrayLike, temperature: ArrayLike = 1.0) -> Array:
    """P[j] = exp(g[j] / T) / Σ_k exp(g[k] / T). The twin of `fastfusion.convert.softmax`."""
    g = as_floats(scores, "scores")
    return _like(g, _softmax(g.astype(np.float64), temperature))


def sigmoid(margins: ArrayLike, temperature: ArrayLike = 1.0) -> Array:
    """P = [1 − σ(g / T), σ(g / T)], along a new last axis. The twin of `fastfusion.convert.sigmoid`."""
    g = as_floats(margins, "margins")
    return _like(g, _softmax(np.stack([np.zeros(g.shape), g], axis=-1), temperature))


def _ting_witten(k: Array, K: Array) -> Array:
    c = k.shape[-1]
    if c == 1:
        return np.ones(k.shape)
    is_first = np.arange(c) == k.argmax(axis=-1)[..., None]
    E = np.where(is_first, 0.0, k).sum(axis=-1, keepdims=True)
    rest = (E + 1) / (K + 2)
    P = np.where(is_first, 1 - rest, rest * np.where(E > 0, k / E, 1 / (c - 1)))
    is_tied = k == k.max(axis=-1, keepdims=True)
    return np.where(is_tied, P.mean(axis=-1, keepdims=True, where=is_tied), P)


def leaf_probabilities(
    counts: ArrayLike, method: str = "laplace", *, priors: ArrayLike | None = None, m: float | None = None
) -> Array:
    """Class probabilities from a leaf's counts. The twin of `fastfusion.convert.leaf_probabilities`."""
    given = as_floats(counts, "counts")
    if not ((given >= 0) & (given < np.inf)).all():
        raise ValueError("counts must be finite and non-negative")
    k = given.astype(np.float64)
    K, c = k.sum(axis=-1, keepdims=True), k.shape[-1]
    prior = shares(np.ones(c) if priors is None else class_priors(priors, c))
    if m is None:
        m = 10 / prior.min()
    if not 0 <= m < np.inf:
        raise ValueError(f"m must be finite and non-negative, not {m}")
    with np.errstate(all="ignore"):
        if method == "ml":
            P = k / K
        elif method == "laplace":
            P = (k + 1) / (K + c)
        elif method == "m":
            P = (k + m * prior) / (K + m)
        elif method == "ting_witten":
            P = _ting_witten(k, K)
        else:
            raise ValueError(f"method must be ml, laplace, m or ting_witten, not {method!r}")
    return _like(given, np.where(K > 0, P, prior))


def distance_weighted(distances: ArrayLike, labels: ArrayLike, n_classes: int) -> Array:
    """P[j] = Σ of 1 / distance over the neighbours of class j, over that sum for all the neighbours.

    The twin of `fastfusion.convert.distance_weighted`.
    """
    given = as_floats(distances, "distances")
    if not (given >= 0).all():
        raise ValueError("distances must be non-negative")
    labels = np.broadcast_to(labels, given.shape)
    if not np.isin(labels, np.arange(n_classes)).all():
        raise ValueError(f"labels must be class numbers from 0 to {n_classes - 1}")
    distance = given.astype(np.float64)
    nearest = distance.min(axis=-1, keepdims=True, initial=np.inf)
    with np.errstate(all="ignore"):
        # Scaled by the nearest, no weight overflows, and neighbours at distance 0 take them all.
        weights = np.where(distance == 0, 1.0, np.where(distance == np.inf, 0.0, nearest / distance))
        sums = np.stack([weights.sum(axis=-1, where=labels == j) for j in range(n_classes)], axis=-1)
        return _like(given, normalized(sums))
