"""The second pass: the input through the saved graph, to encoded records in scratch files."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from apache_beam.metrics import Metrics
from apache_beam.utils.shared import Shared

from lengthwise.dataset import records
from lengthwise.dataset.manifest import Tally
from lengthwise.pipeline import accounting
from lengthwise.pipeline.job import TRANSFORM, Job
from lengthwise.pipeline.review import Review
from lengthwise.pipeline.tasks import Task, Tasks, batches_of
from lengthwise.transforms import monitor, storage
from lengthwise.transforms.fields import EXAMPLE_ID
from lengthwise.transforms.formats.checksums import Checksums
from lengthwise.transforms.formats.reading import Batch
from lengthwise.transforms.graph.apply import Examples, Graph
from lengthwise.transforms.graph.steps import Steps, step


class Run(NamedTuple):
    """One batch's records of one bucket, in a scratch file: `rows + 1` offsets, then the bytes."""

    bucket: int
    path: str
    position: int
    rows: int
    size: int

    def read(self, start: int, stop: int) -> pa.Array:
        at = self.position
        offsets = np.frombuffer(storage.read(self.path, at + 8 * start, at + 8 * stop + 8), "<i8")
        at += 8 * self.rows + 8
        data = storage.read(self.path, at + int(offsets[0]), at + int(offsets[-1]))
        return records.binary(data, offsets - offsets[0])


class Spill(NamedTuple):
    """All that one task made."""

    part: int
    number: int
    tally: Tally
    examples: dict[str, int]
    """By input file."""
    checksums: dict[str, int]
    runs: list[Run]
    rejects: list[str]
    """Scratch files of JSON lines."""


class Transform(Steps):
    """Takes the `Review`, and gives a `Spill` for each task, keyed by its segment."""

    def __init__(self, job: Job) -> None:
        super().__init__(job.workspace)
        self._job = job
        self._shared = Shared()
        self._graph: Graph | None = None

    def expand(self, review: beam.PCollection) -> beam.PCollection:
        return (
            review
            | "ListParts" >> beam.Map(self._parts)
            | "Tasks" >> Tasks(self._job, TRANSFORM)
            | "ApplyGraph" >> beam.Map(self._transform)
        )

    def _parts(self, review: Review) -> list[int]:
        wanted = set(review.to_write)
        return [
            n for n, (segment, _) in enumerate(self._job.arrangement.parts) if segment in wanted
        ]

    @step
    def _transform(self, task: Task) -> tuple[int, Spill]:
        job, recipe = self._job, self._job.recipe
        self._graph = graph = self._shared.acquire(
            lambda: Graph(job.graph_folder, recipe.spec, recipe.fields)
        )
        tallies, runs, reject_files = [], [], []
        by_file: Counter[str] = Counter()
        checksums = Checksums()
        for index, batch in enumerate(batches_of(task, job)):
            path = self.workspace.temporary("records", f"{task.part}-{task.number}-{index}")
            checksums.add(batch)
            examples = graph.examples(batch.columns)
            tally, rejects = accounting.full_tally(batch, examples, recipe)
            tallies.append(tally)
            counts = np.bincount(batch.file[examples.rows], minlength=len(batch.paths))
            by_file.update(dict(zip(batch.paths, counts.tolist(), strict=True)))
            runs += self._spill(batch, examples, path, [task.part, task.number, index])
            if rejects:
                reject_files.append(f"{path}.rejects")
                lines = "".join(f"{reject.model_dump_json()}\n" for reject in rejects)
                storage.write(reject_files[-1], lines.encode())
            monitor.progress(self.workspace, TRANSFORM, done=batch.size)
        tally = Tally.sum(tallies)
        _count(tally)
        sums = checksums.by_file()
        return task.segment, Spill(task.part, task.number, tally, by_file, sums, runs, reject_files)

    def _spill(self, batch: Batch, examples: Examples, path: str, place: list[int]) -> list[Run]:
        spec = self._job.recipe.spec
        encoded = records.encode(dict(self._columns(batch, examples)))
        order = np.arange(len(encoded))
        if spec.shuffle:  # Then any stretch of a run is a random sample of it.
            np.random.default_rng([spec.seed, *place]).shuffle(order)
        buckets = examples.buckets.astype(np.min_scalar_type(examples.buckets.max(initial=0)))
        encoded = encoded.take(order[np.argsort(buckets[order], kind="stable")])
        runs, chunks, position, first = [], [], 0, 0
        for bucket, rows in enumerate(np.bincount(buckets).tolist()):
            if not rows:
                continue
            offsets = records.offsets_of(encoded)[first : first + rows + 1]
            size = int(offsets[-1] - offsets[0])
            chunks += [
                (offsets - offsets[0]).tobytes(),
                encoded.buffers()[2].slice(offsets[0], size),
            ]
            runs.append(Run(bucket, path, position, rows, size))
            position, first = position + offsets.nbytes + size, first + rows
        storage.write(path, b"".join(chunks))
        return runs

    def _columns(self, batch: Batch, examples: Examples) -> Iterator[tuple[str, pa.Array]]:
        spec, rows = self._job.recipe.spec, examples.rows
        if spec.store == "raw":
            yield from zip(
                batch.columns.schema.names, batch.columns.take(rows).columns, strict=True
            )
        else:
            yield from examples.columns.items()
        if spec.example_id:
            paths = pa.array(batch.paths, pa.string()).take(batch.file[rows])
            lines = pa.array(batch.line[rows]).cast(pa.string())
            yield EXAMPLE_ID, pc.binary_join_element_wise(paths, lines, ":").cast(pa.large_binary())


def _count(tally: Tally) -> None:
    counters = {
        "records_read": tally.read,
        "examples_written": sum(tally.examples.values()),
        "real_tokens": sum(tally.tokens.values()),
        "truncated": tally.truncated,
        **{f"dropped_{reason}": count for reason, count in tally.dropped.items()},
    }
    for name, count in counters.items():
        Metrics.counter("lengthwise", name).inc(count)
