"""Counts a long row of one field in units of several tokens, so that the program can take it."""

import numpy as np

from lengthwise.transforms.planning.packing.problem import Problem


def rounded_up(problem: Problem, unit: int) -> Problem:
    """Its rows are rows of `problem`. It leaves out the examples beyond the last whole unit."""
    return _in_units(problem, unit, unit - 1)


def rounded_down(problem: Problem, unit: int) -> Problem:
    """Its bounds are bounds of `problem`. It leaves out the examples below one unit."""
    return _in_units(problem, unit, 0)


def _in_units(problem: Problem, unit: int, added: int) -> Problem:
    capacity = problem.capacity // unit
    counts = np.zeros(capacity[0] + 2, np.int64)
    np.add.at(counts, (problem.lengths[:, 0] + added) // unit, problem.counts)
    lengths = 1 + np.flatnonzero(counts[1:-1])
    return Problem(lengths[:, None], counts[lengths], capacity, problem.max_per_row)
