"""Tokens between ASCII white space."""

import tensorflow as tf

from lengthwise.transforms.tokenizers.splitting import Split, at_spaces, refined, rewrite
from lengthwise.transforms.tokenizers.tokenizer import Tokenizer


class Whitespace(Tokenizer):
    def split(self, text: tf.Tensor) -> Split:
        chunks = at_spaces(text)
        if self.spec.lowercase or self.spec.normalize:
            return refined(chunks, lambda distinct: at_spaces(rewrite(distinct, self.spec)))
        distinct, _, counts = tf.unique_with_counts(chunks.values)
        return Split(chunks.values, chunks.with_values, distinct, counts)
