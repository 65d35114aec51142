"""Text, which a tokenizer turns into ids."""

from typing import Any

import pyarrow as pa

from lengthwise.transforms.fields.codec import STRINGS, SequenceCodec
from lengthwise.transforms.fields.values import utf8, wrong_type


class Text(SequenceCodec):
    holds_tokens = True

    def convert(self, value: Any) -> bytes:
        parts = value if isinstance(value, list) else [value]
        if not all(isinstance(part, str | bytes) for part in parts):
            raise wrong_type(value, "text or a list of words")
        binary = self.field.traits.binary
        return b" ".join(p if binary and isinstance(p, bytes) else utf8(p) for p in parts)

    def convert_column(self, values: pa.Array) -> Any:
        if values.type not in STRINGS:
            return None
        column = values.cast(pa.large_binary())
        if not self.field.traits.binary:
            column.cast(pa.large_string())  # Raises unless it is valid UTF-8.
        return column
