"""From a formula to what the engine runs. Every parameter is checked here, and nothing is compiled."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.engine.recipe import Setting, Setup
from fastfusion.engine.stages.plan import LABELS, NORMALISED
from fastfusion.execution.formula import Formula
from fastfusion.inputs.checks import check_limit, finite_array, positive_number

_MOST_CLASSES = 2**24  # a label travels as a float32


def _temperatures(given: ArrayLike, members: int) -> np.ndarray:
    checked = finite_array(given, "temperature")
    if checked.shape not in ((), (members,)):
        raise ValueError(f"temperature must be one number, or one for each of {members} members; got {checked.shape}")
    if checked.min() <= 0:
        raise ValueError(f"temperature must be positive; got {given!r}")
    return np.broadcast_to(checked, members)


def _costs(given: np.ndarray, classes: int) -> np.ndarray:
    checked = finite_array(given, "costs")
    if checked.shape not in ((classes,), (classes, classes)):
        raise ValueError(f"for {classes} classes, costs need the shape {classes, classes}; got {checked.shape}")
    return checked


def set_up(formula: Formula, setting: Setting, outer: np.ndarray | None = None) -> Setup:
    """`outer` are members' temperatures from further out. Those of a chain multiply."""
    check_limit("the number of classes", setting.classes, _MOST_CLASSES, "check the order of the axes")
    if setting.classes == 1 and setting.normalises and not formula.parts:
        raise ValueError(
            "normalising a single column would make every result 1; for positive-class scores pass "
            'input="binary" or use ff.binary, or ask for supports with normalize=False'
        )
    temperatures = outer
    if formula.temperatures is not None:
        temperatures = _temperatures(formula.temperatures, setting.members) * (1 if outer is None else outer)
    costs = None if formula.costs is None else _costs(formula.costs, setting.classes)
    temperature = positive_number(formula.temperature, "the result's temperature")
    if setting.output == LABELS and costs is None and not formula.parts:  # tempering could only make ties
        temperature = 1
    setting = setting._replace(
        tempers_members=temperatures is not None and not formula.parts, tempers_result=temperature != 1
    )
    recipe = formula.rule.prepare(setting, **formula.parameters)
    inner = recipe.part_setting or setting._replace(output=NORMALISED)
    parts = tuple(set_up(part, inner._replace(multi_label=False), temperatures) for part in formula.parts)
    return Setup(recipe, setting, None if parts else temperatures, temperature, costs, parts)
