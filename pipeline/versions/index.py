"""A group's index holds what is too long for a manifest: its inputs, and its shards' blocks."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise, zip_longest
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from lengthwise.dataset.format.block_index import Blocks
from lengthwise.dataset.format.layout import Version
from lengthwise.dataset.format.manifest import Listing, ShardGroup
from lengthwise.dataset.format.stored import StoredFile
from lengthwise.transforms.formats.files.listing import InputFile
from lengthwise.transforms.formats.files.sources import Dialect, Source, dialect_of, digest
from lengthwise.transforms.options.catalog import FORMATS
from lengthwise.transforms.options.spec import Spec, stored_spec

Range = tuple[int, int]


def tiles(ranges: Iterable[Range], whole: Range) -> bool:
    """Returns whether each position in `whole` is in exactly one of `ranges`."""
    ranges = sorted(ranges)
    return [*(first for first, _ in ranges), whole[1]] == [whole[0], *(end for _, end in ranges)]


def gaps(
    parts: Iterable[tuple[Sequence[Source], Range | None]], sources: Iterable[Source] = ()
) -> Iterator[str]:
    """Yields a message for each source that the parts do not cover exactly once.

    A part is given as its sources and its range of pieces. The parts must include all of `sources`.
    """
    whole: Counter[Source] = Counter(dict.fromkeys(sources, 0))
    ranges: dict[Source, list[Range]] = {}
    for part_sources, pieces in parts:
        if pieces:
            ranges.setdefault(part_sources[0], []).append(pieces)
        else:
            whole.update(part_sources)
    for source in {*ranges, *(source for source, times in whole.items() if times != 1)}:
        everything = 0, source.pieces
        if not tiles(ranges.get(source, []) + [everything] * whole[source], everything):
            yield f"some of {source.path} is left out, or is there twice"


Store = Callable[[str, bytes], StoredFile]

_FILE_NAMES = ("path", "size", "stamp", "gzipped", "column")
_FILE = [pa.string(), pa.int64(), pa.string(), pa.bool_(), pa.string()]
_INPUTS = pa.schema(
    [
        ("part", pa.int64()),
        ("format", pa.string()),
        ("files", pa.list_(pa.struct(zip(_FILE_NAMES, _FILE, strict=True)))),
        ("examples", pa.int64()),
        ("checksum", pa.int64()),
        ("tokens", pa.int64()),
    ]
)
_BLOCKS = pa.schema(
    [("rows", pa.int64()), ("block_rows", pa.int64()), ("offsets", pa.list_(pa.uint32()))]
)


class Inputs(NamedTuple):
    """Holds a part's sources and, once they are read, the examples, checksum and tokens of each."""

    sources: Sequence[Source]
    examples: Sequence[int] = ()
    checksums: Sequence[int] = ()
    tokens: Sequence[int] = ()


def with_inputs(group: ShardGroup, inputs: Mapping[int, Inputs], store: Store) -> ShardGroup:
    """Stores the inputs of the group's parts, and returns the group with a link to that file."""
    parts = [inputs[part.key] for part in group.parts]
    sources = [source for part in parts for source in part.sources]
    files = [file for source in sources for file in source.files]
    columns = map(pa.array, zip(*files, strict=True), _FILE)
    starts = np.cumsum([0, *(len(source.files) for source in sources)])
    table = [
        np.repeat([part.key for part in group.parts], [len(part.sources) for part in parts]),
        [source.format for source in sources],
        pa.ListArray.from_arrays(starts, pa.StructArray.from_arrays(list(columns), _FILE_NAMES)),
        [n for part in parts for _, n in zip_longest(part.sources, part.examples)],
        [n for part in parts for _, n in zip_longest(part.sources, part.checksums)],
        [n for part in parts for _, n in zip_longest(part.sources, part.tokens)],
    ]
    stored = _stored(group, "inputs", pa.table(table, schema=_INPUTS), store)
    return group.model_copy(update={"inputs": stored})


def read_inputs(data: bytes, split: str, spec: Spec) -> dict[int, Inputs]:
    parts, formats, lists, *numbers = pa.ipc.open_file(data).get_batch(0).columns
    files = tuple(map(InputFile, *map(_listed, lists.values.flatten())))
    dialects = {name: dialect_of(spec, name) for name in FORMATS}
    bounds = pairwise(_listed(lists.offsets))
    sources = [
        Source(split, name, files[start:end], dialects.get(name))
        for name, (start, end) in zip(_listed(formats), bounds, strict=True)
    ]
    keys = parts.to_numpy()
    edges = np.flatnonzero(np.diff(keys, prepend=-1, append=-1)).tolist()
    return {
        int(keys[a]): Inputs(sources[a:b], *(_listed(n[a:b].drop_null()) for n in numbers))
        for a, b in pairwise(edges)
    }


def with_blocks(group: ShardGroup, blocks: Iterable[Blocks], store: Store) -> ShardGroup:
    """Stores the blocks of the group's shards, and returns the group with a link to that file."""
    table = pa.Table.from_pylist([shard._asdict() for shard in blocks], _BLOCKS)
    return group.model_copy(update={"blocks": _stored(group, "blocks", table, store)})


def _stored(group: ShardGroup, name: str, table: pa.Table, store: Store) -> StoredFile:
    sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_file(sink, table.schema, options=options) as writer:
        writer.write(table.combine_chunks())
    data = sink.getvalue().to_pybytes()
    # A run stores a list before it reads the files and after, and never writes over a file.
    suffix = hashlib.sha256(data).hexdigest()[:8]
    return store(f"index/{group.split}-{group.key:04d}-{name}-{suffix}.arrow", data)


def _listed(column: pa.Array) -> Any:
    """Does what `to_pylist` does, in a fraction of the time."""
    return column.to_numpy(zero_copy_only=False).tolist()


def inputs_of_group(version: Version, group: ShardGroup) -> dict[int, Inputs]:
    """Returns the inputs of each part of a published group, by the part's key."""
    if not version.format1:
        return read_inputs(version.data(group.inputs), group.split, stored_spec(version.manifest))
    parts = zip(group.parts, version.format1["segments"][group.key]["parts"], strict=True)
    return {part.key: Inputs(_format1_sources(old), old["examples"]) for part, old in parts}


def listing_of(version: Version) -> Listing:
    """Returns a version's listing, with a digest worked out for format 1, which stored none.

    If such a version left out a range of a file, its digest is empty, so that a refresh mends it.
    """
    if not version.format1:
        return version.manifest.listing
    parts = parts_of(version)
    sources = {source for part_sources, _ in parts for source in part_sources}
    value = "" if any(gaps(parts, sources)) else digest(sources)
    return version.manifest.listing.model_copy(update={"digest": value})


def parts_of(version: Version) -> list[tuple[Sequence[Source], Range | None]]:
    """Returns the sources and the range of pieces of every part."""
    groups = ((group, inputs_of_group(version, group)) for group in version.manifest.groups)
    return [(inputs[p.key].sources, p.pieces) for group, inputs in groups for p in group.parts]


def _format1_sources(part: dict[str, Any]) -> list[Source]:
    return [
        Source(
            source["split"],
            source["format"],
            tuple(InputFile(**file) for file in source["files"]),
            dialect and Dialect(**dialect | {"columns": tuple(dialect["columns"])}),
        )
        for source in part["sources"]
        for dialect in [source["dialect"]]
    ]
