"""What the codecs share when they read a Python value."""

import datetime
import decimal
import math
import uuid
from typing import Any

import numpy as np
import orjson

FLOAT_LIMIT = float(np.finfo(np.float32).max)

_PRINTED = (datetime.date, datetime.time, decimal.Decimal, uuid.UUID)


class Unusable(Exception):
    """A value that its field cannot take. `problem` completes a sentence that names the field."""

    def __init__(self, reason: str, problem: str) -> None:
        self.reason, self.problem = reason, problem


def plain(value: Any) -> Any:
    """NumPy's values and tuples as the built-in types that JSON gives."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return list(value) if isinstance(value, tuple) else value


def wrong_type(value: Any, wanted: str) -> Unusable:
    found = {dict: "an object", list: "a list", bool: "true or false", int: "a number"}
    found |= {float: "a number", str: "text", bytes: "text"}
    return Unusable("wrong_type", f"holds {found.get(type(value), 'a value')} that is not {wanted}")


def utf8(value: str | bytes) -> bytes:
    try:
        if isinstance(value, str):
            return value.encode()
        value.decode()
    except UnicodeError:
        raise Unusable("invalid_utf8", "is not valid in the input's encoding") from None
    return value


def scalar(value: Any) -> bytes:
    if isinstance(value, str | bytes):
        return utf8(value)
    if isinstance(value, bool):
        return b"true" if value else b"false"
    if isinstance(value, float):
        if math.isnan(value):
            raise Unusable("missing_field", "is NaN")
        # A column of integers with a gap in it comes out of pandas as floats.
        return str(int(value) if value.is_integer() else value).encode()
    if isinstance(value, (int, *_PRINTED)):
        return str(value).encode()
    raise wrong_type(value, "a single value")


def json_list(cell: bytes) -> list[Any] | None:
    """The list that a table's cell spells in JSON, if it does."""
    if not cell.lstrip().startswith(b"["):
        return None
    try:
        items: list[Any] = orjson.loads(cell)
    except orjson.JSONDecodeError:
        return None
    return items
