"""Declaring a rule makes its public function, and enters it in the table that everything else reads."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Hashable, Mapping
from inspect import Parameter
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.engine.recipe import Recipe
from fastfusion.execution.call import Call
from fastfusion.execution.formula import Example, Kind, Parameters, Rule, fingerprint
from fastfusion.inputs.forms import Form, omits
from fastfusion.inputs.types import Fused, Input, NanPolicy, Profiles

PER_MEMBER, PER_CLASS = Kind("member"), Kind("class")
RULES: dict[str, Rule] = {}
PRIVATE_RULES: dict[str, Rule] = {}  # those that only combiners use

_REMEMBERED = 64
_COMMON_DOCS = """Other Parameters
----------------
profiles : array (..., L, c), or a list or dict with one array or frame (n, ..., c) per member
    What L members give to c classes. NumPy, PyTorch and JAX arrays are read in place, in half precision too.
normalize : bool
    Whether to divide each sample's result by its sum.
nan_policy : "raise" or "omit"
    With "omit", a member whose row holds a NaN is absent for that sample.
input : "probabilities", "logits", "multilabel", "multilabel_logits", "binary" or "binary_logits"
    What the values are: supports in [0, 1] or logits, for one class a sample; the same with each label a question
    of its own; or one score or margin from each member, as an array (..., L), a frame, a list or a dict.
temperature : float or array (L,), optional
    Divides the logits or margins.
member_axis : int, optional
    The axis of an array that the members lie on; by default the last but one.
class_axis : int, optional
    The axis of the array, or of each member, that the classes lie on; by default the last.
out : array or tensor (..., c), optional
    Where to put the result.
threads : int, optional
    The most threads to use; by default as many as Numba allows.
sanity_check : bool
    Whether to refuse profiles whose values refute the way in which they were to be read.

Returns
-------
array (..., c), or a frame for frames
    The fused supports: float32 for float32 and half precision, else float64. For binary input, the positive
    class's alone.

"""


class RuleFunction(Protocol):
    """Every rule takes these keywords, after its own parameters."""

    def __call__(
        self,
        profiles: Profiles,
        *parameters: Any,
        normalize: bool | None = None,
        nan_policy: NanPolicy = "raise",
        input: Input = "probabilities",
        temperature: ArrayLike | Mapping[Any, float] | None = None,
        member_axis: int | None = None,
        class_axis: int | None = None,
        out: np.ndarray | None = None,
        threads: int | None = None,
        sanity_check: bool = True,
        **named: Any,
    ) -> Fused: ...


_, _PROFILES, _, _NORMALIZE, *_KEYWORDS, _ = inspect.signature(RuleFunction.__call__).parameters.values()
_calls: dict[Hashable, Call] = {}


def _prepare(rule: Rule, arguments: tuple, keywords: Parameters) -> Call:
    try:
        bound = inspect.signature(rule.function).bind(None, *arguments, **keywords)
    except TypeError as error:
        raise TypeError(f"{rule.name}() {error}") from None
    bound.apply_defaults()
    given = bound.arguments
    formula = rule.formula(given["normalize"], **{name: given[name] for name in rule.parameters})
    form = Form(given["input"], given["member_axis"], given["class_axis"], omits(given["nan_policy"]))
    form = form._replace(sanity_check=given["sanity_check"]).checked()
    form = form._replace(multi_label=not (form.kind.is_exclusive or keywords.get("normalize")))
    if given["temperature"] is not None and not form.kind.is_logits:
        raise ValueError(
            f"temperature is for logits and margins, but input={form.input!r}; use Calibrated, or set input"
        )
    return Call(formula._replace(temperatures=given["temperature"]), form, "function", given["threads"])


def _prepared(rule: Rule, arguments: tuple, keywords: Parameters) -> Call:
    """Recent small arguments are recognised by value, so that a repeated call prepares nothing."""
    key: Hashable = rule
    try:
        if arguments:
            key = (key, *map(fingerprint, arguments))
        for name in keywords:
            key = (key, name, fingerprint(keywords[name]))
    except TypeError:
        return _prepare(rule, arguments, keywords)
    call = _calls.get(key)
    if call is None:
        if len(_calls) >= _REMEMBERED:
            _calls.clear()
        # Other callers will share this call, so it holds nothing that this one could change.
        call = _calls[key] = _prepare(rule, *copy.deepcopy((arguments, keywords)))
    return call


def declare(
    example: Example = lambda members, classes, rng: {},
    variants: tuple[Parameters, ...] = (),
    *,
    normalize: bool | None = False,
    public: bool = True,
    **kinds: Kind,
) -> Callable[[Callable[..., Recipe]], RuleFunction]:
    """Turn `name(setting, its parameters) -> Recipe` into `name(profiles, its parameters, the common keywords)`.

    `Rule` describes the arguments.
    """

    def enter(prepare: Callable[..., Recipe]) -> RuleFunction:
        @functools.wraps(prepare)
        def function(profiles: Profiles, *arguments: Any, out: np.ndarray | None = None, **keywords: Any) -> Fused:
            return _prepared(rule, arguments, keywords)(profiles, out)

        _, *own = inspect.signature(prepare).parameters.values()
        common: list[Parameter] = [_NORMALIZE.replace(default=normalize), *_KEYWORDS]
        defaults = {parameter.name: parameter.default for parameter in own}
        rule = Rule(prepare.__name__, function, prepare, defaults, kinds, normalize, example, variants)
        (RULES if public else PRIVATE_RULES)[rule.name] = rule
        signature = inspect.Signature([_PROFILES, *own, *common], return_annotation="Fused")
        vars(function).update(rule=rule, __signature__=signature)
        if prepare.__doc__:
            function.__doc__ = inspect.cleandoc(prepare.__doc__).replace("Examples\n", _COMMON_DOCS + "Examples\n")
        return function

    return enter
