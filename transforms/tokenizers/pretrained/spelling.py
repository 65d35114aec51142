"""Translates a tokenizer's decoder into the text that each id stands for."""

from itertools import starmap

from lengthwise.transforms.tokenizers.detokenizer import Detokenizer, whole_token
from lengthwise.transforms.tokenizers.pretrained import characters
from lengthwise.transforms.tokenizers.pretrained.characters import METASPACE
from lengthwise.transforms.tokenizers.pretrained.pretrained import Pretrained
from lengthwise.transforms.tokenizers.pretrained.rules import is_byte_level
from lengthwise.transforms.tokenizers.pretrained.tables import BYTE_TOKEN

_JOINED = (".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re")
"""WordPiece's decoder puts no space before a token that starts with one of these."""


def detokenizer_of(pretrained: Pretrained) -> Detokenizer:
    """Returns how to decode ids, for a tokenizer that `rules_of` accepts."""
    if pretrained.outline["model"]["type"] == "WordPiece":
        return _wordpiece(pretrained)
    return (_byte_level if is_byte_level(pretrained) else _sentencepiece)(pretrained)


def _byte_level(pretrained: Pretrained) -> Detokenizer:
    def spelling(id_: int, token: str) -> bytes:
        return (id_ not in pretrained.added and characters.bytes_of(token)) or token.encode()

    return Detokenizer(list(starmap(spelling, enumerate(pretrained.tokens))), ())


def _wordpiece(pretrained: Pretrained) -> Detokenizer:
    prefix = pretrained.outline["model"]["continuing_subword_prefix"]
    tidy = (pretrained.outline["decoder"] or {}).get("cleanup")

    def spelling(token: str) -> bytes:
        if token.startswith(prefix):
            return token.removeprefix(prefix).encode()
        return (token if tidy and token.startswith(_JOINED) else f" {token}").encode()

    return Detokenizer(list(map(spelling, pretrained.tokens)), ("^ ",))


def _sentencepiece(pretrained: Pretrained) -> Detokenizer:
    steps, tokens = {step["type"]: step for step in pretrained.steps("decoder")}, pretrained.tokens
    if not steps:
        return Detokenizer([f" {token}".encode() if token else b"" for token in tokens], ("^ ",))
    if steps.get("Metaspace", {}).get("prepend_scheme") in ("always", "first"):
        return Detokenizer(list(map(str.encode, tokens)), (), space=METASPACE)
    has_bytes = "ByteFallback" in steps

    def spelling(token: str) -> bytes:
        if has_bytes and (byte := BYTE_TOKEN.fullmatch(token)):
            return min(bytes.fromhex(byte[1]), b"\xfe")  # Both 0xFE and 0xFF are always invalid.
        text = token.replace(METASPACE, " ").encode()
        return whole_token(text) if has_bytes and text else text

    removed = ("^ ",) if "Strip" in steps else ()
    return Detokenizer(list(map(spelling, tokens)), removed, has_byte_runs=has_bytes)
