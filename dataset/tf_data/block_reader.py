"""Reads blocks of rows inside a tf.data graph."""

from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from lengthwise.dataset import storage
from lengthwise.dataset.errors import DamagedError
from lengthwise.dataset.format import framing, ranges
from lengthwise.dataset.format.ranges import Block
from lengthwise.dataset.order.table import BlockIndex, BlockRanges, BlockTable
from lengthwise.dataset.tf_data.cpu_functions import flat_mapped, mapped

_FRAME_BYTES = framing.HEADER.size + framing.FOOTER.size
_GROUP_BLOCKS = 8
"""Every dataset of a mixture may be reading this many blocks at once."""


class BlockReader:
    def __init__(self, index: BlockIndex) -> None:
        self.table = BlockTable._make(map(tf.constant, index.table))
        self._local = storage.is_local(index.paths[0])
        self._paths = tf.constant(index.paths)

    def read(self, blocks: BlockRanges, rows: tf.Tensor) -> tf.data.Dataset:
        """Returns one vector of the records that have these indices among the blocks' rows."""

        def slice_records(error_text: tf.Tensor, data: tf.Tensor, *spans: tf.Tensor) -> tf.Tensor:
            whole = tf.raw_ops.Assert(condition=tf.equal(error_text, ""), data=[error_text])
            with tf.control_dependencies([whole]):
                return tf.strings.substr(data, *(tf.gather(span, rows) for span in spans))

        wanted = Block(tf.gather(self._paths, blocks.shards), *blocks[1:])
        if self._local:
            return mapped(_read_local(wanted), lambda *b: slice_records(*_join_blocks(wanted, *b)))
        vector = tf.TensorSpec([None], tf.int64)
        specs = tf.TensorSpec([], tf.string), tf.TensorSpec([], tf.string), vector, vector
        data = tf.data.Dataset.from_generator(_read_remote, args=wanted[:], output_signature=specs)
        return mapped(data, slice_records)

    def read_some(self, blocks: BlockRanges, rows: tf.Tensor) -> tf.data.Dataset:
        """Returns the same as `read`, but holds only a few of the blocks at a time."""
        order = tf.argsort(rows)
        sorted_rows, firsts = tf.gather(rows, order), tf.cumsum(blocks.rows, exclusive=True)

        def read_group(at: tf.Tensor) -> tf.data.Dataset:
            group = BlockRanges._make(member[at : at + _GROUP_BLOCKS] for member in blocks)
            indices = sorted_rows - firsts[at]
            in_group = (indices >= 0) & (indices < tf.reduce_sum(group.rows))
            return self.read(group, tf.gather_nd(indices, tf.where(in_group)))

        groups = tf.data.Dataset.range(0, tf.size(firsts, tf.int64), _GROUP_BLOCKS)
        records = flat_mapped(groups, read_group).rebatch(tf.size(rows, tf.int64))
        return mapped(records, lambda vector: tf.gather(vector, tf.math.invert_permutation(order)))


def _read_remote(paths: Any, *numbers: Any) -> Iterator[tuple[Any, ...]]:
    """Reads in Python, as TensorFlow's client downloads 64 MiB whenever it opens an object."""
    blocks = list(map(Block, map(bytes.decode, paths), *(map(int, n) for n in numbers)))
    try:
        for data, starts, sizes in map(ranges.read, [blocks] if blocks else []):
            yield "", data.tobytes(), starts, sizes
    except DamagedError as error:
        yield str(error), b"", [], []


def _read_local(wanted: Block) -> tf.data.Dataset:
    """Returns one batch of each block's number, bytes and record sizes, plus an empty last block.

    TensorFlow's own errors name no file, and a file cut between records raises none. So a block
    that does not come whole leaves a gap in the numbers.
    """

    def read_block(number: tf.Tensor) -> tuple[tf.Tensor, ...]:
        block = Block(*(tf.gather(member, number) for member in wanted))
        records = _records(block)
        sizes = tf.cast(tf.strings.length(records), tf.int64)
        is_whole = tf.equal(tf.reduce_sum(sizes + _FRAME_BYTES), block.size)
        return tf.where(is_whole, number, -1), tf.strings.reduce_join(records, 0), sizes

    count = tf.size(wanted.path, tf.int64)
    blocks = mapped(tf.data.Dataset.range(count), read_block).ignore_errors(log_warning=True)
    last = tf.data.Dataset.from_tensors((count, "", tf.zeros([0], tf.int64)))
    return blocks.concatenate(last).padded_batch(count + 1)


def _join_blocks(wanted: Block, numbers: tf.Tensor, data: tf.Tensor, sizes: Any) -> tuple[Any, ...]:
    """Returns what `_read_remote` yields: any error, the bytes, and records' starts and sizes."""
    gap = tf.where(tf.not_equal(numbers, tf.range(tf.size(numbers, tf.int64))))[:1, 0]
    path, offset = tf.gather(wanted.path, gap), tf.as_string(tf.gather(wanted.offset, gap))
    error_text = path + " is damaged or missing: it has no whole block at byte " + offset
    sizes = tf.gather_nd(sizes, tf.where(sizes))
    starts = tf.cumsum(sizes, exclusive=True)
    return tf.strings.reduce_join(error_text, 0), tf.strings.reduce_join(data, 0), starts, sizes


def _records(block: Block) -> tf.Tensor:
    # `tf.data.TFRecordDataset` cannot start at an offset, though the op behind it can.
    variant = tf.raw_ops.TFRecordDatasetV2(
        filenames=block.path,
        compression_type="",
        buffer_size=block.size,
        byte_offsets=block.offset,
    )
    # The reshape hides the op's declared type, which is wrong and makes `batch` log a warning.
    records = tf.data.experimental.from_variant(
        tf.reshape(variant, []), tf.TensorSpec([], tf.string)
    )
    # Taken here, the records are out of sight of the autotuner, which would time each of them.
    return records.batch(block.rows, drop_remainder=True).take(1).get_single_element()
