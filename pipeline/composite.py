"""The job as a `PTransform` for other people's pipelines."""

import pickle
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import apache_beam as beam

from lengthwise.dataset import publishing
from lengthwise.pipeline import prepare
from lengthwise.pipeline.arrange import arrange
from lengthwise.pipeline.dag import Dag
from lengthwise.pipeline.job import Job
from lengthwise.pipeline.tasks import STAGED
from lengthwise.transforms import storage
from lengthwise.transforms.errors import InputError
from lengthwise.transforms.fields import Field
from lengthwise.transforms.formats import reading
from lengthwise.transforms.formats.sources import InputFile, Source, list_sources
from lengthwise.transforms.spec import TRAIN, Spec, anchored, fields_of
from lengthwise.transforms.workspace import Workspace

Record = Mapping[str, Any]

_STAGED_BYTES = 4 << 20


class Build(beam.PTransform):
    """Builds a new version of `spec.output`, and gives a collection of its number.

    Applied to a pipeline, it reads the spec's files. Applied to a collection of dicts, such as
    rows from BigQuery, it takes those as the training split:

        rows | Build(Spec(output="gs://bucket/reviews", text=["body"], label=["stars"]))

    A vector's width and a kept value's type must be known before the job starts, so with such
    fields give `example`, any one record.
    """

    def __init__(self, spec: Spec, example: Record | None = None) -> None:
        super().__init__()
        self._spec, self._example = anchored(spec), example

    def expand(self, records: beam.PCollection | beam.pvalue.PBegin) -> beam.PCollection:
        spec = self._spec
        prepare.check_extras(spec)
        publishing.check_ownership(spec.output)
        sources = None if isinstance(records, beam.PCollection) else list_sources(spec)
        fields = self._record_fields() if sources is None else reading.probe(spec, sources)
        run = publishing.begin(spec.output)
        workspace = Workspace(spec.output, run, publishing.temporary_folder(spec.output, run))
        job = prepare.first_job(spec, fields, sources, workspace)
        if sources is not None:
            return records | "Start" >> beam.Create([None]) | Dag(job)
        # The job reads its input twice, which only files allow without holding it in memory.
        return (
            records
            | "OneWindow" >> beam.WindowInto(beam.window.GlobalWindows())
            | "Batch" >> beam.BatchElements(_STAGED_BYTES, _STAGED_BYTES, element_size_fn=_size)
            | "Stage" >> beam.Map(_stage, workspace)
            | "AllStaged" >> beam.combiners.ToList()
            | "Arrange" >> beam.Map(_arrange, job)
            | Dag(job)
        )

    def _record_fields(self) -> tuple[Field, ...]:
        spec = self._spec
        if spec.inputs or spec.parallel or spec.split or spec.sample or spec.example_id:
            raise InputError(
                "A collection of records has no files, so its spec takes no inputs, parallel, "
                "split, sample or example_id; carry an id of your own with `keep`."
            )
        if self._example is not None:
            return reading.probe_records(spec, [self._example])
        if any(f.kind in ("vectors", "keep") and not f.declared for f in fields_of(spec)):
            raise InputError("With `vectors` or `keep`, give Build one record as its `example`.")
        return fields_of(spec)


def _size(record: Record) -> int:
    """Roughly, in bytes."""
    if not isinstance(record, Mapping):
        raise InputError(
            f"Build takes dicts, such as {{'text': ...}}, not {type(record).__name__}."
        )
    return sum(8 + (len(v) if isinstance(v, str | bytes) else len(str(v))) for v in record.values())


def _stage(records: Sequence[Record], workspace: Workspace) -> Source:
    data = pickle.dumps([dict(record) for record in records])
    storage.write(path := workspace.temporary("staged", uuid.uuid4().hex), data)
    file = InputFile(path=path, size=min(len(data), _STAGED_BYTES), stamp="")
    return Source(split=TRAIN, format=STAGED, files=(file,))


def _arrange(sources: list[Source], job: Job) -> None:
    job.save_arrangement(arrange(sorted(sources, key=lambda source: source.path))[0])
