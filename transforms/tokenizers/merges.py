"""Learns subwords by merging the commonest pair of neighbours, again and again."""

import heapq
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import numpy.typing as npt

Ints = npt.NDArray[np.int64]
_NONE = -1
_SHIFT = 32


def learn(
    symbols: Ints,
    sizes: Ints,
    counts: Ints,
    alphabet: Sequence[str],
    join: Callable[[str, str], str | None],
) -> Iterator[tuple[str, str, str]]:
    """Each merge in turn, as its two parts and its result, until every word is whole.

    `symbols` spells the words end to end, as indices into `alphabet`. Word `i` has `sizes[i]` of
    them and occurs `counts[i]` times. `join` spells a result, or forbids the merge with None.
    Ties go to the pair of older symbols, so the order of the words does not matter.
    """
    words = _Words(symbols, sizes, counts)
    spellings = list(alphabet)
    numbers = {spelling: number for number, spelling in enumerate(spellings)}
    heap = [(-count, pair) for pair, count in words.counts.items()]
    heapq.heapify(heap)
    while heap:
        negative, pair = heapq.heappop(heap)
        # An entry is left as it is when its count falls, and put right when it comes up.
        if (count := words.counts[pair]) != -negative:
            if count:
                heapq.heappush(heap, (-count, pair))
            continue
        left, right = (spellings[number] for number in divmod(pair, 1 << _SHIFT))
        if (joined := join(left, right)) is None:
            continue
        yield left, right, joined
        if joined not in numbers:
            numbers[joined] = len(spellings)
            spellings.append(joined)
        for grown in words.merge(pair, numbers[joined]):
            if count := words.counts[grown]:
                heapq.heappush(heap, (-count, grown))


class _Words:
    """Linked lists of symbols, so that a merge costs its occurrences, however long the words."""

    def __init__(self, symbols: Ints, sizes: Ints, counts: Ints) -> None:
        # A gap on either side of each word saves asking where it ends.
        flat = np.insert(symbols, np.append(0, sizes.cumsum()), _NONE)
        weights = np.append(0, counts.repeat(sizes + 1))
        self._symbol, self._weight = _array(flat), _array(weights)
        self._before = _array(np.arange(len(flat)) - 1)
        self._after = _array(np.arange(len(flat)) + 1)

        places = np.flatnonzero((flat[:-1] != _NONE) & (flat[1:] != _NONE))
        pairs = flat[places] << _SHIFT | flat[places + 1]
        order = pairs.argsort(kind="stable")
        places = places[order]
        distinct, starts = np.unique(pairs[order], return_index=True)
        totals = np.add.reduceat(weights[places], starts)
        self.counts = defaultdict(int, zip(distinct.tolist(), totals.tolist(), strict=True))
        self._places = defaultdict(
            lambda: array("q"),
            zip(distinct.tolist(), map(_array, np.split(places, starts)[1:]), strict=True),
        )
        """Where each pair starts, or once did."""

    def merge(self, pair: int, merged: int) -> set[int]:
        """Replaces `pair` from left to right, and gives the pairs that this makes."""
        symbol, before, after = self._symbol, self._before, self._after
        counts, places = self.counts, self._places
        left, right = divmod(pair, 1 << _SHIFT)
        grown = set()
        for first in sorted(places.pop(pair)):
            second = after[first]
            if symbol[first] != left or symbol[second] != right:
                continue
            weight, previous, following = self._weight[first], before[first], after[second]
            symbol[first], symbol[second] = merged, _NONE
            after[first], before[following] = following, first
            if (neighbour := symbol[previous]) != _NONE:
                counts[neighbour << _SHIFT | left] -= weight
                counts[new := neighbour << _SHIFT | merged] += weight
                places[new].append(previous)
                grown.add(new)
            if (neighbour := symbol[following]) != _NONE:
                counts[right << _SHIFT | neighbour] -= weight
                counts[new := merged << _SHIFT | neighbour] += weight
                places[new].append(first)
                grown.add(new)
        counts[pair] = 0
        return grown


def _array(values: Ints) -> "array[int]":
    """As compact as NumPy's, and several times as quick to index."""
    return array("q", values.astype(np.int64).tobytes())
