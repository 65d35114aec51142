"""Finds where the examples of one step came from. It follows the order, and reads no rows."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from typing import Any, NamedTuple, TypedDict

import numpy as np

from lengthwise.dataset.arguments import HostRank, OrderOptions
from lengthwise.dataset.errors import InputError
from lengthwise.dataset.format.layout import Version
from lengthwise.dataset.format.lookup import RecordName, StoredExample
from lengthwise.dataset.format.origins import input_paths, origins_of
from lengthwise.dataset.format.schema import CORPUS_INDEX
from lengthwise.dataset.loader.collate import Batch
from lengthwise.dataset.loader.prefetching import joined_rows
from lengthwise.dataset.order.arrays import NUMPY
from lengthwise.dataset.order.windows import RowRange, Windows
from lengthwise.dataset.sampling.batch_layout import BatchLayout
from lengthwise.dataset.sampling.mixture import MixtureDatasets
from lengthwise.dataset.sampling.run import ReaderRun, start_run
from lengthwise.dataset.sampling.sampler import HostSampler
from lengthwise.dataset.sampling.split import DatasetSplit
from lengthwise.dataset.sampling.state import Phase, State


class Origin(TypedDict):
    file: str
    line: int
    start: int
    """The example starts at this token of its record."""
    length: int


class TracedExample(NamedTuple):
    origin: Origin
    version: Version
    stored: StoredExample


class _RowNumbers:
    """In place of a bucket's rows, it gives their numbers in the block table."""

    def __init__(self, sampler: HostSampler, index: int, row_ranges: Iterable[RowRange]) -> None:
        def numbers() -> Iterator[int]:
            table, stored = sampler.split.index.table, sampler.split.stored_buckets[index]
            for row_range in row_ranges:
                windows = Windows(NUMPY, table, stored, sampler.seed, sampler.host, row_range)
                order, pattern = windows.block_order(), windows.pattern()
                for number in range(*windows.numbers()):
                    yield from table.row_numbers(NUMPY, *windows.locate(order, pattern, number))

        self._numbers = numbers()

    def take(self, rows: int) -> list[Batch]:
        return [self.filler(rows) | {"row": np.fromiter(islice(self._numbers, rows), np.int64)}]

    def filler(self, rows: int) -> Batch:
        return {"row": np.full(rows, -1), "bucket": np.zeros(rows, np.int32)}


def phase_of(state: State, step: int) -> Phase:
    """Returns the phase of the state's history that has this step, or else its last."""
    if not state.history or step < state.history[0].step:
        first = state.history[0].step if state.history else state.step
        raise InputError(
            f"The state does not tell how the run came to step {first}, as an earlier release "
            f"saved it there. To trace step {step}, give the datasets, the hosts, the batch size "
            "and any state that the run had then."
        )
    return [phase for phase in state.history if phase.step <= step][-1]


def replayed(state: Mapping[str, Any], step: int, host: int) -> ReaderRun:
    """Returns one host's run as it was in that step, from the start of the step's phase."""
    saved = State.of(state)
    phase = phase_of(saved, step)
    if host >= phase.hosts:
        raise InputError(f"Step {step} had {phase.hosts} hosts, so none had the index {host}.")
    options = OrderOptions(saved.seed is not None, saved.seed or 0, None)
    start = phase.batching, options, HostRank.of((host, phase.hosts)), saved.at(phase).to_dict()
    if not phase.weights:
        return start_run(DatasetSplit.open(saved.paths[0], saved.split), *start)
    # A dict could not have the same folder twice, as a mixture can under two names.
    paths = [path + "/" * saved.paths[:n].count(path) for n, path in enumerate(saved.paths)]
    weights = dict(zip(paths, phase.weights[0], strict=True))
    return MixtureDatasets(weights, None, saved.split, None).start(*start)


def traced(run: ReaderRun, layout: BatchLayout, step: int) -> list[list[TracedExample]]:
    """Returns the examples of each row in the batch of `step`. Filler has none."""
    if step < run.step:
        raise InputError(
            f"The run starts or resumes at step {run.step}. To trace step {step}, give the hosts, "
            "the batch size and any state that the run had then."
        )
    run = replace(run, end=step + 1).after(step - run.step)
    (batch,) = joined_rows(run, layout, [partial(_RowNumbers, each) for each in run.samplers])
    finders = [_Finder(split) for split in run.splits]
    corpora = batch.get(CORPUS_INDEX, batch["bucket"] * 0)
    withdrawn = set(run.excluded)

    def is_kept(example: TracedExample) -> bool:
        file, line = example.origin["file"], example.origin["line"]
        return not withdrawn & {RecordName(file, line), RecordName(file, None)}

    rows = [
        [] if number < 0 else list(filter(is_kept, finders[corpus].examples(number)))
        for corpus, number in zip(corpora.tolist(), batch["row"].tolist(), strict=True)
    ]
    if lengths := [length for first, length in layout.row_lengths.items() if first <= step]:
        (stored,) = run.samplers[0].batch_specs[0].shape
        return [part for row in rows for part in _cut(row, stored, lengths[-1])]
    return ([row for row in rows if row] or [[]]) if layout.drops_filler else rows


def _cut(row: list[TracedExample], stored_length: int, length: int) -> list[list[TracedExample]]:
    """Returns the examples of the rows into which `row_lengths` cuts a stored row."""
    rows: list[list[TracedExample]] = [[] for _ in range(stored_length // length)]
    at = 0
    for example in row:
        start, left = example.origin["start"], example.origin["length"]
        while left:
            size = min(left, length - at % length)
            origin: Origin = {**example.origin, "start": start, "length": size}
            rows[at // length].append(example._replace(origin=origin))
            at, start, left = at + size, start + size, left - size
    return rows


class _Finder:
    def __init__(self, split: DatasetSplit) -> None:
        self._split, groups = split, split.version.manifest.groups
        self._shards = [shard for bucket in split.buckets.values() for shard in bucket.shards]
        self._groups = {shard.path: group for group in groups for shard in group.shards}
        by_key = {group.key: group for group in groups}
        self._paths = cache(lambda key: input_paths(split.version, by_key[key]))
        self._origins = cache(lambda number: origins_of(split.version, self._shards[number]))

    def examples(self, number: int) -> Iterator[TracedExample]:
        first_rows = self._split.index.table.first_rows
        at = int(first_rows.searchsorted(number, "right")) - 1
        shard, origins, row = self._shards[at], self._origins(at), number - int(first_rows[at])
        group = self._groups[shard.path]
        for segment, index in enumerate(origins.of_row(row)):
            _, part, source, line, _, start, length = (int(column[index]) for column in origins)
            file = self._paths(group.key)[part][source]
            origin = Origin(file=file, line=line, start=start, length=length)
            yield TracedExample(
                origin, self._split.version, StoredExample(group, shard, row, segment)
            )
