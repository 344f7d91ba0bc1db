"""Temperatures before a combiner, after it, or both."""

from __future__ import annotations

from dataclasses import field
from typing import Literal

import numpy as np

from fastfusion.errors import BadParameter
from fastfusion.execution.formula import Formula
from fastfusion.fitting.folds import Fold
from fastfusion.fitting.temperatures import fit_member_temperatures, fit_temperatures
from fastfusion.fitting.training import Training
from fastfusion.inputs.checks import choice, one_each, positive_number
from fastfusion.models.base import Combiner
from fastfusion.models.estimator import State, estimator
from fastfusion.wrappers.wrapper import Inner, Learned, Wrapper, fit_inner, folds_of, scored


def _with_member_temperatures(formula: Formula, temperatures: np.ndarray) -> Formula:
    """Only leaves read the members. One temperature after another is their product."""
    if formula.parts:
        return formula._replace(parts=tuple(_with_member_temperatures(part, temperatures) for part in formula.parts))
    return formula._replace(temperatures=temperatures * (1 if formula.temperatures is None else formula.temperatures))


def _with_fused_temperature(formula: Formula, temperature: float) -> Formula:
    costs = formula.costs
    if costs is not None and costs.ndim == 2:
        raise BadParameter(
            "calibrating the fused result must change no label, but a Decision inside weighs its costs by the "
            "probabilities; write Decision(Calibrated(...), costs=...)"
        )
    if costs is not None:  # the same power of the multipliers keeps every label
        costs = (costs / costs.max()) ** (1 / temperature)
    return formula._replace(normalize=True, temperature=formula.temperature * temperature, costs=costs)


def _fused_temperature(logs: np.ndarray, columns: np.ndarray, weights: np.ndarray) -> float:
    if (logs[np.arange(len(logs)), columns] == logs.max(axis=1)).all():
        # With no mistake the loss falls for ever as T does. Allow for one, spread over every sample's runner-up.
        seconds = np.argsort(logs, axis=1)[:, -2]
        logs, columns, weights = (
            np.vstack([logs, logs]),
            np.append(columns, seconds),
            np.append(weights, weights / len(logs)),
        )
    return fit_temperatures(lambda: [(0, logs[:, None])], columns, weights).item()


@estimator
class Calibrated(Wrapper):
    """A combiner with fitted temperatures, which make its probabilities honest.

    Parameters
    ----------
    combiner : a combiner, or a rule's name
    where : "fused", "members" or "both"
        One temperature for the fused result, which is fitted on out-of-fold results and changes no label; or one
        for each member, before the combiner sees it.
    input, class_axis, member_axis, nan_policy, threads
        As for the functions. They hold for the inner model too.

    Attributes
    ----------
    combiner_ : combiner
    temperature_ : float
        For "fused" and "both". Over 1 it softens.
    temperatures_ : array (L,)
        For "members" and "both".

    Examples
    --------
    >>> profiles, y = ff.datasets.load_digits_ensemble()
    >>> model = ff.Calibrated(ff.DecisionTemplates()).fit(profiles, y)
    >>> [round(float(own.predict_proba(profiles[0]).max()), 1) for own in (model.combiner_, model)]
    [0.1, 1.0]
    """

    combiner: Inner
    where: Literal["fused", "members", "both"] = "fused"

    combiner_: Combiner = field(init=False)
    temperature_: float = field(init=False)
    temperatures_: np.ndarray = field(init=False)

    def _fit_around(self, training: Training, folds: list[Fold] | None) -> Learned:
        where, blank = choice(self.where, "where", ("fused", "members", "both")), self._blank(self.combiner)
        state: State = {}
        if where != "fused":
            state["temperatures_"] = fit_member_temperatures(training)
            training = training._replace(source=training.source.tempered(state["temperatures_"]))
        state["combiner_"], logs = fit_inner(
            blank, training, folds if where == "members" else folds_of(training, folds)
        )
        if where != "members":
            state["temperature_"] = _fused_temperature(*scored(logs, training))
            with np.errstate(invalid="ignore"):
                logs = logs / state["temperature_"]
                logs -= np.logaddexp.reduce(logs, axis=1, keepdims=True) if folds else 0
        return state, logs

    def _compose(self, *inner: Formula) -> Formula:
        (formula,) = inner
        if hasattr(self, "temperatures_"):
            formula = _with_member_temperatures(formula, self.temperatures_)
        return _with_fused_temperature(formula, self.temperature_) if hasattr(self, "temperature_") else formula

    def _check_state(self) -> None:
        if self._state() and not (hasattr(self, "temperature_") or hasattr(self, "temperatures_")):
            raise ValueError("the temperatures are missing")
        if hasattr(self, "temperature_"):
            positive_number(self.temperature_, "temperature")
        if hasattr(self, "temperatures_"):
            positive_number(
                one_each(self.temperatures_, "temperatures", self.n_members_, "member").min(), "temperatures"
            )
        super()._check_state()
