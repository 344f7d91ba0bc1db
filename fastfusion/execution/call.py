"""The prepared call, which functions, combiners and scorers all run."""

from __future__ import annotations

from typing import Literal

import numpy as np
from numpy import empty, ndarray

from fastfusion.engine.runtime.compiler import JIT_DISABLED
from fastfusion.engine.runtime.threads import check_threads
from fastfusion.engine.stages import entries
from fastfusion.engine.stages.plan import LABELS, NORMALISED, SUPPORTS
from fastfusion.errors import BadValue, warn
from fastfusion.execution.formula import Formula
from fastfusion.execution.program import Program
from fastfusion.execution.recipe import Recipe, Setting
from fastfusion.execution.sinks import check_out
from fastfusion.inputs.arrays import FLOAT64, LABEL, block_indices
from fastfusion.inputs.checks import check_limit
from fastfusion.inputs.forms import MANY_MEMBERS, Form, read_profiles
from fastfusion.inputs.lazy import is_lazy, read_lazy
from fastfusion.inputs.source import BLOCK_VALUES, Source
from fastfusion.inputs.types import Fused, Profiles

Output = Literal["supports", "proba", "labels"]

_MOST_CLASSES = 2**24  # a label travels as a float32
_REMEMBERED = 256
_FIRST_ROWS = 64


def _warn_if_multi_label(first_rows: np.ndarray, name: str) -> None:
    sums = [total for total in first_rows.sum(axis=-1).ravel().tolist() if total == total]
    if sum(abs(total - 1) > 0.1 for total in sums) > len(sums) / 2:
        warn(
            f"{name} normalises its result, but most rows do not sum to 1. Pass normalize=False for "
            "multi-label outputs, or normalize=True if this is what you want"
        )


class Call:
    """A formula, for one form of input and one output. Threads may share it, and it can be pickled.

    Labels are column numbers, and -1 where every member is absent.
    """

    def __init__(self, formula: Formula, form: Form, output: Output = "supports", threads: int | None = None) -> None:
        check_threads(threads)
        self.formula, self.form, self.output, self.threads = formula, form, output, threads
        is_normalised = output == "proba" or formula.is_normalised
        self._sink = LABELS if output == "labels" else NORMALISED if is_normalised else SUPPORTS
        self._doubts_rows = output == "supports" and formula.normalize is None and formula.rule.normalize is None
        self._programs: dict[tuple, Program] = {}
        # By shape, strides and dtype: how to run small arrays for which no check is left but that of the values.
        self._shortcuts: dict[tuple, tuple] = {}

    def __reduce__(self) -> tuple:
        return Call, (self.formula, self.form, self.output, self.threads)

    def recipe(self, members: int, classes: int, dtype: np.dtype = FLOAT64) -> Recipe:
        """Check the parameters against a shape. Compiles nothing."""
        check_limit("the number of classes", classes, _MOST_CLASSES, "check the order of the axes")
        if classes == 1 and self._sink != SUPPORTS:
            raise ValueError(
                "normalising a single column would make every result 1; use ff.binary for positive-class "
                "scores, or ask for supports with normalize=False"
            )
        return self.formula.rule.prepare(Setting(members, classes, dtype, self.form.omit), **self.formula.parameters)

    def program(self, members: int, classes: int, dtype: np.dtype) -> Program:
        key = members, classes, dtype
        program = self._programs.get(key)
        if program is None:
            if len(self._programs) >= _REMEMBERED:
                self._programs.clear()
            program = self._programs[key] = Program(self.recipe(*key), Setting(*key, self.form.omit), self._sink)
        if program.recipe.warning:
            warn(program.recipe.warning)
        return program

    def __call__(self, profile: Profiles, out: np.ndarray | None = None) -> Fused:
        """Fuse one profile (L, c), or a batch."""
        if type(profile) is ndarray:
            shortcut = self._shortcuts.get((profile.shape, profile.strides, profile.dtype))
            if shortcut is not None:
                run, plan, count, shape, dtype, _ = shortcut
                if out is None:
                    result = empty(shape, dtype)
                elif type(out) is ndarray and out.shape == shape and out.dtype is dtype and out.flags.carray:
                    result = out
                else:
                    return self._fuse_any(profile, out)
                if not run(plan, id(profile), count, id(result)):
                    if self._doubts_rows:
                        rows = profile.reshape(-1, profile.shape[-1])[:_FIRST_ROWS]
                        _warn_if_multi_label(rows, self.formula.rule.name)
                    return result
        return self._fuse_any(profile, out)

    def read(self, profiles: Profiles) -> Source:
        return read_profiles(profiles, self.form)

    def _fuse_any(self, profiles: Profiles, out: np.ndarray | None) -> Fused:
        if is_lazy(profiles):
            if out is not None:
                raise ValueError("out cannot hold a lazy result; leave it out, or use dask.array.store")
            return self._fuse_lazily(profiles)
        source = self.read(profiles)
        result = self.run(source, out)
        if source.data is profiles:
            self._add_shortcut(source, result)
        if self._doubts_rows and source.count:
            _warn_if_multi_label(next(source.blocks(_FIRST_ROWS * source.classes))[1], self.formula.rule.name)
        return result if self._sink == LABELS else source.wrap(result)

    def _add_shortcut(self, source: Source, result: np.ndarray) -> None:
        array, program = source.data, self._programs.get((source.members, source.classes, source.dtype))
        if type(array) is not ndarray or array.dtype != source.dtype or not array.flags.c_contiguous or JIT_DISABLED:
            return
        may_warn = program is None or program.recipe.warning or (self.form.doubt_axes and source.members > MANY_MEMBERS)
        if program and not may_warn and 0 < source.count <= program.brief:
            if len(self._shortcuts) >= _REMEMBERED:
                self._shortcuts.clear()
            run, plan = entries.fuse_arrays.function(), program.plan_address(source.count)
            key = array.shape, array.strides, array.dtype
            self._shortcuts[key] = run, plan, source.count, result.shape, result.dtype, program

    def run(self, source: Source, out: np.ndarray | None = None) -> np.ndarray:
        self.formula.check_order(source.member_names, source.class_names)
        program = self.program(source.members, source.classes, source.dtype)
        each, dtype = ((), LABEL) if self._sink == LABELS else ((source.classes,), source.dtype)
        if out is None:
            out = np.empty((*source.leading, *each), dtype)
        else:
            check_out(out, (*source.leading, *each), dtype, source.arrays())
        if not source.count:
            return out
        if out.flags.c_contiguous and out.flags.aligned:
            self._fill(program, source, np.asarray(out).reshape(source.count, *each))
            return out
        for index, _ in block_indices(source.leading, max(BLOCK_VALUES // source.classes, 1)):
            try:
                out[index] = self.run(source.select(index))
            except BadValue:  # it counts samples from the block's start
                raise source.explain_bad_value(self.form.omit) from None
        return out

    def _fill(self, program: Program, source: Source, out: np.ndarray) -> None:
        if JIT_DISABLED:
            for start, block in source.checked_blocks(self.form.omit):
                out[start : start + len(block)] = self._by_reference(block)
            return
        for start, stop, table in source.pieces():
            if program.run(table, out[start:stop], self.threads) is not None:
                raise source.explain_bad_value(self.form.omit)

    def _by_reference(self, block: np.ndarray) -> np.ndarray:
        from fastfusion import reference

        twin, nan_policy = getattr(reference, self.formula.rule.name), "omit" if self.form.omit else "raise"
        keywords = {"normalize": self._sink != SUPPORTS, "nan_policy": nan_policy, "member_axis": 1}
        result = twin(block, **self.formula.parameters, **keywords)
        return np.where(np.isnan(result[:, 0]), -1, result.argmax(axis=1)) if self._sink == LABELS else result

    def for_chunks(self) -> Call:
        """For the chunks of a Dask array, which already keeps every core busy."""
        return Call(self.formula, self.form._replace(member_axis=-2), self.output, 1)

    def _fuse_lazily(self, profiles: Profiles) -> Fused:
        lazy = read_lazy(profiles, self.form)
        self.formula.check_order(lazy.member_names, None)
        members, classes = lazy.array.shape[-2:]
        if warning := self.recipe(members, classes, lazy.dtype).warning:
            warn(warning)
        return lazy.map(self.for_chunks(), lazy.dtype, per_class=True)
