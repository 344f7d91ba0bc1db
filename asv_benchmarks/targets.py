"""Measure layouts, many classes, latency and start-up, each as a ratio within this run.

python asv_benchmarks/targets.py [layouts] [many_classes] [latency] [startup] [first_fit] [--write docs]
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import peers
from benchmarks.workloads import (
    FIRST_RESULT,
    SHAPES,
    best_times,
    call_of,
    dirichlet_profiles,
    labelled_ensemble,
    one_read,
    parameters_of,
)
from reporting import Finding, report_findings

import fastfusion as ff

RULES = ("mean", "median", "product", "sugeno", "dempster_shafer")


def _ratios(base: Callable, others: dict[str, Callable], rounds: int = 9) -> dict[str, float]:
    seconds = best_times({None: base, **others}, rounds)
    return {name: seconds[name] / seconds[None] for name in others}


def _other_forms(profiles: np.ndarray) -> dict[str, float]:
    """For each form, the worst of several rules."""
    first = np.ascontiguousarray(profiles.swapaxes(0, 1))
    members, absent = [member.copy() for member in first], profiles.copy()
    absent[np.random.default_rng(3).random(profiles.shape[:2]) < 0.05] = np.nan
    found = []
    for rule in RULES:
        model = partial(ff.FixedRule, rule, **parameters_of(rule, profiles))
        others = {
            "A list of members": partial(model().predict_proba, members),
            "`member_axis=0`": partial(model(member_axis=0).predict_proba, first),
            "`predict`": partial(model().predict, profiles),
            "5% absent": partial(model(nan_policy="omit").predict_proba, absent),
        }
        found.append(_ratios(partial(model().predict_proba, profiles), others, 7))
    return {name: max(ratios[name] for ratios in found) for name in found[0]}


def layouts() -> Iterator[Finding]:
    """Layouts, options and threads"""
    inputs = {name: dirichlet_profiles(shape) for name, shape in SHAPES.items()}
    by_shape = [_other_forms(profiles) for profiles in inputs.values()]
    for name in by_shape[0]:
        ratios, most = [each[name] for each in by_shape], 2 if "absent" in name else 1.5
        yield Finding(f"{name} / stacked `predict_proba`", ratios, most, note="four shapes; worst of five rules")

    for rule in ("sugeno", "choquet"):
        ratios = []
        for profiles in list(inputs.values())[:3]:
            table = ff.FuzzyMeasure.from_table(parameters_of(rule, profiles)["measure"].table())
            ratios.append(_ratios(call_of(rule, profiles), {"": call_of(rule, profiles, measure=table)})[""])
        yield Finding(f"`{rule}` on a table / on a λ-measure", ratios, 2, note="L = 5, 7, 15")

    long = dirichlet_profiles((10_000, 200, 10))
    rules = {rule: call_of(rule, long) for rule in ("median", "trimmed_mean", "owa")}
    ratios = [1 / ratio for ratio in _ratios(partial(np.sort, long, axis=1), rules, 3).values()]
    yield Finding("`np.sort` / order statistics, L = 200", ratios, least=2, note="median, trimmed mean, OWA")

    for input, values, most in [("probabilities", inputs["usual"], 6), ("logits", np.log(inputs["usual"] + 1e-30), 9)]:
        ratios = _ratios(one_read(values), {"": partial(ff.uncertainty, values, input=input)})
        yield Finding(f"`uncertainty` from {input}, in reads", [ratios[""]], most, note="usual shape")

    threaded = partial(call_of, "dempster_shafer")
    ratios = [_ratios(threaded(x, threads=2), {"": threaded(x, threads=1)}, 40)[""] for x in inputs.values()]
    yield Finding("One thread / two, Dempster–Shafer", ratios, least=1.7, note="four shapes")
    small = [inputs["usual"][:count] for count in (10, 100, 1000, 10_000, 30_000)]
    ratios = [_ratios(threaded(x, threads=1), {"": threaded(x)}, 100)[""] for x in small]
    yield Finding("Default threads / one thread", ratios, note="n = 10, 100, 1,000, 10,000, 30,000")

    peaks = []
    for count in (100_000, 400_000):
        call = call_of("median", np.asfortranarray(inputs["usual"][:count]))
        call()
        tracemalloc.start()
        call()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    note = f"{peaks[1] / 1e6:.1f} MB, for Fortran-ordered input"
    yield Finding("Memory beyond the result, 4 times the samples", [peaks[1] / peaks[0]], 1.05, note=note)


def many_classes() -> Iterator[Finding]:
    """On 40,000 × 5 × 100, 12,000 × 5 × 300 and 4,000 × 5 × 1,000"""
    inputs = [dirichlet_profiles(shape) for shape in ((40_000, 5, 100), (12_000, 5, 300), (4000, 5, 1000))]
    for rule, peer, most in [
        ("decision_templates", "decision_templates", 1),
        ("logistic", "logistic", 1),
        ("dempster_shafer", "decision_templates", 2),
        ("borda", "argsort", 1),
    ]:
        ratios = []
        for x in inputs:
            parameters = parameters_of(rule, x)
            for value in parameters.values():
                value.setflags(write=False)  # as a fit's are, so that the model checks and packs them only once
            if peer == "argsort":
                theirs = partial(np.argsort, x, axis=2)
            else:
                (theirs,) = peers.calls("numpy", peer, x, parameters)
            calls = call_of(rule, x), partial(ff.FixedRule(rule, **parameters).supports, x), theirs
            *ours, unit = best_times(dict(enumerate(calls)), 2, pause=0.15).values()
            ratios.append(np.divide(ours, unit))
        for way, by_shape in zip(("function", "model"), np.transpose(ratios).tolist(), strict=True):
            yield Finding(f"`{rule}` as a {way} / NumPy's `{peer}`", by_shape, most)


def _latencies(calls: list[Callable[[], Any]]) -> np.ndarray:
    """p50 and p99 of single calls in µs, less the clock's own cost: one row for each call."""
    clock, samples = time.perf_counter_ns, [[] for _ in range(len(calls) + 1)]
    for _ in range(20):
        for call, taken in zip([None, *calls], samples, strict=True):
            for _ in range(1000):
                start = clock()
                if call:
                    call()
                taken.append(clock() - start)
    return (np.percentile(samples[1:], [50, 99], axis=1).T - np.median(samples[0])) / 1e3


def _against_numpy(what: str, ours: Callable, theirs: Callable, most: float) -> Finding:
    (p50, p99), (base, _) = _latencies([ours, theirs])
    return Finding(what, [p50 / base], most, note=f"p50 {p50:.2f} µs, p99 {p99:.2f} µs; NumPy {base:.2f} µs")


def latency() -> Iterator[Finding]:
    """One request"""
    profile, wide = dirichlet_profiles((7, 10)), dirichlet_profiles((5, 1000))
    mean = partial(profile.mean, axis=0)
    for rule in ("median", "owa", "sugeno", "dempster_shafer"):
        scorer = ff.FixedRule(rule, **parameters_of(rule, profile)).scorer("float32", profile.shape)
        yield _against_numpy(f"Scorer, `{rule}`, 7 × 10 / `profile.mean(axis=0)`", partial(scorer, profile), mean, 0.5)
    yield _against_numpy("`ff.median(profile)` / `profile.mean(axis=0)`", partial(ff.median, profile), mean, 1)
    training, y = labelled_ensemble((500, 7, 10))
    calibrated = ff.Calibrated("mean", "both", input="logits").fit(np.log(training), y)
    for name, model, given, most in [
        ("calibrated mean of logits", calibrated, np.log(profile), 0.75),
        ("default blend", ff.Blend().fit(training, y), profile, 1.5),
    ]:
        yield _against_numpy(
            f"Scorer, {name}, 7 × 10 / `profile.mean(axis=0)`", partial(model.scorer(), given), mean, most
        )
    for rule, theirs in {"mean": partial(wide.mean, axis=0), "median": partial(np.median, wide, axis=0)}.items():
        scorer = ff.FixedRule(rule).scorer("float32", wide.shape)
        yield _against_numpy(f"Scorer, `{rule}`, 5 × 1,000 / NumPy's", partial(scorer, wide), theirs, 1)


def _run(code: str, cache: str | None) -> float:
    with tempfile.TemporaryDirectory() as empty:
        # An install has its bytecode, which a checkout gets only if Python may write it.
        settings = {**os.environ, "NUMBA_CACHE_DIR": cache or empty, "PYTHONDONTWRITEBYTECODE": ""}
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", code], env=settings, stdout=subprocess.DEVNULL, check=True)
        return time.perf_counter() - start


def startup() -> Iterator[Finding]:
    """A new process"""
    one, many = (FIRST_RESULT.format(samples=samples) for samples in (100, 100_000))
    further = "".join(
        f"; fastfusion.{call}"
        for call in ("product(p, normalize=True)", "generalized_mean(p, 2.5)", "dempster_shafer(p, p[:10])")
    )
    forms = "".join(
        f"; fastfusion.median({given})"
        for given in ("p * 9, input='logits'", "p.astype('float16')", "numpy.asfortranarray(p)")
    )
    further, forms = (f"{one}; p = numpy.full((100, 7, 10), 0.1, 'float32'){calls}" for calls in (further, forms))
    with tempfile.TemporaryDirectory() as warm:
        _run(many, warm), _run(one, warm)
        runs = {
            "numba": ("import numba", warm, None),
            "`import fastfusion`": ("import fastfusion", warm, 1.3),
            "First result, warm cache": (one, warm, 3),
            "First result on 100,000 samples, warm cache": (many, warm, 3),
            "First result, no cache": (one, None, 15),
            "First result on 100,000 samples, no cache": (many, None, 15),
            "rule": (further, None, None),
            "form": (forms, None, None),
        }
        seconds = {name: [] for name in runs}
        for round in range(7):
            for name, (code, cache, _) in runs.items():
                if cache or round < 2:
                    seconds[name].append(_run(code, cache))
    for name, (_, _, most) in runs.items():
        if most:
            note = f"best {min(seconds[name]):.2f} s, slowest {max(seconds[name]):.2f} s"
            yield Finding(f"{name} / `import numba`", [min(seconds[name]) / min(seconds["numba"])], most, note=note)
    for what in ("rule", "form"):
        each = (min(seconds[what]) - min(seconds["First result, no cache"])) / 3
        yield Finding(f"Each further {what} with no cache, seconds", [each], 1, note="mean of three")


def first_fit() -> Iterator[Finding]:
    """A new process with an empty cache, over the same with a full one"""
    fit = "import fastfusion as ff; ff.{}().fit(*ff.datasets.load_digits_ensemble())"
    for name, code, most in [
        ("`AutoFusion` on the digits", fit.format("AutoFusion"), 5),
        ("`Blend` on the digits", fit.format("Blend"), None),
        ("`fastfusion demo`", "from fastfusion.cli import main; main(['demo'])", None),
    ]:
        with tempfile.TemporaryDirectory() as cache:
            cold, *warm = (_run(code, cache) for _ in range(3))
        yield Finding(name, [cold / min(warm)], most, note=f"{cold:.1f} s against {min(warm):.1f} s")


if __name__ == "__main__":
    report_findings(__doc__, "targets", [layouts, many_classes, latency, startup, first_fit], ("numpy",))
