"""Calibrating each member with one temperature."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.combiners.estimator import Estimator, estimator
from fastfusion.combiners.fitting.training import read_training
from fastfusion.errors import BadValue
from fastfusion.inputs.checks import choice, one_each
from fastfusion.inputs.forms import is_member_list, read_profiles
from fastfusion.inputs.lazy import is_lazy, read_lazy
from fastfusion.inputs.source import Source
from fastfusion.inputs.types import Input
from fastfusion.rules.converters import softmax

# Limits for members that are never wrong or never right, widened where the scores are on another scale.
_COLDEST, _HOTTEST = 0.05, 1000.0
_MASKED = -1e30  # networks rule a class out with the lowest float, as well as with -inf


def _fit_temperature(logits: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> float:
    from scipy.optimize import brentq

    with np.errstate(over="ignore", invalid="ignore"):
        gaps = logits - logits.max(axis=1, keepdims=True)
    gaps[gaps < _MASKED] = -np.inf
    # Where the true class is ruled out, or certain, no temperature changes the loss.
    kept = np.isfinite(gaps[np.arange(len(truth)), truth]) & (weights > 0)
    gaps, weights = gaps[kept], weights[kept] / weights.max()
    finite_gaps = np.where(gaps > -np.inf, gaps, 0)
    right = finite_gaps[np.arange(len(gaps)), truth[kept]]
    if not finite_gaps.any():
        return 1.0

    def slope(log_temperature: float) -> float:
        """Of the log loss in 1 / T, in which it is convex."""
        probabilities = softmax(gaps, np.exp(log_temperature), threads=1)
        return float((np.einsum("nj,nj->n", probabilities, finite_gaps) - right) @ weights)

    spread = float(np.median(-finite_gaps[finite_gaps < 0]))
    low, high = math.log(_COLDEST * min(spread, 1)), math.log(_HOTTEST * max(spread, 1))
    if slope(low) <= 0:
        return math.exp(low)
    return math.exp(high if slope(high) >= 0 else brentq(slope, low, high, xtol=1e-10))


@estimator
class TemperatureScaling(Estimator):
    """Softens or sharpens each member by the temperature that minimises its log loss.

    Fit it on held-out outputs. On its training data a member looks better than it is, and is made bolder still.

    Parameters
    ----------
    input : "probabilities" or "logits"
        What the members give. `transform` always returns probabilities.
    nan_policy, member_axis, threads
        As for the functions. An absent member's row stays NaN.

    Examples
    --------
    >>> profiles, y = ff.datasets.load_digits_ensemble()
    >>> scaling = ff.TemperatureScaling().fit(profiles, y)
    >>> scaling.temperatures_.shape, scaling.transform(profiles).shape
    ((7,), (1797, 7, 10))
    """

    input: Input = "probabilities"

    temperatures_: np.ndarray = field(init=False)

    def _logits(self, source: Source) -> Iterator[tuple[int, np.ndarray]]:
        """Blocks in float64, with absent members' rows all NaN."""
        if choice(self.input, "input", ("probabilities", "logits")) == "probabilities":
            source.logits_mend = 'for logits set input="logits"'
            for start, block in source.checked_blocks(self._omits()):
                with np.errstate(divide="ignore"):
                    logits = np.log(block, dtype=float)
                yield start, logits
            return
        for start, block in source.blocks():
            absent = np.isnan(block).any(axis=2)
            if absent.any() and not self._omits():
                sample, member = np.argwhere(absent)[0]
                names = source.name_sample(start + sample), f"member {member}"
                problem = 'holds NaN; pass nan_policy="omit" to treat that member as absent there'
                column = int(np.isnan(block[sample, member]).argmax())
                raise BadValue(source.position(int(start + sample)), int(member), column, problem, names)
            block[absent] = np.nan
            yield start, block.astype(float, copy=False)

    def fit(
        self, profiles: Any, y: Any, sample_weight: ArrayLike | None = None, classes: ArrayLike | None = None
    ) -> TemperatureScaling:
        """Fit `temperatures_`, one per member. The arguments are those of a combiner's `fit`."""
        training = read_training(self, profiles, y, sample_weight, classes)
        if not training.weights.any():
            raise ValueError("there is no training sample (with any weight)")
        logits = np.concatenate([block for _, block in self._logits(training.source)])
        is_seen = ~np.isnan(logits[training.weights > 0, :, 0]).all(axis=0)
        if not is_seen.all():
            raise ValueError(
                f"member {is_seen.argmin()} is absent from every training sample, so it has no temperature; "
                "add data, or drop it"
            )
        temperatures = [_fit_temperature(own, training.columns, training.weights) for own in logits.swapaxes(0, 1)]
        return self._adopt({**training.names(), "temperatures_": np.array(temperatures)})

    def transform(self, profiles: Any) -> Any:
        """Calibrated probabilities, in the form that the profiles came in."""
        self._require_fitted()
        if is_lazy(profiles):
            lazy, in_worker = read_lazy(profiles, self._form()), self._for_a_worker()
            result = lazy.array.map_blocks(in_worker.transform, meta=np.empty((0,) * lazy.array.ndim, lazy.dtype))
            names, wrap = lazy.member_names, lambda member: member
        else:
            source = read_profiles(profiles, self._form())
            result = np.empty((source.count, source.members, source.classes), source.dtype)
            for start, logits in self._logits(source):
                result[start : start + len(logits)] = softmax(logits, self.temperatures_, self.threads)
            result = result.reshape(*source.leading, source.members, source.classes)
            names, wrap = source.member_names, source.wrap
        if not is_member_list(profiles):
            return result if self.member_axis is None else np.moveaxis(result, -2, self.member_axis)
        members = [wrap(result[..., i, :]) for i in range(self.n_members_)]
        return members if names is None else dict(zip(names, members, strict=True))

    def fit_transform(self, profiles: Any, y: Any, **keywords: Any) -> Any:
        """`fit`, then `transform`."""
        return self.fit(profiles, y, **keywords).transform(profiles)

    def set_output(self, *, transform: str | None = None) -> TemperatureScaling:
        """For scikit-learn's pipelines. It changes nothing, since no one frame can hold profiles."""
        if transform is not None:
            choice(transform, "transform", ("default", "pandas", "polars"))
        return self

    def _check_state(self) -> None:
        super()._check_state()
        choice(self.input, "input", ("probabilities", "logits"))
        if self._state() and one_each(self.temperatures_, "temperatures", self.n_members_, "member").min() <= 0:
            raise ValueError("temperatures must be positive")

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import TransformerTags

        tags = super().__sklearn_tags__()
        tags.transformer_tags = TransformerTags(preserves_dtype=["float64", "float32"])
        return tags
