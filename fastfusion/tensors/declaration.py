"""Declaring a rule's array formula, and how each of the rule's parameters reaches it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from fastfusion.input_kinds import InputKind
from fastfusion.tensors.by_member import Array
from fastfusion.tensors.operations import Operations
from fastfusion.tensors.profile import Logs

# It takes a `Profile` and its arguments, and gives (..., classes) supports, their `Logs`, or a tuple of final results.
ArrayFunction: TypeAlias = Callable[..., Array | Logs]
_Function = TypeVar("_Function", bound=ArrayFunction)


def _as_floats(value: Any, kind: InputKind) -> np.ndarray | None:
    return None if value is None else np.array(value, np.float64)


def _scaled_to_one(value: Any, kind: InputKind) -> np.ndarray | None:
    """Only their ratios matter, and float32 could not hold every scale that float64 does."""
    if value is None:
        return None
    weights = np.array(value, np.float64)
    largest = np.abs(weights).max()
    return weights if 1e-6 < largest < 1e6 else weights / largest


def _less_the_largest(value: Any, kind: InputKind) -> np.ndarray | None:
    """A constant that all classes share changes nothing, but a large one would cost float32 its digits."""
    if value is None:
        return None
    bias = np.array(value, np.float64)
    return bias if np.abs(bias).max() < 100 else np.maximum(bias / 2 - bias.max() / 2, -1e25) * 2


def _log_unless_zero(value: Any, kind: InputKind) -> np.ndarray | None:
    return np.log(np.array(value, np.float64)) if value is not None and np.any(value) else None


class Argument(NamedTuple):
    """How an argument of an array formula is made from one of its rule's parameters.

    A parameter on the host has passed the rule's own checks. `from_host` turns it into an array of numbers, which is
    copied to each device once and which a module keeps in its state, or into any other value, which is passed as it
    is. A parameter that is a tensor goes through `from_tensor` on every call instead, and so gets its gradient.
    """

    from_host: Callable[[Any, InputKind], object] = _as_floats
    from_tensor: Callable[[Operations, Array], Array] | None = lambda xp, tensor: tensor  # None reads it on the host.
    # Traced code cannot run the rule's checks on a tensor, so it gives NaN unless this is True of every entry.
    is_valid: Callable[[Operations, Array, InputKind], Array] = lambda xp, tensor, kind: xp.abs(tensor) < math.inf
    stand_in: Callable[[tuple[int, ...]], np.ndarray] = np.ones  # Valid values, on which to check a tracer's shape.
    # Whether a trainable module learns it. "weights" stay non-negative, unless some were negative to begin with.
    training: Literal["free", "weights", "positive"] | None = None
    source: str | None = None  # The rule's parameter, if its name is not the argument's.


def _is_positive(xp: Operations, tensor: Array, kind: InputKind) -> Array:
    return (tensor > 0) & (tensor < math.inf)


def _is_a_share(xp: Operations, tensor: Array, kind: InputKind) -> Array:
    return (tensor >= 0) & (tensor < math.inf) & (xp.max(tensor) > 0)


FIXED = Argument()
COEFFICIENTS = Argument(training="free")
BIAS = Argument(_less_the_largest, training="free")
SHARES = Argument(_scaled_to_one, is_valid=_is_a_share, training="weights")
TEMPERATURE = Argument(is_valid=_is_positive, training="positive")
POSITIVE = Argument(is_valid=_is_positive)
# The logarithm of a parameter in [0, 1], or None for 0. Float32 can hold it where it could not hold the parameter.
LOGARITHM = Argument(
    _log_unless_zero, lambda xp, tensor: xp.guarded_log(tensor), lambda xp, tensor, kind: (tensor >= 0) & (tensor <= 1)
)


class ArrayFormula(NamedTuple):
    function: ArrayFunction
    arguments: dict[str, Argument]
    adds_logits: bool


ARRAY_FORMULAS: dict[str, ArrayFormula] = {}


def array_formula(rule: str, *, adds_logits: bool = False, **arguments: Argument) -> Callable[[_Function], _Function]:
    """Declare the formula that runs a rule in PyTorch, JAX, CuPy and ONNX.

    The function takes a `Profile`, and then these arguments by name. The rule's other parameters are passed as they
    are, and a composite rule also gets its `parts`. It may branch on anything but the values in an array.

    `adds_logits` says that ordinary logits need no softmax of their own under this rule. Compiled code then tests for
    those first, since its guards against infinities would cost several times what the rule does.
    """

    def enter(function: _Function) -> _Function:
        ARRAY_FORMULAS[rule] = ArrayFormula(function, arguments, adds_logits)
        return function

    return enter
