"""Lays a joint histogram out as a grid, where a shape is two indices and holds a rectangle."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from lengthwise.transforms.columns.arrays import Floats, Ints, thin


def accumulate(values: NDArray[Any]) -> None:
    """Turns each entry into the sum of the rectangle up to it, in place.

    Adding whole rows is several times as fast as `cumsum` along a leading axis.
    """
    for view in (values, values.swapaxes(0, 1)):
        if view[0].size < 256:
            np.cumsum(view, axis=0, out=view)
            continue
        for before, row in pairwise(view):
            row += before


@dataclass(frozen=True)
class Lattice:
    below: Ints
    """`below[i + 1, j + 1]` examples fit the shape (i, j). The first row and column are zero."""
    prices: Ints
    """An example costs `prices[i, j]` in the shape (i, j). Prices never fall along an axis."""

    @classmethod
    def of(cls, counts: Ints, prices: Ints) -> Self:
        below = np.pad(counts, ((1, 0), (1, 0)))
        accumulate(below)
        return cls(below, prices)

    @cached_property
    def counts(self) -> Ints:
        corners = self.below
        return corners[1:, 1:] - corners[:-1, 1:] - corners[1:, :-1] + corners[:-1, :-1]

    @property
    def corner(self) -> Ints:
        return np.array([size - 1 for size in self.prices.shape])

    def part(self, xs: Ints, ys: Ints) -> "Lattice":
        """Returns the problem with only these rising indices. Each list must end at the corner."""
        rows, columns = np.append(0, xs + 1), np.append(0, ys + 1)
        return Lattice(self.below[rows[:, None], columns], self.prices[xs[:, None], ys])

    def around(self, shapes: Ints, xs: Ints, ys: Ints) -> tuple["Lattice", Ints, Ints, Ints]:
        """Returns the part with these indices and those of `shapes`, its axes, and its shapes."""
        x, y = self.corner
        xs = np.unique(np.concatenate([xs, shapes[:, 0], [x]]))
        ys = np.unique(np.concatenate([ys, shapes[:, 1], [y]]))
        inside = np.array([xs.searchsorted(shapes[:, 0]), ys.searchsorted(shapes[:, 1])]).T
        return self.part(xs, ys), xs, ys, inside

    def axes(self, size: int) -> tuple[Ints, Ints]:
        """Returns at most `size` indices of each axis, closest together where the examples are."""
        return (
            thin(self.prices[:, -1], np.sqrt(np.diff(self.below[:, -1])), size),
            thin(self.prices[-1], np.sqrt(np.diff(self.below[-1])), size),
        )

    def ordered(self, shapes: Ints) -> Ints:
        """Sorts shapes by price, and shapes of equal price by size."""
        x, y = shapes.T
        return shapes[np.lexsort((y, x, self.prices[x, y]))]

    def assign(self, shapes: Ints) -> Ints:
        """Returns for each cell the first shape that holds it, or `len(shapes)` if none does."""
        assigned = np.full(self.prices.shape, len(shapes))
        np.minimum.at(assigned, (shapes[:, 0], shapes[:, 1]), np.arange(len(shapes)))
        backwards = assigned[::-1, ::-1]
        np.minimum.accumulate(backwards, axis=0, out=backwards)
        np.minimum.accumulate(backwards, axis=1, out=backwards)
        return assigned

    def members(self, shapes: Ints) -> Ints:
        """Returns how many examples each shape gets, and then how many fit in none."""
        part, _, _, inside = self.around(shapes, shapes[:, 0], shapes[:, 1])
        members = np.zeros(len(shapes) + 1, np.int64)
        np.add.at(members, part.assign(inside).ravel(), part.counts.ravel())
        return members


class Savings:
    """Computes what each shape would save if the examples of each cell now paid a given amount.

    The saving of a shape of price p is the sum of `count * max(0, paid - p)` over its rectangle.
    That is summed for a few `levels` of p and interpolated between them. It is convex in p, so
    the result is never too low, and it is exact if every amount paid is a level.
    """

    def __init__(self, lattice: Lattice, levels: Floats, dtype: DTypeLike = np.float64) -> None:
        """Takes two or more strictly rising `levels`. `dtype` is the type of the large sums."""
        self._levels = levels.astype(dtype)
        self._counts = lattice.counts.astype(dtype)[..., None]
        prices = lattice.prices.ravel().astype(np.float64)
        lower = levels[1:-1].searchsorted(prices, side="right")
        self._upper_share = np.clip((prices - levels[lower]) / np.diff(levels)[lower], 0, 1)
        self._lower = lower + len(levels) * np.arange(len(prices))

    def __call__(self, paid: Floats) -> Floats:
        sums = paid.astype(self._levels.dtype)[..., None] - self._levels
        np.maximum(sums, 0, out=sums)
        sums *= self._counts
        accumulate(sums)
        lower, upper = sums.take(self._lower), sums.take(self._lower + 1)
        return np.reshape(lower + self._upper_share * (upper - lower), paid.shape)

    def cheaper_weight(self, paid: Floats, weights: Floats) -> Floats:
        """Sums, for each cell, the weights of the shapes that hold it for less than it pays."""
        sums = np.zeros((*paid.shape, len(self._levels)), self._levels.dtype)
        upper = weights.ravel() * self._upper_share
        sums.put(self._lower, weights.ravel() - upper)
        sums.put(self._lower + 1, upper)
        accumulate(sums[::-1, ::-1])
        cheaper = paid.astype(sums.dtype)[..., None] > self._levels
        return np.asarray(np.einsum("xyl,xyl->xy", sums, cheaper.astype(sums.dtype)), np.float64)
