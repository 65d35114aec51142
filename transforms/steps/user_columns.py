"""The user's steps share these rules for the columns that they name, and those that they make."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lengthwise.dataset.errors import InputError
from lengthwise.dataset.format.stats import RecordStats
from lengthwise.transforms.formats import limits
from lengthwise.transforms.formats.records import Fault, Records
from lengthwise.transforms.formats.whole_records import spelling_of

_SEEN = "has:"
_PART_BYTES = 16 << 20
"""A batch is passed on in parts once a step has made this much from it."""
_NUMBER = re.compile(r"\s*[+-]?((?P<whole>\d{1,18})|(\d+\.?\d*|\.\d+)(e[+-]?\d+)?)\s*", re.I | re.A)


def as_number(cell: Any) -> Any:
    """Returns the number that a table's cell spells, or else the cell."""
    if isinstance(cell, str) and (match := _NUMBER.fullmatch(cell)):
        return int(cell) if match["whole"] else float(cell)
    return cell


def is_null(value: Any) -> bool:
    """pandas writes NaN where there is no value."""
    return value is None or (isinstance(value, float) and math.isnan(value))


def size_of(value: Any) -> int:
    """Returns about the least that a value takes in a file, or stops counting beyond the limit."""
    size, waiting = 0, [value]
    while waiting and size <= limits.RECORD_BYTES:
        item = waiting.pop()
        if isinstance(item, str):
            is_counted = item.isascii() or len(item) > limits.RECORD_BYTES
            size += len(item if is_counted else item.encode(errors="replace"))
        elif isinstance(item, dict | list | tuple):
            size += len(item)
            if isinstance(item, dict):
                waiting += item.values()
            elif item and size <= limits.RECORD_BYTES and not isinstance(item[0], int | float):
                waiting += item
        elif isinstance(item, bytes | np.ndarray):
            size += len(item) if isinstance(item, bytes) else item.size
    return size


def rewritten(
    records: Records, results: Iterable[tuple[dict[str, Any] | Fault, Iterable[Any]]], title: str
) -> Iterator[Records]:
    """Yields the records in their new form, in parts that fit the memory.

    Each of the `results` is a new record or a fault, with the values that are new in it.
    """
    dicts, faults, size = list[dict[str, Any]](), dict[int, Fault](), 0
    for result, values in results:
        for value in values:
            size += (more := size_of(value))
            if more > limits.RECORD_BYTES:
                path = records.paths[records.file[len(dicts)]]
                raise limits.too_large(path, records.line[len(dicts)], f" after {title}")
        if isinstance(result, Fault):
            faults[len(dicts)], result = result, (records.dicts or [])[len(dicts)]
        dicts.append(result)
        if size > _PART_BYTES and (count := len(dicts)) < len(records.line):
            file, line, rest = records.file, records.line, (records.dicts or [])[count:]
            part = replace(records, dicts=dicts, file=file[:count], line=line[:count])
            yield part.rejecting(faults)
            records = replace(records, dicts=rest, file=file[count:], line=line[count:])
            records = replace(records, rejects=[], size=0, left_out=RecordStats())
            dicts, faults, size = [], {}, 0
    yield replace(records, dicts=dicts).rejecting(faults)


def counting_presence(records: Records, paths: Iterable[Sequence[str]]) -> Records:
    """A misspelt column looks like one that a record leaves out, unless no record has it."""

    def has(value: Any, path: Sequence[str]) -> bool:
        return not path or (
            isinstance(value, dict) and path[0] in value and has(value[path[0]], path[1:])
        )

    counters = {}
    for first, *rest in paths:
        spelt = [spelling_of(first, records), *rest]
        is_present = any(has(record, spelt) for record in records.dicts or ())
        counters[_SEEN + ".".join([first, *rest])] = int(is_present)
    return records.counting(RecordStats(counters=counters))


def check_presence(
    flag: str, advice: str, paths: Iterable[Sequence[str]], stats: RecordStats
) -> None:
    for path in map(".".join, paths):
        if stats.read and stats.counters.get(_SEEN + path) == 0:
            raise InputError(
                f"{flag} names the column {path!r}, which no record has. The steps run in the "
                f"order --where, --filter, --map, --derive{advice}. If a title is above a table's "
                "header, give --skip-rows."
            )
