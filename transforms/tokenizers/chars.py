"""Unicode code points."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from lengthwise.transforms.graph.ragged import ragged
from lengthwise.transforms.tokenizers.splitting import Split, refined, rewrite
from lengthwise.transforms.tokenizers.tokenizer import Speller, Tokenizer


class Chars(Tokenizer):
    def speller(self, tokens: Sequence[str], asset: Callable[[str], bytes]) -> Speller:
        return Speller([token.encode() for token in tokens], ())

    def split(self, text: tf.Tensor) -> Split:
        return refined(tf.strings.unicode_decode(rewrite(text, self.spec), "UTF-8"), _spell)


def _spell(points: tf.Tensor) -> tf.RaggedTensor:
    splits = tf.range(tf.size(points, tf.int64) + 1)
    chars = tf.raw_ops.UnicodeEncode(
        input_values=points, input_splits=splits, output_encoding="UTF-8"
    )
    return ragged(chars, splits)
