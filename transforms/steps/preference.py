"""Preference pairs of plain text are divided into one prompt and two answers."""

import os
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lengthwise.transforms.chat.conversation import NO_PROMPT
from lengthwise.transforms.fields.texts import Join
from lengthwise.transforms.formats.records import Fault, Records
from lengthwise.transforms.steps.step import Context, Step

_LAST_WORD = re.compile(r"(?s)(.*\S)?\s")


class SplitPairs(Step):
    """It also leaves out the pairs whose sides are equal, from which nothing can be learnt."""

    @staticmethod
    def is_needed(context: Context) -> bool:
        return sum(field.compared for field in context.fields) == 2 and not context.serving

    def __call__(self, records: Records) -> Records:
        chosen, rejected = (field for field in self.context.fields if field.compared)
        *prompts, first, second = (
            part.name for part in (*(chosen.parts or [chosen]), (rejected.parts or [rejected])[-1])
        )
        equal = np.asarray(pc.equal(records.columns[first], records.columns[second]), bool)
        records = records.without(equal, "equal_sides", "chosen and rejected are the same")
        if not isinstance(chosen, Join):
            return records
        names = prompts[-1], first, second
        columns = (records.columns[name].cast(pa.large_string()).to_pylist() for name in names)
        rows = [self._split(*row, is_alone=len(prompts) == 1) for row in zip(*columns, strict=True)]
        changes = {
            name: pa.array([row[at] for row in rows], pa.large_binary())
            for at, name in enumerate(names)
        }
        fault = Fault("no_prompt", f"The pair cannot be used: {NO_PROMPT}.")
        faults = {n: fault for n, row in enumerate(rows) if len(prompts) == 1 and not row[0]}
        return records.with_columns(changes).rejecting(faults)

    def _split(
        self, prompt: str, chosen: str, rejected: str, *, is_alone: bool
    ) -> tuple[str, str, str]:
        shared = os.path.commonprefix([chosen, rejected])  # noqa: RUF071
        if not prompt and is_alone and not self.spec.separator:
            # The cut is before white space, so that it parts no token and needs no separator.
            words = _LAST_WORD.match(shared)
            prompt = (words and words[1]) or ""
        if prompt and shared.startswith(prompt):
            return prompt, chosen.removeprefix(prompt), rejected.removeprefix(prompt)
        is_uneven = chosen[:1].isspace() != rejected[:1].isspace()
        if self.spec.separator is None and is_uneven and prompt[-1:].strip():
            prompt += "\n"  # Otherwise only one side would get the line feed of a join.
        return prompt, chosen, rejected
