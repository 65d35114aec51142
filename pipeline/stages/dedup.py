"""`--dedup` and `--near-dedup` add a pass before the others, which finds the duplicates.

Only new parts are read, to make their tables of fingerprints. Every table, old or new, is then
sliced by its keys. A worker compares a range of slices from all of them, in order of precedence,
and the first copy stays. For near-duplicates that is done twice: to find the bands that records
share, and to compare the sketches of those records.

An old part is processed again only if its duplicates have changed.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import apache_beam as beam
import numpy as np
from apache_beam.pvalue import AsDict, AsList

from lengthwise.dataset import storage
from lengthwise.dataset.format import checksums
from lengthwise.dataset.format.schema import TRAIN
from lengthwise.dataset.format.stored import StoredFile
from lengthwise.pipeline.duplicates import comparing, tables, verdicts
from lengthwise.pipeline.job import monitor
from lengthwise.pipeline.job.partition import grouped
from lengthwise.pipeline.job.stage import Distribute, Stage, monitored
from lengthwise.pipeline.stages.read import ListWork
from lengthwise.pipeline.stages.work import Reading, Task, WorkItem
from lengthwise.transforms.columns.arrays import Ints

BYTES_PER_RANGE = 64 << 20
"""A worker compares about this many bytes of entries at a time."""

_BANDS = "bands"
_SLICES = 4096
_HEADER = 8 * (_SLICES + 1)
"""A file of entries starts with the number of those before each slice."""


class _Chunk(NamedTuple):
    """A scratch file holds some rows of one work item."""

    kind: str
    place: tuple[int, int]
    path: str
    size: int


class _Table(NamedTuple):
    """Tables sort by precedence: the other splits by name and then `train`, in each the parts of
    earlier versions before new ones, and then the order of the input."""

    is_training: bool
    split: str
    part: int
    number: int
    file: StoredFile

    @property
    def kind(self) -> str:
        return self.file.path.rpartition(".")[2]


class _Entries(NamedTuple):
    table: _Table
    kind: str
    layout: np.dtype[Any]
    path: str
    size: int


_Slices = tuple[str, int, int]
"""The kind of entries, and a range of their slices."""
_ByteRange = tuple[str, int, int]


class FindDuplicates(Stage):
    """Takes one element, and outputs one once the duplicates are written and the job is revised."""

    def expand(self, start: beam.PCollection) -> beam.PCollection:
        job = self.job
        new = beam.Map(
            lambda _: frozenset(p.key for _, p in job.pending.parts() if not p.fingerprints)
        )
        stored = AsDict(
            start
            | "ListParts" >> new
            | ListWork(job, "Dedup", surveys=True)
            | "Fingerprint" >> beam.FlatMap(self._fingerprint)
            | "ByPart" >> beam.GroupByKey()
            | "Store" >> beam.MapTuple(self._store)
        )
        listed = (
            start | "ListTables" >> beam.FlatMap(self._tables, stored) | "Tables" >> Distribute()
        )
        sliced = listed | "Slice" >> beam.Map(self._slice)
        if job.spec.near_dedup is not None:
            sliced = self._compared(start, sliced, "Bands", self._match_bands) | (
                "SliceSketches" >> beam.MapTuple(self._slice_sketches, AsList(sliced))
            )
        digests = AsDict(
            self._compared(start, sliced, "Records", self._compare)
            | "Gather" >> beam.MapTuple(self._gather)
        )
        return start | "Revise" >> beam.Map(self._revise, stored, digests)

    def _compared(
        self, start: beam.PCollection, sliced: beam.PCollection, name: str, work: Callable[..., Any]
    ) -> beam.PCollection:
        files = AsList(sliced)
        return (
            start
            | f"ListRangesOf{name}" >> beam.FlatMap(self._slice_ranges, files)
            | f"RangesOf{name}" >> Distribute()
            | f"Compare{name}" >> beam.FlatMap(work, files)
            | f"Group{name}" >> beam.GroupByKey()
        )

    @monitored
    def _fingerprint(self, task: Task) -> Iterator[tuple[int, _Chunk]]:
        job, seen, chunks = self.job, Counter[str](), list[tuple[int, _Chunk]]()
        context, kinds = job.context, tables.kinds_of(job.spec)
        held = {(item.name, kind): bytearray() for item in task for kind in kinds}

        def flush(item: WorkItem, kind: str) -> None:
            path = self.workspace.temporary("fingerprints", f"{item.name}-{len(chunks)}")
            storage.write(path, data := bytes(held[item.name, kind]))
            chunks.append((item.part, _Chunk(kind, (item.span[0], len(chunks)), path, len(data))))
            held[item.name, kind].clear()

        reading = Reading(task, job, lambda n: monitor.progress(self.workspace, "Dedup", done=n))
        for item, batch in reading.chosen():
            for kind in kinds:
                for rows in tables.rows_of(
                    kind, batch, context, seen[item.name], item.source_numbers
                ):
                    rows["item"] = item.span[0]
                    held[item.name, kind] += rows.tobytes()
                    if len(held[item.name, kind]) >= tables.MAX_BYTES[kind]:
                        flush(item, kind)
            seen[item.name] += len(batch.line)
        for item, kind in product(task, kinds):
            flush(item, kind)
        yield from chunks

    @monitored
    def _store(self, part: int, unsorted: Iterable[_Chunk]) -> tuple[int, list[StoredFile]]:
        chunks, stored = sorted(unsorted), list[StoredFile]()
        for kind in tables.kinds_of(self.job.spec):
            own = (chunk for chunk in chunks if chunk.kind == kind)
            for members in grouped(own, lambda chunk: chunk.size, tables.MAX_BYTES[kind]):
                data = b"".join(storage.read(chunk.path) for chunk in members)
                name = f"fingerprints/part-{part:05d}-{len(stored):03d}.{kind}"
                stored.append(self.workspace.store(name, data))
        return part, stored

    def _tables(self, _: None, stored: dict[int, list[StoredFile]]) -> Iterator[Any]:
        for group, part in self.job.pending.parts():
            for number, table in enumerate(stored.get(part.key, part.fingerprints)):
                each = _Table(group.split == TRAIN, group.split, part.key, number, table)
                yield (part.key, number), each

    def _rows(self, table: _Table) -> Any:
        data = checksums.read(self.workspace.locate(table.file), table.file)
        return np.frombuffer(data, tables.row_type(table.kind, self.job.recipe))

    @monitored
    def _slice(self, table: _Table) -> _Entries:
        if table.kind == tables.EXACT:
            return self._sliced(table, table.kind, self._rows(table))
        return self._sliced(table, _BANDS, comparing.bands_of(self._rows(table)))

    @monitored
    def _slice_sketches(
        self, path: str, ranges: Iterable[_ByteRange], files: Sequence[_Entries] = ()
    ) -> _Entries:
        """Replaces a file of bands by the entries of those that are shared."""
        (file,) = (file for file in files if file.path == path)
        if file.kind != _BANDS:
            return file
        places = np.sort(_gathered(ranges, comparing.BAND["place"]))
        entries = comparing.near_entries(self._rows(file.table), places)
        return self._sliced(file.table, tables.NEAR, entries)

    def _sliced(self, table: _Table, kind: str, entries: Any) -> _Entries:
        slices = (entries["key"] % _SLICES).astype(np.uint16)
        edges = np.append(0, np.bincount(slices, minlength=_SLICES).cumsum())
        path = self.workspace.temporary("entries", f"{kind}-{table.part}-{table.number}")
        ordered = entries.view(f"V{entries.itemsize}").take(slices.argsort(kind="stable"))
        storage.write(path, [edges.tobytes(), memoryview(ordered.view(np.uint8))])
        return _Entries(table, kind, entries.dtype, path, entries.nbytes)

    def _slice_ranges(self, _: None, files: Sequence[_Entries]) -> Iterator[Any]:
        for kind in {file.kind for file in files}:
            wanted = sum(file.size for file in files if file.kind == kind) // BYTES_PER_RANGE
            size = max(1, _SLICES >> wanted.bit_length())
            yield from (((kind, at), (kind, at, at + size)) for at in range(0, _SLICES, size))

    @monitored
    def _match_bands(self, slices: _Slices, files: Sequence[_Entries]) -> Iterator[Any]:
        if slices[0] != _BANDS:
            yield from ((file.path, ("", 0, 0)) for file in files if not slices[1])
            return
        files, bands, sizes = _read(slices, files)
        shared = comparing.shared(bands)
        keys = [file.path for file in files]
        yield from self._handed_back(slices, keys, sizes, shared, bands["place"][shared])

    @monitored
    def _compare(self, slices: _Slices, files: Sequence[_Entries]) -> Iterator[Any]:
        files, entries, sizes = _read(slices, files)
        keys = [file.table.part for file in files]
        parts = np.repeat(np.array(keys, np.int32), sizes)
        copies, found = comparing.findings(slices[0], entries, parts, self.job.spec.near_dedup)
        yield from self._handed_back(slices, keys, sizes, copies, found)

    def _handed_back(
        self, slices: _Slices, keys: Sequence[Any], sizes: Ints, indices: Ints, results: Any
    ) -> Iterator[tuple[Any, _ByteRange]]:
        """Writes the results for the entries at `indices`. Yields each file's, under its key."""
        kind, first, _ = slices
        path = self.workspace.temporary("copies", f"{kind}-{first}")
        storage.write(path, results.tobytes())
        offsets = (results.itemsize * indices.searchsorted(np.append(0, sizes.cumsum()))).tolist()
        for key, start, end in zip(keys, offsets, offsets[1:], strict=False):
            if end > start or not first:  # Every key must reach the next step.
                yield key, (path, start, end)

    @monitored
    def _gather(self, part: int, ranges: Iterable[_ByteRange]) -> tuple[int, str]:
        return part, verdicts.save(self.job, part, _gathered(ranges, comparing.FINDING))

    @monitored
    def _revise(
        self, _: None, stored: dict[int, list[StoredFile]], digests: dict[int, str]
    ) -> None:
        self.job.revise(stored, digests)


def _read(slices: _Slices, every: Sequence[_Entries]) -> tuple[list[_Entries], Any, Ints]:
    """Returns the files of that kind by precedence, their entries, and how many each gave."""
    kind, *bounds = slices
    files = sorted(file for file in every if file.kind == kind)
    layout = files[0].layout

    def read(file: _Entries) -> bytes:
        edges = np.frombuffer(storage.read(file.path, 0, _HEADER), np.int64)
        start, end = (_HEADER + layout.itemsize * int(edges[n]) for n in bounds)
        return storage.read(file.path, start, end) if end > start else b""

    data = storage.thread_map(read, files)
    sizes = np.array([len(each) // layout.itemsize for each in data])
    return files, np.frombuffer(b"".join(data), layout), sizes


def _gathered(ranges: Iterable[_ByteRange], layout: np.dtype[Any]) -> Any:
    nonempty = [(file, start, end) for file, start, end in ranges if end > start]
    chunks = storage.thread_map(lambda byte_range: storage.read(*byte_range), nonempty)
    return np.frombuffer(b"".join(chunks), layout)
