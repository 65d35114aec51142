"""These are the usual rules for choosing boundaries, which the planner is compared with."""

from collections.abc import Callable

import numpy as np

from lengthwise.transforms.columns.arrays import INT_LIMIT, Ints, dot, round_up


def one_bucket(lengths: Ints, counts: Ints, buckets: int) -> Ints:
    return lengths[-1:]


def equal_width(lengths: Ints, counts: Ints, buckets: int) -> Ints:
    return -(-int(lengths[-1]) * np.arange(1, buckets + 1) // buckets)


def quantiles(lengths: Ints, counts: Ints, buckets: int) -> Ints:
    below = np.cumsum(counts)
    shares = [-(-int(below[-1]) * part // buckets) for part in range(1, buckets + 1)]
    return lengths[np.searchsorted(below, np.array(shares, below.dtype))]


def equal_total_length(lengths: Ints, counts: Ints, buckets: int) -> Ints:
    wide = dot(lengths, counts) >= INT_LIMIT
    return quantiles(lengths, lengths * (counts.astype(object) if wide else counts), buckets)


def geometric(lengths: Ints, counts: Ints, buckets: int) -> Ints:
    """Grows by a constant ratio from 8, as tensor2tensor does, or from a base that fits better."""
    top = int(lengths[-1])
    base = max(int(lengths[0]), min(8, top / buckets))
    return np.array([round(base * (top / base) ** (i / buckets)) for i in range(1, buckets + 1)])


RULES: dict[str, Callable[[Ints, Ints, int], Ints]] = {
    "one bucket": one_bucket,
    "equal width": equal_width,
    "quantiles": quantiles,
    "equal total length": equal_total_length,
    "geometric": geometric,
}


def boundaries(lengths: Ints, counts: Ints, buckets: int, multiple: int) -> dict[str, Ints]:
    """Returns each rule's boundaries, for rising `lengths` that are multiples of `multiple`."""
    buckets = min(buckets, int(lengths[-1]))
    return {
        name: np.unique(round_up(rule(lengths, counts, buckets), multiple))
        for name, rule in RULES.items()
    }
