"""A model learns the assistant's turns of conversations."""

import datetime
from collections.abc import Iterator, Sequence

from lengthwise.transforms.fields.field import Field, inputs_of
from lengthwise.transforms.fields.messages import MEDIA_KEYS
from lengthwise.transforms.spec import Spec
from lengthwise.transforms.tasks.task import LABEL_NAMES, Task

REPEATED_CONTEXT = "repeated_context"
"""This counter has the tokens that are stored again, since a conversation is several examples."""
_HASHED = (
    "system",
    "system_prompt",
    "tools",
    "functions",
    "chat_template_kwargs",
    "image",
    "images",
    "history",
)
"""`--holdout` hashes these settings with the messages. Another here would move records."""
_SETTINGS = tuple(dict.fromkeys((*_HASHED, "documents", *MEDIA_KEYS)))
"""Media are read only so that they cannot be lost unseen."""


def is_labelled(spec: Spec) -> bool:
    """Returns whether a model learns a class or a number for each record, and not its words."""
    keeps_label = any(entry.partition("=")[0] in LABEL_NAMES for entry in spec.keep)
    return bool(spec.label or keeps_label)


def with_settings(fields: Sequence[Field]) -> tuple[Field, ...]:
    """Returns a dataset's stored fields, with the settings that its release did not read."""
    return tuple(_with_settings(field, fields, hashed=()) for field in fields)


def _with_settings(field: Field, fields: Sequence[Field], hashed: Sequence[str]) -> Field:
    """Adds the columns that may lie beside a conversation's, unless a field takes them."""
    if field.kind != "chat":
        return field
    parent, dot, _ = (field.parts or [field])[-1].path.rpartition(".")
    paths = {read.path for other in fields if other.is_sequence for read in other.parts}
    paths |= {other.path for other in (*field.settings, *(f for f in fields if f.is_sequence))}
    names = {other.name for other in (*fields, *inputs_of(fields)) if other.kind != "setting"}
    settings = (
        Field(
            name="_" * (name in names) + name,
            kind="setting",
            path=path,
            optional=True,
            hashed=name in hashed,
        )
        for name in _SETTINGS
        if (path := parent + dot + name) not in paths and (field.parts or name != "history")
    )
    return field.model_copy(update={"settings": (*field.settings, *settings)})


class ChatTask(Task):
    name, causal = "chat", True
    steps = ("chat:RenderChat",)

    def applies(self, fields: Sequence[Field]) -> bool:
        return any(field.kind == "chat" for field in fields)

    def completed(self, field: Field, fields: Sequence[Field], spec: Spec) -> Field:
        return _with_settings(field, fields, _HASHED)

    def with_defaults(self, spec: Spec) -> Spec:
        today = datetime.datetime.now(datetime.UTC).date().isoformat()
        return spec.model_copy(update={"chat_date": spec.chat_date or today})

    def faults(self, fields: Sequence[Field], spec: Spec) -> Iterator[str]:
        if not spec.tokenizer_file:
            yield "conversations need a model's chat template, so give --tokenizer-file"
        if spec.store == "raw":
            yield "--chat needs --store ids: its template runs outside the graph"
        if (spec.bos or spec.eos) and not (spec.text or spec.join):
            yield "the template of --chat or --pair has its markers: no --bos or --eos"
