"""Measure `Adaptive` and `Monitor`.

python asv_benchmarks/live.py [stream_costs] [monitor_rates] [long_run] [--write docs]

`monitor_rates` uses the digits, and every .npz file with `profiles` and `labels` below the folder $FASTFUSION_DATA.
"""

from __future__ import annotations

import os
import time
import timeit
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from reporting import Finding, report_findings
from scipy.special import softmax

import fastfusion as ff

BATCH, TRIALS = 500, 20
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


def real_ensembles() -> Iterator[tuple[np.ndarray, np.ndarray]]:
    yield ff.datasets.load_digits_ensemble()
    for path in sorted(Path(os.environ["FASTFUSION_DATA"]).rglob("*.npz")) if "FASTFUSION_DATA" in os.environ else ():
        with np.load(path) as saved:
            yield saved["profiles"], saved["labels"]


def monitor_rates() -> Iterator[Finding]:
    """Monitor, % of batches of 500"""
    rng, counts, trials = np.random.default_rng(1), Counter[str](), 0
    for x, y in real_ensembles():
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
    report_findings(__doc__, "streams", [stream_costs, monitor_rates, long_run])
