"""Reads Parquet files, and only those columns of them that are asked for."""

import contextlib
from bisect import bisect_left
from collections.abc import Iterator, Sequence

import pyarrow.parquet as pq

from lengthwise.dataset.errors import InputError
from lengthwise.transforms.fields.field import Field
from lengthwise.transforms.formats import limits
from lengthwise.transforms.formats.columnar.picking import Picker, no_records, reporting_damage
from lengthwise.transforms.formats.content import streams
from lengthwise.transforms.formats.content.pieces import (
    Boundary,
    Piece,
    Survey,
    at_lines,
    share,
    whole,
)
from lengthwise.transforms.formats.files.sources import Source
from lengthwise.transforms.formats.records import RawRecords

# A piece that starts inside a row group decodes the rows before it, so a group has few such cuts.
_PARTS_PER_GROUP = 8
# Dictionary encoding hides the rows' size, so their number is capped as well.
_ROWS = 4096


@contextlib.contextmanager
def _opened(source: Source) -> Iterator[pq.ParquetFile]:
    if source.files[0].gzipped:
        raise InputError(f"{source.path} is Parquet, so upload it with no Content-Encoding.")
    with streams.opened(source.files[0]) as raw, reporting_damage(source.path, "Parquet"):
        yield pq.ParquetFile(
            raw, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
        )


def survey(source: Source, index: int) -> Survey:
    """Returns an empty survey, since the footer tells all that `locate` needs."""
    return ()


def locate(source: Source, surveys: Sequence[Survey]) -> list[Piece]:
    if not surveys:
        return [whole(source)]
    cuts, starts = [Boundary(0, 0)], []
    with _opened(source) as file:
        total = file.metadata.num_rows
        for group in range(file.num_row_groups):
            before, rows = cuts[-1].lines, file.metadata.row_group(group).num_rows
            parts = min(rows * len(surveys) // max(total, 1) + 1, _PARTS_PER_GROUP)
            starts += [before + share(rows, part, parts)[0] for part in range(parts)]
            cuts.append(Boundary(group + 1, before + rows))
    starts.append(total)
    even = [share(total, index, len(surveys))[0] for index in range(len(surveys))]
    return at_lines(source, [*(starts[bisect_left(starts, row)] for row in even), total], [cuts])


def read(pieces: Sequence[Piece], fields: Sequence[Field], size: int) -> Iterator[RawRecords]:
    for piece in pieces:
        with _opened(piece.source) as file:
            yield from _rows(file, piece, fields, min(size, limits.OBJECT_BYTES))


def _rows(
    file: pq.ParquetFile, piece: Piece, fields: Sequence[Field], size: int
) -> Iterator[RawRecords]:
    path, span = piece.source.path, piece.span()
    picker = Picker(path, fields, file.schema_arrow.names)
    groups = range(span.start, file.num_row_groups if span.end is None else span.end)
    count = file.metadata.num_rows if piece.lines is None else piece.lines
    stats = [file.metadata.row_group(group) for group in groups]
    widest = max((group.total_byte_size // max(group.num_rows, 1) for group in stats), default=0)
    step = min(size // (widest + 1) + 1, _ROWS)
    at, done, used = -span.skip, 0, 0
    for batch in file.iter_batches(step, groups, picker.columns, False) if count else ():
        wanted, at = batch[max(-at, 0) : max(count - at, 0)], at + len(batch)
        if len(wanted):
            first, done = piece.first_line + done, done + len(wanted)
            before, used = used, piece.size * done // count
            yield picker.records(wanted, first, used - before)
        if done == count:
            break
    if done < count:
        raise InputError(f"{path} is damaged: it holds fewer rows than its footer says.")
    if not count:
        yield no_records(path, fields, piece.size)
