"""Measure the time and memory of the fits, `compare` and `diagnose`. Needs scikit-learn.

python asv_benchmarks/fit_costs.py [sums] [solvers] [growth] [wide] [--write docs]
"""

from __future__ import annotations

import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from benchmarks.workloads import FITS_BY_SOLVER, FITS_FROM_SUMS, SHAPES, best_times, labelled_ensemble, one_read
from reporting import Finding, report_findings

import fastfusion as ff

Job = Callable[..., object]

JOBS: dict[str, Job] = {
    **{name: make().fit for name, make in (FITS_FROM_SUMS | FITS_BY_SOLVER).items()},
    "compare": ff.compare,
    "diagnose": ff.diagnose,
}
# In fits of `LogisticRegression`.
_TARGETS = {"log pool": 0.15, "power pool": 0.6, "log stacker": 2.5, "blend": 4, "AutoFusion": 5}
_BRIEF = 1  # seconds, under which a fit is timed several times
_USUAL = 2000, 7, 10
# The factor that the table in docs/combiners.md allows at ten times the n, the L and the c; elsewhere 10.
_TIME_GROWTH = {
    "templates": (10, 10, 100),
    "weights per member": (10, 100, 10),
    "weights per class": (10, 1000, 10),
    "weights on the whole profile": (10, 1000, 1000),
    "Mahalanobis templates": (10, 1000, 1000),
    "log stacker": (10, 10, 100),
    "logistic stacker": (10, 10, 100),
}
_NOT_GROWN = ("2-additive measure", "full measure", "AutoFusion")  # 70 members are past a measure's limit


def _ready(name: str, shape: tuple[int, int, int]) -> Callable[[], object]:
    # So that no compiling is timed. The number of classes decides which kernels run.
    JOBS[name](*labelled_ensemble((max(200, 10 * shape[2]), 3, shape[2])), classes=range(shape[2]))
    return partial(JOBS[name], *labelled_ensemble(shape), classes=range(shape[2]))


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _cost(call: Callable[[], object]) -> np.ndarray:
    """Seconds, and the most bytes held at once. Tracing is slow, so each has a run of its own."""
    seconds = _seconds(call)
    if seconds < _BRIEF:
        seconds = min(_seconds(call) for _ in range(3))
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return np.array([seconds, peak])


def sums() -> Iterator[Finding]:
    """Fits from sums, on the usual shape, in reads"""
    profiles, y = labelled_ensemble(SHAPES["usual"])
    for name in FITS_FROM_SUMS:
        seconds = best_times({"read": one_read(profiles), "fit": partial(JOBS[name], profiles, y)}, 5, pause=0.15)
        yield Finding(name, [seconds["fit"] / seconds["read"]], 10)


def solvers() -> Iterator[Finding]:
    """Fits on 100,000 × 7 × 10, over one of `LogisticRegression` on the log profile"""
    from sklearn.linear_model import LogisticRegression

    profiles, y = labelled_ensemble(shape := (100_000, 7, 10))
    rival = _seconds(partial(LogisticRegression(max_iter=1000).fit, np.log(profiles + 0.001).reshape(len(y), -1), y))
    for name in FITS_BY_SOLVER:
        time.sleep(0.3)  # the rival's idle threads spin for a while
        seconds = _seconds(_ready(name, shape))
        yield Finding(name, [seconds / rival], _TARGETS.get(name), note=f"{seconds:.2f} s")


def growth() -> Iterator[Finding]:
    """Time at ten times the n, the L and the c of 2,000 × 7 × 10, over the time there"""
    for name in (name for name in JOBS if name not in _NOT_GROWN):
        seconds, peak = usual = _cost(_ready(name, _USUAL))
        larger = [_cost(_ready(name, tuple(shape))) / usual for shape in _USUAL * (1 + 9 * np.eye(3, dtype=int))]
        times, peaks = np.transpose(larger).tolist()
        memory = ", ".join(f"{ratio:.1f}" for ratio in peaks)
        allowed = _TIME_GROWTH.get(name, (10, 10, 10))
        start = f"from {seconds * 1e3:,.0f} ms and {peak / 1e6:.1f} MB"
        yield Finding(name, times, allowed, note=f"allowed {str(allowed)[1:-1]}; memory {memory}; {start}")


def wide() -> Iterator[Finding]:
    """Many members, in seconds"""
    for name, shape in [("diagnose", (200, 8000, 10)), ("compare", (2000, 1000, 3)), ("blend", (2000, 1000, 3))]:
        seconds, peak = _cost(_ready(name, shape))
        yield Finding(
            f"{name}, {' × '.join(f'{size:,}' for size in shape)}", [seconds], 30, note=f"{peak / 1e6:.0f} MB"
        )


if __name__ == "__main__":
    report_findings(__doc__, "fits", [sums, solvers, growth, wide], ("numpy", "scipy", "scikit-learn"))
