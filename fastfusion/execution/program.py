"""From a rule's recipe to compiled code that is ready to run."""

from __future__ import annotations

import numpy as np

from fastfusion.engine.runtime import tasks
from fastfusion.engine.runtime.compiler import lane_count, vector_bytes
from fastfusion.engine.runtime.threads import run_task
from fastfusion.engine.stages import driver, finish, repair
from fastfusion.engine.stages.plan import MANY_CLASSES, SUPPORTS, Plan
from fastfusion.execution.recipe import NOTHING, Recipe, Setting

_PIECE_BYTES = 16384
_BURST_BYTES, _BURSTS_BYTES = 4096, 2**17  # from one member, and from all
_BRIEF = 20_000  # nanoseconds for which the GIL may be kept


class Program:
    """A recipe laid out in memory for one setting, one kind of output and both layouts."""

    def __init__(self, recipe: Recipe, setting: Setting, output: int) -> None:
        self.recipe, self.setting, self.output = recipe, setting, output
        dtype = setting.dtype
        weights = np.ones(setting.members) if recipe.weights is None else recipe.weights
        with np.errstate(under="ignore"):
            self._parameters = [
                np.ascontiguousarray(weights, dtype),
                np.ascontiguousarray(recipe.numbers, dtype),
                np.ascontiguousarray(recipe.doubles, np.float64),
                np.ascontiguousarray(recipe.indices, np.int64),
            ]
        self._plans: dict[bool, tuple[Plan, int, tuple]] = {}

        lanes = lane_count(dtype)
        self.cost = 2 + setting.members * setting.classes / lanes * (8 + recipe.cost) / 4
        # The largest batch that takes lanes across classes, and the largest that may keep the GIL.
        self._few: float = 0 if recipe.reach == "profile" else 2
        if recipe.reach != "profile" and setting.classes >= MANY_CLASSES:
            self._few = np.inf
        self.brief = int(_BRIEF / self.cost) if self._few or self.cost * lanes < _BRIEF else 0

    def compile(self) -> None:
        """Ready every size of batch."""
        self._plan(1)
        self._plan(2**62)

    def plan_address(self, count: int) -> int:
        """Compiles or loads whatever a batch of `count` samples needs."""
        return self._plan(count)[1]

    def _plan(self, count: int) -> tuple[Plan, int, tuple]:
        across_classes = count <= self._few
        if across_classes not in self._plans:
            # Of two threads' plans the first stays, since its address may be in use.
            self._plans.setdefault(across_classes, self._make_plan(across_classes))
        return self._plans[across_classes]

    def _make_plan(self, across_classes: bool) -> tuple[Plan, int, tuple]:
        recipe, (members, classes, dtype, omit) = self.recipe, self.setting
        lanes = lane_count(dtype)
        columns = piece = -(-classes // lanes) if across_classes else classes
        # A NaN anywhere in a row makes all of it absent, so then rows must be loaded whole.
        if recipe.reach == "column" and not (across_classes and omit):
            fitting = max(_PIECE_BYTES // (members * vector_bytes()), 2)
            piece = -(-columns // -(-columns // fitting))
        stride = piece | 1 if across_classes else classes  # an odd stride spreads rows over the cache's sets
        spare = recipe.spare + recipe.spare_like_supports * members * stride

        by_class: np.ndarray = NOTHING
        if recipe.by_class is not None and across_classes:
            padded = np.pad(recipe.by_class, [(0, 0), (0, columns * lanes - classes)])
            by_class = padded.reshape(-1, columns, lanes).transpose(1, 0, 2)
        elif recipe.by_class is not None:
            by_class = recipe.by_class.T.repeat(lanes, axis=1)
        by_class = np.ascontiguousarray(by_class, np.float64)

        weights, numbers, doubles, indices = map(tasks.address_of, self._parameters)
        plan = Plan(
            driver=(driver.across_classes if across_classes else driver.across_samples).address(dtype),
            scratch_bytes=driver.scratch_vectors(members, columns, stride, spare) * vector_bytes(),
            members=members,
            classes=classes,
            itemsize=dtype.itemsize,
            piece=piece,
            burst_bits=(min(_BURST_BYTES, _BURSTS_BYTES // members) // (classes * dtype.itemsize)).bit_length(),
            sort=recipe.sort.address(dtype) if recipe.sort else 0,
            rule=recipe.kernel.address(dtype),
            repair=(recipe.repair or (repair.omit_absent if omit else repair.clip_rounding)).address(dtype),
            finish=finish.finish.address(dtype) if omit or recipe.scaled or self.output != SUPPORTS else 0,
            weights=weights,
            numbers=numbers,
            doubles=doubles,
            indices=indices,
            by_class=tasks.address_of(by_class),
            by_class_rows=0 if recipe.by_class is None else len(recipe.by_class),
            output=self.output,
            scaled=recipe.scaled,
            fill=recipe.fill,
            rescale=recipe.rescale,
        )
        record = np.array(plan, np.int64)
        return plan, tasks.address_of(record), (record, by_class)

    def run(self, sources: np.ndarray, out: np.ndarray, threads: int | None) -> int | None:
        """Fuse into the contiguous `out`. Returns None, or a sample at or shortly before a bad value."""
        plan, address, _ = self._plan(len(out))
        arguments = address, tasks.address_of(sources), len(sources), tasks.address_of(out)
        return run_task(plan.driver, arguments, len(out), self.cost, plan.scratch_bytes, threads)
