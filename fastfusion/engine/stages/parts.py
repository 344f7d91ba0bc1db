"""For composite rules, whose kernels run other rules. Their own tile holds the input as it was loaded."""

from __future__ import annotations

from fastfusion.engine.runtime.compiler import inlined
from fastfusion.engine.simd.memory import advance, as_words, call_at, read_record
from fastfusion.engine.stages.plan import BAD_VALUE, CLEAN, Plan
from fastfusion.engine.stages.tile import Tile, tile_in


@inlined
def part_of(tile: Tile, number: int) -> Tile:
    """The tile of a part. All parts share one place, after the rule's own spare vectors.

    Fill its `supports` as a loader would: `Plan.width` values for each member, which is 1 for binary input.
    """
    table = as_words(read_record(Plan, tile.plan).parts)
    return tile_in(advance(tile.spare, table[0]), table[1 + number], 0, read_record(Plan, table[1 + number]).columns)


@inlined
def copy_input(tile: Tile, part: Tile) -> None:
    for k in range(tile.members * tile.stride):
        part.supports[k] = tile.supports[k]


@inlined
def run_part(part: Tile) -> int:
    """Decode, check, fuse and normalise. Where nobody is present its `fused` is finite, and means nothing."""
    plan = read_record(Plan, part.plan)
    # The table of parts serves as the route, of which only the first word is read: the length of a run.
    return BAD_VALUE if call_at(plan.driver, (part.weights, 0, 1, part.plan, plan.parts, 0, 0)) else CLEAN
