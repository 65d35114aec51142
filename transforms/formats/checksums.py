"""A checksum of each file's values, which shows an edit that its size and time hide."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import google_crc32c
import numpy as np
import pyarrow as pa

from lengthwise.transforms.formats.records import Ints, Records


class Checksums:
    """It does not depend on where batches end. Those of a file's pieces can be added up."""

    def __init__(self) -> None:
        self._running: dict[tuple[str, int], int] = defaultdict(int)

    def add(self, batch: Records) -> None:
        edges = np.flatnonzero(np.diff(batch.file, prepend=-1, append=-1))
        paths = [batch.paths[file] for file in batch.file[edges[:-1]].tolist()]
        buffers = (found for column in batch.columns.columns for found in _buffers(column, edges))
        for number, (data, cuts) in enumerate(buffers if paths else ()):
            for path, (start, end) in zip(paths, pairwise(cuts.tolist()), strict=True):
                key = path, number
                self._running[key] = google_crc32c.extend(self._running[key], data[start:end])

    def by_file(self) -> Counter[str]:
        totals: Counter[str] = Counter()
        for (path, number), checksum in self._running.items():
            totals[path] += checksum * (number + 1)
        return totals


def _buffers(column: pa.Array, edges: Ints) -> Iterator[tuple[Any, Ints]]:
    """Each buffer of sizes or of values, with the places in it at which the rows `edges` start."""
    if pa.types.is_primitive(column.type):
        yield column.to_numpy(), edges
        return
    offsets = np.frombuffer(column.buffers()[1], np.int64, len(column) + 1, column.offset * 8)
    yield np.diff(offsets), edges
    if pa.types.is_large_list(column.type):
        yield from _buffers(column.values, offsets[edges])
    else:
        yield np.frombuffer(column.buffers()[2], np.uint8), offsets[edges]
