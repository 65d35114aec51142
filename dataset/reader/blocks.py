"""Reads any stretch of a bucket's records, by the manifest's index of blocks."""

import posixpath
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from lengthwise.dataset import ranges
from lengthwise.dataset.layout import Version
from lengthwise.dataset.manifest import Shard
from lengthwise.transforms import storage
from lengthwise.transforms.errors import DamagedError, InputError


class Blocks(NamedTuple):
    """Runs of records that lie together in one file. Each member has a value for each block."""

    file: tf.Tensor
    offset: tf.Tensor
    size: tf.Tensor
    records: tf.Tensor

    @staticmethod
    def of(shards: Sequence[Shard]) -> "Blocks":
        parts = []
        for file, shard in enumerate(shards):
            edges = np.array([*shard.offsets, shard.size], np.int64)
            firsts = np.minimum(np.arange(len(edges)) * shard.block_size, shard.examples)
            files = np.full(len(shard.offsets), file)
            parts.append(np.stack([files, edges[:-1], np.diff(edges), np.diff(firsts)]))
        return Blocks(*map(tf.constant, np.concatenate(parts, axis=1)))

    def take(self, indices: tf.Tensor) -> "Blocks":
        return Blocks(*(tf.gather(member, indices) for member in self))


class _Wanted(NamedTuple):
    """A block, and its records from `first` to `end`."""

    path: tf.Tensor
    offset: tf.Tensor
    size: tf.Tensor
    records: tf.Tensor
    first: tf.Tensor
    end: tf.Tensor


def check_shards(version: Version, shards: Sequence[Shard]) -> None:
    """Finds a missing or cut shard before training starts, with one listing a folder."""
    scheme = "" if storage.is_local(version.root) else version.root.partition("://")[0]
    if scheme not in tf.io.gfile.get_registered_schemes():
        raise InputError(f"TensorFlow cannot read {scheme}://: copy {version.root} to a disk.")
    sizes = {
        storage.join(folder, name): size
        for folder in {posixpath.dirname(version.locate(shard)) for shard in shards}
        for name, size in storage.sizes(folder).items()
    }
    for shard in shards:
        path = version.locate(shard)
        if path not in sizes:
            raise DamagedError(f"{path} is missing.")
        if sizes[path] != shard.size:
            raise DamagedError(f"{path} is damaged: it has {sizes[path]} bytes, not {shard.size}.")


def read(
    paths: tf.Tensor, blocks: Blocks, start: tf.Tensor, stop: tf.Tensor, *, local: bool
) -> tf.data.Dataset:
    """Records `start` to `stop` of the blocks laid end to end, a vector for each block met."""
    ends = tf.cumsum(blocks.records)
    starts = ends - blocks.records
    met = tf.where(tf.maximum(starts, start) < tf.minimum(ends, stop))[:, 0]
    blocks, starts = blocks.take(met), tf.gather(starts, met)
    skips, counts = tf.maximum(start - starts, 0), tf.minimum(stop - starts, blocks.records)
    wanted = _Wanted(tf.gather(paths, blocks.file), *blocks[1:], skips, counts)
    each = tf.data.Dataset.from_tensor_slices(wanted)
    found = each.flat_map(_read_block) if local else tf.data.Dataset.zip(each, _fetched(wanted))
    return found.map(_checked)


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
    whole = tf.size(records, tf.int64) >= wanted.end
    with tf.control_dependencies([tf.debugging.Assert(whole, message)]):
        return records[wanted.first : wanted.end]
