"""Ranks millions of tokens by their counts, without making a Python object for each."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lengthwise.dataset.format.vocabulary import Vocabulary


def commonest(totals: pa.Table, limit: int | None) -> pa.Table:
    """Returns the `limit` most frequent tokens, unsorted. Ties go to the first in byte order."""
    if limit is None or limit >= len(totals):
        return totals
    counts = totals["count"].to_numpy()
    least = np.partition(counts, -limit)[-limit]
    above, tied = totals.filter(counts > least), totals.filter(counts == least)
    first = pc.sort_indices(tied["token"])[: limit - len(above)]
    return pa.concat_tables([above, tied.take(first)])


def absent_from(file: bytes, totals: pa.Table, vocabulary: Vocabulary) -> pa.Table:
    """Returns the rows of `totals` whose tokens are not in a vocabulary's file."""
    known = pc.split_pattern(pa.array([file], pa.large_binary()), b"\n").values[:-1]
    if vocabulary.escaped:
        known = pa.array(vocabulary.decode(file), pa.large_binary())
    if len(totals) < len(known):  # `is_in` makes a table of its second argument.
        known = known.filter(pc.is_in(known, totals["token"]))
    return totals.filter(pc.invert(pc.is_in(totals["token"], known)))


def encode(tokens: pa.ChunkedArray, vocabulary: Vocabulary) -> bytes:
    """Does what `Vocabulary.encode` does, for an Arrow column."""
    if vocabulary.escaped or not len(tokens):
        return vocabulary.encode(token.decode() for token in tokens.to_pylist())
    row = pa.LargeListArray.from_arrays([0, len(tokens)], tokens.combine_chunks())
    return bytes(pc.binary_join(row, pa.scalar(b"\n", pa.large_binary()))[0].as_py()) + b"\n"
