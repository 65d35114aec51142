"""Splits text into tokens at ASCII white space."""

from collections.abc import Sequence

import tensorflow as tf

from lengthwise.dataset.vocabulary import Vocabulary
from lengthwise.transforms.fields.field import Field
from lengthwise.transforms.spec import Spec
from lengthwise.transforms.tokenizers import chunks, cuts, splitting
from lengthwise.transforms.tokenizers.slicing import split_in_slices
from lengthwise.transforms.tokenizers.splitting import Indexed, SplitText, at_spaces
from lengthwise.transforms.tokenizers.tokenizer import Tokenizer


class Whitespace(Tokenizer):
    def __init__(self, spec: Spec, vocabulary: Vocabulary, fields: Sequence[Field] = ()) -> None:
        super().__init__(spec, vocabulary, fields)
        self.edges, self._is_rewritten = chunks.between_spaces(), spec.lowercase or spec.normalize
        self.rough = chunks.NOT_ASCII + chunks.CAPITALS if self._is_rewritten else b""

    def split(self, text: tf.Tensor) -> SplitText:
        if self._is_rewritten:
            return split_in_slices(text, cuts.AT_SPACES, _rewritten, self.spec)
        words = at_spaces(text)
        return SplitText(words.values, words.with_values)


def _rewritten(text: tf.Tensor, spec: Spec) -> Indexed:
    words = at_spaces(text)
    return splitting.refined(words, lambda distinct: at_spaces(splitting.rewrite(distinct, spec)))
