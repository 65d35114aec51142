"""The first pass: the training split through tf.Transform's analyzers, to a saved graph."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import apache_beam as beam
import numpy as np
import pyarrow as pa
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam
from tensorflow_metadata.proto.v0 import schema_pb2
from tfx_bsl.public.tfxio import TensorAdapterConfig

from lengthwise.dataset.manifest import Tally
from lengthwise.pipeline import accounting, sampling
from lengthwise.pipeline.job import ANALYZE, Job
from lengthwise.pipeline.tasks import Task, Tasks, batches_of
from lengthwise.transforms import monitor, storage
from lengthwise.transforms.formats.checksums import Checksums
from lengthwise.transforms.formats.reading import arrow_schema
from lengthwise.transforms.graph.preprocessing import preprocess
from lengthwise.transforms.graph.signature import PART
from lengthwise.transforms.graph.steps import Spread, Steps, step


class Read(NamedTuple):
    """What one task read in the first pass."""

    part: int
    number: int
    tally: Tally
    checksums: dict[str, int]


class Analyze(Steps):
    """Gives a signal that the graph is saved, and a `Read` for each task."""

    def __init__(self, job: Job) -> None:
        super().__init__(job.workspace)
        self._job = job

    def expand(self, start: beam.PCollection) -> Any:
        job, recipe = self._job, self._job.recipe
        # Lengths in learnt pieces are known only after the words are counted: a second reading.
        twice = any(
            s.vocabulary.kind == "wordpiece" and s.policy != "frozen" for s in recipe.vocabularies
        )
        if recipe.spec.sample:
            tasks = start | "Sample" >> beam.Map(self._sample) | "SpreadTasks" >> Spread()
        else:
            parts = start | "ListParts" >> beam.Map(lambda _: job.arrangement.unanalyzed)
            tasks = parts | "Tasks" >> Tasks(job, ANALYZE, readings=1 + twice)
        read = tasks | "Read" >> beam.FlatMap(self._read).with_outputs("tallies", main="batches")
        # The deep copy reads again for a second phase, where Beam would keep the corpus.
        with tft_beam.Context(self.workspace.temporary("tft"), use_deep_copy_optimization=True):
            analyze = tft_beam.AnalyzeDataset(functools.partial(preprocess, recipe))
            model, metadata = (read.batches, self._adapter_config()) | "Analyzers" >> analyze
        schema = metadata | "SaveSchema" >> tft_beam.WriteMetadata(
            self.workspace.temporary("tft"), start.pipeline, write_to_unique_subdirectory=True
        )
        saved = model | "SaveGraph" >> beam.Map(self._save, beam.pvalue.AsSingleton(schema))
        return saved, read.tallies

    @step
    def _save(self, model: str, schema: str) -> None:
        """As `WriteTransformFn`, which moves its files and so fails if its bundle is retried."""
        output = tft.TFTransformOutput
        folders = {output.TRANSFORM_FN_DIR: model, output.TRANSFORMED_METADATA_DIR: schema}
        for name, folder in folders.items():
            for file in (file for file in storage.sizes(folder) if not file.startswith(".")):
                data = storage.read(storage.join(folder, file))
                storage.write(storage.join(self._job.graph_folder, name, file), data)

    @step
    def _sample(self, _: None) -> list[Task]:
        return sampling.sample_tasks(self._job)

    @step
    def _read(self, task: Task) -> Iterator[Any]:
        tallies, checksums = [], Checksums()
        for batch in batches_of(task, self._job):
            checksums.add(batch)
            tallies.append(accounting.read_tally(batch)[0])
            if rows := len(batch.line):
                columns = [*batch.columns.columns, pa.array(np.full(rows, task.part))]
                names = [*batch.columns.schema.names, PART]
                yield pa.record_batch(list(map(_as_list, columns)), names)
            monitor.progress(self.workspace, ANALYZE, done=batch.size)
        read = Read(task.part, task.number, Tally.sum(tallies), checksums.by_file())
        yield beam.TaggedOutput("tallies", read)

    def _adapter_config(self) -> TensorAdapterConfig:
        """How tf.Transform makes the graph's inputs of a batch, whose columns must be lists."""
        columns: Sequence[pa.Field] = [
            *arrow_schema(self._job.recipe.fields),
            pa.field(PART, pa.int64()),
        ]
        tensors = {column.name: schema_pb2.TensorRepresentation() for column in columns}
        for column in columns:
            if pa.types.is_large_list(column.type):
                tensors[column.name].ragged_tensor.feature_path.step.append(column.name)
            else:
                tensors[column.name].dense_tensor.column_name = column.name
        types = [(c.name, _as_list(pa.array([], c.type)).type) for c in columns]
        return TensorAdapterConfig(pa.schema(types), tensors)


def _as_list(column: pa.Array) -> pa.Array:
    if pa.types.is_large_list(column.type):
        return column
    return pa.LargeListArray.from_arrays(np.arange(len(column) + 1), column)
