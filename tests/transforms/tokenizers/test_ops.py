"""The graph's ids and text are those of the `tokenizers` library."""

import functools
import random
import string
import unicodedata

import pyarrow as pa
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from lengthwise.transforms.tokenizers.pretrained import learning
from lengthwise.transforms.tokenizers.pretrained.characters import BYTE_LEVEL
from lengthwise.transforms.tokenizers.pretrained.engines import library
from lengthwise.transforms.tokenizers.pretrained.giga_engine import gigatoken
from lengthwise.transforms.tokenizers.pretrained.ops import lookup, normalizing, splitting
from lengthwise.transforms.tokenizers.pretrained.ops.encoder import Encoder
from lengthwise.transforms.tokenizers.pretrained.pretrained import Pretrained
from lengthwise.transforms.tokenizers.pretrained.rules import rules_of
from lengthwise.transforms.tokenizers.pretrained.spelling import detokenizer_of
from lengthwise.transforms.tokenizers.pretrained.tables import tables_file
from lengthwise.transforms.tokenizers.pretrained.word_engine import by_berts_words, by_words

NAMES = ["gpt2", "roberta", "smollm2", "llama3", "qwen", "prefix", "bert"]
FRAGMENTS = [
    *" \t\n\r\v\f\0\x04\x1c\x85\xa0\u1680\u180e\u2003\u200b\u2028\u3000\ufeff\ufffd\uffff",
    *"abcdsSſ'1٣½Ⅷ.!_=#éΣİ中ไ🙂\u0301\u0323\u0338\u1100\u1161\u11a8\u212b\U0002b820",
    *["  ", "\r\n", "'ll", "'LL", "'re", "2024", "the", "👩‍👩‍👧", "<think>", "</think>", "é."],
    *["<|endoftext|>", "<|im_end|>", "<mask>", "<s>", "[SEP]", "<|end|>", "<|user|>"],
]
TEXTS = st.lists(st.sampled_from(FRAGMENTS) | st.characters(codec="utf-8"), max_size=30).map(
    "".join
)
SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=40)


def peer_of(pretrained, special_tokens=False):
    peer = Tokenizer.from_buffer(pretrained.files["tokenizer.json"])
    peer.encode_special_tokens = not special_tokens
    return peer


def expected(peer, texts):
    return [made.ids for made in peer.encode_batch(texts, add_special_tokens=False)]


def encoded(encoder, texts):
    return encoder(tf.constant(texts, tf.string)).to_list()


@pytest.fixture(scope="module")
def tables(model, tmp_path_factory):
    @functools.cache
    def path(name):
        file = tmp_path_factory.mktemp(name) / "tables"
        file.write_bytes(tables_file(model(name)))
        return str(file)

    return path


@pytest.fixture(scope="module")
def encoder(model, tables):
    @functools.cache
    def make(name, special_tokens=False):
        rules = rules_of(model(name), special_tokens=special_tokens)
        return Encoder(rules, tables(name))

    return make


@pytest.mark.parametrize(
    ("name", "special_tokens"),
    [(name, False) for name in NAMES] + [(name, True) for name in ("roberta", "prefix", "bert")],
)
@pytest.mark.slow
def test_odd_text(model, encoder, name, special_tokens):
    peer = peer_of(model(name), special_tokens)
    ours = encoder(name, True) if special_tokens else encoder(name)

    @SEEDED
    @given(st.lists(TEXTS, max_size=5))
    def check(texts):
        assert encoded(ours, texts) == expected(peer, texts)

    check()
    rng = random.Random(0)
    texts = ["".join(rng.choices(rng.sample(FRAGMENTS, 5), k=12)) for _ in range(3000)]
    assert encoded(ours, texts) == expected(peer, texts)


@pytest.mark.parametrize("name", NAMES)
def test_long_pieces(model, encoder, name):
    texts = [char * 100_000 for char in "a 1!中"] + ["é" * 100, "é" * 101, "a" + "\n" * 9999 + "b"]
    assert encoded(encoder(name), texts) == expected(peer_of(model(name)), texts)


@pytest.mark.parametrize("name", ["gpt2", "smollm2", "llama3", "qwen", "bert"])
def test_real_text(model, encoder, shared_data, name):
    folders = ("ntrex", "gsm8k", "shakespeare")
    files = [file for folder in folders for file in sorted((shared_data / folder).iterdir())]
    texts = [file.read_bytes()[:60_000].decode(errors="ignore") for file in files]
    assert encoded(encoder(name), texts) == expected(peer_of(model(name)), texts)


def test_every_character_is_in_the_librarys_class(model):
    """Where versions of Unicode differ, RE2's own classes would fail this."""
    points = [*range(0xD800), *range(0xF900, 0x20000), *range(0x2A000, 0x34000, 7)]
    text = "a".join(map(chr, points))
    pieces = splitting.split(tf.constant([text, "aa 1 aa"]), rules_of(model("smollm2")), {})
    split = peer_of(model("smollm2")).pre_tokenizer.pre_tokenize_str
    found = pieces.place(pieces.words).values.numpy()
    spelt = ["".join(BYTE_LEVEL[byte] for byte in piece) for piece in found]
    assert spelt == [piece for each in (text, "aa 1 aa") for piece, _ in split(each)]


@pytest.mark.parametrize("name", ["o200k", "tekken", "qwen3.5", "deepseek"])
def test_the_pieces_of_other_patterns(model, name):
    rng, pool = random.Random(0), [*FRAGMENTS, *"AZǅʰ/$^かカ・。", "It's", "HTTPServer", "12345"]
    texts = ["".join(rng.choices(rng.sample(pool, 5), k=12)) for _ in range(3000)]
    texts.append("a".join(map(chr, [*range(0x3100), *range(0x10000, 0x12000)])))
    pieces = splitting.split(tf.constant(texts), rules_of(model(name)), {})
    spelt = ["".join(BYTE_LEVEL[byte] for byte in piece) for piece in pieces.words.numpy()]
    split = peer_of(model(name)).pre_tokenizer.pre_tokenize_str
    found = [[spelt[at] for at in row] for row in pieces.place(tf.range(len(spelt))).to_list()]
    assert found == [[piece for piece, _ in split(text)] for text in texts]


def test_nfc(tables):
    chars = [chr(point) for point in [*range(0xD800), *range(0xF900, 0x30000)]]
    marks = [char for char in chars if unicodedata.combining(char)]
    composed = [char for char in chars if unicodedata.normalize("NFD", char) != char]
    rng = random.Random(0)
    texts = [unicodedata.normalize("NFD", char) for char in composed] + composed
    for pool in (marks, marks[:50], "\u1100\u1161\u11a8\u0301a"):
        texts += [rng.choice(composed) + "".join(rng.choices(pool, k=4)) for _ in range(3000)]
    texts += ["".join(rng.choices(marks, k=3)) for _ in range(1000)]
    loaded = lookup.load(tables("qwen"), ["images", "combining", "compositions"])
    ours = [text.decode() for text in normalizing.nfc(tf.constant(texts), loaded).numpy()]
    assert ours == list(map(normalizers.NFC().normalize_str, texts))


@pytest.mark.parametrize("seed", range(3))
def test_merges_in_any_order(tmp_path, seed):
    """As in vocabularies that come from tiktoken, a merge can outrank those that make its parts."""
    rng = random.Random(seed)
    tokens = sorted({"".join(rng.choices("ab", k=rng.randint(2, 5))) for _ in range(60)} | {*"ab"})
    merges = [(left, right) for left in tokens for right in tokens if left + right in tokens]
    rng.shuffle(merges)
    peer = Tokenizer(models.BPE({token: id_ for id_, token in enumerate(tokens)}, merges))
    peer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    pretrained = Pretrained({"tokenizer.json": peer.to_str().encode()})
    (tmp_path / "tables").write_bytes(tables_file(pretrained))
    ours = Encoder(rules_of(pretrained), str(tmp_path / "tables"))
    texts = ["".join(rng.choices(rng.sample(tokens, 2), k=9)) for _ in range(2000)] + ["acb", "c"]
    texts += ["".join(rng.choices(rng.sample(tokens, 3), k=400)) for _ in range(10)]
    texts += ["b" + "a" * 2000, "ab" * 1000]
    assert encoded(ours, texts) == expected(peer, texts)


def test_a_run_that_the_vocabulary_has_learnt_by_heart(tmp_path):
    """Its tokens are many times as long as the blocks in which a long piece is merged."""
    run = "".join(random.Random(0).choices(string.ascii_lowercase, k=6000))
    pieces = {"token": pa.array([run], pa.large_binary()), "count": [1]}
    pretrained = learning.learn(pa.table(pieces), 32_000)
    (tmp_path / "tables").write_bytes(tables_file(pretrained))
    texts = [run, f"a {run[7:]} b", run[::-1]]
    ours = Encoder(rules_of(pretrained), str(tmp_path / "tables"))
    assert encoded(ours, texts) == expected(peer_of(pretrained), texts)


@pytest.mark.parametrize("name", ["qwen", "bert"])
def test_a_batch_of_many_slices(model, tables, use_small_slices, name):
    use_small_slices()
    rng = random.Random(0)
    texts = ["".join(rng.choices(FRAGMENTS, k=n)) for n in (0, 3000, 0, 5, 1000, 0)]
    ours = Encoder(rules_of(model(name)), tables(name))
    assert encoded(ours, texts) == expected(peer_of(model(name)), texts)


@pytest.mark.parametrize("name", ["llama3", "bert"])
def test_one_long_word_among_many(model, encoder, name):
    rng = random.Random(0)
    words = ["".join(rng.choices("abcdef", k=size)) for size in [7] * 20_000 + [20_000]]
    texts = [" ".join(words)]
    assert encoded(encoder(name), texts) == expected(peer_of(model(name)), texts)


def test_bytes_that_are_not_utf8_are_replaced(model, encoder):
    texts = [b"a\xffb \xe2\x82 c\xf0", b"\xff<think>\xff"]
    for name in ("gpt2", "qwen"):
        replaced = [text.decode(errors="replace") for text in texts]
        assert encoded(encoder(name), texts) == expected(peer_of(model(name)), replaced)


@pytest.mark.parametrize("name", ["gpt2", "llama3"])
def test_spellings_restore_the_text(model, name):
    spelt, peer = detokenizer_of(model(name)).spellings, peer_of(model(name))

    @SEEDED
    @given(TEXTS)
    def check(text):
        assert b"".join(spelt[id_] for id_ in expected(peer, [text])[0]).decode() == text

    check()


@pytest.mark.parametrize("name", ["roberta", "bert"])
def test_any_ids_are_spelt_as_in_the_library(model, name):
    spelt, rng = detokenizer_of(model(name)).spellings, random.Random(0)
    ids = [id_ for id_ in range(len(spelt)) if id_ not in model(name).added]
    rows = [[1996, *rng.choices(ids, k=8), *rng.choices(ids[:1100], k=8)] for _ in range(500)]
    texts = (b"".join(spelt[id_] for id_ in row).decode(errors="replace") for row in rows)
    stripped = [text[1:] if name == "bert" else text for text in texts]
    assert stripped == peer_of(model(name)).decode_batch(rows)


@pytest.mark.parametrize("name", ["gpt2", "smollm2", "llama3", "qwen", "llama2", "t5"])
@pytest.mark.parametrize("special_tokens", [False, True])
def test_the_quick_engines_are_exact(model, name, special_tokens):
    pretrained, rng = model(name), random.Random(0)
    rules = rules_of(pretrained, special_tokens=special_tokens)
    engine = gigatoken(pretrained, rules, special_tokens) or by_words(pretrained, rules)
    if name == "t5" and special_tokens:
        assert engine is None
        return
    fragments = [*FRAGMENTS, "\U000323b0", "\x04", "e\u1dfa\u0323", "\U00011935\U00011930"]
    fragments += ["</s>"] * (name != "t5")  # The library would find it among Unigram's pieces.
    texts = ["".join(rng.choices(rng.sample(fragments, 5), k=12)) for _ in range(1500)]
    texts += ["", *(char * 20_000 for char in "a 1!中"), ""]
    found = engine(pa.array(["left out", *texts], pa.large_binary())[1:]).to_pylist()
    assert found == expected(peer_of(pretrained, special_tokens), texts)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gpt2", "smollm2", "llama3", "qwen", "llama2"])
def test_gigatoken_is_exact_for_every_character(model, name):
    engine = gigatoken(model(name), rules_of(model(name)), False)
    chars = map(chr, [*range(0xD800), *range(0xE000, 0x40000), *range(0xE0000, 0xE1000)])
    texts = [f"a{c}'s {c}1{c}{c}!{c}\u0323\n" for c in chars]
    found = engine(pa.array(texts, pa.large_binary())).to_pylist()
    wanted = expected(peer_of(model(name)), texts)
    assert [text for text, a, b in zip(texts, found, wanted, strict=True) if a != b] == []


def test_bert_word_by_word_is_exact(model):
    rng, pretrained = random.Random(0), model("bert")
    texts = ["".join(rng.choices(rng.sample(FRAGMENTS, 5), k=n % 13)) for n in range(3000)]
    engine = by_berts_words(library(pretrained, special_tokens=False))
    found = engine(pa.array(texts, pa.large_binary())).to_pylist()
    assert found == expected(peer_of(pretrained), texts)
