"""Compiling ahead of time, so that an image can be built with its cache."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastfusion import convert
from fastfusion.engine.program import Program
from fastfusion.engine.runtime import cache, tasks
from fastfusion.engine.runtime.compiler import JIT_DISABLED, Variant, kernels_wanted_by
from fastfusion.engine.runtime.helpers import compile_all, compiling_ahead
from fastfusion.engine.stages import entries
from fastfusion.errors import warn
from fastfusion.execution import glance
from fastfusion.execution.call import Call, Output
from fastfusion.execution.formula import Formula, Parameters, Rule
from fastfusion.exporting import public
from fastfusion.fitting.ahead import LARGEST_SHAPE, Shape, example_formula, fit_kernels
from fastfusion.formats.encoding import rule_name
from fastfusion.input_kinds import INPUT_KINDS, Input, InputKind
from fastfusion.inputs.arrays import FLOAT32, FLOAT64
from fastfusion.inputs.checks import choice
from fastfusion.inputs.forms import Form
from fastfusion.models.base import Combiner
from fastfusion.models.names import as_combiner, combiner_names, known_name
from fastfusion.rules import RULES, lambda_measure
from fastfusion.rules.declaration import PRIVATE_RULES
from fastfusion.serving.scorer import precisions
from fastfusion.streams import filters

_SHAPES = (2, 2), (LARGEST_SHAPE[0], 2), (2, LARGEST_SHAPE[1])
_HALVES = {"float16": "float16", "half": "float16", "f2": "float16", "bfloat16": "bfloat16"}
_OUTPUTS: tuple[Output, ...] = "function", "proba", "labels", "log_proba", 1
# For each composite rule: its parameters, and how many parts it then has.
_COMPOSITES: dict[str, tuple[Parameters, int]] = {
    "blend": ({"shares": [1]}, 1),
    "per_label": ({"thresholds": [0.5, 0.5]}, 2),
    "cascade": ({"order": [0, 1], "thresholds": [0.5]}, 1),
    "correction": ({"power": 1, "floor": 0.5}, 2),
}


def _listed(value: object) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | type) else [value]


def _storages(dtypes: Iterable[DTypeLike]) -> dict[np.dtype, set[str]]:
    """For each precision, how its input may be stored."""
    chosen: dict[np.dtype, set[str]] = {}
    for dtype in _listed(dtypes):
        name = (getattr(dtype, "__name__", None) or str(dtype)).removeprefix("torch.")
        storage = _HALVES.get(name, "full")
        chosen.setdefault(precisions(dtype)[0] if storage == "full" else FLOAT32, {"full"}).add(storage)
    return chosen


def _forms(inputs: list[InputKind]) -> Iterator[Form]:
    for kind, omit in itertools.product(inputs, (False, True)):
        yield Form(kind.name, omit=omit)
        if not kind.is_exclusive:
            yield Form(kind.name, omit=omit, multi_label=True)


def _kernels_of(
    formula: Formula, shape: Shape, dtype: np.dtype, inputs: list[InputKind], storages: set[str]
) -> Iterator[Variant]:
    """Every stage that any output of the formula could need."""
    tempered = formula._replace(temperatures=2.0, temperature=2.0, costs=np.ones(shape[1]))
    cases: list[tuple[Formula, Output]] = [*((formula, output) for output in _OUTPUTS), (tempered, "labels")]
    for form, (case, output) in itertools.product(_forms(inputs), cases):
        if shape[1] == 2 or not form.is_binary:
            with contextlib.suppress(ValueError):  # the rule does not take this input
                yield from kernels_wanted_by(Program(Call(case, form, output).setup(*shape, dtype)).compile, storages)


def _examples(rule: Rule) -> Iterable[tuple[Formula, Shape]]:
    if rule.name not in _COMPOSITES:
        cases = [*((shape, {}) for shape in _SHAPES), *(((2, 2), changes) for changes in rule.variants)]
        return [(example_formula(rule, shape, **changes), shape) for shape, changes in cases]
    parameters, parts = _COMPOSITES[rule.name]
    return [(rule.formula(**parameters)._replace(parts=(RULES["mean"].formula(),) * parts), (2, 2))]


def _rules_in(formula: Formula) -> Iterator[Rule]:
    yield formula.rule
    for part in formula.parts:
        yield from _rules_in(part)


def _model_named(name: str) -> Combiner:
    takes_one = "combiner" in combiner_names()[name].kind._defaults()
    return as_combiner(name, combiner="mean") if takes_one else as_combiner(name)


def _rehearse(name: str, dtype: np.dtype, kind: InputKind) -> Iterator[Rule]:
    """Fit a model on a few made-up samples. That compiles what its fit needs, and shows which rules it then runs."""
    model, y = _model_named(name).set_params(input=kind.name, sanity_check=False), np.arange(60) % 2
    margins = np.random.default_rng(0).normal(2 * y[:, None] - 1, size=(len(y), 3)).astype(dtype)
    margins = margins if kind.is_binary else np.stack([-margins, margins], axis=2)
    profiles = margins if kind.is_logits else 1 / (1 + np.exp(-margins))
    with contextlib.suppress(ValueError):  # the model does not take this input
        model.fit(profiles, np.eye(2, dtype=int)[y] if model._output_kind() == "multilabel" else y)
        if hasattr(model, "partial_fit"):
            model.partial_fit(profiles, y)
        yield from _rules_in(model._formula())


def _kernels_for(rules: Iterable[Rule], chosen: dict[np.dtype, set[str]], inputs: list[InputKind]) -> list[Variant]:
    examples = [example for rule in dict.fromkeys(rules) for example in _examples(rule)]
    wanted: dict[Variant, None] = {}
    for (formula, shape), (dtype, storages) in itertools.product(examples, chosen.items()):
        wanted |= dict.fromkeys(_kernels_of(formula, shape, dtype, inputs, storages))
    return list(wanted)


@public
def warmup(
    rules: Iterable[str] | str | None = None,
    dtypes: Iterable[DTypeLike] = ("float32", "float64", "float16", "bfloat16"),
    *,
    input: Iterable[Input] | Input | None = None,
) -> None:
    """Compile kernels now, and save them in the cache on disk, so that no later call waits for the compiler.

    It compiles on all the cores, in processes of its own. It leaves no thread running, so a fork is still safe.

    Parameters
    ----------
    rules : names of rules or combiners, optional
        By default all, and the converters too. A combiner's name covers its fit. For a wrapper, also name what it
        wraps. "auto_fusion" means all, since any rule may win.
    dtypes : some of float32, float64, float16 and "bfloat16"
    input : one or more kinds of `input`, optional
        By default all.

    Examples
    --------
    >>> ff.warmup(["median"], ["float32"], input="probabilities")
    """
    names = [known_name(str(rule_name(given))) for given in _listed("auto_fusion" if rules is None else rules)]
    asked = _listed(INPUT_KINDS if input is None else input)
    inputs = [INPUT_KINDS[choice(name, "input", INPUT_KINDS)] for name in asked]
    chosen, wants_all = _storages(dtypes), "auto_fusion" in names
    if JIT_DISABLED:
        return
    fitted = [name for name in names if combiner_names()[name].arguments != {"rule": name} and not wants_all]
    declared = [*RULES.values(), *PRIVATE_RULES.values()] if wants_all else [RULES[n] for n in names if n in RULES]
    wanted = [entries.take_shortcut.variant, tasks.work_serially.variant, tasks.worker.variant(FLOAT64)]
    wanted += dict.fromkeys(look for kind in inputs for look in glance.kernels_for(kind))
    wanted += _kernels_for(declared + [RULES["mean"]] * bool(fitted), chosen, inputs)
    if wants_all or fitted:
        wanted += [variant for dtype in chosen for variant in fit_kernels(dtype)]
    if wants_all:
        wanted += [lambda_measure.fill_rows.variant(FLOAT64), filters.KERNEL.variant(FLOAT64)]
    with compiling_ahead(lambda: wanted):
        cases = itertools.product(fitted, chosen, inputs)
        wanted += _kernels_for([rule for case in cases for rule in _rehearse(*case)], chosen, inputs)
    # Merely loading the parallel driver here would make later forks unsafe under OpenMP.
    driver = tasks.work_in_parallel.variant
    compile_all(wanted, only_to_save=None if cache.is_unwritable() else driver)
    if wants_all:
        for dtype in chosen:
            convert.softmax(np.zeros((1, 2), dtype))
            convert.distance_weighted(np.ones(1, dtype), [0], 1)
        convert.softmax(np.zeros((1, 2)))  # temperatures are fitted in float64
    cache.report_if_unwritable()
    if not (cache.is_unwritable() or driver.is_at_hand()):
        warn("no other Python could be started to compile the parallel driver, so the first large batch will do that")
