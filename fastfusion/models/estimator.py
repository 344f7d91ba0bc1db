"""scikit-learn's conventions for parameters and fitted state, without importing scikit-learn."""

from __future__ import annotations

import copy
import functools
import inspect
import numbers
import os
import sys
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np

from fastfusion.engine.runtime.threads import check_threads
from fastfusion.execution.formula import Parameters, immutable
from fastfusion.exporting import public
from fastfusion.fitting.training import State as State
from fastfusion.formats import model_files
from fastfusion.input_kinds import INPUT_KINDS, Input, InputKind
from fastfusion.inputs.arrays import is_tensor, real_array
from fastfusion.inputs.forms import Form, omits
from fastfusion.inputs.names import given_classes
from fastfusion.inputs.types import Labels, Name, NanPolicy
from fastfusion.migrations import from_pickle, to_pickle
from fastfusion.models import summary

if TYPE_CHECKING:
    from sklearn.utils import Tags
    from sklearn.utils.metadata_routing import MetadataRequest
    from typing_extensions import dataclass_transform
else:

    def dataclass_transform(**_: object) -> Callable:
        return lambda decorator: decorator


# scikit-learn refuses metadata that a fit could take and has not declined, and groups are often for a splitter.
_ONLY_ON_REQUEST = ("groups", "ignore_label")

Self = TypeVar("Self", bound="Estimator")


class _NotFittedError(ValueError, AttributeError):
    pass


def not_fitted(message: str) -> Exception:
    """scikit-learn's own class of error where the caller has loaded it, since they may be catching that."""
    return getattr(sys.modules.get("sklearn.exceptions"), "NotFittedError", _NotFittedError)(message)


def _sealed(value: Any) -> Any:
    """A change to a fitted array would not reach the calls that were prepared from it, so none may be possible."""
    return immutable(value) if isinstance(value, np.ndarray) else value


@dataclass_transform(eq_default=False, field_specifiers=(field,))
def estimator(kind: type[Self]) -> type[Self]:
    """A class's fields are its constructor's arguments. Those with `init=False` are what a fit sets."""
    kind = dataclass(eq=False, repr=False)(kind)
    kind._FITTED = tuple(entry.name for entry in fields(kind) if not entry.init)
    is_exported = kind.__module__.startswith("fastfusion.") and kind.__name__ in sys.modules["fastfusion"].__all__
    return public(kind) if is_exported else kind


@estimator
class Estimator:
    """Constructor arguments are stored unchanged, and checked when they are used."""

    _: KW_ONLY
    nan_policy: NanPolicy = "raise"
    member_axis: int | None = None
    threads: int | None = None
    input: Input = "probabilities"
    class_axis: int | None = None
    sanity_check: bool = True

    classes_: np.ndarray = field(init=False)
    n_members_: int = field(init=False)
    member_names_: list[Name] | None = field(init=False)
    _FITTED: ClassVar[tuple[str, ...]]
    _SETTINGS: ClassVar = ("_fills_masks", "_has_one_class")  # state that a rule may have without a fit

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, _sealed(value) if name in self._FITTED else value)
        vars(self).pop("_held", None)  # calls that were prepared for the old value
        self._drop_outer_calls()

    def _drop_outer_calls(self) -> None:
        """Those that the models around this one have prepared from its state."""
        for calls in list(vars(self).pop("_outer_calls", {}).values()):
            calls.clear()

    def _attributes(self) -> State:
        return {name: value for name, value in vars(self).copy().items() if name not in ("_held", "_outer_calls")}

    def __getstate__(self) -> State:
        return to_pickle(self._attributes())

    def __setstate__(self, state: State) -> None:
        vars(self).update(from_pickle(self, state))
        self._adopt(self._state())

    @classmethod
    @functools.cache
    def _defaults(cls) -> Parameters:
        parameters = inspect.signature(cls).parameters.values()
        return {p.name: p.default for p in parameters if p.kind is not p.VAR_KEYWORD}

    def get_params(self, deep: bool = True) -> Parameters:
        """The constructor's arguments."""
        return {name: getattr(self, name) for name in self._defaults()}

    def set_params(self: Self, **parameters: Any) -> Self:
        """Change some of the constructor's arguments."""
        unknown = [name for name in parameters if name not in self._defaults()]
        if unknown:
            raise ValueError(f"{type(self).__name__} has no parameter {unknown[0]!r}; it has {list(self._defaults())}")
        for name, value in parameters.items():
            setattr(self, name, value)
        return self

    def _changed_parameters(self) -> Parameters:
        """Those that differ from their defaults. Text is compared, since arrays have no single truth value."""
        defaults = {name: repr(value) for name, value in self._defaults().items()}
        return {name: value for name, value in self.get_params(deep=False).items() if repr(value) != defaults.get(name)}

    def __repr__(self) -> str:
        given = [f"{name}={value!r}" for name, value in self._changed_parameters().items()]
        return f"{type(self).__name__}({', '.join(given)})"

    def __str__(self) -> str:
        """Once fitted, also what it learned."""
        model = self._snapshot()
        return summary.summarise(model) if hasattr(model, "classes_") else repr(model)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")

    def __sklearn_tags__(self) -> Tags:
        from sklearn.utils import InputTags, Tags, TargetTags

        is_binary = self._input_kind().is_binary
        inputs = InputTags(two_d_array=is_binary, three_d_array=not is_binary, allow_nan=self.nan_policy == "omit")
        return Tags(estimator_type=None, target_tags=TargetTags(required=True), input_tags=inputs)

    def get_metadata_routing(self) -> MetadataRequest:
        """For scikit-learn's metadata routing: what `fit`, `partial_fit` and `score` have requested."""
        from sklearn.utils.metadata_routing import MetadataRequest

        if "_metadata_request" in vars(self):  # the name that `clone` carries over
            return copy.deepcopy(vars(self)["_metadata_request"])
        request = MetadataRequest(owner=type(self).__name__)
        for method in ("fit", "partial_fit", "score"):
            for name in self._metadata(method):
                getattr(request, method).add_request(param=name, alias=False if name in _ONLY_ON_REQUEST else None)
        return request

    def _metadata(self, method: str) -> list[str]:
        """The method's parameters after self, profiles and y."""
        function = getattr(type(self), method, None)
        return list(inspect.signature(function).parameters)[3:] if function else []

    def _request(self: Self, method: str, aliases: dict[str, bool | str | None]) -> Self:
        from sklearn import get_config
        from sklearn.utils.metadata_routing import UNCHANGED

        if not get_config()["enable_metadata_routing"]:
            raise RuntimeError("requests need metadata routing; call sklearn.set_config(enable_metadata_routing=True)")
        request, known = self.get_metadata_routing(), self._metadata(method)
        for name, alias in aliases.items():
            if name not in known:
                raise TypeError(f"{type(self).__name__}.{method} takes no metadata {name!r}; it takes {known}")
            if alias != UNCHANGED:
                getattr(request, method).add_request(param=name, alias=alias)
        self._metadata_request = request
        return self

    def set_fit_request(self: Self, **aliases: bool | str | None) -> Self:
        """Ask scikit-learn's metadata routing for arguments of `fit`, as in sample_weight=True."""
        return self._request("fit", aliases)

    def set_partial_fit_request(self: Self, **aliases: bool | str | None) -> Self:
        """Like `set_fit_request`, for `partial_fit`."""
        return self._request("partial_fit", aliases)

    def set_score_request(self: Self, **aliases: bool | str | None) -> Self:
        """Like `set_fit_request`, for `score`."""
        return self._request("score", aliases)

    def save(self, path: str | os.PathLike) -> None:
        """Write a model file, which `fastfusion.load` opens. A failure leaves an earlier file whole."""
        model_files.write(self._snapshot(), path)

    def _inner_models(self) -> list[Estimator]:
        """The fitted models that it holds directly."""
        held = (entry for value in self._state().values() for entry in (value if type(value) is list else [value]))
        return [entry for entry in held if isinstance(entry, Estimator)]

    def _title(self) -> str:
        """What a summary calls it inside another model."""
        return type(self).__name__

    def _facts(self) -> State:
        """What a summary lists by name: public fitted numbers, or lists of numbers, that are not for each member."""
        return {
            name: value
            for name, value in self._state().items()
            if not (name.startswith("_") or name in Estimator._FITTED or name in summary.PER_MEMBER)
            and (isinstance(value, numbers.Real) or (isinstance(value, np.ndarray) and value.ndim == 1))
        }

    def _member_columns(self) -> summary.Columns:
        """The columns that it adds to a summary's table of members."""
        columns: summary.Columns = {}
        for name, value in self._state().items():
            if name in summary.PER_MEMBER:
                columns |= summary.PER_MEMBER[name](value)
        return columns

    def _unfitted(self: Self) -> Self:
        """A copy with the same parameters, and nothing learned."""
        return copy.deepcopy(copy.copy(self)._adopt({}))

    def _check_limits(self, members: int, classes: int) -> None:
        """Refuse a size that it cannot fit. A fit calls this as soon as it knows the shape, before any work."""

    def _input_kind(self) -> InputKind:
        """A bad `input` is refused when it is used, and not when scikit-learn merely asks about the model."""
        return INPUT_KINDS.get(str(self.input), INPUT_KINDS["probabilities"])

    def _check_parameters(self) -> None:
        """Refuse bad parameters. A fit calls this before it reads any profile."""

    def _require_fitted(self) -> None:
        if not hasattr(self, "classes_"):
            raise not_fitted(f"this {type(self).__name__} is not fitted yet; call fit(profiles, y) first")

    def _state(self) -> State:
        return {name: vars(self)[name] for name in self._FITTED if name in vars(self)}

    def _adopt(self: Self, state: State) -> Self:
        """Replace all fitted state at once, so that no other thread sees a mixture. Fits call this last."""
        state = {name: _sealed(value) for name, value in state.items()}
        kept = {name: value for name, value in self._attributes().items() if name not in self._FITTED}
        before = self._snapshot()
        object.__setattr__(self, "__dict__", {**kept, **state})
        before._drop_outer_calls()
        return self

    def _snapshot(self: Self) -> Self:
        """This model as it is now, whatever a fit on another thread adopts."""
        view = object.__new__(type(self))
        object.__setattr__(view, "__dict__", vars(self))
        return view

    def _require_something_learned(self) -> None:
        """A model that waits for more calls of `partial_fit` passes, and so does a rule that needs no fit."""
        if not self.__sklearn_is_fitted__():
            Estimator._require_fitted(self)

    def _check_state(self) -> None:
        """Raise if what was read from a file does not fit together."""
        self._fresh_form()
        if not self._state().keys() - self._SETTINGS:
            return
        classes, members, names = self.classes_, self.n_members_, self.member_names_
        if not isinstance(classes, np.ndarray) or classes.ndim != 1 or len(set(classes.tolist())) != len(classes):
            raise ValueError("the classes are not a list of distinct names")
        if type(members) is not int or members < 1 or (names is not None and len(set(names)) != members):
            raise ValueError("the members' count and names disagree")

    def _fresh_form(self, classes: Labels | None = None) -> Form:
        """How a new fit reads its profiles."""
        check_threads(self.threads)
        if is_tensor(classes):
            classes = real_array(classes, "classes")
        return Form(
            self.input,
            self.member_axis,
            self.class_axis,
            omits(self.nan_policy),
            None if classes is None else given_classes(classes),
            sanity_check=self.sanity_check,
            min_members=vars(self).get("min_members", 1),
        ).checked()

    def _form(self) -> Form:
        """Profiles are aligned with and checked against what has been fitted, if anything has."""
        if not hasattr(self, "classes_"):
            return self._fresh_form()
        shape, owner = (self.n_members_, len(self.classes_)), type(self).__name__
        return self._fresh_form()._replace(classes=self.classes_, members=self.member_names_, shape=shape, owner=owner)
