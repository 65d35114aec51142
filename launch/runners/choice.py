"""Where the job runs: the options for that, and the choice of a runner's set-up."""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, PositiveInt

from lengthwise.launch.runners import dataflow, flink
from lengthwise.launch.runners.beam_args import peek
from lengthwise.pipeline.launcher import Runner
from lengthwise.pipeline.monitor import Listener
from lengthwise.transforms.errors import InputError
from lengthwise.transforms.planning.buckets.options import option


class RunOptions(BaseModel):
    """They do not change the result, and are not saved with it."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    runner: Literal["direct", "flink", "dataflow"] = option("direct", "where the job runs")
    workers: PositiveInt | None = option(None, "parallel workers (default: all cores)", "N")
    flink_master: str | None = option(None, "the Flink cluster's REST address", "HOST:PORT")
    wait: bool = option(True, "on Dataflow, submit the job and leave; it publishes by itself")
    verbose: bool = option(False, "show the logs of TensorFlow and Beam")


def set_up(
    options: RunOptions, output: str, beam_args: Sequence[str], listener: Listener
) -> Runner:
    """Checks the options at once. Beam is imported only when there is a job to submit."""
    runner: str = options.runner
    if named := peek(beam_args, "runner"):
        runner = named.lower().removesuffix("runner")
        if options.runner not in ("direct", runner):
            raise InputError(f"--runner {options.runner} and Beam's --runner={named} disagree.")
    if options.flink_master and runner != "flink":
        raise InputError("--flink-master needs --runner flink.")
    if runner == "dataflow":
        return dataflow.set_up(output, beam_args, options.workers, wait=options.wait)
    if not options.wait:
        raise InputError("--no-wait needs --runner dataflow: elsewhere the job needs its launcher.")
    if runner == "flink":
        return flink.set_up(options.flink_master, beam_args, options.workers, listener)

    def run(transform: Any) -> None:
        from apache_beam.options.pipeline_options import PipelineOptions

        from lengthwise.pipeline.submit import submit

        submit(transform, PipelineOptions(list(beam_args)), options.workers)

    return Runner(run, local=runner == "direct", listener=listener)
