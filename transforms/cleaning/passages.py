"""`--decontaminate` looks for the passages of a test set in the training texts.

A passage is a run of 13 words, or all of a shorter test text. One of fewer than five words is
matched only by a training text that is nothing else, or an answer such as "yes" would match all.
Words that many of a test set's items share, such as an instruction, are boilerplate. A passage
counts only if it has as few of those as its text allows.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from lengthwise.dataset.errors import InputError
from lengthwise.transforms.cleaning.words import IDEOGRAPHS, UNSPACED_LETTERS, words_of
from lengthwise.transforms.columns.arrays import Ints, mixed
from lengthwise.transforms.planning.packing.problem import ranges

PASSAGE_WORDS, FEWEST_WORDS = 13, 5

_CHARACTERS_IN_A_WORD = {IDEOGRAPHS: 2, UNSPACED_LETTERS: 4}
_SCRIPTS = {
    re.compile("[" + "".join(f"{chr(a)}-{chr(b)}" for a, b in script) + "]"): size
    for script, size in _CHARACTERS_IN_A_WORD.items()
}
_INSIDE_A_WORD = re.compile(r"[^\sa-zA-Z0-9](?<=[^\W_][\W_])(?:[^\w\s]|_)*(?=[^\W_])")
"""This matches punctuation inside a word. A pattern that starts with a lookbehind is far slower."""
_UNSPACED = "".join(f"{chr(a)}-{chr(b)}" for a, b in (*IDEOGRAPHS, *UNSPACED_LETTERS))
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_BOILERPLATE_SHARE, _BOILERPLATE_ITEMS = 0.1, 50
_FEW_ITEMS = 5
"""A text that is part of fewer other items still counts, even if those are most of its set."""
_TEXTS_AT_ONCE = 4096
_FOUR_BITS = np.resize(np.array([n for n in range(256) if n.bit_count() == 4], np.uint8), 256)


class BenchmarkText(NamedTuple):
    text: str
    file: int
    line: int
    item: int
    """This numbers the questions or records of its file."""


class _Windows(NamedTuple):
    """Every run of words that could be a passage, with those of one spelling of a text in order."""

    hashes: Any
    openings: Any
    sizes: Any
    texts: Any
    is_first: Any


@dataclass(frozen=True, eq=False)
class Passages:
    files: Sequence[str]
    hashes: Any
    """These rise. A passage is listed once for each file that has it."""
    file: Ints
    line: Ints
    holders: Any
    """This hashes the set of the files that have the passage."""
    openings: Any
    """These rise too, and are the hashes of the passages' first five words."""
    sizes: Any
    """Bit `n` is set if a passage of `n` words has that opening."""

    @staticmethod
    def of(files: Sequence[str], texts: Sequence[BenchmarkText]) -> "Passages":
        parts = [p for at in range(0, len(texts), _TEXTS_AT_ONCE) for p in _windows_in(texts, at)]
        if not parts:
            raise InputError(f"--decontaminate found no words to look for in {', '.join(files)}.")
        windows = _Windows._make(map(np.concatenate, zip(*parts, strict=True)))
        del parts
        wanted = _are_telling(windows, *_boilerplate(windows, texts))
        hashes, openings, sizes, numbers = (column[wanted] for column in windows[:4])
        file, line = np.array([(text.file, text.line) for text in texts])[numbers].T
        order = np.lexsort([numbers, file, hashes])
        order = order[_are_new(hashes[order], file[order])]
        hashes, file, line = hashes[order], file[order], line[order]
        firsts = np.flatnonzero(_are_new(hashes))
        sums = np.add.reduceat(mixed(file.astype(np.uint64) + np.uint64(1)), firsts)
        holders = np.repeat(sums, np.diff(firsts, append=len(hashes)))
        distinct, places = np.unique(openings[sizes >= FEWEST_WORDS], return_inverse=True)
        masks = np.zeros(len(distinct), np.int64)
        np.bitwise_or.at(masks, places, 1 << sizes[sizes >= FEWEST_WORDS])
        return Passages(files, hashes, file, line, holders, distinct, masks)

    @cached_property
    def _filter(self) -> tuple[np.uint64, Any]:
        """Returns a shift and a Bloom filter, in which a hash's first bits choose its one byte."""
        bits = min(len(self.openings).bit_length() + 4, 27)
        shift, table = np.uint64(64 - bits), np.zeros(1 << bits, np.uint8)
        np.bitwise_or.at(table, (self.openings >> shift).view(np.int64), _bits_of(self.openings))
        return shift, table

    def _likely_openings(self, runs: Any) -> Ints:
        """Rules out nearly every run that opens no passage, since a search is much slower."""
        shift, table = self._filter
        found = table.take((runs >> shift).view(np.int64))
        starts = np.flatnonzero(found != 0)
        return starts.compress(_bits_of(runs[starts]) & ~found[starts] == 0)

    def found_in(self, texts: pa.Array) -> tuple[Ints, Ints]:
        """Returns the text and the passage of matches, in the order of the texts. A text has one
        for each file that it matches, but not for each passage."""
        words = words_of(texts)
        starts = self._likely_openings(runs := words.runs(FEWEST_WORDS))
        at = np.minimum(self.openings.searchsorted(runs[starts]), len(self.openings) - 1)
        is_opening = self.openings[at] == runs[starts]
        starts, sizes = starts[is_opening], self.sizes[at[is_opening]]
        rows, counts = words.splits.searchsorted(starts, "right") - 1, np.diff(words.splits)
        candidates = []
        for size in range(1, int(sizes.max(initial=1 << FEWEST_WORDS - 1)).bit_length()):
            if size < FEWEST_WORDS:
                whole = np.flatnonzero(counts == size)
                candidates.append((whole, words.runs_at(words.splits[whole], size)))
            elif (
                fits := (sizes >> size & 1 > 0) & (starts + size <= words.splits[rows + 1])
            ).any():
                candidates.append((rows[fits], words.runs_at(starts[fits], size)))
        rows, hashes = map(np.concatenate, zip(*candidates, strict=True))
        first = self.hashes.searchsorted(hashes)
        matches = self.hashes.searchsorted(hashes, "right") - first
        rows, first, matches = (column[matches > 0] for column in (rows, first, matches))
        order = np.lexsort([self.holders[first], rows])
        order = np.sort(order[_are_new(rows[order], self.holders[first[order]])])
        rows, first, matches = rows[order], first[order], matches[order]
        rows, passages = np.repeat(rows, matches), ranges(first, matches)
        order = np.argsort(rows, kind="stable")
        return rows[order], passages[order]


def _bits_of(hashes: Any) -> Any:
    return _FOUR_BITS.take((hashes >> np.uint64(24)).astype(np.uint8))


def _are_new(*columns: Any) -> Any:
    """Returns which rows of sorted columns differ from the row before."""
    is_new = np.ones(len(columns[0]), bool)
    is_new[1:] = np.any([column[1:] != column[:-1] for column in columns], axis=0)
    return is_new


def _windows_in(every: Sequence[BenchmarkText], first: int) -> Iterator[_Windows]:
    """Takes a chunk of the texts. "e-mail" also counts as "email"."""
    texts = list(enumerate((each.text for each in every[first : first + _TEXTS_AT_ONCE]), first))
    texts += [(n, new) for n, old in texts if (new := _INSIDE_A_WORD.sub("", old)) != old]
    numbers, strings = zip(*texts, strict=True)
    encoded = [text.encode(errors="replace") for text in strings]
    words = words_of(pa.array(encoded, pa.large_binary()))
    counts = np.diff(words.splits)
    wanted = map(characters_in_a_word, strings, counts.tolist())
    sizes = np.minimum(counts, PASSAGE_WORDS * np.array(list(wanted)))
    for size in np.unique(sizes[sizes > 0]).tolist():
        rows = np.flatnonzero(sizes == size)
        starts = ranges(words.splits[rows], each := counts[rows] - size + 1)
        yield _Windows(
            words.runs_at(starts, size),
            words.runs_at(starts, min(size, FEWEST_WORDS)),
            np.full(len(starts), size),
            np.repeat(np.array(numbers, np.int32)[rows], each),
            starts == np.repeat(words.splits[rows], each),
        )


def _boilerplate(windows: _Windows, texts: Sequence[BenchmarkText]) -> tuple[Any, Any]:
    """Returns which windows many items of their test set have, and which most of them have.

    A file is a set, and the files with one item are one together. A text that is repeated whole,
    such as the context of several questions, counts once.
    """
    items = {key: n for n, key in enumerate(dict.fromkeys((t.file, t.item) for t in texts))}
    per_file = Counter(file for file, _ in items)
    sets = np.array([text.file + 1 if per_file[text.file] > 1 else 0 for text in texts])
    first_items = dict[tuple[int, str], int]()
    owners = np.array(
        [
            first_items.setdefault((set_, text.text.casefold()), items[text.file, text.item])
            for set_, text in zip(sets.tolist(), texts, strict=True)
        ]
    )
    totals = np.bincount(sets[np.unique(owners, return_index=True)[1]])
    keys = windows.hashes + mixed(sets.astype(np.uint64))[windows.texts]
    order = np.lexsort([owners[windows.texts], keys])
    keys, numbers = keys[order], windows.texts[order]
    runs = _are_new(keys).cumsum() - 1
    counts = np.bincount(runs[_are_new(keys, owners[numbers])])[runs]
    many, most = np.empty((2, len(order)), bool)
    many[order] = is_common(counts, totals[sets[numbers]], _BOILERPLATE_SHARE)
    many[order] |= counts >= _BOILERPLATE_ITEMS
    most[order] = is_common(counts, totals[sets[numbers]], 0.5) & (counts >= _FEW_ITEMS)
    return many, most


def is_common(count: Any, total: Any, share: float) -> Any:
    """Returns whether so many items are above this share, and at least three, or both of two."""
    return (count >= np.clip(total, 2, 3)) & (count > share * total)


def _are_telling(windows: _Windows, is_boilerplate: Any, is_everywhere: Any) -> Any:
    """Returns which windows have the fewest words of boilerplate among those of their text."""
    if not is_boilerplate.any():
        return ~is_boilerplate
    # The words of all the texts are laid end to end.
    starts = np.where(windows.is_first, np.roll(windows.sizes, 1), 1).cumsum()
    ends = starts + windows.sizes
    opened, closed = (
        np.bincount(e[is_boilerplate], minlength=ends[-1] + 1) for e in (starts, ends)
    )
    before = np.append(0, np.cumsum((opened - closed).cumsum() > 0))
    covered = before[ends] - before[starts]
    fewest = np.minimum.reduceat(covered, np.flatnonzero(windows.is_first))
    is_telling = (covered == fewest[windows.is_first.cumsum() - 1]) & ~is_everywhere
    return is_telling if is_telling.any() else ~is_telling


def count_words(text: str, most: int) -> int:
    return sum(1 for _ in islice(_WORD.finditer(text), most))


def characters_in_a_word(text: str, words: int) -> int:
    """In a script without spaces, several characters make up what would be a word."""
    for script, size in _SCRIPTS.items() if not text.isascii() else ():
        if 2 * len(script.findall(text)) > words:
            return size
    return 1
