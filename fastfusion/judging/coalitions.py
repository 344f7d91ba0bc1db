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
    """In the order of a Gray code, where neighbours differ by one member."""
    numbers = np.arange(2**members)
    holds = ((numbers ^ (numbers >> 1)) >> np.arange(members)[:, None]) % 2 == 1
    # The chance that, in a random order, a member comes directly after one given set of each size.
    chances = np.array([1 / (members * math.comb(members - 1, size)) for size in range(members)])
    other_members = holds.sum(axis=0) - holds
    return Coalitions(holds, np.where(holds, 1, -1) * chances[other_members])


def _permutation_count(members: int) -> int:
    return max(2 * (_SAMPLED_COALITIONS // (2 * (members + 1))), _FEWEST_PERMUTATIONS)


def coalition_count(members: int) -> int:
    return 2**members if members <= MOST_EXACT_MEMBERS else _permutation_count(members) * (members + 1)


@functools.lru_cache(maxsize=8)
def _places(members: int) -> np.ndarray:
    """(L, permutations): each member's place in some random orders, and in their reverses."""
    in_order = np.tile(np.arange(members, dtype=np.int16), (_permutation_count(members) // 2, 1))
    places = np.random.default_rng(0).permuted(in_order, axis=1)
    return np.concatenate([places, members - 1 - places]).T.copy()


def _sampled_coalitions(members: int, numbers: np.ndarray) -> Coalitions:
    """The sets with these numbers, among every start of each permutation.

    A member gains what it adds to those before it. Along one permutation those gains add up to the whole.
    """
    permutations, sizes = np.divmod(numbers, members + 1)
    distances = _places(members).take(permutations, axis=1) - sizes.astype(np.int16)
    is_last, is_next = distances == -1, distances == 0
    return Coalitions(distances < 0, np.subtract(is_last, is_next, dtype=np.int8) / _permutation_count(members))


def coalitions(members: int, batches: int) -> Iterator[Coalitions]:
    """All that are needed, the same on every call, in so many batches. The first ones may be one set longer.

    As a rule, a set differs by just one member from the set that had its place in the batch before.
    """
    for start in range(batches):
        if members <= MOST_EXACT_MEMBERS:
            holds, factors = _every_coalition(members)
            yield Coalitions(holds[:, start::batches], np.ascontiguousarray(factors[:, start::batches]))
        else:
            yield _sampled_coalitions(members, np.arange(start, coalition_count(members), batches))
