"""The launcher's share of a run: from a spec, or an earlier version, to a `Job`."""

import importlib.util
from collections.abc import Sequence

from lengthwise.dataset.layout import Version
from lengthwise.dataset.manifest import Segment
from lengthwise.pipeline.arrange import arrange
from lengthwise.pipeline.job import Job, Refresh
from lengthwise.pipeline.policy import RefreshOptions
from lengthwise.transforms import storage
from lengthwise.transforms.buckets import Planner
from lengthwise.transforms.errors import MISSING_TEXT, InputError
from lengthwise.transforms.fields import Field
from lengthwise.transforms.formats.sources import Source
from lengthwise.transforms.graph.recipe import (
    TOKENIZER_VERSION,
    PlanStart,
    Recipe,
    VocabularyStart,
    known_path,
)
from lengthwise.transforms.spec import Spec, needs_tensorflow_text
from lengthwise.transforms.vocabulary import (
    ASSETS,
    SENTENCEPIECE_MODEL,
    Policy,
    Vocabulary,
    vocabularies_of,
)
from lengthwise.transforms.workspace import Workspace


def check_extras(spec: Spec) -> None:
    if needs_tensorflow_text(spec) and not importlib.util.find_spec("tensorflow_text"):
        raise InputError(MISSING_TEXT)


def first_job(
    spec: Spec, fields: Sequence[Field], sources: Sequence[Source] | None, workspace: Workspace
) -> Job:
    """A build from nothing. With no `sources`, a step of the DAG saves the arrangement."""
    plan = PlanStart(Planner(spec))
    starts = tuple(
        _first_start(vocabulary, spec, workspace) for vocabulary in vocabularies_of(spec)
    )
    job = Job(Recipe(spec, tuple(fields), workspace, starts, plan))
    if sources is not None:
        job.save_arrangement(arrange(sources)[0])
    return job


def _first_start(vocabulary: Vocabulary, spec: Spec, workspace: Workspace) -> VocabularyStart:
    if vocabulary.kind == "labels" or not spec.vocab_file:
        return VocabularyStart(vocabulary)
    from lengthwise.transforms.graph import pretrained

    markers = [role for role in ("bos", "eos") if getattr(spec, role)]
    vocabulary, tokens = pretrained.read(spec.vocab_file, vocabulary, markers)
    if vocabulary.kind == "sentencepiece":
        storage.write(known_path(workspace, SENTENCEPIECE_MODEL), storage.read(spec.vocab_file))
    storage.write(path := known_path(workspace, vocabulary.name), vocabulary.encode(tokens))
    return VocabularyStart(vocabulary, "frozen", path)


def refresh_job(
    earlier: Version, sources: Sequence[Source], options: RefreshOptions, workspace: Workspace
) -> Job:
    manifest = earlier.manifest
    spec = manifest.spec.model_copy(update={"output": earlier.root})
    policies = [options.policy(vocabulary, spec) for vocabulary in manifest.vocabularies]
    growing = {
        v.kind for v, p in zip(manifest.vocabularies, policies, strict=True) if p != "frozen"
    }

    def still_counts(segment: Segment) -> bool:
        """New pieces change every length, and a new label brings rejected records back."""
        return not (
            manifest.tokenizer_version != TOKENIZER_VERSION
            or spec.analyze_only
            or "wordpiece" in growing
            or ("labels" in growing and "unseen_label" in segment.tally.dropped)
        )

    arrangement, removed = arrange(sources, list(filter(still_counts, manifest.segments)))
    removed += [part for s in manifest.segments if not still_counts(s) for part in s.parts]
    assets = [vocabulary.name for vocabulary in manifest.vocabularies]
    for name in assets + [SENTENCEPIECE_MODEL] * (spec.tokenizer == "sentencepiece"):
        data = earlier.read(storage.join(ASSETS, name))
        storage.write(known_path(workspace, name), data)
    starts = tuple(
        VocabularyStart(
            _refreshed(vocabulary, policy),
            policy,
            known_path(workspace, vocabulary.name),
            tuple(p.counts[vocabulary.name] for p in removed if vocabulary.name in p.counts),
        )
        for vocabulary, policy in zip(manifest.vocabularies, policies, strict=True)
    )
    kept = tuple(part.lengths for _, part in arrangement.parts if part.lengths)
    plan = PlanStart(Planner(spec), manifest.plan, options.replan_above, kept)
    job = Job(
        Recipe(spec, manifest.fields, workspace, starts, plan), Refresh(manifest.version, options)
    )
    job.save_arrangement(arrangement)
    return job


def _refreshed(vocabulary: Vocabulary, policy: Policy) -> Vocabulary:
    """Learning pieces rewrites every record, so from then on long words can be spelt."""
    learns = vocabulary.kind == "wordpiece" and policy != "frozen"
    return vocabulary.model_copy(update={"long_words": True}) if learns else vocabulary
