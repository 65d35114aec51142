"""Finds nested shapes, each holding the one before. It plans for one field or more than two."""

import numpy as np

from lengthwise.transforms.columns.arrays import Ints, dot, runs, thin
from lengthwise.transforms.planning.buckets import monge, quadratic
from lengthwise.transforms.planning.buckets.cost import Cost
from lengthwise.transforms.planning.buckets.demand import Demand

SWEEP_RUNGS = 1024


class Ladder:
    """Chooses among *rungs*: one candidate shape for each length of the examples' longest field."""

    def __init__(self, demand: Demand, cost: Cost) -> None:
        self._demand, self._cost = demand, cost
        self._single = len(demand.cells.fields) == 1
        cells = demand.cells.lengths
        if self._single:
            self._rungs = cost.candidates(cells[:, 0])[:, None]
        else:
            order, starts = runs(cells.max(axis=1))
            self._rungs = np.maximum.accumulate(np.maximum.reduceat(cells[order], starts))
        self._counts = self.members(self._rungs)

    @property
    def sweep_is_exact(self) -> bool:
        return self._single and len(self._rungs) <= SWEEP_RUNGS

    def best(self, buckets: int) -> Ints:
        if not self._cost.has_filler:
            return self.without_filler(buckets)
        return self._by_steps(np.arange(len(self._rungs)), min(buckets, len(self._rungs)))[-1]

    def sweep(self, up_to: int) -> list[Ints]:
        prices = self._cost.per_example(self._rungs)
        return self._by_steps(thin(prices, self._counts, SWEEP_RUNGS), up_to)

    def members(self, shapes: Ints) -> Ints:
        return self._demand.square_members(shapes.max(axis=1))

    def bound(self, buckets: int, best: Ints | None) -> int:
        if not self._single:
            cells = self._demand.cells
            return dot(cells.counts, self._cost.per_example(cells.shortest))
        if best is not None:
            return self._cost.total(best, self.members(best))
        shapes = self.without_filler(buckets)
        return dot(self.members(shapes), self._cost.per_example(shapes))

    def without_filler(self, buckets: int) -> Ints:
        """Returns the rungs that would be best if every batch were full."""
        prices = self._cost.per_example(self._rungs)
        # A rung is of no use if a longer one is as cheap, or if it adds no example to the last.
        cheapest_after = np.minimum.accumulate(prices[::-1])[::-1]
        useful = np.flatnonzero(np.append(prices[:-1] < cheapest_after[1:], True))
        counts = self._counts_at(useful)
        useful, counts = useful[counts > 0], counts[counts > 0]
        ends = monge.partition(prices[useful].tolist(), counts.tolist(), buckets)
        return self._rungs[useful[ends]]

    def _by_steps(self, chosen: Ints, up_to: int) -> list[Ints]:
        rungs = self._rungs[chosen]
        partitions = quadratic.partitions(*self._cost.steps(rungs), self._counts_at(chosen), up_to)
        return [rungs[ends] for ends in partitions]

    def _counts_at(self, chosen: Ints) -> Ints:
        return np.diff(np.cumsum(self._counts)[chosen], prepend=0)
