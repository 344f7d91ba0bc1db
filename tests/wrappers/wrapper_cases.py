"""Nestings of the wrappers, and data to fit them on."""

import copy
import functools

import numpy as np
from scipy.special import expit, softmax

import fastfusion as ff

NAMES, CLASSES = ["forest", "net", "knn", "bayes"], np.array(["ant", "bee", "cat"])
COSTS = [[0, 1, 2], [6, 0, 1], [3, 3, 0]]

NESTINGS = {
    "calibrated": lambda **options: ff.Calibrated("mean", "both", **options),
    "twice calibrated": lambda **options: ff.Calibrated(ff.Calibrated("product", "both"), "both", **options),
    "calibrated templates": lambda **options: ff.Calibrated("dempster_shafer", **options),
    "blend": lambda **options: ff.Blend(**options),
    "blend of blends": lambda **options: ff.Blend([ff.Blend(["mean", "product"]), ff.Calibrated("median")], **options),
    "decision on a calibrated blend": lambda **options: ff.Decision(
        ff.Calibrated(ff.Blend([ff.Calibrated("product", "members"), "mean"]), "both"), COSTS, **options
    ),
    "calibrated decision": lambda **options: ff.Calibrated(ff.Decision("mean", metric="f1"), "both", **options),
    "auto inside": lambda **options: ff.Calibrated(ff.AutoFusion(candidates=["mean", "product"], cv=2), **options),
    "calibrated stream": lambda **options: ff.Calibrated(ff.Adaptive(ff.Calibrated("mean")), **options),
    "cascade": lambda **options: ff.Cascade(ff.Calibrated("product", "both"), [1, 2, 3, 1], 0.1, **options),
    "cascade by costs": lambda **options: ff.Cascade(
        ff.Decision(ff.Blend(["mean", "median"]), COSTS), None, 0.1, **options
    ),
    "cascade by a metric": lambda **options: ff.Cascade(ff.Decision("power_pool", metric="f1"), None, 0.1, **options),
    "multi-label": lambda **options: ff.MultiLabel(ff.Calibrated(ff.Blend(["product", "mean"]), "both"), **options),
}


def logits_and_columns(count=240, classes=3, seed=0):
    """Members that differ in skill and boldness and share some noise, on classes of different sizes."""
    rng, members = np.random.default_rng(seed), len(NAMES)
    columns = rng.choice(classes, count, p=softmax(-np.linspace(0, 1.2, classes)))
    signal = np.eye(classes)[columns][:, None] * np.linspace(1.2, 2.4, members)[:, None]
    noise = 0.7 * rng.standard_normal((count, 1, classes)) + rng.standard_normal((count, members, classes))
    return (signal + noise) * np.linspace(3, 0.6, members)[:, None], columns


def ensemble(count=240, classes=3, seed=0):
    logits, columns = logits_and_columns(count, classes, seed)
    return softmax(logits, axis=2), columns


def tagged(count=240, seed=0):
    """Multi-label margins, and their truth."""
    rng = np.random.default_rng(seed)
    truth = (rng.random((count, 3)) < [0.5, 0.25, 0.1]).astype(int)
    return 2 * truth[:, None] - 3 + rng.standard_normal((count, 1, 3)) + rng.standard_normal(
        (count, len(NAMES), 3)
    ), truth


def data_for(kind, input="probabilities", absent=0.0, count=240, seed=0):
    """`input` is "probabilities", or "logits" for whichever logits that kind of model takes."""
    if kind == "multi-label":
        values, y = tagged(count, seed)
        values = expit(values) if input == "probabilities" else values
    else:
        values, y = (ensemble if input == "probabilities" else logits_and_columns)(count, seed=seed)
        y = CLASSES[y]
    values[:, 1:, 1][np.random.default_rng(seed).random((count, len(NAMES) - 1)) < absent] = np.nan
    return values, y


def by_name(profiles):
    return dict(zip(NAMES, np.moveaxis(profiles, -2, 0), strict=True))


@functools.cache
def _fitted(kind, input, nan_policy):
    values, y = data_for(kind, input, 0.1 * (nan_policy == "omit"))
    input = "multilabel_logits" if (kind, input) == ("multi-label", "logits") else input
    return NESTINGS[kind](input=input, nan_policy=nan_policy).fit(by_name(values), y, classes=CLASSES)


def fitted(kind, input="probabilities", nan_policy="raise"):
    return copy.deepcopy(_fitted(kind, input, nan_policy))
