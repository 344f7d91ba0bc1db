"""After Raza and others (2006): Dempster–Shafer over three support vector machines, on breast cancer data."""

import argparse

import numpy as np
from common import error, print_table, summary
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import fastfusion as ff

KERNELS = {"linear": "linear", "polynomial": "poly", "RBF": "rbf"}
MALIGNANT = 0


def fold_supports(train, labels, test):
    """The templates are fitted on out-of-fold outputs, which resemble what the members give on new samples."""
    out_of_fold, outputs = {}, {}
    for name, kernel in KERNELS.items():
        member = make_pipeline(StandardScaler(), SVC(kernel=kernel))
        out_of_fold[name] = ff.convert.sigmoid(cross_val_predict(member, train, labels, method="decision_function"))
        outputs[name] = ff.convert.sigmoid(member.fit(train, labels).decision_function(test))
    fused = ff.DempsterShafer().fit(out_of_fold, labels).predict_proba(outputs)
    return {**outputs, "mean": ff.mean(outputs), "Dempster–Shafer": fused}


def one_run(features, labels, seed):
    supports = {}
    for train, test in StratifiedKFold(10, shuffle=True, random_state=seed).split(features, labels):
        for name, values in fold_supports(features[train], labels[train], features[test]).items():
            supports.setdefault(name, np.empty((len(labels), 2)))[test] = values
    malignant = labels == MALIGNANT
    return {name: (error(found, labels), error(found[malignant], MALIGNANT)) for name, found in supports.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10)
    arguments = parser.parse_args()

    features, labels = load_breast_cancer(return_X_y=True)
    runs = [one_run(features, labels, seed) for seed in range(arguments.runs)]
    rows = [[name, *map(summary, np.transpose([run[name] for run in runs]))] for name in runs[0]]
    print_table(["Classifier", "Error", "Malignant cases missed"], rows)


if __name__ == "__main__":
    main()
