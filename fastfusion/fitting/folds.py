"""Which samples are held out together."""

from __future__ import annotations

import heapq

import numpy as np

Fold = tuple[np.ndarray, np.ndarray]  # the rows to train on, and the rows to test on

_MOST_UNSCORED = 0.1  # of the samples


def shuffled_by_class(columns: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    shuffled = rng.permutation(len(columns))
    return shuffled[np.argsort(columns[shuffled], kind="stable")]


def _few_enough(kept_back: np.ndarray) -> np.ndarray:
    """Leaving many samples unscored would change the question, so then none is kept back."""
    return kept_back & (kept_back.sum() <= _MOST_UNSCORED * len(kept_back))


def _deal_samples(columns: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Each class goes round the folds, so that a class of two samples is in every training set."""
    order = shuffled_by_class(columns, rng)
    order = order[~_few_enough(np.bincount(columns)[columns] == 1)[order]]
    fold_of = np.full(len(columns), -1)
    fold_of[order] = np.arange(len(order)) % count
    return fold_of


def _deal_groups(columns: np.ndarray, groups: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """From the rarest class on, each group that holds it joins the fold that has the least of it so far."""
    groups = np.unique(groups, return_inverse=True)[1]
    sizes = np.bincount(groups)
    by_class = sorted(np.split(shuffled_by_class(columns, rng), np.cumsum(np.bincount(columns))[:-1]), key=len)
    holders = [np.unique(groups[rows], return_counts=True) for rows in by_class]
    sole_holders = [holding[0] for holding, _ in holders if len(holding) == 1]
    waiting = np.bincount(groups, _few_enough(np.isin(groups, sole_holders))) == 0
    fold_of, totals, lots = np.full(len(sizes), -1), [0] * count, rng.random(len(sizes))
    for holding, shares in holders:
        held = np.bincount(fold_of[holding] + 1, shares, count + 1)[1:].tolist()
        # An empty fold comes first, and so none stays empty while there are groups enough.
        loads = sorted(zip(held, totals, range(count), strict=True))
        order = np.lexsort((lots[holding], -shares))
        order = order[waiting[holding[order]]]
        for group, share, size in zip(
            *(column[order].tolist() for column in (holding, shares, sizes[holding])), strict=True
        ):
            load, _, fold = loads[0]
            fold_of[group], totals[fold] = fold, totals[fold] + size
            heapq.heapreplace(loads, (load + share, totals[fold], fold))
        waiting[holding] = False
    return fold_of[groups]


def make_folds(
    columns: np.ndarray,
    count: int = 5,
    groups: np.ndarray | None = None,
    random_state: int | np.random.Generator | None = 0,
) -> list[Fold]:
    """Shuffled, stratified folds that split no group.

    There are fewer than `count` if the samples or groups are fewer, and none if there is only one. A class's only
    sample, or only group, is in every training set and in no test set, since no fit could know the class without
    it; unless such samples are over a tenth of all.
    """
    rng, count = np.random.default_rng(random_state), min(count, len(columns))
    if count < 2:
        return []
    fold_of = _deal_samples(columns, count, rng) if groups is None else _deal_groups(columns, groups, count, rng)
    folds = [(np.flatnonzero(fold_of != k), np.flatnonzero(fold_of == k)) for k in range(fold_of.max() + 1)]
    return [(train, test) for train, test in folds if len(train) and len(test)]
