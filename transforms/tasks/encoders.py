"""A model learns to fill in masked tokens, or to embed texts that belong together closely."""

import re
from collections.abc import Sequence

from lengthwise.dataset.encoders import SCORE_NAMES, are_embedding_names
from lengthwise.dataset.schema import EMBEDDING, MASKED_LANGUAGE_MODEL, SPAN_CORRUPTION
from lengthwise.transforms.fields.field import Field
from lengthwise.transforms.tasks.language_model import LanguageModel
from lengthwise.transforms.tasks.task import Task


class MaskedLanguageModel(LanguageModel):
    """The rows hold the text as it is. The readers mask it anew in each epoch."""

    name, causal = MASKED_LANGUAGE_MODEL, False

    def applies(self, fields: Sequence[Field]) -> bool:
        return fields[0].for_encoder and super().applies(fields)


class SpanCorruption(LanguageModel):
    """The rows hold the text as it is. The readers hide new spans of it in each epoch."""

    name, causal = SPAN_CORRUPTION, False

    def applies(self, fields: Sequence[Field]) -> bool:
        return fields[0].has_sentinels and super().applies(fields)


class Embedding(Task):
    """Each text goes through the model alone, as an anchor, a positive and a negative do."""

    name = EMBEDDING

    def applies(self, fields: Sequence[Field]) -> bool:
        texts = [field for field in fields if not field.is_scalar]
        if len(texts) < 2 or any(field.kind not in ("text", "ids") for field in texts):
            return False
        return texts[0].for_encoder or are_embedding_names([text.name for text in texts])

    def targets(self, fields: Sequence[Field]) -> list[Field]:
        scores = [f for f in fields if f.name in SCORE_NAMES and f.dtype != "string"]
        return [field for field in fields if field.is_labelled] or scores[:1]


def with_list_rules(fields: Sequence[Field]) -> tuple[Field, ...]:
    """Keeps a list of negatives or of answers from being joined into one text.

    The sentences of a document are still joined, if it is the only text or a translation's source.
    """
    texts = [field for field in fields if field.kind in ("text", "bytes")]
    if len(texts) < 2:
        return tuple(fields)
    ruled = texts if Embedding().applies(fields) else texts[1:]

    def with_rule(field: Field) -> Field:
        is_negative = re.search(r"(?<![a-z])neg", f"{field.name} {field.path}".lower())
        return field.model_copy(update={"joins": "nothing" if is_negative else "words"})

    return tuple(with_rule(field) if field in ruled else field for field in fields)
