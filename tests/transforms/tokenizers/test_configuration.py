"""A model's folder gives the ids and the markers that transformers' `AutoTokenizer` does."""

import json

import pytest
from support import write_files
from tokenizers import Tokenizer

from lengthwise.dataset.errors import InputError
from lengthwise.transforms.tokenizers.pretrained.pretrained import Pretrained, read

TEXTS = [
    "It's gone",
    " they've gone ",
    "Größer CAFÉ 中文",
    "<s>say</s>ok </s> ok<tool> x <tool>[PAD]",
    "a <|user|> b<|end|> c <think> d",
]
LLAMA = {"tokenizer_class": "LlamaTokenizer"}
GPT2 = {"tokenizer_class": "GPT2Tokenizer", "unk_token": "<|end|>"}
GPT2 |= {"bos_token": "<|end|>", "eos_token": "<|end|>"}
PLAIN = {"tokenizer_class": "PreTrainedTokenizerFast"}
MARKERS = {"bos_token": "<s>", "eos_token": "</s>", "add_bos_token": False, "add_eos_token": True}
ADDED = {
    "added_tokens_decoder": {
        "9001": {"content": "<tool>", "lstrip": True, "normalized": False, "special": False},
        "9000": {"content": "<|user|>", "rstrip": True, "normalized": False, "special": True},
        "8999": {"content": "<|end|>", "normalized": False, "special": True},
    }
}


def folder_of(tmp_path, pretrained, config, model_type=None, **changes):
    files = {"tokenizer.json": pretrained.definition() | changes, "tokenizer_config.json": config}
    files |= {"config.json": {"model_type": model_type}} if model_type else {}
    write_files(tmp_path, {name: json.dumps(value) for name, value in files.items()})
    return str(tmp_path)


def assert_as_transformers(folder):
    from transformers import AutoTokenizer

    peer, pretrained = AutoTokenizer.from_pretrained(folder), Pretrained(read(folder).files)
    ours = pretrained.library(special_tokens=True)
    for texts in [*([text] for text in TEXTS), TEXTS[:2]]:
        own = {key: ours.encode(text).ids for key, text in zip("AB", texts, strict=False)}
        template = pretrained.template(pair=len(texts) == 2)
        made = [(id_, type_) for content, type_ in template for id_ in own.get(content, [content])]
        wanted = peer(*texts, return_token_type_ids=True)
        assert made == list(zip(wanted["input_ids"], wanted["token_type_ids"], strict=True))
    return pretrained, peer


@pytest.mark.parametrize(
    ("name", "config", "model_type"),
    [
        ("llama2", LLAMA, "llama"),
        ("llama2", LLAMA | {"legacy": False}, None),
        ("llama2", LLAMA | {"legacy": True}, "llama"),
        ("llama2", LLAMA | {"legacy": False}, "mistral"),
        ("llama2", LLAMA | {"add_prefix_space": False}, None),
        ("llama2", LLAMA | MARKERS, None),
        ("llama2", PLAIN | MARKERS | {"legacy": False}, None),
        ("llama2", {"tokenizer_class": "CodeLlamaTokenizer", "legacy": True}, None),
        ("llama3", LLAMA | {"legacy": False}, "llama"),
        ("qwen", PLAIN | ADDED | {"add_prefix_space": True}, None),
        ("qwen", PLAIN | {"pad_token": "[PAD]", "additional_special_tokens": ["<tool>"]}, None),
        ("qwen", GPT2 | ADDED | {"tokenizer_class": "Qwen2Tokenizer", "pad_token": None}, "qwen2"),
        ("prefix", GPT2, None),
        ("prefix", GPT2 | {"add_prefix_space": True, "add_bos_token": True}, "gpt2"),
        ("roberta", {"add_prefix_space": True}, "roberta"),
        ("roberta", {"tokenizer_class": "GPTNeoXTokenizer", "add_bos_token": True}, None),
        ("bert", {"do_lower_case": False}, "bert"),
        ("bert", {"strip_accents": False, "tokenize_chinese_chars": False}, "distilbert"),
        ("t5", {"legacy": False, "add_prefix_space": False}, "t5"),
    ],
)
def test_the_configuration_counts_where_it_does_there(model, tmp_path, name, config, model_type):
    assert_as_transformers(folder_of(tmp_path, model(name), config, model_type))


@pytest.mark.parametrize("name", ["bert", "t5"])
def test_a_class_has_its_markers_though_the_file_has_none(model, tmp_path, name):
    assert_as_transformers(folder_of(tmp_path, model(name), {}, name, post_processor=None))


def test_the_older_file_of_special_tokens_comes_first(model, tmp_path):
    write_files(tmp_path, {"special_tokens_map.json": '{"eos_token": "<|user|>"}'})
    folder = folder_of(tmp_path, model("qwen"), PLAIN | {"eos_token": "<|end|>"})
    pretrained, peer = assert_as_transformers(folder)
    assert pretrained.id_of("eos") == peer.eos_token_id


def test_smollm2_keeps_its_rule_for_digits(model):
    pieces = model("smollm2").library().pre_tokenizer.pre_tokenize_str("a  12")
    assert [piece for piece, _ in pieces] == ["a", "ĠĠ", "1", "2"]


def test_the_files_that_a_dataset_keeps_are_taken_as_they_are(model):
    file = model("llama2").files["tokenizer.json"]
    config = json.dumps(LLAMA | ADDED | {"legacy": False}).encode()
    kept = Pretrained({"tokenizer.json": file, "tokenizer_config.json": config})
    for text in TEXTS:
        wanted = Tokenizer.from_buffer(file).encode(text, add_special_tokens=False)
        assert kept.library(special_tokens=True).encode(text).ids == wanted.ids


def test_a_faulty_list_of_added_tokens_is_explained(model, tmp_path):
    folder = folder_of(tmp_path, model("qwen"), {"added_tokens_decoder": {"first": {}}})
    with pytest.raises(InputError, match=r"tokenizer_config\.json of .* is not valid"):
        read(folder)
