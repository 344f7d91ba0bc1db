"""AutoFusion against soft voting, greedy selection and a logistic stacker, by outer five-fold cross-validation."""

import argparse
from pathlib import Path

import numpy as np
from common import print_table
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import fastfusion as ff


def read_profiles(path):
    """An .npz with `profiles` and `labels`, or a folder with one CSV of `target,prediction` per member."""
    if path.is_file():
        with np.load(path) as stored:
            return stored["profiles"], stored["labels"]
    tables = [np.genfromtxt(file, delimiter=",", names=True) for file in sorted(path.glob("*.csv"))]
    if not tables:
        raise SystemExit(f"{path} is neither an .npz file nor a folder of CSV files")
    return ff.binary(np.column_stack([table["prediction"] for table in tables])), tables[0]["target"].astype(int)


def mean_log_loss(model, profiles, labels):
    truth = model.predict_proba(profiles)[np.arange(len(labels)), np.searchsorted(model.classes_, labels)]
    return -np.log(np.maximum(truth.astype(np.float64), 1e-15)).mean()


def contest(profiles, labels, seed=0):
    """The log losses of the three peers and of AutoFusion, and what it chose in each outer fold."""
    flatten = FunctionTransformer(lambda profiles: profiles.reshape(len(profiles), -1))
    stacker = make_pipeline(flatten, LogisticRegression(max_iter=1000))
    folds = StratifiedKFold(5, shuffle=True, random_state=seed)
    results = [
        cross_validate(
            model, profiles, labels, cv=folds, scoring=mean_log_loss, return_estimator=True, error_score="raise"
        )
        for model in (ff.FixedRule("mean"), ff.WeightedAverage(method="greedy"), stacker, ff.AutoFusion())
    ]
    return [result["test_score"].mean() for result in results], [auto.choice_ for auto in results[-1]["estimator"]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*", type=Path, help=read_profiles.__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the outer folds")
    arguments = parser.parse_args()

    sets = {"digits": ff.datasets.load_digits_ensemble()}
    sets |= {path.parent.name if path.stem == "profiles" else path.stem: read_profiles(path) for path in arguments.data}
    rows = []
    for name, (profiles, labels) in sets.items():
        losses, choices = contest(profiles, labels, arguments.seed)
        chosen = ", ".join(f"{choice} ({choices.count(choice)})" for choice in sorted(set(choices)))
        rows.append([name, *(f"{loss:.4f}" for loss in losses), f"{losses[-1] / min(losses[:-1]) - 1:+.1%}", chosen])
    print_table(
        ["Log loss", "Soft voting", "Greedy", "Stacker", "AutoFusion", "Against the best", "Chose (folds)"], rows
    )


if __name__ == "__main__":
    main()
