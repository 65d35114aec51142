"""Hands a transform to a Beam runner, and sees to it that no job is left running unnoticed."""

import logging
import os
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import (
    DirectOptions,
    GoogleCloudOptions,
    PipelineOptions,
    StandardOptions,
)
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.runners.runner import PipelineState

from lengthwise.pipeline import internals
from lengthwise.pipeline.launcher import AdriftError
from lengthwise.transforms import storage
from lengthwise.transforms.errors import InputError, UnreachableError

PATIENCE = 10
"""Seconds to wait for a cancelled job to end."""

Settle = Callable[[Any, BaseException], bool]
"""Takes the `PipelineResult`, if there is one yet, and what went wrong. True: no job is running."""


def is_direct(options: PipelineOptions) -> bool:
    return (options.view_as(StandardOptions).runner or "direct").lower().startswith("direct")


def soon(condition: Callable[[], bool]) -> bool:
    """Whether `condition` holds now or within `PATIENCE`."""
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.5)
    return True


def settle(result: Any, error: BaseException) -> bool:
    """An interrupt cancels the job. A launcher that has merely lost touch lets it run."""
    if result is None:  # The request may have arrived, unless the answer was a refusal.
        return getattr(error, "code", None) in range(400, 500)
    if isinstance(error, KeyboardInterrupt):
        result.cancel()
        return soon(lambda: PipelineState.is_terminal(result.state))
    return bool(PipelineState.is_terminal(result.state))


def submit(
    transform: beam.PTransform,
    options: PipelineOptions,
    workers: int | None = None,
    *,
    wait: bool = True,
    runner: Any = None,
    settle: Settle = settle,
) -> Any:
    """Runs `transform` on a collection of one element, and gives the `PipelineResult`.

    `workers` is for the local runner. On any other, a failure is an `AdriftError` unless the job
    is known to have ended.
    """
    if runner is None and is_direct(options):
        with internals.quick_signatures():
            return _pipeline(transform, *_local(options, workers)).run()
    _check_locations(options)
    pipeline, result = _pipeline(transform, runner, options), None
    try:
        result = pipeline.run()
        if wait and (state := result.wait_until_finish()) != PipelineState.DONE:
            raise RuntimeError(f"it ended in the state {state}")
    except BaseException as error:
        ended = False
        with suppress(Exception, KeyboardInterrupt):
            ended = settle(result, error)
        if not ended:
            raise AdriftError(
                f"The launcher has stopped ({_gist(error)}), but the job may still be running and "
                "may still publish, so its files were left; look it up in the runner's console."
            ) from error
        if isinstance(error, Exception):
            logging.getLogger(__name__).exception("The job failed.")
            raise OSError(f"The job failed: {_gist(error)}; --verbose shows more.") from error
        raise
    return result


def _check_locations(options: PipelineOptions) -> None:
    """Beam would retry a bucket that is missing or forbidden for nine minutes, in silence."""
    for name in ("temp_location", "staging_location"):
        folder = getattr(options.view_as(GoogleCloudOptions), name)
        if folder and folder.startswith("gs://"):
            trial = storage.join(folder, f"lengthwise-{uuid.uuid4().hex}")
            try:
                storage.write(trial, b"")
            except (InputError, UnreachableError) as error:
                raise type(error)(f"--{name}={folder} cannot be written to. {error}") from error
            with suppress(UnreachableError):  # Beam needs no permission to delete.
                storage.remove(trial)


def _pipeline(transform: beam.PTransform, runner: Any, options: PipelineOptions) -> beam.Pipeline:
    pipeline = beam.Pipeline(runner, options)
    pipeline | "Start" >> beam.Create([None]) | transform
    return pipeline


def _local(options: PipelineOptions, workers: int | None) -> tuple[FnApiRunner, PipelineOptions]:
    """`DirectRunner` would download Prism. Its Python engine runs on threads and opens no port."""
    # TensorFlow and Arrow release the GIL, so the engine's warning about that does not apply.
    logging.getLogger(FnApiRunner.__module__).setLevel(logging.ERROR)
    options = internals.QuickOptions.from_dictionary(options.get_all_options(drop_default=True))
    direct = options.view_as(DirectOptions)
    if workers or direct.direct_num_workers == 1:
        direct.direct_num_workers = workers or _cores()
    return FnApiRunner(), options


def _gist(error: BaseException) -> str:
    """A runner's message often holds a worker's whole traceback, which ends with the cause."""
    if isinstance(error, KeyboardInterrupt):
        return "interrupted"
    lines = [line for line in str(error).splitlines() if line[:1].strip()]
    return lines[-1].rstrip(". ") if lines else type(error).__name__


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
