"""`fastfusion demo`: the rules and combiners on real classifiers' outputs, with their log loss, error and speed."""

from __future__ import annotations

import time
from argparse import Namespace
from collections.abc import Iterator
from inspect import Parameter
from typing import NamedTuple

import numpy as np

import fastfusion as ff
from fastfusion.cli.console import Console
from fastfusion.engine.runtime import tasks
from fastfusion.engine.runtime.helpers import compiling_ahead
from fastfusion.execution.formula import Parameters
from fastfusion.inputs.forms import Form
from fastfusion.models.base import Combiner
from fastfusion.rules import RULES
from fastfusion.selection.ahead import comparison_kernels

_TIMED_PROFILES = 100_000
_TIMED_RUNS = 3
_NAME_WIDTH = 44
_LEAST_PROBABILITY = 1e-15


class _Score(NamedTuple):
    log_loss: float
    error: float


def run(arguments: Namespace, console: Console) -> None:
    profiles, labels = ff.datasets.load_digits_ensemble()
    samples, members, classes = profiles.shape
    tiled = np.resize(profiles, (_TIMED_PROFILES, members, classes))
    member_errors = np.mean(profiles.argmax(axis=2) != labels[:, None], axis=0)
    print(f"{members} classifiers have each given {samples:,} handwritten digits a probability for {classes} classes.")
    print(f"Alone, their error rates run from {member_errors.min():.2%} to {member_errors.max():.2%}.\n")
    print("Log loss judges the probabilities, and error only the labels. Lower is better for both.")
    print("Both are held out: a trained combiner is fitted on each half of the digits, and predicts the other.")
    print(f"Speed is that of predict_proba on {len(tiled):,} profiles of {members} x {classes} in {tiled.dtype}.")
    groups = {"Fixed rules": dict(_fixed_rules(members)), "Trained combiners": dict(_trained_combiners())}
    every_model = [named for models in groups.values() for named in models.items()]
    kernels = comparison_kernels((members, classes), profiles.dtype, Form())
    # Nothing is timed while other processes compile, since they would take the cores.
    with compiling_ahead(lambda: [*kernels, tasks.work_in_parallel.variant]):
        scores = {name: _held_out(model, profiles, labels) for name, model in console.count(every_model, "Fitting")}
    for title, models in groups.items():
        print(f"\n{title:{_NAME_WIDTH}}{'log loss':>8}{'error':>8}{'profiles per second':>22}")
        for name, model in models.items():
            figures = f"{scores[name].log_loss:8.3f}{scores[name].error:8.2%}{_speed(model, tiled):22,.0f}"
            print(f"  {name}".ljust(_NAME_WIDTH) + figures, flush=True)
    print(f"\n{_verdict(scores)}")
    print("\nNext, on your own models' files: fastfusion compare FILE... --truth COLUMN")


def _verdict(scores: dict[str, _Score]) -> str:
    winner = min(scores, key=scores.__getitem__)
    name, best, mean = winner.partition(",")[0], scores[winner], scores["mean"]
    if best == mean:
        return f"Soft voting (mean) has the lowest log loss, {mean.log_loss:.3f}: no rule is ahead of it."
    return (
        f"The lowest log loss is {best.log_loss:.3f}, by {name}, with an error of {best.error:.2%}.\n"
        f"Soft voting (mean) has {mean.log_loss:.3f}, and an error of {mean.error:.2%}."
    )


def _fixed_rules(members: int) -> Iterator[tuple[str, Combiner]]:
    """Every rule that needs nothing learned. Those that do appear among the trained combiners."""
    middle_three = [float(abs(2 * rank - (members - 1)) <= 2) for rank in range(members)]
    settings: dict[str, tuple[str, Parameters]] = {
        "generalized_mean": (", alpha = 2", {"alpha": 2.0}),
        "owa": (", the middle three", {"weights": middle_three}),
        "grouped_product": (", in two groups", {"groups": [member % 2 for member in range(members)]}),
    }
    for name, rule in RULES.items():
        if name in settings or all(default is not Parameter.empty for default in rule.parameters.values()):
            remark, parameters = settings.get(name, ("", {}))
            yield name + remark, ff.FixedRule(name, **parameters)


def _trained_combiners() -> Iterator[tuple[str, Combiner]]:
    yield "weighted_average, a weight per member", ff.WeightedAverage()
    yield "weighted_average, per member and class", ff.WeightedAverage(per="class")
    yield "weighted_average, on the whole profile", ff.WeightedAverage(per="profile")
    yield "fuzzy_integral, Sugeno", ff.FuzzyIntegral("sugeno")
    yield "fuzzy_integral, Choquet", ff.FuzzyIntegral("choquet")
    yield "decision_templates", ff.DecisionTemplates()
    yield "dempster_shafer", ff.DempsterShafer()
    yield "log_pool", ff.LogPool()
    yield "power_pool", ff.PowerPool()
    yield "logistic_stacker", ff.LogisticStacker()
    yield "blend, AutoFusion's choice", ff.Blend()


def _held_out(model: Combiner, profiles: np.ndarray, labels: np.ndarray) -> _Score:
    is_first_half = np.random.default_rng(0).permutation(len(labels)) % 2 == 0
    probabilities = np.empty((len(labels), profiles.shape[2]))
    for is_tested in (is_first_half, ~is_first_half):
        model.fit(profiles[~is_tested], labels[~is_tested])
        probabilities[is_tested] = model.predict_proba(profiles[is_tested])
    for_the_truth = probabilities[np.arange(len(labels)), labels].clip(_LEAST_PROBABILITY)
    return _Score(-np.log(for_the_truth).mean(), np.mean(probabilities.argmax(axis=1) != labels))


def _speed(model: Combiner, profiles: np.ndarray) -> float:
    """Profiles per second, to three figures, in the best of a few runs."""
    seconds = []
    for _ in range(_TIMED_RUNS):
        start = time.perf_counter()
        model.predict_proba(profiles)
        seconds.append(time.perf_counter() - start)
    return float(f"{len(profiles) / min(seconds):.3g}")
