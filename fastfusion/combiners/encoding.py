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

ARRAY_KINDS = "biufUSMm"
_MODELS = (
    "AutoFusion",
    "DecisionTemplates",
    "DempsterShafer",
    "FixedRule",
    "FuzzyIntegral",
    "LogPool",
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
    if library_of(value) in ("pandas", "polars") and hasattr(value, "shape"):
        return encode(np.asarray(value), arrays)
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in ARRAY_KINDS:
        arrays.append(np.asarray(value))
        return {"array" if isinstance(value, np.ndarray) else "scalar": len(arrays) - 1}
    if isinstance(value, np.ndarray) and value.ndim == 1:
        return {"objects": encode(value.tolist(), arrays)}
    if kind is FuzzyMeasure:
        return {"measure": {"values": encode(value._values, arrays), "lambda": value.lam}}
    if kind.__name__ in _MODELS and kind is getattr(fastfusion, kind.__name__):
        parameters = {name: encode(entry, arrays) for name, entry in value.get_params(deep=False).items()}
        state = {name.strip("_"): encode(entry, arrays) for name, entry in value._state().items()}
        return {"model": {"class": kind.__name__, "parameters": parameters, "fitted": state}}
    raise TypeError(
        f"a model file cannot hold {value!r}, of the type {kind.__name__}; use numbers, text, dates or tuples of "
        "them as names, and fastfusion's own classes as models"
    )


def _decode_model(fields: dict[str, Any], arrays: list[np.ndarray]) -> Estimator:
    if fields["class"] not in _MODELS:
        raise ValueError(f"{fields['class']!r} is not a model that this release knows")
    kind = getattr(fastfusion, fields["class"])
    model = kind(**{name: decode(entry, arrays) for name, entry in fields["parameters"].items()})
    attributes = {name.strip("_"): name for name in kind._FITTED}
    model._adopt({attributes[name]: decode(entry, arrays) for name, entry in fields["fitted"].items()})
    model._check_state()
    return model


def decode(value: Any, arrays: list[np.ndarray]) -> Any:
    if isinstance(value, list):
        return [decode(entry, arrays) for entry in value]
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    if tag in ("array", "scalar"):
        return arrays[content] if tag == "array" else arrays[content][()]
    if tag == "model":
        return _decode_model(content, arrays)
    if tag == "measure":
        values, lam = decode(content["values"], arrays), content["lambda"]
        return FuzzyMeasure.from_table(values) if lam is None else FuzzyMeasure._from_solved(values, float(lam))
    readers: dict[str, Callable[[Any], Any]] = {kind.__name__.lower(): read for kind, (_, read) in _AS_TEXT.items()}
    readers.update(tuple=tuple, dict=dict, objects=lambda entries: np.fromiter(entries, object, len(entries)))
    return readers[tag](decode(content, arrays))
