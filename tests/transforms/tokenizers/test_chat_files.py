"""A model's files give a conversation the template and the variables that transformers does."""

import json

import pytest
from chats import encoder, examples, messages
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from lengthwise.transforms.tokenizers.pretrained import pretrained

TURNS = (
    "{% for m in messages %}{{ m.role }}:{{ m.content }}<end>{% endfor %}"
    "{{ 'assistant:' if add_generation_prompt }}"
)
DEFAULT = "{{ bos_token }}{% for d in documents or [] %}{{ d.title }}={{ d.text }};{% endfor %}"
DEFAULT += TURNS
TOOL_USE = "{% for tool in tools %}{{ tool.function.name }}!{% endfor %}" + TURNS
CHAT = messages([("user", "a"), ("assistant", "b")] * 2)
TOOLS = [{"type": "function", "function": {"name": "tide"}}]


def assert_as_in_transformers(folder, config, **settings):
    from transformers import AutoTokenizer

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({token: id_ for id_, token in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|endoftext|>", "<end>", "<s>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": DEFAULT} | config
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    ((ids, _),) = examples(encoder(pretrained.read(str(folder))), CHAT, **settings)
    peer = AutoTokenizer.from_pretrained(folder)
    assert ids == peer.apply_chat_template(CHAT, **settings)["input_ids"]
    return peer.decode(ids)


@pytest.mark.parametrize(
    ("config", "start"),
    [
        ({}, "user"),
        ({"bos_token": None, "cls_token": "<s>"}, "user"),
        ({"cls_token": "<s>"}, "user"),
        ({"tokenizer_class": "Qwen2Tokenizer"}, "user"),
        ({"tokenizer_class": "GPT2Tokenizer", "unk_token": "<end>"}, "<|endoftext|>"),
        ({"bos_token": "<s>"}, "<s>"),
    ],
    ids=str,
)
def test_no_bos_token_is_invented(tmp_path, config, start):
    (tmp_path / "config.json").write_text('{"bos_token_id": 256}')
    assert assert_as_in_transformers(tmp_path, config).startswith(start)


@pytest.mark.parametrize("tools", [None, TOOLS], ids=bool)
@pytest.mark.parametrize("in_files", [False, True])
def test_tools_choose_the_template_for_them(tmp_path, in_files, tools):
    named = [{"name": "default", "template": DEFAULT}, {"name": "tool_use", "template": TOOL_USE}]
    if in_files:
        (tmp_path / "chat_template.jinja").write_text(DEFAULT)
        (tmp_path / "additional_chat_templates").mkdir()
        (tmp_path / "additional_chat_templates/tool_use.jinja").write_text(TOOL_USE)
    text = assert_as_in_transformers(
        tmp_path, {} if in_files else {"chat_template": named}, tools=tools
    )
    assert text.startswith("tide!") == bool(tools)


def test_the_template_gets_the_documents(tmp_path):
    documents = [{"title": "Tides", "text": "Twice a day"}, {"title": "Moon", "text": "Far"}]
    assert assert_as_in_transformers(tmp_path, {}, documents=documents).startswith("Tides=Twice")
