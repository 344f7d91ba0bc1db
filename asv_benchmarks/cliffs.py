"""Sweep L, c, n and awkward inputs, and look for steps in the cost.

python asv_benchmarks/cliffs.py [members] [classes] [samples] [inputs] [--rules RULE...] [--write docs]
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
from benchmarks.workloads import SHAPES, best_times, call_of, dirichlet_profiles, one_read
from reporting import describe_machine, figure, markdown_table, replace_section

from fastfusion.rules import RULES

_VALUES = 28_000_000  # as in the usual shape, and more than the caches hold
_FAMILIES = ("mean", "product", "median", "generalized_mean", "sugeno", "majority_vote", "dempster_shafer")
_QUADRATIC = ("borda", "logistic", "decision_templates", "dempster_shafer")
_MOST_QUADRATIC_CLASSES = 1024

Columns = dict[str, dict[str, float]]


def _in_reads(profiles: np.ndarray, rules: list[str]) -> dict[str, float]:
    rules = [rule for rule in rules if rule not in _QUADRATIC or profiles.shape[2] <= _MOST_QUADRATIC_CLASSES]
    seconds = best_times({"read": one_read(profiles), **{rule: call_of(rule, profiles) for rule in rules}}, 5)
    return {rule: seconds[rule] / seconds["read"] for rule in rules}


def _filled(members: int, classes: int) -> np.ndarray:
    return dirichlet_profiles((_VALUES // (members * classes), members, classes))


def members(rules: list[str]) -> Columns:
    """L members, with c = 10; in reads"""
    return {str(count): _in_reads(_filled(count, 10), rules) for count in (2, 3, 4, 8, 16, 17, 28, 29, 64, 128, 200)}


def classes(rules: list[str]) -> Columns:
    """c classes, with L = 8; in reads"""
    counts = (2, 3, 4, 16, 31, 32, 33, 128, 1000, 1024, 8192, 50_000)
    return {f"{count:,}": _in_reads(_filled(8, count), rules) for count in counts}


def samples(rules: list[str]) -> Columns:
    """n samples of 5 × 4; in nanoseconds per sample"""
    profiles, columns = dirichlet_profiles((10**7, 5, 4)), {}
    for count in (10**power for power in range(8)):
        seconds = best_times({rule: call_of(rule, profiles[:count]) for rule in rules}, 200 if count < 10**5 else 5)
        columns[f"{count:,}"] = {rule: seconds[rule] / count * 1e9 for rule in rules}
    return columns


def inputs(rules: list[str]) -> Columns:
    """Awkward input; as a multiple of the time for ordinary input of about that size"""
    usual, random = dirichlet_profiles(SHAPES["usual"]), np.random.default_rng(4)
    some = random.random(usual.shape, np.float32) < 0.1

    def by_member(count: int) -> np.ndarray:
        return dirichlet_profiles((16, count, 4)).swapaxes(0, 1)

    pairs: dict[str, Callable[[], tuple[np.ndarray, np.ndarray]]] = {
        "10% denormal": lambda: (np.where(some, np.float32(1e-41), usual), usual),
        "All denormal": lambda: (usual * np.float32(1e-39), usual),
        "10% zeros": lambda: (np.where(some, np.float32(0), usual), usual),
        "Samples 4 KB apart": lambda: (_filled(64, 16), _filled(63, 16)),
        "Members 4 MB apart": lambda: (by_member(2**18), by_member(2**18 + 100)),
        "Fortran order": lambda: (np.asfortranarray(usual), usual),
    }
    columns = {}
    for name, make in pairs.items():
        arrays = dict(enumerate(make()))
        calls = {(rule, k): call_of(rule, array, normalize=True) for rule in rules for k, array in arrays.items()}
        seconds = best_times(calls, 5)
        columns[name] = {rule: seconds[rule, 0] / seconds[rule, 1] for rule in rules}
    return columns


def main() -> None:
    sweeps = {sweep.__name__: sweep for sweep in (members, classes, samples, inputs)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sweeps", nargs="*", metavar="|".join(sweeps))
    parser.add_argument("--rules", nargs="+", choices=list(RULES), default=list(_FAMILIES), metavar="RULE")
    parser.add_argument("--write", type=Path, metavar="FOLDER", help="the folder of measurements.md")
    options = parser.parse_args()
    if set(options.sweeps) - set(sweeps):
        parser.error(f"the sweeps are {', '.join(sweeps)}")
    parts = [describe_machine("fastfusion", "numba")]
    for name in options.sweeps or sweeps:
        columns = sweeps[name](options.rules)
        rows = [[rule, *(figure(column.get(rule)) for column in columns.values())] for rule in options.rules]
        parts += [f"{sweeps[name].__doc__}:", markdown_table(["Rule", *columns], rows)]
    print(text := "\n\n".join(parts))
    if options.write:
        replace_section(options.write / "measurements.md", "sweeps", text)


if __name__ == "__main__":
    main()
