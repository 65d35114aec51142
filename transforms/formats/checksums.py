"""A checksum of each file's values reveals an edit that the file's size and time hide."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import google_crc32c
import numpy as np
import pyarrow as pa

from lengthwise.transforms.columns.arrays import Ints
from lengthwise.transforms.formats.records import Records


class Checksums:
    """The checksums do not depend on where batches end, and those of a file's pieces add up."""

    def __init__(self) -> None:
        self._running: dict[tuple[str, int], int] = defaultdict(int)

    def add(self, batch: Records) -> None:
        edges = np.flatnonzero(np.diff(batch.file, prepend=-1, append=-1))
        paths = [batch.paths[file] for file in batch.file[edges[:-1]].tolist()]
        buffers = (buffer for column in batch.columns.columns for buffer in _buffers(column, edges))
        for number, (data, offsets) in enumerate(buffers if paths else ()):
            for path, (start, end) in zip(paths, pairwise(offsets.tolist()), strict=True):
                key = path, number
                self._running[key] = google_crc32c.extend(self._running[key], data[start:end])

    def by_file(self) -> Counter[str]:
        totals: Counter[str] = Counter()
        for (path, number), checksum in self._running.items():
            totals[path] += checksum * (number + 1)
        return totals


def _buffers(column: pa.Array, edges: Ints) -> Iterator[tuple[Any, Ints]]:
    """Yields each buffer of sizes or of values, with the offsets of the rows `edges` in it."""
    if pa.types.is_primitive(column.type):
        yield column.to_numpy(), edges
        return
    offsets = np.frombuffer(column.buffers()[1], np.int64, len(column) + 1, column.offset * 8)
    yield np.diff(offsets), edges
    if pa.types.is_large_list(column.type):
        yield from _buffers(column.values, offsets[edges])
    else:
        yield np.frombuffer(column.buffers()[2], np.uint8), offsets[edges]
