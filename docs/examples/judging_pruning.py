"""`prune` against hill climbing, the best members and the largest weights, on samples that none of them has seen.

Each method puts the members in order. A LogStacker is then fitted on the first k, so that only the choice differs.
Without arguments it trains and judges 60 correlated members, which takes about a minute.
"""

import argparse
import functools
import warnings
from pathlib import Path

import numpy as np
from sklearn import datasets, discriminant_analysis, ensemble, linear_model, neighbors, neural_network
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import StratifiedKFold

import fastfusion as ff

KINDS = [
    lambda seed: ensemble.HistGradientBoostingClassifier(max_iter=25, learning_rate=0.2, max_leaf_nodes=12),
    lambda seed: ensemble.ExtraTreesClassifier(15, min_samples_leaf=3, random_state=seed),
    lambda seed: neural_network.MLPClassifier(24, learning_rate_init=0.02, max_iter=25, random_state=seed),
    lambda seed: neighbors.KNeighborsClassifier(10 + seed % 10, algorithm="brute"),
    lambda seed: discriminant_analysis.QuadraticDiscriminantAnalysis(reg_param=0.05),
    lambda seed: linear_model.LogisticRegression(),
]


def sixty_members(classes):
    """Ten models of each of six kinds, each on 18 of 24 features. Their outputs on 23,000 new samples."""
    X, y = datasets.make_classification(
        25_000,
        24,
        n_informative=12,
        n_redundant=6,
        n_classes=classes,
        n_clusters_per_class=4,
        flip_y=0.08,
        class_sep=0.9,
        random_state=0,
    )
    X, rng, outputs = (X / X.std(axis=0)).astype(np.float32), np.random.default_rng(0), []
    for member in range(60):
        features = X[:, rng.permutation(24)[:18]]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            model = KINDS[member // 10](member).fit(features[:2000], y[:2000])
        outputs.append(model.predict_proba(features[2000:]))
    return np.stack(outputs, axis=1).astype(np.float32), y[2000:]


def log_loss(of_the_truth):
    return -np.log(np.maximum(of_the_truth.astype(float), 1e-15)).mean(axis=0)


def best_members(profiles, y):
    return np.argsort(log_loss(profiles[np.arange(len(y)), :, y])).tolist()


def hill_climbing(profiles, y):
    """Caruana's selection with replacement, in order of first appearance. Those never picked follow, best first."""
    of_the_truth, picks = profiles[np.arange(len(y)), :, y], []
    for size in range(1, 201):
        total = of_the_truth[:, picks].sum(axis=1, keepdims=True)
        picks.append(int(log_loss((total + of_the_truth) / size).argmin()))
    return list(dict.fromkeys(picks + best_members(profiles, y)))


def largest_weights(profiles, y):
    return np.argsort(-np.linalg.norm(ff.LogStacker().fit(profiles, y).weights_, axis=(1, 2))).tolist()


def contest(profiles, y, train, test, sizes):
    """(methods, sizes): the log loss on `test`, with the members chosen and the stacker fitted on `train`."""

    @functools.cache
    def loss(members):
        kept = profiles[:, sorted(members)]
        probabilities = ff.LogStacker().fit(kept[train], y[train]).predict_proba(kept[test])
        return log_loss(probabilities[np.arange(len(test)), y[test]])

    orders = [ff.prune(profiles[train], y[train], max_members=max(sizes)).order]
    orders += [rival(profiles[train], y[train]) for rival in (hill_climbing, best_members, largest_weights)]
    return np.array([[loss(frozenset(order[:size])) for size in sizes] for order in orders])


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*", type=Path, help=".npz files with `profiles` and `labels`, judged in 3 folds")
    paths = parser.parse_args().data
    print_row("Ensemble", "Size", "`prune`", "Hill climbing", "Best members", "Largest weights")
    print_row(*["---"] * 6)
    for classes in [] if paths else [2, 4]:
        profiles, y = sixty_members(classes)
        sizes = range(1, 16)
        losses = contest(profiles, y, np.arange(4000), np.arange(4000, len(y)), sizes)
        for size, column in zip(sizes, losses.T, strict=True):
            print_row(f"60 members, {classes} classes", size, *(f"{loss:.4f}" for loss in column))
    ratios = {}
    for path in paths:
        with np.load(path) as stored:
            profiles, y = stored["profiles"], stored["labels"]
        sizes, folds = range(1, profiles.shape[1]), StratifiedKFold(3, shuffle=True, random_state=0).split(y, y)
        losses = np.mean([contest(profiles, y, train, test, sizes) for train, test in folds], axis=0)
        for size, column in zip(sizes, losses.T, strict=True):
            print_row(path.stem, size, *(f"{loss:.4f}" for loss in column))
            ratios.setdefault(size, []).append(column / column[0])
    for size, rows in ratios.items():
        means = np.exp(np.log(rows).mean(axis=0))
        print_row(f"Over `prune`, geometric mean of {len(rows)}", size, *(f"{mean:.3f}" for mean in means))


if __name__ == "__main__":
    main()
