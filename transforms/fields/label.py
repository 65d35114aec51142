"""A class label, which gets an id."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lengthwise.transforms.fields.codec import STRINGS, Codec, require
from lengthwise.transforms.fields.values import Unusable, scalar


class Label(Codec):
    def convert(self, value: Any) -> bytes:
        if label := scalar(value).strip():
            return label
        raise Unusable("missing_field", "is empty")

    def convert_column(self, values: pa.Array) -> Any:
        if values.type in STRINGS:
            values = values.cast(pa.large_binary())  # So that the next cast checks its UTF-8.
        elif not pa.types.is_integer(values.type):
            return None
        labels = pc.ascii_trim_whitespace(values.cast(pa.large_string())).cast(pa.large_binary())
        require(pc.binary_length(labels).to_numpy())
        return labels
