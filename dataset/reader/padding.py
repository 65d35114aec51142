"""Sequences of unequal length as one dense tensor and their lengths."""

from typing import Any

import tensorflow as tf

from lengthwise.transforms.graph.ragged import byte_rows, vector_rows


def pad_bytes(strings: Any) -> tuple[tf.Tensor, tf.Tensor]:
    """Strings of shape `S` as zero-padded uint8 `S + [longest]`, and their int32 lengths `S`.

    >>> padded, lengths = pad_bytes(["aaa", "b"])
    >>> padded.numpy().tolist(), lengths.numpy().tolist()
    ([[97, 97, 97], [98, 0, 0]], [3, 1])
    """
    strings = tf.convert_to_tensor(strings, tf.string)
    rows = byte_rows(tf.reshape(strings, [-1])).to_tensor()
    padded = tf.reshape(rows, tf.concat([tf.shape(strings), tf.shape(rows)[1:]], 0))
    return tf.ensure_shape(padded, strings.shape.concatenate([None])), tf.strings.length(strings)


def pad_vectors(sequences: Any) -> tuple[tf.Tensor, tf.Tensor]:
    """Sequences of n-vectors as zero-padded float32 `[B, longest, n]`, and their int32 lengths.

    `sequences` is a ragged or dense tensor, or a list of nested lists, arrays or tensors.

    >>> padded, lengths = pad_vectors([[[1, 2], [3, 4]], [[5, 6]]])
    >>> padded.numpy().tolist(), lengths.numpy().tolist()
    ([[[1.0, 2.0], [3.0, 4.0]], [[5.0, 6.0], [0.0, 0.0]]], [2, 1])
    """
    rows = vector_rows(sequences)
    return rows.to_tensor(), tf.cast(rows.row_lengths(), tf.int32)
