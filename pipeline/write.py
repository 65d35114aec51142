"""The shuffle: each segment's runs, gathered by bucket into shards of a sensible size."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import apache_beam as beam
import numpy as np
import pyarrow as pa

from lengthwise.dataset import records
from lengthwise.dataset.manifest import Shard, Tally
from lengthwise.pipeline.arrange import pack
from lengthwise.pipeline.job import WRITE, Job
from lengthwise.pipeline.transform import Run, Spill
from lengthwise.transforms import monitor, storage
from lengthwise.transforms.graph.steps import Spread, Steps, step
from lengthwise.transforms.workspace import StoredFile

SHARD_BYTES = 32 << 20
BLOCK_BYTES = 16 << 10
MAX_BLOCKS = 256


class Account(NamedTuple):
    """What became of a segment's records."""

    tally: Tally
    examples: dict[int, tuple[int, ...]]
    """By part, from each of its sources."""
    checksums: dict[int, tuple[int, ...]]
    rejects: StoredFile | None


class _Order(NamedTuple):
    """One shard to write: these rows of these runs."""

    segment: int
    bucket: int
    number: int
    size: int
    stretches: list[tuple[Run, int, int]]


class Write(Steps):
    """Takes spills by segment. Gives their accounts and their shards, by segment too."""

    def __init__(self, job: Job) -> None:
        super().__init__(job.workspace)
        self._job = job

    def expand(self, spills: beam.PCollection) -> Any:
        segments = (
            spills
            | "BySegment" >> beam.GroupByKey()
            | "InInputOrder" >> beam.MapTuple(_in_input_order)
        )
        shards = (
            segments
            | "PlanShards" >> beam.MapTuple(self._orders)
            | "SpreadShards" >> Spread()
            | "WriteShard" >> beam.Map(self._write)
        )
        return segments | "Account" >> beam.MapTuple(self._account), shards

    def _orders(self, segment: int, spills: Sequence[Spill]) -> list[_Order]:
        by_bucket: dict[int, list[Run]] = {}
        for run in (run for spill in spills for run in spill.runs):
            by_bucket.setdefault(run.bucket, []).append(run)
        orders = []
        for bucket, runs in by_bucket.items():
            size = sum(run.size for run in runs)
            if self._job.recipe.spec.shuffle:
                count = min(-(-size // SHARD_BYTES), sum(run.rows for run in runs))
                shards = _dealt(runs, count)
            else:
                groups = pack(runs, lambda run: run.size, SHARD_BYTES)
                shards = [[(run, 0, run.rows) for run in group] for group in groups]
            orders += [
                _Order(segment, bucket, number, size // len(shards), stretches)
                for number, stretches in enumerate(shards)
            ]
        monitor.progress(self.workspace, WRITE, total=sum(order.size for order in orders))
        return sorted(orders, key=lambda order: -order.size)

    @step
    def _write(self, order: _Order) -> tuple[int, Shard]:
        spec = self._job.recipe.spec
        rows = pa.concat_arrays([run.read(start, stop) for run, start, stop in order.stretches])
        if spec.shuffle:
            random = np.random.default_rng([spec.seed, order.segment, order.bucket, order.number])
            rows = rows.take(random.permutation(len(rows)))
        offsets = records.offsets_of(rows)
        split = self._job.arrangement.segments[order.segment].split
        stored = self.workspace.store(
            f"{split}-{order.segment:04d}-b{order.bucket:03d}-{order.number:04d}.tfrecord",
            memoryview(rows.buffers()[2].slice(0, offsets[-1])),
        )
        block_size = -(-len(rows) // min(max(stored.size // BLOCK_BYTES, 1), MAX_BLOCKS))
        monitor.progress(self.workspace, WRITE, done=order.size)
        return order.segment, Shard(
            **dict(stored),
            bucket=order.bucket,
            examples=len(rows),
            block_size=block_size,
            offsets=offsets[:-1:block_size].tolist(),
        )

    @step
    def _account(self, number: int, spills: Sequence[Spill]) -> tuple[int, Account]:
        arrangement = self._job.arrangement
        examples = arrangement.by_source((spill.part, spill.examples) for spill in spills)
        checksums = arrangement.by_source((spill.part, spill.checksums) for spill in spills)
        rejects = b"".join(storage.read(path) for spill in spills for path in spill.rejects)
        name = f"{arrangement.segments[number].split}-{number:04d}-rejects.jsonl"
        stored = self.workspace.store(name, rejects) if rejects else None
        return number, Account(
            Tally.sum(spill.tally for spill in spills), examples, checksums, stored
        )


def _in_input_order(segment: int, spills: Iterable[Spill]) -> tuple[int, list[Spill]]:
    return segment, sorted(spills, key=lambda spill: (spill.part, spill.number))


def _dealt(runs: Sequence[Run], count: int) -> list[list[tuple[Run, int, int]]]:
    """`count` shards that each get an even share of every run, and differ by one row at most."""
    shards: list[list[tuple[Run, int, int]]] = [[] for _ in range(count)]
    dealt = 0
    for run in runs:
        start = 0
        for turn in range(min(count, run.rows)):
            stop = start + (run.rows - turn + count - 1) // count
            shards[(dealt + turn) % count].append((run, start, stop))
            start = stop
        dealt += run.rows
    return shards
