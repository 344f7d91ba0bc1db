"""Where the metadata of a `FusionClassifier`'s fit goes, with scikit-learn's routing on or off."""

from __future__ import annotations

import inspect
from typing import Any, NamedTuple

import numpy as np
from sklearn import get_config
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRequest, MetadataRouter, MethodMapping, process_routing

from fastfusion.inputs.checks import finite_array
from fastfusion.sklearn.combining import is_trainable

_ENABLE = "call sklearn.set_config(enable_metadata_routing=True), and set_fit_request on those that take it"


class Routed(NamedTuple):
    members: dict[str, dict[str, Any]]
    splitting: dict[str, Any]
    weights: Any  # for the temperatures and the combiner


class Consumers(NamedTuple):
    """The parts that a fit will call."""

    members: dict[str, Any]
    cv: Any
    uses_cv: bool
    combiner: Any
    uses_held_out: bool

    def router(self, owner: Any) -> MetadataRouter:
        router = MetadataRouter(owner=type(owner).__name__).add_self_request(owner)
        to_fit = MethodMapping().add(caller="fit", callee="fit")
        router.add(method_mapping=to_fit, **self.members)
        if self.uses_cv:
            router.add(method_mapping=MethodMapping().add(caller="fit", callee="split"), cv=self.cv)
        if is_trainable(self.combiner):
            router.add(method_mapping=to_fit, combiner=self.combiner)
        elif self.uses_held_out:  # only temperatures are fitted, and the user has nothing to set a request on
            request = MetadataRequest(owner="TemperatureScaling")
            request.fit.add_request(param="sample_weight", alias=True)
            router.add(method_mapping=to_fit, combiner=request)
        return router

    def route(self, owner: Any, metadata: dict[str, Any]) -> Routed:
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(owner, "fit", **metadata)
            return Routed(
                {name: routed[name]["fit"] for name in self.members},
                routed["cv"]["split"] if self.uses_cv else {},
                routed["combiner"]["fit"].get("sample_weight") if self.uses_held_out else None,
            )
        for key in metadata.keys() - {"sample_weight", "groups"}:
            raise ValueError(f"fit takes only sample_weight and groups; to pass {key}, {_ENABLE}")
        weighting = {key: value for key, value in metadata.items() if key == "sample_weight"}
        for name, member in self.members.items():
            if weighting and not _takes_weights(member):
                raise TypeError(f"member {name!r} does not take sample_weight as it is; {_ENABLE}")
        splitting = {"groups": metadata.get("groups")}
        return Routed(dict.fromkeys(self.members, weighting), splitting, metadata.get("sample_weight"))


def _takes_weights(member: Any) -> bool:
    if isinstance(member, Pipeline):  # its keywords must name a step
        return False
    parameters = inspect.signature(member.fit).parameters.values()
    return any(each.name == "sample_weight" or each.kind is each.VAR_KEYWORD for each in parameters)


def one_weight_each(weights: Any, count: int) -> np.ndarray:
    checked = finite_array(weights, "sample_weight")
    if checked.shape not in ((), (count,)):
        raise ValueError(f"sample_weight needs one value per sample, the shape ({count},), but has {checked.shape}")
    return np.broadcast_to(checked, count)
