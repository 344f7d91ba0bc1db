"""What is particular to the power pool and to the log stacker's private rule."""

import numpy as np
import pytest
from awkward_arrays import DTYPES, awkward_profiles, with_absent_members
from numpy.testing import assert_allclose
from rule_accuracy import allowed_error, assert_same_bits, assert_within
from scipy.special import logsumexp

import fastfusion as ff
from fastfusion.reference import _pools
from fastfusion.rules.log_stacker import log_stacker


@pytest.mark.parametrize("power_pool", [ff.power_pool, ff.reference.power_pool])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("alpha", "right"),
    [
        (0.5, [0.740642, 0.252230, 0.007127]),
        (0, [0.761825, 0.236094, 0.002081]),
        (-1, [0.784377, 0.215589, 3.393986e-5]),
    ],
)
def test_the_power_pool_s_example(power_pool, dtype, alpha, right):
    profile = np.array([[0.7, 0.2, 0.1], [0.4, 0.6, 0]], dtype)
    found = power_pool(profile, [3, 1], alpha=alpha, beta=2, bias=[0, 0.5, 0], epsilon=0.001)
    assert_allclose(found, right, rtol=3e-4)
    assert_allclose(found, right, atol=1e-6)


@pytest.mark.parametrize("power_pool", [ff.power_pool, ff.reference.power_pool])
def test_the_power_pool_holds_the_means_and_the_product(power_pool):
    profiles = np.random.default_rng(0).dirichlet(np.ones(3), (200, 4)).round(1)
    profiles[0] = [[1, 0, 0], [0, 1, 0], [0, 0.5, 0.5], [0.2, 0.8, 0]]  # a total conflict
    assert_allclose(power_pool(profiles, [1] * 4, alpha=0, beta=4), ff.product(profiles, normalize=True), rtol=1e-11)
    for alpha in (-np.inf, -1, 1, 2.5, np.inf):
        right = ff.generalized_mean(profiles, alpha, weights=[1, 2, 0, 3], normalize=True)
        assert_allclose(power_pool(profiles, [1, 2, 0, 3], alpha=alpha), right, rtol=1e-11)


@pytest.mark.parametrize("rule", [log_stacker, _pools.log_stacker])
def test_the_log_stacker_s_example(rule):
    # z = ±log(3) / 2, so the scores are log 3 and 0 before the bias.
    weights = [[[1, 0], [-1, 0]]]
    assert_allclose(rule([[0.299, 0.099]], weights), [0.75, 0.25])
    assert_allclose(rule([[0.299, 0.099]], weights, bias=[0, np.log(3)]), [0.5, 0.5])
    assert_allclose(rule([[0.299, 0.099], [np.nan, 0]], [3, -1], nan_policy="omit"), [0.9, 0.1])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("L", "c"), [(1, 2), (7, 10), (4, 37), (100, 3)])
def test_the_log_stacker_matches_its_twin_with_the_same_bits_in_any_batch(dtype, L, c):
    rng = np.random.default_rng(0)
    whole, own, bias = awkward_profiles(rng, L, c, dtype), 3 * rng.standard_normal(L) / L, rng.standard_normal(c)
    diagonal = own[:, None, None] * np.eye(c)
    for weights in (own, diagonal, diagonal + rng.standard_normal((L, c, c)) / L):
        for profiles, nan_policy in ((whole, "raise"), (with_absent_members(rng, whole), "omit")):
            options = {"bias": bias, "nan_policy": nan_policy, "member_axis": -2}
            found = log_stacker(profiles, weights, **options)
            right = _pools.log_stacker(profiles.astype(float), weights, **options)
            assert_within(found, right, allowed_error("log_stacker", {}, dtype, right), f"{weights.shape} {nan_policy}")
            assert_same_bits(log_stacker(profiles[5], weights, **options), found[5], nan_policy)


@pytest.mark.parametrize(("weights", "message"), [(np.ones((2, 3)), "need the shape"), ([5e306, 1], "scale them down")])
def test_the_log_stacker_refuses_weights_that_it_cannot_apply(weights, message):
    with pytest.raises(ValueError, match=message):
        log_stacker(np.full((2, 3), 0.5), weights)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("alpha", [0, -1, -1e-3, 1e-3])
def test_from_logits_a_large_gap_is_no_veto(dtype, alpha):
    logits = np.array([[0, -4000], [-6000, 0]], dtype)
    right = 2 * (logsumexp(alpha * logits.astype(float), axis=0) / alpha if alpha else logits.mean(axis=0, dtype=float))
    model = ff.FixedRule("power_pool", weights=[1, 1], alpha=alpha, beta=2, input="logits")
    assert_allclose(model.predict_log_proba(logits), -np.logaddexp(0, right[::-1] - right), rtol=2e-5)
