"""gigatoken encodes BPE about fifty times as fast as `tokenizers`, but not always alike.

It follows a later version of Unicode, and it knows neither a vocabulary that lacks bytes nor a
rule that isolates digits. It is given a definition that makes up for most of that, and the few
texts on which the two could still differ go to the library.
"""

import functools
import re
import threading
import unicodedata
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from lengthwise.transforms.columns import lists
from lengthwise.transforms.columns.arrays import Ints
from lengthwise.transforms.tokenizers.pretrained import characters
from lengthwise.transforms.tokenizers.pretrained.characters import BYTE_LEVEL, METASPACE
from lengthwise.transforms.tokenizers.pretrained.engines import Engine, library, redone
from lengthwise.transforms.tokenizers.pretrained.pretrained import TOKENIZER, Pretrained
from lengthwise.transforms.tokenizers.pretrained.rules import Rules

_BYTES_FOR_A_CACHE = 1 << 30
"""gigatoken remembers every word that it has seen, so it starts afresh after this much text."""
_ISOLATED_DIGITS = {"type": "Digits", "individual_digits": True}
_ADDED_TOKENS = re.compile(rb'"added_tokens"\s*:\s*(\[(?:[^]["]|"(?:[^"\\]|\\.)*+")*+\])')
"""This matches a list that holds no further list. A string in it may hold brackets."""
_UNSEEN, _SAFE, _UNSAFE = range(3)


def gigatoken(pretrained: Pretrained, rules: Rules, special_tokens: bool) -> Engine | None:
    """Returns None for a tokenizer that gigatoken refuses, or is not known to be exact for."""
    is_bytes = rules.model == "bpe" and not rules.prefix_space
    if not (is_bytes or (rules.model == "fallback_bpe" and _only_marks_spaces(pretrained))):
        return None
    try:
        return _Gigatoken(pretrained, rules, special_tokens)
    except (ValueError, RuntimeError):
        return None


def _only_marks_spaces(pretrained: Pretrained) -> bool:
    marks = (step.get("prepend") or step.get("content") for step in pretrained.steps("normalizer"))
    return all(mark == METASPACE for mark in marks)


class _Gigatoken:
    def __init__(self, pretrained: Pretrained, rules: Rules, special_tokens: bool) -> None:
        self._exact, self._rules = library(pretrained, special_tokens), rules
        self._splits_digits = pretrained.steps("pre_tokenizer")[:1] == [_ISOLATED_DIGITS]
        searched = {i: t for i, t in pretrained.added.items() if special_tokens or not t.special}
        # It finds the added tokens. A text with one that has any rule of its own is encoded again.
        self._doubtful_ids = [
            id_
            for id_, token in searched.items()
            if rules.model != "bpe" or token.lstrip or token.rstrip or token.single_word
        ]
        if pretrained.normalizer and any(token.normalized for token in searched.values()):
            raise ValueError("It would look for an added token before normalising the text.")
        added = {token.content: id_ for id_, token in searched.items()}
        changes: dict[str, Any] = {}
        if self._splits_digits:  # Added tokens are isolated in just the same way.
            added = {digit: pretrained.pieces[digit] for digit in "0123456789"} | added
            (changes["pre_tokenizer"],) = pretrained.steps("pre_tokenizer")[1:]
        if rules.model == "bpe" and (
            lacking := [char for char in BYTE_LEVEL if pretrained.piece_id(char) is None]
        ):
            stand_ins = {char: id_ for id_, char in enumerate(lacking, len(pretrained.tokens))}
            model = pretrained.definition()["model"]
            changes["model"] = model | {"vocab": model["vocab"] | stand_ins}
            self._doubtful_ids += stand_ins.values()
        self._definition = _definition(pretrained, added, changes)
        self._verdicts = np.full(0x110000, _UNSEEN, np.uint8)
        self._loading, self._bytes_seen = threading.Lock(), 0
        self._tokenizer = self._load()

    def __call__(self, texts: pa.Array) -> pa.Array:
        import awkward as ak

        data, offsets = lists.bytes_and_offsets(texts)
        with self._loading:
            if self._bytes_seen > _BYTES_FOR_A_CACHE:
                self._tokenizer, self._bytes_seen = self._load(), 0
            tokenizer, self._bytes_seen = self._tokenizer, self._bytes_seen + len(data)
        content = ak.contents.NumpyArray(data, parameters={"__array__": "byte"})
        strings = ak.contents.ListOffsetArray(
            ak.index.Index64(offsets), content, parameters={"__array__": "bytestring"}
        )
        rows = tokenizer.encode_batch(ak.Array(strings), parallel=False).layout
        values, splits = rows.content.data.view(np.int32), rows.offsets.data
        doubtful = lists.rows_with(self._unsafe_positions(data), offsets)
        if self._doubtful_ids:
            rare = np.flatnonzero(values >= min(self._doubtful_ids))
            rare = rare[np.isin(values[rare], self._doubtful_ids)]
            doubtful = np.union1d(doubtful, lists.rows_with(rare, splits))
        return redone(pa.LargeListArray.from_arrays(splits, values), doubtful, texts, self._exact)

    def _load(self) -> Any:
        from gigatoken import Tokenizer

        return Tokenizer.from_json(self._definition)

    def _unsafe_positions(self, data: Any) -> Ints:
        """Returns where in this UTF-8 the two libraries may treat a character differently."""
        places = np.flatnonzero(data >= 0x80 if self._rules.model == "bpe" else [])
        starts = places[data[places] >= 0xC0]
        points = np.frombuffer(str(data[places].data, "utf-8").encode("utf-32-le"), "<u4")
        for point in np.unique(points[self._verdicts[points] == _UNSEEN]).tolist():
            self._verdicts[point] = _UNSAFE if self._is_unsafe(chr(point)) else _SAFE
        return np.compress(self._verdicts[points] == _UNSAFE, starts)

    def _is_unsafe(self, char: str) -> bool:
        # Both libraries' patterns know at least the version of Unicode that Python knows.
        category = unicodedata.category(char)
        if category == "Cn" or (self._splits_digits and category[0] == "N"):
            return True
        if self._rules.normalizer != "nfc" or category[0] != "M":
            return False
        # The library's NFC follows Unicode 9, and neither reorders nor composes later marks.
        is_recent = unicodedata.combining(char) and ord(char) not in _marks_known_to_the_library()
        return bool(is_recent) or char > "\uffff"


_marks_known_to_the_library = functools.cache(characters.combining_classes)


def _definition(pretrained: Pretrained, added: dict[str, int], changes: dict[str, Any]) -> bytes:
    """Returns `tokenizer.json` with these changes, and with only these added tokens."""
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
    tokens = [{"id": id_, "content": content} | flags for content, id_ in added.items()]
    file = pretrained.files[TOKENIZER]
    if changes or not (listed := _ADDED_TOKENS.search(file)):
        return orjson.dumps(pretrained.definition() | changes | {"added_tokens": tokens})
    # Parsing and writing a whole large vocabulary would take a second.
    return b"".join([file[: listed.start(1)], orjson.dumps(tokens), file[listed.end(1) :]])
