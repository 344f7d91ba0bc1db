"""Rules and combiners with their parameters from `--param`."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Collection, Sequence
from itertools import accumulate

import numpy as np

import fastfusion as ff
from fastfusion.execution.formula import Parameters
from fastfusion.fitting.metrics import METRICS
from fastfusion.models.base import Combiner
from fastfusion.models.names import as_combiner, combiner_names, known_name
from fastfusion.rules import RULES

# These are flags of their own, or mean nothing for files.
_AS_FLAGS = {"nan_policy": "--nan-policy", "threads": "--threads", "input": "--logits", "class_axis": "--class-axis"}
_AS_FLAGS["sanity_check"] = "--no-sanity-check"
_NOT_PARAMETERS = ("profiles", "member_axis", "out", *_AS_FLAGS)
_DEEPEST = 8
_WORDS = {"true": True, "false": False, "none": None, "null": None}


def rule_name(name: str) -> str:
    if (name := known_name(name)) not in RULES:
        raise ValueError(f"{name} is a combiner, not a rule: use `fit --combiner {name}`, then `fuse --model`.")
    return name


def parameters_of(target: Callable) -> list[inspect.Parameter]:
    parameters = inspect.signature(target).parameters.values()
    return [p for p in parameters if p.name not in _NOT_PARAMETERS and p.kind != p.VAR_KEYWORD]


def parse_parameters(pairs: Sequence[str]) -> Parameters:
    parsed = {}
    for pair in pairs:
        name, equals, text = (part.strip() for part in pair.partition("="))
        if not (name and equals and text):
            raise ValueError(f"--param takes KEY=VALUE, as in trim=1 or weights=1,2,3, not {pair!r}.")
        name = name.replace("-", "_").replace("__", ".")
        if name.count(".") > _DEEPEST:
            raise ValueError(f"A --param may be nested {_DEEPEST} deep at most, unlike {name[:20]!r}...")
        if name in parsed:
            raise ValueError(f"--param {name} is given twice. For a list, write {name}=1,2,3.")
        parsed[name] = _value(text)
    return parsed


def check_parameters(name: str, target: Callable, given: Collection[str]) -> None:
    parameters = parameters_of(target)
    for key in given:
        if key not in [parameter.name for parameter in parameters]:
            takes = ", ".join(parameter.name for parameter in parameters) or "none"
            flag = f" See the flag {_AS_FLAGS[key]}." if key in _AS_FLAGS else ""
            raise ValueError(f"{name} has no parameter {key!r}. It takes: {takes}.{flag}")
    for parameter in parameters:
        if parameter.default is parameter.empty and parameter.name not in given:
            value = "NAME" if parameter.name == "combiner" else "VALUE"
            raise ValueError(f"{name} needs --param {parameter.name}={value}. See `fastfusion rules {name}`.")


def rule_parameters(name: str, given: Parameters) -> Parameters:
    """A rule's keyword arguments. A fuzzy measure is given by its densities, or by its table from 0 to 1."""
    check_parameters(name, RULES[name].function, given)
    if "measure" not in given:
        return given
    values = np.atleast_1d(given["measure"])
    if values.dtype.kind not in "fiu" or values.ndim > 1 or len(values) < 2:
        raise ValueError("--param measure takes a density for each member, or a table of 2^L values.")
    is_table = len(values) > 2 and len(values).bit_count() == 1 and (values[0], values[-1]) == (0, 1)
    return given | {"measure": (ff.FuzzyMeasure.from_table if is_table else ff.FuzzyMeasure.from_densities)(values)}


def build_combiner(name: str, given: Parameters, metric: str | None = None) -> Combiner:
    """A combiner, or a rule as one. A wrapper's inner models are given by name, and are built in the same way.

    An inner model takes the parameters that its wrapper lacks, and those written `combiner.KEY` or, for one of
    several, `combiners.0.KEY`. `metric` goes to the outermost model that is judged by one.
    """
    name, given = known_name(name), dict(given)
    kind = combiner_names()[name].kind
    defaults = {parameter.name: parameter.default for parameter in parameters_of(kind)}
    if metric is not None and defaults.get("metric", "") in (None, *METRICS):
        if given.setdefault("metric", metric) != metric:
            raise ValueError("--metric and --param metric differ. For an inner model's, write --param combiner.metric.")
        metric = None
    if "combiner" in defaults and isinstance(inner_name := given.get("combiner", defaults["combiner"]), str):
        inner = {key.removeprefix("combiner."): given.pop(key) for key in list(given) if key not in defaults}
        given["combiner"], metric = build_combiner(inner_name, inner, metric), None
    if "combiners" in defaults and "combiners" in given:
        inner_names, given["combiners"] = np.ravel(given["combiners"]), []
        for k, inner_name in enumerate(inner_names):
            keys = [key for key in given if key.startswith(f"combiners.{k}.")]
            inner = {key.split(".", 2)[2]: given.pop(key) for key in keys}
            given["combiners"].append(build_combiner(str(inner_name), inner))
    if metric is not None:
        distance = " Its distance is --param metric=NAME." if "metric" in defaults else ""
        raise ValueError(f"--metric is for auto_fusion, decision and multi_label; {name} is judged by none.{distance}")
    if "rule" in defaults:
        name = rule_name(str(given.pop("rule", name if name in RULES else defaults["rule"])))
    # With values that its model would otherwise fit, such as weights, a name means the rule itself.
    is_rule = (
        "rule" in defaults or given.keys() - defaults.keys() or isinstance(given.get("measure"), list | np.ndarray)
    )
    if name in RULES and is_rule:
        common = {key: given.pop(key) for key in given.keys() & defaults.keys() & {"min_members"}}
        return ff.FixedRule(name, **rule_parameters(name, given), **common)
    check_parameters(name, kind, given)
    return as_combiner(name, **given)


def _value(text: str) -> float | str | list | dict | np.ndarray | None:
    if max(accumulate((letter in "[{") - (letter in "]}") for letter in text)) > _DEEPEST:
        raise ValueError(f"A --param may be nested {_DEEPEST} deep at most, unlike {text[:20]!r}...")
    if text.lower().endswith(".npy"):
        try:
            return np.load(text)
        except (ValueError, EOFError):
            raise ValueError(f"{text} is not a .npy file of numbers.") from None
    if text[0] in "[{":
        try:
            return json.loads(text, parse_int=_scalar, parse_float=_scalar)
        except json.JSONDecodeError:
            text = text.removeprefix("[").removesuffix("]")
            if "[" in text or "{" in text:
                raise ValueError(f"{text!r} is not valid JSON. Write a table as [[0.5,0.5],[1,0]].") from None
    if "," in text:
        return [_scalar(part.strip()) for part in text.rstrip(",").split(",")]
    return _scalar(text)


def _scalar(text: str) -> float | str | None:
    try:
        value = float(text)
    except ValueError:
        return _WORDS.get(text.lower(), text)
    is_whole = text.lstrip("+-").replace("_", "").isdecimal()
    if (is_whole and (abs(value) >= 2**63 or len(text) > 99)) or (np.isinf(value) and "inf" not in text.lower()):
        raise ValueError(f"A --param holds {text[:20]}..., which is too large: 18 digits are the limit, or 1e308.")
    return int(text) if is_whole else value
