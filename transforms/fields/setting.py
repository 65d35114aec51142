"""Reads a column that goes with another, such as `tools` or a sound's `offset`, as JSON."""

from typing import Any

import orjson

from lengthwise.transforms.fields.codec import Codec
from lengthwise.transforms.fields.messages import MEDIA_KEYS, holds_media, without_nulls
from lengthwise.transforms.fields.values import Unusable, utf8

VERDICT = "_verdict_"
"""A setting whose name starts so is read as a short text in lower case, even if it is false."""


class Setting(Codec):
    def convert(self, value: Any) -> bytes:
        if self.field.name.startswith(VERDICT):
            text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
            return text.strip().lower()[:20].encode(errors="replace")
        is_number = type(value) in (int, float) and self.field.name.startswith("_audio_")
        if not (value or is_number) or value in ("[]", b"[]"):
            return b""
        if (name := self.field.name.lstrip("_")) in MEDIA_KEYS:
            raise Unusable("bad_conversation", holds_media(name))
        try:
            return orjson.dumps(utf8(value).decode() if isinstance(value, bytes) else value)
        except orjson.JSONEncodeError as error:
            raise Unusable("bad_conversation", f"cannot be used: {error}") from None

    def from_arrow(self, value: Any) -> Any:
        return without_nulls(value)
