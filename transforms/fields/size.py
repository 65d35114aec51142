"""The number of `--bucket-by` stands for the length of something that is stored elsewhere."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from lengthwise.dataset.vocabulary import Vocabulary
from lengthwise.transforms.fields.codec import Composed, SequenceCodec
from lengthwise.transforms.fields.field import Field
from lengthwise.transforms.fields.values import Unusable, wrong_type
from lengthwise.transforms.planning.buckets.options import MAX_LENGTH
from lengthwise.transforms.ragged import Ops, Rows

_TYPICAL_LENGTH = 2_000_000
"""The largest of the first numbers is scaled to at most this. A text beside it then weighs nothing
in the plan, and later numbers may still be 250 times as large."""


class Size(SequenceCodec):
    """The graph takes the length itself, and stores it as a list of that one number."""

    raw_type, dtype = pa.int64(), "float64"

    def probed(self, sample: Sequence[Any]) -> Field:
        largest = 0.0
        for value in sample:
            with suppress(Unusable):
                largest = max(largest, _number(value))
        digits = math.floor(math.log10(_TYPICAL_LENGTH / max(largest, 0.01)))
        return self.field.model_copy(update={"rate": 10 ** max(digits, 0)})

    def convert(self, value: Any) -> Any:
        rate = self.field.rate or 1
        if (number := _number(value)) * rate > MAX_LENGTH:
            raise Unusable(
                "out_of_range", f"is above this dataset's limit of {MAX_LENGTH // rate:,}"
            )
        return max(round(number * rate), number > 0)

    def compose(
        self, parts: Sequence[Rows], vocabulary: Vocabulary | None, cut: int | None, ops: Ops
    ) -> Composed:
        return Composed(ops.singles(parts[0]), ops.vector(parts[0]))

    def shown(self, stored: Any) -> Any:
        return sum(stored) / (self.field.rate or 1)


def _number(value: Any) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        raise wrong_type(value, "a number") from None
    if not 0 <= number < math.inf:
        raise Unusable("out_of_range", "is not a finite number of at least 0")
    return number
