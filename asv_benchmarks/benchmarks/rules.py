"""Time and peak memory of every declared rule, and how they grow with n, L and c."""

from __future__ import annotations

from fastfusion.rules import RULES

from .workloads import DTYPES, SHAPES, call_of, dirichlet_profiles

_FAMILIES = ("mean", "median", "product", "sugeno", "dempster_shafer")


class _Call:
    rounds, repeat, warmup_time = 1, (5, 20, 1.0), 0.05

    def _prepare(self, rule: str, shape: tuple[int, ...], dtype: str = "float32") -> None:
        self.call = call_of(rule, dirichlet_profiles(shape, dtype))
        self.call()

    def time_fuse(self, *_: object) -> None:
        self.call()


class Rules(_Call):
    params = (list(RULES), list(SHAPES), DTYPES)
    param_names = ("rule", "shape", "dtype")

    def setup(self, rule: str, shape: str, dtype: str) -> None:
        self._prepare(rule, SHAPES[shape], dtype)


class Memory:
    """The whole process, with 112 MB of input and 16 MB of result."""

    params = (list(RULES),)
    param_names = ("rule",)

    def setup(self, rule: str) -> None:
        self.call = call_of(rule, dirichlet_profiles(SHAPES["usual"]))

    def peakmem_fuse(self, rule: str) -> None:
        self.call()


class Samples(_Call):
    params = (_FAMILIES, (1, 100, 10_000, 1_000_000))
    param_names = ("rule", "n")

    def setup(self, rule: str, count: int) -> None:
        self._prepare(rule, (count, 7, 10))


class Members(_Call):
    params = (_FAMILIES, (2, 8, 32, 200))
    param_names = ("rule", "L")

    def setup(self, rule: str, members: int) -> None:
        self._prepare(rule, (20_000, members, 10))


class Classes(_Call):
    params = (_FAMILIES, (2, 10, 100, 1000))
    param_names = ("rule", "c")

    def setup(self, rule: str, classes: int) -> None:
        self._prepare(rule, (2000, 7, classes))
