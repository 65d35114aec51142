"""Encodes conversations with a quick engine, which gives no offsets.

Each token of a byte-level BPE stands for a known number of the text's bytes, so the offsets follow
from the ids. A text whose tokens do not add up to its bytes is left to the library.
"""

import unicodedata
from collections.abc import Mapping, Sequence
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from lengthwise.transforms.chat.turns import Rendered
from lengthwise.transforms.columns import lists
from lengthwise.transforms.tokenizers.pretrained.engines import Engine
from lengthwise.transforms.tokenizers.pretrained.pretrained import Pretrained
from lengthwise.transforms.tokenizers.pretrained.rules import Rules

_ALIAS_BYTES, _ALIAS_LEAD = 4, 0xF1
"""In UTF-8, the alias of a special token has this size and this first byte."""


class EncodedChat(NamedTuple):
    ids: npt.NDArray[np.integer]
    loss_mask: npt.NDArray[np.bool_]


class ByteEncoder:
    def __init__(self, pretrained: Pretrained, aliases: Mapping[str, str], engine: Engine) -> None:
        self._engine, self._is_nfc = engine, pretrained.normalizer is not None
        self._sizes = np.fromiter(map(len, pretrained.tokens), np.int64)
        by_alias = []
        for id_, token in pretrained.added.items():
            self._sizes[id_] = _ALIAS_BYTES if token.special else len(token.content.encode())
            if token.special:
                by_alias.append((int.from_bytes(aliases[token.content].encode()), id_))
        self._aliases, self._alias_ids = np.array([*sorted(by_alias), (1 << 32, 0)], np.int64).T

    @staticmethod
    def suits(pretrained: Pretrained, rules: Rules) -> bool:
        strips = any(token.lstrip or token.rstrip for token in pretrained.added.values())
        return rules.model == "bpe" and not (rules.prefix_space or strips)

    def encode(self, examples: Sequence[Rendered]) -> list[EncodedChat | None]:
        """A token is in the loss if any of its bytes is in one of the spans."""
        data, offsets = lists.bytes_and_offsets(
            pa.array([example.text for example in examples], pa.large_string())
        )
        starts = np.flatnonzero(data == _ALIAS_LEAD)
        codes = data[starts[:, None] + np.arange(_ALIAS_BYTES)].view(">u4").ravel()
        found = self._aliases.searchsorted(codes)
        starts, found = (each[self._aliases[found] == codes] for each in (starts, found))
        # The values alternate between a text and an alias, which is empty at an example's end.
        edges = np.sort(np.concatenate([starts, starts + _ALIAS_BYTES, offsets[:-1], offsets[1:]]))
        buffers = [None, pa.py_buffer(edges), pa.py_buffer(data)]
        both = pa.Array.from_buffers(pa.large_binary(), len(edges) - 1, buffers)
        encoded = self._engine(both.take(np.arange(0, len(both), 2)))
        ends = np.cumsum(encoded.value_lengths())
        is_alias = edges[2::2] > edges[1:-1:2]
        ids = np.insert(encoded.flatten().to_numpy(), ends[:-1][is_alias], self._alias_ids[found])
        splits = np.append(0, (ends + np.append(0, is_alias.cumsum()))[np.append(~is_alias, True)])

        positions = np.zeros(len(ids) + 1, np.int64)
        self._sizes.take(ids).cumsum(out=positions[1:])
        is_whole = np.diff(positions[splits]) == np.diff(offsets)
        spans = list(map(_byte_spans, examples))
        rows = np.repeat(np.arange(len(examples)), list(map(len, spans)))
        bounds = np.fromiter(chain.from_iterable(spans), np.int64) + positions[splits[rows]]
        first, stop = bounds[np.repeat(is_whole, list(map(len, spans)))].reshape(-1, 2).T
        changes = np.zeros(len(ids) + 1, np.int8)
        np.add.at(changes, positions.searchsorted(first, "right") - 1, 1)
        np.add.at(changes, positions.searchsorted(stop), -1)
        mask = changes.cumsum(dtype=np.int8) > 0
        return [
            EncodedChat(ids[start:end], mask[start:end]) if ok and self._is_normal(text) else None
            for (start, end), ok, (text, *_) in zip(
                pairwise(splits.tolist()), is_whole.tolist(), examples, strict=True
            )
        ]

    def _is_normal(self, text: str) -> bool:
        return not self._is_nfc or unicodedata.is_normalized("NFC", text)


def _byte_spans(example: Rendered) -> list[int]:
    """Returns the start and the end of each span that is not empty, in bytes."""
    edges = [0, *(edge for span in example.spans if span[0] < span[1] for edge in span)]
    text = example.text
    sizes = (len(text[a:b].encode()) - len(text[b:a].encode()) for a, b in pairwise(edges))
    return list(accumulate(sizes))
