import numpy as np
import pytest

from fastfusion.fitting.folds import make_folds
from fastfusion.selection.folds import InTimeOrder


def test_folds_are_stratified_and_cover_each_sample_once():
    columns = np.repeat([0, 1, 2], [50, 11, 2])
    folds = make_folds(columns)
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(63))
    for train, test in folds:
        assert sorted([*train, *test]) == list(range(63))
        assert np.count_nonzero(columns[test] == 0) == 10
        assert set(columns[train]) == {0, 1, 2}


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("pure", [False, True])
def test_no_group_is_split_and_the_classes_stay_even(seed, pure):
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.repeat(np.arange(200), rng.integers(1, 9, 200)))
    columns = rng.choice([0, 1, 3], len(groups), p=[0.6, 0.3, 0.1])
    columns = columns[groups] if pure else columns
    folds = make_folds(columns, 5, 7 * groups - 50, seed)
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(len(groups)))
    for train, test in folds:
        assert not set(groups[train]) & set(groups[test])
        np.testing.assert_allclose(np.bincount(columns[test]), np.bincount(columns) / 5, rtol=0.15, atol=4)


def test_the_seed_decides_the_groups_folds():
    columns, groups = np.arange(60) % 2, np.arange(60) // 3
    first, again, other = (make_folds(columns, 3, groups, seed)[0][1].tolist() for seed in (0, 0, 1))
    assert first == again != other


def test_a_class_s_only_group_is_always_trained_on():
    columns, groups = np.append(np.arange(58) % 2, [2, 2]), np.arange(60) // 3
    for train, _ in make_folds(columns, 5, groups):
        assert {57, 58, 59} <= set(train)


@pytest.mark.parametrize(
    ("columns", "groups", "count"),
    [([], None, 0), ([0], None, 0), ([0, 1], None, 2), ([0, 1, 0], [4, 4, 4], 0), ([0, 1, 0, 1], [0, 1, 2, 2], 3)],
)
def test_few_samples_or_groups_give_fewer_folds(columns, groups, count):
    assert len(make_folds(np.array(columns, int), 5, groups and np.array(groups))) == count


def test_folds_in_time_order_train_only_on_the_past():
    times = np.random.default_rng(0).integers(0, 40, 300).astype("datetime64[D]")
    folds = list(InTimeOrder(times).split(times, times))
    assert len(folds) == 5
    for train, test in folds:
        np.testing.assert_array_equal(train, np.flatnonzero(times < times[test].min()))
    assert len(folds[0][0]) + sum(len(test) for _, test in folds) == 300
    assert [test.tolist() for _, test in InTimeOrder(count=2).split(times[:6], times[:6])] == [[2, 3], [4, 5]]


def test_folds_in_time_order_test_no_group_that_they_trained_on():
    groups = np.array([0, 1, 1, 2, 0, 3])
    assert [test.tolist() for _, test in InTimeOrder(count=2).split(groups, groups, groups)] == [[3], [5]]
