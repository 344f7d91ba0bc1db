"""Measure what `explain` and `prune` cost, each over the work that it cannot do without.

python asv_benchmarks/judging.py [explaining|pruning] [--write docs]
"""

from __future__ import annotations

import functools
import timeit
from collections.abc import Callable, Iterator

import numpy as np
from reporting import Finding, report_findings
from scipy.special import softmax

import fastfusion as ff
from fastfusion.judging.coalitions import coalition_count


def best_time(function: Callable[[], object], repeats: int) -> float:
    return min(timeit.repeat(function, number=1, repeat=repeats))


def correlated_members(count: int, members: int, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Members of eight kinds. Those of one kind share most of their noise."""
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=count)
    shared = rng.normal(size=(count, 1, classes)) + 0.7 * rng.normal(size=(count, 8, classes))
    logits = 1.5 * np.eye(classes)[y][:, None] + shared[:, np.arange(members) % 8]
    return softmax(logits + 0.3 * rng.normal(size=logits.shape), axis=2).astype(np.float32), y


def explaining() -> Iterator[Finding]:
    """`explain`, over `predict_proba` on as many profiles as it has coalitions"""
    for members, classes, count in (7, 10, 2000), (12, 2, 200), (7, 1, 10_000), (40, 2, 50), (12, 10, 1):
        profiles, y = correlated_members(max(count, 2000), members, max(classes, 2))
        input = "binary" if classes == 1 else "probabilities"
        profiles = profiles[..., 1].copy() if classes == 1 else profiles
        as_many = profiles[np.arange(count * coalition_count(members)) % len(profiles)]
        ratios = []
        for model in ff.FixedRule("mean", input=input), ff.LogStacker(input=input).fit(profiles[:2000], y[:2000]):
            explained = best_time(functools.partial(ff.explain, model, profiles[:count], profiles[:1000]), 5)
            ratios.append(explained / best_time(functools.partial(model.predict_proba, as_many), 5))
        shape = f"{members} binary scores" if classes == 1 else f"{members} × {classes}"
        yield Finding(f"{count:,} of {shape}", ratios, 5, note="the mean; `LogStacker`")


def pruning() -> Iterator[Finding]:
    """`prune` to 8 of 40 members, over one `LogStacker` fit on all"""
    for count, classes in (2000, 2), (20_000, 2), (3000, 5):
        profiles, y = correlated_members(count, 40, classes)
        fit = best_time(functools.partial(ff.LogStacker().fit, profiles, y), 2)
        pruned = best_time(functools.partial(ff.prune, profiles, y, max_members=8), 1)
        yield Finding(f"{count:,} samples of {classes} classes", [pruned / fit], 10, note=f"{pruned:.1f} s")


if __name__ == "__main__":
    report_findings(__doc__, "judging", [explaining, pruning])
