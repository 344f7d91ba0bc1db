import shutil
from pathlib import Path
from typing import NamedTuple

import pytest
from serving_tools import finish, started

import fastfusion


class Install(NamedTuple):
    root: Path

    @property
    def kernels(self):
        return self.root / "fastfusion" / "__pycache__" / "kernels"

    def copy(self, root):
        shutil.copytree(self.root, root)
        return Install(root)

    def environment(self, **changes):
        """Leads a process to this install, and to no cache outside it."""
        homeless = {"HOME": self.root / "no home", "XDG_CACHE_HOME": None, "NUMBA_CACHE_DIR": None}
        return {"PYTHONPATH": self.root, **homeless, **changes}


@pytest.fixture(scope="session")
def baked(tmp_path_factory):
    """A copy of the package whose cache holds the float32 mean, as an image's build leaves it. Do not change it."""
    install = Install(tmp_path_factory.mktemp("baked"))
    source = Path(fastfusion.__file__).parent
    shutil.copytree(source, install.root / "fastfusion", ignore=shutil.ignore_patterns("__pycache__"))
    command = "-W", "error::UserWarning", "-m", "fastfusion", "warmup", "mean", "--dtype", "float32"
    command += "--input", "probabilities"
    with started(*command, cwd=install.root, **install.environment()) as process:
        finish(process)
    return install
