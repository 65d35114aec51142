"""Tells an encoder such as BERT from other models, by its tokenizer's files.

The build uses it, and so does the reader of format 2, which did not record the answer.
"""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lengthwise.dataset.format.schema import MaskingIds
from lengthwise.dataset.format.vocabulary import Vocabulary

SCORE_NAMES = ("label", "labels", "score", "scores")
"""An embedding model learns from a kept number that has one of these names."""

_MASK_SPELLINGS = ("[MASK]", "<mask>")
_GENERATORS = "ForCausalLM|LMHeadModel|ForConditionalGeneration"
_GENERATORS_TOKENIZERS = "Bart|LED|Nllb|Pegasus|Gemma"
_POSITIONS_FROM_TWO = "roberta|camembert|mpnet|longformer|xmod|data2vec|luke"
_NO_LIMIT = 1 << 24
"""transformers writes a huge `model_max_length` where it knows of no limit."""


def with_encoder(vocabulary: Vocabulary, asset: Callable[[str], bytes]) -> Vocabulary:
    """Returns the vocabulary with `masking` and `max_length` set, if it is an encoder's.

    An encoder's tokenizer has a mask token, and puts a marker at both ends of its input. Gemma's
    has the token but no end marker. BART's has both, so the configuration must tell it apart.
    """

    def content(name: str) -> dict[str, Any]:
        return dict(json.loads(asset(name))) if name in vocabulary.assets else {}

    ends = [slot for slot, _ in vocabulary.pair[:1] + vocabulary.pair[-1:]]
    if not ends or any(isinstance(slot, str) for slot in ends):
        return vocabulary
    model = content("config.json")
    config = content("special_tokens_map.json") | content("tokenizer_config.json")
    if _generates(model, config):
        return vocabulary
    tokens = vocabulary.decode(asset(vocabulary.name))
    added = content("tokenizer.json").get("added_tokens", [])
    special = {token["content"]: token["id"] for token in added if token["special"]}
    named = config.get("mask_token")
    names = [named["content"] if isinstance(named, dict) else named] if named else _MASK_SPELLINGS
    known = {token: id_ for id_, token in enumerate(tokens)} if named else special
    mask_id = next((known[name] for name in names if name in known), None)
    if mask_id is None:
        return vocabulary
    special_ids = sorted({mask_id, *special.values(), *vocabulary.reserved_ids})
    masking = MaskingIds(mask_id=mask_id, special_ids=special_ids, vocab_size=len(tokens))
    return vocabulary.model_copy(
        update={"masking": masking, "max_length": length_limit(model, config)}
    )


def are_embedding_names(names: Sequence[str]) -> bool:
    """Returns whether texts have the names that the data sets of embedding models give them."""
    usual = r"anchor|(hard_)?(positive|negative)(_?\d+)?|neg|sentence_?[12]"
    return any(re.fullmatch(usual, name, re.IGNORECASE) for name in names)


def _generates(model: Mapping[str, Any], config: Mapping[str, Any]) -> bool:
    architectures = " ".join(model.get("architectures") or ())
    if model.get("is_encoder_decoder") or model.get("is_decoder"):
        return True
    if "ForMaskedLM" in architectures:
        return False
    return bool(
        re.search(_GENERATORS, architectures)
        or re.search(_GENERATORS_TOKENIZERS, config.get("tokenizer_class") or "")
    )


def length_limit(model: Mapping[str, Any], config: Mapping[str, Any]) -> int | None:
    """Returns the most tokens that a model takes, by its `config.json` and its tokenizer's."""
    positions = model.get("max_position_embeddings") or model.get("n_positions")
    if positions and re.search(_POSITIONS_FROM_TWO, model.get("model_type", "")):
        positions -= 2
    limits = positions, config.get("model_max_length")
    return min((n for n in limits if isinstance(n, int) and 0 < n < _NO_LIMIT), default=None)
