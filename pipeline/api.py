"""`build` and `refresh`, for Python programs."""

import os
from typing import Any

from lengthwise.pipeline.incremental.options import RefreshOptions
from lengthwise.pipeline.launcher import Runner, run_build, run_refresh
from lengthwise.transforms.spec import Spec


def build(spec: Spec, *, workers: int | None = None, options: Any = None) -> int:
    """Builds a new version of `spec.output`, and gives its number.

    The job runs in this process on `workers` threads (default: all cores), unless `options`, a
    Beam `PipelineOptions`, names another runner. A fault in the input raises `InputError`.

        build(Spec(inputs=["corpus/"], output="out", vocab_size=32_000))
    """
    return run_build(spec, _runner(workers, options))


def refresh(
    output: str | os.PathLike[str],
    *,
    workers: int | None = None,
    options: Any = None,
    **policy: Any,
) -> int | None:
    """Brings a dataset up to date. Gives the new version's number, or None if nothing changed.

    `policy` takes the flags of `lengthwise refresh`, as in `refresh("out", vocab="frozen")`.
    """
    return run_refresh(os.fspath(output), RefreshOptions(**policy), _runner(workers, options))


def _runner(workers: int | None, options: Any) -> Runner:
    def run(transform: Any) -> None:
        from apache_beam.options.pipeline_options import PipelineOptions

        from lengthwise.pipeline import submit

        submit.submit(transform, options or PipelineOptions([]), workers)

    if options is None:
        return Runner(run)
    from lengthwise.pipeline import submit

    return Runner(run, local=submit.is_direct(options))
