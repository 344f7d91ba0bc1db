"""Calibrating each member with one temperature."""

from __future__ import annotations

from dataclasses import field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.fitting.temperatures import fit_member_temperatures
from fastfusion.fitting.training import read_training
from fastfusion.inputs.checks import choice, one_each
from fastfusion.inputs.forms import is_member_list, read_profiles
from fastfusion.inputs.lazy import is_lazy, read_lazy
from fastfusion.inputs.source import Source
from fastfusion.inputs.types import Fused, Input, Labels, Name, Profiles
from fastfusion.models.estimator import Estimator, estimator

if TYPE_CHECKING:
    from sklearn.utils import Tags


def _as_scores(source: Source) -> Source:
    """As for the converters, a row of -inf is uniform here."""
    source.logits_mend = 'for logits set input="logits"'
    source.meaning = "scores" if source.meaning == "logits" else source.meaning
    return source


@estimator
class TemperatureScaling(Estimator):
    """Softens or sharpens each member by the temperature that minimises its log loss.

    Fit it on held-out outputs. On its training data a member looks better than it is, and is made bolder still.

    Parameters
    ----------
    input : str
        What the members give, as for the functions. `transform` always returns probabilities.
    class_axis, member_axis, nan_policy, threads
        As for the functions. An absent member's row stays NaN.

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
        supports = _as_scores(source).tempered(self.temperatures_).to_array(self._omits())
        return supports.reshape(*source.leading, source.members, source.classes)[..., -source.width :]

    def _tempered_chunk(self, chunk: np.ndarray) -> np.ndarray:
        return self._tempered(read_profiles(chunk, self._form()))

    def transform(self, profiles: Profiles) -> Fused:
        """Calibrated probabilities, in the form that the profiles came in."""
        model = self._snapshot()
        model._require_fitted()
        form = model._form()
        result: Fused
        if is_lazy(profiles):
            lazy = read_lazy(profiles, form)
            result = lazy.map(model._for_a_worker()._tempered_chunk, lazy.dtype, lazy.array.shape[-2:])
            names, class_axis, wrap = lazy.member_names, lazy.class_axis, lambda member: member
        else:
            source = read_profiles(profiles, form)
            result, names, class_axis, wrap = (
                model._tempered(source),
                source.member_names,
                source.class_axis,
                source.wrap,
            )
        is_bare = form.is_binary and form.class_axis is None and result.shape[-1] == 1
        class_axis = -1 if class_axis is None else class_axis
        if is_member_list(profiles):
            each = (result[..., i, :] for i in range(model.n_members_))
            members = [wrap(own[..., 0] if is_bare else np.moveaxis(own, -1, class_axis)) for own in each]
            return members if names is None else dict(zip(names, members, strict=True))
        if is_bare:
            return np.moveaxis(result[..., 0], -1, -1 if form.member_axis is None else form.member_axis)
        if form.member_axis is None:
            return result
        return (
            np.moveaxis(result, -2, form.member_axis)
            if form.class_axis is None
            else np.moveaxis(result, (-2, -1), (form.member_axis, form.class_axis))
        )

    def fit_transform(self, profiles: Profiles, y: Labels, **keywords: Any) -> Fused:
        """`fit`, then `transform`."""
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
