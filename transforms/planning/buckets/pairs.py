"""Finds shapes for two fields. Each example goes to the cheapest shape that holds it."""

from collections.abc import Iterator

import numpy as np

from lengthwise.dataset.errors import InputError
from lengthwise.transforms.columns.arrays import Ints
from lengthwise.transforms.planning.buckets import search
from lengthwise.transforms.planning.buckets.bound import lower_bound
from lengthwise.transforms.planning.buckets.cost import Cost
from lengthwise.transforms.planning.buckets.demand import Demand
from lengthwise.transforms.planning.buckets.ladder import Ladder
from lengthwise.transforms.planning.buckets.lattice import Lattice

MAX_BUCKETS = 128
_KICKS = 8
_NUDGES = np.array([step for size in (1, -1, 2, -2, 4, -4) for step in ((size, 0), (0, size))])


class Pairs:
    sweep_is_exact = False

    def __init__(self, demand: Demand, cost: Cost) -> None:
        self._cells, self._cost, self._ladder = demand.cells, cost, Ladder(demand, cost)
        self._axes = [np.unique(lengths) for lengths in demand.cells.lengths.T]
        self._places = self._indices(demand.cells.lengths)
        counts = np.zeros([len(axis) for axis in self._axes], np.int64)
        counts[self._places[:, 0], self._places[:, 1]] = demand.cells.counts
        self._lattice = Lattice.of(counts, self._prices(self._axes))

    def best(self, buckets: int) -> Ints:
        if buckets >= len(self._places) and not self._cost.has_filler:
            return self._lengths(self._lattice.ordered(self._places))
        buckets = min(buckets, len(self._places))
        if buckets > MAX_BUCKETS:
            raise InputError(f"Two fields can have at most {MAX_BUCKETS} buckets, not {buckets}.")
        solutions = list(self._grow(buckets, _KICKS))
        if not self._cost.has_filler:
            return self._lengths(solutions[-1])
        solutions += map(self._fit_batches, solutions[: search.THOROUGH_UP_TO])
        return self._lengths(min(solutions, key=self._total))

    def sweep(self, up_to: int) -> list[Ints]:
        return [self._lengths(shapes) for shapes in self._grow(up_to, kicks=0)]

    def members(self, shapes: Ints) -> Ints:
        return self._lattice.members(self._indices(shapes))[:-1]

    def bound(self, buckets: int, best: Ints | None) -> int:
        """Takes each example to be as short as it may be, so the bound holds for true lengths."""
        floors = [axis.copy() for axis in self._axes]
        for side, floor in enumerate(floors):
            np.minimum.at(floor, self._places[:, side], self._cells.shortest[:, side])
            np.minimum.accumulate(floor[::-1], out=floor[::-1])
        relaxed = Lattice(self._lattice.below, self._prices(floors))
        if buckets == 1:
            return self._cells.examples * int(relaxed.prices[-1, -1])
        guide = self.sweep(min(buckets, MAX_BUCKETS))[-1] if best is None else best
        return lower_bound(relaxed, buckets, relaxed.ordered(self._indices(guide)))

    def _grow(self, buckets: int, kicks: int) -> Iterator[Ints]:
        # The best shapes by the longer side are no worse than any customary rule.
        nested = (self._indices(self._ladder.without_filler(k + 1)) for k in range(buckets))
        return search.grow(self._lattice, nested, kicks)

    def _fit_batches(self, shapes: Ints) -> Ints:
        """Moves each shape a little, if that saves more filler rows than it adds padding."""
        lattice, total = self._lattice, self._total(shapes)
        for index in range(len(shapes)):
            for nudge in _NUDGES:
                trial = shapes.copy()
                trial[index] = np.clip(trial[index] + nudge, 0, lattice.corner)
                trial = lattice.ordered(trial)
                if (cost := self._total(trial)) < total:
                    shapes, total = trial, cost
        return shapes

    def _total(self, shapes: Ints) -> float:
        members = self._lattice.members(shapes)
        return np.inf if members[-1] else self._cost.total(self._lengths(shapes), members[:-1])

    def _prices(self, axes: list[Ints]) -> Ints:
        return self._cost.per_example(np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1))

    def _indices(self, shapes: Ints) -> Ints:
        """Returns the grid indices of each shape, rounded down to lengths that occur."""
        sides = zip(self._axes, shapes.T, strict=True)
        return np.stack([axis.searchsorted(side, "right") - 1 for axis, side in sides], axis=1)

    def _lengths(self, shapes: Ints) -> Ints:
        return np.stack([axis[side] for axis, side in zip(self._axes, shapes.T, strict=True)], 1)
