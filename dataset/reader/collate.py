"""Turns the columns of one bucket's rows into padded batches, as tensors."""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from lengthwise.dataset.reader.columns import Columns, Tokens
from lengthwise.dataset.reader.keys import Keys, target_keys
from lengthwise.transforms.fields import EXAMPLE_MASK, Field

Batch = dict[str, tf.Tensor]


def common(values: Sequence[int]) -> int | None:
    """The value that all share, which is then a known dimension."""
    return values[0] if len(set(values)) == 1 else None


class Collator:
    """Pads many batches in one go, since an op costs far more to start than to run on one."""

    def __init__(self, keys: Keys, size: int | None, lengths: Mapping[str, int | None]) -> None:
        """`size` and `lengths` are the dimensions that all buckets share."""
        self._keys, self._size = keys, size
        self._lengths = {} if keys.longest else lengths

    def stack(
        self, columns: Columns, count: tf.Tensor, bucket: tf.Tensor, size: tf.Tensor, shape: Any
    ) -> Batch:
        """`count` rows, filled up to whole batches of `size`, at least one.

        `shape` has the bucket's length for each sequence field.
        """
        keys, size = self._keys, self._size or tf.cast(size, tf.int32)
        rows = tf.maximum((count + size - 1) // size, 1) * size
        flat = {"bucket": tf.fill([rows], tf.cast(bucket, tf.int32))}
        flat["row_mask"] = tf.range(rows) < count
        for axis, field in enumerate(keys.sequences):
            flat |= self._sequence(field, columns, rows, shape[axis])
        for field in (field for field in keys.fields if field.is_scalar):
            column = field.codec.typed(columns[field.key])
            flat[field.key] = self._by_example(column, rows) if keys.most else _filled(column, rows)
        if keys.predicted:
            flat.update(self._targets(keys.predicted, flat))
        return {key: flat[key] for key in sorted(flat)}

    def cut(self, stacks: tf.data.Dataset, size: Any) -> tf.data.Dataset:
        """Into batches. Unlike `unbatch`, this copies nothing."""
        return stacks.prefetch(1).rebatch(self._size or size, drop_remainder=True)

    def finish(self, batches: tf.data.Dataset) -> tf.data.Dataset:
        """Completes the batches."""
        return batches.map(self._trimmed) if self._keys.longest else batches

    def _trimmed(self, batch: Batch) -> Batch:
        rows = tf.maximum(tf.math.count_nonzero(batch["row_mask"], dtype=tf.int32), 1)
        owners = self._keys.owners
        longest = {
            f: tf.maximum(tf.reduce_max(batch[f.length_key]), 1) for f in self._keys.sequences
        }
        return {
            key: value[:rows, : longest[owners[key]]] if key in owners else value[:rows]
            for key, value in batch.items()
        }

    def _sequence(self, owner: Field, columns: Columns, rows: tf.Tensor, planned: Any) -> Batch:
        """A sequence field, and all that has a value for each of its tokens."""
        keys, names = self._keys, owner.packed_keys
        owned = (field for field in keys.fields if keys.owners.get(field.key) == owner)
        own: dict[Field, Any] = {field: columns.get(field.key) for field in owned}
        own = {f: c if isinstance(c, Tokens | None) else f.codec.typed(c) for f, c in own.items()}
        if keys.most and names.lengths in columns:
            each = self._by_example(tf.cast(columns[names.lengths], tf.int32), rows)
            lengths = tf.reduce_sum(each, 1)
        else:
            lengths = _filled(tf.cast(own[owner].row_lengths(), tf.int32), rows)
            each = self._by_example(lengths, rows) if keys.most else None
        length = self._lengths.get(owner.name) or (
            tf.maximum(tf.reduce_max(lengths), 1) if keys.longest else tf.cast(planned, tf.int32)
        )
        flat = {owner.length_key: lengths}
        if each is not None:
            flat[names.segments], flat[names.positions] = _segments(each, lengths, length)
            real = flat[names.segments] > 0
            flat[EXAMPLE_MASK] = each > 0
        for field, column in own.items():
            padding = keys.padding[field.key]
            if column is None:  # Plain text among chats is all learnt.
                flat[field.key] = tf.sequence_mask(lengths, length)
            elif isinstance(column, Tokens):
                values = field.codec.typed(column.padded(rows, length))
                flat[field.key] = tf.where(real, values, padding) if padding else values
            else:
                flat[field.key] = column.to_tensor(padding, shape=[rows, length, *column.shape[2:]])
        return flat

    def _by_example(self, column: Any, rows: tf.Tensor) -> tf.Tensor:
        if not isinstance(column, tf.RaggedTensor):
            column = tf.RaggedTensor.from_tensor(column[:, None])
        return column.to_tensor(shape=[rows, self._keys.most, *column.shape[2:]])

    def _targets(self, field: Field, flat: Batch) -> Batch:
        ids, padding = tf.cast(flat[field.key], tf.int32), self._keys.padding[field.key]
        shifted = tf.pad(ids[:, 1:], [[0, 0], [0, 1]], constant_values=padding)
        if self._keys.most:  # An example's first token is no target of the one before.
            mask = tf.pad(flat[field.packed_keys.positions][:, 1:], [[0, 0], [0, 1]]) > 0
            shifted = tf.where(mask, shifted, padding)
        else:
            mask = tf.sequence_mask(flat[field.length_key] - 1, tf.shape(ids)[1])
        if field.traits.companion == "loss_mask":
            mask &= tf.pad(flat[f"{field.name}_loss_mask"][:, 1:], [[0, 0], [0, 1]])
        values = [tf.ensure_shape(value, ids.shape) for value in (shifted, mask)]
        return dict(zip(target_keys(field), values, strict=True))


def _segments(each: tf.Tensor, lengths: tf.Tensor, length: Any) -> tuple[tf.Tensor, tf.Tensor]:
    """And positions, from the lengths of each row's examples. Its padding is one more run."""
    runs = tf.reshape(tf.concat([each, (length - lengths)[:, None]], 1), [-1])
    numbers = tf.tile([*range(1, each.shape[1] + 1), 0], tf.shape(each)[:1])
    # Ranges are far quicker than TensorFlow's ways to repeat a value.
    positions, raised = (
        tf.reshape(tf.ragged.range(start, start + runs).values, [tf.shape(each)[0], length])
        for start in (0, numbers)
    )
    segments = raised - positions
    return segments, positions * tf.minimum(segments, 1)


def _filled(column: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    filler = tf.zeros([rows - tf.shape(column)[0], *column.shape[1:]], column.dtype)
    return tf.concat([column, filler], 0)
