"""No loader or sink reads or writes outside its arrays."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
def test_no_form_touches_a_guard_page():
    command = [sys.executable, "-W", "ignore", str(Path(__file__).with_name("guarded_forms.py"))]
    settings = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    result = subprocess.run(command, capture_output=True, text=True, timeout=900, env=settings)
    assert result.returncode == 0, f"{result.stdout.splitlines()[-1:]}\n{result.stderr}"
    word, calls = result.stdout.splitlines()[-1].split()
    assert word == "finished" and int(calls) > 1000
