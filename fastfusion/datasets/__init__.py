"""Real classifier outputs to try the rules on."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

__all__ = ["load_digits_ensemble"]


def load_digits_ensemble() -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Load the out-of-fold outputs of seven classifiers on 1,797 handwritten digits.

    The members are, in order: logistic regression, linear discriminant analysis, Gaussian naive Bayes,
    five nearest neighbours, a calibrated RBF support vector machine, a random forest and a neural
    network. Each has scikit-learn's default settings and was fitted five times, on unshuffled stratified
    folds, so no output comes from a model that saw its sample. The file ships with the package.

    Returns
    -------
    profiles : ndarray of float32, shape (1797, 7, 10)
        ``profiles[s, i, j]`` is member i's probability that sample s shows the digit j.
    labels : ndarray of int64, shape (1797,)
        The true digits.

    Notes
    -----
    The images and labels are the test part of "Optical Recognition of Handwritten Digits" by
    E. Alpaydin and C. Kaynak (1998), from the UCI Machine Learning Repository, as bundled with
    scikit-learn. ``_make_digits_ensemble.py``, beside the file, rebuilds it.

    Examples
    --------
    >>> from fastfusion.datasets import load_digits_ensemble
    >>> profiles, labels = load_digits_ensemble()
    >>> profiles.shape, labels.shape
    ((1797, 7, 10), (1797,))
    """
    with np.load(Path(__file__).with_name("digits_ensemble.npz")) as stored:
        return stored["profiles"], stored["labels"].astype(np.int64)
