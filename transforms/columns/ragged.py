"""`Ops` lets the code that makes examples run on Arrow in the job, and on TensorFlow in the graph.

*Rows* are a column of lists or of strings: a `RaggedTensor` or a string tensor in the graph, and an
Arrow array in the job. *Vectors* have one number for each row, and take Python's operators.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lengthwise.transforms.columns import lists

Rows = Any
Vector = Any


class Ops(Protocol):
    def where(self, condition: Vector, chosen: Vector, otherwise: Vector) -> Vector: ...

    def minimum(self, first: Vector, second: Vector) -> Vector: ...

    def vector(self, column: Any) -> Vector: ...

    def lengths(self, rows: Rows) -> Vector: ...

    def flat(self, rows: Rows) -> Any:
        """Returns one column of the items of all the rows."""

    def like(self, rows: Rows, items: Any) -> Rows:
        """Undoes `flat`: returns the items in rows of the same lengths."""

    def singles(self, column: Any) -> Rows:
        """Returns a row for each value."""

    def merged(self, inner: Rows, outer: Rows) -> Rows:
        """Joins as many consecutive rows of `inner` as each row of `outer` has items."""

    def at(self, rows: Rows, places: Vector) -> Vector:
        """Returns the item at a place in each row, or -1 where the row has no such place."""

    def sliced(self, rows: Rows, skipped: Vector, sizes: Vector) -> Rows: ...

    def joined(self, parts: Sequence[Rows]) -> Rows:
        """Returns each row of the first part, followed by the same row of the others."""

    def filled(self, value: int, sizes: Vector) -> Rows: ...

    def windows(self, rows: Rows, size: int) -> tuple[Rows, Rows]:
        """Cuts the rows after every `size` items. The second result lets `merged` undo that."""

    def first_holding(self, shapes: Sequence[Sequence[int]], lengths: Sequence[Vector]) -> Vector:
        """Returns the first shape that holds each row's lengths, or else the number of shapes."""

    def run(self, function: Callable[..., Sequence[Any]], *columns: Any) -> Sequence[Any]:
        """Applies a function of tensors, for work on strings that only TensorFlow's ops define."""


class ArrowOps:
    def where(self, condition: Vector, chosen: Vector, otherwise: Vector) -> Vector:
        return np.where(condition, chosen, otherwise)

    def minimum(self, first: Vector, second: Vector) -> Vector:
        return np.minimum(first, second)

    def vector(self, column: Any) -> Vector:
        return np.asarray(column)

    def lengths(self, rows: Rows) -> Vector:
        return np.diff(lists.offsets_of(rows))

    def flat(self, rows: Rows) -> Any:
        return rows.flatten()

    def like(self, rows: Rows, items: Any) -> Rows:
        return lists.with_values(rows, items)

    def singles(self, column: Any) -> Rows:
        return pa.LargeListArray.from_arrays(np.arange(len(column) + 1), column)

    def merged(self, inner: Rows, outer: Rows) -> Rows:
        return lists.regrouped(inner, lists.splits(inner)[lists.splits(outer)])

    def at(self, rows: Rows, places: Vector) -> Vector:
        found = np.full(len(rows), -1)
        inside = (places >= 0) & (places < self.lengths(rows))
        found[inside] = lists.values(rows)[(lists.splits(rows)[:-1] + places)[inside]]
        return found

    def sliced(self, rows: Rows, skipped: Vector, sizes: Vector) -> Rows:
        if np.array_equal(sizes, self.lengths(rows)):
            return rows
        values, starts = lists.values(rows), lists.splits(rows)[:-1] + skipped
        strings = lists.spans(values, starts * values.itemsize, (starts + sizes) * values.itemsize)
        return lists.from_strings(strings, rows.type)

    def joined(self, parts: Sequence[Rows]) -> Rows:
        kind = max((part.type for part in parts), key=lambda kind: kind.value_type.bit_width)
        strings = [lists.as_strings(part.cast(kind)) for part in parts]
        joined = pc.binary_join_element_wise(*strings, pa.scalar(b"", pa.large_binary()))
        return lists.from_strings(joined, kind)

    def filled(self, value: int, sizes: Vector) -> Rows:
        splits = np.append(0, np.cumsum(sizes))
        return pa.LargeListArray.from_arrays(splits, np.full(splits[-1], value, np.int32))

    def windows(self, rows: Rows, size: int) -> tuple[Rows, Rows]:
        counts, splits = -(-self.lengths(rows) // size), lists.splits(rows)
        outer = self.filled(0, counts)
        starts = np.repeat(splits[:-1] - size * lists.splits(outer)[:-1], counts)
        starts += size * np.arange(len(starts))
        return lists.regrouped(rows, np.append(starts, splits[-1])), outer

    def first_holding(self, shapes: Sequence[Sequence[int]], lengths: Sequence[Vector]) -> Vector:
        if len(lengths) == 1:
            return np.searchsorted([length for (length,) in shapes], lengths[0])
        numbers = np.full(len(lengths[0]), len(shapes))
        for number, shape in reversed(list(enumerate(shapes))):
            numbers[np.all([a <= b for a, b in zip(lengths, shape, strict=True)], 0)] = number
        return numbers

    def run(self, function: Callable[..., Sequence[Any]], *columns: Any) -> Sequence[Any]:
        from lengthwise.transforms.columns.tensors import (  # It loads TensorFlow.
            to_array,
            to_tensor,
        )

        return list(map(to_array, function(*map(to_tensor, columns))))


ARROW: Ops = ArrowOps()
