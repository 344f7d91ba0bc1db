"""Ensembles whose right rule is known from how they were made."""

import numpy as np
from scipy.special import softmax


def _evidence(labels, views, classes, strength, rng):
    """Log likelihoods of unit Gaussians, so that a softmax of one view, or of their sum, is calibrated."""
    signal = strength * np.eye(classes)[labels][:, None]
    return strength * (signal + rng.normal(size=(len(labels), views, classes)))


def independent(count=1000, members=4, classes=3, strength=1.0, seed=0):
    """Calibrated members, independent given the class: the product is Bayes' rule."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(count) % classes)
    return softmax(_evidence(labels, members, classes, strength, rng), axis=2), labels


def near_copies(count=1000, members=4, classes=3, seed=0):
    """One calibrated model, jittered: nothing is clearly better than the mean."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(count) % classes)
    shared = _evidence(labels, 1, classes, 1.5, rng)
    return softmax(shared + 0.1 * rng.normal(size=(count, members, classes)), axis=2), labels


def families(groups, count=1500, classes=3, seed=0):
    """Members of a group see the same view, and the views are independent."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(count) % classes)
    views = _evidence(labels, max(groups) + 1, classes, 1.2, rng)[:, groups]
    return softmax(views + 0.2 * rng.normal(size=views.shape), axis=2), labels


def confused(count=1000, seed=0):
    """Every member leaks each class's support to the next, which only a rule across classes can undo."""
    profiles, labels = independent(count, strength=1.5, seed=seed)
    return profiles @ [[0.4, 0.6, 0], [0, 0.5, 0.5], [0.2, 0, 0.8]], labels
