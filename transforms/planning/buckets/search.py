"""Finds shapes for two fields by local search on a lattice.

It runs a fixed number of steps, and its only floating-point work is sums and products, so the
same lattice gives the same shapes on every machine.
"""

import math
import random
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from lengthwise.transforms.columns.arrays import Ints, dot
from lengthwise.transforms.planning.buckets.lattice import Lattice, Savings

GRID = 32
"""A new shape is tried at this many places on each axis."""
_NEAR = np.array([-16, -8, -4, -2, -1, 0, 1, 2, 4, 8, 16])[:, None]
_NEIGHBOURS = 6
_KICKED = 5
THOROUGH_UP_TO = 32
"""Beyond this many shapes, polishing takes minutes and gains next to nothing."""


class Solution(NamedTuple):
    shapes: Ints
    """The cheapest shape comes first."""
    total: float
    """The total is infinite if an example fits in no shape."""


def grow(lattice: Lattice, rivals: Iterable[Ints], kicks: int) -> Iterator[Ints]:
    """Yields shapes for at most 1, 2, 3, ... buckets, while `rivals` has a set of each size.

    No set is worse than its rival or than the one before. At each size the search is kicked out
    of its local optimum `kicks` times, or less often beyond 16 shapes, where little is gained.
    """
    search, rng = _LocalSearch(lattice), random.Random(0)
    best = search.evaluate(np.empty((0, 2), np.int64))
    for rival in rivals:
        trial = search.descend(search.add(best.shapes), best.shapes)
        other = search.evaluate(lattice.ordered(rival))
        if other.total < trial.total:
            trial = search.descend(other, other.shapes[:0])
        size = len(trial.shapes)
        if kicks and 1 < size <= THOROUGH_UP_TO:
            for _ in range(kicks if size <= 16 else kicks // 4):
                kicked = search.kick(trial.shapes, rng)
                trial = kicked if kicked.total < trial.total else trial
            trial = search.descend(trial, trial.shapes[:0], fine=True)
        best = min(best, search.evaluate(trial.shapes), other, key=lambda s: s.total)
        yield best.shapes


class _LocalSearch:
    def __init__(self, lattice: Lattice) -> None:
        self._lattice = lattice
        self._axes = lattice.axes(GRID)
        self._stride = 1 + lattice.corner // 256

    def evaluate(self, shapes: Ints) -> Solution:
        members = self._lattice.members(shapes)
        prices = self._lattice.prices[shapes[:, 0], shapes[:, 1]]
        return Solution(shapes, math.inf if members[-1] else dot(members[:-1], prices))

    def add(self, shapes: Ints) -> Solution:
        return _best_addition(self._lattice, shapes, *self._axes)

    def descend(self, current: Solution, settled: Ints, fine: bool = False) -> Solution:
        """Moves one shape at a time to the best place near it, while that saves enough.

        The shapes in `settled` are left alone until a neighbour has moved.
        """
        lattice = self._lattice
        stride, slight = (1, 1e-9) if fine else (self._stride, 1e-4)
        still = set(map(tuple, settled.tolist()))
        moved = still ^ set(map(tuple, current.shapes.tolist()))
        while True:
            places = list(map(tuple, current.shapes.tolist()))
            for place in moved:
                still -= {places[i] for i in _nearest(current.shapes, place, _NEIGHBOURS)} - {place}
            index = next((i for i, place in enumerate(places) if place not in still), None)
            if index is None:
                return current
            near = np.clip(current.shapes[index] + _NEAR * stride, 0, lattice.corner)
            trial = _best_addition(lattice, np.delete(current.shapes, index, axis=0), *near.T)
            moved = set()
            if trial.total < current.total * (1 - slight):
                current, moved = trial, set(map(tuple, trial.shapes.tolist())) - set(places)
            still |= moved or {places[index]}

    def kick(self, shapes: Ints, rng: random.Random) -> Solution:
        """Takes out a few neighbours, perhaps lets the rest close the gap, and adds as many."""
        count = min(1 + int(rng.random() * _KICKED), len(shapes))
        size, centre = len(shapes), shapes[int(rng.random() * len(shapes))]
        current = self.evaluate(np.delete(shapes, _nearest(shapes, centre, count), axis=0))
        if current.total < math.inf and rng.random() < 0.5:
            current = self.descend(current, shapes)
            shapes = current.shapes
        elif current.total == math.inf and count > 1 and rng.random() < 0.5:
            # `add` would cover the longest examples with one shape again, where two may do better.
            xs = self._axes[0]
            tall = [xs[int(rng.random() * (len(xs) - 1))], self._lattice.corner[1]]
            current = self.evaluate(self._lattice.ordered(np.vstack([current.shapes, tall])))
        while len(current.shapes) < size:
            current = self.add(current.shapes)
        return self.descend(current, shapes)


def _nearest(shapes: Ints, place: Ints | tuple[int, ...], count: int) -> Ints:
    return np.asarray(np.abs(shapes - place).sum(axis=1).argsort(kind="stable")[:count])


def _best_addition(lattice: Lattice, shapes: Ints, xs: Ints, ys: Ints) -> Solution:
    """Adds to `shapes` the best one between the ends of the rising indices `xs` and `ys`."""
    part, rows, columns, inside = lattice.around(shapes, xs, ys)
    assigned = part.assign(inside)
    prices = np.append(part.prices[inside[:, 0], inside[:, 1]], part.prices[-1, -1])
    paid = prices.astype(np.float64)[assigned]
    total = (part.counts * paid).sum()

    x0, x1 = rows.searchsorted([xs[0], xs[-1] + 1])
    y0, y1 = columns.searchsorted([ys[0], ys[-1] + 1])
    window = Lattice(part.below[: x1 + 1, : y1 + 1], part.prices[:x1, :y1])
    cheapest = part.prices[x0, y0]
    dearer = prices[(prices > cheapest) & (prices <= paid[x1 - 1, y1 - 1])]
    levels = np.unique(np.append(dearer, [-1, cheapest]).astype(np.float64))
    # The new shape has to hold whatever the others do not.
    uncovered_x, uncovered_y = np.nonzero((assigned == len(shapes)) & (part.counts > 0))
    x0, y0 = uncovered_x.max(initial=x0), uncovered_y.max(initial=y0)
    saved = Savings(window, levels)(paid[:x1, :y1])[x0:, y0:]
    x, y = divmod(int(saved.argmax()), saved.shape[1])
    added = np.vstack([shapes, [rows[x0 + x], columns[y0 + y]]])
    return Solution(lattice.ordered(added), total - saved[x, y])
