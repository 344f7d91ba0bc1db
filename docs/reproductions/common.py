"""What the scripts in this folder share: a data generator, and the way they report."""

import numpy as np


def error(supports, labels):
    return np.mean(supports.argmax(axis=-1) != labels)


def balanced_labels(count):
    return np.arange(count) % 2


def bananas(labels, rng, noise):
    """Two interlocking half circles of radius 5, blurred by Gaussian noise of this standard deviation."""
    angle = rng.uniform(0, np.pi, len(labels))
    arc = 5 * np.column_stack([np.cos(angle), np.sin(angle)])
    return np.where(labels[:, None] == 0, arc, [5, 2.5] - arc) + rng.normal(0, noise, arc.shape)


def bagged_parzen(points, labels, queries, members, width, rng):
    """Profiles (queries, members, 2) of Gaussian-kernel Parzen classifiers, each on its own bootstrap sample."""
    squares = ((queries[:, None] - points) ** 2).sum(axis=2)
    # Measuring from the nearest point changes no posterior, and keeps far queries from underflowing.
    kernel = np.exp((squares.min(axis=1, keepdims=True) - squares) / (2 * width**2))
    draws = rng.multinomial(len(points), np.full(len(points), 1 / len(points)), members)
    densities = np.stack([kernel @ (draws * (labels == label)).T for label in (0, 1)], axis=2)
    return densities / densities.sum(axis=2, keepdims=True)


def summary(runs):
    """A mean over runs, with its standard error."""
    spread = np.std(runs, ddof=1) / np.sqrt(len(runs)) if len(runs) > 1 else np.nan
    return f"{np.mean(runs):.3f} ± {spread:.3f}"


def print_table(header, rows):
    """As Markdown, so that it can be pasted into the docs."""
    print("| " + " | ".join(header) + " |")
    print("|" + "---|" * len(header))
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |")
