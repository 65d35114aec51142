"""Defines a packing problem, and the patterns that solve it.

A *cell* is a group of examples with the same lengths. A *pattern* lists the cells in one row.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lengthwise.transforms.columns.arrays import Ints


@dataclass(frozen=True, eq=False)
class Patterns:
    """Describes a packing: `repeats[i]` rows hold the cells `cells[splits[i]:splits[i + 1]]`.

    A cell is named once for each of its examples in the row.
    """

    cells: Ints
    splits: Ints
    repeats: Ints

    @classmethod
    def of(cls, rows: Sequence[Sequence[int] | Ints], repeats: Sequence[int] | Ints) -> Self:
        cells = np.concatenate([np.zeros(0, np.int64), *rows])
        return cls(cells, splits_of([len(row) for row in rows]), np.array(repeats, np.int64))

    @classmethod
    def join(cls, parts: Sequence["Patterns"]) -> Self:
        return cls(
            np.concatenate([part.cells for part in parts]),
            splits_of(np.concatenate([part.sizes for part in parts])),
            np.concatenate([part.repeats for part in parts]),
        )

    @property
    def rows(self) -> int:
        return int(self.repeats.sum())

    @property
    def sizes(self) -> Ints:
        """Returns the number of examples in a row of each pattern."""
        return np.diff(self.splits)

    def listed(self) -> list[Ints]:
        return np.split(self.cells, self.splits[1:])[:-1]


@dataclass(frozen=True, eq=False)
class Problem:
    lengths: Ints
    """The lengths have the shape `[cells, fields]`."""
    counts: Ints
    """Every cell has at least one example."""
    capacity: Ints
    max_per_row: int | None

    @property
    def examples(self) -> int:
        return int(self.counts.sum())

    @property
    def slots(self) -> int:
        """Returns an upper bound on the number of examples in a row."""
        limit = int(self.capacity.sum() // self.lengths.sum(axis=1).min())
        return min(limit, self.examples, self.max_per_row or limit)

    @property
    def weights(self) -> Ints:
        """Returns a weight per token for each field, so that full fields weigh about the same."""
        return 16 * int(self.capacity.max()) // self.capacity

    def part(self, counts: Ints) -> tuple[Self, Ints]:
        """Returns the problem with these counts, and the index that each of its cells has here."""
        kept = np.flatnonzero(counts)
        return replace(self, lengths=self.lengths[kept], counts=counts[kept]), kept


def fewest(candidates: Iterable[Patterns | None]) -> Patterns:
    """Returns the first of the packings that have the fewest rows."""
    return min(filter(None, candidates), key=lambda patterns: patterns.rows)


def splits_of(sizes: Sequence[int] | Ints) -> Ints:
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def ranges(starts: Ints, sizes: Ints) -> Ints:
    """Concatenates `range(start, start + size)` for each start and size."""
    splits = splits_of(sizes)
    return np.repeat(starts - splits[:-1], sizes) + np.arange(splits[-1])
