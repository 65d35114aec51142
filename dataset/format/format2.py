"""Formats 1 and 2 stored no schema, and left out the options that had their default values.

A dataset keeps the settings that it was built with. The tables here are therefore a part of those
formats, and do not follow today's defaults or kinds of field.
"""

from collections.abc import Mapping
from typing import Any

from lengthwise.dataset import storage
from lengthwise.dataset.format import checksums
from lengthwise.dataset.format.encoders import SCORE_NAMES, are_embedding_names, with_encoder
from lengthwise.dataset.format.manifest import Manifest, ShardGroup, max_segments_of
from lengthwise.dataset.format.plan import Plan
from lengthwise.dataset.format.schema import (
    EMBEDDING,
    IGNORED,
    MASKED_LANGUAGE_MODEL,
    TRAIN,
    Feature,
    Schema,
)
from lengthwise.dataset.format.stats import RecordStats
from lengthwise.dataset.format.stored import StoredFile
from lengthwise.dataset.format.vocabulary import ASSETS, Vocabulary

_NONE = (
    "max_length max_per_row batch_size tokens_per_batch compile_cost holdout_by min_length "
    "max_ratio format encoding delimiter group_by tokenizer_file like chat_template normalize "
    "vocab_file vocab_size sample subset train_on chat_date near_dedup "
    "records sample_rate bucket_by max_seconds"
)
_EMPTY = (
    "boundaries pack inputs parallel split holdout columns text join pair chat ids vectors tags "
    "targets label ignore_label keep keep_type optional decontaminate audio"
)
_OFF = (
    "dedup backslash_escapes example_id special_tokens lowercase shared_vocab bos eos "
    "analyze_only split_by_name header mixed_formats preference force_pack balance"
)
_FORMAT_2_DEFAULTS: dict[str, Any] = {
    **dict.fromkeys(_NONE.split()),
    **{name: [] for name in _EMPTY.split()},
    **dict.fromkeys(_OFF.split(), False),
    "buckets": 8,
    "multiple_of": 1,
    "overlong": "truncate",
    "pack_mode": "whole",
    "cost": "tokens",
    "model_width": 768,
    "batch_multiple": 1,
    "hosts": 1,
    "within": 0.05,
    "skip_rows": 0,
    "max_rejects": 0.01,
    "tokenizer": "words",
    "min_count": 1,
    "store": "ids",
    "seed": 0,
    "shuffle": True,
}


_KINDS = {
    **dict.fromkeys(("text", "join", "pair", "chat", "ids"), ("_ids", "tokens", "int64", "int32")),
    "bytes": ("_bytes", "tokens", "bytes", "uint8"),
    "vectors": ("_vectors", "vectors", "float32", "float32"),
    "tags": ("_ids", "tags", "int64", "int32"),
    "targets": ("_ids", "targets", "int64", "int32"),
    "loss_mask": ("", "loss_mask", "int64", "bool"),
    "types": ("", "token_types", "int64", "int32"),
    "label": ("", "label", "int64", "int32"),
    "multilabel": ("", "label", "id_list", "float32"),
}
"""Each kind of field but `keep` maps to its key's suffix, role, encoding and dtype."""
_UNESCAPED = ("words", "whitespace", "wordpiece")


def with_implied_options(manifest: Manifest) -> Manifest:
    """Replaces two defaults of format 2, which a later version may have inherited, where today they
    would say something else: that no name gives a split, and that a table has no header."""
    options = dict(manifest.options)
    entries = (*options.get("split", ()), *options.get("holdout", ()))
    named = {TRAIN, *(entry.partition("=")[0].partition(".")[0] for entry in entries)}
    if not named.issuperset(manifest.splits):
        options["split_by_name"] = True
    if options.get("header") is False and not options.get("columns"):
        options["header"] = None
    return manifest.model_copy(update={"options": options})


def completed(content: dict[str, Any], folder: str) -> Manifest:
    """Converts a manifest of format 2, adding the schema and the options that it left out.

    Only the tokenizer's files in the version's `folder` tell whether the model is an encoder.
    """

    def asset(name: str) -> bytes:
        (stored,) = (file for file in content["graph"] if file["path"] == f"{ASSETS}/{name}")
        return checksums.read(storage.join(folder, stored["path"]), StoredFile(**stored))

    options, plan = _options(content["options"]), Plan.model_validate(content["plan"])
    groups = [ShardGroup.model_validate(group) for group in content["segments"]]
    vocabularies = [
        with_encoder(
            Vocabulary(**stored | {"escaped": stored["tokenizer"] not in _UNESCAPED}), asset
        )
        for stored in content["vocabularies"]
    ]
    by_field = {name: vocabulary for vocabulary in vocabularies for name in vocabulary.fields}
    fields = content["fields"] + [{"name": "example_id", "kind": "keep"}] * options["example_id"]
    features = [_feature(f, fields[0], by_field.get(f["name"]), bool(plan.packed)) for f in fields]
    first = by_field.get(fields[0]["name"])
    masking = first.masking if first else None
    task, targets = _embedding(fields, features, bool(masking)) or _task(
        fields[0]["kind"], features
    )
    if masking and task == "language_model":
        task = MASKED_LANGUAGE_MODEL
    rows = "raw" if options["store"] == "raw" else "features"
    schema = Schema(
        task=task,
        causal=task in ("language_model", "chat", "prompt_and_answer"),
        targets=[feature.name for feature in targets],
        features=features,
        rows="none" if options["analyze_only"] else rows,
        max_segments=max_segments_of(plan, groups, options["max_per_row"]),
        length_multiple=options["multiple_of"],
        masking=masking,
    )
    groups = [group.model_copy(update={"stats": _stats(group.stats)}) for group in groups]
    added = {"options": options, "schema": schema, "vocabularies": vocabularies, "segments": groups}
    if first and masking:
        added["fields"] = [
            f | {"for_encoder": f["name"] in first.fields} for f in content["fields"]
        ]
    return Manifest.model_validate(content | added)


def _feature(
    field: dict[str, Any], first: dict[str, Any], vocabulary: Vocabulary | None, packed: bool
) -> Feature:
    name, dtype = field["name"], field.get("dtype", "string")
    suffix, role, encoding, dtype = _KINDS.get(field["kind"], ("", "value", dtype, dtype))
    owner = name if role in ("tokens", "vectors") else field.get("owner") or first["name"]
    is_scalar = role in ("label", "value")
    if packed and encoding == "int64" and not is_scalar:
        is_small = role == "tokens" and vocabulary and vocabulary.size <= 1 << 16
        encoding = "uint8" if field.get("owner") else "uint16" if is_small else "int32"
    padding = IGNORED if role == "targets" else -1 if field.get("by_word") else 0
    return Feature(
        name=name,
        key=name + suffix,
        role=role,
        encoding=encoding,
        dtype=dtype,
        owner=None if is_scalar else owner,
        width=vocabulary.size if vocabulary and encoding == "id_list" else field.get("width", 1),
        padding=(vocabulary and vocabulary.pad) or padding,
    )


def _embedding(
    fields: list[dict[str, Any]], features: list[Feature], is_encoder: bool
) -> tuple[str, list[Feature]] | None:
    texts = [field for field, feature in zip(fields, features, strict=True) if feature.owner]
    if len(texts) < 2 or any(field["kind"] not in ("text", "ids") for field in texts):
        return None
    if not (is_encoder or are_embedding_names([field["name"] for field in texts])):
        return None
    scores = [f for f in features if f.name in SCORE_NAMES and not f.owner and f.dtype != "string"]
    return EMBEDDING, [feature for feature in features if feature.role == "label"] or scores[:1]


def _task(first_kind: str, features: list[Feature]) -> tuple[str, list[Feature]]:
    targets = [f for f in features[1:] if f.is_sequence or f.role in ("tags", "targets", "label")]
    scores = [f for f in features if f.name in ("label", "labels") and f.role == "value"]
    if targets := targets or [feature for feature in scores if feature.dtype != "string"]:
        first = targets[0]
        if first.owner:
            return "sequence_to_sequence" if first.is_sequence else "tagging", targets
        return "regression" if first.encoding == "float32" else "classification", targets
    tasks = {"chat": "chat", "join": "prompt_and_answer", "pair": "sequences"}
    return (tasks | {"vectors": "sequences"}).get(first_kind, "language_model"), []


def _stats(stats: RecordStats) -> RecordStats:
    """Marks the lost tokens as unknown unless there can be none: these formats kept no count."""
    reasons = "empty", "tag_count", "unseen_label", "overlong", "no_target", "short", "ratio"
    dropped = sum(stats.dropped.get(reason, 0) for reason in reasons)
    if stats.truncated or dropped > stats.blank:
        return stats.model_copy(update={"lost_tokens": None})
    return stats


def _options(stored: Mapping[str, Any]) -> dict[str, Any]:
    options = _FORMAT_2_DEFAULTS | dict(stored)
    packs_whole = options["pack"] and options["pack_mode"] == "whole"
    if not (options["max_length"] or options["boundaries"] or packs_whole):
        options["overlong"] = None  # There was no limit, so nothing was decided.
    if options["join"]:
        options["separator"] = ""
    if options["label"] or options["tags"]:
        options |= {"label_case": "keep", "renumber_labels": True}
    return options
