"""Table 1 of Tax, Duin and van Breukelen (1997): quadratic classifiers on three independent feature spaces."""

import argparse
from collections import defaultdict

import numpy as np
from common import balanced_labels, bananas, error, print_table, summary
from scipy.stats import multivariate_normal

import fastfusion as ff

MEMBERS = ("equal covariances", "different covariances", "bananas")
PUBLISHED = {
    "equal covariances": (0.230, 0.200),
    "different covariances": (0.170, 0.078),
    "bananas": (0.130, 0.116),
    "one classifier on all features": (0.125, 0.013),
    "product": (0.160, 0.021),
    "mean": (0.035, 0.049),
}
TRAINING_SIZES, TEST_SIZE = (16, 160), 160


def three_spaces(labels, rng):
    """The paper gives no parameters. These put each member near its published error with 160 samples."""
    second = labels[:, None] == 1
    equal = rng.normal(size=(len(labels), 2)) + np.where(second, [1.7, 0], 0)
    different = rng.normal(size=(len(labels), 2)) * np.where(second, [0.5, 2], [2, 0.5]) + np.where(second, [3, 0], 0)
    return [equal, different, bananas(labels, rng, noise=0.5)]


def quadratic_posteriors(points, labels, queries):
    """One Gaussian per class, with its sample covariance and no regularisation."""
    classes = [points[labels == label] for label in (0, 1)]
    densities = [multivariate_normal(points.mean(axis=0), np.cov(points.T)).logpdf(queries) for points in classes]
    return ff.convert.softmax(np.column_stack(densities))


def one_run(size, rng):
    labels, truth = balanced_labels(size), balanced_labels(TEST_SIZE)
    train, test = three_spaces(labels, rng), three_spaces(truth, rng)
    outputs = [quadratic_posteriors(points, labels, queries) for points, queries in zip(train, test, strict=True)]
    supports = dict(zip(MEMBERS, outputs, strict=True))
    supports["one classifier on all features"] = quadratic_posteriors(np.hstack(train), labels, np.hstack(test))
    supports["product"], supports["mean"] = ff.product(outputs), ff.mean(outputs)
    return {name: error(values, truth) for name, values in supports.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=25)
    arguments = parser.parse_args()

    rows = defaultdict(list)
    for column, size in enumerate(TRAINING_SIZES):
        runs = [one_run(size, np.random.default_rng(seed)) for seed in range(arguments.runs)]
        for name, published in PUBLISHED.items():
            rows[name] += [f"{published[column]:.3f}", summary([run[name] for run in runs])]
    header = ["Error", *(f"{whose}, {size}" for size in TRAINING_SIZES for whose in ("Published", "Ours"))]
    print_table(header, [[name, *cells] for name, cells in rows.items()])


if __name__ == "__main__":
    main()
