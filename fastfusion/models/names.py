"""The one table of names. Wherever a model is expected, a combiner, a rule's function or a name serves.

The table is read from the package's exports, and each model says what it is called. So a new model needs no entry.
"""

from __future__ import annotations

import difflib
import functools
import importlib
import inspect
import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from fastfusion.errors import BadParameter
from fastfusion.execution.formula import Parameters
from fastfusion.formats.encoding import rule_name
from fastfusion.formats.frozen import Frozen, frozen_model
from fastfusion.models.base import Combiner
from fastfusion.models.estimator import Estimator
from fastfusion.models.fixed import FixedRule
from fastfusion.rules import RULES

CombinerLike: TypeAlias = Combiner | Frozen | str | Callable  # the callable is a rule's function


_PRIVATE_MODELS = {"Ranked": "fastfusion.models.ranked"}  # only the command line makes these


class Named(NamedTuple):
    """What a name stands for: a class, with the arguments that the name itself settles."""

    kind: type[Combiner]
    arguments: Parameters


def plain_name(name: str) -> str:
    """The table's spelling: "LogPool" and "log-pool" both become "log_pool"."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower().replace("-", "_")


def model_class(name: str) -> type[Estimator] | None:
    """The class of exactly this name, as a model file gives it."""
    if name in _PRIVATE_MODELS:
        return getattr(importlib.import_module(_PRIVATE_MODELS[name]), name)
    package = importlib.import_module("fastfusion")
    kind = getattr(package, name) if name in package.__all__ and name[0].isupper() else None
    return kind if isinstance(kind, type) and issubclass(kind, Estimator) and kind is not Combiner else None


@functools.cache
def combiner_names() -> dict[str, Named]:
    """Every rule and every public combiner. A rule that cannot run without a fit stands for the model that fits it."""
    table = {name: Named(FixedRule, {"rule": name}) for name in RULES}
    for kind in map(model_class, importlib.import_module("fastfusion").__all__):
        if kind is not None and issubclass(kind, Combiner):
            table[plain_name(kind.__name__)] = Named(kind, {})
            table |= {name: Named(kind, arguments) for name, arguments in kind._OTHER_NAMES.items()}
    return table


def known_name(name: str) -> str:
    """The name as the table spells it, or an error that offers the nearest."""
    table, plain = combiner_names(), plain_name(name)
    if plain in table:
        return plain
    near = [other for other in table if other.startswith(plain)] or difflib.get_close_matches(plain, table, 1)
    hint = f"did you mean {near[0]!r}? The" if near else "the"
    raise BadParameter(f"there is no rule or combiner {name!r}; {hint} rule must be one of {', '.join(sorted(table))}")


def as_combiner(given: CombinerLike, /, **parameters: Any) -> Combiner:
    """A new model for a name or a rule's function, built with `parameters`. A combiner comes back as it is.

    So does the one inside a `FrozenEstimator`: ask `frozen_model(given)` before you fit it.
    """
    model = frozen_model(given) or rule_name(given)
    if isinstance(model, Combiner):
        return model
    if not isinstance(model, str):
        is_class = isinstance(given, type) and issubclass(given, Combiner)
        raise TypeError(
            "a model is a rule's name or one of fastfusion's combiners, such as 'median' or ff.LogPool(); "
            f"got {given!r}" + (", which is a class, so add the brackets" if is_class else "")
        )
    name = known_name(model)
    kind, arguments = combiner_names()[name]
    defaults = kind._defaults()
    # With values that its model would otherwise fit, such as weights, the name means the rule itself.
    rule_values = parameters.keys() & RULES[name].parameters.keys() if name in RULES else set()
    if rule_values - defaults.keys() or ("measure" in rule_values and not isinstance(parameters["measure"], str)):
        return FixedRule(name, **parameters)
    missing = [key for key, default in defaults.items() if default is inspect.Parameter.empty and key not in parameters]
    if missing:
        raise BadParameter(f"{name!r} needs the parameter {missing[0]}; write ff.{kind.__name__}({missing[0]}=...)")
    return kind(**(arguments | parameters))
