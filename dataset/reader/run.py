"""A run: all that a reader's arguments decide about its steps. Both readers follow one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from lengthwise.dataset.reader.options import Batching, Host, Passes
from lengthwise.dataset.reader.source import Source
from lengthwise.dataset.reader.split import Split
from lengthwise.dataset.reader.state import Place, State
from lengthwise.transforms.errors import InputError


@dataclass(frozen=True)
class Run:
    """Through one corpus."""

    sources: Sequence[Source]
    places: Sequence[Place]
    step: int
    end: int | None
    """The step at which the host's batches end, if they do."""

    @property
    def left(self) -> int | None:
        return None if self.end is None else self.end - self.step

    def after(self, batches: int) -> "Run":
        """What remains once that many batches are taken."""
        if batches < 0:
            raise InputError(f"A step must be a whole number of at least 0, not {batches}.")
        batches = batches if self.left is None else min(batches, self.left)
        return replace(self, places=self._places(batches), step=self.step + batches)

    def _places(self, batches: int) -> list[Place]:
        return [self.sources[0].after(self.places[0], batches)]

    def state(self) -> dict[str, Any]:
        seed, split = self.sources[0].seed, self.sources[0].split.name
        return State(order=2, step=self.step, seed=seed, split=split, corpora=self.places).to_dict()

    def epochs(self) -> list[float]:
        """How many of each corpus the run has taken by its end."""
        if self.left is None:
            raise InputError("The run has no end: give `steps`.")
        return [
            place.epoch + sum(place.rows) / sum(b.rows for b in source.split.buckets.values())
            for source, place in zip(self.sources, self._places(self.left), strict=True)
        ]


def resumed(
    splits: Sequence[Split], passes: Passes, state: Mapping[str, Any] | None
) -> tuple[list[Split], list[Place], int]:
    """The versions that a run is on, its place in each, and its step."""
    if state is None:
        return list(splits), [split.start for split in splits], 0
    found = State.of(state)
    found.check(passes.order, splits[0].name, len(splits))
    each = [split.resumed(place) for split, place in zip(splits, found.corpora, strict=True)]
    return [split for split, _ in each], [place for _, place in each], found.step


def single(
    split: Split, batching: Batching, passes: Passes, host: Host, state: Mapping[str, Any] | None
) -> Run:
    (split,), places, step = resumed([split], passes, state)
    source = Source(split, batching, passes.order, host, skips=batching.padding == "longest")
    ends = [] if passes.steps is None else [max(step, passes.steps)]
    if passes.epochs is not None:
        ends.append(step + source.left(places[0], passes.epochs))
    elif not source.per_epoch:
        raise host.unserved(sum(bucket.examples for bucket in split.buckets.values()))
    return Run([source], places, step, min(ends, default=None)).after(passes.start_step)
