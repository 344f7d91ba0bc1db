"""Measure the wrappers: their speed, what a cascade saves, and what temperatures and tuned thresholds gain.

The group multi_label runs if the variable ECG_FOLDER names a folder with model_1.npy to model_10.npy and
gold_standard.csv, from github.com/antonior92/automatic-ecg-diagnosis.
"""

from __future__ import annotations

import os
import timeit
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from reporting import Finding, report_findings
from scipy.special import softmax

import fastfusion as ff


def _noisy_views(count: int, members: int, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Bold members with independent noise, like one network on augmented copies of an image."""
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=count)
    logits = 3 * (1.5 * np.eye(classes)[y][:, None] + rng.normal(size=(count, members, classes)))
    return softmax(logits, axis=2).astype(np.float32), y


def requests() -> Iterator[Finding]:
    """A wrapper's `predict` and `predict_proba` on one profile, over its scorer"""
    profiles, y = (values[:500] for values in ff.datasets.load_digits_ensemble())
    rng = np.random.default_rng(0)
    tags = rng.integers(2, size=(40, 1000))
    tagged = (0.5 * tags[:, None] + 0.5 * rng.random((40, 7, 1000))).astype(np.float32)
    for model, given, truth in [
        (ff.Calibrated("mean", "both"), profiles, y),
        (ff.Blend(["mean", "product"]), profiles, y),
        (ff.Decision("mean", metric="f1"), profiles, y),
        (ff.Cascade("mean"), profiles, y),
        (ff.AutoFusion(candidates=["mean"]), profiles, y),
        (ff.MultiLabel("mean", None), tagged, tags),
    ]:
        calls = [
            partial(call, given[0]) for call in (model.fit(given, truth).scorer(), model.predict, model.predict_proba)
        ]
        scorer, *methods = np.min([[timeit.timeit(call, number=300) / 300 for call in calls] for _ in range(7)], axis=0)
        note = f"{given.shape[1]} × {given.shape[2]:,}; the scorer takes {scorer * 1e6:.1f} µs"
        yield Finding(f"`{type(model).__name__}`", [seconds / scorer for seconds in methods], 3, note=note)


def cascade_fit() -> Iterator[Finding]:
    """`Cascade.fit` at 1,000 members, over 100"""
    for name in ("mean", "weighted_average"):
        fits = [partial(ff.Cascade(name).fit, *_noisy_views(2000, members, 3)) for members in (100, 1000)]
        few, many = np.min([[timeit.timeit(fit, number=1) for fit in fits] for _ in range(2)], axis=0)
        yield Finding(f'`Cascade("{name}")`', [many / few], 13, note=f"2,000 samples, 3 classes; from {few:.2f} s")


def calibration() -> Iterator[Finding]:
    """Held-out log loss of the mean: plain, then calibrated with where = fused, members and both"""
    for name, (profiles, y) in ("digits", ff.datasets.load_digits_ensemble()), ("bold", _noisy_views(2000, 8, 10)):
        train, test = np.array_split(np.random.default_rng(0).permutation(len(y)), 2)
        models = [ff.FixedRule("mean"), *(ff.Calibrated("mean", where) for where in ("fused", "members", "both"))]
        logs = [model.fit(profiles[train], y[train]).predict_log_proba(profiles[test]) for model in models]
        yield Finding(name, [-each[np.arange(len(test)), y[test]].mean() for each in logs], note="fitted on half")


def cascade() -> Iterator[Finding]:
    """What a cascade saves"""
    profiles, y = ff.datasets.load_digits_ensemble()
    for name in ("mean", "log_pool"):
        calls, changed = [], []
        for seed in range(10):
            train, test = np.array_split(np.random.default_rng(seed).permutation(len(y)), 2)
            model = ff.Cascade(name).fit(profiles[train], y[train])
            calls.append(100 * model.members_run(profiles[test]).mean() / profiles.shape[1])
            changed.append(100 * np.mean(model.predict(profiles[test]) != model.combiner_.predict(profiles[test])))
        note = "digits; mean and worst of ten held-out halves"
        yield Finding(f'`Cascade("{name}")`, % of member calls', [np.mean(calls), max(calls)], 40, note=note)
        yield Finding(f'`Cascade("{name}")`, % of labels changed', [np.mean(changed), max(changed)], note=note)


def multi_label() -> Iterator[Finding]:
    """What tuned thresholds gain"""
    folder = Path(os.environ["ECG_FOLDER"])
    profiles = np.stack([np.load(folder / f"model_{i}.npy") for i in range(1, 11)], axis=1)
    truth = np.loadtxt(folder / "gold_standard.csv", delimiter=",", skiprows=1)
    for metric in (None, "f1"):
        said, model = np.empty_like(truth), ff.MultiLabel("mean", metric)
        for half in (0, 1):
            said[half::2] = model.fit(profiles[1 - half :: 2], truth[1 - half :: 2]).predict(profiles[half::2])
        f1 = np.mean(2 * (said * truth).sum(axis=0) / (said + truth).sum(axis=0))
        yield Finding(f"`{model!r}`, macro F1 in %", [100 * f1], note="ECGs; each half by a fit on the other")


if __name__ == "__main__":
    optional = [multi_label] if "ECG_FOLDER" in os.environ else []
    report_findings(__doc__, "wrappers", [requests, cascade_fit, calibration, cascade, *optional], ("numpy",))
