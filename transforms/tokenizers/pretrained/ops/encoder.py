"""Turns strings into the same ids as the `tokenizers` library does."""

import tensorflow as tf

from lengthwise.transforms.tokenizers.pretrained.ops import (
    bpe,
    lookup,
    splitting,
    unigram,
    wordpiece,
)
from lengthwise.transforms.tokenizers.pretrained.ops.lookup import Tables
from lengthwise.transforms.tokenizers.pretrained.rules import Rules
from lengthwise.transforms.tokenizers.slicing import encode_in_slices

_MODELS = {
    "bpe": bpe.encode_bytes,
    "fallback_bpe": bpe.encode_characters,
    "unigram": unigram.encode,
    "wordpiece": wordpiece.encode,
}


def encode_pieces(pieces: tf.Tensor, rules: Rules, tables: Tables) -> tf.RaggedTensor:
    return encode_in_slices(pieces, lambda part: _MODELS[rules.model](part, rules, tables))


class Encoder(tf.Module):
    def __init__(self, rules: Rules, tables_path: str) -> None:
        super().__init__()
        self._tables = lookup.load(tables_path, lookup.needed_to_encode(rules))
        self._rules = rules

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
    def __call__(self, text: tf.Tensor) -> tf.RaggedTensor:
        """Returns the int64 ids of each string, with no markers."""
        pieces = splitting.split(text, self._rules, self._tables)
        return pieces.place(encode_pieces(pieces.words, self._rules, self._tables))
