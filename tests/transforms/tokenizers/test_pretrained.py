"""Reading a tokenizer, and deciding whether the graph can hold it."""

import json
import pickle
import subprocess
import sys

import pytest
from support import write_files
from tokenizers import Tokenizer

from lengthwise.dataset.errors import InputError
from lengthwise.transforms.tokenizers.pretrained.pretrained import Pretrained, read
from lengthwise.transforms.tokenizers.pretrained.rules import UnsupportedError, rules_of


def markers(pretrained):
    return [pretrained.id_of(role) for role in ("pad", "unk", "bos", "eos")]


@pytest.mark.parametrize(
    ("name", "ids"),
    [
        ("gpt2", [None, None, 50256, 50256]),
        ("roberta", [1, 3, 0, 2]),
        ("smollm2", [2, 0, 1, 2]),
        ("bert", [0, 100, 101, 102]),
        ("t5", [0, 2, None, 1]),
    ],
)
def test_markers_and_templates(model, name, ids):
    pretrained = model(name)
    assert markers(pretrained) == ids
    peer, ours = Tokenizer.from_buffer(pretrained.files["tokenizer.json"]), pretrained.library()
    for texts in (["One more"], ["One more", "and two less"]):
        own = {key: ours.encode(text).ids for key, text in zip("AB", texts, strict=False)}
        template = pretrained.template(pair=len(texts) == 2)
        made = [(id_, type_) for content, type_ in template for id_ in own.get(content, [content])]
        assert made == list(zip(peer.encode(*texts).ids, peer.encode(*texts).type_ids, strict=True))


@pytest.mark.parametrize("name", ["gpt2", "bert", "t5"])
def test_text_that_spells_a_special_token_stays_text_unless_asked(model, name):
    pretrained = model(name)
    eos = pretrained.id_of("eos")
    text = f"a {pretrained.tokens[eos]} b"
    assert eos not in pretrained.library().encode(text).ids
    assert eos in pretrained.library(special_tokens=True).encode(text).ids


def test_a_folder_and_a_file(model, tmp_path):
    definition = model("qwen").definition()
    definition["truncation"] = {"max_length": 2, "strategy": "LongestFirst", "stride": 0}
    definition["model"]["dropout"] = 1.0
    config = {
        "eos_token": {"content": "<|end|>"},
        "bos_token": None,
        "add_bos_token": False,
        "chat_template": [{"name": "rag", "template": "a"}, {"name": "default", "template": "b"}],
    }
    files = {
        "tokenizer.json": json.dumps(definition),
        "other.json": json.dumps(definition),
        "tokenizer_config.json": json.dumps(config),
        "config.json": json.dumps({"bos_token_id": 7, "pad_token_id": [8, 9]}),
    }
    write_files(tmp_path, files)
    end = model("qwen").tokens.index("<|end|>")
    for source in (tmp_path, tmp_path / "tokenizer.json"):
        pretrained = pickle.loads(pickle.dumps(read(str(source))))
        assert (markers(pretrained), pretrained.chat_template) == ([8, None, None, end], "b")
    bare = read(str(tmp_path / "other.json"))
    assert (markers(bare), bare.chat_template) == ([None] * 4, None)
    assert bare.library().encode("they've gone ok").tokens == ["they", "'ve", "Ġgone", "Ġok"]
    write_files(tmp_path, {"chat_template.jinja": "c"})
    assert read(str(tmp_path)).chat_template == "c"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{dir}/none.json", "none.json does not exist"),
        ("{dir}/none", "no tokenizer.json at"),
        ("{dir}/vocab.txt", "vocab.txt is not a Hugging Face tokenizer"),
        ("{dir}/model", "tokenizer_config.json of .*model is not valid"),
        ("hf://a/b/c", "not of the form"),
    ],
)
def test_a_faulty_source_is_explained(tmp_path, source, message):
    files = {"vocab.txt": "a\n", "model/tokenizer.json": "{}", "model/tokenizer_config.json": "{"}
    write_files(tmp_path, files)
    with pytest.raises(InputError, match=message):
        read(source.format(dir=tmp_path))


@pytest.mark.parametrize(
    ("name", "path", "value", "reason"),
    [
        ("t5", ["model", "byte_fallback"], True, "falls back on bytes"),
        ("llama2", ["model", "byte_fallback"], False, "cannot fall back"),
        ("llama2", ["model", "vocab", "a<0x41>"], 999, "merges the bytes"),
        ("qwen", ["pre_tokenizer"], None, "not byte-level"),
        ("qwen", ["normalizer"], {"type": "NFKC"}, "with NFKC"),
        ("qwen", ["pre_tokenizer", "pretokenizers", 0, "pattern"], {"Regex": r"\w+"}, "pattern"),
        ("qwen", ["pre_tokenizer", "pretokenizers", 1, "use_regex"], True, "pattern"),
        ("qwen", ["pre_tokenizer", "pretokenizers", 1, "add_prefix_space"], True, "each piece"),
        ("qwen", ["added_tokens", -1, "single_word"], True, "whole words"),
        ("qwen", ["added_tokens", -1, "normalized"], True, "in normalised text"),
        ("qwen", ["added_tokens", -1, "content"], "|>x", "overlap"),
        ("smollm2", ["model", "unk_token"], "<|endoftext|>", "bytes that its vocabulary lacks"),
        ("bert", ["pre_tokenizer"], {"type": "Whitespace"}, "split words"),
        ("bert", ["normalizer"], None, "normalise text"),
    ],
)
def test_the_graph_says_what_it_cannot_hold(model, name, path, value, reason):
    definition = part = model(name).definition()
    for key in path[:-1]:
        part = part[key]
    part[path[-1]] = value
    with pytest.raises(UnsupportedError, match=reason):
        rules_of(Pretrained({"tokenizer.json": json.dumps(definition).encode()}))


@pytest.mark.parametrize("as_lines", [False, True])
def test_merges_are_read_from_files_of_either_age(model, as_lines):
    definition = model("qwen").definition()
    merges = definition["model"]["merges"]
    if as_lines:
        definition["model"]["merges"] = ["#version: 0.2", *map(" ".join, merges)]
    left, right = Pretrained({"tokenizer.json": json.dumps(definition, indent=1).encode()}).merges()
    assert list(map(list, zip(left.to_pylist(), right.to_pylist(), strict=True))) == merges


def test_only_the_ops_need_tensorflow():
    script = (
        "import sys; from lengthwise.transforms.tokenizers.pretrained import "
        "learning, rules, tables; print('tensorflow' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-P", "-c", script], text=True) == "False\n"
