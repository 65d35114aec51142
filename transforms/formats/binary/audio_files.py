"""Makes each audio file one record, without opening it."""

from collections.abc import Iterator, Sequence

from lengthwise.transforms.fields.field import Field
from lengthwise.transforms.fields.numbers import Audio
from lengthwise.transforms.formats.content.pieces import Piece
from lengthwise.transforms.formats.records import Gatherer, RawRecords
from lengthwise.transforms.formats.selectors import missing_column

_COLUMNS = ("label", "name")
"""These are the names of the file's folder and of the file. The sound may have any other name."""


def read(pieces: Sequence[Piece], fields: Sequence[Field], size: int) -> Iterator[RawRecords]:
    for field in fields:
        if not isinstance(field, Audio) and field.path not in _COLUMNS and not field.optional:
            raise missing_column("An audio file", field.path, _COLUMNS)
    gatherer = Gatherer(len(fields))
    for piece in pieces:
        _, label, name = piece.source.path.rsplit("/", 2)
        values = dict(zip(_COLUMNS, (label, name), strict=True))
        record = [name if isinstance(field, Audio) else values.get(field.path) for field in fields]
        gatherer.add(piece.source.path, 1, record, len(name))
        gatherer.size += piece.size
    yield gatherer.take()
