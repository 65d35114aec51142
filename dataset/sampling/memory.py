"""Caps what a mixture or a balanced dataset holds in memory. The order is the same.

A reader holds two windows of every bucket: the one in use and the next. When those of all the
datasets pass the cap, it holds a portion of each window, and reads the window's blocks again for
each portion.
"""

import math

from lengthwise.dataset.sampling.mixture import MixtureRun
from lengthwise.dataset.sampling.run import ReaderRun
from lengthwise.dataset.sampling.split import DatasetSplit

MIXTURE_BYTES = 200_000_000
"""The stored rows that a mixture holds take at most this much memory together."""

_WHOLE_CHUNKS = 16
"""The padded rows of all the buckets together take no more room than this many whole chunks."""
_ROW_OVERHEAD = 48
"""It takes about this many bytes to record where a row's features are."""


def window_fractions(run: ReaderRun) -> list[float]:
    """Returns, for each corpus, the part of a window that is read and held at a time.

    The fewest bytes are read again if a corpus gets room in proportion to the square root of its
    windows' size times its use. One that needs less than that leaves the rest to the others.
    """
    fractions = [1.0] * len(run.samplers)
    if not (isinstance(run, MixtureRun) or run.samplers[0].split.is_balanced):
        return fractions
    needs = [2 * _window_bytes(sampler.split) for sampler in run.samplers]
    if not isinstance(run, MixtureRun):
        return [min(1.0, MIXTURE_BYTES / needs[0])]
    claims = {n: math.sqrt(len(units) * needs[n]) for n, units in enumerate(run.spans()) if units}
    room = float(MIXTURE_BYTES)
    for corpus in sorted(claims, key=lambda n: needs[n] / claims[n]):
        share = room * claims[corpus] / sum(claims.values())
        fractions[corpus] = min(1.0, share / needs[corpus])
        room -= fractions[corpus] * needs[corpus]
        del claims[corpus]
    return fractions


def chunk_fraction(run: ReaderRun) -> float:
    """Returns the part of a bucket's usual chunk of rows that is padded at a time."""
    buckets = sum(len(sampler.batch_specs) for sampler in run.samplers)
    return min(1.0, _WHOLE_CHUNKS / buckets) if isinstance(run, MixtureRun) else 1.0


def _window_bytes(split: DatasetSplit) -> float:
    return sum(
        stored.window * (sum(shard.size for shard in bucket.shards) / stored.rows + _ROW_OVERHEAD)
        for bucket, stored in zip(split.buckets.values(), split.stored_buckets, strict=True)
    )
