"""The rules and combiners by name, and their parameters from `--param`."""

from __future__ import annotations

import difflib
import inspect
import json
import re
from collections.abc import Callable, Collection, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

import fastfusion as ff
from fastfusion.models.base import Combiner
from fastfusion.rules import RULES

# What a `--param` holds. Each rule and combiner checks its own.
Parameters = dict[str, Any]

# These are flags of their own, or mean nothing for files.
_NOT_PARAMETERS = ("profiles", "nan_policy", "member_axis", "class_axis", "input", "out", "threads")
_AS_FLAGS = {"nan_policy": "--nan-policy", "threads": "--threads", "input": "--logits"}
_DEEPEST = 8
_WORDS = {"true": True, "false": False, "none": None, "null": None}


def combiners() -> dict[str, type[Combiner]]:
    """The public classes that fuse whole profiles, by their names in snake case."""
    classes = [getattr(ff, name) for name in ff.__all__ if name[0].isupper() and name != "Cascade"]
    return {re.sub(r"(?<=.)([A-Z])", r"_\1", c.__name__).lower(): c for c in classes if hasattr(c, "predict")}


def known_name(name: str, names: Collection[str], kind: str) -> str:
    """The name as it is listed, or an error with the nearest."""
    plain = re.sub(r"(?<=[a-z])([A-Z])", r"_\1", name).lower().replace("-", "_")
    if plain in names:
        return plain
    if kind == "rule" and plain in combiners():
        raise ValueError(f"{plain} is a combiner, not a rule: use `fit --combiner {plain}`, then `fuse --model`.")
    near = [other for other in names if other.startswith(plain)] or difflib.get_close_matches(plain, names, 1)
    hint = f"Did you mean {near[0]}? " if near else ""
    raise ValueError(f"There is no {kind} {name!r}. {hint}The choices are: {', '.join(sorted(names))}.")


def rule_named(name: str) -> Callable:
    return RULES[known_name(name, RULES, "rule")].function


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


def rule_parameters(name: str, given: Parameters, members: int) -> Parameters:
    """A rule's keyword arguments. A fuzzy measure is given by its densities or by its table."""
    check_parameters(name, rule_named(name), given)
    if "measure" not in given:
        return given
    values = np.atleast_1d(given["measure"])
    if values.dtype.kind not in "fiu" or values.shape not in ((members,), (2**members,)):
        raise ValueError(f"--param measure takes {members} densities, one a member, or a table of 2^{members} values.")
    build = ff.FuzzyMeasure.from_densities if len(values) == members else ff.FuzzyMeasure.from_table
    return given | {"measure": build(values)}


def build_combiner(name: str, given: Parameters, members: int, metric: str | None = None) -> Combiner:
    """A combiner, or a rule as one. A wrapper's inner models are given by name, and are built in the same way.

    An inner model takes the parameters that its wrapper lacks, and those written `combiner.KEY` or, for one of
    several, `combiners.0.KEY`. `metric` goes to the outermost model that is judged by one.
    """
    known, given = combiners(), dict(given)
    name = known_name(name, {*known, *RULES}, "combiner")
    takes = [parameter.name for parameter in parameters_of(known[name])] if name in known else []
    if metric is not None and "metric" in takes and name != "decision_templates":
        if given.setdefault("metric", metric) != metric:
            raise ValueError("--metric and --param metric differ. For an inner model's, write --param combiner.metric.")
        metric = None
    if "combiner" in takes and "combiner" in given:
        inner = {key.removeprefix("combiner."): given.pop(key) for key in list(given) if key not in takes}
        given["combiner"], metric = build_combiner(str(given["combiner"]), inner, members, metric), None
    if "combiners" in takes and "combiners" in given:
        names, given["combiners"] = np.ravel(given["combiners"]), []
        for k, own in enumerate(names):
            keys = [key for key in given if key.startswith(f"combiners.{k}.")]
            inner = {key.split(".", 2)[2]: given.pop(key) for key in keys}
            given["combiners"].append(build_combiner(str(own), inner, members))
    if name in known and name != "fixed_rule":
        check_parameters(name, known[name], given)
        model = known[name](**given)
    else:
        rule = known_name(str(given.pop("rule", "mean")), RULES, "rule") if name in known else name
        model = ff.FixedRule(rule, **rule_parameters(rule, given, members))
    if metric is not None:
        distance = " A template's distance is --param metric=NAME." * (name == "decision_templates")
        raise ValueError(f"--metric is for auto_fusion, decision and multi_label; {name} is judged by none.{distance}")
    return model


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
