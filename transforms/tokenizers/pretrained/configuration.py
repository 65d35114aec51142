"""Applies what `tokenizer_config.json` changes about a tokenizer, as transformers 5 does.

There a tokenizer's class decides which keys count. `add_bos_token` and `add_eos_token` never do
beside a `tokenizer.json`. Some classes also replace the file's splitting rules with their own,
which loses SmolLM2's rule for digits, among others. That is not done here.
"""

import json
from collections.abc import Mapping
from typing import Any

from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, processors

Config = Mapping[str, Any]

_MODEL_TYPES = {
    "Bert": "bert convbert distilbert electra ernie layoutlm megatron-bert nomic_bert squeezebert",
    "GPT2": "codegen dbrx gpt2 gpt_neo gptj opt phi starcoder2",
    "GPTNeoX": "falcon_mamba gpt_neox mamba mamba2 mpt olmo olmoe rwkv xlstm",
    "Qwen2": "qwen2 qwen2_moe qwen3 qwen3_moe qwen3_next",
    "Roberta": "bart data2vec-text longformer roberta",
    "XLMRoberta": "xlm-roberta xmod",
    "T5": "mt5 t5",
    "Gemma": "gemma gemma2 gemma3 gemma3_text",
    "Llama": "",
    "CodeLlama": "",
}
"""This lists the known tokenizer classes, with the model types that use each by default."""
_SAME_AS = dict.fromkeys(("ConvBert", "DistilBert", "Electra", "MobileBert"), "Bert")
_SAME_AS |= dict.fromkeys(("Bart", "Longformer"), "Roberta")
_FOLLOW_THE_FILE = (
    "arctic aria ernie4_5 ernie4_5_moe gpt_bigcode granite granitemoe granitemoehybrid internlm2 "
    "internlm3 jamba llava llava_next minicpm3 ministral ministral3 mistral mistral3 mixtral "
    "modernbert nemotron olmo2 olmo3 persimmon phi3 phi3_v phimoe pixtral smolvlm stablelm umt5"
)
"""For these types of model transformers disregards the class that the configuration names."""

_TEMPLATES = {
    "Bert": ("cls $A sep", "cls $A sep $B:1 sep:1"),
    "Roberta": ("cls $A sep", "cls $A sep sep $B:0 sep"),
    "XLMRoberta": ("bos $A eos", "bos $A eos eos $B:0 eos"),
    "T5": ("$A eos", "$A eos $B:0 eos"),
    "CodeLlama": ("bos $A", "bos $A bos:1 $B:1"),
    "GPTNeoX": ("$A", "$A $B:1"),
}
"""These classes ignore the file's markers, and use these templates for one text and a pair."""
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
_NAMED = ("bos", "eos", "unk", "sep", "pad", "cls", "mask")


def configured(tokenizer: Tokenizer, config: Config, model_config: Config) -> Tokenizer:
    """Returns the tokenizer with the configuration applied. It may modify `tokenizer` itself."""
    kind = _class_of(tokenizer, config, model_config)
    tokenizer = _with_added_tokens(tokenizer, config, replace=kind is not None)
    prefix_space = config.get("add_prefix_space")
    if kind in ("Llama", "CodeLlama"):
        legacy = kind == "Llama" and config.get("legacy")
        scheme = "never" if prefix_space is False else "always" if legacy else "first"
        tokenizer.normalizer = None
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
        steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
        tokenizer.decoder = decoders.Sequence(
            steps + [decoders.Strip(" ", 1)] * (scheme != "never")
        )
    for step in _steps(tokenizer.pre_tokenizer):
        if kind and isinstance(step, pre_tokenizers.ByteLevel):
            step.add_prefix_space = bool(prefix_space)
        if kind == "XLMRoberta" and isinstance(step, pre_tokenizers.Metaspace):
            step.prepend_scheme = "always" if config.get("add_prefix_space", True) else "never"
    if kind == "Bert" and hasattr(normalizer := tokenizer.normalizer, "handle_chinese_chars"):
        normalizer.lowercase = config.get("do_lower_case", True)
        normalizer.strip_accents = config.get("strip_accents")
        normalizer.handle_chinese_chars = config.get("tokenize_chinese_chars", True)
    if kind in _TEMPLATES:
        _set_markers(tokenizer, config, kind)
    return tokenizer


def has_default_bos(tokenizer: Tokenizer, config: Config, model_config: Config) -> bool:
    """Returns whether the tokenizer's class has a `bos_token` where its files name none."""
    return _class_of(tokenizer, config, model_config) not in (None, "Bert", "Qwen2", "T5")


def _class_of(tokenizer: Tokenizer, config: Config, model_config: Config) -> str | None:
    """Returns the tokenizer's class name without "Tokenizer", or None to follow the file."""
    model_type = model_config.get("model_type")
    usual = next((k for k, types in _MODEL_TYPES.items() if model_type in types.split()), None)
    named = config.get("tokenizer_class") or model_config.get("tokenizer_class")
    if model_type in _FOLLOW_THE_FILE.split():
        return None
    if not named or model_type == "qwen2":
        return usual
    kind = named.removesuffix("Fast").removesuffix("Tokenizer")
    is_byte_level = any(
        isinstance(step, pre_tokenizers.ByteLevel) for step in _steps(tokenizer.pre_tokenizer)
    )
    if "Llama" in kind and (is_byte_level or not isinstance(tokenizer.model, models.BPE)):
        return None
    return kind if kind in _MODEL_TYPES else _SAME_AS.get(kind)


def _steps(pre_tokenizer: Any) -> list[Any]:
    is_sequence: bool = isinstance(pre_tokenizer, pre_tokenizers.Sequence)
    return list(pre_tokenizer) if is_sequence else [pre_tokenizer]


def _with_added_tokens(tokenizer: Tokenizer, config: Config, *, replace: bool) -> Tokenizer:
    """Adds the configuration's tokens. With `replace`, its list replaces that of the file."""
    listed = sorted(config.get("added_tokens_decoder", {}).items(), key=lambda kv: int(kv[0]))
    tokens = [_added_token(token) for _, token in listed]
    known = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
    if replace and "added_tokens_decoder" in config and known - {t.content for t in tokens}:
        definition = json.loads(tokenizer.to_str()) | {"added_tokens": []}
        tokenizer, known = Tokenizer.from_str(json.dumps(definition)), set()
    known |= {token.content for token in tokens}

    extra = config.get("extra_special_tokens") or config.get("additional_special_tokens") or []
    named = [config.get(f"{role}_token") for role in _NAMED]
    for given in filter(None, [*named, *(extra.values() if isinstance(extra, dict) else extra)]):
        flags = {"content": given} if isinstance(given, str) else given
        if flags["content"] not in known:
            tokens.append(_added_token(flags | {"special": True}))
            known.add(flags["content"])
    present = set(map(repr, tokenizer.get_added_tokens_decoder().values()))
    if new := [token for token in tokens if repr(token) not in present]:
        tokenizer.add_tokens(new)
    return tokenizer


def _added_token(given: Config) -> AddedToken:
    return AddedToken(given["content"], **{flag: given[flag] for flag in _FLAGS if flag in given})


def _set_markers(tokenizer: Tokenizer, config: Config, kind: str) -> None:
    first, last = ("[CLS]", "[SEP]") if kind == "Bert" else ("<s>", "</s>")
    single, pair = _TEMPLATES[kind]
    markers = []
    for role, usual in (("cls", first), ("bos", first), ("sep", last), ("eos", last)):
        if role in pair:
            given = config.get(f"{role}_token") or usual
            name = given if isinstance(given, str) else given["content"]
            if (id_ := tokenizer.token_to_id(name)) is None:
                raise ValueError(f"its {role}_token {name!r} is not in the vocabulary")
            markers.append({"id": role, "ids": [id_], "tokens": [name]})
    tokenizer.post_processor = processors.TemplateProcessing(single, pair, markers)
