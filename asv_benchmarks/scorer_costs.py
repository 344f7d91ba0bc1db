"""Measure what a scorer costs beside its kernel.

python asv_benchmarks/scorer_costs.py [sanity_check] [new_scorer] [list_of_batches] [--write docs]
"""

from __future__ import annotations

import functools
import timeit
from collections.abc import Callable, Iterator

import numpy as np
from reporting import Finding, report_findings

import fastfusion as ff

PROFILES, LABELS = ff.datasets.load_digits_ensemble()


def best_seconds(works: list[Callable[[], object]], calls: int, runs: int = 40) -> np.ndarray:
    """Taken in turn, so that all meet the same noise."""
    return np.min([[timeit.timeit(work, number=calls) for work in works] for _ in range(runs)], axis=0) / calls


def sanity_check() -> Iterator[Finding]:
    """A scorer of the mean, over the same with `sanity_check=False`"""
    logs = np.log(PROFILES + 1e-9)
    for input, values, classes in [
        ("probabilities", PROFILES, 10),
        ("logits", logs, 10),
        ("binary", PROFILES[..., 8], 2),
        ("binary_logits", logs[..., 8] - logs[..., 3], 2),
    ]:
        models = (ff.FixedRule("mean", input=input, sanity_check=is_on) for is_on in (True, False))
        scorers, ratios = [model.scorer("float32", (7, classes)) for model in models], []
        for request in (values[0], values[:8], values[:64]):
            works = [functools.partial(scorer, np.ascontiguousarray(request)) for scorer in scorers]
            checked, unchecked = best_seconds(works, 200)
            ratios.append(checked / unchecked)
        yield Finding(input, ratios, most=1.1, note="One profile, and batches of 8 and 64")


def new_scorer() -> Iterator[Finding]:
    """Another scorer of a fitted `LogPool`, in calls of a scorer"""
    model, profile = ff.LogPool().fit(PROFILES, LABELS), PROFILES[0]
    (call,) = best_seconds([functools.partial(model.scorer(), profile)], 200)
    made, used = best_seconds([model.scorer, lambda: model.scorer()(profile)], 5)
    yield Finding("Making it", [made / call], most=200)
    yield Finding("With its first call", [used / call])


def list_of_batches() -> Iterator[Finding]:
    """A list of 7 batches through a scorer of the mean, over `sum(x) / L`"""
    scorer = ff.FixedRule("mean").scorer(shape=(7, 10))
    for size in (64, 512, 4096):
        batches = [np.resize(PROFILES[:, i], (size, 10)) for i in range(7)]
        ours, plain = best_seconds([functools.partial(scorer, batches), lambda x=batches: sum(x) / 7], 20)
        yield Finding(f"{size:,} samples", [ours / plain], most=1, note="NumPy neither checks nor normalises")


if __name__ == "__main__":
    report_findings(__doc__, "scorer costs", [sanity_check, new_scorer, list_of_batches])
