"""Writing measurements as Markdown."""

from __future__ import annotations

import argparse
import platform
import re
from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np

from fastfusion.engine.runtime.compiler import vector_bytes


def describe_machine(*packages: str) -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    target = numba.config.CPU_NAME or numba.core.codegen.ll.get_host_cpu_name()
    return (
        f"Measured on {numba.config.NUMBA_NUM_THREADS} cores of {model[1] if model else platform.processor()} "
        f"({target}, {8 * vector_bytes()}-bit vectors) with Python {platform.python_version()}, "
        f"{', '.join(f'{name} {version(name)}' for name in packages)}."
    )


def figure(value: float | None) -> str:
    return "" if value is None else f"{value:.1f}" if value < 20 else f"{value:,.0f}"


def markdown_table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def replace_section(page: Path, name: str, text: str) -> None:
    """Put `text` between the page's two comments for `name`, adding them if need be."""
    opening, closing = f"<!-- {name} -->\n", f"\n<!-- end of {name} -->\n"
    before, _, rest = (page.read_text("utf-8") if page.exists() else "").partition(opening)
    page.parent.mkdir(parents=True, exist_ok=True)
    page.write_text(before + opening + text + closing + rest.partition(closing)[2], "utf-8")


class Finding(NamedTuple):
    what: str
    ratios: list[float]
    most: float | tuple[float, ...] | None = None  # for all the ratios, or for each
    least: float | None = None
    note: str = ""

    def row(self) -> list[str]:
        figures = ", ".join(f"{ratio:.2f}" if ratio < 10 else f"{ratio:.1f}" for ratio in self.ratios)
        return [self.what, figures, self.note]

    def verdict(self) -> str:
        is_missed = np.any(np.greater(self.ratios, self.most or np.inf)) or min(self.ratios) < (self.least or 0)
        target = f"at most {self.most}" if self.most else f"at least {self.least}" if self.least else ""
        return " | ".join(["MISS" if is_missed else "ok  ", *self.row(), target])


def report_findings(
    usage: str | None, section: str, groups: Sequence[Callable[[], Iterator[Finding]]], packages: Sequence[str] = ()
) -> None:
    """A script's main part. Targets are judged on the terminal, and the manual gets only the figures."""
    by_name = {group.__name__: group for group in groups}
    parser = argparse.ArgumentParser(description=usage, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("groups", nargs="*", metavar="|".join(by_name))
    parser.add_argument("--write", type=Path, metavar="FOLDER", help="the folder of measurements.md")
    options = parser.parse_args()
    if set(options.groups) - set(by_name):
        parser.error(f"the groups are {', '.join(by_name)}")
    print(machine := describe_machine("fastfusion", "numba", *packages))
    for name in options.groups or by_name:
        print(f"\n{by_name[name].__doc__}")
        rows = []
        for finding in by_name[name]():
            print(finding.verdict(), flush=True)
            rows.append(finding.row())
        if options.write:
            page = options.write / "measurements.md"
            replace_section(page, f"{section}: machine", machine)
            replace_section(
                page, f"{section}: {name}", markdown_table([str(by_name[name].__doc__), "Measured", "Detail"], rows)
            )
