"""One document a file. Its columns are `text`, and `label`, which is its folder's name."""

import codecs
import os
from collections.abc import Iterator, Sequence

from lengthwise.transforms.fields import Field
from lengthwise.transforms.formats import limits, magic, streams
from lengthwise.transforms.formats.pieces import Piece
from lengthwise.transforms.formats.records import Gatherer, RawRecords
from lengthwise.transforms.formats.selectors import missing_column
from lengthwise.transforms.formats.sources import Source

_COLUMNS = ("text", "label")


def read(pieces: Sequence[Piece], fields: Sequence[Field], size: int) -> Iterator[RawRecords]:
    for field in fields:
        if field.path not in _COLUMNS:
            raise missing_column("A document", field.path, _COLUMNS)
    wanted = [_COLUMNS.index(field.path) for field in fields]
    any_bytes = any(field.traits.binary for field in fields)
    held = Gatherer(len(fields))
    for piece in pieces:
        path, text = piece.source.path, _content(piece.source)
        if not any_bytes:
            magic.check_text(path, text)
        if held.data and held.data + len(text) > size:
            yield held.take()
        record = text, os.fsencode(path.rsplit("/", 2)[-2])
        held.add(path, 1, [record[at] for at in wanted], len(text))
        held.size += piece.size
    yield held.take()


def _content(source: Source) -> bytes:
    raw = streams.chunks(source.files[0], limits.BATCH_BYTES)
    parts, length = [], 0
    for data, _ in streams.in_utf8(raw, source.path, source.encoding):
        parts.append(data)
        length += len(data)
        if length > limits.RECORD_BYTES:
            raise limits.too_large(source.path, 1, ", and --format documents reads files whole")
    return b"".join(parts).removeprefix(codecs.BOM_UTF8)
