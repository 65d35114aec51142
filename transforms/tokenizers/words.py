"""The tokenizers whose vocabulary is the commonest whole words or characters."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from lengthwise.dataset.format.vocabulary import Vocabulary
from lengthwise.transforms.fields.field import Field
from lengthwise.transforms.options.spec import Spec
from lengthwise.transforms.tokenizers import chunks, cuts, splitting
from lengthwise.transforms.tokenizers.detokenizer import Detokenizer
from lengthwise.transforms.tokenizers.slicing import split_in_slices
from lengthwise.transforms.tokenizers.splitting import (
    Indexed,
    SplitText,
    at_spaces,
    isolated,
    rewrite,
)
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
