"""Whether a manifest agrees with itself. Each fault is the end of a sentence."""

from collections import Counter
from collections.abc import Iterable, Iterator

from lengthwise.dataset.manifest import Manifest, Segment
from lengthwise.transforms.formats.sources import Source
from lengthwise.transforms.spec import TRAIN


def gaps(segments: Iterable[Segment], sources: Iterable[Source] = ()) -> Iterator[str]:
    """The inputs that the parts do not cover exactly once. `sources` must be among them."""
    ranges: dict[Source, list[tuple[int, int]]] = {source: [] for source in sources}
    for part in (part for segment in segments for part in segment.parts):
        for source in part.sources:
            ranges.setdefault(source, []).append(part.pieces or (0, source.pieces))
    for source, found in ranges.items():
        found.sort()
        if [*(first for first, _ in found), source.pieces] != [0, *(end for _, end in found)]:
            yield f"some of {source.path} is left out, or is there twice"


def miscounts(manifest: Manifest) -> Iterator[str]:
    for number, segment in enumerate(manifest.segments):
        for cause in _segment_miscounts(segment):
            yield f"in segment {number} ({segment.split}), {cause}"
    train, plan = manifest.tally(TRAIN), manifest.plan
    if Counter(train.examples) != Counter(dict(enumerate(plan.examples))):
        yield "the plan and the training split differ in their examples by bucket"
    if (tokens := sum(train.tokens.values())) != plan.real_tokens:
        yield f"the plan has {plan.real_tokens:,} real tokens and the training split {tokens:,}"


def _segment_miscounts(segment: Segment) -> Iterator[str]:
    tally = segment.tally
    came, went = tally.read + tally.added, sum([*tally.examples.values(), *tally.dropped.values()])
    if came != went:
        yield f"{came:,} records were read or added, but {went:,} written or dropped"
    listed: Counter[int] = Counter()
    for shard in segment.shards:
        listed[shard.bucket] += shard.examples
        if len(shard.offsets) != -(-shard.examples // max(1, shard.block_size)):
            yield f"the blocks of {shard.path} do not hold its {shard.examples:,} records"
    for bucket in sorted({*listed, *tally.examples}):
        if listed[bucket] != (count := tally.examples.get(bucket, 0)):
            yield f"bucket {bucket} has {count:,} examples, but its files {listed[bucket]:,}"
