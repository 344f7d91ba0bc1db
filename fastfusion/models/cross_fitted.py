"""Combiners that fit their folds along with themselves, more cheaply than separate fits would."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import ClassVar

from fastfusion.execution.formula import Formula, Parameters, Rule
from fastfusion.fitting.ahead import example_formula
from fastfusion.fitting.folds import Fold
from fastfusion.fitting.training import State, Training
from fastfusion.models.base import Combiner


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

    def _examples(self, members: int, classes: int) -> list[Formula]:
        return [example_formula(self._RULE, (members, classes))]

    def _learn(self, training: Training) -> State:
        return self._learn_out_of_fold(training, [])[0]

    def _learn_out_of_fold(self, training: Training, folds: list[Fold]) -> list[State]:
        # The arrays are views of all the folds' results, which a fitted model should not keep alive.
        fits = self._fit(training, folds)
        return [{f"{name}_": copy.copy(value) for name, value in parameters.items()} for parameters in fits]
