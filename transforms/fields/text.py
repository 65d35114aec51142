"""Reads text, which a tokenizer turns into ids."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from lengthwise.transforms.fields.codec import STRINGS, SequenceCodec
from lengthwise.transforms.fields.field import Field
from lengthwise.transforms.fields.values import Unusable, lists_in, spelt_list, utf8, wrong_type

ITEM = b"\xff"
"""This byte precedes each item of an itemized field's list. No UTF-8 text contains it."""

_ONE_LINE = bytes.maketrans(b"\r\n", b"  ")
FIRST_SPACED_WORD = {"all": 0, "between": 1, "none": 2**63 - 1}
"""The words of a tagged text get a space before them from this one on."""


class Text(SequenceCodec):
    absent = b""

    def probed(self, sample: Sequence[Any]) -> Field:
        texts = [value for value in sample if isinstance(value, str | bytes) and value.strip()]
        lists = [items for items in lists_in(texts) if all(isinstance(i, str) for i in items)]
        is_spelt = any(lists) and len(lists) >= 0.9 * len(texts)
        return self.field.model_copy(update={"spelt": is_spelt})

    def convert(self, value: Any) -> bytes:
        if self.field.spelt and isinstance(value, str | bytes):
            value = value if (items := spelt_list(utf8(value))) is None else items
        parts = value if isinstance(value, list) else [value]
        if not all(isinstance(part, str | bytes) for part in parts):
            raise wrong_type(value, "text or a list of words")
        if self.field.itemized and isinstance(value, list):
            return b"".join(ITEM + utf8(part).translate(_ONE_LINE) for part in parts if part)
        binary = self.field.traits.binary
        texts = [p if binary and isinstance(p, bytes) else utf8(p) for p in parts]
        if len(texts) > 1 and self.field.joins != "texts":
            self._check_words(texts)
        return b" ".join(texts)

    def _check_words(self, items: Sequence[bytes]) -> None:
        if self.field.joins == "words" and all(len(item.split()) < 2 for item in items):
            return
        name, path = self.field.name, self.field.path
        advice = (
            f"--text '{name}_1={path}[0]' --text '{name}_2={path}[1]' and so on take them one by "
            f"one, and --derive 'joined={{{{ {path}|join(\" \") }}}}' --text {name}=joined "
            "makes them one text"
        )
        if self.field.spelt:  # A path or a template would see the cell as a string.
            advice = "make a column of each, or one text of all, with --map"
        raise Unusable(
            "wrong_type", f"holds a list of texts, which would be glued together: {advice}"
        )

    def convert_column(self, values: pa.Array) -> Any:
        if values.type not in STRINGS or self.field.spelt:
            return None
        column = values.cast(pa.large_binary())
        if not self.field.traits.binary:
            column.cast(pa.large_string())  # Raises unless it is valid UTF-8.
        return column

    def raw_tensor(self, value: Any) -> Any:
        """Accepts lists of tokens as well as strings, if the field is itemized."""
        import tensorflow as tf

        if self.field.itemized and isinstance(value, tf.RaggedTensor):
            marked = tf.strings.join([tf.constant(ITEM), value.values])
            return tf.strings.reduce_join(value.with_values(marked), axis=1)
        if self.field.itemized and isinstance(value, list | tuple):
            return [self.convert(row) if isinstance(row, list) else row for row in value]
        return value
