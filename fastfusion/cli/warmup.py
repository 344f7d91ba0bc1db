"""`fastfusion warmup`: fill the kernel cache."""

from __future__ import annotations

import time
from argparse import Namespace

import fastfusion as ff
from fastfusion.cli.console import Console
from fastfusion.models.names import known_name


def run(arguments: Namespace, console: Console) -> None:
    rules = [known_name(name) for name in arguments.rules]
    dtypes = tuple(dict.fromkeys(arguments.dtype or ("float32", "float64", "float16", "bfloat16")))
    what = ", ".join(rules) or "every rule and combiner"
    console.note(f"Compiling {what} for {', '.join(dtypes)}, on all the cores. What is cached already is skipped.")
    start = time.perf_counter()
    ff.warmup(rules=rules or None, dtypes=dtypes, **({"input": arguments.input} if arguments.input else {}))
    console.note(f"Ready after {time.perf_counter() - start:.1f} s.")
