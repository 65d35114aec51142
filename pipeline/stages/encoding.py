"""Encodes Arrow columns as TFRecord-framed `tf.train.Example`s, a batch at a time.

The bytes equal protobuf's deterministic serialisation. The usual encoder orders features at
random, and the usual writer costs a microsecond of Python for each record.
"""

from collections.abc import Callable, Mapping
from functools import partial

import google_crc32c
import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from lengthwise.dataset.format import framing
from lengthwise.transforms.columns.lists import binary, offsets_of, spans

Integers = npt.NDArray[np.integer]

_BYTES_LIST, _FLOAT_LIST, _INT64_LIST = 1, 2, 3
"""These are the field numbers of `tf.train.Feature`."""
_VARINTS_AT_ONCE = 1 << 20
"""A varint takes about 30 bytes while it is encoded, and one row can have 64 million."""
_LONG_RECORD_BYTES = 1000
"""A shorter record is copied more quickly than NumPy makes a view of it."""


def encode(columns: Mapping[str, pa.Array]) -> pa.Array:
    """Returns a framed record for each row, as `large_binary`.

    A column holds int64, float32 or binary values: one in each row, or a list.
    """
    if not len(next(iter(columns.values()))):
        return pa.array([], pa.large_binary())
    entries = []
    for name in sorted(columns):
        kind, values = _feature(columns[name])
        is_one = pa.types.is_large_binary(columns[name].type)
        entries += [_by_size(partial(_entry_head, name.encode(), kind, is_one), values), values]
    blank = pa.scalar(bytes(framing.FOOTER.size), pa.large_binary())
    return _with_checksums(_join(_by_size(_record_head, *entries), *entries, blank))


def _feature(column: pa.Array) -> tuple[int, pa.Array]:
    """Returns the kind of list that holds the column, and the bytes of each row's values."""
    if pa.types.is_large_binary(column.type):
        return _BYTES_LIST, column
    values, splits = column, np.arange(len(column) + 1)
    if pa.types.is_large_list(column.type):
        values, splits = column.flatten(), column.offsets.to_numpy() - column.offsets[0].as_py()
    if pa.types.is_floating(values.type):
        return _FLOAT_LIST, binary(values.to_numpy(), 4 * splits)
    if pa.types.is_integer(values.type):
        return _INT64_LIST, _varint_rows(values.to_numpy(), splits)
    items = _join(_by_size(partial(_head, 1), values), values)
    return _BYTES_LIST, binary(items.buffers()[2], offsets_of(items)[splits])


def _varint_rows(values: Integers, splits: Integers) -> pa.Array:
    data, offsets = bytearray(), np.zeros(len(splits), np.int64)
    for start in range(0, len(values), _VARINTS_AT_ONCE):
        items = _varints(values[start : start + _VARINTS_AT_ONCE])
        offsets += offsets_of(items)[np.clip(splits - start, 0, len(items))]
        data += memoryview(items.buffers()[2])
    return binary(pa.py_buffer(data), offsets)


def _by_size(make: Callable[[int], bytes], *parts: pa.Array) -> pa.Array:
    """Maps `make` over each row's total size in `parts`, with one call for each distinct size."""
    sizes = pa.array(sum(np.diff(offsets_of(part)) for part in parts)).dictionary_encode()
    made = pa.array(map(make, sizes.dictionary.to_pylist()), pa.large_binary())
    return made.take(sizes.indices)


def _head(number: int, size: int, inner: bytes = b"") -> bytes:
    """Returns a length-delimited protobuf field up to `inner`, after which `size` bytes follow."""
    head, rest = [number << 3 | 2], len(inner) + size
    while rest > 0x7F:
        head.append(rest & 0x7F | 0x80)
        rest >>= 7
    return bytes([*head, rest]) + inner


def _record_head(size: int) -> bytes:
    """Returns TFRecord's header and the start of an example, up to its `size` bytes of entries."""
    start = _head(1, size)
    return framing.header(len(start) + size) + start


def _entry_head(key: bytes, kind: int, is_one_string: bool, size: int) -> bytes:
    """Returns the start of an entry in the map of features, up to its `size` bytes of values."""
    packed = b"" if kind == _BYTES_LIST and not is_one_string else _head(1, size)
    return _head(1, size, _head(1, 0, key) + _head(2, size, _head(kind, size, packed)))


def _varints(values: Integers) -> pa.Array:
    unsigned = values.astype(np.int64, copy=False).view(np.uint64)
    largest = int(unsigned.max(initial=1))
    width = -(-largest.bit_length() // 7)
    if width == 1:
        return binary(unsigned.astype(np.uint8), np.arange(len(values) + 1))
    rest = unsigned.astype(np.min_scalar_type(largest))
    groups = np.empty((len(values), width), np.uint8)
    used = np.ones((len(values), width), bool)
    sizes = np.ones(len(values), np.uint8)
    for group in range(width - 1):
        low, rest = rest.astype(np.uint8) & 0x7F, rest >> 7
        used[:, group + 1] = more = rest != 0
        groups[:, group] = low | more.view(np.uint8) << 7
        sizes += more
    groups[:, -1] = rest
    offsets = np.zeros(len(values) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return binary(np.compress(used.ravel(), groups.ravel()), offsets)


def _join(*parts: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*parts, pa.scalar(b"", pa.large_binary()))


def _with_checksums(records: pa.Array) -> pa.Array:
    """Fills in the blank footers, in the array's own memory."""
    data, edges = np.frombuffer(records.buffers()[2], np.uint8), offsets_of(records)
    starts, footers = edges[:-1] + framing.HEADER.size, edges[1:] - framing.FOOTER.size
    if len(data) < len(records) * _LONG_RECORD_BYTES:
        items = spans(data, starts, footers).to_numpy(zero_copy_only=False)
    else:
        items = [data[a:b] for a, b in zip(starts.tolist(), footers.tolist(), strict=True)]
    crc = np.fromiter(map(google_crc32c.value, items), np.uint32, len(records))
    masked = framing.masked(crc).astype("<u4").view(np.uint8).reshape(len(records), -1)
    data[footers[:, None] + np.arange(framing.FOOTER.size)] = masked
    return records
