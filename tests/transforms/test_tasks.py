"""Which task the options make, and the schema that it gives the readers."""

import json

import pytest
from released import FIXTURES

from lengthwise.dataset.format import format2
from lengthwise.dataset.format.vocabulary import Vocabulary
from lengthwise.transforms.fields.kinds import to_stored
from lengthwise.transforms.options.spec import Spec
from lengthwise.transforms.rows.packing import schema_of
from lengthwise.transforms.tasks.choice import fields_of, task_of

CASES = [
    ({}, "language_model", []),
    ({"tokenizer": "bytes", "keep": "id", "example_id": True}, "language_model", []),
    ({"ids": "x", "keep": "label"}, "language_model", []),
    ({"chat": "messages"}, "chat", []),
    ({"join": "t=q,a"}, "prompt_and_answer", []),
    ({"label": "topic"}, "classification", ["topic"]),
    ({"chat": "messages", "label": "good"}, "classification", ["good"]),
    ({"pair": "p=a,b", "label": "same"}, "classification", ["same"]),
    ({"keep": "label", "keep_type": "label=int64"}, "classification", ["label"]),
    ({"keep": "label", "keep_type": "label=float32"}, "regression", ["label"]),
    ({"tags": "ner", "tokenizer": "bpe"}, "tagging", ["ner"]),
    ({"ids": "x", "targets": "y"}, "tagging", ["y"]),
    ({"text": ["en", "de"]}, "sequence_to_sequence", ["de"]),
    (
        {"text": ["en", "de"], "keep": "score", "keep_type": "score=float32"},
        "sequence_to_sequence",
        ["de"],
    ),
    ({"text": ["anchor", "positive", "negative_1"]}, "embedding", []),
    ({"text": ["sentence1", "sentence2"], "label": "same"}, "embedding", ["same"]),
    (
        {"text": ["query", "positive"], "keep": "score", "keep_type": "score=float32"},
        "embedding",
        ["score"],
    ),
    ({"pair": "p=a,b"}, "sequences", []),
    ({"vectors": "v"}, "sequences", []),
]


@pytest.mark.parametrize(("options", "task", "targets"), CASES, ids=str)
def test_the_options_tell_the_task(options, task, targets):
    spec = Spec(output="out", **options)
    schema = schema_of(spec, task_of(fields_of(spec)), [], None)
    assert (schema.task, list(schema.targets)) == (task, targets)
    assert schema.causal == (task in ("language_model", "chat", "prompt_and_answer"))


@pytest.mark.parametrize("name", ["format-2-buckets", "format-2-packed"])
@pytest.mark.parametrize("options", [options for options, *_ in CASES], ids=str)
def test_format_2_gets_the_schema_that_a_refresh_of_it_would_store(name, options):
    content = json.loads((FIXTURES / name / "versions/000001/manifest.json").read_text())
    options = options | {"output": "out", "pack": content["options"].get("pack", ())}
    fields = fields_of(spec := Spec(**options))
    texts = [field.name for field in fields if field.is_text]
    vocabulary = Vocabulary(name="text", fields=texts, tokenizer="words", size=9, pad=2)
    content |= {
        "options": options,
        "fields": [to_stored(field) for field in fields],
        "vocabularies": [vocabulary.model_dump()],
    }
    derived = format2.completed(content, "").row_schema
    stored = schema_of(spec, task_of(fields), [vocabulary], derived.max_segments)
    # Only a refresh gives a decoder its start token, since that changes the batches.
    features = tuple(feature.model_copy(update={"start": None}) for feature in stored.features)
    assert derived == stored.model_copy(update={"features": features})
