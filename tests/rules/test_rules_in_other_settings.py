"""The rules with the vector size that this processor does not use, and with compiling switched off."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from fastfusion.engine.runtime.compiler import vector_bytes

HERE = Path(__file__).parent

pytestmark = pytest.mark.slow


def run_tests(setting, *selection):
    command = [sys.executable, "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", *selection]
    result = subprocess.run(command, cwd=HERE, env=os.environ | setting, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-2000:]


def test_on_a_generic_processor_with_the_other_vector_size():
    run_tests(
        {"NUMBA_CPU_NAME": "generic", "_FASTFUSION_WIDE_VECTORS": "yes" if vector_bytes() == 32 else ""},
        "test_kernels_against_reference.py::test_every_variant_on_usual_shapes",
        "test_rule_same_bits.py::test_alone_and_in_a_batch",
        "test_rule_guards.py::test_neighbouring_memory_is_neither_used_nor_changed",
        "cross_compile.py::test_the_kernels_in_use_at_arms_vector_size",
    )


def test_every_kernel_compiles_for_aarch64():
    run_tests({}, "cross_compile.py::test_every_kernel")


def test_with_compiling_switched_off():
    run_tests(
        {"NUMBA_DISABLE_JIT": "1"},
        "test_rule_examples.py",
        "test_rule_refusals.py",
        "test_fuzzy_measure.py::test_table_matches_the_closed_form",
        "test_rule_same_bits.py::test_leading_axes",
    )
