"""The decorator that gives each rule the arguments that they all share."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from ._batch import Calculation
from ._parameters import PerMember, batch_of
from ._reading import Array, Input, Profiles, stack

# Takes a batch and the rule's own parameters, checks them, and gives the formula.
Definition = Callable[..., Calculation]
RULES: dict[str, Definition] = {}
Twin = Callable[..., Array]


def _written(result: Array, out: ArrayLike) -> Array:
    target = np.asarray(out)  # A tensor's own memory.
    if not hasattr(out, "dtype") or target.shape != result.shape or target.dtype != result.dtype:
        raise ValueError(f"out must be an array of shape {result.shape} and type {result.dtype}")
    target[...] = result
    return target


def twin(normalize: bool | None = False) -> Callable[[Definition], Twin]:
    """`normalize` is the rule's default: None normalises unless told not to, and True always does."""
    default = normalize

    def decorate(rule: Definition) -> Twin:
        def call(
            profiles: Profiles,
            *parameters: object,
            normalize: bool | None = None,
            nan_policy: Literal["raise", "omit"] = "raise",
            member_axis: int | None = None,
            out: ArrayLike | None = None,
            threads: int | None = None,
            input: Input = "probabilities",
            class_axis: int | None = None,
            temperature: PerMember | None = None,
            sanity_check: bool = True,
            **keywords: object,
        ) -> Array:
            scaled = bool(default is not False if normalize is None else normalize)
            if default and not scaled:
                raise ValueError(f"{rule.__name__} is always normalised: leave normalize out")
            given = stack(profiles, input, member_axis, class_axis)
            multi_label = input.startswith("multilabel") and not normalize
            batch = batch_of(given, input, nan_policy, temperature)
            batch = replace(batch, normalize=scaled and not multi_label, multi_label=multi_label)
            supports = batch.fuse(rule(batch, *parameters, **keywords)).supports
            if multi_label and scaled:
                supports = supports.clip(0, 1)
            with np.errstate(over="ignore", under="ignore"):
                result = supports.reshape(*given.values.shape[:-2], batch.n_classes).astype(given.values.dtype)
            result = np.moveaxis(result, -1, given.class_place) if given.single is None else result[..., 1]
            return result.copy() if out is None else _written(result, out)

        first, *shared = inspect.signature(call).parameters.values()
        _, *parameters = inspect.signature(rule).parameters.values()
        signature = inspect.Signature([first, *parameters, *shared[1:-1]], return_annotation=Array)
        RULES[rule.__name__] = rule
        functools.update_wrapper(call, rule, ("__module__", "__name__", "__qualname__", "__doc__"))
        vars(call)["__signature__"] = signature
        return call

    return decorate
