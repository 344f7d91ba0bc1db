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

from fastfusion.inputs.types import Labels, Profiles
from fastfusion.models.base import Combiner
from fastfusion.models.estimator import Estimator
from fastfusion.models.fixed import FixedRule
from fastfusion.models.names import as_combiner
from fastfusion.sklearn.outputs import thawed
from fastfusion.wrappers.calibrated import Calibrated
from fastfusion.wrappers.cascade import Cascade
from fastfusion.wrappers.multi_label import MultiLabel

CombinerChoice: TypeAlias = Combiner | FrozenEstimator | str | None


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


def resolved(combiner: CombinerChoice) -> Combiner | FrozenEstimator:
    if combiner is None:
        return FixedRule("mean")
    return as_combiner(combiner) if isinstance(combiner, str) else combiner


def is_trainable(combiner: CombinerChoice) -> bool:
    combiner = resolved(combiner)
    return isinstance(combiner, Combiner) and not isinstance(combiner, FixedRule)


def own_copy(combiner: CombinerChoice) -> Combiner:
    """A combiner to fit, or the fitted one inside a `FrozenEstimator`. It is given probabilities, by member."""
    is_frozen, inner = isinstance(combiner, FrozenEstimator), thawed(resolved(combiner))
    if not isinstance(inner, Combiner):
        raise TypeError(
            f"combiner must be a rule's name or one of fastfusion's combiners, such as ff.LogPool(); got {inner!r}. "
            "For any other final estimator, use StackingClassifier"
        )
    if isinstance(inner, MultiLabel):
        raise TypeError(
            "the combiner cannot be a MultiLabel, since here each sample has one label; put the whole ensemble in "
            "MultiOutputClassifier, or fit MultiLabel on the members' outputs yourself"
        )
    if is_frozen or isinstance(inner, FixedRule):
        inner._call("proba")  # refuses an unknown rule or an unfitted model before any member is trained
    return (copy.deepcopy(inner) if is_frozen else clone(inner)).set_params(
        input="probabilities", member_axis=None, class_axis=None
    )


def with_temperatures(combiner: Combiner, temperatures: np.ndarray) -> Combiner:
    """One fitted model that tempers the members, and then does what the fitted `combiner` does."""
    if isinstance(combiner, Cascade):  # it is only ever outermost
        inner = with_temperatures(combiner.combiner_, temperatures)
        cascade = copy.copy(combiner).set_params(combiner=clone(inner))
        return cascade._adopt({**combiner._state(), "combiner_": inner})
    whole = Calibrated(clone(combiner), "members", nan_policy=combiner.nan_policy, threads=combiner.threads)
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
    combiner = own_copy(given)
    combiner.set_params(sanity_check=combiner.sanity_check and sanity_check)
    if not isinstance(given, FrozenEstimator) or not hasattr(combiner, "classes_"):
        return combiner.fit(profiles, y, weights, classes, groups=groups)
    if combiner.classes_.tolist() != classes.tolist():
        raise ValueError(
            f"the frozen combiner has the classes {combiner.classes_.tolist()}, but here they are "
            f"{classes.tolist()}; fit it with those classes, in that order"
        )
    combiner._call("proba").read(profiles)  # refuses other members than its own
    return combiner
