"""The combiner that picks its own rule."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import KW_ONLY, field
from typing import Any

import numpy as np

from fastfusion.errors import printable
from fastfusion.execution.formula import Formula
from fastfusion.fitting.folds import Fold
from fastfusion.fitting.training import Training
from fastfusion.models.base import Combiner
from fastfusion.models.estimator import State, estimator
from fastfusion.rules.measure import FuzzyMeasure
from fastfusion.selection.candidates import Candidates
from fastfusion.selection.comparison import Seed, options_of, run_comparison
from fastfusion.selection.folds import CrossValidation, Splitter
from fastfusion.selection.samples import MaxSamples
from fastfusion.selection.table import Comparison
from fastfusion.wrappers.blend import Blend
from fastfusion.wrappers.wrapper import Inner, Learned, Wrapper, fit_inner

__all__ = ["AutoFusion"]


@estimator
class AutoFusion(Wrapper):
    """Compare the rules by cross-validation, and keep a blend of the best, or a cheaper rule that is as good.

    Once fitted it is that combiner and nothing more, so predictions and scorers cost what that costs.
    `print(model)` shows what it learned, and the table.

    Parameters
    ----------
    metric : str
        As for `compare`. With a metric other than "log_loss" or "brier", the choice may have poor probabilities.
    cv, random_state, candidates, max_samples, progress
        As for `compare`. The refit uses every sample, whatever `max_samples` is.
    input, class_axis, member_axis, nan_policy, threads
        As for the functions.

    Attributes
    ----------
    choice_ : str
        The chosen candidate's name.
    combiner_ : combiner
        That candidate, fitted. Its `weights_`, `templates_` or `measure_` can be read from this model too; for a
        blend, they are those of the part with the largest share.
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

    def _given(self) -> dict[str, Inner]:
        return {}

    def _learn(self, training: Training) -> State:
        """With the weightless samples still in place, since the caller's folds number them all."""
        return self._checked({**training.names(), **self._fit_around(training, None)[0]})

    def _fit_around(self, training: Training, folds: list[Fold] | None) -> Learned:
        settings = self.candidates, self.cv, self.metric, self.max_samples, self.random_state, self.progress
        table, chosen, rows, model = run_comparison(self, training, *settings)
        logs = np.empty((0, 0))
        if model is None or folds:
            usable = training if len(rows) == len(training.columns) else training.take(rows)
            blank = self._blank(chosen.make(usable).set_params(**options_of(self)))
            model, logs = fit_inner(blank, training if folds else usable, folds)
        return {"combiner_": model, "_comparison": table._to_saved()}, logs

    def _compose(self, *inner: Formula) -> Formula:
        return inner[0]

    def _check_state(self) -> None:
        super()._check_state()
        if self._state() and (self.comparison_.n_members, self.comparison_.n_classes) != (
            self.n_members_,
            len(self.classes_),
        ):
            raise ValueError("the chosen combiner and the comparison are not for the same members and classes")

    def save(self, path: str | os.PathLike) -> None:
        """Write a model file, with the table, which `fastfusion.load` opens."""
        is_splitter = isinstance(self.cv, Splitter | Iterator)
        if is_splitter or isinstance(self.random_state, np.random.Generator | np.random.RandomState):
            raise TypeError(
                "a model file cannot hold a splitter or a generator; set_params(cv=5, random_state=0) "
                "replaces them and keeps the fit"
            )
        super().save(path)

    def _learned(self, attribute: str) -> Any:
        self._require_fitted()
        model = self.combiner_
        while isinstance(model, Wrapper):
            model = model._fitted()[int(model.shares_.argmax()) if isinstance(model, Blend) else 0]
        return getattr(model, attribute)

    @property
    def comparison_(self) -> Comparison:
        self._require_fitted()
        return Comparison._from_saved(self._comparison)

    @property
    def choice_(self) -> str:
        return self.comparison_.recommended

    @property
    def weights_(self) -> np.ndarray:
        return self._learned("weights_")

    @property
    def templates_(self) -> np.ndarray:
        return self._learned("templates_")

    @property
    def measure_(self) -> FuzzyMeasure:
        return self._learned("measure_")

    def __str__(self) -> str:
        if not self.__sklearn_is_fitted__():
            return repr(self)
        learned = super().__str__().partition("\n")[2]
        return f"{printable(repr(self))} chose {printable(self.choice_)}\n{self.comparison_}\n\n{learned}"
