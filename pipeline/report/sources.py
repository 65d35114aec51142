"""Adds up the training tokens by the file or the folder that they came from."""

from collections import Counter

from lengthwise.dataset.format.layout import Version
from lengthwise.dataset.format.schema import TRAIN
from lengthwise.pipeline.versions.index import inputs_of_group

_ROWS = 20


def tokens_by_source(version: Version) -> list[tuple[str, int]]:
    """Returns the largest sources first, or none for a dataset that did not count their tokens.

    If the files are too many to list, those under each folder of the input are added up.
    """
    folder, by_path = version.manifest.listing.folder, Counter[str]()
    for group in (g for g in version.manifest.groups if g.split == TRAIN and g.shards):
        if not group.shards[0].origins:
            return []
        for inputs in inputs_of_group(version, group).values():
            for source, tokens in zip(inputs.sources, inputs.tokens, strict=False):
                by_path[source.path.removeprefix(folder)] += tokens
    totals = Counter[str]()
    for path, tokens in by_path.items():
        top, slash, _ = path.partition("/")
        totals[top + slash if len(by_path) > _ROWS else path] += tokens
    rows = totals.most_common(_ROWS)
    rest = totals.total() - sum(tokens for _, tokens in rows)
    return rows + [(f"{len(totals) - _ROWS:,} others", rest)] * bool(rest)
