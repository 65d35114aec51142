"""Reads blocks of rows in a tf.data graph."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import tensorflow as tf

from lengthwise.dataset import ranges
from lengthwise.dataset.layout import Version
from lengthwise.dataset.reader.table import Described, Indexed, Table
from lengthwise.transforms import storage
from lengthwise.transforms.errors import DamagedError, InputError
from lengthwise.transforms.formats import framing

_FETCHED_AT_ONCE = 128
_FRAME_BYTES = framing.HEADER.size + framing.FOOTER.size


class _Wanted(NamedTuple):
    path: tf.Tensor
    offset: tf.Tensor
    size: tf.Tensor
    rows: tf.Tensor


def check_scheme(version: Version) -> None:
    scheme = "" if storage.is_local(version.root) else version.root.partition("://")[0]
    if scheme not in tf.io.gfile.get_registered_schemes():
        raise InputError(
            f"TensorFlow cannot read {scheme}://: use `Loader`, or copy {version.root} to a disk."
        )


class BlockReader:
    def __init__(self, index: Indexed) -> None:
        self.table = Table._make(map(tf.constant, index.table))
        self.local = storage.is_local(index.paths[0])
        self._paths = tf.constant(index.paths)

    def read(self, blocks: Described) -> tf.data.Dataset:
        """All their records, in order, in some vectors."""
        wanted = _Wanted(tf.gather(self._paths, blocks.shards), *blocks[1:])
        if self.local:
            return tf.data.Dataset.from_tensor_slices(wanted).flat_map(_read_block).map(_checked)
        vector = tf.TensorSpec([None], tf.int64)
        signature = tf.TensorSpec([], tf.string), tf.TensorSpec([], tf.string), vector, vector
        found = tf.data.Dataset.from_generator(_fetch, args=wanted[:], output_signature=signature)
        return found.map(_cut)


def _fetch(paths: Any, *numbers: Any) -> Iterator[tuple[Any, ...]]:
    """TensorFlow's client downloads 64 MiB whenever it opens an object, however little is read."""
    blocks = map(ranges.Block, map(bytes.decode, paths), *(map(int, n) for n in numbers))
    while some := list(islice(blocks, _FETCHED_AT_ONCE)):
        try:
            data, starts, sizes = ranges.read(some)
            yield "", data.tobytes(), starts, sizes
        except DamagedError as error:
            yield str(error), b"", [], []


def _cut(fault: tf.Tensor, *rows: tf.Tensor) -> tf.Tensor:
    with tf.control_dependencies([tf.debugging.Assert(tf.equal(fault, ""), [fault])]):
        return tf.strings.substr(*rows)


def _read_block(wanted: _Wanted) -> tf.data.Dataset:
    """Always one element: `wanted` and its records, or fewer if they cannot be read.

    TensorFlow's own errors name no file, and a file cut between records raises none. So they are
    only logged here, and `_checked` refuses the short block by name.
    """
    # `tf.data.TFRecordDataset` cannot start at an offset, though the op behind it can.
    variant = tf.raw_ops.TFRecordDatasetV2(
        filenames=wanted.path,
        compression_type="",
        buffer_size=wanted.size,
        byte_offsets=wanted.offset,
    )
    # The reshape hides the op's declared type, which is wrong and makes `batch` log a warning.
    records = tf.data.experimental.from_variant(
        tf.reshape(variant, []), tf.TensorSpec([], tf.string)
    )
    # The zip ends after one attempt, or `ignore_errors` would reopen a missing file for ever.
    return (
        tf.data.Dataset.zip(tf.data.Dataset.from_tensors(wanted), records.batch(wanted.rows))
        .ignore_errors(log_warning=True)
        .concatenate(tf.data.Dataset.from_tensors((wanted, tf.zeros([0], tf.string))))
        .take(1)
    )


def _checked(wanted: _Wanted, records: tf.Tensor) -> tf.Tensor:
    message = [wanted.path, "is damaged or missing: it has no whole block at byte", wanted.offset]
    size = tf.cast(tf.reduce_sum(tf.strings.length(records) + _FRAME_BYTES), tf.int64)
    whole = tf.equal(tf.size(records, tf.int64), wanted.rows) & tf.equal(size, wanted.size)
    with tf.control_dependencies([tf.debugging.Assert(whole, message)]):
        return tf.identity(records)
