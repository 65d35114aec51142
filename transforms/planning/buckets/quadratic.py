"""Finds exact boundaries in quadratic time for any cost, such as one that counts filler rows."""

import numpy as np

from lengthwise.dataset.errors import InputError
from lengthwise.transforms.columns.arrays import INT_LIMIT, Ints

MAX_WORK = 2**33
"""This limits lengths² × buckets. It allows 32,768 lengths for 8 buckets or fewer."""
_WIDE_SLOWDOWN = 64


def partitions(rows: list[int], prices: list[int], counts: Ints, buckets: int) -> list[list[int]]:
    """Returns the last item of each bucket, for at most 1, 2, ... `buckets` buckets.

    A bucket of n examples that ends at item j costs `ceil(n / rows[j]) * prices[j]`. Of equally
    cheap partitions, one with the fewest buckets is returned.
    """
    size, below = len(counts), np.concatenate([[0], np.cumsum(counts)])
    layers = min(buckets, size)
    total = int(below[-1])
    infinity = 1 + max(
        (total // row + layers + 1) * price for row, price in zip(rows, prices, strict=True)
    )
    wide = infinity >= INT_LIMIT
    limit = int((MAX_WORK / max(layers, 8) / (_WIDE_SLOWDOWN if wide else 1)) ** 0.5)
    if size > limit:
        raise InputError(
            f"With filler rows in the cost, {layers} buckets can be chosen among {limit:,} lengths "
            f"and there are {size:,}: raise --multiple-of, or leave out the batch size."
        )
    # least[k, j] is the cost of the first j items in at most k buckets.
    least = np.full((layers + 1, size + 1), infinity, object if wide else np.int64)
    least[:, 0] = 0
    start = np.zeros(least.shape, np.int64)
    layer_ids = np.arange(layers)
    for end in range(1, size + 1):
        steps = -((below[:end] - below[end]) // rows[end - 1])
        choices = least[:-1, :end] + steps.astype(least.dtype) * prices[end - 1]
        start[1:, end] = best = choices.argmin(axis=1)
        least[1:, end] = choices[layer_ids, best]

    def trace(allowed: int) -> list[int]:
        layer, end, ends = int(least[: allowed + 1, size].argmin()), size, []
        while end:
            ends.append(end - 1)
            layer, end = layer - 1, int(start[layer, end])
        return ends[::-1]

    return [trace(min(allowed, layers)) for allowed in range(1, buckets + 1)]
