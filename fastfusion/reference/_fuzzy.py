"""The Sugeno and Choquet integrals."""

from collections.abc import Callable, Hashable
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from ._batch import Batch, Calculation, Logs, PresentRows
from ._parameters import finite, in_member_order
from ._reading import ROUNDING_SLACK, Array
from ._twin import twin

# Takes member numbers (n, m, c), and gives the worth of the first 1, 2, ..., m of them along axis 1.
RunningWorth = Callable[[Array], Array]


@runtime_checkable
class Measure(Protocol):
    @property
    def densities(self) -> Array | None: ...
    @property
    def lam(self) -> float | None: ...
    @property
    def member_names(self) -> list[Hashable] | None: ...
    def table(self) -> Array: ...


def _lambda_worth(densities: Array, lam: float) -> RunningWorth:
    def running_worth(members: Array) -> Array:
        g = densities[members]
        for k in range(1, g.shape[1]):
            g[:, k] = g[:, k - 1] + g[:, k] * (1 + lam * g[:, k - 1])
        return g

    return running_worth


def _checked_table(values: ArrayLike, n_members: int) -> Array:
    table = finite(values, "a measure's table", (2**n_members,))
    if abs(table[0]) > ROUNDING_SLACK or abs(table[-1] - 1) > ROUNDING_SLACK:
        raise ValueError("a measure's table must start at 0 and end at 1")
    cube = table.reshape((2,) * n_members)
    if any((np.diff(cube, axis=axis) < -ROUNDING_SLACK).any() for axis in range(n_members)):
        raise ValueError("the measure is not monotone: a subset is worth more than its superset")
    return np.clip(table, 0.0, 1.0)


def _read_measure(measure: Measure | ArrayLike, batch: Batch) -> RunningWorth:
    n_members = batch.n_members
    if isinstance(measure, Measure) and measure.densities is not None and measure.lam is not None:
        densities: ArrayLike = measure.densities
        if measure.member_names is not None and batch.names is not None:
            by_name = dict(zip(measure.member_names, measure.densities, strict=True))
            densities = in_member_order(by_name, "the measure", batch)
        return _lambda_worth(finite(densities, "the measure's densities", (n_members,)), measure.lam)
    table = _checked_table(measure.table() if isinstance(measure, Measure) else measure, n_members)
    return lambda members: table[np.cumsum(1 << members, axis=1)]


def _cuts(d: Array, present: Array, running_worth: RunningWorth) -> tuple[Array, Array]:
    """Each column's values α from the largest down, and g(H(α)) / g(present) for each.

    Within a run of ties only the last cut is the whole of H(α). The earlier ones are worth no more and
    have no width, so they change neither integral.
    """
    order = np.argsort(-d, axis=1, kind="stable")
    g = running_worth(present[order])
    equally = np.arange(1, len(present) + 1)[:, None] / len(present)
    return np.take_along_axis(d, order, axis=1), np.where(g[:, -1:] > 0, g / g[:, -1:], equally)


@twin()
def sugeno(batch: Batch, measure: Measure | ArrayLike) -> Calculation:
    """μ[j] = the largest min(α, g(H(α))) over α in d[:, j]. The twin of `fastfusion.sugeno`.

    H(α) is the set of members whose support is at least α. `measure` is a fuzzy measure or its table.
    """
    running_worth = _read_measure(measure, batch)

    def formula(rows: PresentRows) -> Array | Logs:
        alpha, g = _cuts(rows.values, rows.present, running_worth)
        return rows.result(np.minimum(alpha, np.log(g) if rows.in_logs else g).max(axis=1))

    return formula


@twin()
def choquet(batch: Batch, measure: Measure | ArrayLike) -> Calculation:
    """μ[j] = ∫₀¹ g(H(α)) dα. The twin of `fastfusion.choquet`.

    H(α) is the set of members whose support is at least α. `measure` is a fuzzy measure or its table.
    """
    running_worth = _read_measure(measure, batch)

    def formula(rows: PresentRows) -> Array | Logs:
        alpha, g = _cuts(rows.values, rows.present, running_worth)
        if rows.in_logs:  # The same area, cut the other way: each value times what it adds to the worth.
            return rows.average(alpha, np.maximum(np.diff(g, axis=1, prepend=0.0), 0.0))
        widths = -np.diff(alpha, axis=1, append=0.0)
        return (widths * g).sum(axis=1)

    return formula
