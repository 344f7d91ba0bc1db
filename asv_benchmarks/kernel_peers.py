"""The kernels on the work where a peer comes closest. Each figure is our time over the peer's.

python asv_benchmarks/kernel_peers.py [vocabulary] [forms] [many_classes] [--write docs]
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import peers
from benchmarks.workloads import SHAPES, best_times, call_of, dirichlet_profiles, parameters_of
from reporting import Finding, report_findings

import fastfusion as ff

_TOKENS = 50_257
_LOOPS = 20  # One call on a vocabulary is too short to time alone.
_CLOSE_RULES = ("mean", "weighted_average", "minimum", "maximum", "product", "harmonic_mean")
_MATRIX_RULES = ("logistic", "decision_templates")


def _repeat(call: Callable[[], object]) -> None:
    for _ in range(_LOOPS):
        call()


def vocabulary() -> Iterator[Finding]:
    """Two language models' logits for one token of 50,257, over PyTorch"""
    import torch

    logits = list(torch.from_numpy(3 * np.random.default_rng(0).standard_normal((2, 1, _TOKENS), "float32")))
    mean, geometric = ff.FixedRule("mean", input="logits"), ff.FixedRule("geometric_mean", input="logits")

    def top(k: int) -> torch.Tensor:
        return torch.stack(logits).softmax(-1).mean(0).topk(k).values

    work = {
        "Top 50 of the mean": (lambda: mean.predict_top_k(logits, 50)[1], partial(top, 50)),
        "Top 1,000 of the mean": (lambda: mean.predict_top_k(logits, 1000)[1], partial(top, 1000)),
        "Log of the geometric mean": (
            partial(geometric.predict_log_proba, logits),
            lambda: torch.stack(logits).mean(0).log_softmax(-1),
        ),
    }
    for what, (ours, theirs) in work.items():
        np.testing.assert_allclose(ours(), theirs(), rtol=1e-4)
        seconds = best_times({"ours": partial(_repeat, ours), "theirs": partial(_repeat, theirs)}, pause=0.05)
        note = f"{seconds['ours'] / _LOOPS * 1e6:.0f} µs against {seconds['theirs'] / _LOOPS * 1e6:.0f}"
        yield Finding(what, [seconds["ours"] / seconds["theirs"]], most=1, note=note)


def _over_the_best(ours: Callable[[], object], theirs: list[Callable[[], object]]) -> float:
    seconds = best_times(dict(enumerate([ours, *theirs])), 4, pause=0.05)
    return seconds.pop(0) / min(seconds.values())


def forms() -> Iterator[Finding]:
    """Lists of members, over JAX"""
    from benchmarks.forms import CASES
    from forms_table import _PEERS

    for name in "logits product 5x1000", "planes mean 5x19", "binary list mean":
        build = CASES[name][1]
        case = build()
        yield Finding(name, [_over_the_best(case.call, [_PEERS[build.func](case)["JAX"]])], most=1)


def many_classes() -> Iterator[Finding]:
    """25 members and 100 classes, over JAX, in float32 and float64"""
    profiles = [dirichlet_profiles(SHAPES["many classes"], dtype) for dtype in ("float32", "float64")]
    for rule in _CLOSE_RULES + _MATRIX_RULES:
        ratios = [
            _over_the_best(call_of(rule, x), peers.calls("jax", rule, x, parameters_of(rule, x))) for x in profiles
        ]
        yield Finding(rule, ratios, most=1)


if __name__ == "__main__":
    report_findings(__doc__, "kernels", [vocabulary, forms, many_classes], ("torch", "jax"))
