"""Between the passes: what the analyzers found, and which segments must therefore be written."""

from collections.abc import Sequence
from dataclasses import dataclass

from lengthwise.dataset import layout
from lengthwise.dataset.manifest import Manifest, Segment, Tally
from lengthwise.pipeline import accounting
from lengthwise.pipeline.analyze import Read
from lengthwise.pipeline.job import Job
from lengthwise.transforms import storage
from lengthwise.transforms.buckets import Plan
from lengthwise.transforms.graph import recipe
from lengthwise.transforms.graph.recipe import LengthFinding, VocabularyFinding
from lengthwise.transforms.spec import TRAIN


@dataclass(frozen=True)
class Review:
    plan: Plan
    lengths: LengthFinding
    vocabularies: tuple[VocabularyFinding, ...]
    read: dict[int, Tally]
    """What the first pass read of each part."""
    checksums: dict[int, tuple[int, ...]]
    to_write: tuple[int, ...]
    """Segment numbers."""


def _earlier(job: Job) -> Manifest | None:
    if job.refresh is None:
        return None
    return layout.open_version(job.workspace.root, job.refresh.since).manifest


def review(job: Job, reads: Sequence[Read]) -> Review:
    workspace, earlier = job.workspace, _earlier(job)
    by_part: dict[int, list[Tally]] = {}
    # A task that was read for two phases of the analysis counts once.
    reads = [found for _, found in sorted({(r.part, r.number): r for r in reads}.items())]
    for found in reads:
        by_part.setdefault(found.part, []).append(found.tally)
    read = {part: Tally.sum(tallies) for part, tallies in by_part.items()}
    total = Tally.sum(read.values())
    # The exact share is checked at the end. This spares a second pass that is sure to fail.
    also_read = earlier.tally(TRAIN).read if earlier and not earlier.spec.analyze_only else 0
    accounting.check_rejects(total, job.recipe.spec.max_rejects, also_read)

    lengths = LengthFinding.model_validate_json(storage.read(recipe.length_finding_path(workspace)))
    if lengths.plan is None:
        raise accounting.nothing_usable(TRAIN, total, tagged=bool(job.recipe.spec.tags))
    vocabularies = tuple(
        VocabularyFinding.model_validate_json(
            storage.read(recipe.vocabulary_finding_path(workspace, start.vocabulary.name))
        )
        for start in job.recipe.vocabularies
    )
    arrangement = job.arrangement
    to_write = tuple(
        number
        for number, segment in enumerate(arrangement.segments)
        if not job.recipe.spec.analyze_only
        and (number in arrangement.unwritten or _is_stale(segment, job, lengths.plan, vocabularies))
    )
    checksums = arrangement.by_source((found.part, found.checksums) for found in reads)
    return Review(lengths.plan, lengths, vocabularies, read, checksums, to_write)


def _is_stale(
    segment: Segment, job: Job, plan: Plan, vocabularies: Sequence[VocabularyFinding]
) -> bool:
    """Whether the new graph would give any of a kept segment's records otherwise."""
    previous = job.recipe.plan.previous
    # A last shape that only grew takes nothing from the others, but some of the overflow.
    overflows = len(plan.shapes) in segment.tally.examples
    if previous and plan.shapes != previous.shapes and (overflows or not plan.kept):
        return True
    for start, found in zip(job.recipe.vocabularies, vocabularies, strict=True):
        could_know_more = found.revived if segment.split == TRAIN else found.added > 0
        has_unknown = any(segment.tally.unknown.get(name) for name in start.vocabulary.fields)
        if start.policy == "rebuild" or (could_know_more and has_unknown):
            return True
    return False
