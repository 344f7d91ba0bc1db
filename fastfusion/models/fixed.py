"""Any rule function, as a combiner."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.execution.call import Call, Output
from fastfusion.execution.formula import Formula, Parameters, fingerprint
from fastfusion.exporting import public
from fastfusion.fitting import labels
from fastfusion.fitting.sums import Sums
from fastfusion.fitting.training import Training, check_labels, label_training
from fastfusion.inputs.arrays import library_of
from fastfusion.inputs.checks import choice
from fastfusion.inputs.forms import Form, list_members, read_profiles
from fastfusion.inputs.lazy import is_lazy, read_lazy
from fastfusion.inputs.plausibility import refuse_implausible
from fastfusion.inputs.types import Input, Labels, Name, NanPolicy, Profiles
from fastfusion.models.base import Combiner, OutputKind
from fastfusion.models.estimator import State
from fastfusion.rules import RULES

_RULE_PARAMETERS = ("normalize", *sorted({name for rule in RULES.values() for name in rule.parameters}))


def _no_sums(training: Training) -> Sums:
    return {}


def _detached(value: Any) -> Any:
    """A tensor's values without its gradient, which no copy, scorer or file can keep."""
    if isinstance(value, dict):
        return {name: _detached(entry) for name, entry in value.items()}
    return value.detach() if library_of(value) == "torch" else value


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

    _FITTED = (*Combiner._FITTED, "_has_one_class")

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

    def __getstate__(self) -> State:
        return _detached(super().__getstate__())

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

    def _output_kind(self) -> OutputKind:
        return "multilabel" if self._is_multi_label() else "probabilities"

    def _is_multi_label(self) -> bool:
        """Declared multi-label input is taken as such, unless a fit or `normalize` says that a sample has one class."""
        is_one_class = "_has_one_class" in vars(self) or vars(self).get("normalize")
        return not (self._input_kind().is_exclusive or is_one_class)

    def _form(self) -> Form:
        return super()._form()._replace(multi_label=self._is_multi_label())

    def _call(self, output: Output) -> Call:
        """The parameters are the caller's own objects, so each call looks whether they have changed in place."""
        held = vars(self).get("_held")
        if held is not None and held[0] is None and output in held[1]:
            return held[1][output]
        model = self._snapshot()
        given = list(model._given().values())
        try:
            key = None if all(isinstance(value, float | int | str | None) for value in given) else fingerprint(given)
        except TypeError:
            return Call(model._formula(), model._form(), output, model.threads)
        held = vars(model).get("_held")
        if held is None or held[0] != key:
            held = vars(model)["_held"] = key, {}
        if output not in held[1]:
            held[1][output] = Call(model._formula().frozen(), model._form(), output, model.threads)
        return held[1][output]

    def _labelled(self) -> State:
        """What it learns from labels of one class for each sample, beyond their names."""
        return {} if self._input_kind().is_exclusive else {"_has_one_class": True}

    def _learn(self, training: Training) -> State:
        source, call = training.source, Call(self._formula(), self._fresh_form())
        call.setup(source.members, source.classes, names=(source.member_names, training.classes))
        return self._labelled()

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
        form = self._fresh_form(classes)
        is_checked = y is not None and classes is None and self.sanity_check
        if is_lazy(profiles):
            from fastfusion.fitting.distributed import distinct_labels, sum_lazily

            array, member_names, shape, _ = read_lazy(profiles, form)
            found = None if y is None else distinct_labels(y, ignore_label)
            names = labels.choose_classes(classes, None, found, shape[1])
            if found is not None:
                labels.column_numbers(found, np.arange(len(found)), names)
            if is_checked:
                sum_lazily(self._unfitted()._for_a_worker(), _no_sums, array, y, None, names, ignore_label, is_checked)
        else:
            source = read_profiles(profiles, form)
            shape, member_names = (source.members, source.classes), source.member_names
            if y is None:
                refuse_implausible(source, form)
                names = labels.choose_classes(classes, source.class_names, None, source.classes)
            else:
                training = label_training(source, form, y, None, ignore_label)
                names = training.classes
                refuse_implausible(training.source, form)
                if self.sanity_check:
                    check_labels(training, y, classes is None)
        model = self._unfitted()._adopt({} if y is None else self._labelled())
        Call(self._formula(), form._replace(multi_label=model._is_multi_label())).setup(
            *shape, names=(member_names, names)
        )
        return self._adopt({"classes_": names, "n_members_": shape[0], "member_names_": member_names, **model._state()})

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
