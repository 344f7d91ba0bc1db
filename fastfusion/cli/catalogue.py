"""The rules and combiners by name, and their parameters from `--param`."""

from __future__ import annotations

import difflib
import inspect
import json
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

import fastfusion as ff
from fastfusion.rules import RULES

# These are flags of their own, or mean nothing for files.
_NOT_PARAMETERS = ("profiles", "nan_policy", "member_axis", "out", "threads")
_WORDS = {"true": True, "false": False, "none": None, "null": None}


def combiners() -> dict[str, Any]:
    """The public classes that predict, by their names in snake case."""
    classes = [getattr(ff, name) for name in ff.__all__ if name[0].isupper()]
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


def rule_named(name: str) -> Callable[..., Any]:
    return RULES[known_name(name, RULES, "rule")].function


def parameters_of(target: Callable[..., Any]) -> list[inspect.Parameter]:
    parameters = inspect.signature(target).parameters.values()
    return [p for p in parameters if p.name not in _NOT_PARAMETERS and p.kind != p.VAR_KEYWORD]


def parse_parameters(pairs: Sequence[str]) -> dict[str, Any]:
    parsed = {}
    for pair in pairs:
        name, equals, text = (part.strip() for part in pair.partition("="))
        if not (name and equals and text):
            raise ValueError(f"--param takes KEY=VALUE, as in trim=1 or weights=1,2,3, not {pair!r}.")
        name = name.replace("-", "_")
        if name in parsed:
            raise ValueError(f"--param {name} is given twice. For a list, write {name}=1,2,3.")
        parsed[name] = _value(text)
    return parsed


def check_parameters(name: str, target: Callable[..., Any], given: Collection[str]) -> None:
    parameters = parameters_of(target)
    for key in given:
        if key not in [parameter.name for parameter in parameters]:
            takes = ", ".join(parameter.name for parameter in parameters) or "none"
            flag = f" Use the flag --{key.replace('_', '-')}." if key in ("nan_policy", "threads") else ""
            raise ValueError(f"{name} has no parameter {key!r}. It takes: {takes}.{flag}")
    for parameter in parameters:
        if parameter.default is parameter.empty and parameter.name not in given:
            raise ValueError(f"{name} needs --param {parameter.name}=VALUE. See `fastfusion rules {name}`.")


def rule_parameters(name: str, given: dict[str, Any], members: int) -> dict[str, Any]:
    """A rule's keyword arguments. A fuzzy measure is given by its densities or by its table."""
    check_parameters(name, rule_named(name), given)
    if "measure" not in given:
        return given
    values = np.atleast_1d(given["measure"])
    if values.dtype.kind not in "fiu" or values.shape not in ((members,), (2**members,)):
        raise ValueError(f"--param measure takes {members} densities, one a member, or a table of 2^{members} values.")
    build = ff.FuzzyMeasure.from_densities if len(values) == members else ff.FuzzyMeasure.from_table
    return given | {"measure": build(values)}


def _value(text: str) -> Any:
    if text.lower().endswith(".npy"):
        try:
            return np.load(text)
        except (ValueError, EOFError):
            raise ValueError(f"{text} is not a .npy file of numbers.") from None
    if text[0] in "[{":
        try:
            return json.loads(text)
        except json.JSONDecodeError:
            text = text.removeprefix("[").removesuffix("]")
            if "[" in text or "{" in text:
                raise ValueError(f"{text!r} is not valid JSON. Write a table as [[0.5,0.5],[1,0]].") from None
    if "," in text:
        return [_scalar(part.strip()) for part in text.rstrip(",").split(",")]
    return _scalar(text)


def _scalar(text: str) -> Any:
    for convert in (int, float):
        try:
            return convert(text)
        except ValueError:
            continue
    return _WORDS.get(text.lower(), text)
