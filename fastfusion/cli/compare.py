"""`fastfusion compare`: rank the rules and combiners on labelled files."""

from __future__ import annotations

import json
import os
from argparse import Namespace
from importlib.util import find_spec

import fastfusion as ff
from fastfusion.cli.console import Console, headline
from fastfusion.cli.learning import read_lesson, reading_options
from fastfusion.cli.reading import check_output, open_reader
from fastfusion.destination import Destination
from fastfusion.selection.folds import InTimeOrder

_PICTURES = ("png", "svg", "pdf")


def run(arguments: Namespace, console: Console) -> None:
    if arguments.plot is not None:
        _check_picture(arguments.plot)
        check_output(arguments.plot, arguments)
    with open_reader(arguments, console, {}) as reader:
        lesson = read_lesson(reader, arguments, console)
    result = ff.compare(
        lesson.profiles,
        lesson.y,
        cv=arguments.cv if lesson.times is None else InTimeOrder(lesson.times, arguments.cv),
        metric=arguments.metric or "log_loss",
        threads=arguments.threads,
        max_samples=None,
        progress=False if arguments.quiet else None,
        **lesson.keywords,
        **reading_options(reader),
    )
    if arguments.json:
        print(json.dumps(result.to_dict(), indent=2))
    else:
        print(result.table() if arguments.all else headline(result))
    if arguments.plot is not None:
        import matplotlib.figure

        matplotlib.use("Agg")
        figure = ff.plot.comparison(result).figure
        assert isinstance(figure, matplotlib.figure.Figure)
        with Destination(arguments.plot) as file:
            figure.savefig(file, format=_extension(arguments.plot), dpi=150)


def _extension(path: str) -> str:
    return os.path.splitext(path)[1][1:].lower()


def _check_picture(path: str) -> None:
    if _extension(path) not in _PICTURES:
        raise ValueError(f"The name {path} must end in .png, .svg or .pdf.")
    if find_spec("matplotlib") is None:
        raise ImportError(
            '--plot needs matplotlib, which the "plot" extra installs: run pip install ".[plot]" in '
            "fastfusion's folder, or pip install matplotlib."
        )
