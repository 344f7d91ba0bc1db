"""Measure every speed target beyond the main table, each as a ratio within this run.

python asv_benchmarks/targets.py [forms] [latency] [startup] [fits] [--write docs]
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from benchmarks.workloads import (
    FIRST_RESULT,
    FITS_BY_SOLVER,
    FITS_FROM_SUMS,
    SHAPES,
    best_times,
    call_of,
    dirichlet_profiles,
    labelled_ensemble,
    one_read,
    parameters_of,
)
from reporting import describe_machine, markdown_table, replace_section

import fastfusion as ff

RULES = ("mean", "median", "product", "sugeno", "dempster_shafer")


class Finding(NamedTuple):
    what: str
    ratios: list[float]
    most: float | None = None
    least: float | None = None
    note: str = ""

    def row(self) -> list[str]:
        is_missed = max(self.ratios) > (self.most or np.inf) or min(self.ratios) < (self.least or 0)
        target = f"≤ {self.most}" if self.most else f"≥ {self.least}" if self.least else ""
        figures = ", ".join(f"{ratio:.2f}" if ratio < 10 else f"{ratio:.1f}" for ratio in self.ratios)
        return [self.what, figures + (" (missed)" if is_missed else ""), target, self.note]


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


def forms() -> Iterator[Finding]:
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
    profile, wide = dirichlet_profiles((7, 10)), dirichlet_profiles((5, 1000))
    mean = partial(profile.mean, axis=0)
    for rule in ("median", "owa", "sugeno", "dempster_shafer"):
        scorer = ff.FixedRule(rule, **parameters_of(rule, profile)).scorer("float32", profile.shape)
        yield _against_numpy(f"Scorer, `{rule}`, 7 × 10 / `profile.mean(axis=0)`", partial(scorer, profile), mean, 0.5)
    yield _against_numpy("`ff.median(profile)` / `profile.mean(axis=0)`", partial(ff.median, profile), mean, 1)
    for rule, theirs in {"mean": partial(wide.mean, axis=0), "median": partial(np.median, wide, axis=0)}.items():
        scorer = ff.FixedRule(rule).scorer("float32", wide.shape)
        yield _against_numpy(f"Scorer, `{rule}`, 5 × 1,000 / NumPy's", partial(scorer, wide), theirs, 1)


def _run(code: str, cache: str | None) -> float:
    with tempfile.TemporaryDirectory() as empty:
        # An install has its bytecode, which a checkout gets only if Python may write it.
        settings = {**os.environ, "NUMBA_CACHE_DIR": cache or empty, "PYTHONDONTWRITEBYTECODE": ""}
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", code], env=settings, check=True)
        return time.perf_counter() - start


def startup() -> Iterator[Finding]:
    one, many = (FIRST_RESULT.format(samples=samples) for samples in (100, 100_000))
    further = "".join(
        f"; fastfusion.{call}"
        for call in ("product(p, normalize=True)", "generalized_mean(p, 2.5)", "dempster_shafer(p, p[:10])")
    )
    further = f"{one}; p = numpy.full((100, 7, 10), 0.1, 'float32'){further}"
    with tempfile.TemporaryDirectory() as warm:
        _run(many, warm), _run(one, warm)
        runs = {
            "numba": ("import numba", warm, None),
            "`import fastfusion`": ("import fastfusion", warm, 1.3),
            "First result, warm cache": (one, warm, 3),
            "First result on 100,000 samples, warm cache": (many, warm, 3),
            "First result, no cache": (one, None, 15),
            "First result on 100,000 samples, no cache": (many, None, 15),
            "further": (further, None, None),
        }
        seconds = {name: [] for name in runs}
        for round in range(15):
            for name, (code, cache, _) in runs.items():
                if cache or round < 3:
                    seconds[name].append(_run(code, cache))
    for name, (_, _, most) in runs.items():
        if most:
            note = f"best {min(seconds[name]):.2f} s, slowest {max(seconds[name]):.2f} s"
            yield Finding(f"{name} / `import numba`", [min(seconds[name]) / min(seconds["numba"])], most, note=note)
    each = (min(seconds["further"]) - min(seconds["First result, no cache"])) / 3
    yield Finding("Each further rule with no cache, seconds", [each], 1, note="mean of three rules")


def fits() -> Iterator[Finding]:
    profiles, y = labelled_ensemble(SHAPES["usual"])
    for name, model in FITS_FROM_SUMS.items():
        time.sleep(0.3)
        seconds = best_times({"read": one_read(profiles), "fit": partial(model().fit, profiles, y)}, 5, pause=0.15)
        yield Finding(f"Fitting {name}, in reads", [seconds["fit"] / seconds["read"]], 10, note="usual shape")
    for name, model in FITS_BY_SOLVER.items():
        model().fit(profiles[:500], y[:500])
        start = time.perf_counter()
        model().fit(profiles[:100_000], y[:100_000])
        seconds, most = time.perf_counter() - start, 60 if name == "AutoFusion" else None
        yield Finding(f"Fitting {name}, seconds", [seconds], most, note="100,000 × 7 × 10")


def main() -> None:
    groups = {group.__name__: group for group in (forms, latency, startup, fits)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("groups", nargs="*", metavar="|".join(groups))
    parser.add_argument("--write", type=Path, metavar="FOLDER", help="the folder of performance.md")
    options = parser.parse_args()
    if set(options.groups) - set(groups):
        parser.error(f"the groups are {', '.join(groups)}")
    rows = [finding.row() for name in options.groups or groups for finding in groups[name]()]
    table = markdown_table(["What", "Measured", "Target", "Detail"], rows)
    text = f"{describe_machine('fastfusion', 'numba', 'numpy')}\n\n{table}"
    print(text)
    if options.write:
        replace_section(options.write / "performance.md", "other targets", text)


if __name__ == "__main__":
    main()
