"""The order in which a cascade runs its members, and the gaps at which it stops."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

# For some members and rows: the gap between the top two classes (NaN with nobody present), and the label.
Judge = Callable[[Collection[int], np.ndarray], tuple[np.ndarray, np.ndarray]]
# The same for one member's own outputs, which costs less than fusing it with all the others absent.
Screen = Callable[[int, np.ndarray], tuple[np.ndarray, np.ndarray]]
# From the cost and the share of changed labels that each threshold of a step would give, and the number of other
# steps that have one: the position of the threshold to take.
_Chooser = Callable[[np.ndarray, np.ndarray, int], int]

_ROUNDING = 1e-6  # closer gaps are a tie, and no threshold falls between them
_SEARCHED_SAMPLES = 4000
_SEARCHED_PLACES = 8  # later members seldom run, so their order matters little
_JUDGED_MEMBERS = 32  # fusing costs as much with members absent, so past this many not every member gets a step
_BISECTIONS = 10
_OVERFIT = 2  # samples for each threshold: one for its place, and one for the search among orders and steps


class Schedule(NamedTuple):
    cost: float  # the mean for a sample
    order: list[int]
    thresholds: np.ndarray  # (L - 1,); inf where it never stops


class _Step(NamedTuple):
    """What stopping after some members would give."""

    ranking: np.ndarray  # the samples, from the widest gap down
    is_wrong: np.ndarray  # whether each of those would get another label than the whole ensemble's
    thresholds: np.ndarray  # the possible ones, from inf down
    sizes: np.ndarray  # how many samples each of them stops

    @classmethod
    def of(cls, gaps: np.ndarray, is_wrong: np.ndarray) -> _Step:
        ranking = np.argsort(-gaps)[: np.count_nonzero(gaps > 0)]
        falling = np.append(gaps[ranking].astype(np.float64), 0)
        sizes = np.flatnonzero(falling[:-1] - falling[1:] > _ROUNDING) + 1
        thresholds = (falling[sizes - 1] + falling[sizes]) / 2
        return cls(ranking, is_wrong[ranking], np.append(np.inf, thresholds), np.append(0, sizes))


def _stops(members: int) -> np.ndarray:
    """After how many members a cascade may stop: after each of the first ones, and then after a quarter more."""
    counts = [1]
    while counts[-1] < members:
        counts.append(counts[-1] + (1 if counts[-1] < _JUDGED_MEMBERS else counts[-1] // 4))
    return np.array(counts[:-1], np.int64)


class _Stopping:
    """The thresholds for one order of the members, as a position in each step's `thresholds`."""

    def __init__(self, steps: list[_Step], spent: np.ndarray, shares: np.ndarray, tolerance: float) -> None:
        self.steps, self.spent, self.shares, self.tolerance = steps, spent, shares, tolerance

    def _sweep(self, choice: list[int], choose: _Chooser) -> tuple[float, float]:
        """Choose each step's threshold afresh, from the last back. Returns the cost, and the share changed."""
        stops, is_changed = np.full(len(self.shares), len(self.steps)), np.zeros(len(self.shares))
        for k, step in reversed(list(enumerate(self.steps))):
            size = step.sizes[choice[k]]
            stops[step.ranking[:size]], is_changed[step.ranking[:size]] = k, step.is_wrong[:size]
        # What a sample costs, and whether its label changes, if it goes on past step k.
        later_cost, later_change = np.full(len(stops), self.spent[-1]), np.zeros(len(stops))
        for k, step in reversed(list(enumerate(self.steps))):
            reached, ranking = self.shares * (stops >= k), step.ranking
            stopped = self.shares - reached
            cost = stopped @ self.spent[stops] + reached @ later_cost
            change = stopped @ is_changed + reached @ later_change
            savings = np.cumsum(reached[ranking] * (later_cost[ranking] - self.spent[k]))
            changes = np.cumsum(reached[ranking] * (step.is_wrong - later_change[ranking]))
            costs, shares = cost - np.append(0, savings)[step.sizes], change + np.append(0, changes)[step.sizes]
            choice[k] = choose(costs, shares, sum(map(bool, choice)) - bool(choice[k]))
            size = step.sizes[choice[k]]
            later_cost[ranking[:size]], later_change[ranking[:size]] = self.spent[k], step.is_wrong[:size]
        return later_cost @ self.shares, later_change @ self.shares

    def _allowed(self, thresholds: int) -> float:
        """A threshold is picked to sit just short of a changed label, so on new data each changes a few more."""
        return max(self.tolerance - thresholds * _OVERFIT * (self.shares @ self.shares), 0) + 1e-12

    def _cheapest_allowed(self, costs: np.ndarray, changes: np.ndarray, others: int) -> int:
        allowed = np.where(np.arange(len(costs)) > 0, self._allowed(others + 1), self._allowed(others))
        return int(np.where(changes <= allowed, costs, np.inf).argmin())

    def _priced(self, price: float) -> tuple[list[int], float, float]:
        choice = [0] * len(self.steps)
        for _ in range(2):
            cost, change = self._sweep(choice, lambda costs, changes, _: int((costs + price * changes).argmin()))
        return choice, cost, change

    def best(self) -> tuple[float, np.ndarray]:
        """Put the lowest price on a changed label that keeps to the tolerance, then spend what is left of that."""
        best, least = [0] * len(self.steps), self.spent[-1]
        low, high = np.log(self.spent[-1] * np.array([1e-2, 10 * len(self.shares)]))
        for _ in range(_BISECTIONS):
            choice, cost, change = self._priced(np.exp(middle := (low + high) / 2))
            is_allowed = change <= self._allowed(sum(map(bool, choice)))
            low, high = (low, middle) if is_allowed else (middle, high)
            if is_allowed and cost < least:
                best, least = choice, cost
        for _ in range(2):
            least, _ = self._sweep(best, self._cheapest_allowed)
        return least, np.array([step.thresholds[place] for step, place in zip(self.steps, best, strict=True)])


class _Orders:
    """Schedules on some of the samples."""

    def __init__(self, judge: Judge, rows: np.ndarray, weights: np.ndarray, costs: np.ndarray, tolerance: float):
        self.shares, self.costs, self.tolerance = weights[rows] / weights[rows].sum(), costs, tolerance
        self.rows, self.whole = rows, judge(range(len(costs)), rows)[1]

        @functools.lru_cache(maxsize=_JUDGED_MEMBERS + 2**_SEARCHED_PLACES)
        def step(members: frozenset[int]) -> _Step:
            gaps, labels = judge(members, rows)
            return _Step.of(gaps, labels != self.whole)

        self.step = step

    def schedule(self, order: list[int], places: int | None = None) -> Schedule:
        """With `places`, a sample that is not settled after so many members runs them all."""
        stops, thresholds = _stops(len(order))[:places], np.full(len(order) - 1, np.inf)
        steps = [self.step(frozenset(order[:count])) for count in stops]
        spent = np.append(np.cumsum(self.costs[order])[stops - 1], self.costs.sum())
        cost, thresholds[stops - 1] = _Stopping(steps, spent, self.shares, self.tolerance).best()
        return Schedule(cost, order, thresholds)

    def _price(self, member: int, alone: _Step) -> float:
        """What the member costs for each sample that it settles by itself."""
        shares = self.shares[alone.ranking]
        settled = shares[np.cumsum(shares * alone.is_wrong) <= max(self.tolerance, 0.01)].sum()
        return self.costs[member] / (settled + 0.01)

    def best_order(self, screen: Screen) -> list[int]:
        """From the members that settle most for their cost, bring each later one forward where that is cheaper."""

        def rough_price(member: int) -> float:
            gaps, labels = screen(member, self.rows)
            return self._price(member, _Step.of(gaps, labels != self.whole))

        order = list(range(len(self.costs)))
        if len(order) > _JUDGED_MEMBERS:
            order.sort(key=rough_price)
        order[:_JUDGED_MEMBERS] = sorted(
            order[:_JUDGED_MEMBERS], key=lambda member: self._price(member, self.step(frozenset([member])))
        )
        best = self.schedule(order, _SEARCHED_PLACES)
        for place in range(min(len(order) - 1, _SEARCHED_PLACES)):
            first, rest = best.order[:place], best.order[place:]
            for member in rest[1:_SEARCHED_PLACES]:
                tried = self.schedule([*first, member, *(i for i in rest if i != member)], _SEARCHED_PLACES)
                best = tried if tried.cost < best.cost - 1e-12 else best
        return best.order


def fit_schedule(judge: Judge, weights: np.ndarray, costs: np.ndarray, tolerance: float, screen: Screen) -> Schedule:
    """The cheapest that was found, of those that change at most `tolerance` of the samples' labels."""
    rows = np.flatnonzero(weights)
    searched = np.sort(np.random.default_rng(0).permutation(rows)[:_SEARCHED_SAMPLES])
    order = _Orders(judge, searched, weights, costs, tolerance).best_order(screen)
    return _Orders(judge, rows, weights, costs, tolerance).schedule(order)
