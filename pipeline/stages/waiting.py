"""Tokenized records wait in scratch files for what the analysis has still to find out."""

import pickle
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lengthwise.dataset import storage
from lengthwise.pipeline.stages.spill import read_scratch
from lengthwise.pipeline.stages.work import WorkItem
from lengthwise.transforms.rows.tokenizing import Tokenized

_ALIGNMENT = 8


class Waiting(NamedTuple):
    item: WorkItem
    paths: list[str]
    """Each of its batches has a file."""

    def exists(self) -> bool:
        """It does not if a worker has freed it, and its bundle is being run again."""
        return not self.paths or storage.exists(self.paths[0])

    def batches(self) -> Iterator[Tokenized]:
        for path in self.paths:
            *buffers, pickled = _sections(memoryview(read_scratch(path)))
            yield _with_places(pickle.loads(pickled, buffers=buffers), is_narrow=False)

    def free(self) -> None:
        """Removes the files, if they take room on a local disk."""
        for path in filter(storage.is_local, self.paths):
            storage.remove(path)


def save(batch: Tokenized, path: str) -> None:
    """Pickles the batch without copying its arrays. Each section has its size before it."""
    buffers: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(_with_places(batch, is_narrow=True), 5, buffer_callback=buffers.append)
    parts: list[bytes | memoryview] = []
    for section in (*(buffer.raw() for buffer in buffers), memoryview(pickled)):
        padding = bytes(-section.nbytes % _ALIGNMENT)
        parts += [section.nbytes.to_bytes(_ALIGNMENT), section, padding]
    storage.write(path, parts)


def _with_places(batch: Tokenized, *, is_narrow: bool) -> Tokenized:
    """As int64, the files and lines of short records would take as much room as their words."""
    file, line = (
        numbers.astype(np.min_scalar_type(numbers.max(initial=0)) if is_narrow else np.int64)
        for numbers in (batch.records.file, batch.records.line)
    )
    return batch._replace(records=replace(batch.records, file=file, line=line))


def _sections(data: memoryview) -> Iterator[memoryview]:
    while data:
        size, data = int.from_bytes(data[:_ALIGNMENT]), data[_ALIGNMENT:]
        yield data[:size]
        data = data[size + -size % _ALIGNMENT :]
