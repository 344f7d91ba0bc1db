"""What a type checker, and so an editor, makes of a user's script."""

import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import fastfusion as ff

pytest.importorskip("mypy")

ACCEPTED = """\
import numpy as np
from typing_extensions import assert_type

import fastfusion as ff

x: np.ndarray = np.zeros((4, 3, 2))
y: np.ndarray = np.zeros(4)
assert_type(ff.mean(x, input="logits"), np.ndarray)
assert_type(ff.median([x, x]), np.ndarray)
assert_type(ff.weighted_average({"a": x, "b": x}, [1, 2]), np.ndarray)
assert_type(ff.LogPool(input="logits").fit(x, y), ff.LogPool)
assert_type(ff.Calibrated("mean").fit(x, y).predict_proba(x), np.ndarray)
assert_type(ff.FixedRule("mean").scorer(shape=(3, 2)), ff.Scorer)
assert_type(ff.compare(x, y), ff.Comparison)
ff.product([[0.2, 0.8], [0.6, 0.4]]).argmax()
"""
REJECTED = [
    'ff.mean(x, inptu="logits")',
    'ff.mean(x, input="logit")',
    "ff.weighted_average(x)",
    "ff.LogPol()",
    'ff.LogPool(inptu="logits")',
    "text: str = ff.mean(x)",
]
CALLABLES = [name for name in ff.__all__ if callable(getattr(ff, name))]


@pytest.mark.slow
def test_mypy_rejects_each_mistake_and_nothing_else(tmp_path):
    (tmp_path / "script.py").write_text(ACCEPTED + "\n".join(REJECTED))
    # Only NumPy's types matter to this script, and reading those of the other libraries takes minutes.
    skipped = "torch.*,jax.*,numba.*,dask.*,polars.*,matplotlib.*,onnx.*,spox.*,pyarrow.*,sklearn.*"
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\nfollow_imports = silent\nignore_missing_imports = true\n"
        f"[mypy-{skipped}]\nfollow_imports = skip\nfollow_imports_for_stubs = true\n"
    )
    environment = os.environ | {"MYPYPATH": str(Path(ff.__file__).parents[1]), "MYPY_CACHE_DIR": os.devnull}
    command = [sys.executable, "-m", "mypy", "script.py"]
    report = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True).stdout
    first = ACCEPTED.count("\n") + 1
    faulty_lines = set(map(int, re.findall(r"^script.py:(\d+): error", report, re.MULTILINE)))
    assert faulty_lines == set(range(first, first + len(REJECTED))), report


@pytest.mark.parametrize("name", CALLABLES)
def test_a_public_name_has_its_own_docstring_and_its_public_path(name):
    thing = getattr(ff, name)
    assert thing.__doc__ and not thing.__doc__.startswith(f"{name}(")  # as a dataclass's default one does
    assert thing.__module__ == "fastfusion"


@pytest.mark.parametrize("name", ["mean", "choquet", "uncertainty", "compare", "LogPool", "FixedRule", "AutoFusion"])
def test_a_signature_shows_input(name):
    assert "input" in inspect.signature(getattr(ff, name)).parameters
