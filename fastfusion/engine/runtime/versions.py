"""The version of a kernel: a digest of everything that its compiled code depends on.

A kernel's own file counts whole, and so do the files that teach Numba its operators. From other files only what the
kernel reaches by name counts, so an edit recompiles few kernels.
"""

from __future__ import annotations

import functools
import hashlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

import numpy as np

from fastfusion._version import __version__

_ENGINE = Path(__file__).parents[1]
_ALWAYS_COVERED = _ENGINE / "simd", _ENGINE / "numba_internals.py"
# These modules are covered whole, or are covered by the platform's part of a kernel's name.
_NOT_FOLLOWED = "fastfusion.engine.simd", "fastfusion.engine.numba_internals", "fastfusion.engine.runtime.compiler"


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


@functools.cache
def _content_digest(path: Path) -> str:
    """Of a module, or of all the modules in a folder. Bytecode counts only where it stands in for the source."""
    files = sorted(path.glob("*.py*")) if path.is_dir() else [path, path.with_suffix(".pyc")]
    files = [file for file in files if file.is_file()]
    if not files:  # the code lies in a ZIP archive, or in a frozen program
        files = [file for file in (*path.parents, Path(sys.executable)) if file.is_file()][:1]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def files_digest(module: Path) -> str:
    """Each file is read once, on import, so an upgrade under a running process cannot give old code a new name."""
    return digest(__version__, *map(_content_digest, (*_ALWAYS_COVERED, module)))


def reach_digest(*functions: Callable) -> str:
    """Covers the functions' bytecode, and every piece, record and constant that they use, however indirectly."""
    return digest(*_describe(functions, set()))


def _is_followed(module: str) -> bool:
    return module.startswith("fastfusion.") and not module.startswith(_NOT_FOLLOWED)


def _describe(value: object, seen: set[FunctionType]) -> Iterator[object]:
    if isinstance(value, FunctionType):
        yield value.__name__
        if value not in seen:
            seen.add(value)
            yield from _describe([value.__defaults__, *(cell.cell_contents for cell in value.__closure__ or ())], seen)
            if _is_followed(value.__globals__["__name__"]):
                yield from _describe_code(value.__code__, value, seen)
    elif isinstance(value, ModuleType | type):
        yield value.__name__, getattr(value, "_fields", None)
    elif isinstance(value, tuple | list):
        yield len(value)
        for entry in value:
            yield from _describe(entry, seen)
    elif isinstance(value, dict):
        yield from _describe(list(value.items()), seen)
    elif isinstance(value, np.ndarray):
        yield value.dtype.str, value.shape, value.tobytes()
    elif hasattr(value, "__wrapped__"):  # a piece that Numba compiles, or an intrinsic
        yield type(value).__name__, sorted(getattr(value, "targetoptions", {}).items())
        yield from _describe(value.__wrapped__, seen)
    else:
        # An object that prints its address makes a new name in every process. That is slow, but never wrong.
        yield sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)


def _describe_code(code: CodeType, function: FunctionType, seen: set[FunctionType]) -> Iterator[object]:
    yield code.co_code, code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _describe_code(constant, function, seen)
        elif constant is not function.__doc__:
            yield from _describe(constant, seen)
    used = [function.__globals__[name] for name in code.co_names if name in function.__globals__]
    for module in [value for value in used if isinstance(value, ModuleType) and _is_followed(value.__name__)]:
        used += [vars(module)[name] for name in code.co_names if name in vars(module)]
    yield from _describe(used, seen)
