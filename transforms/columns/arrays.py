"""The array types, arithmetic that cannot overflow, and a hash that stored signatures depend on."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

INT_LIMIT = 2**62
"""Two numbers below this add up within 64 bits."""


def round_up(lengths: Ints, multiple: int) -> Ints:
    return -(-lengths // multiple) * multiple


def dot(left: Ints, right: Ints) -> int:
    """Returns the exact dot product of non-negative vectors, however large it is."""
    if np.multiply(left, right, dtype=np.float64).sum() < INT_LIMIT:
        return int(left @ right)
    return int(left.astype(object) @ right.astype(object))


def runs(keys: Ints) -> tuple[Ints, Ints]:
    """Returns the order that sorts `keys`, and where each run of equal keys starts in it."""
    order = np.argsort(keys)
    return order, np.flatnonzero(np.diff(keys[order], prepend=-1))


def thin(costs: Ints, counts: Ints | Floats, size: int) -> Ints:
    """Returns the indices of at most `size` of these rising costs, including the last.

    They are spaced so that rounding up to the next one wastes about equally little everywhere.
    """
    if len(costs) <= size:
        return np.arange(len(costs))
    steps = np.abs(np.diff(costs, prepend=costs[0])).astype(np.float64)
    spread = np.cumsum(np.sqrt(steps * counts))
    chosen = np.searchsorted(spread, spread[-1] * np.arange(1, size) / size)
    return np.union1d(chosen, [len(costs) - 1])


def id_dtype(vocabulary_size: int) -> str:
    """Returns NumPy's type for the ids of a vocabulary in scratch files and in packed rows."""
    return "uint16" if vocabulary_size <= 1 << 16 else "int32"


_FACTORS = np.uint64(0xD6E8FEB86659FD93), np.uint64(0xA0761D6478BD642F)


def mixed(values: Any) -> Any:
    """Scrambles an array of uint64 in place, one to one, and returns it."""
    for factor in _FACTORS:
        values ^= values >> np.uint64(32)
        values *= factor
    values ^= values >> np.uint64(29)
    return values
