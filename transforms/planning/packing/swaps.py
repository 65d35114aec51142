"""Packs any number of fields: deals the examples to too few rows, then swaps until all fit."""

import numpy as np

from lengthwise.transforms.columns.arrays import Ints
from lengthwise.transforms.planning.packing.bounds import simple_bound
from lengthwise.transforms.planning.packing.problem import Patterns, Problem, splits_of
from lengthwise.transforms.planning.packing.scaling import scaled_down

_PAIRS = 256
"""At least this many pairs of rows are tried in a round."""
_OFFERED = 7
"""A row offers at most this many of its examples for a swap at a time."""
_ROUNDS = 8
"""Progress is checked after every this many rounds."""
_PATIENCE = 60
"""The search has stalled if the overflow falls by less than one part in this many."""
_WORK = 1_500_000
"""After this many pairs of rows have been tried, rows are added more and more freely."""


@scaled_down
def pack_by_swaps(problem: Problem) -> Patterns:
    """Starts with the rows of the simple bound, and adds some whenever the search stalls."""
    table = _Table(problem, simple_bound(problem))
    work, stalls, row_weight = 0, 0, int(problem.capacity @ problem.weights)
    while before := int(table.overflow().sum()):
        work += sum(table.swap() for _ in range(_ROUNDS))
        overflow = table.overflow()
        after, haste = int(overflow.sum()), work // _WORK
        if after * (_PATIENCE + haste) > before * (_PATIENCE - 1):
            stalls += 1
            share = np.count_nonzero(overflow) * (stalls + 4 * haste) // 256
            table.add_rows(max(1, after // row_weight // 4, int(share)))
    used = table.sizes > 0
    cells = table.cells[table.cells != table.empty]
    return Patterns(cells, splits_of(table.sizes[used]), np.ones(used.sum(), np.int64))


class _Table:
    """Holds rows that may overflow. Each has its examples first, then at least one empty slot."""

    def __init__(self, problem: Problem, rows: int) -> None:
        self._problem, self._slots = problem, problem.slots
        self._random = np.random.default_rng(0)
        self.empty = len(problem.counts)
        # The lengths and the room are both `[fields, ...]`, in weighted tokens.
        lengths = np.pad(problem.lengths * problem.weights, [(0, 1), (0, 0)]).T
        self._full = (problem.capacity * problem.weights)[:, None]
        narrow = self._full.sum() < 2**24
        self._lengths: Ints = lengths.astype(np.int32 if narrow else np.int64, "C")
        self._room = np.repeat(self._full, rows, axis=1)
        self.cells = np.full((rows, 2), self.empty)
        self.sizes = np.zeros(rows, np.int64)
        self._deal()

    def overflow(self) -> Ints:
        overflow: Ints = np.maximum(-self._room, 0).sum(axis=0)
        return overflow

    def add_rows(self, count: int) -> None:
        self.cells = np.pad(self.cells, [(0, count), (0, 0)], constant_values=self.empty)
        self.sizes = np.pad(self.sizes, (0, count))
        self._room = np.hstack([self._room, np.repeat(self._full, count, axis=1)])

    def swap(self) -> int:
        """Makes a round of swaps that add no overflow. Returns how many pairs of rows it tried."""
        over = np.flatnonzero((self._room < 0).any(axis=0))
        if not len(over):
            return 0
        tries = min(-(-_PAIRS // len(over)), len(self.sizes))
        ours = np.repeat(self._random.permutation(over), tries)
        theirs = self._partners(ours)
        give, take = self._offers(ours), self._offers(theirs)
        given, taken = self.cells[ours, give], self.cells[theirs, take]

        # `change[given, taken, pair]` is how much a swap changes the overflow of the two rows.
        change: Ints = np.zeros((len(give), len(take), len(ours)), self._lengths.dtype)
        for lengths, room in zip(self._lengths, self._room, strict=True):
            mine = room[ours].astype(change.dtype)
            both = mine + room[theirs].astype(change.dtype)
            # The overflow is at its minimum while our room is between 0 and the room of both.
            low, high = np.minimum(both, 0), np.maximum(both, 0)
            after = (mine + lengths[given])[:, None] - lengths[taken]
            after -= np.minimum(np.maximum(after, low), high)
            change += np.abs(after, out=after)
            change -= np.abs(mine - np.clip(mine, low, high))
        change[given[:, None] == taken] = 1
        change[-1, :, self.sizes[ours] == self._slots] = 1
        change[:, -1, self.sizes[theirs] == self._slots] = 1

        change = change.reshape(-1, len(ours))
        least = change.min(axis=0)
        pairs = least.reshape(-1, tries).argmin(axis=1) + tries * np.arange(len(over))
        pairs = pairs[(least[pairs] <= 0) & (ours[pairs] != theirs[pairs])]
        pairs = pairs[np.argsort(least[pairs], kind="stable")]
        pairs = pairs[self._first_claims(ours[pairs], theirs[pairs])]
        i, j = np.divmod(change[:, pairs].argmin(axis=0), len(take))
        self._replace(ours[pairs], give[i, pairs], taken[j, pairs])
        self._replace(theirs[pairs], take[j, pairs], given[i, pairs])
        return len(ours)

    def _deal(self) -> None:
        """Puts each example, from the largest down, into one of the emptiest rows."""
        weights = self._lengths.sum(axis=0)
        cells = self._random.permutation(np.repeat(np.arange(self.empty), self._problem.counts))
        cells = cells[np.argsort(-weights[cells], kind="stable")]
        while len(cells):
            rows = np.flatnonzero(self.sizes < self._slots)
            room = self._room.sum(axis=0)[rows]
            near = room >= room.max() - weights[cells[0]]
            rows = rows[near][np.argsort(-room[near], kind="stable")][: len(cells)]
            self._replace(rows, self.sizes[rows], cells[: len(rows)])
            cells = cells[len(rows) :]

    def _partners(self, rows: Ints) -> Ints:
        """Draws a partner for each row, favouring those with room in the field that overflows."""
        fields, partners = self._room[:, rows].argmin(axis=0), np.empty_like(rows)
        for field, room in enumerate(self._room):
            chances = np.cumsum(np.maximum(room, 0) + 1)
            draws = self._random.integers(chances[-1], size=np.count_nonzero(fields == field))
            partners[fields == field] = chances.searchsorted(np.sort(draws), "right")
        return partners

    def _offers(self, rows: Ints) -> Ints:
        """Returns `[offers, rows]` slots: some of each row's examples, and then an empty slot."""
        sizes = self.sizes[rows]
        offered = min(_OFFERED, int(sizes.sum()) // len(rows) + 1)
        stride = np.maximum(sizes // offered, 1)
        slots = self._random.integers(2**31, size=len(rows)) + stride * np.arange(offered)[:, None]
        return np.vstack([slots % np.maximum(sizes, 1), sizes])

    def _first_claims(self, ours: Ints, theirs: Ints) -> Ints:
        """Returns the pairs that share no row with an earlier pair."""
        claims, turns = np.full(len(self.sizes), len(ours)), np.arange(len(ours))
        np.minimum.at(claims, ours, turns)
        np.minimum.at(claims, theirs, turns)
        return np.flatnonzero((claims[ours] == turns) & (claims[theirs] == turns))

    def _replace(self, rows: Ints, slots: Ints, cells: Ints) -> None:
        old = self.cells[rows, slots]
        self.cells[rows, slots] = cells
        self._room[:, rows] += self._lengths[:, old] - self._lengths[:, cells]
        self.sizes[rows] += np.subtract(old == self.empty, cells == self.empty, dtype=np.int64)
        rows, slots = rows[cells == self.empty], slots[cells == self.empty]
        self.cells[rows, slots] = self.cells[rows, self.sizes[rows]]
        self.cells[rows, self.sizes[rows]] = self.empty
        if self.sizes.max() == (width := self.cells.shape[1]):
            self.cells = np.pad(self.cells, [(0, 0), (0, width)], constant_values=self.empty)
