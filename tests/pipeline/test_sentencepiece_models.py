"""Builds with a tokenizer like Llama 2's, whose graph must give the ids that the build stores."""

import json
from collections import Counter

import pytest
import tensorflow as tf
from batches import listed, sequences
from support import lines, stored_ids, write_files
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from tokenizers.processors import TemplateProcessing

from lengthwise.dataset import InputError, load
from lengthwise.pipeline import Spec, build, refresh
from lengthwise.transforms.tokenizers import huggingface
from lengthwise.transforms.tokenizers.pretrained import loading
from lengthwise.transforms.tokenizers.pretrained.rules import UnsupportedError

PAIRS = [("Say it", "they've gone"), ("  and 中文?", "café\n🙂"), ("<s> x", "  y")]
NEW = ("Never seen: ไทย", "gone")


@pytest.fixture
def peer(tmp_path):
    """Returns the tokenizer, which it also writes to `tokenizer.json`."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    steps = decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1)])
    special = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    words = ["Say", "it", "they've", "gone", "and", "café", "x y"]
    tokenizer.train_from_iterator(words, trainers.BpeTrainer(special_tokens=special))
    tokenizer.post_processor = TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    definition = json.loads(tokenizer.to_str())
    del definition["added_tokens"][3:]
    write_files(tmp_path, {"tokenizer.json": json.dumps(definition)})
    tokenizer = Tokenizer.from_str(json.dumps(definition))
    tokenizer.encode_special_tokens = True
    return tokenizer


def jsonl(pairs):
    return lines(json.dumps({"prompt": prompt, "answer": answer}) for prompt, answer in pairs)


def joined(peer, pairs):
    """The answer gets no space of its own, so the ids are those of one text."""
    return [(*peer.encode(f"{prompt}\n{answer}").ids, 2) for prompt, answer in pairs]


def spec_of(folder):
    write_files(folder, {"in/a.jsonl": jsonl(PAIRS)})
    options = {"join": "text=prompt,answer", "separator": "\n", "special_tokens": False}
    file = folder / "tokenizer.json"
    return Spec(inputs=folder / "in", output=folder / "out", tokenizer_file=file, **options)


def transformed(transform, pairs):
    prompts, answers = map(tf.constant, zip(*pairs, strict=True))
    batch = transform({"prompt": prompts, "answer": answers})
    rows = zip(batch["text_ids"].numpy().tolist(), batch["text_length"].numpy(), strict=True)
    return [tuple(ids[:length]) for ids, length in rows]


@pytest.mark.slow
def test_a_join_in_the_graph_in_a_stream_and_in_raw_rows(tmp_path, peer):
    build(spec_of(tmp_path))
    out, raw = tmp_path / "out", tmp_path / "raw"
    assert stored_ids(out) == Counter(joined(peer, PAIRS))
    corpus = load(out)
    assert transformed(tf.function(corpus.transform.__call__), PAIRS) == joined(peer, PAIRS)
    write_files(tmp_path, {"b.jsonl": jsonl([NEW])})
    assert sequences(listed(corpus.stream(tmp_path / "b.jsonl", batch_size=1))) == joined(
        peer, [NEW]
    )
    build(Spec(inputs=tmp_path / "b.jsonl", output=raw, like=out, store="raw"))
    assert sequences(listed(load(raw).batches(batch_size=1))) == joined(peer, [NEW])


@pytest.mark.slow
def test_a_dataset_whose_graph_lacks_its_tokenizer_stays_so(tmp_path, peer, monkeypatch):
    def refuse(*_, **__):
        raise UnsupportedError("its BPE is not byte-level")

    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(loading, "_rules", refuse)
        build(spec_of(tmp_path))
    write_files(tmp_path, {"in/b.jsonl": jsonl([NEW])})
    refresh(out := tmp_path / "out")
    assert stored_ids(out) == Counter(joined(peer, [*PAIRS, NEW]))
    corpus = load(out)
    assert transformed(corpus.transform, PAIRS) == joined(peer, PAIRS)
    assert corpus.decode(joined(peer, [NEW])) == ["\n".join(NEW)]
    with pytest.raises(InputError, match="only be transformed eagerly"):
        transformed(tf.function(corpus.transform.__call__, autograph=False), PAIRS)
    with pytest.raises(InputError, match="--store raw needs"):
        build(Spec(inputs=tmp_path / "in", output=tmp_path / "raw", like=out, store="raw"))


@pytest.mark.slow
def test_a_graph_that_gives_other_ids_is_not_published(tmp_path, peer, monkeypatch):
    real = huggingface.HuggingFace.encode
    monkeypatch.setattr(
        huggingface.HuggingFace, "encode", lambda *a, **k: [c + 1 for c in real(*a, **k)]
    )
    with pytest.raises(Exception, match="graph does not give the stored"):
        build(spec_of(tmp_path))
    with pytest.raises(InputError):
        load(tmp_path / "out")
