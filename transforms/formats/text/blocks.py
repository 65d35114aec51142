"""Reads a vector from each line of numbers, and a blank line ends a sequence."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from lengthwise.transforms.fields.field import Field
from lengthwise.transforms.formats import limits
from lengthwise.transforms.formats.content import lines
from lengthwise.transforms.formats.content.pieces import Piece
from lengthwise.transforms.formats.records import Fault, Gatherer, RawRecords
from lengthwise.transforms.formats.selectors import missing_column

_SEPARATOR = re.compile(rb"\s*[,;]\s*|\s+")


def read(pieces: Sequence[Piece], fields: Sequence[Field], size: int) -> Iterator[RawRecords]:
    """The vectors may have any name, and `label` is the name of the file's folder."""
    for field in fields[1:]:
        if field.path != "label":
            raise missing_column("A block of numbers", field.path, [fields[0].path, "label"])
    gatherer = Gatherer(len(fields))
    for piece in pieces:
        path = piece.source.path
        for first, block, block_bytes in _blocks(piece, size):
            labels = [os.fsencode(path.rsplit("/", 2)[-2])] * len(fields[1:])
            vectors = _vectors(block)
            record = vectors if isinstance(vectors, Fault) else [vectors, *labels]
            gatherer.add(path, first, record, block_bytes)
            if gatherer.data >= min(size, limits.OBJECT_BYTES):
                yield gatherer.take()
        gatherer.size += piece.size
    yield gatherer.take()


def _blocks(piece: Piece, size: int) -> Iterator[tuple[int, list[bytes], int]]:
    """Yields each block's first line number, its lines and its size."""
    block, first, block_bytes = list[bytes](), 0, 0
    skipped = piece.source.dialect.skip_rows if piece.source.dialect else 0
    for passage in lines.passages(piece, size):
        for number, line in enumerate(lines.split(passage.data).to_pylist(), passage.first_line):
            if number <= skipped or line.startswith(b"#"):
                continue
            if line := line.strip(b" \t,;"):
                first, block_bytes = first if block else number, block_bytes + len(line)
                block.append(line)
                if block_bytes > limits.RECORD_BYTES:
                    raise limits.too_large(piece.source.path, first, ", and a blank line ends one")
            elif block:
                yield first, block, block_bytes
                block, block_bytes = [], 0
    if block:
        yield first, block, block_bytes


def _vectors(block: Sequence[bytes]) -> Any:
    vectors = []
    for line in block:
        if b"," in line and re.search(rb";|\d\s+[-\d]", line):  # The commas are decimal points.
            line = line.replace(b",", b".")
        try:
            vectors.append(list(map(float, _SEPARATOR.split(line))))
        except ValueError:
            shown = line[:40].decode(errors="replace")
            return Fault("wrong_type", f"Its block has a line that is not numbers: {shown!r}.")
    return vectors
