"""Fitted models that a wrapper must take as they are."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, repr=False)
class Frozen:
    """What scikit-learn's `FrozenEstimator` comes back as from a model file, which must open without that library."""

    estimator: object

    def __sklearn_clone__(self) -> Frozen:
        return self

    def __repr__(self) -> str:
        return f"FrozenEstimator({self.estimator!r})"


def frozen_model(value: object) -> object | None:
    """The model inside a `FrozenEstimator`, or None for any other value."""
    kind = type(value)
    is_frozen = kind is Frozen or (kind.__name__ == "FrozenEstimator" and kind.__module__.startswith("sklearn."))
    return vars(value)["estimator"] if is_frozen else None
