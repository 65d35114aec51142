"""What one host reads of each bucket in an epoch, worked out from the manifest alone."""

from collections.abc import Sequence
from dataclasses import dataclass

from lengthwise.dataset.manifest import Bucket
from lengthwise.dataset.reader import order
from lengthwise.dataset.reader.options import Batching, Host

CHUNK_VALUES = 1 << 18


@dataclass(frozen=True)
class Lane:
    number: int
    bucket: Bucket
    share: range
    """The host's positions among the bucket's rows, in an epoch's order of blocks."""
    batch_size: int
    steps: int

    def chunk(self, widths: Sequence[int]) -> int:
        """How many rows are parsed and padded together, given each sequence field's width."""
        row = sum(n * width for n, width in zip(self.bucket.shape.values(), widths, strict=True))
        return max(1, CHUNK_VALUES // (row * self.batch_size)) * self.batch_size


def lanes_of(buckets: Sequence[Bucket], batching: Batching, host: Host) -> list[Lane]:
    """The buckets that give this host a batch.

    With fixed shapes, every host takes as many steps as the one with the largest share.
    """
    filled = {number: bucket for number, bucket in enumerate(buckets) if bucket.rows}
    sizes = batching.sizes([bucket.shape for bucket in filled.values()])
    lanes = []
    for (number, bucket), size in zip(filled.items(), sizes, strict=True):
        share = order.share(bucket.rows, host)
        rows = -(-bucket.rows // host.count) if batching.padding == "bucket" else len(share)
        if rows:
            lanes.append(Lane(number, bucket, share, size, -(-rows // size)))
    return lanes
