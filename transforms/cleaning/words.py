"""Hashes the words of many texts at once, whatever their case, spacing and Unicode form.

A word is a run of letters, marks and digits. In a script without spaces, each character counts as
a word. Stored signatures depend on all of this, so it stays fixed.
"""

import unicodedata
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lengthwise.transforms.columns import lists
from lengthwise.transforms.columns.arrays import Ints

FACTOR = np.uint64(0x9E3779B97F4A7C15)
"""The hash of a run of words is a polynomial in this number."""
IDEOGRAPHS = (0x2E80, 0xA4CF), (0xF900, 0xFAFF), (0xFF66, 0xFF9F), (0x20000, 0x3FFFF)
"""These ranges hold Han and kana."""
UNSPACED_LETTERS = (0x0E00, 0x109F), (0x1780, 0x17FF)
"""These hold Thai, Lao, Tibetan, Burmese and Khmer."""

_UNSEEN, _SEPARATOR, _LETTER, _ALONE = range(4)
_KINDS = np.full(1 << 21, _UNSEEN, np.uint8)
_FOLDED = np.zeros(1 << 21, "<u4")
"""If a character has another case that is as long in UTF-8, this has the bytes of that."""
_IS_UNSTABLE = np.zeros(1 << 21, bool)
"""A text with such a character may have other words in the normal form NFKC."""
_HANGUL_LETTERS = range(0x1100, 0x1200)
_LOW_BYTES = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64)


class Words(NamedTuple):
    hashes: Any
    splits: Ints
    """Text `i` has the words from `splits[i]` up to `splits[i + 1]`."""

    def runs(self, size: int) -> Any:
        """Returns the hash of the `size` words from each word on, even across a text's end."""
        hashes = self.hashes.copy()
        for shift in range(1, size):
            hashes *= FACTOR
            hashes[:-shift] += self.hashes[shift:]
        return hashes

    def runs_at(self, starts: Ints, size: int) -> Any:
        hashes = self.hashes[starts]
        for shift in range(1, size):
            hashes = hashes * FACTOR + self.hashes[starts + shift]
        return hashes


class _Characters(NamedTuple):
    """The characters beyond ASCII, with the offset and the number of their bytes."""

    at: Ints
    sizes: Any
    points: Any


def words_of(texts: pa.Array) -> Words:
    """Takes a `large_binary` array. A word is hashed by its size and by up to 24 of its bytes."""
    data, offsets = lists.bytes_and_offsets(texts)
    characters = _characters(data)
    unstable = lists.rows_with(characters.at[_IS_UNSTABLE[characters.points]], offsets)
    if (normal := _normalized(texts, unstable)) is not texts:
        data, offsets = lists.bytes_and_offsets(normal)
        characters = _characters(data)
    size, is_letter = len(data), (data | 0x20) - ord("a") < 26
    folded, in_word = np.zeros(size + 8, np.uint8), np.zeros(size + 5, bool)
    np.bitwise_or(data, is_letter.view(np.uint8) * np.uint8(0x20), out=folded[:size])
    np.logical_or(is_letter, data - ord("0") < 10, out=in_word[:size])
    cuts = _beyond_ascii(characters, folded, in_word)
    in_word[size:] = False
    continues = np.zeros(len(in_word), bool)
    np.logical_and(in_word[1:], in_word[:-1], out=continues[1:])
    continues[offsets] = continues[cuts] = False
    starts = np.flatnonzero(in_word > continues)
    sizes = np.flatnonzero(in_word[:-1] > continues[1:]) + 1 - starts

    eights = np.ndarray(size + 1, "<u8", folded, strides=(1,))
    hashes = eights[starts] & _LOW_BYTES[np.minimum(sizes, 8)]
    long = np.flatnonzero(sizes > 8)
    at, rest = starts[long], sizes[long] - 8
    further = (eights[at + rest // 2] * FACTOR + eights[at + rest] + rest.view(np.uint64)) * FACTOR
    hashes[long] += further ^ further >> np.uint64(29)
    hashes *= FACTOR
    hashes ^= hashes >> np.uint64(32)
    return Words(hashes, starts.searchsorted(offsets))


def _characters(data: Any) -> _Characters:
    at = np.flatnonzero(data >= 0xC0) if data.max(initial=0) >= 0xC0 else np.zeros(0, np.int64)
    at = at[data[at] < 0xF8]
    lead = data[at].astype(np.int32)
    sizes = 2 + (lead >= 0xE0) + (lead >= 0xF0)
    points = lead & 0x7F >> sizes
    for place in (1, 2, 3):
        following = data.take(at + place, mode="clip") & 0x3F
        points = np.where(place < sizes, points << 6 | following, points)
    for point in np.unique(points[_KINDS[points] == _UNSEEN]).tolist():
        _IS_UNSTABLE[point] = _is_unstable(point)
        _FOLDED[point], _KINDS[point] = _described(point)
    return _Characters(at, sizes, points)


def _normalized(texts: pa.Array, rows: Ints) -> pa.Array:
    """Puts these rows in NFKC. Returns the same array if they are so already."""
    changed = {}
    for row, data in zip(rows.tolist(), texts.take(rows).to_pylist(), strict=True):
        text = data.decode(errors="surrogateescape")
        if (normal := unicodedata.normalize("NFKC", text)) != text:
            changed[row] = normal.encode(errors="surrogateescape")
    if not changed:
        return texts
    is_changed = pa.array(np.isin(np.arange(len(texts)), list(changed)))
    return pc.replace_with_mask(texts, is_changed, pa.array(changed.values(), texts.type))


def _is_unstable(point: int) -> bool:
    if point > 0x10FFFF:
        return False
    if unicodedata.category(char := chr(point))[0] == "M" or point in _HANGUL_LETTERS:
        return True
    normal = unicodedata.normalize("NFKC", char)
    return normal != char and any(unicodedata.category(c)[0] in "LMN" for c in char + normal)


def _beyond_ascii(characters: _Characters, folded: Any, in_word: Any) -> Ints:
    """Folds and marks the characters. Returns where those that stand alone start and end."""
    at, sizes, points = characters
    kinds, others = _KINDS[points], _FOLDED[points]
    for place in range(4):
        in_word[at[(place < sizes) & (kinds != _SEPARATOR)] + place] = True
        changed = np.flatnonzero((place < sizes) & (others > 0))
        folded[at[changed] + place] = others[changed] >> 8 * place & 0xFF
    return np.concatenate([at[kinds == _ALONE], (at + sizes)[kinds == _ALONE]])


def _described(point: int) -> tuple[int, int]:
    if point > 0x10FFFF or unicodedata.category(char := chr(point))[0] not in "LMN":
        return 0, _SEPARATOR
    if any(first <= point <= last for first, last in (*IDEOGRAPHS, *UNSPACED_LETTERS)):
        return 0, _ALONE
    own, other = char.encode(), char.casefold().encode()
    return int.from_bytes(other, "little") if own != other and len(own) == len(
        other
    ) else 0, _LETTER
