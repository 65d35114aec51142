"""A histogram counts the examples of each length, or of each combination of lengths."""

import csv
import io
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from lengthwise.dataset import storage
from lengthwise.dataset.errors import InputError
from lengthwise.dataset.format.layout import Version
from lengthwise.transforms.columns.arrays import INT_LIMIT, Ints, round_up, runs
from lengthwise.transforms.options.planning import (
    MAX_LENGTH,
    PlanOptions,
    cap_of,
    caps_of,
    pack_lengths,
)
from lengthwise.transforms.planning.buckets.csv_table import Sheet

EXACT_UP_TO = 1024
STEPS_PER_OCTAVE = 64


def coarsen(lengths: Ints, options: PlanOptions) -> Ints:
    """Rounds each length up to the upper edge of its cell.

    The cap and every length that a bucket can have are edges, so all the examples of a cell are
    treated alike.
    """
    if lengths.max(initial=0) <= EXACT_UP_TO:
        return lengths
    octave = np.arange(STEPS_PER_OCTAVE, 2 * STEPS_PER_OCTAVE) * (EXACT_UP_TO // STEPS_PER_OCTAVE)
    steps = np.outer(2 ** np.arange(21), octave).ravel()
    fixed = np.array([*options.boundaries, *pack_lengths(options), cap_of(options) or 0])
    edges = np.union1d(round_up(steps, options.multiple_of), fixed)
    return np.where(lengths <= EXACT_UP_TO, lengths, edges[np.searchsorted(edges, lengths)])


@dataclass(frozen=True, eq=False)
class Histogram:
    """Has a row for each *cell*, which counts the examples between `shortest` and `lengths`.

    With one field a cell is one length. With two it is a cell of `grid.coarsen`. With more it is
    all the examples whose longest field has a given length. Lengths are not capped.
    """

    fields: tuple[str, ...]
    lengths: Ints
    """No example of a cell is longer than this. The shape is `[cells, fields]`."""
    counts: Ints
    shortest: Ints
    tokens: Ints | None = None
    """This counts each cell's tokens after truncation. It is None if all cells are exact."""

    @classmethod
    def count(cls, fields: tuple[str, ...], lengths: Ints, options: PlanOptions) -> Self:
        """Summarises `[examples, fields]` raw lengths."""
        lengths = np.asarray(lengths, np.int64).reshape(-1, len(fields))
        if lengths.max(initial=0) > MAX_LENGTH:
            raise InputError(f"A sequence is longer than the limit of {MAX_LENGTH:,}.")
        if len(fields) == 1:
            distinct, counts = np.unique(lengths, return_counts=True)
            return cls(fields, distinct[:, None], counts, distinct[:, None])
        tokens = np.minimum(lengths, caps_of(options, fields) or MAX_LENGTH).sum(axis=1)
        cells = coarsen(lengths, options) if len(fields) == 2 else lengths
        return cls(fields, cells, np.ones(len(lengths), np.int64), lengths, tokens).grouped()

    @classmethod
    def merge(cls, histograms: Iterable[Self]) -> Self:
        """The sum of one or more histograms that were counted with the same options."""
        parts = list(histograms)
        if len({part.fields for part in parts}) != 1:
            raise ValueError("merge needs at least one histogram, and all of the same fields")
        exact = all(part.tokens is None for part in parts) and len(parts[0].fields) < 3
        return cls(
            parts[0].fields,
            np.concatenate([part.lengths for part in parts]),
            np.concatenate([part.counts for part in parts]),
            np.concatenate([part.shortest for part in parts]),
            None if exact else np.concatenate([part._tokens() for part in parts]),
        ).grouped()

    def grouped(self) -> Self:
        """Returns the histogram with one row for each cell, in rising order."""
        if len(self.fields) == 2:
            order, starts = runs(self.lengths[:, 0] << 31 | self.lengths[:, 1])
        else:
            order, starts = runs(self.lengths.max(axis=1))
        return type(self)(
            self.fields,
            np.maximum.reduceat(self.lengths[order], starts),
            np.add.reduceat(self.counts[order], starts),
            np.minimum.reduceat(self.shortest[order], starts),
            None if self.tokens is None else np.add.reduceat(self.tokens[order], starts),
        )

    @property
    def examples(self) -> int:
        """Returns the number of records, before any is dropped or split at the cap."""
        return int(self.counts.sum())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Histogram) and self.to_bytes() == other.to_bytes()

    def to_bytes(self) -> bytes:
        """Returns a CSV of the lengths and `count`. Cells that span lengths add more columns."""
        header, columns = [*self.fields, "count"], [*self.lengths.T, self.counts]
        plain = self.counts * self.lengths.sum(axis=1)
        if (self.shortest != self.lengths).any() or (self._tokens() != plain).any():
            header += _extra_columns(self.fields)
            columns += [*self.shortest.T, self._tokens()]
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(header)
        writer.writerows(zip(*(column.tolist() for column in columns), strict=True))
        return text.getvalue().encode()

    @classmethod
    def of(cls, version: Version) -> Self:
        """Returns the lengths of a dataset's training split, before any were capped."""
        return cls.restore(version.manifest.plan.fields, version.data(version.manifest.lengths))

    @classmethod
    def restore(cls, fields: tuple[str, ...], data: bytes) -> Self:
        """Reads what `to_bytes` wrote, 20 times as fast as `from_bytes`, which takes any CSV."""
        header, _, body = data.partition(b"\n")
        numbers = np.fromstring(body.replace(b",", b" "), np.int64, sep=" ")
        rows, at = numbers.reshape(-1, header.count(b",") + 1), len(fields)
        wide = rows.shape[1] > at + 1
        shortest, tokens = (rows[:, at + 1 : -1], rows[:, -1]) if wide else (rows[:, :at], None)
        return cls(fields, rows[:, :at], rows[:, at], shortest, tokens)

    @classmethod
    def read(cls, path: str) -> Self:
        return cls.from_bytes(storage.read_given(path), path)

    @classmethod
    def from_bytes(cls, data: bytes, source: str = "the histogram") -> Self:
        """Reads a CSV with a `count` column, in which every other column is a field's length."""
        sheet = Sheet.parse(data, source, "count")

        def read(columns: Iterable[int], limit: int) -> Ints:
            return np.array([sheet.integers(column, limit) for column in columns], np.int64).T

        count = sheet.find("count")
        wide = list(sheet.header[count + 1 :]) == _extra_columns(sheet.header[:count])
        named = [index for index in range(count if wide else len(sheet.header)) if index != count]
        fields = tuple(sheet.header[index] for index in named)
        if not fields or len(set(fields)) < len(fields):
            raise InputError(f"{source}: each length column needs a name of its own.")
        lengths, counts = read(named, 2 * MAX_LENGTH), read([count], INT_LIMIT)[:, 0]
        shortest = read(range(count + 1, 2 * count + 1), MAX_LENGTH) if wide else lengths
        used = counts > 0
        for row in np.flatnonzero(used & (shortest.min(axis=1) == 0))[:1]:
            raise sheet.fault(row, "a length of 0 cannot be bucketed; remove the row")
        for row in np.flatnonzero(shortest.max(axis=1) > MAX_LENGTH)[:1]:
            raise sheet.fault(row, f"a length is beyond the limit of {MAX_LENGTH:,}")
        if sum(counts.tolist()) > INT_LIMIT:
            raise InputError(
                f"{source}: the counts add up to more than the limit of {INT_LIMIT:,}."
            )
        tokens = read([2 * count + 1], INT_LIMIT)[used, 0] if wide else None
        return cls(fields, lengths[used], counts[used], shortest[used], tokens)

    def _tokens(self) -> Ints:
        return self.counts * self.lengths.sum(axis=1) if self.tokens is None else self.tokens


def _extra_columns(fields: tuple[str, ...]) -> list[str]:
    return [*(f"min({name})" for name in fields), "sum(tokens)"]
