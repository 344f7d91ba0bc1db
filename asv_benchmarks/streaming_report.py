"""Measure `fastfusion fuse` against Polars, its memory on longer files, and its answer on a live pipe.

Five members give ten float32 scores a sample. It needs Linux, the cli extra and 1 GB in the temporary folder.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl
from benchmarks.streaming import MEMBERS, write_ensemble, write_member
from reporting import Finding, report_findings

from fastfusion.cli import main

ROWS = 500_000
FUSE = [sys.executable, "-m", "fastfusion", "fuse", "--rule", "mean", "--quiet"]


def _ours(files: list[str], output: Path) -> None:
    assert main([*FUSE[3:], *files, "-o", str(output)]) == 0


def _polars(files: list[str], output: Path) -> None:
    is_text = output.suffix == ".csv"
    first, *others = map(pl.read_csv if is_text else pl.read_parquet, files)
    assert all(frame["id"].equals(first["id"]) for frame in others)
    mean = sum((frame.drop("id") for frame in others), first.drop("id")) / len(files)
    fused = mean.insert_column(0, first["id"])
    (fused.write_csv if is_text else fused.write_parquet)(output)


def against_polars() -> Iterator[Finding]:
    """`fuse` on five files of 500,000 × 10, over Polars reading, comparing ids, averaging and writing"""
    for name, most in (("CSV", 1), ("Parquet", 0.8)):
        with tempfile.TemporaryDirectory() as folder:
            files, output = write_ensemble(Path(folder), name.lower(), ROWS), Path(folder, f"out.{name.lower()}")
            best = {_ours: np.inf, _polars: np.inf}
            for contender in [*best] * 5:
                output.unlink(missing_ok=True)
                os.sync()
                start = time.perf_counter()
                contender(files, output)
                best[contender] = min(best[contender], time.perf_counter() - start)
        note = f"{best[_ours]:.2f} s against {best[_polars]:.2f} s"
        yield Finding(name, [best[_ours] / best[_polars]], most, note=note)


def _peak_heap_mb(words: list[str]) -> float:
    """Resident memory that no file backs."""
    peak = 0
    with subprocess.Popen(words, stderr=subprocess.DEVNULL) as child:
        while child.poll() is None:
            with suppress(OSError, IndexError):
                peak = max(peak, int(Path(f"/proc/{child.pid}/status").read_text().split("RssAnon:")[1].split()[0]))
            time.sleep(0.02)
    assert child.returncode == 0
    return peak * 1024 / 1e6


def memory() -> Iterator[Finding]:
    """Peak heap of `fuse` on 2,000,000 samples, over 500,000"""
    for name, extension in (("CSV", "csv"), ("Parquet", "parquet"), (".npy", "npy")):
        peaks = []
        for rows in (ROWS, 4 * ROWS):
            with tempfile.TemporaryDirectory() as folder:  # One file stands for every member, and spares the disk.
                file = write_member(Path(folder, f"in.{extension}"), np.arange(rows), 0)
                if rows == ROWS:  # so that the compiler's memory is not counted
                    _ours([file] * MEMBERS, Path(folder, f"out.{extension}"))
                peaks.append(_peak_heap_mb([*FUSE, *[file] * MEMBERS, "-o", f"{folder}/out.{extension}"]))
        yield Finding(name, [peaks[1] / peaks[0]], 1.25, note=f"{peaks[1]:.0f} MB against {peaks[0]:.0f} MB")


def live_pipe() -> Iterator[Finding]:
    """Milliseconds from a line on a pipe to its answer"""
    waits = []
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*FUSE, "-", "--wide", "--id", "id"], bufsize=0, **pipes) as child:
        child.stdin.write(b"id,a,b\n")
        for row in range(201):
            start = time.perf_counter()
            child.stdin.write(b"u%d,0.25,0.75\n" % row)
            assert child.stdout.read(100).endswith(b"u%d,0.5\n" % row)
            waits.append(1000 * (time.perf_counter() - start))
    note = f"The first line waits {waits[0] / 1000:.1f} s for the process to start"
    yield Finding("Median and longest of 200", [np.median(waits[1:]), max(waits[1:])], 50, note=note)


if __name__ == "__main__":
    report_findings(__doc__, "files", [against_polars, memory, live_pipe], ["polars", "pyarrow"])
