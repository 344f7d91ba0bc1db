"""One profile at a time, and a new process's way to its first result."""

from __future__ import annotations

import subprocess
import sys
import tempfile

import fastfusion as ff
from fastfusion.rules import RULES

from .workloads import FIRST_RESULT, dirichlet_profiles, parameters_of


class OneProfile:
    params, param_names = (list(RULES),), ("rule",)
    rounds, repeat, warmup_time = 1, (5, 20, 1.0), 0.05

    def setup(self, rule: str) -> None:
        self.profile = dirichlet_profiles((7, 10))
        self.function, self.parameters = RULES[rule].function, parameters_of(rule, self.profile)
        self.scorer = ff.FixedRule(rule, **self.parameters).scorer("float32", self.profile.shape)
        self.time_function(rule)
        self.time_scorer(rule)

    def time_scorer(self, rule: str) -> None:
        self.scorer(self.profile)

    def time_function(self, rule: str) -> None:
        self.function(self.profile, **self.parameters)


class StartUp:
    """asv runs the code that each of these returns in a new process."""

    rounds, repeat, timeout = 1, 3, 300

    def setup(self) -> None:
        subprocess.run([sys.executable, "-c", FIRST_RESULT.format(samples=100)], check=True)
        self.empty = tempfile.TemporaryDirectory()

    def teardown(self) -> None:
        self.empty.cleanup()

    def timeraw_import(self) -> str:
        return "import fastfusion"

    def timeraw_first_result_warm(self) -> str:
        return FIRST_RESULT.format(samples=100)

    def timeraw_first_result_cold(self) -> tuple[str, str]:
        new_cache = f"import os, tempfile; os.environ['NUMBA_CACHE_DIR'] = tempfile.mkdtemp(dir={self.empty.name!r})"
        return FIRST_RESULT.format(samples=100), new_cache
