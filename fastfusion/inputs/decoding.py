"""The engine's decoding on its own, for converters and fits, which want the probabilities themselves."""

from __future__ import annotations

import functools

import numpy as np

from fastfusion.engine.program import Program
from fastfusion.engine.recipe import Meaning, Recipe, Setting, Setup
from fastfusion.engine.stages.tile import Tile, kernel
from fastfusion.input_kinds import INPUT_KINDS
from fastfusion.inputs.arrays import copy_into
from fastfusion.inputs.routes import find_trip

MOST_PROGRAMS = 64  # each temperature has its own


@kernel
def _as_given(tile: Tile) -> int:
    for j in range(tile.columns):
        tile.fused[j] = tile.supports[j]
    return 0


@functools.lru_cache(maxsize=MOST_PROGRAMS)
def decoder(meaning: Meaning, classes: int, dtype: np.dtype, temperature: float | None = None) -> Program:
    """Takes each row as a profile of one member. An absent row comes out all NaN."""
    setting = Setting(1, classes, dtype, True, meaning, tempers_members=temperature is not None)
    temperatures = None if temperature is None else np.array([temperature])
    return Program(Setup(Recipe(_as_given, reach="row"), setting, temperatures))


def decode_rows(program: Program, rows: np.ndarray, out: np.ndarray, threads: int | None = None) -> None:
    """From (..., values), which hold no bad value, into (..., c)."""
    trip = find_trip(program, [rows], out)
    if trip is not None:
        trip.run(threads)
        return
    plain, results = np.empty(rows.shape, out.dtype), np.empty(out.shape, out.dtype)
    copy_into(plain, rows)
    decode_rows(program, plain, results, threads)
    out[...] = results


def logarithms(block: np.ndarray, meaning: Meaning, temperatures: np.ndarray | None) -> np.ndarray:
    """The natural logarithms, in float64, of the supports that a checked block (n, L, values) stands for."""
    logs, kind = block.astype(float), INPUT_KINDS["logits" if meaning == "scores" else meaning]
    with np.errstate(all="ignore"):
        if kind.is_binary:
            logs = np.concatenate([np.zeros_like(logs) if kind.is_logits else 1 - logs, logs], axis=2)
        if not kind.is_logits:
            np.log(logs, out=logs)
            if temperatures is None:
                return logs
        heat = 1 if temperatures is None else temperatures[:, None]
        if not kind.is_exclusive:
            margins = logs if kind.is_logits else logs - np.log1p(-block.astype(float))
            return -np.logaddexp(0, -margins / heat)
        top = logs.max(axis=2, keepdims=True)
        gaps = np.where(logs == top, 0, logs - top) / heat
        return gaps - np.log(np.exp(gaps).sum(axis=2, keepdims=True))
