"""The compiled losses against their twins, and the twins against the rules and against differences."""

import numpy as np
import pytest
from fit_cases import ensemble
from numpy.testing import assert_allclose, assert_array_equal

import fastfusion as ff
from fastfusion.fitting.examples import Examples
from fastfusion.fitting.pool_losses import PoolLosses
from fastfusion.reference import _losses


def case(n, L, c, threads=None):
    rng = np.random.default_rng(n)
    profiles, y = ensemble(n, L, c)
    shares = rng.dirichlet(np.ones(n))
    examples = Examples(profiles.round(3).astype(np.float32), y, shares, n, np.arange(n), threads)
    return examples, rng.dirichlet(np.ones(L)), rng.standard_normal(c)


def assert_same(found, right):
    assert_allclose(np.append(*found), np.append(*right)[: len(found[1]) + 1], rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("shape", [(1, 1, 2), (15, 3, 4), (16, 2, 3), (33, 17, 2), (100, 3, 67), (20_001, 4, 5)])
def test_the_kernels_match_their_twins(shape):
    examples, weights, bias = case(*shape)
    losses = PoolLosses(examples)
    for floor in (-np.inf, 0.1):
        right = _losses.linear_loss(*examples[:3], np.concatenate([900 * weights, bias, [floor]]))
        assert_same(losses.linear(examples.shares, 900 * weights, bias, floor), right)
    for own in ((0.5, 2, 1e-3), (-1, 30, 1e-29), (2, 0.1, 1e-29), (0.01, 1, 5)):
        right = _losses.power_loss(*examples[:3], np.concatenate([weights, bias, own]))
        assert_same(losses.power(examples.shares, weights, bias, *own), right)


@pytest.mark.parametrize("alpha", [0.5, 0, -3e-6])
def test_the_power_loss_is_the_rule_s_and_its_gradient_is_its_slope(alpha):
    examples, weights, bias = case(50, 3, 4)
    profiles, y, shares = examples.values.astype(float), examples.columns, examples.shares

    def loss(point):
        own = dict(zip(("alpha", "beta", "epsilon"), point[-3:], strict=True))
        return -np.log(ff.reference.power_pool(profiles, point[:3], bias=point[3:-3], **own)[np.arange(50), y]) @ shares

    point = np.concatenate([weights, bias, [alpha, 2, 0.01]])
    value, gradient = PoolLosses(examples).power(shares, weights, bias, *point[-3:])
    assert value == pytest.approx(loss(point), abs=1e-8)
    assert_allclose(
        gradient, [(loss(point + h) - loss(point - h)) / 2e-6 for h in 1e-6 * np.eye(10)], rtol=1e-3, atol=1e-4
    )


@pytest.mark.slow
def test_the_sums_do_not_depend_on_the_threads():
    def sums(threads):
        examples, weights, bias = case(30_000, 7, 10, threads)
        losses = PoolLosses(examples)
        return np.hstack(
            [*losses.linear(examples.shares, weights, bias), *losses.power(examples.shares, weights, bias, 1, 2, 3)]
        )

    assert_array_equal(sums(1), sums(None))
