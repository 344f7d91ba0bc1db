"""By the zero-one principle, a network that sorts every input of zeros and ones sorts every input."""

import numpy as np
import pytest

import fastfusion as ff
from fastfusion.engine.simd.networks import RUN, comparators, merges


def every_input(size):
    return (np.arange(2**size) >> np.arange(size)[:, None] & 1).astype(bool)


def run(pairs, rows):
    rows = rows.copy()
    for upper, lower in pairs:
        rows[upper], rows[lower] = rows[upper] | rows[lower], rows[upper] & rows[lower]
    return rows


def descending(rows):
    return np.arange(len(rows))[:, None] < rows.sum(axis=0)


@pytest.mark.parametrize("size", range(1, 21))
def test_the_whole_network_sorts_every_input(size):
    rows = every_input(size)
    assert np.array_equal(run(comparators(size), rows), descending(rows))


@pytest.mark.parametrize("size", range(RUN + 1, 4 * RUN + 1))
def test_pruned_merges_settle_their_ranks_for_all_sorted_runs(size):
    lengths = [min(RUN, size - first) for first in range(0, size, RUN)]
    ones = np.indices([length + 1 for length in lengths]).reshape(len(lengths), -1)
    rows = np.concatenate([np.arange(length)[:, None] < count for length, count in zip(lengths, ones, strict=True)])
    for first, last in [(0, size), (0, 1), ((size - 1) // 2, size // 2 + 1), (3, size - 3), (size - 2, size)]:
        table = merges(size, first, last)
        assert table[0] == len(table) // 2
        assert np.array_equal(run(table[1:].reshape(-1, 2), rows)[first:last], descending(rows)[first:last])


def test_pruning_drops_comparators():
    assert merges(200, 99, 101)[0] < 0.85 * merges(200)[0]


@pytest.mark.parametrize("size", range(1, 19))
def test_the_compiled_sorts_sort_every_input(size):
    rows = every_input(size)
    profile = rows.astype(np.float32)  # one sample, with a class for each input
    for rank, right in enumerate(descending(rows)):
        assert np.array_equal(ff.owa(profile, np.eye(size)[rank]), right)
    # An additive measure makes the integral a weighted sum, but only if each weight follows its member.
    shares = np.arange(1, size + 1) / (size * (size + 1) / 2)
    np.testing.assert_allclose(ff.choquet(profile, ff.FuzzyMeasure.from_densities(shares)), shares @ rows, rtol=2e-5)
