"""A decision tree whose leaves give graded probabilities."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from typing import ClassVar, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_matrix, issparse
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import Tags, check_array
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.metadata_routing import UNUSED

from fastfusion import convert
from fastfusion.exporting import public
from fastfusion.fitting.training import effective_count
from fastfusion.inputs.checks import choice
from fastfusion.inputs.types import Labels
from fastfusion.sklearn.combining import class_labels
from fastfusion.sklearn.routing import one_weight_each
from fastfusion.sklearn.tables import Features

Points: TypeAlias = np.ndarray | csr_matrix

_METHODS = ("laplace", "m", "ting_witten", "distance_weighted", "ml")
_DISTANCES_AT_ONCE = 2**20


def _by_leaf(leaves: np.ndarray, wanted: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each leaf, with those of the wanted rows that fall in it."""
    rows = np.flatnonzero(wanted)
    rows = rows[np.argsort(leaves[rows], kind="stable")]
    found, starts = np.unique(leaves[rows], return_index=True)
    return zip(found.tolist(), np.split(rows, starts)[1:], strict=True)


def _points(X: Features) -> Points:
    return check_array(X, accept_sparse="csr", dtype=np.float64, input_name="X", estimator="distance_weighted")


def _weigh_by_distance(
    queries: Points, points: Points, columns: np.ndarray, weights: np.ndarray, classes: int
) -> np.ndarray:
    if issparse(queries) or issparse(points):
        distances = euclidean_distances(queries, points)
    else:
        distances = cdist(queries, points)  # exact at 0, unlike the expanded square
    # Where some points lie at distance 0, they alone count, each by its weight.
    is_on_top = distances == 0
    distances = np.where(is_on_top, 1, np.where(is_on_top.any(axis=1, keepdims=True), np.inf, distances))
    return convert.distance_weighted(distances / weights, columns, classes)


@public
class ProbabilityTree(DecisionTreeClassifier):
    """A `DecisionTreeClassifier` whose leaves estimate probabilities that are fit to fuse.

    A plain tree gives 0 to every class that a leaf lacks, which is a veto under the product and the minimum.

    Parameters
    ----------
    method : "laplace", "m", "ting_witten", "distance_weighted" or "ml"
        See `fastfusion.convert.leaf_probabilities`. "distance_weighted" weighs the leaf's training samples by
        1 / their Euclidean distance; it keeps those of mixed leaves, and refuses NaN features.
    m : float, optional
        For the method "m". By default m · min(priors) = 10.
    priors : array (c,), optional
        For the method "m". By default the classes' shares of the training weight.
    criterion, splitter, max_depth, min_samples_split, min_samples_leaf, min_weight_fraction_leaf, max_features, \
random_state, max_leaf_nodes, min_impurity_decrease, class_weight, ccp_alpha
        As for `DecisionTreeClassifier`, which grows the same tree.

    Attributes
    ----------
    leaf_probabilities_ : array (nodes, c)
        The estimate at each leaf, indexed by `apply`. For "distance_weighted", the plain shares.

    Notes
    -----
    A sample counts as its weight. Weights that average less than 1, as boosting's do, are scaled up to average 1.

    Examples
    --------
    >>> from fastfusion.sklearn import ProbabilityTree
    >>> ProbabilityTree().fit([[0], [1], [2], [3]], ["a", "a", "a", "b"]).predict_proba([[0]])
    array([[0.8, 0.2]])
    """

    __metadata_request__fit: ClassVar = {"check_input": UNUSED}
    __metadata_request__predict: ClassVar = {"check_input": UNUSED}
    __metadata_request__predict_proba: ClassVar = {"check_input": UNUSED}

    def __init__(
        self,
        method: str = "laplace",
        *,
        m: float | None = None,
        priors: ArrayLike | None = None,
        criterion: str = "gini",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        random_state: int | np.random.RandomState | None = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        class_weight: Mapping[Hashable, float] | str | None = None,
        ccp_alpha: float = 0.0,
    ) -> None:
        super().__init__(
            criterion=criterion,
            splitter=splitter,
            max_depth=max_depth,
            min_samples_split=min_samples_split,
            min_samples_leaf=min_samples_leaf,
            min_weight_fraction_leaf=min_weight_fraction_leaf,
            max_features=max_features,
            random_state=random_state,
            max_leaf_nodes=max_leaf_nodes,
            min_impurity_decrease=min_impurity_decrease,
            class_weight=class_weight,
            ccp_alpha=ccp_alpha,
        )
        self.method, self.m, self.priors = method, m, priors

    def _estimate(self, counts: np.ndarray) -> np.ndarray:
        if self.method != "m":
            return convert.leaf_probabilities(counts, "ml" if self.method == "distance_weighted" else self.method)
        if self.priors is not None:
            return convert.leaf_probabilities(counts, "m", priors=self.priors, m=self.m)
        totals, estimates = counts.sum(axis=0), np.zeros_like(counts)
        seen = totals > 0  # a bootstrap can leave a class without weight
        estimates[:, seen] = convert.leaf_probabilities(counts[:, seen], "m", priors=totals[seen], m=self.m)
        return estimates

    def fit(
        self, X: Features, y: Labels, sample_weight: ArrayLike | None = None, check_input: bool = True
    ) -> ProbabilityTree:
        """Grow the tree, then estimate the probabilities in its leaves."""
        choice(self.method, "method", _METHODS)
        y = class_labels(y, self)
        self._estimate(np.ones((1, len(np.unique(y)))))  # refuses bad m and priors before the tree is replaced
        points = _points(X) if self.method == "distance_weighted" else None
        weights = compute_sample_weight(self.class_weight, y)
        if sample_weight is not None:
            weights *= one_weight_each(sample_weight, len(y))
        if not (weights.any() and weights.min() >= 0):
            raise ValueError("sample_weight and class_weight must not be negative, nor all zero")
        super().fit(X, y, sample_weight=sample_weight, check_input=check_input)

        leaves, columns = self.apply(X, check_input), np.searchsorted(self.classes_, y)
        weights *= effective_count(weights.sum(), int(np.count_nonzero(weights))) / weights.sum()
        counts = np.zeros((self.tree_.node_count, len(self.classes_)))
        np.add.at(counts, (leaves, columns), weights)
        self.leaf_probabilities_ = self._estimate(counts)

        # In a pure leaf the distances cannot matter.
        self._mixed_leaves = None
        if points is not None:
            wanted = (np.count_nonzero(counts, axis=1) > 1)[leaves] & (weights > 0)
            self._mixed_leaves = {leaf: (points[at], columns[at], weights[at]) for leaf, at in _by_leaf(leaves, wanted)}
        return self

    def predict_proba(self, X: Features, check_input: bool = True) -> np.ndarray:
        """The estimate in each sample's leaf, (n, c)."""
        leaves = self.apply(X, check_input)
        probabilities = self.leaf_probabilities_[leaves]
        if self._mixed_leaves is not None:
            queries = _points(X)
            for leaf, rows in _by_leaf(leaves, np.isin(leaves, list(self._mixed_leaves))):
                points, columns, weights = self._mixed_leaves[leaf]
                step = max(_DISTANCES_AT_ONCE // len(columns), 1)
                for some in np.split(rows, range(step, len(rows), step)):
                    probabilities[some] = _weigh_by_distance(
                        queries[some], points, columns, weights, len(self.classes_)
                    )
        return probabilities

    def predict(self, X: Features, check_input: bool = True) -> np.ndarray:
        """The class with the largest `predict_proba`, which need not be the leaf's majority."""
        columns = self.predict_proba(X, check_input).argmax(axis=1)
        return self.classes_[columns]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = tags.classifier_tags.multi_label = False
        tags.input_tags.allow_nan &= self.method != "distance_weighted"
        return tags
