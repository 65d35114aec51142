"""Runs a build or a refresh, and leaves the dataset clean whatever happens.

TensorFlow and Beam are imported only once the quick checks have passed and there is work to do.
"""

import errno
import os
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from lengthwise.dataset import consistency, layout, publishing
from lengthwise.pipeline.policy import RefreshOptions
from lengthwise.transforms import monitor, storage
from lengthwise.transforms.errors import BusyError, InputError
from lengthwise.transforms.formats.sources import list_sources
from lengthwise.transforms.spec import Spec, anchored
from lengthwise.transforms.workspace import Workspace

if TYPE_CHECKING:
    from lengthwise.pipeline.job import Job


class AdriftError(OSError):
    """The launcher has given up on a job that may still be running, and may still publish."""


@dataclass(frozen=True)
class Venue:
    """Where a job runs. `launch` makes one for each runner."""

    submit: Callable[[Any], None]
    """Runs a `PTransform` on a collection of one element."""
    local: bool = True
    """Whether the workers share the launcher's disk."""
    listener: monitor.Listener | None = None
    check: Callable[[Spec], None] = lambda spec: None
    """Refuses a spec whose files the workers cannot reach."""


def run_build(spec: Spec, venue: Venue) -> int:
    """Gives the number of the version that is published."""
    from lengthwise.pipeline import prepare
    from lengthwise.transforms.formats.reading import probe

    spec = anchored(spec)
    venue.check(spec)
    prepare.check_extras(spec)
    publishing.check_ownership(spec.output)
    sources = list_sources(spec)
    fields = probe(spec, sources)
    with publishing.exclusive(spec.output):
        run = publishing.begin(spec.output, locked=venue.local)
        return _run(spec.output, run, venue, partial(prepare.first_job, spec, fields, sources))


def run_refresh(root: str, options: RefreshOptions, venue: Venue) -> int | None:
    """Gives the number of the version that is published, or None if nothing has changed."""
    root = layout.open_version(root).root
    with publishing.exclusive(root):
        publishing.finish_winners(root)
        earlier = layout.open_version(root)
        spec = earlier.manifest.spec.model_copy(update={"output": root})
        if not (spec.inputs or spec.parallel):
            raise InputError(f"{root} was built from a PCollection, and has no files to look at.")
        venue.check(spec)
        sources = list_sources(spec)
        unchanged = set(earlier.manifest.sources) == set(sources)
        unchanged &= not any(consistency.gaps(earlier.manifest.segments))
        if unchanged and not options.changes_ids(earlier.manifest.vocabularies, spec):
            return None

        from lengthwise.pipeline import prepare

        prepare.check_extras(spec)
        run = publishing.begin(root, after=earlier.manifest.version, locked=venue.local)
        return _run(root, run, venue, partial(prepare.refresh_job, earlier, sources, options))


def _run(root: str, run: str, venue: Venue, make_job: Callable[[Workspace], "Job"]) -> int:
    with ExitStack() as stack:
        scratch = publishing.temporary_folder(root, run)
        if venue.local and not storage.is_local(root):
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="lengthwise-"))
        workspace = Workspace(root, run, scratch)
        watcher = monitor.watch(workspace, venue.listener)
        try:
            job = make_job(workspace)
            from lengthwise.pipeline.dag import Dag

            venue.submit(Dag(job))
        except AdriftError:
            raise  # Its files stay. The run that publishes next clears away any that are left.
        except BaseException as error:
            watcher.cancel()
            cause = monitor.complaint(workspace)
            if os.strerror(errno.ENOSPC) in str(error):  # TensorFlow raises no OSError for it.
                cause = OSError(f"No space left on device while writing under {scratch}.")
            if not publishing.has_won(root, run) and isinstance(error, Exception):
                try:
                    publishing.check_not_overtaken(root, run)
                except BusyError as overtaken:
                    cause = overtaken
            publishing.wind_up(root, run)
            if cause and isinstance(error, Exception):
                raise cause from error
            raise
    return publishing.number_of(run)
