"""The one way for a combiner to wrap others.

A wrapper fits clones of its inner models, and builds its formula from theirs. Predictions, scorers, Dask and exports
then need to know nothing more about it.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, ClassVar, TypeAlias, TypeVar

import numpy as np

from fastfusion.errors import BadParameter
from fastfusion.execution.call import Call
from fastfusion.execution.formula import Formula, Parameters
from fastfusion.fitting.folds import Fold, make_folds
from fastfusion.fitting.training import Training
from fastfusion.formats.encoding import rule_name
from fastfusion.inputs.source import Source
from fastfusion.models.base import Combiner
from fastfusion.models.estimator import Estimator, State
from fastfusion.models.fixed import FixedRule
from fastfusion.models.fuzzy import FuzzyIntegral
from fastfusion.models.log_pool import LogPool
from fastfusion.models.logistic import LogisticStacker
from fastfusion.models.power_pool import PowerPool
from fastfusion.models.templates import DecisionTemplates, DempsterShafer
from fastfusion.models.weighted import WeightedAverage

Inner: TypeAlias = Combiner | str | Callable  # a combiner, or a rule's name or function
# What a fit gives, and the logarithms (n, c) of its probabilities for samples that it did not see; NaN for a sample
# that no fold tests. They are there only if folds were given.
Learned: TypeAlias = tuple[State, np.ndarray]
Self = TypeVar("Self", bound="Wrapper")

_SHARED = ("input", "class_axis", "member_axis", "nan_policy")
_NO_RESULTS = np.empty((0, 0))
# These rules cannot run without parameters, so each name stands for the combiner that fits them.
_FITTERS: dict[str, Callable[[], Combiner]] = {
    "choquet": lambda: FuzzyIntegral("choquet"),
    "decision_templates": DecisionTemplates,
    "dempster_shafer": DempsterShafer,
    "log_pool": LogPool,
    "logistic": LogisticStacker,
    "power_pool": PowerPool,
    "sugeno": lambda: FuzzyIntegral("sugeno"),
    "weighted_average": WeightedAverage,
}


def as_combiner(inner: Inner) -> Combiner:
    name = rule_name(inner)
    if isinstance(name, str):
        return _FITTERS[name]() if name in _FITTERS else FixedRule(name)
    if not isinstance(inner, Combiner):
        is_class = isinstance(inner, type) and issubclass(inner, Combiner)
        raise TypeError(
            "an inner model is a rule's name or one of fastfusion's combiners, such as 'median' or ff.LogPool(); "
            f"got {inner!r}" + (", which is a class, so add the brackets" if is_class else "")
        )
    return inner


def folds_of(training: Training, folds: list[Fold] | None) -> list[Fold]:
    """Those of the wrapper further out, if it has any, so that folds never nest."""
    folds = folds or make_folds(training.columns, groups=training.groups)
    if not folds:
        raise ValueError("this fit holds samples out, so it needs at least two of them, in different groups; add data")
    return folds


def weighted_samples(training: Training) -> Training:
    """Without those of no weight, which would take places in the folds."""
    if not training.weights.any():
        raise ValueError("there is no training sample (with any weight)")
    return training if training.weights.all() else training.take(np.flatnonzero(training.weights))


def all_values(source: Source, omit: bool) -> np.ndarray:
    """(n, L, width): checked, and not decoded."""
    empty = np.empty((0, source.members, source.width), source.dtype)
    return np.concatenate([empty, *(block for _, block in source.checked_values(omit))])


def scored(logs: np.ndarray, training: Training) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The out-of-fold results that there are, with their true columns and their weights."""
    kept = ~np.isnan(logs[:, 0])
    if not kept.any():
        raise ValueError("no held-out sample has any member present; add data")
    return logs[kept], training.columns[kept], training.weights[kept]


def _adopted(model: Combiner, training: Training, state: State) -> Combiner:
    return model._adopt({**training.names(), **state})


def _logs_of(model: Combiner, training: Training) -> np.ndarray:
    source = copy.copy(training.source)
    source.class_axis = None
    call = Call(model._formula(), model._form(), "log_proba", training.threads)
    return call.run(source).reshape(source.count, source.classes)


def _cross_validate(blank: Combiner, training: Training, folds: list[Fold]) -> np.ndarray:
    logs, refusals = np.full((len(training.columns), len(training.classes)), np.nan), []
    for train, test in folds:
        part = training.take(train)
        try:
            model = _adopted(copy.copy(blank), part, blank._learn(part))
        except ValueError as error:  # all the samples could be fitted, so this fold lacks a class or a member
            refusals.append(error)
        else:
            logs[test] = _logs_of(model, training.take(test))
    if len(refusals) == len(folds):
        raise ValueError(f"{blank!r} cannot be fitted with any fold held out: {refusals[0]}")
    return logs


def fit_inner(blank: Combiner, training: Training, folds: list[Fold] | None) -> tuple[Combiner, np.ndarray]:
    """A fitted copy, and its out-of-fold results as in `Learned`."""
    logs, model = _NO_RESULTS, copy.deepcopy(blank)
    if isinstance(model, Wrapper):
        state, logs = model._fit_around(training, folds)
    elif folds and hasattr(model, "_held_out"):
        state, probabilities = model._held_out(training, folds)
        with np.errstate(divide="ignore"):
            logs = np.log(probabilities, dtype=np.float64)
    else:
        state = model._learn(training)
        if folds and state:
            logs = _cross_validate(blank, training, folds)
        elif folds:  # it learns nothing, so every sample is new to it
            logs = _logs_of(_adopted(model, training, state), training).astype(np.float64)
    return _adopted(model, training, state), logs


class Wrapper(Combiner):
    """A subclass has the parameter `combiner` or `combiners`, and gives `_fit_around` and `_compose`."""

    _OUTERMOST: ClassVar[str | None] = None  # why no other model may wrap it

    def _fit_around(self, training: Training, folds: list[Fold] | None) -> Learned:
        raise NotImplementedError

    def _compose(self, *inner: Formula) -> Formula:
        """Its formula, from those of its fitted inner models."""
        raise NotImplementedError

    def _given(self) -> dict[str, Inner]:
        """The inner models, by the prefix of their parameters."""
        return {"combiner": vars(self)["combiner"]}

    def _give(self, prefix: str, inner: Combiner) -> None:
        setattr(self, prefix, inner)

    def _fitted(self) -> list[Combiner]:
        state = self._state()
        return state["combiners_"] if "combiners_" in self._FITTED else [state["combiner_"]]

    def get_params(self, deep: bool = True) -> Parameters:
        """The constructor's arguments. With `deep`, also the inner models', as in `combiner__trim`."""
        parameters = super().get_params()
        for prefix, inner in self._given().items() if deep else ():
            if isinstance(inner, Estimator):
                parameters |= {f"{prefix}__{name}": value for name, value in inner.get_params().items()}
        return parameters

    def set_params(self: Self, **parameters: Any) -> Self:
        """Change some of the constructor's arguments, or of the inner models'."""
        super().set_params(**{name: value for name, value in parameters.items() if "__" not in name})
        left = {name: value for name, value in parameters.items() if "__" in name}
        for prefix, inner in self._given().items() if left else ():
            own = {
                name.removeprefix(f"{prefix}__"): left.pop(name) for name in [*left] if name.startswith(f"{prefix}__")
            }
            if own:
                self._give(prefix, as_combiner(inner).set_params(**own))
        for name in left:
            prefixes = [f"{prefix}__" for prefix in self._given()]
            raise ValueError(
                f"{type(self).__name__} has no parameter {name!r}; its inner models' start with {prefixes}"
            )
        return self

    def _blank(self, inner: Inner) -> Combiner:
        """An unfitted copy of an inner model, with this one's options."""
        model, outer = as_combiner(inner), type(self).__name__
        if isinstance(model, Wrapper) and model._OUTERMOST:
            raise BadParameter(f"{outer} cannot wrap a {type(model).__name__}, {model._OUTERMOST}")
        for name in _SHARED:
            own, shared = getattr(model, name), getattr(self, name)
            if own not in (shared, model._defaults()[name]):
                raise BadParameter(
                    f"the inner {model!r} sets {name}={own!r}, but the outermost model's {name}={shared!r} holds for "
                    "all; set it on the outermost model"
                )
        options = {name: getattr(self, name) for name in (*_SHARED, "threads")}
        return copy.deepcopy(copy.copy(model)._adopt({})).set_params(**options)

    def _check_inner(self) -> None:
        for inner in self._given().values():
            self._blank(inner)._check_inner()

    def _learn(self, training: Training) -> State:
        for _block in training.source.checked_values(training.omit):  # while samples have their own numbers
            pass
        state, _ = self._fit_around(weighted_samples(training), None)
        return self._checked({**training.names(), **state})

    def _checked(self, state: State) -> State:
        """What does not nest is refused before the model changes."""
        copy.copy(self)._adopt(state)._check_state()
        return state

    def _formula(self) -> Formula:
        self._require_fitted()
        return self._compose(*(model._formula() for model in self._fitted()))

    def _probabilities_only(self, inner: Formula) -> Formula:
        if inner.costs is not None:
            raise BadParameter(
                f"{type(self).__name__} takes only probabilities from its inner model, so the Decision there would be "
                "lost; leave that out, or make it the outer one"
            )
        return inner

    def _inner_classes(self) -> np.ndarray:
        return self.classes_

    def _check_state(self) -> None:
        if self._state():
            for model in self._fitted():
                if not isinstance(model, Combiner) or getattr(model, "_OUTERMOST", None):
                    raise ValueError(f"{type(self).__name__} cannot wrap {model!r}")
                mine = self.n_members_, self.member_names_, self._inner_classes().tolist()
                if (model.n_members_, model.member_names_, model.classes_.tolist()) != mine:
                    raise ValueError("an inner model is not for the same members and classes")
                model._check_state()
        super()._check_state()
