"""Columns: the unpadded values of some rows, by `Field.key`, as the graph outputs them."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import tensorflow as tf

from lengthwise.dataset.manifest import Manifest
from lengthwise.transforms.fields import Field
from lengthwise.transforms.graph.apply import Graph
from lengthwise.transforms.graph.interface import tensor_spec

Columns = Mapping[str, Any]


def padding_id(manifest: Manifest, field: Field) -> int:
    vocabulary = manifest.vocabulary(field.name)
    return (vocabulary and vocabulary.pad) or 0


def parse(records: tf.Tensor, fields: Sequence[Field], graph: Graph | None) -> Columns:
    """Parses serialized Examples. With a graph they hold its inputs, and go through it."""
    if graph is None:
        features = {field.key: _feature(field.codec.stored_type) for field in fields}
        return dict(tf.io.parse_example(records, features))
    raw = tf.io.parse_example(records, {f.name: _feature(f.codec.raw_type) for f in fields})
    return {**raw, **graph(raw)}


def _feature(column: pa.DataType) -> Any:
    spec = tensor_spec(column)
    if isinstance(spec, tf.RaggedTensorSpec):
        return tf.io.RaggedFeature(spec.dtype, row_splits_dtype=tf.int64)
    return tf.io.FixedLenFeature([], spec.dtype)
