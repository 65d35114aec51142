"""Finds the stored examples that came from given lines of the input."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from lengthwise.dataset import storage
from lengthwise.dataset.errors import InputError
from lengthwise.dataset.format import ranges
from lengthwise.dataset.format.block_index import blocks_of_group
from lengthwise.dataset.format.layout import Version
from lengthwise.dataset.format.manifest import Shard, ShardGroup
from lengthwise.dataset.format.origins import input_paths, origins_of


class RecordName(NamedTuple):
    """Users name a record as FILE:LINE, and all the records of a file as FILE."""

    file: str
    line: int | None

    @staticmethod
    def parse(given: object) -> "RecordName":
        if not isinstance(given, str | os.PathLike):
            raise InputError(f"A record is named as FILE:LINE, not as {given!r}.")
        file, _, line = os.fspath(given).rpartition(":")
        if file and line.isascii() and line.isdigit():
            return RecordName(storage.absolute(file), int(line))
        return RecordName(storage.absolute(os.fspath(given)), None)

    def __str__(self) -> str:
        return self.file if self.line is None else f"{self.file}:{self.line}"


class StoredExample(NamedTuple):
    group: ShardGroup
    shard: Shard
    row: int
    segment: int
    """This is the example's place in its row, counted from 0."""


def find(
    version: Version, names: Iterable[RecordName]
) -> Iterator[tuple[RecordName, StoredExample, int]]:
    """Yields the records' examples in every split, each with the token at which it starts."""
    by_file: dict[str, dict[int | None, RecordName]] = defaultdict(dict)
    for name in names:
        by_file[name.file][name.line] = name
    for group in version.manifest.groups:
        if group.shards and not group.shards[0].origins:
            origins_of(version, group.shards[0])  # It raises an error that says why.
        wanted = {
            part << 32 | source: by_file[path]
            for part, paths in input_paths(version, group).items()
            for source, path in enumerate(paths)
            if path in by_file
        }
        whole = [key for key, lines in wanted.items() if None in lines]
        lines = [line for each in wanted.values() for line in each if line is not None]
        for shard in group.shards if wanted else ():
            origins = origins_of(version, shard)
            keys = origins.part << 32 | origins.source
            likely = np.isin(keys, list(wanted)) & np.isin(origins.line, lines)
            for at in np.flatnonzero(likely | np.isin(keys, whole)).tolist():
                row, given = int(origins.row[at]), wanted[int(keys[at])]
                example = StoredExample(group, shard, row, at - origins.of_row(row).start)
                for line in given.keys() & {None, int(origins.line[at])}:
                    yield given[line], example, int(origins.start[at])


def read_rows(version: Version, group: ShardGroup, shard: Shard, rows: list[int]) -> list[bytes]:
    """Returns these serialized rows of a shard, and reads only the blocks that hold them."""
    index = blocks_of_group(version, group)[shard.path]
    blocks = list(ranges.blocks_of(version.locate(shard), shard.size, index))
    needed, places = np.unique(np.array(rows) // index.block_rows, return_inverse=True)
    data, starts, sizes = ranges.read([blocks[number] for number in needed])
    at = places * index.block_rows + np.array(rows) % index.block_rows
    return [data[a : a + n].tobytes() for a, n in zip(starts[at], sizes[at], strict=True)]
