"""Columns: the unpadded values of some rows, by `Field.key`, as the graph outputs them."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import tensorflow as tf

from lengthwise.dataset.manifest import Manifest
from lengthwise.transforms.fields import Field, inputs_of
from lengthwise.transforms.graph.apply import Graph
from lengthwise.transforms.graph.interface import tensor_spec
from lengthwise.transforms.rows import row_types

Columns = Mapping[str, Any]


def padding_id(manifest: Manifest, field: Field) -> int:
    vocabulary = manifest.vocabulary(field.name)
    return vocabulary.pad if vocabulary and vocabulary.pad is not None else field.codec.padding


def parse(records: tf.Tensor, manifest: Manifest, graph: Graph | None) -> Columns:
    """Parses serialized rows. With a graph they hold its inputs, and go through it."""
    fields = manifest.stored_fields
    types = (
        {f.name: f.codec.raw_type for f in inputs_of(fields)}
        if graph
        else row_types(fields, manifest.spec)
    )
    parsed = tf.io.parse_example(records, {key: _feature(type_) for key, type_ in types.items()})
    return {**parsed, **graph(parsed)} if graph else dict(parsed)


def _feature(column: pa.DataType) -> Any:
    spec = tensor_spec(column)
    if isinstance(spec, tf.RaggedTensorSpec):
        return tf.io.RaggedFeature(spec.dtype, row_splits_dtype=tf.int64)
    return tf.io.FixedLenFeature([], spec.dtype)
