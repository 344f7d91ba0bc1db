"""What an array formula is given, and what it gives back."""

from __future__ import annotations

import math
from typing import NamedTuple

from fastfusion.engine.simd.networks import comparators
from fastfusion.tensors.by_member import Array, ByMember
from fastfusion.tensors.operations import Operations
from fastfusion.tensors.values import Values

_MOST_IN_A_NETWORK = 32  # A sorting network for more members takes longer to compile than it saves.
# A member with no weight may lie far above those with some. Its power is capped, so that 0 times it is still 0.
LARGEST_EXPONENT = 40.0


class Logs(NamedTuple):
    """A formula's result as natural logarithms, with -inf for 0."""

    values: Array
    are_finite: bool = False  # True promises that none is -inf, which spares some steps.


class Profile:
    """The members' values for a batch of samples, and what the result is wanted for. Formulas call it `d`.

    `supports`, `logs` and `order` act like arrays (members, ..., classes). An absent member's rows hold arbitrary
    valid values, so a formula must give them no weight, as `shares`, `masked`, `filled` and `ranked` do.
    """

    def __init__(
        self, values: Values, normalises: bool = False, wants_logs: bool = False, multi_label: bool = False
    ) -> None:
        self.values, self.xp = values, values.xp
        self.members, self.classes = values.members, values.classes
        self.present = values.present  # 1 or 0 for each member and sample, or None if every member is present.
        self.normalises = normalises  # If so, the result may be off by a factor that a sample's classes share.
        self.wants_logs = wants_logs  # Whether a result that underflows would be missed.
        self.multi_label = multi_label  # Whether each column is a question of its own.
        # Ranks are taken among logarithms where small supports could decide the result.
        self.heights_are_logs = values.link != "identity" and (wants_logs or normalises)

    @property
    def supports(self) -> Array:
        return self.values.supports()

    @property
    def logs(self) -> Array:
        """The logarithms of the supports, with -inf for 0. From logits they never underflow."""
        return self.values.logs()

    @property
    def order(self) -> Array:
        """Values that rank each member's classes, without the ties that a softmax makes by rounding."""
        return self.values.order()

    @property
    def count(self) -> Array | int:
        """How many members are present."""
        return self.members if self.present is None else self.xp.sum_members(self.present)

    def split(self, parameter: Array, extra_axes: int = 0) -> Array:
        """A parameter (members, ...) in the shape that meets `supports`, or an array with `extra_axes` more."""
        if isinstance(self.values.numbers, ByMember):
            return ByMember(self.xp.unstack(parameter))
        ones = (1,) * (self.values.numbers.ndim + extra_axes - parameter.ndim)
        return parameter.reshape(self.members, *ones, *parameter.shape[1:])

    def masked(self, values: Array, stand_in: float = 0.0) -> Array:
        """The values, with a stand-in for those of absent members."""
        return values if self.present is None else self.xp.where(self.present > 0, values, stand_in)

    def filled(self, values: Array) -> Array:
        """The values, with each absent member's row as the mean of the rows present."""
        if self.present is None:
            return values
        return self.xp.where(self.present > 0, values, self.average(values, self.shares()))

    def shares(self, weights: Array | None = None) -> Array | None:
        """Non-negative weights (members,), rescaled to sum to 1 over the members present. None means equal shares.

        Where those present hold no weight, they count equally.
        """
        xp = self.xp
        if weights is None:
            return None if self.present is None else self.present / self.count
        weights = xp.where(xp.max(weights) > 0, weights, 1.0)
        weights = weights / xp.top(weights)
        if self.present is None:
            return self.split(weights / xp.sum(weights))
        held = self.present * self.split(weights)
        held = xp.where(xp.sum_members(held) > 0, held, self.present)
        return held / xp.sum_members(held)

    def spread(self, weights: Array) -> Array:
        """Weights (members,) of either sign, with those of absent members shared equally among the rest.

        A weighted sum under these equals the sum of the `filled` rows under the given weights.
        """
        by_member = self.split(weights)
        if self.present is None:
            return by_member
        unused = self.xp.sum_members((1 - self.present) * by_member)
        return self.present * (by_member + unused / self.count)

    def average(self, values: Array, shares: Array | None) -> Array:
        if shares is None:
            return self.xp.sum_members(values) / _count_rows(values)
        return self.xp.sum_members(values * shares)

    def linear(self, values: Array, weights: Array) -> Array:
        """Σ_i Σ_k values[i, k] weights[i, k, j], with absent rows filled."""
        side_by_side = self.xp.concat(self.xp.rows(self.filled(values)))
        return self.xp.matmul(side_by_side, weights.reshape(self.members * self.classes, -1))

    # Heights are the supports, or their logarithms where those are needed. Both are in the same order.

    @property
    def heights(self) -> Array:
        """Absent members have the lowest height there is."""
        return self.masked(self.logs, -math.inf) if self.heights_are_logs else self.masked(self.supports)

    def from_heights(self, heights: Array) -> Array | Logs:
        """One height for each class, as a formula's result."""
        return Logs(heights) if self.heights_are_logs else heights

    def average_heights(self, heights: Array, shares: Array | None) -> Array | Logs:
        """The average of the supports that these heights stand for, as a formula's result."""
        return Logs(log_average(self.xp, heights, shares)) if self.heights_are_logs else self.average(heights, shares)

    def ranked(self, values: Array, loads: Array | None = None) -> tuple[list[Array], list[Array]]:
        """The members' values for each class from the largest down, and the `loads` of the members they came from."""
        xp = self.xp
        if self.members > _MOST_IN_A_NETWORK and not isinstance(values, ByMember):
            places = xp.argsort(values, 0, descending=True)
            moved = [] if loads is None else xp.rows(xp.take_along(xp.zeros_like(values) + loads, places, 0))
            return xp.rows(xp.take_along(values, places, 0)), moved
        rows, moved = list(xp.rows(values)), [] if loads is None else list(xp.rows(loads))
        for upper, lower in comparators(self.members):
            first, second = rows[upper], rows[lower]
            rows[upper], rows[lower] = xp.maximum(first, second), xp.minimum(first, second)
            if moved:
                swaps, of_first, of_second = first < second, moved[upper], moved[lower]
                moved[upper], moved[lower] = xp.where(swaps, of_second, of_first), xp.where(swaps, of_first, of_second)
        return rows, moved


def _count_rows(values: Array) -> int:
    return len(values.rows) if isinstance(values, ByMember) else int(values.shape[0])


def log_average(xp: Operations, logs: Array, shares: Array | None) -> Array:
    """log Σ_i shares[i] exp(logs[i]), without underflow. A sum below 0 counts as 0, and None means equal shares."""
    if shares is None and isinstance(logs, ByMember) and len(logs.rows) == 1:
        return logs.rows[0]
    top = xp.max_members(xp.detached(logs if shares is None else xp.where(xp.abs(shares) > 0, logs, -math.inf)))
    top = xp.where(top > -math.inf, top, 0.0)
    if shares is None:
        return xp.guarded_log(xp.sum_members(xp.exp(logs - top)) / _count_rows(logs)) + top
    total = xp.sum_members(xp.exp(xp.at_most(logs - top, LARGEST_EXPONENT)) * shares)
    return xp.guarded_log(xp.at_least(total, 0.0)) + top
