"""Combiners that learn from sums, and so can be fitted in chunks and merged."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import field
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.fitting import labels
from fastfusion.fitting.sums import SUMS, Sums, merge_sums
from fastfusion.fitting.training import (
    LIGHTEST,
    Training,
    check_labels,
    effective_count,
    read_training,
    require_every_class,
    require_every_member,
    require_samples,
)
from fastfusion.inputs.lazy import is_lazy, read_lazy
from fastfusion.inputs.types import Labels, Name, Profiles
from fastfusion.models.base import Combiner
from fastfusion.models.estimator import Estimator, State, estimator, not_fitted

Self = TypeVar("Self", bound="IncrementalCombiner")
_ALWAYS_SUMMED = ("tally", "presence")
_NOT_LEARNED_FROM = ("member_axis", "class_axis", "threads", "sanity_check")


class TooFewSamples(ValueError):
    """More data may still come, so `partial_fit` keeps the sums and waits."""


class _Given(NamedTuple):
    profiles: Profiles
    y: Labels
    sample_weight: ArrayLike | None
    classes: Labels | None
    ignore_label: Name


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
        samples = "every training sample" + " of some class" * per_class
        raise TooFewSamples(f"member {member} is absent from {samples}, so it has no accuracy; add data, or drop it")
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

    def _learn(self, training: Training) -> State:
        return self._learned(training.names(), self._sums_of(training), complete=True)

    def _sums_of(self, training: Training) -> Sums:
        self._check_parameters()
        self._check_limits(training.source.members, training.source.classes)
        return {name: SUMS[name].compute(training) for name in (*_ALWAYS_SUMMED, *self._sum_names())}

    def _solved(self, names: State, sums: Sums) -> State:
        weights, classes = sums["tally"][0], names["classes_"]
        try:
            require_samples(weights)
            if self._needs_every_class():
                require_every_class(weights, classes)
            require_every_member(sums["presence"] > 0, names["member_names_"])
        except ValueError as error:
            raise TooFewSamples(str(error)) from None
        if (weights.min() if self._needs_every_class() else weights.max()) < LIGHTEST:
            raise TooFewSamples("the weights are so small that the sums lose their digits; scale sample_weight up")
        return self._solve(sums, classes)

    def _learned(self, names: State, sums: Sums, complete: bool) -> State:
        if not all(np.isfinite(values).all() for values in sums.values()):
            raise ValueError("the sums overflow; scale sample_weight down")
        try:
            solved = self._solved(names, sums)
        except TooFewSamples as error:
            if complete:
                raise ValueError(str(error)) from None
            solved = {}
        return {"_sums": sums, **solved}

    def _adopt_sums(self: Self, names: State, sums: Sums, complete: bool) -> Self:
        return self._adopt({**names, **self._learned(names, sums, complete)})

    def _names(self) -> State:
        return {name: vars(self)[name] for name in Estimator._FITTED}

    def _gather_lazily(self, given: _Given, resume: bool) -> tuple[State, Sums]:
        """What `partial_fit` on each chunk and a tree of `merge` would hold, but with no solve on the way."""
        from fastfusion.fitting.distributed import distinct_labels, sum_lazily

        lazy = read_lazy(given.profiles, self._form() if resume else self._fresh_form())
        (members, columns), member_names, classes = lazy.shape, lazy.member_names, given.classes
        is_checked = self._doubts_order(given, resume)
        if resume:
            labels.check_same_classes(classes, self.classes_)
            member_names, classes = self.member_names_, self.classes_
        self._check_limits(members, columns)
        found = distinct_labels(given.y, given.ignore_label) if classes is None else None
        names, worker = labels.choose_classes(classes, None, found, columns), self._unfitted()._for_a_worker()
        sums = sum_lazily(
            worker, worker._sums_of, lazy.array, given.y, given.sample_weight, names, given.ignore_label, is_checked
        )
        return {"classes_": names, "n_members_": members, "member_names_": member_names}, sums

    def _doubts_order(self, given: _Given, resume: bool) -> bool:
        return self.sanity_check and given.classes is None and (not resume or "_is_order_guessed" in vars(self))

    def _gather(self, given: _Given, resume: bool) -> tuple[State, Sums]:
        self._check_parameters()
        if is_lazy(given.profiles):
            return self._gather_lazily(given, resume)
        training = read_training(self, *given[:4], resume, ignore_label=given.ignore_label, is_chunk=True)
        if resume and self._doubts_order(given, resume):
            check_labels(training, given.y, is_order_guessed=True)
        return training.names(), self._sums_of(training)

    def _plus(self, sums: Sums) -> Sums:
        held = vars(self).get("_sums")
        if held is None and not hasattr(self, "classes_"):
            return sums
        if held is None or held.keys() != sums.keys():
            raise ValueError(f"the parameters of {self!r} have changed since it was fitted; call fit to start again")
        return merge_sums(held, sums)

    def fit(
        self: Self,
        profiles: Profiles,
        y: Labels,
        sample_weight: ArrayLike | None = None,
        classes: Labels | None = None,
        *,
        groups: Labels | None = None,
        ignore_label: Name = None,
    ) -> Self:
        if not self._sum_names():
            return super().fit(profiles, y, sample_weight, classes, groups=groups, ignore_label=ignore_label)
        names, sums = self._gather(_Given(profiles, y, sample_weight, classes, ignore_label), resume=False)
        return self._adopt_sums(names, sums, complete=True)

    @_WhereSumsSuffice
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

        The first call needs `classes`, unless its chunk holds every class or comes as frames.
        """
        given = _Given(profiles, y, sample_weight, classes, ignore_label)
        resume = hasattr(self, "classes_")
        names, sums = self._gather(given, resume)
        if self._doubts_order(given, resume):
            names["_is_order_guessed"] = True
        return self._adopt_sums(names, self._plus(sums), complete=False)

    @_WhereSumsSuffice
    def merge(self: Self, other: Self) -> Self:
        """Add what a combiner with the same parameters has learned from other data. Returns this one."""
        if type(other) is not type(self):
            raise TypeError(f"a {type(self).__name__} can merge only with another, not with {type(other).__name__}")
        mine, theirs = self.get_params(), other.get_params()
        for name in mine.keys() - _NOT_LEARNED_FROM:
            if mine[name] != theirs[name]:
                raise ValueError(f"to merge, {name} must be the same, but it is {mine[name]!r} and {theirs[name]!r}")
        if not hasattr(other, "_sums"):
            raise not_fitted("the combiner to merge is not fitted yet; call its fit or partial_fit first")
        if hasattr(self, "classes_"):
            for name, value in self._names().items():
                if np.asarray(value, object).tolist() != np.asarray(vars(other)[name], object).tolist():
                    raise ValueError(
                        f"to merge, {name} must be the same, but it is {value} and {vars(other)[name]}; fit both "
                        "on the same members, with the same classes=[...]"
                    )
        return self._adopt_sums(other._names(), self._plus(other._sums), complete=False)

    def _stop_waiting(self) -> None:
        """The first release saved models that waited for a class which they have no need of."""
        if hasattr(self, "_sums") and not self.__sklearn_is_fitted__() and not self._sums["tally"][0].all():
            self._adopt_sums(self._names(), self._sums, complete=False)

    def __setstate__(self, state: State) -> None:
        super().__setstate__(state)
        self._stop_waiting()

    def __sklearn_is_fitted__(self) -> bool:
        return bool(self._state().keys() - IncrementalCombiner._FITTED)

    def _require_fitted(self) -> None:
        super()._require_fitted()
        if not self.__sklearn_is_fitted__():
            try:
                self._solved(self._names(), self._sums)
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
        if vars(self).get("_sums", {}).keys() != (
            {*_ALWAYS_SUMMED, *self._sum_names()} if self._sum_names() else set()
        ):
            raise ValueError("the sums are not those that its parameters call for; fit it again")
        for name, values in vars(self).get("_sums", {}).items():
            expected = tuple(len(values) if size < 0 else size for size in SUMS[name].shape(*shape))
            if values.shape != expected or values.dtype != float or not np.isfinite(values).all():
                raise ValueError(f"the sums {name!r} do not fit {shape[0]} members and {shape[1]} classes")
        self._stop_waiting()
        if not self.__sklearn_is_fitted__():
            with contextlib.suppress(TooFewSamples):
                self._solved(self._names(), self._sums)
                raise ValueError("the fitted attributes are missing")
