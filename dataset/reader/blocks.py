"""Reads blocks of rows in a tf.data graph."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import tensorflow as tf

from lengthwise.dataset import ranges
from lengthwise.dataset.reader.table import Described, Indexed, Table
from lengthwise.transforms import storage
from lengthwise.transforms.errors import DamagedError
from lengthwise.transforms.formats import framing

_FRAME_BYTES = framing.HEADER.size + framing.FOOTER.size


class _Wanted(NamedTuple):
    path: tf.Tensor
    offset: tf.Tensor
    size: tf.Tensor
    rows: tf.Tensor


class BlockReader:
    def __init__(self, index: Indexed) -> None:
        self.table = Table._make(map(tf.constant, index.table))
        self._local = storage.is_local(index.paths[0])
        self._paths = tf.constant(index.paths)

    def read(self, blocks: Described) -> tf.data.Dataset:
        """One vector of all their records, unless there are none."""
        wanted = _Wanted(tf.gather(self._paths, blocks.shards), *blocks[1:])
        if self._local:
            return _read(wanted)
        vector = tf.TensorSpec([None], tf.int64)
        signature = tf.TensorSpec([], tf.string), tf.TensorSpec([], tf.string), vector, vector
        found = tf.data.Dataset.from_generator(_fetch, args=wanted[:], output_signature=signature)
        return found.map(_cut)


def _fetch(paths: Any, *numbers: Any) -> Iterator[tuple[Any, ...]]:
    """TensorFlow's client downloads 64 MiB whenever it opens an object, however little is read."""
    blocks = list(map(ranges.Block, map(bytes.decode, paths), *(map(int, n) for n in numbers)))
    try:
        for data, starts, sizes in map(ranges.read, [blocks] if blocks else []):
            yield "", data.tobytes(), starts, sizes
    except DamagedError as error:
        yield str(error), b"", [], []


def _cut(fault: tf.Tensor, *rows: tf.Tensor) -> tf.Tensor:
    with tf.control_dependencies([tf.debugging.Assert(tf.equal(fault, ""), [fault])]):
        return tf.strings.substr(*rows)


def _read(wanted: _Wanted) -> tf.data.Dataset:
    """TensorFlow's own errors name no file, and a file cut between records raises none. So if the
    blocks do not come whole, they are read again one by one, which names that at fault."""
    each = tf.data.Dataset.from_tensor_slices(wanted)
    quick = _attempt(each.flat_map(_records).rebatch(tf.int32.max))
    careful = each.flat_map(_checked).rebatch(tf.int32.max)
    return quick.filter(lambda records: _is_whole(wanted, records)).concatenate(careful).take(1)


def _records(block: _Wanted) -> tf.data.Dataset:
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
    return records.batch(block.rows).take(1)


def _attempt(records: tf.data.Dataset) -> tf.data.Dataset:
    """Its first element, or none. Without the zip it would reopen a missing file for ever."""
    once = tf.data.Dataset.zip(tf.data.Dataset.range(1), records)
    return once.ignore_errors(log_warning=True).map(lambda _, found: found)


def _is_whole(wanted: _Wanted, records: tf.Tensor) -> tf.Tensor:
    sizes = tf.cast(tf.strings.length(records), tf.int64) + _FRAME_BYTES
    has_rows = tf.equal(tf.size(records, tf.int64), tf.reduce_sum(wanted.rows))
    return has_rows & tf.equal(tf.reduce_sum(sizes), tf.reduce_sum(wanted.size))


def _checked(block: _Wanted) -> tf.data.Dataset:
    def check(records: tf.Tensor) -> tf.Tensor:
        message = [block.path, "is damaged or missing: it has no whole block at byte", block.offset]
        with tf.control_dependencies([tf.debugging.Assert(_is_whole(block, records), message)]):
            return tf.identity(records)

    nothing = tf.data.Dataset.from_tensors(tf.zeros([0], tf.string))
    return _attempt(_records(block)).concatenate(nothing).take(1).map(check)
