"""The table of rules, from which tests, benchmarks, `FixedRule` and the command line learn of each."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from fastfusion.execution.program import Recipe

NanPolicy = Literal["raise", "omit"]
Example = Callable[[int, int, np.random.Generator], dict[str, Any]]
Function = TypeVar("Function", bound=Callable[..., Any])

COMMON_KEYWORDS = ("normalize", "nan_policy", "member_axis", "out", "threads")
_COMMON_DOCS = """Other Parameters
----------------
profiles : array (..., L, c), or a list or dict with one array or frame (n, ..., c) per member
    The supports, in [0, 1], that L members give to c classes.
normalize : bool
    Whether to divide each sample's result by its sum.
nan_policy : "raise" or "omit"
    With "omit", a member whose row holds a NaN is absent for that sample.
member_axis : int, optional
    The axis of an array that the members lie on; by default the last but one.
out : array (..., c), optional
    Where to put the result.
threads : int, optional
    The most threads to use; by default as many as Numba allows.

Returns
-------
array (..., c), or a frame for frames
    The fused supports: float32 for float32 and float16 input, else float64.

"""


class Rule(NamedTuple):
    name: str
    function: Callable[..., Any]
    prepare: Callable[..., Recipe]  # takes a Setting, then the rule's own parameters
    parameters: tuple[str, ...]  # their names, in order
    example: Example  # valid keyword arguments for L members and c classes
    variants: tuple[dict[str, Any], ...]  # changes to the example that call for other kernels
    always_normalised: bool


RULES: dict[str, Rule] = {}


def declare(
    prepare: Callable[..., Recipe],
    example: Example = lambda members, classes, rng: {},
    variants: tuple[dict[str, Any], ...] = (),
) -> Callable[[Function], Function]:
    """Enter a public function in `RULES`, and add the common keywords to its docstring."""

    def enter(function: Function) -> Function:
        signature = inspect.signature(function).parameters
        own = tuple(name for name in list(signature)[1:] if name not in COMMON_KEYWORDS)
        always = signature["normalize"].default is True
        RULES[function.__name__] = Rule(function.__name__, function, prepare, own, example, variants, always)
        if function.__doc__:
            function.__doc__ = inspect.cleandoc(function.__doc__).replace("Examples\n", _COMMON_DOCS + "Examples\n")
        return function

    return enter
