"""Converts between strings, bytes and flat arrays, for a whole batch at once."""

import tensorflow as tf

from lengthwise.transforms.columns.tensors import ragged
from lengthwise.transforms.tokenizers.splitting import offsets


def lengths(text: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.strings.length(text), tf.int64)


def where(mask: tf.Tensor) -> tf.Tensor:
    return tf.reshape(tf.where(mask), [-1])


def joined(text: tf.Tensor) -> tf.Tensor:
    """Joins `text` into a tensor of one string, which `substr` reads without copying it."""
    return tf.strings.reduce_join(text, axis=0, keepdims=True)


def bytes_of(whole: tf.Tensor) -> tf.Tensor:
    """Returns the bytes of a result of `joined`, as int32."""
    return tf.cast(tf.reshape(tf.io.decode_raw(whole, tf.uint8), [-1]), tf.int32)


def character_bounds(data: tf.Tensor) -> tf.Tensor:
    """Returns where each character starts in these bytes of UTF-8, and where the last one ends."""
    return where(tf.pad(data, [[0, 1]]) // 64 != 2)


def by_row(values: tf.Tensor, rows: tf.Tensor, count: tf.Tensor) -> tf.RaggedTensor:
    """Groups values into `count` rows, given the ascending row number of each."""
    sizes = tf.math.unsorted_segment_sum(tf.ones_like(rows, tf.int64), rows, count)
    return ragged(values, offsets(sizes))


def regrouped(inner: tf.RaggedTensor, outer: tf.RaggedTensor) -> tf.RaggedTensor:
    """Joins the rows of `inner`, one for each value of `outer`, into the rows of `outer`."""
    return ragged(inner.values, tf.gather(inner.row_splits, outer.row_splits))


def rewrite(text: tf.Tensor, pattern: str, replacement: bytes) -> tf.Tensor:
    """Works like `regex_replace`, but the replacement need not be UTF-8."""
    return tf.raw_ops.RegexReplace(input=text, pattern=pattern, rewrite=replacement)


def valid(text: tf.Tensor) -> tf.Tensor:
    """Replaces whatever is not valid UTF-8 with U+FFFD."""
    return tf.strings.unicode_transcode(text, "UTF-8", "UTF-8")
