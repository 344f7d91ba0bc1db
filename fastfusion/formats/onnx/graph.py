"""A model's array formulas as a whole graph: from `profiles` to `probabilities` and `label`."""

from __future__ import annotations

import numpy as np
import onnx
import spox

from fastfusion.execution.formula import Formula
from fastfusion.formats.onnx.tensor import OnnxOperations, Tensor
from fastfusion.inputs.forms import Form
from fastfusion.tensors.answering import check
from fastfusion.tensors.evaluation import blanked, evaluate, first_best
from fastfusion.tensors.preparing import prepare
from fastfusion.tensors.reading import read_stack


def build(formula: Formula, form: Form, members: int, classes: int, dtype: np.dtype) -> onnx.ModelProto:
    """The formula has its parameters by position."""
    task, prepared = prepare(formula, formula, form, "proba")
    xp, numbers = OnnxOperations(dtype), {key: number.value for key, number in prepared.items()}
    profiles = Tensor(spox.argument(spox.Tensor(dtype, ("n", members) if form.is_binary else ("n", members, classes))))
    with np.errstate(all="ignore"):  # Among the constants are logarithms of 0, and branches that are not taken.
        checked = check(xp, task, read_stack(xp, profiles[..., None] if form.is_binary else profiles, form))
        probabilities = evaluate(task, numbers, checked.values)
        labels = xp.integers(blanked(checked, first_best(xp, task, numbers, probabilities), -1.0))
        outputs = {
            "probabilities": blanked(checked, probabilities),
            "label": labels if task.multi_label else labels[..., 0],
        }
    model = spox.build({"profiles": profiles.var}, {name: output.var for name, output in outputs.items()})
    for output in model.graph.output:
        output.type.tensor_type.shape.dim[0].dim_param = "n"
    # The installed onnx would stamp its own version, which older runtimes refuse.
    model.ir_version = onnx.helper.find_min_ir_version_for(model.opset_import)
    return model
