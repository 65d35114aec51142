"""Scales a histogram down, so that a method that handles single examples can take any size."""

from collections.abc import Callable
from functools import wraps

import numpy as np

from lengthwise.transforms.planning.packing.problem import Patterns, Problem

_MAX_EXAMPLES = 1_000_000


def scaled_down(pack: Callable[[Problem], Patterns]) -> Callable[[Problem], Patterns]:
    """Wraps `pack` to pack a sample of each cell, repeat its rows, and then pack the remainder."""

    @wraps(pack)
    def scaled(problem: Problem) -> Patterns:
        scale = -(-problem.examples // max(_MAX_EXAMPLES, 4 * len(problem.counts)))
        if scale == 1:
            return pack(problem)
        parts = []
        for counts, times in zip(np.divmod(problem.counts, scale), (scale, 1), strict=True):
            if counts.any():
                part, cells = problem.part(counts)
                packed = scaled(part)
                parts.append(Patterns(cells[packed.cells], packed.splits, packed.repeats * times))
        return Patterns.join(parts)

    return scaled
