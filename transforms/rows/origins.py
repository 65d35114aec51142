"""While a job shuffles and packs examples, a hidden column says where each came from."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lengthwise.transforms.columns.arrays import Ints
from lengthwise.transforms.formats.records import Records

COLUMN = "/origin"
"""No field can have this name."""
_ORIGIN = np.dtype(
    [("line", "<i8"), *((name, "<i4") for name in ("part", "source", "nth", "start", "length"))]
)
"""`dataset.origins.Origins` explains these."""


def to_column(origins: Any) -> pa.Array:
    kind = pa.binary(_ORIGIN.itemsize)
    return pa.Array.from_buffers(kind, len(origins), [None, pa.py_buffer(origins.view(np.uint8))])


def from_column(column: pa.Array) -> Any:
    return np.frombuffer(
        column.buffers()[1], _ORIGIN, len(column), column.offset * _ORIGIN.itemsize
    )


def further(examples: pa.RecordBatch, lines: Ints) -> pa.RecordBatch:
    """Adds to the lines of the examples' origins."""
    origins = from_column(examples[COLUMN]).copy()
    origins["line"] += lines
    return examples.set_column(examples.schema.get_field_index(COLUMN), COLUMN, to_column(origins))


class OriginMaker:
    """It is called with each batch of one work item, in order."""

    def __init__(self, part: int, sources: Mapping[str, int]) -> None:
        self._part, self._sources = part, sources
        self._last = -1, -1, -1

    def __call__(self, batch: Records, records: Ints, lengths: Ints) -> pa.Array:
        """Takes the batch's row for each example, and the length of its first sequence."""
        source = np.array([self._sources[path] for path in batch.paths], np.int64)[batch.file]
        last_source, last_line, last_nth = self._last
        is_new = np.diff(source, prepend=last_source) | np.diff(batch.line, prepend=last_line)
        places = np.arange(len(source))
        nth = places - np.maximum.accumulate(np.where(is_new, places, -last_nth - 1))
        if len(source):
            self._last = source[-1], batch.line[-1], nth[-1]
        origins = np.empty(len(records), _ORIGIN)
        origins["part"], origins["source"] = self._part, source[records]
        origins["line"], origins["nth"] = batch.line[records], nth[records]
        origins["start"], origins["length"] = starts_in_runs(records, lengths), lengths
        return to_column(origins)


def example_ids(paths: Sequence[str], files: Ints, lines: Ints) -> pa.Array:
    """Returns FILE:LINE for each example, given the index of its path."""
    parts = pa.array(paths, pa.string()).take(files), pa.array(lines).cast(pa.string())
    return pc.binary_join_element_wise(*parts, ":").cast(pa.large_binary())


def starts_in_runs(owners: Ints, lengths: Ints) -> Ints:
    """Returns where each piece starts in its owner, whose pieces follow each other."""
    starts = lengths.cumsum() - lengths
    firsts = np.where(np.diff(owners, prepend=-1), starts, 0)
    return np.asarray(starts - np.maximum.accumulate(firsts))
