"""From a rule's recipe to compiled code that is ready to run."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fastfusion.engine.recipe import NOTHING, Setup
from fastfusion.engine.runtime.compiler import Kernel, lane_count, vector_bytes
from fastfusion.engine.runtime.tasks import address_of
from fastfusion.engine.runtime.threads import run_task
from fastfusion.engine.stages import choose, decode, driver, finish, load, logarithms, masks, repair, store, underflow
from fastfusion.engine.stages.plan import (
    LABELS,
    LOGARITHMS,
    MANY_CLASSES,
    MOST_DIRECT_MEMBERS,
    SUPPORTS,
    TAKES_ORDER,
    TAKES_SUPPORTS,
    TOP,
    Plan,
)

_PIECE_BYTES = 16384
_LOADED_PIECE_BYTES = 2**18  # reading rows in short stretches costs more than leaving the first-level cache
_BLOCK_BYTES, _DEEPEST = 4096, 8  # small tiles go through the stages several at a time
_PLANES_BYTES, _DEEPEST_PLANES = 2**17, 24  # memory serves long stretches of a plane best
_BURST_BYTES, _BURSTS_BYTES = 4096, 2**17  # from one member, and from all
_AHEAD, _AHEAD_IN_EACH = 1024, 128  # values; separate members share the first-level cache
_AHEAD_IN_PLANES = 24  # vectors
_FEW = 2  # So few samples are quicker one at a time.
_RANK_IN_A_HEAP = 150  # nanoseconds


class Layout(NamedTuple):
    """How a batch and its results lie in memory."""

    storage: str = "full"
    is_planar: bool = False
    is_stacked: bool = True  # whether a sample's members lie together
    is_out_planar: bool = False
    across_classes: bool = False
    is_dense: bool = False  # whether each member's rows follow one another, in an array of its own


class Laid(NamedTuple):
    plan: Plan
    address: int
    kept: list  # whatever the plan points at


def _applies_masks(setup: Setup) -> bool:
    recipe = setup.recipe
    return setup.setting.applies_masks and not (recipe.is_safe_to_normalise or setup.parts or recipe.results)


def _recovers_underflow(setup: Setup) -> bool:
    recipe, setting = setup.recipe, setup.setting
    may_all_underflow = not (recipe.is_safe_to_normalise and setting.kind.is_exclusive)
    would_be_missed = setting.wants_logs or (setting.normalises and may_all_underflow)
    return recipe.scales_with_input and setting.from_logits and would_be_missed


def _decoding(setup: Setup) -> list[Kernel]:
    setting, kind, stages = setup.setting, setup.setting.kind, []
    if setting.width < setting.classes:
        stages.append(decode.pair_up)
    if setting.tempers_members and not kind.is_logits:
        stages.append(decode.take_logs)
    if _applies_masks(setup):
        stages.append(masks.find_masks)
    if setting.from_logits and setup.recipe.takes == TAKES_SUPPORTS:
        stages.append(decode.softmax if kind.is_exclusive else decode.sigmoid)
    elif setting.from_logits:
        stages.append(decode.anchor if kind.is_exclusive else decode.log_sigmoid)
    return stages


def _scaling(setup: Setup) -> list[Kernel]:
    """The stages from a kernel's result to supports, probabilities or their logarithms."""
    recipe, setting, stages = setup.recipe, setup.setting, []
    is_in_logs = recipe.gives_logs or setting.wants_logs
    if _recovers_underflow(setup):
        stages.append(underflow.recover)
    elif is_in_logs and not recipe.gives_logs:
        stages.append(logarithms.to_logs)
    if _applies_masks(setup):
        stages.append(masks.veto_masked if is_in_logs or recipe.scaled else masks.zero_masked)

    if setting.output == LOGARITHMS and setting.multi_label:
        return [*stages, logarithms.logs_of_labels]
    if setting.output == LOGARITHMS:
        return [*stages, logarithms.from_logs, logarithms.log_shares]
    if is_in_logs:
        stages.append(logarithms.from_logs)
    elif recipe.scaled:
        stages.append(finish.unscale)
    if setting.normalises and not is_in_logs:
        stages.append(finish.normalise)
    if setting.multi_label and setting.output != SUPPORTS:
        stages.append(finish.settle_labels)
    return stages


def _finishing(setup: Setup, is_part: bool, across_classes: bool) -> list[Kernel]:
    setting = setup.setting
    blank = [finish.blank] if (setting.omit or setup.parts) and not is_part else []
    if setup.recipe.results is not None:
        return blank
    if setting.output == LABELS and not setting.multi_label:
        return [*_scaling(setup), finish.take_argmax if setup.costs is None else choose.by_costs]
    if setting.output == TOP:
        return [*_scaling(setup), choose.top_k_along_a_row if across_classes else choose.top_k]
    return _scaling(setup) + blank


def _addresses(stages: list[Kernel], dtype: np.dtype) -> np.ndarray:
    """A list of stages as the driver reads it, ending in 0."""
    return np.array([*(stage.address(dtype) for stage in stages), 0], np.int64)


def _scales(setup: Setup) -> tuple[np.ndarray, np.ndarray]:
    """`Plan.scales` and `Plan.double_scales`. They stay positive and finite, so that 0 and -inf keep their meaning."""
    setting = setup.setting
    unit = 1 / math.log(2) if setting.kind.is_logits else 1
    temperatures = np.ones(setting.members) if setup.temperatures is None else setup.temperatures
    wide, working = np.finfo(float), np.finfo(setting.dtype)
    with np.errstate(all="ignore"):
        scales = np.append(unit / temperatures, 1 / np.float64(setup.temperature)).clip(wide.smallest_subnormal, 1e300)
        doubled = (2 * scales).clip(float(working.smallest_subnormal), float(working.max)).astype(setting.dtype)
    return scales, doubled


class Program:
    """A setup, laid out in memory for each layout that it meets."""

    def __init__(self, setup: Setup, is_part: bool = False) -> None:
        self.setup, self._is_part = setup, is_part
        recipe, setting = setup.recipe, setup.setting
        self._parts = [Program(part, is_part=True) for part in setup.parts]
        weights = np.ones(setting.members) if recipe.weights is None else recipe.weights
        with np.errstate(under="ignore"):
            self._parameters = {
                "weights": np.ascontiguousarray(weights, setting.dtype),
                "numbers": np.ascontiguousarray(recipe.numbers, setting.dtype),
                "doubles": np.ascontiguousarray(recipe.doubles, np.float64),
                "indices": np.ascontiguousarray(recipe.indices, np.int64),
                "costs": np.ascontiguousarray(NOTHING if setup.costs is None else setup.costs, np.float64),
            }
        self._parameters["scales"], self._parameters["double_scales"] = _scales(setup)
        self._laid: dict[Layout, Laid] = {}
        self._by_value: Program | None = None

        # How many values the sink writes for each sample.
        has_one_label = setting.output == LABELS and not setting.multi_label
        self.results = recipe.results or 2 * setup.top or (1 if has_one_label else setting.classes)
        self.results = 1 if setup.positive_only else self.results
        vectors = setting.members * setting.classes / lane_count(setting.dtype)
        self.cost: float = vectors * (8 + recipe.cost + 8 * setting.from_logits) / 4  # nanoseconds for a sample
        self.cost += 2 * (setting.classes > 1) + setup.top * min(vectors / setting.members, _RANK_IN_A_HEAP)
        self.cost += sum(part.cost for part in self._parts)
        self._treats_classes_alike = recipe.reach == "column" and recipe.by_class is None and recipe.results is None
        self.takes_rows: bool = (
            recipe.reach != "profile"
            and setting.width > 1
            and not setup.positive_only
            and (setup.costs is None or setting.output != LABELS)
            and all(part.takes_rows for part in self._parts)
        )

    def by_value(self) -> Program | None:
        """This program for a single column, if it treats every class alike and alone.

        The classes can then be taken as more samples, or the negative class be left out.
        """
        setting = self.setup.setting
        # A softmax ties a row's classes together, and so do normalising and a NaN that makes the whole row absent.
        is_alone = setting.kind.link == "sigmoid" or not setting.from_logits
        is_whole = self.setup.positive_only if setting.width < setting.classes else not self.setup.positive_only
        is_row_needed = setting.output != SUPPORTS or (setting.omit and setting.width > 1)
        if self._by_value is None and is_alone and self._treats_classes_alike and is_whole and not is_row_needed:
            single = setting._replace(
                classes=1, meaning="multilabel_logits" if setting.from_logits else "probabilities"
            )
            self._by_value = Program(self.setup._replace(setting=single, positive_only=False))
        return self._by_value

    def prefers_rows(self, samples: float) -> bool:
        return self.takes_rows and (samples <= _FEW or self.setup.setting.classes >= MANY_CLASSES)

    def compile(self, storages: Iterable[str] = ("full",)) -> None:
        """Compile or load what each layout needs, so that no later call waits."""
        for program, storage in itertools.product(filter(None, (self, self.by_value())), storages):
            program.lay_out(Layout(storage, across_classes=program.takes_rows))
            program.lay_out(Layout(storage, is_stacked=False, is_dense=program.setup.setting.width > 1))
            for is_planar in (False, True):
                program.lay_out(Layout(storage, is_planar, not is_planar, is_planar))

    def lay_out(self, layout: Layout) -> Laid:
        """Compiles or loads whatever the layout needs."""
        if layout not in self._laid:
            # Of two threads' plans the first stays, since its address may be in use.
            self._laid.setdefault(layout, self._make_plan(layout))
        return self._laid[layout]

    def _shape(self, layout: Layout, spare_for_parts: int) -> dict[str, int]:
        """The plan's fields that place things in a block."""
        recipe, setting, across = self.setup.recipe, self.setup.setting, layout.across_classes
        members, lanes = setting.members, lane_count(setting.dtype)
        columns = piece = math.ceil(setting.classes / lanes) if across else setting.classes
        # A NaN anywhere in a row makes all of it absent, and a softmax needs all of it too.
        loads_pieces = across and not (setting.omit or setting.from_logits or self._is_part)
        if recipe.reach == "column":
            fitting = max((_LOADED_PIECE_BYTES if loads_pieces else _PIECE_BYTES) // (members * vector_bytes()), 2)
            piece = math.ceil(columns / math.ceil(columns / fitting))  # The pieces are of about equal size.
        loaded = piece if loads_pieces else columns
        stride = loaded | 1 if across else columns  # an odd stride spreads rows over the cache's sets
        keeps_logits = _recovers_underflow(self.setup)
        has_logs = recipe.gives_logs or setting.wants_logs or keeps_logits
        # Each area's size in vectors. A float64 value for each lane takes two.
        sizes = {
            "weights": members + 2,
            "fused": max(columns, recipe.results or 0),
            "exponents": 2 * columns,
            "logs": 2 * columns if has_logs else 0,
            "anchors": 4 * members if recipe.takes != TAKES_SUPPORTS or keeps_logits else 0,
            "coming": members // (vector_bytes() // 8) + 1 if setting.from_logits else 0,
            "has_masks": 1 if _applies_masks(self.setup) else 0,
            "partial_sums": 2 * lanes if setting.classes >= MANY_CLASSES and not across else 0,
            "masks": columns if _applies_masks(self.setup) else 0,
            "kept_logits": members * stride if keeps_logits else 0,
            "top": math.ceil(2 * self.setup.top / lanes) if across else 2 * self.setup.top,
            "supports": members * stride,
            "spare": self._rule_spare(stride) + spare_for_parts,
        }
        *starts, end = itertools.accumulate(sizes.values(), initial=0)
        at = {f"at_{name}": start for name, start in zip(sizes, starts, strict=True)}
        at_top, _ = at.pop("at_top"), at.pop("at_weights")
        at["at_results"] = at_top if self.setup.top else at["at_fused"] + self.setup.positive_only

        tile_bytes = members * columns * vector_bytes()
        if across or self._is_part or self._parts:
            depth = 1
        elif layout.is_planar:
            depth = recipe.depth or min(max(_PLANES_BYTES // tile_bytes, 1), _DEEPEST_PLANES)
        else:
            depth = recipe.depth or min(max(_BLOCK_BYTES // tile_bytes, 1), _DEEPEST)
        direct_depth = depth
        if self._direct(layout) and not across:  # It leaves the supports in memory, so more tiles fit in the cache.
            direct_depth = max(depth, min(_PLANES_BYTES // tile_bytes, _DEEPEST))
        shape = {"columns": columns, "stride": stride, "loaded": loaded, "piece": piece, "pitch": end | 1}
        scratch_bytes = (end | 1) * direct_depth * vector_bytes()
        return {**at, **shape, "depth": depth, "direct_depth": direct_depth, "scratch_bytes": scratch_bytes}

    def _rule_spare(self, stride: int) -> int:
        recipe = self.setup.recipe
        return recipe.spare + (self.setup.setting.members * stride if recipe.spare_like_supports else 0)

    def _by_class(self, columns: int, across_classes: bool) -> np.ndarray:
        rows, lanes = self.setup.recipe.by_class, lane_count(self.setup.setting.dtype)
        if rows is None:
            return NOTHING
        if across_classes:
            padded = np.pad(rows, [(0, 0), (0, columns * lanes - rows.shape[1])])
            return np.ascontiguousarray(padded.reshape(-1, columns, lanes).transpose(1, 0, 2), np.float64)
        return np.ascontiguousarray(rows.T.repeat(lanes, axis=1), np.float64)

    def _loader_and_sink(self, layout: Layout, depth: int) -> tuple[Kernel, int, Kernel | None]:
        """The loader, how far it prefetches, and the sink."""
        setting, loaders = self.setup.setting, load.LOADERS[layout.storage]
        if self._is_part:
            return load.in_place, 0, None
        if setting.output == LABELS:
            sink = store.labels
        elif layout.across_classes:
            sink = store.along_a_row
        else:
            sink = store.planar if layout.is_out_planar else store.interleaved
        if layout.across_classes:
            burst = min(_BURST_BYTES, _BURSTS_BYTES // setting.members) // (setting.classes * setting.dtype.itemsize)
            return loaders.along_rows, burst.bit_length(), sink
        if layout.is_planar:
            return loaders.planar, _AHEAD_IN_PLANES * lane_count(setting.dtype), sink
        if self._is_loaded_untransposed(layout):
            return (
                loaders.untransposed,
                max(depth * setting.classes, _AHEAD_IN_PLANES) * lane_count(setting.dtype),
                sink,
            )
        return loaders.interleaved, _AHEAD if layout.is_stacked else _AHEAD_IN_EACH, sink

    def _direct(self, layout: Layout) -> Kernel | None:
        recipe, setting = self.setup.recipe, self.setup.setting
        needs_decoding = recipe.takes == TAKES_SUPPORTS and _decoding(self.setup)
        if layout.storage != "full" or self._is_part or needs_decoding or setting.members > MOST_DIRECT_MEMBERS:
            return None
        if layout.across_classes:
            return recipe.from_rows if setting.classes >= MANY_CLASSES else None
        if layout.is_planar:
            return recipe.from_planes
        return recipe.from_samples if setting.width > 1 and (layout.is_stacked or layout.is_dense) else None

    def _is_loaded_untransposed(self, layout: Layout) -> bool:
        setting = self.setup.setting
        is_plain = not (self.setup.recipe.scaled or setting.omit or setting.from_logits)
        return layout.is_dense and is_plain and self._treats_classes_alike and not self._direct(layout)

    def _make_plan(self, layout: Layout) -> Laid:
        setup, recipe, setting = self.setup, self.setup.recipe, self.setup.setting
        parts = [part.lay_out(Layout(across_classes=layout.across_classes)) for part in self._parts]
        shape = self._shape(layout, max((part.plan.pitch + 1 for part in parts), default=0))
        loader, ahead, sink = self._loader_and_sink(layout, shape["depth"])
        kernels = {
            "driver": driver.drive,
            "direct": self._direct(layout),
            "after_direct": self._direct(layout) and recipe.after_direct,
            "load": loader,
            "repair": None if parts else repair.omit_absent if setting.omit else repair.clip_rounding,
            "sort": recipe.sort,
            "rule": recipe.kernel,
            "store": sink,
        }
        decoding, finishing = [] if parts else _decoding(setup), _finishing(setup, self._is_part, layout.across_classes)
        is_fetching = decode.softmax in decoding or (decode.anchor in decoding and recipe.takes != TAKES_ORDER)
        fetches_later = is_fetching and setting.width > 1 and not layout.is_planar
        arrays = {
            **self._parameters,
            "decode": _addresses(decoding, setting.dtype),
            "finish": _addresses([finish.transpose] * self._is_loaded_untransposed(layout) + finishing, setting.dtype),
            "by_class": self._by_class(shape["columns"], layout.across_classes),
            "parts": np.array([self._rule_spare(shape["stride"]) + 1, *(part.address for part in parts)], np.int64),
        }
        plan = Plan(
            **shape,
            **{name: kernel.address(setting.dtype) if kernel else 0 for name, kernel in kernels.items()},
            **{name: address_of(array) for name, array in arrays.items()},
            members=setting.members,
            classes=setting.classes,
            width=setting.width,
            itemsize=setting.dtype.itemsize,
            across_classes=layout.across_classes,
            results=self.results,
            by_class_rows=0 if recipe.by_class is None else len(recipe.by_class),
            cost_rows=len(np.atleast_2d(self._parameters["costs"])),
            ahead=ahead,
            fetches_later=fetches_later,
            takes=recipe.takes,
            margins=setting.kind.is_logits,
            is_softmax=setting.kind.is_exclusive,
            keeps_logits=_recovers_underflow(setup),
            blank_is_even=setting.meaning == "scores" or not setting.kind.is_logits,
            fill=recipe.fill,
            rescale=recipe.rescale,
            scaled=recipe.scaled,
            output=setting.output,
            normalises=setting.normalises,
            wants_logs=setting.wants_logs,
            min_members=setting.min_members if setting.omit else 1,
            sums_by_lanes=setting.classes >= MANY_CLASSES and recipe.reach != "profile",
        )
        record = np.array(plan, np.int64)
        return Laid(plan, address_of(record), [record, arrays])

    def run(self, layout: Layout, route: np.ndarray, samples: int, threads: int | None) -> bool:
        """Whether every value was good."""
        plan, address, _ = self.lay_out(layout)
        arguments = address, address_of(route), 0, 0
        block = 1 if layout.across_classes else plan.direct_depth * lane_count(self.setup.setting.dtype)
        return run_task(plan.driver, arguments, samples, self.cost, plan.scratch_bytes, threads, block=block) is None
