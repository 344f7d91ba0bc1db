"""Temperatures before a combiner, after it, or both."""

from __future__ import annotations

from dataclasses import field
from typing import Literal

import numpy as np

from fastfusion.execution.formula import Formula
from fastfusion.fitting.temperatures import fit_fused_temperature, fit_member_temperatures
from fastfusion.fitting.training import State
from fastfusion.inputs.checks import choice, one_each, positive_number
from fastfusion.models.base import Combiner, OutputKind
from fastfusion.models.estimator import estimator
from fastfusion.models.names import CombinerLike
from fastfusion.wrappers.out_of_fold import CrossFits, HeldOut, Learned, output_kind
from fastfusion.wrappers.wrapper import Wrapper

_WOULD_CHANGE_LABELS = (
    "calibrating the fused result must change no label, but a Decision weighs its costs by the probabilities; write "
    "Decision(Calibrated(...), costs=...)"
)


def _with_member_temperatures(formula: Formula, temperatures: np.ndarray) -> Formula:
    """Only leaves read the members. One temperature after another is their product."""
    if formula.parts:
        return formula._replace(parts=tuple(_with_member_temperatures(part, temperatures) for part in formula.parts))
    return formula._replace(temperatures=temperatures * (1 if formula.temperatures is None else formula.temperatures))


def _with_fused_temperature(formula: Formula, temperature: float) -> Formula:
    costs = formula.costs
    if costs is not None:  # these are multipliers, and the same power of them keeps every label
        costs = (costs / costs.max()) ** (1 / temperature)
    return formula._replace(normalize=True, temperature=formula.temperature * temperature, costs=costs)


@estimator
class Calibrated(Wrapper):
    """A combiner with fitted temperatures, so that it is right about as often as its probabilities say.

    Parameters
    ----------
    combiner : Combiner, str, rule function or FrozenEstimator
        The model to calibrate. A frozen one is not fitted again, so give `fit` samples that it has not seen.
    where : {"fused", "both", "members"}, default "fused"
        "fused" fits one temperature for the result, on held-out results, and changes no label. "both" first fits
        one for each member, which helps where some are bolder than others. "members" fits only those; fusing then
        undoes their calibration, so the result may be worse than with none.
    input, class_axis, member_axis, nan_policy, min_members, sanity_check, threads
        As for every combiner. They hold for the inner model too.

    Attributes
    ----------
    combiner_ : Combiner
        The fitted inner model.
    temperature_ : float
        For "fused" and "both". Over 1 it softens.
    temperatures_ : array (L,)
        For "members" and "both".

    Notes
    -----
    Where the fused result makes no mistake at all, the fit allows for one, so that it is not made certain. For
    multi-label input, a member's temperature divides its log odds, and is fitted on each class against the rest.

    Examples
    --------
    >>> profiles, y = ff.datasets.load_digits_ensemble()
    >>> model = ff.Calibrated("borda").fit(profiles, y)
    >>> [round(float(each.predict_proba(profiles[0]).max()), 1) for each in (model.combiner_, model)]
    [0.2, 1.0]
    """

    combiner: CombinerLike
    where: Literal["fused", "members", "both"] = "fused"

    combiner_: Combiner = field(init=False)
    temperature_: float = field(init=False)
    temperatures_: np.ndarray = field(init=False)

    def _output_kind(self) -> OutputKind:
        return output_kind(self.combiner)

    def _refused_kinds(self) -> dict[OutputKind, str]:
        return {} if self.where == "members" else {"costs": _WOULD_CHANGE_LABELS}

    def _parameter_count(self, members: int, classes: int) -> int:
        temperatures = {"fused": 1, "members": members}.get(self.where, members + 1)
        return super()._parameter_count(members, classes) + temperatures

    def _check_parameters(self) -> None:
        choice(self.where, "where", ("fused", "members", "both"))
        super()._check_parameters()

    def _fit_around(self, fits: CrossFits) -> Learned | None:
        if fits.is_judging:  # the members' temperatures see every sample that they are given
            return None
        state: State = {}
        if self.where != "fused":
            state["temperatures_"] = fit_member_temperatures(fits.samples)
            tempered = fits.samples._replace(source=fits.samples.source.tempered(state["temperatures_"]))
            fits = CrossFits(tempered, fits.outermost, fits.folds)
        if self.where == "members":
            state["combiner_"], held_out = fits.fit(self.combiner)
            return state, held_out
        folded = fits.with_folds()
        state["combiner_"], held_out = folded.fit(self.combiner)
        state["temperature_"] = fit_fused_temperature(*folded.scored(held_out))
        logs = held_out.logs()[: len(fits.rows)] / state["temperature_"]  # none, unless a wrapper further out asks
        with np.errstate(invalid="ignore"):
            return state, HeldOut(logs - np.logaddexp.reduce(logs, axis=1, keepdims=True), are_logs=True)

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
