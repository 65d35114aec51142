"""Long texts are tokenized in parts, and get the tokens that they would get whole."""

import random
import re
from unittest.mock import Mock

import pyarrow as pa
import pytest
import tensorflow as tf
from support import stored, write_files
from tokenizers import AddedToken, Regex, Tokenizer, normalizers, pre_tokenizers

from lengthwise.dataset.errors import InputError
from lengthwise.transforms.formats.reading import from_records
from lengthwise.transforms.options.spec import Spec
from lengthwise.transforms.steps.long_runs import CheckLongRuns
from lengthwise.transforms.steps.step import Context
from lengthwise.transforms.tasks.choice import fields_of
from lengthwise.transforms.tasks.recipe import Recipe
from lengthwise.transforms.tokenizers import cuts
from lengthwise.transforms.tokenizers.pretrained import engines
from lengthwise.transforms.tokenizers.pretrained.cutting import cutter_of
from lengthwise.transforms.tokenizers.pretrained.pretrained import Pretrained
from lengthwise.transforms.tokenizers.wordpiece import WordPiece
from lengthwise.transforms.tokenizers.words import Chars, Whitespace, Words

FRAGMENTS = [
    *" \t\n\0\xa0\u3000▁abcxAΣσé1٣.,:'=<!中文。\uff0cไ한🙂\u0301\u0338\u0958\u1100\u1161\u0600",
    *[" ", "  ", "'ll", "2024", "they", "gone", "<think>", "</s>", "<|end|>", "a b", "[SEP]"],
]


def odd_texts(count):
    rng = random.Random(0)
    return ["".join(rng.choices(rng.sample(FRAGMENTS, 9), k=n % 60)) for n in range(count)]


def changed(pretrained, added=(), **steps):
    tokenizer = Tokenizer.from_buffer(pretrained.files["tokenizer.json"])
    for name, step in steps.items():
        setattr(tokenizer, name, step)
    tokenizer.add_tokens(list(added))
    return Pretrained({"tokenizer.json": tokenizer.to_str().encode()})


ADDED = [AddedToken("a b"), AddedToken("X,", rstrip=True), AddedToken("they", single_word=True)]
METASPACE = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
GEMMA = {
    "normalizer": normalizers.Replace(" ", "▁"),
    "pre_tokenizer": pre_tokenizers.Split(" ", "merged_with_previous"),
}


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        *((name, {}) for name in ("smollm2", "llama3", "qwen", "prefix", "t5", "llama2")),
        *((name, {}) for name in ("o200k", "deepseek")),
        ("bert", {"added": ADDED}),
        ("llama2", {"added": ADDED}),
        ("llama2", {"normalizer": None, "pre_tokenizer": METASPACE}),
        ("llama2", GEMMA),
        ("t5", {"pre_tokenizer": pre_tokenizers.Metaspace(prepend_scheme="first")}),
    ],
)
@pytest.mark.slow
def test_the_parts_have_the_librarys_ids_for_the_whole(model, monkeypatch, name, changes):
    monkeypatch.setattr(cuts, "SEARCHED_BYTES", 1)
    monkeypatch.setattr(cuts, "BYTES_AT_ONCE", 100)
    pretrained, texts = changed(model(name), **changes), odd_texts(600)
    column = pa.array(texts, pa.large_binary())
    assert sum(len(list(cutter_of(pretrained).parts(text))) for text in column) > 650
    peer = Tokenizer.from_buffer(pretrained.files["tokenizer.json"])
    found = engines.in_parts(engines.library(pretrained, True), pretrained)(column).to_pylist()
    assert found == [made.ids for made in peer.encode_batch(texts, add_special_tokens=False)]


def test_a_tokenizer_of_an_unknown_design_is_never_cut(model):
    unknown = changed(model("qwen"), pre_tokenizer=pre_tokenizers.Split(Regex(".{7}"), "isolated"))
    short, long = pa.array([b"a b " * 100_000, b"a b " * 1_100_000], pa.large_binary())
    assert [bytes(part) for _, part in cutter_of(unknown).parts(short)] == [short.as_py()]
    with pytest.raises(InputError, match="4 MiB"):
        list(cutter_of(unknown).parts(long))


@pytest.mark.parametrize("kind", [Words, Whitespace, Chars, WordPiece])
@pytest.mark.parametrize("options", [{}, {"lowercase": True, "normalize": "nfkc"}])
def test_slices_of_a_batch_have_the_words_of_the_whole(use_small_slices, kind, options):
    tokenizer, texts = kind(Spec.model_construct(**options), Mock()), odd_texts(120)

    def words():
        split = tokenizer.split(tf.constant(texts))
        return split.place(split.words).to_list(), len(split.words)

    whole, distinct = words()
    use_small_slices()
    sliced, repeated = words()
    assert sliced == whole
    assert repeated != distinct or (kind, options) == (Whitespace, {})


@pytest.mark.slow
def test_the_command_builds_a_long_record_and_refuses_a_long_run(model, lengthwise, tmp_path):
    file = model("llama2").files["tokenizer.json"]
    text = " ".join(random.Random(0).choices(["they've", "gone", "café", "中文"], k=350_000))
    files = {"tokenizer.json": file, "long.txt": text, "run.txt": "a b\n" + "a" * (5 << 20)}
    write_files(tmp_path, files)
    options = ["--tokenizer-file", "tokenizer.json"]
    lengthwise("build", "long.txt", "-o", "out", *options, cwd=tmp_path)
    (example,) = stored(tmp_path / "out")
    assert list(example["text_ids"]) == Tokenizer.from_buffer(file).encode(text).ids
    told = lengthwise("build", "run.txt", "-o", "none", *options, status=2, cwd=tmp_path).stderr
    assert re.search(r"run\.txt:2: .* 4 MiB", told)


@pytest.mark.parametrize("tokenizer", ["bpe", "wordpiece"])
def test_a_learnt_tokenizer_refuses_a_long_run(tokenizer):
    spec = Spec(inputs="in.txt", output="out", tokenizer=tokenizer)
    rows = [{"text": "a," * (3 << 20)}, {"text": "a" * (5 << 20)}]
    records = from_records(rows, fields := fields_of(spec), "in.txt")
    with pytest.raises(InputError, match=r"in\.txt:2: .* 4 MiB"):
        CheckLongRuns(Context(Recipe.of(spec, fields)))(records)
