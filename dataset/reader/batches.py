"""A built split as one tf.data graph.

each bucket:  blocks, permuted ─ this host's share ─ windows, shuffled ─ parse ─ pad ─ batches
each step:    the next batch of the bucket that the schedule names
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import tensorflow as tf

from lengthwise.dataset.layout import Version
from lengthwise.dataset.reader import order
from lengthwise.dataset.reader.blocks import BlockReader
from lengthwise.dataset.reader.collate import Batch, Collator, common
from lengthwise.dataset.reader.columns import parse
from lengthwise.dataset.reader.lanes import Lane
from lengthwise.dataset.reader.options import Host, Padding, Passes
from lengthwise.transforms.graph.apply import Graph

PREFETCH_BATCHES = 16


class _LaneTensors(NamedTuple):
    """A lane as tensors, so that one traced function serves all the buckets."""

    number: tf.Tensor
    first_block: tf.Tensor
    end_block: tf.Tensor
    start: tf.Tensor
    stop: tf.Tensor
    batch_size: tf.Tensor
    steps: tf.Tensor
    window: tf.Tensor
    chunk: tf.Tensor
    shape: tf.Tensor


class StoredBatches:
    def __init__(
        self,
        version: Version,
        lanes: Sequence[Lane],
        passes: Passes,
        padding: Padding,
        next_token: str | None,
        graph: Graph | None,
    ) -> None:
        """`graph` is applied to each record, if given."""
        manifest = version.manifest
        lengths = {
            name: common([lane.bucket.shape[name] for lane in lanes])
            for name in manifest.plan.fields
        }
        size = common([lane.batch_size for lane in lanes])
        self._collator = Collator(manifest, padding, next_token, size, lengths)
        self._fields = manifest.stored_fields
        self._version, self._lanes, self._passes, self._graph = version, lanes, passes, graph

    def dataset(self, host: Host) -> tf.data.Dataset:
        # AutoGraph has nothing to convert here, and would take seconds to find that out.
        build = self._epochs if self._lanes else self._nothing
        options = tf.data.Options()
        # Left alone, tf.distribute would deal out whole epochs, or shard a host's share again.
        policies = tf.data.experimental.AutoShardPolicy
        options.experimental_distribute.auto_shard_policy = (
            policies.OFF if host.count > 1 else policies.DATA
        )
        return tf.autograph.experimental.do_not_convert(build)().with_options(options)

    def _nothing(self) -> tf.data.Dataset:
        shape = tf.ones([len(self._version.manifest.plan.fields)], tf.int64)
        nothing = tf.data.Dataset.from_tensors(tf.zeros([0], tf.string)).take(0)
        return self._collator.finish(self._collated(nothing, 0, 1, shape))

    def _epochs(self) -> tf.data.Dataset:
        passes, steps = self._passes, [lane.steps for lane in self._lanes]
        schedule = order.Schedule(steps, passes)
        first, step = divmod(passes.start_step, sum(steps))
        number, place = schedule.locate(step)
        blocks = BlockReader(self._version, [lane.bucket for lane in self._lanes])
        lanes = self._tensors(blocks)
        if passes.epochs is None:
            end, total = tf.int64.max, tf.data.INFINITE_CARDINALITY
        else:
            end, total = passes.epochs, max(0, passes.epochs * sum(steps) - passes.start_step)

        def all_epochs(make: Callable[..., tf.data.Dataset], *resumed: Any) -> tf.data.Dataset:
            """`make(epoch, *resumed)` for the first, and with zeros for the others."""

            def one(epoch: tf.Tensor) -> tf.data.Dataset:
                is_first = tf.cast(tf.equal(epoch, first), tf.int64)
                return make(epoch, *(value * is_first for value in resumed))

            return tf.data.Dataset.range(first, end).flat_map(one)

        # The lanes are made once for all epochs: TensorFlow leaks memory each time `_each` runs.
        def merged(epoch: tf.Tensor) -> tf.data.Dataset:
            taken = schedule.taken(epoch, tf.constant(number, tf.int64), tf.constant(place))
            sources = _each(
                tf.data.Dataset.from_tensor_slices((lanes, taken)),
                len(steps),
                lambda lane, done: all_epochs(partial(self._lane, blocks, lane), done),
            )
            choices = all_epochs(schedule.buckets, number, place)
            return tf.data.Dataset.choose_from_datasets(sources, choices)

        batches = self._collator.finish(tf.data.Dataset.range(first, first + 1).flat_map(merged))
        counted = batches.apply(tf.data.experimental.assert_cardinality(total))
        return counted.prefetch(PREFETCH_BATCHES)

    def _tensors(self, blocks: BlockReader) -> _LaneTensors:
        """Each member has a value for each lane."""
        widths = [field.width for field in self._fields if field.is_sequence]
        each = [
            _LaneTensors(
                number=lane.number,
                first_block=span.start,
                end_block=span.stop,
                start=lane.share.start,
                stop=lane.share.stop,
                batch_size=lane.batch_size,
                steps=lane.steps,
                window=(window := order.window(largest, lane.batch_size)),
                chunk=min(lane.chunk(widths), window),
                shape=list(lane.bucket.shape.values()),
            )
            for lane, (span, largest) in zip(self._lanes, blocks.buckets, strict=True)
        ]
        return _LaneTensors(*(tf.constant(member, tf.int64) for member in zip(*each, strict=True)))

    def _lane(
        self, blocks: BlockReader, lane: _LaneTensors, epoch: tf.Tensor, taken: tf.Tensor
    ) -> tf.data.Dataset:
        """A bucket's batches in one epoch, after the first `taken`."""
        own = tf.range(tf.cast(lane.first_block, tf.int32), tf.cast(lane.end_block, tf.int32))
        permuted = order.permuted_blocks(own, self._passes, epoch, lane.number)
        done = taken * lane.batch_size
        first = done // lane.window

        def mixed(number: tf.Tensor, records: tf.Tensor) -> tf.Tensor:
            before = number * lane.window
            place = epoch, lane.number, lane.start + before
            records = order.shuffled_window(records, self._passes, *place)
            return records[tf.maximum(done - before, 0) :]

        # A host whose share ends a batch before the others' takes one of filler alone.
        filler = tf.data.Dataset.from_tensors(tf.zeros([0], tf.string))
        chunks = (
            blocks.read(permuted, lane.start + first * lane.window, lane.stop)
            .rebatch(lane.window)
            .enumerate(first)
            .map(mixed)
            .rebatch(lane.chunk)
            .concatenate(filler)
        )
        return self._collated(chunks, lane.number, lane.batch_size, lane.shape).take(
            lane.steps - taken
        )

    def _collated(
        self, chunks: tf.data.Dataset, bucket: tf.Tensor, size: tf.Tensor, shape: tf.Tensor
    ) -> tf.data.Dataset:
        def stack(records: tf.Tensor) -> Batch:
            columns = parse(records, self._version.manifest, self._graph)
            return self._collator.stack(columns, tf.size(records), bucket, size, shape)

        return chunks.map(stack).prefetch(1).unbatch()


def _each(
    arguments: tf.data.Dataset, count: int, make: Callable[..., tf.data.Dataset]
) -> list[tf.data.Dataset]:
    """`[make(*each) for each in arguments]`, with `make` traced and optimised once for them all."""
    made = arguments.map(make)
    # `take` stops the optimiser fusing map and batch, which fails if `make` uses a look-up table.
    variants = made.map(tf.data.experimental.to_variant).take(count).batch(count)
    spec = made.element_spec.element_spec
    parts = tf.unstack(variants.get_single_element(), count)
    return [tf.data.experimental.from_variant(part, spec) for part in parts]
