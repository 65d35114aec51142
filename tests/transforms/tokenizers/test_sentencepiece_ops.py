"""The graph has the library's ids and text for BPE with byte fallback, and for Unigram."""

import json
import random
import unicodedata

import pytest
import tensorflow as tf
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers
from tokenizers import pre_tokenizers as pre

from lengthwise.transforms.rows.encoding import continued
from lengthwise.transforms.tokenizers.pretrained.ops import encoder, lookup, normalizing, splitting
from lengthwise.transforms.tokenizers.pretrained.pretrained import Pretrained
from lengthwise.transforms.tokenizers.pretrained.rules import UnsupportedError, rules_of
from lengthwise.transforms.tokenizers.pretrained.spelling import detokenizer_of
from lengthwise.transforms.tokenizers.pretrained.tables import tables_file

FRAGMENTS = [
    *"   \t\n\r\0\x04\x85\xa0\u2003\u200b\u3000\ufeff\ufffd▁▁abé.-=1½中ไ🙂\u0301\u0323\ufb01\uff21",
    *["  ", "\r\n", "the", "they've", "gone", "...", "e\u0301", "<0x41>", "👩‍👩‍👧", "<think>"],
    *["<s>", "</s>", "<unk>", "\uff1c/s>", "<extra_id_0>", "<mask>"],
]
TO_SPACES, FUSE = decoders.Replace("▁", " "), decoders.Fuse()
ONE_SPACE = normalizers.Replace(Regex(" {2,}"), " ")
ADDED = [
    AddedToken("<think>", normalized=True),
    AddedToken("<mask>", lstrip=True, rstrip=True, normalized=False),
]
FORMS = {
    "llama2": {"added": ADDED},
    "llama2 with Metaspace": {
        "normalizer": None,
        "pre_tokenizer": pre.Metaspace(prepend_scheme="first", split=False),
        "added": ADDED,
    },
    "llama2 split at spaces": {
        "normalizer": None,
        "pre_tokenizer": pre.Metaspace(),
        "decoder": None,
    },
    "llama2 as Gemma": {
        "normalizer": normalizers.Replace(" ", "▁"),
        "pre_tokenizer": pre.Split(" ", "merged_with_previous"),
        "decoder": decoders.Sequence([TO_SPACES, decoders.ByteFallback(), FUSE]),
        "added": [AddedToken(text, normalized=False) for text in ("\n", "\n\n", "▁▁", "<think>")],
    },
    "t5": {},
    "t5 as Flan-T5": {"then": [ONE_SPACE], "pre_tokenizer": pre.Metaspace(), "added": ADDED},
    "t5 stripped": {
        "then": [normalizers.Strip(False, True), normalizers.Replace(Regex(" {2,}"), "▁")],
        "pre_tokenizer": pre.Metaspace(prepend_scheme="first"),
        "decoder": decoders.Metaspace(prepend_scheme="never"),
        "added": [AddedToken("<mask>", lstrip=True, normalized=True)],
    },
}


def pretrained_of(tokenizer):
    return Pretrained({"tokenizer.json": tokenizer.to_str().encode()})


def peer_of(pretrained):
    return Tokenizer.from_buffer(pretrained.files["tokenizer.json"])


def changed(pretrained, added=(), then=(), **steps):
    tokenizer = peer_of(pretrained)
    if then:
        tokenizer.normalizer = normalizers.Sequence([tokenizer.normalizer, *then])
    for name, step in steps.items():
        setattr(tokenizer, name, step)
    tokenizer.add_tokens(list(added))
    return pretrained_of(tokenizer)


def expected(peer, texts):
    return [made.ids for made in peer.encode_batch_fast(texts, add_special_tokens=False)]


def odd_texts(count):
    rng = random.Random(0)
    return ["".join(rng.choices(rng.sample(FRAGMENTS, 5), k=n % 13)) for n in range(count)]


@pytest.fixture
def tables(tmp_path):
    def write(pretrained):
        (tmp_path / "tables").write_bytes(tables_file(pretrained))
        return str(tmp_path / "tables")

    return write


@pytest.fixture
def encoded(tables):
    """Runs the ops eagerly, which is quicker than tracing them."""

    def encode(pretrained, texts, special_tokens=True):
        rules = rules_of(pretrained, special_tokens=special_tokens)
        loaded = lookup.load(tables(pretrained), lookup.needed_to_encode(rules))
        pieces = splitting.split(tf.constant(texts, tf.string), rules, loaded)
        return pieces.place(encoder.encode_pieces(pieces.words, rules, loaded)).to_list()

    return encode


@pytest.mark.parametrize("form", FORMS)
def test_odd_text_and_any_ids(model, encoded, form):
    pretrained, texts = changed(model(form.split()[0]), **FORMS[form]), odd_texts(3000)
    peer, rng = peer_of(pretrained), random.Random(0)
    rows = expected(peer, texts)
    assert encoded(pretrained, texts) == rows

    ids = [*range(360), *pretrained.added]
    rows = rows[:500] + [rng.choices(ids, k=n % 7) for n in range(500)]
    rows += [row[1:-1] for row in rows]  # Some of these have a part of a character's bytes.
    wanted, ours = peer.decode_batch(rows, skip_special_tokens=False), detokenizer_of(pretrained)
    assert list(map(ours.text, rows)) == wanted
    ragged = tf.ragged.constant(rows, tf.int64)
    for batch in (ragged, tf.pad(ragged.to_tensor(-1), [[0, 0], [1, 0]], constant_values=-1)):
        assert [text.decode() for text in ours.tensor(batch, ()).numpy()] == wanted


def test_special_tokens_that_are_pieces_stay_text_unless_asked(model, encoded):
    definition, texts = model("t5").definition(), odd_texts(500)
    definition["added_tokens"] = []
    for id_ in model("t5").added:
        definition["model"]["vocab"][id_][0] = "\U000f0000" + chr(0xF0001 + id_)
    peer = Tokenizer.from_str(json.dumps(definition))
    assert encoded(model("t5"), texts, special_tokens=False) == expected(peer, texts)
    assert expected(model("t5").library(), texts) == expected(peer, texts)


@pytest.mark.parametrize("name", ["llama2", "t5"])
@pytest.mark.slow
def test_long_words_and_many_slices_in_a_graph(model, tables, use_small_slices, name):
    use_small_slices()
    rng, pretrained = random.Random(0), model(name)
    texts = ["".join(rng.choices(FRAGMENTS, k=n)) for n in (0, 2000, 0, 5)]
    texts += [char * 5000 for char in "a .中\u0301"] + ["".join(rng.choices("theygon", k=5000))]
    ours = encoder.Encoder(rules_of(pretrained, special_tokens=True), tables(pretrained))
    for batch in (texts, [], [""], [" "]):
        assert ours(tf.constant(batch, tf.string)).to_list() == expected(peer_of(pretrained), batch)
    assert ours([b"a\xffb \xe2\x82"]).to_list() == expected(
        peer_of(pretrained), ["a\ufffdb \ufffd"]
    )


@pytest.mark.parametrize("scores", [[-1.0, -2.0, -3.0], [-0.1, -0.2, -0.3, -0.7]], ids=str)
def test_ties_in_unigram(encoded, scores):
    """Whole scores tie exactly. With the others, rounding decides between equal sums."""
    rng = random.Random(0)
    pieces = {"".join(rng.choices("abc▁", [4, 4, 1, 1], k=rng.randint(1, 4))) for _ in range(60)}
    vocab = [("<unk>", 0.0), *((piece, rng.choice(scores)) for piece in sorted(pieces - {"c"}))]
    peer = Tokenizer(models.Unigram(vocab, 0))
    peer.pre_tokenizer = pre.Metaspace()
    texts = ["".join(rng.choices("abcd ", [9, 9, 2, 1, 1], k=n % 40)) for n in range(2000)]
    assert encoded(pretrained_of(peer), texts) == expected(peer, texts)


def test_precompiled_follows_the_librarys_grapheme_clusters(model, tables):
    """The library drops a mark after a character that it maps, but only in a short cluster."""
    chars = [chr(point) for point in [*range(0x3400), *range(0xF900, 0x11200)]]
    texts = [unicodedata.normalize("NFD", char) for char in chars]
    texts += [text for c in chars for text in (f"{c}\u0340\u0300", f"\xaa{c}", f"{c}\u2122\u0300")]
    pool = "a\xa0\xa9\r\n\x01\u0301\u0340\u0600\u0903\u0915\u093c\u094d\u0958\u0e33\u1100\u1161"
    pool += "\u11a8\u200c\u200d\u2122\u3131\uac00\uac01\uff76\uff9e🙂🇩\U000e0001"
    rng = random.Random(0)
    texts += ["".join(rng.choices(rng.sample(pool, 5), k=6)) for _ in range(20_000)]
    texts += [f"\u0915\u094d{mark}\u0958\u0301" for mark in pool]
    texts += [f"🙂{mark}\u200d\u2122\u0301" for mark in pool]
    loaded = lookup.load(tables(model("t5")), ["images", "charsmap"])
    ours = [text.decode() for text in normalizing.precompiled(tf.constant(texts), loaded).numpy()]
    assert ours == list(map(peer_of(model("t5")).normalizer.normalize_str, texts))


def test_an_answer_continues_its_prompt_only_if_the_prompt_keeps_its_ids():
    prompts = [[1, 2], [1, 2], [], [1, 2, 3], [1]]
    answers = [[7], [7, 8], [7], [7], []]
    wholes = [[1, 2, 5], [1, 4, 5], [7], [1, 2], [1]]
    found = continued(*(tf.ragged.constant(rows, tf.int64) for rows in (prompts, answers, wholes)))
    assert found.to_list() == [[5], [7, 8], [7], [7], []]


@pytest.mark.parametrize(
    ("name", "changes", "reason"),
    [
        ("llama2", {"normalizer": None}, "mark spaces"),
        ("llama2", {"then": [normalizers.Lowercase()]}, "with Lowercase"),
        ("llama2", {"decoder": decoders.Sequence([FUSE, TO_SPACES])}, "decode"),
        ("llama2", {"added": [AddedToken("a b"), AddedToken("a▁b")]}, "not distinct"),
        ("t5", {"pre_tokenizer": pre.Metaspace(split=False)}, "does not split"),
        ("t5", {"pre_tokenizer": pre.Sequence([pre.Digits(), pre.Metaspace()])}, "with Digits"),
        (
            "t5",
            {"then": [normalizers.Strip()], "pre_tokenizer": pre.Metaspace(prepend_scheme="first")},
            "leading space",
        ),
    ],
)
def test_the_graph_says_what_it_cannot_hold(model, name, changes, reason):
    with pytest.raises(UnsupportedError, match=reason):
        rules_of(changed(model(name), **changes))


def test_the_rules_do_not_depend_on_the_order_in_which_the_library_lists_tokens(model):
    pretrained, found = changed(model("llama2")), set()
    pieces = sorted(pretrained.pieces.items())
    for first in range(len(pieces)):
        pretrained.pieces = dict(pieces[first:] + pieces[:first])
        found.add(rules_of(pretrained))
    assert len(found) == 1
