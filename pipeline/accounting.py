"""Counts what became of every record, and decides when too many were malformed."""

from collections import Counter

import numpy as np

from lengthwise.dataset.manifest import SAMPLES_PER_REASON, WELL_FORMED, Drop, Place, Tally
from lengthwise.transforms.errors import InputError
from lengthwise.transforms.formats.reading import Batch, Reject, likely_cause
from lengthwise.transforms.graph.apply import Examples
from lengthwise.transforms.graph.recipe import Recipe
from lengthwise.transforms.graph.signature import DROP_REASONS

_CAUSES = {
    "tag_count": "the tags count other tokens than --tokenizer makes, so try `whitespace`",
    "unseen_label": "the training split lacks these labels, or the vocabulary is frozen",
}


def read_tally(batch: Batch) -> tuple[Tally, list[Drop]]:
    """What the format made of a batch, and its rejects."""
    rejects = list(map(_sample, batch.rejects))
    rounded: Counter[str] = Counter()
    for rounding in batch.rounded:
        rounded[rounding.name] += rounding.values
    tally = Tally(
        read=len(batch.line) + len(rejects),
        dropped=Counter(reject.reason for reject in rejects),
        rounded=rounded,
        samples=(*rejects, *(_sample(rounding.first) for rounding in batch.rounded)),
    )
    return Tally.sum([tally]), rejects


def _sample(reject: Reject) -> Drop:
    path, line, reason, detail, excerpt = reject
    return Drop(file=path, line=line, reason=reason, detail=detail, excerpt=excerpt)


def full_tally(batch: Batch, examples: Examples, recipe: Recipe) -> tuple[Tally, list[Drop]]:
    """What the format and the graph made of a batch, and its rejects in input order."""
    tally, rejects = read_tally(batch)
    dropped, samples = {}, []
    for code, reason in enumerate(DROP_REASONS, 1):
        rows = np.flatnonzero(examples.drops == code).tolist()
        if rows:
            dropped[reason] = len(rows)
        samples += [_drop(batch, row, reason) for row in rows[:SAMPLES_PER_REASON]]
        if reason not in WELL_FORMED:
            rejects += [_drop(batch, row, reason) for row in rows]
    fields = {field.name: field for field in recipe.fields}
    texts = {
        name: (examples.columns[fields[name].key].flatten().to_numpy(), start.vocabulary.unk)
        for start in recipe.vocabularies
        for name in start.vocabulary.fields
        if start.vocabulary.unk is not None
    }
    counts = np.bincount(examples.buckets)
    tokens = np.bincount(examples.buckets, examples.lengths.sum(axis=1))
    used = np.flatnonzero(counts).tolist()
    longest = examples.lengths.max(axis=1)
    few = min(SAMPLES_PER_REASON, len(longest))
    top = np.sort(np.argpartition(longest, -few)[-few:]) if few else longest
    graph = Tally(
        blank=examples.blank,
        outliers=tuple(
            Place(file=batch.paths[batch.file[row]], line=batch.line[row], length=length)
            for row, length in zip(examples.rows[top], longest[top], strict=True)
        ),
        added=len(examples.rows) - int((examples.drops == 0).sum()),
        truncated=examples.truncated,
        dropped=dropped,
        samples=tuple(samples),
        examples={bucket: int(counts[bucket]) for bucket in used},
        tokens={bucket: int(tokens[bucket]) for bucket in used},
        field_tokens={name: len(ids) for name, (ids, _) in texts.items()},
        unknown={name: int((ids == unknown).sum()) for name, (ids, unknown) in texts.items()},
        longest=examples.lengths.max(axis=0, initial=0).tolist(),
    )
    return Tally.sum([tally, graph]), sorted(rejects, key=lambda drop: (drop.file, drop.line))


def _drop(batch: Batch, row: int, reason: str) -> Drop:
    values = (column[row].as_py() for column in batch.columns.columns)
    texts = (v[:200].decode(errors="replace") if isinstance(v, bytes) else str(v) for v in values)
    return Drop(
        file=batch.paths[batch.file[row]],
        line=int(batch.line[row]),
        reason=reason,
        detail=DROP_REASONS[reason],
        excerpt="\t".join(text[:100] for text in texts)[:200],
    )


def check_rejects(tally: Tally, tolerated: float, also_read: int = 0) -> None:
    rejected, read = sum(tally.rejected.values()), tally.read + also_read
    if rejected <= tolerated * read:
        return
    reason = max(tally.rejected, key=tally.rejected.__getitem__)
    first = next(drop for drop in tally.samples if drop.reason == reason)
    raise InputError(
        f"{rejected:,} of {read:,} records are malformed, more than --max-rejects "
        f"{tolerated * 100:g}% allows, such as {first.file}, line {first.line} "
        f"({first.detail.rstrip('.')}): {_CAUSES.get(reason) or likely_cause(reason)}."
    )


def nothing_usable(split: str, tally: Tally, *, tagged: bool = False) -> InputError:
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in tally.dropped.items())
    if not tally.read:
        why = "its files hold no records"
    elif sum(tally.dropped.values()) < tally.read:
        why = f"each of the {tally.read:,} read is empty or malformed"
        why += f", or {_CAUSES['tag_count']}" * tagged
    else:
        why = f"all {tally.read:,} read were dropped ({reasons})"
    return InputError(f"The {split} split has no usable record: {why}.")
