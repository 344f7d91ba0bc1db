"""The members' values: checked, made safe, and turned into supports or logarithms when a formula asks for them."""

from __future__ import annotations

import math
from typing import NamedTuple

from fastfusion.engine.stages.plan import SLACK
from fastfusion.tensors.by_member import Array
from fastfusion.tensors.operations import Operations

_LARGEST_PLAIN_LOGIT = 1e10  # No temperature that `inverse` allows can make such a logit overflow.
_LARGEST_INVERSE = 1e12
LARGEST_ADDED_LOGIT = 128  # Larger logits are centred before they are added, since their sum would lose digits.


class Values:
    """Each member's numbers (members, ..., classes), with the link that makes supports of them.

    No number is NaN. `has_zeros` is False only where no support is 0 or too small to divide by, which only an eager
    call can know. Then most of the guards in the formulas are left out.
    """

    def __init__(
        self,
        xp: Operations,
        numbers: Array,
        link: str,
        shape: tuple[int, int],
        present: Array | None = None,
        has_zeros: bool = True,
    ) -> None:
        self.xp, self.numbers, self.link, self.present, self.has_zeros = xp, numbers, link, present, has_zeros
        self.members, self.classes = shape
        self.is_exclusive = link != "sigmoid"  # Whether a row is one distribution, and not a number for each label.
        self.are_centred = False  # Whether each row's largest logit is 0.
        self.are_small = False  # Whether the logits can be added as they are.
        self.ranking = numbers  # Centring can round two logits to a tie, so this keeps them as they were given.
        self._supports: Array | None = None
        self._logs: Array | None = None

    def supports(self) -> Array:
        if self._supports is None:
            if self.link == "softmax":
                self._supports = self.xp.softmax(self.numbers, self.are_centred)
            else:
                self._supports = self.xp.exp(self.logs()) if self.link == "sigmoid" else self.numbers
        return self._supports

    def logs(self) -> Array:
        xp = self.xp
        if self._logs is None:
            if self.link == "softmax":
                self._logs = xp.log_softmax(self.numbers, self.are_centred)
            elif self.link == "sigmoid":
                # The two halves are written with one test, so that the gradient at a margin of 0 is right.
                is_negative = self.numbers < 0
                against = xp.where(is_negative, self.numbers, -self.numbers)
                self._logs = xp.where(is_negative, self.numbers, 0.0) - xp.log1p(xp.exp(against))
            else:
                self._logs = xp.guarded_log(self.numbers) if self.has_zeros else xp.log(self.numbers)
        return self._logs

    def relative_logs(self) -> Array:
        """`logs`, up to a constant for each member and sample, which can spare the softmax."""
        return self.numbers if self.link == "softmax" and (self.are_small or self.are_centred) else self.logs()

    def order(self) -> Array:
        return self.xp.detached(self.ranking)

    def tempered(self, inverses: Array) -> Values:
        """With each member's logits, or each label's log-odds, multiplied by the inverse of its temperature."""
        xp, shape = self.xp, (self.members, self.classes)
        if not self.is_exclusive:
            margins = self.numbers
            if self.link == "identity":
                margins = xp.guarded_log(self.numbers) - xp.guarded_log(1 - self.numbers)
            is_finite = xp.abs(margins) < -xp.lowest
            margins = xp.where(is_finite, xp.where(is_finite, margins, 0.0) * inverses, margins)
            return Values(xp, margins, "sigmoid", shape, self.present)
        gaps = self.numbers if self.are_centred else xp.centred(self.numbers if self.link == "softmax" else self.logs())
        gaps = xp.scaled(gaps, inverses) if self.has_zeros else gaps * inverses
        tempered = Values(xp, gaps, "softmax", shape, self.present, self.has_zeros)
        tempered.are_centred, tempered.ranking = True, self.ranking
        return tempered

    def complement(self) -> Values:
        """Of multi-label values: the supports against each label."""
        numbers = 1 - self.numbers if self.link == "identity" else -self.numbers
        return Values(self.xp, numbers, self.link, (self.members, self.classes), self.present)

    def of_label(self, label: int) -> Values:
        """One column of a multi-label profile, as a problem of two classes."""
        xp, shape = self.xp, (self.members, 2)
        pairs = paired(xp, self.numbers[..., label : label + 1], self.link != "identity")
        if self.link == "identity":
            return Values(xp, pairs, "identity", shape, self.present)
        binary = Values(xp, xp.centred(pairs), "softmax", shape, self.present, self.has_zeros)
        binary.are_centred = True
        return binary


def inverse(xp: Operations, temperatures: Array) -> Array:
    """1 / temperature. Beyond the bound, a softmax picks its largest logit to every digit."""
    return 1 / xp.at_least(temperatures, 1 / _LARGEST_INVERSE)


def paired(xp: Operations, scores: Array, are_margins: bool) -> Array:
    """A score s (..., 1) becomes the supports [1 - s, s], and a margin m the logits [0, m]."""
    return xp.concat([xp.zeros_like(scores) if are_margins else 1 - scores, scores])


class Checked(NamedTuple):
    """The masks are (..., 1), or None where they would be False throughout."""

    values: Values
    is_refused: Array | None  # The sample holds a value for which an eager call raises.
    is_deserted: Array | None  # Too few members are present.


def check_values(
    xp: Operations,
    numbers: Array,
    link: str,
    shape: tuple[int, int],
    fewest_present: int | None,
    bounds: tuple[float, float],
) -> Checked:
    """`fewest_present` is None if no member may be absent. `bounds` are those of the numbers, or NaN if unknown."""
    low, high = bounds
    if link == "identity" and low >= 0 and high <= 1:
        return Checked(Values(xp, numbers, link, shape, has_zeros=low <= xp.small), None, None)
    if link != "identity" and max(-low, high) < _LARGEST_PLAIN_LOGIT:
        values = Values(xp, numbers, link, shape, has_zeros=False)
        values.are_small = max(-low, high) <= LARGEST_ADDED_LOGIT
        return Checked(values, None, None)

    is_refused = None
    if link == "softmax":
        top = xp.top(numbers)
        is_absent = xp.is_nan(top) | (top <= -math.inf)
        values = Values(xp, xp.centred(numbers, top), link, shape)
        values.are_centred = True
        values.ranking = xp.where(xp.abs(top) < math.inf, numbers, values.numbers)
    else:
        is_absent = xp.is_nan(numbers)
        safe = xp.where(is_absent, 0.0, numbers)
        if link == "identity":
            is_refused = xp.any(xp.any_member((numbers < -SLACK) | (numbers > 1 + SLACK)))
            safe = xp.at_most(xp.at_least(safe, 0.0), 1.0)
        values = Values(xp, safe, link, shape)

    if fewest_present is None:
        is_incomplete = xp.any(xp.any_member(is_absent))
        return Checked(values, is_incomplete if is_refused is None else is_incomplete | is_refused, None)
    present = 1 - xp.indicator(is_absent if link == "softmax" else xp.any(is_absent))
    is_deserted = xp.sum_members(present) < fewest_present
    # A deserted sample's result is thrown away. Until then it has every member, so that nothing divides by 0.
    values.present = xp.where(is_deserted, 1.0, present)
    return Checked(values, is_refused, is_deserted)
