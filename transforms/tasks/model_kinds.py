"""A tokenizer's files tell the kind of its model: what it learns, and whether it can be packed."""

import itertools
import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lengthwise.dataset.errors import InputError
from lengthwise.dataset.format.encoders import length_limit, with_encoder
from lengthwise.dataset.format.schema import SpanIds
from lengthwise.dataset.format.vocabulary import ModelKind, Vocabulary
from lengthwise.transforms.options.catalog import FROM_FILE
from lengthwise.transforms.options.spec import Spec

_ENCODER_DECODERS = r"t5$|bart|pegasus|marian|m2m|nllb|^led$|prophetnet|blenderbot"
"""This matches their model types, and the classes of their tokenizers."""
_SHARED_MASKS = ("<mask>", "<mask_2>")
"""Encoder-decoders have these too. BART's tokenizer.json is the same as RoBERTa's."""
_T5_LENGTH = 512
"""T5 has no limit, but was trained on this length."""


def with_model(vocabulary: Vocabulary, asset: Callable[[str], bytes]) -> Vocabulary:
    """Returns the vocabulary with all that its files tell about the model, unless it has that."""
    if vocabulary.tokenizer != FROM_FILE or vocabulary.model_kind:
        return vocabulary
    if vocabulary.masking:  # The dataset was built for an encoder, and that is one of its settings.
        return vocabulary.model_copy(update={"model_kind": "encoder"})
    model, config = (
        dict(json.loads(asset(name))) if name in vocabulary.assets else {}
        for name in ("config.json", "tokenizer_config.json")
    )
    # The tokenizers of encoders and of encoder-decoders all end their input with a marker.
    ends_input = any(isinstance(slot, int) for slot, _ in vocabulary.pair[-1:])
    tokens = vocabulary.decode(asset(vocabulary.name)) if ends_input else []
    sentinels, as_encoder = _sentinels(tokens), with_encoder(vocabulary, asset)
    kind = _kind(model, config, tokens, bool(sentinels), bool(as_encoder.masking))
    changes: dict[str, Any] = {"model_kind": kind, "max_length": length_limit(model, config)}
    if kind != "encoder_decoder":
        return as_encoder.model_copy(update=changes)
    start = model.get("decoder_start_token_id")
    changes["decoder_start"] = start if isinstance(start, int) else None
    if sentinels and vocabulary.eos is not None:
        changes["decoder_start"] = start = start if isinstance(start, int) else vocabulary.pad
        markers = {*(vocabulary.opening or ()), *(vocabulary.closing or ()), vocabulary.eos}
        changes["max_length"] = changes["max_length"] or _T5_LENGTH
        changes["spans"] = SpanIds(
            sentinel_ids=sentinels,
            marker_ids=sorted(markers),
            start_id=start,
            end_id=vocabulary.eos,
        )
    return vocabulary.model_copy(update=changes)


def _kind(
    model: Mapping[str, Any],
    config: Mapping[str, Any],
    tokens: Sequence[str],
    has_sentinels: bool,
    fits_encoder: bool,
) -> ModelKind:
    tokenizer_class = re.sub("Tokenizer(Fast)?$", "", config.get("tokenizer_class") or "")
    is_described = bool(model.get("model_type") or model.get("architectures"))
    name = model.get("model_type") or tokenizer_class.lower()
    is_causal = "ForCausalLM" in " ".join(model.get("architectures") or ())
    if model.get("is_encoder_decoder") or (re.search(_ENCODER_DECODERS, name) and not is_causal):
        return "encoder_decoder"
    if not is_described and has_sentinels:
        return "encoder_decoder"
    if not is_described and tokenizer_class != "Gemma" and any(m in tokens for m in _SHARED_MASKS):
        return "unknown"
    return "encoder" if fits_encoder else "decoder"


def _sentinels(tokens: Sequence[str]) -> list[int]:
    """Returns the ids of `<extra_id_0>` and those that follow. mT5 puts a space before each."""
    known = {token.lstrip("▁"): id_ for id_, token in enumerate(tokens) if "<extra_id_" in token}
    names = (f"<extra_id_{number}>" for number in itertools.count())
    return [known[name] for name in itertools.takewhile(known.__contains__, names)]


_LAYER_LISTS = ("layer_types", "layers_block_type", "block_types")
_LAYERS = {
    "linear": "linear attention",
    "conv": "convolutions",
    "mamba|hybrid": "state-space or convolutional layers",
    "recurrent|lstm": "recurrent layers",
    "compressed": "attention to compressed blocks of tokens",
}
"""Each pattern of a layer's type maps to what the user is told."""
_SETTINGS = {
    r"linear_(conv|key|attn|num)_\w+|attn_type_list": "linear attention",
    r"(mamba|ssm)_\w+|state_size": "state-space layers",
    r"conv_(L_cache|kernel|kernel_size)": "convolutions",
    r"lru_width": "recurrent layers",
}
"""These keys tell the layers of a configuration that does not list them."""
_MODEL_TYPES = {
    r"bloom|mpt|jais": "ALiBi in place of position ids",
    r"rwkv.*|xlstm|xlnet": "recurrent layers",
}


def check_packing(spec: Spec, assets: Mapping[str, bytes]) -> None:
    """Raises `InputError` if packed examples would leak into each other in this model."""
    if not spec.pack or spec.force_pack or "config.json" not in assets:
        return
    if cause := leak_of(json.loads(assets["config.json"])):
        raise InputError(
            f"The model of {spec.like or spec.tokenizer_file} has {cause}, so each example of a "
            "packed row would see those before it. Use buckets instead of --pack, or add "
            "--force-pack if your model or its kernels keep the examples apart."
        )


def leak_of(config: Mapping[str, Any]) -> str | None:
    """Returns what a model has that carries one example into the next, if it has anything."""
    for key in ("text_config", "llm_config", "language_config", "thinker_config"):
        if isinstance(config.get(key), dict):  # The other parts read pictures or sound.
            return leak_of(config[key])
    attention = {**config, **(config.get("attn_config") or {})}
    if attention.get("alibi") or config.get("position_embedding_type") == "alibi":
        return "ALiBi in place of position ids"
    layers = " ".join(str(layer) for key in _LAYER_LISTS for layer in config.get(key) or ())
    settings = [] if layers else [key for key in config if config[key]]
    causes = [
        *(cause for name, cause in _LAYERS.items() if re.search(name, layers)),
        *(cause for name, cause in _SETTINGS.items() for k in settings if re.fullmatch(name, k)),
        *(
            cause
            for name, cause in _MODEL_TYPES.items()
            if re.fullmatch(name, config.get("model_type") or "")
        ),
    ]
    return next(iter(causes), None)
