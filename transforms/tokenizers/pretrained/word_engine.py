"""BERT and Unigram models such as T5 encode word by word, so each distinct word is done once."""

import string
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lengthwise.transforms.columns import lists
from lengthwise.transforms.columns.arrays import Ints
from lengthwise.transforms.tokenizers import chunks
from lengthwise.transforms.tokenizers.pretrained.characters import METASPACE
from lengthwise.transforms.tokenizers.pretrained.engines import Engine, redone, wrapping
from lengthwise.transforms.tokenizers.pretrained.pretrained import Pretrained
from lengthwise.transforms.tokenizers.pretrained.rules import Rules

_SPACES = " \t\r\n"
_WORDS_IN_A_SENTENCE = 500
_VISIBLE = "".join(map(chr, range(0x21, 0x7F)))


def by_berts_words(whole: Engine) -> Engine:
    """Its normalizer goes by characters, and ASCII spaces and punctuation always end a word."""
    edges = chunks.between_spaces(string.punctuation.encode())

    def encode(texts: pa.Array) -> pa.Array:
        words, rows = chunks.indexed(texts, edges)
        data, offsets = lists.bytes_and_offsets(texts)
        # It deletes a vertical tab or a form feed, and so joins the words beside it.
        others = lists.rows_with(np.flatnonzero(data - np.uint8(11) < 2), offsets)
        return redone(lists.expanded(rows, whole(words)), others, texts, whole)

    return encode


def by_words(pretrained: Pretrained, rules: Rules) -> Engine | None:
    """Returns None unless any ASCII white space between two words is as good as one space."""
    metaspace, tokenizer = rules.metaspace, pretrained.library()
    if rules.model != "unigram" or rules.added or not metaspace:
        return None
    whole = wrapping(tokenizer)
    gaps = [*_SPACES, *(first + second for first in _SPACES for second in _SPACES), " " * 5]
    *spaced, a, b = whole(
        pa.array([*(f"a{gap}b" for gap in gaps), "a", "b"], pa.large_binary())
    ).to_pylist()
    if metaspace.first_only or any(ids != a + b for ids in spaced):
        return None
    plain = pretrained.library()
    normalizer = pretrained.normalizer
    if normalizer and normalizer.normalize_str(_VISIBLE) == _VISIBLE:
        plain.normalizer = None  # It takes a third of the time, and leaves visible ASCII alone.
    visible = _in_sentences(wrapping(plain), pretrained)

    def encode(texts: pa.Array) -> pa.Array:
        words, splits = _words(texts)
        coded = words.dictionary_encode()
        data, offsets = lists.bytes_and_offsets(coded.dictionary)
        others = lists.rows_with(np.flatnonzero(~_is_visible(data)), offsets)
        is_other = np.zeros(len(coded.dictionary), bool)
        is_other[others] = True
        ids = visible(pc.if_else(is_other, pa.scalar(b"", words.type), coded.dictionary))
        ids = lists.taken(redone(ids, others, coded.dictionary, whole), coded.indices)
        return pa.LargeListArray.from_arrays(ids.offsets.to_numpy()[splits], ids.values)

    return encode


def _in_sentences(engine: Engine, pretrained: Pretrained) -> Engine:
    """Encodes many words as one text, which saves a third of the library's time."""
    starts_word = np.array([token.startswith(METASPACE) for token in pretrained.tokens])

    def encode(words: pa.Array) -> pa.Array:
        is_word = np.diff(lists.offsets_of(words)) > 0
        filled = words.filter(is_word)
        splits = np.append(np.arange(0, len(filled), _WORDS_IN_A_SENTENCE), len(filled))
        sentences = pa.LargeListArray.from_arrays(splits, filled)
        ids = engine(pc.binary_join(sentences, pa.scalar(b" ", words.type)))
        starts = np.append(np.flatnonzero(starts_word[lists.values(ids)]), len(ids.values))
        return lists.regrouped(ids, starts[np.append(0, is_word.cumsum())])

    return encode if pretrained.piece_id(METASPACE) is not None else engine


def _is_visible(data: Any) -> Any:
    return (data > 0x20) & (data < 0x7F)


def _words(texts: pa.Array) -> tuple[pa.Array, Ints]:
    """Returns the words of all the texts, and the number of each text's first word.

    Only white space that has visible ASCII of the same text on both sides is a gap. Beside any
    other character, a normalizer could take it for a part of a grapheme.
    """
    data, offsets = lists.bytes_and_offsets(texts)
    is_space = (data == 0x20) | (data == 0x0A) | (data == 0x09) | (data == 0x0D)
    starts, stops = np.flatnonzero(np.diff(is_space, prepend=False, append=False)).reshape(-1, 2).T
    is_gap = offsets.searchsorted(starts) == offsets.searchsorted(stops, "right")
    starts, stops = starts[is_gap], stops[is_gap]
    is_gap = _is_visible(data[starts - 1]) & _is_visible(data[stops])
    starts, stops = starts[is_gap], stops[is_gap]
    # The values alternate between a word and the gap after it, which is empty at a text's end.
    edges = np.sort(np.concatenate([starts, stops, offsets[:-1], offsets[1:]]))
    buffers = [None, pa.py_buffer(edges), pa.py_buffer(data)]
    both = pa.Array.from_buffers(pa.large_binary(), max(0, len(edges) - 1), buffers)
    words = both.take(np.arange(0, len(both), 2))
    return words, starts.searchsorted(offsets) + np.arange(len(offsets))
