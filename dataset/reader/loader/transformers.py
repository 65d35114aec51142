"""Batches under the names that a Hugging Face model takes. The fields tell what kind it is."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lengthwise.dataset.reader.keys import Keys
from lengthwise.dataset.reader.loader.collate import Batch
from lengthwise.transforms.errors import InputError
from lengthwise.transforms.fields import EXAMPLE_MASK, Field
from lengthwise.transforms.fields.targets import IGNORED


class TransformersStyle:
    def __init__(self, keys: Keys) -> None:
        self._keys, (self._input, *others) = keys, keys.sequences
        scores = [f for f in keys.fields if f.name in ("label", "labels") and f.dtype != "string"]
        answers = [*others, *(f for f in keys.fields if f.is_labelled or f.kind == "targets")]
        answers = [f for f in answers or scores if not keys.predicted or f.kind == "targets"]
        if keys.predicted not in (None, self._input) or (others and self._input.traits.companion):
            raise InputError(
                'style="transformers" has no names for several sequences but a source and a target.'
            )
        if len(answers) > 1:
            raise InputError(
                f'style="transformers" takes one field as the labels, not {len(answers)}: '
                f"{', '.join(field.name for field in answers)}."
            )
        self._answer = next(iter(answers), None)
        self._causal = bool(keys.predicted) or not (answers or self._input.kind == "pair")
        if not all(field.codec.holds_tokens for field in keys.sequences):
            raise InputError('style="transformers" is for tokens, not for vectors.')

    def __call__(self, batch: Batch) -> Batch:
        if self._keys.most and not self._causal:
            batch = _unpacked(batch, self._keys)
        field = self._input
        real = _real(batch, field)
        styled = {"input_ids": batch[field.key]}
        if self._keys.most and self._causal:
            # Attention stays within an example only with no `attention_mask` and with no cache.
            positions = batch[field.packed_keys.positions]
            styled["position_ids"], real = positions, positions > 0
        else:
            styled["attention_mask"] = real
        if field.kind == "pair":
            styled["token_type_ids"] = batch[f"{field.name}_types"]
        if (labels := self._labels(batch, real)) is not None:
            styled["labels"] = labels
        if labels is not None and labels.dtype.kind == "f":  # No value would hide a filler row.
            rows = max(1, np.count_nonzero(batch["row_mask"]))
            styled = {key: value[:rows] for key, value in styled.items()}
        styled = {
            k: v.astype(np.float32 if v.dtype.kind == "f" else np.int64) for k, v in styled.items()
        }
        return styled | {"use_cache": np.array(False)} if "position_ids" in styled else styled

    def _labels(self, batch: Batch, real: Any) -> Any:
        field, answer = self._input, self._answer
        if answer is None:
            learnt = real & batch.get(f"{field.name}_loss_mask", True)
            return _where(learnt, batch[field.key]) if self._causal else None
        values = batch[answer.key]
        if answer.is_sequence:
            return _where(_real(batch, answer), values)
        if not answer.is_scalar:
            return _where(real & (values >= 0), values)
        if values.dtype.kind == "f" or values.ndim > 1:
            return values.astype(np.float32)
        return _where(batch["row_mask"] & (values >= 0), values)


def collate(batches: Sequence[Batch]) -> Batch:
    """One of the loader's batches as PyTorch's tensors."""
    import torch

    if len(batches) != 1:
        raise InputError("The loader makes whole batches: set per_device_train_batch_size=1.")
    return {k: torch.as_tensor(v) if v.ndim else v.item() for k, v in batches[0].items()}


def _real(batch: Batch, field: Field) -> Any:
    return np.arange(batch[field.key].shape[1]) < batch[field.length_key][:, None]


def _where(learnt: Any, labels: Any) -> Any:
    return np.where(learnt, labels.astype(np.int64), IGNORED)


def _unpacked(batch: Batch, keys: Keys) -> Batch:
    """One example to a row: only a causal model keeps those of a packed row apart by itself."""
    held = batch[EXAMPLE_MASK]
    kept = held.copy()
    kept[0, 0] = True  # A batch of filler keeps one row.
    numbers = kept.cumsum().reshape(kept.shape) - 1
    rows = {"row_mask": held[kept]} | {
        f.key: batch[f.key][kept] for f in keys.fields if f.is_scalar
    }
    for owner in keys.sequences:
        segments, positions = (batch[key] for key in owner.packed_keys[1:])
        real = np.nonzero(segments)
        places = numbers[real[0], segments[real] - 1], positions[real]
        lengths = rows[owner.length_key] = np.bincount(places[0], minlength=np.count_nonzero(kept))
        for field in (f for f in keys.fields if keys.owners.get(f.key) == owner):
            values = batch[field.key]
            shape = len(lengths), lengths.max(initial=1)
            rows[field.key] = np.full(shape, keys.padding[field.key], values.dtype)
            rows[field.key][places] = values[real]
    return rows
