"""Columns: the unpadded values of some rows, by `Field.key`, as the graph outputs them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import pyarrow as pa
import tensorflow as tf

from lengthwise.dataset.manifest import Manifest
from lengthwise.transforms.fields import inputs_of
from lengthwise.transforms.graph.apply import Graph
from lengthwise.transforms.graph.interface import tensor_spec
from lengthwise.transforms.rows import row_types

Columns = Mapping[str, Any]


class Tokens(NamedTuple):
    """A column of packed rows, each still one string of fixed-width values."""

    strings: tf.Tensor
    dtype: tf.DType

    def ragged(self) -> tf.RaggedTensor:
        values = tf.io.decode_raw(tf.strings.reduce_join(self.strings, axis=0), self.dtype)
        lengths = tf.cast(tf.strings.length(self.strings), tf.int64) // self.dtype.size
        return tf.RaggedTensor.from_row_lengths(tf.cast(values, tf.int64), lengths)

    def padded(self, rows: tf.Tensor, length: Any) -> tf.Tensor:
        """With zeros."""
        strings = tf.concat([self.strings, tf.fill([rows - tf.size(self.strings)], "")], 0)
        values = tf.io.decode_raw(strings, self.dtype, fixed_length=length * self.dtype.size)
        return tf.reshape(values, [rows, length])


def parse(records: tf.Tensor, manifest: Manifest, graph: Graph | None) -> Columns:
    """Parses serialized rows. With a graph they hold its inputs, and go through it."""
    fields, tokens = manifest.stored_fields, manifest.token_types
    types = (
        {f.name: f.codec.raw_type for f in inputs_of(fields)}
        if graph
        else row_types(fields, manifest.spec) | dict.fromkeys(tokens, pa.large_binary())
    )
    parsed = tf.io.parse_example(records, {key: _feature(type_) for key, type_ in types.items()})
    parsed |= {key: Tokens(parsed[key], tf.as_dtype(name)) for key, name in tokens.items()}
    return {**parsed, **graph(parsed)} if graph else dict(parsed)


def _feature(column: pa.DataType) -> Any:
    spec = tensor_spec(column)
    if isinstance(spec, tf.RaggedTensorSpec):
        return tf.io.RaggedFeature(spec.dtype, row_splits_dtype=tf.int64)
    return tf.io.FixedLenFeature([], spec.dtype)
