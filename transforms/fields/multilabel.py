"""Reads any number of labels. A row holds their ids as a string, and a batch as a multi-hot."""

from typing import Any

import pyarrow as pa

from lengthwise.transforms.fields.codec import Codec
from lengthwise.transforms.fields.label import Label
from lengthwise.transforms.fields.values import plain, spelt_list, utf8, wrong_type
from lengthwise.transforms.ragged import Ops


class MultiLabel(Codec):
    raw_type = pa.large_list(pa.large_binary())
    stored_type = pa.large_binary()
    encoding, dtype = "id_list", "float32"
    absent: Any = []

    def convert(self, value: Any) -> list[bytes]:
        labels = spelt_list(utf8(value)) if isinstance(value, str | bytes) else value
        labels = labels if isinstance(labels, list) else [value]
        if any(label is None for label in labels):
            raise wrong_type(value, "a list of labels")
        return sorted(set(map(Label(self.field).convert, map(plain, labels))))

    def raw_tensor(self, value: Any) -> Any:
        return Label(self.field).raw_tensor(value)

    def finished(self, ids: Any, ops: Ops) -> Any:
        import tensorflow as tf

        def spelt(ids: Any) -> list[Any]:
            known = tf.strings.as_string(tf.ragged.boolean_mask(ids, ids >= 0))
            return [tf.strings.reduce_join(known, axis=1, separator=" ")]

        return ops.run(spelt, ids)[0]

    def shown(self, stored: bytes) -> list[int]:
        return list(map(int, stored.split()))
