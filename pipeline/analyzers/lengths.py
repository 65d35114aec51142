"""This analyzer counts the examples of each length, and plans the buckets' shapes."""

import pickle
from collections.abc import Iterable
from typing import Any

import apache_beam as beam
import numpy as np
import tensorflow as tf
import tensorflow_transform as tft
from apache_beam.pvalue import AsDict

from lengthwise.dataset import storage
from lengthwise.dataset.format.stored import StoredFile
from lengthwise.pipeline.job.analysis_result import LengthResult
from lengthwise.pipeline.job.job import Job
from lengthwise.pipeline.job.stage import Stage, monitored
from lengthwise.transforms.columns.arrays import Ints
from lengthwise.transforms.planning.buckets.histogram import Histogram

_FILES_AT_ONCE = 64


def encoded_lengths(lengths: Ints, job: Job) -> bytes:
    names = tuple(sequence.field.name for sequence in job.recipe.sequences)
    return pickle.dumps(Histogram.count(names, lengths, job.spec))


class PlanShapes(Stage):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._fields = tuple(field.name for field in job.fields if field.is_sequence)

    def analyze(self, part: tf.Tensor, file: tf.Tensor) -> None:
        tft.experimental.ptransform_analyzer(
            [part, file], self, [tf.int64], [[None, len(self._fields)]], name="lengths"
        )

    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        parts = AsDict(
            batches
            | "Load" >> beam.MapTuple(self._load)
            | "AddUpPart" >> beam.CombinePerKey(self._merge)
            | "Store" >> beam.MapTuple(self._store)
        )
        once = batches.pipeline | "Once" >> beam.Impulse()
        self.result = once | "Solve" >> beam.Map(self._solve, parts)
        return self.result | "Shapes" >> beam.Map(self._shapes)

    @monitored
    def _load(self, part: Any, file: Any) -> tuple[int, Histogram]:
        return int(part[0]), pickle.loads(storage.read(file[0].decode()))

    def _merge(self, histograms: Iterable[Histogram]) -> Histogram:
        no_rows = np.zeros((0, len(self._fields)), np.int64)
        return Histogram.merge([Histogram.count(self._fields, no_rows, self.job.spec), *histograms])

    @monitored
    def _store(self, part: int, histogram: Histogram) -> tuple[int, StoredFile]:
        return part, self.workspace.store(f"lengths/part-{part:05d}.csv", histogram.to_bytes())

    @monitored
    def _solve(self, _: bytes, parts: dict[int, StoredFile]) -> LengthResult:
        job, histogram, plan = self.job, self._merge([]), None
        kept = (part.lengths for _, part in job.pending.parts() if part.lengths)
        paths = list(map(self.workspace.locate, (*kept, *parts.values())))
        for first in range(0, len(paths), _FILES_AT_ONCE):
            loaded = storage.thread_map(storage.read, paths[first : first + _FILES_AT_ONCE])
            restored = (Histogram.restore(self._fields, data) for data in loaded)
            histogram = self._merge([histogram, *restored])
        if histogram.examples and job.like_plan:
            plan = job.planner.replan(histogram, job.like_plan, 1, own=False)
        elif histogram.examples and job.refresh:
            plan = job.planner.replan(histogram, job.refresh.plan, job.refresh.options.replan_above)
        elif histogram.examples:
            plan = job.planner.plan(histogram)
        stored = self.workspace.store("lengths/all.csv", histogram.to_bytes())
        return LengthResult(plan, stored, parts)

    def _shapes(self, result: LengthResult) -> Any:
        # With no plan the build fails, once making the examples has found out why.
        return np.array(result.plan.shapes if result.plan else [[1] * len(self._fields)], np.int64)
