"""`--holdout` gives each of the training files' records to a split, by its hash."""

from dataclasses import replace

import numpy as np

from lengthwise.dataset.schema import TRAIN
from lengthwise.dataset.stats import RecordStats
from lengthwise.transforms.fields.field import Field, inputs_of
from lengthwise.transforms.formats.records import Records
from lengthwise.transforms.spec import Spec, holdouts_of
from lengthwise.transforms.steps.fingerprints import fingerprints, is_blank
from lengthwise.transforms.steps.step import Context, Step


def group_of(spec: Spec) -> tuple[Field, ...]:
    """Returns a field for the column of `--holdout-by`, which is read beside the others."""
    return (Field(name="_group", kind="keep", path=spec.holdout_by),) if spec.holdout_by else ()


class Holdout(Step):
    @staticmethod
    def is_needed(context: Context) -> bool:
        return context.holdout is not None

    def __call__(self, records: Records) -> Records:
        fields, split, shares = self.context.fields, self.context.holdout, holdouts_of(self.spec)
        hashed = group_of(self.spec) or inputs_of([field for field in fields if field.is_sequence])
        hashes = fingerprints(
            [records.columns[field.name] for field in hashed if field.hashed]
        ).view(">u8")[:, 0]
        sides = np.cumsum([*shares.values()]).searchsorted(hashes / 2.0**64, "right")
        sides[is_blank(records, fields)] = len(shares)
        others = sides != [*shares, TRAIN].index(split or TRAIN)
        records = records.with_columns({field.name: None for field in group_of(self.spec)})
        records = records.without(others, "holdout", "--holdout gave it to another split")
        # Only the training split accounts for the records of its files that no split takes.
        return records if split == TRAIN else replace(records, rejects=[], left_out=RecordStats())
