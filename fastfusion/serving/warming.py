"""Compiling ahead of time, so that an image can be built with its cache."""

from __future__ import annotations

import itertools
import os
import subprocess
import sys
from collections.abc import Iterable, Iterator
from typing import Any, get_args

import numba
import numpy as np
from numpy.typing import DTypeLike

from fastfusion import convert
from fastfusion.engine.program import Program
from fastfusion.engine.runtime import cache, tasks
from fastfusion.engine.runtime.compiler import JIT_DISABLED
from fastfusion.engine.stages import entries
from fastfusion.errors import warn
from fastfusion.execution.call import Call, Output
from fastfusion.execution.formula import Formula, Parameters, Rule
from fastfusion.fitting import pool_losses, sums
from fastfusion.inputs.arrays import FLOAT32, FLOAT64
from fastfusion.inputs.checks import choice
from fastfusion.inputs.forms import Form
from fastfusion.inputs.types import Input
from fastfusion.rules import RULES, lambda_measure
from fastfusion.rules.declaration import PRIVATE_RULES
from fastfusion.serving.scorer import precisions

_LARGE = (100, 2), (2, 40)  # many members, or many classes, can take other kernels
_HALVES = {"float16": "float16", "half": "float16", "f2": "float16", "bfloat16": "bfloat16"}
_INPUTS: tuple[Input, ...] = get_args(Input)
_PATIENCE = 600  # seconds
# The path is replaced, since `-c` would look in the current folder first, and might find another fastfusion.
_LOAD_PARALLEL_DRIVER = (
    "import sys; sys.path[:] = sys.argv[1:]; "
    "from fastfusion.engine.runtime.threads import parallel_driver; parallel_driver()"
)


def _is_parallel_driver_saved() -> bool:
    return tasks.work_in_parallel.is_saved()


def _cache_parallel_driver() -> None:
    """In another process, since merely loading it here would make later forks unsafe under OpenMP."""
    tasks.worker.address(FLOAT64)
    if _is_parallel_driver_saved():
        return
    cause: object = "it could not be saved"
    if getattr(sys, "frozen", False) or not sys.executable:
        cause = "there is no Python to start"
    else:
        command = [sys.executable, "-c", _LOAD_PARALLEL_DRIVER, *map(str, sys.path)]
        environment = {**os.environ, "NUMBA_CACHE_DIR": str(numba.config.CACHE_DIR)}
        try:
            child = subprocess.run(command, env=environment, input=b"", capture_output=True, timeout=_PATIENCE)
            cause = child.stderr.decode(errors="replace").strip().rpartition("\n")[2] or cause
        except (OSError, subprocess.TimeoutExpired) as error:
            cause = type(error).__name__
    if not _is_parallel_driver_saved():
        warn(f"the parallel driver will be compiled by the first large batch instead: {cause}")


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


def _examples(rule: Rule) -> Iterator[tuple[Formula, tuple[int, int]]]:
    """A formula, and a profile's shape, for each of the rule's kernels."""
    for shape, variant in [*((shape, {}) for shape in _LARGE), *(((2, 2), each) for each in ({}, *rule.variants))]:
        yield rule.formula(**{**rule.example(*shape, np.random.default_rng(0)), **variant}), shape


def _compile(
    formula: Formula, shape: tuple[int, int], dtype: np.dtype, inputs: Iterable[Input], storages: set[str]
) -> None:
    """Every stage that any output of it could need."""
    tempered = formula._replace(temperatures=2.0, temperature=2.0, costs=np.ones(shape[1]))
    outputs: list[tuple[Formula, Output]] = [(formula, own) for own in ("function", "proba", "labels", "log_proba", 1)]
    for input, omit, (own, output) in itertools.product(inputs, (False, True), [*outputs, (tempered, "labels")]):
        if shape[1] == 2 or not input.startswith("binary"):
            Program(Call(own, Form(input, omit=omit), output).setup(*shape, dtype)).compile(storages)


def _compile_composites(dtype: np.dtype) -> None:
    """Their own kernels, which are the same for any parts and input."""
    mean = RULES["mean"].formula()
    composites: list[tuple[str, Parameters, tuple[Formula, ...]]] = [
        ("blend", {"shares": [1]}, (mean,)),
        ("per_label", {"thresholds": [0.5, 0.5]}, (mean, mean)),
        ("cascade", {"order": [0, 1], "thresholds": [0.5]}, (mean,)),
    ]
    for name, parameters, parts in composites:
        formula = PRIVATE_RULES[name].formula(**parameters)._replace(parts=parts)
        for output in ("proba", "log_proba"):
            Program(Call(formula, Form(), output).setup(2, 2, dtype)).compile()


def warmup(
    rules: Iterable[str] | str | None = None,
    dtypes: Iterable[DTypeLike] = ("float32", "float64", "float16", "bfloat16"),
    *,
    input: Iterable[Input] | Input | None = None,
) -> None:
    """Compile kernels now, and save them in the cache on disk, so that no later call waits for the compiler.

    It starts no threads, so the process may still fork safely.

    Parameters
    ----------
    rules : names of rule functions, optional
        By default all, and the kernels of the fits and converters too.
    dtypes : some of float32, float64, float16 and "bfloat16"
    input : one or more kinds of `input`, optional
        By default all.

    Examples
    --------
    >>> ff.warmup(["median"], ["float32"])
    """
    declared = [*RULES.values(), PRIVATE_RULES["log_stacker"]]
    if rules is not None:
        declared = [RULES[choice(getattr(r, "__name__", r), "rule", RULES)] for r in _listed(rules)]
    asked = [choice(own, "input", _INPUTS) for own in (_INPUTS if input is None else _listed(input))]
    inputs = [own for own in _INPUTS if own in asked]
    chosen = _storages(dtypes)
    if JIT_DISABLED:
        return
    entries.take_shortcut.function()
    tasks.work_serially.function()
    for dtype, storages in chosen.items():
        for formula, shape in itertools.chain.from_iterable(map(_examples, declared)):
            _compile(formula, shape, dtype, inputs, storages)
        if rules is None:
            _compile_composites(dtype)
            for kernel in sums.KERNELS:
                kernel.address(dtype)
            for form in map(Form, inputs):
                call = Call(PRIVATE_RULES["entropies"].formula(), form)
                Program(call.setup(2, 2, dtype)).compile(storages)
            convert.softmax(np.zeros((1, 2), dtype))
            convert.distance_weighted(np.ones(1, dtype), [0], 1)
    if rules is None:
        for kernel in pool_losses.KERNELS:
            kernel.address(pool_losses.STORED)
        lambda_measure.fill_rows.address(FLOAT64)
        convert.softmax(np.zeros((1, 2)))  # temperatures are fitted in float64
    if not cache.unsaved:
        _cache_parallel_driver()
    else:
        warn("no cache folder can be written, so the kernels are ready in this process only; set NUMBA_CACHE_DIR")
