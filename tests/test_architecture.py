import ast
import graphlib
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

import fastfusion as ff
from fastfusion.rules import RULES

PACKAGE = Path(ff.__file__).parent
# A module may import from its own layer and those before it. The longest name that fits gives its layer.
LAYERS = [
    {"_version", "errors", "exporting", "migrations", "input_kinds", "reference", "datasets", "destination"},
    {"engine.numba_internals"},
    {"engine.simd"},
    {"engine.runtime"},
    {"engine"},
    {"inputs"},
    {"tensors"},
    {"execution"},
    {"rules"},
    {"convert"},
    {"formats"},
    {"serving"},
    {"fitting"},
    {"models"},
    {"wrappers"},
    {"selection", "streams", "judging"},
    {"__init__"},
    {"loading", "warming"},
    {"io", "plot", "sklearn"},
    {"cli"},
    {"__main__"},
]
LEVELS = {name: level for level, names in enumerate(LAYERS) for name in names}
MODULES = {
    ".".join(file.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): file
    for file in PACKAGE.rglob("*.py")
}


def imported_names(source, package=""):
    """Every dotted name that some import gives, inside functions and under TYPE_CHECKING too."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def longest_in(known, name):
    parts = name.split(".")
    return next((prefix for k in range(len(parts), 0, -1) if (prefix := ".".join(parts[:k])) in known), "__init__")


def imported_modules(names):
    ours = (name for name in names if name.partition(".")[0] == "fastfusion")
    return {longest_in(MODULES, name.removeprefix("fastfusion.")) for name in ours}


NAMES = {
    name: list(imported_names(file.read_text("utf-8"), ".".join(file.relative_to(PACKAGE.parent).parts[:-1])))
    for name, file in MODULES.items()
}
IMPORTS = {name: imported_modules(NAMES[name]) - {name} for name in MODULES}
IMPORTS["__init__"] -= {"loading", "plot"}  # named there for type checkers, and imported only when a user asks


def test_an_import_inside_a_function_is_seen():
    assert imported_modules(imported_names("def f():\n    from fastfusion.io import Reader, reader")) == {
        "io",
        "io.reader",
    }


def test_imports_point_one_way():
    level = {name: LEVELS[longest_in(LEVELS, name)] for name in MODULES}
    assert "execution.call" in IMPORTS["rules.declaration"]
    assert not [(user, used) for user in IMPORTS for used in IMPORTS[user] if level[used] > level[user]]


def test_imports_make_no_circle():
    assert len(list(graphlib.TopologicalSorter(IMPORTS).static_order())) == len(MODULES)


def test_the_reference_imports_nothing_from_the_fast_side():
    used = {module for name in MODULES if name.startswith("reference") for module in IMPORTS[name]}
    assert {module.partition(".")[0] for module in used} == {"reference"}


def test_one_module_holds_numbas_private_parts():
    private = ("numba.core", "numba.np", "llvmlite.binding")
    assert [name for name in NAMES if any(used.startswith(private) for used in NAMES[name])] == [
        "engine.numba_internals"
    ]


@pytest.mark.slow
@pytest.mark.parametrize("part", ["compiler.CompileResult._rebuild", "typing.templates.infer_global"])
def test_an_unsupported_numba_is_named(part):
    code = f"import numba; numba.__version__ = '9.9'; del numba.core.{part}; import fastfusion"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "ImportError: fastfusion does not support Numba 9.9" in result.stderr


@pytest.mark.parametrize("name", RULES)
def test_every_rule_is_exported_and_has_a_twin(name):
    assert name in ff.__all__
    assert getattr(ff, name) is RULES[name].function
    assert callable(getattr(ff.reference, name))


@pytest.mark.parametrize("name", ff.__all__)
def test_every_public_name_resolves(name):
    assert getattr(ff, name) is not None
