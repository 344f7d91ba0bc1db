"""The one out-of-fold engine, which wrappers and comparisons share.

By default a model is fitted once for each fold. It can take part in a cheaper way: by fitting all its folds in one go
(`Combiner._learn_out_of_fold`), or, as a wrapper does, by building its results from its inner models' (`_fit_around`).
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Protocol, TypeAlias, runtime_checkable

import numpy as np

from fastfusion.execution.call import Call, Output
from fastfusion.execution.formula import Parameters
from fastfusion.fitting.folds import Fold, make_folds
from fastfusion.fitting.labels import show_names
from fastfusion.fitting.training import State, Training
from fastfusion.formats.frozen import frozen_model
from fastfusion.models.base import Combiner, OutputKind
from fastfusion.models.names import CombinerLike, as_combiner


class HeldOut(NamedTuple):
    """A model's results for samples that it was not fitted on, in the order of `CrossFits.rows`."""

    values: np.ndarray  # (rows, c), with NaN where there is no result
    are_logs: bool
    labels: np.ndarray | None = None  # for a comparison, where they need not be the most probable classes

    def probabilities(self) -> np.ndarray:
        return np.exp(self.values) if self.are_logs else self.values

    def logs(self) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return self.values if self.are_logs else np.log(self.values, dtype=np.float64)


class Fit(NamedTuple):
    model: Combiner
    held_out: HeldOut


Learned: TypeAlias = tuple[State, HeldOut]


@runtime_checkable
class FitsAround(Protocol):
    def _fit_around(self, fits: CrossFits) -> Learned | None: ...


def options_of(model: Combiner) -> Parameters:
    """The parameters that all combiners share. Those of the outermost model hold for every model inside it."""
    return {name: getattr(model, name) for name in Combiner._defaults()}


def parameter_count(given: CombinerLike, members: int, classes: int) -> int:
    """A frozen model learns nothing more."""
    return 0 if frozen_model(given) else as_combiner(given)._parameter_count(members, classes)


def output_kind(given: CombinerLike) -> OutputKind:
    """Once it is fitted here. A rule on multi-label input then knows that a sample has one class."""
    model = as_combiner(given)
    return model._output_kind() if model._needs_fit() or frozen_model(given) else "probabilities"


def results_of(model: Combiner, samples: Training, output: Output = "proba") -> np.ndarray:
    """A row for each sample, whatever form of input the model itself is set for."""
    source = copy.copy(samples.source)
    source.class_axis = None
    results = Call(model._formula(), model._form()._replace(omit=samples.omit), output, samples.threads).run(source)
    return results.reshape(source.count, *results.shape[len(source.leading) :])


def _require_same_ensemble(model: Combiner, samples: Training) -> None:
    model._form().check_shape(samples.source.members, samples.source.classes)
    for what, fitted, given in (
        ("classes", model.classes_.tolist(), samples.classes.tolist()),
        ("members", model.member_names_, samples.source.member_names),
    ):
        if fitted is not None and given is not None and fitted != given:
            raise ValueError(
                f"the frozen {model!r} has the {what} {show_names(fitted)}, but here they are {show_names(given)}; "
                "give the same, in the same order"
            )


class CrossFits:
    """Fits models on some samples, and gives their held-out results on one set of folds. There may be no folds.

    A wrapper fits its own few numbers on those results. A comparison, which sets `is_judging`, scores them instead, so
    there nothing may have seen the sample that it answers, and a fold that cannot be fitted is an error.
    """

    def __init__(
        self, samples: Training, outermost: Combiner, folds: Iterable[Fold] = (), is_judging: bool = False
    ) -> None:
        self.samples, self.outermost, self.folds, self.is_judging = samples, outermost, list(folds), is_judging
        self.shape = samples.source.members, samples.source.classes
        # `rows` has the sample that each result is for, and `_places` has the positions of each fold's results.
        self._places = [test for _, test in self.folds]
        self.rows = np.arange(len(samples.columns) if self.folds else 0)
        self._shares_folds = True
        if is_judging:  # the caller's folds may test a sample several times, or never
            self.rows = np.concatenate(self._places)
            self._places = np.split(np.arange(len(self.rows)), np.cumsum(list(map(len, self._places)))[:-1])
            self._shares_folds = self._is_partition()
        self.columns = samples.columns[self.rows]
        self.weights = samples.weights[self.rows] / np.bincount(self.rows)[self.rows]
        self._kept: dict[Combiner, Fit] = {}

    def _is_partition(self) -> bool:
        """Whether each fold trains on all that it does not test, so that one fold may learn from the others' tests."""
        is_rest = all(np.unique(train).size + len(test) == len(self.samples.columns) for train, test in self.folds)
        return is_rest and len(self.folds) > 1 and np.bincount(self.rows).max() == 1

    def with_folds(self) -> CrossFits:
        """For a wrapper that needs held-out results. It uses the folds from further out, so that folds never nest."""
        if self.folds:
            return self
        folds = make_folds(self.samples.columns, groups=self.samples.groups)
        if not folds:
            raise ValueError("this fit holds samples out, so it needs at least two, in different groups; add data")
        return CrossFits(self.samples, self.outermost, folds)

    def fit(self, given: CombinerLike) -> Fit:
        """A copy of the model, fitted on all the samples, and its held-out results."""
        found = self.at_once(given)
        if found is not None:
            return found
        model = self._fitted(self._blank(given), self.samples)
        return Fit(model, self.fold_by_fold(lambda _: given).held_out)

    def at_once(self, given: CombinerLike) -> Fit | None:
        """What `fit` gives, or None if that takes a separate fit for each fold."""
        model = as_combiner(given)
        if frozen_model(given) and model._state():
            _require_same_ensemble(model, self.samples)
            return self._answering_all(copy.copy(model).set_params(**options_of(self.outermost)))
        model._check_limits(*self.shape)
        if model not in self._kept and self._shares_folds and (found := self._taking_part(self._blank(model))):
            self._kept[model] = found
        if model in self._kept:
            return self._kept[model]
        if not self.folds or not model._parameter_count(*self.shape):
            return self._answering_all(self._fitted(self._blank(model), self.samples))
        return None

    def fold_by_fold(self, make: Callable[[Training], CombinerLike]) -> Fit:
        """The last fold's model, and every fold's results. `make` sees only the samples that it may learn from."""
        last, refusal = None, ""

        def answerers() -> Iterator[tuple[Combiner, np.ndarray]]:
            nonlocal last, refusal
            for (train, _), places in zip(self.folds, self._places, strict=True):
                seen = self.samples.take(train)
                blank = self._blank(make(seen))
                try:
                    # Evidence against the input is weighed on all the samples, and never on one fold.
                    last = self._fitted(copy.copy(blank).set_params(sanity_check=False), seen)
                except ValueError as error:
                    if self.is_judging:
                        raise
                    # All the samples could be fitted, so this fold lacks a class or a member, and is passed over.
                    refusal = f"{blank!r} cannot be fitted with any fold held out: {error}"
                else:
                    yield last, places

        held_out = self._held_out(answerers())
        if last is None:
            raise ValueError(refusal)
        return Fit(last, held_out)

    def scored(self, held_out: HeldOut, places: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The logarithms of the results that there are (at these positions), with their true columns and weights."""
        places = np.arange(len(self.rows)) if places is None else places
        places = places[~np.isnan(held_out.values[places, 0])]
        if not len(places):
            raise ValueError("no held-out sample has enough members present; add data")
        return held_out.logs()[places], self.columns[places], self.weights[places]

    def second_stage(
        self, learn: Callable[[np.ndarray], np.ndarray], apply: Callable[[np.ndarray, np.ndarray], np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """What a wrapper learns from held-out results, and what that makes of them. Both functions take positions.

        In a comparison, each fold's results are treated with what was learned from the other folds'.
        """
        everything = np.arange(len(self.rows))
        learned = learn(everything)
        if not self.is_judging:
            return learned, apply(learned, everything)
        return learned, np.concatenate([apply(learn(np.delete(everything, fold)), fold) for fold in self._places])

    def _blank(self, given: CombinerLike) -> Combiner:
        """The copy is shallow, so an inner model that several candidates share is still known, and fitted once."""
        return copy.copy(as_combiner(given))._adopt({}).set_params(**options_of(self.outermost))

    def _fitted(self, blank: Combiner, samples: Training, state: State | None = None) -> Combiner:
        if state is None:
            state = blank._learn(samples)
        return copy.copy(blank)._adopt({**samples.names(), **state})

    def _taking_part(self, blank: Combiner) -> Fit | None:
        if isinstance(blank, FitsAround):
            learned = blank._fit_around(self)
            return None if learned is None else Fit(self._fitted(blank, self.samples, learned[0]), learned[1])
        states = blank._learn_out_of_fold(self.samples, self.folds)
        if states is None:
            return None
        whole, *models = (self._fitted(blank, self.samples, state) for state in states)
        return Fit(whole, self._held_out(zip(models, self._places, strict=True)))

    def _answering_all(self, model: Combiner) -> Fit:
        """For a model that has learned nothing from these samples, so that each of them is new to it."""
        return Fit(model, self._held_out([(model, np.arange(len(self.rows)))] if self.folds else []))

    def _held_out(self, answerers: Iterable[tuple[Combiner, np.ndarray]]) -> HeldOut:
        """Each model answers at its positions. A wrapper gets logarithms, since those do not underflow."""
        dtype = self.samples.source.dtype if self.is_judging else np.float64
        values, labels = np.full((len(self.rows), self.shape[1]), np.nan, dtype), None
        for model, places in answerers:
            rows = self.rows[places]
            is_all = len(self.rows) == len(rows) == len(self.samples.columns)
            unseen, order = (self.samples, rows) if is_all else (self.samples.take(rows), slice(None))
            values[places] = results_of(model, unseen, "proba" if self.is_judging else "log_proba")[order]
            if self.is_judging and model._formula().costs is not None:
                labels = np.full(len(values), -1) if labels is None else labels
                labels[places] = results_of(model, unseen, "labels")[order]
        if labels is not None:
            labels = np.where(labels < 0, values.argmax(axis=1), labels)
        return HeldOut(values, not self.is_judging, labels)
