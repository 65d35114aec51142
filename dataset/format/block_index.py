"""A shard's index tells where its blocks start, so that reading can begin at any of them."""

from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from lengthwise.dataset.format.layout import Version
from lengthwise.dataset.format.manifest import ShardGroup


class Blocks(NamedTuple):
    """A shard is divided into blocks of `block_rows` rows, except that its last may have fewer."""

    rows: int
    block_rows: int
    offsets: npt.NDArray[np.uint32]


def _read_blocks(data: bytes) -> list[Blocks]:
    rows, block_rows, lists = pa.ipc.open_file(data).get_batch(0).columns
    # `to_numpy` would take half a second to import pandas.
    values = np.asarray(np.from_dlpack(lists.values), np.uint32)
    offsets = np.split(values, lists.offsets.to_pylist()[1:-1])
    return list(map(Blocks, rows.to_pylist(), block_rows.to_pylist(), offsets))


def blocks_of_group(version: Version, group: ShardGroup) -> dict[str, Blocks]:
    """Returns the validated block index of each of the group's shards, by the shard's path."""
    if not group.shards:
        return {}
    if version.format1:
        indexes = [
            Blocks(old["examples"], old["block_size"], np.array(old["offsets"], np.uint32))
            for old in version.format1["segments"][group.key]["shards"]
        ]
    else:
        indexes = _read_blocks(version.data(group.blocks))
    if [shard.rows for shard in group.shards] != [index.rows for index in indexes] or any(
        len(offsets) != -(-rows // max(1, block_rows)) for rows, block_rows, offsets in indexes
    ):
        raise version.damaged(f"the shards of group {group.key} differ from their blocks")
    return {shard.path: index for shard, index in zip(group.shards, indexes, strict=True)}
