"""Inputs and models that the tests of every tensor library share."""

import functools

import numpy as np

import fastfusion as ff
from fastfusion.rules import RULES

L, C, N = 5, 4, 40
COSTS = 1 - np.eye(C) + 4 * np.eye(C, k=1)
TOLERANCE = 2e-4


def softmax(logits):
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def ensemble(samples=N, members=L, classes=C, seed=0):
    """The logits of members that are right more often than not, and the labels."""
    rng = np.random.default_rng(seed)
    y = np.arange(samples) % classes
    logits = 1.5 * rng.standard_normal((samples, members, classes)) + 2 * np.eye(classes)[y, None]
    return logits.astype(np.float32), y


def with_absent(values):
    """One NaN makes a member absent. The first sample has only its last member."""
    values, is_absent = values.copy(), np.random.default_rng(1).random(values.shape[:2]) < 0.35
    is_absent[0] = True
    is_absent[is_absent.all(axis=1), -1] = False
    (values[..., -1] if values.ndim == 3 else values)[is_absent] = np.nan
    return values


def masked(logits):
    """Every member masks class 0, and some mask others, so that a few samples are in total conflict."""
    is_masked = np.random.default_rng(2).random(logits.shape) < 0.25
    is_masked[..., 0] = True
    is_masked[is_masked.all(axis=2), 1] = False
    return np.where(is_masked, -np.inf, logits).astype(logits.dtype)


def hard_cases(members=L, classes=C):
    """By name: the values (n, L, c) or (n, L), and the keywords that say how to read them."""
    logits = ensemble(members=members, classes=classes)[0]
    margins, omit = logits[..., 0] - 0.5, {"nan_policy": "omit"}
    infinite = np.where(np.random.default_rng(3).random(logits.shape) < 0.05, np.inf, masked(logits))
    lowest = np.where(np.isinf(masked(logits)) & (np.arange(classes) == 0), np.finfo(np.float32).min, logits)
    return {
        "logits": (logits, {"input": "logits"}),
        "large logits": (60 * logits, {"input": "logits"}),
        "masked classes": (masked(logits), {"input": "logits"}),
        "masks of the lowest float": (lowest, {"input": "logits"}),
        "infinite logits": (infinite, {"input": "logits"}),
        "absent logits": (with_absent(masked(logits)), {"input": "logits", **omit}),
        "probabilities": (softmax(logits), {}),
        "exact zeros": (softmax(masked(logits)).round(1), {}),
        "denormal probabilities": (softmax(20 * logits), {}),
        "absent probabilities": (with_absent(softmax(masked(logits))), omit),
        "binary scores": (with_absent((1 / (1 + np.exp(-2 * margins))).round(1)), {"input": "binary", **omit}),
        "margins": (60 * margins, {"input": "binary_logits"}),
    }


def example(name, values):
    classes = values.shape[2] if values.ndim == 3 else 2
    return RULES[name].example(values.shape[1], classes, np.random.default_rng(4))


COMBINERS = {
    "weights": ff.WeightedAverage,
    "weights per class": functools.partial(ff.WeightedAverage, per="class"),
    "weights per profile": functools.partial(ff.WeightedAverage, per="profile"),
    "lambda": ff.FuzzyIntegral,
    "2-additive": functools.partial(ff.FuzzyIntegral, measure="2-additive"),
    "templates": ff.DecisionTemplates,
    "mahalanobis": functools.partial(ff.DecisionTemplates, "mahalanobis"),
    "dempster_shafer": ff.DempsterShafer,
    "log pool": ff.LogPool,
    "logistic": ff.LogisticStacker,
    "power pool": ff.PowerPool,
    "log stacker": ff.LogStacker,
    "auto": functools.partial(ff.AutoFusion, candidates=["mean", ff.LogPool()], cv=2),
    "calibrated": functools.partial(ff.Calibrated, "mean", where="both"),
    "costs": functools.partial(ff.Decision, ff.LogPool(), costs=COSTS),
    "adaptive": functools.partial(ff.Adaptive, ff.LogPool()),
    "nested": lambda **form: ff.Decision(
        ff.Calibrated(
            ff.Blend([ff.Calibrated("product", where="both"), "median", ff.LogPool()], shares=[1, 2, 1]), where="both"
        ),
        metric="f1",
        **form,
    ),
}


@functools.cache
def fitted(name, input="logits"):
    """Tests share these models, and must not change them."""
    logits, y = ensemble(400, seed=5)
    return COMBINERS[name](input=input, nan_policy="omit").fit(logits if input == "logits" else softmax(logits), y)


def cases_for(model):
    return {
        name: values
        for name, (values, form) in hard_cases().items()
        if form.get("input", "probabilities") == model.input
    }


def assert_close(found, expected, what="", are_logs=False):
    found = np.asarray(found.detach() if hasattr(found, "detach") else found)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype), what
    if are_logs:  # Below this, float32 has lost the digits of either side; but neither may turn into a veto.
        np.testing.assert_array_equal(np.isinf(found), np.isinf(expected), str(what))
        found, expected = np.maximum(found, -1e6), np.maximum(expected, -1e6)
    np.testing.assert_allclose(found, expected, TOLERANCE * are_logs, TOLERANCE * (1 + 4 * are_logs), err_msg=str(what))
