"""Combiners that learn a decision template for each class."""

from __future__ import annotations

import math
from dataclasses import field
from typing import ClassVar

import numpy as np

from fastfusion.execution.call import Call, Output
from fastfusion.execution.formula import Formula
from fastfusion.fitting import solvers
from fastfusion.fitting.excerpts import read_excerpt
from fastfusion.fitting.sums import Sums
from fastfusion.fitting.temperatures import fit_fused_temperature, temperature_gain
from fastfusion.fitting.training import TooFewSamples
from fastfusion.inputs.checks import check_limit, choice, positive_number
from fastfusion.inputs.forms import Form
from fastfusion.inputs.source import Source
from fastfusion.models.estimator import State, estimator
from fastfusion.models.incremental import IncrementalCombiner, sample_count
from fastfusion.rules import RULES
from fastfusion.rules.parameters import check_template_size
from fastfusion.rules.products import MOST_MEMBERS
from fastfusion.rules.templates import METRICS, check_mahalanobis_size


def _mean_profiles(class_sums: np.ndarray, classes: np.ndarray) -> np.ndarray:
    counts = class_sums[:, :, -1:]
    if not counts.all():
        column, member, _ = np.argwhere(counts == 0)[0]
        raise TooFewSamples(
            f"member {member} is absent from every training sample of class {classes.tolist()[column]!r}, so its "
            "template is unknown; add data, or drop that member"
        )
    return class_sums[:, :, :-1] / counts


@estimator
class _Templates(IncrementalCombiner):
    """A rule on fitted templates, whose supports a fitted temperature turns into probabilities."""

    templates_: np.ndarray = field(init=False)
    temperature_: float = field(init=False)

    # The mean log loss that a temperature must save, or else it stays 1.
    _LEAST_GAIN: ClassVar[float] = -math.inf

    def _supports_formula(self, state: State) -> Formula:
        raise NotImplementedError

    def _formula(self) -> Formula:
        temperature = positive_number(self.temperature_, "temperature")
        return self._supports_formula(vars(self))._replace(temperature=temperature)

    def _formula_for(self, output: Output) -> Formula:
        return self._supports_formula(vars(self)) if output == "supports" else self._formula()

    def _sum_names(self) -> tuple[str, ...]:
        return "class_sums", "excerpt"

    def _parameter_count(self, members: int, classes: int) -> int:
        return members * classes**2 + 1

    def _solve_templates(self, sums: Sums, classes: np.ndarray) -> State:
        return {"templates_": _mean_profiles(sums["class_sums"], classes)}

    def _solve(self, sums: Sums, classes: np.ndarray) -> State:
        solved = self._solve_templates(sums, classes)
        columns, weights, profiles = read_excerpt(sums["excerpt"], len(classes))
        if not len(columns):
            return {**solved, "temperature_": 1.0}
        # Profiles that came as float32 keep that precision, so that no second set of kernels is compiled.
        narrow = profiles.astype(np.float32)
        profiles = narrow if np.array_equal(narrow, profiles, equal_nan=True) else profiles
        call = Call(self._supports_formula(solved), Form(omit=bool(np.isnan(profiles).any())), "log_proba", 1)
        logs = call.run(Source(profiles, profiles.shape, profiles.dtype)).astype(np.float64)
        temperature = fit_fused_temperature(logs, columns, weights)
        is_needed = temperature_gain(logs, columns, weights, temperature) > self._LEAST_GAIN
        return {**solved, "temperature_": temperature if is_needed else 1.0}


@estimator
class DecisionTemplates(_Templates):
    """Compares each profile with the mean profile of every class.

    The supports are similarities, which are all close to each other. `predict_proba` sharpens them with one fitted
    temperature, which changes no label. For that, the model keeps an excerpt of at most 2,048 training profiles.

    Parameters
    ----------
    metric : "euclidean", "symmetric", "minkowski" or "mahalanobis"
        See `decision_templates`.
    p : float
        The power for "minkowski".
    shrinkage : float or "auto"
        For "mahalanobis": how far to pull the pooled within-class covariance, `covariance_`, towards a
        multiple of the identity.
    input, class_axis, member_axis, nan_policy, min_members, sanity_check, threads
        As for every `Combiner`.

    Examples
    --------
    >>> profiles, y = ff.datasets.load_digits_ensemble()
    >>> ff.DecisionTemplates().fit(profiles, y).templates_.shape
    (10, 7, 10)
    """

    metric: str = "euclidean"
    p: float = 1.0
    shrinkage: float | str = "auto"

    covariance_: np.ndarray = field(init=False)

    def _supports_formula(self, state: State) -> Formula:
        p = self.p if self.metric == "minkowski" else 1.0
        covariance = state.get("covariance_") if self.metric == "mahalanobis" else None
        return RULES["decision_templates"].formula(
            templates=state["templates_"], metric=self.metric, p=p, covariance=covariance
        )

    def _sum_names(self) -> tuple[str, ...]:
        covariance = ("filled_class_sums", "gram") if self.metric == "mahalanobis" else ()
        return *super()._sum_names(), *covariance

    def _parameter_count(self, members: int, classes: int) -> int:
        values = members * classes
        return values * classes + 1 + (values * (values + 1) // 2 if self.metric == "mahalanobis" else 0)

    def _check_parameters(self) -> None:
        positive_number(self.p, "p")
        solvers.check_shrinkage(self.shrinkage)
        choice(self.metric, "metric", METRICS)

    def _check_limits(self, members: int, classes: int) -> None:
        check_template_size(members, classes)
        if self.metric == "mahalanobis":
            check_mahalanobis_size(members, classes)

    def _solve_templates(self, sums: Sums, classes: np.ndarray) -> State:
        solved = super()._solve_templates(sums, classes)
        if self.metric == "mahalanobis":
            filled, gram = sums["filled_class_sums"], sums["gram"]
            counts, means = filled[:, 0, -1], _mean_profiles(filled, classes).reshape(len(classes), -1)
            between = (means * np.sqrt(counts)[:, None]).T
            scatter = gram - between @ between.T
            if np.trace(scatter) <= 1e-9 * np.trace(gram):  # no spread within classes, so no direction is special
                solved["covariance_"] = np.eye(len(gram))
            else:
                solved["covariance_"] = solvers.shrink(scatter / counts.sum(), self.shrinkage, sample_count(sums))
        return solved


@estimator
class DempsterShafer(_Templates):
    """Rogova's Dempster–Shafer rule on fitted decision templates. See `dempster_shafer`.

    With few members or many classes the rule's result is far too timid to be a probability. Where a temperature saves
    over 0.2 nats a sample, `predict_proba` is sharpened as that of `DecisionTemplates` is. Otherwise
    `temperature_` is 1.

    Parameters
    ----------
    input, class_axis, member_axis, nan_policy, min_members, sanity_check, threads
        As for every `Combiner`.

    Examples
    --------
    >>> profiles, y = ff.datasets.load_digits_ensemble()
    >>> ff.DempsterShafer().fit(profiles, y).predict(profiles[:2])
    array([0, 1])
    """

    _LEAST_GAIN: ClassVar[float] = 0.2

    def _supports_formula(self, state: State) -> Formula:
        return RULES["dempster_shafer"].formula(templates=state["templates_"])

    def _check_limits(self, members: int, classes: int) -> None:
        check_limit("the number of members", members, MOST_MEMBERS, "check the order of the axes")
        check_template_size(members, classes)
