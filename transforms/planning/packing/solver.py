"""Tries the ways to pack, from the cheapest on, until the rows are near enough to the bound."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lengthwise.transforms.planning.packing import columns, grid
from lengthwise.transforms.planning.packing.best_fit import best_fit
from lengthwise.transforms.planning.packing.bounds import simple_bound
from lengthwise.transforms.planning.packing.crowding import thinned
from lengthwise.transforms.planning.packing.places import filled
from lengthwise.transforms.planning.packing.problem import Ints, Patterns, Problem, fewest
from lengthwise.transforms.planning.packing.swaps import swapped
from lengthwise.transforms.planning.packing.vector_fit import vector_fit


@dataclass(frozen=True, eq=False)
class Packing(Patterns):
    lower_bound: int
    """No packing of these examples has fewer rows."""


@dataclass(frozen=True)
class Effort:
    """When to stop. No limit is a time, so that a slower machine finds the same rows."""

    rows_per_spare: int
    """One row above the bound is accepted for each this many."""
    spare: int
    """At least this many are, unless the problem is small enough to be solved exactly."""
    work: int
    """For column generation."""

    def slack(self, bound: int) -> int:
        return max(self.spare, bound // self.rows_per_spare)


PLAN = Effort(rows_per_spare=10**6, spare=0, work=3 * 10**9)
SHARD = Effort(rows_per_spare=3300, spare=1, work=5 * 10**8)

_FEW_EXAMPLES = 20_000
"""With more examples of one field, the program is quicker than swaps, and is tried first."""
_UNITS = 512
"""A row that is too long for the program is counted in this many units."""

_Found = tuple[Patterns | None, int]
_Way = Callable[[Problem, int, int, Effort], _Found]
"""From the best rows and the best bound so far, to a packing and a bound."""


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
    whole = checked(lengths, counts, capacity, max_per_row)
    problem, cells = whole.part(whole.counts)
    if not len(cells):
        return Packing(cells, np.zeros(1, np.int64), cells, 0)
    patterns, bound = _search(problem, effort)
    patterns = thinned(problem, patterns)
    return Packing(cells[patterns.cells], patterns.splits, patterns.repeats, bound)


def checked(
    lengths: Ints, counts: Ints, capacity: Sequence[int] | Ints, max_per_row: int | None
) -> Problem:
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
    best = best_fit(problem) if one_field else swapped(problem)
    ways: list[_Way] = [_by_every_pattern]
    if one_field:
        few = problem.examples <= _FEW_EXAMPLES
        ways += [_by_swaps, _by_program] if few else [_by_program, _by_swaps]
    else:
        ways += [_by_vector_fit]
    for way in ways:
        if best.rows <= bound + effort.slack(bound):
            break
        found, proven = way(problem, best.rows, bound, effort)
        best, bound = fewest([best, found]), max(bound, proven)
    return best, bound


def _by_every_pattern(problem: Problem, rows: int, bound: int, effort: Effort) -> _Found:
    proposal = columns.enumerated(problem)
    return (
        (_completed(problem, proposal[0], problem.lengths), proposal[1]) if proposal else (None, 0)
    )


def _by_swaps(problem: Problem, rows: int, bound: int, effort: Effort) -> _Found:
    if problem.examples > _FEW_EXAMPLES and rows <= bound + SHARD.slack(bound):
        return None, 0
    return swapped(problem), 0


def _by_vector_fit(problem: Problem, rows: int, bound: int, effort: Effort) -> _Found:
    """It beats swaps only where rows hold few examples, and swaps end far from the bound."""
    return vector_fit(problem) if rows > bound + bound // 64 else None, 0


def _by_program(problem: Problem, rows: int, bound: int, effort: Effort) -> _Found:
    slack = effort.slack(bound) // 2
    if columns.affordable(problem, effort.work):
        proposal, bound = columns.generated(problem, bound, slack, effort.work)
        return _completed(problem, proposal, problem.lengths), bound

    unit = -(-int(problem.capacity[0]) // _UNITS)
    above, below = grid.rounded_up(problem, unit), grid.rounded_down(problem, unit)
    if not all(part.examples and columns.affordable(part, effort.work) for part in (above, below)):
        return None, 0
    found = None
    if (least := simple_bound(above)) < rows:
        proposal, _ = columns.generated(above, least, slack, effort.work // 2)
        found = _completed(problem, proposal, above.lengths * unit)
    return found, columns.generated(below, bound, slack, effort.work // 2)[1]


def _completed(problem: Problem, proposal: Patterns, places: Ints) -> Patterns:
    """The proposed rows, and rows for the few examples that they leave."""
    whole, left = filled(problem, proposal, places)
    if not left.any():
        return whole
    rest, cells = problem.part(left)
    found = best_fit(rest) if len(rest.capacity) == 1 else vector_fit(rest)
    if found.rows > simple_bound(rest):
        found = fewest([found, swapped(rest)])
    return Patterns.join([whole, replace(found, cells=cells[found.cells])])
