"""From a `Formula` to a `Task` and its numbers. This is the work on the host, which is done before any tracing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastfusion.inputs.forms import Form
from fastfusion.tensors.by_member import Array
from fastfusion.tensors.declaration import ARRAY_FORMULAS, FIXED, TEMPERATURE, Argument
from fastfusion.tensors.evaluation import Stage, Task
from fastfusion.tensors.libraries import tensors_in


class _Named(Protocol):
    @property
    def name(self) -> str: ...


class FormulaLike(Protocol):
    """What is read of a `Formula`, which lies in a later layer."""

    @property
    def rule(self) -> _Named: ...
    @property
    def parameters(self) -> Mapping[str, Any]: ...
    @property
    def parts(self) -> Sequence[FormulaLike]: ...
    @property
    def temperatures(self) -> object: ...
    @property
    def temperature(self) -> float: ...
    @property
    def costs(self) -> np.ndarray | None: ...
    @property
    def is_normalised(self) -> bool: ...


class Number(NamedTuple):
    """One numeric argument: a float64 array on the host, or else the caller's own tensor or list of tensors."""

    value: np.ndarray | Array
    argument: Argument


def require_array_formula(rule: str) -> None:
    if rule not in ARRAY_FORMULAS:
        raise ValueError(
            f"a {rule} has no form for tensors or graphs: those are given every member's output at once, so there is "
            "no member to spare; use the combiner inside it, combiner_, or pass tensor.detach().cpu()"
        )


def prepare(
    formula: FormulaLike, on_host: FormulaLike, form: Form, output: str | int
) -> tuple[Task, dict[str, Number]]:
    """`on_host` is the formula with NumPy arrays in place of any tensors. Both have their parameters by position."""
    numbers: dict[str, Number] = {}

    def argument_of(key: str, argument: Argument, given: object, host_value: object) -> object:
        """Numbers are entered under the key. Returns the value of any other argument."""
        if argument.from_tensor is not None and tensors_in(given):
            numbers[key] = Number(given, argument)
            return None
        converted = argument.from_host(host_value, form.kind)
        if isinstance(converted, np.ndarray | np.floating):
            numbers[key] = Number(np.asarray(converted), argument)
        return converted

    def stage_of(given: FormulaLike, host: FormulaLike, prefix: str) -> Stage:
        require_array_formula(given.rule.name)
        function, arguments, _ = ARRAY_FORMULAS[given.rule.name]
        sources = {name: argument.source or name for name, argument in arguments.items()}
        settings = {name: value for name, value in host.parameters.items() if name not in sources.values()}
        keys = {}
        for name, source in sources.items():
            value = argument_of(prefix + name, arguments[name], given.parameters[source], host.parameters[source])
            if prefix + name in numbers:
                keys[name] = prefix + name
            else:
                settings[name] = value
        of_members, of_result = prefix + "member_temperatures", prefix + "temperature"
        argument_of(of_members, TEMPERATURE, given.temperatures, host.temperatures)
        if host.temperature != 1:
            argument_of(of_result, TEMPERATURE, host.temperature, host.temperature)
        parts = [
            stage_of(part, host_part, f"{prefix}part{place}_")
            for place, (part, host_part) in enumerate(zip(given.parts, host.parts, strict=True))
        ]
        return Stage(
            function,
            settings,
            keys,
            tuple(parts),
            of_members if of_members in numbers else None,
            of_result if of_result in numbers else None,
        )

    stage = stage_of(formula, on_host, "")
    argument_of("costs", FIXED, on_host.costs, on_host.costs)
    fewest_present = form.min_members if form.omit else None
    adds_logits = ARRAY_FORMULAS[formula.rule.name].adds_logits and form.kind.link == "softmax" and not form.omit
    task = Task(
        formula.rule.name,
        stage,
        output,
        form.kind,
        on_host.is_normalised,
        form.multi_label,
        form.honours_masks,
        fewest_present,
        adds_logits,
    )
    return task, numbers
