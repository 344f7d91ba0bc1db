"""From raw classifier outputs to supports. Classes lie along the last axis."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.engine.compiler import JIT_DISABLED
from fastfusion.inputs.arrays import real_array, working_dtype
from fastfusion.inputs.frames import is_frame, read_frames
from fastfusion.inputs.lazy import is_lazy
from fastfusion.rules import converters
from fastfusion.rules.parameters import choice, finite_array, number, one_each

__all__ = ["distance_weighted", "leaf_probabilities", "sigmoid", "softmax"]

_LEAF_METHODS = ("ml", "laplace", "m", "ting_witten")


def _with_class_axis(value: Any, what: str) -> np.ndarray:
    """As a plain array of floats, with NaN for masked values."""
    array = real_array(value, what)
    if array.ndim == 0 or array.shape[-1] == 0:
        raise ValueError(f"{what} need a last axis with one value per class, but the shape is {array.shape}")
    if isinstance(array, np.ma.MaskedArray):
        return array.astype(working_dtype(array.dtype)).filled(np.nan)
    return array


def _temperatures(temperature: Any, leading: tuple[int, ...]) -> np.ndarray:
    checked = finite_array(temperature, "temperature")
    if not (checked > 0).all():
        raise ValueError(f"temperature must be positive; got {temperature}")
    trailing = zip(checked.shape[::-1], leading[::-1], strict=False)
    if checked.ndim > len(leading) or any(size not in (1, wanted) for size, wanted in trailing):
        raise ValueError(
            f"temperature must be one number, or broadcast to {leading}, the shape without the classes; "
            f"got {checked.shape}"
        )
    return checked


def softmax(scores: Any, temperature: ArrayLike = 1.0) -> Any:
    """Turn discriminants or logits into probabilities: P[j] = exp(g[j] / T) / Σ_k exp(g[k] / T).

    A score of -inf gives 0. A row with a NaN comes back all NaN, which `nan_policy="omit"` takes as absent.

    Parameters
    ----------
    scores : array (..., c), frame or Dask array
    temperature : float, or an array that broadcasts to (...)
        Above 1 it softens the probabilities. For scores (n, L, c), an array (L,) gives one per member.

    Examples
    --------
    >>> ff.convert.softmax([0.0, np.log(3), -np.inf])
    array([0.25, 0.75, 0.  ])
    """
    if is_frame(scores):
        batch = read_frames([scores], ["scores"], False, None)
        return batch.wrap(softmax(batch.data[0][slice(None),].astype(batch.dtype), temperature))
    if is_lazy(scores) and not isinstance(scores, list | tuple):
        heat = _temperatures(temperature, scores.shape[1:-1])
        whole = scores.rechunk(dict.fromkeys(range(scores.ndim - 1 - heat.ndim, scores.ndim), -1))
        return whole.map_blocks(converters.softmax, heat, threads=1, dtype=working_dtype(scores.dtype))
    array = _with_class_axis(scores, "scores")
    return converters.softmax(array, _temperatures(temperature, array.shape[:-1]))


def sigmoid(margins: Any, temperature: ArrayLike = 1.0) -> Any:
    """Turn one margin per sample into two columns, [1 - σ(g / T), σ(g / T)], along a new last axis.

    Both columns keep their full relative precision, however large the margin.

    Examples
    --------
    >>> ff.convert.sigmoid([0.0, np.log(3)])
    array([[0.5 , 0.5 ],
           [0.25, 0.75]])
    """
    if not is_lazy(margins):
        margins = real_array(margins, "margins")
        margins = np.ma.filled(margins.astype(working_dtype(margins.dtype), copy=False), np.nan)
    return softmax(np.stack([np.zeros_like(margins), margins], axis=-1), temperature)


def _ting_witten(counts: np.ndarray, total: np.ndarray) -> np.ndarray:
    classes, top = counts.shape[-1], counts.max(axis=-1, keepdims=True)
    is_top = counts == top
    tied = is_top.sum(axis=-1, keepdims=True)
    errors = np.where(is_top, 0, counts).sum(axis=-1, keepdims=True) + (tied - 1) * top
    rest = (errors + 1) / (total + 2) * (classes > 1)
    others = rest * np.where(errors > 0, counts / errors, 1 / max(classes - 1, 1))
    return np.where(is_top, (1 - rest + (tied - 1) * others) / tied, others)


def leaf_probabilities(
    counts: ArrayLike, method: str = "laplace", *, priors: ArrayLike | None = None, m: float | None = None
) -> np.ndarray:
    """Estimate class probabilities from the class counts k of a tree's leaves, with K = Σ k.

    Parameters
    ----------
    counts : array (..., c)
    method : "ml", "laplace", "m" or "ting_witten"
        k / K; (k + 1) / (K + c); (k + m · priors) / (K + m); or Ting and Witten's, where the majority class
        gets 1 - (E + 1) / (K + 2) for E errors and the others share the rest by their counts.
    priors : array (c,), optional
        Positive, and rescaled to sum to 1. Uniform by default. An empty leaf gets these.
    m : float, optional
        For the method "m". By default m · min(priors) = 10.

    Examples
    --------
    >>> ff.convert.leaf_probabilities([6, 3, 1], "ting_witten").round(4)
    array([0.5833, 0.3125, 0.1042])
    """
    choice(method, "method", _LEAF_METHODS)
    given = _with_class_axis(counts, "counts")
    k, classes = finite_array(given, "counts"), given.shape[-1]
    if (k < 0).any():
        raise ValueError(f"counts must not be negative, but one is {k.min()}")
    prior = np.ones(classes) if priors is None else one_each(priors, "priors", classes, "class")
    if prior.min() <= 0:
        raise ValueError(f"priors must all be positive, but that of class {prior.argmin()} is {prior.min()}")
    prior /= prior.sum()
    if m is not None and method != "m":
        raise ValueError(f'm applies only to method="m", but the method is {method!r}')
    weight = 10 / prior.min() if m is None else number(m, "m", 0, np.finfo(float).max)
    total = k.sum(axis=-1, keepdims=True)
    with np.errstate(all="ignore"):
        if method == "ting_witten":
            estimate = _ting_witten(k, total)
        else:
            imagined = {"ml": 0 * prior, "laplace": np.ones(classes), "m": weight * prior}[method]
            estimate = (k + imagined) / (total + imagined.sum())
        return np.where(total > 0, estimate, prior).astype(working_dtype(given.dtype))


def distance_weighted(distances: ArrayLike, labels: ArrayLike, n_classes: int) -> np.ndarray:
    """Class probabilities from neighbours, each weighted by 1 / distance.

    Neighbours at distance 0 take all the weight. With none at a finite distance the result is uniform.

    Parameters
    ----------
    distances : array (..., k)
    labels : array that broadcasts to (..., k)
        The neighbours' class numbers, from 0 to `n_classes` - 1.
    n_classes : int

    Examples
    --------
    >>> ff.convert.distance_weighted([[1.0, 2.0, 2.0]], [[0, 0, 1]], n_classes=2)
    array([[0.75, 0.25]])
    """
    if not isinstance(n_classes, int | np.integer) or n_classes < 1:
        raise ValueError(f"n_classes must be a positive whole number; got {n_classes!r}")
    given, codes = real_array(distances, "distances"), real_array(labels, "labels, as class numbers,")
    given = np.ma.filled(given.astype(working_dtype(given.dtype), copy=False), np.inf)
    if given.ndim == 0:
        raise ValueError("distances need a last axis with one value per neighbour, but this is a single number")
    if not (given >= 0).all():
        raise ValueError(f"distances must be numbers from 0 up, but one is {given[~(given >= 0)][0]}")
    if not ((codes >= 0) & (codes < n_classes) & (codes.dtype.kind != "f" or codes % 1 == 0)).all():
        raise ValueError(
            f"labels must be class numbers from 0 to {n_classes - 1}; np.searchsorted(classes, labels) gives them"
        )
    try:
        codes = np.broadcast_to(codes, given.shape)
    except ValueError:
        raise ValueError(f"labels need the shape of the distances, {given.shape}; got {codes.shape}") from None
    if JIT_DISABLED:
        from fastfusion import reference

        return reference.distance_weighted(given, codes, n_classes)
    return converters.weigh_neighbours(given, codes, int(n_classes))
