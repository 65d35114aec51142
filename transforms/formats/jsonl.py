"""JSON Lines: one JSON value a line."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import orjson

from lengthwise.transforms.errors import InputError
from lengthwise.transforms.fields import Field
from lengthwise.transforms.formats import limits, selectors
from lengthwise.transforms.formats.lines import line_rows
from lengthwise.transforms.formats.pieces import Piece, locate_lines, survey_lines
from lengthwise.transforms.formats.records import Fault, RawRecords

survey = survey_lines
locate = locate_lines

_BLANK = Fault("blank", "")


def read(pieces: Sequence[Piece], fields: Sequence[Field], size: int) -> Iterator[RawRecords]:
    arrays = any(field.path.startswith("[") for field in fields)
    for rows in line_rows(pieces, min(size, limits.OBJECT_BYTES)):
        lines: list[bytes] = rows.values[0].to_pylist()
        for row in np.flatnonzero(rows.line == 1):
            _check_first_line(rows.paths[rows.file[row]], lines[row].strip(), arrays)
        try:
            records = list(map(orjson.loads, lines))
        except orjson.JSONDecodeError:
            records = list(map(_parsed, lines))
            kept = [row for row, record in enumerate(records) if record is not _BLANK]
            records, lines = [records[row] for row in kept], [lines[row] for row in kept]
            rows.file, rows.line = rows.file[kept], rows.line[kept]
            rows.faults = {row: it for row, it in enumerate(records) if isinstance(it, Fault)}
            records = [None if isinstance(record, Fault) else record for record in records]
        rows.values = [selectors.select(records, field.path) for field in fields]
        rows.names = selectors.names_in(next(filter(None, records), None))
        rows.original = lines.__getitem__
        del records
        yield rows


def _check_first_line(path: str, line: bytes, arrays: bool) -> None:
    if line.startswith(b"[") and not arrays:
        raise InputError(
            f"{path} holds a JSON array, but JSON Lines has one object on each line: "
            "`jq -c '.[]'` converts it, or a path such as text=[0] reads lines that are arrays."
        )
    if line == b"{":
        raise InputError(
            f"{path} spreads its JSON over several lines, but JSON Lines has one object on each: "
            "`jq -c .` converts it."
        )


def _parsed(line: bytes) -> Any:
    if not line.strip():
        return _BLANK
    try:
        return orjson.loads(line)
    except orjson.JSONDecodeError as error:
        if "UTF-8" in error.msg:
            return Fault("invalid_utf8", "The line is not valid in the input's encoding.")
        if "depth" in error.msg:
            return Fault("too_deep", f"The JSON is nested beyond {limits.JSON_DEPTH} levels.")
        return Fault("invalid_json", f"The line is not JSON: {error.msg}, at column {error.colno}.")
