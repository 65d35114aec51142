"""The order of format 1's rows.

In each epoch a bucket's blocks are permuted, each host takes one stretch of the rows so laid out,
and windows of that stretch are shuffled. The epoch is cut into rounds, each of which holds every
bucket's even share of its batches. Every random choice is a function of the seed and its place, so
a step can be found without going through those before it.
"""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from lengthwise.dataset.reader.options import Host, Passes

WINDOW_BLOCKS = 32
ROUND_STEPS = 4096

_BLOCKS, _ROWS, _STEPS = range(3)


def share(rows: int, host: Host) -> range:
    """A host's positions among a bucket's rows. Shares differ by one at most."""
    return range(rows * host.index // host.count, rows * (host.index + 1) // host.count)


def window(block_rows: int, batch_size: int) -> int:
    """How many rows are shuffled together: whole batches that span many of the largest blocks."""
    return -(-WINDOW_BLOCKS * block_rows // batch_size) * batch_size


def permuted_blocks(blocks: tf.Tensor, passes: Passes, epoch: Any, bucket: Any) -> tf.Tensor:
    return _shuffled(blocks, passes, _BLOCKS, epoch, bucket)


def shuffled_window(rows: tf.Tensor, passes: Passes, epoch: Any, bucket: Any, start: Any) -> Any:
    return _shuffled(rows, passes, _ROWS, epoch, bucket, start)


def _shuffled(values: tf.Tensor, passes: Passes, *place: Any) -> tf.Tensor:
    if not passes.shuffle:
        return values
    return tf.random.experimental.stateless_shuffle(values, _key(passes, *place), "philox")


def _key(passes: Passes, *place: Any) -> tf.Tensor:
    digest = tf.fingerprint(tf.stack([tf.cast(number, tf.int64) for number in place])[None])[0]
    return tf.stack([tf.constant(passes.seed, tf.int64), tf.bitcast(digest, tf.int64)])


class Schedule:
    """Which bucket each step of an epoch takes its batch from."""

    def __init__(self, steps: Sequence[int], passes: Passes) -> None:
        """`steps` has each bucket's number of batches in an epoch."""
        self._passes = passes
        self._steps = np.array(steps, np.int64)
        self._rounds = -(-sum(steps) // ROUND_STEPS)
        # Staggered, or the buckets of a single batch would all fall in the last round.
        self._phases = (2 * np.arange(len(steps)) + 1) * self._rounds // (2 * len(steps))

    def locate(self, step: int) -> tuple[int, int]:
        """The round that holds an epoch's `step`, and the step's place in it."""
        number = bisect_right(range(self._rounds), step, key=lambda n: self._before(n).sum()) - 1
        return number, step - int(self._before(number).sum())

    def taken(self, epoch: tf.Tensor, number: tf.Tensor, place: tf.Tensor) -> tf.Tensor:
        """How many batches each bucket has given before `place` in round `number`."""
        passed = tf.one_hot(self._round(epoch, number)[:place], len(self._steps), dtype=tf.int64)
        return self._before(number) + tf.reduce_sum(passed, 0)

    def buckets(self, epoch: tf.Tensor, number: tf.Tensor, place: tf.Tensor) -> tf.data.Dataset:
        """The bucket of each step, from `place` in round `number` to the epoch's end."""

        # Not `Dataset.skip`: TensorFlow 2.21's graph optimiser can crash on a computed count.
        def steps(each: tf.Tensor) -> tf.data.Dataset:
            start = place * tf.cast(tf.equal(each, number), tf.int64)
            return tf.data.Dataset.from_tensor_slices(self._round(epoch, each)[start:])

        return tf.data.Dataset.range(number, self._rounds).flat_map(steps)

    def _before(self, number: Any) -> Any:
        """Each bucket's batches before round `number`, an int or a tensor."""
        return (number * self._steps + self._phases) // self._rounds

    def _round(self, epoch: tf.Tensor, number: tf.Tensor) -> tf.Tensor:
        """The k-th of a bucket's n batches falls at random in the k-th n-th of the round."""
        counts = self._before(number + 1) - self._before(number)
        ranks = tf.ragged.range(counts)
        buckets = ranks.value_rowids()
        jitter = tf.constant(0.5, tf.float64)
        if self._passes.shuffle:
            key = _key(self._passes, _STEPS, epoch, number)
            jitter = tf.random.stateless_uniform(
                tf.shape(buckets), key, dtype=tf.float64, alg="philox"
            )
        times = tf.cast(ranks.values, tf.float64) + jitter
        times /= tf.cast(tf.gather(counts, buckets), tf.float64)
        return tf.gather(buckets, tf.argsort(times, stable=True))
