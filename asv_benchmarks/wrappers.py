"""Measure what a cascade saves, and what tuned thresholds gain.

python asv_benchmarks/wrappers.py [--ecg FOLDER]

FOLDER holds model_1.npy to model_10.npy and gold_standard.csv, from github.com/antonior92/automatic-ecg-diagnosis.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from reporting import Finding

import fastfusion as ff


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
    for finding in (*cascade(), *(multi_label(folder) if folder else ())):
        print(finding.verdict())


if __name__ == "__main__":
    main()
