"""Reads JSON that holds a table by columns: `{"text": ["a", "b"], "id": [0, 1]}`."""

import re
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from typing import Any

import numpy as np

from lengthwise.dataset.errors import InputError
from lengthwise.transforms.fields.field import Field
from lengthwise.transforms.fields.numbers import Vectors
from lengthwise.transforms.fields.texts import Text
from lengthwise.transforms.formats import selectors
from lengthwise.transforms.formats.files.sources import Source
from lengthwise.transforms.formats.json import streaming
from lengthwise.transforms.formats.records import Fault, RawRecords


def expanded(
    rows: RawRecords, records: Sequence[Any], sources: Mapping[str, Source], fields: Sequence[Field]
) -> tuple[RawRecords, Sequence[Any]]:
    """Replaces each object that is a table with its rows, which are numbered from 1.

    `sources` has the files that may hold such an object, by path.
    """
    tables = {}
    is_declared = any(source.format == "json-columns" for source in sources.values())
    is_alone = (np.bincount(rows.file) == 1)[rows.file]
    for row in np.flatnonzero(is_alone | is_declared).tolist():
        record, source = records[row], sources.get(rows.paths[rows.file[row]])
        if source and source.guessed and row not in rows.faults:
            table = rows_in(record, fields[0].path)
            if table is not None and streaming.is_one_value(source):
                tables[row] = table
                continue
        if source and isinstance(record, dict):
            present = (
                _present_fields(record, fields) if fields[-1].path == selectors.WHOLE else fields
            )
            if present and (is_declared or _is_table(record, source, present)):
                tables[row] = _rows(record, source.path, present)
    return replaced(rows, records, tables, tables.keys())


def replaced(
    rows: RawRecords, records: Sequence[Any], lists: Mapping[int, list[Any]], numbered: Set[int]
) -> tuple[RawRecords, Sequence[Any]]:
    """Replaces some records with several each. Those of `numbered` get their numbers as lines."""
    if not lists:
        return rows, records
    parts = [lists.get(row, [record]) for row, record in enumerate(records)]
    counts = np.array(list(map(len, parts)))
    starts, origins = counts.cumsum() - counts, np.repeat(np.arange(len(parts)), counts)
    numbers = np.arange(len(origins)) - starts[origins] + 1
    line = np.where(np.isin(origins, list(numbered)), numbers, rows.line[origins])
    records = [record for part in parts for record in part]
    faults = {int(starts[row]): fault for row, fault in rows.faults.items()}
    faults |= {row: record for row, record in enumerate(records) if isinstance(record, Fault)}
    rows = replace(rows, file=rows.file[origins], line=line, faults=faults, original=None)
    return rows, [None if isinstance(record, Fault) else record for record in records]


def _column(value: Any) -> list[Any] | None:
    """Returns a column's cells, or None. pandas writes one as an object keyed by row number."""
    if isinstance(value, dict) and value and all(key.isdigit() for key in value):
        return list(value.values())
    return value if isinstance(value, list) else None


def _value(record: dict[str, Any], field: Field) -> Any:
    """Returns the value of the key at which the field's path starts."""
    return record.get(field.path, record.get(str(selectors.steps(field.path)[0])))


def _present_fields(record: dict[str, Any], fields: Sequence[Field]) -> list[Field]:
    """Returns the fields that the record has. If steps make them all, its first key stands in."""
    present = [field for field in fields if _value(record, field) is not None]
    return present or [Text(name="text", path=key) for key in list(record)[:1]]


def _rows(record: dict[str, Any], path: str, fields: Sequence[Field]) -> list[dict[str, Any]]:
    columns = {key: cells for key, value in record.items() if (cells := _column(value)) is not None}
    if (first := _column(_value(record, fields[0]))) is None:
        raise selectors.missing_column(path, fields[0].path, columns)
    for field in fields:
        if (cells := _column(_value(record, field))) is not None and len(cells) != len(first):
            raise InputError(
                f"The columns of {path} differ in length: {fields[0].path} has {len(first):,} "
                f"values and {field.path} has {len(cells):,}."
            )
    columns = {key: cells for key, cells in columns.items() if len(cells) == len(first)}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _is_table(record: dict[str, Any], source: Source, fields: Sequence[Field]) -> bool:
    """Returns whether the object is a file's whole table. Stops if it could be one record too."""
    first = fields[0]
    cells = _column(_value(record, first))
    if not cells:
        return False
    if first.path not in record and int in map(type, selectors.steps(first.path)[1:2]):
        _check_nested(cells, source, fields)
        return False
    values = [_value(record, field) for field in fields]
    if any(value is not None and _column(value) is None for value in values):
        return False
    if not _are_records(cells, first, fields) or not streaming.is_one_value(source):
        return False
    lengths = {len(_column(value) or ()) for value in record.values()}
    # A bare list of words may be one text, and so may a list of paragraphs beside a title.
    are_words = all(isinstance(cell, str) and len(cell.split()) == 1 for cell in cells)
    if len(cells) == 1 or (lengths == {len(cells)} and (len(record) > 1 or not are_words)):
        return True
    raise InputError(
        f"{source.path} holds one JSON object, in which {first.path} is a list of {len(cells):,} "
        "values. Give --format json-columns to make each value an example, or --format jsonl to "
        "make the whole object one example."
    )


def _are_records(cells: Sequence[Any], first: Field, fields: Sequence[Field]) -> bool:
    """Returns whether each item could be a whole sequence, and is not just one of its tokens."""
    item = next((cell for cell in cells if cell), None)
    if isinstance(first, Vectors):
        return isinstance(item, list) and isinstance(item[0], list)
    if first.is_sequence and any(field.is_per_token for field in fields):
        return isinstance(item, list) or (isinstance(item, str) and len(item.split()) > 2)
    is_whole = isinstance(item, list | str) or selectors.steps(first.path) != [first.path]
    return is_whole or not first.is_sequence


def _check_nested(items: Sequence[Any], source: Source, fields: Sequence[Field]) -> None:
    """Stops where a path such as `data[0].text` would take one of a file's many records."""
    key, *route = selectors.steps(fields[0].path)
    routes = [selectors.steps(field.path) for field in fields[1:]]
    if any(other[0] == key and other[1:2] != route[:1] for other in routes):
        return  # Its fields are different items of one list, as the turns of a dialogue are.
    lists = (selectors.follow([items], route[:at])[0] for at in range(len(route)))
    count = max(len(value) for value in lists if isinstance(value, list))
    lists_path = re.sub(r"\[-?\d+\]", "[]", fields[0].path).rpartition("[]")[0]
    if count > 1 and streaming.is_one_value(source):
        raise InputError(
            f"{source.path} holds one JSON object, and {fields[0].path} would take only one of a "
            f"list of {count:,} in it. To read them all, give --records '{lists_path}[]' and the "
            "rest of the path as the column. Give --format jsonl if the file is one example."
        )


def rows_in(value: Any, column: str) -> list[Any] | None:
    """Returns None unless `value` is a table that has this column. `column_layout` reads the
    default layout, unless the rows have names."""
    if isinstance(value, list):
        is_values = column.startswith("[") and value and all(isinstance(v, list) for v in value)
        return value if is_values else None
    if not isinstance(value, dict) or not value:
        return None
    data = value.get("data")
    if isinstance(data, list) and column not in value:
        if isinstance(value.get("schema"), dict) and "fields" in value["schema"]:
            return data
        if isinstance(names := value.get("columns"), list) and len(value.keys() - {"index"}) == 2:
            rows = [named(row, list(map(str, names))) for row in data]
            return (
                list(map(_indexed, value["index"], rows))
                if len(value.get("index", ())) == len(rows)
                else rows
            )
    if not all(isinstance(item, dict) for item in value.values()):
        return None
    first = next(iter(value.values()))
    if column not in value and column in first:
        return list(map(_indexed, value, value.values()))
    if column in value and all(item.keys() == first.keys() for item in value.values()):
        return [_indexed(key, {name: cells[key] for name, cells in value.items()}) for key in first]
    return None


def named(row: Any, names: list[str]) -> Any:
    if not isinstance(row, list) or len(row) != len(names):
        return Fault("wrong_type", f"The row is not a list of {len(names)} values.")
    return dict(zip(names, row, strict=True))


def _indexed(index: Any, row: Any) -> Any:
    return row | {"index": row.get("index", index)} if isinstance(row, dict) else row
