"""Time and peak memory of `fastfusion fuse` and `fit`, from file to file."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fastfusion.cli import main
from fastfusion.io import Writer

MEMBERS, CLASSES = 5, 10
FORMATS = ("npy", "parquet", "csv")
_STEP = 100_000


def _scores(ids: np.ndarray, seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    random = np.random.default_rng(seed)
    for batch in np.split(ids, range(_STEP, len(ids), _STEP)):
        draws = random.standard_exponential((len(batch), CLASSES), np.float32)
        # A sample's id fixes its class, so that the members agree as real ones do.
        draws[np.arange(len(draws)), batch % CLASSES] += 3
        yield batch, draws / draws.sum(axis=1, keepdims=True)


def write_member(path: Path, ids: np.ndarray, seed: int) -> str:
    """One member's float32 scores. Tables also get the ids."""
    with Writer(path, [f"class_{j}" for j in range(CLASSES)], id_column="id") as writer:
        for batch, scores in _scores(ids, seed):
            writer.write(scores, batch)
    return str(path)


def write_ensemble(folder: Path, extension: str, rows: int, shuffled: bool = False) -> list[str]:
    """A file for each member. If `shuffled`, each has its own order of ids."""
    return [
        write_member(
            folder / f"{'shuffled' if shuffled else 'aligned'}_{rows}_{member}.{extension}",
            np.random.default_rng(member).permutation(rows) if shuffled else np.arange(rows),
            member,
        )
        for member in range(MEMBERS)
    ]


def _run(*words: Any) -> None:
    if main([*map(str, words), "--quiet"]):
        raise RuntimeError(f"fastfusion {words[0]} failed")


class Fuse:
    """Aligned files. Memory should be the same for both lengths."""

    params = (FORMATS, (250_000, 1_000_000))
    param_names = ("format", "rows")
    timeout = 300

    def setup_cache(self) -> dict[tuple[str, int], list[str]]:
        return {(kind, n): write_ensemble(Path.cwd(), kind, n) for kind in FORMATS for n in self.params[1]}

    def time_fuse(self, files: dict[tuple[str, int], list[str]], kind: str, rows: int) -> None:
        _run("fuse", *files[kind, rows], "--rule", "mean", "-o", f"fused.{kind}")

    def peakmem_fuse(self, files: dict[tuple[str, int], list[str]], kind: str, rows: int) -> None:
        self.time_fuse(files, kind, rows)


class Join:
    """Files that each have their own order of ids."""

    params = (("parquet", "csv"),)
    param_names = ("format",)
    timeout = 300

    def setup_cache(self) -> dict[str, list[str]]:
        return {kind: write_ensemble(Path.cwd(), kind, 250_000, shuffled=True) for kind in self.params[0]}

    def time_join(self, files: dict[str, list[str]], kind: str) -> None:
        _run("fuse", *files[kind], "--rule", "mean", "-o", f"joined.{kind}")

    def peakmem_join(self, files: dict[str, list[str]], kind: str) -> None:
        self.time_join(files, kind)


class Fit:
    """A fit from sums, which streams."""

    timeout = 300

    def setup_cache(self) -> list[str]:
        rows = 1_000_000
        np.save("labels.npy", np.arange(rows) % CLASSES)
        return [*write_ensemble(Path.cwd(), "npy", rows), "--truth", os.path.abspath("labels.npy")]

    def time_fit(self, files: list[str]) -> None:
        _run("fit", *files, "--combiner", "decision_templates", "-o", "model.ffm")

    def peakmem_fit(self, files: list[str]) -> None:
        self.time_fit(files)
