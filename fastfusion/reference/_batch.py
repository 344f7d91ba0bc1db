"""What the values mean, absent members, and normalising."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ._reading import Array, Input

# A finite logit is never a veto, so its logarithm stops here, where a sum of such is finite too.
_LOWEST_LOG = -1e300 * np.log(2)


class PresentRows(NamedTuple):
    """What a formula sees of the m members present. Each array but `present` is (n, m, c)."""

    d: Array
    present: Array
    # Values in the order of d within each row, without the ties that a softmax makes by underflow.
    order: Array
    # log d, where it came straight from logits and so holds more than d does.
    exact_logs: Array | None
    # Whether a result that underflows would be missed, so that averages work on the exact logarithms.
    in_logs: bool = False

    @property
    def logs(self) -> Array:
        return np.log(self.d) if self.exact_logs is None else self.exact_logs

    @property
    def values(self) -> Array:
        """The supports, or `in_logs` their logarithms."""
        return self.logs if self.in_logs else self.d

    def result(self, values: Array) -> "Array | Logs":
        return Logs(values) if self.in_logs else values

    def average(self, values: Array, w: Array | None = None) -> "Array | Logs":
        """The mean over axis 1 of some of `self.values`, or their sum under non-negative weights that broadcast."""
        if self.in_logs:
            return Logs(np.logaddexp.reduce(values + np.log(1 / values.shape[1] if w is None else w), axis=1))
        return values.mean(axis=1) if w is None else (w * values).sum(axis=1)


class Logs(NamedTuple):
    """A formula's result as natural logarithms, up to a constant in each row if it is to be normalised."""

    values: Array


class Outcome(NamedTuple):
    """Supports (n, c) and their logarithms, which may stay finite where the supports underflow."""

    supports: Array
    logs: Array


Calculation = Callable[[PresentRows], Array | Logs]


def normalized(supports: Array, masked: Array | np.bool_ = np.False_) -> Array:
    """Clip at 0 and divide by the sum over classes. An all-zero row becomes uniform over those that are not masked."""
    supports = np.where(masked, 0.0, np.maximum(supports, 0.0))
    supports = np.where(supports.any(axis=-1, keepdims=True), supports, ~masked)
    return supports / supports.sum(axis=-1, keepdims=True)


def softened(g: Array, temperature: Array | float = 1.0, lowest: float = -1e308) -> Outcome:
    """The softmax of g / T along the last axis. Equal infinities share, as equal numbers do."""
    top = g.max(axis=-1, keepdims=True)
    with np.errstate(all="ignore"):
        # Halves, because the gap between two finite scores can overflow.
        gaps = np.where(g == top, 0.0, (g / 2 - top / 2) / temperature * 2)
        gaps = np.where(np.isfinite(g) & np.isfinite(top), np.maximum(gaps, lowest), gaps)
        total = np.exp(gaps).sum(axis=-1, keepdims=True)
        return Outcome(np.exp(gaps) / total, gaps - np.log(total))


def filled(d: Array, present: Array, n_members: int) -> Array:
    """The whole profiles, in which each absent row is the mean of the rows present."""
    whole = np.repeat(d.mean(axis=1, keepdims=True), n_members, axis=1)
    whole[:, present] = d
    return whole


@dataclass(frozen=True)
class Batch:
    """Checked values of shape (n, L, c), and how they are to be fused."""

    values: Array
    input: Input
    normalize: bool = False
    temperatures: Array | None = None
    names: list[Hashable] | None = None
    multi_label: bool = False  # Whether each column is a question of its own.
    wants_logs: bool = False
    honours_masks: bool = True
    min_members: int = 1

    @property
    def n_members(self) -> int:
        return self.values.shape[1]

    @property
    def n_classes(self) -> int:
        return self.values.shape[2]

    def require_one_class(self) -> None:
        if self.multi_label:
            raise ValueError("this rule makes the classes compete, so it has no meaning for multi-label input")

    def rows(self, values: Array, present: Array) -> PresentRows:
        T = 1.0 if self.temperatures is None else self.temperatures[present, None]
        if self.input == "multilabel_logits" or (self.input == "multilabel" and self.temperatures is not None):
            if self.input == "multilabel":
                values = np.log(values) - np.log1p(-values)
            logs = -np.logaddexp(0.0, -values / T)
            logs = np.where(np.isfinite(values), np.maximum(logs, _LOWEST_LOG), logs)
            d = np.exp(logs)
        elif self.input.endswith("logits"):
            d, logs = softened(values, T, _LOWEST_LOG)
            values = np.where((values == np.inf).any(axis=2, keepdims=True), d, values)  # Beside +∞ the rest tie.
        elif self.temperatures is None:
            return PresentRows(values, present, values, None)
        else:
            d, logs = softened(np.log(values), T, _LOWEST_LOG)
        return PresentRows(d, present, values, logs, self.wants_logs or self.normalize)

    def masked(self, rows: PresentRows) -> Array:
        """(n, c): the classes that every member present masks, unless that is all of them."""
        is_masked = (rows.logs == -np.inf).all(axis=1) & (self.honours_masks and self.input.endswith("logits"))
        return is_masked & ~is_masked.all(axis=1, keepdims=True)

    def fuse(self, formula: Calculation) -> Outcome:
        """Run the formula once for each set of members present. With nobody present the result is NaN."""
        if self.normalize and self.n_classes == 1:
            raise ValueError("normalising a single column always gives 1: use input='binary'")
        is_present = ~np.isnan(self.values).any(axis=2)
        supports, logs = np.full((2, len(self.values), self.n_classes), np.nan)
        samples_of: dict[bytes, list[int]] = {}
        for sample in np.flatnonzero(is_present.any(axis=1)):
            samples_of.setdefault(is_present[sample].tobytes(), []).append(int(sample))
        # The formulas lean on log(0) = -inf and exp(-inf) = 0, and discard unused branches with np.where.
        with np.errstate(all="ignore"):
            for samples in samples_of.values():
                present = np.flatnonzero(is_present[samples[0]])
                rows = self.rows(self.values[samples].take(present, axis=1), present)
                supports[samples], logs[samples] = self._finish(formula(rows), self.masked(rows))
        return Outcome(supports, logs)

    def _finish(self, result: Array | Logs, masked: Array) -> Outcome:
        if isinstance(result, Logs) and not self.normalize:
            return Outcome(np.exp(result.values), result.values)
        if isinstance(result, Logs):
            has_support = ((result.values > -np.inf) & ~masked).any(axis=1, keepdims=True)
            return softened(np.where(masked, -np.inf, np.where(has_support, result.values, 0.0)))
        supports = normalized(result, masked) if self.normalize else result
        return Outcome(supports, np.log(supports))
