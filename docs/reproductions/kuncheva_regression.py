"""After Kuncheva (2004), chapter 5: constrained regression against the simple mean, as the ensemble grows."""

import argparse

import numpy as np
from common import bagged_parzen, balanced_labels, bananas, print_table, summary

import fastfusion as ff

TRAINING_SIZE, TEST_SIZE, NOISE, WIDTH = 100, 1000, 1.5, 2.0
SIZES = range(2, 31)
SHOWN = (2, 5, 10, 20, 30)
COMBINERS = {
    "simple mean": ff.FixedRule("mean"),
    "constrained regression": ff.WeightedAverage(method="min_variance"),
    'with shrinkage="auto"': ff.WeightedAverage(method="min_variance", shrinkage="auto"),
}


def one_run(rng):
    """Errors (combiners, sizes). The weights are fitted on the members' own training set."""
    labels, truth = balanced_labels(TRAINING_SIZE), balanced_labels(TEST_SIZE)
    points, queries = bananas(labels, rng, NOISE), bananas(truth, rng, NOISE)
    profiles = bagged_parzen(points, labels, np.vstack([points, queries]), max(SIZES), WIDTH, rng)
    train, test = profiles[:TRAINING_SIZE], profiles[TRAINING_SIZE:]
    return [
        [1 - combiner.fit(train[:, :size], labels).score(test[:, :size], truth) for size in SIZES]
        for combiner in COMBINERS.values()
    ]


def draw(curves, path):
    import matplotlib.pyplot as plt

    figure, ax = plt.subplots(figsize=(6, 3.4), layout="constrained")
    for name, curve in zip(COMBINERS, curves, strict=True):
        ax.plot(SIZES, curve, marker=".", label=name)
    ax.set(xlabel="members, L", ylabel="test error")
    ax.legend()
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--plot", metavar="OUT.png")
    arguments = parser.parse_args()

    runs = np.array([one_run(np.random.default_rng(seed)) for seed in range(arguments.runs)])
    rows = [[name, *(summary(runs[:, row, SIZES.index(size)]) for size in SHOWN)] for row, name in enumerate(COMBINERS)]
    print_table(["Error", *(f"L = {size}" for size in SHOWN)], rows)
    if arguments.plot:
        draw(runs.mean(axis=0), arguments.plot)


if __name__ == "__main__":
    main()
