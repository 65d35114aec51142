"""Holds the building blocks of the job's stages."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import apache_beam as beam

from lengthwise.pipeline.job.job import Job
from lengthwise.pipeline.job.monitor import working

Method = TypeVar("Method", bound=Callable[..., Any])


class Stage(beam.PTransform):
    """A stage is a composite transform that maps its own methods over collections."""

    def __init__(self, job: Job, label: str | None = None) -> None:
        super().__init__(label)
        self.job, self.workspace = job, job.workspace


def monitored(method: Method) -> Method:
    """Runs a method of `Stage` under `monitor.working`."""

    def call(self: Stage, *args: Any, **kwargs: Any) -> Any:
        with working(self.workspace):
            return method(self, *args, **kwargs)

    def generate(self: Stage, *args: Any, **kwargs: Any) -> Any:
        with working(self.workspace):
            yield from method(self, *args, **kwargs)

    wrapper = generate if inspect.isgeneratorfunction(method) else call
    return cast(Method, functools.wraps(method)(wrapper))


class Distribute(beam.PTransform):
    """Takes items with distinct keys, and hands the items out evenly to the workers.

    `Reshuffle` hands them out at random, which leaves a worker idle when the items are few. The
    local runner assigns keys to its workers in turn.
    """

    def expand(self, keyed: beam.PCollection) -> beam.PCollection:
        return keyed | "ByKey" >> beam.GroupByKey() | "Items" >> beam.FlatMapTuple(_items)


def merged(collections: Sequence[beam.PCollection], name: str) -> beam.PCollection:
    return collections | name >> beam.Flatten() if collections[1:] else collections[0]


def _items(_: Any, items: Any) -> Any:
    return items
