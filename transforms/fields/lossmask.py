"""Which tokens of a sequence are to be predicted."""

from typing import Any

from lengthwise.transforms.fields.codec import SequenceCodec


class LossMask(SequenceCodec):
    padding = False
    marks = 0, 1

    def typed(self, stored: Any) -> Any:
        import tensorflow as tf

        return tf.cast(stored, tf.bool)

    def typed_array(self, padded: Any) -> Any:
        return padded > 0

    def valid_ids(self) -> range:
        return range(2)
