"""The rules that a comparison tries, and why it leaves some out."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple, TypeAlias, cast

import numpy as np

from fastfusion.errors import BadParameter, printable
from fastfusion.fitting.matrix_regression import MOST_SEARCHED
from fastfusion.fitting.metrics import METRICS, Metric, MetricLike, as_metric
from fastfusion.fitting.training import Training
from fastfusion.formats.encoding import rule_name
from fastfusion.formats.frozen import Frozen, frozen_model
from fastfusion.inputs.checks import check_limit
from fastfusion.models.base import Combiner
from fastfusion.models.fixed import FixedRule
from fastfusion.models.fuzzy import FuzzyIntegral
from fastfusion.models.log_pool import LogPool
from fastfusion.models.log_stacker import LogStacker
from fastfusion.models.logistic import LogisticStacker
from fastfusion.models.names import CombinerLike, as_combiner
from fastfusion.models.power_pool import PowerPool
from fastfusion.models.templates import DecisionTemplates, DempsterShafer
from fastfusion.models.weighted import WeightedAverage
from fastfusion.selection.dependence import MOST_MEMBERS, error_correlation, nested_groupings
from fastfusion.selection.samples import class_shares
from fastfusion.selection.tempering import tempered_product
from fastfusion.selection.text import counted
from fastfusion.wrappers.blend import Blend
from fastfusion.wrappers.decision import Decision
from fastfusion.wrappers.out_of_fold import CrossFits, Fit, options_of, output_kind, parameter_count, results_of

Candidates: TypeAlias = CombinerLike | Iterable[CombinerLike] | Mapping[str, CombinerLike]

_ALPHAS = (-5, 0.5, 2, 5)  # beside the named means at -1, 0 and 1
_UNEVEN = 1.5  # the ratio of class shares past which priors matter to a product
_MOST_SINGLES = 30
# Multiplications for one fit or one pass. A count, not a clock, so that every machine tries the same rules.
_MOST_WORK = 2e10


class Candidate(NamedTuple):
    name: str
    origin: Combiner | Frozen | Callable[[Training], Combiner]  # a model to copy, or a way to set one from samples
    parameters: int = 0  # how many numbers it learns from them
    obstacle: str | None = None

    def make(self, samples: Training) -> CombinerLike:
        """Its model, given only samples that it may learn from."""
        return self.origin(samples) if callable(self.origin) else self.origin

    def hold_out(self, fits: CrossFits) -> Fit:
        """Its held-out results. The model beside them may be only a fold's."""
        found = None if callable(self.origin) else fits.at_once(self.origin)
        return found or fits.fold_by_fold(self.make)


def as_candidate(name: str, model: Combiner | Frozen, shape: tuple[int, int], obstacle: str | None = None) -> Candidate:
    return Candidate(name, model, parameter_count(model, *shape), obstacle)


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


# The next two, like the tempered product, come out as a FixedRule, whose own `fit` learns nothing more.
def _grouped_product(samples: Training) -> Combiner:
    """The errors' correlation says who belongs together, and the log loss how many groups there are."""
    groupings = nested_groupings(error_correlation(samples.source.to_array(samples.omit), samples.columns))
    rules = [FixedRule("grouped_product", groups=groups, floor=1e-6) for groups in groupings]
    loss = functools.partial(METRICS["log_loss"].value, columns=samples.columns, weights=samples.weights)
    return min(rules, key=lambda rule: loss(results_of(rule, samples)))


def product_with_priors(samples: Training) -> Combiner:
    return FixedRule("product", priors=class_shares(samples))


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
    """The blend holds the very combiners of the other rows, so that their results are reused."""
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


def _with_tuned_labels(inner: Candidate, metric: MetricLike, samples: Training, training_size: int) -> Candidate:
    classes = samples.source.classes
    shape = samples.source.members, classes
    scorer_work = 0 if isinstance(metric, str) else 1e9 * classes  # a scorer is called many times for each class
    obstacle = inner.obstacle or _obstacle(shape, training_size, 2 * classes, 1000 * classes**2, scorer_work)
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
        recalibrates = name.startswith(("log pool", "decision templates", "Dempster", "weights on the whole"))
        yield as_candidate(name, rule, (members, classes), _needs_members(members, 1 if recalibrates else 2) or reason)
    yield Candidate("tempered product", tempered_product, 2)
    grouping = _needs_members(members, 3) or obstacle(2, members * values, 1e4 * members**2)
    yield Candidate("grouped product", _grouped_product, members, grouping)
    if members > 1 and has_uneven_classes(samples):
        yield Candidate("product with priors", product_with_priors, classes)


def _alone(member: int, members: int) -> Combiner:
    return FixedRule("weighted_average", weights=np.eye(1, members, member)[0])


def _losses_alone(samples: Training, metric: Metric) -> Iterator[float]:
    """A member learns nothing here, so its loss on these samples is the one that the table would show."""
    stand_in = results_of(FixedRule("mean"), samples)
    for supports in samples.source.to_array(samples.omit).swapaxes(0, 1):
        totals = supports.sum(axis=1, keepdims=True)
        shares = np.divide(supports, totals, out=np.full_like(supports, 1 / supports.shape[1]), where=totals > 0)
        yield metric.sign * metric.value(np.where(np.isnan(totals), stand_in, shares), samples.columns, samples.weights)


def _single_members(samples: Training, metric: Metric) -> Iterator[Candidate]:
    members, names = samples.source.members, samples.source.member_names
    shown = list(range(members))
    if members > _MOST_SINGLES:
        shown = sorted(np.argsort(list(_losses_alone(samples, metric)), kind="stable")[:_MOST_SINGLES].tolist())
        rest = f"the other {counted(members - _MOST_SINGLES, 'single member')}"
        yield Candidate(rest, _alone(0, members), obstacle=f"no better than the {_MOST_SINGLES} listed")
    for member in shown:
        yield Candidate(f"member {member if names is None else names[member]!r}", _alone(member, members))


def check_default_members(members: int) -> None:
    check_limit("the number of members for the default candidates", members, MOST_MEMBERS, "pass candidates=[...]")


def default_candidates(fits: CrossFits, given: MetricLike) -> list[Candidate]:
    samples, shape, metric = fits.samples, fits.shape, as_metric(given, fits.samples.classes)
    training_size = min(len(train) for train, _ in fits.folds)
    fixed, blended = list(_fixed_rules(shape)), _blend_and_its_parts(shape, training_size)
    singles = _single_members(samples, metric) if shape[0] > 1 else ()
    # The most probable class is the best label for the error, but not for the other metrics of labels.
    tunable = (fixed[0], blended[-1]) if metric.given == "labels" and metric.name != "error" else ()
    tuned = [_with_tuned_labels(inner, given, samples, training_size) for inner in tunable]
    return [*fixed, *singles, *_fitted_rules(samples, training_size), *blended, *tuned]


def named_models(candidates: Candidates) -> dict[str, Combiner | Frozen]:
    """The caller's candidates, by the names of their rows."""
    if isinstance(candidates, str) or frozen_model(candidates) or not isinstance(candidates, Iterable):
        candidates = [cast(CombinerLike, candidates)]
    found: dict[str, Combiner | Frozen] = {}
    for key, entry in candidates.items() if isinstance(candidates, Mapping) else enumerate(candidates):
        model, is_frozen = as_combiner(entry), frozen_model(entry) is not None
        plain = repr(Frozen(model)) if is_frozen else repr(model) if model is entry else str(rule_name(entry))
        name = str(key) if isinstance(candidates, Mapping) else " ".join(plain.split())
        if name in found:
            raise ValueError(f"two candidates are both called {printable(name)}; drop one, or name them in a dict")
        if output_kind(entry) == "multilabel":
            raise TypeError("a comparison needs one class for each sample, so compare multiple labels one by one")
        if is_frozen:
            model._require_fitted()
        found[name] = Frozen(model) if is_frozen else model
    if not found:
        raise ValueError("candidates is empty; list at least one, or pass None to try every sensible rule")
    return found


@contextlib.contextmanager
def blaming(name: str) -> Iterator[None]:
    """A mistake in a candidate's parameters is raised with its name, and is never a reason to skip it."""
    try:
        yield
    except BadParameter as mistake:
        raise BadParameter(f"in the candidate {printable(name)}, {mistake}") from None


def given_candidates(candidates: Candidates, reader: Combiner, training: Training) -> list[Candidate]:
    source, models = training.source, copy.deepcopy(named_models(candidates))
    for name, given in models.items():
        model = copy.copy(as_combiner(given)).set_params(**options_of(reader))
        with blaming(name):
            model._check_parameters()
        if not model._needs_fit():  # a misspelt name of a member or a class is a mistake too
            model._formula().by_position(source.member_names, training.classes.tolist())
    return [as_candidate(name, model, (source.members, source.classes)) for name, model in models.items()]
