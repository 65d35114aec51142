import errno
import os
import shutil
from pathlib import Path

import apache_beam as beam
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from support import inspect, leftovers, lines, sentences, stored_ids

from lengthwise.dataset import commit, history, layout
from lengthwise.pipeline import Build, refresh
from lengthwise.transforms import storage


@pytest.fixture
def out(built, tmp_path):
    return str(shutil.copytree(built({"a.txt": lines(sentences(50))}), tmp_path / "out"))


@pytest.mark.slow
def test_commands_with_nothing_to_do_leave_a_running_build_alone(out, before_write):
    def intrude(path):
        if path.endswith("version/manifest.json"):
            before_write(None)
            outcomes.extend([refresh(out), history.prune(out, keep=1)])

    outcomes, spec = [], layout.open_version(out).manifest.spec.model_copy(update={"output": out})
    before_write(intrude)
    with beam.Pipeline(FnApiRunner()) as pipeline:
        pipeline | Build(spec)
    assert outcomes == [None, ([], 0)]
    assert stored_ids(out, version=2) == stored_ids(out, version=1)
    assert leftovers(out) == []


def test_a_dead_run_that_held_no_lock_is_cleared_by_the_next_publication(out):
    storage.write(f"{out}/data/{commit.begin(out)}/shard", b"left")
    history.rollback(out, 1)
    assert leftovers(out) == []


def test_publication_needs_no_hard_links(out, monkeypatch):
    def link(*paths):
        raise OSError(errno.EPERM, os.strerror(errno.EPERM))

    monkeypatch.setattr(os, "link", link)
    assert history.rollback(out, 1) == 2
    with pytest.raises(FileExistsError):
        storage.write(f"{out}/versions/000002/run", b"late", exclusive=True)

    commit.begin(out, locked=True)  # It dies between making its claim and filling it.
    Path(out, "versions/000003").mkdir()
    Path(out, "versions/000003/run").touch()
    assert history.rollback(out, 1) == inspect(out)["version"] == 3
    assert leftovers(out) == []
