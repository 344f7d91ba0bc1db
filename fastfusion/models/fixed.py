"""Any rule function, as a combiner."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from fastfusion.execution.call import Call, Output
from fastfusion.execution.formula import Formula, Parameters, fingerprint
from fastfusion.exporting import public
from fastfusion.fitting import labels
from fastfusion.fitting.gathering import gather_sums
from fastfusion.fitting.training import Given, Training, form_for_fit
from fastfusion.input_kinds import Input
from fastfusion.inputs.arrays import library_of
from fastfusion.inputs.checks import choice
from fastfusion.inputs.forms import Form
from fastfusion.inputs.holders import unwrap
from fastfusion.inputs.types import Labels, Name, NanPolicy, Profiles
from fastfusion.models.base import Combiner, OutputKind
from fastfusion.models.estimator import State
from fastfusion.models.incremental import check_mergeable
from fastfusion.rules import RULES

if TYPE_CHECKING:
    from sklearn.utils import Tags

_RULE_PARAMETERS = ("normalize", *sorted({name for rule in RULES.values() for name in rule.parameters}))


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
    input, class_axis, member_axis, nan_policy, min_members, sanity_check, threads
        As for every `Combiner`.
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
        """The constructor's arguments, with those of the rule that were given."""
        return {**super().get_params(), **self._given()}

    def set_params(self, **parameters: Any) -> FixedRule:
        """Change some of the constructor's arguments, or of the rule's own parameters."""
        unknown = parameters.keys() - {*self._defaults(), *_RULE_PARAMETERS}
        if unknown:
            raise ValueError(f"no rule has a parameter {min(unknown)!r}; they have {', '.join(_RULE_PARAMETERS)}")
        for name, value in parameters.items():
            setattr(self, name, value)
        return self

    def __repr__(self) -> str:
        others = [f"{name}={value!r}" for name, value in self._changed_parameters().items() if name != "rule"]
        return f"FixedRule({', '.join([repr(self.rule), *others])})"

    def __getstate__(self) -> State:
        return _detached(super().__getstate__())

    def _given(self) -> Parameters:
        return {name: vars(self)[name] for name in _RULE_PARAMETERS if name in vars(self)}

    def _formula(self) -> Formula:
        return RULES[choice(self.rule, "rule", RULES)].formula(**self._given())

    def _examples(self, members: int, classes: int) -> list[Formula]:
        return [self._formula()]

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
        calls: dict[Output, Call] = held[1] if held is not None and held[0] == key else {}
        if output not in calls:
            calls[output] = Call(model._formula().frozen(), model._form(), output, model.threads)
            vars(model)["_held"] = key, calls
        return calls[output]

    def _learn(self, training: Training) -> State:
        return self._checked_state(training.names(), has_labels=True)

    def _checked_state(self, names: State, has_labels: bool) -> State:
        """What a fit leaves it with, once its parameters are found to suit these members and classes."""
        is_told = has_labels and not self._input_kind().is_exclusive
        model = self._snapshot()._adopt({**names, "_has_one_class": True} if is_told else names)
        Call(self._formula(), model._form()).recipe(model.n_members_, len(model.classes_))
        return model._state()

    def _read_names(
        self, profiles: Profiles, y: Labels | None, classes: Labels | None, ignore_label: Name, resume: bool
    ) -> State:
        form = form_for_fit(self, classes, resume)._replace(multi_label=False)
        if y is not None:
            return gather_sums(self, form, Given(profiles, y, ignore_label=ignore_label), (), form.classes is None)[0]
        held = unwrap(profiles, form)
        names = labels.choose_classes(form.classes, held.class_names, None, held.classes)
        return {"classes_": names, "n_members_": held.members, "member_names_": held.member_names}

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
        """Learn the names of the classes and members. The arguments are as for any combiner, but `y` is optional."""
        names = self._read_names(profiles, y, classes, ignore_label, resume=False)
        return self._adopt(self._checked_state(names, has_labels=y is not None))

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
        self._read_names(profiles, y, classes, ignore_label, resume=True)
        return self

    def merge(self, other: FixedRule) -> FixedRule:
        """Take on the names that another has learned, which must be the same as any that this one has."""
        are_named = all(getattr(model, "member_names_", None) for model in (self, other))
        check_mergeable(self, other, ["rule", "classes_", "member_names_" if are_named else "n_members_"])
        return self if hasattr(self, "classes_") or not hasattr(other, "classes_") else self._adopt(other._state())

    def _check_state(self) -> None:
        self._check_parameters()
        super()._check_state()

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = tags.target_tags.required = False
        return tags
