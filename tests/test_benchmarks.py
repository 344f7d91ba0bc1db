"""Timings for pytest-benchmark, which a plain `pytest` skips: run `pytest tests/test_benchmarks.py --benchmark-only`.

They check results, never times. The targets are measured in asv_benchmarks/.
"""

import numpy as np
import pytest

import fastfusion as ff
from fastfusion.rules import RULES


@pytest.fixture(scope="module", params=["float32", "float64"])
def profiles(request):
    return np.random.default_rng(0).dirichlet(np.ones(10), (400_000, 7)).astype(request.param)


def parameters_of(rule):
    return RULES[rule].example(7, 10, np.random.default_rng(1))


@pytest.mark.parametrize("rule", RULES)
def test_a_batch(benchmark, rule, profiles):
    benchmark.group = f"400,000 x 7 x 10, {profiles.dtype}"
    function, parameters = RULES[rule].function, parameters_of(rule)
    out = function(profiles, **parameters)
    out[:] = np.nan
    benchmark(function, profiles, out=out, **parameters)
    expected = getattr(ff.reference, rule)(profiles[::4000], **parameters)
    np.testing.assert_allclose(out[::4000], expected, rtol=2e-5, atol=1e-30)


@pytest.mark.parametrize("rule", RULES)
def test_one_profile(benchmark, rule, profiles):
    benchmark.group = f"a scorer on 7 x 10, {profiles.dtype}"
    model = ff.FixedRule(rule, **parameters_of(rule))
    found = benchmark(model.scorer(profiles.dtype, (7, 10)), profiles[0])
    np.testing.assert_array_equal(found, model.predict_proba(profiles[:100])[0])


@pytest.mark.parametrize("combiner", [ff.DecisionTemplates, ff.WeightedAverage, ff.FuzzyIntegral])
def test_a_fit(benchmark, combiner, profiles):
    benchmark.group = f"fitting 400,000 x 7 x 10, {profiles.dtype}"
    labels = profiles[:, 0].argmax(axis=1)
    combiner().fit(profiles, labels)
    assert benchmark(combiner().fit, profiles, labels).score(profiles, labels) > 0.3
