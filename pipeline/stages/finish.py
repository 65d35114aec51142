"""This stage checks the results of each group that was read, and stores its index and rejects."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import apache_beam as beam

from lengthwise.dataset import storage
from lengthwise.dataset.errors import InputError
from lengthwise.dataset.manifest import Part, ShardGroup
from lengthwise.dataset.stats import RecordStats
from lengthwise.dataset.stored import StoredFile
from lengthwise.pipeline import index
from lengthwise.pipeline.coverage import tiles
from lengthwise.pipeline.index import Inputs
from lengthwise.pipeline.stage import Stage, monitored
from lengthwise.pipeline.work import ReadResult, in_input_order


class FinishGroups(Stage):
    """Takes both passes' results and the shards, by group, and outputs `ShardGroup`s by key."""

    def expand(self, inputs: Any) -> beam.PCollection:
        return inputs | "ByGroup" >> beam.CoGroupByKey() | "Finish" >> beam.MapTuple(self._finish)

    @monitored
    def _finish(self, key: int, joined: Sequence[Iterable[Any]]) -> tuple[int, ShardGroup]:
        (group,) = (group for group in self.job.pending.groups if group.key == key)
        counted, applied = in_input_order(joined[0]), in_input_order(joined[1])
        if self.job.spec.analyze_only:
            stats = RecordStats.sum(result.stats for result in applied or counted)
            return key, group.model_copy(update={"stats": stats})
        inputs, store = self.job.inputs(group), self.workspace.store
        for part in group.parts:
            of_part = ([r for r in results if r.part == part.key] for results in (counted, applied))
            inputs[part.key] = _checked(part, inputs[part.key], *of_part)
        written = sorted(joined[2], key=lambda pair: pair[0].path)
        rejects = b"".join(storage.read(path) for result in applied for path in result.rejects)
        rejects_name = f"{group.split}-{key:04d}-rejects.jsonl"
        spec = self.job.spec
        changes = {
            "removed": self._notes(group, "removed")
            if spec.dedup or spec.near_dedup or spec.decontaminate
            else None,
            "recordings": self._notes(group, "recordings") if spec.audio else None,
            "stats": RecordStats.sum(result.stats for result in applied),
            "shards": tuple(shard for shard, _ in written),
            "blocks": None,
            "rejects": store(rejects_name, rejects) if rejects else None,
        }
        group = index.with_inputs(group.model_copy(update=changes), inputs, store)
        return key, index.with_blocks(group, (b for _, b in written), store) if written else group

    def _notes(self, group: ShardGroup, kind: str) -> StoredFile | None:
        """Stores in one file what the steps have noted of this kind, if anything."""
        folders = (self.workspace.temporary(kind, str(part.key)) for part in group.parts)
        paths = (storage.join(f, name) for f in folders for name in sorted(storage.names(f)))
        data = storage.thread_map(storage.read, (path for path in paths if path.endswith(".jsonl")))
        name = f"{group.split}-{group.key:04d}-{kind}.jsonl"
        return self.workspace.store(name, b"".join(data)) if data else None


def _checked(
    part: Part, inputs: Inputs, counted: Sequence[ReadResult], applied: Sequence[ReadResult]
) -> Inputs:
    """Checks that both passes read the same, whole part. Returns its inputs with their counts."""
    sources = inputs.sources
    whole = part.pieces or (0, max(len(sources), sources[0].pieces))
    passes = applied, counted or applied
    if not all(tiles((result.span for result in results), whole) for results in passes):
        raise RuntimeError(f"Some of {sources[0].path} was left unread, or was read twice.")

    def by_source(counts: Iterable[Mapping[str, int]]) -> list[int]:
        totals: Counter[str] = Counter()
        for by_file in counts:
            totals.update(by_file)
        return [totals[source.path] for source in sources]

    before = by_source(r.checksums for r in counted) if counted else inputs.checksums
    checksums = by_source(r.checksums for r in applied)
    for source, old, new in zip(sources, before, checksums, strict=False):
        if old != new:
            raise InputError(
                f"{' or '.join(file.path for file in source.files)} has changed since it was "
                "counted, though its size and time have not, so nothing was published; `touch` "
                "it, and run again. A --filter or a --map whose result varies has the same effect."
            )
    examples, tokens = by_source(r.examples for r in applied), by_source(r.tokens for r in applied)
    return Inputs(sources, examples, checksums, tokens)
