"""Splits text into words. Each punctuation mark, symbol and Han ideograph stands alone."""

from collections.abc import Sequence

import tensorflow as tf

from lengthwise.dataset.vocabulary import Vocabulary
from lengthwise.transforms.fields.field import Field
from lengthwise.transforms.spec import Spec
from lengthwise.transforms.tokenizers import chunks, cuts
from lengthwise.transforms.tokenizers.slicing import split_in_slices
from lengthwise.transforms.tokenizers.splitting import Indexed, SplitText, isolated, rewrite
from lengthwise.transforms.tokenizers.tokenizer import Tokenizer

_ISOLATED = r"[\p{P}\p{S}\p{Han}]"


class Words(Tokenizer):
    def __init__(self, spec: Spec, vocabulary: Vocabulary, fields: Sequence[Field] = ()) -> None:
        super().__init__(spec, vocabulary, fields)
        is_rewritten = bool(spec.lowercase or spec.normalize)
        self.edges, self.rough = chunks.around_punctuation(is_rewritten=is_rewritten)

    def split(self, text: tf.Tensor) -> SplitText:
        return split_in_slices(text, cuts.BETWEEN_WORDS, _words, self.spec)


def _words(text: tf.Tensor, spec: Spec) -> Indexed:
    return isolated(text, _ISOLATED, lambda lines: rewrite(lines, spec))
