"""Learns subwords by repeatedly merging the most frequent pair of neighbours."""

import heapq
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import numpy.typing as npt

from lengthwise.transforms.columns.arrays import Ints

_GAP, _MERGED = -1, -2
"""No symbol is between two words, or where one has become part of the symbol before it."""
_SHIFT = 32


def learn(
    symbols: npt.NDArray[np.integer],
    sizes: Ints,
    counts: Ints,
    alphabet: Sequence[str],
    join: Callable[[str, str], str | None],
) -> Iterator[tuple[str, str, str]]:
    """Yields each merge as its two parts and its result, until every word is one symbol.

    `symbols` spells the words end to end, as indices into `alphabet`. Word `i` has `sizes[i]` of
    them and occurs `counts[i]` times. `join` spells a result, or forbids the merge with None.
    Ties go to the pair of older symbols, so the order of the words does not matter.
    """
    words = _Words(symbols, sizes, counts)
    spellings = list(alphabet)
    numbers = {spelling: number for number, spelling in enumerate(spellings)}
    while True:
        # Merging a pair changes only the counts of those that overlap it, and makes none that rank
        # above them. So the best pairs can be merged together, up to the first that overlaps.
        batch: dict[int, int] = {}
        lefts, rights, known = set[int](), set[int](), len(spellings)
        while best := words.best():
            pair, left, right = best
            if left in rights or right in lefts:
                break
            words.retire(pair)
            if (joined := join(spellings[left], spellings[right])) is None:
                continue
            yield spellings[left], spellings[right], joined
            batch[pair] = numbers.setdefault(joined, len(spellings))
            spellings += [joined] * (batch[pair] == len(spellings))
            lefts.add(left)
            rights.add(right)
            if left == right or batch[pair] < known + len(batch) - 1:
                break
        if not batch:
            return
        words.merge(batch)
        if len(spellings) < known + len(batch):  # A pair with an old symbol may be listed twice.
            words.list_all_pairs()


class _Words:
    """Words as linked lists, so that a merge's time depends only on its occurrences.

    Pairs are numbered from 1 as they first occur. Each has a range of `_places`, which lists where
    it starts or once did.
    """

    def __init__(self, symbols: npt.NDArray[np.integer], sizes: Ints, counts: Ints) -> None:
        # A gap on either side of each word saves asking where it ends.
        self._symbol = np.insert(symbols.astype(np.int32), np.append(0, sizes.cumsum()), _GAP)
        self._weight = np.append(0, counts).repeat(np.append(1, sizes + 1))
        size = len(self._symbol)
        index = np.dtype(np.int32 if 3 * size < 2**31 else np.int64)
        self._before = np.arange(-1, size - 1, dtype=index)
        self._after = np.arange(1, size + 1, dtype=index)
        # A merge makes at most two places for each symbol that it removes.
        self._pair_at, self._places = np.zeros(size, index), np.empty(3 * size, index)
        self._keys, self._counts, self._ends = np.zeros((3, 3 * size), np.int64)
        self.list_all_pairs()

    def list_all_pairs(self) -> None:
        self._pairs, self._heap, self._floor = 1, list[tuple[int, int, int]](), 2**62
        self._list(np.flatnonzero(self._symbol >= 0).astype(self._places.dtype))

    def best(self) -> tuple[int, int, int] | None:
        """Returns the most frequent pair's number and its two symbols."""
        while True:
            # An entry stays in the heap when its count falls, and is corrected when it is on top.
            while self._heap:
                negative, key, pair = self._heap[0]
                if (count := self._counts.item(pair)) == -negative:
                    return pair, *divmod(key, 1 << _SHIFT)
                heapq.heappop(self._heap)
                if count >= self._floor:
                    heapq.heappush(self._heap, (-count, key, pair))
            if (most := int(self._counts[1 : self._pairs].max(initial=0))) <= 0:
                return None
            self._floor = (most + 1) // 2  # The heap has only the pairs that are this frequent.
            self._push(1)

    def retire(self, pair: int) -> None:
        self._counts[pair] = 0

    def merge(self, batch: Mapping[int, int]) -> None:
        """Replaces each pair with its symbol, from left to right."""
        symbol, before, after = self._symbol, self._before, self._after
        listed = [self._places[self._ends[pair - 1] : self._ends[pair]] for pair in batch]
        pairs, merged = np.repeat([list(batch), list(batch.values())], list(map(len, listed)), 1)
        firsts = np.concatenate(listed)
        is_current = self._pair_at[firsts] == pairs
        firsts, merged = firsts[is_current], merged[is_current]
        if (overlaps := np.append(False, after[firsts[:-1]] == firsts[1:])).any():  # As in "aaa".
            turns = np.arange(len(firsts))
            is_even = (turns - np.maximum.accumulate(np.where(overlaps, 0, turns))) % 2 == 0
            firsts, merged = firsts[is_even], merged[is_even]
        seconds = after[firsts]
        symbol[firsts], symbol[seconds] = merged, _MERGED
        changed = np.concatenate([firsts, before[firsts][symbol[before[firsts]] >= 0]])
        ended = np.concatenate([changed, seconds])
        np.subtract.at(self._counts, self._pair_at[ended], self._weight[ended])
        self._pair_at[ended] = 0
        after[firsts] = after[seconds]
        before[after[firsts]] = firsts
        self._list(np.sort(changed))

    def _list(self, places: npt.NDArray[np.integer]) -> None:
        """Numbers the pairs that start at these rising places, none of which has a number yet."""
        places = places[self._symbol[self._after[places]] >= 0]
        keys = self._symbol[places].astype(np.int64) << _SHIFT | self._symbol[self._after[places]]
        places = places[keys.argsort(kind="stable")]
        keys.sort()
        starts, first = np.flatnonzero(np.diff(keys, prepend=-1)), self._pairs
        self._pairs += len(starts)
        new, used = slice(first, self._pairs), self._ends[first - 1]
        self._keys[new], self._ends[new] = keys[starts], used + np.append(starts, len(keys))[1:]
        self._counts[new] = np.add.reduceat(self._weight[places], starts)
        self._places[used : used + len(places)] = places
        numbers = np.arange(first, self._pairs, dtype=self._pair_at.dtype)
        self._pair_at[places] = numbers.repeat(np.diff(starts, append=len(keys)))
        self._push(first)

    def _push(self, first: int) -> None:
        pairs = first + np.flatnonzero(self._counts[first : self._pairs] >= self._floor)
        columns = -self._counts[pairs], self._keys[pairs], pairs
        for entry in zip(*(column.tolist() for column in columns), strict=True):
            heapq.heappush(self._heap, entry)
