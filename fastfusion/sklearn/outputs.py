"""Reading what a fitted member says, and aligning it with the ensemble's classes."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from fastfusion import convert
from fastfusion.engine.stages.plan import SLACK
from fastfusion.inputs.arrays import real_array, working_dtype
from fastfusion.sklearn.tables import Features

USE_OVR = 'set the decision_function_shape of its SVC to "ovr"'
# Where searches, stackers, and wrappers such as RFE keep the model whose margins they hand on.
_DELEGATES = ("best_estimator_", "final_estimator_", "estimator_")


class Output(NamedTuple):
    """What a fitted member says of some samples: one column for each class that it knows."""

    values: np.ndarray
    classes: list[Hashable]
    are_margins: bool

    def aligned(self, classes: list[Hashable], as_logits: bool = False) -> np.ndarray:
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


def thawed(estimator: BaseEstimator) -> BaseEstimator:
    return estimator.estimator if isinstance(estimator, FrozenEstimator) else estimator


def classes_of(estimator: BaseEstimator, name: str) -> list[Hashable]:
    """Empty for a model that does not say, such as a Keras network."""
    classes = getattr(estimator, "classes_", ())
    if any(np.ndim(label) for label in classes):
        raise ValueError(f"member {name!r} predicts several labels per sample; use a member with one output")
    return np.asarray(classes).tolist()


def in_unit_range(values: np.ndarray) -> bool:
    return not ((values < -SLACK) | (values > 1 + SLACK)).any()


def gives_margins(estimator: BaseEstimator) -> bool:
    return not hasattr(estimator, "predict_proba") and hasattr(estimator, "decision_function")


def _is_set_to_pairs(estimator: BaseEstimator) -> bool:
    estimator = thawed(estimator)
    if isinstance(estimator, Pipeline):
        return _is_set_to_pairs(estimator[-1])
    for delegate in _DELEGATES:
        if hasattr(estimator, delegate):
            return _is_set_to_pairs(getattr(estimator, delegate))
    return getattr(estimator, "decision_function_shape", None) == "ovo"


def look_like_pairs(margins: np.ndarray, columns: np.ndarray) -> bool:
    """Whether three margins name the given classes far better as votes on (0, 1), (0, 2) and (1, 2) than as scores.

    Three classes have three pairs, so there alone the shape does not tell.
    """
    voted = (np.sign(margins) @ np.array([[1, -1, 0], [1, 0, -1], [0, 1, -1]])).argmax(axis=1)
    leads = (voted == columns).astype(int) - (margins.argmax(axis=1) == columns)
    return bool(leads.sum() > 3 * np.sqrt(np.count_nonzero(leads)))


def hides_pairs(estimator: BaseEstimator, name: str, X: Features, classes: list[Hashable]) -> bool:
    """Goes by the margins themselves, since any library may have a wrapper that hides an SVC."""
    margins, reported = read_output(estimator, name, X, classes).values, classes_of(thawed(estimator), name)
    if len(reported) != 3 or not hasattr(estimator, "predict"):
        return False
    return look_like_pairs(margins, _one_hot(np.asarray(estimator.predict(X)), reported, name).argmax(axis=1))


def _one_hot(predicted: np.ndarray, classes: list[Hashable], name: str) -> np.ndarray:
    values = predicted.reshape(-1, 1) == np.asarray(classes, predicted.dtype if predicted.dtype == object else None)
    if not values.any(axis=1).all():
        raise ValueError(f"member {name!r} predicts labels that are not among its classes, {classes}")
    return values


def _read_predictions(estimator: BaseEstimator, name: str, X: Features, classes: list[Hashable]) -> np.ndarray:
    """A classifier's `predict` gives labels, and a network's gives probabilities."""
    predicted, reported = np.asarray(estimator.predict(X)), classes_of(thawed(estimator), name)
    if predicted.shape[1:] in ((), (1,)) and (reported or predicted.dtype.kind != "f"):
        return _one_hot(predicted, reported or classes, name)
    values = real_array(predicted, f"the output of member {name!r}")
    if not in_unit_range(values):
        raise ValueError(
            f"the predict of member {name!r} gives values from {np.nanmin(values):.3g} to {np.nanmax(values):.3g}, "
            "which are no probabilities; end the network with a softmax or a sigmoid"
        )
    return values


def read_output(estimator: BaseEstimator, name: str, X: Features, classes: list[Hashable]) -> Output:
    """`classes` are the labels that the member's columns stand for."""
    are_margins, what = gives_margins(estimator), f"the output of member {name!r}"
    if are_margins:
        if len(classes) > 2 and _is_set_to_pairs(estimator):
            raise ValueError(f"member {name!r} scores pairs of classes; {USE_OVR}")
        values = real_array(estimator.decision_function(X), what)
    elif hasattr(estimator, "predict_proba"):
        values = real_array(estimator.predict_proba(X), what)
    else:
        values = _read_predictions(estimator, name, X, classes)
    values = values.astype(working_dtype(values.dtype), copy=False)
    values = values[:, None] if values.ndim == 1 else values
    if values.shape[1:] == (1,) and len(classes) == 2:  # the softmax of [0, g] is the sigmoid of g
        values = np.hstack([np.zeros_like(values) if are_margins else 1 - values, values])
    if values.shape[1:] != (len(classes),):
        is_pairs = are_margins and values.shape[1:] == (len(classes) * (len(classes) - 1) // 2,)
        mend = f"if it scores pairs of classes, {USE_OVR}" if is_pairs else how_to_name_classes(estimator)
        raise ValueError(
            f"member {name!r} has {len(classes)} classes, but its output has the shape {values.shape}; {mend}"
        )
    return Output(values, classes, are_margins)


def how_to_name_classes(estimator: BaseEstimator) -> str:
    freeze = "" if isinstance(estimator, FrozenEstimator) else "member = FrozenEstimator(fitted_model); "
    return f"say which label each of its columns stands for, as in {freeze}member.classes_ = encoder.classes_"
