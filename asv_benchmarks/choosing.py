"""Measure the time and memory of compare, diagnose, AutoFusion and the fits that pools.py leaves. Needs scikit-learn.

python asv_benchmarks/choosing.py [speed] [growth] [fits] [wide]
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np
from benchmarks.workloads import FITS_BY_SOLVER, FITS_FROM_SUMS, best_times, labelled_ensemble
from pools import _cost
from reporting import describe_machine, markdown_table
from targets import Finding

import fastfusion as ff

_USUAL = 2000, 7, 10
_TOOLS = {"diagnose": ff.diagnose, "compare": ff.compare}
_FITS = {
    **FITS_FROM_SUMS,
    **{name: FITS_BY_SOLVER[name] for name in ("greedy weights", "temperatures")},
    "Calibrated": partial(ff.Calibrated, "mean", where="both"),
    "Decision": partial(ff.Decision, "mean", metric="f1"),
}


def _ready(job: Callable[..., object], shape: tuple[int, ...]) -> Callable[[], object]:
    job(*labelled_ensemble((200, 7, 3)))  # so that no compiling is timed
    return partial(job, *labelled_ensemble(shape), classes=range(shape[2]))


def _growth(jobs: Mapping[str, Callable[..., object]]) -> Iterator[Finding]:
    for name, job in jobs.items():
        seconds, peak = usual = _cost(_ready(job, _USUAL))
        larger = [_cost(_ready(job, tuple(shape))) / usual for shape in _USUAL * (1 + 9 * np.eye(3, dtype=int))]
        times, peaks = np.transpose(larger).tolist()
        yield Finding(f"{name}, time at ten times n, L, c", times, note=f"{seconds:.3f} s on 2,000 × 7 × 10")
        yield Finding(f"{name}, memory at ten times n, L, c", peaks, note=f"{peak / 1e6:.1f} MB there")


def speed() -> Iterator[Finding]:
    from sklearn.linear_model import LogisticRegression

    profiles, y = labelled_ensemble(shape := (100_000, 7, 10))
    rival = partial(LogisticRegression(max_iter=1000).fit, np.log(profiles + 0.001).reshape(len(y), -1), y)
    unit = best_times({"rival": rival}, 1)["rival"]
    time.sleep(0.3)  # its idle threads spin for a while
    seconds = best_times({"ours": _ready((model := ff.AutoFusion()).fit, shape)}, 1)["ours"]
    note = f"{seconds:.1f} s on 100,000 × 7 × 10, choosing the {model.choice_}"
    yield Finding("`AutoFusion` / `LogisticRegression` on the logarithms", [seconds / unit], 5, note=note)


def growth() -> Iterator[Finding]:
    return _growth(_TOOLS)


def fits() -> Iterator[Finding]:
    return _growth({name: make().fit for name, make in _FITS.items()})


def wide() -> Iterator[Finding]:
    for name, shape in [("diagnose", (200, 8000, 10)), ("compare", (2000, 1000, 3))]:
        (seconds, peak), note = _cost(_ready(_TOOLS[name], shape)), " × ".join(f"{size:,}" for size in shape)
        yield Finding(f"{name}, seconds", [seconds], 30, note=note)
        yield Finding(f"{name}, GB", [peak / 1e9], 1.5, note=note)


def main() -> None:
    groups = {group.__name__: group for group in (speed, growth, fits, wide)}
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
