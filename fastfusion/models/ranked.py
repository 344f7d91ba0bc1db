"""The model that `fastfusion fit --ranks` saves."""

from __future__ import annotations

from dataclasses import field

from numpy.typing import ArrayLike

from fastfusion.execution.formula import Formula
from fastfusion.inputs.forms import read_profiles
from fastfusion.inputs.ranking import ranks
from fastfusion.inputs.types import Fused, Labels, Name, Profiles
from fastfusion.models.base import Combiner, OutputKind
from fastfusion.models.estimator import Estimator, estimator


@estimator
class Ranked(Combiner):
    """A fitted combiner that is given each member's ranks among the samples, in place of its single scores.

    It takes the scores themselves, on any scale. A rank depends on the other samples, so pass all that are to be
    compared in one call. For the same reason there is no scorer, module or ONNX graph.

    Attributes
    ----------
    combiner_ : combiner
        The model of the ranks.
    """

    combiner_: Combiner = field(init=False)

    @classmethod
    def around(cls, fitted: Combiner) -> Ranked:
        names = {name: getattr(fitted, name) for name in Estimator._FITTED}
        return cls(input=fitted.input, nan_policy=fitted.nan_policy)._adopt({**names, "combiner_": fitted})

    def _formula(self) -> Formula:
        raise ValueError(
            "a model on ranks needs all the samples at once, so it has no scorer or ONNX graph and cannot be wrapped; "
            "call predict_proba on the whole set, or fit without --ranks"
        )

    def _check_parameters(self) -> None:
        raise TypeError("only `fastfusion fit --ranks` fits this model; fit another on ff.convert.ranks(scores)")

    def _output_kind(self) -> OutputKind:
        return self.combiner_._output_kind()

    def _check_state(self) -> None:
        Estimator._check_state(self)
        self.combiner_._require_fitted()

    def _ranks(self, scores: Profiles) -> Profiles:
        ranked = ranks(scores)
        if read_profiles(ranked, self.combiner_._form()).count < 2:
            raise ValueError("a model on ranks cannot judge one sample alone; pass all that are to be compared at once")
        return ranked

    def supports(self, profiles: Profiles) -> Fused:  # type: ignore[override]
        return self.combiner_.supports(self._ranks(profiles))

    def predict_proba(self, profiles: Profiles) -> Fused:  # type: ignore[override]
        return self.combiner_.predict_proba(self._ranks(profiles))

    def predict_log_proba(self, profiles: Profiles) -> Fused:  # type: ignore[override]
        return self.combiner_.predict_log_proba(self._ranks(profiles))

    def predict_top_k(self, profiles: Profiles, k: int) -> tuple[Fused, Fused]:  # type: ignore[override]
        return self.combiner_.predict_top_k(self._ranks(profiles), k)

    def predict(self, profiles: Profiles) -> Fused:
        return self.combiner_.predict(self._ranks(profiles))

    def score(
        self, profiles: Profiles, y: Labels, sample_weight: ArrayLike | None = None, *, ignore_label: Name = None
    ) -> float:
        return self.combiner_.score(self._ranks(profiles), y, sample_weight, ignore_label=ignore_label)
