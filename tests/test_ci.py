import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
@pytest.mark.parametrize(("ci", "summary"), [("true", "1 failed, 1 skipped"), ("", "2 skipped")])
def test_in_ci_only_a_package_outside_the_test_extra_may_be_missing(tmp_path, ci, summary):
    shutil.copy(Path(__file__).with_name("conftest.py"), tmp_path)
    tests = (f"def test_{name}(): pytest.importorskip('{name}')" for name in ("polars", "cupy"))
    (tmp_path / "test_it.py").write_text(
        "\n".join(["import pytest, sys; sys.modules.update(polars=None, cupy=None)", *tests])
    )
    environment = os.environ | {"CI": ci, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    result = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, env=environment, capture_output=True)
    assert summary in result.stdout.decode()
