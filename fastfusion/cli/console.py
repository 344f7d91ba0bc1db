"""What the commands say on standard error."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Generator, Iterable
from typing import TYPE_CHECKING, TypeVar

from fastfusion.errors import printable

if TYPE_CHECKING:
    from tqdm import tqdm

    from fastfusion.io import Batch, Reader
    from fastfusion.selection.results import Comparison

Step = TypeVar("Step")

# The library's messages name Python's keywords. Here they are flags.
_AS_FLAGS = (
    (re.compile(r"""nan_policy=["']omit["']"""), "--nan-policy omit"),
    (re.compile(r"\b([Pp]ass|or|out|with) (normalize=\w+)"), r"\1 --param \2"),
    (re.compile(r"sanity_check=False|(?<=it is right, pass )\w+_axis=-?\d"), "--no-sanity-check"),
    (re.compile(r'(?<=give probabilities, )pass input="\w+"'), "drop --logits"),
    (re.compile(r'input="\w*logits"'), "--logits"),
    (re.compile(r'input="multilabel"'), "--multilabel"),
    (re.compile(r"pass member_axis=0"), "save array.swapaxes(0, 1) in its place"),
    (re.compile(r"class_axis=(?=-?\d)"), "--class-axis "),
)


def headline(comparison: Comparison) -> str:
    return str(comparison).replace("in table()", "with `fastfusion compare --all`")


class Console:
    def __init__(self, quiet: bool) -> None:
        self.quiet = quiet
        self._said: set[str] = set()
        self._bar: tqdm | None = None

    @property
    def prints_to_terminal(self) -> bool:
        return sys.stdout.isatty()

    def note(self, text: str) -> None:
        if not self.quiet:
            self._say_once(printable(text))

    def report(self, text: str) -> None:
        """A note of several lines."""
        if not self.quiet:
            self._say_once("\n".join(map(printable, text.splitlines())))

    def warn(self, text: str) -> None:
        self._say_once(f"warning: {printable(text)}")

    def error(self, text: str) -> None:
        self._close_bar()
        self._say_once(f"error: {printable(text)}")

    def _say_once(self, text: str) -> None:
        if text in self._said or sys.stderr is None:
            return
        self._said.add(text)
        for pattern, flag in _AS_FLAGS:
            text = pattern.sub(flag, text)
        try:
            if self._bar is not None:
                self._bar.write(text, file=sys.stderr)
            else:
                print(text, file=sys.stderr, flush=True)
        except OSError:  # Nobody is listening, which is no reason to fail the run, now or at its exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())

    @property
    def _shows_bars(self) -> bool:
        return bool(not self.quiet and sys.stderr and sys.stderr.isatty())

    def count(self, steps: list[Step], action: str) -> Iterable[Step]:
        """The steps, with a progress bar on a terminal."""
        from tqdm import tqdm

        return tqdm(steps, action, leave=False, file=sys.stderr) if self._shows_bars else steps

    def follow(self, reader: Reader, action: str, show_bar: bool = True) -> Generator[Batch, None, None]:
        """A reader's batches, with its notes as they come and a progress bar on a terminal."""
        if show_bar and self._shows_bars:
            from tqdm import tqdm

            self._bar = tqdm(desc=action, unit=" rows", unit_scale=True, leave=False, file=sys.stderr)
        rows = 0
        try:
            for batch in reader:
                self.relay(reader)
                rows += len(batch)
                if self._bar is not None:
                    estimate = reader._plan.specs[0].table.length
                    self._bar.total = estimate and max(estimate, rows)
                    self._bar.update(len(batch))
                yield batch
        finally:
            self._close_bar()
        self.relay(reader)

    def relay(self, reader: Reader) -> None:
        for note in list(reader.notes):
            self.note(note)

    def _close_bar(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None
