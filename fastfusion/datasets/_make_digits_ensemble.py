"""Rebuild digits_ensemble.npz: ``python -m fastfusion.datasets._make_digits_ensemble``.

Needs scikit-learn. The shipped file was made with version 1.9.1; another may differ in late decimals.
"""

from pathlib import Path
from typing import Any

import numpy as np

SEED = 0
FOLDS = 5


def make_members() -> dict[str, Any]:
    """Seven classifiers of different families. Defaults throughout, but for seeds and iteration caps."""
    from sklearn.calibration import CalibratedClassifierCV
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.linear_model import LogisticRegression
    from sklearn.naive_bayes import GaussianNB
    from sklearn.neighbors import KNeighborsClassifier
    from sklearn.neural_network import MLPClassifier
    from sklearn.svm import SVC

    return {
        "logistic_regression": LogisticRegression(max_iter=1000),
        "linear_discriminant": LinearDiscriminantAnalysis(),
        "naive_bayes": GaussianNB(),
        "nearest_neighbours": KNeighborsClassifier(),
        "support_vector_machine": CalibratedClassifierCV(SVC(), ensemble=False),
        "random_forest": RandomForestClassifier(random_state=SEED),
        "neural_network": MLPClassifier(max_iter=1000, random_state=SEED),
    }


def main() -> None:
    from sklearn.datasets import load_digits
    from sklearn.model_selection import StratifiedKFold, cross_val_predict

    pixels, labels = load_digits(return_X_y=True)
    # No shuffling: neighbouring images share a writer, and shuffled folds would flatter every member.
    folds = StratifiedKFold(FOLDS)
    outputs = []
    for name, member in make_members().items():
        outputs.append(cross_val_predict(member, pixels / 16, labels, cv=folds, method="predict_proba"))
        print(f"{name:24} error {np.mean(outputs[-1].argmax(axis=1) != labels):.3f}")
    np.savez_compressed(
        Path(__file__).with_name("digits_ensemble.npz"),
        profiles=np.stack(outputs, axis=1).astype(np.float32),
        labels=labels.astype(np.uint8),
        members=np.array(list(make_members())),
    )


if __name__ == "__main__":
    main()
