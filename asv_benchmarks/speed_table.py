"""Time every rule beside one read of its input and beside every peer, in one run.

python asv_benchmarks/speed_table.py                       # the four standard shapes, both dtypes
python asv_benchmarks/speed_table.py --shape 100000 9 20   # your own
python asv_benchmarks/speed_table.py --write docs          # renew the table and plot of docs/measurements.md
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import peers
from benchmarks.workloads import DTYPES, SHAPES, best_times, call_of, dirichlet_profiles, one_read, parameters_of
from reporting import describe_machine, figure, markdown_table, replace_section
from tqdm import tqdm

from fastfusion.rules import RULES

# In reads, for the four shapes in float32. float64 is allowed half as much again.
TARGETS = {
    **dict.fromkeys(("mean", "minimum", "maximum", "weighted_average"), (1.8, 1.4, 1.4, 1.4)),
    "product": (3.5, 2, 2, 2),
    **dict.fromkeys(("median", "trimmed_mean", "owa"), (2.5, 1.6, 2, 2.3)),
    **dict.fromkeys(("generalized_mean", "log_pool"), (7, 4.5, 4.5, 4.5)),
    "power_pool": (10.5, 6.75, 6.75, 6.75),
    **dict.fromkeys(("sugeno", "choquet"), (3.2, 1.9, 4, 5.5)),
    "decision_templates": (3, 2.5, 2.5, 8),
    "dempster_shafer": (6, 4.5, 4.5, 14),
}
_PAUSE = 0.05
_SECONDS_PER_FORM = 0.2  # so a slow form is timed once
_BRIEF = 0.002  # seconds, in which a peer's fixed costs still show
_SHARE, _FAR_BEHIND = 40, 5  # a peer that is so far behind on this share of the samples is not timed on all


class Cell(NamedTuple):
    """One rule on one input, in reads."""

    ours: float
    one_thread: float
    peers: dict[str, float]
    target: float | None


def _agrees(theirs: Any, ours: np.ndarray) -> bool:
    """Loosely, and but for a few values, since plain forms lose digits and break ties their own way."""
    return np.isclose(np.asarray(theirs), ours, rtol=2e-3, atol=1e-5).mean() > 0.999


def _time_peer(peer: str, rule: str, profiles: np.ndarray, right: np.ndarray, wrong: set[str]) -> float:
    best = np.inf
    for call in peers.calls(peer, rule, profiles, parameters_of(rule, profiles)):
        time.sleep(_PAUSE)
        with np.errstate(all="ignore"):
            start = time.perf_counter()
            theirs = call()
            seconds = [time.perf_counter() - start]
            if not _agrees(theirs, right):
                wrong.add(f"{peer}'s {rule} on {profiles.shape[1]} × {profiles.shape[2]} {profiles.dtype}")
                continue
            while len(seconds) < 9 and sum(seconds) < _SECONDS_PER_FORM:
                start = time.perf_counter()
                call()
                seconds.append(time.perf_counter() - start)
        best = min(best, *seconds)
    return best


def measure(shape: tuple[int, ...], dtype: str, rules: list[str], names: list[str], wrong: set[str]) -> tuple:
    """The seconds of one read, and a cell for each rule."""
    profiles = dirichlet_profiles(shape, dtype)
    calls = {(rule, threads): call_of(rule, profiles, threads=threads) for threads in (None, 1) for rule in rules}
    time.sleep(10 * _PAUSE)
    seconds = best_times({"read": one_read(profiles), **calls}, rounds=9)
    read, cells = seconds["read"], {}
    for rule in tqdm(rules, f"{shape} {dtype}", leave=False, disable=None):
        right = calls[rule, None]()
        theirs, few = {}, max(len(profiles) // _SHARE, 1)
        for peer in names:
            taken = _time_peer(peer, rule, profiles[:few], right[:few], wrong) * len(profiles) / few
            if taken < max(_FAR_BEHIND * seconds[rule, None], _BRIEF * _SHARE):
                taken = _time_peer(peer, rule, profiles, right, wrong)
            theirs[peer] = taken / read
        target = dict(zip(SHAPES.values(), TARGETS.get(rule, ()), strict=False)).get(shape)
        cells[rule] = Cell(
            seconds[rule, None] / read,
            seconds[rule, 1] / read,
            {peer: reads for peer, reads in theirs.items() if reads < np.inf},
            target and target * (1.5 if dtype == "float64" else 1),
        )
    return read, cells


def _entry(cell: Cell) -> str:
    if not cell.peers:
        return f"**{figure(cell.ours)}**"
    fastest = min(cell.peers, key=cell.peers.__getitem__)
    ours, theirs = figure(cell.ours), f"{figure(cell.peers[fastest])} {fastest}"
    return f"**{ours}** / {theirs}" if cell.ours <= cell.peers[fastest] else f"{ours} / **{theirs}**"


def report(results: dict[tuple, tuple], names: list[str], wrong: set[str]) -> str:
    parts = [describe_machine("fastfusion", "numba", *names)]
    for dtype in dict.fromkeys(key[2] for key in results):
        of_dtype = {key: value for key, value in results.items() if key[2] == dtype}
        header = [dtype, *(f"{title}: {' × '.join(f'{size:,}' for size in shape)}" for title, shape, _ in of_dtype)]
        reads, tables = zip(*of_dtype.values(), strict=True)
        rows = [[rule, *(_entry(cells[rule]) for cells in tables)] for rule in tables[0]]
        parts.append(markdown_table(header, [["*one read*", *(f"{read * 1e3:.1f} ms" for read in reads)], *rows]))
    if wrong:
        parts.append(f"Forms that gave other values, and so were not timed: one of {'; of '.join(sorted(wrong))}.")
    return "\n\n".join(parts)


def misses(results: dict[tuple, tuple]) -> Iterator[str]:
    for (title, _, dtype), (_, cells) in results.items():
        for rule, cell in cells.items():
            if cell.ours > (limit := min([cell.target or np.inf, *cell.peers.values()])):
                against = "the target" if limit == cell.target else "a peer's"
                yield f"MISS {rule}, {title}, {dtype}: {cell.ours:.2f}, against {against} {limit:.2f}"


def plot(results: dict[tuple, tuple], path: Path) -> None:
    from matplotlib.figure import Figure

    first_dtype = next(iter(results))[2]
    panels = {key[0]: cells for key, (_, cells) in results.items() if key[2] == first_dtype}
    picture = Figure((3 * len(panels) + 1.5, 5.5), layout="constrained")
    for axes, (title, cells) in zip(
        picture.subplots(1, len(panels), squeeze=False, sharey=True)[0], panels.items(), strict=True
    ):
        ours, rows = [cell.ours for cell in cells.values()], range(len(cells))
        theirs = [min(cell.peers.values(), default=np.nan) for cell in cells.values()]
        axes.hlines(rows, ours, theirs, color="0.8", zorder=1)
        axes.scatter(theirs, rows, color="tab:orange", marker="s", label="fastest peer")
        axes.scatter(
            [cell.one_thread for cell in cells.values()],
            rows,
            color="tab:blue",
            marker="|",
            label="fastfusion, 1 thread",
        )
        axes.scatter(ours, rows, color="tab:blue", label="fastfusion")
        axes.set(
            title=title,
            xscale="log",
            xlim=(0.8, None),
            yticks=rows,
            yticklabels=list(cells),
            ylim=(len(cells) - 0.5, -0.5),
        )
        axes.xaxis.set_major_formatter("{x:g}")
    picture.supxlabel(f"time, in reads of the {first_dtype} input (lower is better)", fontsize="medium")
    picture.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    picture.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shape", type=int, nargs=3, metavar=("N", "L", "C"))
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=DTYPES)
    parser.add_argument("--rules", nargs="+", choices=list(RULES), default=list(RULES), metavar="RULE")
    parser.add_argument("--peers", nargs="*", choices=peers.installed(), default=peers.installed())
    parser.add_argument("--write", type=Path, metavar="FOLDER", help="the folder for measurements.md and speed.png")
    options = parser.parse_args()
    shapes, wrong = {"your shape": tuple(options.shape)} if options.shape else SHAPES, set()
    results = {
        (title, shape, dtype): measure(shape, dtype, options.rules, options.peers, wrong)
        for dtype in options.dtypes
        for title, shape in shapes.items()
    }
    text = report(results, options.peers, wrong)
    print(text, *misses(results), sep="\n")
    if options.write:
        replace_section(options.write / "measurements.md", "speed table", text)
        plot(results, options.write / "speed.png")


if __name__ == "__main__":
    main()
