"""Calls that the kernels cannot serve: those with a gradient, a tracer or another device. They run array formulas."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from fastfusion.engine.recipe import Meaning, Setup
from fastfusion.errors import warn
from fastfusion.execution.formula import Formula, Names
from fastfusion.execution.sinks import require_labels
from fastfusion.inputs.arrays import FLOAT32, FLOAT64
from fastfusion.inputs.forms import Form
from fastfusion.inputs.frames import is_frame, is_series
from fastfusion.inputs.source import Source
from fastfusion.inputs.types import Fused, Profiles
from fastfusion.tensors.answering import Inspector, fuse_tensors, labels_from_columns
from fastfusion.tensors.by_member import Array
from fastfusion.tensors.declaration import ARRAY_FORMULAS
from fastfusion.tensors.evaluation import Task
from fastfusion.tensors.libraries import is_narrow, needs_formula, operations_for, tensor_library, tensors_in, to_host
from fastfusion.tensors.operations import Operations
from fastfusion.tensors.preparing import Number, prepare
from fastfusion.tensors.reading import Reading, entries_of, read_tensors

if TYPE_CHECKING:
    import torch

_REMEMBERED = 64


class CallLike(Protocol):
    """What is used of a `Call`, which imports this module."""

    formula: Formula
    form: Form
    output: Any

    def read(self, profiles: Profiles) -> Source: ...

    def setup(
        self,
        members: int,
        classes: int,
        dtype: np.dtype = ...,
        meaning: Meaning | None = ...,
        names: tuple[Names, Names] | None = ...,
    ) -> Setup: ...


def _tensor_parameters(formula: Formula) -> list[Array]:
    return [tensor for value in formula.values() for tensor in tensors_in(value)]


def holds_tensors(formula: Formula) -> bool:
    """Whether a parameter is a tensor, which an optimiser may change in place between calls."""
    return bool(_tensor_parameters(formula))


def takes_formula(call: CallLike, profiles: Profiles) -> bool:
    """Whether this call must run as an array formula, since the kernels would lose a gradient or cannot read it."""
    tensors = tensors_in(profiles)
    if any(map(needs_formula, tensors)):
        return True
    parameters = list(filter(needs_formula, _tensor_parameters(call.formula)))
    if tensors or call.output == "function":
        return bool(parameters)
    # A model answers NumPy arrays with NumPy arrays, for as long as its parameters have values.
    return any(to_host(parameter) is None for parameter in parameters)


def without_tensors(formula: Formula) -> Formula:
    """With NumPy arrays in place of tensors. A tracer has no values, so valid ones of its shape stand in for them."""
    arguments = ARRAY_FORMULAS[formula.rule.name].arguments if formula.rule.name in ARRAY_FORMULAS else {}
    stand_ins = {
        argument.source or name: argument.stand_in for name, argument in arguments.items() if argument.from_tensor
    }

    def on_host(value: Any, name: str, stand_in: Callable[[tuple[int, ...]], np.ndarray] | None) -> Any:
        if not tensors_in(value):
            return value
        if isinstance(value, Mapping):
            return {key: on_host(entry, name, stand_in) for key, entry in value.items()}
        if isinstance(value, list | tuple):
            return [on_host(entry, name, stand_in) for entry in value]
        values = to_host(value)
        if values is not None:
            return values[()]
        if stand_in is None:
            raise TypeError(f"{name} decides which steps {formula.rule.name} takes, so it cannot be a traced tensor")
        return stand_in(tuple(map(int, value.shape)))[()]

    return formula._replace(
        parameters={name: on_host(value, name, stand_ins.get(name)) for name, value in formula.parameters.items()},
        temperatures=on_host(formula.temperatures, "temperature", np.ones),
        parts=tuple(map(without_tensors, formula.parts)),
    )


def _with_formula(call: CallLike, formula: Formula) -> CallLike:
    other = copy.copy(call)
    other.formula = formula
    return other


class TensorCall:
    """A `Call`'s counterpart for tensors. `takes_rows` and `dtype` are for a scorer."""

    def __init__(self, call: CallLike, takes_rows: bool = False, dtype: np.dtype | None = None) -> None:
        self._call, self._takes_rows, self._dtype = call, takes_rows, dtype
        self._prepared: dict[Hashable, tuple[Task, dict[str, Number], str | None]] = {}
        self._constants: dict[Hashable, dict[str, Array]] = {}

    def __call__(self, profiles: Profiles, out: object = None) -> Fused:
        call = self._call
        if out is not None:
            raise ValueError(
                "out is for plain arrays on the CPU, but this call has a gradient, a tracer or another device; "
                "leave it out"
            )
        xp = self._operations(profiles)
        reading = read_tensors(xp, profiles, call.form, self._takes_rows)
        task, numbers, is_valid = self._prepare(xp, reading)
        inspector = Inspector(profiles, call.form, call.read)
        result = fuse_tensors(xp, task, numbers, reading, inspector)
        if is_valid is not None:
            return _blanked_unless(xp, is_valid, result, call.output)
        if call.form.omit and not xp.is_traced and (call.output == "labels" or isinstance(call.output, int)):
            columns = result if call.output == "labels" else result[..., -1]
            if bool(xp.namespace.any(columns < 0)):
                require_labels(xp.to_host(columns), call.form, lambda: inspector.source(xp))
        return result

    def _operations(self, profiles: Any) -> Operations:
        members = profiles.values() if isinstance(profiles, Mapping) else profiles
        for member in members if isinstance(profiles, Mapping | list | tuple) else [profiles]:
            if is_frame(member) or is_series(member) or hasattr(member, "dask"):
                raise TypeError(
                    f"a {type(member).__name__} cannot meet a tensor that has a gradient, a tracer or another device; "
                    "make every member a tensor, or detach the tensors and move them to the CPU"
                )
        entries = entries_of(profiles)
        is_single = bool(entries) and all(map(is_narrow, entries))
        tensors = tensors_in(profiles) + list(filter(needs_formula, _tensor_parameters(self._call.formula)))
        return operations_for(tensors, is_single if self._dtype is None else self._dtype == FLOAT32)

    def _prepare(self, xp: Operations, reading: Reading) -> tuple[Task, dict[str, Array], Array | None]:
        """The task, its numbers on the device, and in traced code whether the tensors among those are valid."""
        call, is_fixed = self._call, not holds_tensors(self._call.formula)
        key = reading.shape, xp.is_single, None if reading.member_names is None else tuple(reading.member_names)
        prepared = self._prepared.get(key)
        if prepared is None:
            names = call.form.members if reading.member_names is None else reading.member_names, call.form.classes
            on_host = without_tensors(call.formula)
            dtype = FLOAT32 if xp.is_single else FLOAT64
            warning = _with_formula(call, on_host).setup(*reading.shape, dtype, None, names).recipe.warning
            given, on_host = (formula.by_position(*names, call.form.omit) for formula in (call.formula, on_host))
            prepared = (*prepare(given, on_host, call.form, call.output), warning)
            if is_fixed:
                _remember(self._prepared, key, prepared)
        task, numbers, warning = prepared
        if warning:
            warn(warning)

        # Arrays that are made during a trace belong to that trace, so they are not kept.
        place, may_keep = (key, type(xp).__name__, str(xp.device)), is_fixed and not xp.is_traced
        if may_keep and (kept := self._constants.get(place)) is not None:
            return task, kept, None
        on_device, is_valid = {}, None
        for name, (value, argument) in numbers.items():
            if not tensors_in(value) or argument.from_tensor is None:
                on_device[name] = xp.constant(value)
                continue
            tensor = _as_one_tensor(xp, value)
            on_device[name] = argument.from_tensor(xp, tensor)
            if xp.is_traced:
                is_this_valid = xp.namespace.all(argument.is_valid(xp, xp.detached(tensor), task.kind))
                is_valid = is_this_valid if is_valid is None else is_valid & is_this_valid
        if may_keep:
            _remember(self._constants, place, on_device)
        return task, on_device, is_valid


def _blanked_unless(xp: Operations, is_valid: Array, result: Array, output: str | int) -> Array:
    if isinstance(result, tuple):
        return tuple(_blanked_unless(xp, is_valid, part, output) for part in result)
    if isinstance(output, int):
        return xp.where(is_valid, result, xp.floats([math.nan] * output + [-1] * output))
    return xp.where(is_valid, result, -1 if output == "labels" else math.nan)


def _as_one_tensor(xp: Operations, value: Array) -> Array:
    if isinstance(value, list | tuple):
        return xp.stack([_as_one_tensor(xp, entry) for entry in value])
    return xp.floats(value if xp.owns(value) or not tensor_library(value) else to_host(value))


def _remember(memory: dict, key: Hashable, value: object) -> None:
    if len(memory) >= _REMEMBERED:
        memory.clear()
    memory[key] = value


def tensor_labels(columns: Array, classes: np.ndarray | None) -> Fused:
    """The classes at column numbers that a `TensorCall` gave. None stands for the numbers themselves."""
    xp = operations_for([columns], is_single=True)
    return xp.integers(columns) if classes is None else labels_from_columns(xp, columns, classes)


def torch_module(call: CallLike, trainable: bool, description: str) -> torch.nn.Module:
    """The call as a module, with copies of its parameters. Its output is "proba", "log_proba" or "supports"."""
    try:
        from fastfusion.tensors.module import FusionModule
    except ModuleNotFoundError as error:
        raise ImportError(f"to_torch needs {error.name}: run pip install torch") from error
    if not isinstance(trainable, bool | np.bool_):
        raise TypeError(f"trainable must be True or False; got {trainable!r}")
    call = _with_formula(call, without_tensors(call.formula).frozen())
    members, classes = call.formula.names_or(call.form.members, call.form.classes)
    form = call.form._replace(members=None if members is None else list(members))
    if form.shape is not None:
        call.setup(*form.shape)
    formula = call.formula.by_position(members, classes, form.omit)
    task, numbers = prepare(formula, formula, form, call.output)
    return FusionModule(task, numbers, form, call.setup, bool(trainable), description)
