"""Beside each shard, a small Parquet file says where each of its examples came from."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from lengthwise.dataset.errors import InputError
from lengthwise.dataset.format.layout import Version
from lengthwise.dataset.format.manifest import Shard, ShardGroup
from lengthwise.dataset.format.ranges import Ints


class Origins(NamedTuple):
    """Each vector has a value for each of a shard's examples, in their stored order."""

    row: Ints
    part: Ints
    source: Ints
    """This is the input file's place among those of its part."""
    line: Ints
    nth: Ints
    """It numbers the records that share a line, as those of a JSON array can."""
    start: Ints
    """The example starts at this token of its record, if the record was split."""
    length: Ints
    """This counts the tokens of its first sequence."""

    def of_row(self, row: int) -> range:
        return range(*self.row.searchsorted([row, row + 1]).tolist())

    def to_bytes(self) -> bytes:
        import pyarrow.parquet as pq

        table, sink = pa.table(self._asdict()), pa.BufferOutputStream()
        options = {"store_schema": False, "write_statistics": False, "use_dictionary": False}
        encodings = dict.fromkeys(self._fields, "BYTE_STREAM_SPLIT")
        encodings["row"] = "DELTA_BINARY_PACKED"
        pq.write_table(table, sink, compression="zstd", column_encoding=encodings, **options)
        return bytes(sink.getvalue())


def origins_of(version: Version, shard: Shard) -> Origins:
    import pyarrow.parquet as pq

    if not shard.origins:
        raise InputError(
            f"{version.root} was written by a release that did not record where each example came "
            "from: build it again."
        )
    table = pq.ParquetFile(pa.BufferReader(version.data(shard.origins))).read(use_threads=False)
    columns = (table[name].combine_chunks() for name in Origins._fields)
    return Origins._make(np.asarray(np.from_dlpack(column), np.int64) for column in columns)


def input_paths(version: Version, group: ShardGroup) -> dict[int, list[str]]:
    """Returns the path of each source of each of the group's parts. Of aligned files, it is that
    of the first."""
    return {} if version.format1 else paths_in(version.data(group.inputs))


def input_stamps(version: Version) -> dict[str, tuple[int, str]]:
    """Returns the size of each input file, and the stamp that changes when it is written again."""
    stamps: dict[str, tuple[int, str]] = {}
    for group in () if version.format1 else version.manifest.groups:
        files = pa.ipc.open_file(version.data(group.inputs)).get_batch(0)["files"].values
        stamps |= {file["path"]: (file["size"], file["stamp"]) for file in files.to_pylist()}
    return stamps


def paths_in(inputs: bytes) -> dict[int, list[str]]:
    batch = pa.ipc.open_file(inputs).get_batch(0)
    paths: dict[int, list[str]] = {}
    firsts = batch["files"].values.field("path").take(batch["files"].offsets[:-1])
    for part, path in zip(batch["part"].to_pylist(), firsts.to_pylist(), strict=True):
        paths.setdefault(part, []).append(path)
    return paths
