"""One sequence from several columns, each tokenized alone. The loss is on the last."""

from collections.abc import Sequence
from typing import Any

from lengthwise.transforms.fields.text import Text
from lengthwise.transforms.vocabulary import Vocabulary


class Join(Text):
    def compose(self, parts: Sequence[Any], vocabulary: Vocabulary | None, cut: int | None) -> Any:
        import tensorflow as tf

        masks = [*map(tf.zeros_like, parts[:-1]), tf.ones_like(parts[-1])]
        ids = tf.concat(list(parts), axis=1)
        return ids, tf.concat(masks, axis=1), ids.row_lengths()
