"""The prepared call, which functions, combiners and scorers all run."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Hashable
from typing import Any, Literal

import numpy as np
from numpy import empty, ndarray

from fastfusion.engine.program import Program
from fastfusion.engine.recipe import Meaning, Recipe, Setting, Setup
from fastfusion.engine.runtime.compiler import JIT_DISABLED
from fastfusion.engine.runtime.threads import check_threads
from fastfusion.engine.stages.plan import LABELS, LOGARITHMS, NORMALISED, SUPPORTS, TOP
from fastfusion.errors import warn
from fastfusion.execution.formula import Formula, Names
from fastfusion.execution.preparing import set_up
from fastfusion.execution.shortcuts import Held, Shortcut, make_shortcut
from fastfusion.execution.sinks import make_sink, sink_axes
from fastfusion.execution.tensor_calls import TensorCall, holds_tensors, needs_formula, takes_formula, without_tensors
from fastfusion.execution.uncompiled import fuse_by_twins
from fastfusion.inputs import plausibility
from fastfusion.inputs.arrays import (
    FLOAT64,
    in_library,
    is_tensor,
    library_in,
    library_of,
    library_of_type,
    tensor_array,
)
from fastfusion.inputs.forms import Form, read_profiles
from fastfusion.inputs.lazy import LazySource, read_dask
from fastfusion.inputs.routes import Trip
from fastfusion.inputs.source import Source
from fastfusion.inputs.types import Fused, Profiles, Results
from fastfusion.tensors.libraries import is_compiling, outside_compiler

# "function" is the supports, but for binary input only the positive class's. A number k is the k largest
# probabilities, and then their columns. Labels are columns too, and -1 where every member is absent.
Output = Literal["supports", "function", "proba", "log_proba", "labels"] | int

_ENGINE_OUTPUTS = {"proba": NORMALISED, "log_proba": LOGARITHMS, "labels": LABELS}
_REMEMBERED = 256
_PLAIN_TYPES = frozenset([ndarray, float, int, bool, str, type(None)])
_LARGEST_COPIED_BY_JAX = 2**17  # values of input; for more, the long way's aligned result spares a copy

# The arrays in a list, a dict or a tensor; their shortcut's key; and for tensors, what makes the result one.
Unpacked = tuple[Held, Hashable, Callable[[np.ndarray], Fused] | None]


def _checked_views(tensors: tuple) -> tuple[np.ndarray, ...] | None:
    """None unless all are tensors of one type that the kernels may read."""
    if len(set(map(type, tensors))) > 1 or any(map(needs_formula, tensors)):
        return None
    is_large_jax = library_of(tensors[0]) == "jax" and tensors[0].size > _LARGEST_COPIED_BY_JAX
    return None if is_large_jax else tuple(map(tensor_array, tensors))


@functools.lru_cache(maxsize=256)
def _ways_in_and_out(kind: type) -> tuple[Callable, Callable] | None:
    """For a type of tensor: the quickest way to views of some, and the way from a result to one."""
    library = library_of_type(kind)
    if library == "torch":
        from fastfusion.tensors.torch_operations import plain_views

        return plain_views, sys.modules["torch"].from_numpy
    return (_checked_views, functools.partial(in_library, library="jax")) if library == "jax" else None


class Call:
    """A formula, for one form of input and one output. Threads may share it, and it can be pickled."""

    def __init__(self, formula: Formula, form: Form, output: Output = "supports", threads: int | None = None) -> None:
        check_threads(threads)
        if form.shape is not None and form.members is None:
            form = form._replace(any_order=not formula.depends_on_order())
        self.formula, self.form, self.output, self.threads = formula, form.checked(), output, threads
        plain = NORMALISED if formula.is_normalised else SUPPORTS
        self._output = TOP if isinstance(output, int) else _ENGINE_OUTPUTS.get(output, plain)
        is_unasked = formula.normalize is None and formula.rule.normalize is None
        normalises = is_unasked if output in ("supports", "function") else output != "labels"
        # Whether to point out rows that do not sum to 1, which could be multi-label outputs.
        self._hints = normalises and form.kind.is_distribution and form.sanity_check and not form.multi_label
        # An optimiser changes tensors in place, so nothing that was prepared from them may be kept.
        is_plain = _PLAIN_TYPES.issuperset(map(type, formula.values()))
        self._has_tensors = not is_plain and holds_tensors(formula)
        self._has_names = not is_plain and formula.has_names()
        self._programs: dict[Hashable, Program] = {}
        self._shortcuts: dict[Hashable, Shortcut] = {}

    def __reduce__(self) -> tuple:
        return Call, (self._plain_formula(), self.form, self.output, self.threads)

    def _plain_formula(self) -> Formula:
        return without_tensors(self.formula) if self._has_tensors else self.formula

    @functools.cached_property
    def _tensor_call(self) -> TensorCall:
        return TensorCall(self)

    def __call__(self, profile: Profiles | Source, out: np.ndarray | None = None) -> Fused:
        """Fuse one profile, or a batch, into `out` if that is given."""
        held: Held
        if type(profile) is ndarray:
            held, wrap = profile, None
            shortcut = self._shortcuts.get((profile.shape, profile.strides, profile.dtype))
        elif is_compiling():
            return outside_compiler(self.__call__)(profile, out)
        elif unpacked := self._unpack(profile):
            held, key, wrap = unpacked
            shortcut = self._shortcuts.get(key)
        else:
            shortcut = None
        if shortcut is not None:
            take, address, shape, dtype, _ = shortcut
            if out is None:
                result = empty(shape, dtype)
            elif type(out) is ndarray and out.shape == shape and out.dtype is dtype and out.flags.carray:
                result = out
            else:
                return self._fuse_any(profile, out)
            if not take(address, id(held), id(result)):
                return result if wrap is None or result is out else wrap(result)
        return self._fuse_any(profile, out)

    def _unpack(self, profile: Any) -> Unpacked | None:
        if type(profile) is list or type(profile) is tuple:
            held = tuple(profile)
        elif type(profile) is dict:
            names = self.form.members
            if names is None and (self._has_names or self.form.refuses_dicts):
                return None
            if names is not None and len(profile) != len(names):
                return None
            held = tuple(profile.values() if names is None else map(profile.get, names))
        else:
            ways = _ways_in_and_out(type(profile))  # type: ignore[arg-type]
            views = ways and (ways[0]((profile,)) or _checked_views((profile,)))
            if not (ways and views):
                return None
            array = views[0]
            return array, (array.shape, array.strides, array.dtype), ways[1]
        wrap = None
        if held and type(held[0]) is not ndarray:
            if type(held[0]) is list:
                return self._unpack_lists(held)
            if (ways := _ways_in_and_out(type(held[0]))) is None:  # type: ignore[arg-type]
                return None
            held, wrap = ways[0](held) or _checked_views(held) or (), ways[1]
        return (held, (len(held), held[0].shape, held[0].strides, held[0].dtype), wrap) if held else None

    def _unpack_lists(self, rows: tuple) -> Unpacked | None:
        """Only a scorer knows that they are one profile's rows."""
        return None

    def read(self, profiles: Profiles | Source) -> Source:
        return read_profiles(profiles, self.form)

    def _read_dask(self, profiles: Profiles) -> LazySource:
        return read_dask(profiles, self.form)

    def map(self, function: Callable[[Call, Any], Results], profiles: Profiles, per_class: bool = False) -> Fused:
        """`function(call, profiles)`, which needs them in memory. For Dask it runs lazily, as in `LazySource.map`."""
        if type(profiles) is not ndarray and library_in(profiles) == "dask":
            return self._read_dask(profiles).map(functools.partial(function, self), per_class)
        return function(self, profiles)

    def _fuse_any(self, profiles: Any, out: np.ndarray | None) -> Fused:
        library = library_in(profiles)
        if (library or self._has_tensors) and takes_formula(self, profiles):
            return self._tensor_call(profiles, out)
        if library == "dask":
            if out is not None:
                raise ValueError("out cannot hold a lazy result; leave it out, or use dask.array.store")
            lazy = self._read_dask(profiles)
            nothing = lazy.reader(empty((0, lazy.members, lazy.width), lazy.dtype))
            return lazy.map(self, per_class=sink_axes(self.program(nothing))[2])
        source = self.read(profiles)
        plausibility.refuse_implausible(source, self.form)
        if self.formula.rule.name == "majority_vote":
            plausibility.refuse_label_maps(source, self.form)
        result, trip = self._run(source, out)
        has_hinted = self._hint(source)
        if trip is not None and not (has_hinted or self._has_tensors or trip.program.setup.recipe.warning):
            self._add_shortcut(profiles, source, trip, result)
        if library or is_tensor(out):
            return in_library(result, library) if out is None else out
        return result if self._output in (LABELS, TOP) else source.wrap(result)

    def _hint(self, source: Source) -> bool:
        """Returns whether it warned."""
        if not (self._hints and plausibility.stray_share(source) > 0.5):
            return False
        message = (
            "most of these rows do not sum to 1, and the result is normalised, which is right if each sample has one "
            'class; for multi-label outputs pass input="multilabel"'
        )
        takes_normalize = self.output in ("supports", "function") and self.formula.rule.name != "entropies"
        warn(f"{message}, or normalize=True if this is what you want" if takes_normalize else message)
        return True

    def _add_shortcut(self, profiles: Profiles, source: Source, trip: Trip, result: np.ndarray) -> None:
        if type(profiles) is ndarray:
            unpacked: Unpacked | None = profiles, (profiles.shape, profiles.strides, profiles.dtype), None
        else:
            unpacked = self._unpack(profiles)
        if unpacked is None or unpacked[1] in self._shortcuts:
            return
        watched = list(plausibility.suspicions(source, self.form))
        if self._hints:
            watched.append(plausibility.first_row(source))
        if shortcut := make_shortcut(unpacked[0], trip, result, watched, self.threads):
            if len(self._shortcuts) >= _REMEMBERED:
                self._shortcuts.clear()
            self._shortcuts[unpacked[1]] = shortcut

    def setup(
        self,
        members: int,
        classes: int,
        dtype: np.dtype = FLOAT64,
        meaning: Meaning | None = None,
        names: tuple[Names, Names] | None = None,
        temperatures: np.ndarray | None = None,
    ) -> Setup:
        """Check the parameters against a shape, and against the members' and classes' names."""
        top = self.output if isinstance(self.output, int) else 0
        if top > classes:
            raise ValueError(f"k may be at most the number of classes, {classes}; got {top}")
        formula = self._plain_formula()
        if self._has_names:
            formula = formula.by_position(
                *(names or formula.names_or(self.form.members, self.form.classes)), self.form.omit
            )
        form = self.form
        setting = Setting(
            members,
            classes,
            dtype,
            form.omit,
            meaning or form.input,
            self._output,
            multi_label=form.multi_label,
            min_members=form.min_members,
            honours_masks=form.honours_masks,
        )
        setup = set_up(formula, setting, temperatures)
        positive_only = self.output == "function" and self.form.is_binary and setup.recipe.results is None
        return setup._replace(top=top, positive_only=positive_only)

    def recipe(self, members: int, classes: int, dtype: np.dtype = FLOAT64) -> Recipe:
        return self.setup(members, classes, dtype).recipe

    def program(self, source: Source) -> Program:
        form_key = source.members, source.classes, source.dtype, source.meaning
        key: tuple = form_key
        members = self.form.members if source.member_names is None else source.member_names
        names = members, self.form.classes if source.class_names is None else source.class_names
        if self._has_names or source.temperatures is not None:
            key += tuple(None if part is None else tuple(part) for part in (*names, source.temperatures))
        program = self._programs.get(key)
        if program is None or self._has_tensors:
            if len(self._programs) >= _REMEMBERED:
                self._programs.clear()
            program = self._programs[key] = Program(self.setup(*form_key, names, source.temperatures))
        if program.setup.recipe.warning:
            warn(program.setup.recipe.warning)
        return program

    def run(self, source: Source, out: np.ndarray | None = None) -> np.ndarray:
        """The result as a plain array, without judging whether the input is plausible."""
        return self._run(source, out)[0]

    def _run(self, source: Source, out: np.ndarray | None) -> tuple[np.ndarray, Trip | None]:
        program = self.program(source)
        result, results_last = make_sink(program, source, out)
        if not source.count:
            return result, None
        if JIT_DISABLED:
            fuse_by_twins(self._plain_formula(), self.form, program, source, results_last)
            return result, None
        trip, threads = source.trip(program, results_last), source.threads or self.threads
        if not (trip.run(threads) if trip else source.fuse_in_blocks(program, results_last, threads)):
            raise source.explain_bad_value(self.form.omit)
        return result, trip
