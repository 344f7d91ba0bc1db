"""The temperatures with the least log loss, found a block of samples at a time.

Let g be a row's logarithms less their largest, and p = softmax(g / T). The loss is convex in 1 / T, and least where
the shortfall that p expects, -Σ p g, equals that of the true classes, -g[y], both summed over the samples. The
first is close to a power of T, so Newton's method on its logarithm needs very few passes over the data.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from fastfusion.engine.recipe import Meaning
from fastfusion.fitting.training import Training, require_every_member, require_samples
from fastfusion.inputs.decoding import logarithms
from fastfusion.inputs.source import Source
from fastfusion.inputs.types import Name

# Limits for members that are never wrong or never right, widened where the scores are on another scale.
_COLDEST, _HOTTEST = 0.05, 1000.0
_MASKED = -1e30  # networks rule a class out with the lowest float, as well as with -inf
_RULED_OUT = -1e200  # finite, so that its probability of 0 times it is 0
_BLOCK_VALUES, _CACHED_VALUES = 2**18, 2**15
_SAMPLED_VALUES = 2**18
# After a step this small, what is left is about its square. With many samples, a pass costs more than more digits gain.
_CLOSE, _CLOSE_WITH_MANY = 1e-5, 1e-3
_MOST_PASSES = 100

Blocks = Iterable[tuple[int, np.ndarray]]  # each block's first sample, and its logarithms (samples, L, c)


class _Piece(NamedTuple):
    gaps: np.ndarray  # (L, c, samples), small enough to stay in cache
    weights: np.ndarray  # (L, samples), 0 where no temperature changes the loss
    shortfall: np.ndarray  # (L,), of the true classes


def _pieces(logs: np.ndarray, columns: np.ndarray, weights: np.ndarray) -> Iterator[_Piece]:
    step = max(_CACHED_VALUES // math.prod(logs.shape[1:]), 1)
    for start in range(0, len(logs), step):
        rows = slice(start, start + step)
        gaps = np.array(logs[rows].transpose(1, 2, 0), np.float64, order="C")
        with np.errstate(invalid="ignore", over="ignore"):
            gaps -= gaps.max(axis=1, keepdims=True)
        gaps[~(gaps >= _MASKED)] = _RULED_OUT
        right = gaps[:, columns[rows], np.arange(gaps.shape[2])]
        counted = np.where(right > _RULED_OUT, weights[rows], 0)
        yield _Piece(gaps, counted, -np.einsum("is,is->i", right, counted))


def _expected_shortfall(piece: _Piece, sharpness: np.ndarray) -> np.ndarray:
    """(3, L): the shortfall that is expected, its variance, and that of the true classes."""
    terms = piece.gaps * sharpness[:, None, None]
    totals = np.maximum(np.exp(terms, out=terms).sum(axis=1), 1)  # only an absent row's is less
    terms *= piece.gaps
    means = terms.sum(axis=1) / totals
    variances = np.einsum("ijs,ijs->is", terms, piece.gaps) / totals - means**2
    return np.array([-(means * piece.weights).sum(axis=1), (variances * piece.weights).sum(axis=1), piece.shortfall])


def _solve(pieces: Callable[[], Iterable[_Piece]], start: np.ndarray, limits: np.ndarray, close: float) -> np.ndarray:
    """log T for each member, within its `limits` (2, L)."""
    point, (low, high) = start, limits + np.array([[-1], [1]])  # the root may lie past the limits
    for _ in range(_MOST_PASSES):
        sharpness = np.exp(-point)
        expected, variance, true = sum((_expected_shortfall(piece, sharpness) for piece in pieces()), np.zeros((3, 1)))
        is_too_hot = expected >= true
        low, high = np.where(is_too_hot, low, point), np.where(is_too_hot, point, high)
        with np.errstate(all="ignore"):
            aim = np.clip(point + np.log(true / expected) * expected / (variance * sharpness), *limits)
        is_inside = ((low < aim) & (aim < high)) | (abs(aim - point) < _CLOSE)
        aim = np.where(is_inside, aim, np.clip((low + high) / 2, *limits))
        aim = np.where(true > 0, aim, limits[0])
        if (abs(aim - point) < np.where(is_inside, close, _CLOSE**2)).all():
            break
        point = aim
    return aim


def _usual_gap(gaps: np.ndarray, weights: np.ndarray) -> float:
    """NaN for a member whose rows no temperature changes."""
    telling = gaps[(gaps < 0) & (gaps > _RULED_OUT) & (weights > 0)]
    return float(np.median(-telling)) if telling.size else math.nan


def fit_temperatures(
    blocks: Callable[[], Blocks], columns: np.ndarray, weights: np.ndarray, names: list[Name] | None = None
) -> np.ndarray:
    """One for each member, from the samples where its row is not NaN. `blocks` is called once for each pass."""
    require_samples(weights)
    heaviest = weights.max()

    def all_pieces() -> Iterator[_Piece]:
        for start, logs in blocks():
            rows = slice(start, start + len(logs))
            yield from _pieces(logs, columns[rows], weights[rows] / heaviest)

    # An even sample gives the scale and a start, which leaves about two passes over everything.
    sample: list[_Piece] = []
    is_seen = np.array(False)
    for start, logs in blocks():
        every, rows = -(-len(columns) * logs[0].size // _SAMPLED_VALUES), slice(start, start + len(logs))
        taken = slice(-start % every, None, every)
        sample += _pieces(logs[taken], columns[rows][taken], weights[rows][taken] / heaviest)
        is_seen = is_seen | ~np.isnan(logs[weights[rows] > 0, :, 0]).all(axis=0)
    require_every_member(is_seen, names)
    gaps, counted = (np.concatenate([piece[field] for piece in sample], axis=-1) for field in (0, 1))
    usual = np.array(list(map(_usual_gap, gaps, counted)))
    for piece in all_pieces() if every > 1 and np.isnan(usual).any() else ():  # the sample may have missed them
        for i in np.flatnonzero(np.isnan(usual)):
            usual[i] = _usual_gap(piece.gaps[i], piece.weights[i])
    limits = np.nan_to_num(np.log([_COLDEST * np.minimum(usual, 1), _HOTTEST * np.maximum(usual, 1)]))
    close = _CLOSE if every == 1 else _CLOSE_WITH_MANY
    found = _solve(lambda: sample, np.clip(np.nan_to_num(np.log(usual / 4)), *limits), limits, close)
    return np.exp(found if every == 1 else _solve(all_pieces, found, limits, close))


def fit_fused_temperature(logs: np.ndarray, columns: np.ndarray, weights: np.ndarray) -> float:
    """The one temperature for a combiner's log probabilities (n, c)."""
    if (logs[np.arange(len(logs)), columns] == logs.max(axis=1)).all():
        # With no mistake the loss falls for ever as T does. Allow for one, spread over every sample's runner-up.
        columns = np.append(columns, np.argsort(logs, axis=1)[:, -2])
        weights = np.append(weights, weights / len(logs))
        logs = np.vstack([logs, logs])
    return fit_temperatures(lambda: [(0, logs[:, None])], columns, weights).item()


def temperature_gain(logs: np.ndarray, columns: np.ndarray, weights: np.ndarray, temperature: float) -> float:
    """The mean log loss that it saves. Samples whose true class has the probability 0 are beyond any temperature."""
    right = logs[np.arange(len(logs)), columns]
    kept = right > -np.inf
    sharpened = (logs[kept] - logs[kept].max(axis=1, keepdims=True)) / temperature
    tempered = sharpened[np.arange(len(sharpened)), columns[kept]] - np.log(np.exp(sharpened).sum(axis=1))
    return float((tempered - right[kept]) @ weights[kept] / weights.sum())


def _logits(source: Source, omit: bool) -> Blocks:
    """Up to a constant in each row."""
    if source.meaning in ("logits", "scores") and source.temperatures is None:
        return source.checked_values(omit, _BLOCK_VALUES)
    return source.checked_blocks(omit, _BLOCK_VALUES, logs=True)


def _each_against_the_rest(source: Source, omit: bool) -> Blocks:
    meaning: Meaning = "binary_logits" if source.kind.is_logits else "binary"
    for start, block in source.checked_values(omit, _BLOCK_VALUES):
        scores = block.swapaxes(1, 2).reshape(-1, source.members, 1)
        yield start * source.classes, logarithms(scores, meaning, source.temperatures)


def fit_member_temperatures(training: Training) -> np.ndarray:
    source, columns, weights = training.source, training.columns, training.weights
    if source.kind.is_exclusive:
        return fit_temperatures(lambda: _logits(source, training.omit), columns, weights, source.member_names)
    # Each label is a question of its own, which counts as a sample of two classes.
    answers = (columns[:, None] == np.arange(source.classes)).view(np.int8).ravel()
    weights = weights.repeat(source.classes)
    return fit_temperatures(
        lambda: _each_against_the_rest(source, training.omit), answers, weights, source.member_names
    )
