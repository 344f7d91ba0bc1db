"""What `print(model)` shows: everything a model and its inner models have learned, with a line for each member."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import numpy as np

from fastfusion.errors import printable
from fastfusion.execution.formula import Parameters
from fastfusion.rules.measure import FuzzyMeasure

_MOST_COLUMNS, _MOST_LISTED = 12, 20
Columns = dict[str, np.ndarray]  # each has a value for each member


class Described(Protocol):
    def _state(self) -> Parameters: ...
    def _title(self) -> str: ...
    def _facts(self) -> Parameters: ...
    def _member_columns(self) -> Columns: ...
    def _inner_models(self) -> Sequence[Described]: ...


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """The first column to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows]


def _diagonal_lead(tables: np.ndarray) -> np.ndarray:
    """For (L, c, c): how far the diagonal's mean is above the rest's."""
    classes, diagonal = tables.shape[1], np.einsum("ijj->i", tables)
    return diagonal / classes - (tables.sum(axis=(1, 2)) - diagonal) / (classes * (classes - 1))


def _weights(weights: np.ndarray) -> Columns:
    if weights.ndim == 1:
        return {"weight": weights}
    return {"mean weight": weights.mean(axis=1)} if weights.ndim == 2 else {"own-class weight": _diagonal_lead(weights)}


def _measure(measure: FuzzyMeasure) -> Columns:
    return {"Shapley value": measure.shapley()} if measure.densities is None else {"density": measure.densities}


# By the name of the fitted attribute, which means the same in every model.
PER_MEMBER: dict[str, Callable[..., Columns]] = {
    "measure_": _measure,
    "order_": lambda order: {"turn": np.argsort(order) + 1},
    "temperatures_": lambda temperatures: {"temperature": temperatures},
    "templates_": lambda templates: {"own-class support": np.einsum("jij->i", templates) / len(templates)},
    "weights_": _weights,
}


def _number(value: float) -> str:
    return f"{value + 0:.3g}"  # adding 0 turns -0 into 0


def _listed(entries: list[str]) -> str:
    return ", ".join(entries if len(entries) <= _MOST_LISTED else [*entries[:_MOST_LISTED], "..."])


def _fact(name: str, value: float | np.ndarray) -> str:
    shown = f"[{_listed(list(map(_number, value)))}]" if isinstance(value, np.ndarray) else _number(float(value))
    return f"{name} = {shown}"


def _walk(model: Described, tag: str = "", depth: int = 0) -> Iterator[tuple[Described, str, int]]:
    """Each model from the outermost in. Where a model has several parts, the tag numbers them, as in "[1][0]"."""
    yield model, tag, depth
    parts = model._inner_models()
    for k, part in enumerate(parts[:_MOST_COLUMNS]):
        yield from _walk(part, f"{tag}[{k}]" if len(parts) > 1 else tag, depth + 1)


def summarise(outermost: Described) -> str:
    state = outermost._state()
    members, classes = state["n_members_"], list(map(printable, state["classes_"]))
    noun = "member" if members == 1 else "members"
    lines = [printable(repr(outermost)), f"{members} {noun}; {len(classes)} classes: {_listed(classes)}"]
    columns: list[list[str]] = []
    for model, tag, depth in _walk(outermost):
        prefix, parts = f"{tag} " if tag else "", len(model._inner_models())
        told = "; ".join(_fact(name, value) for name, value in model._facts().items())
        if depth:
            lines.append("  " * depth + prefix + model._title() + (f": {told}" if told else ""))
        elif told:
            lines.append(told)
        if parts > _MOST_COLUMNS:
            lines.append("  " * (depth + 1) + f"the first {_MOST_COLUMNS} of its {parts} parts:")
        columns += [[prefix + title, *map(_number, values)] for title, values in model._member_columns().items()]
    if not columns and not state["member_names_"]:
        return "\n".join(lines)
    names = ["member", *map(printable, state["member_names_"] or range(members))]
    return "\n".join([*lines, "", *aligned(list(zip(names, *columns, strict=True)))])
