"""After Kuncheva (2004), chapter 5: the generalized mean's error against α, for ten bagged Parzen classifiers."""

import argparse

import numpy as np
from common import bagged_parzen, error, print_table, summary

import fastfusion as ff

TRAINING_SIZE, TEST_SIZE, MEMBERS, WIDTH = 200, 1000, 10, 0.05
ALPHAS = np.array([-50, -30, -20, -10, -5, -3, -2, -1, -0.5, 0, 0.5, 1, 2, 3, 5, 10, 20, 30, 50])
SHOWN = (-50, -5, -1, 0, 1, 5, 50)


def checkerboard(count, rng):
    """Points in the unit square, labelled by a board of squares of side 0.5 that is turned by 60°."""
    points, turn = rng.uniform(size=(count, 2)), np.pi / 3
    turned = points @ [[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]]
    return points, np.floor(turned / 0.5).astype(int).sum(axis=1) % 2


def one_run(rng):
    (points, labels), (queries, truth) = checkerboard(TRAINING_SIZE, rng), checkerboard(TEST_SIZE, rng)
    profiles = bagged_parzen(points, labels, queries, MEMBERS, WIDTH, rng)
    return [error(ff.generalized_mean(profiles, alpha), truth) for alpha in ALPHAS], error(profiles, truth[:, None])


def draw(errors, member_error, path):
    import matplotlib.pyplot as plt

    figure, ax = plt.subplots(figsize=(6, 3.4), layout="constrained")
    ax.plot(ALPHAS, errors, marker=".", label="generalized mean")
    ax.axhline(member_error, color="gray", linestyle="--", label="average member")
    ax.set_xscale("symlog", linthresh=1, linscale=0.5)
    ax.set_xticks([-50, -10, -3, -1, 0, 1, 3, 10, 50], ["−50", "−10", "−3", "−1", "0", "1", "3", "10", "50"])
    ax.set(xlabel="α", ylabel="test error")
    ax.legend(loc="center")
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--plot", metavar="OUT.png")
    arguments = parser.parse_args()

    runs, members = zip(*(one_run(np.random.default_rng(seed)) for seed in range(arguments.runs)), strict=True)
    by_alpha = dict(zip(ALPHAS, np.transpose(runs), strict=True))
    header = ["Average member", *(f"α = {alpha}".replace("-", "−") for alpha in SHOWN)]
    print_table(header, [[summary(members), *(summary(by_alpha[alpha]) for alpha in SHOWN)]])
    if arguments.plot:
        draw(np.mean(runs, axis=0), np.mean(members), arguments.plot)


if __name__ == "__main__":
    main()
