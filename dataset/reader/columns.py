"""Columns: the unpadded values of some examples, by `Field.key`, as the graph outputs them."""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from lengthwise.dataset.manifest import Manifest
from lengthwise.dataset.reader.padding import byte_rows
from lengthwise.transforms.fields import EXAMPLE_ID, Field
from lengthwise.transforms.graph import signature
from lengthwise.transforms.graph.apply import Graph

Columns = Mapping[str, Any]

_EXAMPLE_ID = Field(name=EXAMPLE_ID, kind="keep", path=EXAMPLE_ID)


def batch_fields(manifest: Manifest) -> tuple[Field, ...]:
    """The graph's fields, and the example id as if it were a kept one."""
    return (*manifest.fields, _EXAMPLE_ID) if manifest.spec.example_id else manifest.fields


def padding_id(manifest: Manifest, field: Field) -> int:
    vocabulary = manifest.vocabulary(field.name)
    return (vocabulary and vocabulary.pad) or 0


def column_spec(field: Field) -> tf.TypeSpec:
    if field.kind in ("text", "tags"):
        return tf.RaggedTensorSpec([None, None], tf.int64)
    return tf.TensorSpec([None], tf.int64) if field.kind == "label" else signature.input_spec(field)


def parse(records: tf.Tensor, fields: Sequence[Field], graph: Graph | None) -> Columns:
    """Parses serialized Examples. With a graph they hold its inputs, and go through it."""
    if graph is None:
        return tf.io.parse_example(  # type: ignore[no-any-return]
            records, {field.key: _feature(column_spec(field)) for field in fields}
        )
    raw = tf.io.parse_example(
        records, {field.name: _feature(signature.input_spec(field)) for field in fields}
    )
    return {**raw, **graph(raw)}


def _feature(spec: tf.TypeSpec) -> Any:
    if isinstance(spec, tf.RaggedTensorSpec):
        return tf.io.RaggedFeature(spec.dtype, row_splits_dtype=tf.int64)
    return tf.io.FixedLenFeature([], spec.dtype)


def typed(field: Field, column: Any) -> Any:
    """A column with the dtype and the rank that it has in a batch. Sequences are ragged."""
    if field.kind == "keep":
        return tf.bitcast(column, tf.float64) if field.dtype == "float64" else column
    if field.kind == "bytes":
        return byte_rows(column)
    if field.kind == "vectors":
        vectors = tf.reshape(column.values, [-1, field.width])
        splits = column.row_splits // field.width
        return tf.RaggedTensor.from_row_splits(vectors, splits, validate=False)
    return tf.cast(column, tf.int32)
