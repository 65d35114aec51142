"""Assigns each example of a shard to a packed row."""

from collections.abc import Sequence

import numpy as np

from lengthwise.transforms.columns.arrays import Ints
from lengthwise.transforms.planning.packing.problem import ranges, splits_of
from lengthwise.transforms.planning.packing.solver import SHARD, solve


def assign(
    lengths: Ints,
    capacity: Sequence[int] | Ints,
    max_per_row: int | None = None,
    random: np.random.Generator | None = None,
) -> tuple[Ints, Ints]:
    """Returns `order` and `splits`: row r holds the examples `order[splits[r]:splits[r + 1]]`.

    `lengths` is `[examples, fields]`. `random` chooses which examples of a length share a row,
    their order in it and the order of the rows. Without it each row is in the input's order,
    and the rows are ordered by their first examples.
    """
    lengths = np.asarray(lengths, np.int64)
    count = len(lengths)
    if not count:
        return np.zeros(0, np.int64), np.zeros(1, np.int64)
    examples = np.arange(count) if random is None else random.permutation(count)
    examples = examples[np.lexsort([_narrow(field[examples]) for field in lengths.T[::-1]])]
    ordered = lengths[examples]
    starts = np.flatnonzero(np.concatenate([[True], (ordered[1:] != ordered[:-1]).any(axis=1)]))
    packing = solve(ordered[starts], np.diff(starts, append=count), capacity, max_per_row, SHARD)

    patterns = np.repeat(np.arange(len(packing.repeats)), packing.repeats)
    if random is None:
        # Each pattern's rows are spread evenly, so that a row's examples are from near each other.
        turns = ranges(np.zeros_like(packing.repeats), packing.repeats)
        patterns = patterns[np.argsort((turns + 0.5) / packing.repeats[patterns], kind="stable")]
    else:
        patterns = random.permutation(patterns)
    sizes = packing.sizes[patterns]
    cells = packing.cells[ranges(packing.splits[patterns], sizes)]
    rows = np.empty(count, np.int64)
    rows[examples] = np.repeat(np.arange(len(sizes)), sizes)[_stable_order(cells)]

    if random is None:
        firsts = np.unique(rows, return_index=True)[1]
        return _stable_order(firsts[rows]), splits_of(sizes[_stable_order(firsts)])
    shuffled = random.permutation(count)
    return shuffled[_stable_order(rows[shuffled])], splits_of(sizes)


def _stable_order(keys: Ints) -> Ints:
    return np.argsort(_narrow(keys), kind="stable")


def _narrow(keys: Ints) -> Ints:
    """Casts to the smallest type, since NumPy sorts 16-bit integers several times as fast."""
    return keys.astype(np.result_type(*map(np.min_scalar_type, (keys.min(), keys.max()))))


def run_on(lengths: Ints, length: int) -> tuple[Ints, Ints, Ints]:
    """Cuts examples where rows end. Returns each piece's example and length, and the row splits."""
    ends = lengths.cumsum()
    row_ends = np.append(np.arange(length, ends[-1], length), ends[-1])
    cuts = np.union1d(ends, row_ends)
    splits = np.append(0, cuts.searchsorted(row_ends) + 1)
    return ends.searchsorted(cuts), np.diff(cuts, prepend=0)[:, None], splits
