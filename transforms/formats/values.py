"""What each kind of field accepts, one Python value at a time."""

import datetime
import decimal
import functools
import math
import re
import uuid
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any

import numpy as np
import orjson

from lengthwise.transforms.fields import Field
from lengthwise.transforms.formats.batch import Fault

ID_LIMIT = 1 << 31
FLOAT_LIMIT = float(np.finfo(np.float32).max)

_INTEGERS = re.compile(rb"[0-9\s-]*")
_INTEGER = re.compile(rb"\s*[+-]?\d{1,30}\s*")
_NUMBER = re.compile(rb"\s*[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|nan)\s*", re.IGNORECASE)
_PRINTED = (datetime.date, datetime.time, decimal.Decimal, uuid.UUID)


class Unusable(Exception):
    """A value that its field cannot take. `problem` completes a sentence that names the field."""

    def __init__(self, reason: str, problem: str) -> None:
        self.reason, self.problem = reason, problem

    def fault(self, field: Field) -> Fault:
        return _fault(self.reason, field.path, self.problem)


@functools.lru_cache
def _fault(reason: str, column: str, problem: str) -> Fault:
    """Shared, since every row of a batch may have the same one."""
    return Fault(reason, f"{column} {problem}.")


def converted(value: Any, field: Field) -> Any:
    """`value` as the field's column holds it. Raises `Unusable`."""
    if value is None:
        raise Unusable("missing_field", "is absent or null")
    return _CONVERTERS[field.kind](_plain(value), field)


def described(field: Field, sample: Iterable[Any]) -> Field:
    """`field` with the width or the type that its first values show."""
    present = [_plain(value) for value in sample if value is not None]
    if field.kind == "vectors":
        widths: Counter[int] = Counter()
        for value in present:
            try:
                vectors = _vector_list(value)
            except Unusable:
                continue
            widths.update(len(vector) for vector in vectors[:1] if vector)
        return field.model_copy(update={"width": widths.most_common(1)[0][0] if widths else 1})
    if field.kind == "keep" and not field.declared:
        types = set(map(type, present))
        numeric = bool(present) and type(present[0]) in (int, float)
        dtype = "string" if not numeric else "float32" if float in types else "int64"
        return field.model_copy(update={"dtype": dtype})
    return field


def _plain(value: Any) -> Any:
    """NumPy's values and tuples as the built-in types that JSON gives."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return list(value) if isinstance(value, tuple) else value


def _wrong_type(value: Any, wanted: str) -> Unusable:
    found = {dict: "an object", list: "a list", bool: "true or false", int: "a number"}
    found |= {float: "a number", str: "text", bytes: "text"}
    return Unusable("wrong_type", f"holds {found.get(type(value), 'a value')} that is not {wanted}")


def _utf8(value: str | bytes) -> bytes:
    try:
        if isinstance(value, str):
            return value.encode()
        value.decode()
    except UnicodeError:
        raise Unusable("invalid_utf8", "is not valid in the input's encoding") from None
    return value


def _text(value: Any, field: Field) -> bytes:
    parts = value if isinstance(value, list) else [value]
    if not all(isinstance(part, str | bytes) for part in parts):
        raise _wrong_type(value, "text or a list of words")
    raw = field.kind == "bytes"
    return b" ".join(part if raw and isinstance(part, bytes) else _utf8(part) for part in parts)


def _scalar(value: Any) -> bytes:
    if isinstance(value, str | bytes):
        return _utf8(value)
    if isinstance(value, bool):
        return b"true" if value else b"false"
    if isinstance(value, float):
        if math.isnan(value):
            raise Unusable("missing_field", "is NaN")
        # A column of integers with a gap in it comes out of pandas as floats.
        return str(int(value) if value.is_integer() else value).encode()
    if isinstance(value, (int, *_PRINTED)):
        return str(value).encode()
    raise _wrong_type(value, "a single value")


def _label(value: Any, field: Field) -> bytes:
    if label := _scalar(value).strip():
        return label
    raise Unusable("missing_field", "is empty")


def _keep(value: Any, field: Field) -> bytes | int | float:
    if field.dtype == "string":
        return _scalar(value)

    def refusal(reason: str, problem: str, dtype: str) -> Unusable:
        return Unusable(reason, f"{problem}; --keep-type {field.name}={dtype} would take it")

    if field.declared and isinstance(value, str | bytes) and _NUMBER.fullmatch(_utf8(value)):
        value = int(value) if _INTEGER.fullmatch(_utf8(value)) else float(value)
    elif field.declared and isinstance(value, bool | decimal.Decimal):
        value = int(value) if value % 1 == 0 else float(value)
    if type(value) not in (int, float):
        raise refusal("wrong_type", f"holds a value that is no {field.dtype}", "string")
    if field.dtype == "int64":
        if isinstance(value, float) and not value.is_integer():
            raise refusal("wrong_type", "holds a number that is no integer", "float64")
        if not -(1 << 63) <= value < 1 << 63:
            raise refusal("out_of_range", "is too large for int64", "string")
        return int(value)
    if field.dtype == "float32":
        if math.inf > abs(value) > FLOAT_LIMIT:
            raise refusal("out_of_range", "is too large for float32", "float64")
        return float(value)
    if isinstance(value, int) and (abs(value) > 1 << 64 or float(value) != value):
        raise refusal("out_of_range", "is an integer that float64 would round", "string")
    return int(np.float64(value).view(np.int64))


def _json_list(cell: bytes) -> list[Any] | None:
    """The list that a table's cell spells in JSON, if it does."""
    if not cell.lstrip().startswith(b"["):
        return None
    try:
        items: list[Any] = orjson.loads(cell)
    except orjson.JSONDecodeError:
        return None
    return items


def _ids(value: Any, field: Field) -> list[int]:
    ids = [value] if type(value) is int else value
    if isinstance(value, str | bytes):
        cell = _utf8(value)
        try:
            ids = list(map(int, cell.split())) if _INTEGERS.fullmatch(cell) else _json_list(cell)
        except ValueError:
            ids = None
    if isinstance(ids, list) and not set(map(type, ids)) <= {int}:
        ids = [_plain(item) for item in ids]
        ids = ids if set(map(type, ids)) <= {int} else None
    if not isinstance(ids, list):
        raise _wrong_type(value, "a list of integers")
    if ids and (min(ids) < 0 or max(ids) >= ID_LIMIT):
        raise Unusable("out_of_range", f"holds an id outside 0 to {ID_LIMIT - 1}")
    return ids


def _vector_list(value: Any) -> list[list[Any]]:
    """A sequence of vectors. Bare numbers are vectors of width 1."""
    items = value
    if isinstance(value, str | bytes):
        items = _json_list(_utf8(value)) if value.strip() else []
    if not isinstance(items, list):
        raise _wrong_type(value, "a list of vectors")
    if set(map(type, items)) <= {list}:
        return items
    return [item if isinstance(item, list) else [item] for item in map(_plain, items)]


def _vectors(value: Any, field: Field) -> list[float]:
    vectors = _vector_list(value)
    numbers = list(chain.from_iterable(vectors))
    if not set(map(type, numbers)) <= {float}:
        numbers = [_plain(number) for number in numbers]
        if not set(map(type, numbers)) <= {int, float}:
            raise _wrong_type(value, "a list of vectors of numbers")
        numbers = [float(min(max(number, -1e39), 1e39)) for number in numbers]
    if other := set(map(len, vectors)) - {field.width}:
        raise Unusable("wrong_width", f"holds a vector of width {min(other)}, not {field.width}")
    if numbers and (math.isnan(sum(numbers)) or max(map(abs, numbers)) > FLOAT_LIMIT):
        raise Unusable("out_of_range", "holds a number that is not a finite float32")
    return numbers


def _tags(value: Any, field: Field) -> list[bytes]:
    tags = [value] if type(value) is int else value
    if isinstance(value, str | bytes):
        cell = _utf8(value)
        tags = _json_list(cell)
        if tags is None:
            if cell.startswith(b"['"):
                raise _wrong_type(value, "a JSON list, whose strings take double quotes")
            return cell.split()
    if not isinstance(tags, list) or any(tag is None for tag in tags):
        raise _wrong_type(value, "a list of labels")
    return [_label(_plain(tag), field) for tag in tags]


_CONVERTERS: dict[str, Callable[[Any, Field], Any]] = {
    "text": _text,
    "bytes": _text,
    "ids": _ids,
    "vectors": _vectors,
    "tags": _tags,
    "label": _label,
    "keep": _keep,
}
