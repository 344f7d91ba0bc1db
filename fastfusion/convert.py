"""From raw classifier outputs to supports. Classes lie along the last axis."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.engine.runtime.compiler import JIT_DISABLED
from fastfusion.inputs.arrays import entries_of, library_of, real_array, refuse_gradients, working_dtype
from fastfusion.inputs.checks import choice, finite_array, number, one_each
from fastfusion.inputs.frames import in_one_row_order, is_frame, plain_array, read_frames
from fastfusion.inputs.lazy import as_dask_array, map_samples
from fastfusion.inputs.ranking import ranks
from fastfusion.inputs.types import Fused, Profiles
from fastfusion.rules import converters

__all__ = ["distance_weighted", "leaf_probabilities", "ranks", "sigmoid", "softmax"]

_LEAF_METHODS = ("ml", "laplace", "m", "ting_witten")


def _with_class_axis(value: Any, what: str) -> np.ndarray:
    """As a plain array, with NaN for masked values."""
    array = real_array(value, what)
    if array.ndim == 0 or array.shape[-1] == 0:
        raise ValueError(f"{what} need a last axis with one value per class, but the shape is {array.shape}")
    return _filled(array, np.nan) if isinstance(array, np.ma.MaskedArray) else array


def _filled(array: np.ndarray, masked_value: float) -> np.ndarray:
    return np.ma.filled(array.astype(working_dtype(array.dtype), copy=False), masked_value)


def _holds_members(value: Any, axes: int) -> bool:
    """Whether this is a dict, or a list of arrays or frames with at least so many axes."""
    if isinstance(value, list | tuple):
        # An Arrow column is an array that has no `shape`.
        return any(len(np.shape(entry)) >= axes for entry in value if hasattr(entry, "__array__"))
    return isinstance(value, Mapping)


def _temperatures(temperature: Any, leading: tuple[int, ...]) -> np.ndarray:
    checked = finite_array(temperature, "temperature")
    if not (checked > 0).all():
        raise ValueError(f"temperature must be positive; got {temperature}")
    trailing = zip(checked.shape[::-1], leading[::-1], strict=False)
    if checked.ndim > len(leading) or any(size not in (1, wanted) for size, wanted in trailing):
        raise ValueError(
            f"temperature must be one number, one per member, or an array that broadcasts to {leading}; "
            f"got the shape {checked.shape}"
        )
    return checked


def _in_its_form(convert: Callable[..., np.ndarray], value: Any, what: str, temperature: Any, axes: int = 1) -> Fused:
    """`convert(array, temperature, threads)` for any container. One row of the value has so many `axes`, 1 or 0."""
    if _holds_members(value, axes + 1):  # They stay apart. Stacked, they would be on the axis of the samples.
        heats = np.broadcast_to(_temperatures(temperature, (len(value),)), len(value))
        results = [
            None if entry is None else _in_its_form(convert, entry, what, heat, axes)
            for entry, heat in zip(entries_of(value), heats, strict=True)
        ]
        return dict(zip(value, results, strict=True)) if isinstance(value, Mapping) else results
    if is_frame(value) and axes:
        source = read_frames([value], [what], False, None)
        return source.wrap(convert(source.values()[:, 0], temperature))
    if library_of(value) != "dask":
        return convert(value, temperature)
    # Every chunk holds the whole of the axes that the classes and the temperatures lie along.
    array = as_dask_array(value, what)
    heat = _temperatures(temperature, array.shape[1 : array.ndim - axes])
    on_chunk, whole = functools.partial(convert, heat=heat, threads=1), min(heat.ndim + axes, array.ndim)
    nothing = on_chunk(np.zeros((0, *array.shape[array.ndim - whole :]), array.dtype))  # which checks the parameters
    return map_samples(on_chunk, [array], whole, nothing.shape[1:], nothing.dtype)


def _softmax(scores: Any, heat: Any, threads: int | None = None) -> np.ndarray:
    array = _with_class_axis(scores, "scores")
    return converters.softmax(array, _temperatures(heat, array.shape[:-1]), threads)


def _sigmoid(margins: Any, heat: Any, threads: int | None = None) -> np.ndarray:
    margins = _filled(plain_array(margins, "margins"), np.nan)
    return _softmax(np.stack([np.zeros_like(margins), margins], axis=-1), heat, threads)


def softmax(scores: Profiles, temperature: ArrayLike = 1.0) -> Fused:
    """Turn discriminants or logits into probabilities: P[j] = exp(g[j] / T) / Σ_k exp(g[k] / T).

    A score of -inf gives 0. A row with a NaN comes back all NaN, which `nan_policy="omit"` takes as absent.

    Parameters
    ----------
    scores : array (..., c), frame or Dask array, or a list or dict with one for each member
        The result has the same form.
    temperature : float, or an array that broadcasts to (...)
        Above 1 it softens the probabilities. For scores (n, L, c) or L members, an array (L,) gives one each.

    Examples
    --------
    >>> ff.convert.softmax([0.0, np.log(3), -np.inf])
    array([0.25, 0.75, 0.  ])
    """
    refuse_gradients(scores, 'use torch.softmax, or pass the logits to a rule with input="logits"')
    return _in_its_form(_softmax, scores, "scores", temperature)


def sigmoid(margins: Profiles, temperature: ArrayLike = 1.0) -> Fused:
    """Turn one margin per sample into two columns, [1 - σ(g / T), σ(g / T)], along a new last axis.

    Both columns keep their full relative precision, however large the margin.

    Parameters
    ----------
    margins : array or Dask array, or a list or dict with one for each member
        Margins (n, L) give profiles (n, L, 2). pandas members come back as arrays, in the first one's row order.
    temperature : float, or an array that broadcasts to the margins

    Examples
    --------
    >>> ff.convert.sigmoid([0.0, np.log(3)])
    array([[0.5 , 0.5 ],
           [0.25, 0.75]])
    """
    refuse_gradients(margins, 'use torch.sigmoid, or pass the margins to a rule with input="binary_logits"')
    aligned = in_one_row_order(margins) if _holds_members(margins, 1) else margins
    return _in_its_form(_sigmoid, aligned, "margins", temperature, axes=0)


def _ting_witten(counts: np.ndarray, total: np.ndarray) -> np.ndarray:
    classes, top = counts.shape[-1], counts.max(axis=-1, keepdims=True)
    is_top = counts == top
    tied = is_top.sum(axis=-1, keepdims=True)
    errors = np.where(is_top, 0, counts).sum(axis=-1, keepdims=True) + (tied - 1) * top
    rest = (errors + 1) / (total + 2) * (classes > 1)
    others = rest * np.where(errors > 0, counts / errors, 1 / max(classes - 1, 1))
    return np.where(is_top, (1 - rest + (tied - 1) * others) / tied, others)


def leaf_probabilities(
    counts: Profiles, method: str = "laplace", *, priors: ArrayLike | None = None, m: float | None = None
) -> Fused:
    """Estimate class probabilities from the class counts k of a tree's leaves, with K = Σ k.

    Parameters
    ----------
    counts : array (..., c), frame or Dask array, or a list or dict with one for each member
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
    return _in_its_form(functools.partial(_estimate, method=method, priors=priors, m=m), counts, "counts", 1.0)


def _estimate(
    counts: ArrayLike, heat: object, threads: object = None, *, method: str, priors: ArrayLike | None, m: float | None
) -> np.ndarray:
    given = _with_class_axis(counts, "counts")
    k, classes = np.ascontiguousarray(finite_array(given, "counts")), given.shape[-1]
    if (k < 0).any():
        raise ValueError(f"counts must not be negative, but one is {k.min()}")
    prior = np.ones(classes) if priors is None else one_each(priors, "priors", classes, "class")
    if prior.min() <= 0:
        raise ValueError(f"priors must all be positive, but that of class {prior.argmin()} is {prior.min()}")
    prior /= prior.max()  # or their sum could overflow
    prior /= prior.sum()
    if m is not None and method != "m":
        raise ValueError(f'm applies only to method="m", but the method is {method!r}')
    weight = 10 / prior.min() if m is None else number(m, "m", 0, np.finfo(float).max)
    with np.errstate(all="ignore"):
        total = k.sum(axis=-1, keepdims=True)
        if not np.isfinite(total + weight).all():
            raise ValueError("the counts of a leaf and m add up to more than a float can hold; scale them down")
        if method == "ting_witten":
            estimate = _ting_witten(k, total)
        else:
            imagined = {"ml": 0 * prior, "laplace": np.ones(classes), "m": weight * prior}[method]
            estimate = (k + imagined) / (total + imagined.sum())
        return np.where(total > 0, estimate, prior).astype(working_dtype(given.dtype))


def distance_weighted(distances: ArrayLike, labels: ArrayLike, n_classes: int) -> Fused:
    """Class probabilities from neighbours, each weighted by 1 / distance.

    Neighbours at distance 0 take all the weight. A neighbour with a masked distance or label is left out. With
    none at a finite distance the result is uniform.

    Parameters
    ----------
    distances : array or Dask array (..., k)
    labels : array that broadcasts to (..., k)
        The neighbours' class numbers, from 0 to `n_classes` - 1.
    n_classes : int

    Examples
    --------
    >>> ff.convert.distance_weighted([[1.0, 2.0, 2.0]], [[0, 0, 1]], n_classes=2)
    array([[0.75, 0.25]])
    """
    if isinstance(n_classes, bool) or not isinstance(n_classes, int | np.integer) or n_classes < 1:
        raise ValueError(f"n_classes must be a positive whole number; got {n_classes!r}")
    if library_of(distances) == "dask":
        lazy = as_dask_array(distances, "distances")
        on_chunk = functools.partial(_weigh, n_classes=n_classes, threads=1)
        lazy_labels: Fused = np.broadcast_to(as_dask_array(labels, "labels"), lazy.shape)
        return map_samples(on_chunk, [lazy, lazy_labels], 1, (n_classes,), working_dtype(lazy.dtype))
    return _weigh(distances, labels, n_classes)


def _weigh(distances: Any, labels: Any, n_classes: int, threads: int | None = None) -> np.ndarray:
    given, codes = real_array(distances, "distances"), real_array(labels, "labels, as class numbers,")
    given, is_unlabelled, codes = _filled(given, np.inf), np.ma.getmask(codes), np.ma.filled(codes, 0)
    if given.ndim == 0:
        raise ValueError("distances need a last axis with one value per neighbour, but this is a single number")
    if not (given >= 0).all():
        raise ValueError(f"distances must be numbers from 0 up, but one is {given[~(given >= 0)][0]}")
    if not ((codes >= 0) & (codes < n_classes) & (codes.dtype.kind != "f" or np.floor(codes) == codes)).all():
        raise ValueError(
            f"labels must be class numbers from 0 to {n_classes - 1}; np.searchsorted(classes, labels) gives them"
        )
    try:
        codes = np.broadcast_to(codes, given.shape)
    except ValueError:
        raise ValueError(f"labels need the shape of the distances, {given.shape}; got {codes.shape}") from None
    if is_unlabelled.any():
        given = np.where(is_unlabelled, given.dtype.type(np.inf), given)
    if JIT_DISABLED:
        from fastfusion import reference

        return reference.distance_weighted(given, codes, n_classes)
    return converters.weigh_neighbours(given, codes, int(n_classes), threads)
