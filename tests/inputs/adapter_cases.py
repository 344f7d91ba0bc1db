"""What the tests of frames, Dask and scikit-learn all run through."""

import numpy as np

import fastfusion as ff
from fastfusion.rules import RULES

FROM_SUMS = [
    ff.WeightedAverage(),
    ff.WeightedAverage(per="class", nonnegative=True, shrinkage="auto"),
    ff.WeightedAverage(per="profile"),
    ff.WeightedAverage(method="accuracy"),
    ff.FuzzyIntegral(),
    ff.DecisionTemplates(),
    ff.DecisionTemplates("mahalanobis"),
    ff.DempsterShafer(),
]
FROM_ALL_DATA = [ff.LogPool(), ff.WeightedAverage(method="greedy"), ff.FuzzyIntegral(measure="2-additive")]
COMBINERS = [ff.FixedRule("trimmed_mean", trim=1), *FROM_SUMS, *FROM_ALL_DATA]


def blank(model, **changes):
    return type(model)(**{**model.get_params(), **changes})


def ensemble(samples=120, members=4, classes=3, seed=0):
    """Profiles of members that are often right, and the true columns."""
    rng = np.random.default_rng(seed)
    truth = rng.permutation(samples) % classes
    strength = np.eye(classes)[truth][:, None] * rng.uniform(1, 3, (members, 1))
    raw = rng.gamma(1 + strength)
    return raw / raw.sum(axis=2, keepdims=True), truth


def rule_call(name, members=4, classes=3):
    """The rule's function, with valid parameters."""
    parameters = RULES[name].example(members, classes, np.random.default_rng(1))
    return lambda profiles, **keywords: RULES[name].function(profiles, **parameters, **keywords)
