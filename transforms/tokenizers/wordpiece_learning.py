"""Learns a WordPiece vocabulary from word counts: the corpus's alphabet, then merges of it.

Only the commonest words are learnt from, but every word adds to the alphabet. So the others
travel as *letters*: rows that count one character, at the start of a word or inside one.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lengthwise.transforms.columns.arrays import Ints
from lengthwise.transforms.options.spec import RESERVED_TOKENS, Spec
from lengthwise.transforms.tokenizers import merges

DEFAULT_SIZE = 32_000
LONGEST_PIECE = 50
"""A learnt token has at most this many characters."""
ISOLATED = (
    r"[\p{P}$+<=>^`|~\x{3400}-\x{4DBF}\x{4E00}-\x{9FFF}\x{F900}-\x{FAFF}"
    r"\x{20000}-\x{2A6DF}\x{2A700}-\x{2CEAF}\x{2F800}-\x{2FA1F}]"
)
"""BERT's rules make each of these characters a word, so they need no `##` form."""

_INSIDE = "##"
_LETTER = " "
"""The token of a letter row starts with this, which no word does."""
_WORDS_AT_ONCE = 100_000


def words_to_learn_from(spec: Spec) -> int:
    """Returns how many of the most frequent words are used. Rarer ones hardly matter."""
    return max(100_000, 3 * (spec.vocab_size or DEFAULT_SIZE))


def letters_and_words(totals: pa.Table) -> tuple[pa.Table, pa.Table]:
    is_letter = pc.starts_with(totals["token"], _LETTER)
    return totals.filter(is_letter), totals.filter(pc.invert(is_letter))


def letters_of(words: pa.Table) -> pa.Table:
    """Returns the counts of the letters in `words`, in a table with the same columns."""
    counts = np.zeros(2 * 0x110000, np.int64)
    for start in range(0, len(words), _WORDS_AT_ONCE):
        chunk = words.slice(start, _WORDS_AT_ONCE)
        codes, sizes = _spell(chunk)
        np.add.at(counts, codes, chunk["count"].to_numpy().repeat(sizes))
    rows = [
        {"token": _LETTER + _piece(code), "count": counts[code], "old": False}
        for code in np.flatnonzero(counts).tolist()
    ]
    return pa.Table.from_pylist(rows, words.schema)


def learn(totals: pa.Table, spec: Spec) -> list[str]:
    """Returns the pieces that fit in `--vocab-size`. `totals` counts both words and letters."""
    size = (spec.vocab_size or DEFAULT_SIZE) - len(RESERVED_TOKENS)
    letters, words = letters_and_words(totals)
    pieces = dict.fromkeys(_alphabet(pa.concat_tables([letters, letters_of(words)])))
    codes, sizes = _spell(words)
    used, symbols = np.unique(codes, return_inverse=True)
    alphabet = list(map(_piece, used.tolist()))
    for _, _, piece in merges.learn(symbols, sizes, words["count"].to_numpy(), alphabet, _join):
        if len(pieces) >= size:
            break
        pieces[piece] = None
    return list(pieces)[:size]


def _alphabet(letters: pa.Table) -> list[str]:
    """Returns the letters by falling count, then their forms that the corpus does not use."""
    totals = letters.group_by("token").aggregate([("count", "sum")])
    totals = totals.sort_by([("count_sum", "descending"), ("token", "ascending")])
    used = [token.decode().removeprefix(_LETTER) for token in totals["token"].to_pylist()]
    characters = pa.array([piece[-1] for piece in used], pa.string())
    joining = characters.filter(pc.invert(pc.match_substring_regex(characters, ISOLATED)))
    return used + [prefix + char for char in joining.to_pylist() for prefix in ("", _INSIDE)]


def _spell(words: pa.Table) -> tuple[Ints, Ints]:
    """Returns character codes (twice the code point, plus 1 inside a word) and word sizes."""
    text = words["token"].cast(pa.large_string())
    sizes = pc.utf8_length(text).to_numpy()
    points = np.frombuffer("".join(text.to_pylist()).encode("utf-32-le"), "<u4")
    codes = 2 * points.astype(np.int64) + 1
    codes[sizes.cumsum() - sizes] -= 1
    return codes, sizes


def _piece(code: int) -> str:
    return _INSIDE * (code % 2) + chr(code // 2)


def _join(left: str, right: str) -> str | None:
    piece = left + right.removeprefix(_INSIDE)
    return piece if len(piece.removeprefix(_INSIDE)) <= LONGEST_PIECE else None
