"""A batch of text as a dictionary of chunks, so that slow work is done once for each of them.

A chunk is a run of bytes whose tokens do not depend on the text around it. Comparing bytes in NumPy
finds the chunks, and only the distinct ones that need more than that go through a tokenizer's ops.
"""

import string
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lengthwise.transforms.columns import lists
from lengthwise.transforms.columns.arrays import Ints

Bytes = NDArray[np.uint8]
Mask = NDArray[np.bool_]
Edges = Callable[[Bytes, Mask], tuple[Mask, Mask]]
"""Given texts end to end and where each starts, marks the chunks' first and last bytes."""

CAPITALS = string.ascii_uppercase.encode()
NOT_ASCII = bytes(range(0x80, 0x100))

_WINDOW_BYTES = 256 << 10
"""The positions of the chunks in this much text fit the CPU's caches."""
_WINDOWS_AT_ONCE = 40
"""An ordinary batch has no more. A long record takes far less memory in several turns."""
_SLOT_BITS, _GOLDEN_RATIO = 18, np.uint64(0x9E3779B97F4A7C15)
_FILLERS = np.array([~((1 << 8 * size) - 1) % (1 << 64) for size in (*range(9), 0)], np.uint64)
"""Entry n fills all but n bytes of a number with 0xFF, which UTF-8 never has. The last, which is
for longer chunks, fills all of them."""


class Indexed(NamedTuple):
    dictionary: pa.Array
    """An entry may be unused, or be listed twice."""
    rows: pa.Array
    """Each text is a list of int32 indices into the dictionary."""


def classes(data: Bytes, table: Bytes) -> Bytes:
    """Returns `table[data]`, which NumPy takes three times as long for."""
    return np.frombuffer(data.tobytes().translate(table.tobytes()), np.uint8)


def table_of(members: bytes) -> Bytes:
    return np.isin(np.arange(256), list(members)).view(np.uint8)


def whole_texts(data: Bytes, is_first: Mask) -> tuple[Mask, Mask]:
    return is_first[:-1], is_first[1:]


def between_spaces(alone: bytes = b"") -> Edges:
    """Returns the rule that ASCII white space separates chunks, and each of `alone` is one."""
    table = table_of(alone)

    def edges(data: Bytes, is_first: Mask) -> tuple[Mask, Mask]:
        is_text = (data != 0x20) & (data - np.uint8(9) > 4)
        joins = is_text & ~classes(data, table).view(bool) if alone else is_text
        is_cut = cuts_of(joins[:-1] & joins[1:], is_first)
        return is_text & is_cut[:-1], is_text & is_cut[1:]

    return edges


def around_punctuation(*, is_rewritten: bool) -> tuple[Edges, bytes]:
    """Returns the rule and the rough bytes of a tokenizer that makes each mark a word."""
    # Lower-casing looks across these for a final sigma, and NFC can join them to an accent.
    doubtful = b"'.:<=>^`" if is_rewritten else b""
    alone = string.punctuation.encode().translate(None, doubtful)
    return between_spaces(alone), NOT_ASCII + doubtful + CAPITALS * is_rewritten


def before_spaces(data: Bytes, is_first: Mask) -> tuple[Mask, Mask]:
    """Starts a chunk at each space, and leaves out nothing."""
    is_cut = cuts_of(data[1:] != 0x20, is_first)
    return is_cut[:-1], is_cut[1:]


def cuts_of(joins_next: Mask, is_first: Mask) -> Mask:
    """Returns whether there is a cut before each byte, and after the last."""
    is_cut = is_first.copy()
    np.less_equal(joins_next, is_first[1:-1], out=is_cut[1:-1])
    return is_cut


def indexed(texts: pa.Array, edges: Edges) -> Indexed:
    """Cuts `large_binary` texts of valid UTF-8 into chunks."""
    data, offsets = lists.bytes_and_offsets(texts)
    is_first = np.zeros(len(data) + 1, bool)
    is_first[offsets] = True
    is_start, is_last = edges(data, is_first)
    keys, long_places, long_chunks = [], [offsets[:0]], [texts[:0]]
    splits, count, start = np.zeros(len(offsets), np.int64), 0, 0
    while start < len(data):
        stop = _next(is_start, start + _WINDOW_BYTES)
        starts = np.flatnonzero(is_start[start:stop])
        sizes = np.flatnonzero(is_last[start:stop]) + 1 - starts
        # A chunk of up to 8 bytes becomes a number, which is hashed three times as fast.
        window = np.concatenate([data[start:stop], np.zeros(8, np.uint8)])
        numbers = np.ndarray(stop - start, "<u8", window, strides=(1,))
        keys.append(numbers[starts] | _FILLERS.take(sizes, mode="clip"))
        long = np.flatnonzero(sizes > 8)
        long_places.append(count + long)
        long_chunks.append(lists.spans(window, starts[long], starts[long] + sizes[long]))
        rows = slice(*offsets.searchsorted([start, stop], "right"))
        splits[rows] = count + starts.searchsorted(offsets[rows] - start)
        count, start = count + len(starts), stop
    indices, dictionaries, done = np.empty(count, np.int32), list[pa.Array](), 0
    for first in range(0, len(keys), _WINDOWS_AT_ONCE):
        short, found = _distinct(np.concatenate(keys[first : first + _WINDOWS_AT_ONCE]))
        np.add(found, sum(map(len, dictionaries)), out=indices[done : done + len(found)])
        dictionaries.append(_spelt(short))
        done += len(found)
    long = pa.concat_arrays(long_chunks).dictionary_encode()
    indices[np.concatenate(long_places)] = sum(map(len, dictionaries)) + long.indices.to_numpy()
    dictionary = pa.concat_arrays([*dictionaries, long.dictionary])
    return Indexed(dictionary, pa.LargeListArray.from_arrays(splits, indices))


def refined(chunks: Indexed, rough: bytes, split: Callable[[pa.Array], Indexed]) -> Indexed:
    """Splits further each chunk that has one of the `rough` bytes."""
    data, offsets = lists.bytes_and_offsets(chunks.dictionary if rough else chunks.dictionary[:0])
    filled = np.flatnonzero(np.diff(offsets))
    rows = filled[np.maximum.reduceat(classes(data, table_of(rough)), offsets[filled]) > 0]
    if not len(rows):
        return chunks
    words, size = split(chunks.dictionary.take(rows)), len(chunks.dictionary)
    whole = pa.LargeListArray.from_arrays(np.arange(size + 1), np.arange(size, dtype=np.int32))
    parts = lists.replaced(whole, rows, shifted(words.rows, size))
    dictionary = pa.concat_arrays([chunks.dictionary, words.dictionary])
    return Indexed(dictionary, lists.expanded(chunks.rows, parts))


def shifted(rows: pa.Array, by: int) -> pa.Array:
    return lists.with_values(rows, lists.values(rows) + np.int32(by)) if by else rows


def _next(mask: Mask, start: int) -> int:
    """Returns the first place from `start` on that is true, or else the end."""
    found = start + int(mask[start:].argmax()) if start < len(mask) else start
    return found if found < len(mask) and mask[found] else len(mask)


def _distinct(keys: NDArray[np.uint64]) -> tuple[NDArray[np.uint64], NDArray[np.int32]]:
    """Returns the distinct keys, and each key's index among them.

    Each slot of a table keeps the last key that hashes to it, which settles nearly all keys of a
    text in half the time that Arrow takes. Arrow gets the others.
    """
    slots = (keys * _GOLDEN_RATIO >> np.uint64(64 - _SLOT_BITS)).view(np.int64)
    table = np.full(1 << _SLOT_BITS, _FILLERS[0])
    table[slots] = keys
    used, numbers = np.flatnonzero(table != _FILLERS[0]), np.zeros(len(table), np.int32)
    numbers[used] = np.arange(len(used))
    indices, others = numbers.take(slots), np.flatnonzero(table.take(slots) != keys)
    rest = pa.array(keys[others]).dictionary_encode()
    indices[others] = len(used) + rest.indices.to_numpy()
    return np.concatenate([table[used], rest.dictionary.to_numpy()]), indices


def _spelt(keys: NDArray[np.uint64]) -> pa.Array:
    data = keys.view(np.uint8)
    sizes: Ints = np.bitwise_count((data != 0xFF).view(np.uint64)).astype(np.int64)
    starts = 8 * np.arange(len(keys))
    return lists.spans(data, starts, starts + sizes)
