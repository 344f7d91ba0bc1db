import ast
from pathlib import Path

import pytest

import fastfusion as ff
from fastfusion.rules import RULES

PACKAGE = Path(ff.__file__).parent
# A module may import from its own layer and those before it.
LAYERS = [
    {"_version", "reference", "datasets", "destination"},
    {"engine"},
    {"inputs"},
    {"rules"},
    {"convert"},
    {"combiners"},
    {"selection"},
    {"io", "plot", "sklearn"},
    {"cli"},
    {"__init__", "__main__"},
]
LEVELS = {name: level for level, names in enumerate(LAYERS) for name in names}


def imported_parts(file):
    """The top-level parts of the package that a file imports, at any depth of nesting."""
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level <= 1, f"{file} hides what it imports behind `..`"
            names = [] if node.level else [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            continue
        yield from (name.split(".")[1] for name in names if name.startswith("fastfusion."))


def part_of(file):
    return file.relative_to(PACKAGE).parts[0].removesuffix(".py")


def test_imports_point_one_way():
    imports = {(part_of(file), part) for file in PACKAGE.rglob("*.py") for part in imported_parts(file)}
    assert ("rules", "engine") in imports
    assert not [(user, used) for user, used in imports if LEVELS.get(used, len(LAYERS) - 3) > LEVELS[user]]


def test_the_reference_imports_nothing_from_the_fast_side():
    files = list((PACKAGE / "reference").glob("*.py"))
    assert files
    assert {part for file in files for part in imported_parts(file)} <= {"reference"}


@pytest.mark.parametrize("name", RULES)
def test_every_rule_is_exported_and_has_a_twin(name):
    assert name in ff.__all__
    assert getattr(ff, name) is RULES[name].function
    assert callable(getattr(ff.reference, name))


@pytest.mark.parametrize("name", ff.__all__)
def test_every_public_name_resolves(name):
    assert getattr(ff, name) is not None
