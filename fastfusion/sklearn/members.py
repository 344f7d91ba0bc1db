"""Training one member of a `FusionClassifier`, on labels and weights in a form that it takes."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags

from fastfusion.fitting.labels import show_names
from fastfusion.fitting.metrics import accepts_weights
from fastfusion.selection.agreement import scattered_rows
from fastfusion.sklearn.outputs import USE_OVR, Output, classes_of, gives_margins, hides_pairs, read_output
from fastfusion.sklearn.tables import ColumnKey, Features, row_count, take_columns, take_rows

JUDGED_ROWS = 1000  # enough to judge a member's outputs by


def tags_of(estimator: BaseEstimator) -> Tags | None:
    """None for a model that follows scikit-learn's conventions too loosely to have tags."""
    try:
        return get_tags(estimator) if hasattr(estimator, "__sklearn_tags__") else None
    except AttributeError:
        return None


def has_input_tag(estimator: BaseEstimator, tag: str) -> bool:
    tags = tags_of(estimator)
    return tags is not None and bool(getattr(tags.input_tags, tag))


def takes_weights(estimator: BaseEstimator) -> bool:
    """As far as its signature tells: a wrapper may yet hand them to a model that takes none."""
    # A pipeline's keywords must name a step.
    return not isinstance(estimator, Pipeline) and accepts_weights(estimator.fit)


def are_codes(classes: list[Hashable]) -> bool:
    return set(classes) == set(range(len(classes)))


def _names_labels(estimator: BaseEstimator) -> bool:
    """Whether some parameter would change its meaning if the labels became codes."""
    return any(
        isinstance(value, Mapping) if key.endswith("class_weight") else value is not None
        for key, value in estimator.get_params().items()
        if key.rpartition("__")[2] in ("class_weight", "constant", "pos_label")
    )


def _encoded(y: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return np.searchsorted(labels, y) if np.isin(y, labels).all() else y


class Trained(NamedTuple):
    estimator: BaseEstimator
    classes: list[Hashable]  # the labels that its columns stand for


class Member(NamedTuple):
    name: str
    estimator: BaseEstimator
    columns: ColumnKey
    is_prefit: bool
    metadata: dict[str, Features]  # for its fit
    repeats: np.ndarray | None  # the sample weights, if rows may be repeated in their place

    def train(self, X: Features, y: np.ndarray, rows: np.ndarray | None = None) -> Trained:
        """Fit a clone on the given rows, or on all.

        It gets the user's own labels and weights if it takes them. No tag says whether it does, and a wrapper fails
        only when the model inside it does, so after a failure it gets repeated rows, or codes, or both.
        """
        needs_no_codes = are_codes(np.unique(y if rows is None else y[rows]).tolist()) and self.repeats is None
        encodings = [False] if needs_no_codes or _names_labels(self.estimator) else [False, True]
        repeatings = [False] if self.repeats is None else [False, True] if takes_weights(self.estimator) else [True]
        *attempts, last = itertools.product(repeatings, encodings)
        for repeats, encodes in attempts:
            try:
                return self._fit(X, y, rows, repeats, encodes)
            except MemoryError:
                raise
            except Exception:  # each library has its own; a fault of another kind comes again in the last attempt
                continue
        return self._fit(X, y, rows, *last)

    def _fit(self, X: Features, y: np.ndarray, rows: np.ndarray | None, repeats: bool, encodes: bool) -> Trained:
        metadata = dict(self.metadata)
        if repeats and self.repeats is not None:
            del metadata["sample_weight"]
            rows = np.arange(len(y)) if rows is None else rows
            rows = np.repeat(rows, self.repeats[rows])
        metadata = {key: take_rows(each, rows) if row_count(each) == len(y) else each for key, each in metadata.items()}
        y = y if rows is None else y[rows]
        labels, codes = np.unique(y, return_inverse=True)
        if encodes and isinstance(pairs := metadata.get("eval_set"), list):  # XGBoost's data for early stopping
            metadata["eval_set"] = [(features, _encoded(np.asarray(truth), labels)) for features, truth in pairs]
        estimator = clone(self.estimator)
        estimator.fit(self.features(X, rows, rows), codes if encodes else y, **metadata)

        reported = classes_of(estimator, self.name) or list(range(len(labels)))
        if len(reported) == len(labels) and are_codes(reported):
            return Trained(estimator, labels[np.asarray(reported, int)].tolist())
        if encodes:
            raise ValueError(
                f"member {self.name!r} takes no labels but codes, and reports the classes {show_names(reported)} "
                f"after a fit on {len(labels)}; give it every class in every fold"
            )
        return Trained(estimator, reported)

    def hold_out(
        self, X: Features, y: np.ndarray, train: np.ndarray | None, test: np.ndarray, prefit: Trained | None
    ) -> Output:
        """Its outputs for the `test` rows, when it is prefit or has learned from the `train` rows alone."""
        estimator, classes = prefit or self.train(X, y, train)
        return read_output(estimator, self.name, self.features(X, test, train), classes)

    def refuse_pairs(self, trained: Trained, X: Features, count: int) -> None:
        """Refuse margins between pairs of classes now, and not at the first prediction."""
        estimator, classes = trained
        if len(classes) < 3 or not gives_margins(estimator):
            return
        if hides_pairs(estimator, self.name, self.features(X, scattered_rows(count, JUDGED_ROWS)), classes):
            raise ValueError(f"member {self.name!r} scores pairs of classes; {USE_OVR}")

    def features(self, X: Features, rows: np.ndarray | None, train: np.ndarray | None = None) -> Features:
        features = take_rows(take_columns(X, self.columns, self.name), rows)
        if train is not None and not self.is_prefit and has_input_tag(self.estimator, "pairwise"):
            return take_columns(features, train, self.name)  # a precomputed kernel has a column per training sample
        return features
