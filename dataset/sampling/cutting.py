"""`row_lengths` cuts the packed rows of a batch into shorter ones, alike in both readers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lengthwise.dataset.format.schema import EXAMPLE_MASK
from lengthwise.dataset.order.arrays import Array
from lengthwise.dataset.sampling.batch_layout import BatchLayout, target_keys


class CuttingOps(NamedTuple):
    """These operations keep the types of their arguments, unlike those of `Arrays`."""

    length_at: Callable[[list[int], list[int], Array], Array]
    """It takes the first steps of the phases and their lengths, and returns an int32."""
    arange: Callable[[Array], Array]
    reshape: Callable[[Array, Any], Array]
    repeat_rows: Callable[[Array, Array], Array]
    where: Callable[[Array, Array, Array], Array]
    minimum: Callable[[Array, Array], Array]
    row_counts: Callable[[Array], Array]
    row_maxima: Callable[[Array], Array]
    take_columns: Callable[[Array, Array], Array]
    """It takes the given columns of each row."""
    blank_like: Callable[[Array], Array]


NUMPY_OPS = CuttingOps(
    length_at=lambda firsts, lengths, step: lengths[np.searchsorted(firsts, step, "right") - 1],
    arange=lambda size: np.arange(size, dtype=np.int32),
    reshape=np.reshape,
    repeat_rows=lambda values, times: np.repeat(values, times, axis=0),
    where=np.where,
    minimum=np.minimum,
    row_counts=lambda mask: mask.sum(axis=1, dtype=np.int32),
    row_maxima=lambda values: values.max(axis=1),
    take_columns=lambda values, columns: np.take_along_axis(values, columns, axis=1),
    blank_like=lambda values: np.full_like(values, b"" if values.dtype == object else 0),
)


def cut_rows(
    xp: CuttingOps, batch: dict[str, Array], layout: BatchLayout, step: Array
) -> dict[str, Array]:
    """Returns the batch in rows of the step's length. Each cut ends an example and starts one."""
    (sequence,), keys = layout.sequences, layout.sequences[0].packed_keys
    stored = batch[sequence.key].shape[1]
    phases = {0: stored} | layout.row_lengths
    length = xp.length_at([*phases], [*phases.values()], step)
    cut = {
        key: xp.reshape(value, [-1, length, *value.shape[2:]])
        if key in layout.owners
        else xp.repeat_rows(value, stored // length)
        for key, value in batch.items()
    }
    segments, places = cut[keys.segments], xp.arange(length)
    real, first = segments > 0, segments[:, :1]
    cut[keys.segments] = xp.where(real, segments - first + 1, segments)
    cut[keys.positions] = xp.minimum(cut[keys.positions], places)
    cut[sequence.length_key], cut["row_mask"] = xp.row_counts(real), real[:, 0]
    columns = xp.arange(layout.max_segments)
    cut[EXAMPLE_MASK] = columns < xp.row_maxima(cut[keys.segments])[:, None]
    sources = xp.where(cut[EXAMPLE_MASK], first - 1 + columns, 0 * columns)
    for key in (feature.key for feature in layout.features if not feature.owner):
        values = xp.take_columns(cut[key], sources)
        cut[key] = xp.where(cut[EXAMPLE_MASK], values, xp.blank_like(values))
    if layout.predicted:
        targets, mask = target_keys(sequence)
        cut[mask] = cut[mask] & (places < length - 1)
        cut[targets] = xp.where(cut[mask], cut[targets], layout.padding[sequence.key])
    return cut
