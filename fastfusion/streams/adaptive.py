"""A combiner that goes on learning as labels arrive."""

from __future__ import annotations

import copy
import threading
import weakref
from dataclasses import field
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.execution.formula import Formula, Parameters, immutable
from fastfusion.fitting.training import State, Training, fill_absent, read_training
from fastfusion.formats.frozen import frozen_model
from fastfusion.inputs.checks import check_limit
from fastfusion.inputs.types import Labels, Name, Profiles
from fastfusion.models.base import Combiner, OutputKind
from fastfusion.models.estimator import estimator, not_fitted
from fastfusion.models.names import CombinerLike, as_combiner
from fastfusion.models.summary import Columns
from fastfusion.rules.declaration import PRIVATE_RULES
from fastfusion.rules.log_stacker import OFFSET
from fastfusion.streams import filters
from fastfusion.wrappers.out_of_fold import CrossFits, Learned
from fastfusion.wrappers.wrapper import NO_DECISIONS, Wrapper

Self = TypeVar("Self", bound="Adaptive")

_MOST_MEMBERS = 256
_BLOCK_VALUES = 2**16
# Two threads that updated one model at once would both start from the same state, and one batch would be lost.
_update_locks: weakref.WeakKeyDictionary[Adaptive, threading.Lock] = weakref.WeakKeyDictionary()


def _floor(classes: int) -> float:
    """The least probability that the inner model is taken to give. All the classes together gain at most 1e-5."""
    return min(1e-7, 1e-5 / classes)


def _state_of(inner: Combiner, bank: filters.Filters) -> State:
    member_weights = filters.coefficients(bank)[1 : 1 + inner.n_members_]
    return {"combiner_": inner, "member_weights_": member_weights, "_filters": bank}


@estimator
class Adaptive(Wrapper):
    """A combiner that follows a drifting stream, by correcting a fitted one as labels arrive.

    It answers softmax(a · log μ + Σ_i w[i] · log(d[i] + 0.001) + b), where μ is the inner model's probabilities and
    d[i] is member i's. After `fit` it is the inner model: a is 1, and w and b are 0. `partial_fit` then moves these
    few numbers, at a speed that it finds for itself, and never refits the inner model.

    Parameters
    ----------
    combiner : a combiner, or its name
        Wrap a fitted one in scikit-learn's `FrozenEstimator` to keep it as it is.
    input, class_axis, member_axis, nan_policy, min_members, sanity_check, threads
        As for every combiner. They hold for the inner model too. There may be at most 256 members.

    Attributes
    ----------
    combiner_ : combiner
    member_weights_ : array (L,)
        The w above: how much more each member is trusted now than the inner model trusts it. Less, if negative.

    Examples
    --------
    >>> profiles, y = ff.datasets.load_digits_ensemble()
    >>> model = ff.Adaptive().fit(profiles[:100], y[:100])
    >>> profiles[:, 2] = profiles[::-1, 2]  # from here on, one member answers for other digits
    >>> int(model.partial_fit(profiles[100:], y[100:]).member_weights_.argmin())
    2
    """

    combiner: CombinerLike = "mean"

    combiner_: Combiner = field(init=False)
    member_weights_: np.ndarray = field(init=False)
    _filters: filters.Filters = field(init=False)

    def _refused_kinds(self) -> dict[OutputKind, str]:
        return NO_DECISIONS

    def _parameter_count(self, members: int, classes: int) -> int:
        return super()._parameter_count(members, classes) + 1 + members + classes

    def _check_limits(self, members: int, classes: int) -> None:
        check_limit("the number of members of an Adaptive", members, _MOST_MEMBERS, "choose some with ff.prune")
        super()._check_limits(members, classes)

    def _fit_around(self, fits: CrossFits) -> Learned:
        # The filters learn nothing here, since held-out data need not be in time order.
        inner, held_out = fits.fit(self.combiner)
        return _state_of(inner, filters.new_filters(*fits.shape)), held_out._replace(labels=None)

    def partial_fit(
        self: Self,
        profiles: Profiles,
        y: Labels,
        sample_weight: ArrayLike | None = None,
        classes: Labels | None = None,
        *,
        ignore_label: Name = None,
    ) -> Self:
        """Learn from more labelled samples, which must be in time order.

        The result does not depend on how the stream is cut into calls. A batch that is refused changes nothing, and
        other threads may go on predicting meanwhile.

        Parameters
        ----------
        profiles, y, ignore_label
            As for `fit`.
        sample_weight : array (n,), optional
            Each counts in proportion to the mean of all weights so far.
        classes : array (c,), optional
            If the inner model needs no fit, this may be the first call. It then needs `classes`, unless its batch
            holds every class or comes as frames.
        """
        with _update_locks.setdefault(self, threading.Lock()):
            model = self._snapshot()
            if not model._state():
                if as_combiner(self.combiner)._needs_fit() and not frozen_model(self.combiner):
                    raise not_fitted(f"the inner {self.combiner!r} must be fitted first; call fit(profiles, y)")
                model = copy.copy(self).fit(profiles, y, sample_weight, classes, ignore_label=ignore_label)
            training = read_training(
                model, profiles, y, sample_weight, classes, resume=True, ignore_label=ignore_label, is_chunk=True
            )
            return self._adopt({**model._state(), **_state_of(model.combiner_, model._updated_filters(training))})

    def _updated_filters(self, training: Training) -> filters.Filters:
        source, inner, bank = copy.copy(training.source), self.combiner_, self._filters
        source.class_axis = None
        if (inner.nan_policy, inner.min_members) != (self.nan_policy, self.min_members):  # changed since the fit
            inner = copy.copy(inner).set_params(nan_policy=self.nan_policy, min_members=self.min_members)
        inner_logs = inner._call("log_proba").run(source).reshape(source.count, source.classes)
        log_floor = np.log(_floor(source.classes))
        for start, supports in source.checked_blocks(training.omit, _BLOCK_VALUES):
            rows, logs = (
                slice(start, start + len(supports)),
                np.empty((len(supports), 1 + source.members, source.classes)),
            )
            logs[:, 0], logs[:, 1:] = np.maximum(inner_logs[rows], log_floor), np.log(supports + OFFSET)
            weights = training.weights[rows]
            if training.omit:
                weights = weights * (fill_absent(logs[:, 1:]).sum(axis=1) >= self.min_members)
            bank = filters.learn(bank, logs, training.columns[rows], weights)
        return bank

    def _compose(self, *inner: Formula) -> Formula:
        coefficients = filters.coefficients(self._filters)
        bias = immutable(coefficients[1 + self.n_members_ :])
        members = PRIVATE_RULES["log_stacker"].formula(weights=self.member_weights_, bias=bias)
        correction = PRIVATE_RULES["correction"].formula(power=float(coefficients[0]), floor=_floor(len(bias)))
        # An AutoFusion may have tuned its labels for its own probabilities, which these no longer are.
        return correction._replace(parts=(inner[0]._replace(costs=None), members))

    def _facts(self) -> Parameters:
        coefficients = filters.coefficients(self._filters)
        return {
            "updates": self._filters["seen"][0],
            "inner model's weight": coefficients[0],
            "biases": coefficients[1 + self.n_members_ :],
        }

    def _member_columns(self) -> Columns:
        return {"extra weight": self.member_weights_}

    def _check_state(self) -> None:
        if self._state():
            self._check_limits(self.n_members_, len(self.classes_))
            filters.check(self._filters, self.n_members_, len(self.classes_))
        super()._check_state()
