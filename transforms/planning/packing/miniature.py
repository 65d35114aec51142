"""Lets a method that handles each example take a histogram of any size."""

from collections.abc import Callable
from functools import wraps

import numpy as np

from lengthwise.transforms.planning.packing.problem import Patterns, Problem

_MOST_EXAMPLES = 1_000_000


def in_miniature(pack: Callable[[Problem], Patterns]) -> Callable[[Problem], Patterns]:
    """Packs one in every so many examples of each cell and repeats the rows; then the remainder."""

    @wraps(pack)
    def scaled(problem: Problem) -> Patterns:
        scale = -(-problem.examples // max(_MOST_EXAMPLES, 4 * len(problem.counts)))
        if scale == 1:
            return pack(problem)
        parts = []
        for counts, times in zip(np.divmod(problem.counts, scale), (scale, 1), strict=True):
            if counts.any():
                part, cells = problem.part(counts)
                found = scaled(part)
                parts.append(Patterns(cells[found.cells], found.splits, found.repeats * times))
        return Patterns.join(parts)

    return scaled
