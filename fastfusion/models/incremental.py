"""Combiners that learn from sums, and so can be fitted in chunks and merged."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import field
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.fitting.gathering import gather_sums
from fastfusion.fitting.labels import show_names
from fastfusion.fitting.sums import SUMS, Sums, merge_sums
from fastfusion.fitting.training import (
    LIGHTEST,
    Given,
    TooFewSamples,
    Training,
    effective_count,
    form_for_fit,
    require_every_member,
    require_samples,
)
from fastfusion.inputs.types import Labels, Name, Profiles
from fastfusion.models.base import Combiner
from fastfusion.models.estimator import Estimator, State, estimator, not_fitted

Self = TypeVar("Self", bound="IncrementalCombiner")
Method = TypeVar("Method", bound=Callable)
_NOT_LEARNED_FROM = ("member_axis", "class_axis", "threads", "sanity_check")


def sample_count(sums: Sums) -> float:
    """The count that shrinkage goes by. Samples with no member present are in the tally, but in no other sum."""
    weight, samples = sums["tally"].sum(axis=1)
    used = sums["error_moments"][0, -1, -1] if "error_moments" in sums else sums["filled_class_sums"][:, 0, -1].sum()
    return effective_count(weight, samples) * (used / weight)


def member_accuracies(sums: Sums, per_class: bool = False) -> np.ndarray:
    """(L,), or (c, L) for the accuracy on each class's own samples."""
    hits = sums["hits"] if per_class else sums["hits"].sum(axis=0)
    if not hits[..., 1].all():
        member = np.nonzero(hits[..., 1] == 0)[-1][0]
        raise TooFewSamples(f"member {member} is absent from every training sample of some class; add data, or drop it")
    return np.minimum(hits[..., 0] / hits[..., 1], 1)


class _WhereSumsSuffice:
    """A method that exists only for some parameters, so that `hasattr` tells whether it can be used."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method

    def __get__(self, model: IncrementalCombiner | None, owner: type) -> Any:
        if model is None:
            return self._method
        if not model._sum_names():
            raise AttributeError(f"{model!r} needs all its data at once, so it has no {self._method.__name__}; use fit")
        return self._method.__get__(model, owner)


def _where_sums_suffice(method: Method) -> Method:
    """Type checkers go on seeing the method's own signature."""
    return cast(Method, _WhereSumsSuffice(method))


def check_mergeable(model: Combiner, other: Combiner, attributes: Iterable[str]) -> None:
    """They must be of one class, and agree in each of these attributes that both have."""
    if type(other) is not type(model):
        raise TypeError(f"a {type(model).__name__} can merge only with another, not with {type(other).__name__}")
    for name in (name for name in attributes if hasattr(model, name) and hasattr(other, name)):
        mine, theirs = (np.asarray(getattr(each, name), object).tolist() for each in (model, other))
        if mine != theirs:
            raise ValueError(
                f"to merge, {name} must be the same, but it is {mine!r} and {theirs!r}. Both need the same rule and "
                "parameters, and their classes=[...] and members must be the same"
            )


@estimator
class IncrementalCombiner(Combiner):
    """A subclass names its sums and solves them. With no sums to name, it overrides `_learn`."""

    _sums: Sums = field(init=False)
    # Set while no call of `partial_fit` has stated the classes. The first chunk may be too small to show a wrong order.
    _is_order_guessed: bool = field(init=False)

    def _sum_names(self) -> tuple[str, ...]:
        raise NotImplementedError

    def _needs_every_class(self) -> bool:
        """Whether it has a parameter for each class."""
        return True

    def _solve(self, sums: Sums, classes: np.ndarray) -> State:
        raise NotImplementedError

    def _all_sum_names(self) -> tuple[str, ...]:
        return ("tally", "presence", *self._sum_names()) if self._sum_names() else ()

    def _learn(self, training: Training) -> State:
        return self._solved(training.names(), {name: SUMS[name].compute(training) for name in self._all_sum_names()})

    def _fitted_state(self, given: Given) -> State:
        if not self._sum_names():
            return super()._fitted_state(given)
        form = self._fresh_form(given.classes)
        names, sums = gather_sums(self, form, given, self._all_sum_names(), given.classes is None)
        return self._solved(names, sums)

    def _solved(self, names: State, sums: Sums) -> State:
        if not all(np.isfinite(values).all() for values in sums.values()):
            raise ValueError("the sums overflow; scale sample_weight down")
        weights, classes = sums["tally"][0], names["classes_"]
        require_samples(weights)
        if self._needs_every_class() and not weights.all():
            raise TooFewSamples(
                f"the classes {show_names(classes[weights == 0].tolist())} have no training sample (with any weight); "
                "add samples of them, or drop their columns"
            )
        require_every_member(sums["presence"] > 0, names["member_names_"])
        if (weights.min() if self._needs_every_class() else weights.max()) < LIGHTEST:
            raise TooFewSamples("the weights are so small that the sums lose their digits; scale sample_weight up")
        return {**names, "_sums": sums, **self._solve(sums, classes)}

    def _solved_or_waiting(self, names: State, sums: Sums) -> State:
        try:
            return self._solved(names, sums)
        except TooFewSamples:
            return {**names, "_sums": sums}

    def _add(self: Self, names: State, sums: Sums) -> Self:
        """Adopt these sums together with its own."""
        if hasattr(self, "classes_"):
            if vars(self).get("_sums", {}).keys() != sums.keys():
                raise ValueError(
                    f"the parameters of {self!r} have changed since it was fitted; call fit to start again"
                )
            sums = merge_sums(self._sums, sums)
        return self._adopt(self._solved_or_waiting(names, sums))

    @_where_sums_suffice
    def partial_fit(
        self: Self,
        profiles: Profiles,
        y: Labels,
        sample_weight: ArrayLike | None = None,
        classes: Labels | None = None,
        *,
        ignore_label: Name = None,
    ) -> Self:
        """Learn from one more chunk. The result is that of `fit` on all chunks so far.

        The arguments are those of `fit`. The first call needs `classes`, unless its chunk holds every class, comes as
        frames, or has column numbers as labels.
        """
        self._check_parameters()
        resume = hasattr(self, "classes_")
        is_guessed = classes is None and (not resume or "_is_order_guessed" in vars(self))
        given = Given(profiles, y, sample_weight, classes, ignore_label=ignore_label)
        names, sums = gather_sums(self, form_for_fit(self, classes, resume), given, self._all_sum_names(), is_guessed)
        return self._add({**names, "_is_order_guessed": True} if is_guessed else names, sums)

    @_where_sums_suffice
    def merge(self: Self, other: Self) -> Self:
        """Add what a combiner with the same parameters has learned from other data. Returns this one."""
        check_mergeable(self, other, [*self._defaults().keys() - _NOT_LEARNED_FROM, *Estimator._FITTED])
        if not hasattr(other, "_sums"):
            raise not_fitted("the combiner to merge is not fitted yet; call its fit or partial_fit first")
        return self._add({name: vars(other)[name] for name in Estimator._FITTED}, other._sums)

    def _solve_if_possible(self) -> None:
        """What a model has learned follows from its sums, so one that was stored unsolved loses nothing."""
        if hasattr(self, "_sums") and not self.__sklearn_is_fitted__():
            self._adopt(self._solved_or_waiting(self._state(), self._sums))

    def __setstate__(self, state: State) -> None:
        super().__setstate__(state)
        self._solve_if_possible()

    def __sklearn_is_fitted__(self) -> bool:
        return bool(self._state().keys() - IncrementalCombiner._FITTED)

    def _require_fitted(self) -> None:
        super()._require_fitted()
        if not self.__sklearn_is_fitted__():
            try:
                self._solved(self._state(), self._sums)
            except TooFewSamples as error:
                raise not_fitted(f"this {type(self).__name__} needs more calls of partial_fit: {error}") from None
            raise ValueError(f"this {type(self).__name__} has lost its fitted attributes; call fit again")

    def _check_state(self) -> None:
        super()._check_state()
        if not self._state():
            return
        shape = self.n_members_, len(self.classes_)
        self._check_parameters()
        self._check_limits(*shape)
        sums = vars(self).get("_sums", {})
        if sums.keys() != set(self._all_sum_names()):
            raise ValueError("the sums are not those that its parameters call for; fit it again")
        for name, values in sums.items():
            expected = tuple(len(values) if size < 0 else size for size in SUMS[name].shape(*shape))
            if values.shape != expected or values.dtype != float or not np.isfinite(values).all():
                raise ValueError(f"the sums {name!r} do not fit {shape[0]} members and {shape[1]} classes")
        self._solve_if_possible()
        if not sums and not self.__sklearn_is_fitted__():
            raise ValueError("the fitted attributes are missing")
