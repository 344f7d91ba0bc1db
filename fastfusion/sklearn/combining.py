"""The `combiner` parameter and the labels, as the estimators here take them."""

from __future__ import annotations

import copy
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import assert_all_finite, column_or_1d

from fastfusion.formats.frozen import frozen_model
from fastfusion.inputs.types import Labels, Profiles
from fastfusion.models.base import Combiner
from fastfusion.models.estimator import Estimator
from fastfusion.models.names import CombinerLike, as_combiner
from fastfusion.wrappers.calibrated import Calibrated
from fastfusion.wrappers.out_of_fold import options_of

CombinerChoice: TypeAlias = CombinerLike | FrozenEstimator | None


def class_labels(y: Labels, owner: BaseEstimator) -> np.ndarray:
    """One label per sample, in the user's own values."""
    name = type(owner).__name__
    if y is None:
        raise ValueError(f"{name} requires y to be passed, but the target y is None")
    try:
        labels = column_or_1d(y, warn=True)
    except ValueError as error:
        raise ValueError(f"{name} takes one label per sample: {error} For several, use MultiOutputClassifier") from None
    assert_all_finite(labels, input_name="y")
    check_classification_targets(labels)
    return labels


def resolved(combiner: CombinerChoice) -> Combiner:
    return as_combiner("mean" if combiner is None else combiner)


def is_trainable(combiner: CombinerChoice) -> bool:
    return frozen_model(combiner) is None and resolved(combiner)._needs_fit()


def working_copy(given: CombinerChoice) -> Combiner:
    """A combiner to fit, or the fitted one inside a `FrozenEstimator`. It is given probabilities, by member."""
    try:
        model = resolved(given)
    except TypeError as error:
        raise TypeError(f"{error}. For any other final estimator, use StackingClassifier") from None
    model = clone(model) if frozen_model(given) is None else copy.deepcopy(model)
    model.set_params(input="probabilities", member_axis=None, class_axis=None)
    if model._output_kind() == "multilabel":
        raise TypeError(
            "the combiner cannot be a MultiLabel, since here each sample has one label; put the whole ensemble in "
            "MultiOutputClassifier, or fit MultiLabel on the members' outputs yourself"
        )
    # Mistakes are refused before any member is trained.
    model._check_parameters()
    if frozen_model(given) is not None:
        model._require_fitted()
    return model


def with_temperatures(combiner: Combiner, temperatures: np.ndarray) -> Combiner:
    """One fitted model that tempers the members, and then does what the fitted `combiner` does."""
    if combiner._output_kind() == "early_exit":  # a cascade is only ever outermost
        inner = with_temperatures(combiner._state()["combiner_"], temperatures)
        cascade = copy.copy(combiner).set_params(combiner=clone(inner))
        return cascade._adopt({**combiner._state(), "combiner_": inner})
    whole = Calibrated(clone(combiner), "members", **options_of(combiner))
    names = {name: getattr(combiner, name) for name in Estimator._FITTED}
    return whole._adopt({**names, "combiner_": combiner, "temperatures_": temperatures})


def require_two_classes(classes: np.ndarray) -> None:
    if len(classes) < 2:
        raise ValueError(f"there must be at least two classes, but y holds only one class, {classes.tolist()}")


def fit_combiner(
    given: CombinerChoice,
    profiles: Profiles,
    y: np.ndarray,
    weights: ArrayLike | None,
    classes: np.ndarray,
    groups: np.ndarray | None = None,
    sanity_check: bool = True,
) -> Combiner:
    """`profiles` and `y` may be empty unless the combiner is trainable."""
    combiner = working_copy(given)
    combiner.set_params(sanity_check=combiner.sanity_check and sanity_check)
    if frozen_model(given) is None or not hasattr(combiner, "classes_"):
        return combiner.fit(profiles, y, weights, classes, groups=groups)
    if combiner.classes_.tolist() != classes.tolist():
        raise ValueError(
            f"the frozen combiner has the classes {combiner.classes_.tolist()}, but here they are "
            f"{classes.tolist()}; fit it with those classes, in that order"
        )
    combiner._call("proba").read(profiles)  # refuses other members than its own
    return combiner
