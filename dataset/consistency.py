"""Whether a manifest agrees with itself. Each fault is the end of a sentence."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from lengthwise.dataset.manifest import Manifest, Segment
from lengthwise.transforms.formats.sources import Source
from lengthwise.transforms.spec import TRAIN

Range = tuple[int, int]


def tiles(ranges: Iterable[Range], whole: Range) -> bool:
    """Whether each place in `whole` is in exactly one of `ranges`."""
    ranges = sorted(ranges)
    return [*(first for first, _ in ranges), whole[1]] == [whole[0], *(end for _, end in ranges)]


def gaps(
    parts: Iterable[tuple[Sequence[Source], Range | None]], sources: Iterable[Source] = ()
) -> Iterator[str]:
    """The inputs that parts, given by sources and pieces, do not cover exactly once.

    Each of `sources` must be among them.
    """
    whole: Counter[Source] = Counter(dict.fromkeys(sources, 0))
    stretches: dict[Source, list[Range]] = {}
    for own, pieces in parts:
        if pieces:
            stretches.setdefault(own[0], []).append(pieces)
        else:
            whole.update(own)
    for source in {*stretches, *(source for source, times in whole.items() if times != 1)}:
        everything = 0, source.pieces
        if not tiles(stretches.get(source, []) + [everything] * whole[source], everything):
            yield f"some of {source.path} is left out, or is there twice"


def miscounts(manifest: Manifest) -> Iterator[str]:
    for segment in manifest.segments:
        for cause in _segment_miscounts(segment, bool(manifest.plan.packed)):
            yield f"in segment {segment.key} ({segment.split}), {cause}"
    train, plan = manifest.tally(TRAIN), manifest.plan
    if Counter(train.examples) != Counter(dict(enumerate(plan.examples))):
        yield "the plan and the training split differ in their examples by bucket"
    if (tokens := sum(train.tokens.values())) != plan.real_tokens:
        yield f"the plan has {plan.real_tokens:,} real tokens and the training split {tokens:,}"


def _segment_miscounts(segment: Segment, packed: bool) -> Iterator[str]:
    tally = segment.tally
    came, went = tally.read + tally.added, sum([*tally.examples.values(), *tally.dropped.values()])
    if came != went:
        yield f"{came:,} records were read or added, but {went:,} written or dropped"
    listed: Counter[int] = Counter()
    for shard in segment.shards:
        listed[shard.bucket] += shard.examples
        if not packed and shard.rows != shard.examples:
            yield f"{shard.path} has {shard.examples:,} examples in {shard.rows:,} rows"
    for bucket in sorted({*listed, *tally.examples}):
        if listed[bucket] != (count := tally.examples.get(bucket, 0)):
            yield f"bucket {bucket} has {count:,} examples, but its files {listed[bucket]:,}"
