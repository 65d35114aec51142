"""A few stored examples, turned back into text."""

from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest
from typing import Any, NamedTuple

import tensorflow as tf

from lengthwise.dataset import ranges
from lengthwise.dataset.layout import Version
from lengthwise.dataset.manifest import Bucket
from lengthwise.dataset.reader.blocks import check_shards
from lengthwise.dataset.reader.decoding import Decoder
from lengthwise.dataset.shards import UNPARSABLE, ShardReader
from lengthwise.transforms.errors import DamagedError
from lengthwise.transforms.fields import Field


class Example(NamedTuple):
    bucket: int
    lengths: dict[str, int]
    values: dict[str, Any]
    """By field: text, a number, or a list of ids, tags or vectors."""


def decoded(version: Version, split: str, count: int) -> list[Example]:
    """The first `count` examples, taken from each bucket in turn so that all lengths show."""
    version.check_graph()
    reader, decoder = ShardReader(version), Decoder(version)
    buckets = version.manifest.buckets(split)
    wanted = _shares([bucket.rows for bucket in buckets], count)
    segments = {shard.path: s for s in version.manifest.segments for shard in s.shards}

    def first(number: int, bucket: Bucket, left: int) -> Iterator[Example]:
        for shard in bucket.shards:
            if left <= 0:
                return
            check_shards(version, [shard])
            path, blocks = version.locate(shard), version.blocks(segments[shard.path])[shard.path]
            needed = islice(
                ranges.blocks_of(path, shard.size, blocks), -(-left // blocks.block_rows)
            )
            for block in ranges.fetch(needed):
                try:
                    columns = reader.parse(tf.strings.substr(*block)[:left])
                except UNPARSABLE:
                    raise DamagedError(f"{path} is damaged: a record cannot be read.") from None
                for row in zip(*(_rows(columns[f.key]) for f in reader.fields), strict=True):
                    yield _example(number, dict(zip(reader.fields, row, strict=True)), decoder)
                left -= len(block.sizes)

    turns = zip_longest(*map(first, range(len(buckets)), buckets, wanted))
    return [example for turn in turns for example in turn if example]


def _shares(sizes: Sequence[int], count: int) -> list[int]:
    """How many each bucket gives, if they take turns."""
    shares = [0] * len(sizes)
    while count and (able := [n for n, size in enumerate(sizes) if shares[n] < size][:count]):
        for number in able:
            shares[number] += 1
        count -= len(able)
    return shares


def _rows(column: Any) -> Any:
    return column.to_list() if isinstance(column, tf.RaggedTensor) else column.numpy().tolist()


def _example(bucket: int, row: dict[Field, Any], decoder: Decoder) -> Example:
    return Example(
        bucket,
        {
            field.name: len(value) // field.width
            for field, value in row.items()
            if field.is_sequence
        },
        {field.name: _value(field, value, decoder) for field, value in row.items()},
    )


def _value(field: Field, value: Any, decoder: Decoder) -> Any:
    return (
        decoder.decode(value, field.name) if field.traits.vocabulary else field.codec.shown(value)
    )
