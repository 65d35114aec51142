"""Makes each Unicode code point a token."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from lengthwise.transforms.tokenizers import chunks, cuts
from lengthwise.transforms.tokenizers.detokenizer import Detokenizer
from lengthwise.transforms.tokenizers.slicing import split_in_slices
from lengthwise.transforms.tokenizers.splitting import Indexed, SplitText, rewrite
from lengthwise.transforms.tokenizers.tokenizer import Tokenizer


class Chars(Tokenizer):
    edges = staticmethod(chunks.before_spaces)

    def detokenizer(self, tokens: Sequence[str], asset: Callable[[str], bytes]) -> Detokenizer:
        return Detokenizer([token.encode() for token in tokens], ())

    def split(self, text: tf.Tensor) -> SplitText:
        return split_in_slices(rewrite(text, self.spec), cuts.BETWEEN_CHARACTERS, _characters)


def _characters(text: tf.Tensor) -> Indexed:
    points = tf.strings.unicode_decode(text, "UTF-8")
    distinct, indices = tf.unique(points.values)
    splits = tf.range(tf.size(distinct, tf.int64) + 1)
    chars = tf.raw_ops.UnicodeEncode(
        input_values=distinct, input_splits=splits, output_encoding="UTF-8"
    )
    return chars, points.with_values(indices)
