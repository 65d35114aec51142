"""Best fit decreasing for several fields, on many samples of the examples side by side."""

import numpy as np

from lengthwise.transforms.planning.packing.miniature import in_miniature
from lengthwise.transforms.planning.packing.problem import Patterns, Problem, splits_of

_SAMPLE = 4096
"""Examples that may share rows. The work for each example grows with it."""


@in_miniature
def vector_fit(problem: Problem) -> Patterns:
    """Each example, from the largest down, goes to its sample's fullest row that has room."""
    weighted = problem.lengths * problem.weights
    full = problem.capacity * problem.weights
    dtype = np.min_scalar_type(-2 * int(full.sum()))
    order = np.argsort(-weighted.sum(axis=1), kind="stable")
    cells = np.repeat(order, problem.counts[order])
    samples = -(-len(cells) // _SAMPLE)

    room = np.tile(full.astype(dtype)[:, None, None], (1, samples, _SAMPLE + 1))
    total, sizes = room.sum(axis=0, dtype=dtype), np.zeros(room.shape[1:], np.int64)
    homes, width, never = np.empty_like(cells), 1, dtype.type(np.iinfo(dtype).max)
    for start in range(0, len(cells), samples):
        lengths = weighted[cells[start : start + samples]].T.astype(dtype)
        each = np.arange(count := lengths.shape[1])
        misfit = (room[:, :count, :width] < lengths[:, :, None]).any(axis=0)
        rows = (total[:count, :width] | misfit * never).argmin(axis=1)
        sizes[each, rows] += 1
        room[:, each, rows] -= lengths
        total[each, rows] = room[:, each, rows].sum(axis=0)
        if problem.max_per_row:
            closed = sizes[each, rows] == problem.max_per_row
            room[0, each[closed], rows[closed]] = -1
        homes[start : start + count] = each * (_SAMPLE + 1) + rows
        width = max(width, int(rows.max()) + 2)
    used = sizes[sizes > 0]
    return Patterns(cells[np.argsort(homes, kind="stable")], splits_of(used), np.ones_like(used))
