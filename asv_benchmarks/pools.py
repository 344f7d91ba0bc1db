"""Measure the power pool and the fits by log loss, each as a ratio within this run. Needs scikit-learn.

python asv_benchmarks/pools.py [kernel] [fits] [growth] [wide]
"""

from __future__ import annotations

import argparse
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from benchmarks.workloads import DTYPES, SHAPES, best_times, call_of, dirichlet_profiles, labelled_ensemble, one_read
from reporting import describe_machine, markdown_table
from targets import Finding

import fastfusion as ff

FITS = {
    "LogPool": (ff.LogPool, 0.15),
    "PowerPool": (ff.PowerPool, 0.6),
    "LogStacker": (ff.LogStacker, 2.5),
    "LogisticStacker": (ff.LogisticStacker, None),
    'LogisticStacker("auto")': (partial(ff.LogisticStacker, "auto"), None),
    "Blend": (lambda: ff.Blend(), 4),
}
_READS = 10.5, 6.75, 6.75, 6.75  # in float32, for each shape; float64 may take half as much again
_USUAL = 2000, 7, 10


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _fit(name: str, shape: tuple[int, int, int]) -> Callable[[], object]:
    model = FITS[name][0]().fit(*labelled_ensemble((100, 3, 3)))  # so that no compiling is timed
    return partial(model.fit, *labelled_ensemble(shape), classes=range(shape[2]))


def _cost(fit: Callable[[], object]) -> np.ndarray:
    """Seconds, and the most bytes held at once. Tracing is slow, so each has a run of its own."""
    seconds = _seconds(fit)
    tracemalloc.start()
    fit()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return np.array([seconds, peak])


def kernel() -> Iterator[Finding]:
    for dtype, allowance in zip(DTYPES, (1, 1.5), strict=True):
        for (name, shape), most in zip(SHAPES.items(), _READS, strict=True):
            profiles = dirichlet_profiles(shape, dtype)
            calls = {alpha: call_of("power_pool", profiles, alpha=alpha) for alpha in (0.5, -0.05, 0)}
            seconds = best_times({"read": one_read(profiles), **calls}, 5)
            reads = [seconds[alpha] / seconds["read"] for alpha in calls]
            yield Finding(f"`power_pool`, {name}, {dtype}, in reads", reads, most * allowance, note="α = 0.5, −0.05, 0")


def fits() -> Iterator[Finding]:
    from sklearn.linear_model import LogisticRegression

    profiles, y = labelled_ensemble(shape := (100_000, 7, 10))
    rival = _seconds(partial(LogisticRegression(max_iter=1000).fit, np.log(profiles + 0.001).reshape(len(y), -1), y))
    for name, (_, most) in FITS.items():
        time.sleep(0.3)  # the rival's idle threads spin for a while
        seconds = _seconds(_fit(name, shape))
        note = f"{seconds:.2f} s on 100,000 × 7 × 10"
        yield Finding(f"`{name}` / `LogisticRegression` on the logarithms", [seconds / rival], most, note=note)


def growth() -> Iterator[Finding]:
    for name in FITS:
        usual = _cost(_fit(name, _USUAL))
        larger = [_cost(_fit(name, tuple(shape))) / usual for shape in _USUAL * (1 + 9 * np.eye(3, dtype=int))]
        for what, ratios in zip(("time", "memory"), np.transpose(larger).tolist(), strict=True):
            yield Finding(f"`{name}`, {what} at ten times n, L, c", ratios, note="over 2,000 × 7 × 10")


def wide() -> Iterator[Finding]:
    for name in FITS:
        seconds, peak = _cost(_fit(name, (2000, 1000, 3)))
        yield Finding(f"`{name}`, seconds", [seconds], 30, note="2,000 × 1,000 × 3")
        yield Finding(f"`{name}`, GB", [peak / 1e9], 1.5, note="2,000 × 1,000 × 3")


def main() -> None:
    groups = {group.__name__: group for group in (kernel, fits, growth, wide)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("groups", nargs="*", metavar="|".join(groups))
    chosen = parser.parse_args().groups or list(groups)
    if set(chosen) - set(groups):
        parser.error(f"the groups are {', '.join(groups)}")
    rows = [finding.row() for name in chosen for finding in groups[name]()]
    print(describe_machine("fastfusion", "numba", "numpy", "scipy"), end="\n\n")
    print(markdown_table(["What", "Measured", "Target", "Detail"], rows))


if __name__ == "__main__":
    main()
