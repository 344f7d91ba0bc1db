"""Any rule function, as a combiner."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.execution.call import Call
from fastfusion.execution.formula import Formula, Parameters
from fastfusion.exporting import public
from fastfusion.fitting import labels
from fastfusion.fitting.polarity import doubt_order
from fastfusion.fitting.training import Training
from fastfusion.inputs.checks import choice
from fastfusion.inputs.forms import list_members, read_profiles
from fastfusion.inputs.lazy import is_lazy, read_lazy
from fastfusion.inputs.types import Input, Labels, Name, NanPolicy, Profiles
from fastfusion.models.base import Combiner
from fastfusion.models.estimator import State
from fastfusion.rules import RULES

_RULE_PARAMETERS = ("normalize", *sorted({name for rule in RULES.values() for name in rule.parameters}))


@public
class FixedRule(Combiner):
    """One of the rule functions with its parameters. It needs `fit` only to learn the names of the classes.

    Parameters
    ----------
    rule : str
        The function's name.
    nan_policy, member_axis, threads
        As for the functions.
    **parameters
        The function's own parameters, and `normalize`.

    Examples
    --------
    >>> model = ff.FixedRule("trimmed_mean", trim=1)
    >>> model.predict(np.array([[[0.9, 0.1], [0.4, 0.6], [0.3, 0.7]]]))
    array([1])
    """

    def __init__(
        self,
        rule: str = "mean",
        *,
        nan_policy: NanPolicy = "raise",
        member_axis: int | None = None,
        threads: int | None = None,
        input: Input = "probabilities",
        class_axis: int | None = None,
        sanity_check: bool = True,
        min_members: int = 1,
        **parameters: Any,
    ) -> None:
        self.rule, self.nan_policy, self.member_axis, self.threads = rule, nan_policy, member_axis, threads
        self.set_params(input=input, class_axis=class_axis, sanity_check=sanity_check, min_members=min_members)
        self.set_params(**parameters)

    def get_params(self, deep: bool = True) -> Parameters:
        return {**super().get_params(), **self._given()}

    def set_params(self, **parameters: Any) -> FixedRule:
        for name in parameters.keys() - {*self._defaults(), *_RULE_PARAMETERS}:
            raise ValueError(f"no rule has a parameter {name!r}; they have {', '.join(_RULE_PARAMETERS)}")
        for name, value in parameters.items():
            setattr(self, name, value)
        return self

    def __repr__(self) -> str:
        rest = super().__repr__().partition("(")[2].removeprefix(f"rule={self.rule!r}").removeprefix(", ")
        return f"FixedRule({self.rule!r}{'' if rest == ')' else ', '}{rest}"

    def _given(self) -> Parameters:
        return {name: vars(self)[name] for name in _RULE_PARAMETERS if name in vars(self)}

    def _formula(self) -> Formula:
        return RULES[choice(self.rule, "rule", RULES)].formula(**self._given())

    def _parameter_count(self, members: int, classes: int) -> int:
        return 0

    def _needs_fit(self) -> bool:
        return False

    def _title(self) -> str:
        return f"FixedRule({self.rule!r})"

    def _check_parameters(self) -> None:
        self._formula()

    def _learn(self, training: Training) -> State:
        source, call = training.source, Call(self._formula(), self._fresh_form())
        call.setup(source.members, source.classes, names=(source.member_names, training.classes))
        return {}

    def _require_fitted(self) -> None:
        pass

    def fit(
        self,
        profiles: Profiles,
        y: Labels | None = None,
        sample_weight: ArrayLike | None = None,
        classes: Labels | None = None,
        *,
        groups: Labels | None = None,
        ignore_label: Name = None,
    ) -> FixedRule:
        """Learn the names of the classes and members. `y` is optional, and the supports are not checked."""
        form, found, columns, source = self._fresh_form(classes, doubt_axes=y is None), None, None, None
        if is_lazy(profiles):
            from fastfusion.fitting.distributed import distinct_labels

            _, member_names, shape, _ = read_lazy(profiles, form)
            found = None if y is None else distinct_labels(y, ignore_label)
        else:
            source = read_profiles(profiles, form)
            shape, member_names, columns = (source.members, source.classes), source.member_names, source.class_names
            if y is not None:
                found, positions, weights = labels.weighted_labels(y, None, source, ignore_label)
        names = labels.choose_classes(classes, columns, found, shape[1])
        Call(self._formula(), form).setup(*shape, names=(member_names, names))
        if found is not None:
            labels.column_numbers(found, np.arange(len(found)), names)
            if classes is None and source is not None:
                doubt_order(source, positions, weights, names)
        return self._adopt({"classes_": names, "n_members_": shape[0], "member_names_": member_names})

    def partial_fit(
        self,
        profiles: Profiles,
        y: Labels | None = None,
        sample_weight: ArrayLike | None = None,
        classes: Labels | None = None,
        *,
        ignore_label: Name = None,
    ) -> FixedRule:
        """`fit` the first time. Later chunks are only checked against it."""
        if not hasattr(self, "classes_"):
            return self.fit(profiles, y, sample_weight, classes, ignore_label=ignore_label)
        labels.check_same_classes(classes, self.classes_)
        blank, ordered = FixedRule(**self.get_params()), self._in_fitted_order(profiles)
        return self.merge(blank.fit(ordered, y, None, self.classes_, ignore_label=ignore_label))

    def _in_fitted_order(self, profiles: Profiles) -> Profiles:
        if not isinstance(profiles, Mapping) or self.member_names_ is None:
            return profiles
        entries, names = list_members(profiles, self._form())
        return dict(zip(names or (), entries, strict=True))

    def merge(self, other: FixedRule) -> FixedRule:
        """Take on the names that another has learned, which must not conflict with this one's."""
        if type(other) is not type(self):
            raise TypeError(f"a FixedRule can merge only with another, not with {type(other).__name__}")
        if other.rule != self.rule:
            raise ValueError(f"{self!r} can merge only with the same rule, not with {other!r}")
        if not hasattr(other, "classes_"):
            return self
        if hasattr(self, "classes_"):
            self._form().check_shape(other.n_members_, len(other.classes_))
            labels.check_same_classes(other.classes_, self.classes_)
            mine, theirs = self.member_names_, other.member_names_
            if mine is not None and theirs is not None and mine != theirs:
                raise ValueError(f"to merge, the members must be the same, but they are {mine} and {theirs}")
            return self
        return self._adopt(other._state())

    def _check_state(self) -> None:
        self._formula()
        super()._check_state()

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = tags.target_tags.required = False
        return tags
