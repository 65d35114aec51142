"""What a refresh takes over from the version before, and what it must write again."""

from collections.abc import Sequence

from pydantic import ValidationError

from lengthwise.dataset import history
from lengthwise.dataset.layout import Version
from lengthwise.dataset.manifest import Segment
from lengthwise.pipeline.findings import VocabularyFinding
from lengthwise.pipeline.incremental.options import RefreshOptions
from lengthwise.pipeline.job import Job, Refresh, prior_of
from lengthwise.pipeline.partition import partition
from lengthwise.pipeline.workspace import Workspace
from lengthwise.transforms import storage
from lengthwise.transforms.errors import InputError
from lengthwise.transforms.formats.sources import Source
from lengthwise.transforms.planning.buckets import Plan, Planner
from lengthwise.transforms.rows import token_types
from lengthwise.transforms.spec import TRAIN, Spec
from lengthwise.transforms.tokenizers import TOKENIZER_VERSION
from lengthwise.transforms.vocabulary import ASSETS


def refresh_job(
    earlier: Version, sources: Sequence[Source], options: RefreshOptions, workspace: Workspace
) -> Job:
    """The job, with its files saved."""
    manifest = earlier.manifest
    try:
        spec = options.located(Spec(**manifest.options | {"output": earlier.root}))
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(
            f"{earlier.root} can be read but not refreshed: this Lengthwise refuses the options "
            f"that built it ({' '.join(map(str, (*fault['loc'], fault['msg'])))})."
        ) from None
    policies = {found: options.policy(found, spec) for found in manifest.vocabularies}
    growing = [found for found, policy in policies.items() if policy != "frozen"]

    def still_counts(segment: Segment) -> bool:
        """New pieces change every length, a new label brings rejected records back, and any
        file can decide which of another's records are duplicates."""
        return not (
            manifest.tokenizer_version != TOKENIZER_VERSION
            or spec.analyze_only
            or spec.dedup
            or any(found.has_pieces for found in growing)
            or ("unseen_label" in segment.tally.dropped and any(not v.tokenizer for v in growing))
        )

    counted = list(filter(still_counts, manifest.segments))
    inputs = {k: v for each in storage.each(earlier.inputs, counted) for k, v in each.items()}
    parts = [part for segment in manifest.segments for part in segment.parts]
    last_key = max(*(part.key for part in parts), *(segment.key for segment in manifest.segments))
    divided = partition(sources, counted, inputs, last_key + 1)
    stays = {part.key for segment in (*divided.kept, *divided.new) for part in segment.parts}
    removed = [part.counts for part in parts if part.key not in stays]
    priors = tuple(
        prior_of(found, policy, spec, [each[found.name] for each in removed if found.name in each])
        for found, policy in policies.items()
    )
    refresh = Refresh(manifest.version, manifest.plan, manifest.tally(TRAIN).read, options)
    shapes_of = manifest.plan if spec.like else None
    job = Job(spec, manifest.fields, workspace, priors, Planner(spec), refresh, shapes_of)
    for file in manifest.graph:
        if file.path.startswith(f"{ASSETS}/"):
            job.assets[file.path.removeprefix(f"{ASSETS}/")] = earlier.read(file.path)
    job.derive_assets()
    kept = [history.indexed(earlier, segment, workspace.store) for segment in divided.kept]
    job.save(sources, divided._replace(kept=kept), counted)
    return job


def is_stale(
    segment: Segment, job: Job, plan: Plan, vocabularies: Sequence[VocabularyFinding]
) -> bool:
    """Whether the new graph would give any of a kept segment's records otherwise."""
    # A last shape that only grew takes nothing from the others, but some of the overflow.
    overflows = len(plan.shapes) in segment.tally.examples
    if job.refresh and plan.shapes != job.refresh.plan.shapes and (overflows or not plan.kept):
        return True
    grown = [found.vocabulary for found in vocabularies]
    before, now = (token_types(job.fields, each, job.spec) for each in (job.vocabularies, grown))
    if before != now:
        return True
    for prior, found in zip(job.priors, vocabularies, strict=True):
        could_know_more = found.revived if segment.split == TRAIN else found.added > 0
        has_unknown = any(segment.tally.unknown.get(name) for name in prior.vocabulary.fields)
        if prior.policy == "rebuild" or (could_know_more and has_unknown):
            return True
    return False
