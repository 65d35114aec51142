"""Reads any stretch of a bucket's rows, by the index of blocks."""

import os
import posixpath
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from lengthwise.dataset import ranges
from lengthwise.dataset.layout import Version
from lengthwise.dataset.manifest import Bucket, Shard
from lengthwise.transforms import storage
from lengthwise.transforms.errors import DamagedError, InputError
from lengthwise.transforms.formats import framing

_DESCRIBED_AT_ONCE = 4096
_FRAME_BYTES = framing.HEADER.size + framing.FOOTER.size


class _Wanted(NamedTuple):
    """A block, and its rows from `first` to `end`."""

    path: tf.Tensor
    offset: tf.Tensor
    size: tf.Tensor
    rows: tf.Tensor
    first: tf.Tensor
    end: tf.Tensor


def check_shards(version: Version, shards: Sequence[Shard]) -> None:
    """Finds a missing or cut shard before training starts."""
    scheme = "" if storage.is_local(version.root) else version.root.partition("://")[0]
    if scheme not in tf.io.gfile.get_registered_schemes():
        raise InputError(f"TensorFlow cannot read {scheme}://: copy {version.root} to a disk.")
    paths = list(map(version.locate, shards))
    sizes = _sizes(paths) if scheme else {p: os.path.getsize(p) for p in paths if os.path.exists(p)}
    for shard, path in zip(shards, paths, strict=True):
        if path not in sizes:
            raise DamagedError(f"{path} is missing.")
        if sizes[path] != shard.size:
            raise DamagedError(f"{path} is damaged: it has {sizes[path]} bytes, not {shard.size}.")


def _sizes(objects: Sequence[str]) -> dict[str, int]:
    """With one listing a folder, where a request for each would take too long."""
    folders = set(map(posixpath.dirname, objects))
    return {f"{f}/{name}": size for f in folders for name, size in storage.sizes(f).items()}


class BlockReader:
    """Numbers the blocks of some buckets in a row. It holds four bytes for each."""

    def __init__(self, version: Version, buckets: Sequence[Bucket]) -> None:
        shards = [shard for bucket in buckets for shard in bucket.shards]
        check_shards(version, shards)
        paths = {shard.path for shard in shards}
        segments = (s for s in version.manifest.segments if s.shards and s.shards[0].path in paths)
        self._local = storage.is_local(version.root)
        indexes = (map if self._local else storage.each)(version.blocks, segments)
        found = {path: blocks for index in indexes for path, blocks in index.items()}
        rows, block_rows, offsets = zip(*(found[shard.path] for shard in shards), strict=True)
        firsts = np.cumsum([0, *map(len, offsets)])
        edges = accumulate((len(bucket.shards) for bucket in buckets), initial=0)
        self.buckets = [
            (range(firsts[a], firsts[b]), max(map(min, rows[a:b], block_rows[a:b])))
            for a, b in pairwise(edges)
        ]
        """The numbers of each bucket's blocks, and the rows in its largest."""
        self._paths = tf.constant(list(map(version.locate, shards)))
        self._offsets = tf.constant(np.concatenate([*offsets, np.zeros(1, np.uint32)]))
        self._firsts, self._rows, self._block_rows, self._sizes = (
            tf.constant(each, tf.int64)
            for each in (firsts, rows, block_rows, [s.size for s in shards])
        )

    def read(self, blocks: tf.Tensor, start: tf.Tensor, stop: tf.Tensor) -> tf.data.Dataset:
        """Rows `start` to `stop` of the blocks laid end to end, a vector for each block met."""

        def chunks(numbers: tf.Tensor) -> tf.data.Dataset:
            at = tf.data.Dataset.range(0, tf.size(numbers, tf.int64), _DESCRIBED_AT_ONCE)
            return at.map(lambda first: numbers[first : first + _DESCRIBED_AT_ONCE])

        def describe(before: tf.Tensor, numbers: tf.Tensor) -> tuple[tf.Tensor, _Wanted]:
            numbers = tf.cast(numbers, tf.int64)
            shard = tf.searchsorted(self._firsts, numbers, "right") - 1
            each = tf.gather(self._block_rows, shard)
            left = tf.gather(self._rows, shard) - each * (numbers - tf.gather(self._firsts, shard))
            offset, after = (
                tf.cast(tf.gather(self._offsets, numbers + n), tf.int64) for n in (0, 1)
            )
            size = tf.where(left > each, after, tf.gather(self._sizes, shard)) - offset
            rows = tf.minimum(left, each)
            starts = before + tf.cumsum(rows, exclusive=True)
            first, end = tf.maximum(start - starts, 0), tf.minimum(stop - starts, rows)
            met = tf.where(first < end)[:, 0]
            shard, *members = (tf.gather(m, met) for m in (shard, offset, size, rows, first, end))
            return before + tf.reduce_sum(rows), _Wanted(tf.gather(self._paths, shard), *members)

        def load(wanted: _Wanted) -> tf.data.Dataset:
            each = tf.data.Dataset.from_tensor_slices(wanted)
            if self._local:
                return each.flat_map(_read_block)
            return tf.data.Dataset.zip(each, _fetched(wanted))

        return chunks(blocks).scan(tf.constant(0, tf.int64), describe).flat_map(load).map(_checked)


def _fetched(wanted: _Wanted) -> tf.data.Dataset:
    """The records of each block, or none for a damaged one.

    TensorFlow's client downloads 64 MiB whenever it opens an object, however little is read.
    """

    def generate(paths: Any, *numbers: Any) -> Iterator[tuple[Any, ...]]:
        blocks = map(ranges.Block, map(bytes.decode, paths), *(map(int, n) for n in numbers))
        try:
            yield from map(tuple, ranges.fetch(blocks))
        except DamagedError:
            yield b"", [], []

    vector = tf.TensorSpec([None], tf.int64)
    signature = tf.TensorSpec([], tf.string), vector, vector
    found = tf.data.Dataset.from_generator(generate, args=wanted[:4], output_signature=signature)
    return found.map(tf.strings.substr)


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
        tf.data.Dataset.zip(tf.data.Dataset.from_tensors(wanted), records.batch(wanted.end))
        .ignore_errors(log_warning=True)
        .concatenate(tf.data.Dataset.from_tensors((wanted, tf.zeros([0], tf.string))))
        .take(1)
    )


def _checked(wanted: _Wanted, records: tf.Tensor) -> tf.Tensor:
    message = [wanted.path, "is damaged or missing: it has no whole block at byte", wanted.offset]
    size = tf.cast(tf.reduce_sum(tf.strings.length(records) + _FRAME_BYTES), tf.int64)
    filled = (wanted.end < wanted.rows) | tf.equal(size, wanted.size)
    whole = (tf.size(records, tf.int64) >= wanted.end) & filled
    with tf.control_dependencies([tf.debugging.Assert(whole, message)]):
        return records[wanted.first : wanted.end]
