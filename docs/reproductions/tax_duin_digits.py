"""Table 2 of Tax, Duin and van Breukelen (1997): the product and the mean of four digit classifiers."""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
from common import error, print_table, summary
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import cross_val_predict

import fastfusion as ff

FEATURE_SETS = {"Fourier": "fou", "Karhunen-Loève": "kar", "pixel": "pix", "Zernike": "zer"}
PUBLISHED = {
    "Fourier": (0.214, 0.198),
    "Karhunen-Loève": (0.054, 0.054),
    "pixel": (0.105, 0.050),
    "Zernike": (0.153, 0.152),
    "product": (0.024, 0.014),
    "mean": (0.032, 0.028),
}
TRAINING_SIZES, TEST_SIZE, PER_CLASS = (50, 150), 50, 200
LABELS = np.repeat(np.arange(10), PER_CLASS)


def read_features(folder, name):
    """UCI's file as it is downloaded, or a CSV copy with a header row and the label last."""
    original, copy = folder / f"mfeat-{name}", folder / f"mfeat-{name}.csv"
    if original.is_file():
        features, labels = np.loadtxt(original), LABELS
    elif copy.is_file():
        table = np.loadtxt(copy, delimiter=",", skiprows=1)
        features, labels = table[:, :-1], table[:, -1]
    else:
        raise SystemExit(f"{original} is missing; the data are at https://doi.org/10.24432/C5HC70")
    if len(features) != len(LABELS) or not np.array_equal(labels, LABELS):
        raise SystemExit(f"mfeat-{name} should hold {PER_CLASS} rows of each digit, from 0 to 9 in order")
    return features


def one_run(feature_sets, size, rng):
    shuffled = rng.permuted(np.arange(len(LABELS)).reshape(10, PER_CLASS), axis=1)
    train, test = shuffled[:, :size].ravel(), shuffled[:, -TEST_SIZE:].ravel()
    on_test, on_train, out_of_fold = [], [], []
    for features in feature_sets:
        member = LinearDiscriminantAnalysis().fit(features[train], LABELS[train])
        on_test.append(member.decision_function(features[test]))
        on_train.append(member.decision_function(features[train]))
        out_of_fold.append(cross_val_predict(member, features[train], LABELS[train], method="decision_function"))

    errors = {name: error(scores, LABELS[test]) for name, scores in zip(FEATURE_SETS, on_test, strict=True)}
    for suffix, scores in [("", out_of_fold), (", temperatures from training outputs", on_train)]:
        scaling = ff.TemperatureScaling(input="logits").fit(np.stack(scores, axis=1), LABELS[train])
        profiles = scaling.transform(np.stack(on_test, axis=1))
        errors["product" + suffix] = error(ff.product(profiles), LABELS[test])
        errors["mean" + suffix] = error(ff.mean(profiles), LABELS[test])
    return errors


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds mfeat-fou, mfeat-kar, mfeat-pix and mfeat-zer")
    parser.add_argument("--runs", type=int, default=20)
    arguments = parser.parse_args()
    feature_sets = [read_features(arguments.folder, name) for name in FEATURE_SETS.values()]

    rows = defaultdict(list)
    for column, size in enumerate(TRAINING_SIZES):
        runs = [one_run(feature_sets, size, np.random.default_rng(seed)) for seed in range(arguments.runs)]
        for name in runs[0]:
            published = f"{PUBLISHED[name][column]:.3f}" if name in PUBLISHED else ""
            rows[name] += [published, summary([run[name] for run in runs])]
    header = ["Error", *(f"{whose}, {size}" for size in TRAINING_SIZES for whose in ("Published", "Ours"))]
    print_table(header, [[name, *cells] for name, cells in rows.items()])


if __name__ == "__main__":
    main()
