"""Finds the linear program's patterns, by enumeration if they are few or by column generation."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from lengthwise.transforms.columns.arrays import Ints
from lengthwise.transforms.planning.packing import knapsack
from lengthwise.transforms.planning.packing.best_fit import best_fit
from lengthwise.transforms.planning.packing.bounds import priced_bound
from lengthwise.transforms.planning.packing.problem import Patterns, Problem
from lengthwise.transforms.planning.packing.program import PRICE_OF_A_ROW, Program

Proposal = tuple[Patterns, int]
"""A proposal has rows for all but a few of the examples, and a lower bound on the rows for all."""

_MAX_LISTED_CELLS, _MAX_LISTED = 32, 5000
_NODES = 200
_MIN_ROUNDS = 10
_DRAWS = 3
_STEPS_PER_ENTRY = 100
"""A simplex iteration costs about this many of the knapsack's steps for each cell."""


def solve_by_enumeration(problem: Problem) -> Proposal | None:
    """Solves the integer program over every pattern. Returns None if there are too many."""
    if len(problem.counts) > _MAX_LISTED_CELLS:
        return None
    listed = list(islice(_rows(problem, (), problem.capacity, problem.slots), _MAX_LISTED + 1))
    if len(listed) > _MAX_LISTED:
        return None
    columns = np.array([row for row, room, slots in listed if _is_full(problem, row, room, slots)])
    program = Program(problem)
    program.add(columns)
    program.solve()
    prices = program.prices()
    bound = priced_bound(problem.counts, prices, int((columns @ prices).max()))
    program.solve_in_integers(_NODES)
    return program.whole_rows(), bound


def affordable(problem: Problem, work: int) -> bool:
    """Returns whether `generate` can make enough progress with that much work."""
    rounds = work // knapsack.steps(problem)
    return len(problem.counts) ** 3 <= work and rounds >= _MIN_ROUNDS


def generate(problem: Problem, bound: int, slack: int, work: int) -> Proposal:
    """Generates columns for one field, until within `slack` rows of the bound or out of `work`."""
    cells, steps, start = len(problem.counts), knapsack.steps(problem), best_fit(problem)
    program = Program(problem)
    program.add(np.array([np.bincount(row, minlength=cells) for row in start.listed()]))
    program.add(_random_rows(problem))
    # The dual prices oscillate, so the prices that are tried stay near the best ones so far.
    centre = problem.lengths[:, 0] * (PRICE_OF_A_ROW // problem.capacity[0])
    proven = 0
    while True:
        rows, iterations = program.solve()
        work -= iterations * cells * _STEPS_PER_ENTRY
        if work < 0 or rows <= bound + slack + 1e-6:
            return program.whole_rows(), bound
        duals = program.prices()
        for prices in ((7 * centre + duals) // 8, (centre + duals) // 2, duals):
            max_price, columns = knapsack.most_valuable_rows(problem, prices)
            work -= steps
            if (fine := priced_bound(problem.counts, prices << 10, max_price)) > proven:
                proven, centre = fine, prices
            bound = max(bound, priced_bound(problem.counts, prices, max_price))
            if program.add(columns[columns @ duals > PRICE_OF_A_ROW + 2**10]):
                break
        else:
            return program.whole_rows(), bound


def _random_rows(problem: Problem) -> Ints:
    """Returns `[rows, cells]` rows of random examples, each ended by the longest that fits."""
    order = np.argsort(problem.lengths[:, 0], kind="stable")
    lengths, totals = problem.lengths[order, 0], problem.counts[order].cumsum()
    random, chosen = np.random.default_rng(0), np.tile(np.arange(len(order)), _DRAWS)
    rows = np.zeros((len(chosen), len(order)), np.int64)
    growing, rooms = np.arange(len(chosen)), np.full(len(chosen), problem.capacity[0])
    for free in reversed(range(problem.slots)):
        rows[growing, order[chosen]] += 1
        rooms = rooms - lengths[chosen]
        growing, rooms = growing[rooms >= lengths[0]], rooms[rooms >= lengths[0]]
        if not len(growing):
            break
        chosen = lengths.searchsorted(rooms, "right") - 1
        if free > 1:
            drawn = totals.searchsorted(random.integers(totals[chosen]), "right")
            chosen = np.where(rooms - lengths[drawn] >= lengths[0], drawn, chosen)
    return rows


def _rows(
    problem: Problem, row: tuple[int, ...], room: Ints, slots: int
) -> Iterator[tuple[tuple[int, ...], Ints, int]]:
    """Yields each completion of a row's counts of the first cells, with its room and free slots."""
    if len(row) == len(problem.counts):
        yield row, room, slots
        return
    lengths = problem.lengths[len(row)]
    for times in range(min(slots, problem.counts[len(row)]) + 1):
        yield from _rows(problem, (*row, times), room, slots - times)
        if (room := room - lengths).min() < 0:
            return


def _is_full(problem: Problem, row: tuple[int, ...], room: Ints, slots: int) -> bool:
    return not slots or not ((problem.lengths <= room).all(axis=1) & (row < problem.counts)).any()
