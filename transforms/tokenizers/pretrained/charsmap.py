"""Describes SentencePiece's `Precompiled` normalizer as the `tokenizers` library applies it.

The library divides a text into grapheme clusters. If a cluster of at most `SHORT_CLUSTER` bytes
starts with a key of the map, the shortest such key's value replaces the whole cluster. Every other
cluster is mapped character by character.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from tokenizers import normalizers

from lengthwise.transforms.tokenizers.pretrained import characters, disk_cache

SHORT_CLUSTER = 5
_HAS_LEAF, _IS_VALUE = 1 << 8, 1 << 31
"""The map is a double-array trie of 32-bit units, which have these flags."""

_ACCENT, _JOINER, _PICTOGRAPH = "\u0301", "\u200d", "\u00a9"
_CONSONANT, _VIRAMA = "\u0915", "\u094d"
_PROBED = (range(0x3400), range(0xA000, 0xAC00), range(0xF900, 0x20000), range(0xE0000, 0xE1000))
"""The other code points are Han, Hangul, private or unassigned."""


class GraphemeClasses(NamedTuple):
    """Holds the classes of characters that Unicode's rules for clusters, in UAX #29, name."""

    control: str
    prepend: str
    extend: str
    pictograph: str
    emoji_extend: str
    consonant: str
    linker: str
    conjunct_extend: str


def replacements(charsmap: bytes) -> dict[bytes, bytes]:
    """Returns the entries that the library can use, so no key is the start of another."""
    size = int.from_bytes(charsmap[:4], "little")
    units = np.frombuffer(charsmap, "<u4", size // 4, 4).astype(np.int64)
    values, offsets = charsmap[4 + size :], units >> 10 << ((units & 512) >> 6)
    labels, entries = np.arange(1, 256), {}
    keys, nodes = [b""], offsets[:1]
    for _ in range(SHORT_CLUSTER):
        children = np.minimum(nodes[:, None] ^ labels, len(units) - 1)
        parents, columns = np.nonzero(units[children] & (_IS_VALUE | 0xFF) == labels)
        keys = [keys[at] + bytes([byte]) for at, byte in zip(parents, labels[columns], strict=True)]
        children = children[parents, columns]
        nodes, is_leaf = children ^ offsets[children], units[children] & _HAS_LEAF > 0
        for at in np.flatnonzero(is_leaf):
            start = units[nodes[at]] & ~_IS_VALUE
            entries[keys[at]] = values[start : values.index(0, start)]
        keys, nodes = [keys[at] for at in np.flatnonzero(~is_leaf)], nodes[~is_leaf]
    return entries


@functools.cache
def cluster_pattern() -> str:
    """Returns an RE2 pattern that finds, among others, all clusters of several characters.

    It has no rule for flags, since a flag is never a short cluster or a part of one.
    """
    return disk_cache.cached(
        "clusters", b"", lambda: _pattern(_grapheme_classes()).encode()
    ).decode()


def _pattern(kinds: GraphemeClasses) -> str:
    lead, vowel = "[\u1100-\u115f\ua960-\ua97c]", "[\u1160-\u11a7\ud7b0-\ud7c6]"
    tail, open_syllables = "[\u11a8-\u11ff\ud7cb-\ud7fb]", map(chr, range(0xAC00, 0xD7A4, 28))
    syllable = f"{vowel}+|[{''.join(open_syllables)}]{vowel}*|[\uac00-\ud7a3]"
    link = f"[{kinds.conjunct_extend}]*[{kinds.linker}][{kinds.conjunct_extend}]*"
    sequence = (
        f"{lead}*(?:{syllable}){tail}*|{lead}+|{tail}+"
        f"|[{kinds.pictograph}](?:[{kinds.emoji_extend}]*{_JOINER}[{kinds.pictograph}])+"
        f"|[{kinds.consonant}](?:{link}[{kinds.consonant}])+"
    )
    prepend, base, extend = f"[{kinds.prepend}]", rf"[^\r\n{kinds.control}]", f"[{kinds.extend}]"
    return rf"\r\n|(?:{prepend}*(?:{sequence})|{prepend}+{base}?|{base}{extend}){extend}*"


def _grapheme_classes() -> GraphemeClasses:
    """Asks the library for the classes, because it follows a version of Unicode of its own."""
    count = _cluster_counter()

    def where(chars: str, before: str, after: str, expected: int) -> str:
        counts = count(before + f"{after}\n{before}".join(chars) + after)
        return "".join(char for char, n in zip(chars, counts, strict=True) if n == expected)

    every = characters.text_of(*_PROBED).replace("\r", "").replace("\n", "")
    extend = where(every, "a", "", 1)
    emoji, consonant = _JOINER + _PICTOGRAPH + _ACCENT, _CONSONANT + _ACCENT
    members = GraphemeClasses(
        control=where(every, "", 2 * _ACCENT, 2),
        prepend=where(every, "", "a", 1),
        extend=extend,
        pictograph=where(every, "", emoji, 4),
        emoji_extend=where(extend, _PICTOGRAPH, emoji, 5),
        consonant=where(every, "", _VIRAMA + consonant, 4),
        linker=where(extend, _CONSONANT, consonant, 4),
        conjunct_extend=where(extend, _CONSONANT + _VIRAMA, consonant, 5),
    )
    return GraphemeClasses(*map(characters.class_of, members))


def _cluster_counter() -> Callable[[str], list[int]]:
    """Returns a function that counts, in each line, the short clusters and the other characters.

    It uses a map in which every first byte is a key: of a line feed for itself, and else of "x".
    """
    units = np.full(512, _IS_VALUE, "<u4")
    units[:256] = np.arange(256) | _HAS_LEAF | 256 << 10
    units[0], units[256 + ord("\n")] = 0, _IS_VALUE | 2
    charsmap = units.nbytes.to_bytes(4, "little") + units.tobytes() + b"x\0\n\0"
    normalize = normalizers.Precompiled(charsmap).normalize_str
    return lambda lines: list(map(len, normalize(lines).split("\n")))
