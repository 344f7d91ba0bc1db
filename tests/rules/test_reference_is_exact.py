"""The reference is the oracle for the kernels, so it is itself held to exact arithmetic."""

import ast
import inspect
import sys
from pathlib import Path

import exact_rules
import numpy as np
import pytest
from awkward_arrays import awkward_profiles, with_absent_members
from rule_accuracy import allowed_error, assert_within
from rule_variants import NAMES, NORMALISED_BY_DEFAULT, normalize_choices, variants

import fastfusion as ff
from fastfusion.rules import RULES


def assert_exact(name, profiles, parameters, context):
    unnormalised = None
    for normalize in normalize_choices(name, profiles.shape[2]):
        right = np.array([exact_rules.fuse_exactly(name, d, normalize, **parameters) for d in profiles])
        got = getattr(ff.reference, name)(profiles, **parameters, normalize=normalize, nan_policy="omit")
        # A fifth of the promised error, so that the rest is left to the kernels.
        allowed = allowed_error(name, parameters, np.float64, right, unnormalised)
        allowed = np.where(abs(right) < 1e-300, allowed, allowed / 5)
        assert_within(got, right, allowed, f"{name} [{context}] {profiles.shape}, {normalize=}")
        unnormalised = None if name in NORMALISED_BY_DEFAULT else right


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in NAMES if hasattr(exact_rules, name)])
def test_reference_matches_decimal_arithmetic(name):
    rng = np.random.default_rng(0)
    for L, c, absent in [(1, 1, False), (3, 2, False), (4, 3, True), (5, 5, False)]:
        profiles = awkward_profiles(rng, L, c, np.float64)
        if absent:
            profiles = with_absent_members(rng, profiles)
        for label, parameters in variants(name, L, c, rng).items():
            assert_exact(name, profiles, parameters, label)


@pytest.mark.parametrize("name", ["product", "log_pool"])
def test_reference_keeps_its_last_bits_when_huge_logarithms_cancel(name):
    rng = np.random.default_rng(1)
    profiles = 10 ** rng.uniform(-300, -250, (4, 100, 1)) * rng.uniform(0.5, 1, (4, 100, 2))
    parameters = {"weights": 3 * rng.random(100), "floor": 1e-305} if name == "log_pool" else {}
    assert_exact(name, profiles, parameters, "tiny supports")


@pytest.mark.parametrize("alpha", [5e-324, 1e-300, -1e-300, 1e-100])
def test_reference_reaches_the_geometric_mean(alpha):
    assert ff.reference.generalized_mean([[0.2], [0.8]], alpha) == pytest.approx([0.4], rel=1e-14)


@pytest.mark.parametrize("name", NAMES)
def test_twin_has_the_same_arguments(name):
    def arguments(function):
        return {p.name: (p.kind, p.default) for p in inspect.signature(function).parameters.values()}

    assert arguments(getattr(ff.reference, name)) == arguments(RULES[name].function)
    assert getattr(ff, name) is RULES[name].function


def test_reference_imports_nothing_from_the_fast_side():
    sources = list(Path(ff.reference.__file__).parent.glob("*.py"))
    imported = set()
    for node in (node for path in sources for node in ast.walk(ast.parse(path.read_text("utf-8")))):
        if isinstance(node, ast.Import):
            imported |= {alias.name.split(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.level != 1:
            imported.add("fastfusion" if node.level else node.module.split(".")[0])
    assert imported - sys.stdlib_module_names == {"numpy"}
