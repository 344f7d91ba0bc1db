"""What every combiner does once it knows its rule."""

from __future__ import annotations

import functools
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastfusion.combiners.estimator import Estimator, Self
from fastfusion.combiners.fitting import labels
from fastfusion.combiners.fitting.training import Training, read_training
from fastfusion.engine.stages.plan import LABELS, NORMALISED
from fastfusion.inputs.arrays import FLOAT64
from fastfusion.inputs.lazy import is_lazy
from fastfusion.inputs.source import Batch
from fastfusion.rules.fusion import Fusion
from fastfusion.serving.scorer import Scorer


class Combiner(Estimator):
    """A subclass says what it learns in `_learn`, lists that in `_FITTED`, and names its rule in `_rule`."""

    def _learn(self, training: Training) -> dict[str, Any]:
        """The fitted attributes, beyond the names of classes and members."""
        raise NotImplementedError

    def _rule(self) -> tuple[str, tuple]:
        """The name of the fitted rule, and its parameters in the order of its function's signature."""
        raise NotImplementedError

    def fit(
        self: Self, profiles: Any, y: Any, sample_weight: ArrayLike | None = None, classes: ArrayLike | None = None
    ) -> Self:
        """Learn from profiles whose true classes are known. They should be held out from the members' training.

        Parameters
        ----------
        profiles : any form that the functions take
        y : array (n,)
            Any sortable values.
        sample_weight : array (n,), optional
        classes : array (c,), optional
            The class of each column. By default the frames' columns, or else the sorted labels.
        """
        training = read_training(self, profiles, y, sample_weight, classes)
        return self._adopt({**training.names(), **self._learn(training)})  # type: ignore[attr-defined]

    def _fusion(self) -> Fusion:
        self._require_fitted()
        name, parameters = self._rule()
        key = name, self.nan_policy, *map(id, parameters)  # the fusion keeps the parameters alive
        held = vars(self).get("_held")
        if held is None or held[0] != key:
            held = self._held = key, Fusion(name, parameters, None, self.nan_policy)
        return held[1]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_held"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._adopt(self._state())

    def _check_state(self) -> None:
        super()._check_state()
        if self.__sklearn_is_fitted__() and self._state():
            self._fusion().check(self.n_members_, len(self.classes_))

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags

        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        return tags

    def supports(self, profiles: Any) -> Any:
        """The rule's own result, (..., c), which need not sum to 1."""
        fusion = self._fusion()
        if is_lazy(profiles):
            return fusion.lazily(self._read_lazy(profiles), fusion.output)
        return fusion.supports(self._read(profiles), None, self.threads)

    def predict_proba(self, profiles: Any) -> Any:
        """The supports, clipped at 0 and normalised: (..., c), with column j for `classes_[j]`."""
        fusion = self._fusion()
        small = fusion.run_small(profiles, NORMALISED, self.member_axis, None, self.threads)
        if small is not None:
            self._check_shape(*profiles.shape[-2:])  # fixed rules share their fusion
            return small
        if is_lazy(profiles):
            return fusion.lazily(self._read_lazy(profiles), NORMALISED)
        batch = self._read(profiles)
        return batch.wrap(fusion.run(batch, NORMALISED, None, self.threads))

    def _classes_of(self, batch: Batch) -> np.ndarray:
        if hasattr(self, "classes_"):
            return self.classes_
        return labels.choose_classes(None, batch.class_names, None, batch.classes)

    def _winners(self, fusion: Fusion, batch: Batch, threads: int | None) -> np.ndarray:
        columns = fusion.run(batch, LABELS, None, threads)
        if fusion.omit and batch.count and columns.min() < 0:
            raise ValueError(
                f"every member is absent for {batch.name_sample(int(columns.argmin()))}, so it has no class; "
                "drop it, or use predict_proba, which gives NaN there"
            )
        return columns

    def _predict(self, fusion: Fusion, batch: Batch, threads: int | None) -> Any:
        columns, classes = self._winners(fusion, batch, threads), self._classes_of(batch)
        if classes.dtype == columns.dtype and (classes == np.arange(len(classes))).all():
            return columns[()]
        return classes.take(columns)

    def predict(self, profiles: Any) -> Any:
        """The class with the largest `predict_proba`; the first in a tie."""
        fusion = self._fusion()
        if not is_lazy(profiles):
            return self._predict(fusion, self._read(profiles), self.threads)
        batch = self._read_lazy(profiles)
        members, classes = batch.array.shape[-2:]
        fusion.recipe(members, classes, FLOAT64, LABELS)
        dtype = self.classes_.dtype if hasattr(self, "classes_") else np.dtype(np.int64)
        return batch.map(functools.partial(type(self).predict, self._for_a_worker()), dtype, per_class=False)

    def score(self, profiles: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """The share of samples that `predict` gets right."""
        fusion = self._fusion()
        if is_lazy(profiles):
            from fastfusion.combiners.fitting.distributed import score_lazily

            return score_lazily(self, profiles, y, sample_weight)
        batch = self._read(profiles)
        # Where the columns have no names, labels such as 1 to c would be scored against the wrong ones.
        unnamed = not hasattr(self, "classes_") and batch.class_names is None
        truth = labels.column_numbers(*labels.distinct_labels(y, batch), self._classes_of(batch), strict=unnamed)
        weights = labels.sample_weights(sample_weight, batch)
        if not weights.any():
            raise ValueError("there is no sample (with any weight) to score")
        return float(np.average(self._winners(fusion, batch, self.threads).reshape(-1) == truth, weights=weights))

    def scorer(
        self,
        dtype: DTypeLike | None = None,
        shape: tuple[int, int] | None = None,
        output: Literal["proba", "supports"] = "proba",
    ) -> Scorer:
        """A callable for one profile at a time, with everything checked and compiled beforehand.

        Parameters
        ----------
        dtype : float32 or float64, optional
            The precision to cast to. By default both are readied, and each input keeps its own.
        shape : (L, c), optional
            Needed only by a `FixedRule` that has not been fitted.
        output : "proba" or "supports"
            Which method's result to return, bit for bit.

        Examples
        --------
        >>> scorer = ff.FixedRule("median").scorer(shape=(3, 2))
        >>> scorer([[0.2, 0.8], [0.6, 0.4], [0.7, 0.3]])
        array([0.6, 0.4])
        """
        return Scorer(self, dtype, shape, output)
