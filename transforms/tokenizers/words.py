"""Words, with each punctuation mark, symbol and Han ideograph standing alone."""

import tensorflow as tf

from lengthwise.transforms.tokenizers.splitting import Split, at_spaces, isolate, refined, rewrite
from lengthwise.transforms.tokenizers.tokenizer import Tokenizer

_ISOLATED = r"[\p{P}\p{S}\p{Han}]"


class Words(Tokenizer):
    def split(self, text: tf.Tensor) -> Split:
        return refined(at_spaces(text), lambda new: isolate(rewrite(new, self.spec), _ISOLATED))
