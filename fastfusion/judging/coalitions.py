"""The sets of members whose worths make up Shapley values, and what each set adds to each member's value."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

MOST_EXACT_MEMBERS = 12

_SAMPLED_COALITIONS = 2**MOST_EXACT_MEMBERS
_FEWEST_PERMUTATIONS = 16  # with their reverses


class Coalitions(NamedTuple):
    """K sets of members. The Shapley values are `factors @ worths`, summed over all such batches."""

    holds: np.ndarray  # (L, K): whether a member is in a set
    factors: np.ndarray  # (L, K)


@functools.cache
def _every_coalition(members: int) -> Coalitions:
    holds = (np.arange(2**members) >> np.arange(members)[:, None]) % 2 == 1
    # The chance that, in a random order, a member comes directly after one given set of each size.
    chances = np.array([1 / (members * math.comb(members - 1, size)) for size in range(members)])
    other_members = holds.sum(axis=0) - holds
    return Coalitions(holds, np.where(holds, 1, -1) * chances[other_members])


def _permutation_count(members: int) -> int:
    return max(2 * (_SAMPLED_COALITIONS // (2 * (members + 1))), _FEWEST_PERMUTATIONS)


def coalition_count(members: int) -> int:
    return 2**members if members <= MOST_EXACT_MEMBERS else _permutation_count(members) * (members + 1)


def _sampled_coalitions(members: int, numbers: np.ndarray) -> Coalitions:
    """The sets with these numbers, among every start of each of some permutations and of their reverses.

    A member gains what it adds to those before it. Along one permutation those gains add up to the whole.
    """
    count = _permutation_count(members)
    places = np.random.default_rng(0).permuted(np.tile(np.arange(members), (count // 2, 1)), axis=1)
    places = np.concatenate([places, members - 1 - places])
    permutations, sizes = np.divmod(numbers, members + 1)
    places = places[permutations].T
    is_last, is_next = places == sizes - 1, places == sizes
    return Coalitions(places < sizes, (is_last.astype(float) - is_next) / count)


def coalitions(members: int, most: int) -> Iterator[Coalitions]:
    """All that are needed, at most `most` at a time. They are the same on every call."""
    count = coalition_count(members)
    for start in range(0, count, most):
        stop = min(start + most, count)
        if members <= MOST_EXACT_MEMBERS:
            holds, factors = _every_coalition(members)
            yield Coalitions(holds[:, start:stop], factors[:, start:stop])
        else:
            yield _sampled_coalitions(members, np.arange(start, stop))
