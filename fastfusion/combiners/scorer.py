"""Scoring one profile at a time, in about a microsecond."""

from __future__ import annotations

import copy
import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import empty, ndarray

from fastfusion.engine import tasks
from fastfusion.engine.compiler import JIT_DISABLED
from fastfusion.engine.plan import LABELS, NORMALISED
from fastfusion.inputs.arrays import FLOAT32, FLOAT64, library_of
from fastfusion.inputs.batch import Batch
from fastfusion.inputs.forms import is_member_list
from fastfusion.inputs.lazy import is_lazy
from fastfusion.rules.parameters import choice

if TYPE_CHECKING:
    from fastfusion.combiners.base import Combiner

_MOST_SHORTCUTS = 256
_LABEL = np.dtype(np.int64)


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


def _as_one_row(entry: Any) -> Any:
    if entry is None:
        return None
    return entry.to_frame().T.reset_index(drop=True) if library_of(entry) == "pandas" else np.asanyarray(entry)[None]


class Scorer:
    """What `model.scorer()` returns. Threads may share it, and a later fit of the model does not change it."""

    def __init__(self, model: Combiner, dtype: Any, shape: Any, output: str) -> None:
        self._model = model = copy.deepcopy(model)
        self._fusion = model._fusion()
        self._arguments = dtype, shape, output
        self._output = NORMALISED if choice(output, "output", ("proba", "supports")) == "proba" else self._fusion.output
        self._dtypes, self._shape = precisions(dtype), _profile_shape(model, shape)
        self._labels = model.classes_.tolist() if hasattr(model, "classes_") else range(self._shape[1])
        outputs = (self._output, LABELS) if self._shape[1] > 1 else (self._output,)
        self._programs = {
            (precision, kind): self._fusion.program(*self._shape, precision, kind)
            for precision in self._dtypes
            for kind in outputs
        }
        # (shape, strides, dtype) of an input that needs no more checks -> (plan, label plan, count, result shape)
        self._shortcuts: dict[tuple, tuple] = {}
        if JIT_DISABLED:
            return
        self._run = tasks.fuse_arrays.function()
        tasks.work_serially.function()
        for program in self._programs.values():
            program.compile()
        for precision in self._dtypes:
            self._add_shortcut(np.empty(self._shape, precision))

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
        # Whatever the shortcut refused comes here too, to be explained.
        plain = self._plain(profile)
        if plain is not None:
            return self(plain, out)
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
            return self.label(plain)
        label = self._model._predict(self._fusion, self._read(profile), 1)
        return label.item() if isinstance(label, np.generic) else label

    @functools.cached_property
    def kernel(self) -> Any:
        """`kernel(profile, out) -> status`, for the caller's own `@njit` or `prange` code.

        `profile` is (L, c) and `out` is (c,), or they are (n, L, c) and (n, c); both are C-contiguous and of
        one precision. The status is 0 for success, 1 for a bad value, 2 for arrays of the wrong shape or
        layout or that overlap, and 3 for no memory. `out` is valid only after 0.
        """
        from fastfusion.combiners.embedding import make_kernel

        programs = {dtype: self._programs[dtype, self._output] for dtype in self._dtypes}
        return make_kernel(programs, self._shape, self._fusion, self._output)

    def _plain(self, profile: Any) -> np.ndarray | None:
        """One profile as the array that the shortcut takes, where it is not that yet and can cheaply be."""
        if self._model.member_axis not in (None, 0, -2):
            return None
        names = getattr(self._model, "member_names_", None)
        if type(profile) is dict and names is not None and len(profile) == len(names):
            profile = [profile.get(name) for name in names]
        if type(profile) is ndarray:
            if profile.flags.c_contiguous and profile.dtype in self._dtypes:
                return None
        elif type(profile) not in (list, tuple) or not set(map(type, profile)) <= {list, tuple, ndarray}:
            return None
        try:
            array = np.asarray(profile)
        except ValueError:
            return None
        if array.shape != self._shape or array.dtype not in (FLOAT32, FLOAT64):
            return None
        if len(self._dtypes) == 1 and array.dtype != self._dtypes[0] and not abs(array).max() < 2:
            return None  # the cast could overflow
        return np.ascontiguousarray(array, self._dtypes[0] if len(self._dtypes) == 1 else None)

    def _read(self, profile: Any) -> Batch:
        if is_lazy(profile):
            raise TypeError("a scorer takes arrays in memory; use the model's predict_proba for a Dask array")
        entries = list(profile.values() if isinstance(profile, Mapping) else profile) if is_member_list(profile) else []
        if entries and all(entry is None or np.ndim(entry) == 1 for entry in entries):
            rows = list(map(_as_one_row, entries))
            several = self._model._read(dict(zip(profile, rows, strict=True)) if isinstance(profile, Mapping) else rows)
            ((_, block),) = several.blocks()
            batch = Batch(block[0], block.shape[1:], several.dtype)
            batch.member_names = several.member_names
        else:
            batch = self._model._read(profile, doubt_axes=False)
        if (batch.members, batch.classes) != self._shape:
            raise ValueError(
                f"this scorer is for {self._shape[0]} members and {self._shape[1]} classes, but the profile has "
                f"{batch.members} members and {batch.classes} classes"
            )
        if len(self._dtypes) == 1:
            batch.dtype = self._dtypes[0]
        if batch.data is profile and not JIT_DISABLED:
            self._add_shortcut(profile)
        return batch

    def _add_shortcut(self, profiles: np.ndarray) -> None:
        program, count = self._programs.get((profiles.dtype, self._output)), profiles.size // np.prod(self._shape)
        if self._model.member_axis not in (None, -2, profiles.ndim - 2) or len(self._shortcuts) >= _MOST_SHORTCUTS:
            return
        if program is not None and profiles.flags.c_contiguous and 0 < count <= program.brief:
            labelling = self._programs.get((profiles.dtype, LABELS))
            plans = program.plan_address(count), labelling.plan_address(count) if labelling else 0
            result_shape = (*profiles.shape[:-2], self._shape[1])
            self._shortcuts[profiles.shape, profiles.strides, profiles.dtype] = *plans, int(count), result_shape
