"""Turns the columns of one bucket's rows into padded batches."""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from lengthwise.dataset.manifest import Manifest
from lengthwise.dataset.reader.columns import Columns, padding_id
from lengthwise.dataset.reader.options import Padding
from lengthwise.transforms.errors import InputError
from lengthwise.transforms.fields import EXAMPLE_MASK, Field, owner_of
from lengthwise.transforms.graph.ragged import ragged

Batch = dict[str, tf.Tensor]


def common(values: Sequence[int]) -> int | None:
    """The value that all share, which is then a known dimension."""
    return values[0] if len(set(values)) == 1 else None


class Collator:
    """Pads many batches in one go, since an op costs far more to start than to run on one."""

    def __init__(
        self,
        manifest: Manifest,
        padding: Padding,
        next_token: str | None,
        size: int | None,
        lengths: Mapping[str, int | None],
    ) -> None:
        """`size` and `lengths` are the dimensions that all buckets share."""
        self._manifest = manifest
        self._fields = manifest.stored_fields
        self._sequences = [field for field in self._fields if field.is_sequence]
        self._longest = padding == "longest"
        self._size = size
        self._most = manifest.most_per_row if manifest.plan.packed else None
        self._lengths = {} if self._longest else lengths
        self._predicted = None if next_token is None else self._predictable(next_token)

    def stack(
        self, columns: Columns, count: tf.Tensor, bucket: tf.Tensor, size: tf.Tensor, shape: Any
    ) -> Batch:
        """`count` rows as `[batches, size, ...]`, filled up to whole batches, at least one.

        `shape` has the bucket's length for each sequence field.
        """
        size = self._size or tf.cast(size, tf.int32)
        batches = tf.maximum((count + size - 1) // size, 1)
        rows = batches * size
        flat = {"bucket": tf.fill([rows], tf.cast(bucket, tf.int32))}
        flat["row_mask"] = tf.range(rows) < count
        for field in self._fields:
            column = field.codec.typed(columns[field.key])
            if not isinstance(column, tf.RaggedTensor):
                flat[field.key] = _filled(column, rows)
                continue
            if field.is_scalar:  # One for each example of a packed row.
                flat[field.key] = column.to_tensor(shape=[rows, self._most])
                continue
            owner = owner_of(field, self._fields)
            if field is owner:
                flat[field.length_key] = _filled(tf.cast(column.row_lengths(), tf.int32), rows)
            # Never 0, even for filler alone: `unbatch` crashes on a tensor with no elements.
            length = self._lengths.get(owner.name) or (
                tf.maximum(tf.reduce_max(flat[owner.length_key]), 1)
                if self._longest
                else tf.cast(shape[self._sequences.index(owner)], tf.int32)
            )
            flat[field.key] = column.to_tensor(
                padding_id(self._manifest, field), shape=[rows, length, *column.shape[2:]]
            )
            if self._most and field is owner:
                flat |= self._segments(field, columns[field.packed_keys.lengths], rows, length)
        if self._predicted:
            flat.update(self._targets(self._predicted, flat))
        return {key: _grouped(flat[key], batches, size) for key in sorted(flat)}

    def finish(self, batches: tf.data.Dataset) -> tf.data.Dataset:
        """Completes the slices of what `stack` made."""
        return batches.map(self._trimmed) if self._longest else batches

    def _trimmed(self, batch: Batch) -> Batch:
        rows = tf.math.count_nonzero(batch["row_mask"], dtype=tf.int32)
        owners = {f.key: owner_of(f, self._fields) for f in self._fields if not f.is_scalar}
        owners |= {key: f for f in self._sequences if self._most for key in f.packed_keys}
        if self._predicted:
            owners.update(dict.fromkeys(_target_keys(self._predicted), self._predicted))
        longest = {field: tf.reduce_max(batch[field.length_key]) for field in self._sequences}
        return {
            key: value[:rows, : longest[owners[key]]] if key in owners else value[:rows]
            for key, value in batch.items()
        }

    def _segments(self, field: Field, lengths: tf.RaggedTensor, rows: Any, length: Any) -> Batch:
        """From the lengths of each row's examples."""
        places = tf.ragged.range(tf.cast(lengths.values, tf.int32))
        numbers = tf.ragged.range(1, tf.cast(lengths.row_lengths(), tf.int32) + 1)
        splits, keys = tf.gather(places.row_splits, lengths.row_splits), field.packed_keys
        segments = tf.gather(numbers.values, places.value_rowids())
        return {
            keys.segments: ragged(segments, splits).to_tensor(shape=[rows, length]),
            keys.positions: ragged(places.values, splits).to_tensor(shape=[rows, length]),
            EXAMPLE_MASK: numbers.to_tensor(shape=[rows, self._most]) > 0,
        }

    def _targets(self, field: Field, flat: Batch) -> Batch:
        ids = tf.cast(flat[field.key], tf.int32)
        padding = padding_id(self._manifest, field)
        shifted = tf.pad(ids[:, 1:], [[0, 0], [0, 1]], constant_values=padding)
        mask = tf.sequence_mask(flat[field.length_key] - 1, tf.shape(ids)[1])
        if self._most:  # An example's first token is no target of the one before.
            mask &= tf.pad(flat[field.packed_keys.positions][:, 1:], [[0, 0], [0, 1]]) > 0
            shifted = tf.where(mask, shifted, padding)
        if field.traits.companion == "loss_mask":
            mask &= tf.pad(flat[f"{field.name}_loss_mask"][:, 1:], [[0, 0], [0, 1]])
        values = [tf.ensure_shape(value, ids.shape) for value in (shifted, mask)]
        return dict(zip(_target_keys(field), values, strict=True))

    def _predictable(self, name: str) -> Field:
        fields = {field.name: field for field in self._sequences if field.codec.holds_tokens}
        if name not in fields:
            raise InputError(
                f"next_token must name a field of tokens or bytes, not {name!r}; "
                f"this dataset has: {', '.join(fields) or 'none'}."
            )
        for field in self._fields:
            if field.key in _target_keys(fields[name]):
                raise InputError(f"next_token={name!r} would hide the field {field.key!r}.")
        return fields[name]


def _target_keys(field: Field) -> tuple[str, str]:
    return f"{field.name}_targets", f"{field.name}_target_mask"


def _filled(column: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    return tf.concat([column, tf.zeros([rows - tf.size(column)], column.dtype)], 0)


def _grouped(value: tf.Tensor, batches: tf.Tensor, size: Any) -> tf.Tensor:
    inner = [known or tf.shape(value)[axis] for axis, known in enumerate(value.shape)][1:]
    return tf.reshape(value, [batches, size, *inner])
