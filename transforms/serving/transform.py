"""`Corpus.transform` puts new input through a dataset's graph, and pads it as in a batch."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from lengthwise.dataset.errors import InputError
from lengthwise.dataset.format.layout import Version
from lengthwise.dataset.format.schema import EXAMPLE_MASK, Feature
from lengthwise.dataset.tf_data.columns import typed
from lengthwise.transforms.columns.tensors import tensor_spec, to_tensor
from lengthwise.transforms.fields.field import Field, inputs_of
from lengthwise.transforms.fields.markers import markers_of
from lengthwise.transforms.fields.texts import Join
from lengthwise.transforms.fields.tokenized import ids_input
from lengthwise.transforms.formats.reading import from_records
from lengthwise.transforms.graph.preprocessing import why_not_in_graph
from lengthwise.transforms.rows.tokenizing import Encoder
from lengthwise.transforms.serving.graphs import Graphs
from lengthwise.transforms.steps import chain
from lengthwise.transforms.tasks.recipe import Recipe


class Transform(tf.Module):
    """It is a module, so a model that holds it is saved with the graph and its vocabularies."""

    def __init__(self, version: Version, graphs: Graphs) -> None:
        super().__init__()
        self._version, self._graphs, self._graph = version, graphs, graphs.published

    def __call__(self, features: Mapping[str, Any]) -> dict[str, tf.Tensor]:
        """Returns a batch of the given fields, padded to the longest row. No row is dropped."""
        apply = tf.autograph.experimental.do_not_convert(self._apply)
        return dict(apply(features))

    def _apply(self, features: Mapping[str, Any]) -> dict[str, tf.Tensor]:
        context, given = self._graphs.context, self._given(features)
        fields = [f for f in context.fields if (set(f.inputs) - set(f.settings)) & set(given)]
        if not fields:
            raise InputError("transform needs a conversation to go with these columns.")
        graph, inputs, tokenized = self._graph, dict[str, Any](), list[Field]()
        for field in fields:
            if reason := why_not_in_graph(field, context.vocabularies):
                if not tf.executing_eagerly():
                    raise InputError(
                        f"{field.name!r} can only be transformed eagerly, since {reason}."
                    )
                graph, tokenized = self._graphs.taking_ids, [*tokenized, field]
        for field in fields:
            if field in tokenized:
                inputs |= self._tokenized(field, features)
            else:
                inputs |= {f.name: _input(f, features[f.name]) for f in field.inputs if f in given}
        counts = {name: value.shape[0] for name, value in inputs.items()}
        if len(set(counts.values()) - {None}) > 1:
            raise InputError(f"The fields must have as many rows each, not {counts}.")
        names, by_name = {f.name for f in fields}, {f.name: f for f in context.fields}
        schema, outputs, batch = self._version.schema, graph(inputs), {}
        wanted = [
            feature
            for feature in schema.features
            if feature.name in by_name and (by_name[feature.name].owner or feature.name) in names
        ]
        for feature in wanted:
            column, owner = typed(feature, outputs[feature.key]), by_name.get(feature.owner or "")
            if isinstance(owner, Join) and owner.parts[-1] not in given:
                column = self._without_end(column)
            if feature.is_sequence:
                batch[feature.length_key] = tf.cast(column.row_lengths(), tf.int32)
            if isinstance(column, tf.RaggedTensor):
                column = column.to_tensor(tf.cast(feature.padding, column.dtype))
            batch[feature.key] = column
        return _as_packed(batch, wanted) if schema.max_segments else batch

    def _given(self, features: Mapping[str, Any]) -> list[Field]:
        fields = {field.name: field for field in inputs_of(self._graphs.context.fields)}
        known = f"the fields are: {', '.join(fields)}"
        if not isinstance(features, Mapping) or not features:
            raise InputError(f"transform takes a dict of batches by field name; {known}.")
        for name in features:
            if name not in fields:
                raise InputError(f"There is no field {name!r}; {known}.")
        if timed := next((n for n in features if fields[n].rate or n.startswith("_audio_")), None):
            raise InputError(f"The graph leaves {timed!r} as it is, so give only the other fields.")
        first = next(iter(fields))
        if first not in features and any(fields[n].is_per_token for n in features):
            raise InputError(f"Tags follow the tokens of {first!r}, so give that field too.")
        return [field for name, field in fields.items() if name in features]

    def _without_end(self, column: tf.RaggedTensor) -> tf.RaggedTensor:
        """Removes the end marker, since a prompt that is given alone is still to be answered."""
        _, after = markers_of(self._graphs.context.vocabularies[0], self._graphs.context.spec)
        return column[:, : -len(after)] if after else column

    def _tokenized(self, field: Field, features: Mapping[str, Any]) -> dict[str, Any]:
        given = {f.path: features[f.name] for f in field.inputs if f.name in features}
        columns = [values.numpy() if tf.is_tensor(values) else values for values in given.values()]
        if len(set(map(len, columns))) > 1:
            raise InputError(f"The columns of {field.name!r} must have as many rows each.")
        blank = {read.path: "" for read in field.inputs}
        rows = [blank | dict(zip(given, row, strict=True)) for row in zip(*columns, strict=True)]
        context = self._graphs.context
        tags = [f for f in context.fields if f.by_word and field == context.fields[0]]
        recipe = Recipe.of(context.spec, (field, *tags), context.vocabularies[:1])
        context = replace(context, recipe=recipe, serving=True)
        (records,) = chain.final_steps(context)([from_records(rows, [field], "row", 0)])
        for reject in records.rejects:
            raise InputError(f"In row {reject.line}, {reject.detail}")
        ids = Encoder(recipe, context.assets).tokenized(records).records.columns
        names = {text.name: ids_input(text).name for text in field.texts}
        return {names.get(name, name): to_tensor(ids[name]) for name in ids.schema.names}


def _as_packed(batch: dict[str, tf.Tensor], features: Sequence[Feature]) -> dict[str, tf.Tensor]:
    """Returns the batch as packed rows of one example each."""
    batch[EXAMPLE_MASK] = tf.ones([tf.shape(batch[features[0].key])[0], 1], tf.bool)
    for feature in features:
        if not feature.owner:
            batch[feature.key] = batch[feature.key][:, None]
        elif feature.is_sequence:
            real = tf.sequence_mask(batch[feature.length_key], dtype=tf.int32)
            batch[feature.packed_keys.segments] = real
            batch[feature.packed_keys.positions] = tf.cumsum(real, axis=1, exclusive=True) * real
    return batch


def _input(field: Field, value: Any) -> Any:
    """Converts `value` to the tensor that the graph takes for this field."""
    spec, value = tensor_spec(field.raw_type), field.raw_tensor(value)
    if isinstance(spec, tf.RaggedTensorSpec):
        value = value if tf.is_tensor(value) else _ragged(value, spec.dtype)
    elif not tf.is_tensor(value):
        value = tf.convert_to_tensor(value, dtype_hint=spec.dtype)
    if value.shape.rank not in (spec.shape.rank, None):
        raise InputError(
            f"{field.name!r} takes a batch of rank {spec.shape.rank}, not of shape {value.shape}."
        )
    if isinstance(spec, tf.TensorSpec):
        value = tf.ensure_shape(value, [None])
    elif not isinstance(value, tf.RaggedTensor):
        value = tf.RaggedTensor.from_tensor(value)
    if field.is_labelled and value.dtype.is_integer:
        return tf.strings.as_string(value)
    if (value.dtype == tf.string) != (spec.dtype == tf.string):
        raise InputError(f"{field.name!r} takes {spec.dtype.name}, not {value.dtype.name}.")
    return value if value.dtype == spec.dtype else tf.cast(value, spec.dtype)


def _ragged(rows: Any, dtype: tf.DType) -> tf.RaggedTensor:
    rows = [row.tolist() if isinstance(row, np.ndarray) else row for row in rows]
    empty = all(isinstance(row, list | tuple) and not row for row in rows)
    return tf.ragged.constant(rows, dtype, 1) if empty else tf.ragged.constant(rows)
