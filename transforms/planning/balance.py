"""Sorts packed rows into classes of equal cost, and simulates how long hosts wait for each other.

If attention stays inside each example, a row of L tokens costs L + Σ l² / (6 * width), summed over
its examples. A step lasts as long as its dearest host. The width only scales the second term, so
the classes do not depend on it.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from lengthwise.dataset.format.plan import Balance
from lengthwise.transforms.columns.arrays import Ints

CLASSES = 24
USUAL_HOSTS = 8
"""The simulation has this many hosts unless `--hosts` is given."""
SAMPLED_ROWS = 20_000

_LEVELS = 4096
"""The planner sees the costs at this many levels."""
_SIMULATED_ROWS = 100_000
_TOKENS_PER_WIDTH = 6

Boundaries = Callable[[Ints, int], Sequence[int]]
"""It returns at most so many boundaries, to which the values are rounded up at the least cost."""


def squares_of(lengths: Ints, splits: Ints) -> Ints:
    """Returns each row's sum of squared lengths, given `[examples, fields]` and the row splits."""
    return np.add.reduceat(np.square(lengths.astype(np.int64)).sum(axis=1), splits[:-1])


def classes_of(squares: Ints, limits: Sequence[int]) -> Ints:
    return np.searchsorted(np.array(limits, np.int64), squares)


def limits_for(squares: Ints, boundaries: Boundaries) -> tuple[int, ...]:
    """Many hosts wait for about the dearest row of a class, which is like padding to a bucket."""
    unit = -(-int(squares.max()) // _LEVELS)
    return tuple(level * unit for level in boundaries(-(-squares // unit), CLASSES)[:-1])


def simulated(
    squares: Ints, limits: Sequence[int], tokens: int, hosts: int, batch_size: int, width: int
) -> Balance:
    """Takes a sample of the rows, each of which has `tokens` tokens with its padding."""
    random = np.random.default_rng(0)
    costs = tokens + squares / (_TOKENS_PER_WIDTH * width)
    classes, epochs = classes_of(squares, limits), -(-_SIMULATED_ROWS // len(costs))
    spent = np.zeros(2)
    for _ in range(min(epochs, 20)):
        order = random.permutation(len(costs))
        by_class = order[np.argsort(classes[order], kind="stable")]
        sizes = np.bincount(classes)
        is_whole = np.arange(len(costs)) < np.repeat(sizes.cumsum() - sizes % hosts, sizes)
        rounds = random.permutation(by_class[is_whole].reshape(-1, hosts))
        balanced = np.append(rounds, by_class[~is_whole])
        spent += [_duration(costs[rows], hosts, batch_size) for rows in (order, balanced)]
    waiting = 1 - min(epochs, 20) * costs.sum() / spent
    return Balance(
        limits=tuple(limits),
        hosts=hosts,
        batch_size=batch_size,
        model_width=width,
        waiting=round(max(waiting[0], 0), 4),
        balanced_waiting=round(max(waiting[1], 0), 4),
    )


def _duration(costs: NDArray[np.float64], hosts: int, batch_size: int) -> float:
    """Returns the hosts' time, if the rows are dealt to them in turn. The last step's filler rows
    are left out, since no order can avoid them."""
    whole = len(costs) - len(costs) % (hosts * batch_size)
    steps = costs[:whole].reshape(-1, batch_size, hosts).sum(axis=1)
    return float(steps.max(axis=1).sum() * hosts + costs[whole:].sum())
