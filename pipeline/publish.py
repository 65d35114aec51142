"""The last step: the manifest, the final checks, and publication."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from importlib import metadata

from lengthwise.dataset import consistency, layout, publishing
from lengthwise.dataset.layout import Version
from lengthwise.dataset.manifest import Manifest, Part, Segment, Shard, Tally
from lengthwise.dataset.report.page import report_files
from lengthwise.pipeline import accounting, drift
from lengthwise.pipeline.job import Job
from lengthwise.pipeline.review import Review
from lengthwise.pipeline.write import Account
from lengthwise.transforms import storage
from lengthwise.transforms.errors import InputError
from lengthwise.transforms.graph.recipe import TOKENIZER_VERSION
from lengthwise.transforms.spec import TRAIN
from lengthwise.transforms.workspace import StoredFile


def publish(
    job: Job, review: Review, written: Mapping[int, Account], shards: Sequence[tuple[int, Shard]]
) -> int:
    """Gives the new version's number."""
    root, run = job.workspace.root, job.workspace.run
    if publishing.has_won(root, run):  # This bundle is being run again.
        publishing.wind_up(root, run)
        return publishing.number_of(run)
    publishing.check_not_overtaken(root, run)
    files = {
        name: storage.read(storage.join(job.graph_folder, name))
        for name in storage.sizes(job.graph_folder)
    }
    earlier = job.refresh and layout.open_version(root, job.refresh.since)
    if earlier:
        files |= drift.id_maps(earlier, files, job)
    manifest = Manifest(
        version=publishing.number_of(run),
        created=datetime.now(UTC),
        lengthwise_version=metadata.version("lengthwise"),
        tokenizer_version=TOKENIZER_VERSION,
        spec=job.recipe.spec,
        fields=job.recipe.fields,
        vocabularies=tuple(found.vocabulary for found in review.vocabularies),
        plan=review.plan,
        lengths=review.lengths.lengths,
        graph=tuple(StoredFile.of(name, data) for name, data in files.items()),
        segments=_segments(job, review, written, shards),
    )
    for gap in consistency.gaps(manifest.segments, job.arrangement.sources):
        raise RuntimeError(f"Nothing was published, since {gap}; this is a fault in Lengthwise.")
    if not manifest.spec.analyze_only:
        _check(manifest)
    if earlier and job.refresh:
        drift.check(earlier.manifest, manifest, job.refresh.options)
        measured = drift.measure(earlier, Version(root, manifest), job, review)
        manifest = manifest.model_copy(update={"drift": measured})
    files |= report_files(Version(root, manifest))
    publishing.publish(root, run, manifest, files)
    return manifest.version


def _segments(
    job: Job, review: Review, written: Mapping[int, Account], shards: Sequence[tuple[int, Shard]]
) -> tuple[Segment, ...]:
    by_segment: dict[int, list[Shard]] = {}
    for number, shard in sorted(shards, key=lambda item: item[1].path):
        by_segment.setdefault(number, []).append(shard)
    segments, index = [], 0
    for number, segment in enumerate(job.arrangement.segments):
        account = written.get(number)
        indices = range(index, index := index + len(segment.parts))
        parts = []
        for at, part in zip(indices, segment.parts, strict=True):
            counts = {f.vocabulary.name: f.parts[at] for f in review.vocabularies if at in f.parts}
            checksums = account.checksums[at] if account else part.checksums
            _check_unchanged(part, review.checksums.get(at, part.checksums), checksums)
            found = {
                "checksums": checksums,
                "counts": part.counts | counts,
                "lengths": review.lengths.parts.get(at, part.lengths),
                "examples": account.examples[at] if account else part.examples,
            }
            parts.append(part.model_copy(update=found))
        changes: dict[str, object] = {"parts": tuple(parts)}
        if account:
            changes |= {"tally": account.tally, "rejects": account.rejects}
            changes["shards"] = tuple(by_segment.get(number, ()))
        elif job.recipe.spec.analyze_only:
            changes["tally"] = Tally.sum(review.read[at] for at in indices if at in review.read)
        segments.append(segment.model_copy(update=changes))
    return tuple(segments)


def _check_unchanged(part: Part, counted: Sequence[int], written: Sequence[int]) -> None:
    for source, before, now in zip(part.sources, counted, written, strict=False):
        if before != now:
            names = " or ".join(file.path for file in source.files)
            raise InputError(
                f"{names} has changed since it was counted, though its size and time have not, so "
                "nothing was published; `touch` it, and run again."
            )


def _check(manifest: Manifest) -> None:
    tallies = {split: manifest.tally(split) for split in manifest.splits}
    for tally in (tallies[TRAIN], Tally.sum(tallies.values())):
        accounting.check_rejects(tally, manifest.spec.max_rejects)
    for split, tally in tallies.items():
        if not tally.examples:
            raise accounting.nothing_usable(split, tally)
    train, plan = tallies[TRAIN], manifest.plan
    planned = {bucket: count for bucket, count in enumerate(plan.examples) if count}
    if train.examples != planned or sum(train.tokens.values()) != plan.real_tokens:
        raise InputError(
            "The input changed between the two passes, though no file's size or time shows it; "
            "nothing was published."
        )
