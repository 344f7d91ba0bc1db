"""The paths that many classes take: matrix products over blocks of tiles, float32 scores, and Borda by sorting."""

import numpy as np
import pytest
from awkward_arrays import DTYPES, awkward_profiles, with_absent_members
from numpy.testing import assert_allclose
from rule_accuracy import assert_matches_reference, assert_same_bits
from rule_variants import random_templates
from scipy import stats

import fastfusion as ff
from fastfusion.engine.recipe import Setting
from fastfusion.rules import RULES, logistic

MATRIX_RULES = {
    "decision_templates": lambda rng, L, c: {"templates": random_templates(rng, L, c)},
    "dempster_shafer": lambda rng, L, c: {"templates": rng.random((c, L, c))},
    "logistic": lambda rng, L, c: {"weights": rng.standard_normal((L, c, c))},
    "weighted_average": lambda rng, L, c: {"weights": rng.standard_normal((L, c, c)) / c},
}


def sums_in_float32(weights):
    recipe = RULES["logistic"].prepare(Setting(*weights.shape[:2], np.dtype(np.float32), False), weights, None)
    return recipe.kernel is logistic._logistic_in_float32


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", MATRIX_RULES)
def test_deep_blocks_and_several_panels(name, dtype):
    rng, rule, L, c = np.random.default_rng(0), RULES[name].function, 2, 267
    parameters = MATRIX_RULES[name](rng, L, c)
    profiles = with_absent_members(rng, awkward_profiles(rng, L, c, dtype, 37))
    assert_matches_reference(name, profiles, parameters, [True], nan_policy="omit")
    right = rule(profiles, **parameters, nan_policy="omit")
    for n, threads in [(1, 1), (17, 1), (49, 2), (127, 1), (129, 1), (700, 2)]:
        picks = rng.integers(len(profiles), size=n)
        assert_same_bits(rule(profiles[picks], **parameters, nan_policy="omit", threads=threads), right[picks], n)


@pytest.mark.parametrize("dtype", DTYPES)
def test_expanded_distances_where_they_cancel_most(dtype):
    rng, L, c = np.random.default_rng(1), 40, 64
    templates = np.broadcast_to(rng.uniform(0.9, 1, (c, 1, 1)), (c, L, c)).astype(dtype)
    assert_matches_reference("decision_templates", templates, {"templates": templates}, [False], member_axis=1)
    assert ff.decision_templates(templates, templates, member_axis=1).max() <= 1


@pytest.mark.parametrize(("L", "c"), [(1, 200), (6, 64), (100, 32)])
@pytest.mark.parametrize("kind", ["random", "diagonal", "one way"])
def test_the_steepest_weights_that_are_summed_in_float32(kind, L, c):
    rng = np.random.default_rng(2)
    shapes = {"random": rng.standard_normal((c, c)), "diagonal": np.eye(c), "one way": rng.choice([-1, 1.0], (1, c))}
    weights = np.broadcast_to(30 * shapes[kind], (L, c, c))
    while not sums_in_float32(weights):
        weights = weights * 0.9
    # Identical members and equal supports repeat one rounding error, and tiny ones are lost beside a peak.
    peaks = np.eye(c)[rng.integers(c, size=(100, 1))] + 10 ** rng.uniform(-9, -6, (100, 1, 1))
    rows = np.concatenate(
        [
            peaks.clip(0, 1),
            (peaks + np.roll(peaks, 1, axis=2)) / 2,
            rng.uniform(0.5, 2, (100, 1, 1)) * np.full(c, 1 / c),
            rng.dirichlet(np.full(c, 0.1), (100, 1)),
            rng.random((100, 1, c)) ** rng.uniform(1, 100, (100, 1, 1)),
        ]
    )
    profiles = rng.permutation(rows).repeat(L, axis=1).astype(np.float32)
    assert_matches_reference("logistic", profiles, {"weights": weights}, [True], member_axis=1)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("c", [28, 29, 47, 130, 5000])
def test_borda_ranks_any_logits_with_ties(c, dtype):
    rng = np.random.default_rng(c)
    levels = np.array([-np.inf, -1e30, -0.0, 0.0, 1e-40, 2, np.inf, *rng.standard_normal(c)], dtype)
    logits = levels[rng.integers(rng.integers(3, len(levels), (19, 3, 1)), size=(19, 3, c))]
    logits[..., 0] = 2  # a row of -inf would be absent
    shares = np.where((logits == np.inf).any(axis=2, keepdims=True), logits == np.inf, logits)  # the rest are all 0
    right = (stats.rankdata(shares, axis=2).mean(axis=1) - 1) / (c - 1)
    assert_allclose(ff.borda(logits, input="logits"), right, rtol=2 * np.finfo(dtype).eps)


def test_borda_refuses_more_classes_than_it_can_sort():
    with pytest.raises(ValueError, match="16,384"):
        ff.borda(np.zeros((2, 16_385)))
