"""Groups the input into parts and segments, keeping what an earlier version still has right."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import TypeVar

from lengthwise.dataset.manifest import Part, Segment
from lengthwise.transforms.formats.sources import Source
from lengthwise.transforms.spec import TRAIN
from lengthwise.transforms.workspace import Frozen

Item = TypeVar("Item")

PART_PIECES = 16
PACK_BYTES = 128 << 20
SEGMENT_BYTES = 512 << 20
SMALL_SEGMENTS = 8
"""A split that has this many small segments has the smallest ones rewritten as one."""


class Arrangement(Frozen):
    segments: tuple[Segment, ...]
    sources: tuple[Source, ...]
    unwritten: tuple[int, ...]
    """The numbers of the segments that have no records yet."""
    unanalyzed: tuple[int, ...]
    """The numbers, as in `parts`, of the training parts that have no counts yet."""

    @cached_property
    def parts(self) -> list[tuple[int, Part]]:
        """Every part, with its segment's number."""
        return [(n, part) for n, segment in enumerate(self.segments) for part in segment.parts]

    def by_source(
        self, found: Iterable[tuple[int, Mapping[str, int]]]
    ) -> dict[int, tuple[int, ...]]:
        """Adds up what tasks found by part and file, to a number for each source of each part."""
        totals: dict[int, Counter[str]] = defaultdict(Counter)
        for part, by_file in found:
            totals[part].update(by_file)
        return {
            part: tuple(total[source.path] for source in self.parts[part][1].sources)
            for part, total in totals.items()
        }


def arrange(
    sources: Sequence[Source], earlier: Sequence[Segment] = ()
) -> tuple[Arrangement, list[Part]]:
    """The arrangement of `sources`, and the parts of `earlier` that are not in it."""
    present = set(sources)
    merged = _to_merge([s for s in earlier if _sources(s.parts) <= present])
    kept: list[Segment] = []
    loose: dict[str, list[Part]] = defaultdict(list)
    removed: list[Part] = []
    for segment in earlier:
        is_merged = id(segment) in merged
        if not is_merged and _sources(segment.parts) <= present:
            kept.append(segment)
            continue
        for part in segment.parts:
            # Small files are packed anew when their segments are, or their counts would pile up.
            repack = is_merged and part.sources[0].pieces == 1
            stays = present.issuperset(part.sources) and not repack
            (loose[segment.split] if stays else removed).append(part)

    old = list(chain(*(segment.parts for segment in kept), *loose.values()))
    old_ids = set(map(id, old))
    whole = _sources(part for part in old if not part.pieces)
    stretches = {(part.sources, part.pieces) for part in old if part.pieces}
    pack_bytes = min(PACK_BYTES, sum(source.size for source in sources) // 16)
    segments = list(kept)
    for split in dict.fromkeys(source.split for source in sources):
        new = [source for source in sources if source.split == split and source not in whole]
        made = (p for p in _parts(new, pack_bytes) if (p.sources, p.pieces) not in stretches)
        parts = [*loose[split], *made]
        for group in pack(parts, lambda part: part.size, SEGMENT_BYTES):
            segments.append(Segment(split=split, parts=tuple(group)))
    every = [(segment.split, part) for segment in segments for part in segment.parts]
    arrangement = Arrangement(
        segments=tuple(segments),
        sources=tuple(sources),
        unwritten=tuple(range(len(kept), len(segments))),
        unanalyzed=tuple(
            n for n, (split, part) in enumerate(every) if split == TRAIN and id(part) not in old_ids
        ),
    )
    return arrangement, removed


def pack(items: Iterable[Item], size: Callable[[Item], int], limit: int) -> Iterator[list[Item]]:
    """Runs of `items` that are within `limit`, unless one item alone is not."""
    run: list[Item] = []
    total = 0
    for item in items:
        total += (more := size(item))
        if run and total > limit:
            yield run
            run, total = [], more
        run.append(item)
    if run:
        yield run


def _sources(parts: Iterable[Part]) -> set[Source]:
    return {source for part in parts for source in part.sources}


def _parts(sources: Sequence[Source], pack_bytes: int) -> Iterator[Part]:
    def weight(source: Source) -> int:
        return source.size if source.pieces == 1 else pack_bytes + 1

    for group in pack(sources, weight, pack_bytes):
        pieces = group[0].pieces
        if pieces <= PART_PIECES:
            yield Part(sources=tuple(group))
            continue
        for first in range(0, pieces, PART_PIECES):
            yield Part(sources=tuple(group), pieces=(first, min(first + PART_PIECES, pieces)))


def _to_merge(segments: Sequence[Segment]) -> set[int]:
    """The `id`s of the small segments to rewrite. Each byte is merged a few times at most."""
    chosen: set[int] = set()
    for split in {segment.split for segment in segments}:
        small = [s for s in segments if s.split == split and s.size < SEGMENT_BYTES // 4]
        if len(small) < SMALL_SEGMENTS:
            continue
        total = 0
        for count, segment in enumerate(sorted(small, key=lambda segment: segment.size)):
            if count >= SMALL_SEGMENTS // 2 and segment.size > total:
                break
            chosen.add(id(segment))
            total += segment.size
    return chosen
