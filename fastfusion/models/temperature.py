"""Calibrating each member with one temperature."""

from __future__ import annotations

from dataclasses import field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.fitting.temperatures import fit_member_temperatures
from fastfusion.fitting.training import read_training
from fastfusion.input_kinds import Input
from fastfusion.inputs.arrays import entries_of, library_of
from fastfusion.inputs.checks import choice, one_each
from fastfusion.inputs.forms import is_member_list
from fastfusion.inputs.holders import unwrap
from fastfusion.inputs.source import Source
from fastfusion.inputs.types import Fused, Labels, Name, Profiles
from fastfusion.models.estimator import Estimator, estimator
from fastfusion.tensors.libraries import needs_formula

if TYPE_CHECKING:
    from sklearn.utils import Tags


def _as_scores(source: Source) -> Source:
    """As for the converters, a row of -inf is uniform here."""
    source.logits_mend = 'for logits set input="logits"'
    source.meaning = "scores" if source.meaning == "logits" else source.meaning
    return source


def _moved(array: Fused, places: dict[int, int | None]) -> Fused:
    """With each axis that has a place moved there."""
    given = {axis: place for axis, place in places.items() if place is not None}
    move = type(array).moveaxis if library_of(array) == "torch" else np.moveaxis
    return move(array, tuple(given), tuple(given.values()))


@estimator
class TemperatureScaling(Estimator):
    """Softens or sharpens each member by the temperature that minimises its log loss.

    Fit it on held-out outputs. On its training data a member looks better than it is, and is made bolder still.

    Parameters
    ----------
    input : str
        What the members give, as for a `Combiner`. `transform` always returns probabilities.
    class_axis, member_axis, nan_policy, sanity_check, threads
        As for a `Combiner`. An absent member's row stays NaN.

    Attributes
    ----------
    temperatures_ : array (L,)
        Over 1 softens. A member that is never wrong, or never right, gets a very low or a very high one.

    Examples
    --------
    >>> profiles, y = ff.datasets.load_digits_ensemble()
    >>> scaling = ff.TemperatureScaling().fit(profiles, y)
    >>> scaling.temperatures_.shape, scaling.transform(profiles).shape
    ((7,), (1797, 7, 10))
    """

    input: Input = "probabilities"

    temperatures_: np.ndarray = field(init=False)

    def fit(
        self,
        profiles: Profiles,
        y: Labels,
        sample_weight: ArrayLike | None = None,
        classes: Labels | None = None,
        *,
        ignore_label: Name = None,
    ) -> TemperatureScaling:
        """Fit `temperatures_`, one per member. The arguments are those of a combiner's `fit`."""
        training = read_training(self, profiles, y, sample_weight, classes, ignore_label=ignore_label)
        temperatures = fit_member_temperatures(training._replace(source=_as_scores(training.source)))
        return self._adopt({**training.names(), "temperatures_": temperatures})

    def _tempered(self, source: Source) -> np.ndarray:
        """(..., L, c), or the positive class alone where a single score was given."""
        supports = _as_scores(source).tempered(self.temperatures_).to_array(self.nan_policy == "omit")
        return supports.reshape(*source.leading, source.members, source.classes)[..., -source.width :]

    def transform(self, profiles: Profiles) -> Fused:
        """Calibrated probabilities, in the form that the profiles came in."""
        model = self._snapshot()
        model._require_fitted()
        if any(map(needs_formula, entries_of(profiles))):
            raise ValueError(
                "transform runs on the CPU and passes no gradient; detach the tensors and move them there, or use "
                'Calibrated(rule, where="members"), which takes them as they are'
            )
        form = model._form()
        held = unwrap(profiles, form)
        result = held.map(model._tempered)
        if form.is_binary and form.class_axis is None and held.width == 1:
            result, axes = result[..., 0], {-1: form.member_axis}
        else:
            axes = {-2: form.member_axis, -1: form.class_axis}
        if not is_member_list(profiles):
            return _moved(result, axes)
        each = _moved(result, {min(axes): 0})
        members = [held.wrap(_moved(each[i], {-1: held.class_axis})) for i in range(held.members)]
        return members if held.member_names is None else dict(zip(held.member_names, members, strict=True))

    def fit_transform(self, profiles: Profiles, y: Labels, **keywords: Any) -> Fused:
        """`fit`, which takes the keywords, and then `transform`."""
        return self.fit(profiles, y, **keywords).transform(profiles)

    def set_output(self, *, transform: str | None = None) -> TemperatureScaling:
        """For scikit-learn's pipelines. It changes nothing, since no one frame can hold profiles."""
        if transform is not None:
            choice(transform, "transform", ("default", "pandas", "polars"))
        return self

    def _check_state(self) -> None:
        super()._check_state()
        if self._state() and one_each(self.temperatures_, "temperatures", self.n_members_, "member").min() <= 0:
            raise ValueError("temperatures must be positive")

    def __sklearn_tags__(self) -> Tags:
        from sklearn.utils import TransformerTags

        tags = super().__sklearn_tags__()
        tags.transformer_tags = TransformerTags(preserves_dtype=["float64", "float32"])
        return tags
