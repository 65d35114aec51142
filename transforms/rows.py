"""Joins examples into packed rows.

A row has each sequence's tokens end to end, the length of each example in it, and a list of each
scalar with a value for each example. Whole numbers for each token are stored as one string of
fixed-width values, which is several times as quick to write and to read as an int64 list.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from lengthwise.transforms import lists
from lengthwise.transforms.fields import Field, owner_of
from lengthwise.transforms.fields.codec import Ints
from lengthwise.transforms.planning.buckets.options import packs_whole, row_shape
from lengthwise.transforms.spec import Spec
from lengthwise.transforms.vocabulary import Vocabulary


def row_types(fields: Sequence[Field], spec: Spec) -> dict[str, pa.DataType]:
    """The columns of rows, before any becomes a string."""
    types = {field.key: field.codec.stored_type for field in fields}
    for field in fields if spec.pack else ():
        if field.is_scalar:
            types[field.key] = pa.large_list(types[field.key])
        elif field.is_sequence:
            types[field.packed_keys.lengths] = pa.large_list(pa.int64())
    return types


def token_types(
    fields: Sequence[Field], vocabularies: Sequence[Vocabulary], spec: Spec
) -> dict[str, str]:
    """The columns that are stored as strings, each with NumPy's name for the type of its values."""
    small = {name for found in vocabularies if found.size <= 1 << 16 for name in found.fields}
    return {
        f.key: "uint8" if f.owner else "uint16" if f.is_text and f.name in small else "int32"
        for f in fields
        if spec.pack and not f.is_scalar and f.codec.stored_type == pa.large_list(pa.int64())
    }


def packed(
    examples: pa.RecordBatch,
    fields: Sequence[Field],
    spec: Spec,
    random: np.random.Generator | None,
    most: int | None = None,
) -> tuple[pa.RecordBatch, int]:
    """The rows, and the most examples in one. `most` caps that, as `--max-per-row` does.

    Without `random` the examples stay as near to their order as packing allows.
    """
    from lengthwise.transforms.planning.packing import assign

    sequences = [field for field in fields if field.is_sequence]
    shape = row_shape(spec, [field.name for field in sequences])
    lengths = np.stack([f.sequence_codec.column_lengths(examples[f.key]) for f in sequences], 1)
    if packs_whole(spec):
        order, splits = assign(lengths, shape, most or spec.max_per_row, random)
        owners, lengths = order, lengths[order]
    else:
        order = random.permutation(len(lengths)) if random else np.arange(len(lengths))
        owners, lengths, splits = _run_on(lengths[order, 0], shape[0])
        owners = order[owners]
    totals = np.add.reduceat(lengths, splits[:-1])
    columns = {}
    for field in fields:
        if field.is_scalar:
            columns[field.key] = pa.LargeListArray.from_arrays(
                splits, examples[field.key].take(owners)
            )
            continue
        axis = sequences.index(owner_of(field, fields))
        tokens = lists.taken(examples[field.key], order)
        columns[field.key] = field.sequence_codec.regrouped(tokens, totals[:, axis])
        if field.is_sequence:
            own = pa.LargeListArray.from_arrays(splits, np.ascontiguousarray(lengths[:, axis]))
            columns[field.packed_keys.lengths] = own
    rows = pa.record_batch(columns)
    if random and not packs_whole(spec):
        rows = lists.reordered(rows, random.permutation(len(rows)))
    return rows, int(np.diff(splits).max())


def _run_on(lengths: Ints, length: int) -> tuple[Ints, Ints, Ints]:
    """Cuts examples where rows end. Gives each stretch's example and length, and the row splits."""
    ends = lengths.cumsum()
    row_ends = np.append(np.arange(length, ends[-1], length), ends[-1])
    cuts = np.union1d(ends, row_ends)
    splits = np.append(0, cuts.searchsorted(row_ends) + 1)
    return ends.searchsorted(cuts), np.diff(cuts, prepend=0)[:, None], splits
