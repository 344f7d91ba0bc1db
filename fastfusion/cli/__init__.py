"""The `fastfusion` command."""

from __future__ import annotations

import importlib
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from fastfusion.cli.arguments import build_parser
from fastfusion.cli.console import Console
from fastfusion.errors import ImplausibleInput

__all__ = ["main"]

_BAD_INPUT = 2
_CLOSED_PIPE = 141  # as a shell reports SIGPIPE
_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status.

    Examples
    --------
    >>> from fastfusion.cli import main
    >>> main(["rules", "mean"])  # doctest: +ELLIPSIS
    mean...
    0
    """
    parser = build_parser()
    try:
        arguments = parser.parse_args(argv)
    except SystemExit as stop:
        return int(stop.code or 0)
    if arguments.command is None:
        parser.print_help(sys.stderr)
        return _BAD_INPUT
    console = Console(quiet=getattr(arguments, "quiet", False))
    if getattr(arguments, "threads", None):  # Polars reads this when it is imported.
        os.environ.setdefault("POLARS_MAX_THREADS", str(arguments.threads))
    if hasattr(sys.stdout, "reconfigure"):  # Reports hold signs that not every terminal's encoding has.
        sys.stdout.reconfigure(errors="replace")
    try:
        with warnings.catch_warnings(), _terminating_cleanly():
            warnings.simplefilter("always", UserWarning)
            warnings.showwarning = lambda message, *_, **__: console.warn(str(message))
            importlib.import_module(f"fastfusion.cli.{arguments.command}").run(arguments, console)
            sys.stdout.flush()
    except BrokenPipeError:
        _abandon_standard_output()
        return _CLOSED_PIPE
    except KeyboardInterrupt:
        console.error("interrupted.")
        return _INTERRUPTED
    except OSError as error:
        console.error(f"{error.filename}: {error.strerror}." if error.filename else str(error))
        if error.filename in (None, "standard output"):
            _abandon_standard_output()
        return _BAD_INPUT
    except MemoryError:
        console.error("out of memory. Files in the same order of ids need far less, as does a smaller --sample.")
        return _BAD_INPUT
    except ImplausibleInput as error:
        says_how = "sanity_check" in str(error) or "it is right" in str(error)
        console.error(str(error) if says_how else f"{str(error).rstrip('.')}. --no-sanity-check turns this check off.")
        return _BAD_INPUT
    except (ValueError, TypeError, ImportError) as error:
        console.error(str(error))
        return _BAD_INPUT
    return 0


@contextmanager
def _terminating_cleanly() -> Iterator[None]:
    """Turn SIGTERM into an exit that runs the clean-up, as Ctrl-C does."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)


def _abandon_standard_output() -> None:
    """Keep Python from failing again, with a traceback, when it flushes at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        with suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
