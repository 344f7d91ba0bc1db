"""Stream an ensemble's files in, and the fused scores out, as the command line does."""

from fastfusion.io.reader import Batch, Reader
from fastfusion.io.writer import Writer

__all__ = ["Batch", "Reader", "Writer"]
