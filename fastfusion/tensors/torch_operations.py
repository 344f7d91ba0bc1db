"""PyTorch's operations. This module is imported only once the caller has passed a tensor."""

from __future__ import annotations

from collections.abc import Sequence

import array_api_compat.torch as namespace
import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, bfloat16
from torch._C import _are_functorch_transforms_active, _is_tracing, _len_torch_dispatch_stack
from torch.autograd import forward_ad

from fastfusion.tensors.by_member import Array, each
from fastfusion.tensors.operations import Operations

_PLAIN_DISPATCH = Tensor.__torch_dispatch__


def is_tracing() -> bool:
    """Whether PyTorch is recording or transforming the caller's code. It has no public test for most of the ways."""
    return (
        _is_tracing()  # torch.jit.trace
        or _are_functorch_transforms_active()  # vmap, and all of torch.func
        or _len_torch_dispatch_stack() > 0  # torch.export, make_fx and the compiler's fake tensors
    )


def needs_formula(tensor: Tensor) -> bool:
    return (
        not tensor.is_cpu
        or (tensor.requires_grad and torch.is_grad_enabled())
        or forward_ad._current_level >= 0  # Forward-mode gradients do not show in `requires_grad`.
        or is_tracing()
        or type(tensor).__torch_dispatch__ is not _PLAIN_DISPATCH  # Such a subclass has no memory of its own.
    )


def plain_views(tensors: Sequence[Tensor]) -> tuple[np.ndarray, ...] | None:
    """The quickest way to the kernels, for the common case. None says only that the slower tests are needed."""
    if forward_ad._current_level >= 0 or is_tracing():
        return None
    views = []
    for tensor in tensors:
        if type(tensor) is not Tensor or tensor.requires_grad or not tensor.is_cpu or tensor.dtype is bfloat16:
            return None
        views.append(tensor.numpy())
    return tuple(views)


def operations_for(tensors: Sequence[Tensor], is_single: bool) -> TorchOperations:
    return TorchOperations(tensors[0].device, is_single)


class TorchOperations(Operations):
    has_gradients = True

    def __init__(self, device: torch.device, is_single: bool) -> None:
        super().__init__(namespace, is_single, device)
        self.device_type, self.is_on_host = device.type, device.type == "cpu"
        self.is_traced = is_tracing() or device.type == "meta"

    def floats(self, values: Array | ArrayLike) -> Array:
        if isinstance(values, Tensor):
            return values.to(self.device, self.dtype)
        return torch.tensor(values, dtype=self.dtype, device=self.device)

    def constant(self, values: np.ndarray) -> Array:
        with torch.inference_mode(False):  # A tensor made in that mode could not serve a later call with gradients.
            return self.floats(values)

    def exactly(self, values: np.ndarray) -> Array:
        # PyTorch cannot index an array of wide unsigned integers.
        return torch.tensor(values.astype(np.int64) if values.dtype.kind == "u" else values, device=self.device)

    def indicator(self, condition: Array) -> Array:
        return each(lambda row: row.to(self.dtype), condition)

    def integers(self, values: Array) -> Array:
        return values.to(torch.int64)

    def detached(self, values: Array) -> Array:
        return each(lambda row: row.detach(), values)

    def owns(self, value: object) -> bool:
        return isinstance(value, Tensor)

    def to_host(self, values: Array) -> np.ndarray:
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)

    def bounds(self, arrays: Sequence[Array]) -> np.ndarray:
        return self.to_host(torch.stack([extreme for array in arrays for extreme in array.detach().aminmax()])).reshape(
            -1, 2
        )

    def where(self, condition: Array, if_true: Array | float, if_false: Array | float) -> Array:
        return each(torch.where, condition, if_true, if_false)

    def maximum(self, first: Array, second: Array) -> Array:
        return each(torch.maximum, first, second)

    def minimum(self, first: Array, second: Array) -> Array:
        return each(torch.minimum, first, second)

    def is_nan(self, values: Array) -> Array:
        return each(lambda row: row != row, values)  # The compiler does not vectorise `isnan`.

    def softmax(self, logits: Array, are_centred: bool = False) -> Array:
        if are_centred and self.is_traced:
            return super().softmax(logits, are_centred)
        return each(lambda row: row.softmax(-1), logits)

    def log_softmax(self, logits: Array, are_centred: bool = False) -> Array:
        return each(lambda row: row.log_softmax(-1), logits)

    def matmul(self, values: Array, matrix: Array) -> Array:
        if self.device_type != "meta" and torch.is_autocast_enabled(self.device_type):
            with torch.autocast(self.device_type, enabled=False):  # Half precision would leave two or three digits.
                return each(torch.matmul, values, matrix)
        return each(torch.matmul, values, matrix)

    def moveaxis(self, values: Array, source: int, destination: int) -> Array:
        return each(lambda row: row.movedim(source, destination), values)  # `vmap` does not know its other name.

    def unstack(self, values: Array) -> list[Array]:
        return list(values.unbind())
