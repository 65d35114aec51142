"""Runs the job on Google Cloud Dataflow."""

import re
import tempfile
import uuid
from collections.abc import Sequence
from functools import partial
from typing import Any

from lengthwise.dataset import storage
from lengthwise.dataset.errors import InputError
from lengthwise.pipeline.launcher import Runner
from lengthwise.pipeline.runners.beam_args import peek
from lengthwise.transforms.options.spec import Spec

_FORMS = {
    "project": (r"[a-z][-a-z0-9:.]+[a-z0-9]", "a project's id, not its name or number"),
    "region": (r"[a-z]+(-[a-z]+)+\d+", "a region such as europe-west4, not a zone"),
    "temp_location": (r"gs://[a-z0-9][-\w.]+[a-z0-9]/.*", "of the form gs://BUCKET/FOLDER"),
    "job_name": (r"[a-z]([-a-z0-9]*[a-z0-9])?", "made of small letters, digits and dashes"),
}


def set_up(
    output: str,
    beam_args: Sequence[str],
    workers: int | None,
    scratch: str | None = None,
    *,
    wait: bool,
) -> Runner:
    args = [
        f"--job_name=lengthwise-{uuid.uuid4().hex[:12]}",
        *([f"--max_num_workers={workers}"] if workers else []),
        *beam_args,
        "--runner=DataflowRunner",
    ]
    if missing := [f"--{name}" for name in _FORMS if not peek(args, name)]:
        raise InputError(
            f"--runner dataflow needs Beam's {', '.join(missing)}, as in "
            "`-- --project=ID --region=europe-west4 --temp_location=gs://BUCKET/tmp`."
        )
    for name, (pattern, form) in _FORMS.items():
        if not re.fullmatch(pattern, value := peek(args, name) or ""):
            raise InputError(f"--{name}={value} must be {form}.")
    if peek(args, "dry_run") is not None:
        raise InputError("--dry_run is not supported: making the job already writes under OUT.")
    for path in filter(storage.is_local, filter(None, [output, scratch])):
        raise InputError(f"Dataflow's workers cannot write to {path}; name a folder on gs://.")
    return Runner(partial(_submit, args, wait), local=False, check=_check_inputs)


def _check_inputs(spec: Spec) -> None:
    """Refuses local inputs. A vocabulary or cost table may be local, as the launcher reads it."""
    named = (entry.partition("=")[2] for entry in spec.parallel + spec.split)
    for path in filter(storage.is_local, (*spec.inputs, *named)):
        raise InputError(f"Dataflow's workers cannot read {path}; copy it to gs:// first.")


def _submit(args: Sequence[str], wait: bool, transform: Any) -> None:
    from apache_beam.options.pipeline_options import PipelineOptions, SetupOptions, WorkerOptions

    from lengthwise.pipeline.runners import staging, submit

    options = PipelineOptions(list(args))
    with tempfile.TemporaryDirectory(prefix="lengthwise-") as folder:
        if not options.view_as(WorkerOptions).sdk_container_image:
            setup = options.view_as(SetupOptions)
            setup.extra_packages = [*(setup.extra_packages or ()), str(staging.write_wheel(folder))]
        submit.submit(transform, options, wait=wait)
