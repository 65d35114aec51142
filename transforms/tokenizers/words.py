"""Words, with each punctuation mark, symbol and Han ideograph standing alone."""

import tensorflow as tf

from lengthwise.transforms.tokenizers.splitting import Split, isolated, rewrite
from lengthwise.transforms.tokenizers.tokenizer import Tokenizer

_ISOLATED = r"[\p{P}\p{S}\p{Han}]"


class Words(Tokenizer):
    def split(self, text: tf.Tensor) -> Split:
        return isolated(text, _ISOLATED, lambda lines: rewrite(lines, self.spec))
