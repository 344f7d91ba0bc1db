"""Parameters at the edge of a float's range give the right result or a ValueError, never a wrong result."""

import contextlib

import numpy as np
import pytest
from awkward_arrays import DTYPES, awkward_profiles, with_absent_members
from rule_accuracy import assert_matches_reference
from rule_variants import normalize_choices, random_covariances, random_templates

import fastfusion as ff

L, C = 4, 3
WEIGHTS = {
    "far apart": [1e-30, 3e-30, 1, 2e-30],
    "beyond float32": [1e-50, 3e-50, 1, 2e-50],
    "huge": [1e308, 1e308, 5e307, 1e308],
    "denormal": [1e-320, 3e-320, 1e-320, 0],
}
WEIGHTED = [(name, {}) for name in ("weighted_average", "geometric_mean", "harmonic_mean", "majority_vote", "owa")]
WEIGHTED += [("generalized_mean", {"alpha": alpha}) for alpha in (-3, -0.3, 0.1, 0.3, 2)]

pytestmark = pytest.mark.parametrize("dtype", DTYPES)


def check(name, dtype, **parameters):
    rng = np.random.default_rng(0)
    whole = awkward_profiles(rng, L, C, dtype, 80)
    # Only float32 may refuse: the mend is to pass float64, which holds every parameter.
    with contextlib.suppress(ValueError) if dtype == np.float32 else contextlib.nullcontext():
        for profiles, nan_policy in ((whole, "raise"), (with_absent_members(rng, whole), "omit")):
            choices = normalize_choices(name, C)
            assert_matches_reference(name, profiles, parameters, choices, parameters, nan_policy=nan_policy)


@pytest.mark.parametrize("weights", WEIGHTS)
def test_weights(weights, dtype):
    for name, parameters in WEIGHTED:
        check(name, dtype, **parameters, weights=WEIGHTS[weights])


@pytest.mark.parametrize("name", ["sugeno", "choquet"])
def test_measures(name, dtype):
    for densities in ([1e-50, 3e-50, 0.5, 0.6], [1e-15] * L, [1e-30] * L, [1 - 1e-9] * L):
        measure = ff.FuzzyMeasure.from_densities(densities)
        check(name, dtype, measure=measure)
        check(name, dtype, measure=ff.FuzzyMeasure.from_table(measure.table()))


def test_products(dtype):
    for floor in (1.0, 5e-324):
        check("product", dtype, floor=floor)
    check("product", dtype, priors=[1e-300, 1.1e-300, 1e-300])
    check("log_pool", dtype, weights=[1] * L, bias=[1e5, 1e5 - 1, 1e5 + 50])
    check("log_pool", dtype, weights=[0] * L, bias=[1, 2, 3])


def test_minkowski_powers(dtype):
    templates = random_templates(np.random.default_rng(1), L, C)
    for p in (1e-40, 1e-3, 50, 1e4):
        check("decision_templates", dtype, templates=templates, metric="minkowski", p=p)


@pytest.mark.parametrize(("members", "classes"), [(4, 37), (33, 5), (100, 2)])
def test_large_covariances(members, classes, dtype):
    rng = np.random.default_rng(2)
    profiles = with_absent_members(rng, awkward_profiles(rng, members, classes, dtype))
    parameters = {"templates": random_templates(rng, members, classes), "metric": "mahalanobis"}
    for label, covariance in random_covariances(rng, members, classes).items():
        given = parameters | {"covariance": covariance}
        assert_matches_reference(
            "decision_templates", profiles, given, [False], label, nan_policy="omit", member_axis=1
        )
