"""Applies the length cap and the rounding to a histogram, to find what the buckets must hold."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from lengthwise.dataset.errors import InputError
from lengthwise.transforms.columns.arrays import INT_LIMIT, Ints, dot, round_up, runs
from lengthwise.transforms.options.planning import PlanOptions, caps_of
from lengthwise.transforms.planning.buckets.histogram import Histogram, coarsen


@dataclass(frozen=True)
class Demand:
    capped: Histogram
    """This counts the examples as they will be stored."""
    cells: Histogram
    """This counts them by the smallest shape that each can get, after coarsening and rounding."""

    @classmethod
    def of(cls, histogram: Histogram, options: PlanOptions) -> Self:
        capped = _capped(histogram, options)
        if not capped.examples:
            caps = " x ".join(map(str, dict.fromkeys(caps_of(options, histogram.fields) or ())))
            cause = f" within the cap of {caps}" if histogram.examples else ""
            raise InputError(f"There is no example{cause} to plan for.")
        lengths = coarsen(capped.lengths, options) if len(capped.fields) == 2 else capped.lengths
        cells = Histogram(
            capped.fields,
            round_up(np.maximum(lengths, 1), options.multiple_of),  # An optional field can have 0.
            capped.counts,
            round_up(np.maximum(capped.shortest, 1), options.multiple_of),
        )
        return cls(capped, cells.grouped())

    @cached_property
    def real_tokens(self) -> int:
        rows = self.capped
        if rows.tokens is None:
            return dot(rows.counts, rows.lengths.sum(axis=1))
        # The clip matters only if the histogram was counted with a different cap.
        low, high = (rows.counts * side.sum(axis=1) for side in (rows.shortest, rows.lengths))
        return int(np.clip(rows.tokens, low, high).sum())

    @cached_property
    def top(self) -> Ints:
        """Returns the smallest shape that holds every example."""
        top: Ints = self.cells.lengths.max(axis=0)
        return top

    @cached_property
    def by_longest(self) -> tuple[Ints, Ints]:
        """Returns the rising lengths of the examples' longest field, and the count of each."""
        longest = self.cells.lengths.max(axis=1)
        order, starts = runs(longest)
        return longest[order[starts]], np.add.reduceat(self.cells.counts[order], starts)

    def assign(self, shapes: Ints) -> Ints:
        """Returns for each cell the first shape that holds it, or `len(shapes)` if none does."""
        assigned = np.full(len(self.cells.counts), len(shapes))
        columns = np.ascontiguousarray(self.cells.lengths.T)
        for index in reversed(range(len(shapes))):
            assigned[(columns <= shapes[index][:, None]).all(axis=0)] = index
        return assigned

    def members(self, shapes: Ints) -> Ints:
        """Returns how many examples each shape gets. Together the shapes must hold them all."""
        members = np.zeros(len(shapes), np.int64)
        np.add.at(members, self.assign(shapes), self.cells.counts)
        return members

    def square_members(self, boundaries: Ints) -> Ints:
        """Computes `members` more quickly, for rising boundaries on the longest field."""
        lengths, counts = self.by_longest
        below = np.concatenate([[0], np.cumsum(counts)])
        return np.diff(below[np.searchsorted(lengths, boundaries, side="right")], prepend=0)


def _capped(rows: Histogram, options: PlanOptions) -> Histogram:
    cap = caps_of(options, rows.fields)
    if cap is None:
        return rows
    if options.overlong == "split":
        return _windows(rows, cap[0])
    kept = (rows.lengths <= cap).all(axis=1) if options.overlong == "drop" else slice(None)
    return Histogram(
        rows.fields,
        np.minimum(rows.lengths[kept], cap),
        rows.counts[kept],
        np.minimum(rows.shortest[kept], cap),
        None if rows.tokens is None else rows.tokens[kept],
    )


def _windows(rows: Histogram, cap: int) -> Histogram:
    if len(rows.fields) > 1:
        raise InputError("--overlong split needs a single sequence field.")
    whole, rest = np.divmod(rows.lengths[:, 0], cap)
    if (windows := dot(whole, rows.counts)) + rows.examples > INT_LIMIT:
        raise InputError(f"Splitting at {cap} makes more than the limit of {INT_LIMIT:,} examples.")
    lengths, counts = np.append(rest, cap)[:, None], np.append(rows.counts, windows)
    used = (lengths[:, 0] > 0) & (counts > 0)
    return Histogram(rows.fields, lengths[used], counts[used], lengths[used])
