"""Any combiner as the final estimator of a `StackingClassifier`."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, issparse
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from fastfusion import convert
from fastfusion.errors import ImplausibleInput
from fastfusion.exporting import public
from fastfusion.inputs.arrays import real_array
from fastfusion.inputs.binary import binary
from fastfusion.inputs.types import Labels
from fastfusion.migrations import from_pickle, to_pickle
from fastfusion.sklearn.combining import CombinerChoice, class_labels, fit_combiner, require_two_classes
from fastfusion.sklearn.outputs import USE_OVR, in_unit_range, look_like_pairs
from fastfusion.sklearn.tables import Features

_SUM_SLACK = 1e-3
_ENOUGH_TO_JUDGE = 50
_NAME_THE_COUNT = (
    "pass StackedProfiles(..., n_members=L): margins are then converted, and the features that passthrough=True "
    "appends are left out"
)


def _are_probabilities(block: np.ndarray) -> bool:
    return in_unit_range(block) and (block.shape[1] == 1 or not (abs(block.sum(axis=1) - 1) > _SUM_SLACK).any())


def _holds_labels(block: np.ndarray, classes: int) -> bool:
    return any(column.max() > 1 and np.isin(column, np.arange(classes)).all() for column in block.T)


def _refuse_raw_features(blocks: list[np.ndarray], is_positive: np.ndarray) -> None:
    """With two classes a feature in [0, 1] looks like a member, except that it need not favour the second class."""
    count, best = len(is_positive), 0.0
    for i, block in enumerate(blocks if count >= _ENOUGH_TO_JUDGE else ()):
        if np.ptp(block) > 0.1:  # a member that gives only the base rate barely moves
            standard_errors = np.corrcoef(block[:, 0], is_positive)[0, 1] * np.sqrt(count)
            # The members come first, so only a column that falls far short of an earlier one is suspect.
            if standard_errors < 2 and best > max(2 * (standard_errors + 2), 5):
                raise ImplausibleInput(
                    f"column {i} does no better than chance, unlike those before it, so it is probably a raw feature "
                    f"and not a member's output; {_NAME_THE_COUNT}"
                )
            best = max(best, standard_errors)


@public
class StackedProfiles(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """Turns the table that `StackingClassifier` makes back into profiles, and fuses them.

    That table has c columns for each member, or one where there are two classes.

    Parameters
    ----------
    combiner : combiner or the name of a rule, optional
        The mean by default.
    n_members : int, optional
        The number of members that are not dropped. Give it if any has no `predict_proba`, or with
        `passthrough=True`: the table alone cannot tell margins from raw features. Margins then go through softmax
        or sigmoid, and the raw features are ignored. By default all columns must be probabilities.
    sanity_check : bool
        Whether to refuse a table whose values refute how it is read. False also holds for the combiner.

    Attributes
    ----------
    classes_ : array (c,)
    combiner_ : combiner
    margins_ : array (L,) of bool
        Which members were found to give margins.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.ensemble import StackingClassifier
    >>> from sklearn.linear_model import RidgeClassifier
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from fastfusion.sklearn import StackedProfiles
    >>> members = [("bayes", GaussianNB()), ("ridge", RidgeClassifier())]
    >>> stack = StackingClassifier(members, StackedProfiles(ff.LogPool(), n_members=2))
    >>> stack.fit(*load_iris(return_X_y=True)).final_estimator_.margins_
    array([False,  True])
    """

    def __init__(
        self, combiner: CombinerChoice = None, *, n_members: int | None = None, sanity_check: bool = True
    ) -> None:
        self.combiner, self.n_members, self.sanity_check = combiner, n_members, sanity_check

    def _blocks(self, X: Features, members: int | None, classes: int) -> list[np.ndarray]:
        """Each member's columns."""
        table = csr_array(X) if issparse(X) else np.asarray(X)
        width = 1 if classes == 2 else classes
        if table.ndim != 2 or not table.shape[1]:
            raise ValueError(f"X must be a table of the members' outputs, but has the shape {table.shape}")
        if members is None and table.shape[1] % width:
            raise ValueError(f"X has {table.shape[1]} columns, not {width} for each member; {_NAME_THE_COUNT}")
        used = table.shape[1] if members is None else members * width
        if used > table.shape[1]:
            raise ValueError(
                f"{members} members need {used} columns for {classes} classes, but X has {table.shape[1]}; count only "
                "members that are not dropped, and give each predict_proba or decision_function"
            )
        try:
            table = real_array(table[:, :used].toarray() if isinstance(table, csr_array) else table[:, :used], "X")
        except (TypeError, ValueError) as error:
            raise ValueError(f"{error}; {_NAME_THE_COUNT}") from None
        return [table[:, start : start + width] for start in range(0, used, width)]

    def _find_margins(self, blocks: list[np.ndarray], truth: np.ndarray, classes: int) -> np.ndarray:
        margins = np.array([not _are_probabilities(block) for block in blocks])
        for i in np.flatnonzero(margins):
            width = blocks[i].shape[1]
            place = (
                f"column {i} of X holds" if width == 1 else f"columns {i * width} to {(i + 1) * width - 1} of X hold"
            )
            if self.n_members is None:
                raise ValueError(f"{place} no probabilities; {_NAME_THE_COUNT}")
            if in_unit_range(blocks[i]) or _holds_labels(blocks[i], classes):
                raise ValueError(
                    f"{place} neither probabilities nor margins for {classes} classes; check n_members, and that every "
                    "member gives a score for every class of y, or use FusionClassifier, which aligns them"
                )
            if classes == 3 and look_like_pairs(blocks[i], truth):
                raise ValueError(f"{place} margins between pairs of classes; for member {i}, {USE_OVR}")
        return margins

    @staticmethod
    def _profiles(blocks: list[np.ndarray], margins: np.ndarray) -> list[np.ndarray]:
        if blocks[0].shape[1] > 1:
            return [convert.softmax(block) if margin else block for block, margin in zip(blocks, margins, strict=True)]
        return [(convert.sigmoid if margin else binary)(b[:, 0]) for b, margin in zip(blocks, margins, strict=True)]

    def fit(self, X: Features, y: Labels, sample_weight: ArrayLike | None = None) -> StackedProfiles:
        """Fit the combiner on the members' out-of-fold outputs, side by side in `X`."""
        count = self.n_members
        if count is not None and (isinstance(count, bool) or not isinstance(count, numbers.Integral) or count < 1):
            raise ValueError(f"n_members must be a positive whole number or None; got {count!r}")
        labels = class_labels(y, self)
        check_consistent_length(X, labels)
        classes, truth = np.unique(labels, return_inverse=True)
        require_two_classes(classes)
        blocks = self._blocks(X, count, len(classes))
        margins = self._find_margins(blocks, truth, len(classes))
        if count is None and len(classes) == 2 and self.sanity_check:
            _refuse_raw_features(blocks, truth == 1)
        profiles = self._profiles(blocks, margins)
        combiner = fit_combiner(self.combiner, profiles, labels, sample_weight, classes, sanity_check=self.sanity_check)
        validate_data(self, X, skip_check_array=True)
        self.classes_, self.margins_, self.combiner_ = classes, margins, combiner
        return self

    def _outputs(self, X: Features) -> list[np.ndarray]:
        check_is_fitted(self)
        if hasattr(X, "columns") and not hasattr(self, "feature_names_in_"):
            X = np.asarray(X)  # under `set_output`, a stacker fits on an array, yet predicts from a frame
        validate_data(self, X, skip_check_array=True, reset=False)
        return self._profiles(self._blocks(X, len(self.margins_), len(self.classes_)), self.margins_)

    def predict_proba(self, X: Features) -> np.ndarray:
        """The fused probabilities, (n, c), with column j for `classes_[j]`."""
        profiles = self._outputs(X)
        return self.combiner_.predict_proba(profiles)

    def predict(self, X: Features) -> np.ndarray:
        """The combiner's label: unless it is a `Decision`, the first class with the largest `predict_proba`."""
        profiles = self._outputs(X)
        return self.combiner_.predict(profiles)

    def __getstate__(self) -> dict[str, Any]:
        return to_pickle(super().__getstate__())

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(from_pickle(self, state))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
