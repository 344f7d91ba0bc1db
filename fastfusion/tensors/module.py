"""A model as a PyTorch module. This module is imported only by `to_torch`."""

from __future__ import annotations

import uuid
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from fastfusion.inputs.forms import Form
from fastfusion.tensors.answering import Inspector, are_ordinary, fuse_tensors, fuse_unseen, ordinary_bounds
from fastfusion.tensors.by_member import ByMember
from fastfusion.tensors.evaluation import Task
from fastfusion.tensors.libraries import is_narrow, tensors_in
from fastfusion.tensors.preparing import Number
from fastfusion.tensors.reading import Reading, entries_of, read_tensors
from fastfusion.tensors.torch_operations import TorchOperations

Tensors: TypeAlias = Tensor | Sequence[Tensor | None] | Mapping[object, Tensor | None]

_LARGEST_LOG = 25.0  # The exponential of a learned logarithm, and its inverse, then stay far from overflow.
_forwards: weakref.WeakValueDictionary[str, _Forward] = weakref.WeakValueDictionary()


class _Forward:
    """A module's computation, without its state. A compiled graph holds no objects, so it knows this by name."""

    def __init__(
        self, task: Task, form: Form, stored_as: dict[str, str], check_shape: Callable[[int, int], object]
    ) -> None:
        self.task, self.form, self.stored_as, self.check_shape = task, form, stored_as, check_shape
        self.checked_shapes, self.name = {form.shape}, uuid.uuid4().hex
        _forwards[self.name] = self

    def __reduce__(self) -> tuple:
        return _Forward, (self.task, self.form, self.stored_as, self.check_shape)

    def __call__(self, profiles: Tensors, state: list[Tensor], is_compiled: bool = False) -> Tensor:
        tensors = tensors_in(profiles)
        if not tensors:
            raise TypeError(f"a module takes a tensor, or a list or dict of tensors; got {type(profiles).__name__}")
        xp = TorchOperations(tensors[0].device, all(map(is_narrow, entries_of(profiles))))
        xp.is_traced |= is_compiled
        reading = read_tensors(xp, profiles, self.form)
        if reading.shape not in self.checked_shapes:  # A rule that was never fitted meets its shape only here.
            self.check_shape(*reading.shape)
            self.checked_shapes.add(reading.shape)
        numbers = {
            key: _valid(xp.floats(tensor), key, name)
            for (key, name), tensor in zip(self.stored_as.items(), state, strict=True)
        }

        has_gradient = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (*tensors, *state))
        # On a CPU, guards can cost several times what the rule does. So hope for ordinary values, and mend if need be.
        is_worth_hoping = self.task.adds_logits or not (self.task.kind.is_logits or self.form.omit)
        if is_compiled and is_worth_hoping and xp.is_on_host and not has_gradient:
            result = fuse_unseen(xp, self.task, numbers, reading, ordinary_bounds(self.task))
            rows, layout = xp.rows(reading.numbers), (reading.class_axis, reading.is_one_profile)
            _mend(result, are_ordinary(xp, self.task, reading), self.name, rows, list(numbers.values()), *layout)
            return result
        return fuse_tensors(xp, self.task, numbers, reading, Inspector(profiles, self.form))


def _valid(stored: Tensor, key: str, name: str) -> Tensor:
    if name == key:
        return stored
    if name.startswith("log_"):
        return stored.clamp(-_LARGEST_LOG, _LARGEST_LOG).exp()
    return torch.where(stored < 0, -stored, stored)  # Unlike `abs`, this lets a weight of 0 learn.


@torch.compiler.allow_in_graph
def _compiled_forward(name: str, profiles: Tensors, state: list[Tensor], is_exported: bool) -> Tensor:
    """The compiler records the steps that this takes, and does not analyse its Python, which it could not follow."""
    return _forwards[name](profiles, state, is_compiled=not is_exported)


@torch.library.custom_op("fastfusion::mend", mutates_args=["result"])
def _mend(
    result: Tensor,
    is_right: Tensor,
    name: str,
    rows: list[Tensor],
    numbers: list[Tensor],
    class_axis: int | None,
    is_one_profile: bool,
) -> None:
    """Fuse again, with every guard, if the values were not ordinary. `torch.cond` would refuse views of one tensor."""
    if not is_right:
        forward, xp = _forwards[name], TorchOperations(result.device, result.dtype == torch.float32)
        reading = Reading(ByMember(rows), rows, (len(rows), rows[0].shape[-1]), class_axis, is_one_profile)
        result.copy_(fuse_unseen(xp, forward.task, dict(zip(forward.stored_as, numbers, strict=True)), reading))


class FusionModule(torch.nn.Module):
    """What `model.to_torch()` returns. It takes what the model takes, and a later fit of the model does not change it.

    Whatever was fitted is in its `state_dict`. A trainable module learns a temperature as `log_<name>`, and weights
    that must not be negative as `signed_<name>`, of which it uses the absolute values.
    """

    def __init__(
        self,
        task: Task,
        numbers: Mapping[str, Number],
        form: Form,
        check_shape: Callable[[int, int], object],
        trainable: bool,
        description: str,
    ) -> None:
        super().__init__()
        stored_as = {}
        for key, (value, argument) in numbers.items():
            training = argument.training if trainable else None
            if training == "positive":
                name, value = f"log_{key}", np.log(value)
            else:
                name = f"signed_{key}" if training == "weights" and value.min() >= 0 else key
            tensor = torch.tensor(value, dtype=torch.get_default_dtype())
            if training is None:
                self.register_buffer(name, tensor)
            else:
                self.register_parameter(name, torch.nn.Parameter(tensor))
            stored_as[key] = name
        self._forward, self._description = _Forward(task, form, stored_as, check_shape), description

    def extra_repr(self) -> str:
        return f"{self._description}, output={self._forward.task.output!r}"

    def forward(self, profiles: Tensors) -> Tensor:
        state = [getattr(self, name) for name in self._forward.stored_as.values()]
        if torch.compiler.is_dynamo_compiling():
            return _compiled_forward(self._forward.name, profiles, state, torch.compiler.is_exporting())
        return self._forward(profiles, state)
