"""The simulation of Tax, Duin and van Breukelen (1997): three estimators of N(−1, 1) against N(+1, 1)."""

import argparse

import numpy as np
from common import balanced_labels, error, print_table, summary
from scipy.stats import norm

import fastfusion as ff

TRUE_MEANS = np.array([-1.0, 1.0])
MEAN_ERRORS = {"0.05, 0.05, 0.05": (0.05, 0.05, 0.05), "0.05, 0.05, 5.0": (0.05, 0.05, 5.0)}
TEST_SIZE = 2000


def one_run(features, mean_errors, rng):
    """Each member knows the variance, and draws each class's mean around the true one."""
    labels = balanced_labels(TEST_SIZE)
    points = rng.normal(TRUE_MEANS[labels, None], 1, (TEST_SIZE, features))
    estimates = rng.normal(TRUE_MEANS, np.array(mean_errors)[:, None])
    profiles = ff.convert.softmax(norm.logpdf(points[:, :, None], estimates))
    members = [error(profiles[:, member], labels) for member in (0, 2)]
    return [*members, error(ff.product(profiles), labels), error(ff.mean(profiles), labels)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    arguments = parser.parse_args()

    rows = []
    for kind, features in [("shared", 1), ("independent", 3)]:
        for name, mean_errors in MEAN_ERRORS.items():
            runs = [one_run(features, mean_errors, np.random.default_rng(seed)) for seed in range(arguments.runs)]
            rows.append([kind, name, f"{norm.cdf(-np.sqrt(features)):.3f}", *map(summary, np.transpose(runs))])
    print_table(["Features", "Errors in the means", "Bayes", "First member", "Third member", "Product", "Mean"], rows)


if __name__ == "__main__":
    main()
