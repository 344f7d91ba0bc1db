"""Checks by other people's code, and known error rates on real outputs."""

import numpy as np
import pytest
from awkward_arrays import DTYPES
from numpy.testing import assert_allclose, assert_array_equal
from rule_accuracy import TOLERANCE

import fastfusion as ff

on_both_sides = pytest.mark.parametrize("side", [ff, ff.reference], ids=["kernel", "reference"])


def random_profiles(L, dtype=np.float64):
    return np.random.default_rng(L).dirichlet(np.ones(6), (200, L)).astype(dtype)


@on_both_sides
@pytest.mark.parametrize("dtype", DTYPES)
def test_scipy_agrees(side, dtype):
    stats = pytest.importorskip("scipy.stats")
    tolerance = TOLERANCE[np.dtype(dtype)]
    for L in (5, 8, 21, 40):
        profiles = random_profiles(L, dtype)
        wide, weights = profiles.astype(float), np.arange(1.0, L + 1)
        for trim in (0.2, 0.25, 0.4):
            assert_allclose(side.trimmed_mean(profiles, trim), stats.trim_mean(wide, trim, axis=1), tolerance)
        for alpha in (-5, -1, -0.3, 0, 0.5, 1, 2, 8):
            assert_allclose(side.generalized_mean(profiles, alpha), stats.pmean(wide, alpha, axis=1), tolerance)
            right = stats.pmean(wide, alpha, axis=1, weights=np.broadcast_to(weights[:, None], wide.shape))
            assert_allclose(side.generalized_mean(profiles, alpha, weights=weights), right, tolerance)
        rounded = profiles.round(1)
        assert_allclose(side.borda(rounded), (stats.rankdata(rounded, axis=2).mean(axis=1) - 1) / 5, tolerance)


@on_both_sides
def test_deslib_gives_the_same_labels(side):
    aggregation = pytest.importorskip("deslib.util.aggregation")
    peers = {
        "mean": aggregation.average_rule,
        "product": aggregation.product_rule,
        "maximum": aggregation.maximum_rule,
        "minimum": aggregation.minimum_rule,
        "median": aggregation.median_rule,
    }
    for L in (3, 4, 11):
        profiles = random_profiles(L)
        for name, peer in peers.items():
            assert_array_equal(getattr(side, name)(profiles).argmax(axis=1), peer(profiles), name)
        votes = aggregation.majority_voting_rule(profiles.argmax(axis=2))
        assert_array_equal(side.majority_vote(profiles).argmax(axis=1), votes)


@pytest.fixture
def mfeat(shared_data):
    with np.load(shared_data / "mfeat" / "profiles.npz") as stored:
        return stored["profiles"], stored["labels"]


def error_rate(supports, labels):
    return np.mean(supports.argmax(axis=1) != labels)


@on_both_sides
def test_error_rates_on_mfeat(side, mfeat):
    profiles, labels = mfeat
    for name, right in {"mean": 0.027, "median": 0.028, "maximum": 0.030}.items():
        assert error_rate(getattr(side, name)(profiles), labels) == pytest.approx(right, abs=0.00051), name


@on_both_sides
def test_the_total_conflict_rule_rescues_rounded_outputs(side, mfeat):
    profiles, labels = mfeat
    rounded = profiles.round(2)
    assert error_rate(side.product(rounded, normalize=False), labels) == pytest.approx(0.0875)
    assert error_rate(side.product(rounded), labels) == pytest.approx(0.024, abs=0.00051)


def test_the_shipped_digits():
    profiles, labels = ff.datasets.load_digits_ensemble()
    assert (profiles.shape, profiles.dtype, labels.shape) == ((1797, 7, 10), np.float32, (1797,))
    assert_allclose(profiles.sum(axis=2), 1, atol=1e-6)
    errors = np.mean(profiles.argmax(axis=2) != labels[:, None], axis=0)
    # No member is perfect, as one would be on its own training samples, and none is near chance.
    assert errors.min() > 0.01 and errors.max() < 0.25
    assert_array_equal(labels, pytest.importorskip("sklearn.datasets").load_digits().target)
