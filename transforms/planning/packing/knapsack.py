"""Solves the knapsack problem of one field: which rows have the highest total price."""

import numpy as np

from lengthwise.transforms.columns.arrays import Ints
from lengthwise.transforms.planning.packing.problem import Problem


def steps(problem: Problem) -> int:
    """Estimates how many operations `most_valuable_rows` takes."""
    return int(problem.capacity[0]) * (len(problem.counts) * _layers(problem) + 2000)


def most_valuable_rows(problem: Problem, prices: Ints) -> tuple[int, Ints]:
    """Returns the exact highest price of any row, and for each cell the best row that holds it.

    `prices` has an integer for each cell. The rows are `[cells, cells]` counts of examples.
    """
    capacity, cells = int(problem.capacity[0]), len(prices)
    order = np.argsort(problem.lengths[:, 0], kind="stable")
    lengths, prices = problem.lengths[order, 0], prices[order]
    fitting = lengths.searchsorted(np.arange(capacity + 1), "right")

    # `best[k, room]` is the highest price of k examples at most. With no limit on the examples
    # there is one layer, and an example leads back to that same layer.
    layers = _layers(problem)
    step = int(layers > 1)
    best = np.zeros((layers, capacity + 1), np.int64)
    last = np.full((layers, capacity + 1), -1)
    fewer, layer_ids = best[: layers - step], np.arange(layers - step)
    for room, count in enumerate(fitting.tolist()):
        if count:
            falling = slice(count - 1, None, -1)  # The longest wins a tie.
            totals = fewer.take(room - lengths[falling], axis=1) + prices[falling]
            winners = totals.argmax(axis=1)
            best[step:, room], last[step:, room] = totals[layer_ids, winners], count - 1 - winners

    rows = np.zeros((cells, cells), np.int64)
    growing, chosen = order, np.arange(cells)
    rooms, layer = np.full(cells, capacity), layers - 1
    while len(growing):
        rows[growing, order[chosen]] += 1
        rooms, layer = rooms - lengths[chosen], layer - step
        chosen = last[layer, rooms]
        growing, rooms, chosen = (values[chosen >= 0] for values in (growing, rooms, chosen))
    return int(best[-1, -1]), rows


def _layers(problem: Problem) -> int:
    limit = problem.max_per_row
    binds = limit is not None and limit < problem.capacity[0] // problem.lengths.min()
    return problem.slots + 1 if binds else 1
