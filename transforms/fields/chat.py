"""Reads a conversation as JSON, which a step then puts through the chat template."""

from typing import Any

import orjson
import pyarrow as pa

from lengthwise.dataset.errors import InputError
from lengthwise.transforms.fields.messages import messages_of, unfilled
from lengthwise.transforms.fields.text import Text
from lengthwise.transforms.fields.values import Unusable


class Chat(Text):
    def convert(self, value: Any) -> bytes:
        try:
            return orjson.dumps(messages_of(value), default=str)
        except (InputError, orjson.JSONEncodeError) as error:
            raise Unusable("bad_conversation", f"cannot be used: {error}") from None

    def convert_column(self, values: pa.Array) -> None:
        return None

    def from_arrow(self, value: Any) -> Any:
        return unfilled(value)
