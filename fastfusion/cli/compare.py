"""`fastfusion compare`: rank the rules and combiners on labelled files."""

from __future__ import annotations

import json
import os
from argparse import Namespace
from importlib.util import find_spec

import fastfusion as ff
from fastfusion.cli.console import Console, headline
from fastfusion.cli.reading import check_output, class_labels, open_reader
from fastfusion.cli.sampling import draw_sample, sample_size, watch_agreement
from fastfusion.destination import Destination
from fastfusion.inputs.types import NanPolicy

_PICTURES = ("png", "svg", "pdf")


def run(arguments: Namespace, console: Console) -> None:
    if arguments.plot is not None:
        _check_picture(arguments.plot)
        check_output(arguments.plot, arguments)
    nan_policy: NanPolicy = arguments.nan_policy or "raise"
    with open_reader(arguments, console, nan_policy=nan_policy) as reader:
        batches = watch_agreement(console.follow(reader, "Reading"), reader, console, by_chance=False)
        profiles, labels, groups = draw_sample(batches, sample_size(arguments, reader), console)
    classes = class_labels(reader)
    result = ff.compare(
        dict(zip(reader.members, profiles.swapaxes(0, 1), strict=True)),
        classes[labels],
        cv=arguments.cv,
        metric=arguments.metric or "log_loss",
        classes=classes,
        groups=groups,
        nan_policy=nan_policy,
        threads=arguments.threads,
        max_samples=None,
        progress=False if arguments.quiet else None,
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
