"""A rule with its parameters, applied to profiles in any form."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from fastfusion.engine.runtime import tasks
from fastfusion.engine.runtime.compiler import JIT_DISABLED
from fastfusion.engine.runtime.threads import check_threads
from fastfusion.engine.stages.plan import LABELS, NORMALISED, SUPPORTS
from fastfusion.errors import warn
from fastfusion.execution.program import Program, Recipe, Setting
from fastfusion.inputs.arrays import FLOAT32, FLOAT64, block_indices, library_of
from fastfusion.inputs.forms import MANY_MEMBERS, read_profiles
from fastfusion.inputs.frames import check_label_order
from fastfusion.inputs.lazy import LazyBatch, is_lazy, read_lazy
from fastfusion.inputs.source import BLOCK_VALUES, Batch
from fastfusion.rules.declaration import RULES
from fastfusion.rules.parameters import check_limit, choice

_MOST_CLASSES = 2**24  # a label travels as a float32
_REMEMBERED = 64
_FIRST_ROWS = 64
_LABEL = np.dtype(np.int64)


def omits(nan_policy: Any) -> bool:
    return choice(nan_policy, "nan_policy", ("raise", "omit")) == "omit"


def check_out(out: Any, shape: tuple[int, ...], dtype: np.dtype, inputs: list[np.ndarray]) -> None:
    if not isinstance(out, np.ndarray) or isinstance(out, np.ma.MaskedArray):
        raise TypeError(f"out must be a plain NumPy array, such as np.empty({shape}, '{dtype}'); got {type(out)}")
    if out.shape != shape:
        raise ValueError(f"out has the shape {out.shape}, but the result has {shape}")
    if out.dtype != dtype:
        raise TypeError(f"out has the dtype {out.dtype}, but the result for these profiles has {dtype}")
    if not out.flags.writeable:
        raise ValueError("out is read-only; pass an array that can be written")
    if any(np.may_share_memory(out, array) and _overlaps(out, array) for array in inputs):
        raise ValueError("out overlaps the profiles, which must not change; pass a separate array")


def _overlaps(out: np.ndarray, array: np.ndarray) -> bool:
    try:
        return np.shares_memory(out, array, max_work=100_000)  # type: ignore[arg-type]
    except RuntimeError:  # too hard to tell
        return True


def _warn_if_multi_label(first_rows: np.ndarray, name: str) -> None:
    sums = [total for total in first_rows.sum(axis=-1).ravel().tolist() if total == total]
    if sum(abs(total - 1) > 0.1 for total in sums) > len(sums) / 2:
        warn(
            f"{name} normalises its result, but most rows do not sum to 1. Pass normalize=False for "
            "multi-label outputs, or normalize=True if this is what you want"
        )


class Fusion:
    """Keeps what it has prepared for each shape. It may be shared between threads, and pickled."""

    def __init__(self, name: str, parameters: tuple, normalize: bool | None, nan_policy: str) -> None:
        self.rule, self.parameters, self.omit = RULES[name], parameters, omits(nan_policy)
        self._arguments = name, parameters, normalize, nan_policy
        if normalize is not None and not isinstance(normalize, bool | np.bool_):
            raise TypeError(f"normalize must be True or False; got {normalize!r}")
        if self.rule.always_normalised and normalize is not None and not normalize:
            raise ValueError(f"{name} is always normalised; leave out normalize=False")
        default = self.rule.function.__kwdefaults__["normalize"]  # type: ignore[index]
        self._doubts_rows = normalize is None and default is None
        self.output = NORMALISED if (default is not False if normalize is None else normalize) else SUPPORTS
        self._has_pandas_parameter = any(library_of(value) == "pandas" for value in parameters)
        self._programs: dict[tuple, Program] = {}
        # Shapes and dtypes of small arrays for which no check or warning is left to run.
        self._shortcuts: dict[tuple, tuple] = {}

    def __reduce__(self) -> tuple:
        return Fusion, self._arguments

    def recipe(self, members: int, classes: int, dtype: np.dtype, output: int) -> Recipe:
        """Check the parameters against a shape. Compiles nothing."""
        check_limit("the number of classes", classes, _MOST_CLASSES, "check the order of the axes")
        if classes == 1 and output != SUPPORTS:
            raise ValueError(
                "normalising a single column would make every result 1; use ff.binary for positive-class "
                "scores, or ask for supports with normalize=False"
            )
        return self.rule.prepare(Setting(members, classes, dtype, self.omit), *self.parameters)

    def check(self, members: int, classes: int) -> None:
        self.recipe(members, classes, FLOAT64, self.output)

    def check_order(self, member_names: list[Any] | None, class_names: list[Any] | None) -> None:
        if self._has_pandas_parameter:
            for name, value in zip(self.rule.parameters, self.parameters, strict=True):
                check_label_order(value, name, member_names, class_names)

    def program(self, members: int, classes: int, dtype: np.dtype, output: int) -> Program:
        key = members, classes, dtype, output
        program = self._programs.get(key)
        if program is None:
            program = Program(self.recipe(*key), Setting(members, classes, dtype, self.omit), output)
            if len(self._programs) >= _REMEMBERED:
                self._programs.clear()
            self._programs[key] = program
        if program.recipe.warning:
            warn(program.recipe.warning)
        return program

    def apply(self, profiles: Any, member_axis: Any, out: Any, threads: Any) -> Any:
        result = self.run_small(profiles, self.output, member_axis, out, threads)
        if result is not None:
            if self._doubts_rows:
                members, classes = profiles.shape[-2:]
                first_rows = profiles.reshape(-1, members, classes)[: max(_FIRST_ROWS // members, 1)]
                _warn_if_multi_label(first_rows, self.rule.name)
            return result
        check_threads(threads)
        if is_lazy(profiles):
            if out is not None:
                raise ValueError("out cannot hold a lazy result; leave it out, or use dask.array.store")
            return self.lazily(read_lazy(profiles, member_axis, self.omit), self.output)
        return self.supports(read_profiles(profiles, member_axis, self.omit), out, threads)

    def run_small(self, profiles: Any, output: int, member_axis: Any, out: Any, threads: Any) -> np.ndarray | None:
        """The result for a small array of a shape that `run` has met. None leaves everything else to `run`."""
        if type(profiles) is not np.ndarray:
            return None
        shortcut = self._shortcuts.get((profiles.shape, profiles.strides, profiles.dtype, output))
        if (
            shortcut is None
            or not (member_axis is None or (type(member_axis) is int and member_axis in (-2, profiles.ndim - 2)))
            or not (threads is None or (type(threads) is int and threads > 0))
        ):
            return None
        run, plan, count, shape, dtype, _ = shortcut
        if out is None:
            out = np.empty(shape, dtype)
        elif not (type(out) is np.ndarray and out.shape == shape and out.dtype is dtype and out.flags.carray):
            return None
        return None if run(plan, id(profiles), count, id(out)) else out

    def _make_shortcut(self, batch: Batch, program: Program, out: np.ndarray) -> None:
        profiles = batch.data
        if type(profiles) is not np.ndarray or profiles.dtype != batch.dtype or program.recipe.warning or JIT_DISABLED:
            return
        if profiles.flags.c_contiguous and batch.count <= program.brief and batch.members <= MANY_MEMBERS:
            if len(self._shortcuts) >= _REMEMBERED:
                self._shortcuts.clear()
            run, plan = tasks.fuse_arrays.function(), program.plan_address(batch.count)
            key = profiles.shape, profiles.strides, profiles.dtype, program.output
            self._shortcuts[key] = run, plan, batch.count, out.shape, out.dtype, program

    def supports(self, batch: Batch, out: Any = None, threads: int | None = None) -> Any:
        """The rule's own result, in the kind of container that the profiles came in."""
        result = self.run(batch, self.output, out, threads)
        if self._doubts_rows and batch.count:
            _warn_if_multi_label(next(batch.blocks(_FIRST_ROWS * batch.classes))[1], self.rule.name)
        return batch.wrap(result)

    def run(self, batch: Batch, output: int, out: Any = None, threads: int | None = None) -> np.ndarray:
        """Supports, probabilities or column numbers, the last being -1 where every member is absent."""
        self.check_order(batch.member_names, batch.class_names)
        program = self.program(batch.members, batch.classes, batch.dtype, output)
        each, dtype = ((), _LABEL) if output == LABELS else ((batch.classes,), batch.dtype)
        if out is None:
            out = np.empty((*batch.leading, *each), dtype)
        else:
            check_out(out, (*batch.leading, *each), dtype, batch.arrays())
        if not batch.count:
            return out
        if out.flags.c_contiguous and out.flags.aligned:
            self._fill(program, batch, np.asarray(out).reshape(batch.count, *each), threads)
            self._make_shortcut(batch, program, out)
            return out
        for index, _ in block_indices(batch.leading, max(BLOCK_VALUES // batch.classes, 1)):
            try:
                out[index] = self.run(batch.select(index), output, None, threads)
            except ValueError:  # it would count samples from the block's start
                raise batch.explain_bad_value(self.omit) from None
        return out

    def _fill(self, program: Program, batch: Batch, out: np.ndarray, threads: int | None) -> None:
        if JIT_DISABLED:
            for start, block in batch.checked_blocks(self.omit):
                out[start : start + len(block)] = self._by_reference(block, program.output)
            return
        for start, stop, sources in batch.pieces():
            if program.run(sources, out[start:stop], threads) is not None:
                raise batch.explain_bad_value(self.omit)

    def _by_reference(self, block: np.ndarray, output: int) -> np.ndarray:
        from fastfusion import reference

        twin, nan_policy = getattr(reference, self.rule.name), "omit" if self.omit else "raise"
        parameters = dict(zip(self.rule.parameters, self.parameters, strict=True))
        result = twin(block, **parameters, normalize=output != SUPPORTS, nan_policy=nan_policy, member_axis=1)
        return np.where(np.isnan(result[:, 0]), -1, result.argmax(axis=1)) if output == LABELS else result

    def lazily(self, batch: LazyBatch, output: int) -> Any:
        self.check_order(batch.member_names, None)
        members, classes = batch.array.shape[-2:]
        recipe = self.recipe(members, classes, batch.dtype, output)
        if recipe.warning:
            warn(recipe.warning)
        doubt = self._doubts_rows and output == self.output
        return batch.map(functools.partial(_fuse_chunk, self, output, doubt), batch.dtype, per_class=True)


def _fuse_chunk(fusion: Fusion, output: int, doubt: bool, chunk: np.ndarray) -> np.ndarray:
    batch = read_profiles(chunk, -2)
    # Dask already keeps every core busy.
    return fusion.supports(batch, threads=1) if doubt else fusion.run(batch, output, threads=1)


_fusions: dict[tuple, Fusion] = {}
_LARGEST_REMEMBERED = 2**16  # bytes of one parameter


def _freeze(value: Any) -> Any:
    """A key that equals another only if the parameters mean the same. Raises TypeError if there is none."""
    if type(value) is np.ndarray and value.dtype in (FLOAT64, FLOAT32, _LABEL):
        if value.nbytes <= _LARGEST_REMEMBERED:
            return value.dtype, value.shape, value.tobytes()
    elif type(value) in (list, tuple):
        if all(type(entry) in (float, int, str) for entry in value):
            return list, tuple(value)
    elif value is None or type(value) in (float, int, str) or getattr(value, "_is_small_and_frozen", False):
        return type(value), value
    raise TypeError


def fusion_of(name: str, parameters: tuple, normalize: Any, nan_policy: Any) -> Fusion:
    """Recent small parameters are recognised by value, so that a repeated call prepares nothing."""
    try:
        key = (name, normalize, nan_policy, *map(_freeze, parameters))
        fusion = _fusions.get(key)
    except TypeError:
        return Fusion(name, parameters, normalize, nan_policy)
    if fusion is None:
        copies = tuple(value.copy() if isinstance(value, np.ndarray | list) else value for value in parameters)
        fusion = Fusion(name, copies, normalize, nan_policy)
        if len(_fusions) >= _REMEMBERED:
            _fusions.clear()
        _fusions[key] = fusion
    return fusion
