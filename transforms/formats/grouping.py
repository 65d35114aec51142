"""With `--group-by`, a table has a row for each step, and a run of rows is one record."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple

from lengthwise.dataset.errors import InputError
from lengthwise.transforms.fields.field import Field
from lengthwise.transforms.fields.keep import Keep
from lengthwise.transforms.fields.numbers import Ids, Vectors
from lengthwise.transforms.formats import limits
from lengthwise.transforms.formats.content.pieces import Piece
from lengthwise.transforms.formats.records import Fault, Gatherer, RawRecords, python_values
from lengthwise.transforms.formats.selectors import missing_column

Read = Callable[[Sequence[Piece], Sequence[Field], int], Iterator[RawRecords]]


class _Step(NamedTuple):
    line: int
    values: dict[str, Any]


def grouped(
    read: Read, by: str, pieces: Sequence[Piece], fields: Sequence[Field], size: int
) -> Iterator[RawRecords]:
    names = list(dict.fromkeys([by, *(name for field in fields for name in _columns(field))]))
    columns = [Keep(name="column", path=name) for name in names]
    gatherer = Gatherer(len(fields))
    for piece in pieces:
        path, seen = piece.source.path, set[Any]()
        rows = _steps(read([piece], columns, size), names, path)
        for key, run in groupby(rows, lambda step: step.values[by]):
            steps = []
            for step in run:
                steps.append(step)
                if (record_bytes := 8 * len(names) * len(steps)) > limits.RECORD_BYTES:
                    raise limits.too_large(path, steps[0].line)
            if key in seen:
                raise InputError(
                    f"{path}:{steps[0].line}: this {by} has come before, with other rows between: "
                    f"sort the table by {by}, keeping the order of each one's steps."
                )
            seen.add(key)
            gatherer.add(path, steps[0].line, _record(steps, fields, by), record_bytes)
            if gatherer.data >= min(size, limits.OBJECT_BYTES):
                yield gatherer.take()
        gatherer.size += piece.size
    yield gatherer.take()


def _columns(field: Field) -> list[str]:
    return field.path.split(",") if isinstance(field, Vectors) else [field.path]


def _steps(batches: Iterator[RawRecords], names: Sequence[str], path: str) -> Iterator[_Step]:
    """Yields the rows. One that cannot be read is an error, since its record is not known."""
    for rows in batches:
        values = list(map(python_values, rows.values))
        for name, column in zip(names, values, strict=True):
            if rows.names and name not in rows.names and set(map(type, column)) == {type(None)}:
                raise missing_column(path, name, rows.names)
        for row, (line, *cells) in enumerate(zip(rows.line.tolist(), *values, strict=True)):
            if row in rows.faults:
                raise InputError(f"{path}:{line}: {rows.faults[row].detail}")
            key = cells[0]
            if key in (None, b"", "") or key != key or isinstance(key, list | dict):
                raise InputError(f"{path}:{line}: the row has no single {names[0]} to group by.")
            yield _Step(line, dict(zip(names, cells, strict=True)))


def _record(steps: Sequence[_Step], fields: Sequence[Field], by: str) -> list[Any] | Fault:
    record: list[Any] = []
    for field in fields:
        if isinstance(field, Vectors):
            names = _columns(field)
            record.append([_numbers(step.values[name] for name in names) for step in steps])
            continue
        values = [step.values[field.path] for step in steps]
        if field.is_scalar and any(repr(value) != repr(values[0]) for value in values):
            return Fault("wrong_type", f"{field.path} varies within one {by}, as only --tags may.")
        if isinstance(field, Ids):
            values = _numbers(values)
        record.append(values[0] if field.is_scalar else values)
    return record


def _numbers(cells: Iterable[Any]) -> list[Any]:
    """Returns the cells' values as one flat list, in which a number that was text is parsed."""
    numbers: list[Any] = []
    for cell in cells:
        if isinstance(cell, str | bytes):
            with suppress(ValueError):
                cell = float(cell)
        numbers += cell if isinstance(cell, list) else [cell]
    return numbers
