"""What a call computes. The engine, the twins and the exports all read this one description."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from inspect import Parameter as Signed
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.engine.recipe import Recipe
from fastfusion.inputs.arrays import FLOAT32, FLOAT64, LABEL, is_tensor, library_of
from fastfusion.inputs.frames import check_label_order
from fastfusion.inputs.names import NameIndex
from fastfusion.inputs.types import Name

Parameters: TypeAlias = dict[str, Any]  # by name; each rule checks its own
Names: TypeAlias = Sequence[Name] | np.ndarray | None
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

    def formula(self, normalize: bool | None = None, **given: Any) -> Formula:
        if unknown := [name for name in given if name not in self.parameters]:
            raise ValueError(f"{self.name} has no parameter {unknown[0]!r}; it has {[*self.parameters, 'normalize']}")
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
    parts: tuple[Formula, ...] = ()  # what a composite rule runs
    temperatures: Any = None  # one, or one for each member: its supports become softmax(log d / T)
    temperature: float = 1.0  # the normalised result becomes softmax(log μ / T)
    costs: np.ndarray | None = None  # the label has the least μ @ costs, or for (c,) the largest μ * costs

    @property
    def is_normalised(self) -> bool:
        """Whether its supports are its probabilities."""
        is_asked = self.rule.normalize is not False if self.normalize is None else bool(self.normalize)
        return is_asked or self.temperature != 1

    def values(self) -> Iterator[object]:
        """All that it was given, and its parts."""
        yield from (*self.parameters.values(), self.temperatures, self.costs)
        for part in self.parts:
            yield from part.values()

    def frozen(self) -> Formula:
        """With copies of whatever their owner could still change. Tensors stay, since they may need a gradient."""
        return self._replace(
            parameters={name: _copied(value) for name, value in self.parameters.items()},
            parts=tuple(map(Formula.frozen, self.parts)),
            temperatures=_copied(self.temperatures),
            costs=_copied(self.costs),
        )

    def depends_on_order(self) -> bool:
        """Whether some parameter tells the members apart by their position alone."""
        # A fuzzy measure and a cascade's order are about the members too, though they have no axis for them.
        names = ["measure", "order", *(name for name, kind in self.rule.kinds.items() if kind.per == "member")]
        given = (value for value in (*map(self.parameters.get, names), self.temperatures) if value is not None)
        is_positional = any(not (np.isscalar(value) or _is_named(value)) for value in given)
        return is_positional or any(part.depends_on_order() for part in self.parts)

    def has_names(self) -> bool:
        """Whether it matters what the members and classes are called."""
        return any(map(_is_named, self.values()))

    def names_or(self, members: Names, classes: Names) -> tuple[Names, Names]:
        """These names, or where there are none yet those that a parameter has, so that the rest can be checked."""
        found = {
            kind.per: list(given)
            for name, kind in self.rule.kinds.items()
            if isinstance(given := self.parameters[name], Mapping)
        }
        return found.get("member") if members is None else members, found.get("class") if classes is None else classes

    def by_position(self, members: Names, classes: Names, omit: bool = False) -> Formula:
        """With the parameters that were given by name put in the order of the members, or of the classes."""

        def placed(value: Any, name: str, kind: Kind | None) -> Any:
            if getattr(value, "member_names", None) is not None:  # a fuzzy measure
                return value.for_members(members, omit)
            check_label_order(value, name, members, classes)
            if not isinstance(value, Mapping):
                return value
            if kind is None:
                raise TypeError(
                    f"{name} has no entry for each member under {self.rule.name}, so it cannot be given by name"
                )
            return in_order(value, name, kind, members if kind.per == "member" else classes, omit)

        return self._replace(
            parameters={
                name: placed(value, name, self.rule.kinds.get(name)) for name, value in self.parameters.items()
            },
            temperatures=placed(self.temperatures, "temperature", Kind("member")),
            parts=tuple(part.by_position(members, classes, omit) for part in self.parts),
        )


def _is_named(parameter: object) -> bool:
    is_labelled = isinstance(parameter, Mapping) or library_of(parameter) == "pandas"
    return is_labelled or getattr(parameter, "member_names", None) is not None


def in_order(given: ArrayLike | Mapping, name: str, kind: Kind, names: Names, omit: bool = False) -> ArrayLike:
    """A parameter's entries in the order of the names, if it is a dict."""
    if not isinstance(given, Mapping):
        check_label_order(given, name, names)
        return given
    plural = "members" if kind.per == "member" else "classes"
    if names is None:
        source = "a dict, or as a frame of binary scores" if kind.per == "member" else "frames, or fit a FixedRule"
        raise ValueError(f"{name} is given by name, but these {plural} have no names; pass them as {source}")
    names = names.tolist() if isinstance(names, np.ndarray) else names
    index, values = NameIndex(list(given)), list(given.values())
    places = [index.find(key) for key in names]
    lacking = [key for key, place in zip(names, places, strict=True) if place is None]
    if lacking:
        raise ValueError(f"{name} has no entry for the {plural} {lacking}; it names {list(given)}")
    # A dict of members may leave out those that are absent.
    if len(given) > len(names) and not (omit and kind.per == "member"):
        unknown = [key for place, key in enumerate(given) if place not in places]
        raise ValueError(f"{name} names {unknown}, which are not among the {plural} {list(names)}; rename or drop them")
    entries = [values[place] for place in places if place is not None]
    return np.moveaxis(np.array(entries), 0, kind.axis) if kind.axis else entries


def immutable(array: np.ndarray) -> np.ndarray:
    """The same values, in memory that nobody can write to. A read-only flag can be undone, or bypassed by a view."""
    if array.dtype.hasobject or not array.nbytes:  # these cannot lie in a bytes object
        array.setflags(write=False)
        return array
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape) if is_mutable(array) else array


def is_mutable(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.flags.writeable or value.base is None or is_mutable(value.base)
    return not isinstance(value, float | int | str | bytes | None) and not hasattr(value, "_is_small_and_frozen")


def _copied(value: Any) -> Any:
    if type(value) is dict:
        return {name: _copied(entry) for name, entry in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_copied, value))
    return copy.deepcopy(value) if is_mutable(value) and not is_tensor(value) else value


def fingerprint(value: object) -> Hashable:
    """A key that equals another only if the values mean the same. Raises TypeError if there is none."""
    if value is None or type(value) in (float, int, str, bool, Rule) or getattr(value, "_is_small_and_frozen", False):
        return type(value), value
    if type(value) is np.ndarray:
        if value.dtype in (FLOAT64, FLOAT32, LABEL) and value.nbytes <= _LARGEST_REMEMBERED:
            return value.dtype, value.shape, value.tobytes()
    elif isinstance(value, list | tuple):
        if set(map(type, value)) <= {float, int, str}:
            return list, tuple(value)
        return tuple(map(fingerprint, value))
    elif type(value) is dict:
        return dict, *value, *map(fingerprint, value.values())
    raise TypeError
