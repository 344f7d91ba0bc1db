"""The one way for a combiner to wrap others.

A wrapper fits copies of its inner models, and builds its formula from theirs. Predictions, scorers, Dask and exports
then need to know nothing more about it.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any, ClassVar, TypeVar

import numpy as np

from fastfusion.engine.runtime.compiler import Variant
from fastfusion.engine.runtime.helpers import compiling_ahead
from fastfusion.errors import BadParameter
from fastfusion.execution.call import Output
from fastfusion.execution.formula import Formula, Parameters
from fastfusion.fitting.ahead import batch_kernels, stand_in
from fastfusion.fitting.training import State, Training, require_samples
from fastfusion.formats.frozen import frozen_model
from fastfusion.inputs.forms import Form
from fastfusion.models.base import Combiner, OutputKind
from fastfusion.models.estimator import Estimator
from fastfusion.models.names import CombinerLike, as_combiner
from fastfusion.wrappers.out_of_fold import CrossFits, Learned, options_of, output_kind, parameter_count

Self = TypeVar("Self", bound="Wrapper")

_MUST_AGREE = ("input", "class_axis", "member_axis", "nan_policy", "min_members")
_ONLY_OUTERMOST: dict[OutputKind, str] = {
    "early_exit": "a Cascade decides what is run at all; make the Cascade the outermost model",
    "multilabel": "its results are not one distribution over classes; write MultiLabel around the other model",
}
_LABELS_LOST = "it takes only probabilities, so the Decision there would be lost; make that the outer one, or drop it"
# For a wrapper that takes only probabilities from its inner models.
NO_DECISIONS: dict[OutputKind, str] = {"decision": _LABELS_LOST, "costs": _LABELS_LOST}


def weighted_samples(training: Training) -> Training:
    """Without those of no weight, which would take places in the folds."""
    require_samples(training.weights)
    return training if training.weights.all() else training.take(np.flatnonzero(training.weights))


class Wrapper(Combiner):
    """A subclass has the parameter `combiner`, and gives `_fit_around` and `_compose`."""

    _FIT_ONLY: ClassVar[tuple[str, ...]] = ()  # parameters that a model file may keep as mere text

    def _fit_around(self, fits: CrossFits) -> Learned | None:
        """Its fitted attributes and its held-out results. In a comparison, None asks to be fitted fold by fold."""
        raise NotImplementedError

    def _compose(self, *inner: Formula) -> Formula:
        """Its formula, from those of its fitted inner models."""
        raise NotImplementedError

    def _refused_kinds(self) -> dict[OutputKind, str]:
        """The kinds of output that it cannot wrap, beyond those that nothing can, each with the reason."""
        return {}

    def _given(self) -> dict[str, CombinerLike]:
        """The inner models whose parameters can be set through it, by the prefix of those."""
        return {"combiner": vars(self)["combiner"]}

    def _give(self, prefix: str, inner: Combiner) -> None:
        setattr(self, prefix, inner)

    def _wrapped(self) -> list[CombinerLike]:
        """Every model that the user has asked it to wrap."""
        return list(self._given().values())

    def _parts(self, members: int, classes: int) -> list[CombinerLike]:
        """The models that a fit on this shape will fit."""
        return self._wrapped()

    def get_params(self, deep: bool = True) -> Parameters:
        """The constructor's arguments. With `deep`, also the inner models', as in `combiner__trim`."""
        parameters = super().get_params()
        for prefix, inner in self._given().items():
            if deep and isinstance(inner, Estimator):
                parameters |= {f"{prefix}__{name}": value for name, value in inner.get_params().items()}
        return parameters

    def set_params(self: Self, **parameters: Any) -> Self:
        """Change some of the constructor's arguments, or of the inner models'."""
        super().set_params(**{name: value for name, value in parameters.items() if "__" not in name})
        for name in filter(lambda name: "__" in name, parameters):
            settable = {f"{prefix}__": inner for prefix, inner in self._given().items() if not frozen_model(inner)}
            prefix = next(filter(name.startswith, settable), None)
            if prefix is None:
                raise ValueError(
                    f"{type(self).__name__} has no parameter {name!r}; its inner models' start with {list(settable)}"
                )
            inner = as_combiner(settable[prefix]).set_params(**{name.removeprefix(prefix): parameters[name]})
            self._give(prefix.removesuffix("__"), inner)
        return self

    def _parameter_count(self, members: int, classes: int) -> int:
        return sum(parameter_count(part, members, classes) for part in self._parts(members, classes))

    def _check_parameters(self) -> None:
        """Whether a nesting is allowed is settled here, from the parameters alone."""
        refused, defaults = _ONLY_OUTERMOST | self._refused_kinds(), Combiner._defaults()
        options = {name: getattr(self, name) for name in _MUST_AGREE}
        for given in self._wrapped():
            model, kind = as_combiner(given), output_kind(given)
            if kind in refused:
                raise BadParameter(f"{type(self).__name__} cannot wrap {model!r}: {refused[kind]}")
            for name, outer in options.items():
                if getattr(model, name) not in (outer, defaults[name]):
                    raise BadParameter(
                        f"the inner {model!r} sets {name}={getattr(model, name)!r}, but the outermost model's "
                        f"{name}={outer!r} holds for all; set it on the outermost model"
                    )
            if frozen_model(given):
                model._require_fitted()
            else:
                copy.copy(model).set_params(**options)._check_parameters()

    def _check_limits(self, members: int, classes: int) -> None:
        for part in self._parts(members, classes):
            if not frozen_model(part):
                as_combiner(part)._check_limits(members, classes)

    def _examples(self, members: int, classes: int) -> list[Formula]:
        parts = map(as_combiner, self._parts(members, classes))
        return [formula for part in parts for formula in part._examples(members, classes)]

    def _kernels_ahead(self, training: Training) -> Iterator[Variant]:
        source = training.source
        shape, form = stand_in((source.members, source.classes)), Form(source.input, omit=training.omit)
        for formula in self._examples(*shape):
            yield from batch_kernels(formula, shape, source.dtype, form, "log_proba")

    def _frozen_inside(self) -> Combiner | None:
        for given in self._wrapped():
            model = as_combiner(given)
            found = model if frozen_model(given) and model._state() else model._frozen_inside()
            if found is not None:
                return copy.copy(found).set_params(**options_of(self))
        return None

    def _learn(self, training: Training) -> State:
        self._check_limits(training.source.members, training.source.classes)
        for _block in training.source.checked_values(training.omit):  # while the samples have their own numbers
            pass
        with compiling_ahead(lambda: self._kernels_ahead(training), training.threads):
            learned = self._fit_around(CrossFits(self._usable(training), self))
        assert learned is not None
        return self._owned({**training.names(), **learned[0]})

    def _usable(self, training: Training) -> Training:
        return weighted_samples(training)

    def _owned(self, state: State) -> State:
        """A checked copy, which shares no inner model and no parameter with the caller."""
        state = copy.deepcopy(state)
        copy.copy(self)._adopt(state)._check_state()
        return state

    def _formula(self) -> Formula:
        self._require_fitted()
        return self._compose(*(model._formula() for model in self._fitted()))

    def _formula_for(self, output: Output) -> Formula:
        """Where it leaves its inner model's result as it is, it has that model's supports too."""
        whole = self._formula()
        if output != "supports" or whole.parts or "temperature_" in self._state():
            return whole
        return self._compose(self._fitted()[0]._formula_for(output))

    def _fitted(self) -> list[Combiner]:
        state = self._state()
        return state["combiners_"] if "combiners_" in self._FITTED else [state["combiner_"]]

    def _inner_classes(self) -> np.ndarray:
        return self.classes_

    def _check_state(self) -> None:
        if self._state():
            expected = self.n_members_, self.member_names_, self._inner_classes().tolist()
            for model in self._fitted():
                if not isinstance(model, Combiner) or model._output_kind() in _ONLY_OUTERMOST:
                    raise ValueError(f"{type(self).__name__} cannot wrap {model!r}")
                if (model.n_members_, model.member_names_, model.classes_.tolist()) != expected:
                    raise ValueError("an inner model is not for the same members and classes")
                model._check_state()
        super()._check_state()
