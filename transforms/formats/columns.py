"""Turns rows into a batch: whole columns at once, and value by value only where that fails."""

import reprlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lengthwise.transforms.fields import Field
from lengthwise.transforms.formats.batch import (
    Batch,
    Fault,
    Reject,
    Rounding,
    Rows,
    arrow_schema,
    arrow_type,
)
from lengthwise.transforms.formats.values import ID_LIMIT, Unusable, converted

_EXCERPT = 200
_FAN_OUT = 32
_STRINGS = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def to_batch(rows: Rows, fields: Sequence[Field]) -> Batch:
    faults = dict(rows.faults)
    culprits: dict[int, int] = {}
    arrays = []
    for at, (values, field) in enumerate(zip(rows.values, fields, strict=True)):
        found: dict[int, Fault] = {}
        arrays.append(_column(values, field, 0, found))
        for row in found.keys() - faults.keys():
            faults[row], culprits[row] = found[row], at
    columns = pa.RecordBatch.from_arrays(arrays, schema=arrow_schema(fields))
    rounded = list(_roundings(rows, fields, arrays))
    if not faults:
        return Batch(columns, rows.paths, rows.file, rows.line, [], rows.size, rounded)

    rejects = []
    for row in sorted(faults):
        at = culprits.get(row, 0)
        shown = rows.original(row) if rows.original else rows.values[at][row]
        path = rows.origins[at] if rows.origins else rows.paths[rows.file[row]]
        rejects.append(Reject(path, int(rows.line[row]), *faults[row], _excerpt(shown)))
    good = np.ones(len(rows.line), bool)
    good[list(faults)] = False
    return Batch(
        columns.filter(good),
        rows.paths,
        rows.file[good],
        rows.line[good],
        rejects,
        rows.size,
        rounded,
    )


def _roundings(rows: Rows, fields: Sequence[Field], arrays: list[pa.Array]) -> Iterator[Rounding]:
    """0.1 is not rounded, for it prints as it did. 1700000000.5 is."""
    for field, given, column in zip(fields, rows.values, arrays, strict=True):
        if field.dtype != "float32" or field.declared:
            continue
        printed = column.cast(pa.string()).cast(pa.float64())
        each = zip(python_values(given), column.to_pylist(), printed.to_pylist(), strict=True)
        changed = [
            (row, old, new)
            for row, (old, new, shown) in enumerate(each)
            if new is not None and old not in (new, shown) and old == old
        ]
        for row, old, new in changed[:1]:
            place = rows.paths[rows.file[row]], int(rows.line[row])
            first = Reject(*place, f"rounded {field.name}", f"{old!r} became {new!r}", "")
            yield Rounding(field.name, len(changed), first)


def _excerpt(value: Any) -> str:
    if isinstance(value, pa.Scalar):
        value = (value.cast(pa.large_binary()) if value.type in _STRINGS else value).as_py()
    if isinstance(value, str):
        value = value[:_EXCERPT].encode(errors="backslashreplace")
    if isinstance(value, bytes):
        return value[: 4 * _EXCERPT].decode(errors="backslashreplace")[:_EXCERPT]
    return reprlib.repr(value)[:_EXCERPT]


def _column(values: Any, field: Field, first: int, faults: dict[int, Fault]) -> pa.Array:
    """The field's column, with a null at each row that it adds to `faults`."""
    try:
        column = _at_once(values, field)
    except (pa.ArrowInvalid, UnicodeError, OverflowError):
        column = False
    if isinstance(column, pa.Array):
        return column
    if column is False and len(values) > _FAN_OUT:  # Close in on the rows at fault.
        step = -(-len(values) // _FAN_OUT)
        step = max(step, _FAN_OUT)
        return pa.concat_arrays(
            [
                _column(values[start : start + step], field, first + start, faults)
                for start in range(0, len(values), step)
            ]
        )
    results = []
    for row, value in enumerate(python_values(values), first):
        try:
            results.append(converted(value, field))
        except Unusable as unusable:
            faults[row] = unusable.fault(field)
            results.append(None)
    return pa.array(results, arrow_type(field))


def python_values(values: Any) -> list[Any]:
    if isinstance(values, list):
        return values
    if values.type in _STRINGS:  # Parquet's strings are not always valid.
        values = values.cast(pa.large_binary())
    return list(values.to_pylist())


def _at_once(values: Any, field: Field) -> Any:
    """The column; False if some value needs a closer look; None if every value does."""
    if isinstance(values, list):
        types = set(map(type, values))
        usual = types & {str, bytes} or types & {int} or types & {float}
        if not usual:
            return None
        if types != usual:
            return False
        kind = pa.int64() if int in types else pa.float64() if float in types else pa.large_binary()
        values = pa.array(values, kind)
    if values.null_count:
        return False
    wanted = arrow_type(field)
    if wanted == pa.large_binary():
        return _strings(values, field)
    if field.kind == "keep":
        exact = pa.types.is_integer(values.type) and field.dtype != "float64"
        return values.cast(wanted) if exact else None
    if field.kind in ("ids", "vectors") and _is_list(values):
        return _numbers(values, field)
    return None


def _strings(values: pa.Array, field: Field) -> Any:
    if pa.types.is_integer(values.type) and field.kind in ("label", "keep"):
        return values.cast(pa.large_string()).cast(pa.large_binary())
    if values.type not in _STRINGS:
        return None
    binary = values.cast(pa.large_binary())
    if field.kind == "bytes":
        return binary
    text = binary.cast(pa.large_string())  # Raises unless it is valid UTF-8.
    if field.kind != "label":
        return binary
    labels = pc.ascii_trim_whitespace(text).cast(pa.large_binary())
    return pc.min(pc.binary_length(labels)).as_py() != 0 and labels


def _is_list(values: pa.Array) -> bool:
    return isinstance(values, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray)


def _numbers(values: pa.Array, field: Field) -> Any:
    lengths, items = pc.list_value_length(values).to_numpy(), values.flatten()
    if field.kind == "vectors":
        if not _is_list(items):
            return None
        if items.null_count or (pc.list_value_length(items).to_numpy() != field.width).any():
            return False
        lengths, items = lengths * field.width, items.flatten()
    floats = field.kind == "vectors" and pa.types.is_floating(items.type)
    if not (floats or pa.types.is_integer(items.type)):
        return None
    if items.null_count:
        return False
    items = items.cast(arrow_type(field).value_type, safe=False)
    numbers = items.to_numpy()
    usable = (numbers >= 0) & (numbers < ID_LIMIT) if field.kind == "ids" else np.isfinite(numbers)
    if not usable.all():
        return False
    return pa.LargeListArray.from_arrays(np.append(0, np.cumsum(lengths, dtype=np.int64)), items)
