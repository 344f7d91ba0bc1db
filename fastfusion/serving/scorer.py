"""Scoring one profile at a time, in about a microsecond."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Literal, NoReturn, Protocol

import numpy as np
from numpy.typing import DTypeLike

from fastfusion.engine.program import Program
from fastfusion.engine.recipe import Setup
from fastfusion.engine.runtime import tasks
from fastfusion.engine.runtime.compiler import JIT_DISABLED
from fastfusion.engine.stages import entries
from fastfusion.errors import BadValue, ImplausibleInput, warn
from fastfusion.execution import glance
from fastfusion.execution.call import Call, Output, Unpacked
from fastfusion.execution.formula import is_mutable
from fastfusion.execution.labelling import labels_of
from fastfusion.execution.tensor_calls import TensorCall, needs_formula
from fastfusion.exporting import public
from fastfusion.inputs.arrays import FLOAT32, FLOAT64, entries_of, is_tensor, real_array
from fastfusion.inputs.checks import choice
from fastfusion.inputs.forms import Form
from fastfusion.inputs.requests import read_request, stack_rows
from fastfusion.inputs.source import Source
from fastfusion.inputs.types import Fused, Name, Profiles
from fastfusion.tensors.libraries import is_compiling, outside_compiler

if TYPE_CHECKING:
    from fastfusion.rules.signatures import ArrayT, ProfilesOf

_COMPILED: set[Hashable] = set()  # the kinds of scorer whose kernels this process has ready


class Model(Protocol):
    """What a scorer needs of a combiner."""

    def _call(self, output: Output) -> Call: ...


def precisions(dtype: DTypeLike | None) -> tuple[np.dtype, ...]:
    if dtype is None:
        return FLOAT32, FLOAT64
    if np.dtype(dtype) not in (FLOAT32, FLOAT64):
        raise ValueError(f"dtype must be float32, float64, or None to follow the input; got {dtype!r}")
    return (np.dtype(dtype),)


def profile_shape(form: Form, shape: tuple[int, int] | None, what: str = "a scorer") -> tuple[int, int]:
    shape = form.shape if shape is None else shape
    if shape is None:
        raise ValueError(f"{what} for an unfitted rule needs shape=(members, classes), or a fit to learn that from")
    if np.shape(shape) != (2,) or np.asarray(shape).dtype.kind not in "iu" or min(shape) < 1:
        raise ValueError(f"shape must be (members, classes), two positive whole numbers; got {shape!r}")
    if form.is_binary and shape[1] != 2:
        raise ValueError(f"for input={form.input!r}, shape must be (members, 2); got {shape!r}")
    form.check_shape(*shape)
    return int(shape[0]), int(shape[1])


def _as_python(label: Name) -> Name:
    """NumPy's times stay as they are, since `item` would turn some into plain numbers."""
    return label.item() if isinstance(label, np.generic) and label.dtype.kind not in "Mm" else label


def _may_overlap(out: np.ndarray | None, request: Profiles) -> bool:
    """A copy of the request would hide that the result is about to overwrite it."""
    if out is None:
        return False
    arrays = [row for row in entries_of(request) if type(row) is np.ndarray]
    return any(type(out) is not np.ndarray or np.may_share_memory(array, out) for array in arrays)


def _kernels_of(setup: Setup) -> Hashable:
    """All that decides which kernels a setup runs: everything in it but its numbers."""
    choices = [None if isinstance(field, np.ndarray | float) else field for field in setup.recipe]
    shapes = [getattr(field, "shape", None) for field in (setup.recipe.by_class, setup.costs)]
    return *choices, *shapes, setup.setting, *dict.fromkeys(map(_kernels_of, setup.parts))


def _private_copy(model: Model, output: Output) -> tuple[Model, Call]:
    """A fit replaces a model's state and never writes to it, so only parameters may need a deep copy."""
    model = copy.copy(model)
    call = model._call(output)
    values = [value for value in call.formula.values() if is_mutable(value)]
    if not values:
        return model, call
    # A tensor that carries a gradient cannot be copied as it is, and only its values are needed.
    arrays = {id(tensor): real_array(tensor, "a parameter").copy() for tensor in filter(is_tensor, values)}
    model = copy.deepcopy(model, arrays)
    return model, model._call(output)


class _Requests(Call):
    """A call for one shape, on the calling thread, that is compiled beforehand and takes requests."""

    def __init__(self, call: Call, dtype: DTypeLike | None, shape: tuple[int, int] | None) -> None:
        self._cast, self._shape = None if dtype is None else precisions(dtype)[0], profile_shape(call.form, shape)
        super().__init__(call.formula, call.form._replace(shape=self._shape), call.output, 1)
        self._row_shape = () if self.form.is_binary else self._shape[1:]
        member_axes = None, 0, -1 - len(self._row_shape)
        self._are_rows_first = self.form.member_axis in member_axes and self.form.class_axis in (None, -1)

    @functools.cached_property
    def _tensor_call(self) -> TensorCall:
        return TensorCall(self, takes_rows=True, dtype=self._cast)

    def programs(self) -> dict[np.dtype, Program]:
        """One for each precision that it takes."""
        found = {}
        for precision in precisions(self._cast):
            try:
                program = Program(self.setup(*self._shape, precision))
            except ValueError:  # Parameters may fit only in float64. Then a float32 profile is refused when it comes.
                if self._cast is not None or precision == FLOAT64:
                    raise
            else:
                found[precision] = self._programs.setdefault((*self._shape, precision, self.form.input), program)
        return found

    def compile(self) -> None:
        programs = self.programs()
        if not JIT_DISABLED:
            tasks.work_serially.function()
            entries.take_shortcut.function()
            for look, precision in glance.kernels_for(self.form.kind):
                look.handle(precision)
            for program in programs.values():
                program.compile()

    def _hint(self, source: Source) -> bool:
        """A service hears it for its first batch only."""
        super()._hint(source)
        self._hints &= not source.count
        return False

    def _unpack_lists(self, rows: tuple) -> Unpacked | None:
        try:
            array = np.array(rows)
        except ValueError:
            return None
        if array.dtype != FLOAT64 or array.shape != self._shape or self.form.is_binary or not self._are_rows_first:
            return None
        if self._cast == FLOAT32 or len(set(map(type, rows))) > 1:
            return None
        return array, (array.shape, array.strides, array.dtype), None

    def _fuse_any(self, profiles: Profiles, out: np.ndarray | None) -> Fused:
        plain = None if _may_overlap(out, profiles) else self._plain(profiles)
        if plain is not None:
            # A refusal is made again below, where it has the caller's names and values.
            with contextlib.suppress(BadValue, ImplausibleInput):
                return self(plain, out)
        return super()._fuse_any(profiles, out)

    def _plain(self, profile: Profiles) -> np.ndarray | None:
        """One profile as the array that the shortcut takes, where it is not that yet and can cheaply be."""
        if type(profile) is not np.ndarray:
            array = stack_rows(profile, self.form, self._row_shape, self._cast)
        elif profile.flags.c_contiguous and (self._cast is None or profile.dtype == self._cast):
            return None
        else:
            array = profile
        if array is None or array.shape != (self._shape[0], *self._row_shape) or not self._are_rows_first:
            return None
        if self._cast == FLOAT32 and array.dtype == FLOAT64:
            with np.errstate(all="ignore"):
                return array.astype(FLOAT32, order="C")
        return np.ascontiguousarray(array, self._cast) if array.dtype in (FLOAT64, FLOAT32) else None

    def read(self, profiles: Profiles | Source) -> Source:
        source = read_request(profiles, self.form)
        source.dtype = source.dtype if self._cast is None else self._cast
        return source

    def _read_dask(self, profiles: Profiles) -> NoReturn:
        raise TypeError("a scorer takes arrays in memory; use the model's predict_proba for a Dask array")


@public
class Scorer:
    """A model made ready to answer one request at a time. `model.scorer()` makes one.

    Call it on one profile, as an array (L, c) or a list or dict with a row for each member, or on a batch. Every
    call is checked. Threads may share a scorer, and a later fit of the model does not change it.

    Examples
    --------
    >>> scorer = ff.FixedRule("median").scorer(shape=(3, 2))
    >>> scorer([[0.2, 0.8], [0.6, 0.4], [0.7, 0.3]])
    array([0.6, 0.4])
    >>> scorer.label([[0.2, 0.8], [0.6, 0.4], [0.7, 0.3]])
    0
    """

    def __init__(
        self,
        model: Model,
        dtype: DTypeLike | None,
        shape: tuple[int, int] | None,
        output: Literal["proba", "supports", "log_proba"],
    ) -> None:
        choice(output, "output", ("proba", "supports", "log_proba"))
        self._model, call = _private_copy(model, output)
        self._requests = requests = _Requests(call, dtype, shape)
        self._shortcuts, self._unpack, self._fuse_any = requests._shortcuts, requests._unpack, requests._fuse_any
        setup = requests.setup(*requests._shape, precisions(dtype)[-1])
        if setup.recipe.warning:
            warn(setup.recipe.warning)
        # A model that keeps learning needs new scorers often, and they all run the same kernels.
        kernels = _kernels_of(setup), requests._cast
        if kernels not in _COMPILED:
            requests.compile()
            if requests._shape[1] > 1:
                self._labelling.compile()
            _COMPILED.add(kernels)

    @functools.cached_property
    def _labelling(self) -> _Requests:
        return _Requests(self._model._call("labels"), self._requests._cast, self._requests._shape)

    @functools.cached_property
    def _labels(self) -> list[Name] | None:
        classes = self._requests.form.classes
        return None if classes is None else list(map(_as_python, classes))

    if TYPE_CHECKING:

        def __call__(self, profile: ProfilesOf[ArrayT], out: ArrayT | None = None) -> ArrayT:
            """Fuse one profile, or a batch, into `out` if that is given."""

    else:  # The method is borrowed with the three attributes that it reads, since forwarding would cost time.
        __call__ = Call.__call__

    def __reduce__(self) -> tuple:
        return Scorer, (self._model, self._requests._cast, self._requests._shape, self._requests.output)

    def __repr__(self) -> str:
        members, classes = self._requests._shape
        return f"<scorer of {self._model!r} for {members} members and {classes} classes>"

    def label(self, profile: Profiles) -> Fused:
        """What `predict` gives: one class for one profile, or an array for a batch."""
        if is_compiling():
            return outside_compiler(self.label)(profile)
        call = self._labelling
        columns = call(profile)
        is_one = columns.ndim == 0 and (type(columns) is np.ndarray or not needs_formula(columns))
        if is_one and (column := columns.item()) >= 0:
            if self._labels is not None:
                return self._labels[column]
            if type(profile) is np.ndarray or type(columns) is not np.ndarray:
                return column
        return _as_python(labels_of(columns, self._requests.form, call, profile))

    @functools.cached_property
    def kernel(self) -> Callable[[np.ndarray, np.ndarray], int]:
        """`kernel(profile, out) -> status`, for the caller's own `@njit` or `prange` code.

        `profile` is (L, c) and `out` is (c,), or they are (n, L, c) and (n, c); a binary profile has no
        axis c. Both are C-contiguous and of one precision. The status is 0 for success, 1 for a bad value or
        probabilities in place of logits, 2 for arrays of the wrong shape or layout or that overlap, and 3 for no
        memory. `out` is valid only after 0.
        """
        from fastfusion.serving.embedding import make_kernel

        return make_kernel(self, self._requests, self._requests.programs())
