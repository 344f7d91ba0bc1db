"""What a call computes. The engine, the twins and the exports all read this one description."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from inspect import Parameter as Signed
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from fastfusion.execution.recipe import Recipe
from fastfusion.inputs.arrays import FLOAT32, FLOAT64, LABEL
from fastfusion.inputs.frames import check_label_order
from fastfusion.inputs.types import Name

Parameters: TypeAlias = dict[str, Any]  # by name; each rule checks its own
Example: TypeAlias = Callable[[int, int, np.random.Generator], Parameters]

_LARGEST_REMEMBERED = 2**16  # bytes of one parameter


class Kind(NamedTuple):
    """A parameter that has an entry for each member, or each class, along one of its axes."""

    per: Literal["member", "class"]
    axis: int = 0


@dataclass(frozen=True, eq=False)
class Rule:
    """A rule's declaration."""

    name: str
    function: Callable
    prepare: Callable[..., Recipe]  # takes a Setting, and the parameters by name
    parameters: Parameters  # in order, with their defaults
    kinds: Mapping[str, Kind]
    normalize: bool | None  # its default: True is always, and None is unless the caller says otherwise
    example: Example  # valid parameters for L members and c classes
    variants: tuple[Parameters, ...]  # changes to the example that call for other kernels

    @property
    def always_normalised(self) -> bool:
        return self.normalize is True

    def formula(self, normalize: bool | None = None, **given: Any) -> Formula:
        for name in given.keys() - self.parameters.keys():
            raise ValueError(f"{self.name} has no parameter {name!r}; it has {[*self.parameters, 'normalize']}")
        parameters = {**self.parameters, **given}
        for name, value in parameters.items():
            if value is Signed.empty:
                raise ValueError(f"{self.name} needs {name}: pass FixedRule({self.name!r}, {name}=...)")
        if normalize is not None and not isinstance(normalize, bool | np.bool_):
            raise TypeError(f"normalize must be True or False; got {normalize!r}")
        if self.normalize and normalize is not None and not normalize:
            raise ValueError(f"{self.name} is always normalised; leave out normalize=False")
        return Formula(self, parameters, normalize)

    def __reduce__(self) -> tuple:
        return getattr, (self.function, "rule")


class Formula(NamedTuple):
    rule: Rule
    parameters: Parameters
    normalize: bool | None = None

    @property
    def is_normalised(self) -> bool:
        """Whether its supports are its probabilities."""
        return self.rule.normalize is not False if self.normalize is None else bool(self.normalize)

    def frozen(self) -> Formula:
        """With copies of the parameters that their owner could still change."""
        copies = {name: copy.deepcopy(value) for name, value in self.parameters.items() if is_mutable(value)}
        return self._replace(parameters={**self.parameters, **copies})

    def check_order(self, members: Sequence[Name] | None, classes: Sequence[Name] | None) -> None:
        for name, value in self.parameters.items():
            check_label_order(value, name, members, classes)


def is_mutable(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.flags.writeable or is_mutable(value.base)
    return not isinstance(value, float | int | str | None) and not hasattr(value, "_is_small_and_frozen")


def fingerprint(value: object, is_fitted: bool = False) -> Hashable:
    """A key that equals another only if the values mean the same. Raises TypeError if there is none.

    A fit's arrays are read-only, so they are known by identity for as long as the caller keeps them alive.
    """
    if value is None or type(value) in (float, int, str, bool, Rule) or getattr(value, "_is_small_and_frozen", False):
        return type(value), value
    if type(value) is np.ndarray:
        if is_fitted and not is_mutable(value):
            return id(value)
        if value.dtype in (FLOAT64, FLOAT32, LABEL) and value.nbytes <= _LARGEST_REMEMBERED:
            return value.dtype, value.shape, value.tobytes()
    elif isinstance(value, list | tuple):
        if set(map(type, value)) <= {float, int, str}:
            return list, tuple(value)
        return tuple([fingerprint(entry, is_fitted) for entry in value])
    elif type(value) is dict:
        return dict, *value, *[fingerprint(entry, is_fitted) for entry in value.values()]
    elif is_fitted and hasattr(value, "_is_small_and_frozen"):
        return id(value)
    raise TypeError
