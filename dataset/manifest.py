"""`manifest.json`: all that one version of a dataset holds. docs/format.md describes it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from itertools import zip_longest
from typing import Self, TypeVar

from lengthwise.transforms.buckets import Plan
from lengthwise.transforms.fields import Field
from lengthwise.transforms.formats.sources import Source
from lengthwise.transforms.spec import Spec
from lengthwise.transforms.vocabulary import Vocabulary
from lengthwise.transforms.workspace import Frozen, StoredFile

Key = TypeVar("Key", int, str)

FORMAT_VERSION = 1
SAMPLES_PER_REASON = 3
WELL_FORMED = ("empty", "overlong")
"""The reasons to drop a record that do not make it a reject."""


class Drop(Frozen):
    """A record that was left out. A rejects file holds one a line."""

    file: str
    line: int
    reason: str
    detail: str
    excerpt: str


class Place(Frozen):
    """Where an example is from, and its longest field's length."""

    file: str
    line: int
    length: int


class Tally(Frozen):
    """What became of some records: read + added = examples + dropped."""

    read: int = 0
    added: int = 0
    """The further windows that `--overlong split` made."""
    truncated: int = 0
    dropped: dict[str, int] = {}
    blank: int = 0
    """Those dropped as `empty` that had no token in any field."""
    rounded: dict[str, int] = {}
    """By kept field, the values that float32 cannot tell from their neighbours."""
    samples: tuple[Drop, ...] = ()
    examples: dict[int, int] = {}
    """By bucket."""
    tokens: dict[int, int] = {}
    """Real tokens, by bucket."""
    field_tokens: dict[str, int] = {}
    unknown: dict[str, int] = {}
    """Those of `field_tokens` that have the unknown id."""
    longest: tuple[int, ...] = ()
    """For each sequence field."""
    outliers: tuple[Place, ...] = ()
    """The longest few examples."""

    @property
    def rejected(self) -> dict[str, int]:
        return {reason: n for reason, n in self.dropped.items() if reason not in WELL_FORMED}

    @classmethod
    def sum(cls, tallies: Iterable[Self]) -> Self:
        tallies = list(tallies)
        samples: dict[str, list[Drop]] = {}
        for drop in (drop for tally in tallies for drop in tally.samples):
            samples.setdefault(drop.reason, []).append(drop)
        longest = zip_longest(*(tally.longest for tally in tallies), fillvalue=0)
        places = sorted((p for tally in tallies for p in tally.outliers), key=lambda p: -p.length)
        return cls(
            read=sum(tally.read for tally in tallies),
            added=sum(tally.added for tally in tallies),
            truncated=sum(tally.truncated for tally in tallies),
            dropped=_add(tally.dropped for tally in tallies),
            blank=sum(tally.blank for tally in tallies),
            rounded=_add(tally.rounded for tally in tallies),
            samples=tuple(d for drops in samples.values() for d in drops[:SAMPLES_PER_REASON]),
            examples=_add(tally.examples for tally in tallies),
            tokens=_add(tally.tokens for tally in tallies),
            field_tokens=_add(tally.field_tokens for tally in tallies),
            unknown=_add(tally.unknown for tally in tallies),
            longest=tuple(map(max, longest)),
            outliers=tuple(places[:SAMPLES_PER_REASON]),
        )


def _add(counters: Iterable[Mapping[Key, int]]) -> dict[Key, int]:
    total: Counter[Key] = Counter()
    for counter in counters:
        total.update(counter)
    return dict(sorted(total.items()))


class Shard(StoredFile):
    """An uncompressed TFRecord file of one bucket's examples."""

    bucket: int
    examples: int
    block_size: int
    """Records in each block but the last."""
    offsets: tuple[int, ...]
    """The byte at which each block starts."""


class Part(Frozen):
    """Input that is analysed as one: a large file, a stretch of a huge one, or some small ones."""

    sources: tuple[Source, ...]
    pieces: tuple[int, int] | None = None
    """For a stretch: its first piece, and the one after its last."""
    examples: tuple[int, ...] = ()
    """From each source."""
    checksums: tuple[int, ...] = ()
    """Of the values that each source held when it was first read."""
    counts: dict[str, StoredFile] = {}
    """By vocabulary."""
    lengths: StoredFile | None = None

    @property
    def size(self) -> int:
        """Its input, in bytes."""
        size = sum(source.size for source in self.sources)
        if self.pieces is None:
            return size
        return size * (self.pieces[1] - self.pieces[0]) // self.sources[0].pieces


class Segment(Frozen):
    """Parts of one split that are shuffled together, and kept or rewritten together."""

    split: str
    parts: tuple[Part, ...]
    tally: Tally = Tally()
    shards: tuple[Shard, ...] = ()
    rejects: StoredFile | None = None

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)


class Bucket(Frozen):
    """One bucket of one split, gathered from the segments."""

    shape: dict[str, int]
    examples: int
    real_tokens: int
    shards: tuple[Shard, ...]

    @property
    def padded_tokens(self) -> int:
        return self.examples * sum(self.shape.values())


class Drift(Frozen):
    """How a version differs from the one that was refreshed. Rates and lengths are of `train`."""

    since: int
    files_added: int
    files_changed: int
    files_removed: int
    bytes_analyzed: int
    bytes_rewritten: int
    examples_added: int
    examples_removed: int
    new_tokens: dict[str, int]
    unknown_rate: tuple[float, float]
    """Before and now."""
    mean_length: tuple[float, float]
    """Real tokens in an example, before and now."""
    length_shift: float
    """The largest gap between the old and the new cumulative shares of any field's lengths."""
    padded_tokens: int
    optimal_padded_tokens: int | None
    """None if the shapes were too near to no padding at all for a search to be needed."""
    shapes_changed: bool


class Manifest(Frozen):
    format_version: int = FORMAT_VERSION
    version: int
    created: datetime
    lengthwise_version: str
    tokenizer_version: int
    spec: Spec
    fields: tuple[Field, ...]
    vocabularies: tuple[Vocabulary, ...]
    plan: Plan
    lengths: StoredFile
    """The training split's length histogram."""
    graph: tuple[StoredFile, ...]
    """The version folder's own files. Their paths are relative to that folder."""
    segments: tuple[Segment, ...]
    drift: Drift | None = None
    restores: int | None = None
    """The version that a rollback copied."""

    @property
    def origin(self) -> str:
        """What made this version."""
        if self.restores:
            return f"rollback to {self.restores}"
        return "refresh" if self.drift else "build"

    @property
    def splits(self) -> list[str]:
        return list(dict.fromkeys(segment.split for segment in self.segments))

    @property
    def sources(self) -> list[Source]:
        """The input. A huge file is there once for each of its parts."""
        return [s for segment in self.segments for part in segment.parts for s in part.sources]

    def vocabulary(self, field: str) -> Vocabulary | None:
        return next((found for found in self.vocabularies if field in found.fields), None)

    def tally(self, split: str) -> Tally:
        return Tally.sum(segment.tally for segment in self.segments if segment.split == split)

    def buckets(self, split: str) -> list[Bucket]:
        """By bucket number, empty ones too.

        Records outside the training split that fit no planned shape are in one further bucket,
        whose shape holds the longest of them.
        """
        tally = self.tally(split)
        shapes = list(self.plan.shapes)
        if len(shapes) in tally.examples:
            step = self.spec.multiple_of
            shapes.append(tuple(-(-length // step) * step for length in tally.longest))
        shards = [s for segment in self.segments if segment.split == split for s in segment.shards]
        return [
            Bucket(
                shape=dict(zip(self.plan.fields, shape, strict=True)),
                examples=tally.examples.get(number, 0),
                real_tokens=tally.tokens.get(number, 0),
                shards=tuple(shard for shard in shards if shard.bucket == number),
            )
            for number, shape in enumerate(shapes)
        ]

    def data_files(self) -> Iterator[StoredFile]:
        """Every file under `data/` that this version uses. Other versions may use them too."""
        yield self.lengths
        for vocabulary in self.vocabularies:
            yield from vocabulary.counts
        for segment in self.segments:
            yield from segment.shards
            yield from filter(None, [segment.rejects])
            for part in segment.parts:
                yield from filter(None, [*part.counts.values(), part.lengths])
