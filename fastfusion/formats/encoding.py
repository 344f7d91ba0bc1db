"""Models as JSON and arrays. docs/model-files.md defines the format, which every later release must read."""

from __future__ import annotations

import datetime
import decimal
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from inspect import Parameter
from typing import Any, ClassVar, NamedTuple, Protocol, TypeAlias, TypeVar, runtime_checkable

import numpy as np

from fastfusion.execution.formula import Parameters
from fastfusion.formats.frozen import Frozen, frozen_model
from fastfusion.inputs.arrays import is_tensor, library_of, real_array
from fastfusion.inputs.checks import check_limit
from fastfusion.migrations import upgraded
from fastfusion.rules import RULES
from fastfusion.rules.measure import FuzzyMeasure

ARRAY_KINDS = "biufUSMm"
# A file need not hold a value for each member, so its size does not bound what checking it would allocate.
_MOST_MEMBERS = 2**20
_DEEPEST = 64  # values within values
# Types that are kept as text: how to write and how to read each.
_AS_TEXT: dict[type, tuple[Callable[[Any], str], Callable[[str], Any]]] = {
    float: (repr, float),
    bytes: (bytes.hex, bytes.fromhex),
    datetime.date: (datetime.date.isoformat, datetime.date.fromisoformat),
    datetime.datetime: (datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    decimal.Decimal: (str, decimal.Decimal),
}
_READERS = {kind.__name__.lower(): read for kind, (_, read) in _AS_TEXT.items()}


@runtime_checkable
class Model(Protocol):
    """What a file needs of an estimator."""

    member_axis: int | None
    _FITTED: ClassVar[tuple[str, ...]]

    @classmethod
    def _defaults(cls) -> Parameters: ...
    def get_params(self, deep: bool = True) -> Parameters: ...
    def set_params(self, **parameters: Any) -> Model: ...
    def _state(self) -> Parameters: ...
    def _adopt(self, state: Parameters) -> Model: ...
    def _check_state(self) -> None: ...
    def _require_something_learned(self) -> None: ...


T = TypeVar("T")
Json: TypeAlias = Any  # or what it stands for; a reader checks each part as it takes it
FindModel: TypeAlias = Callable[[str], "type[Model] | None"]


class _Reading(NamedTuple):
    unused: dict[int, np.ndarray]
    find_model: FindModel
    version: int
    depth: int


class UnknownName(ValueError):
    """A class, parameter, attribute or tag that a later release may have added."""


def _check_member_count(count: int) -> None:
    check_limit("the number of members in a model file", count, _MOST_MEMBERS, "check the order of the axes")


def rule_name(value: T) -> T | str:
    """A rule function's name. Anything else comes back as it is."""
    names = (name for name, rule in RULES.items() if rule.function is value)
    return next(names, value) if callable(value) else value


def _check_depth(depth: int) -> None:
    check_limit("the depth to which a model file nests", depth, _DEEPEST, "wrap fewer models in each other")


@dataclass
class Encoder:
    """Turns values into JSON. Their arrays go into `arrays`, and are named by their position there."""

    arrays: list[np.ndarray] = field(default_factory=list)

    def _model(self, model: Model, depth: int) -> Json:
        _check_member_count(getattr(model, "n_members_", 0))
        name, parameters, state = type(model).__name__, model.get_params(deep=False), model._state()
        only_for_fits = getattr(model, "_FIT_ONLY", ())
        return {
            "class": name,
            "parameters": {
                key: self._fit_setting(entry, depth) if key in only_for_fits else self.encode(entry, depth)
                for key, entry in parameters.items()
            },
            "fitted": {key.strip("_"): self.encode(entry, depth) for key, entry in state.items()},
        }

    def _fit_setting(self, value: object, depth: int) -> Json:
        """A splitter or a scorer is code. No prediction needs it, so the file keeps a text, which a refit refuses."""
        count = len(self.arrays)
        try:
            return self.encode(value, depth)
        except TypeError:
            del self.arrays[count:]
            described = re.sub(r" at 0x\w+", "", repr(value))  # an address would make equal models give unequal files
            return f"<{described}, which a model file cannot hold>"

    def encode(self, value: Any, depth: int = 0) -> Json:
        _check_depth(depth := depth + 1)
        value = rule_name(value)  # a file holds no code, and a rule's name means the same
        kind = type(value)
        if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
            return value
        if kind is list:
            return [self.encode(entry, depth) for entry in value]
        if kind in _AS_TEXT:
            return {kind.__name__.lower(): _AS_TEXT[kind][0](value)}
        if kind in (tuple, range):
            return {"tuple": [self.encode(entry, depth) for entry in value]}
        if isinstance(value, Mapping):
            return {"dict": [self.encode(list(pair), depth) for pair in value.items()]}
        if isinstance(value, datetime.datetime) and not getattr(value, "nanosecond", 0):  # such as a pandas Timestamp
            return {"datetime": value.isoformat()}
        if is_tensor(value):
            return self.encode(real_array(value, "a parameter"), depth - 1)
        if library_of(value) in ("pandas", "polars") and hasattr(value, "shape"):
            return self.encode(np.asarray(value), depth - 1)
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in ARRAY_KINDS:
            self.arrays.append(np.asarray(value))
            return {"array" if isinstance(value, np.ndarray) else "scalar": len(self.arrays) - 1}
        if isinstance(value, np.ndarray) and value.ndim == 1:
            return {"objects": [self.encode(entry, depth) for entry in value.tolist()]}
        if kind is FuzzyMeasure:
            names = None if value.member_names is None else list(value.member_names)
            parts = {"values": value._values, "lambda": value.lam, "members": names}
            return {"measure": {key: self.encode(part, depth) for key, part in parts.items()}}
        if hasattr(value, "_score_func"):  # a scorer of scikit-learn, whose text still gives its title and direction
            return repr(value)
        if (frozen := frozen_model(value)) is not None:
            return {"frozen": self.encode(frozen, depth)}
        if isinstance(value, Model) and kind.__module__.partition(".")[0] == "fastfusion":
            return {"model": self._model(value, depth)}
        raise TypeError(
            f"a model file cannot hold {value!r}, of the type {kind.__name__}; use numbers, text, dates or tuples of "
            "them as names, and fastfusion's own classes as models"
        )


def _expect(value: Json, kind: type[T], what: str) -> T:
    if type(value) is not kind:
        raise ValueError(f"{what} should be of the type {kind.__name__}, not {type(value).__name__}")
    return value


def _decode_model(fields: Json, reading: _Reading) -> Model:
    kind = reading.find_model(fields["class"])
    if kind is None:
        raise UnknownName(f"the model {fields['class']!r}")
    attribute_of = {name.strip("_"): name for name in kind._FITTED}
    stored = fields["parameters"] | {attribute_of.get(key, f"{key}_"): entry for key, entry in fields["fitted"].items()}
    decoded = {name: _decode(entry, reading) for name, entry in stored.items()}
    attributes = upgraded(fields["class"], decoded, reading.version)
    state = {name: attributes.pop(name) for name in kind._FITTED if name in attributes}
    model = kind(*(attributes[name] for name, default in kind._defaults().items() if default is Parameter.empty))
    for name, value in attributes.items():
        if name.endswith("_"):
            raise UnknownName(f"the fitted attribute {name[:-1]!r}")
        try:
            model.set_params(**{name: value})
        except ValueError:
            raise UnknownName(f"the parameter {name!r}") from None
    if "n_members_" in state:
        _check_member_count(_expect(state["n_members_"], int, "n_members"))
        names = state["member_names_"]
        if names is not None and len(_expect(names, list, "member_names")) != state["n_members_"]:
            raise ValueError("the members' count and names disagree")
    if model.member_axis is not None and not isinstance(model.member_axis, int | np.integer):
        raise ValueError(f"member_axis is {model.member_axis!r}")
    model._adopt(state)
    model._check_state()
    return model


def _decode_array(tag: str, number: Json, unused: dict[int, np.ndarray]) -> np.ndarray | np.generic:
    """Each array is used once, so a small file cannot stand for a huge model."""
    if _expect(number, int, "an array's number") not in unused:
        raise ValueError(f"array {number} is missing, or is used twice")
    array = unused.pop(number)
    return array if tag == "array" else array.reshape(())[()]


def _decode(value: Json, reading: _Reading) -> Json:
    _check_depth(reading.depth)
    reading = reading._replace(depth=reading.depth + 1)
    if isinstance(value, list):
        return [_decode(entry, reading) for entry in value]
    if not isinstance(value, dict):
        return value
    if len(value) != 1:
        raise ValueError(f"a value should have one tag, but has {list(value)}")
    ((tag, content),) = value.items()
    if tag in ("array", "scalar"):
        return _decode_array(tag, content, reading.unused)
    if tag == "model":
        return _decode_model(content, reading)
    if tag == "frozen":
        return Frozen(_decode(content, reading))
    if tag == "measure":
        values, lam = _decode(content["values"], reading), content["lambda"]
        if lam is None:
            return FuzzyMeasure.from_table(values)
        return FuzzyMeasure._from_solved(values, float(lam), _decode(content.get("members"), reading))
    if tag in _READERS:
        return _READERS[tag](_expect(content, str, f"a {tag}"))
    if tag not in ("tuple", "dict", "objects"):
        raise UnknownName(f"a value of the kind {tag!r}")
    entries = [_decode(entry, reading) for entry in _expect(content, list, f"the content of {tag!r}")]
    if tag == "dict":
        return dict(_expect(pair, list, "a key and its value") for pair in entries)
    return tuple(entries) if tag == "tuple" else np.fromiter(entries, object, len(entries))


def decode_all(value: Json, arrays: list[np.ndarray], find_model: FindModel, version: int) -> Model:
    """The inverse of `Encoder.encode`."""
    unused = dict(enumerate(arrays))
    decoded = _decode(value, _Reading(unused, find_model, version, depth=1))
    if unused:
        raise ValueError(f"nothing uses array {min(unused)}")
    return decoded
