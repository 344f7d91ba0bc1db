"""No rule reads or writes outside its arrays."""

import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from awkward_arrays import DTYPES, awkward_profiles
from rule_accuracy import assert_same_bits
from rule_variants import NAMES, normalize_choices

from fastfusion.rules import RULES

MARGIN = 257
needs_mprotect = pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")


def run_guarded(task):
    command = [sys.executable, str(Path(__file__).with_name("guarded_run.py")), task]
    return subprocess.run(command, capture_output=True, text=True, timeout=900)


@needs_mprotect
@pytest.mark.slow
def test_the_guard_pages_catch_an_overrun():
    assert -run_guarded("overrun").returncode in (signal.SIGSEGV, signal.SIGBUS)


@needs_mprotect
@pytest.mark.slow
def test_no_rule_touches_a_guard_page():
    result = run_guarded("rules")
    assert result.returncode == 0, f"{result.stdout.splitlines()[-1:]}\n{result.stderr}"
    word, calls = result.stdout.splitlines()[-1].split()
    assert word == "finished" and int(calls) > 100 * len(NAMES)


def surrounded(values, sentinel):
    memory = np.full(values.size + 2 * MARGIN, sentinel, values.dtype)
    inner = memory[MARGIN:-MARGIN].reshape(values.shape)
    inner[...] = values
    return memory, inner


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", NAMES)
def test_neighbouring_memory_is_neither_used_nor_changed(name, dtype):
    rule, rng = RULES[name].function, np.random.default_rng(0)
    for L, c in [(1, 2), (3, 3), (7, 10), (2, 17), (3, 65)]:
        keywords = RULES[name].example(L, c, rng) | {"normalize": normalize_choices(name, c)[0]}
        batch = awkward_profiles(rng, L, c, dtype, 65)
        right = rule(batch, **keywords)
        for n in (1, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 65):
            # Either sentinel would be refused if it were read as a support.
            _, profiles = surrounded(batch[:n], np.nan if n % 2 else 9.0)
            memory, out = surrounded(np.full((n, c), -7, dtype), -7)
            assert rule(profiles, **keywords, out=out) is out
            assert_same_bits(out, right[:n], f"{name} {profiles.shape}")
            assert (memory[:MARGIN] == -7).all() and (memory[-MARGIN:] == -7).all()
