"""The job finds words by comparing bytes. They must be those of the graph, and of the oracles."""

import random
import string
from unittest.mock import Mock

import pyarrow as pa
import pytest
import tensorflow as tf
from tokenizers import pre_tokenizers

from lengthwise.transforms.options.spec import Spec
from lengthwise.transforms.tokenizers import chunks
from lengthwise.transforms.tokenizers.bpe import Bpe
from lengthwise.transforms.tokenizers.pretrained.characters import BYTE_LEVEL
from lengthwise.transforms.tokenizers.wordpiece import WordPiece
from lengthwise.transforms.tokenizers.words import Chars, Whitespace, Words

BITS = [
    *map(chr, range(128)),
    *string.whitespace * 6,
    *("a", "it", "'s", "'ll", "'", "12", "Seven77", "eight888", "more_than_eight", "  ") * 6,
    *("Σ", "ΑΣ", "é", "\u0301", "\u0338", "\u00a0", "\u2003", "\u0085", "中", "。", "٣", "ﬁ") * 2,
]


@pytest.fixture(scope="module")
def texts():
    generator = random.Random(0)
    return ["".join(generator.choices(BITS, k=generator.randrange(9))) for _ in range(6000)]


def words_in_the_job(kind, texts, **options):
    column = pa.array(["cut off", *texts], pa.large_binary())[1:]
    dictionary, rows = kind(Spec.model_construct(**options), Mock()).index(column)
    words = dictionary.to_pylist()
    return [[words[index] for index in row] for row in rows.to_pylist()]


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    monkeypatch.setattr(chunks, "_WINDOW_BYTES", 97)


@pytest.mark.parametrize("kind", [Words, Whitespace, Chars, WordPiece])
@pytest.mark.parametrize("options", [{}, {"lowercase": True}, {"normalize": "nfkc"}])
def test_the_job_finds_the_graphs_words(texts, kind, options):
    split = kind(Spec.model_construct(**options), Mock()).split(tf.constant(texts))
    indices = split.place(tf.range(tf.size(split.words)))
    assert words_in_the_job(kind, texts, **options) == tf.gather(split.words, indices).to_list()


def test_white_space_splits_as_python_does(texts):
    assert words_in_the_job(Whitespace, texts) == [text.encode().split() for text in texts]


def test_bpe_has_the_pieces_of_gpt2(texts):
    peer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    rows = words_in_the_job(Bpe, texts)
    spelt = [["".join(BYTE_LEVEL[byte] for byte in word) for word in row] for row in rows]
    assert spelt == [[piece for piece, _ in peer.pre_tokenize_str(text)] for text in texts]


@pytest.mark.parametrize("kind", [Words, Whitespace, Chars, Bpe])
@pytest.mark.parametrize("blank", [[], [""], ["", ""]])
def test_a_batch_may_have_no_text(kind, blank):
    assert words_in_the_job(kind, blank) == [[] for _ in blank]
