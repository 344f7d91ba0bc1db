"""Compiling ahead of time, so that an image can be built with its cache."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastfusion import convert
from fastfusion.combiners import sums
from fastfusion.combiners.fixed import FixedRule
from fastfusion.combiners.scorer import precisions
from fastfusion.engine import cache, tasks
from fastfusion.engine.compiler import JIT_DISABLED
from fastfusion.engine.plan import NORMALISED
from fastfusion.inputs.arrays import FLOAT64, warn
from fastfusion.rules import RULES, lambda_measure
from fastfusion.rules.parameters import choice

_MANY_MEMBERS = 100  # long ensembles can take other kernels
_LOAD_PARALLEL_DRIVER = "from fastfusion.engine.threads import parallel_driver; parallel_driver()"


def _cache_parallel_driver() -> None:
    """In another process, since merely loading it here would make later forks unsafe under OpenMP."""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    try:
        subprocess.run([sys.executable, "-c", _LOAD_PARALLEL_DRIVER], env=environment, check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError) as error:
        warn(f"the parallel driver will be compiled by the first large batch instead: {error}")


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | type) else [value]


def warmup(rules: Iterable[str] | str | None = None, dtypes: Iterable[DTypeLike] = ("float32", "float64")) -> None:
    """Compile kernels now, and save them in the cache on disk, so that no later call waits for the compiler.

    It starts no threads, so the process may still fork safely.

    Parameters
    ----------
    rules : names of rule functions, optional
        By default all, and the kernels of the fits and converters too.
    dtypes : float32, float64 or both

    Examples
    --------
    >>> ff.warmup(["median"], ["float32"])
    """
    names = RULES if rules is None else [choice(getattr(r, "__name__", r), "rule", RULES) for r in _listed(rules)]
    chosen = [dtype for given in _listed(dtypes) for dtype in precisions(given)]
    if JIT_DISABLED:
        return
    tasks.fuse_arrays.function()
    tasks.work_serially.function()
    for dtype in chosen:
        for name in names:
            for members, variant in [(_MANY_MEMBERS, {}), *((2, each) for each in ({}, *RULES[name].variants))]:
                parameters = {**RULES[name].example(members, 2, np.random.default_rng(0)), **variant}
                for nan_policy in ("raise", "omit"):
                    fusion = FixedRule(name, nan_policy=nan_policy, **parameters)._fusion()
                    fusion.program(members, 2, dtype, NORMALISED).compile()
        if rules is None:
            for kernel in sums.KERNELS:
                kernel.address(dtype)
            convert.softmax(np.zeros((1, 2), dtype))
            convert.distance_weighted(np.ones(1, dtype), [0], 1)
    if rules is None:
        lambda_measure.fill_rows.address(FLOAT64)
        convert.softmax(np.zeros((1, 2)))  # temperatures are fitted in float64
    if not cache.unsaved:
        _cache_parallel_driver()
    else:
        warn("no cache folder can be written, so the kernels are ready in this process only; set NUMBA_CACHE_DIR")
