"""Declaring a rule makes its function work, and enters it in the table that everything else reads."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypedDict, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.engine.recipe import Recipe
from fastfusion.execution.call import Call
from fastfusion.execution.formula import Example, Kind, Parameters, Rule, fingerprint
from fastfusion.exporting import public
from fastfusion.input_kinds import Input
from fastfusion.inputs.forms import Form, omits
from fastfusion.inputs.types import Fused, NanPolicy, Profiles
from fastfusion.tensors.libraries import is_compiling, outside_compiler

Function = TypeVar("Function", bound=Callable)

PER_MEMBER, PER_CLASS = Kind("member"), Kind("class")
RULES: dict[str, Rule] = {}
PRIVATE_RULES: dict[str, Rule] = {}  # those that only combiners use

_REMEMBERED = 64
_COMMON_DOCS = """Other Parameters
----------------
profiles : array (..., L, c), or a list or dict with one array or frame (n, ..., c) per member
    What L members give to c classes. NumPy, PyTorch and JAX arrays are read in place, in half precision too.
normalize : bool, optional
    Whether to divide each sample's result by its sum. By default it is not, unless the rule says so.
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
threads : int, optional
    The most threads to use; by default as many as Numba allows.
sanity_check : bool
    Whether to refuse profiles whose values refute the way in which they were to be read.
out : array or tensor (..., c), optional
    Where to put the result.

Returns
-------
array (..., c), a tensor for tensors, or a frame for frames
    The fused supports: float32 for float32 and half precision, else float64. For binary input, the positive
    class's alone.

"""


class Options(TypedDict, total=False):
    """The keywords that every rule takes, after its own parameters."""

    normalize: bool | None
    nan_policy: NanPolicy
    input: Input
    temperature: ArrayLike | Mapping[Any, Any] | None
    member_axis: int | None
    class_axis: int | None
    threads: int | None
    sanity_check: bool
    out: ArrayLike | None


def _make_call(
    rule: Rule,
    *,
    normalize: bool | None = None,
    nan_policy: NanPolicy = "raise",
    input: Input = "probabilities",
    temperature: ArrayLike | Mapping[Any, Any] | None = None,
    member_axis: int | None = None,
    class_axis: int | None = None,
    threads: int | None = None,
    sanity_check: bool = True,
    **parameters: Any,
) -> Call:
    formula = rule.formula(normalize, **parameters)
    form = Form(input, member_axis, class_axis, omits(nan_policy), sanity_check=sanity_check).checked()
    if temperature is not None and not form.kind.is_logits:
        raise ValueError(f"temperature is for logits and margins, but input={input!r}; use Calibrated, or set input")
    form = form._replace(multi_label=not (form.kind.is_exclusive or normalize))
    return Call(formula._replace(temperatures=temperature), form, "function", threads)


_, *_KEYWORDS, _ = inspect.signature(_make_call).parameters.values()
_KEYWORDS.append(inspect.Parameter("out", inspect.Parameter.KEYWORD_ONLY, default=None, annotation="ArrayLike | None"))
_calls: dict[Hashable, Call] = {}


def _bound_call(rule: Rule, arguments: tuple, keywords: Parameters) -> Call:
    try:
        bound = inspect.signature(rule.function).bind(None, *arguments, **keywords)
    except TypeError as error:
        raise TypeError(f"{rule.name}() {error}") from None
    del bound.arguments["profiles"]
    return _make_call(rule, **bound.arguments)


def prepared(rule: Rule, arguments: tuple, keywords: Parameters) -> Call:
    """Recent small arguments are recognised by value, so that a repeated call prepares nothing."""
    key: Hashable = rule
    try:
        if arguments:
            key = (key, *map(fingerprint, arguments))
        for name in keywords:
            value = keywords[name]
            key = (key, name, value if value is None or type(value) is str else fingerprint(value))
    except TypeError:
        return _bound_call(rule, arguments, keywords)
    call = _calls.get(key)
    if call is None:
        if len(_calls) >= _REMEMBERED:
            _calls.clear()
        # Other callers will share this call, so it holds nothing that this one could change.
        call = _calls[key] = _bound_call(rule, *copy.deepcopy((arguments, keywords)))
    return call


def _declared(
    table: dict[str, Rule],
    described: Callable,
    prepare: Callable[..., Recipe],
    example: Example = lambda members, classes, rng: {},
    variants: tuple[Parameters, ...] = (),
    *,
    normalize: bool | None = False,
    **kinds: Kind,
) -> Any:
    """Enter the rule in a table, and return its function, which has the name and the parameters of `described`."""

    @functools.wraps(described)
    def function(profiles: Profiles, *arguments: Any, out: np.ndarray | None = None, **keywords: Any) -> Fused:
        if is_compiling():
            return outside_compiler(function)(profiles, *arguments, out=out, **keywords)
        return prepared(rule, arguments, keywords)(profiles, out)

    signature = inspect.signature(described)
    first, *parameters = (given for given in signature.parameters.values() if given.kind != given.VAR_KEYWORD)
    defaults = {parameter.name: parameter.default for parameter in parameters}
    rule = Rule(described.__name__, function, prepare, defaults, kinds, normalize, example, variants)
    table[rule.name] = rule
    # `help` and `inspect` show each of the options, with its default and its meaning.
    signature = signature.replace(parameters=[first.replace(name="profiles"), *parameters, *_KEYWORDS])
    vars(function).update(rule=rule, __signature__=signature)
    function.__doc__ = inspect.cleandoc(described.__doc__ or "").replace("Examples\n", _COMMON_DOCS + "Examples\n")
    return function


def declare(prepare: Callable[..., Recipe], *details: Any, **named_details: Any) -> Callable[[Function], Function]:
    """Declare a rule on `def name(profiles, its parameters, **options)`, which needs a docstring and no body.

    `prepare(setting, its parameters)` checks the parameters and gives the recipe. The details are the rule's `example`,
    its `variants`, its default for `normalize`, and the `Kind` of each parameter that has one. `Rule` describes them.
    """
    return lambda described: public(_declared(RULES, described, prepare, *details, **named_details))


def declare_private(*details: Any, normalize: bool | None = True, **kinds: Any) -> Callable[[Callable], Any]:
    """Declare a rule that only combiners use, on its `prepare`."""
    return lambda prepare: _declared(PRIVATE_RULES, prepare, prepare, *details, normalize=normalize, **kinds)
