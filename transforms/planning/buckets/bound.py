"""Computes a lower bound on the cost of any K shapes, by Lagrangian relaxation.

Let each example pay any amount u. A set of shapes costs at least the sum of those amounts, less
what each of its shapes saves the examples that it holds for less than u. So

    sum(u) - K * (the greatest saving of any one shape)

is a bound whatever u is. The amounts are tuned on a coarse grid, and the bound is then evaluated
against every shape of the full one. A poor choice of u can only make it weak, never wrong.
"""

import math
from typing import NamedTuple

import numpy as np

from lengthwise.transforms.columns.arrays import Floats, Ints, dot, thin
from lengthwise.transforms.planning.buckets.lattice import Lattice, Savings, accumulate


class _Stage(NamedTuple):
    grid: int
    rounds: int
    softness: tuple[float, float]
    """The soft maximum's first and last temperatures are shares of what one shape is worth."""


_STAGES = (_Stage(56, 300, (0.2, 0.003)), _Stage(176, 240, (0.02, 0.002)))
_CLOSE_ENOUGH = 0.009
"""Within this gap, the next and slower stage is not worth its time."""
_LEVELS = 48
_STEP, _MOMENTUM = 0.6, 0.95
_ROUNDING = 1e-11
"""This margin is well above the relative error of the floating-point sums."""


def lower_bound(lattice: Lattice, buckets: int, shapes: Ints) -> int:
    """Returns a cost that no `buckets` shapes beat. `shapes` is a good solution, cheapest first."""
    paid = lattice.prices[shapes[:, 0], shapes[:, 1]]
    total = dot(lattice.members(shapes)[:-1], paid)
    best = dot(lattice.counts.ravel(), lattice.prices.ravel())
    worth = (total - best) / (2 * buckets)  # One more shape would save about this much.
    amounts = np.append(paid, float(lattice.prices[-1, -1]))[lattice.assign(shapes)]
    rows, columns = map(np.arange, lattice.prices.shape)
    for stage in _STAGES:
        if total <= best * (1 + _CLOSE_ENOUGH):
            break
        part, xs, ys, inside = lattice.around(shapes, *lattice.axes(stage.grid))
        # The examples of a bucket share the worth of its shape.
        reach = worth / np.maximum(part.members(inside), 1)[part.assign(inside)]
        tuned = _tune(part, buckets, amounts[xs[:, None], ys], reach, worth, stage)
        amounts = tuned[xs.searchsorted(rows)[:, None], ys.searchsorted(columns)]
        raised = float((lattice.counts * amounts).sum())
        saved = buckets * greatest_saving(lattice, amounts)
        best = max(best, math.ceil(raised - saved - _ROUNDING * (abs(raised) + saved)))
    return best


def _levels(lattice: Lattice, size: int) -> Floats:
    prices, index = np.unique(lattice.prices, return_inverse=True)
    counts = np.bincount(index.ravel(), lattice.counts.ravel()).astype(np.int64)
    chosen = prices[thin(prices, counts + 1, size)].astype(np.float64)
    return np.union1d(chosen, [0.0, float(prices[0]), float(prices[-1]) * 2 + 1])


def _tune(
    lattice: Lattice, buckets: int, amounts: Floats, reach: Floats, worth: float, stage: _Stage
) -> Floats:
    """Runs gradient ascent on the bound, with a soft maximum that gets steadily sharper."""
    savings = Savings(lattice, _levels(lattice, _LEVELS), np.float32)
    best, best_bound = amounts, -math.inf
    velocity = np.zeros_like(amounts)
    for softness in np.geomspace(*stage.softness, stage.rounds):
        saved = savings(amounts)
        if (bound := (lattice.counts * amounts).sum() - buckets * saved.max()) > best_bound:
            best, best_bound = amounts, bound
        weights = np.exp(np.maximum((saved - saved.max()) / (softness * worth), -30))
        covered = savings.cheaper_weight(amounts, weights * (buckets / weights.sum()))
        velocity = _MOMENTUM * velocity + np.maximum(1 - covered, -1)
        amounts = amounts + _STEP * softness * reach * velocity
    return best


def greatest_saving(lattice: Lattice, amounts: Floats) -> float:
    """Returns the maximum of `Savings`, a level at a time so that a large grid fits in memory."""
    counts, prices = lattice.counts.astype(np.float64), lattice.prices.astype(np.float64)
    levels = _levels(lattice, 2 * _LEVELS)
    saved = np.zeros_like(prices)
    for index, level in enumerate(levels):
        neighbours = levels[max(index - 1, 0) : index + 2]
        # Only the shapes priced below the next level draw on this one.
        x, y = (edge.searchsorted(neighbours[-1], "right") for edge in (prices[:, 0], prices[0]))
        if not x:
            continue
        sums = counts[:x, :y] * np.maximum(amounts[:x, :y] - level, 0)
        accumulate(sums)
        saved[:x, :y] += sums * np.interp(prices[:x, :y], neighbours, neighbours == level)
    return float(saved.max())
