"""Two texts are compared by their sets of five-word runs, without the texts.

Each run is hashed into one of the bins, and each bin keeps its least hash. The share of the used
bins in which two texts agree estimates their Jaccard similarity. A *sketch* has four bits of each
of many bins, and decides. A *signature* has few bins, and finds the candidates. Further rounds,
with other hashes, fill those that a short text has left empty, as in the fast similarity sketch of
Dahlgaard, Knudsen and Thorup. The MinHash libraries take a Python string for each run, which is
far slower.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lengthwise.transforms.cleaning.words import FACTOR, Words
from lengthwise.transforms.columns.arrays import mixed

BINS, SKETCH_BINS, RUN_WORDS = 128, 512, 5
SKETCH_WORDS = SKETCH_BINS // 16
"""A sketch takes this many 64-bit words."""

_EMPTY, _VALUE = np.uint64(2**64 - 1), np.uint64(2**55 - 1)
_LOWEST_BITS = np.uint64(0x1111111111111111)
_FOUND_AT_THRESHOLD = 0.9


def summaries(sides: Sequence[Words]) -> tuple[Any, Any]:
    """Takes the same records' words in each side. Returns `[records, BINS]` signatures, whose
    values come from the sides in turn, and `[records, sides * SKETCH_WORDS]` sketches."""
    bins = max(BINS >> len(sides).bit_length() - 1, 2)
    signatures, sketches = zip(*(_summary(words, bins) for words in sides), strict=True)
    in_turn = np.stack(signatures, axis=2).reshape(-1, bins * len(sides))
    return in_turn[:, :BINS], np.concatenate(sketches, axis=1)


def _summary(words: Words, bins: int) -> tuple[Any, Any]:
    runs, sizes = _runs(words)
    hashes, texts = mixed(runs.copy()), np.repeat(np.arange(len(sizes)), sizes)
    places = _bins_of(hashes, SKETCH_BINS) + texts * SKETCH_BINS
    hashes &= _VALUE
    least = np.full(len(sizes) * SKETCH_BINS, _EMPTY)
    np.minimum.at(least, places, hashes)
    if len(places) < len(least):
        nibbles = np.zeros(len(least), np.uint8)
        nibbles[places] = least[places].astype(np.uint16) % 15 + 1
    else:
        nibbles = (least.astype(np.uint16) % 15 + 1).astype(np.uint8) * (least != _EMPTY)
    sketches = (nibbles[::2] | nibbles[1::2] << 4).view("<u8").reshape(-1, SKETCH_WORDS)
    while len(least) > len(sizes) * bins:
        least = np.minimum(least[::2], least[1::2])
    _fill(least, bins, runs, sizes)
    return least.astype(np.uint16).reshape(-1, bins), sketches


def _runs(words: Words) -> tuple[Any, Any]:
    """Returns the hashes of the runs, and how many each text has."""
    counts, runs = np.diff(words.splits), words.runs(RUN_WORDS)
    is_run = np.ones(len(runs), bool)
    for back in range(1, RUN_WORDS):
        is_run[words.splits[1:][counts >= back] - back] = False
        short = words.splits[:-1][counts == back]  # All of such a text is its one run.
        runs[short], is_run[short] = words.runs_at(short, back), True
    return runs[is_run], np.maximum(counts - (RUN_WORDS - 1), counts > 0)


def _bins_of(hashes: Any, bins: int) -> Any:
    return (hashes >> np.uint64(65 - bins.bit_length())).view(np.int64)


def _fill(least: Any, bins: int, runs: Any, sizes: Any) -> None:
    unfilled = np.arange(len(sizes))
    for turn in range(1, 2 * bins):
        if turn & turn - 1 == 0 or turn % 32 == 0:
            goes_on = (least.reshape(-1, bins)[unfilled] == _EMPTY).any(axis=1) & (sizes > 0)
            if not goes_on.any():
                break
            runs = runs[np.repeat(goes_on, sizes)]
            sizes, unfilled = sizes[goes_on], unfilled[goes_on]
            firsts = np.repeat(unfilled * bins, sizes)
        hashes = mixed(runs + np.uint64(turn * int(FACTOR) % 2**64))
        # The last rounds each go to one bin, so that none can stay empty.
        places = firsts + (_bins_of(hashes, bins) if turn < bins else turn - bins)
        np.minimum.at(least, places, hashes & _VALUE | np.uint64(turn << 55))


def band_count(threshold: float) -> int:
    """With so many bands, texts as similar as `threshold` most likely agree in a whole one."""
    for width in (16, 8, 4):
        if 1 - (1 - threshold**width) ** (BINS // width) >= _FOUND_AT_THRESHOLD:
            return BINS // width
    return BINS // 2


def band_keys(signatures: Any, threshold: float) -> Any:
    """Returns `[records, bands]` hashes."""
    count = band_count(threshold)
    bands = signatures.reshape(len(signatures), count, BINS // count)
    keys = np.tile(np.arange(1, count + 1, dtype=np.uint64), (len(signatures), 1))
    for place in range(BINS // count):
        keys = keys * FACTOR + bands[:, :, place]
    return mixed(keys)


def similarities(ours: Any, theirs: Any) -> Any:
    """Estimates the Jaccard similarity of one side's sketches. Texts without words are alike."""
    used = _used(ours), _used(theirs)
    either, both, differing = (
        np.bitwise_count(bins).sum(axis=1, dtype=np.int32)
        for bins in (used[0] | used[1], used[0] & used[1], _used(ours ^ theirs))
    )
    # Of the bins that both use for different runs, one in 15 agrees by chance.
    alone = either - both
    return 1 - (alone + (differing - alone) * 15 / 14) / np.maximum(either, 1)


def _used(sketches: Any) -> Any:
    """Sets the lowest of each four bits if any of them is set, and clears the others."""
    bits = sketches | sketches >> np.uint64(2)
    bits |= bits >> np.uint64(1)
    bits &= _LOWEST_BITS
    return bits
