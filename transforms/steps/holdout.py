"""`--holdout` gives each of the training files' records to a split, by its hash."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lengthwise.dataset.format.schema import TRAIN
from lengthwise.dataset.format.stats import RecordStats
from lengthwise.transforms.fields.field import Field, inputs_of
from lengthwise.transforms.fields.keep import Keep
from lengthwise.transforms.formats.records import Records
from lengthwise.transforms.options.spec import Spec, holdouts_of
from lengthwise.transforms.steps.fingerprints import fingerprints, is_blank
from lengthwise.transforms.steps.step import Context


def group_of(spec: Spec) -> tuple[Field, ...]:
    """Returns a field for the column of `--holdout-by`, which is read beside the others."""
    return (Keep(name="_group", path=spec.holdout_by),) if spec.holdout_by else ()


def shared_out(records: Records, context: Context, splits: Sequence[str]) -> list[Records]:
    """Returns the records that fall to each of these splits."""
    spec, fields, shares = context.spec, context.fields, holdouts_of(context.spec)
    hashed = group_of(spec) or inputs_of([field for field in fields if field.is_sequence])
    columns = [records.columns[field.name] for field in hashed if field.hashed]
    hashes = fingerprints(columns).view(">u8")[:, 0]
    sides = np.cumsum([*shares.values()]).searchsorted(hashes / 2.0**64, "right")
    sides[is_blank(records, fields)] = len(shares)
    records = records.with_columns({field.name: None for field in group_of(spec)})

    def share(split: str) -> Records:
        others = sides != [*shares, TRAIN].index(split)
        own = records.without(others, "holdout", "--holdout gave it to another split")
        # Only the training split accounts for the records of its files that no split takes.
        return own if split == TRAIN else replace(own, rejects=[], left_out=RecordStats())

    return list(map(share, splits))
