"""Takes examples out of a serialized row, without protobuf, which the reader does not install."""

from collections.abc import Collection, Iterator
from itertools import accumulate, pairwise

from lengthwise.dataset.format.schema import Feature, Schema

_BYTES_LIST, _FLOAT_LIST, _INT64_LIST = 1, 2, 3
"""These are the field numbers of `tf.train.Feature`."""
_VALUE_BYTES = {"bytes": 1, "uint8": 1, "uint16": 2, "int32": 4}
_ZERO = {_BYTES_LIST: b"", _FLOAT_LIST: bytes(4), _INT64_LIST: bytes(1)}


def without(row: bytes, segments: Collection[int], schema: Schema) -> bytes:
    """Returns the row without the examples at these places. The others move up."""
    ((_, entries),) = _fields(row)
    kinds, values = {}, {}
    for _, entry in _fields(entries):
        (_, label), (_, stored) = _fields(entry)
        ((kind, content),) = _fields(stored)
        kinds[label.decode()], values[label.decode()] = kind, _values(kind, content)
    edited = {}
    for feature in schema.features:
        key = feature.key
        if not schema.max_segments:  # The parser expects one value of a label or of a string.
            has_one = not feature.owner or kinds[key] == _BYTES_LIST
            edited[key] = [_ZERO[kinds[key]]] * has_one
        elif not feature.owner:
            edited[key] = [value for n, value in enumerate(values[key]) if n not in segments]
        else:
            owner = next(f for f in schema.features if f.name == feature.owner)
            lengths = values[name := owner.packed_keys.lengths]
            edited[name] = [length for n, length in enumerate(lengths) if n not in segments]
            edited[key] = _tokens(feature, values[key], list(map(_number, lengths)), segments)
    parts = (
        _field(1, _field(1, key.encode()) + _field(2, _field(kinds[key], _list(kinds[key], items))))
        for key, items in sorted(edited.items())
    )
    return _field(1, b"".join(parts))


def _tokens(
    feature: Feature, values: list[bytes], lengths: list[int], segments: Collection[int]
) -> list[bytes]:
    size = _VALUE_BYTES.get(feature.encoding, feature.width)
    spans = pairwise(accumulate((length * size for length in lengths), initial=0))
    kept = [slice(*span) for n, span in enumerate(spans) if n not in segments]
    if feature.encoding in _VALUE_BYTES:
        return [b"".join(values[0][span] for span in kept)]
    return [value for span in kept for value in values[span]]


def _values(kind: int, content: bytes) -> list[bytes]:
    """Returns the bytes of each of a list's values."""
    items = [item for _, item in _fields(content)]
    if kind == _BYTES_LIST:
        return items
    data = b"".join(items)
    if kind == _FLOAT_LIST:
        return [data[at : at + 4] for at in range(0, len(data), 4)]
    ends = [at for at, byte in enumerate(data, 1) if byte < 0x80]
    return [data[start:end] for start, end in pairwise([0, *ends])]


def _list(kind: int, values: list[bytes]) -> bytes:
    items = values if kind == _BYTES_LIST else [b"".join(values)]
    return b"".join(_field(1, item) for item in items)


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """Yields the number and the content of each field, all of which are length-delimited."""
    at = 0
    while at < len(message):
        start = next(n for n in range(at + 1, len(message)) if message[n] < 0x80) + 1
        end = start + _number(message[at + 1 : start])
        yield message[at] >> 3, message[start:end]
        at = end


def _number(varint: bytes) -> int:
    return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(varint))


def _field(number: int, content: bytes) -> bytes:
    head, size = [number << 3 | 2], len(content)
    while size > 0x7F:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*head, size]) + content
