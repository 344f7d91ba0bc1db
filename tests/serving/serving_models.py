"""Combiners of every kind, and small data to fit them on."""

import copy
import functools

import numpy as np

import fastfusion as ff
from fastfusion.rules import RULES

MEMBERS, CLASSES = 5, 4
NAMES = ["forest", "net", "knn", "bayes", "linear"]
LABELS = np.array(["ant", "bee", "cat", "dog"])


def ensemble(count=120, members=MEMBERS, classes=CLASSES, seed=0, absent=0.0):
    """Profiles that lean towards their labels. The first member is never absent."""
    rng = np.random.default_rng(seed)
    columns = np.arange(count) % classes
    scores = rng.gamma(0.7, size=(count, members, classes)) + 0.8 * np.eye(classes)[columns, None]
    profiles = scores / scores.sum(axis=2, keepdims=True)
    profiles[:, 1:][rng.random((count, members - 1)) < absent] = np.nan
    return profiles, columns


def by_name(profiles, names=NAMES):
    return dict(zip(names, np.moveaxis(profiles, -2, 0), strict=True))


def fixed_rule(name, members=MEMBERS, classes=CLASSES, **keywords):
    return ff.FixedRule(name, **RULES[name].example(members, classes, np.random.default_rng(1)), **keywords)


COMBINERS = {
    **{name: functools.partial(fixed_rule, name) for name in sorted(RULES)},
    **{f"weights per {per}": functools.partial(ff.WeightedAverage, per) for per in ("member", "class", "profile")},
    **{f"weights by {m}": functools.partial(ff.WeightedAverage, method=m) for m in ("accuracy", "greedy")},
    **{f"{m} measure": functools.partial(ff.FuzzyIntegral, measure=m) for m in ("lambda", "2-additive", "full")},
    **{f"{m} templates": functools.partial(ff.DecisionTemplates, m) for m in ("euclidean", "symmetric", "mahalanobis")},
    "minkowski templates": functools.partial(ff.DecisionTemplates, "minkowski", p=3.0),
    "fitted Dempster-Shafer": ff.DempsterShafer,
    "fitted log pool": ff.LogPool,
    "logistic stacker": ff.LogisticStacker,
    "fitted power pool": ff.PowerPool,
    "log stacker": ff.LogStacker,
    "auto, fixed": lambda **keywords: ff.AutoFusion(candidates=["mean", "product"], cv=2, **keywords),
    "auto, fitted": lambda **keywords: ff.AutoFusion(candidates=[ff.WeightedAverage()], cv=2, **keywords),
}


@functools.cache
def _fitted(kind, nan_policy):
    profiles, columns = ensemble(absent=0.1 * (nan_policy == "omit"))
    return COMBINERS[kind](nan_policy=nan_policy).fit(by_name(profiles), LABELS[columns])


def fitted(kind, nan_policy="raise"):
    return copy.deepcopy(_fitted(kind, nan_policy))


def assert_same_bits(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(actual, expected)
    assert actual[actual == actual].tobytes() == expected[expected == expected].tobytes()  # tells 0 from -0
