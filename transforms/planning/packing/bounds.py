"""Computes lower bounds on the number of rows, in exact integers."""

import numpy as np

from lengthwise.transforms.columns.arrays import Ints
from lengthwise.transforms.planning.packing.problem import Problem


def priced_bound(counts: Ints, prices: Ints, max_row_price: int) -> int:
    """Divides the examples' total price by the highest price of a row. Any prices >= 0 will do."""
    return -(-int(counts.astype(object) @ prices.astype(object)) // max(max_row_price, 1))


def simple_bound(problem: Problem) -> int:
    """Returns the best bound that any one field, or the limit on examples per row, gives alone."""
    fields = zip(problem.lengths.T, problem.capacity.tolist(), strict=True)
    bounds = [_field_bound(lengths, problem.counts, capacity) for lengths, capacity in fields]
    return max(*bounds, -(-problem.examples // problem.slots))


def _field_bound(lengths: Ints, counts: Ints, capacity: int) -> int:
    order = np.argsort(lengths, kind="stable")
    lengths, counts = lengths[order], counts[order].astype(object)
    examples = np.concatenate([[0], np.cumsum(counts)])
    tokens = np.concatenate([[0], np.cumsum(counts * lengths.astype(object))])

    # Leave out the examples below a threshold. A row holds `capacity // threshold` of the rest.
    thresholds = np.unique(lengths[lengths > 0])
    below = lengths.searchsorted(thresholds)
    by_count = -((examples[below] - examples[-1]) // (capacity // thresholds))

    # An example that leaves less room than the threshold shares its row with none of the rest.
    alone = np.maximum(lengths.searchsorted(capacity - thresholds, "right"), below)
    by_tokens = examples[-1] - examples[alone] - (tokens[below] - tokens[alone]) // capacity
    return int(max(by_count.max(initial=0), by_tokens.max(initial=0)))
