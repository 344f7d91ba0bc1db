"""Measure the wrappers' scorers and fits as ratios within this run, and what a cascade saves.

python asv_benchmarks/wrappers.py [--ecg FOLDER]

FOLDER holds model_1.npy to model_10.npy and gold_standard.csv, from github.com/antonior92/automatic-ecg-diagnosis.
"""

from __future__ import annotations

import argparse
import timeit
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from benchmarks.workloads import best_times, labelled_ensemble, one_read
from reporting import describe_machine, markdown_table
from targets import Finding

import fastfusion as ff

_CALLS = 2000
SCORERS = {
    'Calibrated("mean", "both", input="logits")': (lambda: ff.Calibrated("mean", "both", input="logits"), 0.75),
    "Blend()": (ff.Blend, 1.5),
    'Decision("mean", costs)': (lambda: ff.Decision("mean", 1 - np.eye(10)), None),
    'Cascade("mean")': (lambda: ff.Cascade("mean"), None),
}


def scorers() -> Iterator[Finding]:
    profiles, y = labelled_ensemble((500, 7, 10))
    for name, (make, most) in SCORERS.items():
        model = make()
        values = np.log(profiles) if model.input == "logits" else profiles
        scorer, ratios = model.fit(values, y).scorer(), []
        for dtype in ("float32", "float64"):
            names = {"scorer": scorer, "profile": values[0].astype(dtype)}
            lines = "scorer(profile)", "profile.mean(axis=0)"
            seconds = best_times({line: partial(timeit.Timer(line, globals=names).timeit, _CALLS) for line in lines})
            ratios.append(seconds[lines[0]] / seconds[lines[1]])
        yield Finding(f"Scorer of `{name}` / `profile.mean(axis=0)`", ratios, most, note="7 × 10; float32, float64")


def fits() -> Iterator[Finding]:
    profiles, y = labelled_ensemble((100_000, 7, 10))
    models = {
        "TemperatureScaling()": ff.TemperatureScaling(),
        'Calibrated("mean")': ff.Calibrated("mean"),
        'Decision("mean", metric="f1")': ff.Decision("mean", metric="f1"),
        'Cascade("mean")': ff.Cascade("mean"),
    }
    fit = {name: partial(model.fit, profiles, y) for name, model in models.items()}
    seconds = best_times({"read": one_read(profiles), **fit}, 1)
    for name in models:
        yield Finding(f"Fitting `{name}`, seconds", [seconds[name]], note="100,000 × 7 × 10")


def cascade() -> Iterator[Finding]:
    profiles, y = ff.datasets.load_digits_ensemble()
    for name in ("mean", "log_pool"):
        calls, changed = [], []
        for seed in range(10):
            train, test = np.array_split(np.random.default_rng(seed).permutation(len(y)), 2)
            model = ff.Cascade(name).fit(profiles[train], y[train])
            calls.append(100 * model.members_run(profiles[test]).mean() / profiles.shape[1])
            changed.append(100 * np.mean(model.predict(profiles[test]) != model.combiner_.predict(profiles[test])))
        note = "digits; mean and worst of ten held-out halves"
        yield Finding(f'`Cascade("{name}")`, % of member calls', [np.mean(calls), max(calls)], 40, note=note)
        yield Finding(f'`Cascade("{name}")`, % of labels changed', [np.mean(changed), max(changed)], note=note)


def multi_label(folder: Path) -> Iterator[Finding]:
    profiles = np.stack([np.load(folder / f"model_{i}.npy") for i in range(1, 11)], axis=1)
    truth = np.loadtxt(folder / "gold_standard.csv", delimiter=",", skiprows=1)
    for metric in (None, "f1"):
        said, model = np.empty_like(truth), ff.MultiLabel("mean", metric)
        for half in (0, 1):
            said[half::2] = model.fit(profiles[1 - half :: 2], truth[1 - half :: 2]).predict(profiles[half::2])
        f1 = np.mean(2 * (said * truth).sum(axis=0) / (said + truth).sum(axis=0))
        yield Finding(f"`{model!r}`, macro F1 in %", [100 * f1], note="ECGs; each half by a fit on the other")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ecg", type=Path, metavar="FOLDER")
    folder = parser.parse_args().ecg
    findings = [*scorers(), *fits(), *cascade(), *(multi_label(folder) if folder else ())]
    print(describe_machine("fastfusion", "numba", "numpy", "scipy"), end="\n\n")
    print(markdown_table(["What", "Measured", "Target", "Detail"], [finding.row() for finding in findings]))


if __name__ == "__main__":
    main()
