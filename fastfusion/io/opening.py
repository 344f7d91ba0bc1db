"""Open files by what they hold, and settle the headers that one file alone leaves in doubt."""

from __future__ import annotations

from collections.abc import Sequence

from fastfusion.io.cells import is_number, key
from fastfusion.io.npy_source import NpySource
from fastfusion.io.parquet_source import ParquetSource
from fastfusion.io.source import Options, Source
from fastfusion.io.streams import ByteStream
from fastfusion.io.text_source import TextSource


def open_source(path: str, options: Options) -> Source:
    """The file, as the format that its first bytes show. Its extension may be anything."""
    stream = ByteStream(path)
    try:
        if stream.head.startswith(b"\x93NUMPY"):
            return NpySource(stream)
        if not (stream.head.startswith(b"PAR1") and b"\0" in stream.head):
            return TextSource(stream, options)
        if stream.packed or not stream.regular:
            raise ValueError(f"{path} is Parquet, which must be a plain file: not compressed again, nor a pipe.")
    except BaseException:
        stream.close()
        raise
    stream.close()
    return ParquetSource(path, options)


def settle_headers(sources: Sequence[Source], header: bool | None, known: Sequence[Source] = ()) -> None:
    """Decide, for each file that starts with a row such as `0,1`, whether that row is a header.

    `known` are files already settled. Beside them, `header` counts only where they leave a doubt.
    """
    doubtful = []
    for source in sources:
        if isinstance(source, TextSource) and source.layout.header != "words":
            if header is not None and not known:
                source.set_header(header)
            elif source.layout.header in ("likely", "unsure"):
                doubtful.append(source)
    settled = [*known, *(source for source in sources if source not in doubtful)]
    for source in sorted(doubtful, key=lambda source: source.layout.header != "likely"):
        first_row = sorted(map(key, source.layout.rows[0].cells))
        like_another = any(other.names and sorted(map(key, other.names)) == first_row for other in settled)
        if _stands_above_classes(source, known) if known else like_another:
            source.set_header(True)
        elif not _settle_by_length(source, settled) and source.layout.header == "unsure":
            if header is None and (known or any(map(is_number, first_row))):
                raise _in_doubt(source)
            source.set_header(header is not False)
        settled.append(source)


def _stands_above_classes(labels: TextSource, members: Sequence[Source]) -> bool:
    """Whether a file's first row ends in a word that is no class, above labels that all are."""
    names = {key(name) for member in members for name in member.names or ()}
    first, *below = (key(row.cells[-1]) for row in labels.layout.rows if not row.blank)
    return bool(below) and names.issuperset(below) and first not in names


def _settle_by_length(source: TextSource, settled: Sequence[Source]) -> bool:
    """Choose the reading that makes the file as long as the others, if one does."""
    expected = next((rows for other in settled if (rows := other.count_rows()) is not None), None)
    rows = None if expected is None else source.count_rows()
    if expected is None or rows is None:
        return False
    spare = rows + (source.names is not None) - expected
    if spare in (0, 1):
        source.set_header(spare == 1)
    return spare in (0, 1)


def _in_doubt(source: TextSource) -> ValueError:
    row = source.layout.delimiter.join(source.layout.rows[0].cells)
    return ValueError(
        f"{source.path} starts with {row!r}, which could be a header or the first sample. Pass --header or --no-header."
    )
