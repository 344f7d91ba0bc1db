"""The named members of a `FusionClassifier`, as parameters: nested, replaced, dropped and checked."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypeVar

from sklearn.base import BaseEstimator
from sklearn.utils import Bunch, Tags

from fastfusion.sklearn.members import has_input_tag, tags_of
from fastfusion.sklearn.tables import ColumnChoice, ColumnKey, Features, row_count

Pair: TypeAlias = tuple[str, BaseEstimator | Literal["drop"]]
Columns: TypeAlias = Mapping[str, ColumnChoice] | Sequence[ColumnChoice] | None
Self = TypeVar("Self", bound="Composition")


class Composition(BaseEstimator):
    estimators: list[Pair]
    columns: Columns

    @property
    def named_estimators(self) -> Bunch:
        """The members as given, by name."""
        return Bunch(**dict(self._pairs()))

    def _pairs(self) -> list[Pair]:
        """Empty where `estimators` is malformed: parameters are refused by `fit`, never before."""
        pairs = self.estimators if isinstance(self.estimators, list | tuple) else []
        is_sound = all(isinstance(pair, list | tuple) and len(pair) == 2 and isinstance(pair[0], str) for pair in pairs)
        return list(pairs) if is_sound else []

    def _active(self) -> dict[str, BaseEstimator]:
        return {name: member for name, member in self._pairs() if not (isinstance(member, str) and member == "drop")}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """With `deep`, also each member under its name and its parameters as name__parameter."""
        parameters = super().get_params(deep)
        for name, member in self.named_estimators.items() if deep else ():
            parameters.setdefault(name, member)
            if hasattr(member, "get_params") and not isinstance(member, type):
                parameters.update({f"{name}__{key}": value for key, value in member.get_params().items()})
        return parameters

    def set_params(self: Self, **parameters: Any) -> Self:
        """Set any key of `get_params`. A member's name replaces that member."""
        self.estimators = parameters.pop("estimators", self.estimators)
        if any(name in parameters for name, _ in self._pairs()):
            self.estimators = [(name, parameters.pop(name, member)) for name, member in self._pairs()]
        return super().set_params(**parameters)

    def _check_members(self) -> None:
        names, reserved = [name for name, _ in self._pairs()], self.get_params(deep=False)
        if not self._active():
            raise ValueError(
                f"estimators must be a list of (name, classifier) pairs, not all dropped; got {self.estimators!r}"
            )
        for name in names:
            if names.count(name) > 1 or "__" in name or name in reserved:
                raise ValueError(
                    f'rename member {name!r}: a name must be unique, without "__", and none of {[*reserved]}'
                )
        for name, member in self._active().items():
            tags = None if isinstance(member, type) else tags_of(member)
            can_answer = any(hasattr(member, method) for method in ("predict_proba", "decision_function", "predict"))
            if isinstance(member, type) or not can_answer or (tags and tags.estimator_type not in ("classifier", None)):
                raise TypeError(f'member {name!r} must be an instance of a classifier, or "drop"; got {member!r}')

    def _resolve_columns(self, X: Features) -> dict[str, ColumnKey]:
        names, columns = [name for name, _ in self._pairs()], {} if self.columns is None else self.columns
        if not isinstance(columns, Mapping):
            if row_count(columns) != len(names):
                raise ValueError(
                    f"columns must be a dict, or a list with an entry for each of the members {names}; got {columns!r}"
                )
            columns = dict(zip(names, columns, strict=True))
        unknown = [name for name in columns if name not in names]
        if unknown:
            raise ValueError(f"columns has an entry for {unknown[0]!r}, but the members are {names}")
        choices = {name: columns.get(name) for name in self._active()}
        keys = {name: choice(X) if callable(choice) else choice for name, choice in choices.items()}
        return {name: list(key) if isinstance(key, range | tuple) else key for name, key in keys.items()}

    def __sklearn_tags__(self) -> Tags:
        tags, members = super().__sklearn_tags__(), self._active().values()
        for tag in ("allow_nan", "sparse", "pairwise"):
            setattr(tags.input_tags, tag, bool(members) and all(has_input_tag(member, tag) for member in members))
        tags.input_tags.positive_only = any(has_input_tag(member, "positive_only") for member in members)
        return tags
