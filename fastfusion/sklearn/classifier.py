"""An ensemble of scikit-learn classifiers, fused by any combiner."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, TransformerMixin
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import check_cv
from sklearn.utils import Bunch
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from fastfusion import convert
from fastfusion.combiners.temperature import TemperatureScaling
from fastfusion.errors import warn
from fastfusion.sklearn.combining import class_labels, fit_combiner, is_trainable, own_copy
from fastfusion.sklearn.members import (
    Member,
    Output,
    classes_of,
    has_input_tag,
    read_output,
    row_count,
    tags_of,
    take_columns,
    with_rows,
)
from fastfusion.sklearn.routing import Consumers, one_weight_each


class FusionClassifier(ClassifierMixin, TransformerMixin, MetaEstimatorMixin, BaseEstimator):
    """Trains several classifiers and fuses their outputs, in place of `VotingClassifier` or `StackingClassifier`.

    A member's supports are its `predict_proba`; else the softmax (or sigmoid) of its `decision_function`; else 1
    for the class that it predicts. Each is aligned by its own `classes_`, and a class that it lacks counts as 0.

    Parameters
    ----------
    estimators : list of (name, classifier)
        A member in a `FrozenEstimator` is used as it is, and "drop" leaves one out.
    combiner : combiner or the name of a rule, optional
        The mean by default. A trainable one is fitted on out-of-fold outputs, unless it is frozen.
    columns : dict or list, optional
        The features of each member, by its name or in order: positions, names, a slice, a mask or a function of
        X, as for `ColumnTransformer`. None, or no entry, means all.
    cv : int, splitter, iterable of splits, or "prefit"
        The folds for a trainable combiner and for calibration; an int means stratified ones, not shuffled. With
        "prefit" every member is used as it is, so `fit` needs data that none of them has seen.
    calibrate : bool
        Whether to fit a temperature for each member on its out-of-fold outputs.
    n_jobs : int, optional
        How many members and folds to train at once.

    Attributes
    ----------
    classes_ : array (c,)
        The sorted labels, with those that only a prefit member knows.
    estimators_, named_estimators_
        The members, fitted on all the data.
    combiner_ : combiner
    columns_ : dict
        The features of each member, with functions evaluated.
    temperatures_ : array (L,) or None
    oof_profiles_ : array (m, L, c)
        The out-of-fold profiles, after calibration. Present where a combiner or temperatures were trained.
    oof_indices_ : array (m,)
        Their rows of X, in rising order: every row once, unless `cv` skips or repeats some.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn.neighbors import KNeighborsClassifier
    >>> from fastfusion.sklearn import FusionClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> members = [("sepal", GaussianNB()), ("petal", KNeighborsClassifier())]
    >>> model = FusionClassifier(members, ff.LogPool(), columns={"sepal": [0, 1], "petal": [2, 3]}).fit(X, y)
    >>> model.oof_profiles_.shape, model.predict(X[::50])
    ((150, 2, 3), array([0, 1, 2]))
    """

    combiner_: Any
    temperatures_: np.ndarray | None

    # The weights are only handed on, so it is the members and the combiner that request them.
    __metadata_request__fit: ClassVar = {"sample_weight": UNUSED}

    def __init__(
        self,
        estimators: list[tuple[str, Any]],
        combiner: Any = None,
        *,
        columns: Any = None,
        cv: Any = 5,
        calibrate: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.estimators, self.combiner, self.columns = estimators, combiner, columns
        self.cv, self.calibrate, self.n_jobs = cv, calibrate, n_jobs

    @property
    def named_estimators(self) -> Bunch:
        """The members as given, by name."""
        return Bunch(**dict(self._pairs()))

    def _pairs(self) -> list[tuple[str, Any]]:
        """Empty where `estimators` is malformed: parameters are refused by `fit`, never before."""
        pairs = self.estimators if isinstance(self.estimators, list | tuple) else []
        is_sound = all(isinstance(pair, list | tuple) and len(pair) == 2 and isinstance(pair[0], str) for pair in pairs)
        return list(pairs) if is_sound else []

    def _active(self) -> dict[str, Any]:
        return {name: member for name, member in self._pairs() if not (isinstance(member, str) and member == "drop")}

    def _is_prefit(self, member: Any) -> bool:
        return isinstance(member, FrozenEstimator) or (isinstance(self.cv, str) and self.cv == "prefit")

    def _consumers(self) -> Consumers:
        trained = {name: member for name, member in self._active().items() if not self._is_prefit(member)}
        uses_held_out = is_trainable(self.combiner) or bool(self.calibrate)
        return Consumers(trained, self.cv, uses_held_out and bool(trained), self.combiner, uses_held_out)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """With `deep`, also each member under its name and its parameters as name__parameter."""
        parameters = super().get_params(deep)
        for name, member in self._pairs() if deep else ():
            parameters.setdefault(name, member)
            if hasattr(member, "get_params") and not isinstance(member, type):
                parameters.update({f"{name}__{key}": value for key, value in member.get_params().items()})
        return parameters

    def set_params(self, **parameters: Any) -> FusionClassifier:
        """Set any key of `get_params`. A member's name replaces that member."""
        self.estimators = parameters.pop("estimators", self.estimators)
        if any(name in parameters for name, _ in self._pairs()):
            self.estimators = [(name, parameters.pop(name, member)) for name, member in self._pairs()]
        combiner = parameters.get("combiner", self.combiner)
        if (combiner is None or isinstance(combiner, str)) and any(key.startswith("combiner__") for key in parameters):
            raise ValueError(
                f"combiner={combiner!r} has no nested parameters; pass ff.FixedRule({combiner or 'mean'!r}) instead"
            )
        return super().set_params(**parameters)

    def _check_parameters(self) -> None:
        names, own = [name for name, _ in self._pairs()], self.get_params(deep=False)
        if not self._active():
            raise ValueError(
                f"estimators must be a list of (name, classifier) pairs, not all dropped; got {self.estimators!r}"
            )
        for name in names:
            if names.count(name) > 1 or "__" in name or name in own:
                raise ValueError(f'rename member {name!r}: a name must be unique, without "__", and none of {[*own]}')
        for name, member in self._active().items():
            tags = None if isinstance(member, type) else tags_of(member)
            can_answer = any(hasattr(member, method) for method in ("predict_proba", "decision_function", "predict"))
            if isinstance(member, type) or not can_answer or (tags and tags.estimator_type not in ("classifier", None)):
                raise TypeError(f'member {name!r} must be an instance of a classifier, or "drop"; got {member!r}')
        if not isinstance(self.calibrate, bool | np.bool_):
            raise TypeError(
                f"calibrate must be True or False; got {self.calibrate!r}. For other methods than a temperature, "
                "put the members in CalibratedClassifierCV"
            )
        if isinstance(self.cv, str) and self.cv != "prefit":
            raise ValueError(f'cv must be a number of folds, a splitter, a list of splits or "prefit"; got {self.cv!r}')

    def _resolve_columns(self, X: Any) -> dict[str, Any]:
        names, columns = [name for name, _ in self._pairs()], {} if self.columns is None else self.columns
        if not isinstance(columns, Mapping):
            if row_count(columns) != len(names):
                raise ValueError(
                    f"columns must be a dict, or a list with an entry for each of the members {names}; got {columns!r}"
                )
            columns = dict(zip(names, columns, strict=True))
        for name in columns.keys() - set(names):
            raise ValueError(f"columns has an entry for {name!r}, but the members are {names}")
        keys = {name: columns.get(name) for name in self._active()}
        keys = {name: key(X) if callable(key) else key for name, key in keys.items()}
        return {name: list(key) if isinstance(key, range | tuple) else key for name, key in keys.items()}

    def get_metadata_routing(self) -> MetadataRouter:
        """`fit` routes to the members that it trains and, for out-of-fold outputs, to `cv` and the combiner."""
        return self._consumers().router(self)

    def _folds(self, X: Any, y: np.ndarray, splitting: dict[str, Any]) -> list[tuple[Any, np.ndarray]]:
        """The training and the held-out rows of each fold. Members that are all prefit hold out everything."""
        consumers, rows = self._consumers(), np.arange(len(y))
        if not consumers.uses_cv:
            return [(None, rows)] if consumers.uses_held_out else []
        splits = check_cv(self.cv, y, classifier=True).split(X, y, **splitting)
        folds = [(rows[train], rows[test]) for train, test in splits]
        if not folds:
            raise ValueError("cv gives no split; if it is a generator, it has been used up, so pass a list")
        return folds

    def _choose_classes(self, y: np.ndarray, members: list[Member]) -> np.ndarray:
        classes = np.unique(y)
        labels = set(classes.tolist())
        for member in members:
            known = classes_of(member.estimator, member.name) if member.is_prefit else []
            if known and labels.isdisjoint(known):
                raise ValueError(
                    f"member {member.name!r} has the classes {known}, and y holds none of them; give y the labels "
                    "that it was trained on"
                )
            if not labels.issuperset(known):
                classes = np.union1d(classes, member.estimator.classes_)
        if len(classes) < 2:
            raise ValueError(f"there must be at least two classes, but y holds only one class, {classes.tolist()}")
        return classes

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **metadata: Any) -> FusionClassifier:
        """Train the members, and then what fuses them.

        Parameters
        ----------
        X : whatever the members take
        y : array (n,)
            The members see these labels unchanged.
        sample_weight : array (n,), optional
            For the members, the temperatures and the combiner.
        **metadata
            `groups`, for `cv`. With metadata routing on, whatever is requested.
        """
        self._check_parameters()
        X, y = with_rows(X), class_labels(y, self)
        check_consistent_length(X, y)
        if sample_weight is not None:
            metadata["sample_weight"] = sample_weight
        routed = self._consumers().route(self, {key: with_rows(value) for key, value in metadata.items()})
        weights = None if routed.weights is None else one_weight_each(routed.weights, len(y))
        columns = self._resolve_columns(X)
        members = [
            Member(name, member, columns[name], self._is_prefit(member), routed.members.get(name, {}))
            for name, member in self._active().items()
        ]
        classes, folds = self._choose_classes(y, members), self._folds(X, y, routed.splitting)
        if not is_trainable(self.combiner):  # it needs no data, so its parameters are checked before any training
            fit_combiner(self.combiner, {name: np.empty((0, len(classes))) for name in columns}, y[:0], None, classes)

        jobs = [delayed(member.train)(X, y) for member in members if not member.is_prefit]
        jobs += [delayed(member.hold_out)(X, y, *fold) for member in members for fold in folds]
        results = iter(Parallel(n_jobs=self.n_jobs)(jobs))
        fitted = {member.name: member.estimator if member.is_prefit else next(results) for member in members}
        outputs = {member.name: [next(results) for _ in folds] for member in members}
        _warn_of_lacking_classes(fitted, outputs, classes.tolist())

        state = self._fit_fusion(outputs, [test for _, test in folds], y, weights, classes)
        for stale in ("oof_profiles_", "oof_indices_", "n_features_in_"):
            self.__dict__.pop(stale, None)
        validate_data(self, X, skip_check_array=True)
        self.__dict__.update(state)
        self.classes_, self.columns_, self.estimators_ = classes, columns, list(fitted.values())
        self.named_estimators_ = Bunch(**{**dict(self._pairs()), **fitted})
        return self

    def _fit_fusion(
        self,
        outputs: dict[str, list[Output]],
        tests: list[np.ndarray],
        y: np.ndarray,
        weights: Any,
        classes: np.ndarray,
    ) -> dict[str, Any]:
        """The fitted attributes that come of each member's outputs for the rows of each test, if there are any."""
        state: dict[str, Any] = {"temperatures_": None}
        profiles, rows = {name: np.empty((0, len(classes))) for name in outputs}, np.arange(0)
        if tests:
            rows = np.concatenate(tests)
            order = np.argsort(rows, kind="stable")
            for name, parts in outputs.items():
                profiles[name] = np.concatenate([p.aligned(classes.tolist(), self.calibrate) for p in parts])[order]
            rows = rows[order]
        truth, weights = y[rows], None if weights is None else weights[rows]
        if self.calibrate:  # on logits, since the softmax of large margins rounds to 0 and 1
            scaling = TemperatureScaling("logits", nan_policy=own_copy(self.combiner).nan_policy)
            profiles = scaling.fit(profiles, truth, weights, classes).transform(profiles)
            state["temperatures_"] = scaling.temperatures_
        if tests:
            state.update(oof_profiles_=np.stack(list(profiles.values()), axis=1), oof_indices_=rows)
        return {**state, "combiner_": fit_combiner(self.combiner, profiles, truth, weights, classes)}

    def _outputs(self, X: Any) -> dict[str, np.ndarray]:
        check_is_fitted(self)
        if any(key is not None for key in self.columns_.values()):  # or else the members see all of X, and check it
            validate_data(self, X, skip_check_array=True, reset=False)
        classes, heat, outputs = self.classes_.tolist(), self.temperatures_, {}
        for i, ((name, key), member) in enumerate(zip(self.columns_.items(), self.estimators_, strict=True)):
            values = read_output(member, name, take_columns(X, key, name)).aligned(classes, heat is not None)
            outputs[name] = values if heat is None else convert.softmax(values, heat[i])
        return outputs

    def predict_proba(self, X: Any) -> np.ndarray:
        """The fused probabilities, (n, c), with column j for `classes_[j]`."""
        outputs = self._outputs(X)
        return self.combiner_.predict_proba(outputs)

    def predict(self, X: Any) -> np.ndarray:
        """The class with the largest `predict_proba`; the first in a tie."""
        outputs = self._outputs(X)
        return self.combiner_.predict(outputs)

    def profiles(self, X: Any) -> np.ndarray:
        """The members' aligned and calibrated supports, (n, L, c), as the combiner gets them."""
        return np.stack(list(self._outputs(X).values()), axis=1)

    def transform(self, X: Any) -> np.ndarray:
        """`profiles` with the members side by side, (n, L·c), as a soft `VotingClassifier` gives them."""
        return np.hstack(list(self._outputs(X).values()))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """A name for each column of `transform`: fusionclassifier_<member>_<class>."""
        check_is_fitted(self)
        if input_features is not None:
            if hasattr(self, "feature_names_in_") and list(input_features) != list(self.feature_names_in_):
                raise ValueError("input_features is not equal to feature_names_in_")
            if len(input_features) != getattr(self, "n_features_in_", len(input_features)):
                raise ValueError(f"input_features should have length equal to n_features_in_, {self.n_features_in_}")
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}_{name}_{label}" for name in self.columns_ for label in self.classes_], object)

    def __sklearn_tags__(self) -> Any:
        tags, members = super().__sklearn_tags__(), self._active().values()
        for tag in ("allow_nan", "sparse", "pairwise"):
            setattr(tags.input_tags, tag, bool(members) and all(has_input_tag(member, tag) for member in members))
        tags.input_tags.positive_only = any(has_input_tag(member, "positive_only") for member in members)
        tags.transformer_tags.preserves_dtype = []
        return tags


def _warn_of_lacking_classes(fitted: dict[str, Any], outputs: dict[str, list[Output]], classes: list[Any]) -> None:
    for name, member in fitted.items():
        everywhere = set(classes_of(member, name))
        in_folds = everywhere.intersection(*(output.classes for output in outputs[name]))
        if not everywhere.issubset(classes):
            raise ValueError(f"member {name!r} reports the classes {classes_of(member, name)}, but y holds {classes}")
        if len(in_folds) < len(classes):
            where = "" if in_folds == everywhere else " in some folds"
            warn(
                f"member {name!r} lacks the classes {[label for label in classes if label not in in_folds]}{where}; "
                "they count as 0, which is a veto under some rules"
            )
