"""Combiners that fit their folds along with themselves, more cheaply than separate fits would."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from fastfusion.execution.call import Call
from fastfusion.execution.formula import Formula, Parameters, Rule
from fastfusion.fitting.folds import Fold
from fastfusion.fitting.training import Training
from fastfusion.inputs.forms import Form
from fastfusion.models.base import Combiner
from fastfusion.models.estimator import State


class CrossFitted(Combiner):
    """A subclass has one fitted attribute for each parameter of its `_RULE`, of the same name."""

    _RULE: ClassVar[Rule]

    def _fit(self, training: Training, folds: Sequence[Fold]) -> list[Parameters]:
        """The rule's parameters for all the data, and then for the training rows of each fold.

        A search for a prior uses these folds if there are any, so that no folds nest.
        """
        raise NotImplementedError

    def _formula(self) -> Formula:
        return self._RULE.formula(**{name: getattr(self, f"{name}_") for name in self._RULE.parameters})

    def _learn(self, training: Training) -> State:
        return _as_state(self._fit(training, [])[0])

    def _held_out(self, training: Training, folds: Sequence[Fold]) -> tuple[State, np.ndarray]:
        """The fitted state, and out-of-fold probabilities (n, c): NaN for a sample that no fold tests."""
        whole, *parts = self._fit(training, folds)
        source, form = training.source, Form(omit=training.omit)
        probabilities = np.full((source.count, source.classes), np.nan)
        for parameters, (_, test) in zip(parts, folds, strict=True):
            call = Call(self._RULE.formula(**parameters), form, "proba", training.threads)
            probabilities[test] = call.run(source.take(test))
        return _as_state(whole), probabilities


def _as_state(parameters: Parameters) -> State:
    """Arrays are copied, since they are views of all the folds' results."""
    return {f"{name}_": copy.copy(value) for name, value in parameters.items()}
