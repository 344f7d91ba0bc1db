"""An ensemble of scikit-learn classifiers, fused by any combiner."""

from __future__ import annotations

import numbers
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, TransformerMixin
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import check_cv
from sklearn.utils import Bunch, Tags
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from fastfusion import convert
from fastfusion.errors import warn
from fastfusion.exporting import public
from fastfusion.fitting.folds import make_folds
from fastfusion.fitting.labels import distinct_labels, show_names
from fastfusion.inputs.types import Labels
from fastfusion.migrations import from_pickle, to_pickle
from fastfusion.models.base import Combiner
from fastfusion.models.temperature import TemperatureScaling
from fastfusion.sklearn.combining import (
    CombinerChoice,
    class_labels,
    fit_combiner,
    is_trainable,
    require_two_classes,
    with_temperatures,
    working_copy,
)
from fastfusion.sklearn.members import Member, Trained, has_input_tag, tags_of
from fastfusion.sklearn.outputs import Output, classes_of, read_output
from fastfusion.sklearn.prefit import match_classes
from fastfusion.sklearn.routing import Consumers, Metadata, Routed, Splits
from fastfusion.sklearn.tables import ColumnChoice, ColumnKey, Features, row_count, take_columns, with_rows

Pair: TypeAlias = tuple[str, BaseEstimator | Literal["drop"]]


@public
class FusionClassifier(ClassifierMixin, TransformerMixin, MetaEstimatorMixin, BaseEstimator):
    """Trains several classifiers and fuses their outputs, in place of `VotingClassifier` or `StackingClassifier`.

    A member's supports are its `predict_proba`; else the softmax (or sigmoid) of its `decision_function`; else its
    `predict`, as probabilities or as 1 for a label. Each is aligned by its own `classes_`, and a class that it lacks
    counts as 0. A member that knows only the codes 0 to c - 1, or no classes, has its columns in sorted class order.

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
        The folds for a trainable combiner and for calibration; an int means stratified ones, which split no group.
        With "prefit" every member is used as it is, so `fit` needs data that none of them has seen.
    calibrate : bool
        Whether to fit a temperature for each member on its out-of-fold outputs.
    n_jobs : int, optional
        How many members and folds to train at once.
    sanity_check : bool
        Whether to refuse outputs that refute how they are read. False also holds for the combiner.

    Attributes
    ----------
    classes_ : array (c,)
        The sorted labels, with those that only a prefit member knows.
    estimators_, named_estimators_
        The members, fitted on all the data.
    combiner_ : combiner
    fusion_ : combiner
        The temperatures and `combiner_` as one model, to save or export.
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

    combiner_: Combiner
    temperatures_: np.ndarray | None
    _member_classes: dict[str, list[Hashable]] | None  # with None, each member's `classes_` serves

    # The weights are only handed on, so it is the members and the combiner that request them.
    __metadata_request__fit: ClassVar = {"sample_weight": UNUSED}

    def __init__(
        self,
        estimators: list[Pair],
        combiner: CombinerChoice = None,
        *,
        columns: Mapping[str, ColumnChoice] | Sequence[ColumnChoice] | None = None,
        cv: Splits = 5,
        calibrate: bool = False,
        n_jobs: int | None = None,
        sanity_check: bool = True,
    ) -> None:
        self.estimators, self.combiner, self.columns = estimators, combiner, columns
        self.cv, self.calibrate, self.n_jobs, self.sanity_check = cv, calibrate, n_jobs, sanity_check

    @property
    def named_estimators(self) -> Bunch:
        """The members as given, by name."""
        return Bunch(**dict(self._pairs()))

    def _pairs(self) -> list[Pair]:
        """Empty where `estimators` is malformed: parameters are refused by `fit`, never before."""
        pairs = self.estimators if isinstance(self.estimators, list | tuple) else []
        is_sound = all(isinstance(pair, list | tuple) and len(pair) == 2 and isinstance(pair[0], str) for pair in pairs)
        return list(pairs) if is_sound else []

    def _active(self) -> dict[str, BaseEstimator]:
        return {name: member for name, member in self._pairs() if not (isinstance(member, str) and member == "drop")}

    def _prefit(self) -> set[str]:
        are_all = isinstance(self.cv, str) and self.cv == "prefit"
        return {name for name, member in self._active().items() if are_all or isinstance(member, FrozenEstimator)}

    def _consumers(self) -> Consumers:
        trained = {name: member for name, member in self._active().items() if name not in self._prefit()}
        uses_held_out = is_trainable(self.combiner) or bool(self.calibrate)
        return Consumers(trained, self.cv, uses_held_out and bool(trained), self.combiner, uses_held_out)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """With `deep`, also each member under its name and its parameters as name__parameter."""
        parameters = super().get_params(deep)
        if deep:
            for name, member in self.named_estimators.items():
                parameters.setdefault(name, member)
                if hasattr(member, "get_params") and not isinstance(member, type):
                    parameters.update({f"{name}__{key}": value for key, value in member.get_params().items()})
        return parameters

    def set_params(self, **parameters: Any) -> FusionClassifier:
        """Set any key of `get_params`. A member's name replaces that member."""
        combiner = parameters.get("combiner", self.combiner)
        if (combiner is None or isinstance(combiner, str)) and any(key.startswith("combiner__") for key in parameters):
            raise ValueError(
                f"combiner={combiner!r} has no nested parameters; pass ff.FixedRule({combiner or 'mean'!r}) instead"
            )
        self.estimators = parameters.pop("estimators", self.estimators)
        if any(name in parameters for name, _ in self._pairs()):
            self.estimators = [(name, parameters.pop(name, member)) for name, member in self._pairs()]
        return super().set_params(**parameters)

    def _check_members(self) -> None:
        names, reserved = [name for name, _ in self._pairs()], self.get_params(deep=False)
        if not self._active():
            raise ValueError(
                f"estimators must be a list of (name, classifier) pairs, not all dropped; got {self.estimators!r}"
            )
        for name in names:
            if names.count(name) > 1 or "__" in name or name in reserved:
                raise ValueError(
                    f'rename member {name!r}: a name must be unique, without "__", and none of {[*reserved]}'
                )
        for name, member in self._active().items():
            tags = None if isinstance(member, type) else tags_of(member)
            can_answer = any(hasattr(member, method) for method in ("predict_proba", "decision_function", "predict"))
            if isinstance(member, type) or not can_answer or (tags and tags.estimator_type not in ("classifier", None)):
                raise TypeError(f'member {name!r} must be an instance of a classifier, or "drop"; got {member!r}')

    def _resolve_columns(self, X: Features) -> dict[str, ColumnKey]:
        names, columns = [name for name, _ in self._pairs()], {} if self.columns is None else self.columns
        if not isinstance(columns, Mapping):
            if row_count(columns) != len(names):
                raise ValueError(
                    f"columns must be a dict, or a list with an entry for each of the members {names}; got {columns!r}"
                )
            columns = dict(zip(names, columns, strict=True))
        unknown = [name for name in columns if name not in names]
        if unknown:
            raise ValueError(f"columns has an entry for {unknown[0]!r}, but the members are {names}")
        choices = {name: columns.get(name) for name in self._active()}
        keys = {name: choice(X) if callable(choice) else choice for name, choice in choices.items()}
        return {name: list(key) if isinstance(key, range | tuple) else key for name, key in keys.items()}

    def _check_parameters(self) -> None:
        self._check_members()
        working_copy(self.combiner)
        if not isinstance(self.calibrate, bool | np.bool_):
            raise TypeError(
                f"calibrate must be True or False; got {self.calibrate!r}. For other methods than a temperature, "
                "put the members in CalibratedClassifierCV"
            )
        if isinstance(self.cv, str) and self.cv != "prefit":
            raise ValueError(f'cv must be a number of folds, a splitter, a list of splits or "prefit"; got {self.cv!r}')

    def get_metadata_routing(self) -> MetadataRouter:
        """`fit` routes to the members that it trains and, for out-of-fold outputs, to `cv` and the combiner."""
        return self._consumers().router(self)

    def _folds(self, X: Features, y: np.ndarray, splitting: Metadata) -> list[tuple[np.ndarray | None, np.ndarray]]:
        """The training and the held-out rows of each fold. Members that are all prefit hold out everything."""
        consumers, rows = self._consumers(), np.arange(len(y))
        if not consumers.uses_cv:
            return [(None, rows)] if consumers.uses_held_out else []
        splitter, groups = check_cv(self.cv, y, classifier=True), splitting.get("groups")
        if groups is not None and (self.cv is None or isinstance(self.cv, numbers.Integral)):
            check_consistent_length(y, groups)
            columns, groups = distinct_labels(y, None)[1], distinct_labels(np.asarray(groups), None, "groups")[1]
            splits = make_folds(columns, splitter.get_n_splits(), groups)
            if not splits:
                raise ValueError("folds that split no group need at least two groups")
        else:
            splits = splitter.split(X, y, **splitting)
        folds: list[tuple[np.ndarray | None, np.ndarray]] = [(rows[train], rows[test]) for train, test in splits]
        if not folds:
            raise ValueError("cv gives no split; if it is a generator, it has been used up, so pass a list")
        return folds

    def _members(self, X: Features, routed: Routed) -> list[Member]:
        columns, prefit = self._resolve_columns(X), self._prefit()
        return [
            Member(name, member, columns[name], name in prefit, routed.members.get(name, {}), routed.repeats.get(name))
            for name, member in self._active().items()
        ]

    def fit(
        self, X: Features, y: Labels, sample_weight: ArrayLike | None = None, **metadata: Features
    ) -> FusionClassifier:
        """Train the members, and then what fuses them.

        Parameters
        ----------
        X : whatever the members take
        y : array (n,)
            A member sees these labels unchanged or, if it takes only codes, their places in sorted order.
        sample_weight : array (n,), optional
            For the members, the temperatures and the combiner. A member that takes none gets whole numbers as
            repeated rows.
        **metadata
            `groups`, for `cv` and the combiner. With metadata routing on, whatever is requested.
        """
        self._check_parameters()
        X, labels = with_rows(X), class_labels(y, self)
        check_consistent_length(X, labels)
        if sample_weight is not None:
            metadata["sample_weight"] = sample_weight
        routed = self._consumers().route(self, {key: with_rows(each) for key, each in metadata.items()}, len(labels))
        members = self._members(X, routed)
        classes, prefit = match_classes(members, X, labels, self.sanity_check)
        require_two_classes(classes)
        folds = self._folds(X, labels, routed.splitting)
        profiles = {member.name: np.empty((0, len(classes))) for member in members}
        if not is_trainable(self.combiner):  # it needs no data, so its parameters are checked before any training
            fit_combiner(self.combiner, profiles, labels[:0], None, classes)

        jobs = [delayed(member.train)(X, labels) for member in members if not member.is_prefit]
        jobs += [delayed(each.hold_out)(X, labels, *fold, prefit.get(each.name)) for each in members for fold in folds]
        results = iter(Parallel(n_jobs=self.n_jobs)(jobs))
        trained = {member.name: prefit.get(member.name) or next(results) for member in members}
        tested = np.concatenate([test for _, test in folds]) if folds else np.arange(0)
        order = np.argsort(tested, kind="stable")
        for member in members:
            outputs = [next(results) for _ in folds]
            member.refuse_pairs(trained[member.name], X, len(labels))
            _warn_of_lacking_classes(member.name, trained[member.name], outputs, classes.tolist())
            if folds:
                parts = [output.aligned(classes.tolist(), self.calibrate) for output in outputs]
                profiles[member.name] = np.concatenate(parts)[order]
        rows = tested[order]
        combiner, temperatures, profiles = self._fit_fusing(profiles, rows, labels, routed, classes)

        for stale in ("oof_profiles_", "oof_indices_", "n_features_in_"):
            self.__dict__.pop(stale, None)
        validate_data(self, X, skip_check_array=True)
        if folds:
            self.oof_profiles_, self.oof_indices_ = np.stack(list(profiles.values()), axis=1), rows
        self.classes_, self.combiner_, self.temperatures_ = classes, combiner, temperatures
        self.columns_ = {member.name: member.columns for member in members}
        self.estimators_ = [each.estimator for each in trained.values()]
        self.named_estimators_ = Bunch(**dict(self._pairs()) | dict(zip(trained, self.estimators_, strict=True)))
        self._member_classes = {name: each.classes for name, each in trained.items()}
        return self

    def _fit_fusing(
        self, profiles: dict[str, np.ndarray], rows: np.ndarray, y: np.ndarray, routed: Routed, classes: np.ndarray
    ) -> tuple[Combiner, np.ndarray | None, dict[str, np.ndarray]]:
        """The combiner, the temperatures and the calibrated profiles, from the held-out profiles of these rows."""
        temperatures = None
        truth, weights = y[rows], None if routed.weights is None else routed.weights[rows]
        if self.calibrate:  # on logits, since the softmax of large margins rounds to 0 and 1
            scaling = TemperatureScaling(
                "logits", nan_policy=working_copy(self.combiner).nan_policy, sanity_check=False
            )
            profiles = scaling.fit(profiles, truth, weights, classes).transform(profiles)
            temperatures = scaling.temperatures_
        groups = np.asarray(routed.groups)[rows] if routed.groups is not None and is_trainable(self.combiner) else None
        combiner = fit_combiner(self.combiner, profiles, truth, weights, classes, groups, self.sanity_check)
        return combiner, temperatures, profiles

    @property
    def fusion_(self) -> Combiner:
        """All that follows the members. It takes their own probabilities, before any calibration."""
        check_is_fitted(self)
        return self.combiner_ if self.temperatures_ is None else with_temperatures(self.combiner_, self.temperatures_)

    def _outputs(self, X: Features) -> dict[str, np.ndarray]:
        check_is_fitted(self)
        if any(key is not None for key in self.columns_.values()):  # or else the members see all of X, and check it
            validate_data(self, X, skip_check_array=True, reset=False)
        classes, heat, outputs = self.classes_.tolist(), self.temperatures_, {}
        for i, ((name, key), member) in enumerate(zip(self.columns_.items(), self.estimators_, strict=True)):
            known = self._member_classes[name] if self._member_classes else classes_of(member, name)
            values = read_output(member, name, take_columns(X, key, name), known).aligned(classes, heat is not None)
            outputs[name] = values if heat is None else convert.softmax(values, heat[i])
        return outputs

    def predict_proba(self, X: Features) -> np.ndarray:
        """The fused probabilities, (n, c), with column j for `classes_[j]`."""
        profiles = self._outputs(X)
        return self.combiner_.predict_proba(profiles)

    def predict(self, X: Features) -> np.ndarray:
        """The combiner's label: unless it is a `Decision`, the first class with the largest `predict_proba`."""
        profiles = self._outputs(X)
        return self.combiner_.predict(profiles)

    def profiles(self, X: Features) -> np.ndarray:
        """The members' aligned and calibrated supports, (n, L, c), as the combiner gets them."""
        return np.stack(list(self._outputs(X).values()), axis=1)

    def transform(self, X: Features) -> np.ndarray:
        """`profiles` with the members side by side, (n, L·c), as a soft `VotingClassifier` gives them."""
        return np.hstack(list(self._outputs(X).values()))

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> np.ndarray:
        """A name for each column of `transform`: fusionclassifier_<member>_<class>."""
        check_is_fitted(self)
        if input_features is not None:
            if hasattr(self, "feature_names_in_") and list(input_features) != list(self.feature_names_in_):
                raise ValueError("input_features is not equal to feature_names_in_")
            if len(input_features) != getattr(self, "n_features_in_", len(input_features)):
                raise ValueError(f"input_features should have length equal to n_features_in_, {self.n_features_in_}")
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}_{name}_{label}" for name in self.columns_ for label in self.classes_], object)

    def __getstate__(self) -> dict[str, Any]:
        return to_pickle(super().__getstate__())

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(from_pickle(self, state))

    def __sklearn_tags__(self) -> Tags:
        tags, members = super().__sklearn_tags__(), self._active().values()
        for tag in ("allow_nan", "sparse", "pairwise"):
            setattr(tags.input_tags, tag, bool(members) and all(has_input_tag(member, tag) for member in members))
        tags.input_tags.positive_only = any(has_input_tag(member, "positive_only") for member in members)
        tags.transformer_tags.preserves_dtype = []
        return tags


def _warn_of_lacking_classes(name: str, trained: Trained, outputs: list[Output], classes: list[Hashable]) -> None:
    everywhere = set(trained.classes)
    in_folds = everywhere.intersection(*(output.classes for output in outputs))
    if not everywhere.issubset(classes):
        raise ValueError(
            f"member {name!r} reports the classes {show_names(trained.classes)}, but y holds {show_names(classes)}"
        )
    if len(in_folds) < len(classes):
        lacking = [label for label in classes if label not in in_folds]
        where = "" if in_folds == everywhere else " in some folds"
        warn(
            f"member {name!r} lacks the classes {show_names(lacking)}{where}; they count as 0, which is a veto under "
            "some rules"
        )
