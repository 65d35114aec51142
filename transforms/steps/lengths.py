"""Tells which records will be dropped for their length, so that no twin gives way to one."""

from dataclasses import replace
from typing import Any

import numpy as np

from lengthwise.dataset.errors import InputError
from lengthwise.transforms.formats.records import Records
from lengthwise.transforms.options.catalog import traits_of
from lengthwise.transforms.steps import chain
from lengthwise.transforms.steps.step import Context


def is_dropped_for_length(records: Records, context: Context) -> Any:
    """Returns which records give no example. It tokenizes them only if an option could drop any."""
    is_dropped = np.full(len(records.line), _limits_lengths(context))
    if not is_dropped.any():
        return is_dropped
    # Each record gets a path of its own, which tells its examples through all the steps.
    paths = [records.paths[file] for file in records.file]
    numbered = replace(records, paths=paths, file=np.arange(len(paths)))
    from lengthwise.transforms.rows.tokenizing import encoder_of  # It loads TensorFlow.

    encoder = encoder_of(context.recipe, context.assets)
    folders = {v.name: context.assets for v in context.vocabularies if v.frozen}
    for batch in chain.final_steps(replace(context, duplicates=None, passages=None))([numbered]):
        drops = encoder.draft(encoder.tokenized(batch), folders).drops
        is_dropped[batch.file[drops == 0]] = False
    return is_dropped


def _limits_lengths(context: Context) -> bool:
    spec = context.spec
    is_learnt = any(traits_of(v).has_pieces and not v.frozen for v in context.vocabularies)
    asked = {
        "--min-length": spec.min_length,
        "--max-ratio": spec.max_ratio,
        "--overlong drop": spec.overlong == "drop",
    }
    flags = [flag for flag, value in asked.items() if value]
    if flags and is_learnt:
        raise InputError(
            f"--near-dedup must know which twins {flags[0]} drops, but the subwords are not yet "
            "learnt. Learn them in a build without --near-dedup and give that dataset as --like, "
            "or limit the lengths of the texts with --where."
        )
    has_prompt = any(field.has_loss_mask for field in context.fields)
    return bool(flags) or (has_prompt and spec.overlong == "truncate" and not is_learnt)
