"""A model as a PyTorch module. This module is imported only by `to_torch`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch

from fastfusion.inputs.forms import Form
from fastfusion.tensors.answering import Inspector, fuse_tensors
from fastfusion.tensors.evaluation import Task
from fastfusion.tensors.libraries import is_narrow
from fastfusion.tensors.preparing import Number
from fastfusion.tensors.reading import entries_of, read_tensors
from fastfusion.tensors.torch_operations import TorchOperations

_LARGEST_LOG = 25.0  # of a learned temperature, whose exponential and its inverse then stay far from overflow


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
        self._task, self._form, self._description = task, form._replace(classes=None), description
        self._check_shape, self._checked_shapes = check_shape, {form.shape}
        self._stored_as: dict[str, str] = {}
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
            self._stored_as[key] = name

    def extra_repr(self) -> str:
        return f"{self._description}, output={self._task.output!r}"

    def forward(
        self, profiles: torch.Tensor | Sequence[torch.Tensor | None] | Mapping[object, torch.Tensor | None]
    ) -> torch.Tensor:
        entries = entries_of(profiles)
        tensors = [entry for entry in entries if isinstance(entry, torch.Tensor)]
        if not tensors:
            raise TypeError(f"a module takes a tensor, or a list or dict of tensors; got {type(profiles).__name__}")
        xp = TorchOperations(tensors[0].device, all(is_narrow(entry) for entry in entries))
        reading = read_tensors(xp, profiles, self._form)
        if self._form.shape is None:
            self._check_parameters(*reading.shape)
        numbers = {key: self._valid(xp, key, name) for key, name in self._stored_as.items()}
        return fuse_tensors(xp, self._task, numbers, reading, Inspector(profiles, self._form))

    def _valid(self, xp: TorchOperations, key: str, name: str) -> torch.Tensor:
        stored = xp.floats(getattr(self, name))
        if name == key:
            return stored
        if name.startswith("log_"):
            return stored.clamp(-_LARGEST_LOG, _LARGEST_LOG).exp()
        return torch.where(stored < 0, -stored, stored)  # Unlike `abs`, this lets a weight of 0 learn.

    @torch.compiler.assume_constant_result
    def _check_parameters(self, members: int, classes: int) -> bool:
        """A rule that was never fitted meets its shape only here. The compiler runs this check, and leaves it out."""
        if (members, classes) not in self._checked_shapes:
            self._check_shape(members, classes)
            self._checked_shapes.add((members, classes))
        return True
