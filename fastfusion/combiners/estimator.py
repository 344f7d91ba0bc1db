"""scikit-learn's conventions for parameters and fitted state, without importing scikit-learn."""

from __future__ import annotations

import copy
import inspect
import os
import sys
from collections.abc import Sequence
from typing import Any, ClassVar, TypeVar

import numpy as np

from fastfusion.engine.runtime.threads import check_threads
from fastfusion.inputs.forms import read_profiles
from fastfusion.inputs.lazy import LazyBatch, read_lazy
from fastfusion.inputs.source import Batch
from fastfusion.rules.declaration import NanPolicy
from fastfusion.rules.fusion import omits

Self = TypeVar("Self", bound="Estimator")


class _NotFittedError(ValueError, AttributeError):
    pass


def not_fitted(message: str) -> Exception:
    """scikit-learn's own class of error where the caller has loaded it, since they may be catching that."""
    return getattr(sys.modules.get("sklearn.exceptions"), "NotFittedError", _NotFittedError)(message)


class Estimator:
    """Constructor arguments are stored unchanged, and checked when they are used."""

    nan_policy: NanPolicy
    member_axis: int | None
    threads: int | None

    classes_: np.ndarray
    n_members_: int
    member_names_: list[Any] | None
    _metadata_request: Any

    # What a fit sets, and so what a model file holds. A subclass adds its own attributes.
    _FITTED: ClassVar[tuple[str, ...]] = ("classes_", "n_members_", "member_names_")

    @classmethod
    def _defaults(cls) -> dict[str, Any]:
        parameters = inspect.signature(cls).parameters.values()
        return {p.name: p.default for p in parameters if p.kind is not p.VAR_KEYWORD}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments."""
        return {name: getattr(self, name) for name in self._defaults()}

    def set_params(self: Self, **parameters: Any) -> Self:
        """Change some of the constructor's arguments."""
        unknown = [name for name in parameters if name not in self._defaults()]
        if unknown:
            raise ValueError(f"{type(self).__name__} has no parameter {unknown[0]!r}; it has {list(self._defaults())}")
        vars(self).update(parameters)
        return self

    def __repr__(self) -> str:
        defaults = {name: repr(value) for name, value in self._defaults().items()}
        given = [f"{name}={value!r}" for name, value in self.get_params().items() if repr(value) != defaults.get(name)]
        return f"{type(self).__name__}({', '.join(given)})"

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags

        inputs = InputTags(two_d_array=False, three_d_array=True, allow_nan=self.nan_policy == "omit")
        return Tags(estimator_type=None, target_tags=TargetTags(required=True), input_tags=inputs)

    def get_metadata_routing(self) -> Any:
        """For scikit-learn's metadata routing: what `fit`, `partial_fit` and `score` have requested."""
        from sklearn.utils.metadata_routing import MetadataRequest

        if "_metadata_request" in vars(self):  # the name that `clone` carries over
            return copy.deepcopy(self._metadata_request)
        request = MetadataRequest(owner=type(self).__name__)
        for method in ("fit", "partial_fit", "score"):
            for name in self._metadata(method):
                getattr(request, method).add_request(param=name, alias=None)
        return request

    def _metadata(self, method: str) -> list[str]:
        """The method's parameters after self, profiles and y."""
        function = getattr(type(self), method, None)
        return list(inspect.signature(function).parameters)[3:] if function else []

    def _request(self: Self, method: str, aliases: dict[str, Any]) -> Self:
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
        from fastfusion.formats.model_files import save

        save(self, path)

    def _omits(self) -> bool:
        check_threads(self.threads)
        return omits(self.nan_policy)

    def _require_fitted(self) -> None:
        if not hasattr(self, "classes_"):
            raise not_fitted(f"this {type(self).__name__} is not fitted yet; call fit(profiles, y) first")

    def _state(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in self._FITTED if name in vars(self)}

    def _adopt(self: Self, state: dict[str, Any]) -> Self:
        """Replace all fitted state. Fits call this last, so one that fails changes nothing."""
        for name in self._FITTED:
            if name not in state:
                vars(self).pop(name, None)
        for value in state.values():
            if isinstance(value, np.ndarray):  # kernels keep copies, which a change in place would not reach
                value.setflags(write=False)
        vars(self).update(state)
        return self

    def _check_state(self) -> None:
        """Raise if what was read from a file does not fit together."""
        self._omits()
        if not self._state():
            return
        classes, members, names = self.classes_, self.n_members_, self.member_names_
        if not isinstance(classes, np.ndarray) or classes.ndim != 1 or len(set(classes.tolist())) != len(classes):
            raise ValueError("the classes are not a list of distinct names")
        if type(members) is not int or members < 1 or (names is not None and len(set(names)) != members):
            raise ValueError("the members' count and names disagree")

    def _check_shape(self, members: int, classes: int) -> None:
        if hasattr(self, "classes_") and (members, classes) != (self.n_members_, len(self.classes_)):
            raise ValueError(
                f"this {type(self).__name__} was fitted on {self.n_members_} members and {len(self.classes_)} "
                f"classes, but these profiles have {members} members and {classes} classes; check their shape "
                "and member_axis, or fit again"
            )

    def _read(self, profiles: Any, doubt_axes: bool = True) -> Batch:
        """Profiles, aligned with and checked against what has been fitted, if anything has."""
        known: Sequence[Any] | None = self.classes_.tolist() if hasattr(self, "classes_") else None
        names = getattr(self, "member_names_", None)
        batch = read_profiles(
            profiles,
            self.member_axis,
            self._omits(),
            classes=known,
            members=names,
            doubt_axes=doubt_axes and known is None,
        )
        self._check_shape(batch.members, batch.classes)
        return batch

    def _for_a_worker(self: Self) -> Self:
        """A copy that takes a chunk of a Dask array. Dask already keeps every core busy."""
        return copy.deepcopy(self).set_params(member_axis=-2, threads=1)

    def _read_lazy(self, profiles: Any) -> LazyBatch:
        names = getattr(self, "member_names_", None)
        batch = read_lazy(profiles, self.member_axis, self._omits(), names, doubt_axes=not hasattr(self, "classes_"))
        self._check_shape(*batch.array.shape[-2:])
        return batch
