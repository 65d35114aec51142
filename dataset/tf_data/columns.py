"""Columns hold the unpadded values of some rows by key, as the transform graph outputs them."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from lengthwise.dataset.format.schema import Column, Feature, Schema
from lengthwise.dataset.tf_data.padding import byte_rows

Columns = Mapping[str, Any]


class PackedTokens(NamedTuple):
    """In this column, each packed row is still one string of fixed-width values."""

    strings: tf.Tensor
    dtype: tf.DType

    def ragged(self) -> tf.RaggedTensor:
        values = tf.io.decode_raw(tf.strings.reduce_join(self.strings, axis=0), self.dtype)
        lengths = tf.cast(tf.strings.length(self.strings), tf.int64) // self.dtype.size
        return tf.RaggedTensor.from_row_lengths(tf.cast(values, tf.int64), lengths)

    def padded(self, rows: tf.Tensor, length: Any) -> tf.Tensor:
        strings = tf.concat([self.strings, tf.fill([rows - tf.size(self.strings)], "")], 0)
        values = tf.io.decode_raw(strings, self.dtype, fixed_length=length * self.dtype.size)
        return tf.reshape(values, [rows, length])


class Samples(NamedTuple):
    """A sound is a string: int16 samples if its size is even, or else float32 and a zero."""

    strings: tf.Tensor

    def row_lengths(self) -> tf.Tensor:
        sizes = tf.strings.length(self.strings)
        return sizes // (2 + 2 * (sizes % 2))

    def ragged(self) -> tf.RaggedTensor:
        lengths = self.row_lengths()
        padded = self.padded(tf.size(lengths), tf.maximum(tf.reduce_max(lengths), 1))
        return tf.RaggedTensor.from_tensor(padded, tf.cast(lengths, tf.int64))

    def padded(self, rows: tf.Tensor, length: Any) -> tf.Tensor:
        is_float = tf.strings.length(self.strings) % 2 == 1

        def decoded(strings: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
            values = tf.cast(PackedTokens(strings, dtype).padded(rows, length), tf.float32)
            return values * 2**-15 if dtype == tf.int16 else values

        def of_both() -> tf.Tensor:
            floats = decoded(tf.where(is_float, self.strings, ""), tf.float32)
            return floats + decoded(tf.where(is_float, "", self.strings), tf.int16)

        return tf.cond(tf.reduce_any(is_float), of_both, lambda: decoded(self.strings, tf.int16))


Parser = Callable[[tf.Tensor], Columns]
"""A parser turns a vector of serialized rows into columns."""


def parse(records: tf.Tensor, schema: Schema) -> Columns:
    parsed = parse_columns(records, schema.columns)
    for key, dtype in schema.token_types.items():
        parsed[key] = PackedTokens(parsed[key], tf.as_dtype(dtype))
    for key in (feature.key for feature in schema.features if feature.encoding == "pcm"):
        parsed[key] = Samples(parsed[key])
    return parsed


def parse_columns(records: tf.Tensor, columns: Mapping[str, Column]) -> dict[str, Any]:
    features = {
        key: tf.io.RaggedFeature(tf.as_dtype(dtype), row_splits_dtype=tf.int64)
        if is_list
        else tf.io.FixedLenFeature([], tf.as_dtype(dtype))
        for key, (dtype, is_list) in columns.items()
    }
    return dict(tf.io.parse_example(records, features))


def typed(feature: Feature, column: Any) -> Any:
    """Returns a column with the type and the rank that it has in a batch, but not yet padded."""
    if feature.encoding == "bytes":
        return byte_rows(column)
    if feature.encoding == "id_list":
        return tf.ragged.map_flat_values(_multi_hot, column, feature.width)
    if feature.encoding == "float64_bits":
        return tf.ragged.map_flat_values(tf.bitcast, column, tf.float64)
    if feature.role == "vectors":
        vectors = tf.reshape(column.values, [-1, feature.width])
        splits = column.row_splits // feature.width
        return tf.RaggedTensor.from_row_splits(vectors, splits, validate=False)
    return column if feature.dtype == "string" else tf.cast(column, feature.dtype)


def _multi_hot(id_lists: tf.Tensor, classes: int) -> tf.Tensor:
    ids = tf.strings.to_number(tf.strings.split(id_lists), tf.int64)
    indices = tf.stack([ids.value_rowids(), ids.values], 1)
    shape = tf.stack([ids.nrows(), tf.constant(classes, tf.int64)])
    ones = tf.ones_like(ids.values, tf.float32)
    return tf.ensure_shape(tf.scatter_nd(indices, ones, shape), [None, classes])
