"""tf.Transform's analyzers add up the words and the lengths, and solve for ids and buckets."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
import tensorflow as tf
import tensorflow_transform.beam as tft_beam
from apache_beam.pvalue import AsList, AsSingleton
from tensorflow_metadata.proto.v0 import schema_pb2
from tfx_bsl.public.tfxio import TensorAdapterConfig

from lengthwise.dataset.format.schema import TRAIN
from lengthwise.dataset.format.stats import RecordStats
from lengthwise.pipeline import internals
from lengthwise.pipeline.analyzers.lengths import PlanShapes
from lengthwise.pipeline.analyzers.vocabulary import CountTokens
from lengthwise.pipeline.incremental.reuse import is_stale
from lengthwise.pipeline.job.analysis_result import AnalysisResult, Known, LengthResult
from lengthwise.pipeline.job.job import Job
from lengthwise.pipeline.job.stage import Stage, monitored
from lengthwise.pipeline.stages.work import ReadResult, in_input_order, place_of
from lengthwise.transforms.checks.rejects import check_rejects
from lengthwise.transforms.columns import lists
from lengthwise.transforms.columns.arrays import Ints
from lengthwise.transforms.rows.tokenizing import Counts

LENGTHS, _PART = "/lengths", "/part"
"""No vocabulary can have these names."""
_NO_WORDS = pa.array([], pa.large_binary())


def counts_batch(
    part: int, counts: Mapping[str, Counts], lengths: Sequence[Ints] | None
) -> pa.RecordBatch:
    """Returns all that the analyzers need of a batch of records, as one row."""
    columns: dict[str, Any] = {_PART: [part]}
    if lengths is not None:
        columns[LENGTHS] = np.concatenate(lengths).ravel()
    for name, (words, numbers) in counts.items():
        # The words travel as one string and their splits, to save a Python object for each.
        data, splits = lists.bytes_and_offsets(_NO_WORDS if words is None else words)
        values = lists.binary(data, splits[[0, -1]]), splits, numbers
        columns |= zip(_columns_of(name), values, strict=True)
    rows = (pa.LargeListArray.from_arrays([0, len(each)], each) for each in columns.values())
    return pa.record_batch(list(rows), list(columns))


def _columns_of(vocabulary: str) -> list[str]:
    return [f"{vocabulary}/{what}" for what in ("words", "splits", "counts")]


class Analyze(Stage):
    """Takes batches of counts. Outputs each vocabulary's result, and then the lengths'."""

    def __init__(self, job: Job, *, tokens: bool, lengths: bool) -> None:
        super().__init__(job)
        self._counters = {v.vocabulary.name: CountTokens(job, v) for v in job.initials if tokens}
        self._planners = {LENGTHS: PlanShapes(job)} if lengths else {}

    def expand(self, batches: beam.PCollection) -> Any:
        scratch, function = self.workspace.temporary("tft"), self._preprocessing_fn()
        with tft_beam.Context(scratch), internals.dry_tracing(scratch):
            (batches, self._adapter_config()) | "Analyzers" >> tft_beam.AnalyzeDataset(function)
        return tuple(each.result for each in (self._counters | self._planners).values())

    def _preprocessing_fn(self) -> Any:
        counters, planners = self._counters, self._planners

        @tf.autograph.experimental.do_not_convert
        def preprocessing_fn(inputs: Mapping[str, tf.RaggedTensor]) -> dict[str, Any]:
            part = inputs[_PART].values
            for name, counter in counters.items():
                counter.analyze(part, *(inputs[column].values for column in _columns_of(name)))
            for name, planner in planners.items():
                planner.analyze(part, inputs[name].values)
            return {"part": part}

        return preprocessing_fn

    def _adapter_config(self) -> TensorAdapterConfig:
        types = dict.fromkeys([_PART, *self._planners], pa.int64())
        for name in self._counters:
            types |= zip(
                _columns_of(name), (pa.large_binary(), pa.int64(), pa.int64()), strict=True
            )
        tensors = {name: schema_pb2.TensorRepresentation() for name in types}
        for name, tensor in tensors.items():
            tensor.ragged_tensor.feature_path.step.append(name)
        return TensorAdapterConfig(
            pa.schema({n: pa.large_list(t) for n, t in types.items()}), tensors
        )


class Conclude(Stage):
    """Takes the `ReadResult`s and the analyzers' results, and outputs the `AnalysisResult`."""

    def expand(self, inputs: Any) -> beam.PCollection:
        read, *vocabularies, lengths = inputs
        brief = read | "Stats" >> beam.MapTuple(lambda _, result: result._replace(checksums={}))
        learnt = map(AsSingleton, vocabularies)
        return lengths | "Result" >> beam.Map(self._conclude, AsList(brief), *learnt)

    @monitored
    def _conclude(
        self,
        lengths: LengthResult,
        results: list[ReadResult],
        *vocabularies: Any,  # Beam misreads a narrower hint when there are none.
    ) -> AnalysisResult:
        job, pending, results = self.job, self.job.pending, in_input_order(results)
        before = _lines_before(results)
        analysed = (result for result in results if result.part in pending.unanalyzed)
        stats = RecordStats.sum(r.stats.further(before.get(place_of(r), 0)) for r in analysed)
        # The exact share is checked at the end. This spares writing what is sure to fail.
        earlier = job.refresh.read if job.refresh and not job.spec.analyze_only else 0
        check_rejects(stats, job.spec.max_rejects, also_read=earlier)
        kept = [
            g for g in pending.groups if job.spec.analyze_only or g.key not in pending.unwritten
        ]
        if (plan := lengths.plan) is None:  # Making the examples finds out why none is usable.
            stale = [group for group in kept if group.split == TRAIN]
        else:
            written = () if job.spec.analyze_only else kept
            stale = [group for group in written if is_stale(group, job, plan, vocabularies)]
        shapes = plan.shapes if plan else [[1] * len(job.recipe.sequences)]
        keys = frozenset(group.key for group in stale)
        return AnalysisResult(lengths, vocabularies, Known.of(vocabularies, shapes), keys, before)


def _lines_before(results: Sequence[ReadResult]) -> dict[tuple[int, int], int]:
    """Adds up the lines of the pieces that were read without knowing where they start."""
    totals, before = defaultdict[tuple[str, str], int](int), {}
    for result in sorted(results, key=lambda result: result.span):
        if counted := result.counted:
            before[place_of(result)] = totals[counted.split, counted.path]
            totals[counted.split, counted.path] += counted.lines
    return before
