"""`fastfusion export`: write a saved model as an ONNX graph."""

from __future__ import annotations

from argparse import Namespace

from fastfusion.cli.console import Console
from fastfusion.cli.reading import replace_only
from fastfusion.cli.saved_model import load_model
from fastfusion.destination import check_writable, refuse_to_overwrite


def run(arguments: Namespace, console: Console) -> None:
    refuse_to_overwrite(arguments.output, [arguments.model])
    check_writable(arguments.output)
    # An ONNX graph opens with its first field, the version of its format, which no text does.
    replace_only(arguments.output, lambda start: start[0] == 8, "is not an ONNX graph")
    model = load_model(arguments.model)
    model.to_onnx(arguments.output, arguments.dtype)
    console.note(f"Exported {model!r} for {arguments.dtype}; saved {arguments.output}.")
