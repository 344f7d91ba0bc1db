"""Writing measurements as Markdown."""

from __future__ import annotations

import platform
import re
from importlib.metadata import version
from pathlib import Path

import numba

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
