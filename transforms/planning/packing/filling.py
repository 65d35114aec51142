"""Fills the rows that the linear program proposes with a histogram's examples."""

from bisect import bisect_right
from collections import Counter

import numpy as np

from lengthwise.transforms.columns.arrays import Ints
from lengthwise.transforms.planning.packing.problem import Patterns, Problem


def fill_rows(problem: Problem, proposal: Patterns, places: Ints) -> tuple[Patterns, Ints]:
    """Returns the filled rows, and the counts of the examples that found no place.

    The proposal's cell i is a place of the lengths `places[i]`. With one field, the place takes the
    longest remaining example that fits. With more, it takes an example of cell i.
    """
    one_field = len(problem.capacity) == 1
    left = problem.counts.tolist()
    stocked = np.argsort(problem.lengths[:, 0], kind="stable").tolist()
    lengths, sizes = problem.lengths[stocked, 0].tolist(), places[:, 0].tolist()

    def take(place: int, row: Counter[int]) -> None:
        if not one_field:
            row[place] += row[place] < left[place]
            return
        at = bisect_right(lengths, sizes[place]) - 1
        while at >= 0 and row[stocked[at]] == left[stocked[at]]:
            if not left[stocked[at]]:
                del stocked[at], lengths[at]
            at -= 1
        if at >= 0:
            row[stocked[at]] += 1

    rows, repeats = [], []
    for pattern, wanted in zip(proposal.listed(), proposal.repeats.tolist(), strict=True):
        while wanted:
            row = Counter[int]()
            for place in pattern.tolist():
                take(place, row)
            if not (row := +row):
                break
            count = min(wanted, *(left[cell] // times for cell, times in row.items()))
            for cell, times in row.items():
                left[cell] -= count * times
            rows.append(list(row.elements()))
            repeats.append(count)
            wanted -= count
    return Patterns.of(rows, repeats), np.array(left)
