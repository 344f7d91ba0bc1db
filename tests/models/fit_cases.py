"""Every kind of fit, data to fit it on, and a way to compare what two fits have learned."""

import numpy as np
import pytest
from scipy.special import softmax

import fastfusion as ff

FROM_SUMS = [
    ff.WeightedAverage(),
    ff.WeightedAverage(nonnegative=True),
    ff.WeightedAverage(shrinkage="auto"),
    ff.WeightedAverage(method="inverse_variance"),
    ff.WeightedAverage(method="accuracy"),
    ff.WeightedAverage(per="class"),
    ff.WeightedAverage(per="class", nonnegative=True, shrinkage=0.1),
    ff.WeightedAverage(per="class", method="inverse_variance"),
    ff.WeightedAverage(per="class", method="accuracy"),
    ff.WeightedAverage(per="profile"),
    ff.WeightedAverage(per="profile", nonnegative=True, shrinkage="auto"),
    ff.FuzzyIntegral(),
    ff.FuzzyIntegral("choquet", density_sum=0.9),
    ff.DecisionTemplates(),
    ff.DecisionTemplates("symmetric"),
    ff.DecisionTemplates("minkowski", p=1.5),
    ff.DecisionTemplates("mahalanobis"),
    ff.DecisionTemplates("mahalanobis", shrinkage=0.0),
    ff.DempsterShafer(),
]
AT_ONCE = [
    ff.WeightedAverage(method="greedy"),
    ff.FuzzyIntegral(measure="2-additive"),
    ff.FuzzyIntegral(measure="full"),
    ff.LogPool(),
    ff.PowerPool(),
    ff.LogisticStacker(),
]
# Their folds fall differently for repeated samples, and for classes in another order.
SEARCHING = [ff.LogStacker(), ff.LogisticStacker("auto")]
WITH_PRIORS = ff.LogPool | ff.PowerPool | ff.LogStacker | ff.LogisticStacker
TRAINED = FROM_SUMS + AT_ONCE
COMBINERS = [*TRAINED, ff.FixedRule("median"), ff.FixedRule("product")]
FITS = [*TRAINED, ff.TemperatureScaling()]


def each(models):
    return pytest.mark.parametrize("blank", models, ids=repr)


def has_no_class_parameters(model):
    return isinstance(model, ff.FuzzyIntegral) or (isinstance(model, ff.WeightedAverage) and model.per == "member")


def fresh(blank, **changes):
    return type(blank)(**{**blank.get_params(), **changes})


def ensemble(n=240, L=4, c=3, seed=0):
    """Members that differ in skill and boldness and share some noise, with labels that hold every class."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(n) % c)
    signal = np.eye(c)[y][:, None] * rng.uniform(1, 2.5, (L, 1))
    scores = signal + 0.7 * rng.standard_normal((n, 1, c)) + rng.standard_normal((n, L, c))
    return softmax(scores * rng.uniform(0.7, 2.5, (L, 1)), axis=2), y


def errors_of(profiles, y):
    return np.eye(profiles.shape[2])[y][:, None] - profiles


def learned(model):
    names = ("weights_", "bias_", "floor_", "alpha_", "beta_", "epsilon_", "templates_", "covariance_", "temperatures_")
    values = {name: np.asarray(getattr(model, name)) for name in names if hasattr(model, name)}
    return values | {"measure_": model.measure_.table()} if hasattr(model, "measure_") else values


def assert_same_fit(first, second):
    ours, theirs = learned(first), learned(second)
    assert ours and ours.keys() == theirs.keys()
    # The pools and the stacker stop where their loss is flat. The others are solved outright.
    tolerance = 2e-3 if isinstance(first, WITH_PRIORS) else 1e-7
    for name, values in ours.items():
        np.testing.assert_allclose(values, theirs[name], rtol=0, atol=tolerance, err_msg=name)
