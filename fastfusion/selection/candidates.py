"""The rules that a comparison tries, and why it leaves some out."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from fastfusion.errors import printable
from fastfusion.fitting.matrix_regression import MOST_SEARCHED
from fastfusion.fitting.metrics import METRICS
from fastfusion.fitting.training import Training
from fastfusion.formats.encoding import rule_name
from fastfusion.inputs.checks import check_limit
from fastfusion.models.base import Combiner
from fastfusion.models.fixed import FixedRule
from fastfusion.models.fuzzy import FuzzyIntegral
from fastfusion.models.log_pool import LogPool
from fastfusion.models.log_stacker import LogStacker
from fastfusion.models.logistic import LogisticStacker
from fastfusion.models.power_pool import PowerPool
from fastfusion.models.templates import DecisionTemplates, DempsterShafer
from fastfusion.models.weighted import WeightedAverage
from fastfusion.selection.dependence import MOST_MEMBERS, error_correlation, nested_groupings
from fastfusion.selection.samples import class_shares, probabilities_of
from fastfusion.selection.tempering import tempered_product
from fastfusion.selection.text import counted
from fastfusion.wrappers.blend import Blend, default_parts
from fastfusion.wrappers.calibrated import Calibrated
from fastfusion.wrappers.cascade import Cascade
from fastfusion.wrappers.decision import Decision
from fastfusion.wrappers.multi_label import MultiLabel
from fastfusion.wrappers.wrapper import Inner, as_combiner

Candidates: TypeAlias = Inner | Iterable[Inner] | Mapping[str, Inner]
Model = TypeVar("Model", bound=Combiner)

_ALPHAS = (-5, 0.5, 2, 5)  # beside the named means at -1, 0 and 1
_UNEVEN = 1.5  # the ratio of class shares past which priors matter to a product
_MOST_SINGLES = 30
# Multiplications for one fit or one pass. A count, not a clock, so that every machine tries the same rules.
_MOST_WORK = 2e10


def unfitted(combiner: Model) -> Model:
    return type(combiner)(**copy.deepcopy(combiner.get_params(deep=False)))


class Candidate(NamedTuple):
    name: str
    origin: Combiner | Callable[[Training], Combiner]  # a combiner to copy, or a way to set one from samples
    parameters: int = 0  # how many numbers it learns from them
    obstacle: str | None = None

    def make(self, samples: Training) -> Combiner:
        """A new combiner, given only samples that it may learn from."""
        return unfitted(self.origin) if isinstance(self.origin, Combiner) else self.origin(samples)


def parts_of(blend: Blend, members: int, classes: int) -> list[Combiner]:
    return list(map(as_combiner, blend._given().values())) or default_parts(members, classes)


def _count_around(wrapper: Calibrated | Cascade | Decision, members: int, classes: int) -> int:
    if isinstance(wrapper, Calibrated):
        return members * (wrapper.where != "fused") + (wrapper.where != "members")
    return 2 * members if isinstance(wrapper, Cascade) else (classes - 1) * (wrapper.metric is not None)


def count_parameters(combiner: Combiner, members: int, classes: int) -> int:
    if isinstance(combiner, FixedRule):
        return 0
    if isinstance(combiner, Blend):
        counts = [count_parameters(part, members, classes) for part in parts_of(combiner, members, classes)]
        return sum(counts) + (len(counts) - 1) * (combiner.shares is None)
    if isinstance(combiner, Calibrated | Cascade | Decision):
        inner = count_parameters(as_combiner(combiner.combiner), members, classes)
        return inner + _count_around(combiner, members, classes)
    if isinstance(combiner, WeightedAverage):
        return members * {"member": 1, "class": classes}.get(combiner.per, classes**2)
    if isinstance(combiner, FuzzyIntegral):
        if combiner.measure == "full":
            return 2 ** min(members, 62)
        return members if combiner.measure == "lambda" else members * (members + 1) // 2
    if isinstance(combiner, LogPool | PowerPool):
        return members + classes + (1 if isinstance(combiner, LogPool) else 3)
    values = members * classes
    if isinstance(combiner, LogStacker) and values * classes > MOST_SEARCHED:
        return members + classes
    if isinstance(combiner, LogisticStacker | LogStacker):
        return (values + 1) * classes
    return values * classes + (values * (values + 1) // 2 if getattr(combiner, "metric", "") == "mahalanobis" else 0)


def as_candidate(name: str, combiner: Combiner, shape: tuple[int, int], obstacle: str | None = None) -> Candidate:
    return Candidate(name, combiner, count_parameters(combiner, *shape), obstacle)


def _needs_members(members: int, fewest: int) -> str | None:
    return f"needs {fewest} members to differ from the other rules" if members < fewest else None


def _fixed_rules(shape: tuple[int, int]) -> Iterator[Candidate]:
    members, falling = shape[0], list(range(shape[0], 0, -1))
    rules: list[tuple[str, FixedRule, int]] = [
        ("mean", FixedRule("mean"), 1),
        ("product", FixedRule("product"), 2),
        ("product, floor 0.001", FixedRule("product", floor=1e-3), 2),
        ("geometric mean", FixedRule("geometric_mean"), 2),
        ("harmonic mean", FixedRule("harmonic_mean"), 2),
        *((f"generalized mean, alpha {a}", FixedRule("generalized_mean", alpha=a), 2) for a in _ALPHAS),
        ("minimum", FixedRule("minimum"), 2),
        ("maximum", FixedRule("maximum"), 2),
        ("median", FixedRule("median"), 3),
        ("trimmed mean", FixedRule("trimmed_mean", trim=max(members // 5, 1)), 5),
        ("OWA, optimistic", FixedRule("owa", weights=falling), 2),
        ("OWA, pessimistic", FixedRule("owa", weights=falling[::-1]), 2),
        ("OWA, central", FixedRule("owa", weights=list(map(min, falling, falling[::-1]))), 3),
        ("majority vote", FixedRule("majority_vote"), 2),
    ]
    for name, rule, fewest in rules:
        yield as_candidate(name, rule, shape, _needs_members(members, fewest))
    is_vote = "equals the majority vote for two classes" if shape[1] == 2 else None
    yield as_candidate("Borda count", FixedRule("borda"), shape, _needs_members(members, 2) or is_vote)


def _grouped_product(samples: Training) -> Combiner:
    """The errors' correlation says who belongs together, and the log loss how many groups there are."""
    groupings = nested_groupings(error_correlation(samples.source.to_array(samples.omit), samples.columns))
    rules = [FixedRule("grouped_product", groups=groups, floor=1e-6) for groups in groupings]
    loss = functools.partial(METRICS["log_loss"].value, columns=samples.columns, weights=samples.weights)
    return min(rules, key=lambda rule: loss(probabilities_of(rule, samples)))


def product_with_priors(samples: Training) -> Combiner:
    return FixedRule("product", priors=class_shares(samples))


# These come out as a FixedRule, whose own `fit` learns nothing more.
SET_FROM_SAMPLES: dict[str, Callable[[Training], Combiner]] = {
    "tempered product": tempered_product,
    "grouped product": _grouped_product,
    "product with priors": product_with_priors,
}


def has_uneven_classes(samples: Training) -> bool:
    shares = class_shares(samples)
    return bool(shares.max() > _UNEVEN * shares.min())


def _obstacle(shape: tuple[int, int], size: int, unknowns: int, work_per_sample: float, solve: float = 0) -> str | None:
    """For `size` training samples. `unknowns` are those that one sample must help to settle together."""
    if unknowns > size:
        return f"more to learn than {counted(size, 'training sample')} can settle"
    if work_per_sample * size + solve > _MOST_WORK:
        return f"too slow for {counted(shape[0], 'member')} and {counted(shape[1], 'class')}"
    return None


def _blend_and_its_parts(shape: tuple[int, int], training_size: int) -> list[Candidate]:
    """The blend holds the very combiners of the other rows, by which a contest knows to reuse their results."""
    (members, classes), obstacle = shape, functools.partial(_obstacle, shape, training_size)
    values = members * classes
    weights, matrices = values * (300 + 3 * members), 100 * values * classes  # more members need more steps
    stacker = matrices if values * classes <= MOST_SEARCHED else weights
    logistic = obstacle(values, values**2 + matrices, 10 * values**3)
    parts = [
        as_candidate("power pool", PowerPool(), shape, obstacle(2, weights)),
        as_candidate("log stacker", LogStacker(), shape, obstacle(2, stacker)),
        as_candidate("logistic stacker", LogisticStacker("auto"), shape, logistic),
    ]
    usable = [part.origin for part in parts if not part.obstacle]
    return [*parts, as_candidate("blend", Blend(usable), shape, None if len(usable) > 1 else "it needs two parts")]


def _with_tuned_labels(inner: Candidate, metric: str, shape: tuple[int, int], training_size: int) -> Candidate:
    obstacle = inner.obstacle or _obstacle(shape, training_size, 2 * shape[1], 1000 * shape[1] ** 2)
    return as_candidate(f"{inner.name}, tuned labels", Decision(inner.origin, metric=metric), shape, obstacle)


def _fitted_rules(samples: Training, training_size: int) -> Iterator[Candidate]:
    members, classes = samples.source.members, samples.source.classes
    values, pairs = members * classes, members * (members + 1) // 2
    obstacle = functools.partial(_obstacle, (members, classes), training_size)
    moments = 2 * members**2 * max(classes, 16)  # the classes fill whole vectors
    covariances = obstacle(members, moments, members**3)
    per_class = obstacle(values, moments, 10 * members**3 * classes)
    templates, whole = obstacle(2 * classes, values * classes), obstacle(2 * values, 2 * values**2, 10 * values**3)
    subsets = 2 ** min(members, 62)
    rules: list[tuple[str, Combiner, str | None]] = [
        ("weights by inverse variance", WeightedAverage(method="inverse_variance"), obstacle(2, moments)),
        ("weights by minimum variance", WeightedAverage(nonnegative=True, shrinkage="auto"), covariances),
        ("signed weights", WeightedAverage(shrinkage="auto"), covariances),
        ("greedy weights", WeightedAverage(method="greedy"), obstacle(2, 20_000 * members)),
        ("weights per class", WeightedAverage(per="class", nonnegative=True, shrinkage="auto"), per_class),
        ("weights on the whole profile", WeightedAverage(per="profile", shrinkage="auto"), whole),
        ("log pool", LogPool(), obstacle(members + classes, 300 * values)),
        ("Sugeno, lambda-measure", FuzzyIntegral("sugeno"), None),
        ("Choquet, lambda-measure", FuzzyIntegral("choquet"), None),
        # Its table has a value for each subset, and that is what a model file would hold.
        (
            "Choquet, 2-additive",
            FuzzyIntegral(measure="2-additive"),
            obstacle(pairs, pairs**2 * classes, 3e5 * subsets),
        ),
        ("Choquet, full measure", FuzzyIntegral(measure="full"), obstacle(subsets, 200 * values, 5e3 * subsets**3.0)),
        ("decision templates", DecisionTemplates(), templates),
        ("decision templates, symmetric", DecisionTemplates(metric="symmetric"), templates),
        ("decision templates, Mahalanobis", DecisionTemplates(metric="mahalanobis"), whole),
        ("Dempster-Shafer", DempsterShafer(), templates),
    ]
    for name, rule, reason in rules:
        # With one member there is nothing to weigh, but these rules still recalibrate it.
        recalibrates = isinstance(rule, LogPool | DecisionTemplates | DempsterShafer) or "profile" in name
        yield as_candidate(name, rule, (members, classes), _needs_members(members, 1 if recalibrates else 2) or reason)
    settings = [
        ("tempered product", 2, None),
        ("grouped product", members, _needs_members(members, 3) or obstacle(2, members * values, 1e4 * members**2)),
    ]
    if members > 1 and has_uneven_classes(samples):
        settings.append(("product with priors", classes, None))
    for name, parameters, reason in settings:
        yield Candidate(name, SET_FROM_SAMPLES[name], parameters, reason)


def _alone(member: int, members: int) -> Combiner:
    return FixedRule("weighted_average", weights=np.eye(1, members, member)[0])


def _losses_alone(samples: Training, metric: str) -> Iterator[float]:
    """A member learns nothing here, so its loss on these samples is the one that the table would show."""
    stand_in, judge = probabilities_of(FixedRule("mean"), samples), METRICS[metric]
    for own in samples.source.to_array(samples.omit).swapaxes(0, 1):
        totals = own.sum(axis=1, keepdims=True)
        own = np.divide(own, totals, out=np.full_like(own, 1 / own.shape[1]), where=totals > 0)
        yield judge.sign * judge.value(np.where(np.isnan(totals), stand_in, own), samples.columns, samples.weights)


def _single_members(samples: Training, metric: str) -> Iterator[Candidate]:
    members, names = samples.source.members, samples.source.member_names
    shown = list(range(members))
    if members > _MOST_SINGLES:
        shown = sorted(np.argsort(list(_losses_alone(samples, metric)), kind="stable")[:_MOST_SINGLES].tolist())
        rest = f"the other {counted(members - _MOST_SINGLES, 'single member')}"
        yield Candidate(rest, _alone(0, members), obstacle=f"no better than the {_MOST_SINGLES} listed")
    for member in shown:
        yield Candidate(f"member {member if names is None else names[member]!r}", _alone(member, members))


def default_candidates(samples: Training, training_size: int, metric: str) -> list[Candidate]:
    shape = samples.source.members, samples.source.classes
    check_limit("the number of members for the default candidates", shape[0], MOST_MEMBERS, "pass candidates=[...]")
    fixed, blended = list(_fixed_rules(shape)), _blend_and_its_parts(shape, training_size)
    singles = _single_members(samples, metric) if shape[0] > 1 else ()
    # The most probable class is the best label for the error, but not for these.
    tunable = (fixed[0], blended[-1]) if metric in ("balanced_accuracy", "f1") else ()
    tuned = [_with_tuned_labels(inner, metric, shape, training_size) for inner in tunable]
    return [*fixed, *singles, *_fitted_rules(samples, training_size), *blended, *tuned]


def _as_combiner(entry: Inner) -> Combiner:
    if isinstance(entry, MultiLabel):
        raise TypeError(
            "a comparison needs one class for each sample, so compare the labels of a MultiLabel one by one"
        )
    if not isinstance(entry, Combiner) and not isinstance(rule_name(entry), str):
        raise TypeError(f"a candidate is a rule's name or a combiner, such as 'median' or ff.LogPool(); got {entry!r}")
    return as_combiner(entry)


def given_candidates(candidates: Candidates, training: Training) -> list[Candidate]:
    """From rule names, rule functions and combiners, in a list or in a dict that names them."""
    if isinstance(candidates, str) or not isinstance(candidates, Iterable):
        candidates = [candidates]
    source, found = training.source, dict[str, Candidate]()
    for key, entry in candidates.items() if isinstance(candidates, Mapping) else enumerate(candidates):
        combiner = _as_combiner(entry)
        if isinstance(combiner, FixedRule):  # a misspelt name is a mistake, not a reason to skip
            combiner._formula().by_position(source.member_names, training.classes.tolist())
        plain = repr(combiner) if combiner is entry else str(rule_name(entry))
        name = str(key) if isinstance(candidates, Mapping) else " ".join(plain.split())
        if name in found:
            raise ValueError(f"two candidates are both called {printable(name)}; drop one, or name them in a dict")
        found[name] = as_candidate(name, combiner, (source.members, source.classes))
    if not found:
        raise ValueError("candidates is empty; list at least one, or pass None to try every sensible rule")
    return list(found.values())
