"""Turns the features of one bucket's rows into padded arrays, equal to tf.data's tensors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from lengthwise.dataset.manifest import Manifest
from lengthwise.dataset.ranges import Ints
from lengthwise.dataset.reader.keys import Keys, target_keys
from lengthwise.dataset.reader.loader.parsing import Spans
from lengthwise.transforms.fields import EXAMPLE_MASK, Field
from lengthwise.transforms.rows import row_types

Batch = dict[str, Any]


class Collator:
    """Pads many batches' rows in one go."""

    def __init__(self, manifest: Manifest, keys: Keys, bucket: int, shape: Sequence[int]) -> None:
        self._keys, self._bucket, self._tokens = keys, bucket, manifest.token_types
        self._lengths = dict(zip(keys.sequences, shape, strict=True))
        self.features = list(row_types(manifest.stored_fields, manifest.spec))
        widest = max(length * field.width for field, length in self._lengths.items())
        self.spare = 4 * max(widest, keys.most or 1) + 16
        """The bytes that may be looked at beyond the last row."""

    def __call__(self, features: Mapping[str, Spans]) -> Batch:
        keys, rows = self._keys, len(features[self.features[0]].starts)
        batch = {"bucket": np.full(rows, self._bucket, np.int32), "row_mask": np.ones(rows, bool)}
        for owner, length in self._lengths.items():
            for field in (f for f in keys.fields if keys.owners.get(f.key) == owner):
                if field.key in features:
                    batch[field.key], counts = self._padded(field, features[field.key], length)
                else:  # Plain text among chats is all learnt.
                    batch[field.key] = np.arange(length) < counts[:, None]
            batch[owner.length_key] = counts.astype(np.int32)
            if keys.most:
                stored = features.get(owner.packed_keys.lengths)
                found = stored.integers() if stored else (counts, np.ones(rows, np.int64))
                each = _scattered(*found, keys.most + 1, np.int32)
                batch[EXAMPLE_MASK] = each[:, :-1] > 0
                each[:, -1] = length - counts
                batch |= dict(zip(owner.packed_keys[1:], _segments(each, length), strict=True))
        for field in (field for field in keys.fields if field.is_scalar):
            values = field.codec.typed_array(_scalars(field, features[field.key], keys.most or 1))
            batch[field.key] = values if keys.most else values[:, 0]
        if keys.predicted:
            batch |= self._targets(keys.predicted, batch)
        return dict(sorted(batch.items()))

    def filler(self, rows: int) -> Batch:
        nothing = Spans(np.zeros(self.spare, np.uint8), *np.zeros((2, rows), np.int64))
        return self(dict.fromkeys(self.features, nothing)) | {"row_mask": np.zeros(rows, bool)}

    def _padded(self, field: Field, spans: Spans, length: int) -> tuple[Any, Ints]:
        stored, padding = field.codec.stored_type, self._keys.padding[field.key]
        if stored == pa.large_list(pa.int64()) and field.key not in self._tokens:
            found, counts = spans.integers()
            values = _scattered(found, counts, length, np.int32, padding)
            return field.codec.typed_array(values), counts
        if stored == pa.large_list(pa.float32()):
            values, counts = spans.fixed("<f4", length * field.width)
            values, counts = values.reshape(len(values), length, -1), counts // field.width
        else:
            values, counts = spans.string().fixed(self._tokens.get(field.key, "uint8"), length)
        values = field.codec.typed_array(values)
        least = counts.min(initial=length)  # In packed rows that is nearly all of them.
        values[:, least:][np.arange(least, length) >= counts[:, None]] = padding
        return values, counts

    def _targets(self, field: Field, batch: Batch) -> Batch:
        ids, padding = batch[field.key], self._keys.padding[field.key]
        shifted, mask = np.full(ids.shape, padding, np.int32), np.zeros(ids.shape, bool)
        if self._keys.most:  # An example's first token is no target of the one before.
            mask[:, :-1] = batch[field.packed_keys.positions][:, 1:] > 0
        else:
            mask[:, :-1] = np.arange(1, ids.shape[1]) < batch[field.length_key][:, None]
        np.copyto(shifted[:, :-1], ids[:, 1:], where=mask[:, :-1])
        if field.traits.companion == "loss_mask":
            mask[:, :-1] &= batch[f"{field.name}_loss_mask"][:, 1:]
        return dict(zip(target_keys(field), (shifted, mask), strict=True))


def trimmed(batch: Batch, keys: Keys) -> Batch:
    """Cut to its longest rows."""
    longest = {field: batch[field.length_key].max(initial=1) for field in keys.sequences}
    return {
        key: np.ascontiguousarray(value[:, : longest[keys.owners[key]]])
        if key in keys.owners
        else value
        for key, value in batch.items()
    }


def joined(parts: Sequence[Batch]) -> Batch:
    if len(parts) == 1:
        return parts[0]
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


def _scalars(field: Field, spans: Spans, most: int) -> Any:
    if field.codec.stored_type == pa.large_binary():
        return spans.strings(most)
    if field.codec.stored_type == pa.int64():
        return _scattered(*spans.integers(), most, np.int64)
    values, counts = spans.fixed("<f4", most)
    return np.where(np.arange(most) < counts[:, None], values, 0)


def _scattered(values: Ints, counts: Ints, length: int, dtype: Any, padding: int = 0) -> Any:
    rows = np.full((len(counts), length), padding, dtype)
    rows[np.arange(length) < counts[:, None]] = values
    return rows


def _segments(runs: Any, length: int) -> tuple[Any, Any]:
    """And positions, from the lengths of each row's examples and last that of its padding."""
    rows, numbers = np.nonzero(runs)
    sizes, starts = runs[rows, numbers], (runs.cumsum(1, np.int32) - runs)[rows, numbers]
    segments = np.repeat((numbers.astype(np.int32) + 1) % runs.shape[1], sizes).reshape(-1, length)
    positions = np.repeat(starts, sizes).reshape(-1, length)
    np.subtract(np.arange(length, dtype=np.int32), positions, out=positions)
    least = length - runs[:, -1].max(initial=0)
    positions[:, least:] *= segments[:, least:] > 0
    return segments, positions
