"""Measure `fastfusion fuse` against copying and against PyArrow, and its peak memory.

    python asv_benchmarks/streaming_report.py [FORMAT...] [--rows N] [--folder DIR] [--write docs]

Five members give ten float32 scores a sample, at N samples and at ten times as many. Every contender is a process
of its own, warmed on a small file. It needs Linux, the cli extra, about 8 GB in the folder and as much memory.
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
from benchmarks.streaming import CLASSES, FORMATS, MEMBERS, write_member
from reporting import describe_machine, markdown_table, replace_section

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
ARROW_PARQUET = """
import pyarrow.parquet as pq
def run(files, output):
    for file in files:
        table = None
        table = pq.read_table(file, memory_map=True)
    pq.write_table(table, output, use_dictionary=False, compression="none", write_statistics=False)
"""
ARROW_CSV = f"""
import pyarrow.csv as csv
types = csv.ConvertOptions(column_types={{"id": "int64"}} | {{f"class_{{j}}": "float64" for j in range({CLASSES})}})
def run(files, output):
    for file in files:
        table = None
        table = csv.read_csv(file, convert_options=types)
    csv.write_csv(table, output, csv.WriteOptions(batch_size=8192))
"""
HARNESS = f"""
import glob, os, sys, time
runs, output, small, large = sys.argv[1:]
seconds = []
for file in [small] + [large] * int(runs):
    for earlier in glob.glob(output + "*"):
        os.remove(earlier)
    start = time.perf_counter()
    run([file] * {MEMBERS}, output)
    seconds.append(time.perf_counter() - start)
print(min(seconds[1:]))
"""
PEERS = {
    "npy": (".npy", "Copying the input", COPY),
    "parquet": ("Parquet", "PyArrow", ARROW_PARQUET),
    "csv": ("CSV", "PyArrow", ARROW_CSV),
}
HEADER = ["In and out", "Samples", "fastfusion", "Against", "Its time", "Ratio", "Our peak heap"]


class Cost(NamedTuple):
    seconds: float
    heap_mb: float


def measure(script: str, small: Path, large: Path, runs: int) -> Cost:
    with tempfile.TemporaryDirectory(dir=large.parent) as outputs:
        words = [str(runs), f"{outputs}/out{large.suffix}", str(small), str(large)]
        os.sync()
        heap, pipe = 0.0, subprocess.PIPE
        with subprocess.Popen([sys.executable, "-c", script + HARNESS, *words], stdout=pipe, stderr=pipe) as child:
            while child.poll() is None:
                heap = max(heap, _heap_mb(child.pid))
                time.sleep(0.02)
            printed, complaints = child.communicate()
        if child.returncode:
            raise RuntimeError(complaints.decode())
        return Cost(float(printed), heap)


def _heap_mb(pid: int) -> float:
    """Resident memory that no file backs."""
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/status").read_text().split("RssAnon:")[1].split()[0]) * 1024 / 1e6
    return 0.0


def table_row(kind: str, rows: int, runs: int, folder: Path) -> list[str]:
    # Neither time nor memory depends on the values, so one file stands for every member and spares the disk.
    small, large = (Path(write_member(folder / f"{count}.{kind}", np.arange(count), 0)) for count in (100, rows))
    measure(FASTFUSION, small, small, 1)  # so that the compiler's memory is not counted
    name, peer, script = PEERS[kind]
    ours, theirs = (measure(own, small, large, runs) for own in (FASTFUSION, script))
    ratio = f"{ours.seconds / theirs.seconds:.2f}×"
    return [
        name,
        f"{rows:,}",
        f"{ours.seconds:.2f} s",
        peer,
        f"{theirs.seconds:.2f} s",
        ratio,
        f"{ours.heap_mb:.0f} MB",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("formats", nargs="*", metavar="FORMAT", help=f"by default all of: {', '.join(FORMATS)}")
    parser.add_argument("--rows", type=int, default=2_000_000, help="the smaller size")
    parser.add_argument("--repeats", type=int, default=3, help="at the smaller size, the best time of this many counts")
    parser.add_argument("--folder", help="where to put the files; by default the temporary folder")
    parser.add_argument("--write", type=Path, metavar="FOLDER", help="the folder of files.md")
    arguments = parser.parse_args()
    if unknown := set(arguments.formats) - set(FORMATS):
        parser.error(f"no such format: {', '.join(unknown)}")
    if arguments.write and arguments.formats:
        parser.error("--write renews the whole table, so it takes no FORMAT")
    table = []
    for kind in arguments.formats or FORMATS:
        for rows, runs in ((arguments.rows, arguments.repeats), (10 * arguments.rows, 1)):
            with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
                table.append(table_row(kind, rows, runs, Path(folder)))
            print(*table[-1], sep="  ", flush=True)
    if arguments.write:
        text = f"{markdown_table(HEADER, table)}\n\n{describe_machine('numba', 'pyarrow')}"
        replace_section(arguments.write / "files.md", "streaming", text)


if __name__ == "__main__":
    main()
