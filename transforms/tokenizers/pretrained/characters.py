"""Asks the `tokenizers` library how it treats each character.

Its parts, TensorFlow's RE2 and Python each follow a version of Unicode of their own. So the graph
names no class such as `\\p{L}`: it lists the characters that the library puts in it.
"""

import functools
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
from tokenizers import Regex, normalizers, pre_tokenizers

SPACES = r"\t-\r \x{85}\x{A0}\x{1680}\x{2000}-\x{200A}\x{2028}\x{2029}\x{202F}\x{205F}\x{3000}"
"""This and the other classes go between square brackets."""

METASPACE = "\u2581"
"""SentencePiece's models write a space as this character."""

_SHOWN = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_HIDDEN = [byte for byte in range(256) if byte not in _SHOWN]
BYTE_LEVEL = "".join(chr(b if b in _SHOWN else 256 + _HIDDEN.index(b)) for b in range(256))
"""These characters stand for the 256 bytes in a byte-level vocabulary."""
_TO_LATIN1 = dict.fromkeys(range(256), 0xFFFD) | {ord(c): b for b, c in enumerate(BYTE_LEVEL)}

_ASSIGNED = (range(0xD800), range(0xE000, 0x40000), range(0xE0000, 0xE1000))
_PRIVATE = range(0xF0000, 0x110000)
_HANGUL = range(0xAC00, 0xD7A4)
_SEPARATOR = "|"


def bytes_of(token: str) -> bytes | None:
    """Returns None if the token has a character that is not in `BYTE_LEVEL`."""
    try:
        return token.translate(_TO_LATIN1).encode("latin-1")
    except UnicodeEncodeError:
        return None


def text_of(*ranges: range) -> str:
    points = np.concatenate([np.arange(each.start, each.stop, dtype="<u4") for each in ranges])
    return points.tobytes().decode("utf-32-le")


@functools.cache
def _assigned() -> str:
    return text_of(*_ASSIGNED)


@functools.cache
def matching(name: str) -> str:
    """Returns the class that the library's regular expressions call `name`."""
    return class_of(normalizers.Replace(Regex(f"[^{name}]+"), "").normalize_str(_assigned()))


@functools.cache
def digits() -> str:
    return _isolated_by(pre_tokenizers.Digits(individual_digits=True))


@functools.cache
def punctuation() -> str:
    return _isolated_by(pre_tokenizers.BertPreTokenizer())


def decomposable() -> str:
    """Returns the characters that NFD changes in Python, whose Unicode is the more recent."""
    return "".join(char for char in _assigned() if not unicodedata.is_normalized("NFD", char))


def images(normalizer: Any, chars: str | None = None) -> dict[int, bytes]:
    """Returns what `normalizer` turns each character into, for those that it changes."""
    chars = (chars or text_of(*_ASSIGNED, _PRIVATE)).replace(_SEPARATOR, "")
    texts = normalizer.normalize_str(_SEPARATOR.join(chars)).split(_SEPARATOR)
    return {ord(c): image.encode() for c, image in zip(chars, texts, strict=True) if image != c}


def combining_classes() -> dict[int, int]:
    """Returns the combining classes of the marks that the library reorders."""
    reorder = normalizers.NFD().normalize_str
    marks = filter(unicodedata.combining, _assigned())
    probes = {mark: f"\u0345{mark}" if mark != "\u0345" else "\u0345\u0334" for mark in marks}
    return {
        ord(mark): unicodedata.combining(mark)
        for mark, probe in probes.items()
        if reorder(probe) != probe
    }


def compositions(points: Iterable[int]) -> dict[tuple[int, int], int]:
    """Returns the pairs of code points that NFC composes, and the result of each."""
    compose, pairs = normalizers.NFC().normalize_str, {}
    for point in points:
        if compose(char := chr(point)) != char:
            continue
        if point in _HANGUL:
            letters = unicodedata.normalize("NFD", char)
            pairs[ord(compose(letters[:-1])), ord(letters[-1])] = point
        else:
            first, second = (int(part, 16) for part in unicodedata.decomposition(char).split())
            pairs[first, second] = point
    return pairs


def _isolated_by(splitter: Any) -> str:
    """Returns the characters that `splitter` isolates. Each is doubled to rule out leftovers."""
    splits = splitter.pre_tokenize_str("".join(2 * char for char in _assigned()))
    return class_of("".join(text for text, _ in splits if len(text) == 1))


def class_of(chars: str) -> str:
    points = np.unique(np.frombuffer(chars.encode("utf-32-le"), "<i4"))
    is_first, is_last = np.diff(points, prepend=-2) > 1, np.diff(points, append=1 << 22) > 1
    runs = zip(points[is_first].tolist(), points[is_last].tolist(), strict=True)
    return "".join(rf"\x{{{first:X}}}-\x{{{last:X}}}" for first, last in runs)
