"""The graph's input as a rule sees it: decoded, tempered, and with its absent members marked."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from fastfusion.engine.stages.plan import SLACK
from fastfusion.formats.onnx import tensor as xp
from fastfusion.formats.onnx.tensor import Tensor
from fastfusion.inputs.types import Input

MEMBERS, CLASSES = 1, 2  # the axes
# The logarithm of 0. It is finite, so that a weight of 0 cancels it and no difference is NaN.
NEVER = -1e200


def log_of(supports: Tensor) -> Tensor:
    return xp.maximum(xp.log(supports), NEVER)


def is_never(logs: Tensor) -> Tensor:
    """Whether these are logarithms of 0, whatever temperature or weight has scaled them since."""
    return logs < -1e100


@dataclass(frozen=True)
class Profile:
    """Each tensor is (n, L, c), but for `present`, which is 1 or 0 and broadcasts to that."""

    members: int
    classes: int
    dtype: np.dtype
    omit: bool
    present: Tensor
    supports: Tensor  # 0 where absent
    logs: Tensor
    order: Tensor  # ranks each row's classes, without the ties that a softmax makes or breaks by rounding
    margins: Tensor | None = None  # of multi-label logits

    @property
    def count(self) -> Tensor:
        """Of the members present."""
        return self.present.sum(MEMBERS)

    def weights(self, given: np.ndarray | None = None) -> Tensor:
        """Each member's, in proportion, and 0 if absent. Where those present hold none, they count equally."""
        if given is None or not given.any():
            return self.present
        weights = self.present * (given / given.max())[:, None]
        return xp.where(weights.max(MEMBERS) > 0, weights, self.present) if self.omit else weights

    def average(self, values: Tensor, given: np.ndarray | None = None) -> Tensor:
        weights = self.weights(given)
        return (weights * values).sum(MEMBERS) / weights.sum(MEMBERS)

    def filled(self, values: Tensor) -> Tensor:
        """With each absent row as the mean of the rows present."""
        return xp.where(self.present > 0, values, self.average(values)) if self.omit else values

    def tempered(self, temperatures: np.ndarray) -> Profile:
        if self.margins is not None:
            return self._with_sigmoids(self.margins / temperatures[:, None])
        scaled = (self.logs - self.logs.max(CLASSES)) / temperatures[:, None]
        return replace(self._with_logits(scaled), order=self.order)

    def of_label(self, label: int) -> Profile:
        """One column of a multi-label profile, as a problem of two classes."""
        binary = replace(self, classes=2, margins=None)
        if self.margins is None:
            return binary._with_scores(self.supports.take([label], CLASSES))
        return binary._with_margins(self.margins.take([label], CLASSES))

    def _with_supports(self, supports: Tensor) -> Profile:
        supports = supports * self.present if self.omit else supports
        return replace(self, supports=supports, logs=log_of(supports), order=supports)

    def _with_logs(self, logs: Tensor, gaps: Tensor, order: Tensor) -> Profile:
        # As in the kernels, a power that the model's precision cannot hold is 0, unless a rule stays in logarithms.
        is_held = gaps > (np.finfo(self.dtype).minexp - 0.5) * np.log(2)
        decoded = self._with_supports(xp.where(is_held, xp.exp(logs), 0))
        return replace(decoded, logs=xp.maximum(logs, NEVER), order=order)

    def _with_scores(self, scores: Tensor) -> Profile:
        return self._with_supports(xp.concatenate([1 - scores, scores], CLASSES))

    def _with_logits(self, logits: Tensor) -> Profile:
        return self._with_logs(xp.log_softmax(logits), logits - logits.max(CLASSES), logits)

    def _with_margins(self, margins: Tensor) -> Profile:
        return self._with_logits(xp.concatenate([margins * 0, margins], CLASSES))

    def _with_sigmoids(self, margins: Tensor) -> Profile:
        logs = xp.minimum(margins, 0) - xp.log1p(xp.exp(-abs(margins)))
        return replace(self._with_logs(logs, margins, margins), margins=margins)


def read(
    given: Tensor, meaning: Input, members: int, classes: int, dtype: np.dtype, omit: bool
) -> tuple[Profile, Tensor]:
    """The profile, and (n, 1, 1) whether each sample has an answer."""
    values = given.astype(np.float64)
    values = values.reshape(members, 1) if meaning in ("binary", "binary_logits") else values
    is_missing = xp.is_nan(values)
    present = 1 - is_missing.astype(np.float64).max(CLASSES)
    values = xp.where(is_missing, 0, values)  # even if not omitted: a runtime's sort need not survive a NaN
    is_outside = (values < -SLACK) | (values > 1 + SLACK)
    values = values.clip(NEVER, -NEVER) if meaning.endswith("logits") else values.clip(0, 1)
    if meaning == "logits":
        top = values.max(CLASSES)
        present = xp.where(top > NEVER, present, 0)
        values = xp.where((top >= -NEVER) & (values < top), NEVER, values)  # beside +∞, the rest tie at 0
    is_answered = (present.max(MEMBERS) if omit else present.min(MEMBERS)) > 0
    if not meaning.endswith("logits"):
        is_answered &= is_outside.astype(np.float64).max(CLASSES).max(MEMBERS) < 1

    everyone = xp.constant(np.ones((1, members, 1)))
    present = xp.where(is_answered, present, everyone) if omit else everyone
    blank = Profile(members, classes, dtype, omit, present, values, values, values)
    decode = {
        "probabilities": Profile._with_supports,
        "logits": Profile._with_logits,
        "multilabel_logits": Profile._with_sigmoids,
        "binary": Profile._with_scores,
        "binary_logits": Profile._with_margins,
    }
    return decode[meaning](blank, values), is_answered
