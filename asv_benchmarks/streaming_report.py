"""Measure `fastfusion fuse` against copying, PyArrow and pandas, and its peak memory.

    python asv_benchmarks/streaming_report.py [SECTION...] [--rows N] [--folder DIR]

Five members give ten float32 scores a sample. Every contender is a process of its own, and they take turns.
"Process" is the whole of one, with Python's start and the imports. "Work" is one run in a warm process.
It needs Linux, the bench extra, and about 6 GB in the folder.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from benchmarks.streaming import FORMATS, MEMBERS, write_ensemble, write_member

# Each defines run(files, output).
FASTFUSION = """
from fastfusion.cli import main
def run(files, output):
    assert main(["fuse", *files, "--rule", "mean", "--quiet", "-o", output]) == 0
"""
COPY = """
import shutil
def run(files, output):
    for k, file in enumerate(files):
        shutil.copyfile(file, f"{output}.{k}")
"""
ARROW_CSV = """
import pyarrow.csv as csv
def run(files, output):
    for file in files:
        table = csv.read_csv(file)
    csv.write_csv(table, output)
"""
ARROW_PARQUET = """
import pyarrow.parquet as pq
def run(files, output):
    for file in files:
        table = pq.read_table(file)
    pq.write_table(table, output, {options})
"""
PANDAS = """
import pandas as pd
def run(files, output):
    (sum(pd.read_csv(file, index_col="id") for file in files) / len(files)).to_csv(output)
"""
HARNESS = """
import glob, os, sys, time
runs, output, *files = sys.argv[1:]
seconds = []
for _ in range(int(runs)):
    for earlier in glob.glob(output + "*"):
        os.remove(earlier)
    start = time.perf_counter()
    run(files, output)
    seconds.append(time.perf_counter() - start)
print(min(seconds))
"""
# For each section: its format, and each peer with its script and the most that our time may be of its.
PEERS = {
    "npy": ("npy", [("copying the input", COPY, 2.0)]),
    "parquet": (
        "parquet",
        [
            ("PyArrow's read and write", ARROW_PARQUET.format(options=""), 1.3),
            ("the same, tuned to write no dictionaries", ARROW_PARQUET.format(options="use_dictionary=False"), 1.3),
        ],
    ),
    "csv": ("csv", [("PyArrow's read and write", ARROW_CSV, 1.3)]),
    "pandas": ("csv", [("a pandas script", PANDAS, 1 / 3)]),
}
SECTIONS = [*(f"time-{name}" for name in PEERS), *(f"memory-{kind}" for kind in FORMATS), "join"]


class Cost(NamedTuple):
    work: float
    process: float
    heap_mb: float


def measure(script: str, files: list[str], runs: int = 1, watch_memory: bool = False) -> Cost:
    with tempfile.TemporaryDirectory(dir=Path(files[0]).parent) as outputs:
        command = [sys.executable, "-c", script + HARNESS, str(runs), f"{outputs}/out{Path(files[0]).suffix}", *files]
        os.sync()
        start, heap = time.perf_counter(), 0.0
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as child:
            while watch_memory and child.poll() is None:
                heap = max(heap, _heap_mb(child.pid))
                time.sleep(0.002)
            printed, complaints = child.communicate()
        if child.returncode:
            raise RuntimeError(complaints)
        return Cost(float(printed), time.perf_counter() - start, heap)


def _heap_mb(pid: int) -> float:
    """Resident memory that no file backs."""
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/status").read_text().split("RssAnon:")[1].split()[0]) * 1024 / 1e6
    return 0.0


def report_time(name: str, rows: int, repeats: int, folder: Path) -> None:
    kind, peers = PEERS[name]
    files = write_ensemble(folder, kind, rows)
    scripts = [FASTFUSION, *(script for _, script, _ in peers)]
    turns = [[measure(script, files) for script in scripts] for _ in range(repeats)]
    process = np.min([[cost.process for cost in turn] for turn in turns], axis=0)
    work = [
        (measure(script, files, repeats) if repeats > 1 else cost).work
        for script, cost in zip(scripts, turns[0], strict=True)
    ]
    for position, (peer, _, target) in enumerate(peers, 1):
        print(f"{kind} to {kind}, {rows:,} rows, against {peer} (target: at most {target:.2f}x)")
        for label, seconds in (("process", process), ("work", work)):
            ours, theirs = seconds[0], seconds[position]
            verdict = "met" if ours <= target * theirs else "MISSED"
            print(f"  {label:8}{ours:6.2f} s against {theirs:6.2f} s: {ours / theirs:.2f}x, {verdict}")


def report_memory(kind: str, rows: int, folder: Path) -> None:
    peaks = []
    for count in (rows, 10 * rows):
        # Memory does not depend on the values, so one file stands for every member and spares the disk.
        file = write_member(folder / f"member.{kind}", np.arange(count), 0)
        peaks.append(measure(FASTFUSION, [file] * MEMBERS, watch_memory=True).heap_mb)
    small, large = peaks
    met = max(peaks) < 500 and max(peaks) <= 1.2 * min(peaks)
    print(f"{kind} to {kind}, peak heap (target: under 500 MB, and the same within 20%)")
    verdict = "met" if met else "MISSED"
    print(f"  {small:.0f} MB for {rows:,} rows, {large:.0f} MB for {10 * rows:,}: {large / small:.2f}x, {verdict}")


def report_join(rows: int, folder: Path) -> None:
    for kind in ("parquet", "csv"):
        aligned, joined = (
            measure(FASTFUSION, write_ensemble(folder, kind, rows, shuffled), watch_memory=True)
            for shuffled in (False, True)
        )
        print(f"{kind} to {kind}, {rows:,} rows, every file in its own order of ids, against aligned files")
        print(f"  {joined.work:.2f} s against {aligned.work:.2f} s: {joined.work / aligned.work:.1f}x")
        extra = (joined.heap_mb - aligned.heap_mb) * 1e6 / rows
        print(f"  {joined.heap_mb:.0f} MB against {aligned.heap_mb:.0f} MB: {extra:.0f} more bytes a sample")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"by default all of: {', '.join(SECTIONS)}")
    parser.add_argument("--rows", type=int, default=2_000_000, help="memory is also measured at ten times this")
    parser.add_argument("--repeats", type=int, default=3, help="the best time of this many counts")
    parser.add_argument("--folder", help="where to put the files; by default the temporary folder")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"no such section: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:  # so that no compiling is measured
        measure(FASTFUSION, write_ensemble(Path(folder), "npy", 100))
        measure(FASTFUSION, write_ensemble(Path(folder), "csv", 100))
    for section in arguments.sections or SECTIONS:
        what, _, name = section.partition("-")
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            if what == "time":
                report_time(name, arguments.rows, arguments.repeats, Path(folder))
            elif what == "memory":
                report_memory(name, arguments.rows, Path(folder))
            else:
                report_join(arguments.rows, Path(folder))
        sys.stdout.flush()


if __name__ == "__main__":
    main()
