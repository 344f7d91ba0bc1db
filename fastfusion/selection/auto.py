"""The combiner that picks its own rule."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import KW_ONLY, field

import numpy as np

from fastfusion.errors import BadParameter, printable
from fastfusion.execution.formula import Formula
from fastfusion.fitting.metrics import MetricLike, as_metric
from fastfusion.fitting.training import State, Training
from fastfusion.models.base import Combiner, OutputKind
from fastfusion.models.estimator import estimator
from fastfusion.models.names import CombinerLike
from fastfusion.selection.candidates import Candidates, check_default_members, named_models
from fastfusion.selection.comparison import run_comparison
from fastfusion.selection.folds import CrossValidation
from fastfusion.selection.results import Comparison
from fastfusion.selection.samples import MaxSamples, Seed
from fastfusion.wrappers.blend import Blend
from fastfusion.wrappers.calibrated import Calibrated
from fastfusion.wrappers.out_of_fold import CrossFits, HeldOut, Learned, output_kind, parameter_count
from fastfusion.wrappers.wrapper import Wrapper


@estimator
class AutoFusion(Wrapper):
    """Compare the rules by cross-validation, and keep a blend of the best, or a cheaper rule that is as good.

    Once fitted it is that combiner and nothing more, so predictions and scorers cost what that costs.
    `print(model)` shows what it learned, and the table.

    Parameters
    ----------
    metric : str or scorer, default "log_loss"
        As for `compare`. Whatever it is, the probabilities are held to those of the plain mean, within noise. If none
        of your own `candidates` is that good, the choice is wrapped in `Calibrated`.
    cv, random_state, candidates, max_samples, progress
        As for `compare`. The refit uses every sample, whatever `max_samples` is. A model file keeps a scorer, a
        splitter or a generator only as text, so set it again before you refit a loaded model.
    input, class_axis, member_axis, nan_policy, min_members, sanity_check, threads
        As for every combiner.

    Attributes
    ----------
    choice_ : str
        The chosen candidate's name.
    combiner_ : Combiner
        That candidate, fitted.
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

    metric: MetricLike = "log_loss"
    cv: CrossValidation = 5
    random_state: Seed = 0
    _: KW_ONLY
    candidates: Candidates | None = None
    max_samples: MaxSamples = "auto"
    progress: bool | None = None

    combiner_: Combiner = field(init=False)
    _comparison: State = field(init=False)  # in plain values, as a model file holds it

    _FIT_ONLY = ("metric", "cv", "random_state")

    def _given(self) -> dict[str, CombinerLike]:
        return {}

    def _wrapped(self) -> list[CombinerLike]:
        if isinstance(self.candidates, Iterator):  # it could be read only once
            self.candidates = list(self.candidates)
        return [] if self.candidates is None else list(named_models(self.candidates).values())

    def _output_kind(self) -> OutputKind:
        """It answers for all the candidates that it was given, since any of them may win."""
        kinds = set(map(output_kind, self._wrapped()))
        return "costs" if "costs" in kinds else "decision" if "decision" in kinds else "probabilities"

    def _parameter_count(self, members: int, classes: int) -> int:
        """Those of its largest candidate, and one for the choice."""
        counts = [parameter_count(model, members, classes) for model in self._wrapped() or [Blend()]]
        return max(counts) + (len(counts) > 1 or self.candidates is None)

    def _check_parameters(self) -> None:
        as_metric(self.metric)
        if "early_exit" in map(output_kind, self._wrapped()):
            raise BadParameter("a Cascade must be the outermost model, so write Cascade(AutoFusion(...))")

    def _check_limits(self, members: int, classes: int) -> None:
        if self.candidates is None:
            check_default_members(members)

    def _usable(self, training: Training) -> Training:
        """The weightless samples stay in place, since the caller's folds number them all."""
        return training

    def _fit_around(self, fits: CrossFits) -> Learned | None:
        if fits.is_judging:  # the choice sees every sample that it is given
            return None
        settings = self.candidates, self.cv, self.metric, self.max_samples, self.random_state, self.progress
        table, chosen, is_sound, drawn = run_comparison(self, fits.samples, *settings)
        is_all_usable = len(drawn.usable) == len(fits.samples.columns)
        usable = fits.samples if is_all_usable else fits.samples.take(drawn.usable)
        model = chosen.make(usable)
        if not is_sound and output_kind(model) != "costs":
            model = Calibrated(model)
        # Where the comparison had every sample, it may have fitted the choice on them already.
        found = drawn.fits.at_once(model) if len(drawn.rows) == len(drawn.usable) and not fits.folds else None
        fit = found or (fits if fits.folds else CrossFits(usable, fits.outermost)).fit(model)
        held_out = fit.held_out if fits.folds else HeldOut(np.empty((0, fits.shape[1])), are_logs=True)
        return {"combiner_": fit.model, "_comparison": table._to_saved()}, held_out

    def _compose(self, *inner: Formula) -> Formula:
        return inner[0]

    def _check_state(self) -> None:
        super()._check_state()
        if not self._state():
            return
        table = self.comparison_
        if (table.n_members, table.n_classes) != (self.n_members_, len(self.classes_)):
            raise ValueError("the chosen combiner and the comparison are not for the same members and classes")

    @property
    def comparison_(self) -> Comparison:
        """The table of candidates."""
        self._require_fitted()
        return Comparison._from_saved(self._comparison)

    @property
    def choice_(self) -> str:
        """The chosen candidate's name."""
        return self.comparison_.recommended

    def __str__(self) -> str:
        if not self.__sklearn_is_fitted__():
            return repr(self)
        learned = super().__str__().partition("\n")[2]
        return f"{printable(repr(self))} chose {printable(self.choice_)}\n{self.comparison_}\n\n{learned}"
