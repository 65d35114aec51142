"""Splits text into lines at LF or CRLF, or at CR in a file that has no LF."""

import codecs
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from lengthwise.dataset.errors import InputError
from lengthwise.transforms.columns.lists import spans
from lengthwise.transforms.formats import limits
from lengthwise.transforms.formats.content import magic, sniffing, streams
from lengthwise.transforms.formats.content.pieces import Piece, count_lines
from lengthwise.transforms.formats.records import RawRecords

T = TypeVar("T")


class Passage(NamedTuple):
    """A passage holds whole lines of one file in UTF-8, each with its line feed."""

    data: bytes
    first_line: int
    lines: int
    size: int


def passages(
    piece: Piece, size: int, *, file: int = 0, any_bytes: bool = False
) -> Iterator[Passage]:
    """Yields the lines of one file of a piece. With `any_bytes`, it need not look like text."""
    in_span = _passages_in_span(piece, size, file, any_bytes)
    return in_span if piece.lines is None else _trimmed(in_span, piece, piece.lines)


def _trimmed(in_span: Iterator[Passage], piece: Piece, count: int) -> Iterator[Passage]:
    """Leaves out the lines of the span that belong to the pieces before and after."""
    done = used = 0
    for passage in in_span:
        first = max(piece.first_line - passage.first_line, 0)
        stop = min(piece.first_line + count - passage.first_line, passage.lines)
        if first < stop:
            done += stop - first
            before, used = used, piece.size * done // count
            data = passage.data
            if stop - first < passage.lines:
                starts = np.append(0, np.flatnonzero(np.frombuffer(data, np.uint8) == 10) + 1)
                data = data[starts[first] : starts[stop]]
            yield Passage(data, passage.first_line + first, stop - first, used - before)
    if used < piece.size:
        yield Passage(b"", piece.first_line + done, 0, piece.size - used)


def _passages_in_span(piece: Piece, size: int, file: int, any_bytes: bool) -> Iterator[Passage]:
    entry, span = piece.source.files[file], piece.span(file)
    raw = streams.chunks(entry, size, span.start, span.end)
    line, at_start = piece.first_line - span.skip, span.start == 0
    partial: list[bytes] = []  # This holds the start of a line that has not ended yet.
    partial_bytes = uncounted = 0
    decoded = streams.in_utf8(raw, entry.path, piece.source.encoding)
    for data, used in decoded if any_bytes or span.start else with_line_feeds(decoded, entry.path):
        uncounted += used
        if at_start and data:
            at_start, data = False, data.removeprefix(codecs.BOM_UTF8)
            if not any_bytes:
                magic.check_text(entry.path, data)
        end = data.rfind(b"\n") + 1
        if partial_bytes + (data.find(b"\n") if end else len(data)) > limits.RECORD_BYTES:
            raise limits.too_large(entry.path, line, ", and only LF or CRLF ends a line")
        if end:
            for text, lines in _within_row_limit(b"".join([*partial, data[:end]])):
                yield Passage(text, line, lines, uncounted)
                line, uncounted = line + lines, 0
            partial, partial_bytes = [], 0
        if end < len(data):
            partial.append(data[end:])
            partial_bytes += len(data) - end
    if partial:  # A CR with no LF after it is text, and stays so.
        ending = b"\r\n" if partial[-1].endswith(b"\r") else b"\n"
        yield Passage(b"".join([*partial, ending]), line, 1, uncounted)
    elif uncounted:
        yield Passage(b"", line, 0, uncounted)
    if piece.on_end:
        piece.on_end(line + bool(partial) - piece.first_line)


def with_line_feeds(chunks: Iterator[streams.Chunk], path: str) -> Iterator[streams.Chunk]:
    """Yields a whole file's chunks, with each CR replaced by LF if the file has no LF."""
    uses_cr = False
    for data, used in chunks:
        if b"\n" in data and uses_cr:
            raise InputError(f"{path} ends some lines with CR alone: save it with LF or CRLF.")
        if b"\n" in data:
            yield data, used
            yield from chunks
            return
        uses_cr = uses_cr or b"\r" in data[:-1]
        yield data.replace(b"\r", b"\n") if uses_cr else data, used


def _within_row_limit(data: bytes) -> Iterator[tuple[bytes, int]]:
    lines = count_lines(data)
    if lines <= limits.BATCH_ROWS:
        yield data, lines
        return
    middle = data.rfind(b"\n", 0, len(data) // 2) + 1 or data.find(b"\n") + 1
    yield from _within_row_limit(data[:middle])
    yield from _within_row_limit(data[middle:])


def split(data: bytes) -> pa.Array:
    """Returns a passage's lines without their line ends."""
    codes = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(codes == 10)
    starts = np.append(0, ends + 1)[:-1]
    return spans(data, starts, ends - (codes[ends - 1] == 13) if b"\r" in data else ends)


def line_rows(
    pieces: Iterable[Piece],
    size: int,
    *,
    any_bytes: bool = False,
    as_text: bool = False,
    split: Callable[[bytes], Any] = split,
) -> Iterator[RawRecords]:
    """Yields the lines of many files as rows of one column. Small files are split together.

    With `as_text`, it stops at a file that is plain text by its name but seems to have columns.
    """

    def with_paths() -> Iterator[tuple[str, Passage]]:
        for piece in pieces:
            for passage in passages(piece, size, any_bytes=any_bytes):
                is_start = passage.first_line == 1 and not piece.span().start
                if as_text and is_start and piece.source.guessed:
                    sniffing.check_plain(piece.source.path, passage.data)
                yield piece.source.path, passage

    for group in grouped(with_paths(), size):
        data, rows = joined(group)
        rows.values = [split(data)]
        del data, group[:]  # The caller may keep this generator waiting for a long time.
        yield rows


def grouped(tagged: Iterable[tuple[T, Passage]], size: int) -> Iterator[list[tuple[T, Passage]]]:
    """Yields runs of passages of at most `size` bytes. A larger passage comes alone."""
    group: list[tuple[T, Passage]] = []
    group_bytes = lines = 0
    for tag, passage in tagged:
        if group_bytes and (
            group_bytes + len(passage.data) > size or lines + passage.lines > limits.BATCH_ROWS
        ):
            yield group
            group, group_bytes, lines = [], 0, 0
        group.append((tag, passage))
        group_bytes, lines = group_bytes + len(passage.data), lines + passage.lines
    if group:
        yield group


def joined(group: Sequence[tuple[str, Passage]]) -> tuple[bytes, RawRecords]:
    """Joins passages, each given with its path. Returns the text and an empty row per line."""
    paths, parts = zip(*group, strict=True)
    data, firsts, counts, sizes = zip(*parts, strict=True)
    numbers: dict[str, int] = {}
    file = np.repeat([numbers.setdefault(path, len(numbers)) for path in paths], counts)
    shifts = np.array(firsts) - (np.cumsum(counts) - counts)
    line = np.arange(len(file)) + np.repeat(shifts, counts)
    return b"".join(data), RawRecords([], list(numbers), file, line, sum(sizes))
