"""Gives `dataset.order` its array operations as TensorFlow ops."""

from typing import Any

import tensorflow as tf

from lengthwise.dataset.order.arrays import Arrays
from lengthwise.dataset.sampling.cutting import CuttingOps


def _int64(values: Any) -> tf.Tensor:
    return tf.cast(tf.convert_to_tensor(values, dtype_hint=tf.int64), tf.int64)


def _searchsorted(ends: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """This is `tf.searchsorted` for vectors, which takes a third of the ops."""
    ends, values = (tf.expand_dims(vector, 0) for vector in (ends, values))
    return tf.squeeze(
        tf.raw_ops.UpperBound(sorted_inputs=ends, values=values, out_type=tf.int64), 0
    )


TENSORFLOW = Arrays(
    constant=_int64,
    arange=lambda start, end: tf.raw_ops.Range(start=_int64(start), limit=_int64(end), delta=1),
    size=lambda values: tf.size(values, tf.int64),
    cumsum=tf.cumsum,
    row_sums=lambda values: tf.reduce_sum(values, 1),
    minimum=lambda a, b: tf.minimum(_int64(a), _int64(b)),
    maximum=lambda a, b: tf.maximum(_int64(a), _int64(b)),
    right_shift=tf.bitwise.right_shift,
    take=lambda values, indices: _int64(tf.raw_ops.Gather(params=values, indices=indices)),
    unstack=tf.unstack,
    nonzero=lambda values: tf.reshape(tf.where(values), [-1]),
    argsort=lambda values: _int64(tf.argsort(values, stable=True)),
    searchsorted=_searchsorted,
    indicator=lambda indices, size: tf.raw_ops.DenseBincount(
        input=indices, size=_int64(size), weights=tf.zeros([0], tf.int64), binary_output=True
    ),
    flatten=lambda values: tf.reshape(values, [-1]),
    concatenate=lambda vectors: tf.concat(vectors, 0),
)

CUTTING = CuttingOps(
    length_at=lambda firsts, lengths, step: tf.gather(
        lengths, tf.math.count_nonzero(tf.constant(firsts, tf.int64) <= step) - 1
    ),
    arange=tf.range,
    reshape=tf.reshape,
    repeat_rows=lambda values, times: tf.gather(
        values, tf.range(tf.shape(values)[0] * times) // times
    ),
    where=tf.where,
    minimum=tf.minimum,
    row_counts=lambda mask: tf.math.count_nonzero(mask, 1, dtype=tf.int32),
    row_maxima=lambda values: tf.reduce_max(values, 1),
    take_columns=lambda values, columns: tf.gather(values, columns, batch_dims=1),
    blank_like=tf.zeros_like,
)
