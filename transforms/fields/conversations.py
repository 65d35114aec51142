"""These fields are read as JSON: a conversation, its parts, and the columns that go with it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import orjson

from lengthwise.dataset.errors import InputError
from lengthwise.transforms.fields.field import Field, SequenceField
from lengthwise.transforms.fields.messages import (
    MEDIA_KEYS,
    holds_media,
    is_conversation,
    messages_of,
    parsed,
    unfilled,
    without_nulls,
)
from lengthwise.transforms.fields.texts import LossMask
from lengthwise.transforms.fields.values import Unusable, scalar, utf8

VERDICT = "_verdict_"
"""A setting whose name starts so is read as a short text in lower case, even if it is false."""


class Messages(Field):
    """A list of messages."""

    is_json = has_words = True

    def convert(self, value: Any) -> bytes:
        try:
            return orjson.dumps(messages_of(value), default=str)
        except (InputError, orjson.JSONEncodeError) as error:
            raise Unusable("bad_conversation", f"cannot be used: {error}") from None

    def from_arrow(self, value: Any) -> Any:
        return unfilled(value)


class Chat(Messages, SequenceField):
    """A conversation, which a step puts through the chat template."""

    kind, companion = "chat", LossMask
    is_text = True
    absent = b""

    @property
    def texts(self) -> tuple[Field, ...]:
        return (self,)


class Turns(Messages):
    """One of the columns of a conversation: a list of messages, or the text of one."""

    kind = "turns"

    def probed(self, sample: Sequence[Any]) -> Field:
        """An answer may well be about JSON, so most of a column's strings decide what all are."""
        texts = [v for v in sample if isinstance(v, str | bytes) and v and v not in ("[]", b"[]")]
        verbatim = 2 * sum(map(is_conversation, texts)) < len(texts)
        return replace(self, verbatim=verbatim)

    def convert(self, value: Any) -> bytes:
        if self.verbatim and isinstance(value, str | bytes):
            return orjson.dumps(scalar(value).decode())
        if value in ([], "[]", b"[]"):
            return b"[]"
        if is_conversation(value):
            try:
                value = parsed(value, "it")
            except InputError:  # A text that opens a list of messages must be a whole one.
                if scalar(value).lstrip().startswith(b"["):
                    return super().convert(value)
            else:
                return super().convert([value] if isinstance(value, dict) else value)
        return orjson.dumps(scalar(value).decode())


class Setting(Field):
    """A column that goes with another, such as `tools` or a sound's `offset`."""

    kind = "setting"
    is_json, is_learnt_from = True, False

    def convert(self, value: Any) -> bytes:
        if self.name.startswith(VERDICT):
            text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
            return text.strip().lower()[:20].encode(errors="replace")
        is_number = type(value) in (int, float) and self.name.startswith("_audio_")
        if not (value or is_number) or value in ("[]", b"[]"):
            return b""
        if (name := self.name.lstrip("_")) in MEDIA_KEYS:
            raise Unusable("bad_conversation", holds_media(name))
        try:
            return orjson.dumps(utf8(value).decode() if isinstance(value, bytes) else value)
        except orjson.JSONEncodeError as error:
            raise Unusable("bad_conversation", f"cannot be used: {error}") from None

    def from_arrow(self, value: Any) -> Any:
        return without_nulls(value)
