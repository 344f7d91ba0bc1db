"""The combiner that picks its own rule."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, field
from typing import Any

import numpy as np

from fastfusion.combiners.base import Combiner
from fastfusion.combiners.estimator import State, estimator
from fastfusion.combiners.fitting.training import Training
from fastfusion.execution.formula import Formula
from fastfusion.rules.measure import FuzzyMeasure
from fastfusion.selection.candidates import Candidates, by_name
from fastfusion.selection.comparison import Seed, run_comparison
from fastfusion.selection.folds import CrossValidation
from fastfusion.selection.samples import MaxSamples, take
from fastfusion.selection.table import Comparison
from fastfusion.selection.text import printable
from fastfusion.selection.trials import fitted

__all__ = ["AutoFusion"]


def _without_functions(candidates: Any) -> Any:
    """A model file holds no code, and a rule's name means the same candidate."""
    if isinstance(candidates, Mapping):
        return {key: by_name(entry) for key, entry in candidates.items()}
    if isinstance(candidates, list | tuple):
        return (list if isinstance(candidates, list) else tuple)(map(by_name, candidates))
    return by_name(candidates)


@estimator
class AutoFusion(Combiner):
    """Compare the rules by cross-validation, take the simplest that is as good as the best, and refit it.

    Once fitted it is that rule and nothing more, so predictions and scorers cost what the rule costs.
    `print(model)` shows the table.

    Parameters
    ----------
    metric : "log_loss", "error" or "brier"
        With "error", the choice may have poor probabilities.
    cv, random_state, candidates, max_samples, progress
        As for `compare`. The refit uses every sample, whatever `max_samples` is.
    nan_policy, member_axis, threads
        As for the functions.

    Attributes
    ----------
    choice_ : str
        The chosen candidate's name.
    combiner_ : combiner
        That candidate, fitted. Its `weights_`, `templates_` or `measure_` can be read from this model too.
    comparison_ : Comparison
        The table. Its figure for the choice is a little hopeful, as the least of many.

    Examples
    --------
    >>> profiles, y = ff.datasets.load_digits_ensemble()
    >>> model = ff.AutoFusion(candidates=["mean", "median", ff.LogPool()]).fit(profiles, y)
    >>> model.choice_
    'LogPool()'
    >>> model.predict(profiles[:2])
    array([0, 1])
    """

    metric: str = "log_loss"
    cv: CrossValidation = 5
    random_state: Seed = 0
    _: KW_ONLY
    candidates: Candidates | None = None
    max_samples: MaxSamples = "auto"
    progress: bool | None = None

    combiner_: Combiner = field(init=False)
    _comparison: State = field(init=False)  # in plain values, as a model file holds it

    def _learn(self, training: Training) -> State:
        settings = self.candidates, self.cv, self.metric, self.max_samples, self.random_state, self.progress
        table, chosen, rows = run_comparison(training, *settings)
        whole = training if len(rows) == len(training.columns) else take(training, rows)
        blank = chosen.candidate.make(whole)
        blank.set_params(nan_policy=self.nan_policy, member_axis=self.member_axis, threads=self.threads)
        return {"combiner_": fitted(blank, whole), "_comparison": table._to_saved()}

    def _chosen(self) -> Any:
        self._require_fitted()
        return self.combiner_

    def _formula(self) -> Formula:
        return self._chosen()._formula()

    def _check_state(self) -> None:
        super()._check_state()
        if self._state():
            chosen, table = self.combiner_, self.comparison_
            shapes = {(table.n_members, table.n_classes), (self.n_members_, len(self.classes_))}
            if (
                shapes != {(chosen.n_members_, len(chosen.classes_))}
                or chosen.classes_.tolist() != self.classes_.tolist()
            ):
                raise ValueError("the chosen combiner and the comparison are not for the same members and classes")

    def save(self, path: str | os.PathLike) -> None:
        """Write a model file, with the table, which `fastfusion.load` opens."""
        is_splitter = hasattr(self.cv, "split") or isinstance(self.cv, Iterator)
        if is_splitter or isinstance(self.random_state, np.random.Generator | np.random.RandomState):
            raise TypeError(
                "a model file cannot hold a splitter or a generator; set_params(cv=5, random_state=0) "
                "replaces them and keeps the fit"
            )
        Combiner.save(copy.copy(self).set_params(candidates=_without_functions(self.candidates)), path)

    @property
    def comparison_(self) -> Comparison:
        self._require_fitted()
        return Comparison._from_saved(self._comparison)

    @property
    def choice_(self) -> str:
        return self.comparison_.recommended

    @property
    def weights_(self) -> np.ndarray:
        return self._chosen().weights_

    @property
    def templates_(self) -> np.ndarray:
        return self._chosen().templates_

    @property
    def measure_(self) -> FuzzyMeasure:
        return self._chosen().measure_

    def __str__(self) -> str:
        if not self.__sklearn_is_fitted__():
            return repr(self)
        return f"{self!r} chose {printable(self.choice_)}\n{self.comparison_}"
