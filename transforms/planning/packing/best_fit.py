"""Best fit decreasing, on groups of equal rows rather than single examples."""

from bisect import bisect_left, insort
from dataclasses import replace

import numpy as np

from lengthwise.transforms.planning.packing.problem import Patterns, Problem, splits_of

Chain = tuple["Chain", int, int] | None
"""A row's contents are a linked list: its earlier contents, a cell, and the count of that cell."""
Group = tuple[Chain, int, int]
"""A group of equal rows has their contents, the examples in each, and the number of rows."""


def best_fit(problem: Problem) -> Patterns:
    """Puts each example, from the longest down, into the fullest row that has room for it."""
    capacity, slots = int(problem.capacity[0]), problem.slots
    lengths, counts = problem.lengths[:, 0].tolist(), problem.counts.tolist()
    rooms, closed = [capacity], list[Group]()
    groups: dict[int, list[Group]] = {capacity: [(None, 0, problem.examples + 1)]}

    def put(room: int, group: Group) -> None:
        if group[1] == slots or not room:
            closed.append(group)
        elif room in groups:
            groups[room].append(group)
        else:
            insort(rooms, room)
            groups[room] = [group]

    for cell in np.argsort(-problem.lengths[:, 0], kind="stable").tolist():
        length, left = lengths[cell], counts[cell]
        while left:
            at = bisect_left(rooms, length)
            room = rooms[at]
            chain, size, rows = groups[room].pop()
            times = min(room // length, slots - size, left)
            used = min(rows, left // times)
            if used < rows:
                groups[room].append((chain, size, rows - used))
            elif not groups[room]:
                del groups[room], rooms[at]
            put(room - times * length, ((chain, cell, times), size + times, used))
            left -= times * used

    del groups[capacity]
    return patterns_of(closed + [group for room in groups.values() for group in room])


def patterns_of(groups: list[Group]) -> Patterns:
    cells, times = [], []
    for chain, _, _ in groups:
        while chain:
            chain, cell, count = chain
            cells.append(cell)
            times.append(count)
    splits = splits_of([size for _, size, _ in groups])
    return Patterns(np.repeat(cells, times), splits, np.array([rows for _, _, rows in groups]))


_MAX_CELLS = 1 << 16
"""The time grows with the square of the cells. A shard has fewer, but a whole corpus may not."""


def vector_fit(problem: Problem) -> Patterns:
    """Puts each example, from the largest down, into the fullest row that has room for it."""
    samples, parts = -(-len(problem.counts) // _MAX_CELLS), []
    for sample in range(samples):
        part, cells = problem.part(
            problem.counts * (np.arange(len(problem.counts)) % samples == sample)
        )
        patterns = _best_fit(part)
        parts.append(replace(patterns, cells=cells[patterns.cells]))
    return Patterns.join(parts)


def _best_fit(problem: Problem) -> Patterns:
    weighted, slots = problem.lengths * problem.weights, problem.slots
    order = np.argsort(-weighted.sum(axis=1), kind="stable")
    smallest = np.minimum.accumulate(weighted[order[::-1]])[::-1].tolist()
    full = (problem.capacity * problem.weights).tolist()
    dtype = np.min_scalar_type(-2 * sum(full))
    no_fit = dtype.type(np.iinfo(dtype).max)
    # A column has the room in each field of one open group, and then their sum.
    rooms, closed = np.array([[*full, sum(full)]], dtype).T, list[Group]()
    groups: list[Group] = [(None, 0, problem.examples + 1)]
    for cell, least in zip(order.tolist(), smallest, strict=True):
        lengths, left = weighted[cell].tolist(), int(problem.counts[cell])
        while left:
            *fields, total = rooms[:, : len(groups)]
            misfit = fields[0] < lengths[0]
            for field, length in zip(fields[1:], lengths[1:], strict=True):
                misfit |= field < length
            at = int((total | misfit * no_fit).argmin())
            (chain, size, rows), room = groups[at], rooms[:-1, at].tolist()
            fitting = (r // length for r, length in zip(room, lengths, strict=True) if length)
            times = min(*fitting, slots - size, left)
            used = min(rows, left // times)
            groups[at], left = (chain, size, rows - used), left - times * used
            if used == rows:
                rooms[:, at], groups[at] = rooms[:, len(groups) - 1], groups[-1]
                groups.pop()
            room = [r - times * length for r, length in zip(room, lengths, strict=True)]
            filled: Group = (chain, cell, times), size + times, used
            if size + times == slots or any(map(int.__lt__, room, least)):
                closed.append(filled)
                continue
            if len(groups) == rooms.shape[1]:
                rooms = np.tile(rooms, 2)
            rooms[:, len(groups)] = *room, sum(room)
            groups.append(filled)
    return patterns_of(closed + groups[1:])
