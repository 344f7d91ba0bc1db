"""What `print(model)` shows: everything a model and its inner models have learned, with a line for each member."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol, runtime_checkable

import numpy as np

from fastfusion.errors import printable
from fastfusion.execution.formula import Parameters
from fastfusion.rules.measure import FuzzyMeasure

_MOST_COLUMNS, _MOST_LISTED = 12, 20
Columns = dict[str, np.ndarray]  # each has a value for each member


@runtime_checkable
class Fitted(Protocol):
    def _state(self) -> Parameters: ...


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """The first column to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows]


def _own_class_lead(tables: np.ndarray) -> np.ndarray:
    """For (L, c, c): how far the diagonal's mean is above the rest's."""
    classes, own = tables.shape[1], np.einsum("ijj->i", tables)
    return own / classes - (tables.sum(axis=(1, 2)) - own) / (classes * (classes - 1))


def _weights(weights: np.ndarray) -> Columns:
    if weights.ndim == 1:
        return {"weight": weights}
    return (
        {"mean weight": weights.mean(axis=1)} if weights.ndim == 2 else {"own-class weight": _own_class_lead(weights)}
    )


def _measure(measure: FuzzyMeasure) -> Columns:
    return {"Shapley value": measure.shapley()} if measure.densities is None else {"density": measure.densities}


# By the name of the fitted attribute, which means the same in every model.
_PER_MEMBER: dict[str, Callable[..., Columns]] = {
    "measure_": _measure,
    "order_": lambda order: {"turn": np.argsort(order) + 1},
    "temperatures_": lambda temperatures: {"temperature": temperatures},
    "templates_": lambda templates: {"own-class support": np.einsum("jij->i", templates) / len(templates)},
    "weights_": _weights,
}
_NAMES = ("classes_", "n_members_", "member_names_")


def _number(value: float) -> str:
    return f"{value + 0:.3g}"


def _listed(entries: list[str]) -> str:
    return ", ".join(entries[:_MOST_LISTED]) + ", ..." * (len(entries) > _MOST_LISTED)


def _facts(state: Parameters) -> Iterator[str]:
    """Single numbers, and short lists of them."""
    for name, value in state.items():
        if name.startswith("_") or name in _NAMES or name in _PER_MEMBER:
            continue
        if isinstance(value, numbers.Real):
            yield f"{name} = {_number(float(value))}"
        elif isinstance(value, np.ndarray) and value.ndim == 1:
            yield f"{name} = [{_listed(list(map(_number, value)))}]"


def _walk(model: Fitted, path: tuple[int, ...] = (), depth: int = 0) -> Iterator[tuple[Fitted, tuple[int, ...], int]]:
    """Each model from the outermost in, with the numbers of the parts that lead to it."""
    yield model, path, depth
    state = model._state()
    if "combiner_" in state:
        yield from _walk(state["combiner_"], path, depth + 1)
    for k, part in enumerate(state.get("combiners_", ())[:_MOST_COLUMNS]):
        yield from _walk(part, (*path, k), depth + 1)


def _tag(path: tuple[int, ...]) -> str:
    return "".join(f"[{k}]" for k in path) + " " * bool(path)


def summarise(outermost: Fitted) -> str:
    state = outermost._state()
    members, classes = state["n_members_"], list(map(printable, state["classes_"]))
    lines = [
        printable(repr(outermost)),
        f"{members} member{'s' * (members != 1)}; {len(classes)} classes: {_listed(classes)}",
    ]
    columns: list[list[str]] = []
    for model, path, depth in _walk(outermost):
        own = model._state()
        facts = "; ".join(_facts({"threshold_": getattr(model, "threshold_", None), **own}))
        if depth:
            name = (
                f"{type(model).__name__}({own_rule!r})"
                if (own_rule := vars(model).get("rule"))
                else type(model).__name__
            )
            lines.append(f"{'  ' * depth}{_tag(path)}{name}{': ' * bool(facts)}{facts}")
        elif facts:
            lines.append(facts)
        if len(own.get("combiners_", ())) > _MOST_COLUMNS:
            lines.append(f"{'  ' * (depth + 1)}the first {_MOST_COLUMNS} of its {len(own['combiners_'])} parts:")
        for attribute in (name for name in own if name in _PER_MEMBER):
            found = _PER_MEMBER[attribute](own[attribute])
            columns += [[_tag(path) + title, *map(_number, values)] for title, values in found.items()]
    if not columns and not state["member_names_"]:
        return "\n".join(lines)
    names = ["member", *map(printable, state["member_names_"] or range(members))]
    return "\n".join([*lines, "", *aligned(list(zip(names, *columns, strict=True)))])
