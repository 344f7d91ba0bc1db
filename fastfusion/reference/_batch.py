"""What the values mean, absent members, and normalising."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ._reading import Array, Input


class Rows(NamedTuple):
    """What a formula sees of the m members present. Each array but `present` is (n, m, c)."""

    d: Array
    present: Array
    # Values in the order of d within each row, without the ties that a softmax makes by underflow.
    order: Array
    # log d, where it came straight from logits and so holds more than d does.
    exact_logs: Array | None

    @property
    def logs(self) -> Array:
        return np.log(self.d) if self.exact_logs is None else self.exact_logs


class Logs(NamedTuple):
    """A formula's result as natural logarithms, up to a constant in each row if it is to be normalised."""

    values: Array


class Fused(NamedTuple):
    """Supports (n, c) and their logarithms, which may stay finite where the supports underflow."""

    supports: Array
    logs: Array


Formula = Callable[[Rows], Array | Logs]


def normalized(supports: Array) -> Array:
    """Clip at 0 and divide by the sum over classes. An all-zero row becomes uniform."""
    supports = np.maximum(supports, 0.0)
    supports = np.where(supports.any(axis=-1, keepdims=True), supports, 1.0)
    return supports / supports.sum(axis=-1, keepdims=True)


def softened(g: Array, temperature: Array | float = 1.0) -> Fused:
    """The softmax of g / T along the last axis. Equal infinities share, as equal numbers do."""
    top = g.max(axis=-1, keepdims=True)
    with np.errstate(all="ignore"):
        # Halves, because the gap between two finite scores can overflow.
        gaps = np.where(g == top, 0.0, (g / 2 - top / 2) / temperature * 2)
        total = np.exp(gaps).sum(axis=-1, keepdims=True)
        return Fused(np.exp(gaps) / total, gaps - np.log(total))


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

    @property
    def n_members(self) -> int:
        return self.values.shape[1]

    @property
    def n_classes(self) -> int:
        return self.values.shape[2]

    def rows(self, values: Array, present: Array) -> Rows:
        T = 1.0 if self.temperatures is None else self.temperatures[present, None]
        if self.input == "multilabel_logits":
            logs = -np.logaddexp(0.0, -values / T)
            return Rows(np.exp(logs), present, values, logs)
        if self.input.endswith("logits"):
            d, logs = softened(values, T)
            values = np.where((values == np.inf).any(axis=2, keepdims=True), d, values)  # Beside +∞ the rest tie.
        elif self.temperatures is None:
            return Rows(values, present, values, None)
        else:
            d, logs = softened(np.log(values), T)
        return Rows(d, present, values, logs)

    def fuse(self, formula: Formula) -> Fused:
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
                result = formula(self.rows(self.values[samples].take(present, axis=1), present))
                supports[samples], logs[samples] = self._finish(result)
        return Fused(supports, logs)

    def _finish(self, result: Array | Logs) -> Fused:
        if isinstance(result, Logs):
            return softened(result.values) if self.normalize else Fused(np.exp(result.values), result.values)
        supports = normalized(result) if self.normalize else result
        return Fused(supports, np.log(supports))
