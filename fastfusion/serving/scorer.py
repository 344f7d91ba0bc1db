"""Scoring one profile at a time, in about a microsecond."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import empty, ndarray

from fastfusion.engine.runtime import tasks
from fastfusion.engine.runtime.compiler import JIT_DISABLED
from fastfusion.engine.stages.plan import LABELS, NORMALISED
from fastfusion.execution.program import Program
from fastfusion.inputs.arrays import FLOAT32, FLOAT64, library_of, real_array
from fastfusion.inputs.lazy import is_lazy
from fastfusion.inputs.source import Batch
from fastfusion.rules.parameters import choice

if TYPE_CHECKING:
    from fastfusion.combiners.base import Combiner

_MOST_SHORTCUTS = 256
_LABEL = np.dtype(np.int64)
_PLAIN_ROWS = {list, tuple, ndarray, type(None)}


def precisions(dtype: Any) -> tuple[np.dtype, ...]:
    if dtype is None:
        return FLOAT32, FLOAT64
    if np.dtype(dtype) not in (FLOAT32, FLOAT64):
        raise ValueError(f"dtype must be float32, float64, or None to follow the input; got {dtype!r}")
    return (np.dtype(dtype),)


def _profile_shape(model: Combiner, shape: Any) -> tuple[int, int]:
    if shape is None:
        if not hasattr(model, "classes_"):
            raise ValueError("a scorer for an unfitted rule needs shape=(members, classes)")
        return model.n_members_, len(model.classes_)
    if np.shape(shape) != (2,) or np.asarray(shape).dtype.kind not in "iu" or min(shape) < 1:
        raise ValueError(f"shape must be (members, classes), two positive whole numbers; got {shape!r}")
    model._check_shape(*shape)
    return int(shape[0]), int(shape[1])


def _is_row(entry: Any) -> bool:
    if isinstance(entry, list | tuple):
        return not (entry and np.ndim(entry[0]))
    return entry is None or len(getattr(entry, "shape", ())) == 1


def _as_one_sample(row: Any) -> Any:
    if row is None:
        return None
    if library_of(row) == "pandas":
        return row.to_frame().T.reset_index(drop=True)
    return real_array(row, "a member's supports")[None]


def _as_python(label: Any) -> Any:
    """NumPy's times stay as they are, since `item` would turn some into plain numbers."""
    return label.item() if isinstance(label, np.generic) and label.dtype.kind not in "Mm" else label


class Scorer:
    """What `model.scorer()` returns. Threads may share it, and a later fit of the model does not change it."""

    def __init__(self, model: Combiner, dtype: Any, shape: Any, output: str) -> None:
        self._model = model = copy.deepcopy(model)
        self._fusion = model._fusion()
        self._output = NORMALISED if choice(output, "output", ("proba", "supports")) == "proba" else self._fusion.output
        self._cast = None if dtype is None else precisions(dtype)[0]
        self._shape = _profile_shape(model, shape)
        self._arguments = self._cast, self._shape, output
        self._labels = list(map(_as_python, model.classes_)) if hasattr(model, "classes_") else range(self._shape[1])
        self._names = getattr(model, "member_names_", None)
        self._members_come_first = model.member_axis in (None, 0, -2)
        self._programs: dict[tuple[np.dtype, int], Program] = {}
        for precision in precisions(dtype):
            try:
                self._prepare(precision)
            except ValueError:  # parameters that only float64 can hold: a float32 profile is refused when it comes
                if dtype is not None or precision == FLOAT64:
                    raise
        # (shape, strides, dtype) of an input that needs no more checks -> (plan, label plan, count, result shape)
        self._shortcuts: dict[tuple, tuple] = {}
        self._kernel: Any = None
        if JIT_DISABLED:
            return
        self._run = tasks.fuse_arrays.function()
        tasks.work_serially.function()
        for program in self._programs.values():
            program.compile()
        for precision in precisions(dtype):
            self._add_shortcut(np.empty(self._shape, precision))

    def _prepare(self, precision: np.dtype) -> None:
        for kind in (self._output, LABELS) if self._shape[1] > 1 else (self._output,):
            self._programs[precision, kind] = self._fusion.program(*self._shape, precision, kind)

    def __reduce__(self) -> tuple:
        return Scorer, (self._model, *self._arguments)

    def __repr__(self) -> str:
        return f"<scorer of {self._model!r} for {self._shape[0]} members and {self._shape[1]} classes>"

    def __call__(self, profile: Any, out: np.ndarray | None = None) -> Any:
        """Fuse one profile (L, c), or a small batch, on the calling thread."""
        if type(profile) is ndarray:
            dtype = profile.dtype
            shortcut = self._shortcuts.get((profile.shape, profile.strides, dtype))
            if shortcut is not None:
                plan, _, count, shape = shortcut
                if out is None:
                    result = empty(shape, dtype)
                    if not self._run(plan, id(profile), count, id(result)):
                        return result
                elif (
                    type(out) is ndarray
                    and out.shape == shape
                    and out.dtype is dtype
                    and out.flags.carray
                    and not self._run(plan, id(profile), count, id(out))
                ):
                    return out
        return self._score_any(profile, out)

    def _score_any(self, profile: Any, out: np.ndarray | None) -> Any:
        plain = self._plain(profile)
        if plain is not None:
            try:
                return self(plain, out)
            except ValueError:  # explained below, in the caller's own names and values
                pass
        batch = self._read(profile)
        return batch.wrap(self._fusion.run(batch, self._output, out, 1))

    def label(self, profile: Any) -> Any:
        """What `predict` gives: one class for one profile, or an array for a batch."""
        if type(profile) is ndarray and profile.ndim == 2:
            shortcut = self._shortcuts.get((profile.shape, profile.strides, profile.dtype))
            if shortcut is not None and shortcut[1]:
                result = empty(1, _LABEL)
                if not self._run(shortcut[1], id(profile), 1, id(result)) and (column := result.item()) >= 0:
                    return self._labels[column]
        plain = self._plain(profile)
        if plain is not None:
            try:
                return self.label(plain)
            except ValueError:  # explained below, in the caller's own names and values
                pass
        return _as_python(self._model._predict(self._fusion, self._read(profile), 1))

    @property
    def kernel(self) -> Any:
        """`kernel(profile, out) -> status`, for the caller's own `@njit` or `prange` code.

        `profile` is (L, c) and `out` is (c,), or they are (n, L, c) and (n, c); both are C-contiguous and of
        one precision. The status is 0 for success, 1 for a bad value, 2 for arrays of the wrong shape or
        layout or that overlap, and 3 for no memory. `out` is valid only after 0.
        """
        if self._kernel is None:
            from fastfusion.serving.embedding import make_kernel

            programs = {dtype: program for (dtype, kind), program in self._programs.items() if kind == self._output}
            self._kernel = make_kernel(self, programs, self._fusion)
        return self._kernel

    def _plain(self, profile: Any) -> np.ndarray | None:
        """One profile as the array that the shortcut takes, where it is not that yet and can cheaply be."""
        if type(profile) is ndarray:
            if profile.flags.c_contiguous and (self._cast is None or profile.dtype == self._cast):
                return None
            array = profile
        else:
            array = self._stack_rows(profile)
        if array is None or array.shape != self._shape or not self._members_come_first:
            return None
        if array.dtype != FLOAT64 and array.dtype != FLOAT32:
            return None
        if self._cast == FLOAT32 and array.dtype == FLOAT64:
            with np.errstate(all="ignore"):
                return array.astype(FLOAT32, order="C")
        return np.ascontiguousarray(array, self._cast)

    def _stack_rows(self, rows: Any) -> Any:
        """A list or dict with a row, or None, for each member, as one array. None for anything else."""
        if type(rows) is dict and self._names is not None:
            if rows.keys() - self._names:
                return None
            rows = list(map(rows.get, self._names))
        if type(rows) not in (list, tuple) or not (kinds := set(map(type, rows))) <= _PLAIN_ROWS:
            return None
        if type(None) in kinds:
            if not self._fusion.omit:
                return None
            # float32 leaves the precision to the members that are present.
            absent = np.full(self._shape[1], math.nan, FLOAT32 if len(kinds) > 1 else FLOAT64)
            if any(type(row) is ndarray and row.dtype.kind != "f" for row in rows):
                return None
            rows = [absent if row is None else row for row in rows]
        try:
            return np.array(rows)
        except ValueError:
            return None

    def _read_rows(self, profile: Any, rows: list[Any]) -> Batch:
        """One profile, as a row for each member. The functions find that ambiguous, but a scorer knows its shape."""
        if self._fusion.omit and all(row is None for row in rows):
            nobody = self._stack_rows(dict(profile) if isinstance(profile, Mapping) and self._names else rows)
            if nobody is not None and nobody.ndim == 2:
                return Batch(nobody, nobody.shape, FLOAT64)
        samples = list(map(_as_one_sample, rows))
        model = copy.copy(self._model).set_params(member_axis=None)
        several = model._read(dict(zip(profile, samples, strict=True)) if isinstance(profile, Mapping) else samples)
        ((_, block),) = several.blocks()
        batch = Batch(block[0], block.shape[1:], several.dtype)
        batch.member_names, batch.class_names = several.member_names, several.class_names
        return batch

    def _read(self, profile: Any) -> Batch:
        if is_lazy(profile):
            raise TypeError("a scorer takes arrays in memory; use the model's predict_proba for a Dask array")
        is_listed = isinstance(profile, list | tuple) and len(profile) > 0 and self._members_come_first
        rows = list(profile.values()) if isinstance(profile, Mapping) else profile if is_listed else None
        if rows is not None and all(map(_is_row, rows)):
            batch = self._read_rows(profile, rows)
        else:
            batch = self._model._read(profile, doubt_axes=False)
        if (batch.members, batch.classes) != self._shape:
            raise ValueError(
                f"this scorer is for {self._shape[0]} members and {self._shape[1]} classes, but the profile has "
                f"{batch.members} members and {batch.classes} classes"
            )
        if self._cast is not None:
            batch.dtype = self._cast
        if type(profile) is ndarray and not JIT_DISABLED:
            self._add_shortcut(profile)
        return batch

    def _add_shortcut(self, profiles: np.ndarray) -> None:
        program, count = self._programs.get((profiles.dtype, self._output)), profiles.size // math.prod(self._shape)
        if self._model.member_axis not in (None, -2, profiles.ndim - 2) or len(self._shortcuts) >= _MOST_SHORTCUTS:
            return
        if program is not None and profiles.flags.c_contiguous and 0 < count <= program.brief:
            labelling = self._programs.get((profiles.dtype, LABELS))
            plans = program.plan_address(count), labelling.plan_address(count) if labelling else 0
            result_shape = (*profiles.shape[:-2], self._shape[1])
            self._shortcuts[profiles.shape, profiles.strides, profiles.dtype] = *plans, count, result_shape
