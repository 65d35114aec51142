import functools
import json

import pytest
from support import skip_if_offline
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, trainers
from tokenizers import pre_tokenizers as pre
from tokenizers.processors import TemplateProcessing

from lengthwise.transforms.tokenizers import cuts, slicing
from lengthwise.transforms.tokenizers.pretrained import patterns, pretrained

MODELS = {
    "gpt2": "openai-community/gpt2",
    "roberta": "FacebookAI/roberta-base",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "bert": "google-bert/bert-base-uncased",
    "t5": "google-t5/t5-small",
}
SPLIT_PATTERNS = {
    "o200k": [patterns.O200K],
    "tekken": [patterns.TEKKEN],
    "qwen3.5": [patterns.QWEN3_5],
    # The published file has line breaks in its pattern, and not their escapes.
    "deepseek": [pattern.replace(r"\r\n", "\r\n") for pattern in patterns.DEEPSEEK],
}
_LESSON = [
    "It's 12345 o'clock, I'LL say;\r\n\r\n\tthey've   gone...\n  \n ok?\n",
    "größer café naïve 한국어 ไทย 中文。 🙂🙂 ٣٤٥ ½² aaaaaaaaaaa      \u00a0\u3000x !!!\n\n",
    "def f(x):\n        return x_1 + 2024 # 'tis\n",
]


def _trained(splitters, normalizer=None, added=(), **options):
    """It learns every piece of the lesson whole, so that a wrong cut changes the ids."""
    tokenizer = Tokenizer(models.BPE(**options))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre.Sequence(splitters)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.train_from_iterator(
        _LESSON, trainers.BpeTrainer(initial_alphabet=pre.ByteLevel.alphabet())
    )
    tokenizer.add_special_tokens([AddedToken("<|end|>", rstrip=True, special=True), "<|user|>"])
    tokenizer.add_tokens(list(added))
    return json.loads(tokenizer.to_str())


def _with_pattern(*in_turn):
    splitters = (pre.Split(Regex(pattern), "isolated") for pattern in in_turn)
    return [*splitters, pre.ByteLevel(add_prefix_space=False, use_regex=False)]


def _like_llama2():
    """BPE on whole texts, with bytes for the characters that it lacks."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    steps = decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1)])
    special = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = trainers.BpeTrainer(vocab_size=370, special_tokens=special)
    tokenizer.train_from_iterator(_LESSON, trainer)
    tokenizer.post_processor = TemplateProcessing("<s> $A", "<s> $A <s>:1 $B:1", [("<s>", 1)])
    definition = json.loads(tokenizer.to_str())
    return definition | {"added_tokens": definition["added_tokens"][:3]}


def _made(name):
    if name in SPLIT_PATTERNS:
        return _trained(_with_pattern(*SPLIT_PATTERNS[name]))
    if name == "llama2":
        return _like_llama2()
    if name == "llama3":
        definition = _trained(_with_pattern(patterns.LLAMA3), ignore_merges=True)
        del definition["model"]["merges"][5::7]  # Some tokens can then be found only whole.
        return definition
    if name == "qwen":
        added = [AddedToken(text, normalized=False) for text in ("<think>", "</think>")]
        return _trained(_with_pattern(patterns.QWEN), normalizers.NFC(), added)
    added = [
        AddedToken("<think>", lstrip=True, normalized=False),
        *(AddedToken(text, normalized=True) for text in ("ab", "abc", "bcd", "é.")),
    ]
    return _trained([pre.ByteLevel(add_prefix_space=True)], added=added)


@pytest.fixture
def use_small_slices(monkeypatch):
    """Once it is called, the graph takes a few words at a time."""

    def use():
        monkeypatch.setattr(cuts, "BYTES_AT_ONCE", 61)
        slicing._traced.cache_clear()

    yield use
    slicing._traced.cache_clear()


@pytest.fixture(scope="session")
def model():
    """Takes one of `MODELS` or `SPLIT_PATTERNS`, "llama2", "llama3", "qwen" or "prefix"."""

    @functools.cache
    def get(name):
        if name in MODELS:
            skip_if_offline()
            return pretrained.read(f"hf://{MODELS[name]}")
        return pretrained.Pretrained({"tokenizer.json": json.dumps(_made(name)).encode()})

    return get
