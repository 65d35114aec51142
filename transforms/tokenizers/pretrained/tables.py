"""Writes a tokenizer's lookup tables to one file that core TensorFlow can parse.

Each of `TYPES` has a line of keys and a line of values, with a comma after each item. Numbers are
decimal, and strings are in URL-safe base64. A file may end before the tables that it has no use
for, so new tables go last.
"""

import base64
import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import normalizers

from lengthwise.transforms.tokenizers.pretrained import characters, charsmap
from lengthwise.transforms.tokenizers.pretrained.characters import METASPACE
from lengthwise.transforms.tokenizers.pretrained.pretrained import Pretrained
from lengthwise.transforms.tokenizers.pretrained.rules import added_content, is_byte_level

TYPES: dict[str, tuple[type, type]] = {
    "ids": (bytes, int),  # This has those of the model's own tokens that are looked up as text.
    "added": (bytes, int),
    "merges": (int, int),  # This maps a pair of ids to the pair of its rank and its result.
    "images": (int, bytes),  # This has the normalised or decomposed text of a code point.
    "combining": (int, int),
    "compositions": (int, int),
    "scores": (int, int),  # This maps an id to the bits of its 64-bit float score.
    "charsmap": (bytes, bytes),
}
PAIR = 1 << 32
"""A pair of numbers is stored as one number: `first * PAIR + second`."""
BYTE_TOKEN = re.compile("<0x([0-9A-F]{2})>")

_Table = tuple[Collection[Any], Collection[Any]]
"""A table is its keys and its values."""


def tables_file(pretrained: Pretrained) -> bytes:
    """Returns the file of tables, for a tokenizer that `rules_of` accepts."""
    model = {"BPE": _bpe, "WordPiece": _wordpiece, "Unigram": _unigram}
    tables = model[pretrained.outline["model"]["type"]](pretrained) | _normalizer(pretrained)
    # A special token may be left as text, so another token with its spelling takes precedence.
    added = sorted(pretrained.added.items(), key=lambda item: not item[1].special)
    tables["added"] = _table({added_content(pretrained, t).encode(): id_ for id_, t in added})
    return b"".join(
        _line(items, type_)
        for name, types in TYPES.items()
        for items, type_ in zip(tables.get(name, ((), ())), types, strict=True)
    )


def _table(entries: Mapping[Any, Any]) -> _Table:
    """Sorts the entries, so that a tokenizer always has the same file."""
    keys = sorted(entries)
    return keys, list(map(entries.__getitem__, keys))


def _line(items: Collection[Any], type_: type) -> bytes:
    if type_ is bytes:
        return b",".join([*map(base64.urlsafe_b64encode, items), b"\n"])
    numbers = pa.array(items, pa.int64()).cast(pa.string())
    joined = pc.binary_join(pa.ListArray.from_arrays([0, len(numbers)], numbers), ",")
    return bytes(joined[0].as_buffer()) + (b",\n" if len(numbers) else b"\n")


def _bpe(pretrained: Pretrained) -> dict[str, _Table]:
    vocab, whole = pretrained.pieces, pretrained.outline["model"]["ignore_merges"]
    if is_byte_level(pretrained):
        tokens = {t: id_ for t, id_ in vocab.items() if whole or len(t) == 1}
        spelt = zip(map(characters.bytes_of, tokens), tokens.values(), strict=True)
        ids = _table({token: id_ for token, id_ in spelt if token is not None})
    else:
        ids = _spaced({t: id_ for t, id_ in vocab.items() if len(t) == 1 or BYTE_TOKEN.match(t)})
    left, right = pretrained.merges()
    parts = pa.concat_arrays([left, right, pc.binary_join_element_wise(left, right, "")])
    rows = pc.index_in(parts, pa.array(list(vocab), pa.string())).to_numpy()
    first, second, result = np.fromiter(vocab.values(), np.int64)[rows].reshape(3, -1)
    # A pair that is listed twice has the later rank.
    pairs, from_end = np.unique((first * PAIR + second)[::-1], return_index=True)
    ranks = len(result) - 1 - from_end
    return {"ids": ids, "merges": (pairs, ranks * PAIR + result[ranks])}


def _wordpiece(pretrained: Pretrained) -> dict[str, _Table]:
    return {"ids": _table({token.encode(): id_ for token, id_ in pretrained.pieces.items()})}


def _unigram(pretrained: Pretrained) -> dict[str, _Table]:
    scores = np.array([score for _, score in pretrained.outline["model"]["vocab"]], np.float64)
    return {
        "ids": _spaced(pretrained.pieces),
        "scores": (np.arange(len(scores)), scores.view(np.int64)),
    }


def _spaced(vocab: Mapping[str, int]) -> _Table:
    """The graph writes `METASPACE` as a space. No text reaches a token that has a real space."""
    reachable = ((token, id_) for token, id_ in vocab.items() if " " not in token)
    return _table({token.replace(METASPACE, " ").encode(): id_ for token, id_ in reachable})


def _normalizer(pretrained: Pretrained) -> dict[str, _Table]:
    first = next(iter(pretrained.steps("normalizer")), {"type": None})
    if first["type"] == "BertNormalizer":
        return {"images": _table(characters.images(pretrained.normalizer))}
    if first["type"] == "NFC":
        images = characters.images(normalizers.NFD(), characters.decomposable())
        pairs = characters.compositions(images)
        return {
            "images": _table(images),
            "combining": _table(characters.combining_classes()),
            "compositions": _table({a * PAIR + b: point for (a, b), point in pairs.items()}),
        }
    if first["type"] == "Precompiled":
        entries = charsmap.replacements(base64.b64decode(str(first["precompiled_charsmap"])))
        texts = {key.decode(): image for key, image in entries.items()}
        images = {ord(text): image for text, image in texts.items() if len(text) == 1}
        return {"images": _table(images), "charsmap": _table(entries)}
    return {}
