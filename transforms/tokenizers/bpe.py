"""Learns byte-level BPE from the exact counts of the pieces that GPT-2's pattern makes."""

import string
from collections.abc import Callable
from functools import cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from lengthwise.transforms.fields.markers import markers_of
from lengthwise.transforms.tokenizers import chunks, ranking
from lengthwise.transforms.tokenizers.huggingface import ByDefinition
from lengthwise.transforms.tokenizers.pretrained import learning, tables
from lengthwise.transforms.tokenizers.pretrained.learning import with_markers
from lengthwise.transforms.tokenizers.pretrained.loading import TABLES
from lengthwise.transforms.tokenizers.pretrained.model_tokenizer import ModelTokenizer
from lengthwise.transforms.tokenizers.pretrained.ops import splitting
from lengthwise.transforms.tokenizers.pretrained.rules import Rules, rules_of
from lengthwise.transforms.tokenizers.splitting import SplitText
from lengthwise.transforms.tokenizers.tokenizer import ExtendedVocabulary

DEFAULT_SIZE = 32_000


_LETTER, _DIGIT, _MARK, _SPACE, _NOT_ASCII = 1, 2, 4, 8, 15
_CLASSES = np.full(256, _MARK, np.uint8)
"""Neighbouring bytes can be in one piece if their classes share a bit."""
_CLASSES[list(string.ascii_letters.encode())] = _LETTER
_CLASSES[list(string.digits.encode())] = _DIGIT
_CLASSES[list(string.whitespace.encode())] = _SPACE
_CLASSES[0x80:] = _NOT_ASCII


def _edges(data: chunks.Bytes, is_first: chunks.Mask) -> tuple[chunks.Mask, chunks.Mask]:
    """Cuts ASCII as GPT-2's pattern does, but leaves a letter joined to an apostrophe before it."""
    kinds = chunks.classes(data, _CLASSES)
    this, following = kinds[:-1], kinds[1:]
    joins = (this & following != 0) | (data[:-1] == ord("'")) & (following == _LETTER)
    # The last space of a run belongs to the visible character after it, and any other stands alone.
    is_last_space = (this == _SPACE) & (following < _SPACE) & ~is_first[1:-1]
    is_cut = chunks.cuts_of(joins | is_last_space & (data[:-1] == ord(" ")), is_first)
    is_cut[:-2] |= is_last_space
    return is_cut[:-1], is_cut[1:]


class Bpe(ByDefinition):
    edges = staticmethod(_edges)
    rough = chunks.NOT_ASCII + b"'"

    def split(self, text: tf.Tensor) -> SplitText:
        return splitting.split(text, _untrained_rules(), {})

    def speller(self, folder: str) -> Callable[[pa.Array], pa.Array]:
        """The pattern leaves a piece whole, so the engines for texts can take pieces."""
        return ModelTokenizer(self.spec, self.vocabulary, folder).encode

    def candidates(self, totals: pa.Table) -> pa.Table:
        frequent = totals.filter(pc.greater_equal(totals["count"], self.spec.min_count))
        size = self.spec.vocab_size or DEFAULT_SIZE
        return ranking.commonest(frequent, learning.pieces_to_learn_from(size))

    def extend_vocabulary(self, candidates: pa.Table, file: bytes) -> ExtendedVocabulary:
        before, after = markers_of(self.vocabulary, self.spec)
        after = () if self.spec.join else after  # A served model has yet to write its answer.
        mark = partial(with_markers, before=before, after=after, pair=self.vocabulary.pair_template)
        model = learning.learn(candidates, self.spec.vocab_size or DEFAULT_SIZE, mark)
        assets = model.files | {TABLES: tables.tables_file(model)}
        added = len(model.tokens) - len(self.reserved)
        return ExtendedVocabulary(self.vocabulary.encode(model.tokens), added, True, assets)


@cache
def _untrained_rules() -> Rules:
    return rules_of(learning.untrained())
