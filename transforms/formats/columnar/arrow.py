"""Reads Arrow's IPC files and streams, such as those that `datasets` saves."""

from collections.abc import Iterator, Sequence
from typing import IO

import pyarrow as pa

from lengthwise.transforms.fields.field import Field
from lengthwise.transforms.formats import limits
from lengthwise.transforms.formats.columnar.picking import Picker, no_records, reporting_damage
from lengthwise.transforms.formats.content import streams
from lengthwise.transforms.formats.content.pieces import Piece
from lengthwise.transforms.formats.records import RawRecords

_FILE_MARK = b"ARROW1"
_STREAM_END = b"\xff\xff\xff\xff\0\0\0\0"


def read(pieces: Sequence[Piece], fields: Sequence[Field], size: int) -> Iterator[RawRecords]:
    for piece in pieces:
        file = piece.source.files[0]
        with streams.opened(file) as raw, reporting_damage(file.path, "Arrow"):
            yield from _rows(raw, piece, fields, min(size, limits.OBJECT_BYTES))


def _rows(raw: IO[bytes], piece: Piece, fields: Sequence[Field], size: int) -> Iterator[RawRecords]:
    path, is_file = piece.source.path, raw.read(len(_FILE_MARK)) == _FILE_MARK
    raw.seek(max(0, piece.size - len(_STREAM_END)))
    if not is_file and raw.read() != _STREAM_END:  # Arrow misses a cut between batches.
        raise pa.ArrowInvalid("it has no end mark")
    raw.seek(0)
    reader = (pa.ipc.open_file if is_file else pa.ipc.open_stream)(raw)
    picker, first, used = Picker(path, fields, reader.schema.names), 1, 0
    for batch in map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader:
        batch.validate()
        step = 1 + size * len(batch) // max(batch.nbytes, 1)
        for rows in (batch[at : at + step] for at in range(0, len(batch), step)):
            before, used = used, max(used, raw.tell())
            yield picker.records(rows, first, used - before)
            first += len(rows)
    yield no_records(path, fields, piece.size - used)
