"""Models as JSON and arrays. docs/model-files.md defines the format, which every later release must read."""

from __future__ import annotations

import datetime
import decimal
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import fastfusion
from fastfusion.combiners.estimator import Estimator
from fastfusion.inputs.arrays import library_of
from fastfusion.rules.measure import FuzzyMeasure
from fastfusion.rules.parameters import check_limit

ARRAY_KINDS = "biufUSMm"
# A file need not hold a value for each member, so its size does not bound what checking it would allocate.
_MOST_MEMBERS = 2**20
_MODELS = (
    "AutoFusion",
    "DecisionTemplates",
    "DempsterShafer",
    "FixedRule",
    "FuzzyIntegral",
    "LogPool",
    "LogisticStacker",
    "TemperatureScaling",
    "WeightedAverage",
)
# Types that are kept as text: how to write and how to read each.
_AS_TEXT: dict[type, tuple[Callable[[Any], str], Callable[[str], Any]]] = {
    float: (repr, float),
    bytes: (bytes.hex, bytes.fromhex),
    datetime.date: (datetime.date.isoformat, datetime.date.fromisoformat),
    datetime.datetime: (datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    decimal.Decimal: (str, decimal.Decimal),
}
_READERS = {kind.__name__.lower(): read for kind, (_, read) in _AS_TEXT.items()}


class UnknownName(ValueError):
    """A class, parameter, attribute or tag that a later release may have added."""


def _check_member_count(count: Any) -> None:
    check_limit("the number of members in a model file", count, _MOST_MEMBERS, "check the order of the axes")


def encode(value: Any, arrays: list[np.ndarray]) -> Any:
    """JSON for a value. Its arrays are appended to `arrays`, and named by their position there."""
    kind = type(value)
    if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
        return value
    if kind is list:
        return [encode(entry, arrays) for entry in value]
    if kind in _AS_TEXT:
        return {kind.__name__.lower(): _AS_TEXT[kind][0](value)}
    if kind in (tuple, range):
        return {"tuple": encode(list(value), arrays)}
    if kind is dict:
        return {"dict": [encode(list(pair), arrays) for pair in value.items()]}
    if isinstance(value, datetime.datetime) and not getattr(value, "nanosecond", 0):  # such as a pandas Timestamp
        return {"datetime": value.isoformat()}
    if library_of(value) in ("pandas", "polars", "torch") and hasattr(value, "shape"):
        return encode(np.asarray(value), arrays)
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in ARRAY_KINDS:
        arrays.append(np.asarray(value))
        return {"array" if isinstance(value, np.ndarray) else "scalar": len(arrays) - 1}
    if isinstance(value, np.ndarray) and value.ndim == 1:
        return {"objects": encode(value.tolist(), arrays)}
    if kind is FuzzyMeasure:
        return {"measure": {"values": encode(value._values, arrays), "lambda": value.lam}}
    if kind.__name__ in _MODELS and kind is getattr(fastfusion, kind.__name__):
        _check_member_count(getattr(value, "n_members_", 0))
        parameters = {name: encode(entry, arrays) for name, entry in value.get_params(deep=False).items()}
        state = {name.strip("_"): encode(entry, arrays) for name, entry in value._state().items()}
        return {"model": {"class": kind.__name__, "parameters": parameters, "fitted": state}}
    raise TypeError(
        f"a model file cannot hold {value!r}, of the type {kind.__name__}; use numbers, text, dates or tuples of "
        "them as names, and fastfusion's own classes as models"
    )


def _expect(value: Any, kind: type, what: str) -> Any:
    if type(value) is not kind:
        raise ValueError(f"{what} should be of the type {kind.__name__}, not {type(value).__name__}")
    return value


def _decode_model(fields: dict[str, Any], unused: dict[int, np.ndarray]) -> Estimator:
    if fields["class"] not in _MODELS:
        raise UnknownName(f"the model {fields['class']!r}")
    kind = getattr(fastfusion, fields["class"])
    model, attributes = kind(), {name.strip("_"): name for name in kind._FITTED}
    for name, entry in fields["parameters"].items():
        value = _decode(entry, unused)
        try:
            model.set_params(**{name: value})
        except ValueError:
            raise UnknownName(f"the parameter {name!r}") from None
    for name in fields["fitted"].keys() - attributes.keys():
        raise UnknownName(f"the fitted attribute {name!r}")
    state = {attributes[name]: _decode(entry, unused) for name, entry in fields["fitted"].items()}
    if state:
        _check_member_count(_expect(state["n_members_"], int, "n_members"))
        names = state["member_names_"]
        if names is not None and len(_expect(names, list, "member_names")) != state["n_members_"]:
            raise ValueError("the members' count and names disagree")
    if model.member_axis is not None and not isinstance(model.member_axis, int | np.integer):
        raise ValueError(f"member_axis is {model.member_axis!r}")
    model._adopt(state)
    model._check_state()
    return model


def _decode_array(tag: str, number: Any, unused: dict[int, np.ndarray]) -> Any:
    """Each array is used once, so a small file cannot stand for a huge model."""
    if _expect(number, int, "an array's number") not in unused:
        raise ValueError(f"array {number} is missing, or is used twice")
    array = unused.pop(number)
    return array if tag == "array" else array.reshape(())[()]


def _decode(value: Any, unused: dict[int, np.ndarray]) -> Any:
    if isinstance(value, list):
        return [_decode(entry, unused) for entry in value]
    if not isinstance(value, dict):
        return value
    if len(value) != 1:
        raise ValueError(f"a value should have one tag, but has {list(value)}")
    ((tag, content),) = value.items()
    if tag in ("array", "scalar"):
        return _decode_array(tag, content, unused)
    if tag == "model":
        return _decode_model(content, unused)
    if tag == "measure":
        values, lam = _decode(content["values"], unused), content["lambda"]
        return FuzzyMeasure.from_table(values) if lam is None else FuzzyMeasure._from_solved(values, float(lam))
    if tag in _READERS:
        return _READERS[tag](_expect(content, str, f"a {tag}"))
    if tag not in ("tuple", "dict", "objects"):
        raise UnknownName(f"a value of the kind {tag!r}")
    entries = _decode(_expect(content, list, f"the content of {tag!r}"), unused)
    if tag == "dict":
        return dict(_expect(pair, list, "a key and its value") for pair in entries)
    return tuple(entries) if tag == "tuple" else np.fromiter(entries, object, len(entries))


def decode_all(value: Any, arrays: list[np.ndarray]) -> Any:
    """The inverse of `encode`."""
    unused = dict(enumerate(arrays))
    decoded = _decode(value, unused)
    if unused:
        raise ValueError(f"nothing uses array {min(unused)}")
    return decoded
