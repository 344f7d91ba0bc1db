"""With NUMBA_DISABLE_JIT set, the twins stand in for the engine."""

from __future__ import annotations

from typing import Literal

import numpy as np

from fastfusion.engine.program import Program
from fastfusion.engine.stages.plan import LABELS, LOGARITHMS, SUPPORTS
from fastfusion.execution.formula import Formula
from fastfusion.inputs.forms import Form
from fastfusion.inputs.source import Source

_OUTPUTS: dict[int, Literal["labels", "log_proba", "supports"]] = {LABELS: "labels", LOGARITHMS: "log_proba"}


def fuse_by_twins(formula: Formula, form: Form, program: Program, source: Source, out: np.ndarray) -> None:
    from fastfusion.reference._formula import evaluate

    setup, code = program.setup, program.setup.setting.output
    classes = form.classes if source.class_names is None else source.class_names
    formula = formula.by_position(source.member_names or form.members, classes, form.omit)
    formula = formula._replace(normalize=code != SUPPORTS)
    if setup.temperatures is not None:
        formula = formula._replace(temperatures=setup.temperatures)
    results = []
    for _, block in source.checked_values(form.omit):
        result = evaluate(
            formula,
            block,
            input=source.input,
            omit=form.omit,
            output=_OUTPUTS.get(code, "supports"),
            multi_label=form.multi_label,
            min_members=form.min_members,
            honours_masks=form.honours_masks,
        )
        if setup.top:
            best = np.argsort(-result, axis=1, kind="stable")[:, : setup.top]
            result = np.hstack([np.take_along_axis(result, best, 1), np.where(np.isnan(result[:, :1]), -1, best)])
        results.append(result[:, 1] if setup.positive_only else result)
    out[...] = np.concatenate(results).reshape(out.shape)
