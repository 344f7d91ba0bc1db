"""Where the metadata of a `FusionClassifier`'s fit goes, with scikit-learn's routing on or off."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils.metadata_routing import MetadataRequest, MetadataRouter, MethodMapping, process_routing

from fastfusion.inputs.checks import finite_array
from fastfusion.sklearn.combining import CombinerChoice, is_trainable, resolved
from fastfusion.sklearn.members import has_input_tag, takes_weights
from fastfusion.sklearn.tables import Features

Splits: TypeAlias = int | str | BaseCrossValidator | Iterable[tuple[ArrayLike, ArrayLike]]
Metadata: TypeAlias = dict[str, Features]

_MOST_REPEATED_ROWS, _MOST_REPEATS_EACH = 1_000_000, 10  # whichever allows more
_ENABLE = "call sklearn.set_config(enable_metadata_routing=True), and set_fit_request on those that take it"


class Routed(NamedTuple):
    members: dict[str, Metadata]
    repeats: dict[str, np.ndarray]  # for the members whose rows may be repeated in place of weights
    splitting: Metadata
    weights: np.ndarray | None  # for the temperatures and the combiner
    groups: Features | None  # for the combiner


class Consumers(NamedTuple):
    """The parts that a fit will call."""

    members: dict[str, BaseEstimator]
    cv: Splits
    uses_cv: bool
    combiner: CombinerChoice
    uses_held_out: bool

    def router(self, owner: BaseEstimator) -> MetadataRouter:
        router = MetadataRouter(owner=type(owner).__name__).add_self_request(owner)
        to_fit = MethodMapping().add(caller="fit", callee="fit")
        router.add(method_mapping=to_fit, **self.members)
        if self.uses_cv:
            router.add(method_mapping=MethodMapping().add(caller="fit", callee="split"), cv=self.cv)
        if is_trainable(self.combiner):
            router.add(method_mapping=to_fit, combiner=resolved(self.combiner))
        elif self.uses_held_out:  # only temperatures are fitted, and the user has nothing to set a request on
            request = MetadataRequest(owner="TemperatureScaling")
            request.fit.add_request(param="sample_weight", alias=True)
            router.add(method_mapping=to_fit, combiner=request)
        return router

    def route(self, owner: BaseEstimator, metadata: Metadata, count: int) -> Routed:
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(owner, "fit", **metadata)
            fusing = routed["combiner"]["fit"] if self.uses_held_out else {}
            weights = fusing.get("sample_weight")
            return Routed(
                {name: routed[name]["fit"] for name in self.members},
                {},
                routed["cv"]["split"] if self.uses_cv else {},
                None if weights is None else one_weight_each(weights, count),
                fusing.get("groups"),
            )
        unknown = metadata.keys() - {"sample_weight", "groups"}
        if unknown:
            raise ValueError(f"fit takes only sample_weight and groups; to pass {min(unknown)}, {_ENABLE}")
        splitting = {"groups": metadata.get("groups")}
        if "sample_weight" not in metadata:
            return Routed({name: {} for name in self.members}, {}, splitting, None, splitting["groups"])
        weights, repeats = one_weight_each(np.asarray(metadata["sample_weight"]), count), {}
        for name, member in self.members.items():
            obstacle = _obstacle_to_repeating(member, weights)
            if obstacle is None:
                repeats[name] = weights.astype(np.int64)
            elif not takes_weights(member):
                raise TypeError(
                    f"member {name!r} does not take sample_weight as it is, and its rows cannot be repeated instead, "
                    f"since {obstacle}; {_ENABLE}"
                )
        weighting = {"sample_weight": metadata["sample_weight"]}
        return Routed(dict.fromkeys(self.members, weighting), repeats, splitting, weights, splitting["groups"])


def _obstacle_to_repeating(member: BaseEstimator, weights: np.ndarray) -> str | None:
    most = max(_MOST_REPEATED_ROWS, _MOST_REPEATS_EACH * len(weights))
    if (weights % 1).any() or (weights < 0).any() or not weights.any():
        return "the weights are not counts"
    if weights.sum() > most:
        return f"that would make {weights.sum():.3g} rows, and the limit is {most:,}"
    return "it takes a precomputed kernel" if has_input_tag(member, "pairwise") else None


def one_weight_each(weights: ArrayLike, count: int) -> np.ndarray:
    checked = finite_array(weights, "sample_weight")
    if checked.shape not in ((), (count,)):
        raise ValueError(f"sample_weight needs one value per sample, the shape ({count},), but has {checked.shape}")
    return np.broadcast_to(checked, count)
