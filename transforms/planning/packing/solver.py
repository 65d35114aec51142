"""Tries packing methods, the cheapest first, until the rows are close to the lower bound."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lengthwise.transforms.columns.arrays import Ints
from lengthwise.transforms.planning.packing import columns, grid
from lengthwise.transforms.planning.packing.best_fit import best_fit, vector_fit
from lengthwise.transforms.planning.packing.bounds import simple_bound
from lengthwise.transforms.planning.packing.crowding import reduce_crowding
from lengthwise.transforms.planning.packing.filling import fill_rows
from lengthwise.transforms.planning.packing.problem import Patterns, Problem, fewest
from lengthwise.transforms.planning.packing.swaps import pack_by_swaps


@dataclass(frozen=True, eq=False)
class Packing(Patterns):
    lower_bound: int
    """No packing of these examples has fewer rows."""


@dataclass(frozen=True)
class Effort:
    """Says when to stop. No limit is a time, so that a slower machine finds the same rows."""

    rows_per_spare: int
    """One row above the lower bound is accepted for every this many rows."""
    spare: int
    """This many rows above the bound are always accepted."""
    work: int
    """Column generation may take about this many operations."""

    def slack(self, bound: int) -> int:
        return max(self.spare, bound // self.rows_per_spare)


PLAN = Effort(rows_per_spare=10**6, spare=0, work=3 * 10**9)
SHARD = Effort(rows_per_spare=3300, spare=1, work=5 * 10**8)

_FEW_EXAMPLES = 20_000
"""With more examples of one field, the linear program is faster than swaps and goes first."""
_UNITS = 512
"""A row that is too long for the linear program is divided into this many units."""

_Result = tuple[Patterns | None, int]
"""A method returns a packing, or None, and a lower bound on the rows."""


def solve(
    lengths: Ints,
    counts: Ints,
    capacity: Sequence[int] | Ints,
    max_per_row: int | None = None,
    effort: Effort = PLAN,
) -> Packing:
    """Packs a histogram: `counts[i]` examples have the lengths `lengths[i]`, one for each field.

    >>> packing = solve([[5], [3], [2]], [10, 10, 10], [10])
    >>> packing.rows, packing.lower_bound
    (10, 10)
    """
    whole = problem_of(lengths, counts, capacity, max_per_row)
    problem, cells = whole.part(whole.counts)
    if not len(cells):
        return Packing(cells, np.zeros(1, np.int64), cells, 0)
    patterns, bound = _search(problem, effort)
    patterns = reduce_crowding(problem, patterns)
    return Packing(cells[patterns.cells], patterns.splits, patterns.repeats, bound)


def problem_of(
    lengths: Ints, counts: Ints, capacity: Sequence[int] | Ints, max_per_row: int | None
) -> Problem:
    """Returns the problem, or raises `ValueError` if the arguments do not describe one."""
    lengths, counts, room = (np.asarray(array, np.int64) for array in (lengths, counts, capacity))
    if lengths.shape != (len(counts), len(room)):
        raise ValueError(f"lengths must be [{len(counts)}, {len(room)}], not {list(lengths.shape)}")
    if (counts < 0).any() or (room < 1).any() or (max_per_row is not None and max_per_row < 1):
        raise ValueError("counts must be at least 0, and capacity and max_per_row at least 1")
    used = lengths[counts > 0]
    if (used < 0).any() or (used > room).any() or not used.any(axis=1).all():
        raise ValueError(f"each example must have a token, and fit in a row of {room.tolist()}")
    return Problem(lengths, counts, room, max_per_row)


def _search(problem: Problem, effort: Effort) -> tuple[Patterns, int]:
    bound, one_field = simple_bound(problem), len(problem.capacity) == 1
    best = best_fit(problem) if one_field else pack_by_swaps(problem)
    if not one_field and best.rows > bound:  # Best fit wins if rows hold few examples.
        best = fewest([best, vector_fit(problem)])
    few = problem.examples <= _FEW_EXAMPLES
    for_one_field = [_by_swaps, _by_program] if few else [_by_program, _by_swaps]
    for method in [_by_enumeration, *(for_one_field if one_field else [])]:
        if best.rows <= bound + effort.slack(bound):
            break
        patterns, proven = method(problem, best.rows, bound, effort)
        best, bound = fewest([best, patterns]), max(bound, proven)
    return best, bound


def _by_enumeration(problem: Problem, rows: int, bound: int, effort: Effort) -> _Result:
    if not (proposal := columns.solve_by_enumeration(problem)):
        return None, 0
    return _completed(problem, proposal[0], problem.lengths), proposal[1]


def _by_swaps(problem: Problem, rows: int, bound: int, effort: Effort) -> _Result:
    if problem.examples > _FEW_EXAMPLES and rows <= bound + SHARD.slack(bound):
        return None, 0
    return pack_by_swaps(problem), 0


def _by_program(problem: Problem, rows: int, bound: int, effort: Effort) -> _Result:
    slack = effort.slack(bound) // 2
    if columns.affordable(problem, effort.work):
        proposal, bound = columns.generate(problem, bound, slack, effort.work)
        return _completed(problem, proposal, problem.lengths), bound

    unit = -(-int(problem.capacity[0]) // _UNITS)
    above, below = grid.rounded_up(problem, unit), grid.rounded_down(problem, unit)
    if not all(part.examples and columns.affordable(part, effort.work) for part in (above, below)):
        return None, 0
    patterns = None
    if (least := simple_bound(above)) < rows:
        proposal, _ = columns.generate(above, least, slack, effort.work // 2)
        patterns = _completed(problem, proposal, above.lengths * unit)
    return patterns, columns.generate(below, bound, slack, effort.work // 2)[1]


def _completed(problem: Problem, proposal: Patterns, places: Ints) -> Patterns:
    """Returns the proposed rows, and further rows for the few examples that they leave out."""
    whole, left = fill_rows(problem, proposal, places)
    if not left.any():
        return whole
    rest, cells = problem.part(left)
    patterns = best_fit(rest) if len(rest.capacity) == 1 else vector_fit(rest)
    if patterns.rows > simple_bound(rest):
        patterns = fewest([patterns, pack_by_swaps(rest)])
    return Patterns.join([whole, replace(patterns, cells=cells[patterns.cells])])
