"""Computes the cost of an epoch from a cost model and the way that batches are formed."""

import math
from dataclasses import dataclass

import numpy as np

from lengthwise.dataset.format.plan import batch_size_for
from lengthwise.transforms.columns.arrays import Ints, round_up
from lengthwise.transforms.options.planning import PlanOptions
from lengthwise.transforms.planning.buckets.rates import Rate


@dataclass(frozen=True)
class Cost:
    """A bucket costs `ceil(examples / rows) * price`. With no batching, a step is one example."""

    rate: Rate
    options: PlanOptions

    @property
    def has_filler(self) -> bool:
        return bool(self.options.batch_size or self.options.tokens_per_batch)

    def rows(self, shapes: Ints) -> Ints:
        """Returns the rows of one step of each shape, on all hosts together."""
        options = self.options
        if not options.tokens_per_batch:
            return np.full(shapes.shape[:-1], (options.batch_size or 1) * options.hosts)
        totals: Ints = shapes.sum(axis=-1)
        budget, multiple = options.tokens_per_batch, options.batch_multiple
        batch_size_for(int(totals.max()), budget, multiple)  # It rejects too small a budget.
        return budget // totals // multiple * multiple * options.hosts

    def steps(self, shapes: Ints) -> tuple[list[int], list[int]]:
        """Returns the rows and the price of one step of each shape."""
        rows, prices = self.rows(shapes).tolist(), self.rate(shapes).tolist()
        if self.rate.per_step:
            return rows, prices
        return rows, [size * price for size, price in zip(rows, prices, strict=True)]

    def per_example(self, shapes: Ints) -> Ints:
        """Returns what an example costs in a full batch, rounded down."""
        return self.rate(shapes) // self.rows(shapes) if self.rate.per_step else self.rate(shapes)

    def total(self, shapes: Ints, members: Ints) -> int:
        buckets = zip(members.tolist(), *self.steps(shapes), strict=True)
        return sum(-(-examples // rows) * price for examples, rows, price in buckets)

    def in_units(self, total: int) -> int | float:
        return total if self.rate.scale == 1 else total / self.rate.scale

    def candidates(self, lengths: Ints) -> Ints:
        """Returns these rising lengths, and any others that may make a good boundary."""
        options, multiple = self.options, self.options.multiple_of
        starts = [lengths, self.rate.bends()]
        if options.tokens_per_batch:
            # Add the first length of each batch size: a smaller batch may need fewer filler rows.
            budget = options.tokens_per_batch // options.batch_multiple
            small = np.arange(1, math.isqrt(budget) + 2)
            starts += [small, budget // small + 1]
        edges = round_up(np.concatenate(starts), multiple)
        if not self.rate.monotone:
            # Between two edges only the price changes, and linearly, so one end is cheapest.
            edges = np.append(edges, edges - multiple)
        return np.unique(edges[(edges > 0) & (edges <= lengths[-1])])
