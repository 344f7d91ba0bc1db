"""One member of a `FusionClassifier`: training it, and reading its outputs in the ensemble's order of classes."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, get_tags  # the first is public, despite its name

from fastfusion import convert
from fastfusion.inputs.arrays import real_array, working_dtype


def tags_of(estimator: Any) -> Any:
    """None for a model that follows scikit-learn's conventions too loosely to have tags."""
    try:
        return get_tags(estimator) if hasattr(estimator, "__sklearn_tags__") else None
    except AttributeError:
        return None


def has_input_tag(estimator: Any, tag: str) -> bool:
    tags = tags_of(estimator)
    return tags is not None and bool(getattr(tags.input_tags, tag))


def row_count(values: Any) -> int | None:
    """None for what has no rows, such as a number or a text."""
    if hasattr(values, "shape"):
        return values.shape[0] if len(values.shape) else None
    return len(values) if isinstance(values, list | tuple) else None


def with_rows(values: Any) -> Any:
    """What can only be converted to an array, as that array."""
    return np.asarray(values) if hasattr(values, "__array__") and not hasattr(values, "shape") else values


def take_rows(values: Any, rows: np.ndarray | None) -> Any:
    return values if rows is None else _safe_indexing(values.tocsr() if issparse(values) else values, rows)


def take_columns(X: Any, key: Any, name: str) -> Any:
    if key is None:
        return X
    table = X.tocsr() if issparse(X) else X if hasattr(X, "shape") else _as_table(X)
    try:
        return _safe_indexing(table, key, axis=1)
    except Exception as error:  # each frame library has its own errors
        raise ValueError(f"the columns {key!r} of member {name!r} cannot be taken from X: {error}") from error


def _as_table(rows: Any) -> np.ndarray:
    table = np.asarray(rows)
    return np.asarray(rows, object) if table.dtype.kind in "US" else table  # numbers beside text stay numbers


def _scores_pairs_of_classes(estimator: Any) -> bool:
    if isinstance(estimator, Pipeline):
        return _scores_pairs_of_classes(estimator[-1])
    if isinstance(estimator, FrozenEstimator):
        return _scores_pairs_of_classes(estimator.estimator)
    if hasattr(estimator, "best_estimator_"):
        return _scores_pairs_of_classes(estimator.best_estimator_)
    return getattr(estimator, "decision_function_shape", None) == "ovo"


class Output(NamedTuple):
    """What a fitted member says of some samples: one column for each class that it knows."""

    values: np.ndarray
    classes: list[Any]
    are_margins: bool

    def aligned(self, classes: list[Any], as_logits: bool) -> np.ndarray:
        """Probabilities, or logits for them. A class that the member lacks has the probability 0."""
        values = self.values
        if self.are_margins and not as_logits:
            values = convert.softmax(values)
        elif as_logits and not self.are_margins:
            with np.errstate(divide="ignore"):
                values = np.log(values)
        if self.classes == classes:
            return values
        positions = {name: j for j, name in enumerate(classes)}
        whole = np.full((len(values), len(classes)), -np.inf if as_logits else 0, values.dtype)
        whole[:, [positions[name] for name in self.classes]] = values
        return whole


def classes_of(estimator: Any, name: str) -> list[Any]:
    if not hasattr(estimator, "classes_"):
        raise ValueError(
            f"member {name!r} has no classes_, so its columns cannot be aligned; it must be a classifier, and "
            'fitted already if it is frozen or cv="prefit"'
        )
    if any(np.ndim(label) for label in estimator.classes_):
        raise ValueError(f"member {name!r} predicts several labels per sample; use a member with one output")
    return np.asarray(estimator.classes_).tolist()


def read_output(estimator: Any, name: str, X: Any) -> Output:
    classes = classes_of(estimator, name)
    are_margins = not hasattr(estimator, "predict_proba") and hasattr(estimator, "decision_function")
    if are_margins:
        if len(classes) > 2 and _scores_pairs_of_classes(estimator):
            raise ValueError(f'member {name!r} scores pairs of classes; set its decision_function_shape to "ovr"')
        values = real_array(estimator.decision_function(X), f"the output of member {name!r}")
        if values.shape[1:] in ((), (1,)) and len(classes) == 2:  # the softmax of [0, g] is the sigmoid of g
            values = np.column_stack([np.zeros_like(values), values])
        elif values.ndim == 1:
            values = values[:, None]
    elif hasattr(estimator, "predict_proba"):
        values = real_array(estimator.predict_proba(X), f"the output of member {name!r}")
    else:
        values = np.asarray(estimator.predict(X)).reshape(-1, 1) == np.asarray(estimator.classes_)
        if not values.any(axis=1).all():
            raise ValueError(f"member {name!r} predicts labels that are not among its classes_, {classes}")
    if values.shape[1:] != (len(classes),):
        raise ValueError(f"member {name!r} has {len(classes)} classes, but its output has the shape {values.shape}")
    return Output(values.astype(working_dtype(values.dtype), copy=False), classes, are_margins)


class Member(NamedTuple):
    name: str
    estimator: Any
    columns: Any
    is_prefit: bool
    metadata: dict[str, Any]  # for its fit

    def train(self, X: Any, y: np.ndarray, rows: np.ndarray | None = None) -> Any:
        """The estimator, fitted on the given rows or on all."""
        if self.is_prefit:
            return self.estimator
        metadata = {
            key: take_rows(value, rows) if row_count(value) == len(y) else value for key, value in self.metadata.items()
        }
        estimator = clone(self.estimator)
        estimator.fit(self._features(X, rows, rows), take_rows(y, rows), **metadata)
        return estimator

    def hold_out(self, X: Any, y: np.ndarray, train: np.ndarray | None, test: np.ndarray | None) -> Output:
        """Its outputs for the `test` rows, when it has learned from the `train` rows alone."""
        return read_output(self.train(X, y, train), self.name, self._features(X, test, train))

    def _features(self, X: Any, rows: np.ndarray | None, train: np.ndarray | None) -> Any:
        features = take_rows(take_columns(X, self.columns, self.name), rows)
        if train is not None and not self.is_prefit and has_input_tag(self.estimator, "pairwise"):
            return take_columns(features, train, self.name)  # a precomputed kernel has a column per training sample
        return features
