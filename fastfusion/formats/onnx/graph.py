"""A formula as a whole graph: from `profiles` to `probabilities` and `label`."""

from __future__ import annotations

import functools

import numpy as np
import onnx
import spox

from fastfusion.execution.formula import Formula
from fastfusion.formats.onnx import tensor as xp
from fastfusion.formats.onnx.profile import CLASSES, Profile, read
from fastfusion.formats.onnx.rules import FORMULAS, Logs, logs_of, probabilities_of
from fastfusion.formats.onnx.tensor import Tensor
from fastfusion.inputs.types import Input

# A runtime's exp and log may round equal values apart, so scores this close, relatively, are a tie.
_TIE = 1e-12


def _fuse(formula: Formula, d: Profile) -> Tensor | Logs:
    if formula.rule.name not in FORMULAS:
        raise ValueError(
            f"a {formula.rule.name} cannot be exported: a graph is given every member's output at once, so it has "
            "no member to spare; export the combiner inside it, combiner_"
        )
    if formula.temperatures is not None:
        d = d.tempered(np.full(d.members, formula.temperatures, np.float64))
    parts = {"parts": [functools.partial(_fuse, part) for part in formula.parts]} if formula.parts else {}
    fused = FORMULAS[formula.rule.name](d, **formula.parameters, **parts)
    return fused if formula.temperature == 1 else Logs(logs_of(fused) / formula.temperature)


def _probabilities(formula: Formula, d: Profile) -> Tensor:
    fused = _fuse(formula, d)
    is_final = formula.rule.name == "per_label"
    return fused if is_final and isinstance(fused, Tensor) else probabilities_of(fused, d.classes)


def _labels(formula: Formula, probabilities: Tensor) -> Tensor:
    if formula.rule.name == "per_label":
        return (probabilities > np.asarray(formula.parameters["thresholds"], np.float64) * (1 + _TIE)).astype(
            np.float64
        )
    scores = probabilities
    if formula.costs is not None:
        costs = np.asarray(formula.costs, np.float64)
        scores = probabilities * costs if costs.ndim == 1 else probabilities @ -costs
    best = scores.max(CLASSES)
    return (scores >= best - abs(best) * _TIE).astype(np.float32).argmax(CLASSES).astype(np.float64)


def build(formula: Formula, meaning: Input, omit: bool, members: int, classes: int, dtype: np.dtype) -> onnx.ModelProto:
    shape = ("n", members) if meaning in ("binary", "binary_logits") else ("n", members, classes)
    profiles = spox.argument(spox.Tensor(dtype, shape))
    with np.errstate(all="ignore"):  # logarithms of 0 among the constants
        d, is_answered = read(Tensor(profiles), meaning, members, classes, dtype, omit)
        probabilities = _probabilities(formula, d).rounded_to(dtype)
        labels = _labels(formula, probabilities)
    per_sample = (classes,) if formula.rule.name == "per_label" else ()
    outputs = {
        "probabilities": xp.where(is_answered, probabilities, np.nan).reshape(classes).astype(dtype).var,
        "label": xp.where(is_answered, labels, -1).reshape(*per_sample).astype(np.int64).var,
    }
    model = spox.build({"profiles": profiles}, outputs)
    for output in model.graph.output:
        output.type.tensor_type.shape.dim[0].dim_param = "n"
    # The installed onnx would stamp its own version, which older runtimes refuse.
    model.ir_version = onnx.helper.find_min_ir_version_for(model.opset_import)
    return model
