"""Loads a tokenizer's tables into TensorFlow's hash tables."""

from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from lengthwise.transforms.tokenizers.pretrained.rules import Rules
from lengthwise.transforms.tokenizers.pretrained.tables import TYPES

Tables = dict[str, Any]
ABSENT = 2**63 - 1
"""A table of numbers returns this for a missing key."""
NO_TEXT = b"\xffabsent"
"""A table of strings returns this for a missing key. No UTF-8 text contains it."""


class _TableInitializer(tf.lookup.TextFileInitializer):
    """Loads one table. The base class makes the file an asset of any SavedModel that holds it."""

    _shared_name = ""

    def __init__(self, path: str, name: str) -> None:
        index = tf.lookup.TextFileIndex
        super().__init__(path, tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER)
        self._key_dtype, self._value_dtype = (
            tf.int64 if type_ is int else tf.string for type_ in TYPES[name]
        )
        self._line = 2 * list(TYPES).index(name)

    def initialize(self, table: Any) -> Any:
        file = tf.io.read_file(tf.convert_to_tensor(self._filename))
        lines = tf.raw_ops.StringSplitV2(input=[file], sep="\n").values
        # The lines may be missing, since a file ends before the tables that it has no use for.
        return tf.raw_ops.LookupTableImportV2(
            table_handle=table.resource_handle,
            keys=_parse(lines[self._line :][:1], self.key_dtype),
            values=_parse(lines[self._line + 1 :][:1], self.value_dtype),
        )


def _parse(line: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """Parses a line and appends the default, since an empty table would count as uninitialised."""
    items = tf.raw_ops.StringSplitV2(input=line, sep=",").values[:-1]
    parse = tf.io.decode_base64 if dtype == tf.string else lambda i: tf.strings.to_number(i, dtype)
    return tf.concat([parse(items), _default(dtype)[None]], 0)


def _default(dtype: tf.DType) -> tf.Tensor:
    return tf.constant(NO_TEXT if dtype == tf.string else ABSENT, dtype)


def load(path: str, names: Iterable[str]) -> Tables:
    with tf.init_scope():
        initializers = {name: _TableInitializer(path, name) for name in names}
        return {
            name: tf.lookup.StaticHashTable(initializer, _default(initializer.value_dtype))
            for name, initializer in initializers.items()
        }


def needed_to_encode(rules: Rules) -> list[str]:
    precompiled = bool(rules.metaspace and rules.metaspace.precompiled)
    return [
        "ids",
        *["merges"] * (rules.model in ("bpe", "fallback_bpe")),
        *["scores"] * (rules.model == "unigram"),
        *["added"] * bool(rules.added),
        *["images"] * bool(rules.normalizer or precompiled),
        *["charsmap"] * precompiled,
        *["combining", "compositions"] * (rules.normalizer == "nfc"),
    ]
