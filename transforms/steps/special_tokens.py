"""A build stops if its text was evidently written with the model's special tokens in it."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lengthwise.dataset.errors import InputError
from lengthwise.dataset.format.stats import RecordStats
from lengthwise.transforms.fields.field import inputs_of
from lengthwise.transforms.fields.texts import Text
from lengthwise.transforms.formats.records import Records
from lengthwise.transforms.options.spec import Spec
from lengthwise.transforms.steps.step import Context, Step

_SPELT = "special_token"
_HEAD_BYTES, _TAIL_BYTES = 1000, 100
"""Only the two ends of a long text are searched, which is where a template puts its markers."""


class CheckSpecialTokens(Step):
    def __init__(self, context: Context) -> None:
        added = context.model.pretrained.added.values()
        special = [token.content for token in added if token.special]
        self._pattern = "|".join(map(re.escape, special))
        self._starts = "|".join({re.escape(content[:2]) for content in special})
        self._columns = [
            field.name for field in inputs_of(context.fields) if isinstance(field, Text)
        ]

    @staticmethod
    def is_needed(context: Context) -> bool:
        return bool(context.spec.tokenizer_file) and context.spec.special_tokens is None

    def __call__(self, records: Records) -> Records:
        pattern, samples = self._pattern, []
        filled, spelling, opening = np.zeros((3, len(records.line)), bool)
        for texts in (records.columns[name] for name in self._columns if pattern):
            head = pc.binary_slice(texts, 0, _HEAD_BYTES)
            tail = pc.binary_slice(texts, -_TAIL_BYTES, 1 << 30)
            hits = self._spelling(head) | self._spelling(tail)
            filled |= np.asarray(pc.binary_length(head)) > 0
            spelling |= hits
            if hits.any():
                opening |= np.asarray(pc.match_substring_regex(head, f"^(?:{pattern})"))
                row = int(hits.argmax())
                token = re.findall(pattern, texts[row].as_py().decode(errors="replace"))[0]
                samples.append(records.drop(row, _SPELT, f"it has {token}"))
        counters = {"searched": filled.sum(), "spelling": spelling.sum(), "opening": opening.sum()}
        return records.counting(RecordStats(counters=counters, samples=samples))

    def _spelling(self, texts: pa.Array) -> NDArray[np.bool_]:
        """Looks for the tokens' starts first, since the whole pattern is slow to compile."""
        hits = pc.match_substring_regex(texts, self._starts)
        return np.asarray(
            pc.match_substring_regex(texts, self._pattern) if hits.true_count else hits
        )

    @staticmethod
    def check(spec: Spec, stats: RecordStats) -> None:
        """It is evident if nearly all records have one, or many start with one. Others may just
        mention one, as source code does, and those stay text."""
        counts = Counter(stats.counters)
        searched, spelling = counts["searched"], counts["spelling"]
        if spelling >= max(1, 0.9 * searched) or counts["opening"] >= max(50, 0.1 * searched):
            raise InputError(
                f"{spelling:,} of {searched:,} records spell the model's special tokens, such as "
                f"{stats.first(_SPELT)}. --special-tokens gives those their own ids, and "
                "--no-special-tokens keeps them as plain text."
            )
