"""Reads blocks of TFRecords by their byte ranges, without TensorFlow."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

import google_crc32c
import numpy as np
import numpy.typing as npt

from lengthwise.dataset import storage
from lengthwise.dataset.errors import DamagedError
from lengthwise.dataset.format import framing
from lengthwise.dataset.format.block_index import Blocks

AHEAD = 48
"""At most this many blocks are being requested or waiting to be used."""

Bytes = npt.NDArray[np.uint8]
Ints = npt.NDArray[np.int64]

_HEAD, _FOOT, _LENGTH = framing.HEADER.size, framing.FOOTER.size, 8
_RESTART = 0x9BE09BAB
"""As four little-endian bytes, this value has the CRC-32C 0, just as the empty string has."""


class Block(NamedTuple):
    path: str
    offset: int
    size: int
    rows: int


class Rows(NamedTuple):
    """Row `i` is the `sizes[i]` bytes of `data` from `starts[i]` on."""

    data: Bytes
    starts: Ints
    sizes: Ints


def blocks_of(path: str, size: int, blocks: Blocks) -> Iterator[Block]:
    for number, (start, end) in enumerate(pairwise([*blocks.offsets.tolist(), size])):
        left = blocks.rows - number * blocks.block_rows
        yield Block(path, start, end - start, min(left, blocks.block_rows))


def read(blocks: Sequence[Block], spare: int = 0) -> Rows:
    """Reads and verifies the blocks' records. `spare` unused bytes follow them in `data`."""
    sizes = np.array([block.size for block in blocks], np.int64)
    data = np.empty(sizes.sum() + max(spare, _HEAD), np.uint8)
    buffers = [data[end - size : end] for end, size in zip(sizes.cumsum(), sizes, strict=True)]
    for block, size in zip(blocks, _read_into(blocks, buffers), strict=True):
        if size != block.size:
            raise _damaged(block)
    if rows := rows_in(data, sizes, np.array([block.rows for block in blocks], np.int64)):
        return rows
    for block in blocks[:-1]:  # Reading the blocks one by one finds the damaged one.
        read([block])
    raise _damaged(blocks[-1])


def rows_in(data: Bytes, sizes: Ints, rows: Ints) -> Rows | None:
    """Returns the records of blocks that have these sizes and rows, or None if any is damaged."""
    edges = _record_edges(data, sizes, rows)
    if edges is None or not _checksums_match(data, edges):
        return None
    return Rows(data, edges[:-1] + _HEAD, np.diff(edges) - _HEAD - _FOOT)


def read_some(blocks: Sequence[Block], rows: Ints, spare: int = 0) -> Rows:
    """Returns only the records with these indices, holding a few of the blocks at a time."""
    order = np.argsort(rows)
    firsts, sorted_rows = np.cumsum([0, *(block.rows for block in blocks)]), rows[order]
    parts, sizes = [], np.empty(len(rows), np.int64)
    for at in range(0, len(blocks), AHEAD):
        group = read(blocks[at : at + AHEAD])
        wanted = slice(*sorted_rows.searchsorted([firsts[at], firsts[at] + len(group.starts)]))
        indices = sorted_rows[wanted] - firsts[at]
        starts, sizes[wanted] = group.starts[indices], group.sizes[indices]
        view, spans = group.data.data, zip(starts.tolist(), sizes[wanted].tolist(), strict=True)
        parts.append(b"".join([view[start : start + size] for start, size in spans]))
        del group, view
    data, inverse = np.frombuffer(b"".join([*parts, bytes(spare)]), np.uint8), np.argsort(order)
    return Rows(data, (sizes.cumsum() - sizes)[inverse], sizes[inverse])


def windows(data: Bytes, size: int) -> Bytes:
    """Returns a view whose row `i` is the `size` bytes from `i` on."""
    return np.ndarray((len(data) - size + 1, size), np.uint8, data, strides=(1, 1))


def _read_into(blocks: Iterable[Block], buffers: Iterable[Bytes]) -> Iterator[int]:
    """Reads each block into its buffer, and yields how many bytes it got."""
    requests = (
        (block, buffer, None)
        if storage.is_local(block.path)
        else (block, buffer, storage.request(block.path, block.offset, block.offset + block.size))
        for block, buffer in zip(blocks, buffers, strict=True)
    )
    pending = deque(islice(requests, AHEAD))
    while pending:
        block, buffer, request = pending.popleft()
        pending.extend(islice(requests, 1))
        try:
            if request:
                data = np.frombuffer(request.result(), np.uint8)[: block.size]
                buffer[: len(data)] = data
                yield len(data)
            else:
                with open(block.path, "rb", buffering=0) as file:
                    file.seek(block.offset)
                    yield file.readinto(buffer.data) or 0
        except FileNotFoundError:
            raise DamagedError(f"{block.path} is missing.") from None


def _record_edges(data: Bytes, sizes: Ints, rows: Ints) -> Ints | None:
    """Returns where each record starts and the last ends, or None unless they fill the blocks."""
    ends, lengths = sizes.cumsum(), windows(data, _LENGTH)
    at, walked = ends - sizes, np.empty((rows.max(initial=0) + 1, len(rows)), np.int64)
    for row in walked:  # Each turn advances by one record in all the blocks at once.
        row[:] = at
        at = np.minimum(at + (lengths[at].view("<i8")[:, 0] & 0xFFFFFFFFFF) + _HEAD + _FOOT, ends)
    starts = walked.T[np.arange(len(walked)) < rows[:, None]]
    edges = np.append(starts, sizes.sum())
    exact = lengths[starts].view("<i8")[:, 0] == np.diff(edges) - _HEAD - _FOOT
    return edges if np.all(exact) and np.all(np.diff(edges) >= _HEAD + _FOOT) else None


def _checksums_match(data: Bytes, edges: Ints) -> bool:
    """Returns whether all the TFRecord checksums are right. It overwrites them in `data`.

    One pass checks them all. Any bytes, followed by their CRC xor `_RESTART`, bring the CRC back
    to its initial state, so with each checksum rewritten in that way the whole has the CRC 0.
    """
    offsets, words = np.concatenate([edges[:-1] + _LENGTH, edges[1:] - _FOOT]), windows(data, 4)
    crcs = framing.unmasked(words[offsets].view("<u4"))
    words[offsets] = (crcs ^ _RESTART).astype("<u4").view(np.uint8)
    return bool(google_crc32c.value(data[: edges[-1]]) == 0)


def _damaged(block: Block) -> DamagedError:
    return DamagedError(f"{block.path} is damaged: it has no whole block at byte {block.offset}.")
