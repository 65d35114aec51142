"""Which tokens get an id, and which id."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lengthwise.transforms import storage
from lengthwise.transforms.errors import InputError
from lengthwise.transforms.graph import wordpiece
from lengthwise.transforms.graph.recipe import VocabularyStart
from lengthwise.transforms.spec import RESERVED_TOKENS, Spec
from lengthwise.transforms.vocabulary import Vocabulary

MAX_CLASS_NUMBER = 10_000_000
_ORDER = [("count", "descending"), ("token", "ascending")]


class Selection(NamedTuple):
    file: bytes
    size: int
    added: int
    revived: bool


def commonest(totals: pa.Table, limit: int | None) -> pa.Table:
    """The first `limit` tokens by falling count, ties in byte order, in no particular order."""
    if limit is None or limit >= len(totals):
        return totals
    counts = totals["count"].to_numpy()
    totals = totals.filter(counts >= np.partition(counts, -limit)[-limit])
    return totals.take(pc.select_k_unstable(totals, limit, _ORDER))


def ranked(totals: pa.Table) -> pa.Table:
    return totals.combine_chunks().sort_by(_ORDER)


def candidates(totals: pa.Table, start: VocabularyStart, spec: Spec) -> pa.Table:
    """Those of `totals` that could get an id. Applying it to shares first changes no result."""
    if start.policy == "frozen":
        return totals.slice(0, 0)
    if start.vocabulary.kind == "labels":
        return totals
    if start.policy == "append" and start.vocabulary.is_uncut(spec) and not start.vocabulary.frozen:
        totals = totals.filter(pc.invert(totals["old"]))  # Each of those has its id.
    if start.vocabulary.kind == "wordpiece":
        return _words_and_letters(totals, spec)
    reserved = pc.is_in(totals["token"], pa.array(RESERVED_TOKENS, pa.large_binary()))
    totals = totals.filter(pc.and_not(pc.greater_equal(totals["count"], spec.min_count), reserved))
    return commonest(totals, spec.vocab_size and spec.vocab_size - len(RESERVED_TOKENS))


def _words_and_letters(totals: pa.Table, spec: Spec) -> pa.Table:
    """The words that WordPiece learns from, and the letters of all the others."""
    letters, words = wordpiece.letters_and_words(totals)
    frequent = words.filter(pc.greater_equal(words["count"], spec.min_count))
    kept = commonest(frequent, wordpiece.words_to_learn_from(spec))
    others = words.filter(pc.invert(pc.is_in(words["token"], kept["token"])))
    return pa.concat_tables([kept, letters, wordpiece.letters_of(others)])


def select(totals: pa.Table, start: VocabularyStart, spec: Spec) -> Selection:
    """The vocabulary file. Unless it is rebuilt, every token in `start.file` keeps its id."""
    vocabulary = start.vocabulary
    if start.file and start.policy != "rebuild":
        known = storage.read(start.file)
    else:
        known = vocabulary.encode(() if vocabulary.kind == "labels" else RESERVED_TOKENS)
    totals = candidates(totals, start, spec)
    if start.policy == "frozen":
        return Selection(known, known.count(b"\n"), 0, False)
    if vocabulary.kind == "labels":
        return _labels(totals, vocabulary, vocabulary.decode(known))
    if vocabulary.kind == "wordpiece":
        old = set(vocabulary.decode(known))
        pieces = [piece for piece in wordpiece.learn(totals, spec) if piece not in old]
        return Selection(
            known + vocabulary.encode(pieces), len(old) + len(pieces), len(pieces), True
        )
    lines = _lines(known)
    if vocabulary.escaped:
        lines = pa.array(vocabulary.decode(known), pa.large_binary())
    had = lines
    if len(totals) < len(lines):  # `is_in` makes a table of its second argument.
        had = lines.filter(pc.is_in(lines, totals["token"]))
    new = ranked(totals.filter(pc.invert(pc.is_in(totals["token"], had))))
    return Selection(
        known + _encode(new["token"], vocabulary),
        len(lines) + len(new),
        len(new),
        bool(pc.any(new["old"]).as_py()),
    )


def _lines(file: bytes) -> pa.Array:
    return pc.split_pattern(pa.array([file], pa.large_binary()), b"\n").values[:-1]


def _encode(tokens: pa.ChunkedArray, vocabulary: Vocabulary) -> bytes:
    """`Vocabulary.encode`, with no Python object for each of millions of words."""
    if vocabulary.escaped or not len(tokens):
        return vocabulary.encode(token.decode() for token in tokens.to_pylist())
    row = pa.LargeListArray.from_arrays([0, len(tokens)], tokens.combine_chunks())
    return bytes(pc.binary_join(row, pa.scalar(b"\n", pa.large_binary()))[0].as_py()) + b"\n"


def _labels(totals: pa.Table, vocabulary: Vocabulary, labels: list[str]) -> Selection:
    """Non-negative integers keep their value, if all labels are such. Others go in byte order."""
    old = set(labels)
    seen = (label.decode() for label in sorted(totals["token"].to_pylist()))
    new = [label for label in seen if label not in old]
    numbered = all(label in ("", str(id_)) for id_, label in enumerate(labels))
    if new and numbered and all(re.fullmatch("0|[1-9][0-9]*", label) for label in new):
        largest = max(new, key=lambda label: (len(label), label))
        if len(largest) > len(str(MAX_CLASS_NUMBER)) or int(largest) > MAX_CLASS_NUMBER:
            raise InputError(
                f"The label {vocabulary.name!r} has the value {largest[:40]}, and a class number "
                f"can be at most {MAX_CLASS_NUMBER:,}; carry such values with --keep."
            )
        labels += [""] * (int(largest) + 1 - len(labels))
        for label in new:
            labels[int(label)] = label
    else:
        labels += new
    return Selection(vocabulary.encode(labels), len(labels), len(new), False)
