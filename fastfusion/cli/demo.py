"""`fastfusion demo`: every rule and combiner on real classifier outputs, with its error rate and speed."""

from __future__ import annotations

import sys
import time
from argparse import Namespace
from collections.abc import Iterator

import numpy as np

import fastfusion as ff
from fastfusion.cli.catalogue import Parameters, parameters_of
from fastfusion.cli.console import Console
from fastfusion.models.base import Combiner
from fastfusion.rules import RULES

_FOLDS = 5
_TIMED_PROFILES = 400_000
_TIMED_RUNS = 3
_NAME_WIDTH = 46


def run(arguments: Namespace, console: Console) -> None:
    profiles, labels = ff.datasets.load_digits_ensemble()
    samples, members, classes = profiles.shape
    tiled = np.resize(profiles, (_TIMED_PROFILES, members, classes))
    member_errors = np.mean(profiles.argmax(axis=2) != labels[:, None], axis=0)
    print(f"{members} classifiers have each given {samples:,} handwritten digits a probability for {classes} classes.")
    print(f"Alone, their error rates run from {member_errors.min():.2%} to {member_errors.max():.2%}.\n")
    print(
        f"Error rates are held out: a trained combiner is fitted {_FOLDS} times, and never on the digits it predicts."
    )
    print(f"Speed is that of predict_proba on {len(tiled):,} profiles of {members} x {classes} in {tiled.dtype}.")
    print("The first run compiles each kernel, in about a second; later runs load them from a cache.")
    errors = {}
    for title, models in (("Fixed rules", _fixed_rules(members)), ("Trained combiners", _trained_combiners())):
        print(f"\n{title:{_NAME_WIDTH}}{'error':>7}{'profiles per second':>22}")
        for name, model in models:
            # The name shows what is being waited for.
            print(f"  {name}".ljust(_NAME_WIDTH), end="", flush=True)
            waiting = "compiling and fitting..." if sys.stdout.isatty() else ""
            print(waiting, end="\b" * len(waiting), flush=True)
            errors[name] = _held_out_error(model, profiles, labels)
            print(f"{errors[name]:7.2%}{_speed(model, tiled):22,.0f}", flush=True)
    print("\nNext, on your own models' files: fastfusion compare FILE... --truth COLUMN")
    print(f"\n{_verdict(errors, samples)}")


def _verdict(errors: dict[str, float], samples: int) -> str:
    winner = min(errors, key=errors.__getitem__)
    best, mean = errors[winner], errors["mean"]
    if best == mean:
        return f"The winner is soft voting (mean), at {mean:.2%}: no rule is ahead of it."
    return (
        f"The winner is {winner}, at {best:.2%} against {mean:.2%} for soft voting (mean):\n"
        f"{round((mean - best) * samples)} more digits right, or {1 - best / mean:.0%} fewer errors."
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
        if name in settings or all(p.default is not p.empty for p in parameters_of(rule.function)):
            remark, parameters = settings.get(name, ("", {}))
            yield name + remark, ff.FixedRule(name, **parameters)


def _trained_combiners() -> Iterator[tuple[str, Combiner]]:
    yield "weighted_average, a weight per member", ff.WeightedAverage()
    yield "weighted_average, per member and class", ff.WeightedAverage(per="class")
    yield "weighted_average, on the whole profile", ff.WeightedAverage(per="profile")
    yield "fuzzy_integral, Sugeno", ff.FuzzyIntegral("sugeno")
    yield "fuzzy_integral, Choquet", ff.FuzzyIntegral("choquet")
    for metric in ("euclidean", "symmetric", "minkowski", "mahalanobis"):
        yield f"decision_templates, {metric}", ff.DecisionTemplates(metric)
    yield "dempster_shafer", ff.DempsterShafer()
    yield "log_pool", ff.LogPool()
    yield "power_pool", ff.PowerPool()
    yield "logistic_stacker", ff.LogisticStacker()


def _held_out_error(model: Combiner, profiles: np.ndarray, labels: np.ndarray) -> float:
    folds = np.random.default_rng(0).permutation(len(labels)) % _FOLDS
    wrong = 0
    for fold in range(_FOLDS):
        held_out = folds == fold
        model.fit(profiles[~held_out], labels[~held_out])
        wrong += int(np.count_nonzero(model.predict(profiles[held_out]) != labels[held_out]))
    return wrong / len(labels)


def _speed(model: Combiner, profiles: np.ndarray) -> float:
    """Profiles per second, to three figures, in the best of a few runs."""
    seconds = []
    for _ in range(_TIMED_RUNS + 1):  # The first loads the parallel driver.
        start = time.perf_counter()
        model.predict_proba(profiles)
        seconds.append(time.perf_counter() - start)
    return float(f"{len(profiles) / min(seconds):.3g}")
