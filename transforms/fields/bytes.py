"""Stores bytes, valid UTF-8 or not, as one string."""

import pyarrow as pa

from lengthwise.transforms.fields.text import Text


class Bytes(Text):
    stored_type = pa.large_binary()
    encoding, dtype = "bytes", "uint8"

    def shown(self, stored: bytes) -> str:
        return stored.decode(errors="backslashreplace")
