"""Measure `Adaptive` and `Monitor`.

python asv_benchmarks/live.py [stream_costs] [monitor_rates] [real_streams] [long_run] [--write docs]

`monitor_rates` uses the digits, and every .npz file with `profiles` and `labels` below the folder $FASTFUSION_DATA.
`real_streams` uses those in its subfolder `streams`, which must be in time order.
"""

from __future__ import annotations

import os
import time
import timeit
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from numba import njit
from reporting import Finding, report_findings
from scipy.special import softmax

import fastfusion as ff

BATCH, BLOCK, TRIALS = 500, 50, 20
FAULTS = {
    "stuck": lambda rows, rng: rows[0],
    "uniform": lambda rows, rng: 1 / rows.shape[1],
    "noise": lambda rows, rng: rng.dirichlet(np.ones(rows.shape[1]), len(rows)),
    "classes swapped": lambda rows, rng: np.roll(rows, 1, axis=1),
    "rows shuffled": lambda rows, rng: rng.permutation(rows),
    "second softmax": lambda rows, rng: softmax(rows, axis=1),
}


def ensemble(rng: np.random.Generator, samples: int, priors: list[float]) -> tuple[np.ndarray, np.ndarray]:
    """Seven members that see the same evidence, each through noise of its own."""
    y, classes = rng.choice(len(priors), samples, p=priors), len(priors)
    evidence = 2 * np.eye(classes, dtype="f4")[y] + rng.standard_normal((samples, classes), "f4")
    return softmax(evidence[:, None] + rng.standard_normal((samples, 7, classes), "f4"), axis=2), y


def seconds(work: Callable[[], object], calls: int = 1, runs: int = 7) -> float:
    work()
    return min(timeit.repeat(work, number=calls, repeat=runs)) / calls


def _costs_of(shape: str, x: np.ndarray, y: np.ndarray, input: str, most: float) -> Iterator[Finding]:
    model = ff.Adaptive("log_pool", input=input).fit(x[:2000], y[:2000])
    scorer, profile = model.scorer(), x[0]
    call = seconds(lambda: scorer(profile), 2000)
    for batch in (10_000, 500):
        update = seconds(lambda batch=batch: model.partial_fit(x[:batch], y[:batch])) / batch
        what = f"`partial_fit` on {batch:,} of {shape}: each sample, in scorer calls"
        yield Finding(what, [update / call], most, note=f"{update * 1e6:.2f} µs, and {call * 1e6:.2f} µs")
    renewals = []
    for _ in range(20):
        model.partial_fit(x[:50], y[:50])
        renewals.append(timeit.timeit(model.scorer, number=1))
    yield Finding(f"A new scorer for {shape}, in scorer calls", [min(renewals) / call], 200)


def stream_costs() -> Iterator[Finding]:
    """Cost in a stream"""
    rng = np.random.default_rng(0)
    pairs, y = ensemble(rng, 10_000, [0.5, 0.5])
    yield from _costs_of("7 binary scores", pairs[..., 1].copy(), y, "binary", 2)
    x, y = ensemble(rng, 10_000, [0.1] * 10)
    yield from _costs_of("7 x 10", x, y, "probabilities", 10)
    monitor = ff.Monitor().fit(x)
    for count in (BATCH, 10_000, 1_000_000):
        batch = np.resize(x, (count, 7, 10))
        taken = seconds(lambda batch=batch: monitor.check(batch), runs=3)
        yield Finding(f"`Monitor.check` on {count:,} of 7 x 10, in ms", [taken * 1e3], note="it samples 10,000 at most")


def real_data(pattern: str) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    for path in sorted(Path(os.environ["FASTFUSION_DATA"]).glob(pattern)) if "FASTFUSION_DATA" in os.environ else ():
        with np.load(path) as saved:
            yield path.stem, saved["profiles"], saved["labels"].astype(int)


def monitor_rates() -> Iterator[Finding]:
    """Monitor, % of batches of 500"""
    rng, counts, trials = np.random.default_rng(1), Counter[str](), 0
    for _, x, y in [("digits", *ff.datasets.load_digits_ensemble()), *real_data("**/*.npz")]:
        for _ in range(TRIALS):
            reference, rest = np.array_split(rng.permutation(len(y))[:6000], 2)
            monitor, healthy = ff.Monitor().fit(x[reference]), x[rest[:BATCH]]
            odds = np.where(y[rest] == rng.choice(np.unique(y)), 5, 1)
            counts["healthy"] += bool(monitor.check(healthy).suspects)
            counts["mix"] += bool(monitor.check(x[rng.choice(rest, BATCH, p=odds / odds.sum())]).suspects)
            for name, fault in FAULTS.items():
                member, batch = rng.integers(x.shape[1]), healthy.copy()
                batch[:, member] = fault(batch[:, member], rng)
                counts[name] += monitor.check(batch).suspects == [member]
            trials += 1
    note = f"{trials} trials on {trials // TRIALS} real ensembles"
    for name in FAULTS:
        yield Finding(f"The broken member alone is named: {name}", [100 * counts[name] / trials], least=97, note=note)
    yield Finding("A member is blamed in a healthy batch", [100 * counts["healthy"] / trials], 2, note=note)
    yield Finding("The same, with one class five times as likely", [100 * counts["mix"] / trials], 5, note=note)


@njit
def _rival_loss(features: np.ndarray, y: np.ndarray, rate: float, is_fixed_share: bool) -> float:
    """Fixed share mixes the rows of `features`. Gradient descent takes a softmax of them, and starts at the first."""
    count, rows, _ = features.shape
    weights = np.full(rows, 1 / rows) if is_fixed_share else np.eye(rows)[0]
    history, total = np.empty((count, rows)), 0.0
    for t in range(count):
        history[t] = weights
        served, newest = history[max(t // BLOCK - 1, 0) * BLOCK] @ features[t], weights @ features[t]
        if is_fixed_share:
            likelihoods = features[t, :, y[t]] + 1e-6
            weights = (1 - rate) * weights * likelihoods / (weights @ likelihoods) + rate / rows
        else:
            served, newest = np.exp(served - served.max()), np.exp(newest - newest.max())
            served /= served.sum()
            weights = weights + rate * (features[t, :, y[t]] - features[t] @ (newest / newest.sum()))
        total -= np.log(max(served[y[t]], 1e-15))
    return total / count


def _log_loss(probabilities: np.ndarray, y: np.ndarray) -> float:
    return float(-np.log(probabilities[np.arange(len(y)), y].astype(float).clip(1e-15)).mean())


def _contest(x: np.ndarray, y: np.ndarray) -> dict[str, float]:
    """Fit on the first eighth. The rest comes in blocks, whose labels arrive after the next block has been answered."""
    start = len(y) // 8
    model, x, y, answers = ff.Adaptive(ff.AutoFusion()).fit(x[:start], y[:start]), x[start:], y[start:], []
    for first in range(0, len(y), BLOCK):
        answers.append(model.predict_proba(x[first : first + BLOCK]))
        model.partial_fit(x[max(first - BLOCK, 0) : first], y[max(first - BLOCK, 0) : first])
    frozen = model.combiner_.predict_proba(x)
    logs = np.log(np.concatenate([frozen.clip(1e-7)[:, None], x + 1e-3], axis=1), dtype=float)
    biases = np.broadcast_to(np.eye(x.shape[2]), (len(x), x.shape[2], x.shape[2]))
    features = np.ascontiguousarray(np.concatenate([logs, biases], axis=1))
    return {
        "Adaptive": _log_loss(np.concatenate(answers), y),
        "the frozen `AutoFusion`": _log_loss(frozen, y),
        "fixed share": min(_rival_loss(x.astype(float), y, rate, True) for rate in (1e-4, 1e-3, 1e-2, 0.1)),
        "gradient descent": min(_rival_loss(features, y, r, False) for r in (1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03)),
    }


def real_streams() -> Iterator[Finding]:
    """Log loss of `Adaptive` on real streams, over that of"""
    streams = list(real_data("streams/*.npz"))
    if not streams:
        return
    contests, names = [_contest(x, y) for _, x, y in streams], ", ".join(name for name, _, _ in streams)
    print(*contests, sep="\n")
    targets = {"the frozen `AutoFusion`": (0.9, 1), "fixed share": (0.93, 1), "gradient descent": (1.01, 1.04)}
    for rival, (on_median, at_worst) in targets.items():
        ratios = [losses["Adaptive"] / losses[rival] for losses in contests]
        yield Finding(rival[0].upper() + rival[1:], ratios, at_worst, note=names)
        yield Finding("The median of those", [float(np.median(ratios))], on_median)
    orders = [np.random.default_rng(0).permutation(len(y)) for _, _, y in streams]
    shuffled = [_contest(x[order], y[order]) for (_, x, y), order in zip(streams, orders, strict=True)]
    ratios = [losses["Adaptive"] / losses["the frozen `AutoFusion`"] for losses in shuffled]
    yield Finding("The frozen `AutoFusion`, with the stream shuffled", ratios, 1.01, note=names)


def _loss(model: ff.Combiner, x: np.ndarray, y: np.ndarray) -> float:
    return float(-np.nanmean(model.predict_log_proba(x)[np.arange(len(y)), y]))


def long_run() -> Iterator[Finding]:
    """Ten million updates: log loss over that of a log stacker fitted to each period"""
    rng, start, even = np.random.default_rng(0), time.process_time(), [1 / 3] * 3
    model = ff.Adaptive("log_pool", nan_policy="omit").fit(*ensemble(rng, 5000, even))
    # Each period has its priors, whether member 0 is noise, whether member 1 is gone, and its number of samples.
    periods = {
        "Healthy": (even, False, False, 2_000_000),
        "One member is noise": (even, True, False, 2_000_000),
        "And another is gone, and so is a class": ([0.5, 0.5, 0], True, True, 4_000_000),
        "1,000 samples after all are back": (even, False, False, 1000),
        "Healthy again": (even, False, False, 2_000_000),
    }

    def draw(count: int, priors: list[float], is_noise: bool, is_gone: bool) -> tuple[np.ndarray, np.ndarray]:
        x, y = ensemble(rng, count, priors)
        if is_noise:
            x[:, 0] = rng.dirichlet(np.ones(3), count)
        x[(rng.random((count, 7)) < 0.1) | (is_gone & (np.arange(7) == 1))] = np.nan
        return x, y

    for name, (*conditions, count) in periods.items():
        for done in range(0, count, 100_000):
            model.partial_fit(*draw(min(count - done, 100_000), *conditions))
        x, y = draw(40_000, *conditions)
        x[0], y[:3] = 1 / 3, [0, 1, 2]  # a fit needs every member and class
        rival = ff.LogStacker(nan_policy="omit").fit(x[:20_000], y[:20_000])
        ours, best = (_loss(each, x[20_000:], y[20_000:]) for each in (model, rival))
        note = f"largest member weight {abs(model.member_weights_).max():.2f}; {time.process_time() - start:.0f} s"
        yield Finding(name, [ours / best], 1.1, note=note)


if __name__ == "__main__":
    report_findings(__doc__, "streams", [stream_costs, monitor_rates, real_streams, long_run])
