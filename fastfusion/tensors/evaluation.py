"""Running a model's array formulas: its temperatures, its rule and parts, and then the output that was asked for.

Everything here is a pure function of arrays, so that any tracer can record it.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from fastfusion.input_kinds import InputKind
from fastfusion.tensors.by_member import Array
from fastfusion.tensors.declaration import ArrayFunction
from fastfusion.tensors.operations import Operations
from fastfusion.tensors.profile import Logs, Profile
from fastfusion.tensors.values import Checked, Values, inverse


class Stage(NamedTuple):
    """A `Formula` without its numbers. Those are looked up by key, so that each device or module can hold its own."""

    function: ArrayFunction
    settings: dict[str, object]  # The arguments that are not numbers.
    keys: dict[str, str]  # The key of each of the other arguments.
    parts: tuple[Stage, ...]
    member_temperatures: str | None
    result_temperature: str | None


class Task(NamedTuple):
    """All that a call does, apart from its numbers."""

    rule: str
    stage: Stage
    output: str | int  # As a `Call` has it.
    kind: InputKind
    is_normalised: bool  # Whether the supports are the probabilities.
    multi_label: bool
    honours_masks: bool
    fewest_present: int | None  # None if no member may be absent.
    adds_logits: bool  # Whether its rule was declared so, and it is given logits with no member absent.


class Part:
    """A stage with its numbers. A composite rule's formula gets one of these for each of its parts."""

    def __init__(self, stage: Stage, task: Task, numbers: Mapping[str, Array], temperatures: Array | None) -> None:
        self._stage, self._task, self._numbers = stage, task, numbers
        if stage.member_temperatures is not None:  # The temperatures of a chain of wrappers multiply.
            inner = numbers[stage.member_temperatures]
            temperatures = inner if temperatures is None else temperatures * inner
        self._temperatures = temperatures

    def probabilities(self, values: Values) -> Array:
        return _as_supports(values.xp, self.fuse(values, normalises=True, wants_logs=False))

    def log_probabilities(self, values: Values) -> Array:
        return _as_logs(values.xp, self.fuse(values, normalises=True, wants_logs=True))

    def fuse(self, values: Values, normalises: bool, wants_logs: bool) -> Array | Logs:
        stage, xp = self._stage, values.xp
        temperature = None if stage.result_temperature is None else self._numbers[stage.result_temperature]
        arguments = {name: self._numbers[key] for name, key in stage.keys.items()}
        if stage.parts:
            arguments["parts"] = [Part(part, self._task, self._numbers, self._temperatures) for part in stage.parts]
        else:
            values = self._tempered(values)
        # The parts of a multi-label model are normalised, since each sees two classes that exclude each other.
        multi_label = self._task.multi_label and not normalises
        d = Profile(values, normalises, wants_logs or temperature is not None, multi_label)
        fused = stage.function(d, **stage.settings, **arguments)
        if type(fused) is tuple or not normalises:
            return fused

        is_masked = None
        if self._task.honours_masks and self._task.kind.is_logits and d.values.has_zeros and not stage.parts:
            is_masked = _masked_classes(d)
        if not (isinstance(fused, Logs) or d.wants_logs):
            return _normalised(d, fused, is_masked)
        logs, are_finite = _as_logs(xp, fused), isinstance(fused, Logs) and fused.are_finite
        if is_masked is not None:
            # The second masking is for a sample whose other classes are all 0: they tie, and the masked ones do not.
            logs = xp.where(is_masked, -math.inf, xp.centred(xp.where(is_masked, -math.inf, logs)))
        elif temperature is not None or not are_finite:
            logs = xp.centred(logs)
        if temperature is not None:
            logs = xp.scaled(logs, inverse(xp, temperature))
        are_centred = is_masked is not None or temperature is not None or not are_finite
        return Logs(xp.log_softmax(logs, are_centred)) if wants_logs else xp.softmax(logs, are_centred)

    def _tempered(self, values: Values) -> Values:
        if self._temperatures is None:
            return values
        inverses = inverse(values.xp, self._temperatures)
        if inverses.ndim:
            inverses = Profile(values).split(inverses)
        return values.tempered(inverses)


def _as_supports(xp: Operations, fused: Array | Logs) -> Array:
    return xp.exp(fused.values) if isinstance(fused, Logs) else fused


def _as_logs(xp: Operations, fused: Array | Logs) -> Array:
    return fused.values if isinstance(fused, Logs) else xp.guarded_log(xp.at_least(fused, 0.0))


def _masked_classes(d: Profile) -> Array:
    """Those whose logit is -inf for every member present. If that is all of them, none counts as masked."""
    xp, highest = d.xp, d.xp.max_members(d.masked(d.xp.detached(d.values.numbers), -math.inf))
    is_masked = highest <= -math.inf
    # A softmax always leaves some class a support.
    return is_masked if d.values.link == "softmax" else is_masked & (xp.max(highest) > -math.inf)


def _normalised(d: Profile, supports: Array, is_masked: Array | None) -> Array:
    """Clipped at 0 and divided by their sum. A row of zeros becomes uniform over the classes that are not masked."""
    xp = d.xp
    supports = xp.at_least(supports, 0.0)
    supports = supports if is_masked is None else xp.where(is_masked, 0.0, supports)
    total = xp.sum(xp.detached(supports))
    if xp.has_gradients:
        supports = xp.where(total > xp.small, supports, xp.detached(supports))
    # The gradient of a quotient squares its divisor, so the sum is first brought near 1 by a constant.
    supports = supports / xp.where(total > 0, total, 1.0)
    supports = xp.where(total > 0, supports, 1.0 if is_masked is None else 1 - xp.indicator(is_masked))
    return supports / xp.sum(supports)


def first_best(xp: Operations, task: Task, numbers: Mapping[str, Array], probabilities: Array) -> Array:
    """The label's column, (..., 1), or for a multi-label model 0 or 1 for each label. They are held as floats."""
    # A library's exp and log may round equal values apart, so scores this close, relatively, are a tie.
    tie = 2.0**-22 if xp.is_single else 2.0**-50
    if task.multi_label:
        key = task.stage.keys.get("thresholds")
        return xp.indicator(probabilities > (0.5 if key is None else numbers[key]) * (1 + tie))
    scores = probabilities
    if "costs" in numbers:
        costs = numbers["costs"]
        scores = probabilities * costs if costs.ndim == 1 else xp.matmul(probabilities, -costs)
    best = xp.max(scores)
    return xp.floats(xp.argmax(xp.indicator(scores >= best - xp.abs(best) * tie)))[..., None]


def evaluate(task: Task, numbers: Mapping[str, Array], values: Values) -> Array:
    """The supports or log probabilities if the task asks for those, and otherwise the probabilities.

    A rule with several final results gives them as a tuple.
    """
    xp, wants_logs = values.xp, task.output == "log_proba"
    wants_supports = task.output in ("supports", "function") and not task.is_normalised
    normalises = not (wants_supports or task.multi_label)
    fused = Part(task.stage, task, numbers, None).fuse(values, normalises, wants_logs)
    if type(fused) is tuple:
        return fused
    result = _as_logs(xp, fused) if wants_logs else _as_supports(xp, fused)
    if task.multi_label and not wants_supports:
        return xp.at_most(result, 0.0) if wants_logs else xp.at_most(xp.at_least(result, 0.0), 1.0)
    return result


def blanked(checked: Checked, result: Array, blank: float = math.nan) -> Array:
    """The result, with a blank for each sample that has no answer."""
    for mask in checked.is_refused, checked.is_deserted:
        if mask is not None:
            result = checked.values.xp.where(mask, blank, result)
    return result
