"""A codec knows how one kind of field is read, truncated, stored and shown.

A *raw* value is what the graph takes. A *stored* value is what the graph returns and a shard holds.
Methods on tensors import TensorFlow themselves, so that reading files does not load it.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from lengthwise.dataset.schema import Encoding
from lengthwise.dataset.vocabulary import Vocabulary
from lengthwise.transforms import lists
from lengthwise.transforms.arrays import Ints
from lengthwise.transforms.fields.field import Field
from lengthwise.transforms.fields.values import plain
from lengthwise.transforms.ragged import Ops, Rows, Vector

STRINGS = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


class Composed(NamedTuple):
    ids: Rows
    lengths: Vector
    """These count the tokens before any truncation."""
    companion: Rows | None = None
    """These are the values of the field that is made along with it."""


class Codec:
    """Handles a field with one value per example. By default, that is a string that gets an id.

    To add a kind of field, subclass this or `SequenceCodec` in a module with the class's name in
    lower case, and list it in `field.KINDS`. A kind that is read from the input needs `convert`.
    """

    raw_type: pa.DataType = pa.large_binary()
    stored_type: pa.DataType = pa.int64()
    encoding: Encoding = "int64"
    dtype = "int32"
    """The schema tells the readers this encoding, and this type for a batch."""
    absent: Any = b""
    """An optional field that is missing gets this raw value."""
    padding = 0
    """Batches are padded with this, unless the field's vocabulary has a padding id."""

    def __init__(self, field: Field) -> None:
        self.field = field

    def probed(self, sample: Sequence[Any]) -> Field:
        """Returns the field with the width or the type that a sample of its first values shows."""
        return self.field

    def convert(self, value: Any) -> Any:
        """Returns the raw form of a Python value, which is never None, or raises `Unusable`."""
        raise NotImplementedError

    def convert_column(self, values: pa.Array) -> Any:
        """Converts a whole column with no nulls. This is an optional fast path for `convert`.

        It returns None if the column's type needs `convert` for every value, and raises
        `pa.ArrowInvalid` if only some of the values do.
        """
        return None

    def from_arrow(self, value: Any) -> Any:
        """Adapts a nested value of Arrow's, in which each object has the keys of all the others."""
        return plain(value)

    def raw_tensor(self, value: Any) -> Any:
        """Adapts a batch that a user gave to `transform` to the form that the graph takes."""
        return value

    def texts(self, columns: Mapping[str, Any]) -> list[Any]:
        """Returns a tensor for each of `field.texts`, given those of its inputs by name."""
        return [columns[source.name] for source in self.field.inputs]

    def finished(self, value: Any, ops: Ops) -> Any:
        """Returns the stored column of a scalar field, given its raw column or its ids."""
        return value

    def shown(self, stored: Any) -> Any:
        """Returns one stored Python value in a readable form, for a field with no vocabulary."""
        return stored

    def valid_ids(self) -> range | None:
        """Returns the ids that a field with no vocabulary may hold, or None if it holds no ids."""
        return None


class SequenceCodec(Codec):
    """Handles a field that is stored as a flat list, with `field.width` items for each token."""

    stored_type = pa.large_list(pa.int64())

    absent: Any = []
    marks: tuple[int, int] = (0, 0)
    """A field with a value for each token has these values at `<s>` and `</s>`."""

    def compose(
        self, parts: Sequence[Rows], vocabulary: Vocabulary | None, cut: int | None, ops: Ops
    ) -> Composed:
        """Combines the ids of the field's texts. The result will be truncated to `cut`, if set."""
        return Composed(parts[0], ops.lengths(parts[0]) // self.field.width)

    def column_lengths(self, column: pa.Array) -> Ints:
        """Returns the number of tokens in each row of a stored Arrow column."""
        return np.diff(lists.offsets_of(column)) // self.field.width

    def regrouped(self, column: pa.Array, lengths: Ints) -> pa.Array:
        """Returns the tokens of a stored column, in the same order, in rows of these lengths."""
        return lists.regrouped(column, np.append(0, np.cumsum(lengths * self.field.width)))


def require(condition: Any) -> None:
    """Makes `convert_column` fall back to `convert`, unless `condition` holds for all values."""
    if not np.all(condition):
        raise pa.ArrowInvalid


def flattened(values: pa.Array) -> tuple[Ints, pa.Array] | None:
    """Returns the lengths and the items of a column of lists, or None for any other column."""
    if not isinstance(values, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        return None
    require(not (items := values.flatten()).null_count)
    return values.value_lengths().to_numpy().astype(np.int64), items
