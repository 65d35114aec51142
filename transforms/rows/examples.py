"""Each record becomes an example, or several, or is dropped for a named reason."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from lengthwise.dataset.format.stats import UNDECODABLE
from lengthwise.transforms.columns import lists
from lengthwise.transforms.columns.arrays import Ints
from lengthwise.transforms.columns.ragged import ARROW
from lengthwise.transforms.rows.sequences import Lengths, assembled
from lengthwise.transforms.tasks.recipe import Recipe

DROP_REASONS = {
    "empty": "a sequence has no token",
    "tag_count": "the numbers of tags and of tokens differ",
    "unseen_label": "the label is not one of the training split's",
    "overlong": "a sequence is longer than the limit",
    "no_target": "no token is to be predicted, or truncation left none",
    "short": "a sequence is shorter than --min-length",
    "ratio": "the lengths differ by more than --max-ratio",
    UNDECODABLE: "its audio file is damaged or cut short after its header",
}
"""A record is dropped for the first of these that applies."""
Shapes = Sequence[Sequence[int]]


class Draft(NamedTuple):
    """A batch of records with their stored values, before any is dropped or split."""

    columns: dict[str, pa.Array]
    lengths: Ints
    """These are `[records, sequence fields]`, with markers and before any cut."""
    drops: Ints
    """This is 0 for a record that is kept, or else 1 + the index of its reason."""
    planned: Ints
    """These are the lengths that the plan counts. It applies the cap to them itself."""


@dataclass(frozen=True)
class Examples:
    columns: dict[str, pa.Array]
    """Each field's key has a column with a row for each example."""
    origins: Ints
    """Each example came from the record with this index."""
    buckets: Ints
    """An example that fits no planned shape is in the bucket after the last."""
    lengths: Ints
    """The lengths have the shape `[examples, sequence fields]`."""
    drops: Ints
    full_lengths: Ints
    planned: Ints
    """These three are those of the `Draft`."""

    def without(self, is_dropped: Any, reason: str) -> "Examples":
        """Drops the records of these examples, each of which is its record's only one."""
        if not is_dropped.any():
            return self
        kept, drops = np.flatnonzero(~is_dropped), self.drops.copy()
        drops[self.origins[is_dropped]] = 1 + list(DROP_REASONS).index(reason)
        columns = {key: lists.taken(column, kept) for key, column in self.columns.items()}
        rest = {name: getattr(self, name)[kept] for name in ("origins", "buckets", "lengths")}
        return replace(self, columns=columns, drops=drops, **rest)


def drafted(values: Mapping[str, pa.Array], has_unseen_label: Any, recipe: Recipe) -> Draft:
    columns, lengths = assembled(values, recipe, ARROW)
    faults = _faults(values, columns, lengths, recipe) | {"unseen_label": has_unseen_label}
    drops, is_planned = np.zeros(len(has_unseen_label), np.int64), ~has_unseen_label
    for code, reason in reversed(list(enumerate(DROP_REASONS, 1))):
        if reason in faults:
            drops[faults[reason]] = code
            is_planned &= reason == "overlong" or ~faults[reason]
    # The markers of a sequence that has no token do not count as lost with its record.
    full = [np.where((each.tokens > 0) | is_planned, each.marked, 0) for each in lengths]
    stacked = np.stack(full, axis=1)
    return Draft(columns, stacked, drops, stacked if is_planned.all() else stacked[is_planned])


def _faults(
    values: Mapping[str, pa.Array],
    columns: Mapping[str, pa.Array],
    lengths: Sequence[Lengths],
    recipe: Recipe,
) -> dict[str, Any]:
    """Returns the records to which each reason applies."""
    tokens, marked, is_mistagged = map(np.stack, zip(*lengths, strict=True))
    is_needed = (tokens > 0) | np.array([[not each.field.optional] for each in recipe.sequences])
    faults = {
        "empty": ((tokens == 0) & is_needed).any(0) | ~is_needed.any(0),
        "tag_count": is_mistagged.any(0),
    }
    if recipe.drops_overlong and recipe.sequences[0].cap:
        faults["overlong"] = (marked > np.array([[each.cap] for each in recipe.sequences])).any(0)
    for each in (s for s in recipe.sequences if s.field.has_loss_mask):
        (mask,) = (columns[follower.key] for follower in each.followers if follower.owner)
        is_bare = lists.sums(mask) <= len(each.after)  # `</s>` alone is no target.
        faults["no_target"] = faults.get("no_target", False) | is_bare
    if recipe.min_length:
        faults["short"] = ((marked < recipe.min_length) & is_needed).any(0)
    if ratio := recipe.max_ratio:
        parts = (ARROW.lengths(values[text.name]) for text in recipe.sequences[0].field.texts)
        sides = tokens if len(tokens) > 1 else np.stack(list(parts))
        longest = sides.max(0)
        shortest = np.where(sides > 0, sides, longest).min(0)
        faults["ratio"] = longest * ratio.denominator > shortest * ratio.numerator
    return faults


def examples_of(draft: Draft, recipe: Recipe, shapes: Shapes) -> Examples:
    """Leaves out the drops, splits what is too long, and finds each example's bucket."""
    origins, columns = np.flatnonzero(draft.drops == 0), draft.columns
    if len(origins) < len(draft.drops):
        columns = {key: lists.taken(column, origins) for key, column in columns.items()}
    lengths = draft.lengths[origins]
    if recipe.sequences[0].cut:
        lengths = np.minimum(lengths, [sequence.cut or 0 for sequence in recipe.sequences])
    if size := recipe.split_at:
        owners = np.repeat(np.arange(len(origins)), -(-lengths[:, 0] // size))
        columns = {
            field.key: columns[field.key].take(owners)
            if field.is_scalar
            else ARROW.windows(columns[field.key], size * field.width)[0]
            for field in recipe.fields
        }
        first = recipe.sequences[0].field
        origins, lengths = (
            origins[owners],
            ARROW.lengths(columns[first.key])[:, None] // first.width,
        )
    buckets = 0 * origins if recipe.is_packed else ARROW.first_holding(shapes, list(lengths.T))
    return Examples(columns, origins, buckets, lengths, draft.drops, draft.lengths, draft.planned)
