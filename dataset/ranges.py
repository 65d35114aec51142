"""Blocks of records from a bucket, each by a request for just its bytes. Needs no TensorFlow."""

import struct
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise
from typing import NamedTuple

import google_crc32c
import numpy as np
import numpy.typing as npt

from lengthwise.dataset.index import Blocks
from lengthwise.transforms import storage
from lengthwise.transforms.errors import DamagedError
from lengthwise.transforms.formats import framing

AHEAD = 48
"""How many blocks are on their way, or waiting to be taken."""

_HEAD, _FOOT = framing.HEADER.size, framing.FOOTER.size
_LENGTH = struct.Struct("<Q")
_RESTART = 0x9BE09BAB
"""As four little-endian bytes, this has the CRC-32C 0, as no bytes at all have."""


class Block(NamedTuple):
    path: str
    offset: int
    size: int
    rows: int


class Rows(NamedTuple):
    """Row `i` is the `sizes[i]` bytes of `data` from `starts[i]` on."""

    data: bytes
    starts: npt.NDArray[np.int64]
    sizes: npt.NDArray[np.int64]


def blocks_of(path: str, size: int, blocks: Blocks) -> Iterator[Block]:
    for number, (start, end) in enumerate(pairwise([*blocks.offsets.tolist(), size])):
        left = blocks.rows - number * blocks.block_rows
        yield Block(path, start, end - start, min(left, blocks.block_rows))


def fetch(blocks: Iterable[Block]) -> Iterator[Rows]:
    """Each block's records, in order. Raises `DamagedError` on coming to a block that is."""
    requests = ((b, storage.request(b.path, b.offset, b.offset + b.size)) for b in blocks)
    pending = deque(islice(requests, AHEAD))
    while pending:
        block, request = pending.popleft()
        pending.extend(islice(requests, 1))
        try:
            data = request.result()
        except FileNotFoundError:
            raise DamagedError(f"{block.path} is missing.") from None
        yield split(block, data)


def split(block: Block, data: bytes) -> Rows:
    """Finds the records in a block's bytes, and checks their checksums."""
    at, edges, unpack, frame = 0, [0], _LENGTH.unpack_from, _HEAD + _FOOT
    last = len(data) - frame
    while at <= last:
        at += unpack(data, at)[0] + frame
        edges.append(at)
    if at == len(data) == block.size and len(edges) - 1 == block.rows:
        bounds = np.array(edges, np.int64)
        if _sound(data, np.concatenate([bounds[:-1] + _LENGTH.size, bounds[1:] - _FOOT])):
            return Rows(data, bounds[:-1] + _HEAD, np.diff(bounds) - frame)
    raise DamagedError(f"{block.path} is damaged: it has no whole block at byte {block.offset}.")


def _sound(data: bytes, places: npt.NDArray[np.int64]) -> bool:
    """Whether the checksum at each of `places` is that of the bytes since the one before.

    One pass checks them all. Any bytes, followed by their CRC xor `_RESTART`, bring the CRC back
    to its initial state, so with each checksum rewritten in that way the whole has the CRC 0.
    """
    copy, spots = np.frombuffer(data, np.uint8).copy(), places[:, None] + np.arange(4)
    crcs = framing.unmasked(copy[spots].view("<u4"))
    copy[spots] = (crcs ^ _RESTART).astype("<u4").view(np.uint8)
    return bool(google_crc32c.value(copy.tobytes()) == 0)
