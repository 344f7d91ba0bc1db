"""Models as ONNX graphs. The modules here import the "onnx" extra, so they are loaded only by an export."""

from __future__ import annotations

import json
import os
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from fastfusion._version import __version__
from fastfusion.destination import Destination
from fastfusion.execution.call import Call
from fastfusion.execution.tensor_calls import without_tensors
from fastfusion.inputs.arrays import FLOAT32, FLOAT64

if TYPE_CHECKING:
    from onnx import ModelProto


def export(call: Call, shape: tuple[int, int], dtype: DTypeLike, path: str | os.PathLike | None) -> ModelProto:
    """The call's graph, also written to `path` if there is one."""
    if dtype is None or np.dtype(dtype) not in (FLOAT32, FLOAT64):
        raise ValueError(f"dtype must be float32 or float64; got {dtype!r}")
    form = call.form
    call = Call(without_tensors(call.formula), form, "proba")
    formula = call.formula.by_position(form.members, form.classes, form.omit)
    call.recipe(*shape)  # checks the parameters
    try:
        from fastfusion.formats.onnx.graph import build
    except ModuleNotFoundError as error:
        raise ImportError(
            f'exporting to ONNX needs {error.name}, which the "onnx" extra installs: run pip install ".[onnx]" in '
            "fastfusion's folder, or pip install spox"
        ) from error
    model = build(formula, form, *shape, np.dtype(dtype))
    model.producer_name, model.producer_version = "fastfusion", __version__
    model.metadata_props.add(key="input", value=form.input)
    model.metadata_props.add(key="nan_policy", value="omit" if form.omit else "raise")
    names = {
        "classes": list(range(shape[1])) if form.classes is None else list(form.classes),
        "members": list(range(shape[0])) if form.members is None else list(form.members),
    }
    for key, values in names.items():
        model.metadata_props.add(key=key, value=json.dumps(values, ensure_ascii=False, default=_as_json))
    if path is not None:
        with Destination(os.fspath(path)) as file:
            file.write(model.SerializeToString())
    return model


def _as_json(name: object) -> str | float:
    """Numbers stay numbers. Dates and the like become text."""
    return name.item() if isinstance(name, np.generic) and name.dtype.kind in "biuf" else str(name)
