"""Ensembles whose truth is known, and the ways in which a member breaks."""

import numpy as np
from scipy.special import softmax


def ensemble(samples, members=5, classes=3, seed=0, priors=None):
    """Each member sees the same evidence through noise of its own."""
    rng = np.random.default_rng(seed)
    y = rng.choice(classes, samples, p=priors)
    evidence = 2 * np.eye(classes)[y] + 0.7 * rng.normal(size=(samples, classes))
    return softmax(1.5 * (evidence[:, None] + 0.7 * rng.normal(size=(samples, members, classes))), axis=2), y


FAULTS = {
    "stuck": lambda rows, rng: rows[0],
    "uniform": lambda rows, rng: 1 / rows.shape[1],
    "noise": lambda rows, rng: rng.dirichlet(np.ones(rows.shape[1]), len(rows)),
    "classes swapped": lambda rows, rng: np.roll(rows, 1, axis=1),
    "rows shuffled": lambda rows, rng: rng.permutation(rows),
    "second softmax": lambda rows, rng: softmax(rows, axis=1),
}


def broken(profiles, member, fault, seed=0):
    changed = profiles.copy()
    changed[:, member] = FAULTS[fault](profiles[:, member], np.random.default_rng(seed))
    return changed


def log_loss(probabilities, y):
    return -np.log(probabilities[np.arange(len(y)), y].astype(float).clip(1e-15)).mean()


def replay(model, profiles, y, block=50):
    """The answers, where a block's labels arrive after the next block has been answered."""
    answers = []
    for start in range(0, len(y), block):
        answers.append(model.predict_proba(profiles[start : start + block]))
        if start:
            model.partial_fit(profiles[start - block : start], y[start - block : start])
    return np.concatenate(answers)
